//! Moving rows between partitions.

use std::sync::Arc;

use crate::exec::fused::FusedScanExec;
use crate::exec::join::SharedJoinExec;
use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::{filter::FilterExec, union::UnionExec};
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

/// Sends each row to the partition that its last column gives.
///
/// DataFusion's range partitioning could, but its time grows with the square of the partitions.
/// So each number is replaced by a value that hashes to it.
fn route(numbered: Plan, partitions: usize) -> Result<Plan> {
    let (schema, labels) = (numbered.schema(), labels(partitions)?);
    let width = schema.fields().len() - 1;
    let look_up = move |numbers: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(take(&labels, &numbers[0].to_array(1)?, None)?))
    };
    let label = create_udf(
        "label",
        vec![DataType::Int32],
        DataType::Int32,
        Volatility::Immutable,
        Arc::new(look_up),
    );
    let number: PhysicalExprRef = Arc::new(Column::new(DESTINATION, width));
    let key = ScalarFunctionExpr::try_new(Arc::new(label), vec![number], &schema, Arc::default())
        .sql()?;
    select(shuffle(numbered, vec![Arc::new(key)], partitions)?, 0..width)
}

/// For each partition, an integer that a shuffle sends there.
fn labels(partitions: usize) -> Result<Int32Array> {
    let key = Arc::new(Column::new(DESTINATION, 0));
    let mut shuffle =
        BatchPartitioner::new_hash_partitioner(vec![key], partitions, Time::new()).sql()?;
    let (mut labels, mut tried) = (vec![None; partitions], 0..0);
    while labels.contains(&None) {
        tried = tried.end..tried.end + 16 * partitions as i32;
        let values: ArrayRef = Arc::new(Int32Array::from_iter_values(tried.clone()));
        let note = |partition: usize, sent: RecordBatch| {
            labels[partition] =
                sent.column(0).as_primitive::<Int32Type>().values().first().copied();
            Ok(())
        };
        shuffle.partition(RecordBatch::try_from_iter([(DESTINATION, values)])?, note).sql()?;
    }
    Ok(labels.into())
}

/// For a reader of all partitions of `plan` that does not mind which has a row: lets the scans
/// whose rows flow through it share their work, so that no thread is left with the busy part.
#[recursive::recursive]
pub fn share_work(plan: &Plan) {
    if let Some(scan) = FusedScanExec::of(plan) {
        scan.share_work();
    } else if plan.is::<UnionExec>() {
        plan.children().into_iter().for_each(share_work);
    } else if SharedJoinExec::of(plan).is_some()
        || plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
    {
        plan.children().last().copied().into_iter().for_each(share_work);
    }
}
