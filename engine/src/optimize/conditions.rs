//! Puts the conditions of filters and joins in the forms that later rules and scans look for.
//!
//! Every rewrite here holds in three-valued logic. DataFusion's own simplifier has some that lose
//! NULLs, such as intersecting two IN lists, and they cannot be turned off one by one.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{split_binary_owned, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::DataFusionResult;
use crate::plan::build::{all, any};

#[derive(Debug)]
pub struct SimplifyConditions;

impl OptimizerRule for SimplifyConditions {
    fn name(&self) -> &str {
        "simplify_conditions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        Ok(Transformed::yes(match plan {
            LogicalPlan::Filter(mut filter) => {
                filter.predicate = simplify(filter.predicate, false);
                match truth(&filter.predicate) {
                    Some(true) => Arc::unwrap_or_clone(filter.input),
                    _ => LogicalPlan::Filter(filter),
                }
            }
            LogicalPlan::Join(mut join) => {
                join.filter = join.filter.map(|filter| simplify(filter, false));
                LogicalPlan::Join(join)
            }
            other => return Ok(Transformed::no(other)),
        }))
    }
}

fn truth(expr: &Expr) -> Option<bool> {
    if let Expr::Literal(ScalarValue::Boolean(value), _) = expr { *value } else { None }
}

/// `expr`, or its negation, with each NOT moved as far in as it goes.
#[recursive::recursive]
fn simplify(expr: Expr, is_negated: bool) -> Expr {
    match expr {
        Expr::Not(inner) => simplify(*inner, !is_negated),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let is_or = (op == Operator::Or) != is_negated;
            let parts =
                split_binary_owned(expr, op).into_iter().map(|part| simplify(part, is_negated));
            let parts: Vec<Expr> = parts.filter(|part| truth(part) != Some(!is_or)).collect();
            match is_or {
                _ if parts.iter().any(|part| truth(part) == Some(is_or)) => lit(is_or),
                true => factor(parts),
                false => all(parts),
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
            comparison(*left, op.negate().filter(|_| is_negated).unwrap_or(op), *right)
        }
        Expr::IsNotNull(inner) => simplify(Expr::IsNull(inner), !is_negated),
        Expr::IsNull(inner) => match inner.as_literal() {
            Some(value) => lit(value.is_null() != is_negated),
            None if is_negated => Expr::IsNotNull(inner),
            None => Expr::IsNull(inner),
        },
        Expr::Literal(ScalarValue::Boolean(Some(value)), _) => lit(value != is_negated),
        // Negating a list or a LIKE sets its own flag.
        other if is_negated => !other,
        other => other,
    }
}

fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

/// A comparison with any constant on its right, or its result if both sides are constants.
fn comparison(left: Expr, op: Operator, right: Expr) -> Expr {
    // ScalarValue orders the zeros of floats, and NULLs, as SQL does not.
    let is_plain = |value: &ScalarValue| {
        !value.is_null() && !value.data_type().is_floating() && !value.data_type().is_nested()
    };
    match (left.as_literal(), right.as_literal(), op.swap()) {
        (Some(a), Some(b), _)
            if is_plain(a)
                && is_plain(b)
                && let Some(order) = a.partial_cmp(b) =>
        {
            lit(match op {
                Operator::Eq => order.is_eq(),
                Operator::NotEq => order.is_ne(),
                Operator::Lt => order.is_lt(),
                Operator::LtEq => order.is_le(),
                Operator::Gt => order.is_gt(),
                _ => order.is_ge(),
            })
        }
        (Some(_), None, Some(swapped)) => binary_expr(right, swapped, left),
        _ => binary_expr(left, op, right),
    }
}

/// Their OR, with the conditions that all of them have taken out, since a join key may be one.
fn factor(alternatives: Vec<Expr>) -> Expr {
    let conjuncts: Vec<Vec<&Expr>> = alternatives.iter().map(split_conjunction).collect();
    let is_common =
        |test: &&Expr| conjuncts.iter().all(|own| own.contains(test)) && !test.is_volatile();
    let common: Vec<&Expr> =
        conjuncts.first().into_iter().flatten().copied().filter(is_common).collect();
    if common.is_empty() || alternatives.len() == 1 {
        return any(alternatives);
    }
    let rest = |own: &Vec<&Expr>| {
        all(own.iter().filter(|test| !common.contains(test)).map(|&test| test.clone()).collect())
    };
    let rests: Vec<Expr> = conjuncts.iter().map(rest).collect();
    let rest = rests.iter().all(|rest| truth(rest) != Some(true)).then(|| any(rests));
    all(common.into_iter().cloned().chain(rest).collect())
}
