//! Reads the partitions of an input into memory, for as long as they fit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::in_modest_batches;
use crate::encoding::trimmed;
use crate::exec::workspace::{Flow, Workspace, in_parallel};

pub enum Gathered {
    /// No batch is empty.
    Held(Vec<RecordBatch>, Arc<MemoryReservation>),
    /// Each partition from its start. What was read of it frees its memory as it is read again.
    TooLarge(Vec<Flow>),
}

impl Workspace {
    /// `cost` is the memory that holding and using a batch takes.
    pub async fn gather(
        &self,
        inputs: Vec<Flow>,
        cost: fn(&RecordBatch) -> usize,
    ) -> Result<Gathered> {
        let memory = Arc::new(self.allowance.spillable_reservation("rows in memory"));
        let overflow = CancellationToken::new();
        let reads = inputs
            .into_iter()
            .map(|input| read(in_modest_batches(input), memory.clone(), cost, overflow.clone()));
        let parts = in_parallel(reads.collect()).await?;
        if !overflow.is_cancelled() {
            let batches = parts.into_iter().flat_map(|(batches, _)| batches);
            return Ok(Gathered::Held(batches.map(|(batch, _)| batch).collect(), memory));
        }
        let resume = |(batches, rest): (Vec<_>, Option<Flow>)| {
            let memory = memory.clone();
            let released = batches.into_iter().map(move |(batch, bytes)| {
                memory.shrink(bytes);
                batch
            });
            self.replay(released).chain(stream::iter(rest).flatten()).boxed()
        };
        Ok(Gathered::TooLarge(parts.into_iter().map(resume).collect()))
    }
}

/// Gives each batch with what was reserved for it, and the input if it has not ended.
async fn read(
    mut input: Flow,
    memory: Arc<MemoryReservation>,
    cost: fn(&RecordBatch) -> usize,
    overflow: CancellationToken,
) -> Result<(Vec<(RecordBatch, usize)>, Option<Flow>)> {
    let mut batches = Vec::new();
    // A partition may be waiting for another to be read on, so all stop when one does.
    while let Some(next) = overflow.run_until_cancelled(input.try_next()).await {
        let Some(batch) = next? else { return Ok((batches, None)) };
        if batch.num_rows() > 0 {
            let batch = trimmed(batch)?;
            let bytes = cost(&batch);
            let reserved = memory.try_grow(bytes).inspect_err(|_| overflow.cancel());
            batches.push((batch, reserved.map_or(0, |()| bytes)));
        }
    }
    Ok((batches, Some(input)))
}
