//! The tables of `pg_catalog` that list schemas, tables, views, columns and their comments.

use firesteel_catalog::{
    Base, Column, CounterKind, Oid, Relation, RelationKind, Result, Rule, Schema, Type,
};

use super::indexes::method_oid;
use super::privileges::acl;
use super::table::{Row, Sources, SystemTable, row};
use super::types::{alignment, collation, is_passed_by_value, storage};
use crate::postgres::names::Resolver;
use crate::postgres::objects::{PG_CLASS, PG_NAMESPACE, ShownIndex, constraints, indexes};

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: PG_NAMESPACE,
        name: "pg_namespace",
        columns: "oid oid, nspname name, nspowner oid, nspacl aclitem[]",
        rows: namespaces,
    },
    SystemTable {
        oid: PG_CLASS,
        name: "pg_class",
        columns: r#"oid oid, relname name, relnamespace oid, reltype oid = 0, reloftype oid = 0,
            relowner oid, relam oid = 0, relfilenode oid = 0, reltablespace oid = 0,
            relpages int4 = 0, reltuples float4 = -1, relallvisible int4 = 0,
            reltoastrelid oid = 0, relhasindex bool = f, relisshared bool = f,
            relpersistence "char", relkind "char", relnatts int2, relchecks int2 = 0,
            relhasrules bool = f, relhastriggers bool = f, relhassubclass bool = f,
            relrowsecurity bool = f, relforcerowsecurity bool = f, relispopulated bool = t,
            relreplident "char", relispartition bool = f, relrewrite oid = 0,
            relfrozenxid oid = 0, relminmxid oid = 0, relacl aclitem[], reloptions text[],
            relpartbound text"#,
        rows: classes,
    },
    SystemTable {
        oid: 1249,
        name: "pg_attribute",
        columns: r#"attrelid oid, attname name, atttypid oid, attlen int2, attnum int2,
            attcacheoff int4 = -1, atttypmod int4, attndims int2, attbyval bool, attalign "char",
            attstorage "char", attcompression "char" = '', attnotnull bool, atthasdef bool,
            atthasmissing bool = f, attidentity "char", attgenerated "char" = '',
            attisdropped bool = f, attislocal bool = t, attinhcount int2 = 0,
            attstattarget int2 = -1, attcollation oid, attacl aclitem[], attoptions text[],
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
            hasindexes bool, hasrules bool = f, hastriggers bool, rowsecurity bool = f",
        rows: tables,
    },
    SystemTable {
        oid: 12_028,
        name: "pg_views",
        columns: "schemaname name, viewname name, viewowner name, definition text",
        rows: views,
    },
    SystemTable {
        oid: 12_038,
        name: "pg_matviews",
        columns: "schemaname name, matviewname name, matviewowner name, tablespace name,
            hasindexes bool, ispopulated bool, definition text",
        rows: materialized_views,
    },
    SystemTable {
        oid: 2609,
        name: "pg_description",
        columns: "objoid oid, classoid oid, objsubid int4, description text",
        rows: descriptions,
    },
];

/// The columns of a relation, with the numbers by which SQL knows them.
pub fn numbered_columns(relation: &Relation) -> impl Iterator<Item = (usize, &Column)> {
    (1..).zip(relation.columns.iter())
}

fn namespaces(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |schema: &Schema| {
        row! {
            oid: schema.oid,
            nspname: schema.name,
            nspowner: schema.access.owner,
            nspacl: acl(sources, &schema.access),
        }
    };
    Ok(sources.resolver.accessible_schemas().map(describe).collect())
}

/// Its `relkind`.
pub fn kind(relation: &Relation) -> char {
    match relation.kind {
        RelationKind::View(_) => 'v',
        RelationKind::Sequence(_) => 'S',
        _ if relation.query().is_some() => 'm',
        _ => 'r',
    }
}

fn has_indexes(relation: &Relation) -> bool {
    indexes(relation).next().is_some()
}

/// PostgreSQL checks a foreign key by triggers at both ends, and psql looks for none without them.
fn has_triggers(resolver: &Resolver, table: &Relation) -> bool {
    let parents = |child: &Relation| -> Vec<Oid> {
        let parents = constraints(child).iter().filter_map(|constraint| match &constraint.rule {
            Rule::Foreign(key) => Some(key.table),
            _ => None,
        });
        parents.collect()
    };
    !parents(table).is_empty()
        || resolver.catalog.needing(table.oid).any(|child| parents(child).contains(&table.oid))
}

fn class(schema: &Schema, oid: Oid, name: &str, kind: char, columns: usize) -> Row {
    row! {
        oid: oid,
        relname: name,
        relnamespace: schema.oid,
        relpersistence: if schema.is_temporary() { 't' } else { 'p' },
        relkind: kind,
        relnatts: columns,
        relreplident: if matches!(kind, 'r' | 'm') { 'd' } else { 'n' },
    }
}

fn classes(sources @ Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let relations = resolver.accessible_relations().map(|(schema, relation)| {
        let mut row = class(schema, relation.oid, &relation.name, kind(relation), relation.columns.len());
        row.extend(row! {
            relowner: relation.access.owner,
            relacl: acl(sources, &relation.access),
            relhasrules: relation.query().is_some(),
        });
        if let Some(table) = relation.table() {
            let rules = constraints(relation).iter().map(|constraint| &constraint.rule);
            row.extend(row! {
                reltuples: if resolver.rights().may_read(relation) { table.rows.count() as i64 } else { -1 },
                relhasindex: has_indexes(relation),
                relchecks: rules.filter(|rule| matches!(rule, Rule::Check { .. })).count(),
                relhastriggers: has_triggers(resolver, relation),
                relispopulated: table.definition.materialized.as_ref().is_none_or(|own| own.is_populated),
            });
        }
        row
    });
    let indexes = resolver.indexes().map(|(schema, index)| {
        let shape = index.shape()?;
        let mut row = class(schema, index.oid, index.name, 'i', shape.columns.len());
        row.extend(row! { relam: method_oid(&shape), relowner: index.table.access.owner });
        Ok(row)
    });
    relations.map(Ok).chain(indexes).collect()
}

fn attribute(resolver: &Resolver, relation: Oid, number: usize, column: &Column) -> Row {
    row! {
        attrelid: relation,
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
        atthasdef: resolver.default_of(column).is_some(),
        attidentity: match column.counter.map(|counter| counter.kind) {
            Some(CounterKind::IdentityAlways) => "a",
            Some(CounterKind::IdentityByDefault) => "d",
            Some(CounterKind::Serial) | None => "",
        },
        attcollation: collation(column.ty),
    }
}

/// The type of an expression is not recorded.
fn index_columns(index: &ShownIndex) -> Result<Vec<Column>> {
    let columns = index.shape()?.columns.into_iter().map(|own| {
        let ty = own.position.map_or(Type::of(Base::Unknown), |at| index.table.columns[at].ty);
        Column::new(own.name, ty)
    });
    Ok(columns.collect())
}

fn attributes(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |oid, columns: &[Column]| {
        rows.extend((1..).zip(columns).map(|(number, own)| attribute(resolver, oid, number, own)));
    };
    resolver.accessible_relations().for_each(|(_, own)| add(own.oid, &own.columns));
    for (_, index) in resolver.indexes() {
        add(index.oid, &index_columns(&index)?);
    }
    Ok(rows)
}

/// A default is part of its column here, and so has no OID of its own.
fn defaults(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let of_each = resolver.accessible_relations().flat_map(|(_, relation)| {
        numbered_columns(relation).filter_map(|(number, column)| {
            Some(row! { adrelid: relation.oid, adnum: number, adbin: resolver.default_of(column)? })
        })
    });
    Ok(of_each.collect())
}

fn tables(sources @ Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, table): (&Schema, &Relation)| {
        row! {
            schemaname: schema.name,
            tablename: table.name,
            tableowner: sources.role_name(table.access.owner),
            hasindexes: has_indexes(table),
            hastriggers: has_triggers(resolver, table),
        }
    };
    Ok(resolver.accessible_relations().filter(|(_, own)| kind(own) == 'r').map(describe).collect())
}

fn materialized_views(sources @ Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        let view = relation.table()?.definition.materialized.as_ref()?;
        Some(row! {
            schemaname: schema.name,
            matviewname: relation.name,
            matviewowner: sources.role_name(relation.access.owner),
            hasindexes: has_indexes(relation),
            ispopulated: view.is_populated,
            definition: resolver.view_sql(relation),
        })
    };
    Ok(resolver.accessible_relations().filter_map(describe).collect())
}

fn descriptions(sources: &Sources) -> Result<Vec<Row>> {
    let rows = sources.resolver.descriptions().into_iter().map(|own| {
        row! { objoid: own.object, classoid: own.class, objsubid: own.part, description: own.text }
    });
    Ok(rows.collect())
}

fn views(sources @ Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, relation): (&Schema, &Relation)| {
        Some(row! {
            schemaname: schema.name,
            viewname: relation.name,
            viewowner: sources.role_name(relation.access.owner),
            definition: relation.view().map(|_| resolver.view_sql(relation))?,
        })
    };
    Ok(resolver.accessible_relations().filter_map(describe).collect())
}
