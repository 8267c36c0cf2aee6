//! The threads, the memory and the spill space that all statements share.
//!
//! | Module | Duty |
//! |---|---|
//! | `pool` | The memory limit |
//! | `allowance` | One query's part of it |
//! | `admission` | Which queries wait, for memory or for a thread |
//! | `spill` | Temporary files, and their cap |

mod admission;
mod allowance;
mod pool;
mod spill;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::config::ConfigNonZeroUsize;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
pub use firesteel_catalog::store::network::blocking;
use firesteel_catalog::{Result, error};
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle, Runtime};

pub use admission::{Admission, Pacer, Steps};
pub use allowance::{Allowance, with_pool};
use pool::{CACHE_CONSUMER, Pool, STORAGE_CONSUMER};
pub use spill::{SpillFile, SpillSpace};

use crate::cache::Evictor;
use crate::engine::Config;
use crate::error::FromDataFusion;
use crate::exec::Samples;
use crate::system::Observations;

/// Plans and expressions recurse as deep as statements nest. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 256 << 20;

pub struct Resources {
    pub threads: usize,
    pub memory_limit: usize,
    /// Where queries run, apart from the runtime that does network I/O.
    pub queries: Handle,
    runtime: Option<Runtime>,
    /// For what outlasts a query. A query reserves through its [`Allowance`].
    pub pool: Arc<dyn MemoryPool>,
    accounts: Arc<Pool>,
    pub admission: Admission,
    pub evictor: Evictor,
    pub observations: Observations,
    pub samples: Samples,
    pub spill_space: Arc<SpillSpace>,
    /// Where spilled rows and cached partitions go on disk.
    pub spill_folder: PathBuf,
    /// That folder, if there is no data folder to have it in.
    _scratch: Option<TempDir>,
    /// What each query's own is made from.
    task_context: TaskContext,
}

impl Resources {
    /// The data folder of `config` must be locked.
    pub fn new(config: &Config) -> Result<Arc<Self>> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = config.threads.unwrap_or_else(cores).max(1);
        let memory_limit = config.memory_limit.map_or_else(default_memory_limit, Ok)?;
        let data_dir = config.data_dir.as_deref();
        let _scratch =
            data_dir.is_none().then(|| TempDir::with_prefix("firesteel-")).transpose()?;
        let parent = data_dir.or(_scratch.as_ref().map(TempDir::path)).unwrap_or(Path::new("."));
        let spill_folder = parent.join("cache");
        remove_leftovers(&spill_folder);
        let spill_limit = config.spill_limit.map_or_else(|| default_spill_limit(parent), Ok)?;
        let spill_space = Arc::new(SpillSpace::new(spill_folder.clone(), spill_limit));
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()
            .map_err(|cause| error!(IO_ERROR, "could not start the query threads: {cause}"))?;
        let task_context = task_context(&spill_space)?;
        Ok(Arc::new_cyclic(|own| {
            let accounts = Arc::new(Pool::new(memory_limit, own.clone()));
            Self {
                threads,
                memory_limit,
                queries: runtime.handle().clone(),
                runtime: Some(runtime),
                pool: accounts.clone(),
                accounts,
                admission: Admission::new(memory_limit, threads),
                evictor: Evictor::default(),
                observations: Observations::default(),
                samples: Samples::default(),
                spill_space,
                spill_folder,
                _scratch,
                task_context,
            }
        }))
    }

    pub fn cached_bytes(&self) -> usize {
        self.accounts.cached()
    }

    /// The bytes that caches could take without evicting anything.
    pub fn unused_cache_room(&self) -> usize {
        self.accounts.unused_cache_room()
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

fn task_context(spill_space: &Arc<SpillSpace>) -> Result<TaskContext> {
    let disk = DiskManagerBuilder::default().with_temp_file_factory(spill_space.factory());
    let environment = RuntimeEnvBuilder::new().with_disk_manager_builder(disk).build_arc().sql()?;
    let mut config = SessionConfig::new();
    let execution = &mut config.options_mut().execution;
    // A RepartitionExec deadlocks if two of its spill files are open at once (apache/datafusion
    // #24883). At this size, each is closed as soon as it has a batch.
    execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1).sql()?;
    // Or else the first merge to start takes all the memory that the others need.
    let disk = &environment.disk_manager;
    disk.set_max_spill_merge_fan_in(8);
    Ok(TaskContext::default().with_session_config(config).with_runtime(environment))
}

/// Removes the files that an earlier run left.
fn remove_leftovers(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| {
        let prefixes = [crate::cache::FILE_PREFIX, spill::FILE_PREFIX];
        prefixes.iter().any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix))
    });
    ours.for_each(|entry| _ = std::fs::remove_file(entry.path()));
}

/// Three quarters of the machine's memory, or of the container's if that is less.
fn default_memory_limit() -> Result<usize> {
    let unknown = |cause| error!(IO_ERROR, "could not find the size of memory: {cause}");
    let mut system = sysinfo::System::new().map_err(unknown)?;
    system.refresh_memory();
    let total = system
        .cgroup_limits()
        .map_or(u64::MAX, |limits| limits.total_memory)
        .min(system.total_memory());
    Ok(usize::try_from(total / 4 * 3).unwrap_or(usize::MAX))
}

/// Half of what is free on the disk of `folder`, so that tables can still be written.
fn default_spill_limit(folder: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(folder).map_err(std::io::Error::from)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
}
