//! The engine's handle.
//!
//! | Module | Duty |
//! |---|---|
//! | `databases` | The list of databases, and what they all share |
//! | `database` | What the connections to one database share |
//! | `clients` | Who may connect, and who is connected |
//! | `store` | Their folders |

mod clients;
mod database;
mod databases;
mod store;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use database::Shared;
pub(crate) use databases::{Databases, Listing};
use firesteel_catalog::{
    Change, Class, Location, Relation, RelationKind, Result, SUPERUSER_OID, bail,
};
pub use store::create_private_folder;

use crate::access::Verifier;
use crate::connection::Connection;
use crate::storage::Discovered;

/// The database that the first start creates, and that cannot be dropped.
pub const DATABASE: &str = "firesteel";
pub const SUPERUSER: &str = "firesteel";

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Where databases are stored. With none, they are in memory and end with the engine.
    pub data_dir: Option<PathBuf>,
    /// Bytes for queries, caches and tables in memory together. By default, three quarters of
    /// the machine's.
    pub memory_limit: Option<usize>,
    /// Bytes of disk for what does not fit in memory. By default, half of what is free.
    pub spill_limit: Option<u64>,
    /// By default, 500. The last three are for superusers.
    pub max_connections: Option<usize>,
    /// By default, one for each core.
    pub threads: Option<usize>,
    /// A place on S3 under which each new database gets a folder for its data files.
    pub storage: Option<Location>,
    /// Bytes of the local disk for what was read from S3. By default, 10 GB.
    pub remote_cache: Option<u64>,
}

/// Who connects, once the caller has made sure of that.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub user: &'a str,
    pub database: &'a str,
    pub address: Option<SocketAddr>,
    /// The connection's first settings, to which RESET returns.
    pub options: &'a [(String, String)],
}

/// A handle to the engine. Clones refer to the same one.
#[derive(Clone)]
pub struct Engine(Arc<Databases>);

impl Engine {
    /// A database that cannot be opened says why to whoever connects to it. This fails only if
    /// none can be.
    pub fn new(config: Config) -> Result<Self> {
        Databases::open(config).map(Self)
    }

    pub fn memory_limit(&self) -> usize {
        self.0.resources.memory_limit
    }

    /// As [`SUPERUSER`].
    pub fn connect(&self, database: &str, options: &[(String, String)]) -> Result<Connection> {
        self.log_in(Login { user: SUPERUSER, database, address: None, options })
    }

    /// Checks that the role may connect, but not its password: use [`Self::verifier`] for that.
    pub fn log_in(&self, login: Login) -> Result<Connection> {
        self.0.log_in(login)
    }

    /// What a SCRAM-SHA-256 login as `user` is checked against. One that no password fits stands in
    /// for any that is missing.
    pub fn verifier(&self, user: &str) -> Verifier {
        self.0.roles.verifier(user)
    }

    /// It lasts until the engine stops.
    pub fn set_superuser_password(&self, password: &str) -> Result<()> {
        self.0.roles.set_superuser_password(password)
    }

    /// Has jobs run from now on. Call it once the tables of [`Self::add_tables`] are there.
    pub fn start_jobs(&self) {
        let scheduler =
            crate::jobs::keep_schedule(Arc::downgrade(&self.0), self.0.jobs_changed.clone());
        self.0.resources.queries.spawn(scheduler);
    }

    /// Makes tables of a file, or of each data file and sub-folder in a folder. They are in the
    /// schema `public` of [`DATABASE`], and last until the engine stops.
    ///
    /// Gives the tables' names, and remarks for the user. A table whose files cannot be read is
    /// still made, and says what is wrong when it is queried.
    pub fn add_tables(&self, path: &Location) -> Result<(Vec<String>, Vec<String>)> {
        let database = self.0.get(DATABASE)?;
        let (mut transaction, mut names, mut remarks) =
            (database.catalog.begin(), Vec::new(), Vec::new());
        let public = transaction.snapshot().schema_named("public").map(|schema| schema.oid);
        let Some(public) = public else {
            bail!(
                UNDEFINED_SCHEMA,
                "there is no schema \"public\" for the tables of \"{path}\": start without that path, \
                 and run CREATE SCHEMA public"
            );
        };
        let (found, roles) =
            (database.files.discover(path, &Default::default())?, self.0.roles.head());
        let is_alone = found.len() == 1;
        for Discovered { name, location, source, table } in found {
            let mut source = match source {
                Ok(Some(source)) => source,
                Ok(None) if location == *path && path.as_path().is_none_or(|own| own.is_file()) => {
                    bail!(
                        WRONG_OBJECT_TYPE,
                        "\"{path}\" is not named as a Parquet, CSV or JSON file"
                    )
                }
                Ok(None) => continue,
                Err(error) if is_alone => return Err(error),
                Err(error) => {
                    remarks.push(format!("no table was made for {name}: {error}"));
                    continue;
                }
            };

            if let Some(other) = transaction.snapshot().relation_named(public, &name) {
                return refuse_second(other, &source.location);
            }
            let mut columns = Vec::new();
            match table.transpose() {
                Ok(Some(table)) => {
                    remarks.extend(table.notices());
                    (source, columns) = table.into_definition();
                }
                failed => remarks.extend(failed.err().map(|error| error.to_string())),
            }
            source.is_for_this_run = true;
            let oid = database.catalog.oid_for_path_table(&name)?;
            let mut relation =
                Relation::new(oid, public, &name, columns, RelationKind::Files(source));
            let rules = roles.rules(DATABASE);
            let initial = || rules.new_access(SUPERUSER_OID, Class::Table, Some(public));
            relation.access = rules.path_tables.get(&oid).cloned().unwrap_or_else(initial);
            transaction.apply(Change::CreateRelation(relation))?;
            names.push(name);
        }
        transaction.commit(&[], |_, _| Ok(())).map(|()| (names, remarks))
    }
}

/// The table over `path` would have the name of `first`.
fn refuse_second<T>(first: &Relation, path: &Location) -> Result<T> {
    let (name, noun) = (&first.name, first.noun());
    match &first.kind {
        RelationKind::Files(source) if source.is_for_this_run => bail!(
            DUPLICATE_TABLE,
            "\"{path}\" would be a second table named \"{name}\"; rename one of them"
        ),
        _ => bail!(
            DUPLICATE_TABLE,
            "\"{path}\" would be a table named \"{name}\", but the database has a stored {noun} of \
             that name: rename the path, or start without it and rename or drop the {noun}"
        ),
    }
}
