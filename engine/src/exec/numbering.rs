//! Adds a column of partition numbers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaBuilder, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;
use futures::StreamExt;

use super::operator::{Operator, Run};
use super::{Layout, Plan};
use crate::error::{DataFusionResult, FromDataFusion};

#[derive(Clone)]
pub enum Numbers {
    /// The partition that each row is in.
    Own,
    /// The partition that each row is dealt to. All inputs share one count, so the results differ
    /// in size by one row at most.
    Dealt { partitions: usize, dealt: Arc<AtomicUsize> },
}

#[derive(Clone)]
pub struct NumberingExec {
    pub column: String,
    pub numbers: Numbers,
}

pub fn numbered_schema(input: &Plan, column: &str) -> Schema {
    let mut schema = SchemaBuilder::from(input.schema().fields());
    schema.push(Field::new(column, DataType::Int32, false));
    schema.finish()
}

pub fn numbered(
    batch: RecordBatch,
    numbers: Int32Array,
    schema: &SchemaRef,
) -> DataFusionResult<RecordBatch> {
    let (_, mut columns, _) = batch.into_parts();
    columns.push(Arc::new(numbers));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

impl Operator for NumberingExec {
    const NAME: &str = "NumberingExec";

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        Ok(numbered_schema(&inputs[0], &self.column))
    }

    fn layout(&self, inputs: &[Plan]) -> Layout {
        Layout::of(&inputs[0])
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.numbers {
            Numbers::Own => f.write_str("numbers=spark_partition_id()"),
            Numbers::Dealt { partitions, .. } => write!(f, "numbers=round robin over {partitions}"),
        }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (numbers, partition, schema) =
            (self.numbers.clone(), run.partition, run.schema.clone());
        Ok(run.output(run.inputs[0].execute(partition, context).sql()?.map(move |batch| {
            let batch = batch?;
            let rows = batch.num_rows();
            let numbers = match &numbers {
                Numbers::Own => Int32Array::from_value(partition as i32, rows),
                Numbers::Dealt { partitions, dealt } => {
                    let first = dealt.fetch_add(rows, Ordering::Relaxed) % partitions;
                    Int32Array::from_iter_values(
                        (first as i32..*partitions as i32)
                            .chain((0..*partitions as i32).cycle())
                            .take(rows)
                            .collect::<Vec<_>>(),
                    )
                }
            };
            numbered(batch, numbers, &schema)
        })))
    }
}
