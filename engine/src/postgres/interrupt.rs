//! Cancellation, termination and `statement_timeout`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use firesteel_catalog::{Error, Result, error};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Interrupt {
    is_cancelled: AtomicBool,
    cancelled: Notify,
    terminated: CancellationToken,
    deadline: Mutex<Option<Instant>>,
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
    pub(crate) fn terminate(&self) {
        self.terminated.cancel();
        self.cancel();
    }

    /// Waits until someone ends the connection, and gives what its client is to be told.
    pub async fn terminated(&self) -> Error {
        self.terminated.cancelled().await;
        termination()
    }

    pub(crate) fn forget_cancellation(&self) {
        if self.is_cancelled.swap(false, Ordering::SeqCst) && self.terminated.is_cancelled() {
            self.cancel();
        }
    }

    pub(crate) fn set_timeout(&self, timeout: Option<Duration>) {
        *self.deadline.lock() = timeout.map(|timeout| Instant::now() + timeout);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::SeqCst) {
            if self.terminated.is_cancelled() {
                return Err(termination());
            }
            return Err(error!(QUERY_CANCELED, "canceling statement due to user request"));
        }
        if self.deadline.lock().is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(error!(QUERY_CANCELED, "canceling statement due to statement timeout"));
        }
        Ok(())
    }

    async fn fired(&self) -> Error {
        loop {
            let cancelled = self.cancelled.notified();
            if let Err(error) = self.check() {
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
