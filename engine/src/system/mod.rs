//! The tables whose rows the engine makes from its own state, each time that one is read.
//!
//! Those of `pg_catalog` and `information_schema` have the columns of the PostgreSQL version
//! that the server reports. Where we lack a column's type, it has the nearest that we have:
//! `text` for `pg_node_tree` and `aclitem`, `oid` for `xid`, and arrays for the vector types.

mod absent;
mod cache;
mod constraints;
mod dependencies;
mod indexes;
mod information_schema;
mod observations;
mod relations;
mod sequences;
mod server;
mod storage;
mod table;
mod types;

use arrow::array::RecordBatch;
use firesteel_catalog::{Change, Error, Oid, Relation, Result, Schema, Transaction};
pub use observations::Observations;
use table::{Sources, SystemTable};

use crate::engine::Shared;
use crate::postgres::context::Context;
use crate::postgres::names::{CATALOG_SCHEMA, CATALOG_SCHEMA_OID, Resolver};

struct SystemSchema {
    oid: Oid,
    name: &'static str,
    families: &'static [&'static [SystemTable]],
}

const SCHEMAS: &[SystemSchema] = &[
    SystemSchema {
        oid: CATALOG_SCHEMA_OID,
        name: CATALOG_SCHEMA,
        families: &[
            relations::TABLES,
            constraints::CATALOG_TABLES,
            indexes::TABLES,
            sequences::CATALOG_TABLES,
            dependencies::TABLES,
            types::TABLES,
            server::TABLES,
            absent::TABLES,
        ],
    },
    SystemSchema {
        oid: 12_000,
        name: "system",
        families: &[cache::TABLES, observations::TABLES, storage::TABLES],
    },
    SystemSchema {
        oid: 12_500,
        name: "information_schema",
        families: &[
            information_schema::TABLES,
            constraints::STANDARD_TABLES,
            sequences::STANDARD_TABLES,
        ],
    },
];

impl SystemSchema {
    fn tables(&self) -> impl Iterator<Item = &'static SystemTable> {
        self.families.iter().copied().flatten()
    }
}

pub fn install(transaction: &mut Transaction) -> Result<()> {
    for schema in SCHEMAS {
        transaction.apply(Change::CreateSchema(Schema::new(schema.oid, schema.name)))?;
        for table in schema.tables() {
            transaction.apply(Change::CreateRelation(table.relation(schema.oid)?))?;
        }
    }
    Ok(())
}

pub fn rows(relation: &Relation, context: &Context, engine: &Shared) -> Result<RecordBatch> {
    let table = SCHEMAS
        .iter()
        .flat_map(SystemSchema::tables)
        .find(|table| table.oid == relation.oid)
        .ok_or_else(|| Error::internal("a system table has no rows"))?;
    table.read(&relation.columns, &Sources { context, resolver: Resolver::new(context), engine })
}
