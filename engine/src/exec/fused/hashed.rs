//! A hash table from a row's integer keys to its group, filled a vector at a time.

use super::VECTOR_ROWS;
use super::groups::Keys;
use crate::exec::key_filter::scramble;

/// Loads from this many slots are started together, so that their cache misses overlap.
const LOOKAHEAD: usize = 64;
/// A smaller table is in the processor's cache anyway.
const CACHED_SLOTS: usize = 1 << 15;

/// Part of a hash, which also says where the slot belongs, and one more than its group.
#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    successor: u32,
}

/// Open addressing, at most half full.
pub struct Hashed {
    slots: Vec<Slot>,
    used: usize,
    seed: u64,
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

    /// Writes each row's group to `out`. `stored` has the groups' keys side by side, and gets
    /// those of new groups.
    pub fn assign(&mut self, keys: &[Keys], stored: &mut Vec<i64>, out: &mut [u32]) {
        self.make_room(out.len());
        let (width, mask) = (keys.len(), self.slots.len() - 1);
        let (mut hashes, mut groups) = ([self.seed; VECTOR_ROWS], (stored.len() / width) as u32);
        for keys in keys {
            hashes
                .iter_mut()
                .zip(keys.values)
                .for_each(|(hash, &key)| *hash = scramble(*hash as i64 ^ key));
        }
        for (row, out) in out.iter_mut().enumerate() {
            if row % LOOKAHEAD == 0 && mask >= CACHED_SLOTS {
                let ahead = hashes[row..row + LOOKAHEAD].iter();
                std::hint::black_box(
                    ahead.fold(0, |sum, &hash| sum ^ self.slots[hash as u32 as usize & mask].hash),
                );
            }
            let (hash, own) = (hashes[row] as u32, || keys.iter().map(|keys| keys.values[row]));
            let is_same =
                |group: usize| own().zip(&stored[group * width..]).all(|(own, &key)| own == key);
            let mut at = hash as usize & mask;
            while let Some(group) = self.slots[at].successor.checked_sub(1)
                && (self.slots[at].hash != hash || !is_same(group as usize))
            {
                at = (at + 1) & mask;
            }
            if self.slots[at].successor == 0 {
                stored.extend(own());
                (groups, self.used) = (groups + 1, self.used + 1);
                self.slots[at] = Slot { hash, successor: groups };
            }
            *out = self.slots[at].successor - 1;
        }
    }
}
