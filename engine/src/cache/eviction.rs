//! Frees memory: first the storage cache's, and then the partitions that were read longest ago.
//!
//! A statement holds every partition that it will read before it fills any. A table that is a
//! little too large thus keeps the partitions that it has, rather than trading each for the next.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Slot, StorageCache};
use crate::resources::{Resources, blocking};

#[derive(Default)]
pub struct Evictor {
    pub storage: StorageCache,
    slots: Mutex<Vec<Weak<Slot>>>,
}

impl Evictor {
    pub(super) fn watch(&self, slot: &Arc<Slot>) {
        let mut slots = self.slots.lock();
        if slots.len() == slots.capacity() {
            slots.retain(|slot| slot.strong_count() > 0);
            let live = slots.len();
            slots.reserve(live);
        }
        slots.push(Arc::downgrade(slot));
    }

    fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The bytes of explicit caches that no statement is reading.
    pub fn idle_bytes(&self) -> usize {
        self.slots().iter().map(|slot| slot.evictable_bytes()).sum()
    }

    /// Evicts until `shortfall`, the bytes still wanted, is zero. Evicts no partition if that
    /// could not be enough.
    pub fn make_room(&self, resources: &Resources, shortfall: impl Fn() -> usize) {
        self.storage.evict(u64::MAX, shortfall());
        if shortfall() == 0 || shortfall() > self.idle_bytes() {
            return;
        }
        let oldest_first =
            self.slots().into_iter().sorted_by_cached_key(|slot| slot.last_used.load(Relaxed));
        // Partitions may have to be written to disk.
        blocking(|| {
            oldest_first.take_while(|_| shortfall() > 0).for_each(|slot| slot.evict(resources))
        });
    }
}
