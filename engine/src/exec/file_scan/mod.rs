//! Reads a table's files.

mod chunks;
mod samples;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::metrics::MetricBuilder;
use firesteel_catalog::Result;
use itertools::Itertools;

use super::key_filter::{KeyFilters, filter_batch};
use super::operator::{Operator, Run};
use super::source::{Produced, Readers, source_stream};
use super::{Executor, HashFunction, Layout, Plan};
use crate::encoding::EncodedTable;
use crate::storage::{Batches, FilePartition, Request, Scannable, read_ahead};
pub use chunks::FileChunks;
pub use samples::Samples;

#[derive(Clone)]
pub struct FileScanExec {
    pub name: String,
    table: Arc<dyn Scannable>,
    partitions: Arc<[FilePartition]>,
    pub request: Request,
    pub layout: Layout,
    pub key_filters: KeyFilters,
    pub readers: Readers,
    executor: Executor,
}

impl FileScanExec {
    pub fn new(
        name: &str,
        table: Arc<dyn Scannable>,
        columns: &[usize],
        executor: Executor,
    ) -> Self {
        let request = Request::new(table.columns(), columns, executor.context.clone());
        let threads = executor.resources.threads;
        let partitions: Arc<[FilePartition]> =
            table.partitions(&executor.context.settings(), threads, None).into();
        let rows = partitions.iter().flatten().map(|split| split.rows()).max().unwrap_or(0);
        let keys = table.bucket_columns().map(|keys| (keys.to_vec(), HashFunction::Bucket));
        let layout = Layout { keys, order: Vec::new() }.selected(columns);
        Self {
            name: name.to_owned(),
            table,
            partitions,
            request,
            layout,
            key_filters: KeyFilters::default(),
            readers: Readers::new(threads, columns.len(), rows),
            executor,
        }
    }

    /// Skips parts of files in which no row can pass all `conjuncts`. Other rows still need testing.
    pub fn pruned_by(&self, conjuncts: impl Iterator<Item = PhysicalExprRef>) -> Self {
        /// Each makes the test of a part's bounds slower.
        const MAX_CONJUNCTS: usize = 32;
        let predicate = conjunction(conjuncts.take(MAX_CONJUNCTS));
        let (request, Executor { context, resources, .. }) =
            (self.request.clone().with_predicate(predicate), &self.executor);
        let partitions =
            self.table.partitions(&context.settings(), resources.threads, Some(&request)).into();
        Self { partitions, request, ..self.clone() }
    }

    pub fn rows(&self) -> u64 {
        self.partitions.iter().flatten().map(|split| split.rows()).sum()
    }

    pub fn split_count(&self) -> usize {
        self.partitions.iter().map(Vec::len).sum()
    }

    pub fn has_row_groups(&self) -> bool {
        self.table.has_row_groups()
    }

    /// The rows that it reads, if the storage cache has all of them.
    pub fn in_storage_cache(&self) -> Result<Option<EncodedTable>> {
        let Executor { resources, uses_storage_cache: true, .. } = &self.executor else {
            return Ok(None);
        };
        resources.evictor.storage.table(&self.partitions, &self.request, resources)
    }
}

impl Operator for FileScanExec {
    const NAME: &str = "FileScanExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.request.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions.len().max(1)
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        self.layout.clone()
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let splits = self.split_count();
        let columns = self.request.schema.fields().iter().map(|field| field.name());
        write!(
            f,
            "table={}{}, splits={splits}, columns=[{}]",
            self.name,
            self.key_filters,
            columns.format(", ")
        )?;
        let query = self.partitions.iter().flatten().next().and_then(|split| split.describe());
        query.map_or(Ok(()), |query| write!(f, ", query={query}"))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (splits, mut numbers) =
            (self.partitions.get(run.partition).cloned().unwrap_or_default(), 0..);
        let skipped = MetricBuilder::new(run.metrics).counter("row_groups_skipped", run.partition);
        let (request, mut open): (_, Option<Batches>) = (self.request.clone(), None);
        let Executor { resources, uses_storage_cache, .. } = self.executor.clone();
        let key_sets = self.key_filters.sets(|column| column);
        let workspace = run.workspace(context)?;
        let rows = source_stream(workspace.clone(), move || {
            if let Some(batch) = open.as_mut().and_then(Iterator::next) {
                return Ok(Produced::Batches(Vec::from_iter(
                    Some(filter_batch(batch?, &key_sets)?).filter(|own| own.num_rows() > 0),
                )));
            }
            let number = numbers.next().unwrap_or(usize::MAX);
            let Some(split) = splits.get(number) else { return Ok(Produced::End) };
            read_ahead(&splits, number, &request);
            let note = &|count| skipped.add(count);
            open = Some(match uses_storage_cache {
                true => {
                    resources.evictor.storage.read(split.as_ref(), &request, &resources, note)?
                }
                false => split.read(&request, note)?,
            });
            Ok(Produced::Batches(Vec::new()))
        });
        Ok(run.give(self.readers.admit(&workspace, rows)))
    }
}
