//! Physical plans: our operators, and the planner that combines them with DataFusion's.
//!
//! | Module | Duty |
//! |---|---|
//! | `planner` | Logical plan to physical plan, with every exchange placed explicitly |
//! | `fused` | The tuned path over cached tables and Parquet files |
//! | `file_scan`, `cache_read`, `series`, `memory_scan` | The other sources |
//! | `coalesce`, `numbering`, `ranges`, `observe`, `shared` | What hints and shared subplans need |
//! | `expression`, `logical` | Scalar expressions, and AND and OR that never raise needlessly |
//! | `join`, `key_filter` | The tuned hash join, and the filters that it sends to scans |
//! | `bucketed` | The tuned window functions, and final step of an aggregation |
//! | `keys` | Numbers keys, for both of those |
//! | `numbered_keys` | Carries group keys through joins as one integer |
//! | `layout` | How rows are partitioned and ordered |
//! | `sort`, `window` | The plain sort and window, in bounded memory |
//! | `spill` | How operators go on from disk |
//! | `operator`, `source`, `stock`, `workspace` | What operators are made of |
//! | `short` | Runs a short statement without any of the above |
//! | `look_up`, `kept_plan` | What a prepared statement keeps between its runs |

mod bucketed;
mod cache_read;
mod coalesce;
pub mod explain;
pub mod expression;
mod file_scan;
mod fused;
mod join;
mod kept_plan;
mod key_filter;
mod keys;
mod layout;
mod logical;
pub mod look_up;
mod memory_scan;
mod numbered_keys;
mod numbering;
mod observe;
mod operator;
mod planner;
mod ranges;
mod round;
mod series;
mod shared;
pub mod short;
mod sort;
mod source;
mod spill;
mod stock;
mod window;
mod workspace;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
pub use expression::{compile, evaluate_constant};
pub use file_scan::Samples;
use firesteel_catalog::Result;
pub use fused::bounds;
pub use kept_plan::KeptPlan;
pub use layout::{HashFunction, Layout};
pub use sort::sorted;
pub use source::yielding;
pub use spill::{Block, BlockWriter};
pub use workspace::{Flow, Workspace, flow};

use crate::bind::BoundPlan;
use crate::cache::{Urgency, with_lineages};
use crate::error::FromDataFusion;
use crate::plan::hint::HintOutcome;
use crate::postgres::context::Context;
use crate::postgres::current::working_for;
use crate::resources::Allowance;
use crate::resources::Resources;
use crate::storage::Scannable;

pub type Plan = Arc<dyn ExecutionPlan>;

/// Rows in a batch, as DataFusion's operators make them too.
pub const BATCH_ROWS: usize = 8192;
const ROWS_BEFORE_MAP_SIDE: &str = "rows_before_map_side";

/// The bytes of a row, where nothing is known of its values.
fn assumed_width(schema: &Schema) -> usize {
    /// For text, or another type whose width varies.
    const VALUE_BYTES: usize = 48;
    schema
        .fields()
        .iter()
        .map(|field| field.data_type().primitive_width().unwrap_or(VALUE_BYTES))
        .sum()
}

/// Cuts `all` into batches of the usual size.
pub fn in_batches(all: RecordBatch) -> impl Iterator<Item = RecordBatch> + Send {
    in_slices(all, BATCH_ROWS)
}

fn in_slices(all: RecordBatch, size: usize) -> impl Iterator<Item = RecordBatch> + Send {
    let rows = all.num_rows();
    (0..rows).step_by(size).map(move |start| all.slice(start, size.min(rows - start)))
}

/// Plans and runs one connection's queries. Use it on the query runtime.
#[derive(Clone)]
pub struct Executor {
    pub resources: Arc<Resources>,
    pub context: Arc<Context>,
    pub uses_storage_cache: bool,
    pub allowance: Arc<Allowance>,
    /// Whether plans are to do without what is faster but cannot spill.
    pub is_frugal: bool,
}

impl Executor {
    /// The caches that `plan` reads must be prepared.
    pub fn plan(&self, plan: LogicalPlan) -> Result<Plan> {
        Ok(self.plan_with_hints(plan)?.0)
    }

    /// Also gives what became of each hint.
    pub fn plan_with_hints(&self, plan: LogicalPlan) -> Result<(Plan, Vec<HintOutcome>)> {
        self.preparing(|| planner::plan(with_lineages(plan)?, self, None))
    }

    /// For binding and planning, which never yield. A long statement hands the thread's other tasks
    /// over first.
    pub fn preparing<T>(&self, work: impl FnOnce() -> T) -> T {
        const LONG_STATEMENT_BYTES: usize = 8 << 10;
        match self.context.statement_text().len() > LONG_STATEMENT_BYTES {
            true => self.allowance.at_length(work),
            false => working_for(&self.context, work),
        }
    }

    /// For rows that are about to be kept anyway.
    pub fn bypassing_storage_cache(&self) -> Self {
        Self { uses_storage_cache: false, ..self.clone() }
    }

    pub async fn fill_caches(&self, plan: &LogicalPlan) -> Result<()> {
        self.prepare_caches(plan, Urgency::of(plan)).await
    }

    pub async fn fill_and_plan(&self, bound: BoundPlan) -> Result<Plan> {
        self.fill_caches(&bound.plan).await?;
        Ok(self
            .preparing(|| planner::plan(with_lineages(bound.plan)?, self, bound.kept.as_deref()))?
            .0)
    }

    /// Reads now what the planner would, to estimate joins on `column`.
    pub fn sample(&self, table: Arc<dyn Scannable>, column: usize) {
        file_scan::FileScanExec::new("", table, &[column], self.clone()).spread(0);
    }

    /// A shuffle fills a batch for each of its partitions without counting it, so with many partitions,
    /// batches must be smaller.
    pub fn task_context(&self, plan: &Plan) -> Arc<TaskContext> {
        const MIN_BATCH_ROWS: usize = 16;
        let (mut pending, mut seen, mut row_bytes) = (vec![plan], HashSet::new(), 1);
        while let Some(node) = pending.pop() {
            if let Some(shuffle) = node.downcast_ref::<RepartitionExec>() {
                row_bytes +=
                    shuffle.partitioning().partition_count() * assumed_width(&node.schema());
            }
            pending.extend(
                node.children().into_iter().filter(|own| seen.insert(Arc::as_ptr(own).addr())),
            );
        }
        self.allowance.task_context(
            (self.resources.memory_limit / 8 / row_bytes).clamp(MIN_BATCH_ROWS, BATCH_ROWS),
        )
    }

    /// The rows of all partitions. Dropping the stream stops the work.
    pub fn stream(&self, plan: Plan) -> Result<SendableRecordBatchStream> {
        let context = self.task_context(&plan);
        execute_stream(plan, context).sql()
    }
}
