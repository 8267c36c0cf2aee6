//! The one pool. What is cached and not being read gives way to anything that needs its room. What
//! is being read cannot, so caches may take only three quarters.

use std::fmt;
use std::sync::Weak;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{human_readable_size, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

use super::Resources;
use crate::error::DataFusionResult;

pub const CACHE_CONSUMER: &str = "the cache";
pub const STORAGE_CONSUMER: &str = "the storage cache";

#[derive(Debug)]
pub struct Pool {
    limit: usize,
    used: AtomicUsize,
    cached: AtomicUsize,
    owner: Weak<Resources>,
}

fn is_cache(reservation: &MemoryReservation) -> bool {
    matches!(reservation.consumer().name(), CACHE_CONSUMER | STORAGE_CONSUMER)
}

impl Pool {
    pub fn new(limit: usize, owner: Weak<Resources>) -> Self {
        Self { limit, used: 0.into(), cached: 0.into(), owner }
    }

    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    pub fn unused_cache_room(&self) -> usize {
        let room =
            |(counter, limit): (&AtomicUsize, usize)| limit.saturating_sub(counter.load(Relaxed));
        self.counters(true, self.limit).map(room).min().unwrap_or(0)
    }

    /// Grows `reservation`, unless that would take the pool past `ceiling`.
    pub fn grow_within(
        &self,
        reservation: &MemoryReservation,
        bytes: usize,
        ceiling: usize,
    ) -> DataFusionResult<()> {
        let (is_cache, counted) = (is_cache(reservation), bytes.min(ceiling.saturating_add(1)));
        let shortfall = || self.shortfall(is_cache, counted, ceiling.min(self.limit));
        if shortfall() > 0
            && reservation.consumer().name() != STORAGE_CONSUMER
            && let Some(resources) = self.owner.upgrade()
        {
            resources.evictor.make_room(&resources, shortfall);
        }
        self.grow(reservation, counted);
        if self.shortfall(is_cache, 0, ceiling) == 0 {
            return Ok(());
        }
        self.shrink(reservation, counted);
        let (name, bytes) = (reservation.consumer().name(), human_readable_size(bytes));
        Err(resources_datafusion_err!("{name} needs {bytes} more, and {self}"))
    }

    /// By how much the counters would pass their limits with `bytes` more.
    fn shortfall(&self, is_cache: bool, bytes: usize, ceiling: usize) -> usize {
        let excess = |(counter, limit): (&AtomicUsize, usize)| {
            counter.load(Relaxed).saturating_add(bytes).saturating_sub(limit)
        };
        self.counters(is_cache, ceiling).map(excess).max().unwrap_or(0)
    }

    fn counters(
        &self,
        is_cache: bool,
        ceiling: usize,
    ) -> impl Iterator<Item = (&AtomicUsize, usize)> {
        [(&self.used, ceiling)]
            .into_iter()
            .chain(is_cache.then_some((&self.cached, self.limit / 4 * 3)))
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "firesteel"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.counters(is_cache(reservation), self.limit)
            .for_each(|(counter, _)| _ = counter.fetch_add(bytes, Relaxed));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.counters(is_cache(reservation), self.limit)
            .for_each(|(counter, _)| _ = counter.fetch_sub(bytes, Relaxed));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> DataFusionResult<()> {
        // Running queries soon give their memory back, so they must not make a write fail.
        let overdraft = || {
            let resources = self.owner.upgrade().filter(|_| !is_cache(reservation))?;
            Some(resources.admission.held().min(self.limit / 4)).filter(|&bytes| bytes > 0)
        };
        self.grow_within(reservation, bytes, self.limit).or_else(|refusal| match overdraft() {
            Some(extra) => self.grow_within(reservation, bytes, self.limit.saturating_add(extra)),
            None => Err(refusal),
        })
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [used, limit] = [self.reserved(), self.limit].map(human_readable_size);
        write!(f, "{used} of {limit} are in use")
    }
}
