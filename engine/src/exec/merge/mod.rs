//! The final step of an aggregation with many groups.
//!
//! Partial states are divided into buckets small enough for the processor's cache, and each
//! partition merges the next bucket that is left. If the states outgrow their share of memory,
//! DataFusion's final step, which spills, takes over.
//!
//! | Module | Duty |
//! |---|---|
//! | `buckets` | Divides rows by their keys |
//! | `groups` | Merges one bucket |

mod buckets;
mod groups;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use buckets::Buckets;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{MetricBuilder, Time};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use firesteel_catalog::{Error, Result};
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::operator::{Operator, Run, yielding};
use super::shared::Once;
use super::{Plan, in_batches};
use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion, joined};
use crate::storage::managed::logical_size;

/// The states may take one part in this many of the memory limit.
const MEMORY_SHARE: usize = 4;

type Rest = BoxStream<'static, DataFusionResult<RecordBatch>>;

enum States {
    Divided(Buckets, #[expect(dead_code, reason = "it is held, and not read")] Arc<MemoryReservation>),
    /// For the first partition that asks.
    TooMany(Mutex<Option<ResumedExec>>),
}

#[derive(Clone)]
pub struct MergeGroupsExec {
    /// The final step that this stands in for.
    plain: Arc<AggregateExec>,
    partitions: usize,
    states: Arc<Once<States>>,
}

impl MergeGroupsExec {
    pub fn replacing(plain: AggregateExec, partitions: usize) -> Self {
        Self { plain: Arc::new(plain), partitions, states: Arc::default() }
    }
}

/// Reads until the end, or until memory is short, and then gives the unread part too.
async fn read(mut input: SendableRecordBatchStream, memory: Arc<MemoryReservation>, limit: usize) -> Result<(Vec<RecordBatch>, Option<Rest>)> {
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

async fn collect(input: Plan, keys: usize, partitions: usize, context: Arc<TaskContext>, time: Time) -> Result<States> {
    let memory = Arc::new(MemoryConsumer::new(MergeGroupsExec::NAME).register(context.memory_pool()));
    let limit = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(bytes) => bytes / MEMORY_SHARE,
        _ => usize::MAX,
    };
    let start = |stream| {
        let task = SpawnedTask::spawn(read(stream, memory.clone(), limit));
        async { joined(task.join().await) }
    };
    let tasks = execute_stream_partitioned(input.clone(), context).sql()?.into_iter().map(start).collect_vec();
    let parts = try_join_all(tasks).await?;
    if parts.iter().all(|(_, rest)| rest.is_none()) {
        let batches = parts.into_iter().flat_map(|(batches, _)| batches).collect();
        return Ok(States::Divided(Buckets::new(batches, keys, partitions, time).await?, memory));
    }
    let resume = |(batches, rest): (Vec<RecordBatch>, Option<Rest>)| {
        Mutex::new(Some(stream::iter(batches).map(Ok).chain(stream::iter(rest).flatten()).boxed()))
    };
    let resumed = ResumedExec { schema: input.schema(), streams: parts.into_iter().map(resume).collect() };
    Ok(States::TooMany(Mutex::new(Some(resumed))))
}

impl Operator for MergeGroupsExec {
    const NAME: &str = "MergeGroupsExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.plain.schema().as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys=[{}]", self.plain.group_expr().expr().iter().map(|(key, _)| key).format(", "))
    }

    fn restarted(&self) -> Self {
        Self { states: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (plain, time) = (self.plain.clone(), MetricBuilder::new(run.metrics).elapsed_compute(run.partition));
        let keys = plain.group_expr().expr().len();
        let states = collect(run.inputs[0].clone(), keys, self.partitions, context.clone(), time.clone());
        let states = self.states.get(async { states.await.into_datafusion() });
        let merge = move |states: Arc<States>| -> DataFusionResult<Rest> {
            if let States::TooMany(resumed) = states.as_ref() {
                let Some(resumed) = resumed.lock().take() else { return Ok(stream::empty().boxed()) };
                let input = Arc::new(CoalescePartitionsExec::new(resumed.over(Vec::new()).into_datafusion()?));
                return Ok(replace_children_if_necessary(plain, vec![input])?.execute(0, context)?.boxed());
            }
            let next = move || {
                let (States::Divided(buckets, _), _timer) = (states.as_ref(), time.timer()) else { return None };
                Some(buckets.take_next()?.and_then(|columns| groups::merge(&plain, &columns)))
            };
            let batches = std::iter::from_fn(next).map_ok(in_batches).flatten_ok();
            Ok(yielding(Box::new(batches)).boxed())
        };
        Ok(run.output(async move { merge(states.await?) }.try_flatten_stream()))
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
