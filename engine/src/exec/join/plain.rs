//! DataFusion's hash, nested-loop and cross joins. They run if the build side proves to fit in
//! memory, and otherwise our own join does, from disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::Partitioning;
use firesteel_catalog::Result;
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};

use super::Join;
use super::spilled::Spilled;
use super::table::Table;
use crate::encoding::logical_size;
use crate::exec::operator::{Operator, Run};
use crate::exec::shared::Once;
use crate::exec::spill::Gathered;
use crate::exec::stock::{Opener, Stock, only};
use crate::exec::workspace::{Workspace, emit_all, generate};
use crate::exec::{Plan, in_slices};

/// A nested loop tries all pairs of a probe batch without yielding, so its batches are cut to
/// about this many.
const PAIRS_AT_ONCE: usize = 1 << 21;

#[derive(Clone)]
pub struct PlainJoinExec {
    stock: Stock,
    fallback: Arc<Join>,
    /// Whether it tests every pair of rows.
    is_nested_loop: bool,
    /// Absent if each partition builds its own side.
    shared: Option<Arc<Once<Build>>>,
}

enum Build {
    Held(Plan, #[expect(dead_code, reason = "it is held, and not read")] Arc<MemoryReservation>),
    Spilled(Spilled),
}

impl PlainJoinExec {
    /// `fallback` gives the same rows as `plain`.
    pub fn plan(plain: Plan, mut fallback: Join, is_partitioned: bool) -> Result<Plan> {
        let is_nested_loop = fallback.keys.is_empty() && fallback.residual.is_some();
        if fallback.keys.is_empty() {
            fallback.keys.push((lit(0), lit(0)));
        }
        let (stock, inputs) = Stock::new(plain)?;
        let shared = (!is_partitioned).then(Arc::default);
        Self { stock: stock.unordered(), fallback: fallback.into(), is_nested_loop, shared }
            .over(inputs)
    }

    /// For one partition of both sides, or for all.
    async fn build(
        self,
        [build, probe]: [Plan; 2],
        partition: Option<usize>,
        workspace: Workspace,
    ) -> Result<Build> {
        let start = |input: Plan| match partition {
            Some(partition) => workspace.start(&input, partition).map(|rows| vec![rows]),
            None => workspace.start_all(input),
        };
        let cost = |batch: &RecordBatch| {
            2 * logical_size(batch) + Table::MAX_BYTES_PER_ROW / 2 * batch.num_rows()
        };
        match workspace.gather(start(build)?, cost).await? {
            Gathered::Held(batches, memory) => {
                let (rows, mut probe) = (
                    batches.iter().map(RecordBatch::num_rows).sum::<usize>(),
                    workspace.opener(&probe),
                );
                if self.is_nested_loop {
                    probe = sliced(probe, PAIRS_AT_ONCE.div_ceil(rows.max(1)), workspace.clone());
                }
                let build = only(workspace.replay(batches.into_iter()));
                Ok(Build::Held(self.stock.over(vec![build, probe])?, memory))
            }
            Gathered::TooLarge(rows) => {
                let keeps_partitions =
                    matches!(self.stock.properties.partitioning, Partitioning::Hash(..))
                        && !self.fallback.marks_build_rows();
                Spilled::new(self.fallback, rows, start(probe)?, keeps_partitions, &workspace)
                    .await
                    .map(Build::Spilled)
            }
        }
    }
}

fn sliced(open: Opener, rows: usize, workspace: Workspace) -> Opener {
    let cut = move |batch| stream::iter(in_slices(batch, rows).map(Ok));
    Arc::new(move |partition| Ok(workspace.paced(open(partition)?.map_ok(cut).try_flatten())))
}

impl Operator for PlainJoinExec {
    const NAME: &str = "PlainJoinExec";

    fn stock(&self) -> Option<&Stock> {
        Some(&self.stock)
    }

    fn restarted(&self) -> Self {
        Self { shared: self.shared.as_ref().map(|_| Arc::default()), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (workspace, partition, schema) =
            (run.workspace(context)?, run.partition, run.schema.clone());
        let (inputs, own) = (
            [0, 1].map(|side| run.inputs[side].clone()),
            self.shared.is_none().then_some(partition),
        );
        // The work must not hold the cell that holds it.
        let build = self.restarted().build(inputs, own, workspace.clone());
        let build = match &self.shared {
            Some(shared) => shared.get(build).boxed(),
            None => build.map_ok(Arc::new).boxed(),
        };
        Ok(run.give(generate(move |mut out| async move {
            match build.await?.as_ref() {
                Build::Held(plan, _) => {
                    emit_all(workspace.run_uncounted(plan, partition)?, &mut out).await
                }
                Build::Spilled(spilled) => {
                    spilled.run(partition, &schema, &workspace, &mut out).await
                }
            }
        })))
    }
}
