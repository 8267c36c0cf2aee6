//! What is cached, and how much it is used.

use std::sync::Arc;

use firesteel_catalog::{Oid, Result};
use itertools::Itertools;

use super::table::{Row, Sources, SystemTable, row};
use crate::cache::{Entry, Held};

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_001,
        name: "cache",
        columns: "name text, storage_level text, partitions int4, cached_partitions int4,
            memory_bytes int8, disk_bytes int8, hits int8, cached_rows int8,
            computed_partitions int8",
        rows: entries,
    },
    SystemTable {
        oid: 12_010,
        name: "storage_cache",
        columns: "column_chunks int8, memory_bytes int8, hits int8",
        rows: storage,
    },
];

fn entries(Sources { resolver, engine, .. }: &Sources) -> Result<Vec<Row>> {
    let describe = |(oid, entry): (Oid, Arc<Entry>)| {
        let relation =
            resolver.catalog.relation(oid).filter(|own| resolver.rights().may_read(own))?;
        let slots = entry.contents().map(|contents| contents.slots.clone()).unwrap_or_default();
        let held = slots.iter().filter_map(|slot| slot.held()).collect_vec();
        let total = |of: fn(&Held) -> usize| held.iter().map(of).sum::<usize>();
        Some(row! {
            name: resolver.relation_name(relation),
            storage_level: entry.level.name,
            partitions: slots.len(),
            cached_partitions: held.len(),
            memory_bytes: total(Held::memory_bytes),
            disk_bytes: total(Held::disk_bytes),
            hits: entry.hits(),
            cached_rows: total(Held::rows),
            computed_partitions: entry.computed(),
        })
    };
    Ok(engine.cache.entries().into_iter().filter_map(describe).collect())
}

fn storage(sources: &Sources) -> Result<Vec<Row>> {
    let cache = &sources.engine.resources.evictor.storage;
    let (column_chunks, hits) = cache.counts();
    Ok(vec![row! { column_chunks: column_chunks, memory_bytes: cache.bytes(), hits: hits }])
}
