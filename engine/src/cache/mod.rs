//! The tables and views that CACHE TABLE keeps in memory, for all connections.
//!
//! An entry's contents are tied to the versions of the sources that they came from. A statement
//! that sees other versions fills the entry again before it reads it, so no answer is stale.

mod fill;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Error, Oid, Result, bail};
use parking_lot::Mutex;

use crate::encoding::EncodedTable;
use crate::storage::FilePartition;

pub const STORAGE_LEVEL: &str = "MEMORY_ONLY";
const OTHER_LEVELS: &str = "NONE DISK_ONLY DISK_ONLY_2 DISK_ONLY_3 MEMORY_ONLY_2 MEMORY_ONLY_SER MEMORY_ONLY_SER_2 \
    MEMORY_AND_DISK MEMORY_AND_DISK_2 MEMORY_AND_DISK_SER MEMORY_AND_DISK_SER_2 OFF_HEAP";

pub fn check_storage_level(level: &str) -> Result<()> {
    match level.to_ascii_uppercase() {
        known if known == STORAGE_LEVEL => Ok(()),
        known if OTHER_LEVELS.split(' ').any(|other| other == known) => {
            Err(Error::unsupported(format_args!("the storage level {known}"))
                .with_hint(format!("Use {STORAGE_LEVEL}.")))
        }
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "unknown storage level \"{level}\": the levels are {STORAGE_LEVEL} {OTHER_LEVELS}"
        ),
    }
}

#[derive(Default)]
pub struct Cache {
    entries: Mutex<BTreeMap<Oid, Arc<Entry>>>,
}

#[derive(Default)]
pub struct Entry {
    contents: Mutex<Option<Arc<Contents>>>,
    /// Held during a fill, so that statements that arrive together share one.
    filling: tokio::sync::Mutex<()>,
    hits: AtomicU64,
}

pub struct Contents {
    versions: Vec<u64>,
    pub resident: EncodedTable,
    pub missing: Missing,
    /// Resident or not.
    pub partitions: usize,
}

/// What did not fit in memory, and is read from its source each time.
pub enum Missing {
    Files(Vec<FilePartition>),
    /// A query's partitions may differ from run to run, so it is kept whole or not at all.
    Everything,
}

impl Cache {
    pub fn entry(&self, relation: Oid) -> Option<Arc<Entry>> {
        self.entries.lock().get(&relation).cloned()
    }

    pub fn insert(&self, relation: Oid, entry: Arc<Entry>) {
        self.entries.lock().insert(relation, entry);
    }

    /// Memory is freed when the last statement that reads an entry ends.
    pub fn retain(&self, keep: impl Fn(Oid) -> bool) {
        self.entries.lock().retain(|&relation, _| keep(relation));
    }

    pub fn entries(&self) -> Vec<(Oid, Arc<Entry>)> {
        self.entries.lock().iter().map(|(&relation, entry)| (relation, entry.clone())).collect()
    }
}

impl Entry {
    pub fn contents(&self) -> Option<Arc<Contents>> {
        self.contents.lock().clone()
    }

    /// The number of scans that it has served.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }
}

impl Contents {
    pub fn bytes(&self) -> usize {
        self.resident.partitions.iter().map(|partition| partition.bytes()).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.resident.partitions.len() == self.partitions
    }
}

/// One statement's use of an entry.
pub struct CacheRead {
    pub entry: Arc<Entry>,
    /// How to compute the rows, with the sources as this statement sees them.
    pub lineage: LogicalPlan,
    versions: Vec<u64>,
    contents: OnceLock<Arc<Contents>>,
}

impl CacheRead {
    pub fn new(entry: Arc<Entry>, lineage: LogicalPlan, versions: Vec<u64>) -> Self {
        Self { entry, lineage, versions, contents: OnceLock::new() }
    }

    /// The entry's contents, if they are current for this statement.
    pub fn contents(&self) -> Option<&Arc<Contents>> {
        if let Some(current) =
            self.entry.contents().filter(|contents| contents.versions == self.versions)
        {
            self.contents.get_or_init(|| current);
        }
        self.contents.get()
    }

    pub fn count_hit(&self) {
        self.entry.hits.fetch_add(1, Ordering::Relaxed);
    }
}
