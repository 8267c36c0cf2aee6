//! Runs an entry's lineage, and encodes what it gives.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use firesteel_catalog::{Error, Result, SqlState};
use futures::{StreamExt, TryStreamExt};

use super::{CacheRead, Contents, Missing};
use crate::encoding::{EncodedTable, Partition, PartitionEncoder};
use crate::error::FromDataFusion;
use crate::exec::Executor;
use crate::plan::{Table, TableData};

impl CacheRead {
    /// Fills the entry, unless it is current already.
    pub async fn ensure_filled(&self, executor: &Executor) -> Result<()> {
        if self.contents().is_some() {
            self.count_hit();
            return Ok(());
        }
        let _filling = self.entry.filling.lock().await;
        if self.contents().is_none() {
            // The old contents go first, to make room.
            *self.entry.contents.lock() = None;
            let contents = Arc::new(self.fill(executor).await?);
            *self.entry.contents.lock() = Some(self.contents.get_or_init(|| contents).clone());
        }
        Ok(())
    }

    async fn fill(&self, executor: &Executor) -> Result<Contents> {
        let files = match &self.lineage {
            LogicalPlan::TableScan(scan)
                if let TableData::Files(files) = &Table::of(scan)?.data =>
            {
                Some(files)
            }
            _ => None,
        };
        let plan = executor.plan(self.lineage.clone())?;
        let partitions = plan.output_partitioning().partition_count();
        // The partitions of a query may feed each other's exchanges, so all must run at once.
        let at_once = if files.is_some() { executor.resources.threads } else { partitions };
        let encode = |index| {
            let task = SpawnedTask::spawn(encode_partition(plan.clone(), index, executor.clone()));
            async { task.join().await.map_err(Error::internal)? }
        };
        let encoded: Vec<Option<Partition>> = futures::stream::iter(0..partitions)
            .map(encode)
            .buffered(at_once.max(1))
            .try_collect()
            .await?;
        let missing = match files {
            Some(files) => {
                let all = files
                    .partitions(&executor.context.settings(), executor.resources.threads, None)
                    .into_iter()
                    .zip(&encoded);
                Missing::Files(
                    all.filter(|(_, encoded)| encoded.is_none())
                        .map(|(partition, _)| partition)
                        .collect(),
                )
            }
            None if encoded.iter().all(Option::is_some) => Missing::Files(Vec::new()),
            None => Missing::Everything,
        };
        let kept =
            encoded.into_iter().flatten().filter(|_| !matches!(missing, Missing::Everything));
        let resident =
            EncodedTable { schema: plan.schema(), partitions: kept.map(Arc::new).collect() };
        Ok(Contents { versions: self.versions.clone(), resident, missing, partitions })
    }
}

/// Gives nothing if the partition does not fit in the memory that caches may have.
async fn encode_partition(
    plan: Arc<dyn ExecutionPlan>,
    index: usize,
    executor: Executor,
) -> Result<Option<Partition>> {
    let mut batches = plan.execute(index, executor.task_context()).sql()?;
    let mut encoder = PartitionEncoder::new(plan.schema(), executor.resources.cache_reservation());
    let too_large =
        |error: Error| if error.state() == SqlState::OUT_OF_MEMORY { Ok(None) } else { Err(error) };
    while let Some(batch) = batches.try_next().await.sql()? {
        if let Err(error) = encoder.push(batch) {
            return too_large(error);
        }
    }
    encoder.finish().map(Some).or_else(too_large)
}
