//! What a statement does before it changes a relation, so that other writers and it take turns.

use std::sync::Arc;

use firesteel_catalog::{Claim, Error, Oid, Relation, Result, Snapshot, error};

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

    /// The relation as the transaction has it now.
    pub(crate) fn current(&self, oid: Oid) -> Result<Arc<Relation>> {
        self.context.catalog().relation(oid).cloned().ok_or_else(concurrent_update)
    }

    /// A transaction that keeps its snapshot cannot build on what it does not see.
    fn require_unchanged(&mut self, oid: Oid, lock: Lock) -> Result<()> {
        let (head, base) = (self.engine.catalog.snapshot(), self.transaction()?.base());
        let version = |snapshot: &Snapshot| Some(snapshot.relation(oid)?.table()?.rows.version());
        let is_same = match (base.relation(oid), head.relation(oid)) {
            (Some(seen), Some(newest)) => {
                seen.has_definition_of(newest)
                    && (lock == Lock::Write || version(base) == version(&head))
            }
            (seen, _) => seen.is_none(),
        };
        if is_same { Ok(()) } else { Err(concurrent_update()) }
    }
}
