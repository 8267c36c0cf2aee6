//! One database's catalog, which all its connections share.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use crate::lake::{Commit, Lake, Reclaimed};
use crate::lock::Locks;
use crate::sequence::{Position, Positions};
use crate::store::Stores;
use crate::{
    Access, Class, DATABASE_OWNER, DataFolder, Location, Oid, PUBLIC_SCHEMA, Privileges, Relation,
    Result, RowId, Run, Schema, Sequence, Snapshot, Transaction, Type, bail, error,
};

/// PostgreSQL keeps lower OIDs for built-in objects, and clients rely on that.
pub const FIRST_USER_OID: Oid = 16384;

/// What the catalog needs from the engine, which owns the memory pool and knows PostgreSQL's
/// values.
pub trait Host: Send + Sync {
    /// Counts `bytes` as in use until the guard is dropped.
    fn reserve(&self, bytes: usize) -> Result<Box<dyn Any + Send + Sync>>;
    /// A copy of `values` that holds no more memory than it needs.
    fn compact(&self, values: &ArrayRef) -> Result<ArrayRef>;
    /// A text column of `values`, spelled as DuckDB reads their [`crate::StoredType`].
    fn spell(&self, values: &ArrayRef, ty: Type) -> Result<ArrayRef>;
    /// Undoes [`Self::spell`] exactly.
    fn parse(&self, texts: &ArrayRef, ty: Type) -> Result<ArrayRef>;
}

/// Where a database is stored.
pub struct Home<'a> {
    pub folder: &'a Path,
    /// For a new database whose data files are not to be in its folder.
    pub data: Option<&'a Location>,
    pub stores: &'a Arc<Stores>,
}

pub struct Catalog {
    head: Mutex<Arc<Snapshot>>,
    /// Held from a commit's validation to its publication.
    committing: Mutex<()>,
    pub(crate) locks: Locks,
    pub(crate) positions: Positions,
    pub(crate) next_oid: AtomicU32,
    /// Rows and files share one range of IDs.
    pub(crate) next_row: AtomicU64,
    host: Box<dyn Host>,
    /// Absent if the database lives in memory only.
    lake: Option<Lake>,
}

impl Catalog {
    /// Opens a database, making it if need be. With no home, it is in memory only.
    pub fn open(home: Option<Home>, host: Box<dyn Host>) -> Result<Arc<Self>> {
        let mut catalog = Self {
            head: Mutex::default(),
            committing: Mutex::default(),
            locks: Locks::default(),
            positions: Positions::default(),
            next_oid: FIRST_USER_OID.into(),
            next_row: 0.into(),
            host,
            lake: home.map(Lake::open).transpose()?,
        };
        let stored = catalog.lake.as_ref().map(|lake| lake.load(&catalog)).transpose()?.flatten();
        let is_new = stored.is_none();
        *catalog.head.get_mut() = Arc::new(stored.unwrap_or_default());
        let catalog = Arc::new(catalog);
        if is_new {
            let mut first = catalog.begin();
            let access = Access::open_to_everyone(DATABASE_OWNER, Class::Schema, Privileges::USAGE);
            first.apply(crate::Change::CreateSchema(Schema::new(
                PUBLIC_SCHEMA,
                "public",
                access,
            )))?;
            first.commit(&[], |_, _| Ok(()))?;
        }
        Ok(catalog)
    }

    /// The newest committed state.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.head.lock().clone()
    }

    pub fn begin(self: &Arc<Self>) -> Transaction {
        Transaction::new(self.clone())
    }

    pub fn host(&self) -> &dyn Host {
        self.host.as_ref()
    }

    /// Absent if the database lives in memory only.
    pub fn data_folder(&self) -> Option<&DataFolder> {
        self.lake.as_ref().map(|lake| &lake.data)
    }

    pub fn new_oid(&self) -> Oid {
        self.new_oids(1)
    }

    /// The first of `count` new OIDs in a row.
    pub fn new_oids(&self, count: u32) -> Oid {
        self.next_oid.fetch_add(count, Ordering::Relaxed)
    }

    /// The first of `count` new IDs in a row.
    pub fn new_row_ids(&self, count: u64) -> RowId {
        self.next_row.fetch_add(count, Ordering::Relaxed)
    }

    /// The OID of a table from the command line. It is the same in every run, for views' sake.
    pub fn oid_for_path_table(&self, name: &str) -> Result<Oid> {
        let unused = self.new_oid();
        self.lake.as_ref().map_or(Ok(unused), |lake| lake.path_table_oid(name, unused))
    }

    pub(crate) fn publish(
        &self,
        subjects: &BTreeSet<Oid>,
        advanced: &[Oid],
        make_next: impl FnOnce(&Arc<Snapshot>) -> Result<Arc<Snapshot>>,
    ) -> Result<()> {
        let _committing = self.committing.lock();
        let head = self.snapshot();
        let next = make_next(&head)?;
        if let Some(lake) = &self.lake {
            lake.commit(self, &head, &next, subjects, advanced)?;
        }
        *self.head.lock() = next;
        Ok(())
    }

    /// The next `count` values of a sequence. They are durable once a commit names it as advanced.
    pub fn next_values(&self, relation: &Relation, count: usize) -> Result<Vec<i64>> {
        self.positions.take(&relation.name, as_sequence(relation)?, count)
    }

    /// A sequence's value, and whether that has been given out.
    pub fn sequence_value(&self, relation: &Relation) -> Result<(i64, bool)> {
        let Position { value, is_used } = self.positions.get(as_sequence(relation)?);
        Ok((value, is_used))
    }

    pub fn set_sequence_value(&self, relation: &Relation, value: i64, is_used: bool) -> Result<()> {
        self.positions.set(&relation.name, as_sequence(relation)?, Position { value, is_used })
    }

    /// Blocks until `run` is on disk, in place of any earlier record of it.
    pub fn record_run(&self, run: &Run) -> Result<()> {
        self.lake.as_ref().map_or(Ok(()), |lake| lake.record_run(run))
    }

    pub fn recorded_runs(&self) -> Result<Vec<Run>> {
        self.lake.as_ref().map_or(Ok(Vec::new()), Lake::runs)
    }

    /// The commits that VACUUM has not yet expired, oldest first.
    pub fn commits(&self) -> Result<Vec<Commit>> {
        self.lake.as_ref().map_or(Ok(Vec::new()), Lake::commits)
    }

    /// `table` as the commit with this number left it.
    pub fn table_at(&self, table: &Relation, version: i64) -> Result<Relation> {
        let found = self.lake.as_ref().map(|lake| lake.table_at(self.host(), table.oid, version));
        found.transpose()?.flatten().ok_or_else(|| {
            error!(INVALID_PARAMETER_VALUE, "table \"{}\" has no version {version}", table.name)
                .with_hint("system.snapshots lists the versions that VACUUM has not removed.")
        })
    }

    /// Forgets what ended more than `retention` ago, and deletes the files that nothing needs.
    pub fn vacuum(&self, only: Option<&Relation>, retention: Duration) -> Result<Reclaimed> {
        self.lake.as_ref().map_or(Ok(Reclaimed::default()), |lake| lake.vacuum(only, retention))
    }
}

fn as_sequence(relation: &Relation) -> Result<&Sequence> {
    match relation.sequence() {
        Some(sequence) => Ok(sequence),
        None => bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name),
    }
}
