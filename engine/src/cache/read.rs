//! One statement's use of an entry.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Column, Oid, Result, Snapshot};
use itertools::Itertools;

use super::{Contents, Entry, Footprint, Held, narrow, wide};
use crate::encoding::EncodedTable;
use crate::exec::Executor;
use crate::plan::inspect::walk_with_shared;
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
    reading: OnceLock<Reading>,
}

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
        head: &Snapshot,
    ) -> Self {
        let is_current = versions.iter().all(|version| version.holds_in(head));
        Self { entry, columns, lineage, versions, has_clock, is_current, reading: OnceLock::new() }
    }

    /// Notes what the lineage reads. With `settings`, equal plans may be served from the entry too.
    pub fn record_footprint(&self, settings: Option<u64>) {
        let mut footprint =
            Footprint { settings: settings.filter(|_| !self.has_clock), ..Footprint::default() };
        super::matching::each_table(&self.lineage, &mut |table| {
            footprint.tables.push(table.identity());
            footprint.paths.extend(table.location().map(Into::into));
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

    pub fn reading(&self) -> &Reading {
        self.reading.get().unwrap_or(&Reading::Lineage)
    }

    pub fn count_hit(&self) {
        self.entry.hits.fetch_add(1, Relaxed);
    }

    async fn prepare(self: &Arc<Self>, executor: &Executor, urgency: Urgency) -> Result<()> {
        let is_wanted = self.is_current || urgency == Urgency::Asked;
        let had_any = self
            .current_contents()
            .is_some_and(|own| own.slots.iter().any(|slot| slot.held().is_some()));
        if self.hold_if_resident(executor.context.statement_number()).is_none()
            && self.reading.get().is_none()
        {
            let reading = match narrow::table_of(self) {
                Some(table) => narrow::prepare(self, table, executor, urgency, is_wanted).await?,
                None => {
                    wide::prepare(self, executor, is_wanted && urgency != Urgency::Never).await?
                }
            };
            if matches!(reading, Reading::Lineage) {
                Box::pin(executor.prepare_caches(&self.lineage, urgency.for_inputs())).await?;
            }
            self.reading.get_or_init(|| reading);
        }
        if had_any && matches!(urgency, Urgency::First | Urgency::OnUse) {
            self.count_hit();
        }
        Ok(())
    }
}

impl Urgency {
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

/// The entries that `plan` itself reads, not counting those in their lineages.
pub fn reads_in(plan: &LogicalPlan) -> Vec<Arc<CacheRead>> {
    let mut reads = Vec::new();
    walk_with_shared(plan, &mut |node| {
        if let Some(Table { data: TableData::Cached(read), .. }) = Table::scanned_by(node) {
            reads.push(read.clone());
        }
    });
    reads.into_iter().unique_by(Arc::as_ptr).collect()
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
        for read in &reads {
            read.prepare(self, urgency).await?;
        }
        Ok(())
    }
}
