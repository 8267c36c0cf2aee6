//! The catalog on disk: a SQLite file in the DuckLake 1.0 format, beside a folder of Parquet files.
//!
//! Definitions are read back from tables of our own. DuckLake's tables repeat them for other
//! readers, and are the only record of rows and files.
//!
//! | Module | Duty |
//! |---|---|
//! | `commit` | Turns the difference between two snapshots into one SQLite transaction |
//! | `definitions`, `files`, `inlined`, `deletes`, `loaded`, `runs` | Writing and reading each kind of record |
//! | `load`, `vacuum`, `erase` | Reading a whole snapshot, forgetting old ones, and deleting all |
//! | `owner` | Whether this catalog, or one that it was copied from, may delete files on S3 |
//! | `naming` | Our names and types as DuckLake's |

mod commit;
mod definitions;
mod deletes;
mod erase;
mod files;
mod inlined;
mod load;
mod loaded;
mod naming;
mod owner;
mod runs;
mod vacuum;

use std::path::{Path, PathBuf};

pub use erase::erase;
pub use load::Commit;
pub use naming::{StoredType, stored_names};
use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, TransactionBehavior};
pub use vacuum::Reclaimed;

use crate::{DataFolder, Home, Location, Oid, Result, bail, sync_folder};

pub const CATALOG_FILE: &str = "catalog.sqlite";
const DATA_FOLDER: &str = "data";
/// The version of our own tables, which is the file's `user_version`.
const FORMAT: i64 = 2;
const AUTHOR: &str = "firesteel";
/// Picks the records that the snapshot in `?1` has.
const VISIBLE: &str = "begin_snapshot <= ?1 AND (end_snapshot IS NULL OR end_snapshot > ?1)";

pub(crate) struct Lake {
    pub data: DataFolder,
    folder: PathBuf,
    writer: Mutex<Connection>,
    /// For old snapshots, so that reading one waits for no commit. VACUUM holds it too, so that
    /// no file is found here and then deleted before it has a handle.
    history: Mutex<Connection>,
}

impl Lake {
    pub fn open(Home { folder, data: chosen, stores }: Home) -> Result<Self> {
        let (path, data) =
            (folder.join(CATALOG_FILE), std::path::absolute(folder.join(DATA_FOLDER))?);
        if !path.exists() && data.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            bail!(UNDEFINED_FILE, "{} has data files, but no catalog.sqlite", folder.display());
        }
        std::fs::create_dir_all(&data)?;
        if chosen.is_some() && !path.exists() {
            std::fs::write(folder.join(owner::OWNER_FILE), "")?;
        }
        let mut writer = connect(&path)?;
        let setup = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        match setup.one::<i64>("PRAGMA user_version", [])? {
            Some(0) => create(&setup, chosen).and_then(|()| upgrade(&setup))?,
            Some(1) => upgrade(&setup)?,
            Some(FORMAT) => {}
            newer => bail!(
                FEATURE_NOT_SUPPORTED,
                "{} has format {}, but this Firesteel reads only up to {FORMAT}: upgrade it",
                path.display(),
                newer.unwrap_or_default()
            ),
        }
        let root = data_root(&setup, &data)?;
        // The folder may have been moved, or restored somewhere else.
        setup.run(
            "UPDATE ducklake_metadata SET value = ?1 WHERE key = 'data_path' AND value <> ?1",
            [format!("{root}/")],
        )?;
        let identity =
            setup.one("SELECT identity FROM firesteel_database", [])?.unwrap_or_default();
        setup.commit()?;
        // Filled now, so that no copy finds the claim still open.
        owner::owns(folder, &root)?;
        data.ancestors().skip(1).take(3).try_for_each(sync_folder)?;
        let history = connect(&path)?.into();
        Ok(Self {
            data: DataFolder::new(root, identity, stores.clone()),
            folder: folder.to_owned(),
            writer: writer.into(),
            history,
        })
    }

    pub fn path_table_oid(&self, name: &str, unused: Oid) -> Result<Oid> {
        let writer = self.writer.lock();
        writer.run("INSERT OR IGNORE INTO firesteel_path_table VALUES (?1, ?2)", (unused, name))?;
        let found =
            writer.one("SELECT object_id FROM firesteel_path_table WHERE name = ?1", [name]);
        Ok(found?.unwrap_or(unused))
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    // With a write-ahead log, a commit is one sync, and other programs can read meanwhile.
    // The least commit rewrites four pages, so small ones leave less to sync.
    connection.execute_batch(
        "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 16777216",
    )?;
    connection.set_prepared_statement_cache_capacity(256);
    Ok(connection)
}

/// Data files that are not on S3 are in `local`, wherever they were before.
fn data_root(connection: &Connection, local: &Path) -> Result<Location> {
    let sql = "SELECT value FROM ducklake_metadata WHERE key = 'data_path' AND value LIKE 's3://%'";
    connection
        .one::<String>(sql, [])?
        .map_or_else(|| Location::on_disk(local), |url| Location::parse(&url))
}

fn upgrade(connection: &Connection) -> Result<()> {
    connection.execute_batch(include_str!("format2.sql"))?;
    Ok(connection.pragma_update(None, "user_version", FORMAT)?)
}

fn create(connection: &Connection, data: Option<&Location>) -> Result<()> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.run("INSERT INTO firesteel_database VALUES (?1)", [new_uuid()])?;
    let creator = concat!("Firesteel ", env!("CARGO_PKG_VERSION"));
    let data = data.map(Location::to_string).unwrap_or_default();
    [("version", "1.0"), ("created_by", creator), ("data_path", &data), ("encrypted", "false")]
        .into_iter()
        .try_for_each(|pair| {
            connection
                .run("INSERT INTO ducklake_metadata VALUES (?1, ?2, NULL, NULL)", pair)
                .map(drop)
        })
}

fn new_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// Statements, each compiled once.
trait Sql {
    /// Gives the number of rows changed.
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize>;

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    /// The first column of the first row, unless that is missing or NULL.
    fn one<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        parameters: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, parameters, |row| row.get(0))?.into_iter().next().flatten())
    }

    fn has_table(&self, name: &str) -> Result<bool> {
        Ok(self.one("SELECT count(*) > 0 FROM pragma_table_info(?1)", [name])? == Some(true))
    }
}

impl Sql for Connection {
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(parameters)?)
    }

    fn all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(parameters, read)?.collect::<Result<_, _>>()?)
    }
}
