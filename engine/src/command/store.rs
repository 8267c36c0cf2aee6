//! Applies what a statement wrote, and upholds the table's keys.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use firesteel_catalog::{
    Change, Claim, ColumnId, Edit, Error, ForeignKey, Oid, OnDelete, Relation, Result, RowIds,
    error,
};
use itertools::Itertools;

use crate::connection::{Connection, Lock, Rows};
use crate::storage::managed::{fetch, row_id_column};
use crate::write::integrity::{Obligation, Rule, orphans};
use crate::write::lookup::find;
use crate::write::{Intake, KeyIndex, Shape, Written};

/// A write of more keys than this does not hold up an ON CONFLICT that has one of them.
const MAX_ANNOUNCED_KEYS: usize = 1024;

/// Rows that a foreign key's ON DELETE has yet to delete, or to set to NULL.
struct Consequence {
    table: Oid,
    key: ForeignKey,
    deleted_keys: KeyIndex,
}

impl Connection {
    /// Tests `rows` and writes any files, but changes nothing yet.
    pub(crate) async fn take_in(
        &self,
        table: &Arc<Relation>,
        shape: Shape,
        rows: Rows,
    ) -> Result<Written> {
        self.feed(
            Intake::new(&self.engine, self.executor(), table.clone(), shape, &rows.columns)?,
            rows,
        )
        .await
    }

    async fn feed(&self, mut intake: Intake, mut rows: Rows) -> Result<Written> {
        let is_few = rows.are_few();
        let work = async move {
            while let Some(batch) = rows.next().await? {
                intake.push(batch).await?;
            }
            intake.finish().await
        };
        if is_few { work.await } else { self.on_query_threads(work).await }
    }

    /// Adds `rows` to a table that this transaction has locked, and gives their number.
    pub(crate) async fn store(
        &mut self,
        table: &Arc<Relation>,
        shape: Shape,
        rows: Rows,
    ) -> Result<u64> {
        let written = self.take_in(table, shape.clone(), rows).await?;
        match self.try_store(table, &shape, &written).await? {
            true => Ok(written.added),
            false => Err(Error::internal("a write that removes no row met a conflict")),
        }
    }

    /// Gives false if another transaction has changed one of the rows. The statement must then
    /// start over.
    pub(crate) async fn try_store(
        &mut self,
        table: &Arc<Relation>,
        shape: &Shape,
        written: &Written,
    ) -> Result<bool> {
        // Locking the table of a consequence may move the base on.
        let (base, mut obligations, mut pending) =
            (self.transaction()?.base().clone(), Vec::new(), VecDeque::new());
        if !self.apply_written(table, shape, written, &mut obligations, &mut pending).await? {
            return Ok(false);
        }
        let own = obligations.len();
        while let Some(consequence) = pending.pop_front() {
            let table = self.lock_relation(consequence.table, Lock::Write).await?;
            let (shape, written) = self.consequent_write(&table, &consequence).await?;
            if !self.apply_written(&table, &shape, &written, &mut obligations, &mut pending).await?
            {
                return Ok(false);
            }
        }
        let snapshot = self.context.catalog();
        for (position, obligation) in obligations.into_iter().enumerate() {
            if let Rule::Referenced { .. } = obligation.rule
                && let Some(entry) = obligation.violation(&self.engine, &snapshot)?
            {
                let error = obligation.error(entry, &snapshot, &self.context);
                return Err(if position < own {
                    written.place(error, table, &obligation.keys, entry)
                } else {
                    error
                });
            }
            self.oblige(obligation, &base)?;
        }
        Ok(true)
    }

    async fn apply_written(
        &mut self,
        table: &Arc<Relation>,
        shape: &Shape,
        written: &Written,
        obligations: &mut Vec<Obligation>,
        pending: &mut VecDeque<Consequence>,
    ) -> Result<bool> {
        let edit = &written.edit;
        if edit.removed.is_empty() && edit.added.is_empty() && !edit.clears {
            return Ok(true);
        }
        if !edit.removed.is_empty() {
            self.claim(table, Claim::Rows(table.oid, edit.removed.clone())).await?;
            if self.transaction()?.were_removed(table.oid, &edit.removed) {
                return Ok(false);
            }
            self.follow_references(table, shape, written, obligations, pending)?;
        }
        let definition = &table.as_table()?.definition;
        for key in definition.unique_keys() {
            let Some(keys) = written.keys(key.columns) else { continue };
            let (constraint, rule) = (key.name.to_owned(), Rule::Unique(key.columns.to_vec()));
            let obligation = Obligation { table: table.oid, constraint, rule, keys: keys.clone() };
            if let Some(entry) = self.taken_key(table, key.columns, keys, edit).await? {
                let error = obligation.error(entry, &self.context.catalog(), &self.context);
                return Err(written.place(error, table, keys, entry));
            }
            if keys.len() <= MAX_ANNOUNCED_KEYS {
                self.transaction()?
                    .announce(Claim::Keys(keys.hashes((table.oid, key.columns)).collect()));
            }
            obligations.push(obligation);
        }
        obligations.extend(own_references(table, written)?);
        self.apply(Change::Edit(table.oid, edit.clone())).map(|()| true)
    }

    /// The first of `keys` that a row has which neither `edit` nor another transaction removes.
    async fn taken_key(
        &mut self,
        table: &Relation,
        columns: &[ColumnId],
        keys: &KeyIndex,
        edit: &Edit,
    ) -> Result<Option<u32>> {
        if edit.clears {
            return Ok(None);
        }
        let engine = self.engine.clone();
        let staying = |table: &Relation| {
            let mut found = find(&engine, table, columns, keys)?;
            found.retain(|(_, id)| !edit.removed.contains(*id));
            Ok::<_, Error>(found)
        };
        let mut found = staying(table)?;
        let ids: RowIds = found.iter().map(|(_, id)| *id).collect();
        if self.are_contested(table, &ids)? {
            self.await_removals(table, &ids).await?;
            found = staying(&*self.current(table.oid)?)?;
        }
        Ok(found.into_iter().map(|(entry, _)| entry).min())
    }

    /// Finds the foreign keys that may point to the removed rows. Call this while they are there.
    fn follow_references(
        &self,
        table: &Arc<Relation>,
        shape: &Shape,
        written: &Written,
        obligations: &mut Vec<Obligation>,
        pending: &mut VecDeque<Consequence>,
    ) -> Result<()> {
        let catalog = self.context.catalog();
        for child in catalog.needing(table.oid).chain([table]) {
            let keys = child.table().into_iter().flat_map(|own| own.definition.foreign_keys());
            for (name, key) in keys.filter(|(_, key)| key.table == table.oid) {
                let gone = if shape.may_change(&key.referenced) {
                    &*written.edit.removed
                } else {
                    &written.deleted
                };
                if gone.is_empty() {
                    continue;
                }
                let keys = Arc::new(self.keys_of(table, gone, key)?);
                let rule = Rule::Referenced { key: key.clone(), was_removed: true };
                obligations.push(Obligation {
                    table: child.oid,
                    constraint: name.to_owned(),
                    rule,
                    keys,
                });
                if matches!(key.on_delete, OnDelete::Cascade | OnDelete::SetNull)
                    && !written.deleted.is_empty()
                {
                    let deleted_keys = self.keys_of(table, &written.deleted, key)?;
                    pending.push_back(Consequence {
                        table: child.oid,
                        key: key.clone(),
                        deleted_keys,
                    });
                }
            }
        }
        Ok(())
    }

    fn keys_of(&self, table: &Relation, ids: &RowIds, key: &ForeignKey) -> Result<KeyIndex> {
        let positions = table.positions(&key.referenced)?;
        let columns = positions.iter().map(|&at| table.columns[at].clone()).collect();
        let mut keys = KeyIndex::new(columns, &self.engine.resources)?;
        for batch in fetch(self.engine.managed(table)?, ids, &positions, &self.context) {
            keys.extend(&batch?.columns()[..positions.len()])?;
        }
        Ok(keys)
    }

    async fn consequent_write(
        &self,
        table: &Arc<Relation>,
        cause: &Consequence,
    ) -> Result<(Shape, Written)> {
        let Consequence { key, deleted_keys, .. } = cause;
        let found = orphans(&self.engine, &self.context.catalog(), table, key, deleted_keys)?;
        let ids: RowIds = found.into_iter().map(|(_, id)| id).collect();
        let has_values = key.on_delete == OnDelete::SetNull;
        let kept = (0..table.columns.len()).filter(|_| has_values).collect_vec();
        let columns = [&table.columns[..kept.len()], &[row_id_column()]].concat();
        let shape = Shape {
            has_values,
            row_id: Some(kept.len()),
            assigned: Some(key.columns.clone()),
            ..Shape::default()
        };
        let mut intake =
            Intake::new(&self.engine, self.executor(), table.clone(), shape.clone(), &columns)?;
        for batch in fetch(self.engine.managed(table)?, &ids, &kept, &self.context) {
            let (_, mut values, rows) = batch?.into_parts();
            for (values, column) in values.iter_mut().zip(&columns) {
                if key.columns.contains(&column.id) {
                    *values = new_null_array(values.data_type(), rows);
                }
            }
            intake
                .push(RecordBatch::try_from_iter(columns.iter().map(|own| &own.name).zip(values))?)
                .await?;
        }
        Ok((shape, intake.finish().await?))
    }

    /// Tests the rows that a table has against the constraints of `wanted`, a copy of it. The
    /// transaction's own definition must have them too.
    pub(crate) async fn test_existing_rows(&mut self, wanted: &Arc<Relation>) -> Result<()> {
        let (table, shape) = (self.current(wanted.oid)?, Shape::appending());
        let source = self.engine.managed(&table)?;
        let mut intake =
            Intake::new(&self.engine, self.executor(), wanted.clone(), shape, &table.columns)?
                .only_testing();
        let batches = source.read(source.whole_request(&self.context));
        let test = async move {
            for batch in batches {
                intake.push(batch?).await?;
                tokio::task::yield_now().await;
            }
            intake.finish().await
        };
        let (written, snapshot) = (self.on_query_threads(test).await?, self.context.catalog());
        for obligation in own_references(wanted, &written)? {
            if let Some(entry) = obligation.violation(&self.engine, &snapshot)? {
                return Err(obligation.error(entry, &snapshot, &self.context));
            }
        }
        Ok(())
    }

    /// Removes every row of tables that this transaction has locked exclusively.
    pub(crate) fn clear(&mut self, tables: &[Arc<Relation>]) -> Result<()> {
        self.require_unreferenced(tables, "truncate")?;
        let edit = Edit { clears: true, ..Edit::default() };
        tables.iter().try_for_each(|table| self.apply(Change::Edit(table.oid, edit.clone())))
    }

    /// Refuses to empty `tables` if any other has a foreign key to one of them.
    pub(crate) fn require_unreferenced(
        &self,
        tables: &[Arc<Relation>],
        action: &str,
    ) -> Result<()> {
        let catalog = self.context.catalog();
        for table in tables {
            let refers = |other: &&Arc<Relation>| {
                let mut keys =
                    other.table().into_iter().flat_map(|own| own.definition.foreign_keys());
                keys.any(|(_, key)| key.table == table.oid)
                    && tables.iter().all(|own| own.oid != other.oid)
            };
            if let Some(other) = catalog.needing(table.oid).find(refers) {
                return Err(error!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot {action} a table referenced in a foreign key constraint"
                )
                .with_detail(format!("Table \"{}\" references \"{}\".", other.name, table.name)));
            }
        }
        Ok(())
    }
}

/// What the table's own foreign keys ask of the added rows.
fn own_references(table: &Relation, written: &Written) -> Result<Vec<Obligation>> {
    let obligation = |(name, key): (&str, &ForeignKey)| {
        let (keys, rule) = (
            written.keys(&key.columns)?.clone(),
            Rule::Referenced { key: key.clone(), was_removed: false },
        );
        Some(Obligation { table: table.oid, constraint: name.to_owned(), rule, keys })
    };
    Ok(table.as_table()?.definition.foreign_keys().filter_map(obligation).collect())
}
