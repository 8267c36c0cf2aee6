//! Scan, filter and map-side aggregation as one operator.
//!
//! Each output partition is a thread that takes the next unread chunk of the whole table, and
//! gives the same partial states as DataFusion's partial aggregation would. If the table is
//! partitioned by group keys, each reads its own partition instead, and so needs no exchange.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::metrics::{Count, MetricBuilder};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::accumulators::{Accumulators, Aggregate};
use super::evaluator::{Evaluator, intern};
use super::filter::Filter;
use super::formula::{FormulaId, Formulas, Shape};
use super::groups::{Groups, Keys};
use super::program::{Instruction, Program, Register, Table};
use super::scan::{CachedScanExec, ScanCounts};
use super::specialize::Specializer;
use super::{VECTOR_ROWS, kernels};
use crate::encoding::integers::{self, Source};
use crate::encoding::{Chunk, Partition};
use crate::error::FromDataFusion;
use crate::exec::operator::{Operator, Produced, Run, source_stream};
use crate::exec::{BATCH_ROWS, Layout, Plan};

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

#[derive(Clone)]
pub struct FusedAggregateExec {
    scan: CachedScanExec,
    formulas: Arc<Formulas>,
    conjuncts: Arc<[FormulaId]>,
    keys: Arc<[Key]>,
    aggregates: Arc<[Aggregate]>,
    schema: SchemaRef,
    description: String,
    partitions: usize,
    /// Has keys if each partition reads only its own chunks.
    layout: Layout,
    /// Every chunk, as its partition and its number there.
    chunks: Arc<[(Arc<Partition>, usize)]>,
    next_chunk: Arc<AtomicUsize>,
}

impl FusedAggregateExec {
    /// Does the work of `partial`, whose input is `scan`, if its expressions can be inlined.
    pub fn replacing(
        partial: &AggregateExec,
        scan: &CachedScanExec,
        threads: usize,
    ) -> Option<Self> {
        let (mut formulas, conjuncts) = scan.formulas().ok()?;
        let mut add = |expr| formulas.add(&scan.inline(expr)?).ok();
        let (schema, mut keys, mut aggregates) = (partial.schema(), Vec::new(), Vec::new());
        for ((expr, _), field) in partial.group_expr().expr().iter().zip(schema.fields()) {
            let (id, dictionary) =
                (add(expr)?, keys.iter().filter(|key| matches!(key, Key::Interned { .. })).count());
            let column = scan.source_column(expr);
            let has_nulls = |column: usize| {
                scan.table.chunks().any(|chunk| chunk.columns[column].nulls.is_some())
            };
            keys.push(match integers::always_fits(field.data_type()) {
                true => Key::Integer { id, is_nullable: column.is_none_or(has_nulls) },
                false => Key::Interned { id, dictionary },
            });
        }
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
                arguments.iter().filter_map(|argument| scan.inline(argument)).join(", ")
            )
        });
        let key_texts =
            partial.group_expr().expr().iter().filter_map(|(expr, _)| scan.inline(expr)).join(", ");
        let chunks: Arc<[_]> = scan.table.chunk_list(None).into();
        let runs = scan.table.runs.len();
        let keys_kept = Layout::of(&(Arc::new(partial.clone()) as Plan)).keys.filter(|_| runs > 1);
        Some(Self {
            scan: scan.clone(),
            formulas: Arc::new(formulas),
            conjuncts,
            keys: keys.into(),
            aggregates: aggregates.into(),
            schema,
            description: format!("keys=[{key_texts}], aggregates=[{}]", calls.format(", ")),
            partitions: if keys_kept.is_some() { runs } else { threads.min(chunks.len()).max(1) },
            layout: Layout { keys: keys_kept, ..Layout::default() },
            chunks,
            next_chunk: Arc::default(),
        })
    }
}

impl Operator for FusedAggregateExec {
    const NAME: &str = "FusedAggregateExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn layout(&self, _: &[Plan]) -> Layout {
        self.layout.clone()
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.describe_source(f)?;
        write!(f, ", {}", self.description)
    }

    fn restarted(&self) -> Self {
        Self { next_chunk: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let width = self
            .keys
            .iter()
            .map(|key| 1 + usize::from(matches!(key, Key::Integer { is_nullable: true, .. })))
            .sum();
        let (mut plan, mut rows) = (self.clone(), self.scan.table.rows());
        if self.layout.keys.is_some() {
            plan.chunks = self.scan.table.chunk_list(Some(run.partition)).into();
            plan.next_chunk = Arc::default();
            rows = plan.chunks.iter().map(|(own, number)| own.chunks[*number].rows).sum();
        }
        let mut worker = Worker {
            plan,
            evaluator: Evaluator::new(self.formulas.clone()),
            groups: (width > 0).then(|| Groups::new(width, rows)),
            accumulators: Accumulators::new(self.aggregates.clone(), width > 0)?,
            has_rows: false,
            counts: ScanCounts::new(run.metrics, run.partition),
            input_rows: MetricBuilder::new(run.metrics)
                .counter(crate::exec::ROWS_BEFORE_MAP_SIDE, run.partition),
            memory: MemoryConsumer::new(Self::NAME).register(context.memory_pool()),
        };
        worker.start_dictionaries()?;
        let mut filter = Filter::new(self.conjuncts.clone());
        Ok(source_stream(&run, move || worker.step(&mut filter)))
    }
}

struct Worker {
    plan: FusedAggregateExec,
    evaluator: Evaluator,
    /// Absent without GROUP BY.
    groups: Option<Groups>,
    accumulators: Accumulators,
    has_rows: bool,
    counts: ScanCounts,
    input_rows: Count,
    memory: MemoryReservation,
}

impl Worker {
    fn start_dictionaries(&mut self) -> Result<()> {
        let interned = self
            .plan
            .keys
            .iter()
            .zip(self.plan.schema.fields())
            .filter(|(key, _)| matches!(key, Key::Interned { .. }));
        let dictionary = |(_, field): (_, &Arc<arrow::datatypes::Field>)| {
            new_group_values(
                Arc::new(Schema::new([Arc::new(field.as_ref().clone().with_nullable(true))])),
                &GroupOrdering::None,
            )
            .sql()
        };
        self.evaluator.dictionaries = interned.map(dictionary).try_collect()?;
        Ok(())
    }

    /// Takes in one chunk, and hands on the groups if it is time to.
    fn step(&mut self, filter: &mut Filter) -> Result<Produced> {
        let chunks = self.plan.chunks.clone();
        let Some((partition, number)) =
            chunks.get(self.plan.next_chunk.fetch_add(1, Ordering::Relaxed))
        else {
            return if self.has_rows { self.flush() } else { Ok(Produced::End) };
        };
        self.consume(&partition.chunks[*number], filter)?;
        let dictionaries =
            self.evaluator.dictionaries.iter().map(|dictionary| dictionary.size()).sum::<usize>();
        let bytes = self.groups.as_ref().map_or(0, Groups::bytes)
            + self.accumulators.bytes()
            + dictionaries;

        // Handing groups on early is always right, so running short of memory is no error here.
        let must_flush = self.groups.as_ref().is_some_and(Groups::is_full)
            || self.memory.try_resize(bytes).is_err();
        if must_flush && self.has_rows { self.flush() } else { Ok(Produced::Batches(Vec::new())) }
    }

    fn consume(&mut self, chunk: &Chunk, filter: &mut Filter) -> Result<()> {
        let selected = self.counts.select(filter, &mut self.evaluator, chunk)?;
        if selected.len() == 0 {
            return Ok(());
        }
        self.has_rows = true;
        self.input_rows.add(selected.len());
        let Evaluator { formulas, lookups, dictionaries, .. } = &mut self.evaluator;
        let mut specializer = Specializer { formulas, chunk, lookups, program: Program::default() };
        let mut keys = Vec::new();
        for key in self.plan.keys.iter() {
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
                                intern(dictionaries[dictionary].as_mut(), lookup.results.clone())?;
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
            Key::Integer { id, .. } if let Shape::Column(column) = self.plan.formulas[id].shape => {
                chunk.columns[column].packed()
            }
            _ => None,
        };
        let keys = || self.plan.keys.iter().map(packed);
        keys().all(|key| key.is_some_and(|key| key.is_sorted))
            && keys().flatten().any(|key| key.max.abs_diff(key.min) >= MIN_RUN_SPAN)
    }

    fn flush(&mut self) -> Result<Produced> {
        let mut stored =
            self.groups.as_mut().map(Groups::take_keys).unwrap_or_default().into_iter();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (key, field) in self.plan.keys.iter().zip(self.plan.schema.fields()) {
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
                    let entries =
                        self.evaluator.dictionaries[dictionary].emit(EmitTo::All).sql()?;
                    take(
                        &entries[0],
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
        let all = RecordBatch::try_new(self.plan.schema.clone(), columns)?;
        let batches = (0..all.num_rows())
            .step_by(BATCH_ROWS)
            .map(|start| all.slice(start, BATCH_ROWS.min(all.num_rows() - start)));
        Ok(Produced::Batches(batches.collect()))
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
