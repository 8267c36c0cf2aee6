//! Batches in a temporary file, each of which can be read alone.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::physical_plan::metrics::{Count, MetricBuilder};
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use crate::encoding::{compacted, logical_size};
use crate::exec::BATCH_ROWS;
use crate::exec::workspace::{Flow, Workspace};
use crate::resources::SpillFile;

pub const SPILLED_BYTES: &str = "spilled_bytes";

/// Its file lasts as long as any of its blocks.
#[derive(Clone)]
pub struct Block {
    file: Arc<SpillFile>,
    offset: u64,
    pub bytes: usize,
    pub rows: usize,
}

impl Block {
    /// Small, since a merge holds one of each run.
    pub const USUAL_BYTES: usize = 1 << 18;

    pub fn read(&self) -> Result<RecordBatch> {
        let mut data = Buffer::from_vec(self.file.read(self.offset, self.bytes)?);
        StreamDecoder::new()
            .decode(&mut data)?
            .ok_or_else(|| Error::internal("a spilled block is empty"))
    }
}

#[derive(Clone)]
pub struct BlockWriter {
    file: Arc<SpillFile>,
    pub written: Count,
}

impl BlockWriter {
    /// The blocks that `batch` makes.
    pub fn write(&self, batch: &RecordBatch) -> Result<Vec<Block>> {
        let (rows, count) = (batch.num_rows(), logical_size(batch).div_ceil(Block::USUAL_BYTES));
        let step = rows.div_ceil(count.max(1)).clamp(1, BATCH_ROWS);
        let write = |start| {
            let part = compacted(batch.slice(start, step.min(rows - start)), |_| true)?;
            let room = Vec::with_capacity(logical_size(&part) + 2048 * (part.num_columns() + 1));
            let mut writer = StreamWriter::try_new(room, part.schema_ref())?;
            writer.write(&part)?;
            let data = writer.into_inner()?;
            let (file, offset) = (self.file.clone(), self.file.append(&data)?);
            self.written.add(data.len());
            Ok(Block { file, offset, bytes: data.len(), rows: part.num_rows() })
        };
        (0..rows).step_by(step).map(write).collect()
    }
}

impl Workspace {
    pub fn new_file(&self) -> Result<BlockWriter> {
        let written = MetricBuilder::new(&self.metrics).global_counter(SPILLED_BYTES);
        Ok(BlockWriter { file: self.allowance.resources.spill_space.create()?, written })
    }

    /// Small blocks come joined. The same blocks always give the same batches.
    pub fn read(&self, blocks: Vec<Block>) -> Flow {
        let time = self.time.clone();
        let batches = blocks.into_iter().peekable().batching(move |blocks| {
            let (first, _timer) = (blocks.next()?, time.timer());
            let (mut rows, mut bytes) = (first.rows, first.bytes);
            let others = blocks.peeking_take_while(|next| {
                (rows, bytes) = (rows + next.rows, bytes + next.bytes);
                rows <= BATCH_ROWS && bytes <= Block::USUAL_BYTES
            });
            let parts = [first].into_iter().chain(others).map(|block| block.read()).try_collect();
            Some(parts.and_then(|parts: Vec<_>| Ok(concat_batches(parts[0].schema_ref(), &parts)?)))
        });
        self.paced(futures::stream::iter(batches))
    }
}
