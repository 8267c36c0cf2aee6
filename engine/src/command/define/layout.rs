//! Checks a table's partitions, buckets and sort order.

use firesteel_catalog::{
    Buckets, ColumnId, Error, Layout, Oid, Result, SortKey, StoredType, Type, bail,
};
use itertools::Itertools;

use super::constraint::is_comparable;
use super::draft::{Draft, ids};
use crate::parse::DeclaredLayout;
use crate::storage::output::can_bucket;

const MAX_BUCKETS: u32 = 10_000;

fn columns(
    draft: &Draft,
    names: &[String],
    clause: &str,
    allows: fn(Type) -> bool,
) -> Result<Vec<ColumnId>> {
    if let Some(name) = names.iter().duplicates().next() {
        bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {clause}");
    }
    let columns = draft.named(names)?;
    match columns.iter().find(|column| !allows(column.ty)) {
        Some(column) => Err(Error::unsupported(format_args!(
            "{clause} a column of type {}",
            column.ty.sql_name()
        ))),
        None => Ok(ids(&columns)),
    }
}

pub fn resolve(declared: &DeclaredLayout, draft: &Draft, oid: Oid) -> Result<Layout> {
    let partition_by =
        columns(draft, &declared.partition_by, "PARTITIONED BY", StoredType::has_bounds)?;
    let mut buckets = None;
    if let Some((names, count)) = &declared.buckets {
        let Ok(count @ 1..=MAX_BUCKETS) = u32::try_from(*count) else {
            bail!(INVALID_PARAMETER_VALUE, "the number of buckets must be from 1 to {MAX_BUCKETS}");
        };
        if let Some(name) = names.iter().find(|name| declared.partition_by.contains(name)) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "partition column \"{name}\" cannot choose buckets too"
            );
        }
        buckets =
            Some(Buckets { columns: columns(draft, names, "CLUSTERED BY", can_bucket)?, count });
    }
    let (names, directions): (Vec<_>, Vec<_>) = declared.sort_by.iter().cloned().unzip();
    let sorted = columns(draft, &names, "SORTED BY", is_comparable)?.into_iter().zip(directions);
    let sort_by = sorted.map(|(column, is_descending)| SortKey { column, is_descending }).collect();
    Ok(Layout { oid, partition_by, buckets, sort_by })
}
