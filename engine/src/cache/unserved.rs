//! Puts a lineage back in place of an entry that has nothing for a statement. Filters then move
//! into it, so the statement does no more work, and meets no more errors, than without the entry.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::Result;

use super::{CacheRead, Reading};
use crate::error::{FromDataFusion, IntoDataFusion};
use crate::plan::{Marker, MarkerNode, Table, TableData, build};

pub fn with_lineages(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_served = |read: &Arc<CacheRead>| !matches!(read.reading(), Reading::Lineage);
    if super::reads_in(&plan).iter().all(is_served) {
        return Ok(plan);
    }
    Restorer::default().plan(plan)
}

#[derive(Default)]
struct Restorer {
    /// A plan cannot have a lineage's column names twice, so the planner sees to a second use.
    restored: HashSet<*const CacheRead>,
    shared: HashMap<usize, LogicalPlan>,
}

impl Restorer {
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let restore = |node| self.node(node).map(Transformed::yes).into_datafusion();
        Ok(plan.transform_up(restore).sql()?.data)
    }

    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        if let Some(MarkerNode { marker: marker @ Marker::Shared(number), input, .. }) =
            MarkerNode::of(&node)
        {
            if !self.shared.contains_key(number) {
                let restored = marker.clone().over(self.plan(input.as_ref().clone())?)?;
                self.shared.insert(*number, restored);
            }
            return Ok(self.shared[number].clone());
        }
        let Some(Table { data: TableData::Cached(read), .. }) = Table::scanned_by(&node) else {
            return Ok(node);
        };
        if !matches!(read.reading(), Reading::Lineage) || !self.restored.insert(Arc::as_ptr(read)) {
            return Ok(node);
        }
        build::renamed(self.plan(read.lineage.clone())?, node.schema())
    }
}
