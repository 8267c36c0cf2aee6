//! The state of a connection that expressions can see while they run, on any thread.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use firesteel_catalog::{Oid, Result, SUPERUSER_OID, Snapshot, SqlState};
use parking_lot::Mutex;
use rand_xoshiro::Xoroshiro128StarStar;

use super::datetime::{TimestampTz, Zone};
use super::interrupt::Interrupt;
use super::sequences::Sequences;
use super::settings::{Scope, Settings};
use crate::access::{Rights, Roles};
use crate::engine::Databases;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
}

/// A message for the client that does not stop the statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub state: SqlState,
    pub message: String,
}

/// Who is connected, and to what.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The role that logged in.
    pub role: Oid,
    pub address: Option<SocketAddr>,
    pub started: TimestampTz,
    pub database: String,
    /// The number that `pg_backend_pid()` and cancel requests know the connection by.
    pub process_id: i32,
}

impl Identity {
    /// The superuser, from within this process.
    pub(crate) fn new(database: &str, process_id: i32) -> Self {
        Self {
            role: SUPERUSER_OID,
            address: None,
            started: TimestampTz::now(),
            database: database.to_owned(),
            process_id,
        }
    }
}

/// What a connection is doing, as `pg_stat_activity` shows it.
#[derive(Clone, Default)]
pub(crate) struct Activity {
    pub state: &'static str,
    /// Of its latest statement.
    pub query: Arc<str>,
    pub query_start: Option<i64>,
    pub transaction_start: Option<i64>,
    pub state_change: Option<i64>,
}

/// The settings in force, and those that outlast the transaction: all but SET LOCAL's.
#[derive(Clone)]
pub(crate) struct SettingsState {
    pub current: Arc<Settings>,
    pub lasting: Arc<Settings>,
}

pub struct Context {
    pub identity: Identity,
    pub interrupt: Interrupt,
    pub(crate) sequences: Sequences,
    databases: Weak<Databases>,
    /// The tables that a SERIALIZABLE transaction has read.
    reads: Mutex<BTreeSet<Oid>>,
    /// The generator that `setseed` has started, if it was called.
    pub(crate) seeded: Mutex<Option<Xoroshiro128StarStar>>,
    settings: Mutex<SettingsState>,
    catalog: Mutex<Arc<Snapshot>>,
    roles: Mutex<Arc<Roles>>,
    pub(crate) activity: Mutex<Activity>,
    pub(crate) prepared: Mutex<std::collections::BTreeMap<String, crate::system::ListedStatement>>,
    transaction_start: AtomicI64,
    statement_start: AtomicI64,
    statement_number: AtomicU64,
    clock_reads: AtomicU64,
    notices: Mutex<Vec<Notice>>,
}

impl Context {
    pub(crate) fn new(
        identity: Identity,
        settings: Settings,
        sequences: Sequences,
        databases: Weak<Databases>,
    ) -> Self {
        let settings = Arc::new(settings);
        Self {
            identity,
            interrupt: Interrupt::default(),
            seeded: Mutex::default(),
            settings: Mutex::new(SettingsState { current: settings.clone(), lasting: settings }),
            sequences,
            databases,
            reads: Mutex::default(),
            catalog: Mutex::default(),
            roles: Mutex::default(),
            activity: Mutex::default(),
            prepared: Mutex::default(),
            transaction_start: TimestampTz::now().0.into(),
            statement_start: TimestampTz::now().0.into(),
            statement_number: 0.into(),
            clock_reads: 0.into(),
            notices: Mutex::default(),
        }
    }

    pub(crate) fn databases(&self) -> Result<Arc<Databases>> {
        Databases::upgrade(&self.databases)
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().current.clone()
    }

    pub(crate) fn zone(&self) -> Zone {
        self.settings.lock().current.zone.clone()
    }

    pub(crate) fn settings_state(&self) -> SettingsState {
        self.settings.lock().clone()
    }

    pub(crate) fn restore_settings(&self, state: SettingsState) {
        *self.settings.lock() = state;
    }

    /// Applies `change` to the settings for as long as `scope` says.
    pub(crate) fn change_settings(
        &self,
        scope: Scope,
        change: impl Fn(&mut Settings) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.settings_state();
        change(Arc::make_mut(&mut state.current))?;
        if scope == Scope::Connection {
            change(Arc::make_mut(&mut state.lasting))?;
        }
        self.restore_settings(state);
        Ok(())
    }

    pub(crate) fn catalog(&self) -> Arc<Snapshot> {
        self.catalog.lock().clone()
    }

    pub(crate) fn set_catalog(&self, snapshot: Arc<Snapshot>) {
        *self.catalog.lock() = snapshot;
    }

    pub(crate) fn roles(&self) -> Arc<Roles> {
        self.roles.lock().clone()
    }

    pub(crate) fn set_roles(&self, roles: Arc<Roles>) {
        *self.roles.lock() = roles;
    }

    /// Those of the current role.
    pub(crate) fn rights(&self) -> Rights {
        Rights::new(self.roles(), self.settings().role, &self.identity.database)
    }

    pub(crate) fn note_running(&self, query: Arc<str>) {
        let [now, transaction_start] =
            [&self.statement_start, &self.transaction_start].map(|own| Some(own.load(Relaxed)));
        *self.activity.lock() = Activity {
            state: "active",
            query,
            query_start: now,
            transaction_start,
            state_change: now,
        };
    }

    /// The text of the latest statement, without any password.
    pub fn statement_text(&self) -> Arc<str> {
        self.activity.lock().query.clone()
    }

    pub(crate) fn note_read(&self, table: Oid) {
        if self.settings.lock().current.is_serializable {
            self.reads.lock().insert(table);
        }
    }

    pub(crate) fn take_reads(&self) -> BTreeSet<Oid> {
        std::mem::take(&mut self.reads.lock())
    }

    pub(crate) fn start_statement(&self, starts_transaction: bool) {
        static STATEMENTS: AtomicU64 = AtomicU64::new(1);
        self.statement_number.store(STATEMENTS.fetch_add(1, Relaxed), Relaxed);
        let now = TimestampTz::now().0;
        self.statement_start.store(now, Relaxed);
        if starts_transaction {
            self.transaction_start.store(now, Relaxed);
        }
    }

    pub(crate) fn transaction_start(&self) -> TimestampTz {
        self.clock_reads.fetch_add(1, Relaxed);
        TimestampTz(self.transaction_start.load(Relaxed))
    }

    pub(crate) fn statement_start(&self) -> TimestampTz {
        self.clock_reads.fetch_add(1, Relaxed);
        TimestampTz(self.statement_start.load(Relaxed))
    }

    /// Rises with each statement of any connection.
    pub(crate) fn statement_number(&self) -> u64 {
        self.statement_number.load(Relaxed)
    }

    /// If this changes while a plan is bound, the plan may hold the time as a constant.
    pub(crate) fn clock_reads(&self) -> u64 {
        self.clock_reads.load(Relaxed)
    }

    /// Runs `work`, and drops the notices that it gives.
    pub(crate) fn silently<T>(&self, work: impl FnOnce() -> T) -> T {
        let (earlier, result) = (self.take_notices(), work());
        *self.notices.lock() = earlier;
        result
    }

    pub(crate) fn notice(&self, message: impl Into<String>) {
        self.report(Severity::Notice, SqlState::SUCCESS, message.into());
    }

    pub(crate) fn report(&self, severity: Severity, state: SqlState, message: String) {
        let notice = Notice { severity, state, message };
        let mut notices = self.notices.lock();
        if self.settings().shows(severity) && !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}
