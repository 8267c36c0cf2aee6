//! Writes the difference between two snapshots, as one SQLite transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use itertools::Itertools;
use rusqlite::{Connection, TransactionBehavior};

use super::{AUTHOR, Lake, Sql};
use crate::{
    Catalog, DataFolder, FileHandle, Oid, Relation, Result, Rows, Schema, Snapshot, Table,
};

/// One commit on its way into the file.
pub(super) struct Writing<'a> {
    pub sql: &'a Connection,
    pub catalog: &'a Catalog,
    pub data: &'a DataFolder,
    /// The number of the snapshot that this makes.
    pub snapshot: i64,
    /// What the schema version becomes if a definition changes.
    pub new_schema_version: i64,
    pub changes_definitions: bool,
    /// What was done, in DuckLake's words.
    pub summary: Vec<String>,
    pub new_files: Vec<Arc<FileHandle>>,
}

fn stored_schema(snapshot: &Snapshot, oid: Oid) -> Option<&Schema> {
    snapshot.schema(oid).filter(|schema| !schema.is_temporary() && !schema.is_built_in())
}

fn stored_relation(snapshot: &Snapshot, oid: Oid) -> Option<&Relation> {
    let relation = snapshot.relation(oid)?;
    stored_schema(snapshot, relation.schema)
        .filter(|_| !relation.is_transient())
        .map(|_| &**relation)
}

impl Lake {
    pub fn commit(
        &self,
        catalog: &Catalog,
        before: &Snapshot,
        after: &Snapshot,
        subjects: &BTreeSet<Oid>,
        advanced: &[Oid],
    ) -> Result<()> {
        let is_stored = |&oid: &Oid| {
            [before, after].iter().any(|snapshot| {
                stored_relation(snapshot, oid).is_some()
                    || stored_schema(snapshot, oid).is_some()
                    || snapshot.job(oid).is_some()
            })
        };
        let subjects = subjects.iter().copied().filter(is_stored).collect_vec();
        let sequences = advanced.iter().filter_map(|&oid| stored_relation(after, oid)?.sequence());
        let sequences = sequences.collect_vec();
        if subjects.is_empty() && sequences.is_empty() {
            return Ok(());
        }
        let mut connection = self.writer.lock();
        let sql = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for sequence in sequences {
            let position = catalog.positions.get(sequence);
            sql.run(
                "INSERT OR REPLACE INTO firesteel_sequence VALUES (?1, ?2, ?3)",
                (sequence.run, position.value, position.is_used),
            )?;
        }
        if !subjects.is_empty() {
            let mut writing = Writing::new(&sql, catalog, &self.data)?;
            writing.differences(before, after, &subjects)?;
            writing.record_snapshot()?;
            // A commit that reports an error may still have reached the disk.
            writing.new_files.iter().for_each(|file| file.keep());
        }
        Ok(sql.commit()?)
    }
}

impl<'a> Writing<'a> {
    fn new(sql: &'a Connection, catalog: &'a Catalog, data: &'a DataFolder) -> Result<Self> {
        let last = sql.all(
            "SELECT snapshot_id, schema_version FROM ducklake_snapshot
             ORDER BY snapshot_id DESC LIMIT 1",
            [],
            |row| <(i64, i64)>::try_from(row),
        )?;
        let (snapshot, schema_version) = last.first().copied().unwrap_or((-1, -1));
        Ok(Self {
            sql,
            catalog,
            data,
            snapshot: snapshot + 1,
            new_schema_version: schema_version + 1,
            changes_definitions: false,
            summary: Vec::new(),
            new_files: Vec::new(),
        })
    }

    fn differences(&mut self, before: &Snapshot, after: &Snapshot, subjects: &[Oid]) -> Result<()> {
        let schemas = |&oid: &Oid| [before, after].map(|snapshot| stored_schema(snapshot, oid));
        let relations = |&oid: &Oid| [before, after].map(|snapshot| stored_relation(snapshot, oid));
        let is_redefined = |pair: &[Option<&Relation>; 2]| match pair {
            [Some(old), Some(new)] => !old.has_definition_of(new),
            _ => true,
        };
        // Every old name goes first, as a new one may be the same.
        for [old, new] in subjects.iter().map(schemas) {
            old.map_or(Ok(()), |old| self.end_schema(old, new.is_none()))?;
        }
        for [old, new] in subjects.iter().map(relations).filter(is_redefined) {
            old.map_or(Ok(()), |old| self.end_relation(old, new))?;
        }
        for [_, new] in subjects.iter().map(schemas) {
            new.map_or(Ok(()), |new| self.begin_schema(new))?;
        }
        for pair @ [old, new] in subjects.iter().map(relations) {
            if let Some(new) = new.filter(|_| is_redefined(&pair)) {
                self.begin_relation(old, new, after)?;
            }
            self.contents(old, new, is_redefined(&pair))?;
        }
        let mut jobs = subjects.iter().filter(|&&oid| before.job(oid).or(after.job(oid)).is_some());
        jobs.try_for_each(|&oid| self.job(oid, after.job(oid).map(AsRef::as_ref)))
    }

    fn contents(
        &mut self,
        old: Option<&Relation>,
        new: Option<&Relation>,
        is_redefined: bool,
    ) -> Result<()> {
        let Some(relation) = [new, old].into_iter().flatten().find(|own| own.table().is_some())
        else {
            return Ok(());
        };
        let none = Rows::default();
        let [before, after] = [old, new].map(|relation| {
            relation.and_then(Relation::table).map_or(&none, |Table { rows, .. }| rows)
        });
        self.loaded_files(relation.oid, &before.loaded, &after.loaded)?;
        let (file_rows, bytes) = self.files(relation, before, after)?;
        // Inlined rows move to the new definition's table, so that one table has all that are live.
        self.inlined(relation, if is_redefined { &none } else { before }, after)?;
        let rows = file_rows + after.inlined_count() as i64 - before.inlined_count() as i64;
        self.sql.run(
            "INSERT INTO ducklake_table_stats VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET
                 record_count = record_count + ?2, next_row_id = ?3,
                 file_size_bytes = file_size_bytes + ?4",
            (relation.oid, rows, self.next_row(), bytes),
        )?;
        Ok(())
    }

    fn next_row(&self) -> i64 {
        self.catalog.next_row.load(Ordering::Relaxed) as i64
    }

    pub fn note(&mut self, kind: &str, subject: impl std::fmt::Display) {
        let entry = format!("{kind}:{subject}");
        if self.summary.last() != Some(&entry) {
            self.summary.push(entry);
        }
    }

    fn record_snapshot(&self) -> Result<()> {
        let schema_version = self.new_schema_version - i64::from(!self.changes_definitions);
        let next_oid = self.catalog.next_oid.load(Ordering::Relaxed);
        self.sql.run(
            "INSERT INTO ducklake_snapshot
             VALUES (?1, strftime('%Y-%m-%d %H:%M:%f+00', 'now'), ?2, ?3, ?4)",
            (self.snapshot, schema_version, next_oid, self.next_row()),
        )?;
        self.sql.run(
            "INSERT INTO ducklake_snapshot_changes VALUES (?1, ?2, ?3, NULL, NULL)",
            (self.snapshot, self.summary.iter().unique().join(","), AUTHOR),
        )?;
        Ok(())
    }
}
