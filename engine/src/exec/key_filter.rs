//! Filters that a join's build side sends to the scans under its other side, so that rows which
//! cannot match are never decoded.
//!
//! A filter may pass rows that match nothing, but it treats all rows with one key alike. The
//! groups of an aggregate between the scan and the join are thus whole or absent.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use firesteel_catalog::Result;
use multiversion::multiversion;
use parking_lot::Mutex;

use crate::encoding::{Offset, Packed, Rows, Spread, integers, with_offsets};

/// A filter that would pass more than this share of a column's values is not worth its time.
const MAX_USEFUL_SHARE: f64 = 0.6;
/// Keys that span less than this, or than this many for each key, get a bit for each value.
const SMALL_SPAN: u64 = 1 << 23;
const SPAN_PER_KEY: u64 = 128;
const BLOOM_BITS_PER_KEY: usize = 16;

pub fn is_dense(span: u64, keys: usize) -> bool {
    span < (keys as u64).saturating_mul(SPAN_PER_KEY).clamp(SMALL_SPAN, u32::MAX.into())
}

#[inline]
pub const fn scramble(key: i64) -> u64 {
    let product = (key as u64 ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// The keys that a build side has, and perhaps some more.
pub struct KeySet {
    pub min: i64,
    pub max: i64,
    /// A bit for each value from `min`, and a last word of zeros. Or else a Bloom filter.
    words: Vec<u64>,
    is_exact: bool,
    /// Whether it has every value from its least to its greatest. It then needs no words.
    pub is_range: bool,
    distinct: usize,
}

/// The word and the bits that stand for `key` in a Bloom filter, whose size is a power of two.
#[inline]
fn bloom_bits(key: i64, words: usize) -> (usize, u64) {
    let hash = scramble(key) as usize;
    ((hash / BLOOM_MASKS.len()) & (words - 1), BLOOM_MASKS[hash % BLOOM_MASKS.len()])
}

/// Words with about four bits set. Looking one up takes fewer instructions than making it.
static BLOOM_MASKS: [u64; 2048] = {
    let (mut masks, mut index) = ([0; _], 0);
    while index < masks.len() {
        let hash = scramble(scramble(index as i64) as i64);
        masks[index] = 1 << (hash & 63)
            | 1 << (hash >> 6 & 63)
            | 1 << (hash >> 12 & 63)
            | 1 << (hash >> 18 & 63);
        index += 1;
    }
    masks
};

impl KeySet {
    pub fn new(keys: &[i64]) -> Self {
        let (min, max) = super::fused::bounds(keys);
        let span = if keys.is_empty() { 0 } else { max.abs_diff(min) };
        if !is_dense(span, keys.len()) {
            let mut words = vec![0; (keys.len() * BLOOM_BITS_PER_KEY / 64).next_power_of_two()];
            for &key in keys {
                let (word, bits) = bloom_bits(key, words.len());
                words[word] |= bits;
            }
            return Self {
                min,
                max,
                words,
                is_exact: false,
                is_range: false,
                distinct: keys.len(),
            };
        }
        let mut words = vec![0u64; span as usize / 64 + 2];
        keys.iter()
            .map(|key| key.abs_diff(min))
            .for_each(|offset| words[offset as usize / 64] |= 1 << (offset % 64));
        let distinct = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { min, max, words, is_exact: true, is_range: span < distinct as u64, distinct }
    }

    /// All that is within its bounds, which takes next to no time to test.
    fn widened(&self) -> Self {
        Self { words: Vec::new(), is_exact: false, is_range: true, ..*self }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    #[inline]
    fn has_exactly(&self, key: i64) -> bool {
        let offset = key.wrapping_sub(self.min) as u64;
        self.words[((offset / 64) as usize).min(self.words.len() - 1)] >> (offset % 64) & 1 != 0
    }

    #[inline]
    fn has_perhaps(&self, key: i64) -> bool {
        let (word, bits) = bloom_bits(key, self.words.len());
        self.words[word] & bits == bits
    }

    /// Whether any key from `low` to `high` may be in it.
    pub fn overlaps(&self, low: i64, high: i64) -> bool {
        /// Looking further would take as long as testing the rows.
        const MAX_WORDS: u64 = 1024;
        let (low, high) = (low.max(self.min), high.min(self.max));
        let word = |key: i64| key.abs_diff(self.min) as usize / 64;
        low <= high
            && (!self.is_exact
                || high.abs_diff(low) / 64 > MAX_WORDS
                || self.words[word(low)..=word(high)].iter().any(|&word| word != 0))
    }

    /// Copies those of `rows` whose values may be in it, and gives their number. Not for a range.
    pub fn select(&self, values: &Packed, rows: Rows, out: &mut [u16]) -> usize {
        with_offsets!(values, |offsets| select(self, offsets, values.min, rows, out))
    }
}

#[multiversion(targets("x86_64+avx+avx2+bmi1+bmi2+fma+lzcnt+popcnt"))]
fn select<T: Offset>(set: &KeySet, offsets: &[T], min: i64, rows: Rows, out: &mut [u16]) -> usize {
    #[inline(always)]
    fn keep<T: Offset>(
        offsets: &[T],
        rows: Rows,
        out: &mut [u16],
        test: impl Fn(T) -> bool,
    ) -> usize {
        let mut count = 0;
        let mut step = |row: u16, offset: T| {
            out[count] = row;
            count += usize::from(test(offset));
        };
        match rows {
            Rows::Range { start, end } => offsets[start..end]
                .iter()
                .zip(start as u16..)
                .for_each(|(&own, row)| step(row, own)),
            Rows::List(list) => list.iter().for_each(|&row| step(row, offsets[usize::from(row)])),
        }
        count
    }
    let key = |offset: T| min.wrapping_add(offset.into() as i64);
    match set.is_exact {
        true => keep(offsets, rows, out, |offset| set.has_exactly(key(offset))),
        false => keep(offsets, rows, out, |offset| set.has_perhaps(key(offset))),
    }
}

/// Where a join puts the set for one of its keys, before it starts its other side.
#[derive(Clone, Default)]
pub struct KeyFilter(Arc<Mutex<Option<Arc<KeySet>>>>);

impl KeyFilter {
    /// With no set, every row passes. A set rejects NULLs.
    pub fn set(&self, keys: Option<KeySet>) {
        *self.0.lock() = keys.map(Arc::new);
    }
}

/// The filters on one scan. Joins above it add theirs while the plan is made.
#[derive(Clone, Default)]
pub struct KeyFilters(Arc<Mutex<Vec<Subscription>>>);

struct Subscription {
    column: usize,
    spread: Spread,
    filter: KeyFilter,
}

/// Each with the position of its column, the most selective first.
pub type KeySets = Vec<(usize, Arc<KeySet>)>;

impl KeyFilters {
    pub fn add(&self, column: usize, spread: Spread, filter: KeyFilter) {
        self.0.lock().push(Subscription { column, spread, filter });
    }

    /// Those that are ready. `place` gives a column's position for the scan.
    pub fn sets(&self, place: impl Fn(usize) -> usize) -> KeySets {
        let mut sets = Vec::new();
        for Subscription { column, spread, filter } in self.0.lock().iter() {
            let Some(set) = filter.0.lock().clone() else { continue };
            let share = spread
                .distinct
                .map_or(MAX_USEFUL_SHARE, |all| (set.distinct as f64 / all).min(1.0));
            let share = share * (1.0 - spread.null_share);
            let set = if share <= MAX_USEFUL_SHARE { set } else { set.widened().into() };
            sets.push((share, place(*column), set));
        }
        sets.sort_by(|one, other| one.0.total_cmp(&other.0));
        sets.into_iter().map(|(_, column, set)| (column, set)).collect()
    }
}

/// What EXPLAIN adds to a scan that has any.
impl fmt::Display for KeyFilters {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.lock().len() {
            0 => Ok(()),
            count => write!(f, ", join_filters={count}"),
        }
    }
}

/// The rows of `batch` that pass `sets`.
pub fn filter_batch(batch: RecordBatch, sets: &KeySets) -> Result<RecordBatch> {
    let passes = |(column, set): &(usize, Arc<KeySet>)| {
        let (keys, nulls) =
            (integers::from_array(batch.column(*column))?, batch.column(*column).nulls());
        let found = match set.is_exact {
            _ if set.is_range => BooleanBuffer::collect_bool(keys.len(), |row| {
                (set.min..=set.max).contains(&keys[row])
            }),
            true => BooleanBuffer::collect_bool(keys.len(), |row| set.has_exactly(keys[row])),
            false => BooleanBuffer::collect_bool(keys.len(), |row| set.has_perhaps(keys[row])),
        };
        Some(nulls.map_or(found.clone(), |nulls| &found & nulls.inner()))
    };
    match sets.iter().filter_map(passes).reduce(|one, other| &one & &other) {
        Some(kept) => Ok(filter_record_batch(&batch, &BooleanArray::from(kept))?),
        None => Ok(batch),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn keys() -> impl Strategy<Value = Vec<i64>> {
        let near = |centre: i64| {
            prop::collection::vec(
                (0..200i64).prop_map(move |step| centre.wrapping_add(step)),
                0..60,
            )
        };
        prop_oneof![
            near(-100),
            near(i64::MIN),
            near(i64::MAX - 199),
            prop::collection::vec(any::<i64>(), 0..60)
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_set_passes_all_its_keys_and_an_exact_one_no_others(built in keys(), others in keys()) {
            let (set, probed) = (KeySet::new(&built), [&built[..], &others].concat());
            let mut out = vec![0; probed.len()];
            let count = set.select(&Packed::new(&probed), Rows::all(probed.len()), &mut out);
            for (row, key) in probed.iter().enumerate() {
                let passes = out[..count].contains(&(row as u16));
                match built.contains(key) {
                    true => prop_assert!(passes && set.overlaps(*key, *key)),
                    false => prop_assert!(!passes || !set.is_exact),
                }
            }
        }
    }
}
