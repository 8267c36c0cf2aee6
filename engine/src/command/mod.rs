//! What each kind of statement does.

mod cache;
mod conflict;
mod copy;
mod database;
mod define;
mod explain;
mod modify;
mod settings;
mod store;
mod upkeep;

use std::sync::Arc;

pub(crate) use define::dropped_with;
use firesteel_catalog::{Column, Result, bail};

use crate::bind::Parameter;
use crate::connection::{Connection, Outcome, TransactionStatus};
use crate::parse::{Command, Statement};
use crate::postgres::settings::Scope;

impl Connection {
    pub(crate) async fn dispatch(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        match statement.command() {
            Command::Query(_) => self.query(statement, parameters).await.map(Outcome::Rows),
            Command::Modify(_) => Box::pin(self.modify(statement, parameters, None)).await,
            Command::Copy(copy) => Box::pin(self.copy(copy, parameters)).await,
            Command::Database { name, action } => {
                Box::pin(self.change_database(name, action)).await
            }
            Command::Optimize(name) => Box::pin(self.optimize(name)).await,
            Command::Analyze(names) => Box::pin(self.analyze(names)).await,
            Command::Vacuum { names, retention } => self.vacuum(names, *retention),
            Command::Explain { analyze, .. } => self.explain(statement, *analyze, parameters).await,
            Command::Define(define) => Box::pin(self.define(statement, define, parameters)).await,
            Command::Cache(request) => Box::pin(self.cache(statement, request)).await,
            Command::RefreshTable(name) => self.refresh_table(name),
            Command::RefreshPath(location) => self.refresh_path(location),
            Command::Uncache { name, if_exists } => self.uncache(name, *if_exists),
            Command::ClearCache => {
                self.engine.cache.retain(|_| false);
                Outcome::done("CLEAR CACHE")
            }
            Command::Set { name, value, scope, tag } => {
                self.set(name, value.as_deref(), *scope).and(Outcome::done(tag))
            }
            Command::ResetAll => self
                .context
                .change_settings(Scope::Connection, |settings| settings.reset_all())
                .and(Outcome::done("RESET")),
            Command::Show(name) => self.show(name.as_deref()),
            Command::Transaction(command) => self.control_transaction(command),
            Command::Prepare { name, types, statement } => {
                let prepared = self.prepare(statement.clone(), types.clone()).await?;
                self.store_prepared(name, prepared).and(Outcome::done("PREPARE"))
            }
            Command::Execute { name, arguments } => {
                Box::pin(self.execute_named(name, arguments, parameters)).await
            }
            Command::Deallocate(name) => {
                name.as_deref().map(|name| self.find_prepared(name)).transpose()?;
                self.forget_prepared(name.as_deref());
                Outcome::done(if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" })
            }
            Command::DiscardAll => self.discard_all(),
            // Nothing can be listened to, so nothing is.
            Command::Unlisten => Outcome::done("UNLISTEN"),
            Command::Unsupported(error) => Err(error.clone()),
        }
    }

    /// The columns of a statement that is not a query, if it returns rows.
    pub(crate) fn utility_columns(&self, command: &Command) -> Result<Option<Arc<[Column]>>> {
        Ok(match command {
            Command::Explain { .. } => Some(explain::columns()),
            Command::Show(name) => Some(settings::columns(name.as_deref())),
            Command::Execute { name, .. } => self.find_prepared(name)?.columns.clone(),
            _ => None,
        })
    }

    fn discard_all(&mut self) -> Result<Outcome> {
        if self.transaction_status() != TransactionStatus::Idle {
            bail!(ACTIVE_TRANSACTION, "DISCARD ALL cannot run inside a transaction block");
        }
        self.forget_prepared(None);
        self.context.sequences.forget_values();
        self.context.change_settings(Scope::Connection, |settings| settings.reset_all())?;
        self.drop_temporary_objects().and(Outcome::done("DISCARD ALL"))
    }
}
