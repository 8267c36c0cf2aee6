//! Divides rows so that equal keys are in one bucket.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat, interleave, take_record_batch};
use datafusion::common::hash_utils::{RandomState, create_hashes};

use datafusion::physical_expr::PhysicalExprRef;

use firesteel_catalog::Result;
use itertools::Itertools;

use crate::encoding::integers;
use crate::error::FromDataFusion;
use crate::exec::expression::evaluate_all;
use crate::exec::key_filter::scramble;
use crate::exec::keys::{as_integers, rows_by_number};
use crate::exec::workspace::{Workspace, in_parallel};

/// A table of this many groups stays in the processor's second cache.
pub const BUCKET_ROWS: usize = 1 << 15;
/// With more, a batch has too few rows for each.
const MAX_HASHED_BUCKETS: usize = 512;
/// Runs this long are copied whole rather than row by row.
const MIN_COPIED_RUN: usize = 256;
/// Rows of a batch looked at to choose ranges.
const SAMPLES: usize = 8;

/// A batch whose rows are in the order of their buckets.
struct Divided {
    batch: RecordBatch,
    first_bucket: usize,
    /// Where each bucket from the first starts, and where the last ends.
    starts: Vec<u32>,
}

pub struct Buckets {
    batches: Vec<Divided>,
    count: usize,
    next: AtomicUsize,
}

impl Buckets {
    /// No batch is empty.
    pub async fn new(
        batches: Vec<RecordBatch>,
        keys: Vec<PhysicalExprRef>,
        threads: usize,
        workspace: &Workspace,
    ) -> Result<Self> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let count = if rows < BUCKET_ROWS / 4 {
            1
        } else {
            rows.div_ceil(BUCKET_ROWS).next_multiple_of(threads)
        };
        if count == 1 {
            let whole = |batch: RecordBatch| Divided {
                starts: vec![0, batch.num_rows() as u32],
                first_bucket: 0,
                batch,
            };
            return Ok(Self {
                batches: batches.into_iter().map(whole).collect(),
                count,
                next: AtomicUsize::new(0),
            });
        }
        if let Some(batches) = by_ranges(&batches, &keys[0], count) {
            return Ok(Self { batches, count, next: AtomicUsize::new(0) });
        }
        let (count, seed, share) =
            (count.min(MAX_HASHED_BUCKETS), rand::random(), batches.len().div_ceil(threads));
        let start = |own: Vec<RecordBatch>| {
            let (keys, time, pacer) = (keys.clone(), workspace.time.clone(), workspace.pacer());
            async move {
                let mut divided = Vec::new();
                for batch in own {
                    pacer.pace().await;
                    let _timer = time.timer();
                    divided.push(by_hash(&batch, &keys, count, seed)?);
                }
                Ok(divided)
            }
        };
        let tasks = batches
            .into_iter()
            .chunks(share)
            .into_iter()
            .map(|own| start(own.collect()))
            .collect_vec();
        let batches = in_parallel(tasks).await?.into_iter().flatten().collect();
        Ok(Self { batches, count, next: AtomicUsize::new(0) })
    }

    pub fn empty(count: usize) -> Self {
        Self { batches: Vec::new(), count, next: AtomicUsize::new(0) }
    }

    pub fn push_by_hash(
        &mut self,
        batch: &RecordBatch,
        keys: &[PhysicalExprRef],
        seed: u64,
    ) -> Result<()> {
        by_hash(batch, keys, self.count, seed).map(|divided| self.batches.push(divided))
    }

    /// A bucket that nobody has taken yet.
    pub fn take_next(&self) -> Option<Result<RecordBatch>> {
        let numbers = std::iter::repeat_with(|| self.next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|&bucket| bucket < self.count).find_map(|bucket| self.get(bucket))
    }

    /// Absent if it has no rows.
    pub fn get(&self, bucket: usize) -> Option<Result<RecordBatch>> {
        let runs = self.batches.iter().filter_map(|own| {
            let &[start, end] =
                own.starts.get(bucket.checked_sub(own.first_bucket)?..)?.first_chunk()?;
            (start < end).then_some((&own.batch, start as usize..end as usize))
        });
        let runs = Some(runs.collect_vec()).filter(|runs| !runs.is_empty())?;
        let rows: usize = runs.iter().map(|(_, rows)| rows.len()).sum();
        let places = (rows < MIN_COPIED_RUN * runs.len()).then(|| {
            let mut places = Vec::with_capacity(rows);
            runs.iter()
                .enumerate()
                .for_each(|(run, (_, rows))| places.extend(rows.clone().map(|row| (run, row))));
            places
        });
        let column = |at: usize| match &places {
            Some(places) => interleave(
                &runs.iter().map(|(batch, _)| batch.column(at).as_ref()).collect_vec(),
                places,
            ),
            None => {
                let slices = runs
                    .iter()
                    .map(|(batch, rows)| batch.column(at).slice(rows.start, rows.len()))
                    .collect_vec();
                concat(&slices.iter().map(AsRef::as_ref).collect_vec())
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let columns = (0..runs[0].0.num_columns()).map(column).try_collect();
        Some(
            columns
                .and_then(|columns| {
                    RecordBatch::try_new_with_options(runs[0].0.schema(), columns, &options)
                })
                .map_err(Into::into),
        )
    }
}

/// Moves no rows, but needs each batch to be in the order of its first key, which is an integer
/// with many values.
fn by_ranges(batches: &[RecordBatch], key: &PhysicalExprRef, count: usize) -> Option<Vec<Divided>> {
    let sorted = |batch: &RecordBatch| {
        let key = evaluate_all([key], batch)
            .ok()?
            .pop()
            .filter(|key| key.null_count() == 0 && integers::always_fits(key.data_type()))?;
        as_integers(&key).ok().filter(|key| key.is_sorted())
    };
    let keys: Vec<ScalarBuffer<i64>> = batches.iter().map(sorted).collect::<Option<_>>()?;
    let samples = keys
        .iter()
        .flat_map(|own| own.iter().step_by(own.len().div_ceil(SAMPLES)))
        .copied()
        .sorted_unstable()
        .collect_vec();
    let limits =
        (1..count).map(|bucket| samples[bucket * samples.len() / count]).dedup().collect_vec();
    let divide = |(batch, keys): (&RecordBatch, &ScalarBuffer<i64>)| {
        let [first_bucket, last] = [keys[0], keys[keys.len() - 1]]
            .map(|key| limits.partition_point(|&limit| limit <= key));
        let inner = limits[first_bucket..last]
            .iter()
            .map(|&limit| keys.partition_point(|&key| key < limit));
        let starts =
            [0].into_iter().chain(inner).chain([keys.len()]).map(|row| row as u32).collect();
        Divided { batch: batch.clone(), first_bucket, starts }
    };
    (2 * limits.len() >= count).then(|| batches.iter().zip(&keys).map(divide).collect())
}

fn by_hash(
    batch: &RecordBatch,
    keys: &[PhysicalExprRef],
    count: usize,
    seed: u64,
) -> Result<Divided> {
    let mut buckets = vec![0; batch.num_rows()];
    create_hashes(&evaluate_all(keys, batch)?, &RandomState::with_seed(seed), &mut buckets)
        .sql()?;
    // DataFusion seeds only the first key's hash, and none of a NULL.
    buckets
        .iter_mut()
        .for_each(|hash| *hash = ((scramble((*hash ^ seed) as i64) >> 32) * count as u64) >> 32);
    let (starts, order) =
        rows_by_number(buckets.iter().map(|&bucket| bucket as u32).zip(0..), count);
    let batch = match order.is_sorted() {
        true => batch.clone(),
        false => take_record_batch(batch, &UInt32Array::from(order))?,
    };
    Ok(Divided { batch, first_bucket: 0, starts })
}
