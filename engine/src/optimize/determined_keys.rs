//! A group key that is computed from other keys divides no group, and is computed once for each.

use datafusion::common::Column;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

use crate::error::{DataFusionResult, IntoDataFusion};
use crate::plan::build;

#[derive(Debug)]
pub struct DropDeterminedKeys;

impl OptimizerRule for DropDeterminedKeys {
    fn name(&self) -> &str {
        "drop_determined_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = &plan
        else {
            return Ok(Transformed::no(plan));
        };
        let plain = group_expr.iter().filter_map(Expr::try_as_col).collect_vec();
        let is_determined = |key: &Expr| {
            key.try_as_col().is_none()
                && !key.is_volatile()
                && key.column_refs().iter().all(|column| plain.contains(column))
        };
        let kept = group_expr.iter().filter(|key| !is_determined(key)).collect_vec();
        // Without any key, no rows would make one group.
        if kept.len() == group_expr.len() || kept.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let output = |(at, column): (usize, Column)| match group_expr.get(at) {
            Some(key) if is_determined(key) => {
                key.clone().unalias().alias_qualified(column.relation, column.name)
            }
            _ => Expr::Column(column),
        };
        let outputs = schema.columns().into_iter().enumerate().map(output).collect();
        let fewer = Aggregate::try_new(
            input.clone(),
            kept.into_iter().cloned().collect(),
            aggr_expr.clone(),
        )?;
        build::project(LogicalPlan::Aggregate(fewer), outputs)
            .map(Transformed::yes)
            .into_datafusion()
    }
}
