//! One thread's registers, and the running of programs and Arrow expressions on a vector.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int32Array, UInt32Array,
};
use arrow::compute::take;

use firesteel_catalog::{Error, Result};

use super::dictionary::Dictionary;
use super::formula::{FormulaId, Formulas, Shape, Sieved};
use super::lookup::Lookups;
use super::program::{Instruction, Program, Register};
use super::specialize::Specializer;
use super::{VECTOR_ROWS, kernels};
use crate::encoding::{Chunk, Rows, Values, integers, with_offsets};

struct Vector {
    values: Box<[i64]>,
    /// What it is filled with, so that a constant is not written again for each vector.
    constant: Option<i64>,
}

pub struct Evaluator {
    pub formulas: Arc<Formulas>,
    pub lookups: Lookups,
    /// For each group key that is not an integer, the numbers given to its values.
    pub dictionaries: Vec<Dictionary>,
    registers: Vec<Vector>,
    /// What Arrow has computed for the current vector.
    computed: Vec<(FormulaId, ArrayRef)>,
    rows: usize,
}

impl Evaluator {
    pub fn new(formulas: Arc<Formulas>) -> Self {
        Self {
            formulas,
            lookups: Lookups::default(),
            dictionaries: Vec::new(),
            registers: Vec::new(),
            computed: Vec::new(),
            rows: 0,
        }
    }

    pub fn specializer<'a>(&'a mut self, chunk: &'a Chunk) -> Specializer<'a> {
        Specializer {
            formulas: &self.formulas,
            chunk,
            lookups: &mut self.lookups,
            program: Program::default(),
        }
    }

    pub fn get(&self, register: Register) -> &[i64] {
        &self.registers[register.index].values[..self.rows]
    }

    /// Moves on to other rows, forgetting what was computed for the last.
    pub fn start_vector(&mut self, rows: Rows) {
        self.computed.clear();
        self.rows = rows.len();
    }

    /// Runs the instructions at `steps` on at most [`VECTOR_ROWS`] rows.
    pub fn run(
        &mut self,
        program: &Program,
        steps: &[usize],
        chunk: &Chunk,
        rows: Rows,
    ) -> Result<()> {
        self.start_vector(rows);
        if self.registers.len() < program.instructions.len() {
            self.registers.resize_with(program.instructions.len(), || Vector {
                values: Box::default(),
                constant: None,
            });
        }
        for &step in steps {
            let mut out = std::mem::take(&mut self.registers[step].values);
            let constant = if let Instruction::Constant(value) = program.instructions[step] {
                Some(value)
            } else {
                None
            };
            if out.is_empty() {
                out = vec![0; VECTOR_ROWS].into();
            }
            match constant {
                Some(value) if self.registers[step].constant != constant => out.fill(value),
                Some(_) => {}
                None => {
                    self.execute(&program.instructions[step], chunk, rows, &mut out[..rows.len()])?
                }
            }
            self.registers[step] = Vector { values: out, constant };
        }
        Ok(())
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        chunk: &Chunk,
        rows: Rows,
        out: &mut [i64],
    ) -> Result<()> {
        let input = |register: usize| &self.registers[register].values[..rows.len()];
        let mismatch = || Error::internal("a program does not fit its chunk");
        match *instruction {
            Instruction::Constant(value) => out.fill(value),
            Instruction::Load(column) => {
                let packed = chunk.columns[column].packed().ok_or_else(mismatch)?;
                with_offsets!(packed, |offsets| kernels::load(offsets, packed.min, rows, out));
            }
            Instruction::LoadPresence(column) => {
                kernels::load_bits(
                    chunk.columns[column].nulls.as_ref().ok_or_else(mismatch)?.validity(),
                    rows,
                    out,
                );
            }
            Instruction::Binary(operation, left, right) => {
                kernels::binary(operation, input(left), input(right), out)
            }
            Instruction::Divide { dividend, divisor, is_narrow } => {
                kernels::divide(input(dividend), divisor, is_narrow, out)
            }
            Instruction::Choose { condition, then, otherwise } => {
                kernels::choose(input(condition), input(then), input(otherwise), out)
            }
            Instruction::LookUp { ref table, first, key } => {
                kernels::look_up(&table.0, first, input(key), out)
            }
            Instruction::Evaluate(id) => out.copy_from_slice(
                &integers::from_array(&self.arrow(id, chunk, rows)?).ok_or_else(mismatch)?,
            ),
            Instruction::EvaluatePresence(id) => match self.arrow(id, chunk, rows)?.nulls() {
                Some(nulls) => kernels::load_bits(
                    nulls.validity(),
                    Rows::Range { start: nulls.offset(), end: nulls.offset() + nulls.len() },
                    out,
                ),
                None => out.fill(1),
            },
            Instruction::Intern(id, dictionary) => {
                let values = self.arrow(id, chunk, rows)?;
                out.copy_from_slice(&self.dictionaries[dictionary].intern(values)?);
            }
        }
        Ok(())
    }

    /// A formula's values for the rows of the current vector, as an Arrow array.
    pub fn arrow(&mut self, id: FormulaId, chunk: &Chunk, rows: Rows) -> Result<ArrayRef> {
        if let Some((_, values)) = self.computed.iter().find(|(known, _)| *known == id) {
            return Ok(values.clone());
        }
        let formulas = self.formulas.clone();
        let decode = |&column: &usize| {
            chunk.columns[column].decode(rows, formulas.schema.field(column).data_type())
        };
        let values = match &formulas[id].shape {
            Shape::Column(column) => decode(column)?,
            &Shape::Length(column) if let Values::Text(text) = &chunk.columns[column].values => {
                Arc::new(Int32Array::new(
                    text.characters(rows).into_iter().map(|count| count as i32).collect(),
                    chunk.columns[column].nulls_at(rows),
                ))
            }
            _ if let Some(Sieved { column, sieve, otherwise }) = &formulas[id].sieved
                && let Values::Text(text) = &chunk.columns[*column].values =>
            {
                let passed = text.sift(rows, sieve);
                let mut truth = BooleanBufferBuilder::new(rows.len());
                truth.append_n(rows.len(), *otherwise);
                if !passed.is_empty() {
                    let own: Vec<u16> =
                        passed.iter().map(|&index| rows.get(index) as u16).collect();
                    let answers = formulas.evaluate(
                        id,
                        vec![text.decode(Rows::of(&own), None)?],
                        own.len(),
                    )?;
                    passed
                        .into_iter()
                        .zip(answers.as_boolean().values())
                        .for_each(|(index, holds)| truth.set_bit(index, holds));
                }
                Arc::new(BooleanArray::new(truth.finish(), chunk.columns[*column].nulls_at(rows)))
            }
            _ => match (self.lookups.get(&formulas, id, chunk), &formulas[id].columns[..]) {
                (Some(lookup), &[column]) if let Some(packed) = chunk.columns[column].packed() => {
                    let entry = |key: i64| key.abs_diff(lookup.first) as u32;
                    let mut entries = match formulas[id].granule {
                        1 => packed.map(rows, entry),
                        granule => packed.map(rows, |key| entry(key / granule)),
                    };
                    for (entry, is_present) in entries
                        .iter_mut()
                        .zip(chunk.columns[column].nulls_at(rows).iter().flatten())
                    {
                        *entry = if is_present { *entry } else { lookup.results.len() as u32 - 1 };
                    }
                    take(&lookup.results, &UInt32Array::from(entries), None)?
                }
                (_, columns) => formulas.evaluate(
                    id,
                    columns.iter().map(decode).collect::<Result<_>>()?,
                    rows.len(),
                )?,
            },
        };
        self.computed.push((id, values.clone()));
        Ok(values)
    }
}
