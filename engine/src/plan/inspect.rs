//! Questions about plans and expressions.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::Result;

use super::{Marker, MarkerNode, Table, TableData};
use crate::error::FromDataFusion;

/// Calls `visit` on `expr` and everything in it.
pub fn walk<'a>(expr: &'a Expr, visit: &mut impl FnMut(&'a Expr)) {
    let _ = expr.apply(|inner| {
        visit(inner);
        Ok(TreeNodeRecursion::Continue)
    });
}

pub fn node_count(expr: &Expr) -> usize {
    let mut count = 0;
    walk(expr, &mut |_| count += 1);
    count
}

pub fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|inner| Ok(test(inner))).unwrap_or(false)
}

/// Calls `visit` on each node of `plan`, parents first.
pub fn walk_plan<'a>(plan: &'a LogicalPlan, visit: &mut impl FnMut(&'a LogicalPlan)) {
    let mut pending = vec![plan];
    while let Some(node) = pending.pop() {
        visit(node);
        pending.extend(node.inputs().into_iter().rev());
    }
}

/// Calls `visit` on the expressions of one node.
pub fn each_expression(node: &LogicalPlan, mut visit: impl FnMut(&Expr)) {
    let _ = node.apply_expressions(|expr| {
        visit(expr);
        Ok(TreeNodeRecursion::Continue)
    });
}

/// The columns of enclosing queries that `plan` refers to, each once.
pub fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    let mut note = |expr: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = expr
            && !found.contains(column)
        {
            found.push(column.clone());
        }
    };
    walk_plan(plan, &mut |node| each_expression(node, |expr| walk(expr, &mut note)));
    found
}

/// Whether two evaluations of `plan` may give different rows. Even a sum may: floats round
/// differently in another order. Observed rows must not be evaluated twice either.
pub fn may_vary(plan: &LogicalPlan) -> bool {
    let mut varies = matches!(plan, LogicalPlan::Limit(_) | LogicalPlan::Window(_))
        || matches!(plan, LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty());
    each_expression(plan, |expr| varies |= expr.is_volatile());
    match (MarkerNode::of(plan), Table::scanned_by(plan).map(|table| &table.data)) {
        (Some(MarkerNode { marker: Marker::PartitionId(_) | Marker::Observe(_), .. }), _) => true,
        (Some(marker), _) => varies || may_vary(&marker.input),
        (_, Some(TableData::Cached(read))) => may_vary(&read.lineage),
        _ => varies || plan.inputs().into_iter().any(may_vary),
    }
}

/// Whether `plan` calls a function such as `nextval`, so that a second run would be noticed.
pub fn is_volatile(plan: &LogicalPlan) -> bool {
    let mut found = false;
    walk_with_shared(plan, &mut |node| each_expression(node, |expr| found |= expr.is_volatile()));
    found
}

/// Every operation that can raise an error is a function call.
pub fn calls_function(expr: &Expr) -> bool {
    contains(expr, |part| matches!(part, Expr::ScalarFunction(_)))
}

/// Whether `plan` may raise an error or never end, apart from what it shares with other plans.
#[recursive::recursive]
pub fn may_fail(plan: &LogicalPlan) -> bool {
    if shared(plan).is_some() {
        return false;
    }
    let mut fails = matches!(plan, LogicalPlan::RecursiveQuery(_));
    each_expression(plan, |expr| fails |= calls_function(expr));
    fails || plan.inputs().into_iter().any(may_fail)
}

/// Whether `plan` may raise an error in what it computes after choosing its rows.
pub fn may_fail_on_selected_rows(plan: &LogicalPlan) -> bool {
    let mut fails = false;
    walk_plan(plan, &mut |node| {
        if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
            each_expression(node, |expr| fails |= calls_function(expr));
        }
    });
    fails
}

/// Replaces each outermost part of `expr` for which `replacement` gives something.
pub fn replace(expr: Expr, mut replacement: impl FnMut(&Expr) -> Option<Expr>) -> Result<Expr> {
    let replaced = expr.transform_down(|inner| {
        Ok(match replacement(&inner) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(inner),
        })
    });
    Ok(replaced.sql()?.data)
}

/// Whether evaluating `expr` costs nothing and cannot fail.
pub fn is_trivial(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_trivial(&cast.expr),
        _ => matches!(
            expr,
            Expr::Column(_)
                | Expr::Literal(..)
                | Expr::OuterReferenceColumn(..)
                | Expr::Placeholder(_)
        ),
    }
}

/// Whether `expr` refers to a column, of its own query or of an enclosing one.
pub fn reads_rows(expr: &Expr) -> bool {
    contains(expr, |part| matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..)))
}

/// The number and the contents of the shared subplan that `plan` reads, if it is such a reader.
pub fn shared(plan: &LogicalPlan) -> Option<(usize, &LogicalPlan)> {
    match MarkerNode::of(plan)? {
        MarkerNode { marker: Marker::Shared(number), input, .. } => Some((*number, input)),
        _ => None,
    }
}

/// Like [`walk_plan`], but also through each shared subplan, once.
pub fn walk_with_shared<'a>(plan: &'a LogicalPlan, visit: &mut dyn FnMut(&'a LogicalPlan)) {
    let (mut pending, mut seen) = (vec![plan], HashSet::new());
    while let Some(root) = pending.pop() {
        walk_plan(root, &mut |node| {
            visit(node);
            if let Some((number, input)) = shared(node) {
                pending.extend(seen.insert(number).then_some(input));
            }
        });
    }
}

/// Whether a LIMIT may end `plan` before it has read all its input.
pub fn may_stop_early(plan: &LogicalPlan) -> bool {
    let (mut plan, mut is_limited) = (plan, false);
    loop {
        match plan {
            LogicalPlan::Limit(limit) => (plan, is_limited) = (&limit.input, true),
            LogicalPlan::Projection(projection) => plan = &projection.input,
            LogicalPlan::Filter(filter) => plan = &filter.input,
            _ => return is_limited && matches!(plan, LogicalPlan::TableScan(_)),
        }
    }
}

/// What is under any projections that only choose columns.
pub fn past_selections(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(own) if own.expr.iter().all(|expr| expr.try_as_col().is_some()) => {
            past_selections(&own.input)
        }
        _ => plan,
    }
}
