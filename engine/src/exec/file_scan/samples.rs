//! Estimates for Parquet tables, from two of their row groups. Each column of each is read once.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use firesteel_catalog::Result;
use foldhash::quality::FixedState;
use itertools::Itertools;

use super::FileScanExec;
use crate::encoding::{ColumnStatistics, Spread, compact, integers, sampled};
use crate::error::FromDataFusion;
use crate::exec::{BATCH_ROWS, bounds};
use crate::storage::Cacheable;

const CACHE_BYTES: u64 = 32 << 20;
/// The row groups whose bounds are tried against a filter.
const CANDIDATES: usize = 16;
/// Of a longer row group, only the start is read.
const MAX_BATCHES: usize = 16;
const SAMPLE_ROWS: usize = 1024;

/// One column of one row group.
struct Sample {
    values: ArrayRef,
    statistics: ColumnStatistics,
    rows_read: usize,
    bounds: Option<(i64, i64)>,
}

pub struct Samples(moka::sync::Cache<(u64, u64), Arc<Sample>>);

impl Default for Samples {
    fn default() -> Self {
        let weigh = |_: &_, sample: &Arc<Sample>| {
            (4096 + sample.values.get_array_memory_size()).try_into().unwrap_or(u32::MAX)
        };
        Self(moka::sync::Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build())
    }
}

/// At most `count` of `all`, spread evenly.
fn spaced<T>(all: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(all.len());
    (0..count).map(move |number| &all[(2 * number + 1) * all.len() / (2 * count)])
}

impl FileScanExec {
    fn candidates(&self, count: usize) -> Vec<Cacheable> {
        let splits =
            self.partitions.iter().flatten().filter(|own| !own.is_in_memory()).collect_vec();
        spaced(&splits, count).filter_map(|own| own.cacheable(&self.request).ok()?).collect()
    }

    /// Gives nothing if it cannot be read. The scan reports that, if it comes to those rows.
    fn sample(&self, group: &Cacheable, column: usize) -> Option<Arc<Sample>> {
        let key = (group.identity, group.columns[column]);
        let read = || self.read_sample(group, column).map(Arc::new).ok();
        self.executor.resources.samples.0.optionally_get_with(key, read)
    }

    fn read_sample(&self, group: &Cacheable, column: usize) -> Result<Sample> {
        let rows = (group.whole.rows() as usize).min(MAX_BATCHES * BATCH_ROWS);

        let (mut statistics, mut rows_read) = (ColumnStatistics::default(), 0);
        let mut parts = vec![new_empty_array(self.request.schema.field(column).data_type())];
        for batch in group.whole.read(&self.request.only(&[column]), &|_| {})?.take(MAX_BATCHES) {
            let values = batch?.column(0).clone();
            let mut hashes = vec![0; values.len()];
            create_hashes([&values], &RandomState::default(), &mut hashes).sql()?;
            hashes
                .iter()
                .for_each(|hash| statistics.observe_hash(FixedState::default().hash_one(hash)));
            let picks = sampled(rows / SAMPLE_ROWS, rows_read, values.len()).map(|row| row as u32);
            parts.push(take(&values, &UInt32Array::from_iter_values(picks), None)?);
            rows_read += values.len();
        }
        let values = compact(&concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)?;
        let bounds = integers::from_array(&values).map(|values| bounds(&values));
        Ok(Sample { values, statistics, rows_read, bounds })
    }

    /// Estimates the rows that pass a filter of some `columns`, given the `share` of a sample that
    /// does.
    pub fn estimate_rows(
        &self,
        columns: &[usize],
        share: impl Fn(&RecordBatch) -> f64,
    ) -> Option<f64> {
        let candidates = self.candidates(CANDIDATES);
        let kept = candidates.iter().filter(|own| !own.is_ruled_out).collect_vec();
        let share_of = |group: &&Cacheable| {
            let rows = self.sample(group, *columns.first()?)?.values.len();
            let column = |(place, field): (usize, &Arc<Field>)| {
                let values = match columns.contains(&place) {
                    true => self.sample(group, place)?.values.clone(),
                    false => new_null_array(field.data_type(), rows),
                };
                Some((field.as_ref().clone().with_nullable(true), values))
            };
            let (fields, values): (Vec<_>, _) = self
                .request
                .schema
                .fields()
                .iter()
                .enumerate()
                .map(column)
                .collect::<Option<_>>()?;
            Some(share(&RecordBatch::try_new(Arc::new(Schema::new(fields)), values).ok()?))
        };
        let shares: Vec<f64> = spaced(&kept, 2).map(share_of).collect::<Option<_>>()?;
        let within = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
        let rows = self.rows() as f64 * kept.len() as f64 / candidates.len() as f64 * within;
        (!shares.is_empty()).then_some(rows)
    }

    pub fn spread(&self, column: usize) -> Spread {
        let samples =
            self.candidates(2).iter().filter_map(|group| self.sample(group, column)).collect_vec();
        let parts =
            samples.iter().map(|own| (own.values.len(), own.values.null_count(), own.bounds));
        Spread::new(distinct_count(&samples, self.rows()), parts)
    }
}

/// For a table of `rows`, if the samples can tell.
fn distinct_count(samples: &[Arc<Sample>], rows: u64) -> Option<f64> {
    let count = |parts: &[Arc<Sample>]| {
        ColumnStatistics::distinct_count(parts.iter().map(|own| &own.statistics))
    };
    let (seen, read) = (count(samples), samples.iter().map(|own| own.rows_read).sum::<usize>());
    let scale = rows as f64 / read as f64;
    let [one, other] = samples else { return (scale <= 1.0).then_some(seen) };
    let (first, second) = (count(&samples[..1]), count(&samples[1..]));
    let shared = first + second - seen;
    let are_apart = one.bounds.zip(other.bounds).is_some_and(|(a, b)| a.1 <= b.0 || b.1 <= a.0);
    // The fewer values there are, the more of them two random samples share.
    let estimate = (shared > first.min(second) / 4.0).then(|| (first * second / shared).max(seen));
    estimate
        .or((are_apart || scale < 2.0).then_some(seen * scale))
        .map(|own| own.min(seen * scale.max(1.0)))
}
