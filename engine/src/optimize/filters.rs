//! Moves filters down, but not past a marker whose result depends on which rows reach it.
//!
//! DataFusion lets a node stop only conditions that name its columns, and `random() < 0.5` names
//! none.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::{DataFusionResult, IntoDataFusion};
use crate::plan::inspect::calls_function;
use crate::plan::inspect::{node_count, walk};
use crate::plan::{Marker, MarkerNode, build};

#[derive(Debug)]
pub struct MoveFiltersDown;

impl OptimizerRule for MoveFiltersDown {
    fn name(&self) -> &str {
        "move_filters_down"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        PushDownFilter::new().apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        let (mut below, mut conditions) = (&plan, Vec::new());
        while let LogicalPlan::Filter(filter) = below {
            conditions.push(&filter.predicate);
            below = &filter.input;
        }
        match MarkerNode::of(below).map(|node| (&node.marker, &node.input)) {
            Some((Marker::PartitionId(_) | Marker::Observe(_), _)) => Ok(Transformed::no(plan)),
            Some((Marker::Barrier, input)) if !conditions.is_empty() => {
                let (kept, harmless) = conditions
                    .into_iter()
                    .flat_map(split_conjunction)
                    .cloned()
                    .partition(calls_function);
                let barrier = build::filter(input.as_ref().clone(), harmless)
                    .and_then(|own| Marker::Barrier.over(own));
                barrier
                    .and_then(|own| build::filter(own, kept))
                    .map(Transformed::yes)
                    .into_datafusion()
            }
            _ if would_swell(&conditions, below) => Ok(Transformed::no(plan)),
            _ => PushDownFilter::new().rewrite(plan, config),
        }
    }
}

/// Under `node`, a condition has a copy of a computed column's expression for each use of it. In a
/// chain of subqueries, that can double its size at each.
fn would_swell(conditions: &[&Expr], node: &LogicalPlan) -> bool {
    const MAX_NODES: usize = 10_000;
    let computed = match node {
        _ if conditions.is_empty() => return false,
        LogicalPlan::Projection(own) => &own.expr,
        LogicalPlan::Aggregate(own) => &own.group_expr,
        _ => return false,
    };
    let (mut nodes, mut added) = (0, 0);
    let mut count = |part: &Expr| {
        let position = part.try_as_col().and_then(|own| node.schema().maybe_index_of_column(own));
        // A column with an alias is two nodes, and becomes one.
        added += position
            .and_then(|at| computed.get(at))
            .map_or(0, |own| node_count(own).saturating_sub(2));
        nodes += 1;
    };
    conditions.iter().for_each(|condition| walk(condition, &mut count));
    added > 0 && nodes + added > MAX_NODES
}
