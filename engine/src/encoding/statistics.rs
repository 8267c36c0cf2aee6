//! What is known about one column of a partition.

use std::collections::BTreeSet;

/// Hashes kept for the distinct count, whose error is then about 6%.
const SKETCH_SIZE: usize = 256;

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
        let mut all = Self::default();
        for part in parts {
            let limit = all.largest_kept;
            part.smallest_hashes.range(..limit).for_each(|&hash| all.observe_hash(hash));
        }
        let hashes = all.smallest_hashes;
        match hashes.iter().nth(SKETCH_SIZE - 1) {
            Some(&hash) => (SKETCH_SIZE - 1) as f64 * (u64::MAX as f64 / hash as f64),
            None => hashes.len() as f64,
        }
    }
}
