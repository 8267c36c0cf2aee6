//! Where added rows go: into memory while they are few, and otherwise into files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use firesteel_catalog::{DataFile, Error, Inlined, Relation, Result, Rows};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::encoding::logical_size;
use crate::engine::Shared;
use crate::error::joined;
use crate::exec::Executor;
use crate::storage::managed::write_files;

/// A statement that adds at most this much has it inlined in the catalog.
pub const MAX_INLINED_ROWS: usize = 256;
const MAX_INLINED_BYTES: usize = 1 << 20;

pub struct Destination {
    engine: Arc<Shared>,
    executor: Executor,
    table: Arc<Relation>,
    /// Temporary tables, and databases with no folder, keep all their rows in memory.
    has_files: bool,
    /// Rows that may yet be inlined, with their number and size.
    held: (Vec<RecordBatch>, usize, usize),
    added: Rows,
    writer: Option<Writer>,
}

struct Writer {
    batches: mpsc::Sender<RecordBatch>,
    task: AbortOnDropHandle<Result<Vec<Arc<DataFile>>>>,
}

impl Destination {
    pub fn new(engine: Arc<Shared>, executor: Executor, table: Arc<Relation>) -> Self {
        let is_temporary = executor.context.catalog().is_temporary(&table);
        let has_files = engine.catalog.data_folder().is_some() && !is_temporary;
        Self {
            engine,
            executor,
            table,
            has_files,
            held: Default::default(),
            added: Rows::default(),
            writer: None,
        }
    }

    /// Sends even a few rows to a file.
    pub fn never_inlining(mut self) -> Self {
        self.held.1 = MAX_INLINED_ROWS;
        self
    }

    pub fn has_files(&self) -> bool {
        self.has_files
    }

    /// `batch` has the table's columns, and may have a file number after them if there are files.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if !self.has_files {
            return self.inline(batch);
        }
        let (held, rows, bytes) = &mut self.held;
        *rows += batch.num_rows();
        *bytes += if *rows <= MAX_INLINED_ROWS { logical_size(&batch) } else { 0 };
        held.push(batch);
        if *rows <= MAX_INLINED_ROWS && *bytes <= MAX_INLINED_BYTES {
            return Ok(());
        }
        for batch in std::mem::take(held) {
            let writer = self.writer.take().unwrap_or_else(|| self.start_writer(&batch));
            if writer.batches.send(batch).await.is_err() {
                return joined(writer.task.await)
                    .and(Err(Error::internal("a writer stopped early")));
            }
            self.writer = Some(writer);
        }
        Ok(())
    }

    fn inline(&mut self, batch: RecordBatch) -> Result<()> {
        let (catalog, count) = (&self.engine.catalog, batch.num_rows() as u64);
        let first = catalog.new_row_ids(count);
        let rows = Inlined::new((first..first + count).collect(), batch, catalog.host())?;
        self.added.add_inlined(rows.into(), catalog.host())
    }

    fn start_writer(&self, first: &RecordBatch) -> Writer {
        let (batches, mut receiver) = mpsc::channel(4);
        let received =
            futures::stream::poll_fn(move |cx| receiver.poll_recv(cx).map(|next| next.map(Ok)));
        let stream = Box::pin(RecordBatchStreamAdapter::new(first.schema(), received));
        let write = write_files(
            self.table.clone(),
            stream,
            self.engine.catalog.clone(),
            self.executor.clone(),
        );
        Writer { batches, task: AbortOnDropHandle::new(self.engine.resources.queries.spawn(write)) }
    }

    pub async fn finish(mut self) -> Result<Rows> {
        std::mem::take(&mut self.held.0).into_iter().try_for_each(|batch| self.inline(batch))?;
        if let Some(Writer { batches, task }) = self.writer {
            drop(batches);
            joined(task.await)?.into_iter().for_each(|file| self.added.add_file(file.into()));
        }
        Ok(self.added)
    }
}
