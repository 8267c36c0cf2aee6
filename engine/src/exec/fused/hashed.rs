//! A hash table that numbers keys, a vector at a time. The keys themselves are kept elsewhere.

use std::hint::{black_box, select_unpredictable};

use prefetch_index::prefetch_index;

use super::VECTOR_ROWS;
use super::groups::Keys;
use crate::exec::key_filter::scramble;
use crate::exec::keys::LOOKAHEAD;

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

    /// Writes the number of each row's key to `out`. Slots are read first, then the keys that they
    /// lead to, each with its cache misses overlapped. Only what is left takes the branching
    /// search.
    pub fn number(&mut self, hashes: &[u64], store: &mut impl Store, out: &mut [u32]) {
        self.make_room(out.len());
        let mask = self.slots.len() - 1;
        let (mut likely, mut open) = (vec![0; out.len()], vec![0; out.len()]);
        let (mut found, mut missed) = (0, 0);
        for (row, (out, &hash)) in out.iter_mut().zip(hashes).enumerate() {
            if let Some(&ahead) = hashes.get(row + LOOKAHEAD) {
                prefetch_index(&self.slots, ahead as u32 as usize & mask);
            }
            let hash = hash as u32;
            let [first, second] = [0, 1].map(|step| self.slots[(hash as usize + step) & mask]);
            let later = select_unpredictable(second.hash == hash, second.successor, 0);
            let successor = select_unpredictable(first.hash == hash, first.successor, later);
            *out = successor.wrapping_sub(1);
            (likely[found], open[missed]) = (row, row);
            found += usize::from(successor != 0);
            missed += usize::from(successor == 0);
        }
        open.truncate(missed);
        for rows in likely[..found].chunks(2 * LOOKAHEAD) {
            black_box(rows.iter().fold(0, |sum, &row| sum ^ store.touch(out[row] as usize)));
            open.extend(rows.iter().filter(|&&row| !store.is_same(row, out[row] as usize)));
        }
        for row in open {
            let (hash, mut at) = (hashes[row] as u32, hashes[row] as u32 as usize & mask);
            while let Some(number) = self.slots[at].successor.checked_sub(1)
                && (self.slots[at].hash != hash || !store.is_same(row, number as usize))
            {
                at = (at + 1) & mask;
            }
            if self.slots[at].successor == 0 {
                self.slots[at] = Slot { hash, successor: store.add(row) as u32 + 1 };
                self.used += 1;
            }
            out[row] = self.slots[at].successor - 1;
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
        self.number(hashes, &mut Integers { keys, stored, count }, out)
    }
}

struct Integers<'a> {
    keys: &'a [Keys<'a>],
    stored: &'a mut Vec<i64>,
    count: usize,
}

impl Store for Integers<'_> {
    #[inline]
    fn is_same(&self, row: usize, number: usize) -> bool {
        let known = &self.stored[number * self.keys.len()..];
        self.keys.iter().zip(known).fold(true, |all, (own, &key)| all & (own.values[row] == key))
    }

    #[inline]
    fn add(&mut self, row: usize) -> usize {
        self.stored.extend(self.keys.iter().map(|own| own.values[row]));
        self.count += 1;
        self.count - 1
    }

    #[inline]
    fn touch(&self, number: usize) -> u8 {
        self.stored[number * self.keys.len()] as u8
    }
}
