//! Numbers the different keys of some rows from zero, with no gaps.

use firesteel_catalog::Result;
use multiversion::multiversion;

use super::IntegerTable;
use crate::exec::fused::bounds;
use crate::exec::key_filter::is_dense;
use crate::postgres::current::check_interrupt;

pub const MISSING: u32 = u32::MAX;

/// 32 values of a dense range: which are keys, and how many keys come before them.
#[derive(Clone, Copy, Default)]
pub struct Word {
    bits: u32,
    rank: u32,
}

pub enum Index {
    /// Two bits for each value, which stay in the processor's cache where a table of row numbers
    /// would not. Keys are numbered in their order, and the last word is empty.
    Dense { min: i64, words: Vec<Word> },
    /// Keys are numbered as they come.
    Sparse(IntegerTable),
}

impl Index {
    /// An upper bound on its size, before it is made.
    pub fn bytes_for(keys: &[i64]) -> usize {
        match dense_range(keys) {
            Some((_, span)) => span as usize / 32 * size_of::<Word>(),
            None => IntegerTable::bytes_for(keys.len()),
        }
    }

    /// Gives each key's number, and how many numbers there are.
    pub fn new(keys: &[i64]) -> Result<(Self, Vec<u32>, usize)> {
        let Some((min, span)) = dense_range(keys) else { return sparse(keys) };
        let mut words = vec![Word::default(); span as usize / 32 + 2];
        keys.iter()
            .map(|key| key.abs_diff(min))
            .for_each(|offset| words[offset as usize / 32].bits |= 1 << (offset % 32));
        let (count, index) = (rank(&mut words), Self::Dense { min, words });
        let numbers = index.find(keys);
        Ok((index, numbers, count))
    }

    /// Each key's number, or [`MISSING`].
    pub fn find(&self, keys: &[i64]) -> Vec<u32> {
        match self {
            Self::Dense { min, words } => find_dense(*min, words, keys),
            Self::Sparse(table) => {
                let mut numbers = vec![0; keys.len()];
                table.find(keys, &mut numbers);
                numbers
            }
        }
    }
}

/// Sorts rows by their numbers, which are below `count`. Also gives where each number's rows start,
/// and where the last one's end.
pub fn rows_by_number(
    numbered: impl Iterator<Item = (u32, u32)> + Clone,
    count: usize,
) -> (Vec<u32>, Vec<u32>) {
    // Counted two places on, so that filling a group moves its start into place.
    let mut starts = vec![0u32; count + 2];
    numbered.clone().for_each(|(number, _)| starts[number as usize + 2] += 1);
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    let mut rows = vec![0; starts.pop().unwrap_or_default() as usize];
    for (number, row) in numbered {
        let next = &mut starts[number as usize + 1];
        rows[*next as usize] = row;
        *next += 1;
    }
    (starts, rows)
}

fn dense_range(keys: &[i64]) -> Option<(i64, u64)> {
    let (min, max) = if keys.is_empty() { (0, 0) } else { bounds(keys) };
    Some((min, max.abs_diff(min))).filter(|&(_, span)| is_dense(span, keys.len()))
}

#[multiversion(targets("x86_64+avx+avx2+bmi1+bmi2+fma+lzcnt+popcnt"))]
fn rank(words: &mut [Word]) -> usize {
    words.iter_mut().fold(0, |count, word| {
        word.rank = count;
        count + word.bits.count_ones()
    }) as usize
}

#[multiversion(targets("x86_64+avx+avx2+bmi1+bmi2+fma+lzcnt+popcnt"))]
fn find_dense(min: i64, words: &[Word], keys: &[i64]) -> Vec<u32> {
    let mut numbers = vec![0; keys.len()];
    for (number, key) in numbers.iter_mut().zip(keys) {
        let offset = key.wrapping_sub(min) as u64;
        let (Word { bits, rank }, bit) =
            (words[((offset / 32) as usize).min(words.len() - 1)], offset % 32);
        let absent = (bits >> bit & 1).wrapping_sub(1);
        *number = (rank + (bits & ((1 << bit) - 1)).count_ones()) | absent;
    }
    numbers
}

fn sparse(keys: &[i64]) -> Result<(Index, Vec<u32>, usize)> {
    const KEYS_BETWEEN_CHECKS: usize = 1 << 16;
    let (mut table, mut numbers) = (IntegerTable::with_capacity(keys.len()), vec![0; keys.len()]);
    for (keys, numbers) in
        keys.chunks(KEYS_BETWEEN_CHECKS).zip(numbers.chunks_mut(KEYS_BETWEEN_CHECKS))
    {
        check_interrupt()?;
        table.number(keys, numbers, |_| {});
    }
    let count = table.len();
    Ok((Index::Sparse(table), numbers, count))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn equal_keys_and_only_they_share_a_number(
            steps in prop::collection::vec(0..150i64, 0..100),
            stride in prop_oneof![Just(1i64), Just(i64::MAX / 7)],
            first in prop_oneof![Just(-50), Just(i64::MIN), Just(i64::MAX - 149)],
        ) {
            let key = |step: &i64| first.wrapping_add(step.wrapping_mul(stride));
            let (built, probed) = (steps.iter().map(key).collect_vec(), (-70..220).map(|step| key(&step)).collect_vec());
            let (index, numbers, count) = Index::new(&built).unwrap();
            prop_assert_eq!(count, built.iter().unique().count());
            prop_assert!(numbers.iter().copied().sorted().dedup().eq(0..count as u32));
            for (key, found) in probed.iter().zip(index.find(&probed)) {
                prop_assert_eq!(found, built.iter().position(|own| own == key).map_or(MISSING, |row| numbers[row]));
            }
        }
    }
}
