//! Sorts rows that come from outside any plan.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use firesteel_catalog::{Error, Result};
use parking_lot::Mutex;

use super::operator::{Operator, Run};
use super::{Executor, Plan};

/// `keys` has the position of each column to sort by, and whether it descends. The sort spills.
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
    let input = StreamExec { schema, batches: Arc::new(Some(batches).into()) }.over(Vec::new())?;
    executor.stream(Arc::new(SortExec::new(order, input)))
}

#[derive(Clone)]
struct StreamExec {
    schema: SchemaRef,
    batches: Arc<Mutex<Option<SendableRecordBatchStream>>>,
}

impl Operator for StreamExec {
    const NAME: &str = "StreamExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn describe(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }

    fn execute(&self, _: Run, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.batches.lock().take().ok_or_else(|| Error::internal("a stream was read twice"))
    }
}
