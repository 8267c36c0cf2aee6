//! A straight-line program over vectors of 64-bit integers, made for one chunk.
//!
//! Each register knows the bounds of its values. Whatever the bounds decide is folded away as the
//! program is built, and an operation that could overflow is refused. Truth values, and whether a
//! value is present, are registers of ones and zeros.

use std::sync::Arc;

use super::formula::FormulaId;
use super::kernels::Binary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    pub index: usize,
    pub low: i64,
    pub high: i64,
}

impl Register {
    pub fn constant(self) -> Option<i64> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn magnitude(self) -> u64 {
        self.low.unsigned_abs().max(self.high.unsigned_abs())
    }
}

/// A SQL value. Where it is NULL, `value` still holds something within its bounds.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub value: Register,
    pub is_present: Register,
}

#[derive(Clone, Debug)]
pub struct Table(pub Arc<[i64]>);

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    Constant(i64),
    /// A column's integers or codes.
    Load(usize),
    LoadPresence(usize),
    Binary(Binary, usize, usize),
    Divide {
        dividend: usize,
        divisor: i64,
        is_narrow: bool,
    },
    Choose {
        condition: usize,
        then: usize,
        otherwise: usize,
    },
    LookUp {
        table: Table,
        first: i64,
        key: usize,
    },
    /// The integers that Arrow computes for a formula.
    Evaluate(FormulaId),
    EvaluatePresence(FormulaId),
    /// The numbers that one of the group keys' dictionaries gives to a formula's values.
    Intern(FormulaId, usize),
}

#[derive(Default)]
pub struct Program {
    /// Instruction `n` writes register `n`.
    pub instructions: Vec<Instruction>,
}

impl Program {
    pub fn emit(&mut self, instruction: Instruction, low: i64, high: i64) -> Register {
        // What Arrow evaluates may raise an error, and so is never folded away.
        let is_pure = !matches!(
            instruction,
            Instruction::Evaluate(_) | Instruction::EvaluatePresence(_) | Instruction::Intern(..)
        );
        let instruction =
            if low == high && is_pure { Instruction::Constant(low) } else { instruction };
        let index =
            self.instructions.iter().position(|known| *known == instruction).unwrap_or_else(|| {
                self.instructions.push(instruction);
                self.instructions.len() - 1
            });
        Register { index, low, high }
    }

    pub fn constant(&mut self, value: i64) -> Register {
        self.emit(Instruction::Constant(value), value, value)
    }

    pub fn present(&mut self, value: Register) -> Operand {
        Operand { value, is_present: self.constant(1) }
    }

    fn binary(
        &mut self,
        operation: Binary,
        left: Register,
        right: Register,
        low: i64,
        high: i64,
    ) -> Register {
        self.emit(Instruction::Binary(operation, left.index, right.index), low, high)
    }

    pub fn add(&mut self, left: Register, right: Register) -> Option<Register> {
        Some(self.binary(
            Binary::Add,
            left,
            right,
            left.low.checked_add(right.low)?,
            left.high.checked_add(right.high)?,
        ))
    }

    pub fn subtract(&mut self, left: Register, right: Register) -> Option<Register> {
        Some(self.binary(
            Binary::Subtract,
            left,
            right,
            left.low.checked_sub(right.high)?,
            left.high.checked_sub(right.low)?,
        ))
    }

    pub fn multiply(&mut self, left: Register, right: Register) -> Option<Register> {
        if right.constant() == Some(1) {
            return Some(left);
        }
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for (a, b) in [
            (left.low, right.low),
            (left.low, right.high),
            (left.high, right.low),
            (left.high, right.high),
        ] {
            (low, high) = (low.min(a.checked_mul(b)?), high.max(a.checked_mul(b)?));
        }
        let is_narrow = left.magnitude().max(right.magnitude()) <= i32::MAX as u64;
        Some(self.binary(
            if is_narrow { Binary::MultiplyNarrow } else { Binary::Multiply },
            left,
            right,
            low,
            high,
        ))
    }

    /// Only by a constant above one.
    pub fn divide(&mut self, dividend: Register, divisor: Register) -> Option<Register> {
        let divisor = divisor.constant().filter(|&divisor| divisor > 1)?;
        let is_narrow = dividend.low >= 0 && dividend.high.max(divisor) <= u32::MAX.into();
        let instruction = Instruction::Divide { dividend: dividend.index, divisor, is_narrow };
        Some(self.emit(instruction, dividend.low / divisor, dividend.high / divisor))
    }

    pub fn remainder(&mut self, dividend: Register, divisor: Register) -> Option<Register> {
        let quotient = self.divide(dividend, divisor)?;
        let multiple = self.multiply(quotient, divisor)?;
        let largest = divisor.low - 1;
        Some(self.binary(
            Binary::Subtract,
            dividend,
            multiple,
            dividend.low.clamp(-largest, 0),
            dividend.high.clamp(0, largest),
        ))
    }

    pub fn equal(&mut self, left: Register, right: Register) -> Register {
        let always = left.constant().is_some() && left.constant() == right.constant();
        let ever = left.low <= right.high && right.low <= left.high;
        self.binary(Binary::Equal, left, right, always.into(), ever.into())
    }

    pub fn less(&mut self, left: Register, right: Register) -> Register {
        self.binary(
            Binary::Less,
            left,
            right,
            (left.high < right.low).into(),
            (left.low < right.high).into(),
        )
    }

    pub fn and(&mut self, left: Register, right: Register) -> Register {
        match (left.low, right.low) {
            (1, _) => right,
            (_, 1) => left,
            _ => self.binary(Binary::And, left, right, 0, left.high & right.high),
        }
    }

    pub fn or(&mut self, left: Register, right: Register) -> Register {
        match (left.high, right.high) {
            (0, _) => right,
            (_, 0) => left,
            _ => self.binary(Binary::Or, left, right, left.low | right.low, 1),
        }
    }

    pub fn not(&mut self, flag: Register) -> Register {
        let zero = self.constant(0);
        self.equal(flag, zero)
    }

    /// Whether a truth value is true, rather than false or NULL.
    pub fn is_true(&mut self, truth: Operand) -> Register {
        self.and(truth.value, truth.is_present)
    }

    pub fn choose(&mut self, condition: Register, then: Register, otherwise: Register) -> Register {
        match condition.constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None => {
                let instruction = Instruction::Choose {
                    condition: condition.index,
                    then: then.index,
                    otherwise: otherwise.index,
                };
                self.emit(instruction, then.low.min(otherwise.low), then.high.max(otherwise.high))
            }
        }
    }

    /// The value where it is present, and `fallback` where it is NULL.
    pub fn or_else(&mut self, operand: Operand, fallback: i64) -> Register {
        if operand.is_present.low == 1 {
            return operand.value;
        }
        let fallback = self.constant(fallback);
        self.choose(operand.is_present, operand.value, fallback)
    }

    /// The positions of the instructions that `outputs` need, in order.
    pub fn needed_for(&self, outputs: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut is_needed = vec![false; self.instructions.len()];
        outputs.into_iter().for_each(|output| is_needed[output] = true);
        for (position, instruction) in self.instructions.iter().enumerate().rev() {
            let inputs = match *instruction {
                _ if !is_needed[position] => [None; 3],
                Instruction::Binary(_, left, right) => [Some(left), Some(right), None],
                Instruction::Divide { dividend: input, .. }
                | Instruction::LookUp { key: input, .. } => [Some(input), None, None],
                Instruction::Choose { condition, then, otherwise } => {
                    [condition, then, otherwise].map(Some)
                }
                _ => [None; 3],
            };
            inputs.into_iter().flatten().for_each(|input| is_needed[input] = true);
        }
        (0..is_needed.len()).filter(|&position| is_needed[position]).collect()
    }
}
