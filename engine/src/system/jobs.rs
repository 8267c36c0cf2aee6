//! `system.jobs` and `system.job_runs`. A role sees only the jobs that it could change.

use std::sync::Arc;

use firesteel_catalog::{Job, Result, Run, RunState, Trigger};

use super::table::{Row, Sources, SystemTable, instant, row};

pub const TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 12_100,
        name: "jobs",
        columns: "name text, owner text, schedule text, after_job text, statement text, state text,
            next_run timestamptz, last_run timestamptz, last_state text",
        rows: jobs,
    },
    SystemTable {
        oid: 12_101,
        name: "job_runs",
        columns: "job_name text, run int8, state text, started timestamptz, finished timestamptz,
            result text, sqlstate text, error text",
        rows: runs,
    },
];

fn visible<'a>(Sources { resolver, .. }: &'a Sources) -> impl Iterator<Item = &'a Arc<Job>> {
    resolver.catalog.jobs().filter(|job| resolver.rights().holds(job.owner))
}

fn state(run: &Run) -> &'static str {
    match run.state {
        RunState::Running => "running",
        RunState::Succeeded { .. } => "succeeded",
        RunState::Failed { .. } => "failed",
        RunState::Interrupted => "interrupted",
    }
}

fn jobs(sources: &Sources) -> Result<Vec<Row>> {
    let history = &sources.engine.job_history;
    let describe = |job: &Arc<Job>| {
        let (schedule, after) = match &job.trigger {
            Trigger::Schedule(text) => (Some(text), None),
            Trigger::After(other) => {
                (None, sources.resolver.catalog.job(*other).map(|own| &own.name))
            }
        };
        let last = history.runs_of(job.oid).pop();
        let idle = if job.is_paused { "paused" } else { "waiting" };
        row! {
            name: job.name,
            owner: sources.role_name(job.owner),
            schedule: schedule,
            after_job: after,
            statement: job.sql,
            state: last.as_ref().filter(|own| matches!(own.state, RunState::Running)).map_or(idle, state),
            next_run: history.next_due(job).map(instant),
            last_run: last.as_ref().map(|own| instant(own.started)),
            last_state: last.as_ref().map(state),
        }
    };
    Ok(visible(sources).map(describe).collect())
}

fn runs(sources: &Sources) -> Result<Vec<Row>> {
    let describe = |job: &Job, run: Run| {
        let (result, sqlstate, error) = match &run.state {
            RunState::Succeeded { summary } => (Some(summary), None, None),
            RunState::Failed { sql_state, message } => (None, Some(sql_state), Some(message)),
            _ => (None, None, None),
        };
        row! {
            job_name: job.name,
            run: run.number,
            state: state(&run),
            started: instant(run.started),
            finished: run.finished.map(instant),
            result: result,
            sqlstate: sqlstate,
            error: error,
        }
    };
    let of_job = |job: &Arc<Job>| {
        sources
            .engine
            .job_history
            .runs_of(job.oid)
            .into_iter()
            .map(|run| describe(job, run))
            .collect::<Vec<_>>()
    };
    Ok(visible(sources).flat_map(of_job).collect())
}
