//! Scalar expressions: one arm for each kind of syntax.

use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::Expr;
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{
    self, AccessExpr, CastKind, CeilFloorKind, Expr as Ast, Ident, Spanned, Subscript,
};
use sqlparser::tokenizer::Location;

use super::column_name::trim_function;
use super::operator::Pattern;
use super::typed::types_of;
use super::{Binder, Named, Typed};
use crate::parse::{At, Name, identifier, is_star, resolve_type};
use crate::postgres::array::multidimensional;
use crate::postgres::coercion::Coercion;
use crate::postgres::function::{Shape, internal, overloads};

/// Where an expression starts.
pub fn start_of(mut expr: &Ast) -> Location {
    loop {
        expr = match expr {
            Ast::BinaryOp { left: inner, .. }
            | Ast::Nested(inner)
            | Ast::Cast { expr: inner, .. }
            | Ast::UnaryOp { expr: inner, .. }
            | Ast::In { expr: inner, .. }
            | Ast::Between { expr: inner, .. } => inner,
            Ast::Function(function) => return Name::from(&function.name).place,
            Ast::Case { case_token, .. } => return case_token.0.span.start,
            other => return other.span().start,
        };
    }
}

pub fn unparenthesized(mut expr: &Ast) -> &Ast {
    while let Ast::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &Ast) -> Result<Typed> {
        match self.nested(|this| this.reusing_subquery(unparenthesized(expr), Self::dispatch)) {
            Err(error) if !error.has_place() => Err(error).at(start_of(expr)),
            bound => bound.and_then(|own| self.check_size(&own.expr).map(|()| own)),
        }
    }

    pub(super) fn exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Ast>,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn predicate(&mut self, expr: &Ast, construct: &str) -> Result<Expr> {
        let value = self.expr(expr)?;
        self.condition(value, construct).or_else(|error| Err(error).at(start_of(expr)))
    }

    fn call_on<'e>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'e Box<Ast>>,
    ) -> Result<Typed> {
        let arguments = self.exprs(arguments.into_iter().map(Box::as_ref))?;
        self.function_call(name, arguments)
    }

    fn test(&mut self, operand: &Ast, construct: &str, apply: fn(Expr) -> Expr) -> Result<Typed> {
        Ok(Typed::boolean(apply(self.predicate(operand, construct)?)))
    }

    fn dispatch(&mut self, expr: &Ast) -> Result<Typed> {
        let negate_if = |negated: &bool, value: Typed| {
            if *negated { Typed::boolean(!value.expr) } else { value }
        };
        match expr {
            Ast::Identifier(name) => self.identifier(name),
            Ast::CompoundIdentifier(parts) => {
                self.column(parts)?.ok_or_else(|| Error::internal("an empty name"))
            }
            Ast::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Ast::Value(value) => self.literal(&value.value),
            Ast::Interval(interval) => self.interval(interval),
            Ast::TypedString(typed) => {
                let value = self.literal(&typed.value.value)?;
                // Unlike a cast to `char`, a literal of it is not cut to one character.
                let is_char = matches!(
                    typed.data_type,
                    ast::DataType::Char(None) | ast::DataType::Character(None)
                );
                let ty =
                    if is_char { Type::of(Base::Bpchar) } else { resolve_type(&typed.data_type)? };
                self.coerce(value, ty, Coercion::Explicit)
            }
            Ast::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => {
                let ty = resolve_type(data_type)?;
                let value = match unparenthesized(expr) {
                    Ast::Array(array) if ty.is_array => {
                        self.array(&array.elem, Some(ty.element()))?
                    }
                    _ => self.expr(expr)?,
                };
                self.coerce(value, ty, Coercion::Explicit)
            }
            Ast::Collate { expr, collation } => match Name::from(collation).last() {
                "C" | "POSIX" | "default" | "ucs_basic" => self.expr(expr),
                other => Err(Error::unsupported(format_args!("the collation \"{other}\""))
                    .with_hint("Text sorts as under COLLATE \"C\".")),
            },
            Ast::UnaryOp { op, expr } => self.unary(op, expr),
            Ast::BinaryOp { left, op, right } => self.binary(expr, left, op, right),
            Ast::IsNormalized { expr, form, negated } => self.is_normalized(expr, form, *negated),
            Ast::IsJson { expr, kind, unique_keys, negated } => {
                self.is_json(expr, kind, unique_keys, *negated)
            }
            Ast::IsNull(operand) => self.null_test(operand, Expr::is_null),
            Ast::IsNotNull(operand) => self.null_test(operand, Expr::is_not_null),
            Ast::IsTrue(operand) => self.test(operand, "IS TRUE", Expr::is_true),
            Ast::IsNotTrue(operand) => self.test(operand, "IS NOT TRUE", Expr::is_not_true),
            Ast::IsFalse(operand) => self.test(operand, "IS FALSE", Expr::is_false),
            Ast::IsNotFalse(operand) => self.test(operand, "IS NOT FALSE", Expr::is_not_false),
            Ast::IsUnknown(operand) => self.test(operand, "IS UNKNOWN", Expr::is_null),
            Ast::IsNotUnknown(operand) => self.test(operand, "IS NOT UNKNOWN", Expr::is_not_null),
            Ast::IsDistinctFrom(left, right) => self.distinctness(left, right, true),
            Ast::IsNotDistinctFrom(left, right) => self.distinctness(left, right, false),
            Ast::Between { expr, negated, low, high } => self.between(expr, low, high, *negated),
            Ast::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                Ok(negate_if(negated, self.in_list(expr, list)?))
            }
            Ast::In { expr, target: ast::InTarget::Subquery(query), negated, .. } => {
                Ok(negate_if(negated, self.any_subquery(expr, "=", query, false)?))
            }
            Ast::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, right, false)
            }
            Ast::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, right, true)
            }
            Ast::Like { negated, any, expr, pattern, escape_char } => {
                self.pattern(Pattern::Like, *negated, *any, [expr, pattern], escape_char.as_deref())
            }
            Ast::ILike { negated, any, expr, pattern, escape_char } => self.pattern(
                Pattern::Ilike,
                *negated,
                *any,
                [expr, pattern],
                escape_char.as_deref(),
            ),
            Ast::SimilarTo { negated, expr, pattern, escape_char } => self.pattern(
                Pattern::Similar,
                *negated,
                false,
                [expr, pattern],
                escape_char.as_deref(),
            ),
            Ast::RLike { negated, expr, pattern, .. } => {
                Ok(negate_if(negated, self.call_on("~", [expr, pattern])?))
            }
            Ast::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Ast::Exists { subquery, negated } => Ok(negate_if(negated, self.exists(subquery)?)),
            Ast::Subquery(query) => self.scalar_subquery(query),
            Ast::Array(array) => self.array(&array.elem, None),
            Ast::Tuple(fields) => {
                let fields = self.row_items(fields)?;
                self.record(fields)
            }
            Ast::QualifiedWildcard(name, _) => {
                self.starred(name).and_then(|range| self.range_value(range))
            }
            Ast::Prefixed { prefix, .. } => {
                bail!(SYNTAX_ERROR, "syntax error at or near \"{prefix}\"")
            }
            Ast::Function(function) => self.function(function),
            Ast::AtTimeZone { timestamp, time_zone } => {
                self.call_on("timezone", [time_zone, timestamp])
            }
            Ast::Extract { field, expr, .. } => {
                let field = Typed::text(field.to_string().to_ascii_lowercase().trim_matches('\''));
                let value = self.expr(expr)?;
                self.function_call("extract", vec![field, value])
            }
            Ast::Ceil {
                expr,
                field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime),
            } => self.call_on("ceil", [expr]),
            Ast::Floor {
                expr,
                field: CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime),
            } => self.call_on("floor", [expr]),
            Ast::Position { expr, r#in } => self.call_on("strpos", [r#in, expr]),
            Ast::Overlay { expr, overlay_what, overlay_from, overlay_for } => self.call_on(
                "overlay",
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for),
            ),
            Ast::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let mut arguments = self.exprs(
                    [expr].into_iter().chain(substring_from).chain(substring_for).map(Box::as_ref),
                )?;
                if substring_from.is_none() && substring_for.is_some() {
                    arguments.insert(1, Typed::constant(1, Type::INT4));
                }
                self.function_call(if *shorthand { "substr" } else { "substring" }, arguments)
            }
            Ast::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters =
                    trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                let arguments = self.exprs([expr.as_ref()].into_iter().chain(characters))?;
                self.function_call(trim_function(trim_where.as_ref()), arguments)
            }
            other => Err(Error::unsupported(format_args!("the expression {other}"))),
        }
    }

    fn identifier(&mut self, ident: &Ident) -> Result<Typed> {
        let name = identifier(ident);
        if let Some(column) = self.column(std::slice::from_ref(ident))? {
            return Ok(column);
        }
        if let Some(range) = self.whole_row(std::slice::from_ref(&name), ident.span.start)? {
            return self.range_value(range);
        }
        let is_keyword =
            |words: &str| ident.quote_style.is_none() && words.split(' ').contains(&name.as_str());
        match name.as_str() {
            _ if is_keyword(
                "current_schema current_role current_user session_user user current_catalog",
            ) =>
            {
                self.function_call(&name, Vec::new())
            }
            _ if is_keyword(crate::postgres::names::RESERVED_WORDS) => {
                bail!(SYNTAX_ERROR, "syntax error at or near \"{}\"", ident.value)
            }
            _ => bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
        }
    }

    /// The fields of a row, or else the one value.
    pub(super) fn operands(&mut self, expr: &Ast) -> Result<Vec<Typed>> {
        match self.row_fields(expr)? {
            Some(fields) => Ok(fields.into_iter().map(|field| field.value).collect()),
            None => Ok(vec![self.expr(expr)?]),
        }
    }

    fn null_test(&mut self, operand: &Ast, test: fn(Expr) -> Expr) -> Result<Typed> {
        let tests = self.operands(operand)?.into_iter().map(|field| test(field.expr));
        Ok(Typed::boolean(crate::plan::build::all(tests.collect())))
    }

    fn array(&mut self, elements: &[Ast], declared: Option<Type>) -> Result<Typed> {
        let values = self.exprs(elements)?;
        if types_of(&values).iter().any(|ty| ty.is_array) {
            return Err(multidimensional());
        }
        let (values, ty) = match declared {
            Some(ty) => (
                values
                    .into_iter()
                    .map(|value| self.convert(value, ty, Coercion::Explicit))
                    .try_collect()?,
                ty,
            ),
            None if values.is_empty() => {
                return Err(error!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                    .with_hint(
                        "Explicitly cast to the desired type, for example ARRAY[]::integer[].",
                    ));
            }
            None => {
                let (values, ty) = self.unify(values, "ARRAY")?;
                (values.into_iter().map(|value| Typed::new(value, ty)).collect(), ty)
            }
        };
        Ok(self.call_passing_records(&internal::ARRAY, values, ty.array()))
    }

    /// Subscripts and field selection.
    fn access(&mut self, root: &Ast, chain: &[AccessExpr]) -> Result<Typed> {
        let field = |access: &AccessExpr| match access {
            AccessExpr::Dot(Ast::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        if chain.last().is_some_and(is_star) {
            return Err(Error::unsupported("expanding this value with .*"));
        }
        let names: Vec<Ident> = chain.iter().map_while(field).collect();
        let mut value = match (root, &names[..]) {
            (_, []) => self.expr(root)?,
            (Ast::Identifier(first), _) => {
                self.expr(&Ast::CompoundIdentifier([std::slice::from_ref(first), &names].concat()))?
            }
            (_, [name]) => self.field(root, &identifier(name))?,
            _ => return Err(Error::unsupported("selecting a field of a field")),
        };
        for access in &chain[names.len()..] {
            let AccessExpr::Subscript(subscript) = access else {
                return Err(Error::unsupported("selecting a field of an element"));
            };
            value = self.subscript(value, subscript)?;
        }
        Ok(value)
    }

    /// The fields of a row, a record, or the result of a function.
    pub(super) fn fields(&mut self, record: &Ast) -> Result<Vec<Named>> {
        let has_columns =
            |name: &str| overloads(name).iter().any(|found| found.shape != Shape::Value);
        match (self.row_fields(record)?, unparenthesized(record)) {
            (Some(fields), _) => Ok(fields),
            (None, Ast::Function(function)) if has_columns(Name::from(&function.name).last()) => {
                let arguments = self.exprs(super::arguments::plain_arguments(function)?)?;
                self.function_columns(Name::from(&function.name).last(), arguments)
            }
            _ => self.expr(record).and_then(|record| self.stored_fields(&record)),
        }
    }

    fn field(&mut self, record: &Ast, name: &str) -> Result<Typed> {
        let found = self.fields(record)?.into_iter().find(|field| field.name == name);
        found.map(|field| field.value).ok_or_else(|| {
            error!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type")
        })
    }

    /// Calls a function, expanding it if it returns a set. A lone column has no name.
    pub(super) fn function_columns(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
    ) -> Result<Vec<Named>> {
        let (function, arguments, result) = self.overload(name, arguments)?;
        let call = self.call_passing_records(function, arguments, result);
        if function.shape == Shape::Value {
            return Ok(vec![call.named("")]);
        }
        let row = self.unnested(name, call.expr.clone())?;
        self.records.inherit(&row, [&call.expr]);
        Ok(match function.shape.columns(result)[..] {
            [(name, ty)] => vec![Typed::new(row, ty).named(name)],
            ref pair => pair
                .iter()
                .map(|&(name, ty)| Typed::new(row.clone().field(name), ty).named(name))
                .collect(),
        })
    }

    fn subscript(&mut self, value: Typed, subscript: &Subscript) -> Result<Typed> {
        if let (Subscript::Index { index }, true) = (subscript, value.ty.is(Base::Jsonb)) {
            let key = self.expr(index)?;
            // As a path, so that one key serves for an object and for an array.
            let key = self.convert(key, Type::TEXT, Coercion::Explicit)?;
            let path = self.call(&internal::ARRAY, vec![key], Type::TEXT.array());
            return self.call_named("#>", vec![value, path]);
        }
        if !value.ty.is_array {
            bail!(
                DATATYPE_MISMATCH,
                "cannot subscript type {} because it does not support subscripting",
                value.ty.sql_name()
            );
        }
        let (ty, is_vector) = (value.ty.with(value.ty.element().modifier), value.ty.is_vector());
        let mut bound = |bound: Option<&Ast>, default: i32| match bound {
            Some(bound) => {
                let bound = self
                    .expr(bound)
                    .and_then(|bound| self.assign(bound, Type::INT4, "array subscript"))?;
                if is_vector {
                    self.operate(bound, "+", Typed::constant(1, Type::INT4))
                } else {
                    Ok(bound)
                }
            }
            None => Ok(Typed::constant(default, Type::INT4)),
        };
        match subscript {
            Subscript::Index { index } => {
                let arguments = vec![value, bound(Some(index), 0)?];
                Ok(self.call_passing_records(&internal::ELEMENT, arguments, ty.element()))
            }
            Subscript::Slice { lower_bound, upper_bound, stride: None } => {
                let arguments = vec![
                    value,
                    bound(lower_bound.as_ref(), 1)?,
                    bound(upper_bound.as_ref(), i32::MAX)?,
                ];
                Ok(self.call_passing_records(&internal::SLICE, arguments, ty))
            }
            Subscript::Slice { .. } => bail!(SYNTAX_ERROR, "syntax error at or near \":\""),
        }
    }
}
