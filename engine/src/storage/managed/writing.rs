//! Writes rows as a table's files, and notes what the catalog is to know of each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{SortOptions, concat, sort_limit};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::basic::Compression;
use firesteel_catalog::{
    Bounds, Catalog, Column, DataFile, Error, FileHandle, Relation, Result, stored_names,
};
use futures::TryStreamExt;

use super::reader::{Footer, GroupBounds};
use crate::error::FromDataFusion;
use crate::exec::{Executor, sorted};
use crate::storage::output::{
    Encoder, FileKind, OpenFile, Route, Router, RowGroup, TARGET_FILE_BYTES, Writer,
};

/// Runs on the query threads. The files are stored when this returns, and are deleted if they
/// are dropped before a commit has them.
///
/// `batches` have the table's columns. If they have one more, rows that differ in it go to
/// different files, of any size.
pub async fn write_files(
    table: Arc<Relation>,
    mut batches: SendableRecordBatchStream,
    catalog: Arc<Catalog>,
    executor: Executor,
) -> Result<Vec<Arc<DataFile>>> {
    let layout = &table.as_table()?.definition.layout;
    let keys =
        layout.sort_by.iter().map(|key| Ok((table.position(key.column)?, key.is_descending)));
    batches = sorted(batches, &keys.collect::<Result<Vec<_>>>()?, &executor)?;
    let has_numbers = batches.schema().fields().len() > table.columns.len();
    let buckets = layout
        .buckets
        .as_ref()
        .map(|own| Ok::<_, Error>((table.positions(&own.columns)?, own.count)));
    let router = Router::new(
        table.columns.clone(),
        table.positions(&layout.partition_by)?,
        buckets.transpose()?,
        has_numbers,
    );
    let named = stored_names(&table.columns).into_iter().zip(table.columns.iter());
    let kind = TableFiles {
        encoder: Encoder::new(
            named.map(|(name, own)| Column { name, ..own.clone() }).collect(),
            Compression::SNAPPY,
        )?,
        target_bytes: (!has_numbers).then_some(TARGET_FILE_BYTES),
        catalog: catalog.clone(),
        table,
    };
    let most = executor.context.settings().spark.max_records_per_file;
    let mut writer = Writer::new(kind, router, most, catalog.clone(), &executor.resources);
    while let Some(batch) = batches.try_next().await.sql()? {
        writer.push(batch).await?;
    }
    let numbered = |file: DataFile| {
        Arc::new(DataFile { first_row: catalog.new_row_ids(file.rows.into()), ..file })
    };
    Ok(writer.finish().await?.into_iter().map(numbered).collect())
}

struct TableFiles {
    table: Arc<Relation>,
    catalog: Arc<Catalog>,
    encoder: Encoder,
    target_bytes: Option<u64>,
}

impl FileKind for TableFiles {
    type Group = RowGroup;
    type Open = (OpenFile, Arc<FileHandle>, Route);
    /// Its rows have no IDs yet.
    type Done = DataFile;

    fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        self.encoder.encode(batches)
    }

    fn open(&self, route: &Route) -> Result<Self::Open> {
        let folder = self.catalog.data_folder();
        let folder = folder.ok_or_else(|| Error::internal("a database in memory has no files"))?;
        let handle = folder.new_file(&self.table.as_table()?.definition.folder, &route.folder)?;
        Ok((OpenFile::new(handle.draft(), &self.encoder)?, handle, route.clone()))
    }

    /// With no target, a file ends only where positions would outgrow 32 bits.
    fn append(&self, (file, handle, _): &mut Self::Open, group: RowGroup) -> Result<bool> {
        file.append(group).map_err(|cause| handle.error(cause))?;
        Ok(file.rows >= 1 << 31 || self.target_bytes.is_some_and(|bytes| file.bytes() >= bytes))
    }

    fn finish(&self, (file, handle, route): Self::Open) -> Result<DataFile> {
        let rows = file.rows as u32;
        let stored = file.finish().and_then(|(file, footer)| Ok((handle.finish(&file)?, footer)));
        let ((bytes, footer_bytes), footer) = stored.map_err(|cause| handle.error(cause))?;
        let footer = Footer::new(Arc::new(footer))?;
        let bounds = |column: &Column| Some((column.id, overall(footer.bounds(column)?, &footer)?));
        Ok(DataFile {
            first_row: 0,
            rows,
            bytes,
            footer_bytes,
            handle,
            partition: route.partition,
            bucket: route.bucket,
            bounds: self.table.columns.iter().filter_map(bounds).collect(),
        })
    }
}

/// A file's bounds from those of its row groups.
fn overall(GroupBounds { least, greatest, nulls }: GroupBounds, footer: &Footer) -> Option<Bounds> {
    let extreme = |values: &ArrayRef, descending| {
        let is_known =
            |group| values.is_valid(group) || nulls.value(group) == footer.group_rows(group) as u64;
        match (0..footer.groups()).all(is_known) {
            true => {
                sort_limit(values, Some(SortOptions { descending, nulls_first: false }), Some(1))
                    .ok()
            }
            false => Some(new_null_array(values.data_type(), 1)),
        }
    };
    let range = concat(&[&extreme(&least, false)?, &extreme(&greatest, true)?]).ok()?;
    let range = crate::encoding::compact(&range).ok()?;
    Some(Bounds { nulls: nulls.iter().sum::<Option<u64>>()?, range })
}
