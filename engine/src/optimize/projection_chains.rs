//! Cuts long chains of projections, as a long chain of CTEs makes, ahead of DataFusion's rules that
//! substitute one into another. Those take time in the cube of a chain's length, and if each link
//! uses a column twice, in its exponential.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

use crate::error::{DataFusionResult, IntoDataFusion};
use crate::plan::Marker;
use crate::plan::inspect::walk;

const MIN_LENGTH: usize = 4;
const MAX_LENGTH: usize = 40;
const MAX_NODES: usize = 5000;

#[derive(Debug)]
pub struct CutProjectionChains;

impl OptimizerRule for CutProjectionChains {
    fn name(&self) -> &str {
        "cut_projection_chains"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        let links = std::iter::successors(as_projection(&plan), |link| as_projection(&link.input));
        let chain = links.collect_vec();
        match chain.len() >= MAX_LENGTH
            || chain.len() >= MIN_LENGTH && substituted_size(&chain) > MAX_NODES
        {
            true => Marker::Barrier.over(plan).map(Transformed::yes).into_datafusion(),
            false => Ok(Transformed::no(plan)),
        }
    }
}

fn as_projection(plan: &LogicalPlan) -> Option<&Projection> {
    if let LogicalPlan::Projection(own) = plan { Some(own) } else { None }
}

/// The nodes of the first projection's largest expression, with all the others substituted.
fn substituted_size(chain: &[&Projection]) -> usize {
    let sizes = chain.iter().rev().fold(Vec::new(), |below: Vec<usize>, link| {
        let size = |expr: &Expr| {
            let mut nodes = 0usize;
            walk(expr, &mut |part| {
                let position = part
                    .try_as_col()
                    .and_then(|own| link.input.schema().maybe_index_of_column(own));
                nodes = nodes.saturating_add(*position.and_then(|at| below.get(at)).unwrap_or(&1));
            });
            nodes
        };
        link.expr.iter().map(size).collect()
    });
    sizes.into_iter().max().unwrap_or(0)
}
