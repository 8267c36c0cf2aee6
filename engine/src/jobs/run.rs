//! Runs a job's statement, on a connection of its owner.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use firesteel_catalog::{Job, Result, Run, RunState};
use futures::FutureExt;
use itertools::Itertools;
use tokio::task::JoinHandle;

use crate::connection::{Connection, Outcome};
use crate::engine::{Databases, Shared};
use crate::error::panicked;
use crate::parse::parse;
use crate::postgres::context::Severity;
use crate::postgres::datetime::TimestampTz;
use crate::resources::blocking;

/// Gives nothing if the job is running already. The run goes on if its handle is dropped.
pub fn start(
    databases: &Arc<Databases>,
    database: &Arc<Shared>,
    job: &Arc<Job>,
) -> Option<JoinHandle<Result<()>>> {
    let mut run = database.job_history.begin(job.oid)?;
    let (databases, own, job) = (databases.clone(), database.clone(), job.clone());
    Some(database.resources.queries.spawn(async move {
        let record = |run: &Run| match own.catalog.snapshot().job(job.oid) {
            Some(_) => blocking(|| own.catalog.record_run(run)),
            None => Ok(()),
        };
        let work = async {
            record(&run)?;
            execute(databases.log_in_for(&own.name, &job)?, &job.sql).await
        };
        let outcome = AssertUnwindSafe(work)
            .catch_unwind()
            .await
            .unwrap_or_else(|panic| Err(panicked(panic)));
        run.finished = Some(TimestampTz::now().0.max(run.started));
        run.state = match &outcome {
            Ok(summary) => RunState::Succeeded { summary: summary.clone() },
            Err(error) => {
                tracing::warn!(
                    job = job.name,
                    state = error.state().0,
                    "a job failed; see system.job_runs"
                );
                let message =
                    [Some(error.message()), error.context()].into_iter().flatten().join("; ");
                RunState::Failed { sql_state: error.state().0.to_owned(), message }
            }
        };
        if let Err(error) = record(&run) {
            tracing::warn!(job = job.name, %error, "could not record a job's run");
        }
        own.job_history.end(run, &own.catalog.snapshot());
        databases.jobs_changed.notify_one();
        outcome.map(drop)
    }))
}

/// Gives the command tag, and any warnings.
async fn execute(mut connection: Connection, sql: &str) -> Result<String> {
    let mut tag = String::new();
    connection.start_request().await;
    for statement in parse(sql)? {
        tag = match connection.execute(&statement, &[]).await? {
            Outcome::Done(tag) => tag,
            Outcome::Rows(mut rows) => {
                let mut count = 0;
                while let Some(batch) = rows.next().await? {
                    count += batch.num_rows();
                }
                rows.tag(count)
            }
            _ => {
                return Err(firesteel_catalog::Error::internal("a job has no client to copy with"));
            }
        };
    }
    connection.sync()?;
    let warnings = connection
        .context
        .take_notices()
        .into_iter()
        .filter(|own| own.severity == Severity::Warning);
    Ok([tag].into_iter().chain(warnings.map(|own| own.message)).join("; "))
}
