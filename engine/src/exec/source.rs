//! The streams of operators that have no input.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_catalog::{Error, Result};
use futures::Stream;
use tokio::sync::Semaphore;

use super::workspace::{Flow, Workspace, emit_all, generate};
use crate::resources::Steps;
use crate::storage::Batches;

/// What one bounded piece of a source's work gave.
pub enum Produced {
    Batches(Vec<RecordBatch>),
    End,
}

impl From<Option<RecordBatch>> for Produced {
    fn from(batch: Option<RecordBatch>) -> Self {
        batch.map_or(Self::End, |batch| Self::Batches(vec![batch]))
    }
}

/// A stream of `batches` that lets other tasks run between them, for use outside a plan.
pub fn yielding(batches: Batches) -> impl Stream<Item = Result<RecordBatch>> + Send {
    futures::stream::unfold(batches, async |mut batches| {
        tokio::task::yield_now().await;
        Some((batches.next()?, batches))
    })
}

/// A stream that calls `step` only when its reader wants rows, so that a LIMIT stops it.
pub fn source_stream(
    workspace: Workspace,
    mut step: impl FnMut() -> Result<Produced> + Send + 'static,
) -> Flow {
    generate(|mut out| async move {
        let (pacer, steps) = (workspace.pacer(), Steps::default());
        loop {
            pacer.pace().await;
            let timer = workspace.time.timer();
            let Produced::Batches(batches) = steps.take(&mut step)? else { return Ok(()) };
            timer.done();
            for (number, batch) in batches.into_iter().enumerate() {
                if number > 0 {
                    pacer.pace().await;
                }
                out.emit(batch).await;
            }
        }
    })
}

/// The readers of one scan of files. Each has buffers, so only a few are open at once, however
/// many partitions there are.
#[derive(Clone)]
pub struct Readers {
    turns: Arc<Semaphore>,
    bytes_each: usize,
}

impl Readers {
    pub fn new(threads: usize, columns: usize, rows: u64) -> Self {
        /// About a page and a dictionary.
        const COLUMN_BYTES: u64 = 1 << 20;
        let bytes_each = columns * COLUMN_BYTES.min(rows.saturating_mul(16)) as usize;
        Self { turns: Arc::new(Semaphore::new(2 * threads)), bytes_each }
    }

    /// Starts on `rows` once there is a turn, and memory, for one more reader.
    pub fn admit(&self, workspace: &Workspace, rows: Flow) -> Flow {
        let (Self { turns, bytes_each }, allowance) = (self.clone(), workspace.allowance.clone());
        generate(move |mut out| async move {
            let _turn = turns.acquire().await.map_err(Error::internal)?;
            let bytes = bytes_each.min(allowance.resources.memory_limit / 64);
            allowance.admit(bytes).await;
            let memory = allowance.reservation("reading files");
            memory.try_grow(bytes).unwrap_or_else(|_| memory.grow(bytes));
            emit_all(rows, &mut out).await
        })
    }
}
