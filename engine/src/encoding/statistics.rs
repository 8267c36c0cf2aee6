//! What is known about one column of a partition.

use std::collections::BTreeSet;

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use itertools::Itertools;

use super::{Offset, Packed, with_offsets};

/// Hashes kept for the distinct count, whose error is then about 6%.
const SKETCH_SIZE: usize = 256;

/// Estimates for a column of a whole table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub distinct: Option<f64>,
    /// How many integers lie from its least to its greatest.
    pub span: Option<f64>,
    pub null_share: f64,
}

impl Spread {
    /// Each part has its rows, its NULLs, and its bounds if it has integers.
    pub fn new(
        distinct: Option<f64>,
        parts: impl Iterator<Item = (usize, usize, Option<(i64, i64)>)>,
    ) -> Self {
        let (mut rows, mut nulls, mut low, mut high) = (0, 0, i64::MAX, i64::MIN);
        for (own_rows, own_nulls, bounds) in parts {
            (rows, nulls) = (rows + own_rows, nulls + own_nulls);
            if let Some(own) = bounds.filter(|_| own_nulls < own_rows) {
                (low, high) = (low.min(own.0), high.max(own.1));
            }
        }
        let span = (low <= high).then(|| high.abs_diff(low) as f64 + 1.0);
        Self { distinct, span, null_share: nulls as f64 / rows.max(1) as f64 }
    }
}

#[derive(Clone, Debug)]
pub struct ColumnStatistics {
    /// The smallest hashes of the values. How small they are tells how many values there are,
    /// and sketches merge by union.
    smallest_hashes: BTreeSet<u64>,
    largest_kept: u64,
    last: Option<i64>,
    pub is_sorted: bool,
    /// Known only where the values rise strictly.
    pub is_unique: bool,
}

impl Default for ColumnStatistics {
    fn default() -> Self {
        Self {
            smallest_hashes: BTreeSet::new(),
            largest_kept: u64::MAX,
            last: None,
            is_sorted: true,
            is_unique: true,
        }
    }
}

impl ColumnStatistics {
    #[inline]
    pub fn observe_hash(&mut self, hash: u64) {
        if hash < self.largest_kept
            && self.smallest_hashes.insert(hash)
            && self.smallest_hashes.len() > SKETCH_SIZE
        {
            self.largest_kept = self.smallest_hashes.pop_last().unwrap_or(u64::MAX);
        }
    }

    pub fn observe_integers(&mut self, values: &Packed) {
        /// Marking which of so few values occur is faster than hashing each row's.
        const MAX_MARKED: usize = 4096;
        let mut observe = |offset: u64| {
            self.observe_hash(
                FixedState::default().hash_one(values.min.wrapping_add(offset as i64)),
            )
        };
        if values.max.abs_diff(values.min) >= MAX_MARKED as u64 {
            return with_offsets!(values, |offsets| offsets
                .iter()
                .for_each(|&own| observe(widen(own))));
        }
        let mut occurs = [false; MAX_MARKED];
        with_offsets!(values, |offsets| offsets
            .iter()
            .for_each(|&own| occurs[widen(own) as usize % MAX_MARKED] = true));
        occurs.iter().positions(|&own| own).for_each(|offset| observe(offset as u64));
    }

    /// Follows the order of a chunk's values. Only integers without NULLs have a known one.
    pub fn observe_order(&mut self, values: Option<&[i64]>) {
        let follows = |test: fn(&i64, &i64) -> bool| {
            values.is_some_and(|values| {
                self.last.iter().chain(values).is_sorted_by(|a, b| test(a, b))
            })
        };
        let (is_sorted, is_unique) =
            (self.is_sorted && follows(i64::le), self.is_unique && follows(i64::lt));
        (self.is_sorted, self.is_unique) = (is_sorted, is_unique);
        self.last = values.and_then(|values| values.last().copied());
    }

    pub fn distinct_count<'a>(parts: impl Iterator<Item = &'a Self>) -> f64 {
        let hashes = parts.map(|part| &part.smallest_hashes).kmerge().dedup();
        match (1..=SKETCH_SIZE).zip(hashes).last() {
            Some((SKETCH_SIZE, &hash)) => {
                (SKETCH_SIZE - 1) as f64 * (u64::MAX as f64 / hash as f64)
            }
            last => last.map_or(0.0, |(count, _)| count as f64),
        }
    }
}

fn widen(offset: impl Offset) -> u64 {
    offset.into()
}

/// One row in each `stride`, of the `count` rows that come after `before` others. Its place varies,
/// or the sample would fall in step with data that repeats.
pub fn sampled(stride: usize, before: usize, count: usize) -> impl Iterator<Item = usize> {
    let stride = stride.max(1);
    let pick =
        move |step: usize| step * stride + FixedState::default().hash_one(step) as usize % stride;
    let picks = (before / stride..(before + count).div_ceil(stride)).map(pick);
    picks.filter_map(move |row| row.checked_sub(before).filter(|&own| own < count))
}
