//! The records of data files: their paths, partitions and bounds.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use imbl::ordmap::DiffItem;
use itertools::Itertools;

use super::commit::Writing;
use super::load::Reading;
use super::{Sql, VISIBLE};
use crate::{Bounds, DataFile, Part, Relation, Result, RowId, Rows};

impl Writing<'_> {
    /// Gives the rows and bytes gained.
    pub(super) fn files(
        &mut self,
        table: &Relation,
        before: &Rows,
        after: &Rows,
    ) -> Result<(i64, i64)> {
        let (mut rows, mut bytes) = (0, 0);
        for difference in before.files.diff(&after.files) {
            let (old, new) = match difference {
                DiffItem::Add(_, new) => (None, Some(new)),
                DiffItem::Update { old: (_, old), new: (_, new) } => (Some(old), Some(new)),
                DiffItem::Remove(_, old) => (Some(old), None),
            };
            for (part, sign) in [(old, -1), (new, 1)] {
                rows += part.map_or(0, |part| sign * part.count() as i64);
                bytes += part.map_or(0, |part| sign * part.source.bytes as i64);
            }
            match (old, new) {
                (Some(old), None) => self.end_file(table, &old.source)?,
                (Some(old), Some(new)) => {
                    self.delete(table, &new.source, &*new.deleted - &*old.deleted)?
                }
                (None, Some(new)) => {
                    self.begin_file(table, &new.source)?;
                    self.delete(table, &new.source, (*new.deleted).clone())?;
                }
                (None, None) => {}
            }
        }
        Ok((rows, bytes))
    }

    fn begin_file(&mut self, table: &Relation, file: &DataFile) -> Result<()> {
        let (id, layout) = (file.first_row as i64, &table.as_table()?.definition.layout);
        let partitioning = layout.is_partitioned(table).then_some(layout.oid);
        let (bytes, footer) = (file.bytes as i64, file.footer_bytes as i64);
        self.sql.run(
            "INSERT INTO ducklake_data_file
             VALUES (?1, ?2, ?3, NULL, ?1, ?4, 1, 'parquet', ?5, ?6, ?7, ?1, ?8, NULL, NULL, NULL)",
            (
                id,
                table.oid,
                self.snapshot,
                &file.handle.name,
                file.rows,
                bytes,
                footer,
                partitioning,
            ),
        )?;
        let bucket = layout.shared_bucket_column(table).map(|_| file.bucket.map(|n| n.to_string()));
        for (value, index) in file.partition.iter().chain(&bucket).zip(0..) {
            let sql = "INSERT INTO ducklake_file_partition_value VALUES (?1, ?2, ?3, ?4)";
            self.sql.run(sql, (id, table.oid, index, value))?;
        }
        for column in table.columns.iter() {
            let Some(Bounds { nulls, range }) = file.bounds.get(&column.id) else { continue };
            let range = self.catalog.host().spell(range, column.ty)?;
            let (min, max) = range.as_string_view().iter().next_tuple().unwrap_or_default();
            let (values, nulls) = (i64::from(file.rows) - *nulls as i64, *nulls as i64);
            self.sql.run(
                "INSERT INTO ducklake_file_column_stats
                 VALUES (?1, ?2, ?3, NULL, ?4, ?5, ?6, ?7, NULL, NULL)",
                (id, table.oid, column.id, values, nulls, min, max),
            )?;
        }
        self.new_files.push(file.handle.clone());
        self.note("inserted_into_table", table.oid);
        Ok(())
    }

    fn end_file(&mut self, table: &Relation, file: &DataFile) -> Result<()> {
        self.note("deleted_from_table", table.oid);
        let sql = "UPDATE ducklake_data_file SET end_snapshot = ?2 WHERE data_file_id = ?1";
        self.sql.run(sql, (file.first_row as i64, self.snapshot))?;
        self.end_delete_file(file).map(drop)
    }
}

impl Reading<'_> {
    pub(super) fn files(&self, table: &Relation) -> Result<Vec<Part<DataFile>>> {
        let definition = &table.as_table()?.definition;
        let records = self.sql.all(
            &format!(
                "SELECT data_file_id, path, record_count, file_size_bytes, footer_size
                 FROM ducklake_data_file WHERE {VISIBLE} AND table_id = ?2"
            ),
            (self.snapshot, table.oid),
            |row| <(i64, String, u32, i64, i64)>::try_from(row),
        )?;
        let mut inlined_deletes = self.inlined_deletes(table.oid)?;
        let read = |(id, path, rows, bytes, footer): (i64, String, u32, i64, i64)| {
            let mut partition = self.sql.all(
                "SELECT partition_value FROM ducklake_file_partition_value
                 WHERE data_file_id = ?1 ORDER BY partition_key_index",
                [id],
                |row| row.get(0),
            )?;
            partition.truncate(definition.layout.partition_by.len());
            let folder = path.rsplit('/').nth(1).filter(|_| definition.layout.buckets.is_some());
            let file = DataFile {
                first_row: id as RowId,
                rows,
                bytes: bytes as u64,
                footer_bytes: footer as u64,
                partition,
                bucket: folder.and_then(|name| name.strip_prefix("bucket=")?.parse().ok()),
                bounds: self.bounds(table, id)?,
                handle: self.data.handle(&definition.folder, path, true),
            };
            let deleted = self.deleted_by_file(&definition.folder, id)?
                | inlined_deletes.remove(&id).unwrap_or_default();
            Ok(Part { source: Arc::new(file), deleted: Arc::new(deleted) })
        };
        records.into_iter().map(read).collect()
    }

    fn bounds(&self, table: &Relation, file: i64) -> Result<BTreeMap<u32, Bounds>> {
        let records = self.sql.all(
            "SELECT column_id, null_count, min_value, max_value FROM ducklake_file_column_stats
             WHERE data_file_id = ?1",
            [file],
            |row| <(u32, i64, Option<String>, Option<String>)>::try_from(row),
        )?;
        let mut bounds = BTreeMap::new();
        for (id, nulls, min, max) in records {
            // The column may have been dropped since.
            let Ok(position) = table.position(id) else { continue };
            let texts: ArrayRef = Arc::new(StringViewArray::from(vec![min, max]));
            let range = self.host.parse(&texts, table.columns[position].ty.unlimited())?;
            bounds.insert(id, Bounds { nulls: nulls as u64, range });
        }
        Ok(bounds)
    }
}
