//! The threads and the memory that all statements share.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::resources_datafusion_err;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
pub use firesteel_catalog::store::network::blocking;
use firesteel_catalog::{Result, error};
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::cache::Evictor;
use crate::error::{DataFusionResult, FromDataFusion};
use crate::exec::Samples;
use crate::system::Observations;

/// Plans and expressions recurse as deep as statements nest. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 256 << 20;
const CACHE_CONSUMER: &str = "the cache";
const STORAGE_CONSUMER: &str = "the storage cache";

pub struct Resources {
    pub threads: usize,
    pub memory_limit: usize,
    /// Where queries run, apart from the runtime that does network I/O.
    pub queries: Handle,
    runtime: Option<Runtime>,
    pub pool: Arc<dyn MemoryPool>,
    accounts: Arc<Pool>,
    pub evictor: Evictor,
    pub observations: Observations,
    pub samples: Samples,
    /// Where cached partitions go on disk.
    pub spill_folder: PathBuf,
    /// That folder, if there is no data folder to have it in.
    _scratch: Option<TempDir>,
    pub task_context: Arc<TaskContext>,
}

impl Resources {
    /// `data_dir` must be locked.
    pub fn new(memory_limit: usize, threads: usize, data_dir: Option<&Path>) -> Result<Arc<Self>> {
        let _scratch =
            data_dir.is_none().then(|| TempDir::with_prefix("firesteel-")).transpose()?;
        let parent = data_dir.or(_scratch.as_ref().map(TempDir::path)).unwrap_or(Path::new("."));
        let spill_folder = parent.join("cache");
        Evictor::clean(&spill_folder);
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_time();
        let runtime = builder
            .build()
            .map_err(|cause| error!(IO_ERROR, "could not start the query threads: {cause}"))?;
        let accounts = Arc::new(Pool {
            limit: memory_limit,
            used: 0.into(),
            cached: 0.into(),
            owner: OnceLock::new(),
        });
        let pool: Arc<dyn MemoryPool> = accounts.clone();
        let environment =
            RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).build_arc().sql()?;
        // Each partition of a sort sets this much aside, which a small pool could not spare.
        let config = SessionConfig::new();
        let for_merging =
            config.options().execution.sort_spill_reservation_bytes.min(memory_limit / 256);
        let config = config.with_sort_spill_reservation_bytes(for_merging);
        let task_context =
            Arc::new(TaskContext::default().with_session_config(config).with_runtime(environment));
        let resources = Arc::new(Self {
            threads,
            memory_limit,
            queries: runtime.handle().clone(),
            runtime: Some(runtime),
            pool,
            accounts,
            evictor: Evictor::default(),
            observations: Observations::default(),
            samples: Samples::default(),
            spill_folder,
            _scratch,
            task_context,
        });
        resources.accounts.owner.get_or_init(|| Arc::downgrade(&resources));
        Ok(resources)
    }

    /// The bytes that caches could take without evicting anything.
    pub fn unused_cache_room(&self) -> usize {
        let room = |(counter, limit): (&AtomicUsize, usize)| {
            limit.saturating_sub(counter.load(Ordering::Relaxed))
        };
        self.accounts.counters(true).map(room).min().unwrap_or(0)
    }

    /// The bytes that an explicit cache could take, with or without evicting idle partitions.
    pub fn cache_room(&self, by_evicting: bool) -> usize {
        let idle = if by_evicting { self.evictor.idle_bytes() } else { 0 };
        self.unused_cache_room() + self.evictor.storage.bytes() + idle
    }

    /// Growing this evicts nothing.
    pub fn storage_reservation(&self) -> MemoryReservation {
        MemoryConsumer::new(STORAGE_CONSUMER).register(&self.pool)
    }

    pub fn cache_reservation(&self) -> MemoryReservation {
        MemoryConsumer::new(CACHE_CONSUMER).register(&self.pool)
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // Waiting for the threads would panic if this runs on one of them, or on another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Three quarters of the machine's memory, or of the container's if that is less.
pub fn default_memory_limit() -> Result<usize> {
    let unknown = |cause| error!(IO_ERROR, "could not find the size of memory: {cause}");
    let mut system = sysinfo::System::new().map_err(unknown)?;
    system.refresh_memory();
    let total = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory)
        .min(system.total_memory());
    Ok(usize::try_from(total / 4 * 3).unwrap_or(usize::MAX))
}

/// The one pool. What is cached and not being read gives way to anything that needs its room. What
/// is being read cannot, so caches may take only three quarters.
#[derive(Debug)]
struct Pool {
    limit: usize,
    used: AtomicUsize,
    cached: AtomicUsize,
    owner: OnceLock<Weak<Resources>>,
}

impl Pool {
    /// By how much the counters would pass their limits with `bytes` more.
    fn shortfall(&self, is_cache: bool, bytes: usize) -> usize {
        let excess = |(counter, limit): (&AtomicUsize, usize)| {
            counter.load(Ordering::Relaxed).saturating_add(bytes).saturating_sub(limit)
        };
        self.counters(is_cache).map(excess).max().unwrap_or(0)
    }

    fn counters(&self, is_cache: bool) -> impl Iterator<Item = (&AtomicUsize, usize)> {
        [(&self.used, self.limit)]
            .into_iter()
            .chain(is_cache.then_some((&self.cached, self.limit / 4 * 3)))
    }
}

fn is_cache(reservation: &MemoryReservation) -> bool {
    matches!(reservation.consumer().name(), CACHE_CONSUMER | STORAGE_CONSUMER)
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "firesteel"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.counters(is_cache(reservation))
            .for_each(|(counter, _)| _ = counter.fetch_add(bytes, Ordering::Relaxed));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.counters(is_cache(reservation))
            .for_each(|(counter, _)| _ = counter.fetch_sub(bytes, Ordering::Relaxed));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> DataFusionResult<()> {
        let bytes_or_limit = bytes.min(self.limit.saturating_add(1));
        let shortfall = || self.shortfall(is_cache(reservation), bytes_or_limit);
        if shortfall() > 0
            && reservation.consumer().name() != STORAGE_CONSUMER
            && let Some(resources) = self.owner.get().and_then(Weak::upgrade)
        {
            resources.evictor.make_room(&resources, shortfall);
        }
        self.grow(reservation, bytes_or_limit);
        if self.shortfall(is_cache(reservation), 0) == 0 {
            return Ok(());
        }
        self.shrink(reservation, bytes_or_limit);
        Err(resources_datafusion_err!(
            "{} needs {bytes} more bytes, and {self}",
            reservation.consumer().name()
        ))
    }

    fn reserved(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} are in use", self.reserved(), self.limit)
    }
}
