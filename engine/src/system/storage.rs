//! Where rows are stored, which files they were loaded from, and the versions that are kept.

use firesteel_catalog::{DataFile, Part, Relation, RelationKind, Result};
use itertools::Itertools;

use super::table::{Row, Sources, SystemTable, instant, row};
use crate::resources::blocking;

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_002,
        name: "files",
        columns: "table_name text, path text, row_count int8, bytes int8, deleted_rows int8,
            partition text, bucket int4, is_external bool = f",
        rows: files,
    },
    SystemTable {
        oid: 12_003,
        name: "snapshots",
        columns: "version int8, time timestamptz, changes text",
        rows: snapshots,
    },
    SystemTable {
        oid: 12_102,
        name: "loaded_files",
        columns: "table_name text, path text, bytes int8, loaded timestamptz, is_rejected bool",
        rows: loaded_files,
    },
];

fn managed_file(table: &Relation, file: &Part<DataFile>) -> Result<Row> {
    let columns = table.positions(&table.as_table()?.definition.layout.partition_by)?;
    let mut values = columns.iter().zip(&file.source.partition).map(|(&at, value)| {
        format!("{}={}", table.columns[at].name, value.as_deref().unwrap_or("NULL"))
    });
    Ok(row! {
        path: file.source.handle.location.to_string(),
        row_count: file.count(),
        bytes: file.source.bytes,
        deleted_rows: file.deleted.len(),
        partition: (!columns.is_empty()).then(|| values.join("/")),
        bucket: file.source.bucket,
    })
}

fn files(Sources { resolver, context, engine }: &Sources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (_, relation) in
        resolver.accessible_relations().filter(|own| resolver.rights().may_read(own.1))
    {
        let own: Vec<Row> = match &relation.kind {
            RelationKind::Table(table) => {
                table.rows.files.values().map(|file| managed_file(relation, file)).try_collect()?
            }
            // Their rows are not counted, which for a text file would mean reading it.
            RelationKind::Files(source) => {
                let listed = blocking(|| {
                    engine.files.file_sizes(source, context.settings().listing_max_age)
                })
                .unwrap_or_else(|error| {
                    context.notice(format!("table \"{}\" is left out: {error}", relation.name));
                    Vec::new()
                });
                let rows = listed.iter().map(|(path, bytes)| {
                    row! { path: path.to_string(), bytes: bytes, is_external: true }
                });
                rows.collect()
            }
            _ => continue,
        };
        let name = row! { table_name: resolver.relation_name(relation) };
        rows.extend(own.into_iter().map(|row| row.into_iter().chain(name.clone()).collect()));
    }
    Ok(rows)
}

fn loaded_files(Sources { resolver, .. }: &Sources) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (_, relation) in
        resolver.accessible_relations().filter(|own| resolver.rights().may_read(own.1))
    {
        for (path, file) in relation.table().into_iter().flat_map(|own| &own.rows.loaded) {
            rows.push(row! {
                table_name: resolver.relation_name(relation),
                path: &**path,
                bytes: file.bytes,
                loaded: instant(file.loaded),
                is_rejected: file.is_rejected,
            });
        }
    }
    Ok(rows)
}

/// What each commit did tells of every table, so only the database's owner sees it.
fn snapshots(Sources { engine, context, resolver }: &Sources) -> Result<Vec<Row>> {
    let is_owner = resolver.rights().require_database_owner(&context.identity.database).is_ok();
    let commits = blocking(|| engine.catalog.commits())?.into_iter();
    Ok(commits
        .map(|own| row! { version: own.version, time: own.time, changes: is_owner.then_some(own.changes) })
        .collect())
}
