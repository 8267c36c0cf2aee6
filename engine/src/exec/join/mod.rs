//! A hash join with one table for all threads, so that neither side is shuffled.
//!
//! The build side is read whole, and tells the scans of the other side which keys it has. Only
//! then does that side start.
//!
//! | Module | Duty |
//! |---|---|
//! | `table` | The build side |
//! | `probe` | One partition of the other side |

mod probe;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::{JoinSide, JoinType};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::metrics::MetricBuilder;
use firesteel_catalog::Result;
use futures::{FutureExt, TryFutureExt};
use itertools::Itertools;

use table::Table;

use super::key_filter::KeyFilter;
use super::operator::{Operator, Run};
use super::shared::Once;
use super::{Layout, Plan};
use crate::error::IntoDataFusion;

/// The left input is the build side.
pub struct Join {
    pub kind: JoinType,
    pub keys: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub nulls_are_equal: bool,
    pub residual: Option<JoinFilter>,
    pub outputs: Vec<(JoinSide, usize)>,
    /// For some keys, by their positions.
    pub filters: Vec<(usize, KeyFilter)>,
    /// The planner's estimate of its rows.
    pub estimate: f64,
}

impl Join {
    /// Whether some build rows come out only once all probe rows are known.
    fn marks_build_rows(&self) -> bool {
        matches!(
            self.kind,
            JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti
        )
    }

    /// Whether probe rows that match nothing have a part in the result.
    pub fn keeps_unmatched_probe_rows(kind: JoinType) -> bool {
        matches!(kind, JoinType::Right | JoinType::Full | JoinType::RightAnti)
    }
}

#[derive(Clone)]
pub struct SharedJoinExec {
    join: Arc<Join>,
    build: Arc<Once<Table>>,
}

impl SharedJoinExec {
    pub fn new(join: Join) -> Self {
        Self { join: Arc::new(join), build: Arc::default() }
    }
}

impl Operator for SharedJoinExec {
    const NAME: &str = "SharedJoinExec";

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        let field = |&(side, position): &(JoinSide, usize)| -> Field {
            let (input, other_is_kept) = match side {
                JoinSide::Left => (&inputs[0], JoinType::Right),
                _ => (&inputs[1], JoinType::Left),
            };
            let own = input.schema().field(position).clone();
            let may_be_missing = [other_is_kept, JoinType::Full].contains(&self.join.kind);
            if may_be_missing { own.with_nullable(true) } else { own }
        };
        Ok(Schema::new(self.join.outputs.iter().map(field).collect_vec()))
    }

    fn partitions(&self, inputs: &[Plan]) -> usize {
        inputs[1].output_partitioning().partition_count()
    }

    fn layout(&self, inputs: &[Plan]) -> Layout {
        let place =
            |column| self.join.outputs.iter().position(|&own| own == (JoinSide::Right, column));
        let keys = Layout::of(&inputs[1]).projected(place).keys;
        Layout { keys: keys.filter(|_| !self.join.marks_build_rows()), order: Vec::new() }
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Join { kind, keys, residual, estimate, .. } = self.join.as_ref();
        let keys = keys
            .iter()
            .format_with(", ", |(build, probe), f| f(&format_args!("{build} = {probe}")));
        write!(f, "join_type={kind:?}, on=[{keys}], estimate={estimate:.0}")?;
        residual.as_ref().map_or(Ok(()), |own| write!(f, ", filter={}", own.expression()))
    }

    fn restarted(&self) -> Self {
        Self { join: self.join.clone(), build: Arc::default() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let time = MetricBuilder::new(run.metrics).elapsed_compute(run.partition);
        let table = Table::build(
            self.join.clone(),
            run.inputs[0].clone(),
            self.partitions(run.inputs),
            context.clone(),
            time.clone(),
        );
        let table = self.build.get(table.map(IntoDataFusion::into_datafusion));
        let (input, partition, schema) = (run.inputs[1].clone(), run.partition, run.schema.clone());
        let probe = move |table: Arc<Table>| {
            let is_futile = table.is_empty() && !Join::keeps_unmatched_probe_rows(table.join.kind);
            let batches = (!is_futile).then(|| input.execute(partition, context)).transpose();
            std::future::ready(batches.map(|batches| probe::stream(table, batches, schema, time)))
        };
        Ok(run.output(table.and_then(probe).try_flatten_stream()))
    }
}
