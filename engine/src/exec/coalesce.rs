//! Merges neighbouring partitions without a shuffle. Each input still runs as its own task, so
//! the work below stays parallel.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use firesteel_catalog::Result;
use futures::StreamExt;

use super::Plan;
use super::operator::{Operator, Run};
use crate::error::FromDataFusion;

#[derive(Clone)]
pub struct CoalesceExec {
    /// Fewer than the input has.
    pub partitions: usize,
}

impl Operator for CoalesceExec {
    const NAME: &str = "CoalesceExec";

    fn partitions(&self, _: &[Plan]) -> usize {
        self.partitions
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("shuffle=none")
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let available = run.inputs[0].output_partitioning().partition_count();
        let own = available * run.partition / self.partitions
            ..available * (run.partition + 1) / self.partitions;
        let mut merged = RecordBatchReceiverStream::builder(run.schema.clone(), own.len().max(1));
        for partition in own {
            let (mut batches, sender) =
                (run.inputs[0].execute(partition, context.clone()).sql()?, merged.tx());
            merged.spawn(async move {
                while let Some(batch) = batches.next().await
                    && sender.send(batch).await.is_ok()
                {}
                Ok(())
            });
        }
        Ok(run.output(merged.build()))
    }
}
