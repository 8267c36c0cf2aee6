//! Finds filters that want only the first ranks of a window.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Window};

use crate::encoding::integers;
use crate::plan::inspect::past_selections;

/// The window under `filter`, and the greatest rank that can pass.
pub fn rank_limit(filter: &Filter) -> Option<(&Window, usize)> {
    let LogicalPlan::Window(window) = past_selections(&filter.input) else { return None };
    // Any other function would see the rows that are left out.
    let is_ranking = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => matches!(call.fun.name(), "row_number" | "rank"),
        _ => false,
    };
    if !window.window_expr.iter().all(|call| is_ranking(call) && !call.is_volatile()) {
        return None;
    }
    let is_rank = |expr: &Expr| {
        let Expr::Cast(cast) = expr else { return false };
        cast.field.data_type().is_integer()
            && cast.expr.try_as_col().is_some_and(|own| !window.input.schema().has_column(own))
    };
    let greatest = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let (op, bound) = match is_rank(left) {
            true => (*op, right),
            false => (op.swap().filter(|_| is_rank(right))?, left),
        };
        let bound = usize::try_from(integers::from_scalar(bound.as_literal()?)?).ok()?;
        match op {
            Operator::Eq | Operator::LtEq => Some(bound),
            Operator::Lt => bound.checked_sub(1),
            _ => None,
        }
    };
    let limit = split_conjunction(&filter.predicate).into_iter().filter_map(greatest).min()?;
    Some((window, limit.max(1)))
}
