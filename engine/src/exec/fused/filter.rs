//! Finds the rows of a chunk that pass a filter.
//!
//! Tests of a range run first, on the narrow offsets themselves and for all rows at once. Each
//! later test sees only the rows that are left, and those that need Arrow come last.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::logical_expr::Operator;
use firesteel_catalog::Result;

use super::evaluator::Evaluator;
use super::formula::{FormulaId, Formulas, Shape};
use super::program::{Instruction, Program, Register};
use super::specialize::Specializer;
use super::{VECTOR_ROWS, kernels};
use crate::encoding::integers::from_scalar;
use crate::encoding::{Chunk, EncodedColumn, Offset, Rows, Values, with_offsets};
use crate::exec::key_filter::{KeySet, KeySets};

/// Flags for this many rows stay in the nearest cache while each range test passes over them.
const BLOCK_ROWS: usize = 8192;

/// A column's offsets from `low` to `low + span`. The range may wrap around, to leave out a middle.
struct Range {
    column: usize,
    low: u64,
    span: u64,
}

/// A filter, specialised to one chunk.
#[derive(Default)]
pub struct Tests {
    ranges: Vec<Range>,
    programs: Vec<(Program, Register)>,
    by_arrow: Vec<FormulaId>,
}

pub struct Filter {
    conjuncts: Arc<[FormulaId]>,
    pub key_sets: KeySets,
    selected: Vec<u16>,
    scratch: Vec<u16>,
}

impl Filter {
    pub fn new(conjuncts: Arc<[FormulaId]>, key_sets: KeySets) -> Self {
        Self { conjuncts, key_sets, selected: Vec::new(), scratch: Vec::new() }
    }

    /// Those that it reads.
    pub fn columns(&self, formulas: &Formulas) -> impl Iterator<Item = usize> {
        let tested = self.conjuncts.iter().flat_map(|&own| formulas[own].columns.iter().copied());
        tested.chain(self.key_sets.iter().map(|&(column, _)| column))
    }

    /// Gives nothing if the chunk's bounds show that no row can pass.
    pub fn specialize(&self, evaluator: &mut Evaluator, chunk: &Chunk) -> Option<Tests> {
        let misses = |(column, set): &(usize, Arc<KeySet>)| {
            chunk.columns[*column].packed().is_some_and(|own| !set.overlaps(own.min, own.max))
        };
        let is_absent = |&own: &FormulaId| seeks_absent_integer(&evaluator.formulas, own, chunk);
        if self.key_sets.iter().any(misses) || self.conjuncts.iter().any(is_absent) {
            return None;
        }
        let mut tests = Tests::default();
        let mut bounded: Vec<(usize, i64, i64)> = Vec::new();
        for &conjunct in self.conjuncts.iter() {
            let mut specializer = evaluator.specializer(chunk);
            let Some(truth) = specializer.operand(conjunct) else {
                tests.by_arrow.push(conjunct);
                continue;
            };
            let passes = specializer.program.is_true(truth);
            match (passes.constant(), as_range(&specializer, conjunct, truth.value)) {
                (Some(0), _) => return None,
                (Some(_), _) => {}
                (None, Some((column, low, high))) => {
                    // Two ends of one column's range become one test.
                    match bounded
                        .iter_mut()
                        .find(|known| known.0 == column && known.1 <= known.2 && low <= high)
                    {
                        Some(known) if low > known.2 || high < known.1 => return None,
                        Some(known) => *known = (column, known.1.max(low), known.2.min(high)),
                        None => bounded.push((column, low, high)),
                    }
                    if truth.is_present.low == 0 {
                        tests.programs.push((specializer.program, truth.is_present));
                    }
                }
                (None, None) => tests.programs.push((specializer.program, passes)),
            }
        }
        let reads_text = |(program, _): &(Program, Register)| {
            program.instructions.iter().any(|own| matches!(own, Instruction::Evaluate(_)))
        };
        tests.programs.sort_by_key(reads_text);
        for (column, set) in &self.key_sets {
            let Values::Integers(own) = &chunk.columns[*column].values else { continue };
            let (low, high, span) =
                (set.min.max(own.min), set.max.min(own.max), own.max.abs_diff(own.min));
            // A test of a range takes a fraction of the time of one in the set.
            if high.abs_diff(low) < if set.is_range { span } else { span / 4 * 3 } {
                bounded.push((*column, low, high));
            }
        }
        for (column, low, high) in bounded {
            let min = chunk.columns[column].packed()?.min;
            tests.ranges.push(Range {
                column,
                low: low.wrapping_sub(min) as u64,
                span: high.wrapping_sub(low) as u64,
            });
        }
        Some(tests)
    }

    pub fn select(
        &mut self,
        tests: &Tests,
        evaluator: &mut Evaluator,
        chunk: &Chunk,
    ) -> Result<Rows<'_>> {
        let padded = chunk.rows.next_multiple_of(8);
        if self.selected.len() < padded {
            self.selected = vec![0; padded];
        }
        let mut count =
            (!tests.ranges.is_empty()).then(|| self.select_ranges(&tests.ranges, chunk));
        for (column, set) in self.key_sets.clone() {
            let EncodedColumn { values: Values::Integers(values), nulls, .. } =
                &*chunk.columns[column]
            else {
                continue;
            };
            let keep_present = |this: &mut Self, count| {
                let keep = |nulls: &NullBuffer| {
                    this.refine(count, chunk, |rows, out| Ok(keep_set(nulls.inner(), rows, out)))
                };
                nulls.as_ref().map(keep).transpose().map(|own| own.or(count))
            };
            let is_mostly_null =
                nulls.as_ref().is_some_and(|own| own.null_count() > chunk.rows / 2);
            if is_mostly_null {
                count = keep_present(self, count)?;
            }
            if !set.is_range {
                count =
                    Some(self.refine(count, chunk, |rows, out| Ok(set.select(values, rows, out)))?);
            }
            if !is_mostly_null {
                count = keep_present(self, count)?;
            }
        }
        if let Some(live) = &chunk.live {
            count = Some(self.refine(count, chunk, |rows, out| Ok(keep_set(live, rows, out)))?);
        }
        for (program, passes) in &tests.programs {
            let steps = program.needed_for([passes.index]);
            count = Some(self.refine(count, chunk, |rows, out| {
                evaluator.run(program, &steps, chunk, rows)?;
                Ok(kernels::refine(rows, evaluator.get(*passes), out))
            })?);
        }
        // A test that fails on a row is tried again once the others have excluded more rows.
        let mut pending: Vec<(FormulaId, Option<(usize, firesteel_catalog::Error)>)> =
            tests.by_arrow.iter().rev().map(|&test| (test, None)).collect();
        while let Some((test, failure)) = pending.pop() {
            let before = count.unwrap_or(chunk.rows);
            if let Some((_, error)) = failure.filter(|(rows, _)| *rows == before) {
                return Err(error);
            }
            match self.refine(count, chunk, |rows, out| {
                refine_by_arrow(evaluator, test, chunk, rows, out)
            }) {
                Ok(left) => count = Some(left),
                Err(error) => pending.insert(0, (test, Some((before, error)))),
            }
        }
        Ok(count.map_or(Rows::all(chunk.rows), |count| Rows::of(&self.selected[..count])))
    }

    fn select_ranges(&mut self, ranges: &[Range], chunk: &Chunk) -> usize {
        let (mut flags, mut count) = ([0; BLOCK_ROWS], 0);
        for start in (0..chunk.rows).step_by(BLOCK_ROWS) {
            let length = BLOCK_ROWS.min(chunk.rows - start);
            // A search for one value reads the block once, and writes nothing.
            if let [Range { column, low, span: 0 }, ..] = *ranges
                && let Some(packed) = chunk.columns[column].packed()
                && !with_offsets!(packed, |offsets| offsets[start..start + length]
                    .contains(&Offset::truncate(low)))
            {
                continue;
            }
            flags[..length].fill(1);
            flags[length..length.next_multiple_of(8)].fill(0);
            for (range, packed) in ranges
                .iter()
                .filter_map(|range| Some((range, chunk.columns[range.column].packed()?)))
            {
                with_offsets!(packed, |offsets| {
                    kernels::keep_range(
                        &offsets[start..start + length],
                        Offset::truncate(range.low),
                        Offset::truncate(range.span),
                        &mut flags,
                    )
                });
            }
            count += kernels::positions(
                &flags[..length.next_multiple_of(8)],
                start as u16,
                &mut self.selected[count..],
            );
        }
        count
    }

    /// Narrows the first `count` selected rows, or all rows, to those that `keep` copies.
    fn refine(
        &mut self,
        count: Option<usize>,
        chunk: &Chunk,
        mut keep: impl FnMut(Rows, &mut [u16]) -> Result<usize>,
    ) -> Result<usize> {
        self.scratch.resize(self.selected.len(), 0);
        let mut kept = 0;
        for rows in count
            .map_or(Rows::all(chunk.rows), |count| Rows::of(&self.selected[..count]))
            .pieces(VECTOR_ROWS)
        {
            kept += keep(rows, &mut self.scratch[kept..])?;
        }
        std::mem::swap(&mut self.selected, &mut self.scratch);
        Ok(kept)
    }
}

/// A look-up skips most chunks, and this takes a fraction of the time of specialising it.
fn seeks_absent_integer(formulas: &Formulas, test: FormulaId, chunk: &Chunk) -> bool {
    if let Shape::Compare(Operator::Eq, left, right) = formulas[test].shape
        && let (Shape::Column(column), Shape::Constant(sought)) =
            (&formulas[left].shape, &formulas[right].shape)
        && let Values::Integers(packed) = &chunk.columns[*column].values
    {
        from_scalar(sought).is_some_and(|sought| !(packed.min..=packed.max).contains(&sought))
    } else {
        false
    }
}

/// Copies the rows whose bits are set, and gives their number.
fn keep_set(bits: &BooleanBuffer, rows: Rows, out: &mut [u16]) -> usize {
    match rows {
        Rows::Range { start, end } => {
            let own = bits.slice(start, end - start);
            own.set_indices().zip(out).map(|(index, out)| *out = (start + index) as u16).count()
        }
        Rows::List(list) => list.iter().fold(0, |count, &row| {
            out[count] = row;
            count + usize::from(bits.value(row.into()))
        }),
    }
}

fn refine_by_arrow(
    evaluator: &mut Evaluator,
    test: FormulaId,
    chunk: &Chunk,
    rows: Rows,
    out: &mut [u16],
) -> Result<usize> {
    evaluator.start_vector(rows);
    let truth = evaluator.arrow(test, chunk, rows)?;
    let passes = truth.nulls().map_or(truth.as_boolean().values().clone(), |nulls| {
        truth.as_boolean().values() & nulls.inner()
    });
    Ok(passes.set_indices().zip(out).map(|(index, out)| *out = rows.get(index) as u16).count())
}

/// The column, and the integers or codes within its bounds, for which a test holds, if they are
/// all that is not NULL between two ends. With the ends crossed, they are all outside them.
fn as_range(
    specializer: &Specializer,
    id: FormulaId,
    truth: Register,
) -> Option<(usize, i64, i64)> {
    let (formulas, chunk) = (specializer.formulas, specializer.chunk);
    let [column] = formulas[id].columns[..] else { return None };
    let packed = chunk.columns[column].packed().filter(|_| truth.constant().is_none())?;
    if let Instruction::LookUp { table, first, .. } = &specializer.program.instructions[truth.index]
    {
        let entries =
            &table.0[packed.min.abs_diff(*first) as usize..=packed.max.abs_diff(*first) as usize];
        // The run of entries that differ from the first must be the only one.
        let start = entries
            .iter()
            .position(|&entry| entry != entries[0])
            .filter(|_| chunk.columns[column].nulls.is_none())?;
        let end = start + entries[start..].iter().take_while(|&&entry| entry != entries[0]).count();
        let (start, last, is_only) = (
            packed.min + start as i64,
            packed.min + end as i64 - 1,
            entries[end..].iter().all(|&entry| entry == entries[0]),
        );
        return is_only.then_some(match entries[0] {
            0 => (column, start, last),
            _ if last == packed.max => (column, packed.min, start - 1),
            _ => (column, last + 1, start - 1),
        });
    }
    let Shape::Compare(operator, left, right) = formulas[id].shape else { return None };
    let (Shape::Column(_), Shape::Constant(constant), Values::Integers(_)) =
        (&formulas[left].shape, &formulas[right].shape, &chunk.columns[column].values)
    else {
        return None;
    };
    let constant =
        from_scalar(constant).filter(|constant| (packed.min..=packed.max).contains(constant))?;
    let (low, high) = match operator {
        Operator::Eq => (constant, constant),
        Operator::Lt => (packed.min, constant.checked_sub(1)?),
        Operator::LtEq => (packed.min, constant),
        Operator::Gt => (constant.checked_add(1)?, packed.max),
        Operator::GtEq => (constant, packed.max),
        Operator::NotEq => (constant.checked_add(1)?, constant.checked_sub(1)?),
        _ => return None,
    };
    Some((column, low, high))
}
