//! Subqueries in expressions.
//!
//! Each kind is put as an aggregate with exactly one row, which is then joined to the enclosing
//! query. EXISTS and IN at the top of WHERE become semi and anti joins instead.

mod guard;

use std::sync::Arc;

use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, SortExpr, lit};
use firesteel_catalog::{Error, Result, Type, bail};
pub use guard::guarded;
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, InTarget, Query, UnaryOperator};

use super::block::{Clause, Step, is_nullable, unnest};
use super::compare::comparison;
use super::expr::unparenthesized;
use super::{Binder, Bound, Typed};
use crate::plan::build;
use crate::plan::inspect::{each_expression, outer_columns, walk_plan};
use crate::postgres::aggregate::extreme;
use crate::postgres::function::internal;

pub struct SemiJoin {
    pub plan: LogicalPlan,
    pub kind: JoinType,
    pub conditions: Vec<Expr>,
    /// What must still be checked after the join.
    pub residual: Option<Expr>,
}

impl Binder<'_> {
    fn subquery(&mut self, query: &Query) -> Result<Bound> {
        if self.block().clause == Clause::Standalone {
            return Err(Error::unsupported(format_args!(
                "a subquery in {}",
                self.block().clause.name()
            )));
        }
        let bound = self.typed_query(query)?;
        self.refuse_recursion(&bound.plan, "a subquery")?;
        Ok(bound)
    }

    /// Binds `expr`. A subquery that is written twice gives one value, so that GROUP BY and
    /// ORDER BY can match it with the select list.
    pub(super) fn reusing_subquery(
        &mut self,
        expr: &Ast,
        bind: fn(&mut Self, &Ast) -> Result<Typed>,
    ) -> Result<Typed> {
        let is_subquery = matches!(
            expr,
            Ast::Subquery(_) | Ast::Exists { .. } | Ast::In { target: InTarget::Subquery(_), .. }
        );
        if !is_subquery || !matches!(self.block().clause, Clause::Select | Clause::GroupBy) {
            return bind(self, expr);
        }
        let (text, earlier) = (expr.to_string(), self.block().steps.len());
        if let Some(known) = self.block().subqueries.get(&text) {
            return Ok(known.clone());
        }
        let value = bind(self, expr)?;
        let mut is_volatile = value.expr.is_volatile();
        for step in self.block().steps.iter().skip(earlier) {
            match step {
                Step::Subquery(plan) => walk_plan(plan, &mut |node| {
                    each_expression(node, |expr| is_volatile |= expr.is_volatile())
                }),
                Step::Compute(expr, _) => is_volatile |= expr.is_volatile(),
                _ => {}
            }
        }
        if !is_volatile {
            self.block().subqueries.insert(text, value.clone());
        }
        Ok(value)
    }

    fn single_column(&mut self, query: &Query) -> Result<(Bound, Typed)> {
        let bound = self.subquery(query)?;
        let [only] = &bound.columns[..] else {
            bail!(SYNTAX_ERROR, "subquery must return only one column")
        };
        let value = only.value.clone();
        Ok((bound, value))
    }

    /// Aggregates all of `plan`, and gives the columns that will hold the results.
    fn summarize<const N: usize>(
        &mut self,
        plan: LogicalPlan,
        calls: [Expr; N],
    ) -> Result<[Expr; N]> {
        let named = calls.map(|call| self.name_freshly("subquery", call));
        let summary = build::aggregate(
            plan,
            Vec::new(),
            named.iter().map(|(call, _)| call.clone()).collect(),
        )?;
        self.block().steps.push(Step::Subquery(summary));
        Ok(named.map(|(_, column)| column))
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Typed> {
        let (Bound { plan, .. }, value) = self.single_column(query)?;
        // What is computed from one row can be computed outside, for just the rows that need it.
        if let LogicalPlan::Projection(projection) = &plan
            && let [computed] = &projection.expr[..]
            && !computed.is_volatile()
        {
            let computed = self.block().localize(computed.clone().unalias())?;
            match projection.input.as_ref() {
                LogicalPlan::EmptyRelation(row) if row.produce_one_row => {
                    return Ok(Typed::new(computed, value.ty));
                }
                LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                    self.block()
                        .steps
                        .push(Step::Subquery(Arc::unwrap_or_clone(projection.input.clone())));
                    return Ok(Typed::new(computed, value.ty));
                }
                _ => {}
            }
        }
        Ok(self.only_row(plan, vec![value])?.swap_remove(0))
    }

    /// The columns of a subquery that is compared with a row.
    pub(super) fn row_subquery(&mut self, query: &Query) -> Result<Vec<Typed>> {
        let Bound { plan, columns, .. } = self.subquery(query)?;
        self.only_row(plan, columns.into_iter().map(|column| column.value).collect())
    }

    /// `values` in the one row of `plan`, or NULLs if it has none.
    fn only_row(&mut self, plan: LogicalPlan, values: Vec<Typed>) -> Result<Vec<Typed>> {
        let plan =
            if outer_columns(&plan).is_empty() { build::limit(plan, None, Some(2)) } else { plan };
        let (count, rows) = self.name_freshly("subquery", build::count_rows());
        let (mut calls, mut picked) = (vec![count], Vec::new());
        for Typed { expr, ty } in values {
            // Any aggregate gives the value of a lone row, and `min` is the fastest that does.
            let pick = if ty.is_array { first_value_udaf() } else { extreme::<false>(ty) };
            let (call, column) = self.name_freshly("subquery", pick.call(vec![expr.clone()]));
            let arguments = vec![Typed::new(column, ty), Typed::new(rows.clone(), Type::INT8)];
            let value = self.call(&internal::SINGLE_VALUE, arguments, ty);
            self.records.inherit(&value.expr, [&expr]);
            calls.push(call);
            picked.push(value);
        }
        self.block().steps.push(Step::Subquery(build::aggregate(plan, Vec::new(), calls)?));
        Ok(picked)
    }

    pub(super) fn array_subquery(&mut self, query: &Query) -> Result<Typed> {
        let (Bound { plan, order, .. }, value) = self.single_column(query)?;
        self.array_of_rows(plan, value, order)
    }

    /// What `convert` makes of each element of `array`. A NULL array stays NULL.
    pub(super) fn map_elements(
        &mut self,
        array: Typed,
        convert: fn(&mut Self, Typed) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.block().clause == Clause::Standalone {
            return Err(Error::unsupported("converting an array of records in this expression"));
        }
        let (element, number) = (self.fresh("element"), self.fresh("number"));
        self.records.inherit(&Expr::Column(element.clone()), [&array.expr]);
        let array = self.materialize(array);
        let list = self.block().capture(array.clone())?;
        let numbers = self.call(&internal::ORDINALS, vec![list.clone()], Type::INT8.array()).expr;
        let plan = unnest(
            build::one_row(),
            vec![(list.expr, element.clone()), (numbers, number.clone())],
        )?;
        let value = convert(self, Typed::new(Expr::Column(element), array.ty.element()))?;
        let all = self.array_of_rows(plan, value, vec![Expr::Column(number).sort(true, false)])?;
        Ok(Typed::new(build::case(vec![(array.expr.is_not_null(), all.expr)], None), all.ty))
    }

    fn array_of_rows(
        &mut self,
        plan: LogicalPlan,
        value: Typed,
        order: Vec<SortExpr>,
    ) -> Result<Typed> {
        if value.ty.is_array {
            return Err(crate::postgres::array::multidimensional());
        }
        let collect = AggregateFunction::new_udf(
            array_agg_udaf(),
            vec![value.expr.clone()],
            false,
            None,
            order,
            None,
        );
        let [array] = self.summarize(plan, [Expr::AggregateFunction(collect)])?;
        let ty = value.ty.array();
        let empty = self.call(&internal::ARRAY, Vec::new(), ty);
        let array = self.coalesce(vec![Typed::new(array, ty), empty])?;
        self.records.inherit(&array.expr, [&value.expr]);
        Ok(array)
    }

    fn has_rows(&mut self, plan: LogicalPlan) -> Result<Expr> {
        let plan =
            if outer_columns(&plan).is_empty() { build::limit(plan, None, Some(1)) } else { plan };
        let [rows] = self.summarize(plan, [build::count_rows()])?;
        Ok(rows.gt(lit(0i64)))
    }

    pub(super) fn exists(&mut self, query: &Query) -> Result<Typed> {
        let plan = self.subquery(query)?.plan;
        self.has_rows(plan).map(Typed::boolean)
    }

    /// Binds both sides of `left op ANY (query)`.
    fn membership(&mut self, left: &Ast, query: &Query) -> Result<(Vec<Typed>, Bound)> {
        let (values, mut bound) = (self.operands(left)?, self.subquery(query)?);
        if values.len() != bound.columns.len() {
            bail!(
                SYNTAX_ERROR,
                "subquery has too {} columns",
                if values.len() < bound.columns.len() { "many" } else { "few" }
            );
        }
        bound.plan = self.evaluated_once(bound.plan, false)?;
        Ok((values, bound))
    }

    /// `left op ANY (query)`. With `inverts`, a row matches when `op` is false for it.
    pub(super) fn any_subquery(
        &mut self,
        left: &Ast,
        symbol: &str,
        query: &Query,
        inverts: bool,
    ) -> Result<Typed> {
        let (values, bound) = self.membership(left, query)?;
        self.any_row(values, symbol, bound, inverts)
    }

    /// `value op ANY (array)` for any operator, by making rows of the elements.
    pub(super) fn any_element(
        &mut self,
        value: Typed,
        symbol: &str,
        array: Typed,
        inverts: bool,
    ) -> Result<Typed> {
        if self.block().clause == Clause::Standalone {
            return Err(Error::unsupported(format_args!(
                "{symbol} with ANY or ALL in this expression"
            )));
        }
        let array = self.materialize(array);
        let (list, element) = (self.block().capture(array.clone())?.expr, self.fresh("element"));
        let plan = unnest(build::one_row(), vec![(list, element.clone())])?;
        let columns = vec![Typed::new(Expr::Column(element), array.ty.element()).named("")];
        let found =
            self.any_row(vec![value], symbol, Bound { plan, columns, order: Vec::new() }, inverts)?;
        Ok(Typed::boolean(build::case(vec![(array.expr.is_not_null(), found.expr)], None)))
    }

    fn any_row(
        &mut self,
        values: Vec<Typed>,
        symbol: &str,
        bound: Bound,
        inverts: bool,
    ) -> Result<Typed> {
        let operator = comparison(symbol)
            .and_then(|operator| if inverts { operator.negate() } else { Some(operator) });
        if let (Some(Operator::Eq), [value], [member]) = (operator, &values[..], &bound.columns[..])
        {
            let (value, member) = self.equality_keys(value.clone(), member.value.clone())?;
            let value = self.materialize(value);
            let outer = self.block().capture(value.clone())?;
            // This comes first, so that the search below is not taken for its guard.
            let is_absent = self.surely_absent(value.expr, bound.plan.clone(), member.clone())?;
            let is_found =
                self.has_rows(build::filter(bound.plan, vec![member.eq(outer.expr)])?)?;
            return Ok(Typed::boolean(build::case(
                vec![(is_found, lit(true)), (is_absent, lit(false))],
                None,
            )));
        }
        let captured = values.into_iter().map(|value| {
            let value = if value.is_unknown() { value } else { self.materialize(value) };
            self.block().capture(value)
        });
        let mut values: Vec<Typed> = captured.try_collect()?;
        let mut members = bound.columns.into_iter().map(|column| column.value).collect_vec();
        let test = match operator {
            Some(operator) => self.compare_rows(values, operator, members)?,
            None if values.len() == 1 => {
                let test = self.operate(values.remove(0), symbol, members.remove(0))?;
                let test = self.condition(test, "ANY")?;
                if inverts { !test } else { test }
            }
            None => return Err(Error::unsupported(format_args!("comparing rows by {symbol}"))),
        };
        // The best of true, unknown and false over all rows, as 2, 1 and 0.
        let grade =
            build::case(vec![(test.clone(), lit(2)), (test.is_null(), lit(1))], Some(lit(0)));
        let [best] = self.summarize(bound.plan, [extreme::<true>(Type::INT4).call(vec![grade])])?;
        let branches =
            vec![(best.clone().eq(lit(2)), lit(true)), (best.eq(lit(1)), build::null_boolean())];
        Ok(Typed::boolean(build::case(branches, Some(lit(false)))))
    }

    fn equality_keys(&mut self, value: Typed, member: Typed) -> Result<(Typed, Expr)> {
        let (value, member) = self.comparable(value, "=", member)?;
        Ok((self.equality_key(value)?, self.equality_key(member)?.expr))
    }

    /// Whether a value that equals no member is therefore not IN them, rather than unknown.
    fn surely_absent(&mut self, value: Expr, members: LogicalPlan, member: Expr) -> Result<Expr> {
        let [rows, known] = self.summarize(members, [build::count_rows(), build::count(member)])?;
        Ok(rows.clone().eq(lit(0i64)).or(value.is_not_null().and(rows.eq(known))))
    }

    /// Binds a conjunct of WHERE over `input` as a join, if it is EXISTS or IN.
    pub(super) fn semi_join(
        &mut self,
        conjunct: &Ast,
        input: &LogicalPlan,
    ) -> Result<Option<SemiJoin>> {
        let (mut conjunct, mut is_negated) = (unparenthesized(conjunct), false);
        while let Ast::UnaryOp { op: UnaryOperator::Not, expr } = conjunct {
            (conjunct, is_negated) = (unparenthesized(expr), !is_negated);
        }
        let kind = |negated: &bool| {
            if *negated == is_negated { JoinType::LeftSemi } else { JoinType::LeftAnti }
        };
        let (left, query, kind) = match conjunct {
            Ast::Exists { subquery, negated } => {
                let plan = self.subquery(subquery)?.plan;
                let plan = if outer_columns(&plan).is_empty() {
                    build::limit(plan, None, Some(1))
                } else {
                    plan
                };
                return Ok(Some(SemiJoin {
                    plan,
                    kind: kind(negated),
                    conditions: Vec::new(),
                    residual: None,
                }));
            }
            Ast::In { expr, target: InTarget::Subquery(query), negated, .. } => {
                (expr, query, kind(negated))
            }
            _ => return Ok(None),
        };
        let (values, bound) = self.membership(left, query)?;
        let keys = values
            .into_iter()
            .zip(&bound.columns)
            .map(|(value, member)| self.equality_keys(value, member.value.clone()));
        let keys: Vec<(Typed, Expr)> = keys.try_collect()?;
        let mut conditions =
            keys.iter().map(|(value, member)| value.expr.clone().eq(member.clone())).collect_vec();
        let has_nulls = keys.iter().any(|(value, member)| {
            is_nullable(&value.expr, input) || is_nullable(member, &bound.plan)
        });
        let mut residual = None;
        match &keys[..] {
            _ if kind == JoinType::LeftSemi || !has_nulls => {}
            [(value, member)] => {
                residual = Some(self.surely_absent(
                    value.expr.clone(),
                    bound.plan.clone(),
                    member.clone(),
                )?)
            }
            _ => conditions = vec![build::all(conditions).is_not_false()],
        }
        Ok(Some(SemiJoin { plan: bound.plan, kind, conditions, residual }))
    }
}
