//! One client's state: its settings, transaction, temporary objects, prepared statements and
//! portals.

mod commit;
mod cursor;
mod delivery;
mod locking;
mod portal;
mod prepared;
mod query;
mod reusable;
mod rows;
mod text;
mod transaction;

use std::collections::HashMap;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use firesteel_catalog::{Error, Result, error};

pub(crate) use locking::Lock;
pub use portal::{Format, Portal};
pub use prepared::Prepared;
pub(crate) use reusable::Reusable;
pub(crate) use rows::text_columns;
pub use rows::{Outcome, Rows};
pub use text::{MAX_STATEMENT_BYTES, statement_too_long};
use transaction::OpenTransaction;
pub use transaction::TransactionStatus;

use crate::bind::Parameter;
use crate::engine::{Databases, Shared};
use crate::error::unwound;
use crate::parse::{Command, Statement};
use crate::postgres::context::{Context, Identity};
use crate::postgres::datetime::TimestampTz;
use crate::postgres::sequences::Sequences;
use crate::postgres::settings::{DEFINITIONS, Scope, Settings};

pub struct Connection {
    pub(crate) engine: Arc<Shared>,
    pub(crate) databases: Arc<Databases>,
    pub(crate) context: Arc<Context>,
    transaction: Option<OpenTransaction>,
    prepared: HashMap<String, Arc<Prepared>>,
    portals: HashMap<String, Portal>,
    portals_made: u64,
    /// The settings that the client was last told of.
    reported: Option<Arc<Settings>>,
}

impl Connection {
    pub(crate) fn new(
        engine: Arc<Shared>,
        databases: Arc<Databases>,
        identity: Identity,
        options: &[(String, String)],
    ) -> Result<Self> {
        let (roles, others): (Vec<_>, Vec<_>) =
            options.iter().cloned().partition(|own| own.0 == "role");
        let settings = Settings::new(engine.resources.threads, &others)?;
        let sequences = Sequences::new(engine.catalog.clone());
        let context =
            Arc::new(Context::new(identity, settings, sequences, Arc::downgrade(&databases)));
        context.set_roles(databases.roles.head());
        context.set_session_role(None, Scope::Connection)?;
        roles
            .iter()
            .try_for_each(|(name, role)| context.set(name, Some(role), Scope::Connection))?;
        Ok(Self {
            engine,
            databases,
            context,
            transaction: None,
            prepared: HashMap::new(),
            portals: HashMap::new(),
            portals_made: 0,
            reported: None,
        })
    }

    /// What reading and writing values depends on. It also has the notices, and can cancel.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Runs the statements in `sql` as one transaction, and gives the rows of the last.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.start_request().await;
        let run = async {
            let mut batches = Vec::new();
            for statement in self.parse(sql).await? {
                batches = match self.execute(&statement, &[]).await? {
                    Outcome::Rows(rows) => rows.collect().await?,
                    Outcome::Done(_) => Vec::new(),
                    Outcome::CopyIn(_) | Outcome::CopyOut(_) => firesteel_catalog::bail!(
                        FEATURE_NOT_SUPPORTED,
                        "COPY must be run with Connection::execute"
                    ),
                };
            }
            Ok::<_, Error>(batches)
        };
        let result = run
            .await
            .inspect_err(|_| self.fail())
            .and_then(|batches| self.sync().map(|()| batches));
        self.become_idle();
        result
    }

    /// Forgets a cancellation that came while nothing ran, and starts `statement_timeout` anew.
    pub async fn start_request(&self) {
        self.context.interrupt.reset().await;
        self.restart_timeout();
    }

    /// Call when the client is told that it may send more.
    pub fn become_idle(&self) {
        self.context.interrupt.set_timeout(None);
        let mut activity = self.context.activity.lock();
        activity.state = match self.transaction_status() {
            TransactionStatus::Idle => "idle",
            TransactionStatus::InBlock => "idle in transaction",
            TransactionStatus::Failed => "idle in transaction (aborted)",
        };
        activity.state_change = Some(TimestampTz::now().0);
        activity.transaction_start.take_if(|_| self.transaction.is_none());
    }

    /// How long the client may send nothing, and what it is told then, before it is disconnected.
    pub fn idle_limit(&self) -> Option<(Duration, Error)> {
        let settings = self.context.settings();
        Some(match self.transaction {
            None => (
                settings.idle_timeout?,
                error!(IDLE_SESSION, "terminating connection due to idle-session timeout"),
            ),
            Some(_) => (
                settings.idle_in_transaction_timeout?,
                error!(
                    IDLE_IN_TRANSACTION,
                    "terminating connection due to idle-in-transaction timeout"
                ),
            ),
        })
    }

    pub fn restart_timeout(&self) {
        self.context.interrupt.set_timeout(self.context.settings().statement_timeout);
    }

    /// Runs one statement. Follow the last with [`Self::sync`], and any error with [`Self::fail`].
    pub async fn execute(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        self.execute_reusing(statement, parameters, None).await
    }

    async fn execute_reusing(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
        prepared: Option<&Prepared>,
    ) -> Result<Outcome> {
        let run = async {
            self.start_statement(statement)?;
            let Some(prepared) = prepared else {
                return self.dispatch(statement, parameters).await;
            };
            let count_reuse = || prepared.reuses.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            match (self.short_plan(prepared), statement.command()) {
                (Some(plan), _) if plan.write.is_some() => {
                    count_reuse();
                    Box::pin(self.modify(statement, parameters, Some(&plan))).await
                }
                (Some(plan), _) if let Some(rows) = plan.run(self, parameters)? => {
                    count_reuse();
                    Ok(Outcome::Rows(rows))
                }
                (_, Command::Query(_)) => self
                    .query_keeping(statement, parameters, Some(prepared.kept.clone()))
                    .await
                    .map(Outcome::Rows),
                _ => self.dispatch(statement, parameters).await,
            }
        };
        unwound(run).await.map_err(|error| statement.position(error))
    }

    /// The reported settings that have changed since the last call, or all of them at first.
    pub fn changed_settings(&mut self) -> Vec<(&'static str, String)> {
        let current = self.context.settings();
        let previous = self.reported.replace(current.clone());
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, &current)) {
            return Vec::new();
        }
        let values = DEFINITIONS
            .iter()
            .filter(|found| found.is_reported)
            .filter_map(|found| Some((found.name, current.get(found.name).ok()?)));
        let changed = values.filter(|(name, value)| {
            previous.as_ref().is_none_or(|previous| previous.get(name).ok() != Some(value))
        });
        changed.map(|(name, value)| (name, value.to_owned())).collect()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.context.interrupt.cancel();
        self.portals.clear();
        self.databases.log_out(self.context.identity.process_id);
        self.end_transaction(false).ok();
        self.open_transaction().ok();
        if let Err(error) = self.drop_temporary_objects().and_then(|()| self.sync()) {
            tracing::warn!(%error, "could not drop a connection's temporary objects");
        }
    }
}
