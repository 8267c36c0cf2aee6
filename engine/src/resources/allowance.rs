//! One query's part of the memory pool.
//!
//! What can spill is refused early, which leaves room for what cannot, and for other queries. It
//! is granted the little that it needs to go on from disk even if that overdraws the pool.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use datafusion::common::resources_datafusion_err;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use firesteel_catalog::{Error, Result};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::admission::Standing;
use super::{Resources, blocking};
use crate::error::DataFusionResult;
use crate::postgres::context::Context;
use crate::postgres::current::working_for;

/// Below this, rows would go to disk a few at a time.
const MIN_WORKING_BYTES: usize = 1 << 18;
/// Refusing so little, such as the state of a sum, would help nobody.
const TRIFLING_BYTES: usize = 1 << 12;

pub struct Allowance {
    pub resources: Arc<Resources>,
    pub client: Arc<Context>,
    pub(super) standing: Arc<Standing>,
    spillable: AtomicUsize,
    may_fit_later: AtomicBool,
    _running: TaskTrackerToken,
}

impl Allowance {
    pub fn new(resources: Arc<Resources>, client: Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            _running: client.interrupt.track_work(),
            standing: Arc::default(),
            spillable: 0.into(),
            may_fit_later: false.into(),
            resources,
            client,
        })
    }

    pub fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let pool: Arc<dyn Any + Send + Sync> = context.memory_pool().clone();
        pool.downcast().map_err(|_| Error::internal("a plan was run without an allowance"))
    }

    pub fn task_context(self: &Arc<Self>, batch_rows: usize) -> Arc<TaskContext> {
        let context = with_pool(&self.resources.task_context, self.clone());
        if batch_rows == context.session_config().batch_size() {
            return context.into();
        }
        let config = context.session_config().clone().with_batch_size(batch_rows);
        context.with_session_config(config).into()
    }

    /// For what has no use for the disk. `name` is for the error that says so.
    pub fn reservation(self: &Arc<Self>, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&(self.clone() as _))
    }

    pub fn spillable_reservation(self: &Arc<Self>, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(true).register(&(self.clone() as _))
    }

    /// The most that the query holds of what it could spill.
    pub fn spillable_limit(&self) -> usize {
        self.resources.memory_limit / 2
    }

    /// What one thread of an operator may count on, however short memory is.
    pub fn working_bytes(&self) -> usize {
        (self.resources.memory_limit / 32 / self.resources.threads).max(MIN_WORKING_BYTES)
    }

    /// For work that takes long and cannot yield. The thread's other tasks move elsewhere, and the
    /// work can see an interruption.
    pub fn at_length<T>(&self, work: impl FnOnce() -> T) -> T {
        blocking(|| working_for(&self.client, work))
    }

    /// Whether it was refused memory that other queries had, or that a frugal plan does without.
    pub fn may_fit_later(&self) -> bool {
        self.may_fit_later.load(Relaxed)
    }

    pub fn note_lavish_plan(&self) {
        self.may_fit_later.store(true, Relaxed);
    }

    fn count(&self, reservation: &MemoryReservation, bytes: usize) {
        if can_spill(reservation) {
            self.spillable.fetch_add(bytes, Relaxed);
        }
        self.resources.admission.add(&self.standing, bytes);
    }
}

/// DataFusion's merge join spills, but does not say so.
fn can_spill(reservation: &MemoryReservation) -> bool {
    let consumer = reservation.consumer();
    consumer.can_spill() || consumer.name().starts_with("SMJStream")
}

/// `context`, but with its operators reserving from `memory_pool`.
pub fn with_pool(context: &TaskContext, memory_pool: Arc<dyn MemoryPool>) -> TaskContext {
    let environment = RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&context.runtime_env()) };
    TaskContext::new(
        None,
        String::new(),
        context.session_config().clone(),
        Default::default(),
        Default::default(),
        Default::default(),
        Default::default(),
        environment.into(),
    )
}

impl MemoryPool for Allowance {
    fn name(&self) -> &str {
        "a query's allowance"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.resources.accounts.grow(reservation, bytes);
        self.count(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.resources.accounts.shrink(reservation, bytes);
        if can_spill(reservation) {
            self.spillable.fetch_sub(bytes, Relaxed);
        }
        self.resources.admission.subtract(&self.standing, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> DataFusionResult<()> {
        let Resources { memory_limit: limit, accounts, admission, .. } = self.resources.as_ref();
        let (consumer, margin) = (reservation.consumer(), limit / 8);
        let size = reservation.size().saturating_add(bytes);
        if size <= TRIFLING_BYTES {
            self.grow(reservation, bytes);
            return Ok(());
        }
        let is_small = size <= self.working_bytes();
        let (share, ceiling) = match can_spill(reservation) {
            false if is_small => (usize::MAX, limit.saturating_add(2 * margin)),
            false => (usize::MAX, *limit),
            true if is_small => (self.spillable_limit() + margin, limit.saturating_add(margin)),
            true => (self.spillable_limit(), limit - margin),
        };
        if self.spillable.load(Relaxed).saturating_add(bytes) > share {
            let name = consumer.name();
            return Err(resources_datafusion_err!(
                "{name} needs more than a query's share of memory"
            ));
        }
        accounts.grow_within(reservation, bytes, ceiling).inspect_err(|_| {
            self.may_fit_later.fetch_or(admission.held_by_others(&self.standing) > 0, Relaxed);
        })?;
        self.count(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.standing.held()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.resources.accounts.memory_limit()
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an allowance of {} bytes", self.reserved())
    }
}

impl fmt::Debug for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
