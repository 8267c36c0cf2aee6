//! One client's state: its settings, transaction, temporary objects and prepared statements.

mod commit;
mod locking;
mod prepared;
mod query;
mod rows;
mod transaction;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_catalog::Result;
use futures::FutureExt;
pub(crate) use locking::Lock;
pub use prepared::Prepared;
pub(crate) use prepared::Reusable;
pub(crate) use rows::text_columns;
pub use rows::{Outcome, Rows};
use transaction::OpenTransaction;
pub use transaction::TransactionStatus;

use crate::bind::Parameter;
use crate::engine::{Databases, Shared};
use crate::error::panicked;
use crate::parse::{Statement, parse};
use crate::postgres::context::{Context, Identity};
use crate::postgres::sequences::Sequences;
use crate::postgres::settings::{DEFINITIONS, Settings};

pub struct Connection {
    pub(crate) engine: Arc<Shared>,
    pub(crate) databases: Arc<Databases>,
    pub(crate) context: Arc<Context>,
    transaction: Option<OpenTransaction>,
    prepared: HashMap<String, Arc<Prepared>>,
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
        let settings = Settings::new(&identity.user, engine.resources.threads, options)?;
        let sequences = Sequences::new(engine.catalog.clone());
        let context =
            Arc::new(Context::new(identity, settings, sequences, Arc::downgrade(&databases)));
        Ok(Self {
            engine,
            databases,
            context,
            transaction: None,
            prepared: HashMap::new(),
            reported: None,
        })
    }

    /// What reading and writing values depends on. It also has the notices, and can cancel.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Runs the statements in `sql` as one transaction, and gives the rows of the last.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.start_request();
        let run = async {
            let mut batches = Vec::new();
            for statement in parse(sql)? {
                batches = match self.execute(&statement, &[]).await? {
                    Outcome::Rows(rows) => rows.collect().await?,
                    Outcome::Done(_) => Vec::new(),
                    Outcome::CopyIn(_) | Outcome::CopyOut(_) => firesteel_catalog::bail!(
                        FEATURE_NOT_SUPPORTED,
                        "COPY must be run with Connection::execute"
                    ),
                };
            }
            Ok::<_, firesteel_catalog::Error>(batches)
        };
        let batches = run.await.inspect_err(|_| self.fail())?;
        self.sync().map(|()| batches)
    }

    /// Forgets a cancellation that came while nothing ran, and starts `statement_timeout` anew.
    pub fn start_request(&self) {
        self.context.interrupt.forget_cancellation();
        self.restart_timeout();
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
        reusable: Option<&Reusable>,
    ) -> Result<Outcome> {
        let run = async {
            self.start_statement(statement.command())?;
            match reusable {
                Some(plan) if plan.write.is_some() => {
                    Box::pin(self.modify(statement, parameters, reusable)).await
                }
                Some(plan) if plan.is_current(&self.context) => {
                    plan.run(parameters).map(Outcome::Rows)
                }
                _ => self.dispatch(statement, parameters).await,
            }
        };
        let outcome =
            AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(panic)));
        outcome.map_err(|error| statement.position(error))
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
        self.end_transaction(false).ok();
        self.open_transaction().ok();
        if let Err(error) = self.drop_temporary_objects().and_then(|()| self.sync()) {
            tracing::warn!(%error, "could not drop a connection's temporary objects");
        }
    }
}
