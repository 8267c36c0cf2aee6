//! `rank(…) WITHIN GROUP (…)` and its kin, which place a row that is not there by counting.

use datafusion::logical_expr::{Expr, Operator, lit};
use firesteel_catalog::{Error, Result, Type};
use itertools::Itertools;
use sqlparser::ast::{self, OrderByExpr};

use super::aggregate::Modifiers;
use super::arguments::plain_arguments;
use super::block::Clause;
use super::order::is_descending;
use super::typed::{no_such_function, types_of};
use super::{Binder, Typed};
use crate::plan::build;
use crate::postgres::coercion::Coercion;

pub const HYPOTHETICAL: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];

impl Binder<'_> {
    pub(super) fn hypothetical(&mut self, name: &str, call: &ast::Function) -> Result<Typed> {
        if call.over.is_some() {
            return Err(Error::unsupported("OVER with an ordered-set aggregate"));
        }
        let (row, keys, filter) = self.in_clause(Clause::Aggregate, |this| {
            let row = this.exprs(plain_arguments(call)?)?;
            let keys = this.exprs(call.within_group.iter().map(|key| &key.expr))?;
            let filter = call.filter.as_deref().map(|filter| this.predicate(filter, "FILTER"));
            Ok((row, keys, filter.transpose()?))
        })?;
        if row.len() != keys.len() {
            return Err(no_such_function(name, &types_of(&[row, keys].concat())));
        }
        // Only `cume_dist` counts the row's peers too.
        let mut precedes = lit(name == "cume_dist");
        for ((key, value), order) in keys.iter().zip(row).zip(&call.within_group).rev() {
            let is_peer = self.compare(key.clone(), Operator::IsNotDistinctFrom, value.clone())?;
            precedes = self.sorts_before(key.clone(), value, order)?.or(is_peer.and(precedes));
        }
        let all = Modifiers { filter, ..Modifiers::default() };
        let one = Typed::constant(1i64, Type::INT8);
        let is_distinct = name == "dense_rank";
        let counted = match is_distinct {
            true => {
                let keys = keys.into_iter().map(|key| self.order_key(key)).try_collect()?;
                self.record(keys)?
            }
            false => one.clone(),
        };
        let before =
            self.count(&counted, &Modifiers { is_distinct, ..all.also_where(precedes) })?;
        let rank = self.operate(before.clone(), "+", one.clone())?;
        if matches!(name, "rank" | "dense_rank") {
            return Ok(rank);
        }
        let rows = self.count(&one, &all)?;
        let (part, whole) = match name {
            "cume_dist" => (rank, self.operate(rows, "+", one)?),
            _ => (before, self.extreme(vec![rows, one], true)?),
        };
        let part = self.convert(part, Type::FLOAT8, Coercion::Implicit)?;
        self.operate(part, "/", whole)
    }

    fn sorts_before(&mut self, key: Typed, value: Typed, order: &OrderByExpr) -> Result<Expr> {
        let descending = is_descending(order)?;
        let (null, other) = match order.options.nulls_first.unwrap_or(descending) {
            true => (&key, &value),
            false => (&value, &key),
        };
        let by_null = null.expr.clone().is_null().and(other.expr.clone().is_not_null());
        let operator = if descending { Operator::Gt } else { Operator::Lt };
        Ok(build::any(vec![self.compare(key, operator, value)?, by_null]))
    }
}
