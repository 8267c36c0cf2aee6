//! Evaluates a subplan once, for several readers.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};

use super::operator::{Operator, Run};
use super::spool::Spool;
use super::{Layout, Plan};
use crate::error::DataFusionResult;

type Evaluation<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

/// Work that is done once. Any reader drives it, so one that stops early does not strand the others.
pub struct Once<T>(OnceLock<Evaluation<T>>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Send + Sync + 'static> Once<T> {
    pub fn get(
        &self,
        work: impl Future<Output = DataFusionResult<T>> + Send + 'static,
    ) -> BoxFuture<'static, DataFusionResult<Arc<T>>> {
        let start = || work.map_ok(Arc::new).map_err(Arc::new).boxed().shared();
        self.0.get_or_init(start).clone().map_err(DataFusionError::Shared).boxed()
    }
}

#[derive(Clone)]
pub struct SharedExec {
    number: usize,
    partitions: Arc<Once<Vec<Spool>>>,
}

impl SharedExec {
    pub fn new(number: usize) -> Self {
        Self { number, partitions: Arc::default() }
    }
}

impl Operator for SharedExec {
    const NAME: &str = "SharedExec";

    fn layout(&self, inputs: &[Plan]) -> Layout {
        Layout::of(&inputs[0])
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "subplan={}", self.number)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let all = self.partitions.get(Spool::all(run.inputs[0].clone(), context, |_| Ok(())));
        let partition = run.partition;
        Ok(run.output(async move { all.await?[partition].read() }.try_flatten_stream()))
    }
}
