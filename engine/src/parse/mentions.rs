//! Finds and rewrites the names in stored SQL: columns in CHECKs and indexes, sequences in defaults.

use std::fmt;
use std::ops::ControlFlow;

use firesteel_catalog::Result;
use itertools::Itertools;
use sqlparser::ast::{
    DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value,
    visit_expressions,
};
use sqlparser::tokenizer::Span;

use super::source::offset;
use super::{IndexBody, IndexKey, Name, Syntax, identifier, with_parser};
use crate::postgres::names::quote_identifier;

/// `sql`, an expression, with the replacements that `edit` gives for its parts.
fn edited(sql: &str, mut edit: impl FnMut(&Expr) -> Option<(Span, String)>) -> Result<String> {
    let mut edits = Vec::new();
    with_parser(sql, |parser, _| {
        let _ = visit_expressions(&parser.parse_expr().syntax()?, |part| {
            edits.extend(edit(part));
            ControlFlow::<()>::Continue(())
        });
        Ok(())
    })?;
    edits.sort_by_key(|(span, _)| span.start);
    let (mut text, mut done) = (String::new(), 0);
    for (span, replacement) in edits {
        text += &sql[done..offset(sql, span.start).max(done)];
        text += &replacement;
        done = offset(sql, span.end).max(done);
    }
    Ok(text + &sql[done..])
}

fn arguments(expr: &Expr) -> &[FunctionArg] {
    match expr {
        Expr::Function(call) if let FunctionArguments::List(list) = &call.args => &list.args,
        _ => &[],
    }
}

/// Puts the name that `rename` gives, if any, in place of each column and its qualifiers.
pub fn map_columns(sql: &str, mut rename: impl FnMut(&str) -> Option<String>) -> Result<String> {
    let mut parameter_names = Vec::new();
    edited(sql, |part| {
        for argument in arguments(part) {
            if let FunctionArg::ExprNamed { name: Expr::Identifier(name), .. } = argument {
                parameter_names.push(name.span);
            }
        }
        let parts: &[Ident] = match part {
            Expr::Identifier(name) if !parameter_names.contains(&name.span) => {
                std::slice::from_ref(name)
            }
            Expr::CompoundIdentifier(parts) => parts,
            _ => return None,
        };
        let (first, last) = (parts.first()?, parts.last()?);
        let name = rename(&identifier(last))?;
        Some((first.span.union(&last.span), quote_identifier(&name).into_owned()))
    })
}

/// Puts the text that `rename` gives, if any, in place of each name that `nextval` is called with.
pub fn map_sequences(sql: &str, mut rename: impl FnMut(&str) -> Option<String>) -> Result<String> {
    edited(sql, |part| {
        let (Expr::Function(call), [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))]) =
            (part, arguments(part))
        else {
            return None;
        };
        let (argument, cast) = match argument {
            Expr::Cast { expr, data_type: DataType::Regclass, .. } => (expr.as_ref(), ""),
            other => (other, "::regclass"),
        };
        let Expr::Value(value) = argument else { return None };
        let (Value::SingleQuotedString(name), "nextval") =
            (&value.value, Name::from(&call.name).last())
        else {
            return None;
        };
        Some((value.span, format!("'{}'{cast}", rename(name)?.replace('\'', "''"))))
    })
}

impl IndexBody {
    /// As [`map_columns`] does.
    pub fn map_columns(&self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let mut keys = Vec::new();
        for IndexKey { label, expression, options } in &self.keys {
            let label =
                expression.is_none().then(|| rename(label)).flatten().unwrap_or(label.clone());
            let expression = expression.as_ref().map(|sql| map_columns(sql, &mut rename));
            keys.push(IndexKey {
                label,
                expression: expression.transpose()?,
                options: options.clone(),
            });
        }
        let included =
            self.included.iter().map(|name| rename(name).unwrap_or(name.clone())).collect();
        let predicate = self.predicate.as_ref().map(|sql| map_columns(sql, rename)).transpose()?;
        Ok(Self { method: self.method.clone(), keys, included, predicate })
    }
}

impl fmt::Display for IndexBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |key: &IndexKey| {
            key.expression.clone().unwrap_or_else(|| quote_identifier(&key.label).into())
                + &key.options
        };
        write!(f, "USING {} ({})", self.method, self.keys.iter().map(key).join(", "))?;
        if !self.included.is_empty() {
            let names = self.included.iter().map(|name| quote_identifier(name));
            write!(f, " INCLUDE ({})", names.format(", "))?;
        }
        self.predicate.iter().try_for_each(|predicate| write!(f, " WHERE {predicate}"))
    }
}
