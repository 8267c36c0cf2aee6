//! Evaluates a subplan once, for several readers.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream_partitioned;
use firesteel_catalog::Result;
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt, TryStreamExt};

use super::Plan;
use super::operator::{Operator, Run};
use crate::error::DataFusionResult;

type Partitions = Arc<Vec<(Vec<RecordBatch>, MemoryReservation)>>;
type Evaluation = Shared<BoxFuture<'static, Result<Partitions, Arc<DataFusionError>>>>;

#[derive(Clone)]
pub struct SharedExec {
    number: usize,
    /// Any reader drives it, so one that stops early does not strand the others.
    evaluation: Arc<OnceLock<Evaluation>>,
}

impl SharedExec {
    pub fn new(number: usize) -> Self {
        Self { number, evaluation: Arc::default() }
    }
}

async fn collect(input: Plan, context: Arc<TaskContext>) -> DataFusionResult<Partitions> {
    let tasks =
        execute_stream_partitioned(input, context.clone())?.into_iter().map(|mut stream| {
            let memory = MemoryConsumer::new(SharedExec::NAME).register(context.memory_pool());
            SpawnedTask::spawn(async move {
                let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
                while let Some(batch) = stream.try_next().await? {
                    memory.try_grow(counter.count_batch(&batch))?;
                    batches.push(batch);
                }
                Ok((batches, memory))
            })
        });
    let joined = tasks.map(async |task| {
        task.join().await.map_err(|panic| DataFusionError::ExecutionJoin(Box::new(panic)))?
    });
    try_join_all(joined).await.map(Arc::new)
}

impl Operator for SharedExec {
    const NAME: &str = "SharedExec";

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "subplan={}", self.number)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let evaluation = self.evaluation.get_or_init(|| {
            collect(run.inputs[0].clone(), context).map_err(Arc::new).boxed().shared()
        });
        let partition = run.partition;
        let read = move |all: Partitions| {
            futures::stream::iter(
                (0..all[partition].0.len()).map(move |at| Ok(all[partition].0[at].clone())),
            )
        };
        Ok(run.output(
            evaluation.clone().map_err(DataFusionError::Shared).map_ok(read).try_flatten_stream(),
        ))
    }
}
