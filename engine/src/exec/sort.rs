//! Sorts each partition. DataFusion sorts as many rows as fit, and merges those runs from disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::operator::{Operator, Run};
use super::spill::Block;
use super::stock::{Stock, only, plan_of};
use super::workspace::{Emitter, Flow, Workspace, emit_all, flow, generate};
use super::{BATCH_ROWS, Executor, Plan, assumed_width};
use crate::encoding::{logical_size, trimmed};
use crate::error::{FromDataFusion, IntoDataFusion};

const MAX_MERGED_RUNS: usize = 64;
/// A merge holds a run's block, its keys, and the block before.
const BYTES_PER_MERGED_RUN: usize = 3 * Block::USUAL_BYTES;

#[derive(Clone)]
pub struct SpillingSortExec {
    stock: Stock,
    order: LexOrdering,
    fetch: Option<usize>,
}

impl SpillingSortExec {
    /// With `fetch`, each partition may leave out the rows after so many.
    pub fn plan(input: Plan, order: LexOrdering, fetch: Option<usize>) -> Result<Plan> {
        let sort =
            SortExec::new(order.clone(), input).with_preserve_partitioning(true).with_fetch(fetch);
        let (stock, inputs) = Stock::new(Arc::new(sort))?;
        Self { stock, order, fetch }.over(inputs)
    }
}

impl Operator for SpillingSortExec {
    const NAME: &str = "SortExec";

    fn stock(&self) -> Option<&Stock> {
        Some(&self.stock)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let sort = Sort {
            exec: self.clone(),
            workspace: run.workspace(context)?,
            partition: run.partition,
        };
        let input = sort.workspace.start(&run.inputs[0], run.partition)?;
        let keeps_few =
            self.fetch.is_some_and(|rows| keeps_few(rows, &run.schema, &sort.workspace));
        Ok(run.give(if keeps_few {
            sort.sorted(input)?
        } else {
            generate(|out| sort.run(input, out))
        }))
    }
}

/// DataFusion's top-N holds little more than its rows.
fn keeps_few(rows: usize, schema: &Schema, workspace: &Workspace) -> bool {
    rows <= BATCH_ROWS || rows * assumed_width(schema) <= workspace.allowance.working_bytes()
}

/// One partition's work.
struct Sort {
    exec: SpillingSortExec,
    workspace: Workspace,
    partition: usize,
}

impl Sort {
    async fn run(self, mut input: Flow, mut out: Emitter) -> Result<()> {
        let allowance = &self.workspace.allowance;
        let partitions = self.exec.stock.properties.partitioning.partition_count();
        let share = allowance.spillable_limit() / partitions.min(self.workspace.threads());
        let (memory, mut held, mut runs) =
            (allowance.spillable_reservation("a sort"), Vec::new(), Vec::new());
        while let Some(batch) = input.try_next().await? {
            // Sorting copies the rows, and encodes their keys.
            let bytes = 2 * logical_size(&batch) + 16 * batch.num_rows();
            held.push(trimmed(batch)?);
            if memory.size() + bytes > share || memory.try_grow(bytes).is_err() {
                runs.push(self.write(self.sorted_batches(std::mem::take(&mut held))?).await?);
                memory.free();
            }
        }
        drop(input);
        if runs.is_empty() {
            return emit_all(self.sorted_batches(held)?, &mut out).await;
        }
        runs.push(self.write(self.sorted_batches(held)?).await?);
        let width = merge_width(&memory, runs.len(), share);
        while runs.len() > width {
            let first = runs.drain(..width.min(runs.len() - width + 1)).collect();
            runs.push(self.write(self.merged(first)?).await?);
        }
        emit_all(self.merged(runs)?, &mut out).await
    }

    fn sorted(&self, rows: Flow) -> Result<Flow> {
        self.workspace.run_uncounted(&self.exec.stock.over(vec![only(rows)])?, self.partition)
    }

    fn sorted_batches(&self, batches: Vec<RecordBatch>) -> Result<Flow> {
        self.sorted(self.workspace.replay(batches.into_iter()))
    }

    /// Each run has a file, so that its space is free once it is merged.
    async fn write(&self, mut rows: Flow) -> Result<Vec<Block>> {
        let (file, mut blocks) = (self.workspace.new_file()?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let _timer = self.workspace.time.timer();
            blocks.extend(file.write(&batch)?);
        }
        Ok(blocks)
    }

    fn merged(&self, runs: Vec<Vec<Block>>) -> Result<Flow> {
        let schema = self.exec.stock.plan.schema();
        let open = |run| -> SendableRecordBatchStream {
            let rows = self.workspace.read(run).map(IntoDataFusion::into_datafusion);
            Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows))
        };
        let uncounted: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(open).collect_vec())
            .with_schema(schema.clone())
            .with_expressions(&self.exec.order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(BATCH_ROWS)
            .with_fetch(self.exec.fetch)
            .with_reservation(MemoryConsumer::new("a merge").register(&uncounted));
        Ok(self.workspace.paced(flow(merge.build().sql()?)))
    }
}

/// How many of `runs` can be merged at once, for which it leaves `memory` reserved.
fn merge_width(memory: &MemoryReservation, runs: usize, share: usize) -> usize {
    memory.resize(2 * BYTES_PER_MERGED_RUN);
    let most = runs.min(MAX_MERGED_RUNS).min(share / BYTES_PER_MERGED_RUN);
    2 + (2..most).take_while(|_| memory.try_grow(BYTES_PER_MERGED_RUN).is_ok()).count()
}

/// Sorts rows that come from outside any plan. `keys` has the position of each column to sort by,
/// and whether it descends.
pub fn sorted(
    batches: SendableRecordBatchStream,
    keys: &[(usize, bool)],
    executor: &Executor,
) -> Result<SendableRecordBatchStream> {
    let schema = batches.schema();
    let key = |&(position, descending): &(usize, bool)| {
        let column = Arc::new(Column::new(schema.field(position).name(), position));
        PhysicalSortExpr::new(column, SortOptions { descending, nulls_first: descending })
    };
    let Some(order) = LexOrdering::new(keys.iter().map(key)) else { return Ok(batches) };
    executor.stream(SpillingSortExec::plan(plan_of(schema, flow(batches))?, order, None)?)
}
