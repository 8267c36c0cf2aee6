//! Work that needs all rows with one key together, done in buckets.
//!
//! Rows are divided by their keys into buckets small enough for the processor's cache, and each
//! partition takes the next bucket that is left. If the rows outgrow their share of memory,
//! DataFusion's operators, which spill, take over.
//!
//! | Module | Duty |
//! |---|---|
//! | `buckets` | Divides the rows |
//! | `merge` | The final step of an aggregation |
//! | `window`, `order` | Window functions |
//! | `leaders` | Drops rows ahead of a window whose first ranks alone are wanted |

mod buckets;
mod leaders;
mod merge;
mod order;
mod window;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use buckets::Buckets;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;

use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::physical_plan::metrics::{MetricBuilder, Time};
use firesteel_catalog::{Error, Result};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
pub use leaders::WindowTopExec;
pub use merge::MergeGroups;
use parking_lot::Mutex;
pub use window::{Function as WindowFunction, Windows};

use super::keys::number_groups;
use super::operator::{Operator, Run, yielding};
use super::shared::Once;
use super::{Plan, in_batches};
use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion, joined};
use crate::storage::output::logical_size;

/// The rows may take one part in this many of the memory limit.
const MEMORY_SHARE: usize = 4;

type Rest = BoxStream<'static, DataFusionResult<RecordBatch>>;

pub trait Work: Send + Sync + 'static {
    const NAME: &'static str;

    fn keys(&self) -> Vec<PhysicalExprRef>;

    fn schema(&self) -> SchemaRef;

    /// `bucket` is not empty.
    fn run(&self, bucket: RecordBatch) -> Result<RecordBatch>;
}

enum Input {
    Divided(
        Buckets,
        #[expect(dead_code, reason = "it is held, and not read")] Arc<MemoryReservation>,
    ),
    /// For the first partition that asks.
    TooLarge(Mutex<Option<ResumedExec>>),
}

/// Puts DataFusion's operators for the same work over an input with one partition.
type Plain = dyn Fn(Plan) -> Result<Plan> + Send + Sync;

pub struct BucketedExec<W> {
    work: Arc<W>,
    plain: Arc<Plain>,
    partitions: usize,
    input: Arc<Once<Input>>,
}

impl<W> Clone for BucketedExec<W> {
    fn clone(&self) -> Self {
        Self {
            work: self.work.clone(),
            plain: self.plain.clone(),
            input: self.input.clone(),
            ..*self
        }
    }
}

impl<W> BucketedExec<W> {
    pub fn new(
        work: W,
        partitions: usize,
        plain: impl Fn(Plan) -> Result<Plan> + Send + Sync + 'static,
    ) -> Self {
        Self { work: Arc::new(work), plain: Arc::new(plain), partitions, input: Arc::default() }
    }
}

/// Reads until the end, or until memory is short, and then gives the unread part too.
async fn read(
    mut input: SendableRecordBatchStream,
    memory: Arc<MemoryReservation>,
    limit: usize,
) -> Result<(Vec<RecordBatch>, Option<Rest>)> {
    let mut batches = Vec::new();
    while let Some(batch) = input.try_next().await.sql()? {
        let fits = memory.size() < limit && memory.try_grow(logical_size(&batch)).is_ok();
        batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        if !fits {
            return Ok((batches, Some(input.boxed())));
        }
    }
    Ok((batches, None))
}

async fn collect(
    input: Plan,
    keys: Vec<PhysicalExprRef>,
    partitions: usize,
    context: Arc<TaskContext>,
    time: Time,
) -> Result<Input> {
    let memory = Arc::new(MemoryConsumer::new("buckets").register(context.memory_pool()));
    let limit = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes / MEMORY_SHARE,
        _ => usize::MAX,
    };
    let start = |stream| {
        let task = SpawnedTask::spawn(read(stream, memory.clone(), limit));
        async { joined(task.join().await) }
    };
    let tasks = execute_stream_partitioned(input.clone(), context)
        .sql()?
        .into_iter()
        .map(start)
        .collect_vec();
    let parts = try_join_all(tasks).await?;
    if parts.iter().all(|(_, rest)| rest.is_none()) {
        let batches = parts.into_iter().flat_map(|(batches, _)| batches).collect();
        return Ok(Input::Divided(Buckets::new(batches, keys, partitions, time).await?, memory));
    }
    let resume = |(batches, rest): (Vec<RecordBatch>, Option<Rest>)| {
        Mutex::new(Some(stream::iter(batches).map(Ok).chain(stream::iter(rest).flatten()).boxed()))
    };
    let resumed =
        ResumedExec { schema: input.schema(), streams: parts.into_iter().map(resume).collect() };
    Ok(Input::TooLarge(Mutex::new(Some(resumed))))
}

impl<W: Work> Operator for BucketedExec<W> {
    const NAME: &str = W::NAME;

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.work.schema().as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys=[{}]", self.work.keys().iter().format(", "))
    }

    fn restarted(&self) -> Self {
        Self { input: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { work, plain, partitions, .. } = self.clone();
        let time = MetricBuilder::new(run.metrics).elapsed_compute(run.partition);
        let input =
            collect(run.inputs[0].clone(), work.keys(), partitions, context.clone(), time.clone());
        let input = self.input.get(async { input.await.into_datafusion() });
        let start = move |input: Arc<Input>| -> DataFusionResult<Rest> {
            if let Input::TooLarge(resumed) = input.as_ref() {
                let Some(resumed) = resumed.lock().take() else {
                    return Ok(stream::empty().boxed());
                };
                let plan = resumed
                    .over(Vec::new())
                    .and_then(|own| plain(Arc::new(CoalescePartitionsExec::new(own))));
                return Ok(plan.into_datafusion()?.execute(0, context)?.boxed());
            }
            let next = move || {
                let (Input::Divided(buckets, _), _timer) = (input.as_ref(), time.timer()) else {
                    return None;
                };
                Some(buckets.take_next()?.and_then(|bucket| work.run(bucket)))
            };
            Ok(yielding(Box::new(std::iter::from_fn(next).map_ok(in_batches).flatten_ok())).boxed())
        };
        Ok(run.output(async move { start(input.await?) }.try_flatten_stream()))
    }
}

/// Goes on with streams that have been started.
#[derive(Clone)]
struct ResumedExec {
    schema: SchemaRef,
    streams: Arc<[Mutex<Option<Rest>>]>,
}

impl Operator for ResumedExec {
    const NAME: &str = "ResumedExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.streams.len()
    }

    fn describe(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }

    fn execute(&self, run: Run, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let stream = self.streams[run.partition].lock().take();
        Ok(run.output(stream.ok_or_else(|| Error::internal("a stream was resumed twice"))?))
    }
}
