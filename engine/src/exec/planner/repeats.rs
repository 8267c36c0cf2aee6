//! Computes once what a query has twice, such as a CTE with several uses or a copied subquery.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::Planner;
use crate::cache::{Signature, constants_in};
use crate::error::{FromDataFusion, IntoDataFusion};
use crate::exec::kept_plan::splits_in;
use crate::optimize::inline_single_uses;
use crate::plan::inspect::{may_fail, walk_plan};
use crate::plan::{Marker, build};
use crate::storage::fingerprint;

/// Past any number that the binder gives to a shared subplan.
const FIRST_NUMBER: usize = 1_000_000_000;
/// A join is kept only if it gives at most this share of the rows that it scans. Its readers can no
/// longer send it their filters, and would lose more on a larger one than they gain.
const MAX_KEPT_SHARE: f64 = 0.02;

fn is_filtered_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(own) => is_filtered_join(&own.input),
        LogicalPlan::Filter(own) => matches!(*own.input, LogicalPlan::Join(_)),
        _ => false,
    }
}

fn is_costly(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(_)) || is_filtered_join(plan)
}

/// Equal for equal plans, and much quicker to find than their signatures.
fn outline(plan: &LogicalPlan) -> (u64, usize) {
    (constants_in(plan), plan.schema().fields().len())
}

impl Planner<'_> {
    pub(super) fn share_repeats(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut costly = Vec::new();
        walk_plan(&plan, &mut |node| costly.extend(is_costly(node).then_some(node)));
        if costly.len() < 2 {
            return Ok(plan);
        }
        let mut alike = costly.into_iter().into_group_map_by(|node| outline(node));
        alike.retain(|_, nodes| nodes.len() > 1);
        let repeated = alike.values().flatten().filter_map(|node| self.identity(node)).duplicates();
        // What stands for each, once that has been decided.
        let mut readers: HashMap<u64, Option<LogicalPlan>> =
            repeated.map(|own| (own, None)).collect();
        if readers.is_empty() {
            return Ok(plan);
        }
        let mut numbers = FIRST_NUMBER..;
        let mut reader_for = |node: &LogicalPlan| -> Result<Option<LogicalPlan>> {
            let identity = (is_costly(node) && alike.contains_key(&outline(node)))
                .then(|| self.identity(node));
            let Some(identity) = identity.flatten() else { return Ok(None) };
            if let Some(None) = readers.get(&identity) {
                match numbers.next().filter(|_| self.is_worth_keeping(node)) {
                    Some(number) => {
                        readers.insert(identity, Some(Marker::Shared(number).over(node.clone())?))
                    }
                    None => readers.remove(&identity),
                };
            }
            readers
                .get(&identity)
                .cloned()
                .flatten()
                .map(|reader| build::renamed(reader, node.schema()))
                .transpose()
        };
        let replace = |node: LogicalPlan| {
            Ok(match reader_for(&node).into_datafusion()? {
                Some(reader) => Transformed::new(reader, true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        };
        inline_single_uses(plan.clone().transform_down(replace).sql()?.data)
    }

    /// Equal only for plans with the same rows and columns. A plan that may fail has none, as it
    /// might fail on rows that its readers' filters would have kept from it.
    fn identity(&self, plan: &LogicalPlan) -> Option<u64> {
        let signature = Signature::of(Some(plan).filter(|plan| !may_fail(plan))?)?;
        // A signature is the same for every version of a table.
        Some(fingerprint((signature.fingerprint(), splits_in(plan, &self.settings))))
    }

    fn is_worth_keeping(&self, plan: &LogicalPlan) -> bool {
        let mut trial = Planner { has_joins: true, ..Planner::new(self.executor) };
        let nothing = build::project(plan.clone(), Vec::<Expr>::new());
        !is_filtered_join(plan)
            || nothing
                .and_then(|own| trial.optimized(own))
                .is_ok_and(|planned| planned.rows <= MAX_KEPT_SHARE * trial.scanned_rows())
    }
}
