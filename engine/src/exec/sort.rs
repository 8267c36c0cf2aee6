//! Sorts each partition: a few batches at a time as they come, and then a merge of those. Whenever
//! memory is short, what it holds is merged into a run on disk.
//!
//! DataFusion's own sort starts a task for each batch, behind which other queries would wait.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::Schema;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool,
};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::{SortExec, sort_batch};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::operator::{Operator, Run};
use super::spill::{Block, MAX_BATCH_BYTES, in_modest_batches};
use super::stock::{Stock, only, plan_of};
use super::workspace::{Emitter, Flow, Workspace, emit_all, flow, generate};
use super::{BATCH_ROWS, Executor, Plan, assumed_width, in_batches};
use crate::encoding::{logical_size, trimmed};
use crate::error::{FromDataFusion, IntoDataFusion};

/// Rows that are sorted together, unless they are wide.
const SORTED_ROWS: usize = 4 * BATCH_ROWS;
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
            sort.top(input)?
        } else {
            generate(|out| sort.run(in_modest_batches(input), out))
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
        let (memory, mut runs) = (allowance.spillable_reservation("a sort"), Vec::new());
        let (mut held, mut unsorted, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        while let Some(batch) = input.try_next().await? {
            let size = logical_size(&batch);
            // A merge encodes the keys of all that is held.
            let cost = 2 * size + 16 * batch.num_rows();
            let fits = memory.size() + cost <= share && memory.try_grow(cost).is_ok();
            (rows, bytes) = (rows + batch.num_rows(), bytes + size);
            unsorted.push(batch);
            if !fits || rows >= SORTED_ROWS || bytes >= MAX_BATCH_BYTES / 2 {
                held.extend(self.sorted(std::mem::take(&mut unsorted))?);
                (rows, bytes) = (0, 0);
            }
            if !fits {
                runs.push(self.write(self.merged_in_memory(std::mem::take(&mut held))?).await?);
                memory.free();
            }
        }
        drop(input);
        held.extend(self.sorted(unsorted)?);
        let last = self.merged_in_memory(held)?;
        if runs.is_empty() {
            return emit_all(last, &mut out).await;
        }
        runs.push(self.write(last).await?);
        let width = merge_width(&memory, runs.len(), share);
        while runs.len() > width {
            let first = runs.drain(..width.min(runs.len() - width + 1)).collect();
            runs.push(self.write(self.merged(first)?).await?);
        }
        emit_all(self.merged(runs)?, &mut out).await
    }

    fn top(&self, rows: Flow) -> Result<Flow> {
        self.workspace.run_uncounted(&self.exec.stock.over(vec![only(rows)])?, self.partition)
    }

    fn sorted(&self, batches: Vec<RecordBatch>) -> Result<Option<RecordBatch>> {
        let _timer = self.workspace.time.timer();
        let all = concat_batches(&self.exec.stock.plan.schema(), &batches)?;
        let sort = || trimmed(sort_batch(&all, &self.exec.order, self.exec.fetch).sql()?);
        (all.num_rows() > 0).then(sort).transpose()
    }

    fn merged_in_memory(&self, batches: Vec<RecordBatch>) -> Result<Flow> {
        let size = batches.iter().map(|own| (logical_size(own), own.num_rows())).collect_vec();
        self.merge(
            batches.into_iter().map(|own| self.workspace.replay(in_batches(own))).collect(),
            &size,
        )
    }

    fn merged(&self, runs: Vec<Vec<Block>>) -> Result<Flow> {
        let size = runs.iter().flatten().map(|own| (own.bytes, own.rows)).collect_vec();
        self.merge(runs.into_iter().map(|own| self.workspace.read(own)).collect(), &size)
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

    /// `sizes` has the bytes and rows of each piece of the runs.
    fn merge(&self, runs: Vec<Flow>, sizes: &[(usize, usize)]) -> Result<Flow> {
        if runs.len() <= 1 {
            return Ok(futures::stream::iter(runs).flatten().boxed());
        }
        let row_bytes = sizes.iter().map(|(bytes, rows)| bytes / rows + 1).max().unwrap_or(1);
        let schema = self.exec.stock.plan.schema();
        let open = |run: Flow| -> SendableRecordBatchStream {
            Box::pin(RecordBatchStreamAdapter::new(
                schema.clone(),
                run.map(IntoDataFusion::into_datafusion),
            ))
        };
        let metrics = ExecutionPlanMetricsSet::new();
        let uncounted: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(open).collect_vec())
            .with_schema(schema.clone())
            .with_expressions(&self.exec.order)
            .with_metrics(BaselineMetrics::new(&metrics, 0))
            .with_batch_size((MAX_BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS))
            .with_fetch(self.exec.fetch)
            .with_reservation(MemoryConsumer::new("a merge").register(&uncounted));
        let merged = flow(merge.build().sql()?);
        self.workspace.count_time(&metrics.clone_inner(), 0);
        Ok(self.workspace.paced(merged))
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
