//! What every table in files gives a scan: splits, packed into partitions.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::Guarantee;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use firesteel_catalog::{Column, Location, Result};
use foldhash::quality::RandomState;
use itertools::Itertools;

use super::RowGroup;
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

    /// Equal for two scans of one table with the same columns, whatever its rows are.
    fn identity(&self) -> u64;

    /// Where an external table's files are.
    fn location(&self) -> Option<&Location> {
        None
    }

    /// If it has buckets, their keys. Each partition is then one bucket.
    fn bucket_columns(&self) -> Option<&[usize]> {
        None
    }

    /// Whether any of it is in files that the storage cache can keep.
    fn has_row_groups(&self) -> bool;

    /// All its rows, if they are in memory and no more than `most`.
    fn in_memory(&self, _most: usize) -> Option<Result<Vec<RecordBatch>>> {
        None
    }

    /// With a `request`, may leave out what its predicate rules out.
    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        request: Option<&Request>,
    ) -> Vec<FilePartition>;
}

/// A table that is opened only once the filter above its scan is known.
pub trait Deferred: Send + Sync {
    /// That of the table that it opens, if all scans in a statement would find the same rows.
    fn identity(&self) -> Option<u64>;

    /// It may leave out rows that fail a conjunct. The others still need testing.
    fn open(&self, wanted: &Wanted) -> Result<Arc<dyn Scannable>>;
}

pub struct Wanted<'a> {
    /// The positions of the columns that are read, and their schema.
    pub columns: &'a [usize],
    pub schema: &'a DFSchema,
    pub conjuncts: Vec<&'a Expr>,
    pub context: &'a Arc<Context>,
    pub threads: usize,
}

/// Has remote bytes on their way by the time that the splits after `current` are read.
pub fn read_ahead(splits: &[Arc<dyn Split>], current: usize, request: &Request) {
    /// The farther call may get no more than a footer.
    const DISTANCES: [usize; 2] = [3, 12];
    for distance in DISTANCES {
        let first = if current == 0 { 1 } else { current + distance };
        splits.iter().take(current + distance + 1).skip(first).for_each(|own| own.expect(request));
    }
}

/// A part of a table that can be read alone.
pub trait Split: Send + Sync {
    fn rows(&self) -> u64;

    /// Equal only for the same rows.
    fn identity(&self) -> u64;

    fn is_in_memory(&self) -> bool {
        false
    }

    /// What EXPLAIN shows of it.
    fn describe(&self) -> Option<&str> {
        None
    }

    /// Starts to fetch what reading it will need, if that is remote.
    fn expect(&self, _: &Request) {}

    /// Present if this is part of a file, and the request's columns read the same for everyone.
    fn cacheable(&self, _: &Request) -> Result<Option<Cacheable>> {
        Ok(None)
    }

    /// Present if this is one row group. It has the deleted rows too.
    fn row_group(&self, _: &Request) -> Result<Option<RowGroup>> {
        Ok(None)
    }

    /// `skipped` is told how many row groups the predicate ruled out.
    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches>;
}

/// A row group or a run of lines, as the storage cache knows it.
pub struct Cacheable {
    pub identity: u64,
    /// A fingerprint for each of the request's columns.
    pub columns: Vec<u64>,
    /// Whether its bounds show that no row satisfies the request's predicate.
    pub is_ruled_out: bool,
    /// All its rows, with any that were deleted.
    pub whole: Arc<dyn Split>,
    /// Those that were not, if any were.
    pub live: Option<BooleanBuffer>,
}

/// Part of a table, as one partition.
pub struct SomeSplits {
    pub table: Arc<dyn Scannable>,
    pub splits: FilePartition,
}

impl Scannable for SomeSplits {
    fn columns(&self) -> &[Column] {
        self.table.columns()
    }

    fn identity(&self) -> u64 {
        fingerprint(self.splits.iter().map(|split| split.identity()).collect_vec())
    }

    fn has_row_groups(&self) -> bool {
        self.table.has_row_groups()
    }

    fn partitions(&self, _: &Settings, _: usize, _: Option<&Request>) -> Vec<FilePartition> {
        vec![self.splits.clone()]
    }
}

/// Stands for `value` within this process. It is seeded at random, so no input can be made to
/// collide with another.
pub fn fingerprint(value: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(value)
}

/// What a scan wants of each file.
#[derive(Clone)]
pub struct Request {
    /// Each with its position in the table.
    pub columns: Arc<[(usize, Column)]>,
    pub schema: SchemaRef,
    pub(super) pruning: Option<Arc<PruningPredicate>>,
    pub context: Arc<Context>,
}

impl Request {
    /// For those of a table's columns that are at `positions`.
    pub fn new(all: &[Column], positions: &[usize], context: Arc<Context>) -> Self {
        Self::of(
            positions.iter().map(|&position| (position, all[position].clone())).collect(),
            context,
        )
    }

    /// For some of this request's columns, and all rows.
    pub fn only(&self, places: &[usize]) -> Self {
        Self::of(
            places.iter().map(|&place| self.columns[place].clone()).collect(),
            self.context.clone(),
        )
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    fn of(columns: Vec<(usize, Column)>, context: Arc<Context>) -> Self {
        let schema =
            Column::arrow_schema(&columns.iter().map(|(_, column)| column.clone()).collect_vec());
        Self { columns: columns.into(), schema, pruning: None, context }
    }

    /// Lets the scan skip rows that cannot satisfy `predicate`. Other rows still need testing.
    pub fn with_predicate(self, predicate: PhysicalExprRef) -> Self {
        let builder = PruningPredicateBuilder::new().with_file_schema(self.schema.clone());
        Self { pruning: builder.build(predicate), ..self }
    }

    /// The places of the columns that the predicate ties to a list of values, each with those values.
    pub(super) fn pinned(&self) -> impl Iterator<Item = (usize, ArrayRef)> {
        let guarantees = self.pruning.iter().flat_map(|pruning| pruning.literal_guarantees());
        guarantees.filter(|own| own.guarantee == Guarantee::In).filter_map(|guarantee| {
            let (place, field) = self.schema.column_with_name(&guarantee.column.name)?;
            let values = ScalarValue::iter_to_array(guarantee.literals.iter().cloned()).ok()?;
            (values.data_type() == field.data_type()).then_some((place, values))
        })
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().map(|(_, column)| column).find(|column| column.name == name)
    }

    pub fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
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
