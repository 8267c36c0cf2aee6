//! Moving rows between partitions.

use std::sync::Arc;

use datafusion::common::{ScalarValue, SplitPoint};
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
use crate::exec::layout::hash_keys;
use crate::exec::numbering::{NumberingExec, Numbers};
use crate::exec::operator::Operator;
use crate::exec::ranges::RangesExec;

/// The column that says where each row is to go.
const DESTINATION: &str = "partition";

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

/// Whether two expressions have the same value in each row of `input`.
pub fn are_equal(input: &Plan, one: &PhysicalExprRef, other: &PhysicalExprRef) -> bool {
    // DataFusion's own test compares only operands, and so takes `a + b` for `a - b`.
    let classes = input.equivalence_properties().eq_group();
    classes.normalize_expr(one.clone()).eq(&classes.normalize_expr(other.clone()))
}

/// Whether rows with equal `keys` are in one partition already.
pub fn keeps_together(input: &Plan, keys: &[PhysicalExprRef]) -> bool {
    let is_key = |own: &PhysicalExprRef| keys.iter().any(|key| are_equal(input, own, key));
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

/// DataFusion's round robin deals whole batches, and this deals rows.
pub fn deal(input: Plan, partitions: usize) -> Result<Plan> {
    let numbers = Numbers::Dealt { partitions, dealt: Arc::default() };
    route(NumberingExec { column: DESTINATION.to_owned(), numbers }.over(vec![input])?, partitions)
}

fn ranges(keys: Vec<PhysicalExprRef>, partitions: usize) -> RangesExec {
    let (column, survey) = (DESTINATION.to_owned(), Arc::default());
    RangesExec { column, keys, partitions, advisory_bytes: None, splits_keys: false, survey }
}

pub fn by_range(input: Plan, keys: Vec<PhysicalExprRef>, partitions: usize) -> Result<Plan> {
    route(ranges(keys, partitions).over(vec![input])?, partitions)
}

pub fn rebalance(
    input: Plan,
    keys: Vec<PhysicalExprRef>,
    partitions: usize,
    advisory_bytes: Option<u64>,
) -> Result<Plan> {
    let numbering = RangesExec { advisory_bytes, splits_keys: true, ..ranges(keys, partitions) };
    route(numbering.over(vec![input])?, partitions)
}

/// Sends each row to the partition that its last column gives, as a range of one.
fn route(numbered: Plan, partitions: usize) -> Result<Plan> {
    let width = numbered.schema().fields().len() - 1;
    let by_number =
        [PhysicalSortExpr::new_default(Arc::new(Column::new(DESTINATION, width)))].into();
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
