//! What writers hold against each other until their transactions end. Readers hold nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Oid, Result, RowIds, bail};

pub(crate) type TransactionId = u64;

#[derive(Clone, Debug)]
pub enum Claim {
    /// To change a table's rows beside other writers, or to build a view on a relation.
    Write(Oid),
    /// To change a relation's definition or all of its rows, alone.
    Exclusive(Oid),
    /// To remove these rows from a table.
    Rows(Oid, Arc<RowIds>),
    /// To learn whether these rows are removed. It is waited for, and never held.
    Outcome(Arc<RowIds>),
    /// To add rows whose keys have these hashes.
    Keys(Arc<[u64]>),
    /// To go before transactions that hold no rows yet. A statement that keeps losing its rows to
    /// quicker ones takes this, so that it finishes.
    Priority(Oid),
}

#[derive(Default)]
struct Holder {
    /// In the order taken, so that a savepoint can give back the later ones.
    claims: Vec<Claim>,
    written: HashSet<Oid>,
    exclusive: HashSet<Oid>,
    rows: RowIds,
    keys: HashSet<u64>,
    priority: Option<Oid>,
    awaited: Option<Claim>,
}

impl Holder {
    fn take(&mut self, claim: Claim) {
        let is_new = match &claim {
            Claim::Write(table) => self.written.insert(*table),
            Claim::Exclusive(table) => self.exclusive.insert(*table),
            Claim::Rows(_, rows) => {
                self.rows |= rows.as_ref();
                true
            }
            Claim::Outcome(_) => false,
            Claim::Keys(keys) => {
                self.keys.extend(keys.iter());
                true
            }
            Claim::Priority(table) => self.priority.replace(*table).is_none(),
        };
        if is_new {
            self.claims.push(claim);
        }
    }

    fn uses(&self, table: &Oid) -> bool {
        self.written.contains(table) || self.exclusive.contains(table)
    }

    fn blocks(&self, claim: &Claim, claimant: &Self) -> bool {
        match claim {
            // New writers queue behind a waiting definition change, or it might never get its turn.
            Claim::Write(table) => {
                let is_next = matches!(self.awaited, Some(Claim::Exclusive(own)) if own == *table);
                self.exclusive.contains(table) || is_next && !claimant.uses(table)
            }
            Claim::Exclusive(table) => self.uses(table),
            Claim::Rows(table, rows) => {
                let is_newcomer = claimant.rows.is_empty() && claimant.priority.is_none();
                !self.rows.is_disjoint(rows) || self.priority == Some(*table) && is_newcomer
            }
            Claim::Outcome(rows) => !self.rows.is_disjoint(rows),
            Claim::Keys(keys) => keys.iter().any(|key| self.keys.contains(key)),
            Claim::Priority(_) => false,
        }
    }
}

#[derive(Default)]
struct Holders(HashMap<TransactionId, Holder>);

impl Holders {
    fn blockers(&self, claimant: TransactionId, claim: &Claim) -> Vec<TransactionId> {
        let Some(own) = self.0.get(&claimant) else { return Vec::new() };
        let others =
            self.0.iter().filter(|(id, other)| **id != claimant && other.blocks(claim, own));
        others.map(|(&id, _)| id).collect()
    }

    fn waits_for_itself(&self, start: TransactionId) -> bool {
        let (mut pending, mut seen) = (vec![start], HashSet::new());
        while let Some(id) = pending.pop() {
            let Some(claim) = self.0.get(&id).and_then(|holder| holder.awaited.as_ref()) else {
                continue;
            };
            pending.extend(self.blockers(id, claim).into_iter().filter(|&next| seen.insert(next)));
        }
        seen.contains(&start)
    }

    /// Takes all of `claim`, or none of it.
    fn try_take(&mut self, claimant: TransactionId, claim: &Claim) -> bool {
        self.0.entry(claimant).or_default();
        let is_free = self.blockers(claimant, claim).is_empty();
        if is_free {
            self.0.entry(claimant).or_default().take(claim.clone());
        }
        is_free
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    holders: Mutex<Holders>,
    released: Notify,
}

impl Locks {
    pub fn try_take(&self, claimant: TransactionId, claim: &Claim) -> bool {
        self.holders.lock().try_take(claimant, claim)
    }

    /// Holds `claim` even if another does too.
    pub fn share(&self, claimant: TransactionId, claim: Claim) {
        self.holders.lock().0.entry(claimant).or_default().take(claim);
    }

    /// Waits for `claim`. The transaction whose wait would close a circle fails instead.
    pub async fn take(&self, claimant: TransactionId, claim: Claim) -> Result<()> {
        if self.try_take(claimant, &claim) {
            return Ok(());
        }
        let _waiting = Waiting(self, claimant);
        loop {
            let released = self.released.notified();
            {
                let mut holders = self.holders.lock();
                if holders.try_take(claimant, &claim) {
                    return Ok(());
                }
                holders.0.entry(claimant).or_default().awaited = Some(claim.clone());
                if holders.waits_for_itself(claimant) {
                    // At once, or another in the circle might wake and fail too.
                    holders.0.entry(claimant).or_default().awaited = None;
                    bail!(DEADLOCK_DETECTED, "deadlock detected");
                }
            }
            released.await;
        }
    }

    pub fn count(&self, holder: TransactionId) -> usize {
        self.holders.lock().0.get(&holder).map_or(0, |own| own.claims.len())
    }

    /// Gives back the claims for which `keep`, given a claim and its place, says no.
    pub fn retain(&self, holder: TransactionId, keep: impl Fn(usize, &Claim) -> bool) {
        let mut holders = self.holders.lock();
        let Some(old) = holders.0.remove(&holder) else { return };
        for (_, claim) in old.claims.into_iter().enumerate().filter(|(at, claim)| keep(*at, claim))
        {
            holders.0.entry(holder).or_default().take(claim);
        }
        drop(holders);
        self.released.notify_waiters();
    }

    /// The rows that transactions other than `asker` hold.
    pub fn rows_of_others(&self, asker: TransactionId) -> RowIds {
        let holders = self.holders.lock();
        let others = holders.0.iter().filter(|(id, _)| **id != asker);
        others.fold(RowIds::new(), |all, (_, other)| all | &other.rows)
    }
}

/// Ends a wait, also when its statement is cancelled.
struct Waiting<'a>(&'a Locks, TransactionId);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(own) = self.0.holders.lock().0.get_mut(&self.1) {
            own.awaited = None;
        }
        self.0.released.notify_waiters();
    }
}
