//! Checks and names the keys that CREATE TABLE declares.

use firesteel_catalog::{Catalog, Column, Constraint, Result, Rule, bail, error};
use itertools::Itertools;

use crate::parse::DeclaredKey;
use crate::postgres::input::NAME_LENGTH;

/// The keys, with the columns of a primary one made NOT NULL.
pub fn resolve(
    declared: &[DeclaredKey],
    table: &str,
    columns: &mut [Column],
    catalog: &Catalog,
) -> Result<Vec<Constraint>> {
    if declared.iter().filter(|key| key.is_primary).count() > 1 {
        bail!(
            INVALID_TABLE_DEFINITION,
            "multiple primary keys for table \"{table}\" are not allowed"
        );
    }
    let mut keys = Vec::new();
    for key in declared {
        if let Some(name) = key.columns.iter().duplicates().next() {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in a key");
        }
        let mut positions = Vec::new();
        for name in &key.columns {
            let found = columns.iter_mut().find(|column| column.name == *name);
            let column = found.ok_or_else(|| {
                error!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist")
            })?;
            column.nullable &= !key.is_primary;
            positions.push(column.id);
        }
        let name = key.name.clone().unwrap_or_else(|| {
            let (stem, suffix) = match key.is_primary {
                true => (table.to_owned(), "_pkey"),
                false => (format!("{table}_{}", key.columns.join("_")), "_key"),
            };
            stem[..stem.floor_char_boundary(NAME_LENGTH - suffix.len())].to_owned() + suffix
        });
        keys.push(Constraint {
            oid: catalog.new_oids(2),
            name,
            is_enforced: true,
            rule: if key.is_primary { Rule::Primary(positions) } else { Rule::Unique(positions) },
        });
    }
    Ok(keys)
}
