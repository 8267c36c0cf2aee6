//! Runs jobs when they are due.
//!
//! Whether one is due follows from its definition and the history alone. Both are stored, so a
//! restart loses no trigger.
//!
//! | Module | Duty |
//! |---|---|
//! | `schedule` | Cron expressions and intervals |
//! | `history` | One database's runs, and when each job is next due |
//! | `run` | One run |

mod history;
mod run;
mod schedule;

use std::sync::{Arc, Weak};
use std::time::Duration;

pub use history::History;
pub use run::start;
pub use schedule::Schedule;
use tokio::sync::Notify;

use crate::engine::Databases;
use crate::postgres::datetime::TimestampTz;

/// The clock may be set while the scheduler sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Runs for as long as the engine does. `changed` is told of new definitions and finished runs.
pub async fn keep_schedule(databases: Weak<Databases>, changed: Arc<Notify>) {
    while let Some(sleep) = databases.upgrade().map(|all| start_due_jobs(&all)) {
        tokio::time::timeout(sleep, changed.notified()).await.ok();
    }
}

/// Gives the time until the next is due.
fn start_due_jobs(databases: &Arc<Databases>) -> Duration {
    let mut sleep = LONGEST_SLEEP;
    for database in databases.all_open() {
        for job in database.catalog.snapshot().jobs() {
            let Some(due) = database.job_history.next_due(job) else { continue };
            match u64::try_from(due - TimestampTz::now().0) {
                Ok(micros @ 1..) => sleep = sleep.min(Duration::from_micros(micros)),
                _ => drop(start(databases, &database, job)),
            }
        }
    }
    sleep
}
