//! Numbers the groups that one thread has seen. Keys are integers here.
//!
//! The final aggregation merges groups with equal keys, so an index may forget groups whenever
//! that is cheaper, and one key then simply has two numbers.

use super::hashed::Hashed;
use super::packing::Packing;
use super::{VECTOR_ROWS, kernels};
use crate::exec::BATCH_ROWS;
use crate::exec::keys::IntegerTable;

/// Past this many slots, an array is used only if the table has several rows for each.
const MAX_SPARSE_SLOTS: usize = 1 << 21;
const MAX_SLOTS: usize = 1 << 26;
/// With more groups than this in a hash table, a thread hands them on and starts again.
const MAX_HASHED_GROUPS: usize = 1 << 21;
/// From this many groups on, a hash table is judged by how much it has reduced its input.
const TRIAL_GROUPS: usize = 1 << 14;
const NO_GROUP: u32 = u32::MAX;

/// One key column of a vector, with bounds that hold for it.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub values: &'a [i64],
    pub low: i64,
    pub high: i64,
}

enum Index {
    /// An array with a slot for each combination of keys within these bounds.
    Slots {
        bounds: Vec<(i64, i64)>,
        groups: Vec<u32>,
    },
    /// A new group whenever the keys change. Ideal for sorted keys, and cheapest for keys that
    /// seldom repeat.
    Runs,
    /// A hash table, for keys that fit 64 bits together.
    Packed(Packing, IntegerTable),
    Hash(Hashed),
}

impl Index {
    fn hashing(bounds: Vec<(i64, i64)>) -> Self {
        match Packing::new(bounds) {
            Some(packing) => Self::Packed(packing, IntegerTable::with_capacity(0)),
            None => Self::Hash(Hashed::new()),
        }
    }
}

/// Whether so few rows have repeated a group that there are likely more groups than a table may
/// hold. Random keys repeat in proportion to the share of them that has been seen.
fn is_futile(groups: usize, rows: usize) -> bool {
    let expected = (rows / 32).min(groups * groups / (2 * MAX_HASHED_GROUPS));
    groups >= TRIAL_GROUPS && rows - groups < expected
}

pub struct Groups {
    /// Each group's keys, side by side.
    keys: Vec<i64>,
    width: usize,
    index: Index,
    /// The first group that the index may know, and the rows that have come since.
    first_indexed: usize,
    indexed_rows: usize,
    /// Rows to pass before hashing is tried again.
    bypassed_rows: usize,
    max_slots: usize,
}

fn slot_count(bounds: &[(i64, i64)]) -> usize {
    let span = |&(low, high): &(i64, i64)| {
        usize::try_from(high.abs_diff(low)).unwrap_or(usize::MAX).saturating_add(1)
    };
    bounds.iter().map(span).fold(1, usize::saturating_mul)
}

impl Groups {
    /// `table_rows` keeps a small table from paying for a large array, and none is larger than
    /// `array_bytes`.
    pub fn new(width: usize, table_rows: usize, array_bytes: usize) -> Self {
        let sparse = table_rows.saturating_mul(4).clamp(1024, MAX_SPARSE_SLOTS);
        let max_slots =
            (table_rows / 4).clamp(sparse, MAX_SLOTS).min(array_bytes / size_of::<u32>());
        Self {
            keys: Vec::new(),
            width,
            index: Index::Runs,
            first_indexed: 0,
            indexed_rows: 0,
            bypassed_rows: 0,
            max_slots,
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.width
    }

    /// Whether it is time to hand the groups on.
    pub fn is_full(&self) -> bool {
        match self.index {
            Index::Slots { .. } => false,
            // Earlier groups will get no more rows, so nothing is gained by keeping them.
            Index::Runs => self.len() >= BATCH_ROWS,
            Index::Packed(..) | Index::Hash(_) => self.len() >= MAX_HASHED_GROUPS,
        }
    }

    pub fn bytes(&self) -> usize {
        let index = match &self.index {
            Index::Slots { groups, .. } => size_of_val(&groups[..]),
            Index::Runs => 0,
            Index::Packed(_, table) => table.bytes(),
            Index::Hash(table) => table.bytes(),
        };
        index + size_of_val(&self.keys[..])
    }

    /// Gives each key's column, and forgets all groups.
    pub fn take_keys(&mut self) -> Vec<Vec<i64>> {
        let column =
            |position| self.keys.iter().skip(position).step_by(self.width).copied().collect();
        let columns = (0..self.width).map(column).collect();
        self.keys.clear();
        self.restart(Index::Runs);
        columns
    }

    fn restart(&mut self, index: Index) {
        (self.index, self.first_indexed, self.indexed_rows) = (index, self.len(), 0);
    }

    /// Writes each row's group to `out`. `are_sorted` says that equal keys are next to each other.
    pub fn assign(&mut self, keys: &[Keys], are_sorted: bool, out: &mut [u32]) {
        self.choose_index(keys, are_sorted);
        self.indexed_rows += out.len();
        self.bypassed_rows = self.bypassed_rows.saturating_sub(out.len());
        let (stored, width) = (&mut self.keys, self.width);
        let is_same = |stored: &[i64], group: usize, row: usize| {
            stored[group * width..][..width]
                .iter()
                .zip(keys)
                .all(|(&key, keys)| key == keys.values[row])
        };
        let add = |stored: &mut Vec<i64>, row: usize| {
            stored.extend(keys.iter().map(|keys| keys.values[row]));
            (stored.len() / width - 1) as u32
        };
        match &mut self.index {
            Index::Slots { bounds, groups } => {
                compute_slots(bounds, keys.iter().map(|keys| keys.values), out);
                for (row, out) in out.iter_mut().enumerate() {
                    let group = &mut groups[*out as usize];
                    if *group == NO_GROUP {
                        *group = add(stored, row);
                    }
                    *out = *group;
                }
            }
            Index::Runs => {
                // Changes are marked first, a column at a time, which needs no branches.
                out.fill(0);
                for keys in keys {
                    out[1..]
                        .iter_mut()
                        .zip(keys.values.windows(2))
                        .for_each(|(out, pair)| *out |= u32::from(pair[0] != pair[1]));
                }
                let mut count = stored.len() / width;
                out[0] = u32::from(count == 0 || !is_same(stored, count - 1, 0));
                stored.resize((count + out.iter().sum::<u32>() as usize) * width, 0);
                for out in out.iter_mut() {
                    count += *out as usize;
                    *out = count as u32 - 1;
                }
                for (position, keys) in keys.iter().enumerate() {
                    out.iter()
                        .zip(keys.values)
                        .for_each(|(&group, &key)| stored[group as usize * width + position] = key);
                }
            }
            Index::Packed(packing, table) => {
                let codes = &mut [0; VECTOR_ROWS][..out.len()];
                packing.pack(keys, codes);
                table.number(codes, out, |row| _ = add(stored, row));
                out.iter_mut().for_each(|out| *out += self.first_indexed as u32);
            }
            Index::Hash(table) => table.assign(keys, stored, out),
        }
    }

    fn choose_index(&mut self, keys: &[Keys], are_sorted: bool) {
        let covers = |bounds: &[(i64, i64)]| {
            bounds.iter().zip(keys).all(|(&(low, high), keys)| low <= keys.low && keys.high <= high)
        };
        let indexed = self.len() - self.first_indexed;
        match &mut self.index {
            Index::Slots { bounds, .. } if covers(bounds) => {}
            Index::Packed(..) | Index::Hash(_) if is_futile(indexed, self.indexed_rows) => {
                self.bypassed_rows = 16 * self.indexed_rows;
                self.restart(Index::Runs);
            }
            Index::Packed(packing, _) => {
                if let Some(bounds) = packing.outgrown_by(keys) {
                    self.restart(Index::hashing(bounds));
                }
            }
            Index::Hash(_) => {}
            _ if are_sorted || self.bypassed_rows > 0 => self.restart(Index::Runs),
            current => {
                let needed: Vec<(i64, i64)> =
                    keys.iter().map(|keys| (keys.low, keys.high)).collect();
                if let Index::Slots { bounds, .. } = current {
                    let wider = widened(bounds, &needed);
                    match slot_count(&wider) <= self.max_slots {
                        true => self.build_slots(wider),
                        false => self.restart(Index::hashing(wider)),
                    }
                } else if slot_count(&needed) <= self.max_slots {
                    self.restart(Index::Runs);
                    self.build_slots(needed);
                } else {
                    self.restart(Index::hashing(needed));
                }
            }
        }
    }

    /// Lays out slots for `bounds`, and puts in the groups that the last index had.
    fn build_slots(&mut self, bounds: Vec<(i64, i64)>) {
        let known = &self.keys[self.first_indexed * self.width..];
        let columns: Vec<Vec<i64>> = (0..self.width)
            .map(|position| known.iter().skip(position).step_by(self.width).copied().collect())
            .collect();
        let (mut slots, mut groups) =
            (vec![0; known.len() / self.width], vec![NO_GROUP; slot_count(&bounds)]);
        compute_slots(&bounds, columns.iter().map(Vec::as_slice), &mut slots);
        slots
            .into_iter()
            .zip(self.first_indexed..)
            .for_each(|(slot, group)| groups[slot as usize] = group as u32);
        self.index = Index::Slots { bounds, groups };
    }
}

fn compute_slots<'a>(
    bounds: &[(i64, i64)],
    columns: impl Iterator<Item = &'a [i64]>,
    slots: &mut [u32],
) {
    slots.fill(0);
    let mut stride = 1;
    for (&(low, high), keys) in bounds.iter().zip(columns).filter(|((low, high), _)| low < high) {
        kernels::add_slots(keys, low, stride, slots);
        stride *= high.abs_diff(low) as u32 + 1;
    }
}

/// Bounds that cover both, with a margin on each side that moved, so that they move seldom.
fn widened(current: &[(i64, i64)], needed: &[(i64, i64)]) -> Vec<(i64, i64)> {
    let widen = |(&(low, high), &(least, greatest)): (&(i64, i64), &(i64, i64))| {
        let margin = high.abs_diff(low) / 4;
        (
            if least < low { least.saturating_sub_unsigned(margin) } else { low },
            if greatest > high { greatest.saturating_add_unsigned(margin) } else { high },
        )
    };
    current.iter().zip(needed).map(widen).collect()
}
