//! Reads an entry that is not all encoded in memory: each partition from wherever it is.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;
use futures::{StreamExt, TryFutureExt};
use itertools::Itertools;
use tokio::sync::Semaphore;

use super::operator::{Operator, Run};
use super::source::Readers;
use super::workspace::{Flow, Workspace, flow};
use super::{Executor, Layout, Plan};
use crate::cache::{CacheRead, Reading};
use crate::encoding::CHUNK_ROWS;

#[derive(Clone)]
pub struct CacheReadExec {
    name: String,
    read: Arc<CacheRead>,
    /// Ascending.
    columns: Vec<usize>,
    schema: SchemaRef,
    executor: Executor,
    /// Partitions are filled a few at a time, so that a LIMIT can spare the rest.
    turns: Arc<Semaphore>,
    readers: Readers,
}

impl CacheReadExec {
    pub fn new(
        name: &str,
        read: Arc<CacheRead>,
        columns: Vec<usize>,
        schema: SchemaRef,
        executor: Executor,
    ) -> Self {
        let turns = Arc::new(Semaphore::new(executor.resources.threads));
        let readers = Readers::new(executor.resources.threads, columns.len(), CHUNK_ROWS as u64);
        Self { name: name.to_owned(), read, columns, schema, executor, turns, readers }
    }

    async fn open(self, partition: usize, workspace: Workspace) -> Result<Flow> {
        let Reading::Partitions { contents, held, sources, fills } = self.read.reading() else {
            return Ok(futures::stream::empty().boxed());
        };
        let mut turn = None;
        let held = match (held.get(partition), sources.get(partition)) {
            (Some(Some(held)), _) => held.clone(),
            (_, Some(source)) => {
                turn = self.turns.clone().acquire_owned().await.ok();
                match self
                    .read
                    .obtain_if_possible(&contents.slots[partition], source, &self.executor, *fills)
                    .await?
                {
                    Some(held) => held,
                    None => {
                        let rows = self.read.compute(source, &self.columns, &self.executor)?;
                        return Ok(flow(rows));
                    }
                }
            }
            _ => return Ok(futures::stream::empty().boxed()),
        };
        let rows = workspace.paced(futures::stream::iter(held.read(self.columns, self.schema)));
        // The turn passes on once the first rows are out, which may be all that is wanted.
        Ok(rows.inspect(move |_| drop(turn.take())).boxed())
    }
}

impl Operator for CacheReadExec {
    const NAME: &str = "CacheReadExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        if let Reading::Partitions { held, .. } = self.read.reading() {
            held.len().max(1)
        } else {
            1
        }
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        let Reading::Partitions { contents, .. } = self.read.reading() else {
            return Layout::default();
        };
        contents.layout.selected(&self.columns)
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let columns = self.schema.fields().iter().map(|field| field.name());
        write!(
            f,
            "table={}, level={}, columns=[{}]",
            self.name,
            self.read.entry.level.name,
            columns.format(", ")
        )
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context)?;
        let rows = self.clone().open(run.partition, workspace.clone()).try_flatten_stream();
        // A merge of sorted partitions needs them all open.
        Ok(run.give(match self.layout(&[]).order.is_empty() {
            true => self.readers.admit(&workspace, rows.boxed()),
            false => rows.boxed(),
        }))
    }
}
