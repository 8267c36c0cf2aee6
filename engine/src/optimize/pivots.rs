//! Several sums of one column, each for one value of another, are one sum grouped by that other.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, Case, Cast};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

use crate::error::DataFusionResult;
use crate::plan::build;

/// Fewer sums are faster as they are.
const MIN_SUMS: usize = 3;

#[derive(Debug)]
pub struct GroupPivots;

/// `sum(CASE WHEN tested = constant THEN summed END)`, whose argument is widened so that no sum of
/// other rows can overflow.
struct Pivot<'e> {
    call: &'e AggregateFunction,
    widening: &'e Cast,
    tested: &'e Expr,
    constant: &'e Expr,
    summed: &'e Expr,
    /// NULL or zero.
    otherwise: Option<&'e Expr>,
}

impl<'e> Pivot<'e> {
    fn of(call: &'e Expr) -> Option<Self> {
        let call = if let Expr::Alias(alias) = call { &alias.expr } else { call };
        let Expr::AggregateFunction(call) = call else { return None };
        let [Expr::Cast(widening)] = &call.params.args[..] else { return None };
        let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = widening.expr.as_ref()
        else {
            return None;
        };
        let [(test, summed)] = &when_then_expr[..] else { return None };
        let Expr::BinaryExpr(BinaryExpr { left: tested, op: Operator::Eq, right: constant }) =
            test.as_ref()
        else {
            return None;
        };
        let adds_nothing = |value: &ScalarValue| {
            value.is_null()
                || ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
        };
        let is_fit = call.func.name() == "sum"
            && !call.params.distinct
            && call.params.filter.is_none()
            && tested.try_as_col().and(summed.try_as_col()).and(constant.as_literal()).is_some()
            && else_expr.as_ref().is_none_or(|own| own.as_literal().is_some_and(adds_nothing));
        is_fit.then_some(Self {
            call,
            widening,
            tested,
            constant,
            summed,
            otherwise: else_expr.as_deref(),
        })
    }

    fn widened(&self, value: &Expr) -> Expr {
        Expr::Cast(Cast { expr: value.clone().into(), ..self.widening.clone() })
    }

    fn sum_of(&self, value: Expr) -> Expr {
        let mut call = self.call.clone();
        call.params.args = vec![value];
        Expr::AggregateFunction(call)
    }
}

fn regrouped(aggregate: &Aggregate) -> Option<Aggregate> {
    let pivots: Vec<Pivot> = aggregate.aggr_expr.iter().map(Pivot::of).collect::<Option<_>>()?;
    let is_alike =
        pivots.iter().map(|own| (own.tested, own.summed, &own.widening.field)).all_equal();
    let first = pivots.first().filter(|_| is_alike && pivots.len() >= MIN_SUMS)?;
    // All other values become one, so the new key has few.
    let is_listed = first
        .tested
        .clone()
        .in_list(pivots.iter().map(|own| own.constant.clone()).collect(), false);
    let key = build::case(vec![(is_listed, first.tested.clone())], None);
    let [value, total] = ["pivot#value", "pivot#total"].map(Column::new_unqualified);
    let inner = Aggregate::try_new(
        aggregate.input.clone(),
        aggregate.group_expr.iter().cloned().chain([key.alias(&value.name)]).collect(),
        vec![first.sum_of(first.widened(first.summed)).alias(&total.name)],
    )
    .ok()?;
    let count = aggregate.group_expr.len();
    let outer = |(own, column): (&Pivot, &Column)| {
        let branch =
            (Expr::Column(value.clone()).eq(own.constant.clone()), Expr::Column(total.clone()));
        let otherwise = own.otherwise.map(|other| own.widened(other));
        own.sum_of(build::case(vec![branch], otherwise)).alias(&column.name)
    };
    let columns = aggregate.schema.columns();
    let keys = columns[..count].iter().cloned().map(Expr::Column).collect();
    let sums = pivots.iter().zip(&columns[count..]).map(outer).collect();
    Aggregate::try_new(Arc::new(LogicalPlan::Aggregate(inner)), keys, sums).ok()
}

impl OptimizerRule for GroupPivots {
    fn name(&self) -> &str {
        "group_pivots"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> DataFusionResult<Transformed<LogicalPlan>> {
        let better = if let LogicalPlan::Aggregate(own) = &plan { regrouped(own) } else { None };
        Ok(better.map(LogicalPlan::Aggregate).map_or(Transformed::no(plan), Transformed::yes))
    }
}
