//! An operator's view of the query that it runs in, and streams with our own errors.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, Time};
use firesteel_catalog::{Error, Result};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use itertools::Itertools;

use super::Plan;
use crate::error::{FromDataFusion, joined};
use crate::resources::{Allowance, Pacer};

pub type Flow = BoxStream<'static, Result<RecordBatch>>;
pub type Emitter = TryEmitter<RecordBatch, Error>;

pub fn flow(stream: SendableRecordBatchStream) -> Flow {
    stream.map(FromDataFusion::sql).boxed()
}

/// The batches that `work` emits.
pub fn generate<F>(work: impl FnOnce(Emitter) -> F + Send + 'static) -> Flow
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    async_try_stream(work).boxed()
}

pub async fn emit_all(mut batches: Flow, out: &mut Emitter) -> Result<()> {
    while let Some(batch) = batches.next().await {
        out.emit(batch?).await;
    }
    Ok(())
}

/// Runs `tasks` side by side, until one fails.
pub async fn in_parallel<T: Send + 'static>(
    tasks: Vec<impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    if tasks.len() == 1 {
        return try_join_all(tasks).await;
    }
    let started = tasks.into_iter().map(SpawnedTask::spawn);
    try_join_all(started.map(|task| async { joined(task.join().await) }).collect_vec()).await
}

#[derive(Clone)]
pub struct Workspace {
    pub context: Arc<TaskContext>,
    pub allowance: Arc<Allowance>,
    pub metrics: ExecutionPlanMetricsSet,
    pub time: Time,
}

impl Workspace {
    pub fn new(
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Result<Self> {
        let time = MetricBuilder::new(metrics).elapsed_compute(partition);
        Ok(Self { allowance: Allowance::of(&context)?, context, metrics: metrics.clone(), time })
    }

    pub fn start(&self, input: &Plan, partition: usize) -> Result<Flow> {
        input.execute(partition, self.context.clone()).sql().map(flow)
    }

    /// All partitions of `input`.
    pub fn start_all(&self, input: Plan) -> Result<Vec<Flow>> {
        let streams = execute_stream_partitioned(input, self.context.clone()).sql()?;
        Ok(streams.into_iter().map(flow).collect())
    }

    pub fn threads(&self) -> usize {
        self.allowance.resources.threads
    }

    pub fn pacer(&self) -> Pacer {
        Pacer::new(self.allowance.clone())
    }

    /// `batches`, letting other work run between them.
    pub fn paced(&self, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Flow {
        let (pacer, mut batches) = (self.pacer(), batches.boxed());
        generate(|mut out| async move {
            loop {
                pacer.pace().await;
                let Some(batch) = batches.next().await else { return Ok(()) };
                out.emit(batch?).await;
            }
        })
    }

    /// The same for batches that are at hand.
    pub fn replay(&self, batches: impl Iterator<Item = RecordBatch> + Send + 'static) -> Flow {
        self.paced(futures::stream::iter(batches.map(Ok)))
    }
}
