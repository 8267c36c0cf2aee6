//! The rows of a table that lives in memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use crate::Result;

/// Batches below this size are merged as rows arrive.
const FULL_BATCH_ROWS: usize = 4096;

/// Where the memory of stored rows is counted.
pub trait MemoryAccount: Send + Sync {
    /// Counts `batch` until the returned guard is dropped.
    fn reserve(&self, batch: &RecordBatch) -> Result<Box<dyn Any + Send + Sync>>;
}

struct Segment {
    batch: RecordBatch,
    _memory: Box<dyn Any + Send + Sync>,
}

/// An immutable list of batches, cheap to clone and to extend.
#[derive(Clone, Default)]
pub struct Rows {
    segments: imbl::Vector<Arc<Segment>>,
    version: u64,
}

impl Rows {
    /// Equal only for equal contents, even across transactions that never commit.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.segments.iter().map(|segment| &segment.batch)
    }

    pub fn count(&self) -> usize {
        self.batches().map(RecordBatch::num_rows).sum()
    }

    /// Adds `batch`, merging small batches of like size, so that single-row inserts copy each
    /// row a logarithmic number of times and leave few batches.
    pub(crate) fn append(&mut self, batch: &RecordBatch, memory: &dyn MemoryAccount) -> Result<()> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let mut batch = batch.clone();
        while let Some(last) = self.segments.last()
            && batch.num_rows() < FULL_BATCH_ROWS
            && last.batch.num_rows() <= batch.num_rows()
        {
            batch = concat_batches(&batch.schema(), [&last.batch, &batch])?;
            self.segments.pop_back();
        }
        let _memory = memory.reserve(&batch)?;
        self.segments.push_back(Arc::new(Segment { batch, _memory }));
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows(version {})", self.version)
    }
}
