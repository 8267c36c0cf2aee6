//! A partition as blocks of compressed Parquet, in memory or in a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ArrowWriter, ProjectionMask};
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use firesteel_catalog::{Column, Error, Modifier, Result, Type, bail, error};
use itertools::Itertools;
use tempfile::TempPath;

use crate::encoding::logical_size;
use crate::exec::BATCH_ROWS;
use crate::storage::managed::stored;
use crate::storage::{Batches, fingerprint};

/// A block is read and checked whole, so this bounds a reader's memory.
const BLOCK_ROWS: usize = 1 << 16;
const BLOCK_BYTES: usize = 8 << 20;

#[derive(Clone)]
struct Block {
    offset: u64,
    length: usize,
    /// Kept here, and not in the file, so that another intact file cannot pass for it.
    checksum: u64,
}

enum Place {
    Memory(Vec<Bytes>, MemoryReservation),
    /// Opened for each read, so that a deleted file is noticed and holds no space.
    File(TempPath),
}

pub struct Frozen {
    format: Arc<Format>,
    blocks: Vec<Block>,
    place: Place,
    pub rows: usize,
}

struct Format {
    types: Vec<Type>,
    stored: SchemaRef,
}

impl Format {
    fn new(columns: &[Column]) -> Self {
        // A decimal whose scale was inferred is stored as one that was declared.
        let declared = |column: &Column| match column.ty.modifier {
            Modifier::Inferred(precision, scale) => {
                column.ty.with(Modifier::Decimal(precision, scale))
            }
            _ => column.ty,
        };
        let types = columns.iter().map(declared).collect_vec();
        let fields =
            types.iter().zip(0..).map(|(&ty, at)| stored::field(&format!("c{at}"), ty, 5 * at));
        Self { stored: Arc::new(Schema::new(fields.collect_vec())), types }
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Vec<u8>> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(64 << 10);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), self.stored.clone(), options)?;
        for batch in batches {
            let typed = batch.columns().iter().zip(&self.types).zip(self.stored.fields());
            let columns =
                typed.map(|((values, &ty), field)| stored::store(values, ty, field.data_type()));
            writer.write(&RecordBatch::try_new(self.stored.clone(), columns.try_collect()?)?)?;
        }
        let mut bytes = writer.into_inner()?;
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    /// `columns` must ascend.
    fn decode(
        self: Arc<Self>,
        block: Bytes,
        columns: Vec<usize>,
        schema: SchemaRef,
    ) -> Result<Batches> {
        let options = ArrowReaderOptions::new().with_schema(self.stored.clone());
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(block, options)?;
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
        let reader = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()?;
        Ok(Box::new(reader.map(move |batch| {
            let (_, values, rows) = batch?.into_parts();
            let loaded =
                values.iter().zip(&columns).map(|(own, &at)| stored::load(own, self.types[at]));
            batch_of(schema.clone(), loaded.try_collect()?, rows)
        })))
    }
}

fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

impl Frozen {
    pub fn memory_bytes(&self) -> usize {
        if let Place::Memory(_, memory) = &self.place { memory.size() } else { 0 }
    }

    pub fn disk_bytes(&self) -> usize {
        if self.is_on_disk() { self.blocks.iter().map(|block| block.length).sum() } else { 0 }
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    fn block(&self, index: usize, file: &mut Option<File>) -> Result<Bytes> {
        let (path, Block { offset, length, checksum }) = match &self.place {
            Place::Memory(blocks, _) => return Ok(blocks[index].clone()),
            Place::File(path) => (path, &self.blocks[index]),
        };
        let file = if let Some(file) = file { file } else { file.insert(File::open(path)?) };
        let mut bytes = vec![0; *length];
        file.seek(SeekFrom::Start(*offset))?;
        file.read_exact(&mut bytes)?;
        if fingerprint(&bytes) != *checksum {
            bail!(
                DATA_CORRUPTED,
                "the cache's file \"{}\" was damaged while it was read",
                path.display()
            );
        }
        Ok(bytes.into())
    }

    pub fn is_intact(&self) -> bool {
        let mut file = None;
        (0..self.blocks.len()).all(|index| self.block(index, &mut file).is_ok())
    }

    /// `columns` must ascend, and `schema` is theirs.
    pub fn read(self: Arc<Self>, columns: Vec<usize>, schema: SchemaRef) -> Batches {
        if columns.is_empty() {
            let counts = (0..self.rows).step_by(BATCH_ROWS);
            return Box::new(counts.map(move |start| {
                batch_of(schema.clone(), Vec::new(), BATCH_ROWS.min(self.rows - start))
            }));
        }
        let mut file = None;
        let blocks = (0..self.blocks.len()).map(move |index| {
            self.format.clone().decode(
                self.block(index, &mut file)?,
                columns.clone(),
                schema.clone(),
            )
        });
        Box::new(blocks.flatten_ok().map(|batch| batch?))
    }

    pub fn moved_to(&self, folder: &Path) -> Result<Self> {
        let mut file = tempfile::Builder::new().prefix(FILE_PREFIX).tempfile_in(ready(folder)?)?;
        (0..self.blocks.len()).try_for_each(|index| {
            Result::<()>::Ok(file.write_all(&self.block(index, &mut None)?)?)
        })?;
        let (format, blocks) = (self.format.clone(), self.blocks.clone());
        Ok(Self { format, blocks, place: Place::File(file.into_temp_path()), rows: self.rows })
    }
}

pub const FILE_PREFIX: &str = "partition-";

/// Somebody may have deleted the folder too.
fn ready(folder: &Path) -> Result<&Path> {
    Ok(std::fs::create_dir_all(folder).map(|()| folder)?)
}

pub fn no_room() -> Error {
    error!(OUT_OF_MEMORY, "a partition does not fit in memory")
}

/// Makes a [`Frozen`] from batches.
pub struct Freezer<'a> {
    frozen: Frozen,
    /// Where it may go once memory runs short.
    folder: Option<&'a Path>,
    pending: (Vec<RecordBatch>, usize, usize),
}

impl<'a> Freezer<'a> {
    pub fn new(columns: &[Column], memory: MemoryReservation, folder: Option<&'a Path>) -> Self {
        let (format, place) = (Arc::new(Format::new(columns)), Place::Memory(Vec::new(), memory));
        Self {
            frozen: Frozen { format, blocks: Vec::new(), place, rows: 0 },
            folder,
            pending: Default::default(),
        }
    }

    pub fn move_to_disk(&mut self) -> Result<()> {
        let folder = self.folder.ok_or_else(no_room)?;
        self.frozen.moved_to(folder).map(|moved| self.frozen = moved)
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (batches, rows, bytes) = &mut self.pending;
        (*rows, *bytes) = (*rows + batch.num_rows(), *bytes + logical_size(&batch));
        batches.push(batch);
        if *rows >= BLOCK_ROWS || *bytes >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        let (batches, rows, _) = std::mem::take(&mut self.pending);
        self.frozen.rows += rows;
        if rows == 0 || self.frozen.format.types.is_empty() {
            return Ok(());
        }
        let bytes = self.frozen.format.encode(&batches)?;
        if matches!(&self.frozen.place, Place::Memory(_, memory) if memory.try_grow(bytes.len()).is_err())
        {
            self.move_to_disk()?;
        }
        let offset = self.frozen.blocks.last().map_or(0, |last| last.offset + last.length as u64);
        self.frozen.blocks.push(Block {
            offset,
            length: bytes.len(),
            checksum: fingerprint(&bytes),
        });
        match &mut self.frozen.place {
            Place::Memory(blocks, _) => blocks.push(bytes.into()),
            Place::File(path) => File::options().append(true).open(path)?.write_all(&bytes)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Frozen> {
        self.end_block().map(|()| self.frozen)
    }
}
