//! Aggregate calls.
//!
//! Most of PostgreSQL's aggregates are built from a few simple ones and a scalar function on
//! top: `avg` from `sum` and `count`, and `string_agg` from `array_agg`. The same recipes serve
//! GROUP BY and OVER.

use std::sync::Arc;

use datafusion::functions_aggregate::{
    approx_distinct, correlation, count, covariance, first_last, regr, stddev, variance,
};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, SortExpr, cast, lit};
use firesteel_catalog::{Base, Error, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments,
};

use super::arguments::{argument_list, plain_arguments};
use super::block::Clause;
use super::typed::no_such_function;
use super::window::Over;
use super::{Binder, Typed};
use crate::plan::build;
use crate::plan::inspect::{is_trivial, walk};
use crate::postgres::aggregate::{bitwise, extreme, sum, sum_type};
use crate::postgres::coercion::{Coercion, is_implicit, is_number};
use crate::postgres::function::arithmetic::Arithmetic;
use crate::postgres::function::internal;

const NAMES: &str = "any_value approx_count_distinct array_agg avg bit_and bit_or bit_xor bool_and bool_or \
    collect_list collect_set corr count count_if covar_pop covar_samp every json_agg json_object_agg jsonb_agg \
    jsonb_object_agg max median min mode percentile_cont percentile_disc regr_avgx regr_avgy regr_count \
    regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg sum \
    var_pop var_samp variance";

pub fn is_aggregate(name: &str) -> bool {
    NAMES.split(' ').contains(&name)
}

/// What a call says besides its name and arguments.
#[derive(Clone, Default)]
pub struct Modifiers {
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub over: Option<Over>,
}

impl Modifiers {
    pub fn also_where(&self, condition: Expr) -> Self {
        let filter = self.filter.clone().map_or(condition.clone(), |filter| filter.and(condition));
        Self { filter: Some(filter), ..self.clone() }
    }
}

impl Binder<'_> {
    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        call: &ast::Function,
    ) -> Result<Typed> {
        let outer = self.block().clause;
        if call.over.is_some() && outer == Clause::Aggregate {
            bail!(GROUPING_ERROR, "aggregate function calls cannot contain window function calls");
        }
        if call.over.is_some() && outer != Clause::Select {
            bail!(WINDOWING_ERROR, "window functions are not allowed in {}", outer.name());
        }
        let clause = if call.over.is_some() { Clause::Window } else { Clause::Aggregate };
        let (arguments, modifiers) =
            self.in_clause(clause, |this| this.aggregate_parts(name, call))?;
        match modifiers.over {
            Some(over) if super::window::is_window_function(name) && modifiers.filter.is_none() => {
                self.window_function(name, arguments, &over)
            }
            Some(_) if super::window::is_window_function(name) => {
                Err(Error::unsupported("FILTER on a window function that is not an aggregate"))
            }
            _ => self.aggregate(name, arguments, &modifiers),
        }
    }

    fn aggregate_parts(
        &mut self,
        name: &str,
        call: &ast::Function,
    ) -> Result<(Vec<Typed>, Modifiers)> {
        let mut arguments = match argument_list(call) {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => {
                vec![Typed::constant(1i64, Type::INT8)]
            }
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => {
                return Err(no_such_function(name, &[]));
            }
            _ if name.starts_with("json") => plain_arguments(call)?
                .into_iter()
                .map(|value| self.json_operand(value))
                .try_collect()?,
            _ => self.exprs(plain_arguments(call)?)?,
        };
        let mut modifiers = Modifiers::default();
        if let FunctionArguments::List(list) = &call.args {
            modifiers.is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                let FunctionArgumentClause::OrderBy(keys) = clause else {
                    return Err(Error::unsupported(format_args!("{clause} in a function call")));
                };
                modifiers.order_by = self.sort_keys(keys)?;
            }
        }
        let is_ordered_set = matches!(name, "percentile_cont" | "percentile_disc" | "mode");
        match &call.within_group[..] {
            [] if !is_ordered_set => {}
            [key] if is_ordered_set && call.over.is_none() => {
                arguments.push(self.expr(&key.expr)?);
                arguments.push(Typed::constant(super::order::is_descending(key)?, Type::BOOL));
            }
            [] => bail!(
                WRONG_OBJECT_TYPE,
                "WITHIN GROUP is required for ordered-set aggregate {name}"
            ),
            _ => {
                return Err(Error::unsupported(format_args!(
                    "this use of WITHIN GROUP with {name}"
                )));
            }
        }
        if let Some(treatment) = &call.null_treatment {
            return Err(Error::unsupported(treatment));
        }
        modifiers.filter =
            call.filter.as_deref().map(|filter| self.predicate(filter, "FILTER")).transpose()?;
        modifiers.over = call.over.as_ref().map(|over| self.over(over)).transpose()?;
        if modifiers.over.is_some() && (modifiers.is_distinct || !modifiers.order_by.is_empty()) {
            return Err(Error::unsupported(
                "DISTINCT or ORDER BY inside a window function's brackets",
            ));
        }
        Ok((arguments, modifiers))
    }

    /// Records a call of one simple aggregate, and gives the column that will hold its value.
    pub(super) fn emit(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: Vec<Expr>,
        ty: Type,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        // A row that FILTER rejects must not raise an error in an argument, or in a key of its order.
        let guard = |argument: Expr| match &modifiers.filter {
            Some(filter) if !is_trivial(&argument) => {
                build::case(vec![(filter.clone(), argument)], None)
            }
            _ => argument,
        };
        let arguments: Vec<Expr> = arguments.into_iter().map(guard).collect();
        if let Some(over) = &modifiers.over {
            return Ok(self.emit_over(function, arguments, modifiers.filter.clone(), over, ty));
        }
        let name = function.name().to_owned();
        let order_by = if matches!(name.as_str(), "array_agg" | "first_value") {
            modifiers.order_by.iter().map(|key| key.with_expr(guard(key.expr.clone()))).collect()
        } else {
            Vec::new()
        };
        let filter = modifiers.filter.clone().map(Box::new);
        let call = Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            modifiers.is_distinct,
            filter,
            order_by,
            None,
        ));
        let level = self.owning_level(&call);
        let call = self.blocks[level].localize(call)?;
        match self.blocks[level].clause {
            Clause::Select | Clause::Having | Clause::Window => {}
            Clause::Aggregate => bail!(GROUPING_ERROR, "aggregate function calls cannot be nested"),
            clause => {
                bail!(GROUPING_ERROR, "aggregate functions are not allowed in {}", clause.name())
            }
        }
        let known = self.blocks[level]
            .aggregates
            .iter()
            .find(|(known, _)| *known == call && !call.is_volatile());
        let column = known.map(|(_, column)| column.clone()).unwrap_or_else(|| {
            let column = self.fresh(&name);
            self.blocks[level].aggregates.push((call, column.clone()));
            column
        });
        let value = Typed::new(Expr::Column(column), ty);
        if level + 1 < self.blocks.len() { self.blocks[level].capture(value) } else { Ok(value) }
    }

    /// An aggregate belongs to the innermost query whose columns it reads.
    fn owning_level(&self, call: &Expr) -> usize {
        let (innermost, mut level) = (self.blocks.len() - 1, None);
        walk(call, &mut |part| match part {
            Expr::Column(_) => level = Some(innermost),
            Expr::OuterReferenceColumn(_, column) => {
                level = level
                    .max(self.blocks.iter().rposition(|block| block.captured.contains(column)));
            }
            _ => {}
        });
        level.unwrap_or(innermost)
    }

    pub(super) fn count(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        let value = if modifiers.is_distinct {
            self.partition_key(value.clone())?
        } else {
            self.settle(value.clone())?.expr
        };
        self.emit(count::count_udaf(), vec![value], Type::INT8, modifiers)
    }

    fn sum(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        let ty = sum_type(value.ty).ok_or_else(|| no_such_function("sum", &[value.ty]))?;
        let widened = self.convert(value.clone(), ty, Coercion::Implicit)?;
        self.emit(sum(ty), vec![widened.expr], ty, modifiers)
    }

    fn average(&mut self, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        let value = if value.ty.is_float() {
            self.convert(value.clone(), Type::FLOAT8, Coercion::Implicit)?
        } else {
            value.clone()
        };
        let (total, count) = (self.sum(&value, modifiers)?, self.count(&value, modifiers)?);
        let total = if total.ty.is_integer() {
            self.coerce(total, Type::NUMERIC, Coercion::Implicit)?
        } else {
            total
        };
        self.operate(total, "/", count)
    }

    fn spread(&mut self, name: &str, value: &Typed, modifiers: &Modifiers) -> Result<Typed> {
        let (is_sample, is_root) = (!name.ends_with("_pop"), name.starts_with("stddev"));
        if value.ty.is_float() || value.is_unknown() {
            let function = match (is_root, is_sample) {
                (true, true) => stddev::stddev_udaf(),
                (true, false) => stddev::stddev_pop_udaf(),
                (false, true) => variance::var_samp_udaf(),
                (false, false) => variance::var_pop_udaf(),
            };
            return self.on_floats(function, std::slice::from_ref(value), modifiers);
        }
        let exact = self.coerce(value.clone(), Type::NUMERIC, Coercion::Implicit)?;
        let square = self.arithmetic(exact.clone(), Arithmetic::Multiply, exact.clone())?;
        let squares = if modifiers.is_distinct {
            // A value and its negation have one square, so each sign is summed apart.
            let zero = Typed::constant(0, Type::INT4);
            let is_negative = self.compare(exact.clone(), Operator::Lt, zero.clone())?;
            let [negative, other] = [is_negative.clone(), !is_negative].map(|sign| {
                let total = self.sum(&square, &modifiers.also_where(sign))?;
                self.coalesce(vec![total, zero.clone()])
            });
            self.arithmetic(negative?, Arithmetic::Add, other?)?
        } else {
            self.sum(&square, modifiers)?
        };
        let mut arguments =
            vec![self.count(value, modifiers)?, self.sum(&exact, modifiers)?, squares];
        arguments.extend([is_sample, is_root].map(|flag| Typed::constant(flag, Type::BOOL)));
        Ok(self.call(&internal::VARIANCE, arguments, Type::NUMERIC))
    }

    fn on_floats(
        &mut self,
        function: Arc<AggregateUDF>,
        values: &[Typed],
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let floats = values
            .iter()
            .map(|value| Ok(self.convert(value.clone(), Type::FLOAT8, Coercion::Implicit)?.expr));
        let floats = floats.collect::<Result<_>>()?;
        let result = self.emit(function, floats, Type::FLOAT8, modifiers)?;
        // This clears the sign of a NaN.
        Ok(self.call(&internal::SORT_KEY, vec![result], Type::FLOAT8))
    }

    pub(super) fn aggregate(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let is_float_like = |value: &Typed| is_number(value.ty) || value.is_unknown();
        let are_float_like = arguments.iter().all(is_float_like);
        let is_boolean = |value: &Typed| is_implicit(value.ty, Type::BOOL);
        match (name, &arguments[..]) {
            ("count", [value]) => self.count(value, modifiers),
            ("count_if", [test]) if is_boolean(test) => {
                let test = self.condition(test.clone(), name)?;
                self.count(&Typed::constant(1i64, Type::INT8), &modifiers.also_where(test))
            }
            ("sum" | "avg", [value]) if value.is_unknown() => {
                bail!(AMBIGUOUS_FUNCTION, "function {name}(unknown) is not unique")
            }
            ("sum", [value]) => self.sum(value, modifiers),
            ("avg", [value]) if sum_type(value.ty).is_some() => self.average(value, modifiers),
            // Arrow would compare the elements of these by their stored form.
            ("min" | "max", [value])
                if value.ty.is_array && matches!(value.ty.base, Base::Interval | Base::Jsonb) =>
            {
                if modifiers.over.is_some() {
                    return Err(Error::unsupported(format_args!(
                        "{name} of {} over a window",
                        value.ty.sql_name()
                    )));
                }
                let order_by = vec![self.order_key(value.clone())?.expr.sort(name == "min", false)];
                let modifiers = Modifiers { is_distinct: false, order_by, ..modifiers.clone() };
                self.emit(
                    first_last::first_value_udaf(),
                    vec![value.expr.clone()],
                    value.ty,
                    &modifiers,
                )
            }
            ("min" | "max", [value])
                if !matches!(
                    value.ty.base,
                    Base::Bool | Base::Json | Base::Jsonb | Base::Record | Base::Uuid
                ) =>
            {
                let value = self.settle(value.clone())?;
                let ty = if value.ty.is(Base::Varchar) || value.ty.is(Base::Name) {
                    Type::TEXT
                } else {
                    value.ty.computed()
                };
                let function =
                    if name == "max" { extreme::<true>(ty) } else { extreme::<false>(ty) };
                self.emit(
                    function,
                    vec![value.expr],
                    ty,
                    &Modifiers { is_distinct: false, ..modifiers.clone() },
                )
            }
            ("any_value", [value]) => {
                let value = self.settle(value.clone())?;
                let present = modifiers.also_where(value.expr.clone().is_not_null());
                self.emit(
                    first_last::first_value_udaf(),
                    vec![value.expr],
                    value.ty.computed(),
                    &present,
                )
            }
            ("bool_and" | "every" | "bool_or", [test]) if is_boolean(test) => {
                let function = if name == "bool_or" {
                    bitwise::<'|'>("bool_or", Type::BOOL)
                } else {
                    bitwise::<'&'>("bool_and", Type::BOOL)
                };
                let test = self.condition(test.clone(), name)?;
                self.emit(
                    function,
                    vec![test],
                    Type::BOOL,
                    &Modifiers { is_distinct: false, ..modifiers.clone() },
                )
            }
            ("bit_and" | "bit_or" | "bit_xor", [value]) if value.ty.is_integer() => {
                let function = match name {
                    "bit_and" => bitwise::<'&'>("bit_and", value.ty),
                    "bit_or" => bitwise::<'|'>("bit_or", value.ty),
                    _ => bitwise::<'^'>("bit_xor", value.ty),
                };
                self.emit(function, vec![value.expr.clone()], value.ty, modifiers)
            }
            ("approx_count_distinct", [value]) => {
                let text = if value.ty.is_integer() {
                    value.clone()
                } else {
                    self.convert(value.clone(), Type::TEXT, Coercion::Explicit)?
                };
                let estimate = self.emit(
                    approx_distinct::approx_distinct_udaf(),
                    vec![text.expr],
                    Type::INT8,
                    modifiers,
                )?;
                Ok(Typed::new(
                    build::or_else(cast(estimate.expr, Type::INT8.arrow()), lit(0i64)),
                    Type::INT8,
                ))
            }
            (
                "stddev" | "stddev_samp" | "stddev_pop" | "variance" | "var_samp" | "var_pop",
                [value],
            ) if are_float_like => self.spread(name, value, modifiers),
            ("regr_count", [y, x]) if are_float_like => {
                self.count(y, &modifiers.also_where(x.expr.clone().is_not_null()))
            }
            (_, [_, _]) if are_float_like && let Some(function) = two_variable(name) => {
                self.on_floats(function, &arguments, modifiers)
            }
            _ => self.over_collected(name, arguments, modifiers),
        }
    }
}

fn two_variable(name: &str) -> Option<Arc<AggregateUDF>> {
    Some(match name {
        "corr" => correlation::corr_udaf(),
        "covar_pop" => covariance::covar_pop_udaf(),
        "covar_samp" => covariance::covar_samp_udaf(),
        "regr_avgx" => regr::regr_avgx_udaf(),
        "regr_avgy" => regr::regr_avgy_udaf(),
        "regr_intercept" => regr::regr_intercept_udaf(),
        "regr_r2" => regr::regr_r2_udaf(),
        "regr_slope" => regr::regr_slope_udaf(),
        "regr_sxx" => regr::regr_sxx_udaf(),
        "regr_sxy" => regr::regr_sxy_udaf(),
        "regr_syy" => regr::regr_syy_udaf(),
        _ => return None,
    })
}
