//! The list of databases, and what they all share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use firesteel_catalog::store::Stores;
use firesteel_catalog::{
    Access, Catalog, Error, FIRST_USER_OID, Home, Location, Oid, Result, Snapshot, bail, error,
    folder_name,
};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::clients::DEFAULT_MAX_CONNECTIONS;
use super::store::Store;
use super::{Config, DATABASE, Shared};
use crate::access::{DatabaseRules, ROLES_FILE, RoleStore};
use crate::host::EngineHost;
use crate::postgres::context::Context;
use crate::postgres::datetime::TimestampTz;
use crate::resources::{Resources, blocking};
use crate::storage::FileIndex;
use crate::write::lookup::KeyIndexes;

/// How long DROP DATABASE waits for connections to end. PostgreSQL waits as long.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const CLOSING_POLL: Duration = Duration::from_millis(10);

const REMOTE_CACHE_BYTES: u64 = 10 << 30;

pub struct Databases {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Held while a database is created, dropped or commented on.
    changing: tokio::sync::Mutex<()>,
    next_process_id: AtomicI32,
    pub roles: RoleStore,
    /// By their process IDs.
    pub(super) clients: Mutex<BTreeMap<i32, Arc<Context>>>,
    pub started: TimestampTz,
    /// Wakes the scheduler.
    pub jobs_changed: Arc<tokio::sync::Notify>,
    data_dir: Option<Location>,
    /// Where new databases put their data files, if not in their own folders.
    storage: Option<Location>,
    pub(super) files: Arc<FileIndex>,
    pub(super) key_indexes: Arc<KeyIndexes>,
    pub resources: Arc<Resources>,
    pub(super) max_connections: usize,
    /// Absent if databases live in memory only.
    pub(super) store: Option<Arc<Store>>,
}

struct Entry {
    opened: Result<Arc<Shared>>,
    comment: Option<String>,
}

/// A database as `pg_database` shows it.
pub struct Listing {
    pub oid: Oid,
    pub name: String,
    pub is_open: bool,
    pub comment: Option<String>,
}

/// Follows from the name, and so needs no record that a restored folder could contradict.
fn oid_of(name: &str) -> Oid {
    /// The OID that PostgreSQL gives to the database that it starts with.
    const FIRST_DATABASE: Oid = 5;
    if name == DATABASE {
        return FIRST_DATABASE;
    }
    let [a, b, c, d, ..] = <[u8; 32]>::from(Sha256::digest(name));
    // Some clients read an OID as a signed number.
    FIRST_USER_OID + Oid::from_be_bytes([a, b, c, d]) % (i32::MAX as Oid - FIRST_USER_OID)
}

fn missing(name: &str) -> Error {
    error!(UNDEFINED_DATABASE, "database \"{name}\" does not exist")
}

/// Starts a database's compactor again, unless the database has closed.
struct Pause(Weak<Shared>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.upgrade().inspect(Shared::start_compacting);
    }
}

impl Databases {
    pub(super) fn open(config: Config) -> Result<Arc<Self>> {
        // First, since only the holder of the folder's lock may clear old spill files.
        let store = config.data_dir.as_deref().map(Store::open).transpose()?.map(Arc::new);
        let resources = Resources::new(&config)?;
        let Resources { threads, memory_limit, .. } = *resources;
        let stores = Stores::new(
            resources.spill_folder.clone(),
            config.remote_cache.unwrap_or(REMOTE_CACHE_BYTES),
        );
        store.iter().try_for_each(|store| store.recover(&stores))?;
        let data_dir = config.data_dir.as_deref().map(Location::on_disk).transpose()?;
        let databases = Arc::new(Self {
            entries: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            next_process_id: 1.into(),
            roles: RoleStore::open(config.data_dir.as_deref())?,
            clients: Mutex::default(),
            started: TimestampTz::now(),
            jobs_changed: Arc::default(),
            files: Arc::new(FileIndex::new(
                stores,
                threads,
                memory_limit,
                data_dir.as_ref().map(|own| own.join(ROLES_FILE)),
            )),
            data_dir: data_dir.map(|own| own.resolved()),
            storage: config.storage,
            max_connections: config.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS),
            key_indexes: Arc::new(KeyIndexes::new(memory_limit)),
            resources,
            store,
        });
        let names = databases.store.as_ref().map_or(Ok(Vec::new()), |store| store.names())?;
        names.iter().for_each(|name| databases.load(name));
        if !databases.contains(DATABASE) {
            databases.add(DATABASE, None)?;
        }
        for database in databases.all_open() {
            if let Some((storage, data)) =
                databases.storage.as_ref().zip(database.catalog.data_folder())
                && !data.root.is_within(storage)
            {
                tracing::warn!(
                    "database \"{}\" keeps its files in {}, as it always has",
                    database.name,
                    data.root
                );
            }
        }
        if !databases.list().iter().any(|database| database.is_open) {
            databases.get(DATABASE)?;
        }
        Ok(databases)
    }

    pub fn upgrade(databases: &Weak<Self>) -> Result<Arc<Self>> {
        databases.upgrade().ok_or_else(|| error!(OBJECT_NOT_IN_STATE, "the engine has stopped"))
    }

    fn load(self: &Arc<Self>, name: &str) {
        let opened = Shared::open(name, self)
            .map_err(|error| error.about(format_args!("could not open database \"{name}\"")))
            .inspect_err(|error| tracing::error!("{error}"));
        let comment = self.store.as_ref().and_then(|store| store.comment(name));
        self.entries.lock().insert(name.to_owned(), Entry { opened, comment });
    }

    fn add(self: &Arc<Self>, name: &str, data: Option<Location>) -> Result<()> {
        let data = data.or_else(|| Some(self.storage.as_ref()?.join(&folder_name(name))));
        let stores = &self.files.stores;
        if let Some(data) = &data {
            if !data.is_remote() || self.store.is_none() {
                return Err(Error::unsupported("storage other than S3, or without a data folder,"));
            }
            // A wrong bucket or key is better learned now than at the first large write.
            let probe = [data.join(&format!(".probe-{:016x}", rand::random::<u64>()))];
            stores.mark(&probe[0]).and_then(|()| stores.delete(&probe))?;
        }
        if let Some(store) = &self.store {
            let host = Box::new(EngineHost::new(&self.resources)?);
            let build = |folder: &Path| {
                Catalog::open(Some(Home { folder, data: data.as_ref(), stores }), host)
            };
            store.create(name, stores, |folder| build(folder).map(drop))?;
        }
        self.load(name);
        self.get(name).map(drop)
    }

    pub(super) fn new_process_id(&self) -> i32 {
        self.next_process_id.fetch_add(1, Ordering::Relaxed) & i32::MAX
    }

    fn contains(&self, name: &str) -> bool {
        self.entries.lock().contains_key(name)
    }

    pub(super) fn get(&self, name: &str) -> Result<Arc<Shared>> {
        self.entries.lock().get(name).ok_or_else(|| missing(name))?.opened.clone()
    }

    pub fn all_open(&self) -> Vec<Arc<Shared>> {
        self.entries.lock().values().filter_map(|entry| entry.opened.clone().ok()).collect()
    }

    /// Whether `location` is among the files that databases and roles are stored in.
    pub fn is_own(&self, location: &Location) -> bool {
        let local =
            self.data_dir.iter().flat_map(|own| [own.join("databases"), own.join(ROLES_FILE)]);
        let remote = self
            .all_open()
            .into_iter()
            .filter_map(|own| Some(own.catalog.data_folder()?.root.clone()));
        let location = location.resolved();
        local.chain(remote).any(|own| location.is_within(&own))
    }

    pub fn list(&self) -> Vec<Listing> {
        let listing = |(name, entry): (&String, &Entry)| Listing {
            oid: oid_of(name),
            name: name.clone(),
            is_open: entry.opened.is_ok(),
            comment: entry.comment.clone(),
        };
        self.entries.lock().iter().map(listing).collect()
    }

    pub fn named(&self, name: &str) -> Result<Listing> {
        self.list().into_iter().find(|database| database.name == name).ok_or_else(|| missing(name))
    }

    /// The newest state of each that is open, with its name.
    pub fn snapshots(&self) -> Vec<(String, Arc<Snapshot>)> {
        let entries = self.entries.lock();
        entries
            .iter()
            .filter_map(|(name, entry)| {
                Some((name.clone(), entry.opened.as_ref().ok()?.catalog.snapshot()))
            })
            .collect()
    }

    /// The size of its folder, and of its rows if they are not in that.
    pub fn bytes(&self, name: &str) -> Result<u64> {
        let folder = self.store.as_ref().map(|store| blocking(|| store.bytes(name)));
        let is_elsewhere =
            |own: &Arc<Shared>| own.catalog.data_folder().is_none_or(|data| data.root.is_remote());
        let rows = self.get(name).ok().filter(is_elsewhere).map(|database| {
            database
                .catalog
                .snapshot()
                .relations()
                .filter_map(|own| Some(own.table()?.rows.bytes()))
                .sum::<u64>()
        });
        Ok(folder.into_iter().chain(rows).sum())
    }

    pub async fn create(
        self: &Arc<Self>,
        name: &str,
        owner: Oid,
        data: Option<Location>,
    ) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.contains(name) {
            bail!(DUPLICATE_DATABASE, "database \"{name}\" already exists");
        }
        // First, so that it is never open under the rules of an earlier one of its name.
        let (own, rules) = (
            name.to_owned(),
            DatabaseRules { access: Access::new(owner), ..DatabaseRules::default() },
        );
        self.roles.update(move |roles| {
            roles.databases.insert(own.clone(), rules.clone());
            Ok(())
        })?;
        blocking(|| self.add(name, data))
    }

    pub async fn set_comment(&self, name: &str, comment: Option<&str>) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.named(name)?;
        if let Some(store) = &self.store {
            blocking(|| store.set_comment(name, comment))?;
        }
        if let Some(entry) = self.entries.lock().get_mut(name) {
            entry.comment = comment.map(str::to_owned);
        }
        Ok(())
    }

    /// Gives the folder that is left, if some files could not be told to be ours.
    pub async fn remove(self: &Arc<Self>, name: &str) -> Result<Option<PathBuf>> {
        if name == DATABASE {
            bail!(OBJECT_IN_USE, "cannot drop database \"{name}\", which the server requires");
        }
        let _changing = self.changing.lock().await;
        self.named(name)?;
        let _pause = self.get(name).ok().map(|database| {
            database.stop_compacting();
            Pause(Arc::downgrade(&database))
        });
        let deadline = Instant::now() + CLOSING_TIME;
        while !blocking(|| self.close_if_unused(name)) {
            if Instant::now() >= deadline {
                bail!(OBJECT_IN_USE, "database \"{name}\" is being accessed by other users");
            }
            tokio::time::sleep(CLOSING_POLL).await;
        }
        let remove = |store: &Arc<Store>| {
            store.remove(name, &self.files.stores).inspect_err(|_| {
                if store.existing_folder(name).is_ok() {
                    self.load(name);
                }
            })
        };
        let (left, own) =
            (blocking(|| self.store.as_ref().map_or(Ok(None), remove))?, name.to_owned());
        self.roles.update(move |roles| {
            roles.databases.remove(&own);
            Ok(())
        })?;
        Ok(left)
    }

    fn close_if_unused(&self, name: &str) -> bool {
        let mut entries = self.entries.lock();
        let Some(Entry { opened: Ok(database), comment }) = entries.remove(name) else {
            return true;
        };
        match Arc::try_unwrap(database) {
            // Closing writes to the disk, for which logins should not wait.
            Ok(_last) => {
                drop(entries);
                true
            }
            Err(database) => {
                entries.insert(name.to_owned(), Entry { opened: Ok(database), comment });
                false
            }
        }
    }
}
