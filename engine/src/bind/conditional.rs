//! CASE, and the functions that are short for one.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Case, Expr, Operator, cast};
use firesteel_catalog::{Base, Result, Type};
use itertools::Itertools;
use sqlparser::ast::{CaseWhen, Expr as Ast};

use super::{Binder, Typed};
use crate::plan::build;
use crate::plan::inspect::is_trivial;
use crate::postgres::coercion::Coercion;
use crate::postgres::function::internal;

impl Binder<'_> {
    pub(super) fn case(
        &mut self,
        operand: Option<&Ast>,
        branches: &[CaseWhen],
        otherwise: Option<&Ast>,
    ) -> Result<Typed> {
        let conditions = branches.iter().map(|branch| &branch.condition);
        let (base, tests) = match operand {
            None => (
                None,
                conditions.map(|condition| self.predicate(condition, "CASE/WHEN")).try_collect()?,
            ),
            Some(operand) => {
                let value = self.expr(operand).and_then(|value| self.settle(value))?;
                let candidates = self.exprs(conditions)?;
                self.case_tests(value, candidates)?
            }
        };
        // PostgreSQL lets ELSE weigh most in choosing the type.
        let otherwise =
            otherwise.map_or_else(|| Ok(Typed::untyped(None)), |otherwise| self.expr(otherwise))?;
        let mut results = self.exprs(branches.iter().map(|branch| &branch.result))?;
        results.insert(0, otherwise);
        let (results, ty) = self.unify(results, "CASE")?;
        let records = if ty.is(Base::Record) { results.clone() } else { Vec::new() };
        let mut results = results.into_iter().map(Box::new);
        let otherwise = results.next();
        let branches = tests.into_iter().map(Box::new).zip(results).collect();
        let case = Expr::Case(Case::new(base.map(Box::new), branches, otherwise));
        self.refuse_sets(&case, "CASE")?;
        self.records.inherit(&case, &records);
        Ok(Typed::new(case, ty))
    }

    /// Compares a column with each candidate. Anything costlier stays the CASE's operand, which
    /// is evaluated once.
    fn case_tests(
        &mut self,
        value: Typed,
        candidates: Vec<Typed>,
    ) -> Result<(Option<Expr>, Vec<Expr>)> {
        if !is_trivial(&value.expr)
            && let Some((value, candidates)) = self.comparable_list(&value, &candidates)?
        {
            // DataFusion panics when it builds a look-up table of fixed-size binary constants.
            let is_fixed_size = matches!(
                self.equality_key(value.clone())?.ty.arrow(),
                DataType::FixedSizeBinary(_)
            );
            let mut key = |value| {
                self.partition_key(value)
                    .map(|key| if is_fixed_size { cast(key, DataType::Binary) } else { key })
            };
            return Ok((Some(key(value)?), candidates.into_iter().map(key).try_collect()?));
        }
        let tests = candidates
            .into_iter()
            .map(|candidate| self.compare(value.clone(), Operator::Eq, candidate));
        Ok((None, tests.try_collect()?))
    }

    pub(super) fn coalesce(&mut self, values: Vec<Typed>) -> Result<Typed> {
        let (values, ty) = self.unify(values, "COALESCE")?;
        let first_not_null = |rest: Expr, value: Expr| match value.as_literal() {
            Some(constant) if constant.is_null() => rest,
            Some(_) => value,
            // With nothing after it that could fail, a costly value need not be written twice.
            None if !is_trivial(&value) && is_trivial(&rest) => {
                self.call(
                    &internal::COALESCE,
                    vec![Typed::new(value, ty), Typed::new(rest, ty)],
                    ty,
                )
                .expr
            }
            None => build::or_else(value, rest),
        };
        Ok(Typed::new(values.into_iter().rev().reduce(first_not_null).unwrap_or_default(), ty))
    }

    pub(super) fn null_if(&mut self, value: Typed, other: Typed) -> Result<Typed> {
        let (value, other) = self.alike(value, other)?;
        // The result has the type that the comparison gives its left operand.
        let ty = match (value.ty, other.ty) {
            (own, other) if own.is_integer() && !other.is_integer() && !other.is_float() => {
                crate::postgres::coercion::common_numeric([own])
            }
            (own, other) if other.is_float() && !own.is_float() => Type::FLOAT8,
            (own, _) if own.is(Base::Varchar) => Type::TEXT,
            (own, _) => own,
        };
        let (left, right) = self.comparable(value.clone(), "=", other)?;
        if left.ty == ty && !matches!(ty.base, Base::Interval | Base::Jsonb) && !ty.is_array {
            return Ok(self.call(&internal::NULL_IF, vec![left, right], ty));
        }
        let is_equal = self.compare(left, Operator::Eq, right)?;
        let value = self.convert(value, ty, Coercion::Implicit)?;
        Ok(Typed::new(build::case(vec![(is_equal, Typed::null(ty)?.expr)], Some(value.expr)), ty))
    }

    pub(super) fn extreme(&mut self, values: Vec<Typed>, is_greatest: bool) -> Result<Typed> {
        let (values, ty) = self.unify(values, if is_greatest { "GREATEST" } else { "LEAST" })?;
        self.order_key(Typed::null(ty)?)?;
        let function = if is_greatest { &internal::GREATEST } else { &internal::LEAST };
        Ok(self.call(function, values.into_iter().map(|value| Typed::new(value, ty)).collect(), ty))
    }
}
