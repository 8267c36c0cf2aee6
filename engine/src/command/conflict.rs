//! Pairs the rows that INSERT … ON CONFLICT proposes with those that have their keys already.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::MemoryConsumer;
use firesteel_catalog::{Claim, Column, ColumnId, Relation, Result, RowId, RowIds, bail};
use itertools::Itertools;
use sqlparser::ast::{OnConflict, OnConflictAction, OnInsert};

use crate::bind::{Binder, Parameter, UPDATED_TWICE, Write, paired_columns};
use crate::connection::{Connection, Rows};
use crate::encoding::logical_size;
use crate::error::FromDataFusion;
use crate::exec::BATCH_ROWS;
use crate::parse::Statement;
use crate::storage::managed::{fetch, row_id_column};
use crate::write::lookup::find;
use crate::write::{Intake, KeyIndex, Shape};

impl Connection {
    pub(super) async fn resolve_conflicts(
        &mut self,
        statement: &Statement,
        table: &Arc<Relation>,
        arbiters: &[Vec<ColumnId>],
        mut rows: Rows,
        parameters: &[Parameter],
    ) -> Result<(Write, Rows)> {
        let clause =
            statement.command().as_modify()?.insert().and_then(|insert| insert.on.as_ref());
        let updates = matches!(
            clause,
            Some(OnInsert::OnConflict(OnConflict { action: OnConflictAction::DoUpdate(_), .. }))
        );
        let memory = MemoryConsumer::new("ON CONFLICT").register(&self.engine.resources.pool);
        let intake = Intake::new(
            &self.engine,
            self.executor(),
            table.clone(),
            Shape::appending(),
            &rows.columns,
        )?;
        let mut batches = Vec::new();
        while let Some(batch) = rows.next().await? {
            // The rows, a copy of them in one batch, and the present rows beside them.
            memory.try_grow(3 * logical_size(&batch)).sql()?;
            batches.push(intake.tested(&batch)?);
        }
        let proposed =
            concat_batches(&Column::arrow_schema(&table.columns), &std::mem::take(&mut batches))?;
        let index = |ids: &Vec<ColumnId>| {
            let positions = table.positions(ids)?;
            let columns = positions.iter().map(|&at| table.columns[at].clone()).collect();
            let mut index = KeyIndex::new(columns, &self.engine.resources)?;
            index.extend(proposed.project(&positions)?.columns()).map(|_| index)
        };
        let indexes: Vec<KeyIndex> = arbiters.iter().map(index).try_collect()?;
        let present = self.present_rows(table, &indexes, arbiters).await?;
        self.note_arbiters(table.oid, arbiters)?;
        let table = self.current(table.oid)?;
        let pairs = self.paired(
            &table,
            &proposed,
            &fates(proposed.num_rows(), &indexes, &present, updates)?,
        )?;
        let own = statement.clone();
        let is_short = statement.is_small() && proposed.num_rows() <= BATCH_ROWS;
        let bind = move |binder: &mut Binder| {
            binder.bind_conflicts(&table, own.command().as_modify()?, pairs.clone())
        };
        self.run_plan(is_short, true, parameters, bind).await
    }

    /// For each arbiter, the rows that have the proposed keys, once the transactions that were
    /// adding or removing those have ended.
    async fn present_rows(
        &mut self,
        table: &Relation,
        indexes: &[KeyIndex],
        arbiters: &[Vec<ColumnId>],
    ) -> Result<Vec<HashMap<u32, RowId>>> {
        let hashes =
            indexes.iter().zip(arbiters).flat_map(|(index, ids)| index.hashes((table.oid, ids)));
        let (keys, mut has_waited) = (Claim::Keys(hashes.collect()), false);
        loop {
            let unclaimed = self.transaction()?.savepoint();
            self.claim(table, keys.clone()).await?;
            self.refresh()?;
            let current = self.current(table.oid)?;
            let present = |(index, ids): (&KeyIndex, &Vec<ColumnId>)| {
                Ok(find(&self.engine, &current, ids, index)?.into_iter().collect())
            };
            let present: Vec<HashMap<u32, RowId>> =
                indexes.iter().zip(arbiters).map(present).collect::<Result<_>>()?;
            let ids: RowIds = present.iter().flat_map(HashMap::values).copied().collect();
            if has_waited || !self.are_contested(table, &ids)? {
                return Ok(present);
            }
            // Whoever removes a row may want to add its key again.
            self.transaction()?.roll_back_to(Some(unclaimed));
            self.await_removals(table, &ids).await?;
            has_waited = true;
        }
    }

    fn paired(
        &self,
        table: &Relation,
        proposed: &RecordBatch,
        fates: &[(u32, Option<RowId>)],
    ) -> Result<Vec<RecordBatch>> {
        let ids: RowIds = fates.iter().filter_map(|(_, id)| *id).collect();
        let all = (0..table.columns.len()).collect_vec();
        let batches: Vec<RecordBatch> =
            fetch(self.engine.managed(table)?, &ids, &all, &self.context).try_collect()?;
        let schema = Column::arrow_schema(&[&table.columns[..], &[row_id_column()]].concat());
        let present = concat_batches(&schema, &batches)?;
        let found = present.column(all.len()).as_primitive::<Int64Type>().values().iter();
        let places: HashMap<RowId, u32> = found.map(|&id| id as RowId).zip(0..).collect();
        let schema = Column::arrow_schema(&paired_columns(table));
        let pair = |fates: &[(u32, Option<RowId>)]| {
            let new: UInt32Array = fates.iter().map(|(row, _)| *row).collect();
            let old: UInt32Array =
                fates.iter().map(|(_, id)| places.get(id.as_ref()?).copied()).collect();
            let columns: Vec<ArrayRef> = [
                take_arrays(proposed.columns(), &new, None)?,
                take_arrays(present.columns(), &old, None)?,
            ]
            .concat();
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        };
        fates.chunks(BATCH_ROWS).map(pair).collect()
    }
}

/// The proposed rows that are not skipped, each with the row that it conflicts with.
fn fates(
    rows: usize,
    indexes: &[KeyIndex],
    present: &[HashMap<u32, RowId>],
    updates: bool,
) -> Result<Vec<(u32, Option<RowId>)>> {
    let (mut fates, mut inserted) = (Vec::new(), HashSet::new());
    for row in 0..rows {
        let keys =
            indexes.iter().enumerate().filter_map(|(at, index)| Some((at, index.first_like(row)?)));
        let keys = keys.collect_vec();
        match keys.iter().find_map(|(at, first)| present[*at].get(first)) {
            Some(&id) => fates.extend(updates.then_some((row as u32, Some(id)))),
            None if !keys.iter().any(|key| inserted.contains(key)) => {
                inserted.extend(keys);
                fates.push((row as u32, None));
            }
            None if updates => bail!(CARDINALITY_VIOLATION, "{UPDATED_TWICE}"),
            None => {}
        }
    }
    Ok(fates)
}
