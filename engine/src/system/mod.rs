//! The tables whose rows the engine makes from its own state.
//!
//! Those of `pg_catalog` and `information_schema` have the columns of the PostgreSQL version
//! that the server reports. Where we lack a column's type, it has the nearest that we have:
//! `text` for `pg_node_tree` and `inet`, and `oid` for `xid`.

mod absent;
mod activity;
mod cache;
mod constraints;
mod dependencies;
mod indexes;
mod information_schema;
mod jobs;
mod memory;
mod observations;
mod prepared;
mod privileges;
mod relations;
mod roles;
mod sequences;
mod server;
mod storage;
mod table;
mod types;

use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use firesteel_catalog::{
    Access, Change, Class, Error, Oid, Privileges, Relation, Result, SUPERUSER_OID, Schema,
    Snapshot, Transaction,
};
use itertools::Itertools;
pub use observations::Observations;
use parking_lot::Mutex;
pub use prepared::ListedStatement;
use table::{Sources, SystemTable};

use crate::engine::Shared;
use crate::postgres::context::Context;
use crate::postgres::names::{CATALOG_SCHEMA, CATALOG_SCHEMA_OID, Resolver};
use crate::postgres::objects::PG_CLASS;
use crate::storage::fingerprint;

const MAX_KEPT_BYTES: u64 = 32 << 20;

type Families = &'static [&'static [SystemTable]];

struct SystemSchema {
    oid: Oid,
    name: &'static str,
    /// Those whose rows follow from the definitions and the roles.
    settled: Families,
    live: Families,
}

const SCHEMAS: &[SystemSchema] = &[
    SystemSchema {
        oid: CATALOG_SCHEMA_OID,
        name: CATALOG_SCHEMA,
        settled: &[
            relations::TABLES,
            constraints::CATALOG_TABLES,
            indexes::TABLES,
            dependencies::TABLES,
            types::TABLES,
            privileges::CATALOG_TABLES,
            absent::CATALOG_TABLES,
        ],
        live: &[
            sequences::CATALOG_TABLES,
            server::TABLES,
            roles::CATALOG_TABLES,
            activity::TABLES,
            prepared::TABLES,
        ],
    },
    SystemSchema {
        oid: 12_000,
        name: "system",
        settled: &[],
        live: &[cache::TABLES, jobs::TABLES, memory::TABLES, observations::TABLES, storage::TABLES],
    },
    SystemSchema {
        oid: 12_500,
        name: "information_schema",
        settled: &[
            information_schema::TABLES,
            constraints::STANDARD_TABLES,
            sequences::STANDARD_TABLES,
            roles::STANDARD_TABLES,
            privileges::STANDARD_TABLES,
            absent::STANDARD_TABLES,
        ],
        live: &[],
    },
];

fn tables(families: Families) -> impl Iterator<Item = &'static SystemTable> {
    families.iter().copied().flatten()
}

pub fn install(transaction: &mut Transaction) -> Result<()> {
    for schema in SCHEMAS {
        let access = Access::open_to_everyone(SUPERUSER_OID, Class::Schema, Privileges::USAGE);
        transaction.apply(Change::CreateSchema(Schema::new(schema.oid, schema.name, access)))?;
        for table in tables(schema.settled).chain(tables(schema.live)) {
            transaction.apply(Change::CreateRelation(table.relation(schema.oid)?))?;
        }
    }
    Ok(())
}

/// The rows of settled tables, by all that they depend on. Tools ask about one table at a time.
pub struct KeptRows {
    rows: moka::sync::Cache<u64, RecordBatch>,
    /// The last snapshot whose tables' versions were gathered, and their fingerprint.
    versions: Mutex<(Weak<Snapshot>, u64)>,
}

impl KeptRows {
    fn table_versions(&self, catalog: &Arc<Snapshot>) -> u64 {
        let mut last = self.versions.lock();
        if last.0.as_ptr() != Arc::as_ptr(catalog) {
            let versions = catalog.relations().filter_map(|own| Some(own.table()?.rows.version()));
            *last = (Arc::downgrade(catalog), fingerprint(versions.collect_vec()));
        }
        last.1
    }
}

impl Default for KeptRows {
    fn default() -> Self {
        let weigh = |_: &u64, rows: &RecordBatch| {
            rows.get_array_memory_size().try_into().unwrap_or(u32::MAX)
        };
        let builder =
            moka::sync::Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru());
        Self {
            rows: builder.max_capacity(MAX_KEPT_BYTES).weigher(weigh).build(),
            versions: Mutex::default(),
        }
    }
}

fn version(table: Oid, resolver: &Resolver, kept: &KeptRows) -> u64 {
    let (catalog, rights) = (&resolver.catalog, resolver.rights());
    let path = resolver.search_path(true).iter().map(|own| own.oid).collect_vec();
    // It has the number of each table's rows.
    let counted = (table == PG_CLASS).then(|| kept.table_versions(catalog));
    fingerprint((
        table,
        catalog.definitions_version(),
        rights.roles.version,
        rights.role,
        path,
        counted,
    ))
}

pub fn rows(relation: &Relation, context: &Context, engine: &Shared) -> Result<RecordBatch> {
    let sources = Sources { context, resolver: Resolver::new(context), engine };
    let find = |part: fn(&SystemSchema) -> Families| {
        SCHEMAS.iter().map(part).flat_map(tables).find(|table| table.oid == relation.oid)
    };
    if let Some(table) = find(|own| own.live) {
        return table.read(&relation.columns, &sources);
    }
    let table =
        find(|own| own.settled).ok_or_else(|| Error::internal("a system table has no rows"))?;
    let read = || table.read(&relation.columns, &sources);
    engine
        .system_rows
        .rows
        .try_get_with(version(table.oid, &sources.resolver, &engine.system_rows), read)
        .map_err(|error| Error::clone(&error))
}
