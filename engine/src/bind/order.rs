//! ORDER BY, LIMIT, OFFSET and FETCH.

use datafusion::common::ScalarValue;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use firesteel_catalog::{Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{
    self, Expr as Ast, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Value,
};

use super::block::Clause;
use super::expr::unparenthesized;
use super::{Binder, Bound, Named, Typed};
use crate::parse::{At, identifier};
use crate::plan::build;

pub fn order_items(query: &ast::Query) -> Result<&[OrderByExpr]> {
    match query.order_by.as_ref().map(|order| &order.kind) {
        None => Ok(&[]),
        Some(OrderByKind::Expressions(items)) => Ok(items),
        Some(OrderByKind::All(_)) => Err(Error::unsupported("ORDER BY ALL")),
    }
}

pub fn is_descending(item: &OrderByExpr) -> Result<bool> {
    match &item.options.sort {
        None | Some(OrderBySort::Asc) => Ok(false),
        Some(OrderBySort::Desc) => Ok(true),
        Some(OrderBySort::Using(operator)) => match operator.to_string().as_str() {
            symbol @ ("<" | ">") => Ok(symbol == ">"),
            other => bail!(WRONG_OBJECT_TYPE, "operator {other} is not a valid ordering operator"),
        },
    }
}

/// The output column that a bare name or a number refers to.
pub fn find_target(item: &Ast, targets: &[Named], clause: &str) -> Result<Option<usize>> {
    match unparenthesized(item) {
        Ast::Identifier(ident) => {
            let name = identifier(ident);
            let found = targets.iter().positions(|target| target.name == name).collect_vec();
            if !found.iter().map(|&position| &targets[position].value).all_equal() {
                return Err(error!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous"))
                    .at(ident.span.start);
            }
            Ok(found.first().copied())
        }
        Ast::Value(value) => match &value.value {
            Value::Placeholder(_) => Ok(None),
            Value::Number(digits, _) if let Ok(number) = digits.parse::<usize>() => {
                match (1..=targets.len()).contains(&number) {
                    true => Ok(Some(number - 1)),
                    false => Err(error!(
                        INVALID_COLUMN_REFERENCE,
                        "{clause} position {number} is not in select list"
                    )),
                }
            }
            _ => Err(error!(SYNTAX_ERROR, "non-integer constant in {clause}")),
        }
        .at(value.span.start),
        _ => Ok(None),
    }
}

impl Binder<'_> {
    pub(super) fn sort_key(&mut self, value: Typed, item: &OrderByExpr) -> Result<SortExpr> {
        let descending = is_descending(item)?;
        let key = self.order_key(value).at(super::expr::start_of(&item.expr))?;
        Ok(SortExpr::new(key.expr, !descending, item.options.nulls_first.unwrap_or(descending)))
    }

    pub(super) fn sort_keys(&mut self, items: &[OrderByExpr]) -> Result<Vec<SortExpr>> {
        items
            .iter()
            .map(|item| self.expr(&item.expr).and_then(|value| self.sort_key(value, item)))
            .collect()
    }

    /// Binds something to sort by, and gives its position in `targets`, to which it is added if
    /// it is not among the first `visible` already.
    pub(super) fn sort_target(
        &mut self,
        item: &Ast,
        targets: &mut Vec<Named>,
        visible: usize,
        clause: &str,
    ) -> Result<usize> {
        if let Some(position) = find_target(item, &targets[..visible], clause)? {
            targets[position].value = self.settle(targets[position].value.clone())?;
            return Ok(position);
        }
        let value = self.expr(item).and_then(|value| self.settle(value))?;
        Ok(targets.iter().position(|target| target.value == value).unwrap_or_else(|| {
            targets.push(value.named("sort"));
            targets.len() - 1
        }))
    }

    /// Sorts and limits a query whose `order` is set.
    pub(super) fn sort_and_limit(&mut self, mut bound: Bound, query: &ast::Query) -> Result<Bound> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(Error::unsupported(other.to_string().trim())),
        };
        let skip = self.row_count(offset, "OFFSET")?;
        let mut fetch = self.row_count(limit, "LIMIT")?;
        if let Some(clause) = &query.fetch {
            if clause.percent || limit.is_some() {
                bail!(SYNTAX_ERROR, "FETCH cannot have PERCENT, or stand beside LIMIT");
            }
            fetch = if clause.quantity.is_some() {
                self.row_count(clause.quantity.as_ref(), "LIMIT")?
            } else {
                Some(1)
            };
            if clause.with_ties && order_items(query)?.is_empty() {
                bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
            }
            if let Some(count) = fetch.take_if(|count| clause.with_ties && *count > 0) {
                let rank = build::ranking(Some(rank_udwf()), Vec::new(), bound.order.clone());
                bound.plan = self.keep_ranked(
                    bound.plan,
                    rank,
                    0,
                    Some(count.saturating_add(skip.unwrap_or(0))),
                )?;
            }
        }
        let order = if order_items(query)?.is_empty() { Vec::new() } else { bound.order.clone() };
        bound.plan = build::limit(build::sort(bound.plan, order), skip, fetch);
        Ok(bound)
    }

    /// Keeps the rows whose `ranking` is above `skip` and at most `last`.
    pub(super) fn keep_ranked(
        &mut self,
        plan: LogicalPlan,
        ranking: Expr,
        skip: i64,
        last: Option<i64>,
    ) -> Result<LogicalPlan> {
        let columns = build::columns(&plan);
        let (named, rank) = self.name_freshly("rank", ranking);
        let lower = (skip > 0).then(|| rank.clone().gt(lit(skip as u64)));
        let bounds = lower.into_iter().chain(last.map(|last| rank.lt_eq(lit(last as u64))));
        build::project(build::filter(build::window(plan, vec![named])?, bounds.collect())?, columns)
    }

    fn row_count(&mut self, count: Option<&Ast>, clause: &str) -> Result<Option<i64>> {
        let Some(count) = count else { return Ok(None) };
        let value = self.in_block(Default::default(), |this| {
            this.in_clause(Clause::Limit, |this| this.expr(count))
        })?;
        let value = self.assign(value, Type::INT8, &format!("argument of {clause}"))?;
        match self.constant(&value, &format!("a {clause}"))? {
            Some(ScalarValue::Int64(Some(..0))) if clause == "LIMIT" => {
                bail!(INVALID_LIMIT, "LIMIT must not be negative")
            }
            Some(ScalarValue::Int64(Some(..0))) => {
                bail!(INVALID_OFFSET, "OFFSET must not be negative")
            }
            Some(ScalarValue::Int64(count)) => Ok(count),
            _ => Ok(None),
        }
    }
}
