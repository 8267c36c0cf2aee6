//! Evaluates a subplan once, for several readers.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt};

use super::operator::{Operator, Run};
use super::spill::Spool;

use super::{Layout, Plan};

type Evaluation<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

/// Work that is done once. Any reader drives it, so one that stops early does not strand the others.
pub struct Once<T>(OnceLock<Evaluation<T>>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Send + Sync + 'static> Once<T> {
    pub fn get(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Evaluation<T> {
        let start = || work.map_ok(Arc::new).boxed().shared();
        self.0.get_or_init(start).clone()
    }
}

#[derive(Clone)]
pub struct SharedExec {
    number: usize,
    partitions: Arc<Once<Vec<Arc<Spool>>>>,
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
        let workspace = run.workspace(context)?;
        let all =
            self.partitions.get(Spool::all(run.inputs[0].clone(), workspace.clone(), |_| Ok(())));
        let partition = run.partition;
        Ok(run.give(
            async move { Ok(all.await?[partition].read(&workspace)) }.try_flatten_stream().boxed(),
        ))
    }
}
