//! Transactions. Outside BEGIN, the statements up to the next sync form one.

use std::sync::Arc;

use firesteel_catalog::{
    Change, Error, Oid, Result, Savepoint, SqlState, Transaction, bail, error,
};

use super::{Connection, Outcome};
use crate::parse::{Command, TransactionCommand, TransactionModes};
use crate::postgres::context::{SettingsState, Severity};
use crate::postgres::settings::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InBlock,
    /// Inside a block in which a statement failed. Only a rollback ends this.
    Failed,
}

pub(super) struct OpenTransaction {
    catalog: Transaction,
    /// `Idle` for an implicit transaction.
    status: TransactionStatus,
    initial_settings: SettingsState,
    savepoints: Vec<(String, Savepoint, SettingsState)>,
    /// Whether a statement has read the catalog, which fixes a repeatable read's snapshot.
    has_read: bool,
    /// Relations that it created or dropped, whose cache entries may have to go when it ends.
    touched: Vec<Oid>,
}

impl Connection {
    pub fn transaction_status(&self) -> TransactionStatus {
        self.transaction.as_ref().map_or(TransactionStatus::Idle, |open| open.status)
    }

    pub fn require_not_failed(&self) -> Result<()> {
        if self.transaction_status() == TransactionStatus::Failed {
            bail!(
                IN_FAILED_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Commits an implicit transaction.
    pub fn sync(&mut self) -> Result<()> {
        if self.transaction_status() == TransactionStatus::Idle {
            self.end_transaction(true)
        } else {
            Ok(())
        }
    }

    /// Rolls an implicit transaction back after an error, or marks a block as failed.
    pub fn fail(&mut self) {
        match &mut self.transaction {
            Some(open) if open.status != TransactionStatus::Idle => {
                open.status = TransactionStatus::Failed
            }
            _ => drop(self.end_transaction(false)),
        }
    }

    pub(super) fn open_transaction(&mut self) -> Result<&mut OpenTransaction> {
        self.context.start_statement(self.transaction.is_none());
        let open = self.transaction.get_or_insert_with(|| OpenTransaction {
            catalog: self.engine.catalog.begin(),
            status: TransactionStatus::Idle,
            initial_settings: self.context.settings_state(),
            savepoints: Vec::new(),
            has_read: false,
            touched: Vec::new(),
        });
        if let Some(defaults) = self
            .context
            .settings()
            .transaction_defaults()
            .filter(|_| open.status == TransactionStatus::Idle && !open.has_read)
        {
            self.context.change_settings(Scope::Transaction, |settings| {
                defaults.iter().try_for_each(|(name, value)| settings.set(name, value))
            })?;
        }
        self.context.set_catalog(open.catalog.snapshot().clone());
        Ok(open)
    }

    pub(super) fn start_statement(&mut self, command: &Command) -> Result<()> {
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        if !matches!(command, Command::Transaction(Commit | Rollback | RollbackTo(_))) {
            self.require_not_failed()?;
        }
        let (context, open) = (self.context.clone(), self.open_transaction()?);
        if !matches!(command, Command::Transaction(_) | Command::Set { .. } | Command::Show(_)) {
            if !std::mem::replace(&mut open.has_read, true)
                || !context.settings().is_repeatable_read
            {
                open.catalog.refresh()?;
            }
            context.set_catalog(open.catalog.snapshot().clone());
        }
        Ok(())
    }

    pub(crate) fn apply(&mut self, change: Change) -> Result<()> {
        let open =
            self.transaction.as_mut().ok_or_else(|| Error::internal("no transaction is open"))?;
        match &change {
            Change::CreateRelation(relation) => open.touched.push(relation.oid),
            Change::DropRelations(oids) => open.touched.extend(oids),
            _ => {}
        }
        open.catalog.apply(change)?;
        self.context.set_catalog(open.catalog.snapshot().clone());
        Ok(())
    }

    pub(crate) fn require_writable(&self, action: &str) -> Result<()> {
        if self.context.settings().is_read_only {
            bail!(READ_ONLY_TRANSACTION, "cannot execute {action} in a read-only transaction");
        }
        Ok(())
    }

    pub(super) fn end_transaction(&mut self, commits: bool) -> Result<()> {
        let Some(open) = self.transaction.take() else { return Ok(()) };
        let result = if commits { open.catalog.commit() } else { Ok(()) };
        let lasting = if commits && result.is_ok() {
            self.context.settings_state()
        } else {
            open.initial_settings
        }
        .lasting;
        self.context.restore_settings(SettingsState { current: lasting.clone(), lasting });
        // An idle connection must not keep old rows alive.
        self.context.set_catalog(Arc::default());
        if !open.touched.is_empty() {
            let catalog = self.engine.catalog.snapshot();
            self.engine.cache.retain(|relation| {
                !open.touched.contains(&relation) || catalog.relation(relation).is_some()
            });
        }
        result
    }

    fn block(&mut self, action: &str) -> Result<&mut OpenTransaction> {
        let open = self.transaction.as_mut().filter(|open| open.status != TransactionStatus::Idle);
        open.ok_or_else(|| {
            error!(NO_ACTIVE_TRANSACTION, "{action} can only be used in transaction blocks")
        })
    }

    fn set_modes(&mut self, modes: &TransactionModes, prefix: &str, scope: Scope) -> Result<()> {
        let changes_isolation =
            scope == Scope::Transaction && modes.iter().any(|(name, _)| *name == "isolation");
        if changes_isolation
            && self
                .transaction
                .as_ref()
                .is_some_and(|open| open.has_read && open.status != TransactionStatus::Idle)
        {
            bail!(
                ACTIVE_TRANSACTION,
                "SET TRANSACTION ISOLATION LEVEL must be called before any query"
            );
        }
        modes.iter().try_for_each(|(name, value)| {
            self.context
                .change_settings(scope, |settings| settings.set(&format!("{prefix}{name}"), value))
        })
    }

    pub(crate) fn control_transaction(&mut self, command: &TransactionCommand) -> Result<Outcome> {
        let (status, context) = (self.transaction_status(), self.context.clone());
        let warn =
            |state, message: &str| context.report(Severity::Warning, state, message.to_owned());
        let find = |open: &OpenTransaction, name: &str| {
            let position = open.savepoints.iter().rposition(|(own, ..)| own == name);
            position
                .ok_or_else(|| error!(UNDEFINED_SAVEPOINT, "savepoint \"{name}\" does not exist"))
        };
        match command {
            TransactionCommand::Begin { modes, tag } => {
                if status != TransactionStatus::Idle {
                    warn(
                        SqlState::ACTIVE_TRANSACTION,
                        "there is already a transaction in progress",
                    );
                }
                self.set_modes(modes, "transaction_", Scope::Transaction)?;
                self.transaction
                    .iter_mut()
                    .for_each(|open| open.status = TransactionStatus::InBlock);
                Outcome::done(tag)
            }
            TransactionCommand::Commit | TransactionCommand::Rollback => {
                if status == TransactionStatus::Idle {
                    warn(SqlState::NO_ACTIVE_TRANSACTION, "there is no transaction in progress");
                }
                let commits = matches!(command, TransactionCommand::Commit)
                    && status != TransactionStatus::Failed;
                self.end_transaction(commits)?;
                Outcome::done(if commits { "COMMIT" } else { "ROLLBACK" })
            }
            TransactionCommand::Savepoint(name) => {
                let open = self.block("SAVEPOINT")?;
                open.savepoints.push((
                    name.clone(),
                    open.catalog.savepoint(),
                    context.settings_state(),
                ));
                Outcome::done("SAVEPOINT")
            }
            TransactionCommand::Release(name) => {
                let open = self.block("RELEASE SAVEPOINT")?;
                open.savepoints.truncate(find(open, name)?);
                Outcome::done("RELEASE")
            }
            TransactionCommand::RollbackTo(name) => {
                let open = self.block("ROLLBACK TO SAVEPOINT")?;
                let position = find(open, name)?;
                open.savepoints.truncate(position + 1);
                let (_, savepoint, settings) = open.savepoints[position].clone();
                open.catalog.roll_back_to(savepoint);
                open.status = TransactionStatus::InBlock;
                context.restore_settings(settings);
                Outcome::done("ROLLBACK")
            }
            TransactionCommand::SetModes { modes, as_default: true } => self
                .set_modes(modes, "default_transaction_", Scope::Connection)
                .and(Outcome::done("SET")),
            TransactionCommand::SetModes { modes, as_default: false } => {
                self.set_modes(modes, "transaction_", Scope::Transaction).and(Outcome::done("SET"))
            }
        }
    }
}
