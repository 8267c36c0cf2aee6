//! What CACHE TABLE keeps, for all connections, and the Parquet columns that are kept unasked.
//!
//! An entry's partitions are tied to the versions of the sources that they came from. A statement
//! binds the entry's definition under its own snapshot, and uses only what has those versions, so
//! no answer is stale or another transaction's.
//!
//! | Module | Duty |
//! |---|---|
//! | `level` | The storage levels |
//! | `slot`, `frozen` | One partition: filling it, and its compressed form in memory or on disk |
//! | `read`, `narrow`, `wide` | A statement's use of an entry, by the kind of its lineage |
//! | `unserved` | Doing without an entry that has nothing for a statement |
//! | `matching`, `signature` | Serving the parts of a plan that equal an entry's |
//! | `storage` | The storage cache |
//! | `eviction` | Who gives way when memory is short |

mod eviction;
mod frozen;
mod level;
pub mod matching;
mod narrow;
mod read;
mod signature;
mod slot;
mod storage;
mod unserved;
mod wide;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use eviction::Evictor;
use firesteel_catalog::{Oid, Snapshot};
pub use frozen::FILE_PREFIX;
pub use level::{Form, Level};
use parking_lot::Mutex;
pub use read::{CacheRead, Reading, Urgency, Version, reads_in};
pub use signature::{Signature, constants_in};
pub use slot::{Held, Slot};
pub use storage::StorageCache;
pub use unserved::with_lineages;

use crate::engine::Shared;
use crate::exec::Layout;

#[derive(Default)]
pub struct Cache {
    entries: Mutex<BTreeMap<Oid, Arc<Entry>>>,
    insertions: AtomicU64,
}

pub struct Entry {
    pub level: Level,
    /// The role that cached it.
    pub creator: Oid,
    /// What its lineage read when it was last filled.
    footprint: Mutex<Footprint>,
    contents: Mutex<Option<Arc<Contents>>>,
    /// The sources for which the lineage raises an error, so that no fill is tried for them again.
    failed: Mutex<Option<Vec<Version>>>,
    /// Held while a lineage is run whole, so that statements that arrive together share one run.
    filling: tokio::sync::Mutex<()>,
    hits: AtomicU64,
    computed: AtomicU64,
}

#[derive(Clone, Default)]
pub struct Footprint {
    /// The identities of the tables that it scans.
    pub tables: Vec<u64>,
    /// Of its signature. Absent if only its name reaches it.
    pub base: Option<u64>,
    /// Of the settings that its values may depend on. Absent if it is not a view.
    pub settings: Option<u64>,
    pub paths: Vec<firesteel_catalog::Location>,
}

/// The partitions for one state of the sources. Slots may be shared with an earlier state.
pub struct Contents {
    versions: Vec<Version>,
    pub slots: Vec<Arc<Slot>>,
    pub layout: Layout,
}

impl Cache {
    pub fn entry(&self, relation: Oid) -> Option<Arc<Entry>> {
        self.entries.lock().get(&relation).cloned()
    }

    pub fn insert(&self, relation: Oid, entry: Arc<Entry>) {
        self.entries.lock().insert(relation, entry);
        self.insertions.fetch_add(1, Ordering::Relaxed);
    }

    pub fn insertions(&self) -> u64 {
        self.insertions.load(Ordering::Relaxed)
    }

    /// Memory and files are freed when the last statement that reads an entry ends.
    pub fn retain(&self, keep: impl Fn(Oid) -> bool) {
        self.entries.lock().retain(|&relation, _| keep(relation));
    }

    pub fn entries(&self) -> Vec<(Oid, Arc<Entry>)> {
        self.entries.lock().iter().map(|(&relation, entry)| (relation, entry.clone())).collect()
    }

    /// Frees the partitions that a commit to `tables` has outdated.
    pub fn forget_outdated(&self, tables: &[Oid], head: &Snapshot, engine: &Shared) {
        for contents in self.entries().iter().filter_map(|(_, entry)| entry.contents()) {
            for version in contents
                .versions
                .iter()
                .filter(|own| own.table.is_some_and(|oid| tables.contains(&oid)))
            {
                narrow::empty_outdated(&contents, version, head, engine);
            }
        }
    }
}

impl Entry {
    pub fn new(level: Level, creator: Oid) -> Arc<Self> {
        Arc::new(Self {
            level,
            creator,
            footprint: Mutex::default(),
            contents: Mutex::default(),
            failed: Mutex::default(),
            filling: tokio::sync::Mutex::default(),
            hits: 0.into(),
            computed: 0.into(),
        })
    }

    pub fn contents(&self) -> Option<Arc<Contents>> {
        self.contents.lock().clone()
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint.lock().clone()
    }

    /// It keeps its level, and fills again on its next use.
    pub fn empty(&self) {
        *self.contents.lock() = None;
        *self.failed.lock() = None;
    }

    /// The number of scans that it has served.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    /// The number of partitions that were computed from its lineage.
    pub fn computed(&self) -> u64 {
        self.computed.load(Ordering::Relaxed)
    }
}
