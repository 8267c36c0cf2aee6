//! The commonest window functions, computed for all partitions of a bucket at once.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, UInt64Array, make_comparator,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, cast, take, take_arrays};
use arrow::datatypes::{DataType, Decimal128Type, Field, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{EmitTo, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use firesteel_catalog::Result;

use super::order::{Sorted, sort_keys};
use super::{Work, number_groups};
use crate::error::FromDataFusion;
use crate::exec::expression::evaluate_all;
use crate::exec::fused::{groups_accumulator, sums_to_array};
use crate::postgres::current::check_interrupt;
use crate::postgres::numeric::overflow;

/// Where a frame starts or ends.
#[derive(Clone, Copy)]
enum Edge {
    Partition,
    Peers,
    /// So many rows after the current one.
    Rows(i64),
}

enum Task {
    RowNumber,
    Rank,
    DenseRank,
    /// The value so many rows on.
    Shift(i64),
    /// An aggregate of the whole partition.
    Whole(Arc<AggregateFunctionExpr>),
    First([Edge; 2]),
    Last([Edge; 2]),
    Count([Edge; 2]),
    Sum([Edge; 2]),
    /// Of a frame that starts with its partition. A better value has this order beside another.
    Extreme(Edge, Ordering),
}

pub struct Function {
    task: Task,
    arguments: Vec<PhysicalExprRef>,
}

fn edges(frame: &WindowFrame) -> Option<[Edge; 2]> {
    let counts_rows = frame.units == WindowFrameUnits::Rows;
    let edge = |bound: &WindowFrameBound| match *bound {
        _ if bound.is_unbounded() => Some(Edge::Partition),
        WindowFrameBound::CurrentRow => Some(if counts_rows { Edge::Rows(0) } else { Edge::Peers }),
        WindowFrameBound::Preceding(ScalarValue::UInt64(rows)) if counts_rows => {
            Some(Edge::Rows(-i64::try_from(rows?).ok()?))
        }
        WindowFrameBound::Following(ScalarValue::UInt64(rows)) if counts_rows => {
            Some(Edge::Rows(rows?.try_into().ok()?))
        }
        _ => None,
    };
    Some([edge(&frame.start_bound)?, edge(&frame.end_bound)?])
}

impl Function {
    /// For a call of `name` with no DISTINCT or FILTER, if it is one of ours.
    pub fn of(name: &str, arguments: Vec<PhysicalExprRef>, plain: &dyn WindowExpr) -> Option<Self> {
        let (frame, field) = (edges(plain.get_window_frame()), plain.field().ok()?);
        let offset = || match arguments.get(1)?.downcast_ref::<Literal>()?.value() {
            ScalarValue::Int64(rows) if arguments.len() == 2 => *rows,
            _ => None,
        };
        let aggregate = plain.as_any().downcast_ref::<PlainAggregateWindowExpr>();
        let task = match (name, frame, field.data_type()) {
            ("row_number", ..) => Task::RowNumber,
            ("rank", ..) => Task::Rank,
            ("dense_rank", ..) => Task::DenseRank,
            ("lag", ..) => Task::Shift(offset()?.checked_neg()?),
            ("lead", ..) => Task::Shift(offset()?),
            ("first_value", ..) => Task::First(frame?),
            ("last_value", ..) => Task::Last(frame?),
            (_, Some([Edge::Partition, Edge::Partition]), _) => {
                Task::Whole(Arc::new(aggregate?.get_aggregate_expr().clone()))
            }
            ("count", ..) if arguments.len() == 1 => Task::Count(frame?),
            ("sum", _, DataType::Int64 | DataType::Decimal128(..)) => Task::Sum(frame?),
            ("min" | "max", Some([Edge::Partition, end]), own)
                if own.is_primitive()
                    && !own.is_floating()
                    && !matches!(own, DataType::Interval(_)) =>
            {
                Task::Extreme(end, if name == "max" { Ordering::Greater } else { Ordering::Less })
            }
            _ => return None,
        };
        Some(Self { task, arguments })
    }

    /// `batch` is in the order of `sorted`.
    fn evaluate(&self, batch: &RecordBatch, sorted: &Sorted, field: &Field) -> Result<ArrayRef> {
        let arguments = evaluate_all(&self.arguments, batch)?;
        let pick = |edges, choose: fn(Range<usize>) -> Option<usize>| -> Result<ArrayRef> {
            let rows =
                frames(sorted, edges).into_iter().map(|frame| choose(frame).map(|row| row as u32));
            Ok(take(&arguments[0], &UInt32Array::from_iter(rows), None)?)
        };
        match self.task {
            Task::RowNumber => Ok(ranks(sorted, |_, place, _| place + 1)),
            Task::Rank => {
                Ok(ranks(sorted, |last, place, is_new| if is_new { place + 1 } else { last }))
            }
            Task::DenseRank => Ok(ranks(sorted, |last, _, is_new| last + u64::from(is_new))),
            Task::Shift(rows) => pick([Edge::Rows(rows); 2], Iterator::min),
            Task::First(edges) => pick(edges, Iterator::min),
            Task::Last(edges) => pick(edges, Iterator::max),
            Task::Whole(ref function) => {
                let mut groups = Vec::with_capacity(batch.num_rows());
                sorted
                    .partitions()
                    .enumerate()
                    .for_each(|(group, rows)| groups.resize(rows.end, group));
                let mut accumulator = groups_accumulator(function, true)?;
                accumulator
                    .update_batch(&arguments, &groups, None, sorted.partitions().count())
                    .sql()?;
                let groups =
                    UInt32Array::from_iter_values(groups.into_iter().map(|group| group as u32));
                Ok(take(&accumulator.evaluate(EmitTo::All).sql()?, &groups, None)?)
            }
            Task::Count(edges) => {
                Ok(Arc::new(Int64Array::from(counts(&arguments[0], &frames(sorted, edges)))))
            }
            Task::Extreme(end, better) => {
                extremes(&arguments[0], &frames(sorted, [Edge::Partition, end]), better)
            }
            Task::Sum(edges) => sums(&arguments[0], &frames(sorted, edges), field.data_type()),
        }
    }
}

/// `next` is given the last row's rank, the row's place in its partition, and whether it has no
/// earlier peer.
fn ranks(sorted: &Sorted, next: impl Fn(u64, u64, bool) -> u64) -> ArrayRef {
    let mut ranks = Vec::with_capacity(sorted.rows.len());
    for rows in sorted.partitions() {
        let mut last = 0;
        ranks.extend(sorted.starts_peers[rows].iter().zip(0..).map(|(&is_new, place)| {
            last = next(last, place, is_new);
            last
        }));
    }
    Arc::new(UInt64Array::from(ranks))
}

fn frames(sorted: &Sorted, [start, end]: [Edge; 2]) -> Vec<Range<usize>> {
    let mut frames = Vec::with_capacity(sorted.rows.len());
    for rows in sorted.partitions() {
        let (mut peers, moved) = (0..0, |row: usize, by: i64| {
            row.saturating_add_signed(by as isize).clamp(rows.start, rows.end)
        });
        for row in rows.clone() {
            if sorted.starts_peers[row] {
                peers = row..(row + 1..rows.end)
                    .find(|&next| sorted.starts_peers[next])
                    .unwrap_or(rows.end);
            }
            let place = |edge, partition, peers, row| match edge {
                Edge::Partition => partition,
                Edge::Peers => peers,
                Edge::Rows(by) => moved(row, by),
            };
            let first = place(start, rows.start, peers.start, row);
            frames.push(first..place(end, rows.end, peers.end, row + 1).max(first));
        }
    }
    frames
}

/// The values in each frame that are not NULL.
fn counts(values: &ArrayRef, frames: &[Range<usize>]) -> Vec<i64> {
    let Some(nulls) = values.logical_nulls() else {
        return frames.iter().map(|frame| frame.len() as i64).collect();
    };
    let mut before = vec![0; nulls.len() + 1];
    nulls
        .iter()
        .enumerate()
        .for_each(|(row, is_valid)| before[row + 1] = before[row] + i64::from(is_valid));
    frames.iter().map(|frame| before[frame.end] - before[frame.start]).collect()
}

/// The frames of one partition have one start.
fn extremes(values: &ArrayRef, frames: &[Range<usize>], better: Ordering) -> Result<ArrayRef> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let (mut seen, mut best) = (0..0, None);
    let slide = |frame: &Range<usize>| {
        if frame.start != seen.start {
            (seen, best) = (frame.start..frame.start, None);
        }
        for row in (seen.end..frame.end).filter(|&row| values.is_valid(row)) {
            best = best.filter(|&known| compare(row, known) != better).or(Some(row));
        }
        seen.end = frame.end;
        best.map(|row| row as u32)
    };
    Ok(take(values, &frames.iter().map(slide).collect::<UInt32Array>(), None)?)
}

/// Neither end of a frame moves back, so each value is added and taken away once.
fn sums(values: &ArrayRef, frames: &[Range<usize>], data_type: &DataType) -> Result<ArrayRef> {
    let is_decimal = matches!(values.data_type(), DataType::Decimal128(..));
    let wide =
        if is_decimal { values.clone() } else { cast(values, &DataType::Decimal128(38, 0))? };
    let wide = wide.as_primitive::<Decimal128Type>();
    let value = |row: usize| if wide.is_valid(row) { wide.value(row) } else { 0 };
    let (mut summed, mut sum) = (0..0, 0i128);
    let slide = |frame: &Range<usize>| {
        if frame.start >= summed.end || frame.end < summed.end {
            (summed, sum) = (frame.start..frame.start, 0);
        }
        sum = (summed.start..frame.start).try_fold(sum, |sum, row| sum.checked_sub(value(row)))?;
        sum = (summed.end..frame.end).try_fold(sum, |sum, row| sum.checked_add(value(row)))?;
        summed = frame.clone();
        Some(sum)
    };
    let sums = frames.iter().map(slide).collect::<Option<_>>().ok_or_else(overflow)?;
    let nulls = NullBuffer::from_iter(counts(values, frames).into_iter().map(|count| count > 0));
    sums_to_array(sums, data_type, Some(nulls))
}

pub struct Windows {
    pub keys: Vec<PhysicalExprRef>,
    pub order: Vec<PhysicalSortExpr>,
    pub functions: Vec<Function>,
    /// The input's columns, and one for each function.
    pub schema: SchemaRef,
}

impl Work for Windows {
    const NAME: &str = "PartitionedWindowExec";

    fn keys(&self) -> Vec<PhysicalExprRef> {
        self.keys.clone()
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn run(&self, bucket: RecordBatch) -> Result<RecordBatch> {
        let (partitions, keys) = number_groups(&evaluate_all(&self.keys, &bucket)?)?;
        let order = sort_keys(&self.order, &bucket)?;
        let sorted = Sorted::new(&partitions, keys[0].len(), &order)?;
        let mut columns =
            take_arrays(bucket.columns(), &UInt32Array::from(sorted.rows.clone()), None)?;
        let batch = RecordBatch::try_new(bucket.schema(), columns.clone())?;
        for function in &self.functions {
            check_interrupt()?;
            columns.push(function.evaluate(&batch, &sorted, self.schema.field(columns.len()))?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
