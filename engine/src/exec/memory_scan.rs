//! Reads batches that are in memory already.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use firesteel_catalog::Result;

use super::Plan;
use super::operator::{Operator, Run};
use super::source::source_stream;

/// A table is split between threads only if each gets at least this many rows. A smaller one
/// keeps the order in which its rows were inserted.
const MIN_PARTITION_ROWS: usize = 1 << 16;

#[derive(Clone)]
pub struct MemoryScanExec {
    name: String,
    schema: SchemaRef,
    batches: Arc<[RecordBatch]>,
    partitions: usize,
}

impl MemoryScanExec {
    pub fn new(name: &str, schema: SchemaRef, batches: Vec<RecordBatch>, threads: usize) -> Self {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let partitions = (rows / MIN_PARTITION_ROWS).min(threads).min(batches.len()).max(1);
        Self { name: name.to_owned(), schema, batches: batches.into(), partitions }
    }
}

impl Operator for MemoryScanExec {
    const NAME: &str = "MemoryScanExec";

    fn schema(&self, _: &[Plan]) -> Result<Schema> {
        Ok(self.schema.as_ref().clone())
    }

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}", self.name)
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.batches.clone();
        let mut own = batches.len() * run.partition / self.partitions
            ..batches.len() * (run.partition + 1) / self.partitions;
        let step = move || Ok(own.next().map(|index| batches[index].clone()).into());
        Ok(run.give(source_stream(run.workspace(context)?, step)))
    }
}
