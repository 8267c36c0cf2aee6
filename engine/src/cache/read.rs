//! One statement's use of an entry.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Column, Error, Oid, Result, Snapshot, SqlState};
use itertools::Itertools;

use super::{Contents, Entry, Footprint, Held, narrow, wide};
use crate::encoding::EncodedTable;
use crate::exec::Executor;
use crate::plan::inspect::{may_fail, may_stop_early, walk_with_shared};
use crate::plan::{Table, TableData};
use crate::storage::FilePartition;

/// Fingerprints of one thing that a lineage depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub definition: u64,
    /// Of a source's rows.
    pub rows: u64,
    /// Present for a table whose rows are ours. `rows` is then their version in the catalog.
    pub table: Option<Oid>,
}

impl Version {
    pub(super) fn holds_in(&self, snapshot: &Snapshot) -> bool {
        let version = |oid| Some(snapshot.relation(oid)?.table()?.rows.version());
        self.table.is_none_or(|oid| version(oid) == Some(self.rows))
    }
}

/// When the partitions that an entry lacks are to be filled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// For CACHE TABLE: now, even from a transaction's own writes.
    Asked,
    /// Before the statement is planned, so that it gets the tuned path.
    First,
    /// As the statement comes to each, since it may stop early.
    OnUse,
    Never,
}

pub struct CacheRead {
    pub entry: Arc<Entry>,
    pub columns: Arc<[Column]>,
    /// How to compute the rows, with the sources as this statement sees them.
    pub lineage: LogicalPlan,
    pub(super) versions: Vec<Version>,
    /// Whether the lineage has the time of its statement in it.
    pub(super) has_clock: bool,
    /// Whether its sources are as they are for a new transaction. If not, what it computes is of
    /// no use to others, and must not displace what is.
    is_current: bool,
    /// For a view, a fingerprint of the settings that its values may depend on.
    settings: Option<u64>,
    reading: OnceLock<Reading>,
}

#[derive(Clone)]
pub enum Reading {
    /// The entry has nothing for this statement.
    Lineage,
    Partitions {
        contents: Arc<Contents>,
        /// What each slot had, which cannot be evicted while the statement runs.
        held: Vec<Option<Held>>,
        /// What each slot is computed from. Empty unless that can be done alone.
        sources: Vec<FilePartition>,
        /// Whether a partition that is computed for the statement is to be kept.
        fills: bool,
    },
}

impl CacheRead {
    pub fn new(
        entry: Arc<Entry>,
        columns: Arc<[Column]>,
        lineage: LogicalPlan,
        versions: Vec<Version>,
        has_clock: bool,
        settings: Option<u64>,
        head: &Snapshot,
    ) -> Self {
        let is_current = versions.iter().all(|version| version.holds_in(head));
        let reading = OnceLock::new();
        Self { entry, columns, lineage, versions, has_clock, is_current, settings, reading }
    }

    /// Notes what the lineage reads, by which plans that may equal it are found.
    pub fn record_footprint(&self) {
        let base = super::matching::signature_of(self).map(|own| own.base);
        let mut footprint = Footprint { base, settings: self.settings, ..Footprint::default() };
        super::matching::each_table(&self.lineage, &mut |table| {
            footprint.tables.push(table.identity());
            footprint.paths.extend(table.location().cloned());
        });
        *self.entry.footprint.lock() = footprint;
    }

    /// The entry's contents, if they are for the sources that this statement sees.
    pub(super) fn current_contents(&self) -> Option<Arc<Contents>> {
        self.entry.contents().filter(|contents| contents.versions == self.versions)
    }

    /// Takes hold of the entry if all of it is encoded in memory, which needs no waiting.
    pub fn hold_if_resident(&self, statement: u64) -> Option<EncodedTable> {
        if self.reading.get().is_none() {
            let contents = self.current_contents()?;
            let held = pin(&contents, statement);
            held.iter().all(|held| matches!(held, Some(Held::Encoded(_)))).then_some(())?;
            self.reading.get_or_init(|| Reading::Partitions {
                contents,
                held,
                sources: Vec::new(),
                fills: false,
            });
        }
        self.resident()
    }

    /// The whole table, once the statement holds all of it encoded.
    pub fn resident(&self) -> Option<EncodedTable> {
        let Reading::Partitions { held, .. } = self.reading.get()? else { return None };
        let partitions = held.iter().map(|held| held.as_ref()?.encoded()).collect::<Option<_>>()?;
        Some(EncodedTable::new(Column::arrow_schema(&self.columns), partitions))
    }

    /// Whether a fill is known to fail for the sources that this statement sees.
    pub(super) fn is_failing(&self) -> bool {
        self.entry.failed.lock().as_ref() == Some(&self.versions)
    }

    pub fn reading(&self) -> &Reading {
        self.reading.get().unwrap_or(&Reading::Lineage)
    }

    pub fn count_hit(&self) {
        self.entry.hits.fetch_add(1, Relaxed);
    }

    async fn prepare(self: &Arc<Self>, executor: &Executor, urgency: Urgency) -> Result<()> {
        if self.hold_if_resident(executor.context.statement_number()).is_some()
            || self.reading.get().is_some()
        {
            return Ok(());
        }
        let reading = match self.start_reading(executor, urgency).await {
            Ok(reading) => reading,
            Err(error) if urgency == Urgency::Asked => return Err(error),
            Err(error) => self.excuse(error).map(|()| Reading::Lineage)?,
        };
        if matches!(reading, Reading::Lineage) {
            Box::pin(executor.prepare_caches(&self.lineage, urgency.for_inputs())).await?;
        }
        self.reading.get_or_init(|| reading);
        Ok(())
    }

    async fn start_reading(
        self: &Arc<Self>,
        executor: &Executor,
        urgency: Urgency,
    ) -> Result<Reading> {
        if urgency == Urgency::Asked {
            *self.entry.failed.lock() = None;
            let contents = self.entry.contents();
            contents.iter().flat_map(|own| &own.slots).for_each(|slot| slot.forget_refusal());
        } else if self.is_failing() {
            return Ok(Reading::Lineage);
        }
        let is_wanted = self.is_current || urgency == Urgency::Asked;
        if is_wanted {
            self.record_footprint();
        }
        match narrow::table_of(self) {
            Some(table) => narrow::prepare(self, table, executor, urgency, is_wanted).await,
            None => wide::prepare(self, executor, is_wanted && urgency != Urgency::Never).await,
        }
    }

    /// Passes over the failure of a fill that the statement did not ask for. The cause may be in a
    /// row or a column that it does not need, and if not, it will meet that itself.
    pub(super) fn excuse(&self, error: Error) -> Result<()> {
        match error.state() {
            _ if error.is_interruption() => return Err(error),
            SqlState::OUT_OF_MEMORY | SqlState::DISK_FULL | SqlState::IO_ERROR => {}
            _ if self.is_current => *self.entry.failed.lock() = Some(self.versions.clone()),
            _ => {}
        }
        Ok(())
    }
}

impl Urgency {
    /// For a query that is about to run.
    pub fn of(plan: &LogicalPlan) -> Self {
        // A filter may be what averts an error, and cannot move into a lineage once the query runs.
        let is_guarded = || {
            plan.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_)))).unwrap_or(true)
                && reads_in(plan).iter().any(|read| may_fail(&read.lineage))
        };
        if may_stop_early(plan) && !is_guarded() { Self::OnUse } else { Self::First }
    }

    /// For the entries that a lineage reads.
    pub(super) fn for_inputs(self) -> Self {
        if self == Self::Asked { Self::First } else { self }
    }
}

pub(super) fn pin(contents: &Contents, statement: u64) -> Vec<Option<Held>> {
    contents
        .slots
        .iter()
        .inspect(|slot| slot.last_used.store(statement, Relaxed))
        .map(|slot| slot.held())
        .collect()
}

/// The entry of each scan in `plan` itself, not counting those in lineages.
pub fn reads_in(plan: &LogicalPlan) -> Vec<Arc<CacheRead>> {
    let mut reads = Vec::new();
    walk_with_shared(plan, &mut |node| {
        if let Some(Table { data: TableData::Cached(read), .. }) = Table::scanned_by(node) {
            reads.push(read.clone());
        }
    });
    reads
}

impl Executor {
    /// Must come before `plan` is planned.
    pub async fn prepare_caches(&self, plan: &LogicalPlan, urgency: Urgency) -> Result<()> {
        let reads = reads_in(plan);
        // Filling one entry must not evict another that the statement needs.
        let statement = self.context.statement_number();
        let _pinned = reads
            .iter()
            .filter_map(|read| Some(pin(&*read.current_contents()?, statement)))
            .collect_vec();
        for (position, read) in reads.iter().enumerate() {
            // Two scans of an entry see one evaluation, whatever happens to it between them.
            let is_same = |own: &&Arc<CacheRead>| {
                Arc::ptr_eq(&own.entry, &read.entry)
                    && own.versions == read.versions
                    && !matches!(own.reading(), Reading::Lineage)
            };
            match reads[..position].iter().find(is_same) {
                Some(earlier) => _ = read.reading.set(earlier.reading().clone()),
                None => read.prepare(self, urgency).await?,
            }
            let is_served = !matches!(read.reading(), Reading::Lineage);
            if is_served && matches!(urgency, Urgency::First | Urgency::OnUse) {
                read.count_hit();
            }
        }
        Ok(())
    }
}
