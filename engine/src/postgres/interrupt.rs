//! Cancellation, termination and `statement_timeout`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use firesteel_catalog::{Error, Result, error};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// How long a statement waits for the work of an interrupted one to end.
const WINDING_DOWN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Interrupt {
    is_cancelled: AtomicBool,
    cancelled: Notify,
    terminated: CancellationToken,
    has_deadline: AtomicBool,
    deadline: Mutex<Option<Instant>>,
    /// The client hears of an interruption at once, so it stays in force until its work has seen it.
    has_fired: AtomicBool,
    work: Mutex<TaskTracker>,
}

fn termination() -> Error {
    error!(ADMIN_SHUTDOWN, "terminating connection due to administrator command")
}

impl Interrupt {
    /// Stops the statement that is running. With none running, this does nothing.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
        self.cancelled.notify_waiters();
    }

    /// Fails every statement from now on. The connection's holder should then close it.
    pub fn terminate(&self) {
        self.terminated.cancel();
        self.cancel();
    }

    /// Waits until someone ends the connection, and gives what its client is to be told.
    pub async fn terminated(&self) -> Error {
        self.terminated.cancelled().await;
        termination()
    }

    /// For the current statement's work on other threads to hold until it ends.
    pub(crate) fn track_work(&self) -> TaskTrackerToken {
        self.work.lock().token()
    }

    /// Forgets an earlier interruption, once what it interrupted has stopped.
    pub(crate) async fn reset(&self) {
        // A cancel that comes during the wait is for the new statement.
        if self.is_cancelled.swap(false, Ordering::SeqCst) && self.terminated.is_cancelled() {
            self.cancel();
        }
        let earlier = Some(self.work.lock())
            .filter(|work| !work.is_empty())
            .map(|mut work| std::mem::take(&mut *work));
        if let Some(work) = earlier.filter(|_| self.has_fired.load(Ordering::SeqCst)) {
            work.close();
            let cancelled = self.cancelled.notified();
            if !self.is_cancelled.load(Ordering::SeqCst) {
                tokio::select! {
                    _ = tokio::time::timeout(WINDING_DOWN, work.wait()) => {}
                    () = cancelled => {}
                }
            }
        }
        self.has_fired.store(false, Ordering::SeqCst);
    }

    pub(crate) fn set_timeout(&self, timeout: Option<Duration>) {
        *self.deadline.lock() = timeout.map(|timeout| Instant::now() + timeout);
        self.has_deadline.store(timeout.is_some(), Ordering::SeqCst);
    }

    /// Cheap enough to call for each node of a plan, or each few rows.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        let is_set = |flag: &AtomicBool| flag.load(Ordering::SeqCst);
        let is_late = || self.deadline.lock().is_some_and(|deadline| deadline <= Instant::now());
        match is_set(&self.is_cancelled)
            || is_set(&self.has_fired)
            || is_set(&self.has_deadline) && is_late()
        {
            true => Err(self.reason()),
            false => Ok(()),
        }
    }

    #[cold]
    fn reason(&self) -> Error {
        match self.is_cancelled.load(Ordering::SeqCst) {
            true if self.terminated.is_cancelled() => termination(),
            true => error!(QUERY_CANCELED, "canceling statement due to user request"),
            false => error!(QUERY_CANCELED, "canceling statement due to statement timeout"),
        }
    }

    async fn fired(&self) -> Error {
        loop {
            let cancelled = self.cancelled.notified();
            if let Err(error) = self.check() {
                self.has_fired.store(true, Ordering::SeqCst);
                return error;
            }
            let deadline = *self.deadline.lock();
            match deadline {
                Some(deadline) => drop(tokio::time::timeout_at(deadline.into(), cancelled).await),
                None => cancelled.await,
            }
        }
    }

    /// Waits for `work`, unless the statement is interrupted first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.fired() => Err(error),
            result = work => result,
        }
    }
}
