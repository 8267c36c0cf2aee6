//! Moving rows between partitions.

use std::sync::Arc;

use datafusion::common::{DFSchema, ScalarValue, SplitPoint};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Partitioning, PhysicalExprRef, PhysicalSortExpr, RangePartitioning,
};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use firesteel_catalog::Result;

use crate::error::FromDataFusion;
use crate::exec::Plan;
use crate::exec::coalesce::CoalesceExec;
use crate::exec::expression::compile_all;
use crate::exec::layout::hash_keys;
use crate::exec::numbering::{NumberingExec, Numbers};
use crate::exec::operator::Operator;
use crate::plan;

/// One partition.
pub fn gather(input: Plan) -> Plan {
    if input.output_partitioning().partition_count() > 1 {
        Arc::new(CoalescePartitionsExec::new(input))
    } else {
        input
    }
}

pub fn shuffle(input: Plan, keys: Vec<PhysicalExprRef>, partitions: usize) -> Result<Plan> {
    Ok(Arc::new(RepartitionExec::try_new(input, Partitioning::Hash(keys, partitions)).sql()?))
}

/// Whether rows with equal `keys` are in one partition already.
pub fn keeps_together(input: &Plan, keys: &[PhysicalExprRef]) -> bool {
    let equivalences = input.equivalence_properties().eq_group();
    let is_key = |own: &PhysicalExprRef| keys.iter().any(|key| equivalences.exprs_equal(own, key));
    input.output_partitioning().partition_count() == 1
        || hash_keys(input).is_some_and(|(own, _)| own.iter().all(is_key))
}

/// Brings rows with equal `keys` into one partition, of at most `partitions`.
pub fn bring_together(input: Plan, keys: Vec<PhysicalExprRef>, partitions: usize) -> Result<Plan> {
    match keeps_together(&input, &keys) {
        true => Ok(input),
        false if keys.is_empty() || partitions == 1 => Ok(gather(input)),
        false => shuffle(input, keys, partitions),
    }
}

/// The columns of `input` at these positions.
pub fn select(input: Plan, columns: impl IntoIterator<Item = usize>) -> Result<Plan> {
    let schema = input.schema();
    let output = |index: usize| {
        (
            Arc::new(Column::new(schema.field(index).name(), index)) as PhysicalExprRef,
            schema.field(index).name().clone(),
        )
    };
    Ok(Arc::new(ProjectionExec::try_new(columns.into_iter().map(output), input).sql()?))
}

pub fn as_hinted(input: Plan, hint: &plan::Partitioning, schema: &DFSchema) -> Result<Plan> {
    match *hint {
        plan::Partitioning::Coalesce(partitions)
            if partitions >= input.output_partitioning().partition_count() =>
        {
            Ok(input)
        }
        plan::Partitioning::Coalesce(partitions) => CoalesceExec { partitions }.over(vec![input]),
        plan::Partitioning::Repartition { count, ref keys } if keys.is_empty() => {
            deal(input, count)
        }
        plan::Partitioning::Repartition { count, ref keys } => {
            shuffle(input, compile_all(keys, schema)?, count)
        }
    }
}

/// DataFusion's round robin deals whole batches. To deal rows, each is numbered with its
/// partition, and sent there as a range of one.
fn deal(input: Plan, partitions: usize) -> Result<Plan> {
    const COLUMN: &str = "partition";
    let width = input.schema().fields().len();
    let numbers = Numbers::Dealt { partitions, dealt: Arc::default() };
    let numbered = NumberingExec { column: COLUMN.to_owned(), numbers }.over(vec![input])?;
    let by_number = [PhysicalSortExpr::new_default(Arc::new(Column::new(COLUMN, width)))].into();
    let splits = (1..partitions as i32)
        .map(|first| SplitPoint::new(vec![ScalarValue::from(first)]))
        .collect();
    let dealt = RepartitionExec::try_new(
        numbered,
        Partitioning::Range(RangePartitioning::new(by_number, splits)),
    )
    .sql()?;
    select(Arc::new(dealt), 0..width)
}
