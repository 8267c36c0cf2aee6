//! TRUNCATE.

use std::sync::Arc;

use firesteel_catalog::{Error, Privileges, Relation, Result};
use itertools::Itertools;

use super::dependents::foreign_keys_to;
use super::naming::{Need, require_kind};
use super::sequence::owned_sequences;
use crate::connection::{Connection, Lock};
use crate::parse::{Name, ObjectKind, SequenceOptions};

impl Connection {
    pub(super) async fn truncate(
        &mut self,
        names: &[Name],
        restarts: bool,
        cascade: bool,
    ) -> Result<()> {
        let mut tables = Vec::new();
        for name in names {
            let table = self
                .lock_named_as(Need::Privilege(Privileges::TRUNCATE), "TRUNCATE TABLE", name)
                .await?;
            require_kind(&table, ObjectKind::Table)?;
            table
                .table()
                .ok_or_else(|| Error::unsupported("changing a table over external files"))?;
            tables.push(table);
        }
        while cascade && let Some(child) = self.other_referrer(&tables) {
            self.context.rights().require(&child, Privileges::TRUNCATE)?;
            self.context.notice(format!("truncate cascades to table \"{}\"", child.name));
            tables.push(self.lock_relation(child.oid, Lock::Exclusive).await?);
        }
        let rights = self.context.rights();
        tables.iter().filter(|_| restarts).try_for_each(|own| rights.require_ownership(own))?;
        self.clear(&tables)?;
        let restart = SequenceOptions { restart: Some(None), ..SequenceOptions::default() };
        let sequences = tables.iter().filter(|_| restarts).flat_map(|table| owned_sequences(table));
        for sequence in sequences.collect_vec() {
            self.alter_sequence(sequence, &restart).await?;
        }
        Ok(())
    }

    /// A table that has an enforced foreign key to one of `tables`, and is not among them.
    fn other_referrer(&self, tables: &[Arc<Relation>]) -> Option<Relation> {
        let catalog = self.context.catalog();
        let mut keys = tables.iter().flat_map(|table| foreign_keys_to(&catalog, table));
        keys.find(|key| {
            key.constraint.is_enforced && tables.iter().all(|own| own.oid != key.table.oid)
        })
        .map(|key| key.table.clone())
    }
}
