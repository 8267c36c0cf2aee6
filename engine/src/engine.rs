//! The engine, and what the connections to a database share.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use firesteel_catalog::{Catalog, Change, PUBLIC_SCHEMA, Relation, RelationKind, Result, bail};

use crate::cache::Cache;
use crate::connection::Connection;
use crate::host::EngineHost;
use crate::postgres::context::Identity;
use crate::resources::{Resources, default_memory_limit};
use crate::storage::managed::ManagedTable;
use crate::storage::{self, FileIndex};
use crate::write::compaction::Backlog;
use crate::write::lookup::KeyIndexes;

pub const DATABASE: &str = "firesteel";
pub const SUPERUSER: &str = "firesteel";

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Where databases are stored. With none, they are in memory and end with the engine.
    pub data_dir: Option<PathBuf>,
    /// Bytes for queries, caches and tables in memory together. By default, three quarters of
    /// the machine's.
    pub memory_limit: Option<usize>,
    /// By default, one for each core.
    pub threads: Option<usize>,
}

/// A handle to the engine. Clones refer to the same one.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub catalog: Arc<Catalog>,
    pub cache: Cache,
    pub files: FileIndex,
    pub key_indexes: KeyIndexes,
    pub backlog: Arc<Backlog>,
    /// Each transaction that keeps one snapshot holds a clone.
    pub fixed_snapshots: Arc<()>,
    pub resources: Arc<Resources>,
    next_process_id: AtomicI32,
    /// Keeps other engines out of the data folder.
    _lock: Option<File>,
}

impl Shared {
    pub fn managed(&self, table: &Relation) -> Result<ManagedTable> {
        ManagedTable::new(table, &self.files.footers, &self.catalog)
    }

    pub fn has_fixed_snapshots(&self) -> bool {
        Arc::strong_count(&self.fixed_snapshots) > 1
    }

    pub fn connect(self: Arc<Self>, options: &[(String, String)]) -> Result<Connection> {
        let process_id = self.next_process_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let identity = Identity { user: SUPERUSER.into(), database: DATABASE.into(), process_id };
        Connection::new(self, identity, options)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.backlog.wake();
    }
}

/// The system lets go of the lock when the process ends, however it does.
fn lock(data_dir: &Path) -> Result<File> {
    std::fs::create_dir_all(data_dir)?;
    let file = File::create(data_dir.join("LOCK"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cause.into()),
        Err(TryLockError::WouldBlock) => bail!(
            OBJECT_IN_USE,
            "another Firesteel is using {}: stop it, or choose another folder with --data-dir",
            data_dir.display()
        ),
    }
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let threads = config
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
            .max(1);
        let memory_limit = config.memory_limit.map_or_else(default_memory_limit, Ok)?;
        let _lock = config.data_dir.as_deref().map(lock).transpose()?;
        let resources = Resources::new(memory_limit, threads, config.data_dir.as_deref())?;
        let folder = config.data_dir.map(|own| own.join("databases").join(DATABASE));
        let catalog = Catalog::open(folder.as_deref(), Box::new(EngineHost::new(&resources)?))?;
        let mut transaction = catalog.begin();
        crate::system::install(&mut transaction)?;
        transaction.commit(&[], |_, _| Ok(()))?;
        let shared = Arc::new(Shared {
            catalog,
            cache: Cache::default(),
            files: FileIndex::default(),
            key_indexes: KeyIndexes::new(memory_limit),
            backlog: Arc::default(),
            fixed_snapshots: Arc::default(),
            resources,
            next_process_id: 1.into(),
            _lock,
        });
        shared.resources.queries.spawn(shared.backlog.clone().work_off(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// `options` are the connection's first settings, to which RESET returns.
    pub fn connect(&self, options: &[(String, String)]) -> Result<Connection> {
        self.0.clone().connect(options)
    }

    /// Makes tables in `public` of a file, or of each data file and sub-folder in a folder.
    ///
    /// Gives the tables' names, and remarks for the user. A table whose files cannot be read is
    /// still made, and says what is wrong when it is queried.
    pub fn add_tables(&self, path: &Path) -> Result<(Vec<String>, Vec<String>)> {
        let (mut transaction, mut names, mut remarks) =
            (self.0.catalog.begin(), Vec::new(), Vec::new());
        let found = storage::discover(path)?;
        let is_alone = found.len() == 1;
        for (name, source) in found {
            let source = match source {
                Ok(source) => source,
                Err(error) if is_alone => return Err(error),
                Err(error) => {
                    remarks.push(format!("no table was made for {name}: {error}"));
                    continue;
                }
            };
            let name = storage::column_names(&[name]).concat();
            if transaction.snapshot().relation_named(PUBLIC_SCHEMA, &name).is_some() {
                bail!(
                    DUPLICATE_TABLE,
                    "\"{}\" would be a second table named \"{name}\"; rename one of them",
                    source.location.display()
                );
            }
            let opened = self.0.files.open(&source, None);
            remarks.extend(
                opened.as_ref().map_or_else(
                    |error| vec![error.to_string()],
                    |table| table.notices().collect(),
                ),
            );
            let columns = opened.map(|table| table.columns).unwrap_or_default();
            let oid = self.0.catalog.oid_for_path_table(&name)?;
            let relation =
                Relation::new(oid, PUBLIC_SCHEMA, &name, columns, RelationKind::Files(source));
            transaction.apply(Change::CreateRelation(relation))?;
            names.push(name);
        }
        transaction.commit(&[], |_, _| Ok(())).map(|()| (names, remarks))
    }
}
