//! Writes definitions. A changed one is ended whole, and begun again.

use serde::Serialize;

use super::commit::Writing;
use super::naming::{StoredType, quoted, stored_names};
use super::{Sql, new_uuid};
use crate::{
    Base, Column, ColumnId, Error, Job, Layout, Oid, Relation, Result, Schema, Snapshot, Type,
};

pub(super) const SCHEMA: &str = "schema";
pub(super) const JOB: &str = "job";
pub(super) const RELATION: &str = "relation";

/// Each table with records that a definition begins and ends, and its column of their owner.
pub(super) const VERSIONED: [(&str, &str); 6] = [
    ("firesteel_object", "object_id"),
    ("ducklake_tag", "object_id"),
    ("ducklake_table", "table_id"),
    ("ducklake_column", "table_id"),
    ("ducklake_column_tag", "table_id"),
    ("ducklake_sort_info", "table_id"),
];

impl Layout {
    /// Our buckets are DuckLake's only on one column, of a type that both hash alike.
    pub(super) fn shared_bucket_column(&self, table: &Relation) -> Option<(ColumnId, u32)> {
        let buckets = self.buckets.as_ref()?;
        let &[id] = &buckets.columns[..] else { return None };
        let ty = table.columns[table.position(id).ok()?].ty;
        (ty.is_integer() || ty.is(Base::Text) || ty.is(Base::Varchar))
            .then_some((id, buckets.count))
    }

    pub(super) fn is_partitioned(&self, table: &Relation) -> bool {
        !self.partition_by.is_empty() || self.shared_bucket_column(table).is_some()
    }
}

fn layout_oid(relation: Option<&Relation>) -> Option<Oid> {
    Some(relation?.table()?.definition.layout.oid)
}

impl Writing<'_> {
    fn end(&mut self, (table, owner): (&str, &str), oid: Oid) -> Result<()> {
        self.changes_definitions = true;
        let sql = format!(
            "UPDATE {table} SET end_snapshot = ?2 WHERE {owner} = ?1 AND end_snapshot IS NULL"
        );
        self.sql.run(&sql, (oid, self.snapshot)).map(drop)
    }

    fn begin(&mut self, oid: Oid, kind: &str, definition: &impl Serialize) -> Result<()> {
        self.changes_definitions = true;
        let json = serde_json::to_string(definition).map_err(Error::internal)?;
        let sql = "INSERT INTO firesteel_object VALUES (?1, ?2, NULL, ?3, ?4)";
        self.sql.run(sql, (oid, self.snapshot, kind, json)).map(drop)
    }

    /// `name`, with the OID added for as long as `is_taken`, a query of the name, gives a row.
    fn unused_name(&self, name: &str, oid: Oid, is_taken: &str, scope: Oid) -> Result<String> {
        let mut name = name.to_owned();
        while self.sql.one::<i64>(is_taken, (&name, scope))?.is_some() {
            name = format!("{name}_{oid}");
        }
        Ok(name)
    }

    pub(super) fn job(&mut self, oid: Oid, new: Option<&Job>) -> Result<()> {
        self.end(VERSIONED[0], oid)?;
        match new {
            Some(job) => self.begin(oid, JOB, job),
            None => {
                self.sql.run("DELETE FROM firesteel_job_run WHERE job_id = ?1", [oid]).map(drop)
            }
        }
    }

    pub(super) fn end_schema(&mut self, schema: &Schema, is_dropped: bool) -> Result<()> {
        if is_dropped {
            self.note("dropped_schema", schema.oid);
        }
        self.end(VERSIONED[0], schema.oid)?;
        self.end(("ducklake_schema", "schema_id"), schema.oid)
    }

    pub(super) fn begin_schema(&mut self, schema: &Schema) -> Result<()> {
        let is_taken = "SELECT 1 FROM ducklake_schema
            WHERE lower(schema_name) = lower(?1) AND schema_id <> ?2 AND end_snapshot IS NULL";
        let name = self.unused_name(&schema.name, schema.oid, is_taken, schema.oid)?;
        // DuckLake has one record for a schema, so a new name holds for old snapshots too.
        self.sql.run(
            "INSERT INTO ducklake_schema VALUES (?1, ?2, ?3, NULL, ?4, '', 1)
             ON CONFLICT DO UPDATE SET schema_name = ?4, end_snapshot = NULL",
            (schema.oid, new_uuid(), self.snapshot, &name),
        )?;
        self.note("created_schema", quoted(&name));
        self.begin(schema.oid, SCHEMA, schema)
    }

    pub(super) fn end_relation(&mut self, old: &Relation, new: Option<&Relation>) -> Result<()> {
        VERSIONED.into_iter().try_for_each(|records| self.end(records, old.oid))?;
        if old.table().is_none() {
            return Ok(());
        }
        if layout_oid(Some(old)) != layout_oid(new) {
            self.end(("ducklake_partition_info", "table_id"), old.oid)?;
        }
        self.note(if new.is_some() { "altered_table" } else { "dropped_table" }, old.oid);
        self.end_all_inlined(old.oid)
    }

    /// Only tables are described to other readers: DuckDB would run a view's SQL as its own.
    pub(super) fn begin_relation(
        &mut self,
        old: Option<&Relation>,
        new: &Relation,
        snapshot: &Snapshot,
    ) -> Result<()> {
        self.begin(new.oid, RELATION, new)?;
        let Some(table) = new.table() else { return Ok(()) };
        let is_taken = "SELECT 1 FROM ducklake_table
            WHERE lower(table_name) = lower(?1) AND schema_id = ?2 AND end_snapshot IS NULL";
        let name = self.unused_name(&new.name, new.oid, is_taken, new.schema)?;
        let uuid = "SELECT table_uuid FROM ducklake_table WHERE table_id = ?1 LIMIT 1";
        let uuid = self.sql.one(uuid, [new.oid])?.unwrap_or_else(new_uuid);
        let folder = format!("{}/", table.definition.folder);
        self.sql.run(
            "INSERT INTO ducklake_table VALUES (?1, ?2, ?3, NULL, ?4, ?5, ?6, 1)",
            (new.oid, uuid, self.snapshot, new.schema, &name, folder),
        )?;
        self.sql.run(
            "INSERT INTO ducklake_schema_versions VALUES (?1, ?2, ?3)",
            (self.snapshot, self.new_schema_version, new.oid),
        )?;
        if let Some(comment) = &new.comment {
            let sql = "INSERT INTO ducklake_tag VALUES (?1, ?2, NULL, 'comment', ?3)";
            self.sql.run(sql, (new.oid, self.snapshot, comment))?;
        }
        if let Some(schema) = snapshot.schema(new.schema).filter(|_| old.is_none()) {
            self.note("created_table", format_args!("{}.{}", quoted(&schema.name), quoted(&name)));
        }
        let names = stored_names(&new.columns);
        let mut order = 0;
        for (column, name) in new.columns.iter().zip(&names) {
            self.column(
                new.oid,
                &Column { name: name.clone(), ..column.clone() },
                None,
                &mut order,
            )?;
        }
        if layout_oid(old) != layout_oid(Some(new)) {
            self.partitioning(new, &table.definition.layout)?;
        }
        self.sort_order(new, &table.definition.layout, &names)
    }

    /// Writes a column and then its parts, whose IDs follow its own.
    fn column(
        &self,
        table: Oid,
        column: &Column,
        parent: Option<ColumnId>,
        order: &mut i64,
    ) -> Result<()> {
        let (Column { id, name, ty, initial, nullable, .. }, stored) =
            (column, StoredType::of(column.ty));
        let (type_name, parts): (_, &[(&str, Type)]) = match stored {
            // DuckDB would read an inlined list of JSON as one JSON value, which has no NULLs.
            StoredType::Plain("json") if ty.is_array => {
                ("list".to_owned(), &[("element", Type::TEXT)])
            }
            _ if ty.is_array => ("list".to_owned(), &[("element", ty.element())]),
            StoredType::IntervalStruct => (stored.name(), &StoredType::INTERVAL_FIELDS),
            _ => (stored.name(), &[]),
        };
        *order += 1;
        self.sql.run(
            "INSERT INTO ducklake_column
             VALUES (?1, ?2, NULL, ?3, ?4, ?5, ?6, ?7, 'NULL', ?8, ?9, 'literal', 'duckdb')",
            (id, self.snapshot, table, *order, name, type_name, initial, nullable, parent),
        )?;
        if let Some(comment) = &column.comment {
            let sql = "INSERT INTO ducklake_column_tag VALUES (?1, ?2, ?3, NULL, 'comment', ?4)";
            self.sql.run(sql, (table, id, self.snapshot, comment))?;
        }
        parts.iter().zip(id + 1..).try_for_each(|(&(name, ty), part)| {
            self.column(table, &Column { id: part, ..Column::new(name, ty) }, Some(*id), order)
        })
    }

    fn partitioning(&self, table: &Relation, layout: &Layout) -> Result<()> {
        if !layout.is_partitioned(table) {
            return Ok(());
        }
        let sql = "INSERT INTO ducklake_partition_info VALUES (?1, ?2, ?3, NULL)";
        self.sql.run(sql, (layout.oid, table.oid, self.snapshot))?;
        let by_value = layout.partition_by.iter().map(|&id| (id, "identity".to_owned()));
        let by_hash =
            layout.shared_bucket_column(table).map(|(id, count)| (id, format!("bucket({count})")));
        for ((id, transform), index) in by_value.chain(by_hash).zip(0..) {
            let sql = "INSERT INTO ducklake_partition_column VALUES (?1, ?2, ?3, ?4, ?5)";
            self.sql.run(sql, (layout.oid, table.oid, index, id, transform))?;
        }
        Ok(())
    }

    fn sort_order(&self, table: &Relation, layout: &Layout, names: &[String]) -> Result<()> {
        if layout.sort_by.is_empty() {
            return Ok(());
        }
        let id = self.catalog.new_oid();
        let sql = "INSERT INTO ducklake_sort_info VALUES (?1, ?2, ?3, NULL)";
        self.sql.run(sql, (id, table.oid, self.snapshot))?;
        for (key, index) in layout.sort_by.iter().zip(0..) {
            let (direction, nulls) =
                if key.is_descending { ("DESC", "NULLS_FIRST") } else { ("ASC", "NULLS_LAST") };
            self.sql.run(
                "INSERT INTO ducklake_sort_expression VALUES (?1, ?2, ?3, ?4, 'duckdb', ?5, ?6)",
                (
                    id,
                    table.oid,
                    index,
                    quoted(&names[table.position(key.column)?]),
                    direction,
                    nulls,
                ),
            )?;
        }
        Ok(())
    }
}
