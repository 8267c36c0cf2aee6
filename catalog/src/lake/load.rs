//! Reads a snapshot back: the newest when the database opens, or one table of an old one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rusqlite::Connection;
use serde::de::DeserializeOwned;

use super::definitions::{JOB, RELATION, SCHEMA};
use super::{AUTHOR, Lake, Sql, VISIBLE};
use crate::sequence::Position;
use crate::snapshot::new_stamp;
use crate::{
    Catalog, DataFolder, Host, Job, Oid, Relation, RelationKind, Result, Rows, Schema, Snapshot,
    bail, error,
};

/// One entry in a database's history.
pub struct Commit {
    pub version: i64,
    /// In UTC, as ISO 8601 text.
    pub time: String,
    /// What was done, in DuckLake's words.
    pub changes: String,
}

pub(super) struct Reading<'a> {
    pub sql: &'a Connection,
    pub host: &'a dyn Host,
    pub data: &'a DataFolder,
    pub snapshot: i64,
}

impl Lake {
    /// Gives nothing if nothing was ever committed. Sets the catalog's counters and sequences.
    pub fn load(&self, catalog: &Catalog) -> Result<Option<Snapshot>> {
        let sql = self.writer.lock();
        let newest = sql.all(
            "SELECT snapshot_id, next_file_id, author, max(
                 next_catalog_id, (SELECT coalesce(max(object_id) + 1, 0) FROM firesteel_path_table))
             FROM ducklake_snapshot LEFT JOIN ducklake_snapshot_changes USING (snapshot_id)
             ORDER BY snapshot_id DESC LIMIT 1",
            [],
            |row| <(i64, i64, Option<String>, Oid)>::try_from(row),
        )?;
        let Some((snapshot, next_row, author, next_oid)) = newest.into_iter().next() else {
            return Ok(None);
        };
        if author.as_deref() != Some(AUTHOR) {
            bail!(
                DATA_CORRUPTED,
                "another program wrote snapshot {snapshot}; others may only read this catalog"
            );
        }
        catalog.next_oid.fetch_max(next_oid, Ordering::Relaxed);
        catalog.next_row.fetch_max(next_row as u64, Ordering::Relaxed);
        catalog.positions.0.lock().extend(sql.all(
            "SELECT * FROM firesteel_sequence",
            [],
            |row| Ok((row.get(0)?, Position { value: row.get(1)?, is_used: row.get(2)? })),
        )?);
        let reading = Reading { sql: &sql, host: catalog.host(), data: &self.data, snapshot };
        let mut loaded = Snapshot::default();
        for schema in reading.definitions::<Schema>(SCHEMA, None)? {
            loaded.schema_names.insert(schema.name.clone(), schema.oid);
            loaded.schemas.insert(schema.oid, schema);
        }
        for relation in reading.definitions(RELATION, None)? {
            let mut relation = reading.with_rows(relation)?;
            if let RelationKind::Table(table) = &mut relation.kind {
                table.rows.loaded = reading.loaded_files(relation.oid)?;
            }
            loaded.insert(relation);
        }
        let jobs = reading.definitions::<Job>(JOB, None)?;
        loaded.jobs.extend(jobs.into_iter().map(|job| (job.oid, Arc::new(job))));
        Ok(Some(loaded))
    }

    pub fn table_at(&self, host: &dyn Host, table: Oid, snapshot: i64) -> Result<Option<Relation>> {
        let mut connection = self.history.lock();
        let sql = connection.transaction()?;
        let exists = "SELECT 1 FROM ducklake_snapshot WHERE snapshot_id = ?1";
        if sql.one::<i64>(exists, [snapshot])?.is_none() {
            return Ok(None);
        }
        let reading = Reading { sql: &sql, host, data: &self.data, snapshot };
        let found = reading.definitions(RELATION, Some(table))?.pop();
        found.map(|relation| reading.with_rows(relation)).transpose()
    }

    pub fn commits(&self) -> Result<Vec<Commit>> {
        self.history.lock().all(
            "SELECT snapshot_id, snapshot_time, changes_made
             FROM ducklake_snapshot JOIN ducklake_snapshot_changes USING (snapshot_id) ORDER BY 1",
            [],
            |row| Ok(Commit { version: row.get(0)?, time: row.get(1)?, changes: row.get(2)? }),
        )
    }
}

impl Reading<'_> {
    fn definitions<T: DeserializeOwned>(&self, kind: &str, only: Option<Oid>) -> Result<Vec<T>> {
        let sql = format!(
            "SELECT definition FROM firesteel_object
             WHERE {VISIBLE} AND kind = ?2 AND object_id BETWEEN ?3 AND ?4"
        );
        let (first, last) = (only.unwrap_or(0), only.unwrap_or(Oid::MAX));
        let texts: Vec<String> =
            self.sql.all(&sql, (self.snapshot, kind, first, last), |row| row.get(0))?;
        let parse = |text: &String| {
            serde_json::from_str(text)
                .map_err(|cause| error!(DATA_CORRUPTED, "a stored {kind} is damaged: {cause}"))
        };
        texts.iter().map(parse).collect()
    }

    fn with_rows(&self, mut relation: Relation) -> Result<Relation> {
        relation.revision = new_stamp();
        if relation.table().is_none() {
            return Ok(relation);
        }
        let mut rows = Rows::default();
        self.files(&relation)?.into_iter().for_each(|file| rows.add_file(file));
        rows.inlined.extend(self.inlined(&relation)?);
        rows.restamp();
        if let RelationKind::Table(table) = &mut relation.kind {
            table.rows = rows;
        }
        Ok(relation)
    }
}
