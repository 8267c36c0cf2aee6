//! Stands one small integer in for all the group keys that come from one side of a join.
//!
//! The keys are numbered once for each row of that side, before the join. Only the number is then
//! copied to each joined row, hashed and compared, and the keys return once the groups are final.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::{GroupOrdering, GroupOrderingFull};

use firesteel_catalog::{Error, Result, error};

use itertools::Itertools;
use parking_lot::Mutex;

use super::expression::evaluate_all;
use super::operator::{Operator, Run};
use super::{Executor, Layout, Plan};
use crate::encoding::logical_size;
use crate::error::FromDataFusion;

enum Known {
    /// One key has not repeated so far, so it determines the others, and they need not be compared.
    Unique {
        key: usize,
        seen: Box<dyn GroupValues>,
        batches: Vec<RecordBatch>,
        bytes: usize,
    },
    Growing(Box<dyn GroupValues>),
    /// Each key's values, in the order of their numbers.
    Complete(Vec<ArrayRef>),
}

pub struct KeyNumbers {
    schema: SchemaRef,
    known: Mutex<Known>,
    memory: MemoryReservation,
}

impl KeyNumbers {
    /// `unique` is a key that is likely to differ in every row.
    pub fn new(schema: SchemaRef, unique: Option<usize>, executor: &Executor) -> Result<Self> {
        let table = |keys| new_group_values(keys, &GroupOrdering::None).sql();
        let known = match unique {
            Some(key) => Known::Unique {
                key,
                seen: table(schema.project(&[key])?.into())?,
                batches: Vec::new(),
                bytes: 0,
            },
            None => Known::Growing(table(schema.clone())?),
        };
        executor.allowance.note_lavish_plan();
        let memory = executor.allowance.reservation(NumberKeysExec::NAME);
        Ok(Self { schema, known: Mutex::new(known), memory })
    }

    fn number(&self, keys: Vec<ArrayRef>) -> Result<ArrayRef> {
        let (known, mut numbers) = (&mut *self.known.lock(), Vec::new());
        if let Known::Unique { key, seen, batches, bytes } = known {
            let before = seen.len();
            seen.intern(&keys[*key..=*key], &mut numbers).sql()?;
            if seen.len() == before + numbers.len() {
                let batch = RecordBatch::try_new(self.schema.clone(), keys)?;
                *bytes += logical_size(&batch);
                self.memory.try_resize(seen.size() + *bytes).sql()?;
                batches.push(batch);
                return narrowed(before..seen.len());
            }
            *known = Known::Growing(self.table_of(batches)?);
        }
        let Known::Growing(known) = known else {
            return Err(Error::internal("keys were numbered after they were recalled"));
        };
        known.intern(&keys, &mut numbers).sql()?;
        self.memory.try_resize(known.size()).sql()?;
        narrowed(numbers.into_iter())
    }

    /// A table in which the rows of `batches`, which all differ, have their places as numbers.
    fn table_of(&self, batches: &[RecordBatch]) -> Result<Box<dyn GroupValues>> {
        // Only a table for ordered input numbers its keys strictly as they come.
        let ordering = GroupOrdering::Full(GroupOrderingFull::new());
        let mut table = new_group_values(self.schema.clone(), &ordering).sql()?;
        batches.iter().try_for_each(|own| table.intern(own.columns(), &mut Vec::new())).sql()?;
        Ok(table)
    }

    fn values(&self, key: usize) -> Result<ArrayRef> {
        let mut known = self.known.lock();
        let all = match &mut *known {
            Known::Unique { batches, .. } => {
                concat_batches(&self.schema, &*batches)?.into_parts().1
            }
            Known::Growing(growing) => growing.emit(EmitTo::All).sql()?,
            Known::Complete(all) => return Ok(all[key].clone()),
        };
        *known = Known::Complete(all.clone());
        Ok(all[key].clone())
    }
}

fn narrowed(numbers: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    let numbers: Result<Vec<_>, _> = numbers.map(i32::try_from).collect();
    let numbers =
        numbers.map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "there are too many groups"))?;
    Ok(Arc::new(Int32Array::from(numbers)))
}

/// Adds a column with the number of each row's keys. It must end before any key is recalled.
#[derive(Clone)]
pub struct NumberKeysExec {
    pub keys: Vec<PhysicalExprRef>,
    pub column: String,
    pub numbers: Arc<KeyNumbers>,
}

impl Operator for NumberKeysExec {
    const NAME: &str = "NumberKeysExec";

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        let added = Arc::new(Field::new(&self.column, DataType::Int32, false));
        Ok(Schema::new(inputs[0].schema().fields().iter().cloned().chain([added]).collect_vec()))
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}=[{}]", self.column, self.keys.iter().format(", "))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Self { keys, numbers, .. }, schema) = (self.clone(), run.schema.clone());
        run.map_batches(context, move |batch| {
            let added = numbers.number(evaluate_all(&keys, &batch)?)?;
            Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[added]].concat())?)
        })
    }
}

#[derive(Clone)]
pub struct RecallKeysExec {
    /// For each output, a column of the input, and which key of which numbers it stands for, if
    /// any.
    pub outputs: Vec<(usize, Option<NumberedKey>)>,
    pub schema: SchemaRef,
}

pub type NumberedKey = (Arc<KeyNumbers>, usize);

impl Operator for RecallKeysExec {
    const NAME: &str = "RecallKeysExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn layout(&self, inputs: &[Plan]) -> Layout {
        let place = |column| self.outputs.iter().position(|own| own.0 == column && own.1.is_none());
        Layout::of(&inputs[0]).projected(place)
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let recalled =
            self.outputs.iter().zip(self.schema.fields()).filter(|(own, _)| own.1.is_some());
        write!(f, "keys=[{}]", recalled.map(|(_, field)| field.name()).format(", "))
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { outputs, schema } = self.clone();
        run.map_batches(context, move |batch| {
            let output = |(column, key): &(usize, Option<NumberedKey>)| match key {
                Some((numbers, key)) => {
                    Ok(take(&numbers.values(*key)?, batch.column(*column), None)?)
                }
                None => Ok(batch.column(*column).clone()),
            };
            let columns = outputs.iter().map(output).collect::<Result<_>>()?;
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        })
    }
}
