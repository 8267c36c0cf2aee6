//! Formulas to a program, for the encodings and bounds of one chunk.

use std::cmp::Ordering;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::formula::{FormulaId, Formulas, Shape};
use super::kernels;
use super::lookup::{Lookup, Lookups};
use super::program::{Instruction, Operand, Program, Register, Table};
use crate::encoding::integers::{from_scalar, type_bounds};
use crate::encoding::{Chunk, Values};
use crate::postgres::function::arithmetic::Arithmetic;

/// Past this, registers no longer fit the processor's caches, and Arrow does as well.
const MAX_INSTRUCTIONS: usize = 200;

pub struct Specializer<'a> {
    pub formulas: &'a Formulas,
    pub chunk: &'a Chunk,
    pub lookups: &'a mut Lookups,
    pub program: Program,
}

impl Specializer<'_> {
    /// Compiles a formula so that it cannot fail on any row of the chunk, if that can be done.
    pub fn operand(&mut self, id: FormulaId) -> Option<Operand> {
        let (least, greatest) = type_bounds(&self.formulas[id].data_type)?;
        let mark = self.program.instructions.len();
        let fits = |found: &Operand| {
            least <= found.value.low.into() && greatest >= found.value.high.into()
        };
        // Several tests of one narrow column cost more than one look-up.
        let prefers_table = matches!(
            self.formulas[id].shape,
            Shape::InList { .. } | Shape::Case { .. } | Shape::Logical { .. }
        );
        if prefers_table && let Some(tabulated) = self.tabulated(id) {
            return Some(tabulated);
        }
        let found = if mark < MAX_INSTRUCTIONS { self.computed(id).filter(fits) } else { None };
        found.or_else(|| {
            self.program.instructions.truncate(mark);
            self.tabulated(id).or_else(|| self.sieved(id))
        })
    }

    fn sieved(&mut self, id: FormulaId) -> Option<Operand> {
        let column = self.formulas[id].sieved.as_ref()?.column;
        // On its own, such a test gains nothing here. But it cannot fail, so what is around it compiles.
        let (Values::Text(_) | Values::Plain(_)) = self.chunk.columns[column].values else {
            return None;
        };
        let value = self.program.emit(Instruction::Evaluate(id), 0, 1);
        Some(Operand { value, is_present: self.column_presence(column) })
    }

    /// As [`Self::operand`], but has Arrow evaluate what cannot be compiled. The formula's type
    /// must fit 64 bits.
    pub fn operand_or_arrow(&mut self, id: FormulaId) -> Operand {
        self.operand(id).unwrap_or_else(|| {
            let (low, high) = type_bounds(&self.formulas[id].data_type).unwrap_or_default();
            let value = self.program.emit(Instruction::Evaluate(id), low as i64, high as i64);
            Operand {
                value,
                is_present: self.program.emit(Instruction::EvaluatePresence(id), 0, 1),
            }
        })
    }

    /// Whether a formula of any type is not NULL, if that is known without Arrow.
    pub fn presence(&mut self, id: FormulaId) -> Option<Register> {
        match self.formulas[id].shape {
            Shape::Column(column) => Some(self.column_presence(column)),
            _ => self.operand(id).map(|found| found.is_present),
        }
    }

    fn column_presence(&mut self, column: usize) -> Register {
        let nulls = self.chunk.columns[column].null_count();
        self.program.emit(
            Instruction::LoadPresence(column),
            (nulls == 0).into(),
            (nulls < self.chunk.rows).into(),
        )
    }

    fn load(&mut self, column: usize) -> Option<Operand> {
        let packed = self.chunk.columns[column].packed()?;
        let value = self.program.emit(Instruction::Load(column), packed.min, packed.max);
        Some(Operand { value, is_present: self.column_presence(column) })
    }

    fn computed(&mut self, id: FormulaId) -> Option<Operand> {
        match &self.formulas[id].shape {
            &Shape::Column(column) => self
                .load(column)
                .filter(|_| matches!(self.chunk.columns[column].values, Values::Integers(_))),
            Shape::Constant(constant) if constant.is_null() => Some(self.null()),
            Shape::Constant(constant) => {
                let value = self.program.constant(from_scalar(constant)?);
                Some(self.program.present(value))
            }
            &Shape::Arithmetic(operator, left, right) => {
                let apply = match operator {
                    Arithmetic::Add => Program::add,
                    Arithmetic::Subtract => Program::subtract,
                    Arithmetic::Multiply => Program::multiply,
                    Arithmetic::Divide => Program::divide,
                    Arithmetic::Modulo => Program::remainder,
                };
                let (left, right) = (self.operand(left)?, self.operand(right)?);
                let value = apply(&mut self.program, left.value, right.value)?;
                Some(Operand {
                    value,
                    is_present: self.program.and(left.is_present, right.is_present),
                })
            }
            &Shape::Scale(operand, factor) => {
                let (operand, factor) = (self.operand(operand)?, self.program.constant(factor));
                Some(Operand { value: self.program.multiply(operand.value, factor)?, ..operand })
            }
            &Shape::Compare(operator, left, right) => {
                self.decided_by_bounds(operator, left, right).or_else(|| {
                    let (left, right) = (self.operand(left)?, self.operand(right)?);
                    self.compare(operator, left, right)
                })
            }
            Shape::Logical { is_and, terms } => {
                let terms: Vec<Operand> =
                    terms.iter().map(|&term| self.operand(term)).collect::<Option<_>>()?;
                terms.into_iter().reduce(|left, right| self.connect(*is_and, left, right))
            }
            &Shape::Not(operand) => {
                self.operand(operand).map(|operand| self.negated_if(true, operand))
            }
            &Shape::IsNull { operand, negated } => {
                let is_present = self.presence(operand)?;
                let is_present = self.program.present(is_present);
                Some(self.negated_if(!negated, is_present))
            }
            Shape::InList { operand, items, negated } => {
                let operand = self.operand(*operand)?;
                let test = |&item| {
                    self.operand(item).and_then(|item| self.compare(Operator::Eq, operand, item))
                };
                let tests: Vec<Operand> = items.iter().map(test).collect::<Option<_>>()?;
                let found =
                    tests.into_iter().reduce(|left, right| self.connect(false, left, right))?;
                Some(self.negated_if(*negated, found))
            }
            Shape::Case { branches, otherwise } => {
                let otherwise = if let Some(otherwise) = *otherwise {
                    self.operand(otherwise)?
                } else {
                    self.null()
                };
                branches.iter().try_rfold(otherwise, |rest, &(when, then)| {
                    let (when, then) = (self.operand(when)?, self.operand(then)?);
                    let when = self.program.is_true(when);
                    let value = self.program.choose(when, then.value, rest.value);
                    Some(Operand {
                        value,
                        is_present: self.program.choose(when, then.is_present, rest.is_present),
                    })
                })
            }
            &Shape::Length(column) => {
                let Values::Text(_) = self.chunk.columns[column].values else { return None };
                let value = self.program.emit(Instruction::Evaluate(id), 0, i32::MAX.into());
                Some(Operand { value, is_present: self.column_presence(column) })
            }
            Shape::Opaque => None,
        }
    }

    fn null(&mut self) -> Operand {
        let zero = self.program.constant(0);
        Operand { value: zero, is_present: zero }
    }

    fn negated_if(&mut self, is_negated: bool, truth: Operand) -> Operand {
        if is_negated { Operand { value: self.program.not(truth.value), ..truth } } else { truth }
    }

    fn compare(&mut self, operator: Operator, left: Operand, right: Operand) -> Option<Operand> {
        let program = &mut self.program;
        let is_present = program.and(left.is_present, right.is_present);
        let value = match operator {
            Operator::Eq | Operator::NotEq => program.equal(left.value, right.value),
            Operator::Lt | Operator::GtEq => program.less(left.value, right.value),
            Operator::Gt | Operator::LtEq => program.less(right.value, left.value),
            Operator::IsNotDistinctFrom | Operator::IsDistinctFrom => {
                let (a, b) = (program.or_else(left, 0), program.or_else(right, 0));
                let (same_values, same_presence) =
                    (program.equal(a, b), program.equal(left.is_present, right.is_present));
                let is_same = program.and(same_values, same_presence);
                let is_same = program.present(is_same);
                return Some(self.negated_if(operator == Operator::IsDistinctFrom, is_same));
            }
            _ => return None,
        };
        Some(self.negated_if(
            matches!(operator, Operator::NotEq | Operator::GtEq | Operator::LtEq),
            Operand { value, is_present },
        ))
    }

    /// AND or OR. One deciding term is enough, even beside a NULL.
    fn connect(&mut self, is_and: bool, left: Operand, right: Operand) -> Operand {
        let both_present = self.program.and(left.is_present, right.is_present);
        if both_present.low == 1 {
            let join = if is_and { Program::and } else { Program::or };
            return Operand {
                value: join(&mut self.program, left.value, right.value),
                is_present: both_present,
            };
        }
        let [left, right] = [left, right].map(|term| {
            let deciding = self.negated_if(is_and, term);
            self.program.is_true(deciding)
        });
        let is_decided = self.program.or(left, right);
        let is_present = self.program.or(is_decided, both_present);
        self.negated_if(is_and, Operand { value: is_decided, is_present })
    }

    /// Compares text or floats with a constant, if the chunk's bounds give every row one answer.
    fn decided_by_bounds(
        &mut self,
        operator: Operator,
        left: FormulaId,
        right: FormulaId,
    ) -> Option<Operand> {
        let (&Shape::Column(column), Shape::Constant(constant)) =
            (&self.formulas[left].shape, &self.formulas[right].shape)
        else {
            return None;
        };
        let (least, greatest) = self.chunk.columns[column].bounds.as_deref()?;
        let constant = match *constant {
            ScalarValue::Float32(value) => &ScalarValue::from(value? + 0.0),
            ScalarValue::Float64(value) => &ScalarValue::from(value? + 0.0),
            _ => Some(constant).filter(|constant| !constant.is_null())?,
        };
        let order = least
            .partial_cmp(constant)
            .filter(|&order| Some(order) == greatest.partial_cmp(constant))?;
        let holds = ordering_test(operator)?(order);
        Some(Operand {
            value: self.program.constant(holds.into()),
            is_present: self.column_presence(column),
        })
    }

    fn tabulated(&mut self, id: FormulaId) -> Option<Operand> {
        let lookup = self.lookups.get(self.formulas, id, self.chunk)?;
        let (values, presence) = lookup.integers()?;
        Some(Operand {
            value: self.look_up(id, &lookup, values)?,
            is_present: self.look_up(id, &lookup, presence)?,
        })
    }

    /// Reads one of the tables of `lookup`, which belongs to the formula `id`.
    pub fn look_up(&mut self, id: FormulaId, lookup: &Lookup, table: &Table) -> Option<Register> {
        let mut input = self.load(*self.formulas[id].columns.first()?)?;
        let granule = self.program.constant(self.formulas[id].granule);
        input.value = self.program.divide(input.value, granule).unwrap_or(input.value);
        let entry = |key: i64| key.abs_diff(lookup.first) as usize;
        let (mut low, mut high) =
            kernels::bounds(&table.0[entry(input.value.low)..=entry(input.value.high)]);
        if input.is_present.low == 0 {
            let for_null = table.0[entry(lookup.null_key())];
            (low, high) = (low.min(for_null), high.max(for_null));
        }
        let key = self.program.or_else(input, lookup.null_key()).index;
        Some(self.program.emit(
            Instruction::LookUp { table: table.clone(), first: lookup.first, key },
            low,
            high,
        ))
    }
}

fn ordering_test(operator: Operator) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        Operator::Eq => Ordering::is_eq,
        Operator::NotEq => Ordering::is_ne,
        Operator::Lt => Ordering::is_lt,
        Operator::LtEq => Ordering::is_le,
        Operator::Gt => Ordering::is_gt,
        Operator::GtEq => Ordering::is_ge,
        _ => return None,
    })
}
