//! Columns as the cache holds them: table, partitions, chunks.
//!
//! A partition is immutable and was seen whole when it was encoded, so each chunk has exact
//! bounds, and operators can work on its codes without decoding them.

mod column;
mod encoder;
pub mod integers;
mod packed;
mod rows;
mod statistics;
mod text;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
pub use column::{EncodedColumn, Values};
use datafusion::execution::memory_pool::MemoryReservation;
pub use encoder::{PartitionEncoder, compact};
pub(crate) use packed::with_offsets;
pub use packed::{Offset, Offsets, Packed};
pub use rows::Rows;
pub use statistics::ColumnStatistics;

/// Rows in a full chunk: the unit that is skipped by its bounds, and that threads steal.
/// Positions within it fit 16 bits.
pub const CHUNK_ROWS: usize = 1 << 15;

pub struct Chunk {
    pub rows: usize,
    pub columns: Vec<EncodedColumn>,
}

pub struct Partition {
    pub chunks: Vec<Chunk>,
    pub rows: usize,
    pub statistics: Vec<ColumnStatistics>,
    /// Rows spread evenly over the partition, on which filters are tried to estimate them.
    pub sample: RecordBatch,
    /// Held until the last reader is done, even if the table was uncached before that.
    memory: MemoryReservation,
}

impl Partition {
    pub fn bytes(&self) -> usize {
        self.memory.size()
    }
}

#[derive(Clone)]
pub struct EncodedTable {
    pub schema: SchemaRef,
    pub partitions: Vec<Arc<Partition>>,
}

impl EncodedTable {
    pub fn rows(&self) -> usize {
        self.partitions.iter().map(|partition| partition.rows).sum()
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.partitions.iter().flat_map(|partition| &partition.chunks)
    }

    /// An estimate of the number of distinct values in a column.
    pub fn distinct_count(&self, column: usize) -> f64 {
        ColumnStatistics::distinct_count(
            self.partitions.iter().map(|partition| &partition.statistics[column]),
        )
    }
}
