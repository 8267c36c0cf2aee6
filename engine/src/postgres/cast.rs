//! The kernels that convert a column from one type to another.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Builder};
use arrow::compute::{CastOptions, cast_with_options};
use firesteel_catalog::{Base, Error, Modifier, Result, Type, bail, error};

use super::coercion::{Coercion, exact_digits, is_number};
use super::context::Context;
use super::datetime::{Date, Interval, MICROS_PER_DAY, Time, Timestamp, TimestampTz};
use super::float::{self, Float};
use super::numeric::{Numeric, POWERS_OF_TEN, divide_rounded};
use super::value::{Input, Reader, build, map, map_elements};
use super::{input, json, output};

pub fn out_of_range(ty: Type) -> Error {
    match ty.modifier {
        Modifier::Decimal(precision, scale) => error!(NUMERIC_OUT_OF_RANGE, "numeric field overflow")
            .with_hint(format!(
                "A field with precision {precision}, scale {scale} must round to an absolute value less than 10^{}.",
                i32::from(precision) - i32::from(scale)
            )),
        _ if ty.is(Base::Numeric) => super::numeric::overflow(),
        _ => error!(NUMERIC_OUT_OF_RANGE, "{ty} out of range"),
    }
}

/// Whether values of `from` are already valid values of `to`, bit for bit.
pub fn is_relabeling(from: Type, to: Type) -> bool {
    if from.arrow() != to.arrow() {
        return false;
    }
    let (from, to) = (from.element(), to.element());
    let keeps_values = from.base == to.base
        || from.is_oid() && to.is_oid()
        || (from.is_string() || from.is(Base::Char))
            && matches!(to.base, Base::Text | Base::Varchar)
        || from.is(Base::Jsonb) && to.is(Base::Json);
    keeps_values && (to.modifier == Modifier::None || to.base == Base::Numeric || from == to)
}

/// Whether Arrow's own cast gives PostgreSQL's answer for every value, and cannot fail.
pub fn is_widening(from: Type, to: Type) -> bool {
    match (exact_digits(from), exact_digits(to)) {
        (Some((precision, scale)), Some((to_precision, to_scale))) => {
            let whole_digits = |precision, scale| i32::from(precision) - i32::from(scale);
            (from.is_integer() || !to.is_integer())
                && (0..=to_scale).contains(&scale)
                && whole_digits(precision, scale) <= whole_digits(to_precision, to_scale)
        }
        _ => {
            to.is(Base::Float8)
                && matches!(from.base, Base::Int2 | Base::Int4 | Base::Float4)
                && !from.is_array
        }
    }
}

/// Converts `array`. An explicit cast cuts text that is too long, where any other fails.
pub fn cast(
    array: &ArrayRef,
    from: Type,
    to: Type,
    coercion: Coercion,
    context: &Context,
) -> Result<ArrayRef> {
    use Base as B;
    if is_relabeling(from, to) {
        return Ok(array.clone());
    }
    if from.is_array && to.is_array {
        return map_elements(array, |items| {
            cast(items, from.element(), to.element(), coercion, context)
        });
    }
    if is_number(from) && is_number(to) {
        return cast_number(array, from, to);
    }
    let is_text = |ty: Type| ty.is_string() || ty.is(B::Char) || ty.is(B::Unknown);
    if is_text(from) || is_text(to) {
        let text = match from.base {
            _ if is_text(from) => array.clone(),
            B::Bool if !from.is_array => {
                map(array, |value| Ok(if value { "true" } else { "false" }))?
            }
            _ => output::to_text(array, from, context)?,
        };
        return match to.modifier {
            Modifier::Length(_) => {
                fit_modifier(input::parse(&text, to.unmodified(), context)?, to, coercion)
            }
            _ => input::parse(&text, to, context),
        };
    }
    let zone = context.zone();
    let values = match (from.base, to.base) {
        _ if from.base == to.base => Ok(array.clone()),
        (B::Bool, B::Int4) => map(array, |value: bool| Ok(i32::from(value))),
        (B::Int4, B::Bool) => map(array, |value: i32| Ok(value != 0)),
        (B::Int2, _) if to.is_oid() => map(array, |value: i16| Ok(value as u32)),
        (B::Int4, _) if to.is_oid() => map(array, |value: i32| Ok(value as u32)),
        (B::Int8, _) if to.is_oid() => {
            map(array, |value: i64| u32::try_from(value).map_err(|_| out_of_range(to)))
        }
        (_, B::Int4) if from.is_oid() => map(array, |oid: u32| Ok(oid as i32)),
        (_, B::Int8) if from.is_oid() => map(array, |oid: u32| Ok(i64::from(oid))),
        (B::Date, B::Timestamp) => map(array, Date::midnight),
        (B::Date, B::TimestampTz) => map(array, |date: Date| zone.instant(date.midnight()?)),
        (B::Timestamp, B::Date) => map(array, |local: Timestamp| Ok(local.date())),
        (B::Timestamp, B::Time) => {
            map(array, |local: Timestamp| Ok(local.is_finite().then(|| local.time())))
        }
        (B::Timestamp, B::TimestampTz) => map(array, |local| zone.instant(local)),
        (B::TimestampTz, _) => {
            let local = map(array, |instant| zone.local(instant))?;
            return cast(&local, Type::TIMESTAMP, to, coercion, context);
        }
        (B::Time, B::Interval) => map(array, |time: Time| Interval::new(0, 0, time.0)),
        (B::Interval, B::Time) => {
            map(array, |span: Interval| Ok(Time(span.micros.rem_euclid(MICROS_PER_DAY))))
        }
        (B::Json, B::Jsonb) => map(array, json::canonical),
        (B::Jsonb, _) => return cast_json_scalar(array, to, context),
        _ => bail!(CANNOT_COERCE, "cannot cast type {} to {}", from.sql_name(), to.sql_name()),
    }?;
    fit_modifier(values, to, coercion)
}

fn cast_json_scalar(array: &ArrayRef, to: Type, context: &Context) -> Result<ArrayRef> {
    let wanted = if to.is(Base::Bool) { json::Kind::Boolean } else { json::Kind::Number };
    let texts = map(array, |text: &str| match json::Kind::of(text) {
        kind if kind == wanted => Ok(text),
        kind => bail!(
            INVALID_PARAMETER_VALUE,
            "cannot cast jsonb {} to type {}",
            kind.name(),
            to.sql_name()
        ),
    })?;
    match wanted {
        json::Kind::Boolean => input::parse(&texts, to, context),
        _ => cast(&map(&texts, Numeric::parse)?, Type::NUMERIC, to, Coercion::Explicit, context),
    }
}

fn cast_number(array: &ArrayRef, from: Type, to: Type) -> Result<ArrayRef> {
    let by_arrow = |array: &ArrayRef, to: Type| {
        let options = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(array, &to.arrow(), &options).map_err(|_| out_of_range(to))
    };
    if is_widening(from, to) || from.is_integer() && !to.is(Base::Numeric) {
        return by_arrow(array, to);
    }
    match (from.base, to.base) {
        (Base::Float4, Base::Numeric) => to_numeric(array, to, from_float::<f32>),
        (Base::Float8, Base::Numeric) => to_numeric(array, to, from_float::<f64>),
        (Base::Numeric, Base::Numeric) => to_numeric(array, to, Ok::<Numeric, _>),
        (_, Base::Numeric) => {
            to_numeric(&by_arrow(array, Type::INT8)?, to, |value: i64| Ok(value.into()))
        }
        (Base::Numeric, Base::Float8) => map(array, |value: Numeric| match value.to_f64() {
            float if float.is_normal() || value.is_zero() => Ok(float),
            _ => float::parse::<f64>(&value.to_string()),
        }),
        (Base::Numeric, Base::Float4) => {
            map(array, |value: Numeric| float::parse::<f32>(&value.to_string()))
        }
        (Base::Float8, Base::Float4) => map(array, |value: f64| match value as f32 {
            narrow if narrow.is_infinite() && value.is_finite() => Err(float::overflow()),
            narrow if narrow == 0.0 && value != 0.0 => Err(float::underflow()),
            narrow => Ok(narrow),
        }),
        (Base::Numeric, _) => {
            let whole = |value: Numeric| i64::try_from(value.rescaled(0)?).ok();
            by_arrow(&map(array, |value| whole(value).ok_or_else(|| out_of_range(to)))?, to)
        }
        _ => by_arrow(
            &map(&by_arrow(array, Type::FLOAT8)?, |value: f64| Ok(value.round_ties_even()))?,
            to,
        ),
    }
}

fn from_float<F: Float>(value: F) -> Result<Numeric> {
    Numeric::from_float(value.into(), F::DIGITS as usize)
}

/// Converts every value to a numeric of type `to`.
pub fn to_numeric<'a, T: Input<'a>>(
    array: &'a dyn Array,
    to: Type,
    convert: impl Fn(T) -> Result<Numeric>,
) -> Result<ArrayRef> {
    let reader = Reader::<T>::new(array)?;
    build_numeric(array.len(), to, |row| reader.get(row).map(&convert).transpose())
}

/// Builds a numeric column of type `ty`, rounding to its scale if it has one.
pub fn build_numeric(
    rows: usize,
    ty: Type,
    mut value: impl FnMut(usize) -> Result<Option<Numeric>>,
) -> Result<ArrayRef> {
    let Some((precision, scale)) = ty.decimal() else { return build(rows, value) };
    let limit = POWERS_OF_TEN[usize::from(precision)].unsigned_abs();
    let fit = |value: Numeric| {
        let scaled = value.rescaled(scale.into());
        scaled.filter(|scaled| scaled.unsigned_abs() < limit).ok_or_else(|| out_of_range(ty))
    };
    let mut builder = Decimal128Builder::with_capacity(rows).with_data_type(ty.arrow());
    for row in 0..rows {
        builder.append_option(value(row)?.map(fit).transpose()?);
    }
    Ok(Arc::new(builder.finish()))
}

/// Applies the length or the fractional digits of `ty` to values of its base type.
pub fn fit_modifier(array: ArrayRef, ty: Type, coercion: Coercion) -> Result<ArrayRef> {
    match ty.modifier {
        Modifier::Length(_) | Modifier::Fraction(_) if ty.is_array => {
            map_elements(&array, |items| fit_modifier(items.clone(), ty.element(), coercion))
        }
        // No value has more characters than bytes.
        Modifier::Length(length)
            if let Some(texts) = array.as_string_view_opt()
                && texts.lengths().all(|bytes| bytes <= length) =>
        {
            Ok(array.clone())
        }
        Modifier::Length(length) => map(&array, |text: &str| {
            let end = text.char_indices().nth(length as usize).map_or(text.len(), |(at, _)| at);
            let (kept, cut) = text.split_at(end);
            if coercion != Coercion::Explicit && cut.bytes().any(|byte| byte != b' ') {
                bail!(STRING_TOO_LONG, "value too long for type {ty}");
            }
            Ok(if ty.base == Base::Bpchar { kept.trim_end_matches(' ') } else { kept })
        }),
        Modifier::Fraction(digits @ ..6) => {
            let unit = POWERS_OF_TEN[6 - usize::from(digits)];
            let round = |micros: i64| match micros {
                i64::MIN | i64::MAX => micros,
                _ => i64::try_from(divide_rounded(micros.into(), unit) * unit).unwrap_or(micros),
            };
            match ty.base {
                Base::Time => map(&array, |Time(micros)| Ok(Time(round(micros)))),
                Base::Timestamp => map(&array, |Timestamp(micros)| Ok(Timestamp(round(micros)))),
                Base::TimestampTz => {
                    map(&array, |TimestampTz(micros)| Ok(TimestampTz(round(micros))))
                }
                _ => map(&array, |span: Interval| {
                    Ok(Interval { micros: round(span.micros), ..span })
                }),
            }
        }
        _ => Ok(array),
    }
}
