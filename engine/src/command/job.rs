//! CREATE, ALTER, DROP and RUN JOB.

use std::sync::Arc;

use firesteel_catalog::{Change, Job, Oid, Privileges, Result, Trigger, bail, error};
use itertools::Itertools;

use crate::connection::{Connection, Outcome};
use crate::error::joined;
use crate::jobs::{self, Schedule};
use crate::parse::{JobAction, JobCommand, JobTrigger};
use crate::postgres::datetime::TimestampTz;

/// A job keeps these as they were when it was created, so that its statement means the same.
const KEPT_SETTINGS: [&str; 2] = ["search_path", "TimeZone"];

impl Connection {
    pub(super) async fn job(
        &mut self,
        JobCommand { name, action }: &JobCommand,
    ) -> Result<Outcome> {
        let tag = match action {
            JobAction::Create { .. } => "CREATE JOB",
            JobAction::Drop { .. } => "DROP JOB",
            JobAction::Run => "RUN JOB",
            _ => "ALTER JOB",
        };
        self.require_writable(tag)?;
        let (exists, since) =
            (self.context.catalog().job_named(name).is_some(), TimestampTz::now().0);
        match action {
            JobAction::Create { if_not_exists: true, .. } if exists => {
                self.context.notice(format!("job \"{name}\" already exists, skipping"))
            }
            JobAction::Drop { if_exists: true, .. } if !exists => {
                self.context.notice(format!("job \"{name}\" does not exist, skipping"))
            }
            JobAction::Create { trigger, sql, or_replace, .. } => {
                let (rights, settings) = (self.context.rights(), self.context.settings());
                rights.require_on_database(&self.context.identity.database, Privileges::CREATE)?;
                let old =
                    if *or_replace && exists { Some(self.lock_job(name).await?) } else { None };
                let kept = |own: &str| Ok((own.to_owned(), settings.get(own)?.to_owned()));
                let job = Job {
                    oid: old.as_ref().map_or_else(|| self.engine.catalog.new_oid(), |own| own.oid),
                    name: name.clone(),
                    // Whoever writes the statement lends it their rights.
                    owner: rights.role,
                    trigger: self.trigger(trigger)?,
                    sql: sql.clone(),
                    settings: KEPT_SETTINGS.into_iter().map(kept).collect::<Result<_>>()?,
                    is_paused: old.as_ref().is_some_and(|own| own.is_paused),
                    since,
                };
                self.apply(Change::PutJob { job: Arc::new(job), is_new: old.is_none() })?;
            }
            JobAction::Drop { cascade, .. } => {
                let job = self.lock_job(name).await?;
                self.drop_jobs(vec![job.oid], *cascade)?;
            }
            JobAction::Reschedule(trigger) => {
                let job = self.lock_job(name).await?;
                self.replace_job(Job { trigger: self.trigger(trigger)?, since, ..job })?;
            }
            JobAction::Pause(is_paused) => {
                let job = self.lock_job(name).await?;
                let since = if job.is_paused { since } else { job.since };
                self.replace_job(Job { is_paused: *is_paused, since, ..job })?;
            }
            JobAction::Run => self.run_job(name).await?,
        }
        Outcome::done(tag)
    }

    fn owned_job(&self, name: &str) -> Result<Arc<Job>> {
        let Some(job) = self.context.catalog().job_named(name).cloned() else {
            bail!(UNDEFINED_OBJECT, "job \"{name}\" does not exist");
        };
        self.context
            .rights()
            .holds(job.owner)
            .then_some(job)
            .ok_or_else(|| error!(INSUFFICIENT_PRIVILEGE, "must be owner of job {name}"))
    }

    /// Gives the job as the last writer left it.
    async fn lock_job(&mut self, name: &str) -> Result<Job> {
        let oid = self.owned_job(name)?.oid;
        self.take_turn(("job", oid), |catalog| catalog.job(oid).map(|own| Arc::as_ptr(own).addr()))
            .await?;
        self.owned_job(name).map(Arc::unwrap_or_clone)
    }

    fn trigger(&self, trigger: &JobTrigger) -> Result<Trigger> {
        match trigger {
            JobTrigger::Schedule(text) => {
                Schedule::parse(text).map(|_| Trigger::Schedule(text.clone()))
            }
            JobTrigger::After(other) => Ok(Trigger::After(self.owned_job(other)?.oid)),
        }
    }

    fn replace_job(&mut self, job: Job) -> Result<()> {
        self.apply(Change::PutJob { job: Arc::new(job), is_new: false })
    }

    fn drop_jobs(&mut self, mut doomed: Vec<Oid>, cascade: bool) -> Result<()> {
        let catalog = self.context.catalog();
        while cascade
            && let Some(next) = catalog.jobs().find(|job| {
                !doomed.contains(&job.oid)
                    && matches!(job.trigger, Trigger::After(own) if doomed.contains(&own))
            })
        {
            self.context.notice(format!("drop cascades to job {}", next.name));
            doomed.push(next.oid);
        }
        self.apply(Change::DropJobs(doomed))
    }

    fn jobs_of(&self, roles: &[Oid]) -> Vec<Arc<Job>> {
        self.context.catalog().jobs().filter(|job| roles.contains(&job.owner)).cloned().collect()
    }

    pub(super) fn hand_over_jobs(&mut self, roles: &[Oid], owner: Oid) -> Result<()> {
        self.jobs_of(roles)
            .into_iter()
            .try_for_each(|job| self.replace_job(Job { owner, ..Arc::unwrap_or_clone(job) }))
    }

    pub(super) fn drop_jobs_of(&mut self, roles: &[Oid], cascade: bool) -> Result<()> {
        let doomed = self.jobs_of(roles).iter().map(|job| job.oid).collect_vec();
        if doomed.is_empty() { Ok(()) } else { self.drop_jobs(doomed, cascade) }
    }

    /// Waits for the run, which goes on if the wait is cancelled.
    async fn run_job(&mut self, name: &str) -> Result<()> {
        self.require_own_transaction("RUN JOB")?;
        let Some(run) = jobs::start(&self.databases, &self.engine, &self.owned_job(name)?) else {
            bail!(OBJECT_IN_USE, "job \"{name}\" is running already");
        };
        self.context
            .interrupt
            .guard(async { joined(run.await) })
            .await
            .map_err(|error| error.without_position())
    }
}
