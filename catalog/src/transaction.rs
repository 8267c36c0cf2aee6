//! A transaction: a snapshot, its own changes to it, and its claims against other writers.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::Vector;

use crate::lock::TransactionId;
use crate::snapshot::new_stamp;
use crate::{Catalog, Change, Claim, Oid, RelationKind, Result, RowIds, Snapshot};

/// Dropping a transaction rolls it back.
pub struct Transaction {
    catalog: Arc<Catalog>,
    id: TransactionId,
    state: State,
    /// Spares one that only reads from visiting the locks.
    has_claims: bool,
}

#[derive(Clone)]
struct State {
    base: Arc<Snapshot>,
    /// `base` with `changes` applied.
    current: Arc<Snapshot>,
    changes: Vector<Arc<Change>>,
}

/// A point in a transaction to which it can return.
#[derive(Clone)]
pub struct Savepoint {
    state: State,
    claims: usize,
}

impl Transaction {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        let base = catalog.snapshot();
        let state = State { current: base.clone(), base, changes: Vector::new() };
        Self { catalog, id: new_stamp(), state, has_claims: false }
    }

    /// What this transaction sees, its own changes included.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.state.current
    }

    /// What it sees of other transactions' work.
    pub fn base(&self) -> &Arc<Snapshot> {
        &self.state.base
    }

    pub fn has_changes(&self) -> bool {
        !self.state.changes.is_empty()
    }

    /// Applies `change` whole, or not at all.
    pub fn apply(&mut self, mut change: Change) -> Result<()> {
        if let Change::CreateRelation(relation) | Change::ReplaceRelation(relation) = &mut change {
            relation.revision = new_stamp();
            if let RelationKind::Table(table) = &mut relation.kind {
                table.rows = Default::default();
            }
        }
        let (host, changes) = (self.catalog.host(), &mut self.state.changes);
        let mut next = Snapshot::clone(&self.state.current);
        change.apply(&mut next, host)?;
        // Edits of different tables can pass each other, but none can pass a definition.
        let edits = changes.iter().enumerate().rev().map_while(|(at, earlier)| match &**earlier {
            Change::Edit(table, edit) => Some((at, table, edit)),
            _ => None,
        });
        let earlier = edits.into_iter().find(|(_, table, _)| change.subjects() == [**table]);
        match (earlier, &change) {
            (Some((at, &table, earlier)), Change::Edit(_, edit)) => {
                let mut both = earlier.clone();
                both.absorb(edit, host)?;
                changes[at] = Arc::new(Change::Edit(table, both));
            }
            _ => changes.push_back(Arc::new(change)),
        }
        self.state.current = Arc::new(next);
        Ok(())
    }

    /// Takes in what others have committed, as READ COMMITTED does before each statement.
    pub fn refresh(&mut self) -> Result<()> {
        self.rebase(self.catalog.snapshot())
    }

    /// Waits until no other transaction holds anything that `claim` conflicts with.
    pub async fn claim(&mut self, claim: Claim) -> Result<()> {
        self.has_claims = true;
        self.catalog.locks.take(self.id, claim).await
    }

    pub fn try_claim(&mut self, claim: Claim) -> bool {
        self.has_claims = true;
        self.catalog.locks.try_take(self.id, &claim)
    }

    /// Makes later claimants wait, without waiting for earlier ones.
    pub fn announce(&mut self, claim: Claim) {
        self.has_claims = true;
        self.catalog.locks.share(self.id, claim);
    }

    pub fn release_priority(&mut self) {
        self.catalog.locks.retain(self.id, |_, claim| !matches!(claim, Claim::Priority(_)));
    }

    pub fn rows_held_by_others(&self) -> RowIds {
        self.catalog.locks.rows_of_others(self.id)
    }

    /// Whether another transaction has committed the removal of any of `ids` since this one's base.
    pub fn were_removed(&self, table: Oid, ids: &RowIds) -> bool {
        let head = self.catalog.snapshot();
        let missing = |snapshot: &Snapshot| {
            let table = snapshot.relation(table).and_then(|relation| relation.table());
            table.map_or(ids.len(), |table| table.rows.locate(ids).missing.len())
        };
        // Its own new rows are missing from both.
        !Arc::ptr_eq(&head, &self.state.base) && missing(&head) > missing(&self.state.base)
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { state: self.state.clone(), claims: self.catalog.locks.count(self.id) }
    }

    /// With no savepoint, undoes everything.
    pub fn roll_back_to(&mut self, savepoint: Option<Savepoint>) {
        let kept = savepoint.as_ref().map_or(0, |savepoint| savepoint.claims);
        self.catalog.locks.retain(self.id, |place, _| place < kept);
        self.state = savepoint.map(|savepoint| savepoint.state).unwrap_or_else(|| {
            let base = self.state.base.clone();
            State { current: base.clone(), base, changes: Vector::new() }
        });
    }

    /// Blocks until the changes, and the positions of the `advanced` sequences, are on disk.
    ///
    /// `validate` runs while no other transaction can commit. It is given the newest snapshot, and
    /// that with this transaction's changes.
    pub fn commit(
        mut self,
        advanced: &[Oid],
        validate: impl FnOnce(&Snapshot, &Snapshot) -> Result<()>,
    ) -> Result<()> {
        if !self.has_changes() && advanced.is_empty() {
            return Ok(());
        }
        let subjects = self.state.changes.iter().flat_map(|change| change.subjects());
        let subjects: BTreeSet<Oid> = subjects.copied().collect();
        self.catalog.clone().publish(&subjects, advanced, |head| {
            self.rebase(head.clone())?;
            validate(head, &self.state.current).map(|()| self.state.current.clone())
        })
    }

    fn rebase(&mut self, head: Arc<Snapshot>) -> Result<()> {
        if Arc::ptr_eq(&head, &self.state.base) {
            return Ok(());
        }
        let mut next = head.clone();
        for change in &self.state.changes {
            change.apply(Arc::make_mut(&mut next), self.catalog.host())?;
        }
        (self.state.base, self.state.current) = (head, next);
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.has_claims {
            self.catalog.locks.retain(self.id, |_, _| false);
        }
    }
}
