//! The latest runs of one database's jobs.

use std::collections::{HashMap, VecDeque};

use firesteel_catalog::{Job, MAX_RUNS, Oid, Run, RunState, Snapshot, Trigger};
use parking_lot::Mutex;

use super::Schedule;
use crate::postgres::datetime::{TimestampTz, Zone};

/// Each job's runs are oldest first.
pub struct History(Mutex<HashMap<Oid, VecDeque<Run>>>);

impl History {
    /// `recorded` are those of earlier starts of the server.
    pub fn new(recorded: Vec<Run>) -> Self {
        let mut all = HashMap::<_, VecDeque<_>>::new();
        for mut run in recorded {
            if matches!(run.state, RunState::Running) {
                run.state = RunState::Interrupted;
            }
            all.entry(run.job).or_default().push_back(run);
        }
        Self(all.into())
    }

    pub fn runs_of(&self, job: Oid) -> Vec<Run> {
        self.0.lock().get(&job).into_iter().flatten().cloned().collect()
    }

    /// Absent while it is paused or running, or has nothing to wait for but another job. Times that
    /// passed during a run are skipped, and those that passed while the server was down count once.
    pub fn next_due(&self, job: &Job) -> Option<i64> {
        let all = self.0.lock();
        let last = all.get(&job.oid).and_then(VecDeque::back);
        if job.is_paused || last.is_some_and(|own| matches!(own.state, RunState::Running)) {
            return None;
        }
        let started = last.map_or(job.since, |own| own.started.max(job.since));
        match &job.trigger {
            Trigger::Schedule(text) => {
                let zone = job.settings.get("TimeZone").and_then(|own| Zone::parse(own).ok());
                let after = last.and_then(|own| own.finished).unwrap_or(started).max(started);
                Schedule::parse(text).ok()?.next(job.since, after, &zone.unwrap_or_else(Zone::utc))
            }
            Trigger::After(other) => {
                let success = all
                    .get(other)?
                    .iter()
                    .rfind(|own| matches!(own.state, RunState::Succeeded { .. }));
                success?.finished.filter(|&own| own > started)
            }
        }
    }

    /// Notes a new run, unless the last has not ended.
    pub(super) fn begin(&self, job: Oid) -> Option<Run> {
        let mut all = self.0.lock();
        let runs = all.entry(job).or_default();
        let number = match runs.back() {
            Some(Run { state: RunState::Running, .. }) => return None,
            last => last.map_or(1, |own| own.number + 1),
        };
        if runs.len() >= MAX_RUNS {
            runs.pop_front();
        }
        runs.push_back(Run {
            job,
            number,
            started: TimestampTz::now().0,
            finished: None,
            state: RunState::Running,
        });
        runs.back().cloned()
    }

    /// Forgets the runs of jobs that `catalog` lacks, too.
    pub(super) fn end(&self, run: Run, catalog: &Snapshot) {
        let mut all = self.0.lock();
        if let Some(last) = all.get_mut(&run.job).and_then(VecDeque::back_mut) {
            *last = run;
        }
        all.retain(|&job, _| catalog.job(job).is_some());
    }
}
