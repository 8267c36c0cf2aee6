//! Lets a round of a recursive query read its working table more than once, as a correlated
//! subquery does. DataFusion's own scan takes the rows away, so only one may exist.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::collect;
use firesteel_catalog::Result;
use futures::TryFutureExt;

use super::Plan;
use super::operator::{Operator, Run};
use super::source::source_stream;
use crate::error::IntoDataFusion;

/// Reads its first input, the working table, and runs its second with those rows in each scan.
#[derive(Clone)]
pub struct RoundExec {
    pub table: String,
}

impl Operator for RoundExec {
    const NAME: &str = "RoundExec";

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        Ok(inputs[1].schema().as_ref().clone())
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}", self.table)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (table, working, term) =
            (self.table.clone(), run.inputs[0].clone(), run.inputs[1].clone());
        let round = async move {
            let rows: Arc<[RecordBatch]> = collect(working, context.clone()).await?.into();
            let fill =
                |plan: Plan| match RoundScanExec::of(&plan).filter(|scan| scan.table == table) {
                    Some(scan) => {
                        let filled = RoundScanExec { rows: rows.clone(), ..scan.clone() };
                        filled.over(Vec::new()).map(Transformed::yes).into_datafusion()
                    }
                    None => Ok(Transformed::no(plan)),
                };
            term.transform_up(fill)?.data.execute(0, context)
        };
        Ok(run.output(round.try_flatten_stream()))
    }
}

#[derive(Clone)]
pub struct RoundScanExec {
    pub table: String,
    pub schema: SchemaRef,
    pub columns: Vec<usize>,
    /// Empty until a round starts.
    pub rows: Arc<[RecordBatch]>,
}

impl Operator for RoundScanExec {
    const NAME: &str = "RoundScanExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}", self.table)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Self { rows, columns, .. }, mut unread) = (self.clone(), 0..self.rows.len());
        let step =
            move || Ok(unread.next().map(|at| rows[at].project(&columns)).transpose()?.into());
        Ok(run.give(source_stream(run.workspace(context)?, step)))
    }
}
