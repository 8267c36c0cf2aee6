//! Columns as the cache holds them: table, partitions, chunks.
//!
//! A partition is immutable and was seen whole when it was encoded, so each chunk has exact
//! bounds, and operators can work on its codes without decoding them.

mod column;
mod encoder;
mod footprint;
pub mod integers;
mod packed;
mod rows;
mod statistics;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
pub use column::{EncodedColumn, Values};
use datafusion::execution::memory_pool::MemoryReservation;
pub use encoder::PartitionEncoder;
use firesteel_catalog::{Error, Result};
pub use footprint::{compact, compacted, logical_size, trimmed};
use itertools::Itertools;
pub(crate) use packed::with_offsets;
pub use packed::{Offset, Offsets, Packed};
pub use rows::Rows;
pub use statistics::{ColumnStatistics, Spread, sampled};
pub use text::{Sieve, Text};

use crate::exec::BATCH_ROWS;

/// Rows in a full chunk: the unit that is skipped by its bounds, and that threads steal.
/// Positions within it fit 16 bits.
pub const CHUNK_ROWS: usize = 1 << 15;

#[derive(Clone, Default)]
pub struct Chunk {
    pub rows: usize,
    pub columns: Vec<Arc<EncodedColumn>>,
    /// The rows that have not been deleted from their file, unless that is all of them.
    pub live: Option<BooleanBuffer>,
}

impl Chunk {
    /// `batch` has at most [`CHUNK_ROWS`] rows.
    pub fn of(batch: &RecordBatch) -> Self {
        let columns = batch.columns().iter().map(|array| Arc::new(EncodedColumn::of(array)));
        Self { rows: batch.num_rows(), columns: columns.collect(), live: None }
    }
}

pub struct Partition {
    pub chunks: Vec<Chunk>,
    pub rows: usize,
    pub statistics: Vec<Arc<ColumnStatistics>>,
    /// Rows spread evenly over the partition, on which filters are tried to estimate them.
    pub sample: RecordBatch,
    /// Held until the last reader is done, even if the table was uncached before that.
    memory: Memory,
}

enum Memory {
    Own(MemoryReservation),
    /// That of the partitions whose columns this has.
    Shared(#[expect(dead_code, reason = "it is held, and not read")] Vec<Arc<Partition>>),
}

impl Partition {
    pub fn bytes(&self) -> usize {
        if let Memory::Own(memory) = &self.memory { memory.size() } else { 0 }
    }

    /// Its memory is counted only while the partition lives.
    pub fn chunk(&self, number: usize) -> Chunk {
        self.chunks[number].clone()
    }

    /// The columns of `parts`, which have the same rows, side by side.
    pub fn zip(
        parts: Vec<Arc<Self>>,
        schema: SchemaRef,
        live: Option<&BooleanBuffer>,
    ) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::internal("a partition has no columns"))?;
        let chunk = |(number, Chunk { rows, .. }): (usize, &Chunk)| Chunk {
            rows: *rows,
            columns: parts.iter().flat_map(|part| &part.chunks[number].columns).cloned().collect(),
            live: live
                .map(|all| all.slice(number * CHUNK_ROWS, *rows))
                .filter(|own| own.count_set_bits() < *rows),
        };
        Ok(Self {
            chunks: first.chunks.iter().enumerate().map(chunk).collect(),
            rows: live.map_or(first.rows, BooleanBuffer::count_set_bits),
            statistics: parts.iter().flat_map(|part| &part.statistics).cloned().collect(),
            sample: RecordBatch::try_new(
                schema,
                parts.iter().flat_map(|part| part.sample.columns()).cloned().collect(),
            )?,
            memory: Memory::Shared(parts),
        })
    }

    /// Some of its columns, whose schema is `schema`, as batches.
    pub fn decode(
        self: Arc<Self>,
        columns: Vec<usize>,
        schema: SchemaRef,
    ) -> impl Iterator<Item = Result<RecordBatch>> {
        let decode = move |chunk: &Chunk| {
            let live = chunk
                .live
                .as_ref()
                .map(|live| live.set_indices().map(|row| row as u16).collect_vec());
            let batch = |rows: Rows| {
                let typed = columns.iter().zip(schema.fields());
                let values =
                    typed.map(|(&at, field)| chunk.columns[at].decode(rows, field.data_type()));
                let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                Ok(RecordBatch::try_new_with_options(
                    schema.clone(),
                    values.try_collect()?,
                    &options,
                )?)
            };
            live.as_deref()
                .map_or(Rows::all(chunk.rows), Rows::of)
                .pieces(BATCH_ROWS)
                .map(batch)
                .collect_vec()
        };
        (0..self.chunks.len()).flat_map(move |number| decode(&self.chunks[number]))
    }
}

#[derive(Clone)]
pub struct EncodedTable {
    pub schema: SchemaRef,
    pub partitions: Arc<[Arc<Partition>]>,
    /// The runs of `partitions` that a plan sees as one partition each.
    pub runs: Arc<[Range<usize>]>,
}

impl EncodedTable {
    pub fn new(schema: SchemaRef, partitions: Vec<Arc<Partition>>) -> Self {
        Self::grouped(schema, partitions.into_iter().map(|partition| vec![partition]).collect())
    }

    pub fn grouped(schema: SchemaRef, groups: Vec<Vec<Arc<Partition>>>) -> Self {
        let runs = groups.iter().scan(0, |end, group| {
            *end += group.len();
            Some(*end - group.len()..*end)
        });
        Self { schema, runs: runs.collect(), partitions: groups.into_iter().flatten().collect() }
    }

    pub fn rows(&self) -> usize {
        self.partitions.iter().map(|partition| partition.rows).sum()
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.partitions.iter().flat_map(|partition| &partition.chunks)
    }

    /// The chunks of one run, or of all, each as its partition and its number there.
    pub fn chunk_list(&self, run: Option<usize>) -> Vec<(Arc<Partition>, usize)> {
        let range = run.map_or(0..self.partitions.len(), |run| {
            self.runs.get(run).cloned().unwrap_or_default()
        });
        let numbered = |own: &Arc<Partition>| {
            (0..own.chunks.len()).map(|number| (own.clone(), number)).collect_vec()
        };
        self.partitions[range].iter().flat_map(numbered).collect()
    }

    pub fn spread(&self, column: usize) -> Spread {
        let statistics = self.partitions.iter().map(|own| own.statistics[column].as_ref());
        let part = |chunk: &Chunk| {
            let own = &chunk.columns[column];
            let bounds = if let Values::Integers(own) = &own.values {
                Some((own.min, own.max))
            } else {
                None
            };
            (chunk.rows, own.null_count(), bounds)
        };
        Spread::new(Some(ColumnStatistics::distinct_count(statistics)), self.chunks().map(part))
    }
}
