//! The final step of an aggregation.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use firesteel_catalog::Result;

use super::{Work, number_groups};
use crate::error::FromDataFusion;
use crate::exec::fused::groups_accumulator;

/// Does the work of this final step.
pub struct MergeGroups(pub AggregateExec);

impl Work for MergeGroups {
    const NAME: &str = "MergeGroupsExec";

    fn keys(&self) -> Vec<PhysicalExprRef> {
        self.0.group_expr().input_exprs()
    }

    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn run(&self, bucket: RecordBatch) -> Result<RecordBatch> {
        let (keys, mut states) = bucket.columns().split_at(self.0.group_expr().expr().len());
        let (groups, mut outputs) = number_groups(keys)?;
        for function in self.0.aggr_expr() {
            let own;
            (own, states) = states.split_at(function.state_fields().sql()?.len());
            let mut accumulator = groups_accumulator(function, true)?;
            accumulator.merge_batch(own, &groups, outputs[0].len()).sql()?;
            outputs.push(accumulator.evaluate(EmitTo::All).sql()?);
        }
        Ok(RecordBatch::try_new(self.schema(), outputs)?)
    }
}
