//! Statements that the server runs by itself. These are stored as JSON, so a field's name is part
//! of the format. Times are in microseconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Oid;

/// Of each job's runs, this many are remembered.
pub const MAX_RUNS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub oid: Oid,
    pub name: String,
    pub owner: Oid,
    pub trigger: Trigger,
    pub sql: String,
    /// What its connection starts with.
    pub settings: BTreeMap<String, String>,
    pub is_paused: bool,
    /// When it was defined or resumed. Nothing earlier makes it due.
    pub since: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    /// A cron expression or an interval.
    Schedule(String),
    /// Each success of another job.
    After(Oid),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub job: Oid,
    /// From 1, for each job.
    pub number: i64,
    pub started: i64,
    pub finished: Option<i64>,
    pub state: RunState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RunState {
    Running,
    Succeeded {
        summary: String,
    },
    Failed {
        sql_state: String,
        message: String,
    },
    /// The server stopped while it ran, before or after it committed.
    Interrupted,
}
