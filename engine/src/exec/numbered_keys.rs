//! Stands one small integer in for all the group keys that come from one side of a join.
//!
//! The keys are numbered once for each row of that side, before the join. Only the number is then
//! copied to each joined row, hashed and compared, and the keys return once the groups are final.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::metrics::MetricBuilder;
use firesteel_catalog::{Error, Result, error};
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::Mutex;

use super::expression::evaluate_all;
use super::operator::{Operator, Run};
use super::{Executor, Layout, Plan};
use crate::error::{FromDataFusion, IntoDataFusion};

enum Known {
    Growing(Box<dyn GroupValues>),
    /// Each key's values, in the order of their numbers.
    Complete(Vec<ArrayRef>),
}

pub struct KeyNumbers {
    known: Mutex<Known>,
    memory: MemoryReservation,
}

impl KeyNumbers {
    pub fn new(keys: SchemaRef, executor: &Executor) -> Result<Self> {
        let known = Known::Growing(new_group_values(keys, &GroupOrdering::None).sql()?);
        let memory = MemoryConsumer::new(NumberKeysExec::NAME).register(&executor.resources.pool);
        Ok(Self { known: Mutex::new(known), memory })
    }

    fn number(&self, keys: &[ArrayRef]) -> Result<ArrayRef> {
        let Known::Growing(known) = &mut *self.known.lock() else {
            return Err(Error::internal("keys were numbered after they were recalled"));
        };
        let mut numbers = Vec::new();
        known.intern(keys, &mut numbers).sql()?;
        self.memory.try_resize(known.size()).sql()?;
        i32::try_from(known.len())
            .map_err(|_| error!(PROGRAM_LIMIT_EXCEEDED, "there are too many groups"))?;
        Ok(Arc::new(Int32Array::from_iter_values(numbers.into_iter().map(|own| own as i32))))
    }

    fn values(&self, key: usize) -> Result<ArrayRef> {
        let mut known = self.known.lock();
        let all = match &mut *known {
            Known::Growing(growing) => growing.emit(EmitTo::All).sql()?,
            Known::Complete(all) => return Ok(all[key].clone()),
        };
        *known = Known::Complete(all.clone());
        Ok(all[key].clone())
    }
}

/// Gives the columns that `convert` makes of each batch of the one input.
fn convert_batches(
    run: Run,
    context: Arc<TaskContext>,
    convert: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + 'static,
) -> Result<SendableRecordBatchStream> {
    let time = MetricBuilder::new(run.metrics).elapsed_compute(run.partition);
    let (input, schema) =
        (run.inputs[0].execute(run.partition, context).sql()?, run.schema.clone());
    Ok(run.output(input.map(move |batch| {
        let (batch, _timer) = (batch?, time.timer());
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        Ok(RecordBatch::try_new(schema.clone(), convert(&batch).into_datafusion()?)?)
    })))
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
        let Self { keys, numbers, .. } = self.clone();
        convert_batches(run, context, move |batch| {
            Ok([batch.columns(), &[numbers.number(&evaluate_all(&keys, batch)?)?]].concat())
        })
    }
}

#[derive(Clone)]
pub struct RecallKeysExec {
    /// For each output, a column of the input, and which key of which numbers it stands for, if any.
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
        let outputs = self.outputs.clone();
        convert_batches(run, context, move |batch| {
            let output = |(column, key): &(usize, Option<NumberedKey>)| match key {
                Some((numbers, key)) => {
                    Ok(take(&numbers.values(*key)?, batch.column(*column), None)?)
                }
                None => Ok(batch.column(*column).clone()),
            };
            outputs.iter().map(output).collect()
        })
    }
}
