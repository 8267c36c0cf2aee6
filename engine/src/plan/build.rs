//! Builders for plan nodes. Unlike DataFusion's, they take expressions exactly as given.

use std::sync::Arc;

use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Case, EmptyRelation, Expr, Filter, Join, JoinConstraint, JoinType,
    Limit, LogicalPlan, Operator, Projection, Sort, SortExpr, Union, Window, WindowFrame,
    binary_expr, lit,
};
use firesteel_catalog::Result;

use crate::error::FromDataFusion;

pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: true,
        schema: Arc::new(DFSchema::empty()),
    })
}

pub fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub fn project(input: LogicalPlan, expressions: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(expressions, Arc::new(input)).map(LogicalPlan::Projection).sql()
}

/// The columns of `input` at these positions.
pub fn select(input: LogicalPlan, positions: &[usize]) -> Result<LogicalPlan> {
    let all = columns(&input);
    project(input, positions.iter().map(|&position| all[position].clone()).collect())
}

/// Adds columns to those of `input`.
pub fn extend(
    input: LogicalPlan,
    expressions: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let all = columns(&input).into_iter().chain(expressions).collect();
    project(input, all)
}

pub fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match chain(Operator::And, conditions) {
        Some(predicate) => {
            Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter).sql()
        }
        None => Ok(input),
    }
}

pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let (left, right, condition) =
        (Arc::new(left), Arc::new(right), chain(Operator::And, conditions));
    let nulls = NullEquality::NullEqualsNothing;
    Join::try_new(left, right, Vec::new(), condition, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
        .sql()
}

pub fn aggregate(
    input: LogicalPlan,
    keys: Vec<Expr>,
    aggregates: Vec<Expr>,
) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), keys, aggregates).map(LogicalPlan::Aggregate).sql()
}

pub fn window(input: LogicalPlan, functions: Vec<Expr>) -> Result<LogicalPlan> {
    Window::try_new(functions, Arc::new(input)).map(LogicalPlan::Window).sql()
}

pub fn sort(input: LogicalPlan, keys: Vec<SortExpr>) -> LogicalPlan {
    if keys.is_empty() {
        input
    } else {
        LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(input), fetch: None })
    }
}

pub fn limit(input: LogicalPlan, skip: Option<i64>, fetch: Option<i64>) -> LogicalPlan {
    let literal = |count: i64| Box::new(lit(count));
    match (skip, fetch) {
        (None, None) => input,
        _ => LogicalPlan::Limit(Limit {
            skip: skip.map(literal),
            fetch: fetch.map(literal),
            input: Arc::new(input),
        }),
    }
}

/// The inputs must have the same names and types.
pub fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if let [_] = inputs[..] {
        return Ok(inputs.swap_remove(0));
    }
    Union::try_new(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union).sql()
}

/// Joins terms by AND or OR into a balanced tree, so that thousands of them recurse little.
pub fn chain(operator: Operator, mut terms: Vec<Expr>) -> Option<Expr> {
    if terms.len() <= 1 {
        return terms.pop();
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    let (left, right) = (chain(operator, terms)?, chain(operator, right)?);
    Some(Expr::BinaryExpr(BinaryExpr::new(Box::new(left), operator, Box::new(right))))
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), otherwise.map(Box::new)))
}

/// `value`, or `fallback` where that is NULL.
pub fn or_else(value: Expr, fallback: Expr) -> Expr {
    case(vec![(value.clone().is_not_null(), value)], Some(fallback))
}

pub fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub fn count(argument: Expr) -> Expr {
    count_udaf().call(vec![argument])
}

pub fn count_rows() -> Expr {
    count(lit(1i64))
}

pub fn null_boolean() -> Expr {
    lit(ScalarValue::Boolean(None))
}

/// `row_number()`, or another ranking function, as an unsigned number.
pub fn ranking(
    function: Option<Arc<datafusion::logical_expr::WindowUDF>>,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Expr {
    let mut call = WindowFunction::new(function.unwrap_or_else(row_number_udwf), Vec::new());
    call.params.window_frame = WindowFrame::new((!order_by.is_empty()).then_some(true));
    (call.params.partition_by, call.params.order_by) = (partition_by, order_by);
    call.into()
}

pub fn all(conditions: Vec<Expr>) -> Expr {
    chain(Operator::And, conditions).unwrap_or(lit(true))
}

pub fn any(conditions: Vec<Expr>) -> Expr {
    chain(Operator::Or, conditions).unwrap_or(lit(false))
}

/// The columns of `input`, under the names that `schema` has.
pub fn renamed(input: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let named = columns(&input).into_iter().zip(schema.columns());
    project(
        input,
        named.map(|(value, own)| value.alias_qualified(own.relation, own.name)).collect(),
    )
}
