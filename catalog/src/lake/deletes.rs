//! The rows that were deleted from data files: a few in the catalog, or many in a Parquet file.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY, ProjectionMask};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;
use roaring::RoaringBitmap;

use super::commit::Writing;
use super::load::Reading;
use super::{Sql, VISIBLE};
use crate::{DataFile, Error, FileHandle, Location, Oid, Relation, Result, error};

/// A commit that deletes more rows than this from one file writes a delete file.
const MAX_INLINED: u64 = 1000;
const BATCH_ROWS: usize = 8192;

pub(super) fn inlined_deletes_table(table: Oid) -> String {
    format!("ducklake_inlined_delete_{table}")
}

impl Writing<'_> {
    pub(super) fn delete(
        &mut self,
        table: &Relation,
        file: &DataFile,
        mut positions: RoaringBitmap,
    ) -> Result<()> {
        if positions.len() <= MAX_INLINED {
            return self.inline_deletes(table.oid, file, &positions);
        }
        // A data file has one delete file at a time.
        let folder = &table.as_table()?.definition.folder;
        if let Some((name, bytes)) = self.end_delete_file(file)? {
            positions |= read_positions(&self.data.handle(folder, name, true), bytes)?;
        }
        let handle = self.data.new_file(folder, "")?;
        let (bytes, footer) = write_positions(&handle.draft(), &file.handle.location, &positions)
            .and_then(|written| handle.finish(&written))
            .map_err(|cause| handle.error(cause))?;
        let [id, file, count, bytes, footer] =
            [self.catalog.new_row_ids(1), file.first_row, positions.len(), bytes, footer]
                .map(|number| number as i64);
        self.sql.run(
            "INSERT INTO ducklake_delete_file
             VALUES (?1, ?2, ?3, NULL, ?4, ?5, 1, 'parquet', ?6, ?7, ?8, NULL, NULL)",
            (id, table.oid, self.snapshot, file, &handle.name, count, bytes, footer),
        )?;
        self.new_files.push(handle);
        self.note("deleted_from_table", table.oid);
        Ok(())
    }

    fn inline_deletes(
        &mut self,
        table: Oid,
        file: &DataFile,
        positions: &RoaringBitmap,
    ) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let name = inlined_deletes_table(table);
        let columns = "file_id BIGINT, row_id BIGINT, begin_snapshot BIGINT";
        self.sql.run(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns})"), [])?;
        let mut insert =
            self.sql.prepare_cached(&format!("INSERT INTO {name} VALUES (?1, ?2, ?3)"))?;
        for position in positions {
            insert.execute((file.first_row as i64, position, self.snapshot))?;
        }
        self.note("inlined_delete", table);
        Ok(())
    }

    /// Gives its path and size, if there was one.
    pub(super) fn end_delete_file(&self, file: &DataFile) -> Result<Option<(String, i64)>> {
        let mut ended = self.sql.all(
            "UPDATE ducklake_delete_file SET end_snapshot = ?2
             WHERE data_file_id = ?1 AND end_snapshot IS NULL RETURNING path, file_size_bytes",
            (file.first_row as i64, self.snapshot),
            |row| row.try_into(),
        )?;
        Ok(ended.pop())
    }
}

impl Reading<'_> {
    /// By data file.
    pub(super) fn inlined_deletes(&self, table: Oid) -> Result<HashMap<i64, RoaringBitmap>> {
        let (name, mut found) = (inlined_deletes_table(table), HashMap::<_, RoaringBitmap>::new());
        if self.sql.has_table(&name)? {
            let sql = format!("SELECT file_id, row_id FROM {name} WHERE begin_snapshot <= ?1");
            self.sql.all(&sql, [self.snapshot], |row| {
                found.entry(row.get(0)?).or_default().insert(row.get(1)?);
                Ok(())
            })?;
        }
        Ok(found)
    }

    pub(super) fn deleted_by_file(&self, folder: &str, file: i64) -> Result<RoaringBitmap> {
        let sql = format!(
            "SELECT path, file_size_bytes FROM ducklake_delete_file
             WHERE {VISIBLE} AND data_file_id = ?2"
        );
        match self.sql.all(&sql, (self.snapshot, file), |row| row.try_into())?.pop() {
            Some((name, bytes)) => read_positions(&self.data.handle(folder, name, true), bytes),
            None => Ok(RoaringBitmap::new()),
        }
    }
}

fn write_positions(path: &Path, data_file: &Location, positions: &RoaringBitmap) -> Result<File> {
    // The names and IDs are those of Iceberg's position deletes, which DuckLake uses.
    let field = |name, ty, id: i32| {
        Field::new(name, ty, false)
            .with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
    };
    let schema = Arc::new(Schema::new(vec![
        field("file_path", DataType::Utf8View, i32::MAX - 1),
        field("pos", DataType::Int64, i32::MAX - 2),
    ]));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_column_dictionary_enabled("pos".into(), false)
        .set_column_encoding("pos".into(), Encoding::DELTA_BINARY_PACKED);
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
    let mut writer = ArrowWriter::try_new_with_options(&file, schema.clone(), options)?;
    let name = StringViewArray::from(vec![data_file.to_string()]);
    for chunk in &positions.iter().chunks(BATCH_ROWS) {
        let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(chunk.map(i64::from)));
        let names = take(&name, &UInt32Array::from_value(0, positions.len()), None)?;
        writer.write(&RecordBatch::try_new(schema.clone(), vec![names, positions])?)?;
    }
    // `into_inner` would turn a full disk into mere text.
    writer.close()?;
    Ok(file)
}

fn read_positions(file: &FileHandle, bytes: i64) -> Result<RoaringBitmap> {
    let read = || {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file.open(bytes as u64)?)?;
        let mask = ProjectionMask::columns(builder.parquet_schema(), ["pos"]);
        let mut positions = RoaringBitmap::new();
        for batch in builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()? {
            let batch = batch?;
            let column =
                batch.columns().first().and_then(|own| own.as_primitive_opt::<Int64Type>());
            let column = column.ok_or_else(|| error!(DATA_CORRUPTED, "it has no positions"))?;
            positions.extend(column.values().iter().map(|&position| position as u32));
        }
        Ok(positions)
    };
    read().map_err(|error: Error| file.error(error))
}
