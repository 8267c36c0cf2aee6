//! Transactions. Outside BEGIN, the statements up to the next sync form one.

use std::collections::BTreeSet;
use std::sync::Arc;

use firesteel_catalog::{
    Change, ColumnId, Error, Oid, Result, Savepoint, Snapshot, SqlState, Transaction, bail, error,
};

use super::commit::{Conditions, validate_reads};
use super::locking::concurrent_update;
use super::{Connection, Outcome};
use crate::access::{RoleChanges, Roles};
use crate::command::dropped_with;
use crate::parse::{Command, Statement, TransactionCommand, TransactionModes};
use crate::postgres::context::{SettingsState, Severity};
use crate::postgres::settings::Scope;
use crate::resources::blocking;
use crate::write::integrity::Obligation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    InBlock,
    /// Inside a block in which a statement failed. Only a rollback ends this.
    Failed,
}

/// A point to which a transaction can return.
#[derive(Clone)]
pub(crate) struct Mark {
    catalog: Savepoint,
    roles: RoleChanges,
    obligations: usize,
}

pub(super) struct OpenTransaction {
    catalog: Transaction,
    roles: RoleChanges,
    /// The portals that the connection had made before it.
    earlier_portals: u64,
    /// `Idle` for an implicit transaction.
    status: TransactionStatus,
    initial_settings: SettingsState,
    /// Each with the number of portals made before it.
    savepoints: Vec<(String, Mark, SettingsState, u64)>,
    conditions: Conditions,
    /// Held while it keeps one snapshot, so that the background moves no rows from under it.
    fixed_snapshot: Option<Arc<()>>,
    /// Tables that may need compacting once it has committed.
    edited: BTreeSet<Oid>,
    /// Whether a statement has read the catalog, which fixes a repeatable read's snapshot.
    has_read: bool,
    /// Relations that it created, dropped or cached, whose cache entries may have to go when it
    /// ends.
    touched: Vec<Oid>,
    changes_jobs: bool,
    /// Temporary tables with ON COMMIT DROP.
    fleeting: Vec<Oid>,
}

impl OpenTransaction {
    fn mark(&self) -> Mark {
        Mark {
            roles: self.roles.clone(),
            catalog: self.catalog.savepoint(),
            obligations: self.conditions.obligations.len(),
        }
    }

    fn drop_fleeting(&mut self) -> Result<()> {
        if self.fleeting.is_empty() {
            return Ok(());
        }
        let doomed = dropped_with(self.catalog.snapshot(), &self.fleeting);
        self.catalog.apply(Change::DropRelations(doomed))
    }

    /// With no mark, undoes everything.
    fn roll_back_to(&mut self, mark: Option<Mark>) {
        self.conditions.obligations.truncate(mark.as_ref().map_or(0, |mark| mark.obligations));
        match &mark {
            Some(mark) => self.roles = mark.roles.clone(),
            None => self.roles.undo(),
        }
        self.catalog.roll_back_to(mark.map(|mark| mark.catalog));
    }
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
                open.status = TransactionStatus::Failed;
                // Others need not wait for what can no longer commit.
                open.roll_back_to(open.savepoints.last().map(|(_, mark, ..)| mark.clone()));
            }
            _ => drop(self.end_transaction(false)),
        }
    }

    pub(super) fn open_transaction(&mut self) -> Result<&mut OpenTransaction> {
        self.context.start_statement(self.transaction.is_none());
        let open = self.transaction.get_or_insert_with(|| OpenTransaction {
            catalog: self.engine.catalog.begin(),
            roles: self.databases.roles.begin(),
            earlier_portals: self.portals_made,
            status: TransactionStatus::Idle,
            initial_settings: self.context.settings_state(),
            savepoints: Vec::new(),
            conditions: Conditions::default(),
            fixed_snapshot: None,
            edited: BTreeSet::new(),
            has_read: false,
            touched: Vec::new(),
            changes_jobs: false,
            fleeting: Vec::new(),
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
        self.context.set_roles(open.roles.current.clone());
        Ok(open)
    }

    pub(super) fn start_statement(&mut self, statement: &Statement) -> Result<()> {
        let command = statement.command();
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        if !matches!(command, Command::Transaction(Commit | Rollback | RollbackTo(_))) {
            self.require_not_failed()?;
        }
        let (context, engine) = (self.context.clone(), self.engine.clone());
        let roles = self.databases.roles.head();
        let open = self.open_transaction()?;
        context.note_running(statement.shown());
        if !matches!(command, Command::Transaction(_)) {
            open.roles.rebase(roles)?;
            context.set_roles(open.roles.current.clone());
        }
        if !matches!(command, Command::Transaction(_) | Command::Set { .. } | Command::Show(_)) {
            if !std::mem::replace(&mut open.has_read, true)
                || !context.settings().is_repeatable_read
            {
                open.fixed_snapshot =
                    context.settings().is_repeatable_read.then(|| engine.fixed_snapshots.clone());
                open.catalog.refresh()?;
            }
            context.set_catalog(open.catalog.snapshot().clone());
        }
        Ok(())
    }

    fn open(&mut self) -> Result<&mut OpenTransaction> {
        self.transaction.as_mut().ok_or_else(|| Error::internal("no transaction is open"))
    }

    pub(crate) fn transaction(&mut self) -> Result<&mut Transaction> {
        Ok(&mut self.open()?.catalog)
    }

    /// For work that no statement asked for. End it with [`Self::sync`].
    pub(crate) fn begin_implicitly(&mut self) -> Result<&mut Transaction> {
        Ok(&mut self.open_transaction()?.catalog)
    }

    /// Takes in what others have committed, unless the transaction keeps one snapshot. Gives
    /// whether that changed anything.
    pub(crate) fn refresh(&mut self) -> Result<bool> {
        let context = self.context.clone();
        let transaction = self.transaction()?;
        if !context.settings().is_repeatable_read {
            transaction.refresh()?;
        }
        let has_changed = !Arc::ptr_eq(&context.catalog(), transaction.snapshot());
        context.set_catalog(transaction.snapshot().clone());
        Ok(has_changed)
    }

    pub(crate) fn statement_savepoint(&mut self) -> Result<Mark> {
        Ok(self.open()?.mark())
    }

    /// Undoes a statement whose rows another transaction has changed, so that it can run again.
    pub(crate) fn start_over(&mut self, start: Mark) -> Result<()> {
        if self.context.settings().is_repeatable_read {
            return Err(concurrent_update());
        }
        self.undo_to(start)
    }

    pub(crate) fn undo_to(&mut self, start: Mark) -> Result<()> {
        self.open()?.roll_back_to(Some(start));
        self.refresh().map(drop)
    }

    /// Has `obligation`, which holds now, tested again at commit if need be.
    pub(crate) fn oblige(&mut self, obligation: Obligation, tested_on: &Snapshot) -> Result<()> {
        let versions = obligation.versions(tested_on);
        self.open().map(|open| open.conditions.obligations.push((obligation, versions)))
    }

    pub(crate) fn note_arbiters(&mut self, table: Oid, keys: &[Vec<ColumnId>]) -> Result<()> {
        self.context.note_read(table);
        self.open().map(|open| {
            open.conditions.arbiters.extend(keys.iter().map(|key| (table, key.clone())))
        })
    }

    pub(crate) fn drop_at_commit(&mut self, table: Oid) -> Result<()> {
        self.open().map(|open| open.fleeting.push(table))
    }

    pub(crate) fn require_own_transaction(&mut self, action: &str) -> Result<()> {
        let open = self.open()?;
        if open.status != TransactionStatus::Idle
            || open.catalog.has_changes()
            || !open.roles.is_empty()
        {
            bail!(ACTIVE_TRANSACTION, "{action} cannot run inside a transaction block");
        }
        Ok(())
    }

    /// The statements of one message are a block too.
    pub(crate) fn is_in_block(&self, statement: &crate::parse::Statement) -> bool {
        self.transaction_status() != TransactionStatus::Idle || statement.is_one_of_several()
    }

    /// Another transaction may have dropped `relation` before this one cached it.
    pub(crate) fn note_cached(&mut self, relation: Oid) -> Result<()> {
        self.open().map(|open| open.touched.push(relation))
    }

    pub(crate) fn apply(&mut self, change: Change) -> Result<()> {
        let (context, open) = (self.context.clone(), self.open()?);
        match &change {
            Change::CreateRelation(relation) => open.touched.push(relation.oid),
            Change::DropRelations(oids) => open.touched.extend(oids),
            Change::Edit(table, _) => _ = open.edited.insert(*table),
            Change::PutJob { .. } => open.changes_jobs = true,
            _ => {}
        }
        open.catalog.apply(change)?;
        context.set_catalog(open.catalog.snapshot().clone());
        Ok(())
    }

    pub(crate) fn change_roles(
        &mut self,
        edit: impl Fn(&mut Roles) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let (context, open) = (self.context.clone(), self.open()?);
        open.roles.apply(edit).map(|()| context.set_roles(open.roles.current.clone()))
    }

    pub(crate) fn require_writable(&self, action: &str) -> Result<()> {
        if self.context.settings().is_read_only {
            bail!(READ_ONLY_TRANSACTION, "cannot execute {action} in a read-only transaction");
        }
        Ok(())
    }

    pub(super) fn end_transaction(&mut self, commits: bool) -> Result<()> {
        self.close_unheld_portals();
        let Some(mut open) = self.transaction.take() else { return Ok(()) };
        let dropped = if commits { open.drop_fleeting() } else { Ok(()) };
        let commits = commits && dropped.is_ok();
        let result =
            self.conclude(open.catalog, open.roles, &open.conditions, commits).and(dropped);
        if !commits || result.is_err() {
            self.close_portals_after(open.earlier_portals);
        }
        if commits {
            if open.changes_jobs {
                self.databases.jobs_changed.notify_one();
            }
            let edited = Vec::from_iter(open.edited);
            edited.iter().for_each(|&table| self.engine.backlog.add(table));
            if !edited.is_empty() {
                self.engine.cache.forget_outdated(
                    &edited,
                    &self.engine.catalog.snapshot(),
                    &self.engine,
                );
            }
        }
        let lasting = if commits && result.is_ok() {
            self.context.settings_state()
        } else {
            open.initial_settings
        }
        .lasting;
        self.context.restore_settings(SettingsState { current: lasting.clone(), lasting });
        // An idle connection must not keep old rows alive, but a held cursor's query may still look
        // names up.
        self.context.set_catalog(if self.portals.is_empty() {
            Arc::default()
        } else {
            self.engine.catalog.snapshot()
        });
        if !open.touched.is_empty() {
            let catalog = self.engine.catalog.snapshot();
            self.engine.cache.retain(|relation| {
                !open.touched.contains(&relation) || catalog.relation(relation).is_some()
            });
        }
        result
    }

    fn conclude(
        &self,
        transaction: Transaction,
        roles: RoleChanges,
        conditions: &Conditions,
        commits: bool,
    ) -> Result<()> {
        let (advanced, reads) = (self.context.sequences.take_advanced(), self.context.take_reads());
        let result = if commits && (transaction.has_changes() || !advanced.is_empty()) {
            let base = transaction.has_changes().then(|| transaction.base().clone());
            blocking(|| {
                transaction.commit(&advanced, |head, next| {
                    base.map_or(Ok(()), |base| validate_reads(&reads, &base, head))?;
                    conditions.validate(&self.engine, head, next, &self.context)?;
                    // Here, only a failing disk can keep the rest from committing too.
                    self.databases.roles.commit(roles)
                })
            })
        } else {
            drop(transaction);
            if commits { self.databases.roles.commit(roles) } else { Ok(()) }
        };
        // The client may have seen values of sequences, whatever became of the transaction.
        if (!commits || result.is_err())
            && !advanced.is_empty()
            && let Err(error) =
                blocking(|| self.engine.catalog.begin().commit(&advanced, |_, _| Ok(())))
        {
            tracing::warn!(%error, "could not store the positions of sequences");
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
        let (status, context, portals) =
            (self.transaction_status(), self.context.clone(), self.portals_made);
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
                    open.mark(),
                    context.settings_state(),
                    portals,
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
                let (_, mark, settings, portals) = open.savepoints[position].clone();
                open.roll_back_to(Some(mark));
                open.status = TransactionStatus::InBlock;
                context.restore_settings(settings);
                self.close_portals_after(portals);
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
