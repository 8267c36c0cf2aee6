//! Keeps all of a plan's rows to be read later: in memory while they are few, and otherwise on disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::common::DataFusionError;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::{SpillManager, execute_stream_partitioned};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::Plan;
use crate::error::DataFusionResult;

/// Spooled rows may take this share of the memory limit, which leaves room for their readers.
const MEMORY_SHARE: usize = 4;

/// The rows of one partition.
pub enum Spool {
    Memory(Arc<(Vec<RecordBatch>, MemoryReservation)>),
    Disk(SpillManager, Arc<dyn SpillFile>),
}

impl Spool {
    /// Runs all partitions of `input` at once. `inspect` sees each batch.
    pub async fn all(
        input: Plan,
        context: Arc<TaskContext>,
        inspect: impl Fn(&RecordBatch) -> DataFusionResult<()> + Clone + Send + 'static,
    ) -> DataFusionResult<Vec<Self>> {
        let total = Arc::new(AtomicUsize::new(0));
        let start = |rows| {
            SpawnedTask::spawn(Self::fill(rows, context.clone(), total.clone(), inspect.clone()))
        };
        let streams = execute_stream_partitioned(input, context.clone())?;
        let tasks: Vec<_> = streams.into_iter().map(start).collect();
        let joined = tasks.into_iter().map(|task| async move {
            task.join().await.map_err(|panic| DataFusionError::ExecutionJoin(Box::new(panic)))?
        });
        try_join_all(joined).await
    }

    async fn fill(
        mut rows: SendableRecordBatchStream,
        context: Arc<TaskContext>,
        total: Arc<AtomicUsize>,
        inspect: impl Fn(&RecordBatch) -> DataFusionResult<()>,
    ) -> DataFusionResult<Self> {
        let budget = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit / MEMORY_SHARE,
            _ => usize::MAX,
        };
        let memory = MemoryConsumer::new("rows kept for later").register(context.memory_pool());
        let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
        loop {
            let Some(batch) = rows.try_next().await? else {
                return Ok(Self::Memory(Arc::new((batches, memory))));
            };
            inspect(&batch)?;
            let bytes = counter.count_batch(&batch);
            batches.push(batch);
            if total.fetch_add(bytes, Relaxed) + bytes > budget || memory.try_grow(bytes).is_err() {
                total.fetch_sub(memory.size() + bytes, Relaxed);
                break;
            }
        }
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let manager = SpillManager::new(context.runtime_env(), metrics, rows.schema());
        let mut file = manager.create_in_progress_file("keeping rows for later")?;
        batches.into_iter().try_for_each(|batch| file.append_batch(&batch).map(drop))?;
        memory.free();
        while let Some(batch) = rows.try_next().await? {
            inspect(&batch)?;
            file.append_batch(&batch)?;
        }
        Ok(match file.finish()? {
            Some(file) => Self::Disk(manager, file),
            None => Self::Memory(Arc::new((Vec::new(), memory))),
        })
    }

    pub fn read(&self) -> DataFusionResult<BoxStream<'static, DataFusionResult<RecordBatch>>> {
        Ok(match self {
            Self::Memory(held) => {
                let held = held.clone();
                futures::stream::iter((0..held.0.len()).map(move |at| Ok(held.0[at].clone())))
                    .boxed()
            }
            Self::Disk(manager, file) => manager.read_spill_as_stream(file.clone(), None)?.boxed(),
        })
    }
}
