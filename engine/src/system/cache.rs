//! `system.cache`: what is cached, and how much it is used.

use std::sync::Arc;

use firesteel_catalog::{Oid, Result};

use super::table::{Row, Sources, SystemTable, row};
use crate::cache::{Entry, STORAGE_LEVEL};

pub const TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_001,
    name: "cache",
    columns: "name text, storage_level text, partitions int4 = 0, cached_partitions int4 = 0,
        memory_bytes int8 = 0, disk_bytes int8 = 0, hits int8, cached_rows int8 = 0",
    rows: entries,
}];

fn entries(Sources { resolver, engine, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(oid, entry): (Oid, Arc<Entry>)| {
        let mut row = row! {
            name: resolver.relation_name(resolver.catalog.relation(oid)?),
            storage_level: STORAGE_LEVEL,
            hits: entry.hits(),
        };
        if let Some(contents) = entry.contents() {
            row.extend(row! {
                partitions: contents.partitions,
                cached_partitions: contents.resident.partitions.len(),
                memory_bytes: contents.bytes(),
                cached_rows: contents.resident.rows(),
            });
        }
        Some(row)
    };
    Ok(engine.cache.entries().into_iter().filter_map(describe).collect())
}
