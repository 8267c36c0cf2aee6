//! Which queries wait. No estimate decides it: each query starts at once, and is judged by what it
//! has taken so far.
//!
//! One that holds much memory needs one of a few seats to go on. One that has had much time takes
//! turns with others like it, so that few of them are ever ahead of a short query.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{Allowance, blocking};

const SEATS: u32 = 4;
/// A seat is lost after so long without progress. Its holder may be waiting for a lock or a cache
/// fill that a query in the queue has.
const LEASE: Duration = Duration::from_secs(1);
/// How often a query in the queue looks for room, and for seats that have lapsed.
const QUEUE_POLL: Duration = Duration::from_millis(25);
/// How long a task may keep its thread before other queries, and cancellation, get a turn.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// A query is short until it has had this many.
const FREE_SLICES: usize = 16;
/// A turn may have gone to a stream that nobody is reading.
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_millis(500);

pub struct Admission {
    memory_limit: usize,
    /// By all queries.
    held: AtomicUsize,
    /// By those whose clients have stopped reading.
    stalled: AtomicUsize,
    seats: Arc<Semaphore>,
    seated: Mutex<Vec<Weak<Standing>>>,
    queued: AtomicUsize,
    turns: Semaphore,
}

/// What one query has taken.
#[derive(Default)]
pub struct Standing {
    held: AtomicUsize,
    slices: AtomicUsize,
    /// With the time of its last progress.
    seat: Mutex<Option<(OwnedSemaphorePermit, Instant)>>,
    /// Only one of its tasks stands in the queue.
    queuing: tokio::sync::Mutex<()>,
    is_paused: AtomicBool,
    resumed: Notify,
}

impl Standing {
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// Notes progress, if it has a seat.
    fn renew_seat(&self) -> bool {
        self.seat.lock().as_mut().map(|(_, renewed)| *renewed = Instant::now()).is_some()
    }
}

/// Adds to a counter for as long as it lives.
struct Counted<'a>(&'a AtomicUsize, usize);

impl<'a> Counted<'a> {
    fn new(counter: &'a AtomicUsize, amount: usize) -> Self {
        counter.fetch_add(amount, Relaxed);
        Self(counter, amount)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Admission {
    pub(super) fn new(memory_limit: usize, threads: usize) -> Self {
        Self {
            memory_limit,
            held: 0.into(),
            stalled: 0.into(),
            seats: Arc::new(Semaphore::new(SEATS as usize)),
            seated: Mutex::default(),
            queued: 0.into(),
            turns: Semaphore::new(threads),
        }
    }

    /// The memory of all running queries.
    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    pub(super) fn held_by_others(&self, query: &Standing) -> usize {
        self.held().saturating_sub(query.held())
    }

    pub(super) fn add(&self, query: &Standing, bytes: usize) {
        self.held.fetch_add(bytes, Relaxed);
        query.held.fetch_add(bytes, Relaxed);
    }

    pub(super) fn subtract(&self, query: &Standing, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        query.held.fetch_sub(bytes, Relaxed);
    }

    /// Queries without seats share a quarter of the limit. Each may have only an eighth of what is
    /// left of that, so larger ones never keep smaller ones out.
    fn has_standing_room(&self, query: &Standing, wanted: usize) -> bool {
        let own = query.held() + wanted;
        let unseated = || self.held().saturating_sub(self.check_seats());
        own <= self.memory_limit / 1024 || unseated() + 8 * own <= self.memory_limit / 4
    }

    /// Takes back the seats that have lapsed, and gives the memory of those who have the others.
    fn check_seats(&self) -> usize {
        let mut held = 0;
        self.seated.lock().retain(|query| {
            query.upgrade().is_some_and(|query| {
                let mut seat = query.seat.lock();
                seat.take_if(|(_, renewed)| self.queued() > 0 && renewed.elapsed() > LEASE);
                seat.as_ref().inspect(|_| held += query.held()).is_some()
            })
        });
        held
    }

    /// Waits for `seats`, or until the query `can_stand`.
    async fn queue(&self, query: &Arc<Standing>, seats: u32, can_stand: impl Fn() -> bool) {
        let _only = query.queuing.lock().await;
        let _queued = Counted::new(&self.queued, 1);
        let mut turn = std::pin::pin!(self.seats.clone().acquire_many_owned(seats));
        while !query.renew_seat() && !can_stand() {
            self.check_seats();
            if let Ok(Ok(seat)) = timeout(QUEUE_POLL, &mut turn).await {
                let mut seated = self.seated.lock();
                *query.seat.lock() = Some((seat, Instant::now()));
                seated.retain(|other| other.as_ptr() != Arc::as_ptr(query));
                seated.push(Arc::downgrade(query));
            }
        }
    }
}

impl Allowance {
    /// Waits until the query may go on, and take `wanted` more bytes.
    pub async fn admit(&self, wanted: usize) {
        let (admission, query) = (&self.resources.admission, &self.standing);
        while query.is_paused.load(Relaxed) {
            let resumed = query.resumed.notified();
            if query.is_paused.load(std::sync::atomic::Ordering::SeqCst) {
                resumed.await;
            }
        }
        let can_stand = || admission.has_standing_room(query, wanted);
        if !query.renew_seat() && !can_stand() {
            Box::pin(admission.queue(query, 1, can_stand)).await;
        }
    }

    /// Waits until no other query has a seat, and keeps it so.
    pub async fn take_all_seats(&self) {
        *self.standing.seat.lock() = None;
        self.resources.admission.queue(&self.standing, SEATS, || false).await;
    }

    /// Whether the query may keep its memory while its client does not read.
    pub fn may_stall(&self) -> bool {
        let Admission { stalled, memory_limit, .. } = &self.resources.admission;
        let own = self.standing.held();
        own <= memory_limit / 1024 || stalled.load(Relaxed) + own <= memory_limit / 8
    }

    /// Stops the query's work, and gives up its seat, until `client` is ready.
    pub async fn stall<T>(&self, client: impl Future<Output = T>) -> T {
        let query = &self.standing;
        let _stalled = Counted::new(&self.resources.admission.stalled, query.held());
        query.is_paused.store(true, Relaxed);
        *query.seat.lock() = None;
        let ready = client.await;
        query.is_paused.store(false, std::sync::atomic::Ordering::SeqCst);
        query.resumed.notify_waiters();
        ready
    }
}

thread_local! {
    /// One task may have several pacers, of which only one need give way.
    static LAST_RESUMED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// What a loop calls between its steps, so that it neither hogs a thread nor outgrows its place.
pub struct Pacer {
    allowance: Arc<Allowance>,
    started: Instant,
}

impl Pacer {
    pub fn new(allowance: Arc<Allowance>) -> Self {
        Self { allowance, started: Instant::now() }
    }

    pub async fn pace(&self) {
        self.allowance.admit(0).await;
        let since = LAST_RESUMED.get().map_or(self.started, |own| own.max(self.started));
        if since.elapsed() < TIME_SLICE {
            return;
        }
        // A turn is held only while its task is in the scheduler's queue.
        let turns = &self.allowance.resources.admission.turns;
        let _turn = match self.allowance.standing.slices.fetch_add(1, Relaxed) < FREE_SLICES {
            true => None,
            false => timeout(LONGEST_WAIT_FOR_TURN, turns.acquire()).await.ok(),
        };
        tokio::task::yield_now().await;
        LAST_RESUMED.set(Some(Instant::now()));
    }
}

/// For work that cannot yield. After a slow step, the next hands the thread's other tasks over.
#[derive(Default)]
pub struct Steps {
    was_slow: AtomicBool,
}

impl Steps {
    pub fn take<T>(&self, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = if self.was_slow.load(Relaxed) { blocking(step) } else { step() };
        self.was_slow.store(start.elapsed() > 3 * TIME_SLICE, Relaxed);
        result
    }
}
