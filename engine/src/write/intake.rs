//! Takes a statement's batches apart, and tests what can be tested of each row alone.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::PhysicalExprRef;
use firesteel_catalog::{
    Column, ColumnId, Edit, Error, Relation, Result, RowId, RowIds, Rule, Type, bail, error,
};
use itertools::Itertools;

use super::destination::Destination;
use super::integrity::{discreet, duplicate};
use super::{KeyIndex, Shape};
use crate::bind::{Binder, Parameters};
use crate::engine::Shared;
use crate::error::FromDataFusion;
use crate::exec::Executor;
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;
use crate::postgres::context::Context;
use crate::postgres::output::to_text;
use crate::storage::{BadRow, Triage, find_bad_rows, is_bad_data};

/// Of each value of a failing row.
const SHOWN_CHARS: usize = 64;

pub struct Intake {
    table: Arc<Relation>,
    shape: Shape,
    /// Of the statement's batches.
    types: Vec<Type>,
    schema: SchemaRef,
    context: Arc<Context>,
    checks: Vec<(String, PhysicalExprRef, Vec<ColumnId>)>,
    /// Each with the name of a unique constraint on its columns, if there is one.
    keys: Vec<(Option<String>, KeyIndex)>,
    /// Absent if the rows are only to be tested.
    destination: Option<Destination>,
    written: Written,
    removed: RowIds,
}

/// What a statement did, not yet applied.
pub struct Written {
    pub edit: Edit,
    /// The removed rows that no added row replaces.
    pub deleted: RowIds,
    /// Rows added, replaced or deleted.
    pub count: u64,
    pub added: u64,
    pub returned: Vec<RecordBatch>,
    /// The added rows' values for each unique or foreign key that may have changed.
    keys: Vec<Arc<KeyIndex>>,
    /// The line of each added row, if they have lines and keys.
    lines: Vec<i64>,
    triage: Option<Arc<Triage>>,
    memory: MemoryReservation,
}

impl Written {
    pub fn keys(&self, columns: &[ColumnId]) -> Option<&Arc<KeyIndex>> {
        self.keys.iter().find(|index| has_columns(index, columns))
    }

    /// Says which line `error` is about, which arose from an entry of `keys`.
    pub fn place(&self, error: Error, table: &Relation, keys: &KeyIndex, entry: u32) -> Error {
        let names = keys.columns.iter().map(|column| column.name.as_str());
        self.on_line(error, table, self.lines.get(entry as usize).copied(), names)
    }

    fn on_line<'a>(
        &self,
        error: Error,
        table: &Relation,
        line: Option<i64>,
        mut columns: impl Iterator<Item = &'a str>,
    ) -> Error {
        let Some(line) = line else { return error };
        let columns = Some(columns.join(", ")).filter(|names| !names.is_empty());
        let columns = columns.map(|names| format!(", column {names}")).unwrap_or_default();
        let place = match self.triage.as_ref().and_then(|own| own.locate(line)) {
            Some((file, line)) => format!("file \"{file}\", line {line}"),
            None => format!("line {line}"),
        };
        error.with_context(format!("COPY {}, {place}{columns}", table.name))
    }
}

fn has_columns(index: &KeyIndex, columns: &[ColumnId]) -> bool {
    index.columns.iter().map(|column| &column.id).eq(columns)
}

impl Intake {
    pub fn new(
        engine: &Arc<Shared>,
        executor: Executor,
        table: Arc<Relation>,
        mut shape: Shape,
        columns: &[Column],
    ) -> Result<Self> {
        let (definition, context) = (&table.as_table()?.definition, executor.context.clone());
        let (mut checks, mut keys) = (Vec::new(), Vec::<(_, KeyIndex)>::new());
        for constraint in definition.enforced().filter(|_| shape.has_values) {
            if let Rule::Check { sql, columns } = &constraint.rule {
                let mut binder = Binder::new(engine, &context, Parameters::Values(&[]));
                checks.push((
                    constraint.name.clone(),
                    binder.bind_check(&table, sql)?,
                    columns.clone(),
                ));
            }
        }
        checks.sort_by(|one, other| one.0.cmp(&other.0));
        let unique = definition.unique_keys().map(|key| (Some(key.name), key.columns));
        let foreign = definition.foreign_keys().map(|(_, key)| (None, &key.columns[..]));
        for (name, ids) in
            unique.chain(foreign).filter(|(_, ids)| shape.has_values && shape.may_change(ids))
        {
            if !keys.iter().any(|(_, index)| has_columns(index, ids)) {
                let own = table.positions(ids)?.into_iter().map(|at| table.columns[at].clone());
                keys.push((
                    name.map(str::to_owned),
                    KeyIndex::new(own.collect(), &engine.resources)?,
                ));
            }
        }
        let mut destination = Destination::new(engine.clone(), executor, table.clone());
        shape.file_number.take_if(|_| !destination.has_files());
        if shape.file_number.is_some() {
            destination = destination.never_inlining();
        }
        let written = Written {
            edit: Edit { clears: shape.clears, ..Edit::default() },
            deleted: RowIds::new(),
            count: 0,
            added: 0,
            returned: Vec::new(),
            keys: Vec::new(),
            lines: Vec::new(),
            triage: shape.triage.clone(),
            memory: MemoryConsumer::new("RETURNING").register(&engine.resources.pool),
        };
        Ok(Self {
            types: columns.iter().map(|column| column.ty).collect(),
            schema: Column::arrow_schema(&table.columns),
            destination: Some(destination),
            removed: RowIds::new(),
            table,
            shape,
            context,
            checks,
            keys,
            written,
        })
    }

    pub fn only_testing(self) -> Self {
        Self { destination: None, ..self }
    }

    pub async fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(position) = self.shape.row_id {
            batch = self.note_removals(batch, position)?;
        }
        self.written.count += batch.num_rows() as u64;
        if let Some(positions) = self.shape.returning.clone() {
            let returned = batch.project(&positions.collect_vec())?;
            self.written.memory.try_grow(crate::encoding::logical_size(&returned)).sql()?;
            self.written.returned.push(returned);
        }
        if let Some(position) = self.shape.adds {
            batch = filter_record_batch(&batch, batch.column(position).as_boolean())?;
        }
        if !self.shape.has_values || batch.num_rows() == 0 {
            return Ok(());
        }
        let mut values = match (self.tested(&batch), &self.shape.triage) {
            (Err(error), Some(triage)) if triage.keeps_rejects() && is_bad_data(&error) => {
                batch = self.good_rows(&batch, triage)?;
                self.tested(&batch)?
            }
            (tested, _) => tested.map_err(|error| self.earliest(&batch, error))?,
        };
        self.note_keys(&values, &batch)?;
        self.written.added += batch.num_rows() as u64;
        if let Some(numbers) = self.shape.file_number.map(|position| batch.column(position)) {
            let number = Arc::new(Field::new("#file", numbers.data_type().clone(), true));
            let schema = Schema::new([&self.schema.fields()[..], &[number]].concat());
            values = RecordBatch::try_new(
                schema.into(),
                [values.columns(), std::slice::from_ref(numbers)].concat(),
            )?;
        }
        match &mut self.destination {
            Some(destination) => destination.push(values).await,
            None => Ok(()),
        }
    }

    /// Sets the others aside.
    fn good_rows(&self, batch: &RecordBatch, triage: &Triage) -> Result<RecordBatch> {
        let mut is_good = vec![true; batch.num_rows()];
        let test = |rows: std::ops::Range<usize>| {
            self.tested(&batch.slice(rows.start, rows.len())).map(drop)
        };
        find_bad_rows(0..batch.num_rows(), &test, &mut |row, error| {
            is_good[row] = false;
            let (file, line) = self.lines(batch).and_then(|own| triage.locate(own[row])).unzip();
            triage.reject(BadRow {
                file,
                line,
                error,
                text: Some(self.show(batch.columns(), row, usize::MAX)),
            })
        })?;
        Ok(filter_record_batch(batch, &is_good.into())?)
    }

    /// Each rule is tested on all rows at once, but COPY must name the first line that breaks any.
    fn earliest(&mut self, batch: &RecordBatch, mut error: Error) -> Error {
        if self.shape.line.is_none() {
            return error;
        }
        let (mut good, mut bad) = (0, batch.num_rows());
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            match self.tested(&batch.slice(good, middle - good)) {
                Ok(_) => good = middle,
                Err(earlier) => (bad, error) = (middle, earlier),
            }
        }
        let before = batch.slice(0, good);
        self.tested(&before)
            .and_then(|values| self.note_keys(&values, &before))
            .err()
            .unwrap_or(error)
    }

    /// Gives `batch` without the rows that remove one a second time.
    fn note_removals(&mut self, batch: RecordBatch, position: usize) -> Result<RecordBatch> {
        let ids = batch.column(position).as_primitive::<Int64Type>();
        let is_first: BooleanArray =
            ids.iter().map(|id| id.is_none_or(|id| self.removed.insert(id as RowId))).collect();
        if let Some(adds) = self.shape.adds.map(|position| batch.column(position).as_boolean()) {
            let deleted =
                ids.iter().zip(adds.values()).filter_map(|(id, adds)| id.filter(|_| !adds));
            self.written.deleted.extend(deleted.map(|id| id as RowId));
        }
        match (is_first.false_count(), self.shape.on_repeat) {
            (0, _) => Ok(batch),
            (_, Some(message)) => bail!(CARDINALITY_VIOLATION, "{message}"),
            (_, None) => Ok(filter_record_batch(&batch, &is_first)?),
        }
    }

    /// The table's columns of `batch`, which obey NOT NULL and CHECK.
    pub fn tested(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (table, given) = (&self.table, batch.columns().iter().zip(&self.types));
        let convert = |((values, &from), to): ((&ArrayRef, &Type), &Column)| {
            cast(values, from, to.ty, Coercion::Assignment, &self.context)
        };
        let values: Vec<ArrayRef> = given.zip(table.columns.iter()).map(convert).try_collect()?;
        let failure = |error: Error, row: usize, ids: &[ColumnId]| {
            let names = table.columns.iter().filter(|column| ids.contains(&column.id));
            let error = error.with_detail(format!(
                "Failing row contains ({}).",
                self.show(&values, row, SHOWN_CHARS)
            ));
            let error = discreet(error, table, &self.context);
            self.written.on_line(
                error,
                table,
                self.lines(batch).map(|lines| lines[row]),
                names.map(|own| own.name.as_str()),
            )
        };
        let required =
            values.iter().zip(table.columns.iter()).filter(|(_, column)| !column.nullable);
        let nulls = required.filter_map(|(own, column)| {
            Some((
                own.nulls()
                    .filter(|nulls| nulls.null_count() > 0)?
                    .iter()
                    .position(|is_valid| !is_valid)?,
                column,
            ))
        });
        if let Some((row, column)) = nulls.min_by_key(|(row, _)| *row) {
            let error = error!(
                NOT_NULL_VIOLATION,
                "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                column.name,
                table.name
            );
            return Err(failure(error, row, &[column.id]));
        }
        let rows = RecordBatch::try_new(self.schema.clone(), values.clone())?;
        for (name, test, ids) in &self.checks {
            let verdicts =
                test.evaluate(&rows).and_then(|own| own.into_array(rows.num_rows())).sql()?;
            let verdicts = verdicts.as_boolean();
            if verdicts.false_count() > 0
                && let Some(row) = verdicts.iter().position(|verdict| verdict == Some(false))
            {
                let error = error!(
                    CHECK_VIOLATION,
                    "new row for relation \"{}\" violates check constraint \"{name}\"", table.name
                );
                return Err(failure(error, row, ids));
            }
        }
        Ok(rows)
    }

    fn show(&self, values: &[ArrayRef], row: usize, most_chars: usize) -> String {
        let show = |(values, column): (&ArrayRef, &Column)| {
            let text = to_text(&values.slice(row, 1), column.ty, &self.context).ok()?;
            let text = text.as_string_view().iter().next().flatten()?;
            let end = text.char_indices().nth(most_chars);
            Some(end.map_or(text.to_owned(), |(end, _)| format!("{}...", &text[..end])))
        };
        let shown = values.iter().zip(self.table.columns.iter()).map(show);
        shown.map(|text| text.unwrap_or_else(|| "null".to_owned())).join(", ")
    }

    fn lines<'b>(&self, batch: &'b RecordBatch) -> Option<&'b [i64]> {
        Some(batch.column(self.shape.line?).as_primitive::<Int64Type>().values())
    }

    fn note_keys(&mut self, values: &RecordBatch, batch: &RecordBatch) -> Result<()> {
        let lines = self.lines(batch).filter(|_| !self.keys.is_empty());
        self.written.lines.extend(lines.unwrap_or_default());
        for (unique, index) in &mut self.keys {
            let own = index
                .columns
                .iter()
                .map(|column| Ok(values.column(self.table.position(column.id)?).clone()));
            if let (Some(entry), Some(name)) =
                (index.extend(&own.collect::<Result<Vec<_>>>()?)?, unique)
            {
                let error = duplicate(name, &index.describe(entry, &self.context));
                let error = discreet(error, &self.table, &self.context);
                return Err(self.written.place(error, &self.table, index, entry));
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<Written> {
        let mut written = self.written;
        if let Some(destination) = self.destination {
            written.edit.added = destination.finish().await?;
        }
        if !self.shape.has_values {
            written.deleted = self.removed.clone();
        }
        written.edit.removed = Arc::new(self.removed);
        written.keys = self.keys.into_iter().map(|(_, index)| Arc::new(index)).collect();
        Ok(written)
    }
}
