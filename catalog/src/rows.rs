//! The rows of a table that lives in memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use crate::key::KeyValues;
use crate::{Key, Result};

/// Batches below this size are merged as rows arrive.
const FULL_BATCH_ROWS: usize = 4096;

/// Where the memory of stored rows is counted.
pub trait MemoryAccount: Send + Sync {
    /// Counts `batch` and `key_bytes` more, until the returned guard is dropped.
    fn reserve(&self, batch: &RecordBatch, key_bytes: usize) -> Result<Box<dyn Any + Send + Sync>>;
}

struct Segment {
    batch: RecordBatch,
    key_bytes: usize,
    _memory: Box<dyn Any + Send + Sync>,
}

/// An immutable list of batches, cheap to clone and to extend.
#[derive(Clone, Default)]
pub struct Rows {
    segments: imbl::Vector<Arc<Segment>>,
    keys: Vec<KeyValues>,
    version: u64,
}

impl Rows {
    pub fn with_keys(keys: Vec<Key>) -> Self {
        Self { keys: keys.into_iter().map(KeyValues::new).collect(), ..Self::default() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().map(|values| &*values.key)
    }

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
        let mut key_bytes =
            self.keys.iter_mut().map(|key| key.extend(batch)).sum::<Result<usize>>()?;
        let mut batch = batch.clone();
        while let Some(last) = self.segments.last()
            && batch.num_rows() < FULL_BATCH_ROWS
            && last.batch.num_rows() <= batch.num_rows()
        {
            batch = concat_batches(&batch.schema(), [&last.batch, &batch])?;
            key_bytes += last.key_bytes;
            self.segments.pop_back();
        }
        let _memory = memory.reserve(&batch, key_bytes)?;
        self.segments.push_back(Arc::new(Segment { batch, key_bytes, _memory }));
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows(version {})", self.version)
    }
}
