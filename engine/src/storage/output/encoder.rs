//! One Parquet file. Its row groups are encoded apart from it, so that threads can share the work.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::TypePtr;
use firesteel_catalog::{Column, Result};
use itertools::Itertools;

use crate::storage::managed::stored;

/// How the files of one table are written.
pub struct Encoder {
    columns: Arc<[Column]>,
    schema: SchemaRef,
    parquet: TypePtr,
    properties: Arc<WriterProperties>,
    factory: ArrowRowGroupWriterFactory,
}

pub struct RowGroup(Vec<ArrowColumnChunk>);

impl Encoder {
    pub fn new(columns: Arc<[Column]>, compression: Compression) -> Result<Self> {
        let fields = columns.iter().map(|column| stored::field(&column.name, column.ty, column.id));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let parquet = stored::parquet_schema(&schema, &columns)?;
        let properties = WriterProperties::builder()
            .set_created_by(concat!("Firesteel version ", env!("CARGO_PKG_VERSION")).to_owned())
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column with more distinct values than fit here gains little from a dictionary.
            .set_dictionary_page_size_limit(64 << 10)
            .set_write_batch_size(crate::exec::BATCH_ROWS);
        let properties = Arc::new(properties.build());
        let template = SerializedFileWriter::new(io::sink(), parquet.clone(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::new(&template, schema.clone());
        Ok(Self { columns, schema, parquet, properties, factory })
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
    path: PathBuf,
    file: Option<File>,
}

impl Appender {
    fn file(&mut self) -> io::Result<&mut File> {
        let open = || File::options().create(true).read(true).append(true).open(&self.path);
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
    pub rows: u64,
}

impl OpenFile {
    pub fn new(path: PathBuf, encoder: &Encoder) -> Result<Self> {
        let output = io::BufWriter::with_capacity(64 << 10, Appender { path, file: None });
        let writer =
            SerializedFileWriter::new(output, encoder.parquet.clone(), encoder.properties.clone())?;
        Ok(Self { writer, rows: 0 })
    }

    fn appender(&mut self) -> &mut Appender {
        self.writer.inner_mut().get_mut()
    }

    pub fn append(&mut self, RowGroup(chunks): RowGroup) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        self.rows += group.close()?.num_rows() as u64;
        self.appender().file = None;
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    /// Gives the file, which is not yet synced, and its footer.
    pub fn finish(mut self) -> Result<(File, ParquetMetaData)> {
        let footer = self.writer.finish()?;
        Ok((self.appender().file()?.try_clone()?, footer))
    }
}
