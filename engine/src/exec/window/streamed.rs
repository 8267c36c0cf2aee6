//! Window functions that give each row once they have seen its frame. DataFusion's operator does
//! not count the rows that wait for that, which are many if a row has many peers.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::WindowCall;
use crate::encoding::logical_size;
use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::operator::{Operator, Run};
use crate::exec::stock::{Stock, only};
use crate::postgres::current::working_for;
use crate::resources::Steps;

#[derive(Clone)]
pub struct StreamedWindowExec(Stock);

impl StreamedWindowExec {
    pub fn plan(input: Plan, calls: &[WindowCall]) -> Result<Plan> {
        let functions = calls.iter().map(|call| call.function.clone()).collect();
        let plain = BoundedWindowAggExec::try_new(functions, input, InputOrderMode::Sorted, true);
        let (stock, inputs) = Stock::new(Arc::new(plain.sql()?))?;
        Self(stock).over(inputs)
    }
}

impl Operator for StreamedWindowExec {
    const NAME: &str = "BoundedWindowAggExec";

    fn stock(&self) -> Option<&Stock> {
        Some(&self.0)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context)?;
        let (memory, client) = (
            workspace.allowance.reservation("a window's frame"),
            workspace.allowance.client.clone(),
        );
        // The memory of each batch, with the number of rows that will have come out after it.
        let waiting = Arc::new(Mutex::new(VecDeque::new()));
        let (arrivals, mut rows_in, mut rows_out) = (waiting.clone(), 0, 0);
        let input = workspace.start(&run.inputs[0], run.partition)?.map(move |batch| {
            let (batch, own) = (batch?, memory.new_empty());
            own.try_grow(logical_size(&batch)).sql()?;
            rows_in += batch.num_rows();
            arrivals.lock().push_back((rows_in, own));
            Ok(batch)
        });
        let mut output =
            workspace.run_uncounted(&self.0.over(vec![only(input.boxed())])?, run.partition)?;
        // With long frames, one batch takes long.
        let steps = Steps::default();
        let output = stream::poll_fn(move |task| {
            steps.take(|| working_for(&client, || output.poll_next_unpin(task)))
        });
        let output = output.inspect_ok(move |batch| {
            rows_out += batch.num_rows();
            waiting.lock().retain(|(rows, _)| *rows > rows_out);
        });
        Ok(run.give(output.boxed()))
    }
}
