//! Unique and foreign keys. Each is tested when a statement ends, and again at commit if another
//! transaction has changed its tables since.

use std::collections::HashSet;
use std::sync::Arc;

use firesteel_catalog::{
    ColumnId, Error, ForeignKey, Oid, Relation, Result, RowId, Snapshot, error,
};
use itertools::Itertools;

use super::KeyIndex;
use super::lookup::find;
use crate::engine::Shared;
use crate::postgres::context::Context;

/// Values that a transaction wrote, and the rule that they must go on obeying.
pub struct Obligation {
    pub table: Oid,
    pub constraint: String,
    pub rule: Rule,
    pub keys: Arc<KeyIndex>,
}

pub enum Rule {
    /// At most one row has each value in these columns.
    Unique(Vec<ColumnId>),
    /// If a row has one of the values, so does a row of the referenced table.
    Referenced { key: ForeignKey, was_removed: bool },
}

impl Obligation {
    /// Equal for two snapshots only if the rule holds in both or in neither.
    pub fn versions(&self, snapshot: &Snapshot) -> [Option<u64>; 2] {
        let other =
            if let Rule::Referenced { key, .. } = &self.rule { key.table } else { self.table };
        [self.table, other].map(|oid| Some(snapshot.relation(oid)?.table()?.rows.version()))
    }

    /// An entry of `keys` that breaks the rule in `snapshot`. A rule that is gone cannot be broken.
    pub fn violation(&self, engine: &Shared, snapshot: &Snapshot) -> Result<Option<u32>> {
        let Some(table) = snapshot.relation(self.table) else { return Ok(None) };
        let definition = &table.as_table()?.definition;
        match &self.rule {
            Rule::Unique(columns) if definition.unique_keys().any(|key| key.columns == columns) => {
                let found = find(engine, table, columns, &self.keys)?;
                Ok(found.into_iter().map(|(entry, _)| entry).duplicates().min())
            }
            Rule::Referenced { key, .. }
                if definition
                    .foreign_keys()
                    .any(|(_, own)| own.columns == key.columns && own.table == key.table) =>
            {
                Ok(orphans(engine, snapshot, table, key, &self.keys)?
                    .into_iter()
                    .map(|(entry, _)| entry)
                    .min())
            }
            _ => Ok(None),
        }
    }

    pub fn error(&self, entry: u32, snapshot: &Snapshot, context: &Context) -> Error {
        let name = |oid| snapshot.relation(oid).map_or("", |table| &table.name);
        let (constraint, table, shown) =
            (&self.constraint, name(self.table), self.keys.describe(entry, context));
        let error = match &self.rule { Rule::Unique(_) => duplicate(constraint, &shown),
            Rule::Referenced { key, was_removed: false } => error!(
                FOREIGN_KEY_VIOLATION,
                "insert or update on table \"{table}\" violates foreign key constraint \"{constraint}\""
            )
            .with_detail(format!("{shown} is not present in table \"{}\".", name(key.table))),
            Rule::Referenced { key, was_removed: true } => error!(
                FOREIGN_KEY_VIOLATION,
                "update or delete on table \"{}\" violates foreign key constraint \"{constraint}\" on table \"{table}\"",
                name(key.table)
            )
            .with_detail(format!("{shown} is still referenced from table \"{table}\".")),
};
        let source = match &self.rule {
            Rule::Referenced { key, was_removed: true } => key.table,
            _ => self.table,
        };
        match snapshot.relation(source) {
            Some(source) => discreet(error, source, context),
            None => error.without_detail(),
        }
    }
}

/// `error`, whose detail has values of `table`, as the current role may see it.
pub fn discreet(error: Error, table: &Relation, context: &Context) -> Error {
    if context.rights().may_read(table) { error } else { error.without_detail() }
}

pub fn duplicate(constraint: &str, shown: &str) -> Error {
    error!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{constraint}\"")
        .with_detail(format!("{shown} already exists."))
}

/// The rows of `table` that have one of `keys`, which the referenced table lacks.
pub fn orphans(
    engine: &Shared,
    snapshot: &Snapshot,
    table: &Relation,
    key: &ForeignKey,
    keys: &KeyIndex,
) -> Result<Vec<(u32, RowId)>> {
    let referenced = snapshot.relation(key.table);
    let referenced = referenced.ok_or_else(|| Error::internal("a referenced table is missing"))?;
    let present = find(engine, referenced, &key.referenced, keys)?;
    let present: HashSet<u32> = present.into_iter().map(|(entry, _)| entry).collect();
    if present.len() == keys.len() {
        return Ok(Vec::new());
    }
    let mut rows = find(engine, table, &key.columns, keys)?;
    rows.retain(|(entry, _)| !present.contains(entry));
    Ok(rows)
}
