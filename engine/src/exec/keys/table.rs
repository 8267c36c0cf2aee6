//! A hash table that numbers integers as they come.

use std::hint::select_unpredictable;

use prefetch_index::prefetch_index;

use super::MISSING;
use crate::exec::key_filter::scramble;

/// Keys that are looked up together.
const BLOCK: usize = 1024;
/// A slot is fetched this many keys ahead of its use, so that cache misses overlap.
pub const LOOKAHEAD: usize = 32;

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    key: i64,
    /// One more than the key's number, or zero if the slot is empty.
    successor: u32,
}

/// Open addressing, at most half full.
pub struct IntegerTable {
    slots: Vec<Slot>,
    used: usize,
    seed: i64,
}

fn slots_for(keys: usize) -> usize {
    (2 * keys).next_power_of_two().max(2)
}

impl IntegerTable {
    pub fn with_capacity(keys: usize) -> Self {
        Self { slots: vec![Slot::default(); slots_for(keys)], used: 0, seed: rand::random() }
    }

    pub fn bytes_for(keys: usize) -> usize {
        slots_for(keys) * size_of::<Slot>()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub fn len(&self) -> usize {
        self.used
    }

    /// By the hash's high bits, so that growing writes the new slots in order.
    #[inline]
    fn home(&self, key: i64) -> usize {
        (scramble(key ^ self.seed) >> (self.slots.len().leading_zeros() + 1)) as usize
    }

    /// The slot that has `key`, or the empty one where it belongs.
    #[inline]
    fn place(&self, key: i64) -> usize {
        let mut at = self.home(key);
        while self.slots[at].successor != 0 && { self.slots[at].key } != key {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    fn make_room(&mut self, more: usize) {
        let size = slots_for(self.used + more);
        if size > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![Slot::default(); size]);
            for slot in old.into_iter().filter(|slot| slot.successor != 0) {
                let at = self.place(slot.key);
                self.slots[at] = slot;
            }
        }
    }

    /// Looks in the first two slots of each key, which needs no branches and finds nearly all.
    /// Gives the rows whose keys may be further on, and if `ABSENT`, also those whose keys are not
    /// here.
    #[inline]
    fn find_near<'o, const ABSENT: bool>(
        &self,
        keys: &[i64],
        out: &mut [u32],
        open: &'o mut [u16; BLOCK],
    ) -> &'o [u16] {
        let (mut homes, slots, mut count) = ([0; BLOCK + LOOKAHEAD], &self.slots[..], 0);
        homes.iter_mut().zip(keys).for_each(|(home, &key)| *home = self.home(key));
        homes[..LOOKAHEAD].iter().for_each(|&home| prefetch_index(slots, home));
        let mask = slots.len() - 1;
        for (row, (out, &key)) in out.iter_mut().zip(keys).enumerate().take(BLOCK) {
            prefetch_index(slots, homes[row + LOOKAHEAD]);
            let (first, second) = (slots[homes[row] & mask], slots[(homes[row] + 1) & mask]);
            let later = select_unpredictable({ second.key } == key, second.successor, 0);
            let successor = select_unpredictable({ first.key } == key, first.successor, later);
            *out = successor.wrapping_sub(1);
            let are_taken = (first.successor != 0) & (second.successor != 0);
            open[count % BLOCK] = row as u16;
            count += usize::from((*out == MISSING) & (ABSENT | are_taken));
        }
        &open[..count]
    }

    /// Writes each key's number, or [`MISSING`].
    pub fn find(&self, keys: &[i64], out: &mut [u32]) {
        let mut open = [0; BLOCK];
        for (keys, out) in keys.chunks(BLOCK).zip(out.chunks_mut(BLOCK)) {
            for &row in self.find_near::<false>(keys, out, &mut open) {
                let slot = self.slots[self.place(keys[usize::from(row)])];
                out[usize::from(row)] = slot.successor.wrapping_sub(1);
            }
        }
    }

    /// Writes each key's number. `added` is told the row of each key that gets the next one.
    pub fn number(&mut self, keys: &[i64], out: &mut [u32], mut added: impl FnMut(usize)) {
        let mut open = [0; BLOCK];
        for (block, (keys, out)) in keys.chunks(BLOCK).zip(out.chunks_mut(BLOCK)).enumerate() {
            self.make_room(keys.len());
            for &row in self.find_near::<true>(keys, out, &mut open) {
                let row = usize::from(row);
                let at = self.place(keys[row]);
                if self.slots[at].successor == 0 {
                    self.used += 1;
                    self.slots[at] = Slot { key: keys[row], successor: self.used as u32 };
                    added(block * BLOCK + row);
                }
                out[row] = self.slots[at].successor - 1;
            }
        }
    }
}
