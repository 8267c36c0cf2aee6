//! The statements that bring files in, and have that happen again.

use std::collections::BTreeMap;

use sqlparser::ast::Query;

use super::Name;

pub struct Crawl {
    pub location: String,
    pub schema: String,
    pub options: BTreeMap<String, String>,
}

pub struct CopyInto {
    pub table: Name,
    /// Empty if there is no list.
    pub columns: Vec<String>,
    pub source: LoadSource,
    pub format: Option<String>,
    /// Chooses among the files at the location.
    pub pattern: Option<String>,
    pub options: BTreeMap<String, String>,
    pub rejects: Option<Name>,
    /// Whether files are loaded even if they have been.
    pub is_forced: bool,
}

pub enum LoadSource {
    Location(String),
    Query(Box<Query>),
}

pub struct JobCommand {
    pub name: String,
    pub action: JobAction,
}

pub enum JobAction {
    Create { trigger: JobTrigger, sql: String, or_replace: bool, if_not_exists: bool },
    Drop { if_exists: bool, cascade: bool },
    Reschedule(JobTrigger),
    Pause(bool),
    Run,
}

pub enum JobTrigger {
    Schedule(String),
    After(String),
}
