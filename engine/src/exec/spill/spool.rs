//! Keeps rows to be read later, in order: in memory while they are few, and otherwise on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::Result;
use futures::{StreamExt, TryStreamExt};

use super::{Block, BlockWriter};
use crate::encoding::{logical_size, trimmed};
use crate::exec::Plan;
use crate::exec::workspace::{Flow, Workspace, in_parallel};

/// The rows of one partition.
pub struct Spool {
    held: Vec<RecordBatch>,
    /// Those after the ones that are held.
    spilled: Vec<Block>,
    memory: MemoryReservation,
}

pub struct Spooler {
    spool: Spool,
    /// The most that it holds in memory.
    share: usize,
    file: Option<BlockWriter>,
    workspace: Workspace,
}

impl Spooler {
    /// One of `count` that are filled together. They leave room for their readers.
    pub fn new(workspace: &Workspace, count: usize) -> Self {
        let memory = workspace.allowance.spillable_reservation("rows kept for later");
        Self {
            spool: Spool { held: Vec::new(), spilled: Vec::new(), memory },
            share: workspace.allowance.spillable_limit() / 2 / count,
            file: None,
            workspace: workspace.clone(),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (Spool { held, spilled, memory }, bytes) = (&mut self.spool, logical_size(&batch));
        let file = match &mut self.file {
            Some(file) => file,
            None if memory.size() + bytes <= self.share && memory.try_grow(bytes).is_ok() => {
                held.push(trimmed(batch)?);
                return Ok(());
            }
            absent => absent.insert(self.workspace.new_file()?),
        };
        file.write(&batch).map(|blocks| spilled.extend(blocks))
    }

    pub fn finish(self) -> Arc<Spool> {
        Arc::new(self.spool)
    }
}

impl Spool {
    /// Runs all partitions of `input` at once. `inspect` sees each batch.
    pub async fn all(
        input: Plan,
        workspace: Workspace,
        inspect: impl Fn(&RecordBatch) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Vec<Arc<Self>>> {
        let inputs = workspace.start_all(input)?;
        let count = inputs.len();
        let fill = |mut rows: Flow| {
            let (mut spooler, inspect) = (Spooler::new(&workspace, count), inspect.clone());
            async move {
                while let Some(batch) = rows.try_next().await? {
                    inspect(&batch)?;
                    spooler.push(batch)?;
                }
                Ok(spooler.finish())
            }
        };
        in_parallel(inputs.into_iter().map(fill).collect()).await
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.spilled.is_empty()
    }

    pub fn read(self: &Arc<Self>, workspace: &Workspace) -> Flow {
        let own = self.clone();
        let held = workspace.replay((0..own.held.len()).map(move |at| own.held[at].clone()));
        held.chain(workspace.read(self.spilled.clone())).boxed()
    }
}
