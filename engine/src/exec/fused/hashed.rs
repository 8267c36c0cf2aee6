//! A hash table that numbers keys, a vector at a time. The keys themselves are kept elsewhere.

use super::VECTOR_ROWS;
use super::groups::Keys;
use crate::exec::key_filter::scramble;

/// Loads for this many rows are started together, so that their cache misses overlap.
const LOOKAHEAD: usize = 64;
/// A smaller table is in the processor's cache anyway.
const CACHED_SLOTS: usize = 1 << 15;

/// The keys of one vector's rows, and those that have been numbered.
pub trait Store {
    fn is_same(&self, row: usize, number: usize) -> bool;

    /// Keeps a row's key, and gives its number.
    fn add(&mut self, row: usize) -> usize;

    /// Reads a part of a key, to bring it into the processor's cache.
    fn touch(&self, number: usize) -> u8;
}

/// Part of a hash, which also says where the slot belongs, and one more than its number.
#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    successor: u32,
}

/// Open addressing, at most half full.
pub struct Hashed {
    slots: Vec<Slot>,
    used: usize,
    pub seed: u64,
}

impl Hashed {
    pub fn new() -> Self {
        Self { slots: Vec::new(), used: 0, seed: rand::random() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    fn make_room(&mut self, more: usize) {
        let size = (2 * (self.used + more)).next_power_of_two();
        if size <= self.slots.len() {
            return;
        }
        for slot in std::mem::replace(&mut self.slots, vec![Slot::default(); size]) {
            let mut at = slot.hash as usize & (size - 1);
            while slot.successor != 0 && self.slots[at].successor != 0 {
                at = (at + 1) & (size - 1);
            }
            if slot.successor != 0 {
                self.slots[at] = slot;
            }
        }
    }

    /// The slots first, and then the keys that they lead to.
    fn fetch(&self, hashes: &[u64], store: &impl Store) {
        let (mut numbers, mut count) = ([0; LOOKAHEAD], 0);
        for &hash in hashes {
            let slot = self.slots[hash as u32 as usize & (self.slots.len() - 1)];
            numbers[count % LOOKAHEAD] = slot.successor;
            count += usize::from((slot.hash == hash as u32) & (slot.successor != 0));
        }
        std::hint::black_box(
            numbers[..count].iter().fold(0, |sum, &own| sum ^ store.touch(own as usize - 1)),
        );
    }

    /// Writes the number of each row's key to `out`.
    pub fn number(&mut self, hashes: &[u64], store: &mut impl Store, out: &mut [u32]) {
        self.make_room(out.len());
        let mask = self.slots.len() - 1;
        for (row, (out, &hash)) in out.iter_mut().zip(hashes).enumerate() {
            if row % LOOKAHEAD == 0 && mask >= CACHED_SLOTS {
                self.fetch(&hashes[row..hashes.len().min(row + LOOKAHEAD)], store);
            }
            let (hash, mut at) = (hash as u32, hash as u32 as usize & mask);
            while let Some(number) = self.slots[at].successor.checked_sub(1)
                && (self.slots[at].hash != hash || !store.is_same(row, number as usize))
            {
                at = (at + 1) & mask;
            }
            if self.slots[at].successor == 0 {
                self.slots[at] = Slot { hash, successor: store.add(row) as u32 + 1 };
                self.used += 1;
            }
            *out = self.slots[at].successor - 1;
        }
    }

    /// Writes each row's group to `out`. `stored` has the groups' keys side by side, and gets
    /// those of new groups.
    pub fn assign(&mut self, keys: &[Keys], stored: &mut Vec<i64>, out: &mut [u32]) {
        let mut hashes = [self.seed; VECTOR_ROWS];
        for keys in keys {
            hashes
                .iter_mut()
                .zip(keys.values)
                .for_each(|(hash, &key)| *hash = scramble(*hash as i64 ^ key));
        }
        let (hashes, count) = (&hashes[..out.len()], stored.len() / keys.len());
        macro_rules! by_width {
            ($($width:literal)*) => {
                match keys.len() {
                    $($width => {
                        let columns: [_; $width] = std::array::from_fn(|at| keys[at].values);
                        self.number(hashes, &mut Integers { columns, stored, count }, out)
                    })*
                    _ => {
                        let columns: Vec<_> = keys.iter().map(|own| own.values).collect();
                        self.number(hashes, &mut Integers { columns, stored, count }, out)
                    }
                }
            };
        }
        // The loops over few keys are then unrolled.
        by_width!(1 2 3 4)
    }
}

struct Integers<'a, C> {
    columns: C,
    stored: &'a mut Vec<i64>,
    count: usize,
}

impl<'a, C: AsRef<[&'a [i64]]>> Store for Integers<'a, C> {
    #[inline]
    fn is_same(&self, row: usize, number: usize) -> bool {
        let columns = self.columns.as_ref();
        let known = &self.stored[number * columns.len()..][..columns.len()];
        columns.iter().zip(known).fold(true, |all, (own, &key)| all & (own[row] == key))
    }

    #[inline]
    fn add(&mut self, row: usize) -> usize {
        self.stored.extend(self.columns.as_ref().iter().map(|own| own[row]));
        self.count += 1;
        self.count - 1
    }

    #[inline]
    fn touch(&self, number: usize) -> u8 {
        self.stored[number * self.columns.as_ref().len()] as u8
    }
}
