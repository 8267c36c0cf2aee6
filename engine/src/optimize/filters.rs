//! Moves filters down, but not past a marker whose result depends on which rows reach it.
//!
//! DataFusion lets a node stop only conditions that name its columns, and `random() < 0.5` names
//! none.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::{DataFusionResult, IntoDataFusion};
use crate::plan::inspect::calls_function;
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
            _ => PushDownFilter::new().rewrite(plan, config),
        }
    }
}
