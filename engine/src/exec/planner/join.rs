//! Joins.
//!
//! | Module | Duty |
//! |---|---|
//! | `cluster`, `order` | Finds inner joins that may run in any order, and the cheapest one |
//! | `grouped`, `early` | Those under an aggregate |
//! | `strategy` | Chooses how one join is done |
//! | `shared`, `operators` | Build the tuned operator, and DataFusion's |
//! | `colocation` | Brings matching rows into one partition |

mod cluster;
mod colocation;
mod early;
mod grouped;
mod operators;
mod order;
mod shared;
mod strategy;

use cluster::Cluster;
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join};
use firesteel_catalog::Result;
pub(super) use grouped::Grouped;
use operators::Sides;
use shared::can_share;
use strategy::{Method, Strategy};

use super::{DEFAULT_SELECTIVITY, Planned, Planner};
use crate::plan::inspect::walk_plan;
use crate::plan::{Marker, MarkerNode, build};

/// Takes the smaller side to hold keys that the larger refers to.
fn estimate(join: &Join, left: &Planned, right: &Planned) -> (f64, f64) {
    let (large, small) = if left.rows >= right.rows { (left, right) } else { (right, left) };
    let matches = match (join.on.is_empty(), &join.filter) {
        (true, None) => left.rows * right.rows,
        (true, Some(_)) => left.rows * right.rows * DEFAULT_SELECTIVITY,
        (false, _) if large.rows / large.kept >= small.rows / small.kept => large.rows * small.kept,
        (false, _) => small.rows * large.kept,
    };
    match join.join_type {
        JoinType::Inner => (matches, left.kept * right.kept),
        JoinType::Left => (matches.max(left.rows), left.kept),
        JoinType::Right => (matches.max(right.rows), right.kept),
        JoinType::Full => (matches.max(large.rows), 1.0),
        _ => (left.rows * DEFAULT_SELECTIVITY, left.kept * DEFAULT_SELECTIVITY),
    }
}

/// The same join, with its keys as plain conditions.
fn without_keys(join: &Join) -> Join {
    let equal = match join.null_equality {
        NullEquality::NullEqualsNothing => Expr::eq,
        NullEquality::NullEqualsNull => build::not_distinct,
    };
    let keys = join.on.iter().cloned().map(|(left, right)| equal(left, right));
    let filter = Some(build::all(keys.chain(join.filter.clone()).collect()));
    Join { on: Vec::new(), filter, ..join.clone() }
}

impl Planner<'_> {
    /// Joins that a hint or a setting has a say in stay as they were written.
    fn may_reorder(&self, join: &Join) -> bool {
        let mut is_hinted = false;
        for side in [&join.left, &join.right] {
            walk_plan(side, &mut |node| {
                is_hinted |=
                    MarkerNode::of(node).is_some_and(|own| matches!(own.marker, Marker::Join(_)))
            });
        }
        self.settings.fast_paths && !is_hinted && self.settings.spark.broadcast_threshold.is_none()
    }

    /// With `columns`, gives only those of the join's columns.
    pub(super) fn join(&mut self, join: &Join, columns: Option<Vec<usize>>) -> Result<Planned> {
        let wanted = || {
            let all = join.schema.columns();
            columns
                .as_ref()
                .map_or(all.clone(), |own| own.iter().map(|&at| all[at].clone()).collect())
        };
        if self.may_reorder(join)
            && let Some(cluster) = Cluster::of(join)
        {
            return self.cluster(&cluster, &wanted());
        }
        let (left, right) = (self.node(&join.left)?, self.node(&join.right)?);
        let (rows, kept) = estimate(join, &left, &right);
        let is_tuned = self.settings.fast_paths && can_share(join);
        let mut sides = Sides::new(join, left.plan.clone(), right.plan.clone(), columns.clone())?;
        let strategy = self.strategy(&sides, [&left, &right], is_tuned);
        if strategy.method == Method::SharedHash && is_tuned {
            return self.shared_pair(join, [left, right], strategy, wanted());
        }
        let Strategy { method, builds_right, hint } = strategy;
        if method == Method::NestedLoop && !join.on.is_empty() {
            sides = Sides::new(&without_keys(join), sides.left, sides.right, sides.columns)?;
        }
        if builds_right {
            sides = sides.swapped();
        }
        sides.hint = hint;
        let partitions = self.settings.shuffle_partitions;
        let plan = match method {
            Method::SharedHash => sides.shared_hash_join(),
            Method::PartitionedHash => sides.colocated(partitions)?.partitioned_hash_join(),
            Method::SortMerge => sides.colocated(partitions)?.sort_merge_join(),
            Method::NestedLoop => sides.nested_loop_join(),
        }?;
        Ok(Planned { plan, rows, kept: kept.max(f64::MIN_POSITIVE), hint: None })
    }
}
