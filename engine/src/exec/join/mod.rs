//! A hash join with one table for all threads, so that neither side is shuffled.
//!
//! The build side is read whole, and tells the scans of the other side which keys it has. Only
//! then does that side start.
//!
//! | Module | Duty |
//! |---|---|
//! | `table` | The build side |
//! | `probe` | One partition of the other side |
//! | `spilled` | A join whose build side does not fit in memory |
//! | `plain` | DataFusion's joins, which fall back on that too |

mod plain;
mod probe;
mod spilled;
mod table;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::utils::JoinFilter;

use firesteel_catalog::Result;

use itertools::Itertools;

pub use plain::PlainJoinExec;
use probe::Prober;
use spilled::Spilled;
use table::Table;

use super::key_filter::KeyFilter;
use super::operator::{Operator, Run};
use super::shared::Once;
use super::spill::Gathered;
use super::workspace::{Workspace, generate};
use super::{Layout, Plan, in_batches};
use crate::encoding::logical_size;

/// The left input is the build side.
pub struct Join {
    pub kind: JoinType,
    pub build_schema: SchemaRef,
    pub keys: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub nulls_are_equal: bool,
    pub residual: Option<JoinFilter>,
    pub outputs: Vec<(JoinSide, usize)>,
    /// For some keys, by their positions.
    pub filters: Vec<(usize, KeyFilter)>,
    /// The planner's estimate of its rows.
    pub estimate: f64,
    /// The BROADCAST hint that chose its build side, if one did.
    pub hint: Option<String>,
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

enum Build {
    Held(Arc<Table>),
    Spilled(Spilled),
}

impl Build {
    /// With `keeps_partitions`, each probe row comes out in the partition that it came in.
    async fn new(
        join: Arc<Join>,
        [build, probe]: [Plan; 2],
        keeps_partitions: bool,
        workspace: Workspace,
    ) -> Result<Self> {
        let (schema, probes) = (build.schema(), probe.output_partitioning().partition_count());
        let rows = match workspace.gather(workspace.start_all(build)?, logical_size).await? {
            Gathered::TooLarge(rows) => rows,
            Gathered::Held(batches, memory) => {
                let whole = table::concatenated(&schema, batches, &workspace)?;
                if let Some(table) = Table::whole(&join, &whole, probes, &memory, &workspace)? {
                    return Ok(Self::Held(table.into()));
                }
                let rows = in_batches(whole).inspect(move |_| _ = &memory);
                vec![workspace.replay(rows)]
            }
        };
        // An earlier round of a recursive query may have left its keys.
        join.filters.iter().for_each(|(_, filter)| filter.set(None));
        let probe = workspace.start_all(probe)?;
        Spilled::new(join, rows, probe, keeps_partitions, &workspace).await.map(Self::Spilled)
    }
}

#[derive(Clone)]
pub struct SharedJoinExec {
    join: Arc<Join>,
    build: Arc<Once<Build>>,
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
        let (workspace, input) = (run.workspace(context)?, run.inputs[1].clone());
        let (inputs, keeps_partitions) =
            ([run.inputs[0].clone(), input.clone()], self.layout(run.inputs).keys.is_some());
        let build = Build::new(self.join.clone(), inputs, keeps_partitions, workspace.clone());
        let (build, partition, schema) = (self.build.get(build), run.partition, run.schema.clone());
        Ok(run.give(generate(move |mut out| async move {
            let table = match build.await?.as_ref() {
                Build::Held(table) => table.clone(),
                Build::Spilled(spilled) => {
                    return spilled.run(partition, &schema, &workspace, &mut out).await;
                }
            };
            let is_futile = table.is_empty() && !Join::keeps_unmatched_probe_rows(table.join.kind);
            let rows = (!is_futile).then(|| workspace.start(&input, partition)).transpose()?;
            drop(input);
            Prober::new(table, rows, schema, &workspace).run(&mut out).await.map(drop)
        })))
    }
}
