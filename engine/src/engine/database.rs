//! One open database.

use std::sync::{Arc, Weak};

use firesteel_catalog::{Catalog, Home, Relation, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Databases;
use super::store::Store;
use crate::cache::Cache;
use crate::connection::Connection;
use crate::host::EngineHost;
use crate::jobs::History;
use crate::postgres::context::Identity;
use crate::remote::Sessions;
use crate::resources::Resources;
use crate::storage::FileIndex;
use crate::storage::managed::ManagedTable;
use crate::system::KeptRows;
use crate::write::compaction::Backlog;
use crate::write::lookup::KeyIndexes;

/// What the connections to a database share. Whatever may write to its folder holds this.
pub struct Shared {
    pub name: String,
    pub catalog: Arc<Catalog>,
    pub cache: Cache,
    pub backlog: Arc<Backlog>,
    pub system_rows: KeptRows,
    pub job_history: History,
    pub remote_sessions: Arc<Sessions>,
    /// Each transaction that keeps one snapshot holds a clone.
    pub fixed_snapshots: Arc<()>,
    compactor: Mutex<Option<AbortOnDropHandle<()>>>,
    databases: Weak<Databases>,
    // The rest is the same for every database.
    pub files: Arc<FileIndex>,
    pub key_indexes: Arc<KeyIndexes>,
    pub resources: Arc<Resources>,
    /// The data folder stays locked until the last database has closed.
    _store: Option<Arc<Store>>,
}

impl Shared {
    pub(super) fn open(name: &str, databases: &Arc<Databases>) -> Result<Arc<Self>> {
        let Databases { store, resources, files, key_indexes, .. } = databases.as_ref();
        let folder = store.as_ref().map(|store| store.existing_folder(name)).transpose()?;
        let home =
            folder.as_deref().map(|folder| Home { folder, data: None, stores: &files.stores });
        let catalog = Catalog::open(home, Box::new(EngineHost::new(resources)?))?;
        let mut transaction = catalog.begin();
        crate::system::install(&mut transaction)?;
        transaction.commit(&[], |_, _| Ok(()))?;
        let database = Arc::new(Self {
            name: name.to_owned(),
            job_history: History::new(catalog.recorded_runs()?),
            remote_sessions: Arc::default(),
            catalog,
            cache: Cache::default(),
            backlog: Arc::default(),
            system_rows: KeptRows::default(),
            fixed_snapshots: Arc::default(),
            compactor: Mutex::default(),
            databases: Arc::downgrade(databases),
            files: files.clone(),
            key_indexes: key_indexes.clone(),
            resources: resources.clone(),
            _store: store.clone(),
        });
        database.start_compacting();
        Ok(database)
    }

    pub fn managed(&self, table: &Relation) -> Result<ManagedTable> {
        ManagedTable::new(table, &self.files.footers, &self.catalog)
    }

    pub fn has_fixed_snapshots(&self) -> bool {
        Arc::strong_count(&self.fixed_snapshots) > 1
    }

    /// A superuser's connection, which is no client's.
    pub fn connect_for_upkeep(self: Arc<Self>) -> Result<Connection> {
        let databases = Databases::upgrade(&self.databases)?;
        let identity = Identity::new(&self.name, databases.new_process_id());
        Connection::new(self, databases, identity, &[])
    }

    /// Every table gets a look, since work may have been cut short.
    pub(super) fn start_compacting(self: &Arc<Self>) {
        let snapshot = self.catalog.snapshot();
        let tables = snapshot.relations().filter(|relation| relation.table().is_some());
        tables.for_each(|table| self.backlog.add(table.oid));
        let task =
            self.resources.queries.spawn(self.backlog.clone().work_off(Arc::downgrade(self)));
        *self.compactor.lock() = Some(AbortOnDropHandle::new(task));
    }

    /// The compactor rolls back, and lets go of the database soon after.
    pub(super) fn stop_compacting(&self) {
        *self.compactor.lock() = None;
    }
}
