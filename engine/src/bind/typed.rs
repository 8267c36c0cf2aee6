//! Bound expressions, and the calls and casts that build them.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{Placeholder, ScalarFunction};
use datafusion::logical_expr::{Expr, ScalarUDF, cast};
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;

use super::{Binder, Parameters};
use crate::error::FromDataFusion;
use crate::postgres::cast::{is_relabeling, is_widening};
use crate::postgres::coercion::{Coercion, coercion, common_numeric, common_type};
use crate::postgres::function::{self, Function, Resolution, ScalarCall, Shape, internal};
use crate::postgres::numeric::Numeric;

#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    pub value: Typed,
}

impl Typed {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::BOOL)
    }

    pub fn constant(value: impl Into<ScalarValue>, ty: Type) -> Self {
        Self::new(Expr::Literal(value.into(), None), ty)
    }

    pub fn text(text: &str) -> Self {
        Self::constant(ScalarValue::Utf8View(Some(text.to_owned())), Type::TEXT)
    }

    /// A literal whose type its use will decide.
    pub fn untyped(text: Option<&str>) -> Self {
        Self::constant(ScalarValue::Utf8View(text.map(str::to_owned)), Type::UNKNOWN)
    }

    pub fn null(ty: Type) -> Result<Self> {
        Ok(Self::constant(ScalarValue::try_new_null(&ty.arrow()).sql()?, ty))
    }

    /// A fixed decimal where one can hold the value, so that arithmetic on it stays on integers.
    pub fn numeric(value: Numeric) -> Self {
        let scale = value.scale().max(0);
        let ty = crate::postgres::coercion::decimal_or_bare(value.magnitude(), scale);
        match ty.decimal() {
            Some((precision, scale)) => Self::constant(
                ScalarValue::Decimal128(value.rescaled(scale.into()), precision, scale),
                ty,
            ),
            None => {
                let bytes = value.encode();
                Self::constant(
                    ScalarValue::FixedSizeBinary(bytes.len() as i32, Some(bytes.into())),
                    ty,
                )
            }
        }
    }

    /// A computed constant. A bare numeric takes the form that a literal would.
    pub fn computed(value: ScalarValue, ty: Type) -> Self {
        match value {
            ScalarValue::FixedSizeBinary(_, Some(bytes)) if ty == Type::NUMERIC => {
                Self::numeric(Numeric::decode(&bytes))
            }
            value => Self::constant(value, ty),
        }
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self.literal()? {
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }

    pub fn is_unknown(&self) -> bool {
        self.ty.is(Base::Unknown)
    }

    pub fn named(self, name: impl Into<String>) -> Named {
        Named { name: name.into(), value: self }
    }
}

pub fn types_of(values: &[Typed]) -> Vec<Type> {
    values.iter().map(|value| value.ty).collect()
}

pub fn no_such_function(name: &str, types: &[Type]) -> Error {
    error!(UNDEFINED_FUNCTION, "function {name}({}) does not exist", types.iter().map(|ty| ty.sql_name()).join(", "))
        .with_hint("No function matches the given name and argument types. You might need to add explicit type casts.")
}

pub fn no_such_operator(symbol: &str, types: &[Type]) -> Error {
    let mut words: Vec<String> = types.iter().map(|ty| ty.sql_name()).collect();
    words.insert(words.len().saturating_sub(1), symbol.to_owned());
    error!(UNDEFINED_FUNCTION, "operator does not exist: {}", words.join(" "))
        .with_hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

impl Binder<'_> {
    /// Calls `function`, or gives its value if that is a constant.
    fn fold(
        &self,
        function: &'static Function,
        arguments: Vec<Typed>,
        result: Type,
    ) -> (Typed, Option<Error>) {
        let call = ScalarCall::new(function, types_of(&arguments), result, self.context.clone());
        self.role_reads.update(|count| count + usize::from(function.reads_role));
        let constants = arguments.iter().map(|argument| argument.literal()?.to_array().ok());
        let constants = constants.collect::<Option<Vec<_>>>();
        let mut fault = None;
        if let Some(constants) =
            constants.filter(|_| !function.is_volatile && function.shape == Shape::Value)
        {
            match call
                .evaluate(&constants, 1)
                .and_then(|value| ScalarValue::try_from_array(&value, 0).sql())
            {
                Ok(value) => return (Typed::constant(value, result), None),
                Err(error) => fault = Some(error),
            }
        }
        let arguments = arguments.into_iter().map(|argument| argument.expr).collect();
        let call = ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(call)), arguments);
        (Typed::new(Expr::ScalarFunction(call), result), fault)
    }

    /// A call that fails on constants is kept, as it may be in a branch that is never taken.
    pub(super) fn call(
        &self,
        function: &'static Function,
        arguments: Vec<Typed>,
        result: Type,
    ) -> Typed {
        match self.fold(function, arguments, result).0 {
            Typed { expr: Expr::Literal(value, _), ty } => Typed::computed(value, ty),
            call => call,
        }
    }

    /// Finds the function or operator that takes `arguments`, and converts them for it.
    pub(super) fn overload(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
    ) -> Result<(&'static Function, Vec<Typed>, Type)> {
        let (types, is_operator) = (types_of(&arguments), !name.contains(char::is_alphabetic));
        let missing = || {
            if is_operator {
                no_such_operator(name, &types)
            } else {
                no_such_function(name, &types)
            }
        };
        let (function, parameters, result) =
            match function::resolve(function::overloads(name), &types, is_operator) {
                Resolution::Found(found) => found,
                Resolution::Missing => return Err(missing()),
                Resolution::Ambiguous => {
                    let message = missing().message().replace("does not exist", "is not unique");
                    return Err(error!(AMBIGUOUS_FUNCTION, "{message}")
                        .with_hint("You might need to add explicit type casts."));
                }
            };
        let is_fixed = matches!(function.signature, function::Signature::Fixed(..));
        let converted =
            arguments.into_iter().zip(parameters).map(|(argument, ty)| match is_fixed {
                true => self.coerce(argument, ty, Coercion::Implicit),
                false => self.convert(argument, ty, Coercion::Implicit),
            });
        Ok((function, converted.try_collect()?, result))
    }

    pub(super) fn call_named(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let (function, arguments, result) = self.overload(name, arguments)?;
        Ok(self.call(function, arguments, result))
    }

    /// Converts to `to`. If that is bare `numeric`, the result may be a fixed decimal.
    pub(super) fn coerce(&mut self, value: Typed, to: Type, setting: Coercion) -> Result<Typed> {
        if to != Type::NUMERIC {
            return self.convert(value, to, setting);
        }
        if let Some(text) = value.as_text().filter(|_| value.is_unknown()) {
            return Ok(Typed::numeric(Numeric::parse(text)?));
        }
        let fitted = common_numeric([value.ty]);
        Ok(match self.convert(value, fitted, setting)? {
            Typed { expr: Expr::Literal(value, _), ty } => Typed::computed(value, ty),
            converted => converted,
        })
    }

    /// Converts to exactly `to`, which `setting` must allow.
    pub(super) fn convert(&mut self, value: Typed, to: Type, setting: Coercion) -> Result<Typed> {
        let from = value.ty;
        if from == to {
            return Ok(value);
        }
        if coercion(from, to).is_none_or(|needed| needed > setting) {
            bail!(CANNOT_COERCE, "cannot cast type {} to {}", from.sql_name(), to.sql_name());
        }
        if let (Expr::Placeholder(placeholder), true) = (&value.expr, value.is_unknown()) {
            let typed = self.infer_parameter(placeholder, to.unmodified())?;
            return self.convert(typed, to, setting);
        }
        if is_relabeling(from, to) {
            return Ok(Typed::new(value.expr, to));
        }
        match value.literal() {
            Some(constant) if constant.is_null() => return Typed::null(to),
            None if is_widening(from, to) => {
                return Ok(Typed::new(cast(value.expr, to.arrow()), to));
            }
            _ => {}
        }
        let function = if setting == Coercion::Explicit {
            &internal::CAST
        } else {
            &internal::ASSIGNMENT_CAST
        };
        match self.fold(function, vec![value], to) {
            // A malformed literal is an error wherever it stands.
            (_, Some(fault)) if from.is(Base::Unknown) => Err(fault),
            (converted, _) => Ok(converted),
        }
    }

    fn infer_parameter(&mut self, placeholder: &Placeholder, ty: Type) -> Result<Typed> {
        let number = crate::bind::literal::parameter_number(&placeholder.id)?;
        if let Parameters::Types(types) = &mut self.parameters
            && let Some(slot) = types.get_mut(number - 1)
        {
            if !slot.is(Base::Unknown) && *slot != ty {
                bail!(AMBIGUOUS_PARAMETER, "inconsistent types deduced for parameter ${number}");
            }
            *slot = ty;
        }
        self.parameter(number)
    }

    /// Converts a value that is about to be stored in `target`.
    pub(super) fn assign(&mut self, value: Typed, to: Type, target: &str) -> Result<Typed> {
        if coercion(value.ty, to).is_none_or(|needed| needed > Coercion::Assignment) {
            let (to, from) = (to.sql_name(), value.ty.sql_name());
            return Err(error!(
                DATATYPE_MISMATCH,
                "{target} is of type {to} but expression is of type {from}"
            )
            .with_hint("You will need to rewrite or cast the expression."));
        }
        self.convert(value, to, Coercion::Assignment)
    }

    pub(super) fn condition(&mut self, value: Typed, construct: &str) -> Result<Expr> {
        if !value.ty.is(Base::Bool) && !value.is_unknown() {
            bail!(
                DATATYPE_MISMATCH,
                "argument of {construct} must be type boolean, not type {}",
                value.ty.sql_name()
            );
        }
        Ok(self.convert(value, Type::BOOL, Coercion::Implicit)?.expr)
    }

    /// Converts `values` to their common type.
    pub(super) fn unify(
        &mut self,
        mut values: Vec<Typed>,
        construct: &str,
    ) -> Result<(Vec<Expr>, Type)> {
        if common(&types_of(&values), construct)?.is(Base::Numeric) {
            // A quoted number has its own scale, which the common type must have room for.
            let read = |value: Typed| match value.as_text().is_some()
                || matches!(value.expr, Expr::Placeholder(_))
            {
                true => self.coerce(value, Type::NUMERIC, Coercion::Implicit),
                false if value.is_unknown() && value.literal().is_none() => {
                    self.convert(value, Type::NUMERIC, Coercion::Implicit)
                }
                false => Ok(value),
            };
            values = values.into_iter().map(read).try_collect()?;
        }
        let ty = common(&types_of(&values), construct)?;
        let converted =
            values.into_iter().map(|value| Ok(self.convert(value, ty, Coercion::Implicit)?.expr));
        Ok((converted.collect::<Result<_>>()?, ty))
    }
}

fn common(types: &[Type], construct: &str) -> Result<Type> {
    common_type(types).map_err(|(first, second)| {
        error!(
            DATATYPE_MISMATCH,
            "{construct} types {} and {} cannot be matched",
            first.sql_name(),
            second.sql_name()
        )
    })
}
