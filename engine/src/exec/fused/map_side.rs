//! One thread's map-side aggregation of chunks. It gives the same partial states as DataFusion's.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use datafusion::physical_plan::metrics::{Count, MetricBuilder};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::accumulators::{Accumulators, Aggregate};
use super::dictionary::Dictionary;
use super::evaluator::Evaluator;
use super::formula::{FormulaId, Formulas, Shape};
use super::groups::{Groups, Keys};
use super::program::{Instruction, Program, Register, Table};
use super::specialize::Specializer;
use super::{VECTOR_ROWS, kernels};
use crate::encoding::integers::{self, Source};
use crate::encoding::{Chunk, Rows};
use crate::exec::workspace::Workspace;

use crate::exec::operator::Run;
use crate::exec::{ROWS_BEFORE_MAP_SIDE, in_batches};

/// Sorted keys that span less than this are still best served by slots.
const MIN_RUN_SPAN: u64 = 1 << 10;

/// How a group key becomes integers.
#[derive(Clone, Copy)]
enum Key {
    /// Its value and, if it may be NULL, whether it is present.
    Integer { id: FormulaId, is_nullable: bool },
    /// The number that a dictionary gives to its value.
    Interned { id: FormulaId, dictionary: usize },
}

/// What all threads compute.
pub struct Recipe {
    formulas: Arc<Formulas>,
    keys: Vec<Key>,
    aggregates: Arc<[Aggregate]>,
    pub schema: SchemaRef,
    pub description: String,
}

impl Recipe {
    /// `inline` rewrites an expression of `partial` to one over the chunks' columns, and
    /// `may_be_null` is asked of each key.
    pub fn new(
        partial: &AggregateExec,
        mut formulas: Formulas,
        inline: impl Fn(&PhysicalExprRef) -> Option<PhysicalExprRef>,
        may_be_null: impl Fn(&PhysicalExprRef) -> bool,
    ) -> Option<Self> {
        let (schema, mut keys, mut aggregates) = (partial.schema(), Vec::new(), Vec::new());
        for ((expr, _), field) in partial.group_expr().expr().iter().zip(schema.fields()) {
            let (id, dictionary) = (
                formulas.add(&inline(expr)?).ok()?,
                keys.iter().filter(|key| matches!(key, Key::Interned { .. })).count(),
            );
            // Times that are truncated lie too far apart for slots, but their numbers do not.
            let is_sparse =
                formulas[id].granule > 1 && matches!(field.data_type(), DataType::Timestamp(..));
            keys.push(match integers::always_fits(field.data_type()) && !is_sparse {
                true => Key::Integer { id, is_nullable: may_be_null(expr) },
                false => Key::Interned { id, dictionary },
            });
        }
        let mut add = |expr| formulas.add(&inline(expr)?).ok();
        let arguments =
            partial.aggr_expr().iter().map(|function| function.expressions()).collect_vec();
        for ((function, arguments), filter) in
            partial.aggr_expr().iter().zip(&arguments).zip(partial.filter_expr())
        {
            let filter = if let Some(filter) = filter { Some(add(filter)?) } else { None };
            aggregates.push(Aggregate {
                function: function.clone(),
                arguments: arguments.iter().map(&mut add).collect::<Option<_>>()?,
                filter,
            });
        }
        let calls = partial.aggr_expr().iter().zip(&arguments).map(|(function, arguments)| {
            format!(
                "{}({})",
                function.fun().name(),
                arguments.iter().filter_map(&inline).join(", ")
            )
        });
        let key_texts =
            partial.group_expr().expr().iter().filter_map(|(expr, _)| inline(expr)).join(", ");

        let description = format!("keys=[{key_texts}], aggregates=[{}]", calls.format(", "));
        Some(Self {
            formulas: Arc::new(formulas),
            keys,
            aggregates: aggregates.into(),
            schema,
            description,
        })
    }
}

pub struct MapSide {
    recipe: Arc<Recipe>,
    pub evaluator: Evaluator,
    /// Absent without GROUP BY.
    groups: Option<Groups>,
    accumulators: Accumulators,
    has_rows: bool,
    input_rows: Count,
    memory: MemoryReservation,
    /// The most that it holds.
    share: usize,
}

impl MapSide {
    /// `rows` is about how many will come.
    pub fn new(recipe: Arc<Recipe>, rows: usize, run: &Run, workspace: &Workspace) -> Result<Self> {
        let nullable =
            recipe.keys.iter().filter(|key| matches!(key, Key::Integer { is_nullable: true, .. }));
        let width = recipe.keys.len() + nullable.count();
        // The rest of a query's memory is for the step that merges the groups.
        let share = 4 * workspace.allowance.working_bytes();
        let mut own = Self {
            share,
            evaluator: Evaluator::new(recipe.formulas.clone()),
            groups: (width > 0).then(|| Groups::new(width, rows, share / 2)),
            accumulators: Accumulators::new(recipe.aggregates.clone(), width > 0)?,
            has_rows: false,
            input_rows: MetricBuilder::new(run.metrics)
                .counter(ROWS_BEFORE_MAP_SIDE, run.partition),
            memory: workspace.allowance.spillable_reservation("map-side aggregation"),
            recipe,
        };
        own.start_dictionaries()?;
        Ok(own)
    }

    fn start_dictionaries(&mut self) -> Result<()> {
        let interned = self
            .recipe
            .keys
            .iter()
            .zip(self.recipe.schema.fields())
            .filter(|(key, _)| matches!(key, Key::Interned { .. }));
        self.evaluator.dictionaries =
            interned.map(|(_, field)| Dictionary::new(field)).try_collect()?;
        Ok(())
    }

    /// Takes in some rows, and hands on the groups if it is time to.
    pub fn add(&mut self, chunk: &Chunk, selected: Rows) -> Result<Vec<RecordBatch>> {
        if selected.len() == 0 {
            return Ok(Vec::new());
        }
        self.consume(chunk, selected)?;
        let dictionaries = self.evaluator.dictionaries.iter().map(Dictionary::bytes).sum::<usize>();
        let bytes = self.groups.as_ref().map_or(0, Groups::bytes)
            + self.accumulators.bytes()
            + dictionaries;

        // Handing groups on early is always right, so running short of memory is no error here.
        let must_flush = self.groups.as_ref().is_some_and(Groups::is_full)
            || bytes > self.share
            || self.memory.try_resize(bytes).is_err();
        if must_flush { self.flush() } else { Ok(Vec::new()) }
    }

    fn consume(&mut self, chunk: &Chunk, selected: Rows) -> Result<()> {
        self.has_rows = true;
        self.input_rows.add(selected.len());
        let Evaluator { formulas, lookups, dictionaries, .. } = &mut self.evaluator;
        let mut specializer = Specializer { formulas, chunk, lookups, program: Program::default() };
        let mut keys = Vec::new();
        for key in self.recipe.keys.iter() {
            match *key {
                Key::Integer { id, is_nullable } => {
                    let operand = specializer.operand_or_arrow(id);
                    keys.push(
                        specializer
                            .program
                            .or_else(operand, 0.clamp(operand.value.low, operand.value.high)),
                    );
                    keys.extend(is_nullable.then_some(operand.is_present));
                }
                Key::Interned { id, dictionary } => {
                    let mut tabulated = None;
                    if let Some(lookup) = specializer.lookups.get(specializer.formulas, id, chunk) {
                        if lookup.interned.get().is_none() {
                            let numbers =
                                dictionaries[dictionary].intern(lookup.results.clone())?;
                            lookup.interned.get_or_init(|| Table(numbers.into()));
                        }
                        tabulated = specializer.look_up(id, &lookup, lookup.interned.wait());
                    }
                    keys.push(tabulated.unwrap_or_else(|| {
                        specializer.program.emit(Instruction::Intern(id, dictionary), 0, i64::MAX)
                    }));
                }
            }
        }
        let feeds = self.accumulators.specialize(&mut specializer);
        let program = specializer.program;
        let steps = program.needed_for(
            keys.iter().copied().chain(feeds.registers()).map(|register| register.index),
        );
        let are_sorted = self.are_keys_sorted(chunk);
        let mut group_numbers = [0; VECTOR_ROWS];
        for rows in selected.pieces(VECTOR_ROWS) {
            self.evaluator.run(&program, &steps, chunk, rows)?;
            let mut assigned = None;
            if let Some(groups) = &mut self.groups {
                let keys = keys
                    .iter()
                    .map(|&register| key_vector(&self.evaluator, register, &program))
                    .collect_vec();
                groups.assign(&keys, are_sorted, &mut group_numbers[..rows.len()]);
                assigned = Some(&group_numbers[..rows.len()]);
            }
            let count = self.groups.as_ref().map_or(1, Groups::len);
            self.accumulators.update(&feeds, &mut self.evaluator, chunk, rows, assigned, count)?;
        }
        Ok(())
    }

    fn are_keys_sorted(&self, chunk: &Chunk) -> bool {
        let packed = |key: &Key| match *key {
            Key::Integer { id, .. }
                if let Shape::Column(column) = self.recipe.formulas[id].shape =>
            {
                chunk.columns[column].packed()
            }
            _ => None,
        };
        let keys = || self.recipe.keys.iter().map(packed);
        keys().all(|key| key.is_some_and(|key| key.is_sorted))
            && keys().flatten().any(|key| key.max.abs_diff(key.min) >= MIN_RUN_SPAN)
    }

    /// Gives the groups' partial states, and forgets them.
    pub fn flush(&mut self) -> Result<Vec<RecordBatch>> {
        if !self.has_rows {
            return Ok(Vec::new());
        }
        let mut stored =
            self.groups.as_mut().map(Groups::take_keys).unwrap_or_default().into_iter();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (key, field) in self.recipe.keys.iter().zip(self.recipe.schema.fields()) {
            let values = stored.next().unwrap_or_default();
            columns.push(match *key {
                Key::Integer { is_nullable, .. } => {
                    let presence = if is_nullable { stored.next() } else { None };
                    let nulls = presence.map(|presence| {
                        NullBuffer::from_iter(presence.iter().map(|&flag| flag != 0))
                    });
                    integers::to_array(Source::Slice(&values), field.data_type(), nulls)?
                }
                Key::Interned { dictionary, .. } => {
                    let entries = self.evaluator.dictionaries[dictionary].take_values()?;
                    take(
                        &entries,
                        &UInt64Array::from_iter_values(values.iter().map(|&number| number as u64)),
                        None,
                    )?
                }
            });
        }
        if !self.evaluator.dictionaries.is_empty() {
            self.evaluator.lookups.clear();
            self.start_dictionaries()?;
        }
        columns.extend(self.accumulators.take_states()?);
        self.has_rows = false;
        Ok(in_batches(RecordBatch::try_new(self.recipe.schema.clone(), columns)?).collect())
    }
}

/// What Arrow computed has only its type's bounds, so the vector's own are found.
fn key_vector<'a>(evaluator: &'a Evaluator, register: Register, program: &Program) -> Keys<'a> {
    let values = evaluator.get(register);
    let is_loose = register.high.abs_diff(register.low) >= u32::MAX.into()
        && !matches!(program.instructions[register.index], Instruction::Load(_));
    let (low, high) =
        if is_loose { kernels::bounds(values) } else { (register.low, register.high) };
    Keys { values, low, high }
}
