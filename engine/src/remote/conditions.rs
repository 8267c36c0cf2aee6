//! Filters as PostgreSQL's SQL. They are tested here again, so one may let more rows through.

use arrow::array::AsArray;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use firesteel_catalog::{Base, Column, Type};
use itertools::Itertools;

use super::session::quoted;
use crate::postgres::context::Context;
use crate::postgres::output::to_text;

pub struct Translator<'a> {
    /// Those whose types are the same on both sides.
    pub columns: Vec<&'a Column>,
    pub context: &'a Context,
}

/// Whether both servers order its values alike. Text has a collation there.
fn is_ordered(ty: Type) -> bool {
    use Base::*;
    !ty.is_array
        && matches!(
            ty.base,
            Bool | Int2
                | Int4
                | Int8
                | Float4
                | Float8
                | Numeric
                | Date
                | Time
                | Timestamp
                | TimestampTz
                | Uuid
        )
}

impl Translator<'_> {
    fn column(&self, expr: &Expr) -> Option<&Column> {
        let name = &expr.try_as_col()?.name;
        self.columns.iter().copied().find(|own| own.name == *name)
    }

    fn literal(&self, expr: &Expr, ty: Type) -> Option<String> {
        let Expr::Literal(value, _) = expr else { return None };
        let value = Some(value)
            .filter(|own| own.data_type() == ty.arrow())
            .map(ScalarValue::to_array)?
            .ok()?;
        let text = to_text(&value, ty, self.context).ok()?;
        Some(format!("'{}'", text.as_string_view().iter().next()??.replace('\'', "''")))
    }

    fn comparison(&self, left: &Expr, operator: Operator, right: &Expr) -> Option<String> {
        use Operator::*;
        let Column { name, ty, .. } = self.column(left)?;
        let is_alike = match operator {
            Eq => is_ordered(*ty) || ty.is_string(),
            NotEq | Lt | LtEq | Gt | GtEq => is_ordered(*ty),
            _ => false,
        };
        is_alike
            .then(|| Some(format!("{} {operator} {}", quoted(name), self.literal(right, *ty)?)))?
    }

    /// A condition that every row which passes `expr` does too.
    pub fn condition(&self, expr: &Expr) -> Option<String> {
        let named = |expr| self.column(expr).map(|own| quoted(&own.name));
        match expr {
            Expr::Column(_) => named(expr),
            Expr::Not(own) => Some(format!("NOT {}", named(own)?)),
            Expr::IsNull(own) => Some(format!("{} IS NULL", named(own)?)),
            Expr::IsNotNull(own) => Some(format!("{} IS NOT NULL", named(own)?)),
            Expr::InList(list) if !list.list.is_empty() => {
                let ty = self.column(&list.expr)?.ty;
                let items: Vec<_> =
                    list.list.iter().map(|own| self.literal(own, ty)).collect::<Option<_>>()?;
                let word = if list.negated { "NOT IN" } else { "IN" };
                (is_ordered(ty) || ty.is_string() && !list.negated).then(|| {
                    Some(format!("{} {word} ({})", named(&list.expr)?, items.join(", ")))
                })?
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => {
                    let known = [left, right]
                        .into_iter()
                        .filter_map(|own| self.condition(own))
                        .join(" AND ");
                    (!known.is_empty()).then(|| format!("({known})"))
                }
                Operator::Or => {
                    Some(format!("({} OR {})", self.condition(left)?, self.condition(right)?))
                }
                _ => self
                    .comparison(left, *op, right)
                    .or_else(|| self.comparison(right, op.swap()?, left)),
            },
            _ => None,
        }
    }
}
