//! One database, and all that its connections share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use datafusion::execution::memory_pool::MemoryConsumer;
use firesteel_catalog::{
    Catalog, Change, PUBLIC_SCHEMA, Relation, RelationKind, Result, Schema, bail,
};

use crate::bind::Sources;
use crate::cache::Cache;
use crate::connection::Connection;
use crate::postgres::context::Identity;
use crate::resources::{Resources, TableMemory, default_memory_limit};
use crate::storage::{self, FileIndex};

pub const DATABASE: &str = "firesteel";
pub const SUPERUSER: &str = "firesteel";

#[derive(Clone, Debug, Default)]
pub struct Config {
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
    pub resources: Arc<Resources>,
    next_process_id: AtomicI32,
}

impl Shared {
    pub fn sources(&self) -> Sources<'_> {
        Sources { cache: &self.cache, files: &self.files }
    }
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let threads = config
            .threads
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
            .max(1);
        let resources = Arc::new(Resources::new(
            config.memory_limit.map_or_else(default_memory_limit, Ok)?,
            threads,
        )?);
        let catalog = Catalog::new(Box::new(TableMemory(
            MemoryConsumer::new("a table in memory").register(&resources.pool),
        )));
        let mut transaction = catalog.begin();
        transaction.apply(Change::CreateSchema(Schema::new(PUBLIC_SCHEMA, "public")))?;
        crate::system::install(&mut transaction)?;
        transaction.commit()?;
        Ok(Self(Arc::new(Shared {
            catalog,
            cache: Cache::default(),
            files: FileIndex::default(),
            resources,
            next_process_id: 1.into(),
        })))
    }

    /// `options` are the connection's first settings, to which RESET returns.
    pub fn connect(&self, options: &[(String, String)]) -> Result<Connection> {
        let process_id = self.0.next_process_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        Connection::new(
            self.0.clone(),
            Identity { user: SUPERUSER.into(), database: DATABASE.into(), process_id },
            options,
        )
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
            let columns = opened.map(|table| table.columns).unwrap_or_default().into();
            let relation = Relation {
                oid: self.0.catalog.new_oid(),
                schema: PUBLIC_SCHEMA,
                name: name.clone(),
                columns,
                kind: RelationKind::Files(source),
            };
            transaction.apply(Change::CreateRelation(Arc::new(relation)))?;
            names.push(name);
        }
        transaction.commit().map(|()| (names, remarks))
    }
}
