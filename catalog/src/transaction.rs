//! The shared catalog, and transactions on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::{Change, MemoryAccount, Oid, Result, Snapshot};

/// PostgreSQL keeps lower OIDs for built-in objects, and clients rely on that.
pub const FIRST_USER_OID: Oid = 16384;

pub struct Catalog {
    head: Mutex<Arc<Snapshot>>,
    next_oid: AtomicU32,
    memory: Box<dyn MemoryAccount>,
}

impl Catalog {
    /// An empty catalog, whose tables count their rows against `memory`.
    pub fn new(memory: Box<dyn MemoryAccount>) -> Arc<Self> {
        Arc::new(Self { head: Mutex::default(), next_oid: FIRST_USER_OID.into(), memory })
    }

    /// The newest committed state.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.head.lock().clone()
    }

    pub fn new_oid(&self) -> Oid {
        self.next_oid.fetch_add(1, Ordering::Relaxed)
    }

    pub fn begin(self: &Arc<Self>) -> Transaction {
        let base = self.snapshot();
        Transaction { catalog: self.clone(), current: base.clone(), base, changes: Vec::new() }
    }
}

/// Dropping a transaction rolls it back.
pub struct Transaction {
    catalog: Arc<Catalog>,
    base: Arc<Snapshot>,
    /// `base` with `changes` applied.
    current: Arc<Snapshot>,
    changes: Vec<Change>,
}

/// A point in a transaction to which it can return.
#[derive(Clone)]
pub struct Savepoint {
    base: Arc<Snapshot>,
    current: Arc<Snapshot>,
    changes: usize,
}

impl Transaction {
    /// What this transaction sees, its own changes included.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.current
    }

    /// Applies `change` whole, or not at all.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        let mut next = Snapshot::clone(&self.current);
        change.apply(&mut next, self.catalog.memory.as_ref())?;
        self.current = Arc::new(next);
        self.changes.push(change);
        Ok(())
    }

    /// Takes in what others have committed, as READ COMMITTED does before each statement.
    pub fn refresh(&mut self) -> Result<()> {
        self.rebase(self.catalog.snapshot())
    }

    pub fn savepoint(&self) -> Savepoint {
        let (base, current) = (self.base.clone(), self.current.clone());
        Savepoint { base, current, changes: self.changes.len() }
    }

    pub fn roll_back_to(&mut self, savepoint: Savepoint) {
        self.changes.truncate(savepoint.changes);
        (self.base, self.current) = (savepoint.base, savepoint.current);
    }

    pub fn commit(mut self) -> Result<()> {
        if !self.changes.is_empty() {
            let catalog = self.catalog.clone();
            let mut head = catalog.head.lock();
            self.rebase(head.clone())?;
            *head = self.current;
        }
        Ok(())
    }

    fn rebase(&mut self, head: Arc<Snapshot>) -> Result<()> {
        if Arc::ptr_eq(&head, &self.base) {
            return Ok(());
        }
        let mut next = head.clone();
        for change in &self.changes {
            change.apply(Arc::make_mut(&mut next), self.catalog.memory.as_ref())?;
        }
        (self.base, self.current) = (head, next);
        Ok(())
    }
}
