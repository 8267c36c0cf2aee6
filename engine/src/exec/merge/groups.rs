//! Merges the partial states of one bucket.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::error::FromDataFusion;
use crate::exec::fused::groups_accumulator;
use crate::exec::keys::{Coding, Index};

/// Each row's group, and the groups' keys.
fn group(step: &AggregateExec, keys: &[ArrayRef]) -> Result<(Vec<usize>, Vec<ArrayRef>)> {
    let coding = Coding::choose(keys, true)?;
    if let Coding::Hashed(_) = coding {
        let schema = Arc::new(step.schema().project(&(0..keys.len()).collect_vec())?);
        let (mut known, mut groups) = (new_group_values(schema, &GroupOrdering::None).sql()?, Vec::new());
        known.intern(keys, &mut groups).sql()?;
        return Ok((groups, known.emit(EmitTo::All).sql()?));
    }
    let (_, numbers, count) = Index::new(&coding.encode(keys, true)?.0);
    let mut rows = vec![0; count];
    numbers.iter().zip(0..).for_each(|(&number, row)| rows[number as usize] = row);
    let rows = UInt32Array::from(rows);
    let keys = keys.iter().map(|key| take(key, &rows, None)).try_collect()?;
    Ok((numbers.into_iter().map(|number| number as usize).collect(), keys))
}

/// `columns` are the keys and then the states that `step` reads.
pub fn merge(step: &AggregateExec, columns: &[ArrayRef]) -> Result<RecordBatch> {
    let (keys, mut states) = columns.split_at(step.group_expr().expr().len());
    let (groups, mut outputs) = group(step, keys)?;
    for function in step.aggr_expr() {
        let own;
        (own, states) = states.split_at(function.state_fields().sql()?.len());
        let mut accumulator = groups_accumulator(function, true)?;
        accumulator.merge_batch(own, &groups, outputs[0].len()).sql()?;
        outputs.push(accumulator.evaluate(EmitTo::All).sql()?);
    }
    Ok(RecordBatch::try_new(step.schema(), outputs)?)
}
