//! Entries whose lineage only filters and computes over one table. Each partition then comes from
//! some splits of that table, can be computed alone, and lasts as long as those splits do.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Result, Snapshot};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::read::pin;
use super::{CacheRead, Contents, Held, Reading, Slot, Urgency, Version};
use crate::engine::Shared;
use crate::error::{FromDataFusion, joined};
use crate::exec::{Executor, Layout};
use crate::plan::inspect::{may_fail, may_vary};
use crate::plan::{Table, TableData};
use crate::storage::{FilePartition, Scannable, SomeSplits};

/// Appends may leave this many more partitions than a fresh fill would make.
const SPARE_PARTITIONS: usize = 8;

pub fn table_of(read: &CacheRead) -> Option<&Arc<dyn Scannable>> {
    let mut plan = Some(&read.lineage).filter(|plan| !read.has_clock && !may_vary(plan))?;
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) = plan {
        plan = plan.inputs().pop()?;
    }
    if let TableData::Files(table) = &Table::scanned_by(plan)?.data { Some(table) } else { None }
}

fn identities(partition: &FilePartition) -> Vec<u64> {
    partition.iter().map(|split| split.identity()).collect()
}

/// Empties the slots that `version`, of a table that has just changed, no longer vouches for.
pub fn empty_outdated(contents: &Contents, version: &Version, head: &Snapshot, engine: &Shared) {
    let filled = contents.slots.iter().filter(|slot| slot.held().is_some()).collect_vec();
    if filled.is_empty() || version.holds_in(head) {
        return;
    }
    let table = version.table.and_then(|oid| engine.managed(head.relation(oid)?).ok());
    let is_narrow = filled.iter().any(|slot| !slot.splits.is_empty());
    let present: HashSet<u64> =
        table.filter(|_| is_narrow).map(|own| own.split_identities()).unwrap_or_default();
    for slot in filled
        .into_iter()
        .filter(|slot| !is_narrow || !slot.splits.iter().all(|own| present.contains(own)))
    {
        slot.hold(None);
    }
}

/// The slots of `earlier` whose splits are all in `partitions`, and new ones for the other splits.
fn arrange(
    earlier: &[Arc<Slot>],
    partitions: Vec<FilePartition>,
    are_keyed: bool,
    new_slot: impl Fn(Vec<u64>) -> Arc<Slot>,
) -> Vec<(Arc<Slot>, FilePartition)> {
    let wanted = partitions.iter().map(identities).collect_vec();
    let same: HashMap<&[u64], &Arc<Slot>> =
        earlier.iter().map(|slot| (&slot.splits[..], slot)).collect();
    let slot_for = |splits: Vec<u64>| {
        same.get(&splits[..]).map_or_else(|| new_slot(splits), |&slot| slot.clone())
    };
    if are_keyed {
        return wanted.into_iter().map(slot_for).zip(partitions).collect();
    }
    let all = wanted.iter().flatten().zip(partitions.iter().flatten()).enumerate();
    let present: HashMap<u64, _> =
        all.map(|(place, (&identity, split))| (identity, (place, split))).collect();
    let is_whole = |slot: &&Arc<Slot>| {
        !slot.splits.is_empty() && slot.splits.iter().all(|own| present.contains_key(own))
    };
    let mut kept =
        earlier.iter().filter(|slot| slot.held().is_some()).filter(is_whole).collect_vec();
    if kept.len() > partitions.len() + SPARE_PARTITIONS {
        kept.sort_by_cached_key(|slot| std::cmp::Reverse(slot.held().map(|held| held.rows())));
        kept.truncate(partitions.len());
    }
    let covered: HashSet<u64> = kept.iter().flat_map(|slot| &slot.splits).copied().collect();
    let rest = wanted
        .iter()
        .map(|own| own.iter().filter(|split| !covered.contains(split)).copied().collect_vec());
    let slots = kept.into_iter().cloned().chain(rest.filter(|own| !own.is_empty()).map(slot_for));
    let with_splits = |slot: Arc<Slot>| {
        let splits = slot.splits.iter().map(|own| present[own].1.clone()).collect();
        (slot, splits)
    };
    slots.sorted_by_key(|slot| present[&slot.splits[0]].0).map(with_splits).collect()
}

pub async fn prepare(
    read: &Arc<CacheRead>,
    table: &Arc<dyn Scannable>,
    executor: &Executor,
    urgency: Urgency,
    is_wanted: bool,
) -> Result<Reading> {
    let (entry, resources) = (&read.entry, &executor.resources);
    let partitions = table.partitions(&executor.context.settings(), resources.threads, None);
    let layout = match table.bucket_columns() {
        Some(_) => Layout::of(&executor.bypassing_storage_cache().plan(read.lineage.clone())?),
        None => Layout::default(),
    };
    let (contents, sources) = {
        let mut current = entry.contents.lock();
        let definitions =
            |versions: &[Version]| versions.iter().map(|own| own.definition).collect_vec();
        let earlier = current
            .as_ref()
            .filter(|own| definitions(&own.versions) == definitions(&read.versions));
        let new_slot = |splits| Slot::new(splits, entry.level, read.columns.clone(), resources);
        let arranged = arrange(
            earlier.map_or(&[], |own| &own.slots),
            partitions,
            table.bucket_columns().is_some(),
            new_slot,
        );
        let (slots, sources): (_, Vec<_>) = arranged.into_iter().unzip();
        let contents = Arc::new(Contents { versions: read.versions.clone(), slots, layout });
        if is_wanted {
            *current = Some(contents.clone());
        }
        (contents, sources)
    };
    let mut held = pin(&contents, executor.context.statement_number());
    // A partition is computed without the statement's filters, which may be what averts an error.
    if !is_wanted && held.iter().any(Option::is_none) && may_fail(&read.lineage) {
        return Ok(Reading::Lineage);
    }
    if matches!(urgency, Urgency::Asked | Urgency::First) {
        let obtain = |index: usize| {
            let (read, executor) = (read.clone(), executor.clone());
            let (slot, source) = (contents.slots[index].clone(), sources[index].clone());
            let task = SpawnedTask::spawn(async move {
                read.obtain(&slot, &source, &executor, is_wanted).await
            });
            async { joined(task.join().await) }
        };
        let each = futures::stream::iter(0..sources.len()).map(obtain);
        held = each.buffered(resources.threads).try_collect().await?;
    } else {
        // Files are checked when they are come to.
        held.iter_mut().for_each(|own| _ = own.take_if(|held| held.disk_bytes() > 0));
    }
    Ok(Reading::Partitions {
        contents,
        held,
        sources,
        fills: is_wanted && urgency == Urgency::OnUse,
    })
}

impl CacheRead {
    /// What `slot` has. If it `fills`, an empty one is filled first, where there is room.
    async fn obtain(
        &self,
        slot: &Slot,
        source: &FilePartition,
        executor: &Executor,
        fills: bool,
    ) -> Result<Option<Held>> {
        let (_filling, resources) = (slot.filling.lock().await, &executor.resources);
        match slot.verified() {
            Some(held) => slot.brought_back(held, resources).await.map(Some),
            None if fills && slot.may_fit(resources) => {
                let all = (0..self.columns.len()).collect_vec();
                slot.fill(self.compute(source, &all, executor)?.map(FromDataFusion::sql), resources)
                    .await
            }
            None => Ok(None),
        }
    }

    /// Like [`Self::obtain`], for a statement that is running, and can do without.
    pub async fn obtain_if_possible(
        &self,
        slot: &Slot,
        source: &FilePartition,
        executor: &Executor,
        fills: bool,
    ) -> Result<Option<Held>> {
        let obtained = self.obtain(slot, source, executor, fills && !self.is_failing()).await;
        obtained.or_else(|error| self.excuse(error).map(|()| None))
    }

    /// Some columns of the rows that the lineage gives for `source`.
    pub fn compute(
        &self,
        source: &FilePartition,
        columns: &[usize],
        executor: &Executor,
    ) -> Result<SendableRecordBatchStream> {
        let narrowed = |mut node: LogicalPlan| {
            if let Some(Table { name, schema, data: TableData::Files(table) }) =
                Table::scanned_by(&node)
            {
                let data = TableData::Files(Arc::new(SomeSplits {
                    table: table.clone(),
                    splits: source.clone(),
                }));
                let table = Table { name: name.clone(), schema: schema.clone(), data };
                if let LogicalPlan::TableScan(scan) = &mut node {
                    scan.source = Arc::new(table);
                }
            }
            Ok(Transformed::yes(node))
        };
        let plan = crate::plan::build::select(
            self.lineage.clone().transform_up(narrowed).sql()?.data,
            columns,
        )?;
        self.entry.computed.fetch_add(1, Relaxed);
        executor.stream(executor.bypassing_storage_cache().plan(plan)?)
    }
}
