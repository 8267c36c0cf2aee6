//! What must still be true when a transaction commits, whatever others have committed meanwhile.

use std::collections::BTreeSet;

use firesteel_catalog::{ColumnId, Oid, Result, Snapshot, error};

use super::locking::concurrent_update;
use crate::engine::Shared;
use crate::postgres::context::Context;
use crate::write::integrity::{Obligation, Rule};

#[derive(Default)]
pub(super) struct Conditions {
    /// Each with the committed versions of its tables when it was tested.
    pub obligations: Vec<(Obligation, [Option<u64>; 2])>,
    /// Keys that ON CONFLICT looked up. A duplicate there is a race, and not the user's mistake.
    pub arbiters: BTreeSet<(Oid, Vec<ColumnId>)>,
}

impl Conditions {
    /// `next` is `head` with the transaction's changes.
    pub fn validate(
        &self,
        engine: &Shared,
        head: &Snapshot,
        next: &Snapshot,
        context: &Context,
    ) -> Result<()> {
        for (obligation, _) in
            self.obligations.iter().filter(|(own, seen)| own.versions(head) != *seen)
        {
            let Some(entry) = obligation.violation(engine, next)? else { continue };
            return Err(match &obligation.rule {
                Rule::Unique(columns)
                    if self.arbiters.contains(&(obligation.table, columns.clone())) =>
                {
                    concurrent_update()
                }
                _ => obligation.error(entry, next, context),
            });
        }
        Ok(())
    }
}

/// A SERIALIZABLE transaction that writes commits only if the tables that it read are as they were.
/// It then acts as if it ran whole at its commit.
pub(super) fn validate_reads(
    reads: &BTreeSet<Oid>,
    base: &Snapshot,
    head: &Snapshot,
) -> Result<()> {
    let version = |snapshot: &Snapshot, oid| Some(snapshot.relation(oid)?.table()?.rows.version());
    match reads.iter().all(|&oid| version(base, oid) == version(head, oid)) {
        true => Ok(()),
        false => Err(error!(
            SERIALIZATION_FAILURE,
            "could not serialize access due to read/write dependencies among transactions"
        )
        .with_hint("The transaction might succeed if retried.")),
    }
}
