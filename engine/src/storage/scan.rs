//! What every table in files gives a scan: splits, packed into partitions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use firesteel_catalog::{Column, Result};
use itertools::Itertools;

use crate::postgres::context::Context;
use crate::postgres::settings::Settings;

/// No partition is split smaller than this.
const MIN_PARTITION_BYTES: u64 = 4 << 20;
/// Opening a file costs as much as reading this many bytes.
pub(super) const OPEN_COST_BYTES: u64 = 64 << 10;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
pub type FilePartition = Vec<Arc<dyn Split>>;

pub trait Scannable: Send + Sync {
    fn columns(&self) -> &[Column];

    /// With a `request`, may leave out what its predicate rules out.
    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        request: Option<&Request>,
    ) -> Vec<FilePartition>;
}

/// A part of a table that can be read alone.
pub trait Split: Send + Sync {
    fn rows(&self) -> u64;

    /// `skipped` is told how many row groups the predicate ruled out.
    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches>;
}

/// What a scan wants of each file.
#[derive(Clone)]
pub struct Request {
    /// Each with its position in the table.
    pub(super) columns: Arc<[(usize, Column)]>,
    pub schema: SchemaRef,
    pub(super) pruning: Option<Arc<PruningPredicate>>,
    pub(super) context: Arc<Context>,
}

impl Request {
    pub fn new(columns: Vec<(usize, Column)>, context: Arc<Context>) -> Self {
        let schema =
            Column::arrow_schema(&columns.iter().map(|(_, column)| column.clone()).collect_vec());
        Self { columns: columns.into(), schema, pruning: None, context }
    }

    /// Lets the scan skip rows that cannot satisfy `predicate`. Other rows still need testing.
    pub fn with_predicate(self, predicate: PhysicalExprRef) -> Self {
        let builder = PruningPredicateBuilder::new().with_file_schema(self.schema.clone());
        Self { pruning: builder.build(predicate), ..self }
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().map(|(_, column)| column).find(|column| column.name == name)
    }

    pub(super) fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

/// Cuts a list of pieces, given by their sizes, into runs of like size. There are enough for every
/// thread, and none is larger than the setting unless one piece is.
pub(super) fn pack(sizes: &[u64], settings: &Settings, threads: usize) -> Vec<Range<usize>> {
    let total = sizes.iter().copied().fold(1, u64::saturating_add);
    let needed = total.div_ceil(settings.max_partition_bytes);
    let count = needed.max((total / MIN_PARTITION_BYTES).min(threads as u64));
    let (mut runs, mut passed, mut current) = (Vec::<Range<usize>>::new(), 0u128, None);
    for (index, &size) in sizes.iter().enumerate() {
        // A piece goes where its middle falls.
        let number = (passed + u128::from(size / 2)) * u128::from(count) / u128::from(total);
        passed += u128::from(size);
        match runs.last_mut().filter(|_| current == Some(number)) {
            Some(run) => run.end += 1,
            None => runs.push(index..index + 1),
        }
        current = Some(number);
    }
    runs
}
