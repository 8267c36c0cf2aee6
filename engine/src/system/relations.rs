//! The tables of `pg_catalog` that list schemas, tables, views and columns.

use firesteel_catalog::{Column, Relation, RelationKind, Schema};

use super::table::{Row, Sources, SystemTable, row};
use super::types::{alignment, collation, is_passed_by_value, storage};
use crate::postgres::names::SUPERUSER_OID;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 2615,
        name: "pg_namespace",
        columns: "oid oid, nspname name, nspowner oid, nspacl text[]",
        rows: namespaces,
    },
    SystemTable {
        oid: 1259,
        name: "pg_class",
        columns: r#"oid oid, relname name, relnamespace oid, reltype oid = 0, reloftype oid = 0,
            relowner oid, relam oid = 0, relfilenode oid = 0, reltablespace oid = 0,
            relpages int4 = 0, reltuples float4 = -1, relallvisible int4 = 0,
            reltoastrelid oid = 0, relhasindex bool = f, relisshared bool = f,
            relpersistence "char", relkind "char", relnatts int2, relchecks int2 = 0,
            relhasrules bool = f, relhastriggers bool = f, relhassubclass bool = f,
            relrowsecurity bool = f, relforcerowsecurity bool = f, relispopulated bool = t,
            relreplident "char", relispartition bool = f, relrewrite oid = 0,
            relfrozenxid oid = 0, relminmxid oid = 0, relacl text[], reloptions text[],
            relpartbound text"#,
        rows: classes,
    },
    SystemTable {
        oid: 1249,
        name: "pg_attribute",
        columns: r#"attrelid oid, attname name, atttypid oid, attlen int2, attnum int2,
            attcacheoff int4 = -1, atttypmod int4, attndims int2, attbyval bool, attalign "char",
            attstorage "char", attcompression "char" = '', attnotnull bool, atthasdef bool,
            atthasmissing bool = f, attidentity "char" = '', attgenerated "char" = '',
            attisdropped bool = f, attislocal bool = t, attinhcount int2 = 0,
            attstattarget int2 = -1, attcollation oid, attacl text[], attoptions text[],
            attfdwoptions text[], attmissingval text[]"#,
        rows: attributes,
    },
    SystemTable {
        oid: 2604,
        name: "pg_attrdef",
        columns: "oid oid, adrelid oid, adnum int2, adbin text",
        rows: defaults,
    },
    SystemTable {
        oid: 12_033,
        name: "pg_tables",
        columns: "schemaname name, tablename name, tableowner name, tablespace name,
            hasindexes bool = f, hasrules bool = f, hastriggers bool = f, rowsecurity bool = f",
        rows: tables,
    },
    SystemTable {
        oid: 12_028,
        name: "pg_views",
        columns: "schemaname name, viewname name, viewowner name, definition text",
        rows: views,
    },
];

/// The columns of a relation, with the numbers by which SQL knows them.
pub fn numbered_columns(relation: &Relation) -> impl Iterator<Item = (usize, &Column)> {
    (1..).zip(relation.columns.iter())
}

fn namespaces(sources: &Sources) -> Vec<Row> {
    let describe =
        |schema: &Schema| row! { oid: schema.oid, nspname: schema.name, nspowner: SUPERUSER_OID };
    sources.resolver.accessible_schemas().map(describe).collect()
}

fn classes(sources: &Sources) -> Vec<Row> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        let is_view = relation.view().is_some();
        let mut row = row! {
            oid: relation.oid,
            relname: relation.name,
            relnamespace: schema.oid,
            relowner: SUPERUSER_OID,
            relpersistence: if schema.is_temporary() { 't' } else { 'p' },
            relkind: if is_view { 'v' } else { 'r' },
            relnatts: relation.columns.len(),
            relreplident: if is_view { 'n' } else { 'd' },
        };
        if let RelationKind::Table(table) = &relation.kind {
            row.extend(row! { reltuples: table.rows.count() });
        }
        row
    };
    sources.resolver.accessible_relations().map(describe).collect()
}

fn attributes(sources: &Sources) -> Vec<Row> {
    let of_each = sources.resolver.accessible_relations().flat_map(|(_, relation)| {
        numbered_columns(relation).map(|(number, column)| {
            row! {
                attrelid: relation.oid,
                attname: column.name,
                atttypid: column.ty.oid(),
                attlen: column.ty.length(),
                attnum: number,
                atttypmod: column.ty.typmod(),
                attndims: i16::from(column.ty.is_array),
                attbyval: is_passed_by_value(column.ty),
                attalign: alignment(column.ty),
                attstorage: storage(column.ty),
                attnotnull: !column.nullable,
                atthasdef: column.default.is_some(),
                attcollation: collation(column.ty),
            }
        })
    });
    of_each.collect()
}

/// A default is part of its column here, and so has no OID of its own.
fn defaults(sources: &Sources) -> Vec<Row> {
    let of_each = sources.resolver.accessible_relations().flat_map(|(_, relation)| {
        numbered_columns(relation).filter_map(|(number, column)| {
            Some(row! { adrelid: relation.oid, adnum: number, adbin: column.default.as_ref()? })
        })
    });
    of_each.collect()
}

fn tables(Sources { context, resolver, .. }: &Sources) -> Vec<Row> {
    let describe = |(schema, table): (&Schema, &Relation)| {
        row! { schemaname: schema.name, tablename: table.name, tableowner: context.identity.user }
    };
    let relations = resolver.accessible_relations();
    relations.filter(|(_, relation)| relation.view().is_none()).map(describe).collect()
}

fn views(Sources { context, resolver, .. }: &Sources) -> Vec<Row> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        Some(row! {
            schemaname: schema.name,
            viewname: relation.name,
            viewowner: context.identity.user,
            definition: relation.view()?.sql,
        })
    };
    resolver.accessible_relations().filter_map(describe).collect()
}
