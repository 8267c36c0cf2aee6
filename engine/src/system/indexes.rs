//! The tables of `pg_catalog` that list indexes and their methods.

use firesteel_catalog::{Oid, Result, Schema};
use itertools::Itertools;

use super::table::{Row, Sources, SystemTable, row, vector};
use super::types::collation;
use crate::postgres::objects::{IndexColumn, IndexShape, ShownIndex};

const METHODS: [(Oid, &str); 6] =
    [(403, "btree"), (405, "hash"), (783, "gist"), (2742, "gin"), (3580, "brin"), (4000, "spgist")];

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 2601,
        name: "pg_am",
        columns: r#"oid oid, amname name, amhandler regproc = 0, amtype "char" = i"#,
        rows: |_| Ok(METHODS.map(|(oid, name)| row! { oid: oid, amname: name }).into()),
    },
    SystemTable {
        oid: 2610,
        name: "pg_index",
        columns: "indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool,
            indnullsnotdistinct bool = f, indisprimary bool, indisexclusion bool = f,
            indimmediate bool = t, indisclustered bool = f, indisvalid bool, indcheckxmin bool = f,
            indisready bool = t, indislive bool = t, indisreplident bool = f, indkey int2vector,
            indcollation oidvector, indclass oidvector, indoption int2vector,
            indexprs text, indpred text",
        rows: |sources| sources.resolver.indexes().map(|(_, own)| describe(&own)).collect(),
    },
    SystemTable {
        oid: 12_043,
        name: "pg_indexes",
        columns: "schemaname name, tablename name, indexname name, tablespace name, indexdef text",
        rows: definitions,
    },
];

pub fn method_oid(index: &IndexShape) -> Oid {
    METHODS.iter().find(|(_, name)| *name == index.method).map_or(0, |(oid, _)| *oid)
}

fn describe(index: &ShownIndex) -> Result<Row> {
    let IndexShape { columns, keys, predicate, .. } = index.shape()?;
    let keys = &columns[..keys];
    let expressions =
        keys.iter().filter(|key| key.position.is_none()).map(|key| &key.sql).join(", ");
    let collation =
        |key: &IndexColumn| key.position.map_or(0, |at| collation(index.table.columns[at].ty));
    let order = |key: &IndexColumn| u8::from(key.is_descending) + 2 * u8::from(key.has_nulls_first);
    Ok(row! {
        indexrelid: index.oid,
        indrelid: index.table.oid,
        indnatts: columns.len(),
        indnkeyatts: keys.len(),
        indisunique: index.is_unique,
        indisprimary: index.is_primary(),
        indisvalid: index.constraint.is_none_or(|key| key.is_enforced),
        indkey: vector(columns.iter().map(IndexColumn::number)),
        indcollation: vector(keys.iter().map(collation)),
        indclass: vector(keys.iter().map(|_| 0)),
        indoption: vector(keys.iter().map(order)),
        indexprs: Some(expressions).filter(|sql| !sql.is_empty()),
        indpred: predicate,
    })
}

fn definitions(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(schema, index): (&Schema, ShownIndex)| {
        row! {
            schemaname: schema.name,
            tablename: index.table.name,
            indexname: index.name,
            indexdef: resolver.index_definition(&index, false),
        }
    };
    Ok(resolver.indexes().map(describe).collect())
}
