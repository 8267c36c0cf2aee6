//! Moves filters down, but not past a marker whose result depends on which rows reach it.
//!
//! DataFusion lets a node stop only conditions that name its columns, and `random() < 0.5` names none.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::DataFusionResult;
use crate::plan::{Marker, MarkerNode};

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
        let mut below = &plan;
        while let LogicalPlan::Filter(filter) = below {
            below = &filter.input;
        }
        match MarkerNode::of(below).map(|node| &node.marker) {
            Some(Marker::PartitionId(_) | Marker::Observe(_)) => Ok(Transformed::no(plan)),
            _ => PushDownFilter::new().rewrite(plan, config),
        }
    }
}
