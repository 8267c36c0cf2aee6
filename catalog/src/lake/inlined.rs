//! Rows that are kept in the catalog itself: a SQLite table for each definition of their table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringViewArray};
use arrow::compute::filter_record_batch;
use itertools::Itertools;
use rusqlite::types::{Value, ValueRef};

use super::commit::Writing;
use super::load::Reading;
use super::naming::{quoted, stored_names};
use super::{Sql, VISIBLE};
use crate::{Base, Column, Inlined, Oid, Part, Relation, Result, RowId, RowIds, Rows, Type};

const BATCH_ROWS: usize = 2048;

/// Values are bound as text, which SQLite turns into integers where the column asks for them.
fn sqlite_type(ty: Type) -> &'static str {
    match ty.base {
        Base::Bytea if !ty.is_array => "BLOB",
        _ if ty.is_integer() || ty.is_oid() || ty.is(Base::Bool) => "BIGINT",
        _ => "VARCHAR",
    }
}

fn table_name(table: Oid, schema_version: i64) -> String {
    format!("ducklake_inlined_data_{table}_{schema_version}")
}

/// The SQLite table for the definition that `table` had at `snapshot`, and whether it exists.
fn find(sql: &rusqlite::Connection, table: Oid, snapshot: i64) -> Result<(i64, bool)> {
    let found = sql.all(
        "SELECT schema_version, EXISTS (
             SELECT 1 FROM ducklake_inlined_data_tables AS own
             WHERE own.table_id = ?1 AND own.schema_version = versions.schema_version)
         FROM ducklake_schema_versions AS versions WHERE table_id = ?1 AND begin_snapshot <= ?2
         ORDER BY schema_version DESC LIMIT 1",
        (table, snapshot),
        |row| row.try_into(),
    )?;
    Ok(found.first().copied().unwrap_or_default())
}

/// The batches of `own` that `other` does not have in the same state.
fn differing<'a>(own: &'a Rows, other: &Rows) -> Vec<&'a Part<Inlined>> {
    own.inlined.iter().filter(|part| !other.inlined.contains(part)).collect()
}

impl Writing<'_> {
    pub(super) fn inlined(&mut self, table: &Relation, before: &Rows, after: &Rows) -> Result<()> {
        let (old, new) = (differing(before, after), differing(after, before));
        let [old_ids, new_ids] =
            [&old, &new].map(|parts| parts.iter().flat_map(|part| part.ids()).collect::<RowIds>());
        let (ended, begun) = (&old_ids - &new_ids, &new_ids - &old_ids);
        if ended.is_empty() && begun.is_empty() {
            return Ok(());
        }
        let name = self.inlined_table(table)?;
        if !ended.is_empty() {
            let sql = format!("UPDATE {name} SET end_snapshot = ?2 WHERE row_id = ?1");
            let mut end = self.sql.prepare_cached(&sql)?;
            ended.iter().try_for_each(|id| end.execute((id as i64, self.snapshot)).map(drop))?;
            self.note("inlined_delete", table.oid);
        }
        for Inlined { ids, batch, .. } in new.iter().map(|part| part.source.as_ref()) {
            let is_new = ids.iter().map(|&id| begun.contains(id)).collect_vec();
            let ids = ids.iter().zip(&is_new).filter(|(_, is_new)| **is_new).map(|(&id, _)| id);
            let ids = ids.collect_vec();
            if !ids.is_empty() {
                self.insert(&name, table, &ids, &filter_record_batch(batch, &is_new.into())?)?;
                self.note("inlined_insert", table.oid);
            }
        }
        Ok(())
    }

    /// Makes it on first use.
    fn inlined_table(&mut self, table: &Relation) -> Result<String> {
        let (version, exists) = find(self.sql, table.oid, self.snapshot)?;
        let name = table_name(table.oid, version);
        if !exists {
            // An attached DuckDB looks for such tables only when the schema version changes.
            self.changes_definitions = true;
            let declare = |(name, column): (&String, &Column)| {
                format!("{} {}", quoted(name), sqlite_type(column.ty))
            };
            let names = stored_names(&table.columns);
            self.sql.execute_batch(&format!(
                "CREATE TABLE {name} (
                     row_id INTEGER PRIMARY KEY, begin_snapshot BIGINT, end_snapshot BIGINT, {})",
                names.iter().zip(table.columns.iter()).map(declare).join(", ")
            ))?;
            let sql = "INSERT INTO ducklake_inlined_data_tables VALUES (?1, ?2, ?3)";
            self.sql.run(sql, (table.oid, &name, version))?;
        }
        Ok(name)
    }

    fn insert(
        &self,
        name: &str,
        table: &Relation,
        ids: &[RowId],
        batch: &RecordBatch,
    ) -> Result<()> {
        let spell = |(values, column): (&ArrayRef, &Column)| match column.ty.is(Base::Bytea) {
            true => Ok(values.clone()),
            false => self.catalog.host().spell(values, column.ty),
        };
        let columns: Vec<ArrayRef> =
            batch.columns().iter().zip(table.columns.iter()).map(spell).try_collect()?;
        let sql = format!("INSERT INTO {name} VALUES (?, ?, NULL{})", ", ?".repeat(columns.len()));
        let mut insert = self.sql.prepare_cached(&sql)?;
        for (row, &id) in ids.iter().enumerate() {
            let values = columns.iter().map(|column| match column.as_binary_view_opt() {
                _ if column.is_null(row) => ValueRef::Null,
                Some(bytes) => ValueRef::Blob(bytes.value(row)),
                None => column.as_string_view().value(row).into(),
            });
            let all = [id as i64, self.snapshot].map(ValueRef::Integer).into_iter().chain(values);
            insert.execute(rusqlite::params_from_iter(all))?;
        }
        Ok(())
    }

    pub(super) fn end_all_inlined(&self, table: Oid) -> Result<()> {
        if let (version, true) = find(self.sql, table, self.snapshot)? {
            let name = table_name(table, version);
            let sql = format!("UPDATE {name} SET end_snapshot = ?1 WHERE end_snapshot IS NULL");
            self.sql.execute(&sql, [self.snapshot])?;
        }
        Ok(())
    }
}

impl Reading<'_> {
    pub(super) fn inlined(&self, table: &Relation) -> Result<Vec<Part<Inlined>>> {
        let (version, true) = find(self.sql, table.oid, self.snapshot)? else {
            return Ok(Vec::new());
        };
        let name = table_name(table.oid, version);
        let sql = format!("SELECT * FROM {name} WHERE {VISIBLE} ORDER BY row_id");
        let records = self.sql.all(&sql, [self.snapshot], |row| {
            let values = (0..table.columns.len()).map(|position| row.get::<_, Value>(position + 3));
            Ok((row.get::<_, i64>(0)? as RowId, values.try_collect()?))
        })?;
        let read = |records: &[(RowId, Vec<Value>)]| {
            let values = |(position, column): (usize, &Column)| {
                self.column(records.iter().map(|(_, values)| &values[position]), column.ty)
            };
            let columns = table.columns.iter().enumerate().map(values).try_collect()?;
            let batch = RecordBatch::try_new(Column::arrow_schema(&table.columns), columns)?;
            Ok(Inlined::new(records.iter().map(|(id, _)| *id).collect(), batch, self.host)?.into())
        };
        records.chunks(BATCH_ROWS).map(read).collect()
    }

    fn column<'v>(&self, values: impl Iterator<Item = &'v Value>, ty: Type) -> Result<ArrayRef> {
        if ty.is(Base::Bytea) {
            let bytes = values.map(|value| ValueRef::from(value).as_blob().ok());
            return Ok(Arc::new(bytes.collect::<BinaryViewArray>()));
        }
        let text = |value: &Value| match value {
            Value::Integer(number) => Some(number.to_string()),
            Value::Text(text) => Some(text.clone()),
            _ => None,
        };
        self.host.parse(&(Arc::new(values.map(text).collect::<StringViewArray>()) as ArrayRef), ty)
    }
}
