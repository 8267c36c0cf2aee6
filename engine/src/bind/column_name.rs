//! The name that PostgreSQL gives an output column that has no alias.

use sqlparser::ast::{AccessExpr, Expr, Query, SelectItem, SetExpr, TrimWhereField};

use crate::parse::{Name, identifier, resolve_type};

pub fn column_name(expr: &Expr) -> String {
    guess(expr).map_or_else(|| "?column?".to_owned(), |(name, _)| name)
}

/// The name, and whether it is firm. A cast's or a CASE's gives way to a firm one inside it.
fn guess(expr: &Expr) -> Option<(String, bool)> {
    let firm = |name: &str| Some((name.to_owned(), true));
    let type_name = |data_type| Some((resolve_type(data_type).ok()?.base.name().to_owned(), false));
    match expr {
        Expr::Identifier(name) => firm(&identifier(name)),
        Expr::CompoundIdentifier(parts) => firm(&identifier(parts.last()?)),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            guess(field.unwrap_or(root))
        }
        Expr::Function(function) => firm(Name::from(&function.name).last()),
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => guess(inner),
        Expr::Cast { expr, data_type, .. } => {
            guess(expr).filter(|found| found.1).or_else(|| type_name(data_type))
        }
        Expr::TypedString(typed) => type_name(&typed.data_type),
        Expr::Interval(_) => Some(("interval".to_owned(), false)),
        Expr::Case { else_result, .. } => {
            let inner = else_result.as_deref().and_then(guess).filter(|found| found.1);
            inner.or(Some(("case".to_owned(), false)))
        }
        Expr::Subquery(query) => firm(&first_column(query)),
        Expr::Exists { negated: false, .. } => firm("exists"),
        Expr::Array(_) => firm("array"),
        Expr::Tuple(_) => firm("row"),
        Expr::Extract { .. } => firm("extract"),
        Expr::Ceil { .. } => firm("ceil"),
        Expr::Floor { .. } => firm("floor"),
        Expr::Position { .. } => firm("position"),
        Expr::Overlay { .. } => firm("overlay"),
        Expr::AtTimeZone { .. } => firm("timezone"),
        Expr::Substring { shorthand, .. } => firm(if *shorthand { "substr" } else { "substring" }),
        Expr::Trim { trim_where, .. } => firm(trim_function(trim_where.as_ref())),
        _ => None,
    }
}

pub fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        _ => "btrim",
    }
}

fn first_column(query: &Query) -> String {
    let mut body = query.body.as_ref();
    loop {
        body = match body {
            SetExpr::Query(inner) => &inner.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(_) => return "column1".to_owned(),
            SetExpr::Select(select) => match select.projection.first() {
                Some(SelectItem::ExprWithAlias { alias, .. }) => return identifier(alias),
                Some(SelectItem::UnnamedExpr(expr)) => return column_name(expr),
                _ => return "?column?".to_owned(),
            },
            _ => return "?column?".to_owned(),
        };
    }
}
