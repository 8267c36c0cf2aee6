//! The tables whose rows the engine makes from its own state.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use firesteel_catalog::{
    Change, Column, Error, Oid, Relation, RelationKind, Result, Schema, Transaction,
};
use itertools::Itertools;

use crate::cache::{Cache, STORAGE_LEVEL};
use crate::parse::parse_type;
use crate::postgres::context::Context;
use crate::postgres::input;
use crate::postgres::names::{CATALOG_SCHEMA, CATALOG_SCHEMA_OID, Resolver};

const SYSTEM_SCHEMA_OID: Oid = 12_000;

/// Each value as the text that its column's type reads.
type Row = Vec<Option<String>>;

struct Sources<'a> {
    resolver: Resolver<'a>,
    cache: &'a Cache,
}

struct SystemTable {
    oid: Oid,
    schema: Oid,
    name: &'static str,
    /// Names and types, as in CREATE TABLE.
    columns: &'static str,
    rows: fn(&Sources) -> Vec<Row>,
}

const TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_001,
    schema: SYSTEM_SCHEMA_OID,
    name: "cache",
    columns: "name text, storage_level text, partitions int4, cached_partitions int4, memory_bytes int8, \
        disk_bytes int8, hits int8, cached_rows int8",
    rows: cache_rows,
}];

pub fn install(transaction: &mut Transaction) -> Result<()> {
    for (oid, name) in [(CATALOG_SCHEMA_OID, CATALOG_SCHEMA), (SYSTEM_SCHEMA_OID, "system")] {
        transaction.apply(Change::CreateSchema(Schema::new(oid, name)))?;
    }
    for table in TABLES {
        let definitions = table.columns.split(", ").filter_map(|column| column.split_once(' '));
        let columns = definitions
            .map(|(name, ty)| Ok(Column::new(name, parse_type(ty)?)))
            .collect::<Result<_>>()?;
        let relation = Relation {
            oid: table.oid,
            schema: table.schema,
            name: table.name.to_owned(),
            columns,
            kind: RelationKind::System,
        };
        transaction.apply(Change::CreateRelation(Arc::new(relation)))?;
    }
    Ok(())
}

pub fn rows(relation: &Relation, context: &Context, cache: &Cache) -> Result<RecordBatch> {
    let table = TABLES
        .iter()
        .find(|table| table.oid == relation.oid)
        .ok_or_else(|| Error::internal("a system table has no rows"))?;
    let rows = (table.rows)(&Sources { resolver: Resolver::new(context), cache });
    let column = |(position, column): (usize, &Column)| {
        let texts: StringViewArray = rows.iter().map(|row| row.get(position)?.as_deref()).collect();
        input::parse(&(Arc::new(texts) as ArrayRef), column.ty, context)
    };
    Ok(RecordBatch::try_new(
        Column::arrow_schema(&relation.columns),
        relation.columns.iter().enumerate().map(column).try_collect()?,
    )?)
}

fn cache_rows(Sources { resolver, cache }: &Sources) -> Vec<Row> {
    let row = |(oid, entry): (Oid, Arc<crate::cache::Entry>)| {
        let (relation, contents) = (resolver.catalog.relation(oid)?, entry.contents());
        let (partitions, resident, bytes, rows) = contents.map_or((0, 0, 0, 0), |found| {
            (
                found.partitions,
                found.resident.partitions.len(),
                found.bytes(),
                found.resident.rows(),
            )
        });
        let figures = [partitions, resident, bytes, 0, entry.hits() as usize, rows]
            .map(|figure| figure.to_string());
        Some(
            [resolver.relation_name(relation), STORAGE_LEVEL.to_owned()]
                .into_iter()
                .chain(figures)
                .map(Some)
                .collect(),
        )
    };
    cache.entries().into_iter().filter_map(row).collect()
}
