//! The running aggregates of one thread's groups.
//!
//! Counts and exact sums are columns of 64-bit totals that are updated together, a row at a time.
//! Extremes and float sums have loops of their own. Any other aggregate keeps DataFusion's
//! accumulator.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use firesteel_catalog::{MAX_PRECISION, Result, Type};

use super::evaluator::Evaluator;
use super::formula::FormulaId;
use super::kernels;
use super::program::{Instruction, Operand, Register};
use super::specialize::Specializer;
use crate::encoding::integers::{self, Source};
use crate::encoding::{Chunk, Rows};
use crate::error::FromDataFusion;
use crate::postgres::cast::out_of_range;
use crate::postgres::float;
use crate::postgres::numeric::{POWERS_OF_TEN, overflow};

/// This many values of at most that size cannot overflow a 64-bit total. Then totals are carried
/// into 128 bits, and larger values go there directly.
const ROWS_BETWEEN_CARRIES: usize = 1 << 22;
const MAX_NARROW_VALUE: u64 = 1 << 40;
/// Totals updated by one pass over a vector.
const BLOCK_WIDTH: usize = 8;

pub struct Aggregate {
    pub function: Arc<AggregateFunctionExpr>,
    pub arguments: Vec<FormulaId>,
    pub filter: Option<FormulaId>,
}

enum State {
    Count,
    /// The column of totals that has the sum, and what was carried out of it.
    Sum {
        column: usize,
        wide: Vec<i128>,
    },
    FloatSum {
        sums: Vec<f64>,
        is_checked: bool,
    },
    Extreme {
        is_max: bool,
        best: Vec<i64>,
    },
    Other(Box<dyn GroupsAccumulator>),
}

struct Accumulator {
    state: State,
    /// For each group, the rows that were NULL or that FILTER rejected. Empty while there are none.
    skipped: Vec<i64>,
}

/// Where an accumulator's values for a chunk come from. Without `value`, that is Arrow.
pub struct Feed {
    value: Option<Register>,
    /// Which rows count.
    counts: Register,
}

/// The registers that feed all accumulators in one chunk.
pub struct Feeds {
    each: Vec<Feed>,
    totals: Vec<Register>,
}

impl Feeds {
    pub fn registers(&self) -> impl Iterator<Item = Register> {
        self.each
            .iter()
            .flat_map(|feed| feed.value.into_iter().chain([feed.counts]))
            .chain(self.totals.iter().copied())
    }
}

pub struct Accumulators {
    aggregates: Arc<[Aggregate]>,
    each: Vec<Accumulator>,
    /// Blocks of up to [`BLOCK_WIDTH`] columns, each group's side by side. Column 0 counts rows.
    totals: Vec<Vec<i64>>,
    columns: usize,
    groups: usize,
    rows_since_carry: usize,
}

impl Accumulators {
    pub fn new(aggregates: Arc<[Aggregate]>, has_keys: bool) -> Result<Self> {
        let mut columns = 1;
        let mut each = Vec::new();
        for Aggregate { function, arguments, .. } in aggregates.iter() {
            let state = match (function.fun().name(), function.field().data_type()) {
                _ if function.is_distinct() || arguments.len() != 1 => {
                    State::Other(groups_accumulator(function, has_keys)?)
                }
                ("count", _) => State::Count,
                ("sum", DataType::Int64 | DataType::Decimal128(..)) => {
                    columns += 1;
                    State::Sum { column: columns - 1, wide: Vec::new() }
                }
                ("sum", DataType::Float64) => {
                    State::FloatSum { sums: Vec::new(), is_checked: false }
                }
                (name @ ("min" | "max"), result) if integers::always_fits(result) => {
                    State::Extreme { is_max: name == "max", best: Vec::new() }
                }
                _ => State::Other(groups_accumulator(function, has_keys)?),
            };
            each.push(Accumulator { state, skipped: Vec::new() });
        }
        Ok(Self {
            aggregates,
            each,
            totals: vec![Vec::new(); columns.div_ceil(BLOCK_WIDTH)],
            columns,
            groups: 0,
            rows_since_carry: 0,
        })
    }

    fn block_width(&self, block: usize) -> usize {
        BLOCK_WIDTH.min(self.columns - block * BLOCK_WIDTH)
    }

    pub fn bytes(&self) -> usize {
        let own = |accumulator: &Accumulator| match &accumulator.state {
            State::Count => 0,
            State::Sum { wide, .. } => size_of_val(&wide[..]),
            State::FloatSum { .. } | State::Extreme { .. } => self.groups * size_of::<i64>(),
            State::Other(other) => other.size(),
        };
        let each = self
            .each
            .iter()
            .map(|accumulator| own(accumulator) + size_of_val(&accumulator.skipped[..]));
        self.groups * self.columns * size_of::<i64>() + each.sum::<usize>()
    }

    pub fn specialize(&self, specializer: &mut Specializer) -> Feeds {
        let (one, zero) = (specializer.program.constant(1), specializer.program.constant(0));
        let mut feeds = Feeds { each: Vec::new(), totals: vec![one] };
        for (aggregate, accumulator) in self.aggregates.iter().zip(&self.each) {
            let accepted = aggregate.filter.map_or(one, |filter| {
                let truth = specializer.operand_or_arrow(filter);
                specializer.program.is_true(truth)
            });
            let argument = aggregate.arguments[0];
            let (value, is_present) = match accumulator.state {
                State::Other(_) => (None, Some(one)),
                State::Count | State::FloatSum { .. } => (None, specializer.presence(argument)),
                State::Sum { .. } => specializer
                    .operand(argument)
                    .map(|found| (found.value, found.is_present))
                    .unzip(),
                State::Extreme { .. } => Some(specializer.operand_or_arrow(argument))
                    .map(|found| (found.value, found.is_present))
                    .unzip(),
            };
            let program = &mut specializer.program;
            let is_present = is_present
                .unwrap_or_else(|| program.emit(Instruction::EvaluatePresence(argument), 0, 1));
            let counts = program.and(accepted, is_present);
            let neutral = if let State::Extreme { is_max, .. } = accumulator.state {
                worst(is_max)
            } else {
                0
            };
            let value =
                value.map(|value| program.or_else(Operand { value, is_present: counts }, neutral));
            if let State::Sum { .. } = accumulator.state {
                feeds.totals.push(
                    value.filter(|value| value.magnitude() <= MAX_NARROW_VALUE).unwrap_or(zero),
                );
            }
            feeds.each.push(Feed { value, counts });
        }
        feeds
    }

    /// Adds a vector whose program has run. Without `groups`, all rows belong to group 0.
    pub fn update(
        &mut self,
        feeds: &Feeds,
        evaluator: &mut Evaluator,
        chunk: &Chunk,
        rows: Rows,
        groups: Option<&[u32]>,
        group_count: usize,
    ) -> Result<()> {
        if self.rows_since_carry + rows.len() > ROWS_BETWEEN_CARRIES {
            self.carry()?;
        }
        (self.groups, self.rows_since_carry) = (group_count, self.rows_since_carry + rows.len());
        for (totals, registers) in self.totals.iter_mut().zip(feeds.totals.chunks(BLOCK_WIDTH)) {
            totals.resize(group_count * registers.len(), 0);
            add_columns(groups, registers, evaluator, totals);
        }
        let group_of = |row: usize| groups.map_or(0, |groups| groups[row] as usize);
        for ((aggregate, accumulator), feed) in
            self.aggregates.iter().zip(&mut self.each).zip(&feeds.each)
        {
            let needs_arrow = feed.value.is_none() && !matches!(accumulator.state, State::Count);
            let arguments = aggregate
                .arguments
                .iter()
                .filter(|_| needs_arrow)
                .map(|&argument| evaluator.arrow(argument, chunk, rows));
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            let counts = (feed.counts.low == 0).then(|| evaluator.get(feed.counts));
            let counted =
                || (0..rows.len()).filter(|&row| counts.is_none_or(|counts| counts[row] != 0));
            if let Some(counts) = counts {
                accumulator.skipped.resize(group_count, 0);
                match groups {
                    Some(groups) => groups.iter().zip(counts).for_each(|(&group, counts)| {
                        accumulator.skipped[group as usize] += 1 - counts
                    }),
                    None => accumulator.skipped[0] += rows.len() as i64 - kernels::sum(counts),
                }
            }
            match (&mut accumulator.state, feed.value) {
                (State::Count, _) => {}
                (State::Sum { .. }, Some(value)) if value.magnitude() <= MAX_NARROW_VALUE => {}
                (State::Sum { wide, .. }, value) => {
                    wide.resize(group_count, 0);
                    let mut add =
                        |row: usize, value: i128| carry_into(&mut wide[group_of(row)], value);
                    match (value, arguments.first()) {
                        (Some(value), _) => evaluator
                            .get(value)
                            .iter()
                            .enumerate()
                            .try_for_each(|(row, &value)| add(row, value.into()))?,
                        (_, Some(array))
                            if let Some(values) = array.as_primitive_opt::<Int64Type>() =>
                        {
                            counted().try_for_each(|row| add(row, values.value(row).into()))?
                        }
                        _ => counted().try_for_each(|row| {
                            add(row, arguments[0].as_primitive::<Decimal128Type>().value(row))
                        })?,
                    }
                }
                (State::FloatSum { sums, is_checked }, _) => {
                    sums.resize(group_count, -0.0);
                    let values = &arguments[0].as_primitive::<Float64Type>().values()[..];
                    let zeroed: Option<Vec<f64>> = counts.map(|counts| {
                        values
                            .iter()
                            .zip(counts)
                            .map(|(&value, &counts)| if counts != 0 { value } else { -0.0 })
                            .collect()
                    });
                    add_floats(zeroed.as_deref().unwrap_or(values), groups, sums, is_checked)?;
                }
                (State::Extreme { is_max, best }, value) => {
                    best.resize(group_count, worst(*is_max));
                    keep_best(
                        value.map_or(&[], |value| evaluator.get(value)),
                        groups,
                        *is_max,
                        best,
                    );
                }
                (State::Other(other), _) => {
                    let filter = counts.map(|counts| {
                        BooleanArray::from_iter(counts.iter().map(|&counts| counts != 0))
                    });
                    let groups: Vec<usize> = (0..rows.len()).map(group_of).collect();
                    other.update_batch(&arguments, &groups, filter.as_ref(), group_count).sql()?;
                }
            }
        }
        Ok(())
    }

    fn carry(&mut self) -> Result<()> {
        for position in 0..self.each.len() {
            let State::Sum { column, .. } = self.each[position].state else { continue };
            let width = self.block_width(column / BLOCK_WIDTH);
            let State::Sum { wide, .. } = &mut self.each[position].state else { continue };
            wide.resize(self.groups, 0);
            let narrow = self.totals[column / BLOCK_WIDTH]
                .iter_mut()
                .skip(column % BLOCK_WIDTH)
                .step_by(width);
            wide.iter_mut()
                .zip(narrow)
                .try_for_each(|(wide, narrow)| carry_into(wide, std::mem::take(narrow).into()))?;
        }
        self.rows_since_carry = 0;
        Ok(())
    }

    /// Gives the state columns that the final aggregation reads, and forgets all groups.
    pub fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        self.carry()?;
        let rows: Vec<i64> = self.totals[0].iter().step_by(self.block_width(0)).copied().collect();
        self.totals.iter_mut().for_each(Vec::clear);
        self.groups = 0;
        let mut states: Vec<ArrayRef> = Vec::new();
        for (aggregate, accumulator) in self.aggregates.iter().zip(&mut self.each) {
            let mut counts = rows.clone();
            counts
                .iter_mut()
                .zip(std::mem::take(&mut accumulator.skipped))
                .for_each(|(count, skipped)| *count -= skipped);
            let nulls = || {
                counts
                    .contains(&0)
                    .then(|| NullBuffer::from_iter(counts.iter().map(|&count| count > 0)))
            };
            let field = aggregate.function.field();
            match &mut accumulator.state {
                State::Count => states.push(Arc::new(Int64Array::from(counts))),
                State::Sum { wide, .. } => {
                    states.push(sums_to_array(std::mem::take(wide), field.data_type(), nulls())?)
                }
                State::FloatSum { sums, .. } => {
                    states.push(Arc::new(Float64Array::new(std::mem::take(sums).into(), nulls())))
                }
                State::Extreme { best, .. } => states.push(integers::to_array(
                    Source::Slice(&std::mem::take(best)),
                    field.data_type(),
                    nulls(),
                )?),
                State::Other(other) => states.extend(other.state(EmitTo::All).sql()?),
            }
        }
        Ok(states)
    }
}

/// Without keys the final step uses a function's plain accumulator, whose state may be laid out
/// differently from that of its accumulator for groups.
pub fn groups_accumulator(
    function: &Arc<AggregateFunctionExpr>,
    has_keys: bool,
) -> Result<Box<dyn GroupsAccumulator>> {
    let function = function.clone();
    Ok(match has_keys && function.groups_accumulator_supported() {
        true => function.create_groups_accumulator().sql()?,
        false => Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())),
    })
}

fn worst(is_max: bool) -> i64 {
    if is_max { i64::MIN } else { i64::MAX }
}

fn carry_into(total: &mut i128, value: i128) -> Result<()> {
    *total = total.checked_add(value).ok_or_else(overflow)?;
    Ok(())
}

fn add_columns(
    groups: Option<&[u32]>,
    registers: &[Register],
    evaluator: &Evaluator,
    totals: &mut [i64],
) {
    let Some(groups) = groups else {
        let sum = |&register: &Register| match register.constant() {
            Some(constant) => constant * evaluator.get(register).len() as i64,
            None => kernels::sum(evaluator.get(register)),
        };
        return totals
            .iter_mut()
            .zip(registers)
            .for_each(|(total, register)| *total += sum(register));
    };
    macro_rules! by_width {
        ($($width:literal)*) => {
            match registers.len() {
                $($width => kernels::add_rows::<$width>(groups, std::array::from_fn(|column| evaluator.get(registers[column])), totals),)*
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8);
}

/// Once a value has been large enough to overflow a sum, every addition is checked.
fn add_floats(
    values: &[f64],
    groups: Option<&[u32]>,
    sums: &mut [f64],
    is_checked: &mut bool,
) -> Result<()> {
    *is_checked = *is_checked || !kernels::are_modest(values);
    match groups {
        _ if *is_checked => {
            for (row, &value) in values.iter().enumerate() {
                let sum = &mut sums[groups.map_or(0, |groups| groups[row] as usize)];
                if sum.is_finite() && value.is_finite() && (*sum + value).is_infinite() {
                    return Err(float::overflow());
                }
                *sum += value;
            }
        }
        Some(groups) => {
            groups.iter().zip(values).for_each(|(&group, value)| sums[group as usize] += value)
        }
        None => sums[0] += kernels::sum_floats(values),
    }
    Ok(())
}

fn keep_best(values: &[i64], groups: Option<&[u32]>, is_max: bool, best: &mut [i64]) {
    let Some(groups) = groups else {
        let (least, greatest) = kernels::bounds(values);
        best[0] = if is_max { best[0].max(greatest) } else { best[0].min(least) };
        return;
    };
    // A new extreme is rare, so the branch predicts well and saves the store.
    for (&group, &value) in groups.iter().zip(values) {
        let best = &mut best[group as usize];
        if if is_max { value > *best } else { value < *best } {
            *best = value;
        }
    }
}

pub fn sums_to_array(
    sums: Vec<i128>,
    data_type: &DataType,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if *data_type == DataType::Int64 {
        let narrow = sums
            .into_iter()
            .map(i64::try_from)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| out_of_range(Type::INT8))?;
        return Ok(Arc::new(Int64Array::new(narrow.into(), nulls)));
    }
    if sums
        .iter()
        .any(|sum| sum.unsigned_abs() >= POWERS_OF_TEN[usize::from(MAX_PRECISION)].unsigned_abs())
    {
        return Err(overflow());
    }
    Ok(Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(data_type.clone())))
}
