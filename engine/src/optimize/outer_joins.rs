//! An outer join needs no rows padded with NULL if an inner join above has a key among them.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::{Join, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::DataFusionResult;

#[derive(Debug)]
pub struct NarrowOuterJoins;

/// `plan` for a reader that drops every row in which `key` is NULL, if that changes it.
fn narrowed(plan: &LogicalPlan, key: &Column) -> Option<Arc<LogicalPlan>> {
    let LogicalPlan::Join(join) = plan else { return None };
    let join_type = match (join.join_type, join.left.schema().has_column(key)) {
        (JoinType::Left, false) | (JoinType::Right, true) => JoinType::Inner,
        (JoinType::Full, true) => JoinType::Left,
        (JoinType::Full, false) => JoinType::Right,
        _ => return None,
    };
    Some(Arc::new(LogicalPlan::Join(Join { join_type, ..join.clone() })))
}

impl OptimizerRule for NarrowOuterJoins {
    fn name(&self) -> &str {
        "narrow_outer_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        let mut is_changed = false;
        if let LogicalPlan::Join(Join {
            left,
            right,
            on,
            join_type: JoinType::Inner,
            null_equality: NullEquality::NullEqualsNothing,
            ..
        }) = &mut plan
        {
            for (left_key, right_key) in on {
                for (side, key) in [(&mut *left, left_key), (&mut *right, right_key)] {
                    if let Some(own) = key.try_as_col().and_then(|key| narrowed(side, key)) {
                        (*side, is_changed) = (own, true);
                    }
                }
            }
        }
        Ok(Transformed::new_transformed(plan, is_changed))
    }
}
