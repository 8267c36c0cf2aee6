//! Literals and parameters.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;
use firesteel_catalog::{Error, Result, Type, bail, error};
use sqlparser::ast::{self, Value};

use super::{Binder, Parameters, Typed};
use crate::postgres::coercion::Coercion;
use crate::postgres::datetime::{Interval, Unit};
use crate::postgres::input::parse_integer;
use crate::postgres::numeric::Numeric;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The `n` of `$n`.
pub fn parameter_number(name: &str) -> Result<usize> {
    let digits =
        name.strip_prefix('$').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
    let digits =
        digits.ok_or_else(|| error!(SYNTAX_ERROR, "syntax error at or near \"{name}\""))?;
    let number = digits.parse().ok().filter(|number| (1..=MAX_PARAMETERS).contains(number));
    number.ok_or_else(|| error!(UNDEFINED_PARAMETER, "there is no parameter {name}"))
}

/// A number has the narrowest of `integer`, `bigint` and `numeric` that holds it.
pub fn number(text: &str) -> Result<Typed> {
    match parse_integer::<i64>(text, Type::INT8) {
        Ok(wide) => Ok(match i32::try_from(wide) {
            Ok(narrow) => Typed::constant(narrow, Type::INT4),
            Err(_) => Typed::constant(wide, Type::INT8),
        }),
        Err(_) => Ok(Typed::numeric(Numeric::parse(&text.replace('_', ""))?)),
    }
}

impl Binder<'_> {
    pub(super) fn literal(&mut self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(text, _) => number(text),
            Value::Boolean(value) => Ok(Typed::constant(*value, Type::BOOL)),
            Value::Null => Ok(Typed::untyped(None)),
            Value::Placeholder(name) => self.parameter(parameter_number(name)?),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::NationalStringLiteral(text)
            | Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
                Ok(Typed::untyped(Some(text)))
            }
            other => Err(Error::unsupported(format_args!("the literal {other}"))),
        }
    }

    pub(super) fn parameter(&mut self, number: usize) -> Result<Typed> {
        match &mut self.parameters {
            Parameters::Values(values) => match values.get(number - 1) {
                Some(given) => Ok(Typed::computed(given.value.clone(), given.ty)),
                None => bail!(UNDEFINED_PARAMETER, "there is no parameter ${number}"),
            },
            Parameters::Types(types) => {
                types.resize(types.len().max(number), Type::UNKNOWN);
                let (id, ty) = (format!("${number}"), types[number - 1]);
                let field = Some(Arc::new(Field::new(&id, ty.arrow(), true)));
                Ok(Typed::new(Expr::Placeholder(Placeholder { id, field }), ty))
            }
        }
    }

    /// The value of something that the plan's shape depends on, such as a LIMIT. There is none
    /// while parameters have only types.
    pub(super) fn constant(&mut self, value: &Typed, what: &str) -> Result<Option<ScalarValue>> {
        use crate::plan::inspect::{contains, reads_rows};
        if let Some(constant) = value.literal() {
            return Ok(Some(constant.clone()));
        }
        if reads_rows(&value.expr) {
            return Err(Error::unsupported(format_args!("{what} that is not a constant")));
        }
        if contains(&value.expr, |part| matches!(part, Expr::Placeholder(_))) {
            self.needs_values = true;
            return Ok(None);
        }
        crate::exec::evaluate_constant(&value.expr).map(Some)
    }

    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Typed> {
        let value = self.expr(&interval.value)?;
        let Some(field) = interval.last_field.as_ref().or(interval.leading_field.as_ref()) else {
            return self.convert(value, Type::INTERVAL, Coercion::Explicit);
        };
        let unit = Unit::parse(&field.to_string().to_ascii_lowercase());
        let unit =
            unit.ok_or_else(|| Error::unsupported(format_args!("the interval field {field}")))?;
        // Spark writes the amount without quotes.
        let text = self.convert(value, Type::TEXT, Coercion::Explicit)?;
        let text = text
            .as_text()
            .ok_or_else(|| Error::unsupported("an interval literal that is not a constant"))?;
        let value = ScalarValue::IntervalMonthDayNano(Some(Interval::parse(text, unit)?.into()));
        Ok(Typed::constant(value, Type::INTERVAL))
    }
}
