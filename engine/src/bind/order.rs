//! ORDER BY.

use datafusion::logical_expr::SortExpr;
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, Expr as Ast, OrderByExpr, OrderByKind, OrderBySort, Value};

use super::expr::unparenthesized;
use super::{Binder, Named, Typed};
use crate::parse::{At, identifier};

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
}
