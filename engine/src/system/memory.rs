//! How much of the memory limit and the spill space is in use.

use firesteel_catalog::Result;

use super::table::{Row, Sources, SystemTable, row};

pub const TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_090,
    name: "memory",
    columns: "limit_bytes int8, used_bytes int8, cache_bytes int8, query_bytes int8,
        queued_queries int4, spill_limit_bytes int8, spill_bytes int8",
    rows: usage,
}];

fn usage(sources: &Sources) -> Result<Vec<Row>> {
    let resources = &sources.engine.resources;
    Ok(vec![row! {
        limit_bytes: resources.memory_limit,
        used_bytes: resources.pool.reserved(),
        cache_bytes: resources.cached_bytes(),
        query_bytes: resources.admission.held(),
        queued_queries: resources.admission.queued(),
        spill_limit_bytes: resources.spill_space.limit,
        spill_bytes: resources.spill_space.used(),
    }])
}
