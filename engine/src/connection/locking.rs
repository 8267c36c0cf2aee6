//! What a statement does before it changes a relation, so that other writers and it take turns.

use std::sync::Arc;

use firesteel_catalog::{Claim, Error, Oid, Relation, Result, RowIds, Schema, Snapshot, error};

use super::Connection;
use crate::postgres::names::Resolver;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// To add and remove rows, beside other writers.
    Write,
    /// To change the definition, or all rows at once.
    Exclusive,
}

pub fn concurrent_update() -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}

impl Connection {
    /// Waits for `claim`, which is about `table`, for as long as `lock_timeout` allows.
    pub(crate) async fn claim(&mut self, table: &Relation, claim: Claim) -> Result<()> {
        if self.context.catalog().is_temporary(table) {
            return Ok(());
        }
        self.wait_for(claim).await
    }

    /// Gives the schema as the last writer left it, so that replacing it loses nobody's change.
    pub(crate) async fn lock_schema(&mut self, oid: Oid) -> Result<Schema> {
        self.wait_for(Claim::Exclusive(oid)).await?;
        self.refresh()?;
        let (head, base) = (self.engine.catalog.snapshot(), self.transaction()?.base().clone());
        let [newest, seen] = [&head, &base]
            .map(|own| own.schema(oid).map(|own| (&own.name, &own.comment, &own.access)));
        self.context
            .catalog()
            .schema(oid)
            .filter(|_| newest == seen)
            .cloned()
            .ok_or_else(concurrent_update)
    }

    /// Waits for other transactions that have taken a turn at `subject`, and takes in what they did.
    /// That fails if this one keeps its snapshot, and they changed what `state` gives.
    pub(crate) async fn take_turn<T: PartialEq>(
        &mut self,
        subject: (&str, Oid),
        state: impl Fn(&Snapshot) -> T,
    ) -> Result<()> {
        self.wait_for(Claim::Keys([crate::storage::fingerprint(subject)].into())).await?;
        self.refresh()?;
        let head = self.engine.catalog.snapshot();
        (state(&head) == state(self.transaction()?.base())).ok_or_else(concurrent_update)
    }

    async fn wait_for(&mut self, claim: Claim) -> Result<()> {
        let (context, transaction) = (self.context.clone(), self.transaction()?);
        let wait = async {
            let Some(limit) = context.settings().lock_timeout else {
                return transaction.claim(claim).await;
            };
            let late = |_| error!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout");
            tokio::time::timeout(limit, transaction.claim(claim)).await.map_err(late)?
        };
        context.interrupt.guard(wait).await
    }

    /// Locks the relation that `find` gives, and gives it as the last writer left it. `action`
    /// names the statement, in case the transaction is read-only.
    pub(crate) async fn lock(
        &mut self,
        action: &str,
        lock: Lock,
        find: impl Fn(&Resolver) -> Result<Arc<Relation>>,
    ) -> Result<Arc<Relation>> {
        let mut relation = find(&Resolver::new(&self.context))?;
        if lock == Lock::Exclusive || !self.context.catalog().is_temporary(&relation) {
            self.require_writable(action)?;
        }
        loop {
            let oid = relation.oid;
            let claim = if lock == Lock::Write { Claim::Write(oid) } else { Claim::Exclusive(oid) };
            self.claim(&relation, claim).await?;
            if self.context.settings().is_repeatable_read {
                return self.require_unchanged(oid, lock).map(|()| relation);
            }
            // The name may have gone to another relation meanwhile.
            if !self.refresh()? {
                return Ok(relation);
            }
            relation = find(&Resolver::new(&self.context))?;
            if relation.oid == oid {
                return Ok(relation);
            }
        }
    }

    /// Locks a relation that the statement did not name.
    pub(crate) async fn lock_relation(&mut self, oid: Oid, lock: Lock) -> Result<Arc<Relation>> {
        let find = |resolver: &Resolver| {
            resolver.catalog.relation(oid).cloned().ok_or_else(concurrent_update)
        };
        self.lock("this statement", lock, find).await
    }

    /// Keeps others from redefining `relations` until the transaction ends. Gives false if one
    /// has changed since the statement saw it.
    pub(crate) async fn hold_definitions(&mut self, relations: &[Oid]) -> Result<bool> {
        let before = self.context.catalog();
        let seen = relations.iter().filter_map(|&oid| before.relation(oid)).collect::<Vec<_>>();
        for relation in &seen {
            self.claim(relation, Claim::Write(relation.oid)).await?;
            if self.context.settings().is_repeatable_read {
                self.require_unchanged(relation.oid, Lock::Write)?;
            }
        }
        self.refresh()?;
        Ok(seen.iter().all(|old| self.current(old.oid).is_ok_and(|new| new.has_definition_of(old))))
    }

    /// Whether another transaction is removing one of these rows, or just has.
    pub(crate) fn are_contested(&mut self, table: &Relation, ids: &RowIds) -> Result<bool> {
        let transaction = self.transaction()?;
        Ok(!ids.is_empty()
            && (!transaction.rows_held_by_others().is_disjoint(ids)
                || transaction.were_removed(table.oid, ids)))
    }

    /// Waits for the transactions that are removing any of these rows, and takes in what they did.
    /// Later ones are not waited for, or a statement about many busy rows might never end.
    pub(crate) async fn await_removals(&mut self, table: &Relation, ids: &RowIds) -> Result<()> {
        let held = self.transaction()?.rows_held_by_others() & ids;
        self.claim(table, Claim::Outcome(Arc::new(held))).await?;
        if self.context.settings().is_repeatable_read
            && self.transaction()?.were_removed(table.oid, ids)
        {
            return Err(concurrent_update());
        }
        self.refresh().map(drop)
    }

    /// The relation as the transaction has it now.
    pub(crate) fn current(&self, oid: Oid) -> Result<Arc<Relation>> {
        self.context.catalog().relation(oid).cloned().ok_or_else(concurrent_update)
    }

    /// A transaction that keeps its snapshot cannot build on what it does not see.
    fn require_unchanged(&mut self, oid: Oid, lock: Lock) -> Result<()> {
        let (head, base) = (self.engine.catalog.snapshot(), self.transaction()?.base());
        let version = |snapshot: &Snapshot| Some(snapshot.relation(oid)?.table()?.rows.version());
        // A change could break a view or a foreign key that is out of sight.
        let is_seen = |user: &Arc<Relation>| {
            base.relation(user.oid).is_some_and(|own| own.has_definition_of(user))
        };
        let is_same = match (base.relation(oid), head.relation(oid)) {
            (Some(seen), Some(newest)) => {
                seen.has_definition_of(newest)
                    && (lock == Lock::Write
                        || version(base) == version(&head) && head.needing(oid).all(is_seen))
            }
            (seen, _) => seen.is_none(),
        };
        if is_same { Ok(()) } else { Err(concurrent_update()) }
    }
}
