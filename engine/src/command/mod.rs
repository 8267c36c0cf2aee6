//! What each kind of statement does.

mod cache;
mod conflict;
mod copy;
mod database;
mod define;
mod explain;
mod job;
mod load;
mod modify;
mod role;
mod settings;
mod store;
mod upkeep;

use std::sync::Arc;

pub(crate) use define::{check_exported, dropped_with};
use firesteel_catalog::{Column, Result, bail};

use crate::bind::Parameter;
use crate::connection::{Connection, Outcome};
use crate::parse::{Command, Discarded, Statement};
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
            Command::CopyInto(copy) => Box::pin(self.copy_into(statement, copy)).await,
            Command::Crawl(crawl) => Box::pin(self.crawl(crawl)).await,
            Command::Job(job) => Box::pin(self.job(job)).await,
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
            Command::ClearCache => self.clear_cache(),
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
            Command::Discard(what) => self.discard(*what, statement),
            Command::Role(command) => self.change_role(command).and_then(Outcome::done),
            Command::Privilege(command) => {
                Box::pin(self.change_privileges(command)).await.and_then(Outcome::done)
            }
            Command::Declare(cursor) => Box::pin(self.declare(statement, cursor, parameters)).await,
            Command::Fetch { name, direction, shows_rows } => {
                Box::pin(self.fetch(name, *direction, *shows_rows)).await
            }
            Command::Close(name) => {
                self.close_cursors(name.as_deref()).and(Outcome::done(if name.is_some() {
                    "CLOSE CURSOR"
                } else {
                    "CLOSE CURSOR ALL"
                }))
            }
            // Nothing can be listened to, so nothing is.
            Command::Unlisten => Outcome::done("UNLISTEN"),
            Command::Unsupported(error) => Err(error.clone()),
        }
    }

    /// The columns of a statement that is not a query, if it returns rows.
    pub(crate) fn utility_columns(&self, command: &Command) -> Result<Option<Arc<[Column]>>> {
        Ok(match command {
            Command::Explain { .. } => Some(explain::columns()),
            Command::CopyInto(_) => Some(load::columns()),
            Command::Crawl(_) => Some(define::crawl::columns()),
            Command::Show(name) => Some(settings::columns(name.as_deref())),
            Command::Execute { name, .. } => self.find_prepared(name)?.columns.clone(),
            Command::Fetch { name, shows_rows: true, .. } => {
                self.portal(name).ok().and_then(|own| own.columns.clone())
            }
            _ => None,
        })
    }

    fn discard(&mut self, what: Discarded, statement: &Statement) -> Result<Outcome> {
        if what == Discarded::All {
            if self.is_in_block(statement) {
                bail!(ACTIVE_TRANSACTION, "DISCARD ALL cannot run inside a transaction block");
            }
            self.close_cursors(None)?;
            self.forget_prepared(None);
            self.context.set_session_role(None, Scope::Connection)?;
            self.context.change_settings(Scope::Connection, |settings| settings.reset_all())?;
        }
        if matches!(what, Discarded::All | Discarded::Sequences) {
            self.context.sequences.forget_values();
        }
        if matches!(what, Discarded::All | Discarded::Temporary) {
            self.drop_temporary_objects()?;
        }
        // A plan lasts only as long as the settings that it was made under.
        self.context.change_settings(Scope::Connection, |_| Ok(()))?;
        Outcome::done(match what {
            Discarded::All => "DISCARD ALL",
            Discarded::Plans => "DISCARD PLANS",
            Discarded::Sequences => "DISCARD SEQUENCES",
            Discarded::Temporary => "DISCARD TEMP",
        })
    }
}
