//! One Parquet file. Its row groups are encoded apart from it, so that threads can share the work.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{SortOptions, concat, sort_limit};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::TypePtr;
use firesteel_catalog::{
    Bounds, Catalog, Column, DataFile, FileHandle, Relation, Result, stored_names,
};
use itertools::Itertools;

use super::reader::{Footer, GroupBounds};
use super::routing::Route;
use super::stored;

pub const TARGET_FILE_BYTES: u64 = 128 << 20;

/// How a table's files are written.
pub struct Encoder {
    columns: Arc<[Column]>,
    schema: SchemaRef,
    parquet: TypePtr,
    properties: Arc<WriterProperties>,
    factory: ArrowRowGroupWriterFactory,
}

pub struct RowGroup(Vec<ArrowColumnChunk>);

impl Encoder {
    pub fn new(table: &Relation) -> Result<Self> {
        let named = stored_names(&table.columns).into_iter().zip(table.columns.iter());
        let fields = named.map(|(name, column)| stored::field(&name, column.ty, column.id));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let parquet = stored::parquet_schema(&schema, &table.columns)?;
        let properties = WriterProperties::builder()
            .set_created_by(concat!("Firesteel version ", env!("CARGO_PKG_VERSION")).to_owned())
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column with more distinct values than fit here gains little from a dictionary.
            .set_dictionary_page_size_limit(64 << 10)
            .set_write_batch_size(crate::exec::BATCH_ROWS);
        let properties = Arc::new(properties.build());
        let template = SerializedFileWriter::new(io::sink(), parquet.clone(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::new(&template, schema.clone());
        Ok(Self { columns: table.columns.clone(), schema, parquet, properties, factory })
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let (mut writers, mut chunks) =
            (self.factory.create_column_writers(0)?.into_iter(), Vec::new());
        for (position, (field, column)) in
            self.schema.fields().iter().zip(&*self.columns).enumerate()
        {
            let mut own = Vec::new();
            for batch in batches {
                let values = stored::store(batch.column(position), column.ty, field.data_type())?;
                let leaves = compute_leaves(field, &values)?;
                own.extend(writers.by_ref().take(leaves.len() - own.len()));
                own.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            own.into_iter()
                .try_for_each(|writer| writer.close().map(|chunk| chunks.push(chunk)))?;
        }
        Ok(RowGroup(chunks))
    }
}

/// Open only while it is written to, as a write may have thousands of files under way.
struct Appender {
    handle: Arc<FileHandle>,
    file: Option<File>,
}

impl Appender {
    fn file(&mut self) -> io::Result<&mut File> {
        let open = || File::options().create(true).read(true).append(true).open(&self.handle.path);
        let file = self.file.take().map_or_else(open, Ok)?;
        Ok(self.file.insert(file))
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct OpenFile {
    writer: SerializedFileWriter<io::BufWriter<Appender>>,
    encoder: Arc<Encoder>,
    route: Route,
    rows: u64,
}

impl OpenFile {
    pub fn new(handle: Arc<FileHandle>, encoder: Arc<Encoder>, route: Route) -> Result<Self> {
        let output = io::BufWriter::with_capacity(64 << 10, Appender { handle, file: None });
        let writer =
            SerializedFileWriter::new(output, encoder.parquet.clone(), encoder.properties.clone())?;
        Ok(Self { writer, encoder, route, rows: 0 })
    }

    fn appender(&mut self) -> &mut Appender {
        self.writer.inner_mut().get_mut()
    }

    pub fn append(&mut self, RowGroup(chunks): RowGroup) -> Result<()> {
        let append = || {
            let mut group = self.writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()
        };
        self.rows +=
            append().map_err(|cause| self.appender().handle.error(cause))?.num_rows() as u64;
        self.appender().file = None;
        Ok(())
    }

    /// With no `target`, a file ends only where positions would outgrow 32 bits.
    pub fn is_full(&self, target: Option<u64>) -> bool {
        self.rows >= 1 << 31
            || target.is_some_and(|bytes| self.writer.bytes_written() as u64 >= bytes)
    }

    /// Blocks until the file is on disk. Its rows have no IDs yet.
    pub fn finish(mut self) -> Result<DataFile> {
        let handle = self.appender().handle.clone();
        let metadata = self.writer.finish().map_err(|cause| handle.error(cause))?;
        let file = self.appender().file().map_err(|cause| handle.error(cause))?;
        let (bytes, footer_bytes) = handle.finish(file).map_err(|cause| handle.error(cause))?;
        let footer = Footer::new(Arc::new(metadata))?;
        let bounds = |column: &Column| Some((column.id, overall(footer.bounds(column)?, &footer)?));
        Ok(DataFile {
            first_row: 0,
            rows: self.rows as u32,
            bytes,
            footer_bytes,
            handle,
            partition: self.route.partition,
            bucket: self.route.bucket,
            bounds: self.encoder.columns.iter().filter_map(bounds).collect(),
        })
    }
}

/// Gives the file's rows their IDs.
pub fn numbered(file: DataFile, catalog: &Catalog) -> Arc<DataFile> {
    Arc::new(DataFile { first_row: catalog.new_row_ids(file.rows.into()), ..file })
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
