//! Joins one partition of the probe side to the table.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::metrics::Time;
use firesteel_catalog::Result;
use futures::TryStreamExt;
use itertools::Itertools;

use super::table::{Groups, Table};
use crate::error::FromDataFusion;
use crate::exec::BATCH_ROWS;
use crate::exec::workspace::{Emitter, Flow, Workspace};
use crate::resources::Pacer;

pub struct Prober {
    table: Arc<Table>,
    input: Option<Flow>,
    schema: SchemaRef,
    time: Time,
    pacer: Pacer,
    state: State,
    pub passes: Passes,
}

/// For probe rows that meet the build side a piece at a time, in the same batches each time.
#[derive(Default)]
pub struct Passes {
    /// For each batch, the rows that have met a match in earlier pieces.
    pub earlier: VecDeque<BooleanBuffer>,
    /// The same for the next piece, if there is one.
    pub later: Option<VecDeque<BooleanBuffer>>,
}

enum State {
    Reading,
    Pairing(Matches),
    /// The last partition to end gives the build rows, from this one on.
    Finishing(usize),
    Done,
}

/// A probe batch, whose pairs come out a batch at a time.
struct Matches {
    batch: RecordBatch,
    /// Its rows that found their keys, and the keys' numbers.
    rows: Vec<u32>,
    numbers: Vec<u32>,
    /// The next of those to pair, and how many of its build rows are done.
    next: (usize, usize),
    /// Whether each row has met a match, if the join needs to know.
    marks: Vec<bool>,
}

/// The rows of one side that make up an output.
enum Picked<'a> {
    All(&'a [ArrayRef]),
    Some(&'a [ArrayRef], UInt32Array),
    Nulls,
}

impl<'a> Picked<'a> {
    fn of_batch(batch: &'a RecordBatch, rows: Vec<u32>) -> Self {
        let is_all = rows.len() == batch.num_rows() && rows.is_sorted_by(|one, next| one < next);
        if is_all { Self::All(batch.columns()) } else { Self::Some(batch.columns(), rows.into()) }
    }
}

fn assemble(
    schema: &SchemaRef,
    columns: impl Iterator<Item = (JoinSide, usize)>,
    [build, probe]: [Picked; 2],
    rows: usize,
) -> Result<RecordBatch> {
    let column =
        |((side, position), field): ((JoinSide, usize), &arrow::datatypes::FieldRef)| match if side
            == JoinSide::Left
        {
            &build
        } else {
            &probe
        } {
            Picked::All(columns) => Ok(columns[position].clone()),
            Picked::Some(columns, rows) => take(&columns[position], rows, None),
            Picked::Nulls => Ok(new_null_array(field.data_type(), rows)),
        };
    let (columns, options) = (
        columns.zip(schema.fields()).map(column),
        RecordBatchOptions::new().with_row_count(Some(rows)),
    );
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.try_collect()?, &options)?)
}

impl Matches {
    /// The next pairs of a build row and a probe row. With `skips_marked`, a probe row that has
    /// met a match needs no more.
    fn pairs(&mut self, groups: &Groups, skips_marked: bool) -> (Vec<u32>, Vec<u32>) {
        let Groups::Several { starts, rows } = groups else {
            let (mut numbers, probe) =
                (std::mem::take(&mut self.numbers), std::mem::take(&mut self.rows));
            if let Groups::Single(rows) = groups {
                numbers.iter_mut().for_each(|number| *number = rows[*number as usize]);
            }
            return (numbers, probe);
        };
        let (mut build, mut probe) =
            (Vec::with_capacity(self.rows.len()), Vec::with_capacity(self.rows.len()));
        while build.len() < BATCH_ROWS && self.next.0 < self.rows.len() {
            let ((at, done), row) = (self.next, self.rows[self.next.0]);
            let left = &rows[Groups::span(starts, self.numbers[at])][done..];
            let taken = if skips_marked && self.marks[row as usize] {
                &[]
            } else {
                &left[..left.len().min(BATCH_ROWS)]
            };
            for &own in taken {
                build.push(own);
                probe.push(row);
            }
            self.next = if taken.len() < left.len() && !taken.is_empty() {
                (at, done + taken.len())
            } else {
                (at + 1, 0)
            };
        }
        (build, probe)
    }
}

impl Prober {
    /// With no `input`, only the build side's own rows can come out.
    pub fn new(
        table: Arc<Table>,
        input: Option<Flow>,
        schema: SchemaRef,
        workspace: &Workspace,
    ) -> Self {
        let (time, pacer) = (workspace.time.clone(), workspace.pacer());
        Self { table, input, schema, time, pacer, state: State::Reading, passes: Passes::default() }
    }

    pub async fn run(mut self, out: &mut Emitter) -> Result<Passes> {
        loop {
            let time = self.time.clone();
            let output = match std::mem::replace(&mut self.state, State::Reading) {
                State::Reading => {
                    let batch = if let Some(input) = &mut self.input {
                        input.try_next().await?
                    } else {
                        None
                    };
                    let _timer = time.timer();
                    self.state = match batch {
                        Some(batch) => self.start(batch)?,
                        None => self.end_input(),
                    };
                    continue;
                }
                State::Pairing(matches) => {
                    let _timer = time.timer();
                    self.advance(matches)?
                }
                State::Finishing(first) => {
                    let _timer = time.timer();
                    Some(self.build_rows(first)?)
                }
                State::Done => return Ok(self.passes),
            };
            // A batch with very many pairs must not keep its thread, or outlast a cancellation.
            if !matches!(self.state, State::Reading) {
                self.pacer.pace().await;
            }
            if let Some(batch) = output.filter(|batch| batch.num_rows() > 0) {
                out.emit(batch).await;
            }
        }
    }

    fn end_input(&mut self) -> State {
        self.input = None;
        let is_last = self.table.probing.fetch_sub(1, AcqRel) == 1;
        if is_last && self.table.join.marks_build_rows() {
            State::Finishing(0)
        } else {
            State::Done
        }
    }

    fn start(&mut self, batch: RecordBatch) -> Result<State> {
        use JoinType::*;
        let (Table { join, groups, marks: build_marks, .. }, (mut rows, mut numbers)) =
            (self.table.as_ref(), self.table.find(&batch)?);
        let marks_probe_rows = matches!(join.kind, Right | Full | RightSemi | RightAnti);
        let mut marks = vec![false; if marks_probe_rows { batch.num_rows() } else { 0 }];
        if let Some(earlier) = self.passes.earlier.pop_front() {
            earlier.set_indices().for_each(|row| marks[row] = true);
        }
        // Without a further condition, the key alone decides a semi or anti join.
        match (join.kind, &join.residual, groups) {
            (RightSemi | RightAnti, None, _) => {
                rows.drain(..).for_each(|row| marks[row as usize] = true)
            }
            (LeftSemi | LeftAnti, None, Groups::Several { starts, rows: members }) => {
                for number in numbers
                    .drain(..)
                    .filter(|&number| !build_marks[groups.first(number) as usize].load(Relaxed))
                {
                    members[Groups::span(starts, number)]
                        .iter()
                        .for_each(|&row| build_marks[row as usize].store(true, Relaxed));
                }
                rows.clear();
            }
            _ => {}
        }
        numbers.truncate(rows.len());
        Ok(State::Pairing(Matches { batch, rows, numbers, next: (0, 0), marks }))
    }

    fn advance(&mut self, mut matches: Matches) -> Result<Option<RecordBatch>> {
        use JoinType::*;
        let (table, kind) = (self.table.clone(), self.table.join.kind);
        let (mut build, mut probe) =
            matches.pairs(&table.groups, matches!(kind, RightSemi | RightAnti));
        if build.is_empty() {
            if let Some(later) = &mut self.passes.later {
                later.push_back(matches.marks.into());
                return Ok(None);
            }
            let wanted =
                matches.marks.iter().positions(|&is_marked| is_marked == (kind == RightSemi));
            let rows = wanted.map(|row| row as u32).collect_vec();
            let count = rows.len();
            return (count > 0)
                .then(|| {
                    self.output([Picked::Nulls, Picked::of_batch(&matches.batch, rows)], count)
                })
                .transpose();
        }
        if let Some(residual) = &table.join.residual {
            let sides = [
                Picked::Some(&table.columns, build.clone().into()),
                Picked::of_batch(&matches.batch, probe.clone()),
            ];
            let columns = residual.column_indices().iter().map(|own| (own.side, own.index));
            let pairs = assemble(residual.schema(), columns, sides, build.len())?;
            let verdicts = residual
                .expression()
                .evaluate(&pairs)
                .and_then(|own| own.into_array(build.len()))
                .sql()?;
            let verdicts = verdicts.as_boolean();
            let passed = verdicts
                .nulls()
                .map_or(verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner());
            (build, probe) = passed.set_indices().map(|at| (build[at], probe[at])).unzip();
        }
        if !table.marks.is_empty() {
            // Reading first keeps threads from taking a line of marks from each other for nothing.
            let unmarked = build
                .iter()
                .map(|&row| &table.marks[row as usize])
                .filter(|mark| !mark.load(Relaxed));
            unmarked.for_each(|mark| mark.store(true, Relaxed));
        }
        if !matches.marks.is_empty() {
            probe.iter().for_each(|&row| matches.marks[row as usize] = true);
        }
        let count = build.len();
        let sides = || {
            [Picked::Some(&table.columns, build.into()), Picked::of_batch(&matches.batch, probe)]
        };
        let output = matches!(kind, Inner | Left | Right | Full)
            .then(|| self.output(sides(), count))
            .transpose();
        self.state = State::Pairing(matches);
        output
    }

    /// The build rows that are wanted for having, or for lacking, a match.
    fn build_rows(&mut self, first: usize) -> Result<RecordBatch> {
        let Table { join, marks, columns, .. } = self.table.as_ref();
        let is_wanted =
            |&row: &usize| marks[row].load(Relaxed) == (join.kind == JoinType::LeftSemi);
        let rows = (first..marks.len())
            .filter(is_wanted)
            .take(BATCH_ROWS)
            .map(|row| row as u32)
            .collect_vec();
        self.state = rows
            .get(BATCH_ROWS - 1)
            .map_or(State::Done, |&last| State::Finishing(last as usize + 1));
        let count = rows.len();
        self.output([Picked::Some(columns, rows.into()), Picked::Nulls], count)
    }

    fn output(&self, sides: [Picked; 2], rows: usize) -> Result<RecordBatch> {
        match rows {
            0 => Ok(RecordBatch::new_empty(self.schema.clone())),
            _ => assemble(&self.schema, self.table.join.outputs.iter().copied(), sides, rows),
        }
    }
}
