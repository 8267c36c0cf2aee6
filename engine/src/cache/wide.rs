//! Entries whose partitions come from one run of the whole lineage.
//!
//! Two runs may divide or even compute the rows differently, so a lost partition means a new
//! entry. The exception is a hash partitioning of rows that cannot vary: the run then fills only
//! the partitions that are missing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::ExecutionPlanProperties;
use firesteel_catalog::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use super::read::pin;
use super::{CacheRead, Contents, Held, Reading, Slot, Urgency};
use crate::error::{FromDataFusion, joined};
use crate::exec::{Executor, Layout, Plan};
use crate::plan::inspect::may_vary;

fn complete(contents: Arc<Contents>, held: Vec<Option<Held>>) -> Reading {
    Reading::Partitions { contents, held, sources: Vec::new(), fills: false }
}

pub async fn prepare(read: &CacheRead, executor: &Executor, fills: bool) -> Result<Reading> {
    let (entry, resources) = (&read.entry, &executor.resources);
    let _filling = if fills { Some(entry.filling.lock().await) } else { None };
    let (mut earlier, mut held) = (read.current_contents(), Vec::new());
    if let Some(contents) = &earlier {
        let _pinned = pin(contents, executor.context.statement_number());
        for slot in &contents.slots {
            held.push(match slot.verified() {
                Some(own) if fills => Some(slot.brought_back(own, resources).await?),
                own => own,
            });
        }
        if held.iter().all(Option::is_some) {
            return Ok(complete(contents.clone(), held));
        }
    }
    let is_hopeless =
        earlier.iter().flat_map(|own| &own.slots).any(|slot| !slot.may_fit(resources));
    if !fills || is_hopeless {
        return Ok(Reading::Lineage);
    }
    Box::pin(executor.prepare_caches(&read.lineage, Urgency::First)).await?;
    let plan = executor.bypassing_storage_cache().plan(read.lineage.clone())?;
    let (layout, count) = (Layout::of(&plan), plan.output_partitioning().partition_count());
    let is_repeatable = layout.keys.is_some() && !read.has_clock && !may_vary(&read.lineage);
    let contents = earlier
        .take()
        .filter(|own| is_repeatable && own.layout == layout && own.slots.len() == count);
    let contents = contents.unwrap_or_else(|| {
        // The old partitions go first, to make room.
        held = vec![None; count];
        entry.empty();
        let slots =
            (0..count).map(|_| Slot::new(Vec::new(), entry.level, read.columns.clone(), resources));
        Arc::new(Contents { versions: read.versions.clone(), slots: slots.collect(), layout })
    });
    entry.computed.fetch_add(held.iter().filter(|own| own.is_none()).count() as u64, Relaxed);
    let held = fill_missing(&plan, &contents, held, executor).await?;
    *entry.contents.lock() = Some(contents.clone());
    pin(&contents, executor.context.statement_number());
    if held.iter().all(Option::is_some) {
        return Ok(complete(contents, held));
    }
    // Some partitions are of no use without the others.
    drop(held);
    contents.slots.iter().for_each(|slot| slot.hold(None));
    contents.slots.iter().for_each(|slot| slot.note_refusal(resources));
    Ok(Reading::Lineage)
}

/// Partitions may feed each other's exchanges, so all run at once, even those that are not needed.
async fn fill_missing(
    plan: &Plan,
    contents: &Contents,
    held: Vec<Option<Held>>,
    executor: &Executor,
) -> Result<Vec<Option<Held>>> {
    let context = executor.task_context(plan);
    let start = |(index, (slot, held)): (usize, (&Arc<Slot>, Option<Held>))| {
        let batches = plan.execute(index, context.clone()).sql()?.map(FromDataFusion::sql);
        let (slot, resources) = (slot.clone(), executor.resources.clone());
        let task = SpawnedTask::spawn(async move {
            match held {
                Some(held) => batches.try_for_each(async |_| Ok(())).await.map(|()| Some(held)),
                None => slot.fill(batches, &resources).await,
            }
        });
        Ok(async { joined(task.join().await) })
    };
    let tasks: Vec<_> =
        contents.slots.iter().zip(held).enumerate().map(start).collect::<Result<_>>()?;
    try_join_all(tasks).await
}
