//! The aggregates in which DataFusion's own would differ from PostgreSQL's: sums that must not
//! wrap, and extremes of types that Arrow orders differently.
//!
//! Each is a fold whose input, state and result have one type. The binder widens the argument
//! first, and builds averages and the like from these.

mod bits;
mod collect;
mod distinct;
mod fold;
mod window;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Builder};
use arrow::datatypes::Decimal128Type;
pub use bits::bitwise;
pub use collect::collect;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::AggregateUDF;
use firesteel_catalog::{Base, MAX_PRECISION, Result, Type};
use fold::{Fold, FoldAggregate};
pub use window::{GeneralWindow, Task};

use super::cast::out_of_range;
use super::datetime::Interval;
use super::numeric::{Numeric, POWERS_OF_TEN};
use super::value::{Input, Output};
use super::{float, numeric};

/// The type that values of `ty` are summed in, which is also the result's.
pub fn sum_type(ty: Type) -> Option<Type> {
    Some(match (ty.base, ty.decimal()) {
        _ if ty.is_array => return None,
        (Base::Int2 | Base::Int4, _) => Type::INT8,
        (Base::Int8, _) => Type::inferred_decimal(MAX_PRECISION, 0),
        (_, Some((_, scale @ 0..))) => Type::inferred_decimal(MAX_PRECISION, scale),
        (Base::Numeric | Base::Float4 | Base::Float8 | Base::Interval, _) => ty.unmodified(),
        _ => return None,
    })
}

/// The sum of values that already have their [`sum_type`].
pub fn sum(ty: Type) -> Arc<AggregateUDF> {
    match ty.base {
        Base::Int8 => FoldAggregate::<Sum<i64>>::udf("sum", ty),
        Base::Float4 => FoldAggregate::<Sum<f32>>::udf("sum", ty),
        Base::Float8 => FoldAggregate::<Sum<f64>>::udf("sum", ty),
        Base::Interval => FoldAggregate::<Sum<Interval>>::udf("sum", ty),
        _ if ty.decimal().is_some() => FoldAggregate::<Sum<Scaled>>::udf("sum", ty),
        _ => FoldAggregate::<Sum<Numeric>>::udf("sum", ty),
    }
}

/// `max` if `GREATEST`, and otherwise `min`.
pub fn extreme<const GREATEST: bool>(ty: Type) -> Arc<AggregateUDF> {
    let name = if GREATEST { "max" } else { "min" };
    match ty.base {
        Base::Float4 if !ty.is_array => FoldAggregate::<Extreme<f32, GREATEST>>::udf(name, ty),
        Base::Float8 if !ty.is_array => FoldAggregate::<Extreme<f64, GREATEST>>::udf(name, ty),
        Base::Interval if !ty.is_array => {
            FoldAggregate::<Extreme<Interval, GREATEST>>::udf(name, ty)
        }
        _ if ty == Type::NUMERIC => FoldAggregate::<Extreme<Numeric, GREATEST>>::udf(name, ty),
        _ if GREATEST => max_udaf(),
        _ => min_udaf(),
    }
}

struct Sum<T>(T);

macro_rules! sums {
    ($($value:ty: $combine:expr, $remove:expr;)*) => {$(
        impl Fold for Sum<$value> {
            type Value = $value;
            const REMOVE: Option<fn($value, $value) -> Result<$value>> = $remove;

            #[inline]
            fn combine(total: $value, value: $value) -> Result<$value> {
                $combine(total, value)
            }
        }
    )*};
}

sums! {
    i64: |a: i64, b| a.checked_add(b).ok_or_else(|| out_of_range(Type::INT8)),
        Some(|a, b| a.checked_sub(b).ok_or_else(|| out_of_range(Type::INT8)));
    Scaled: |a: Scaled, b: Scaled| a.0.checked_add(b.0).map(Scaled).ok_or_else(numeric::overflow),
        Some(|a, b| a.0.checked_sub(b.0).map(Scaled).ok_or_else(numeric::overflow));
    Interval: Interval::plus, Some(|a, b| a.plus(b.negate()?));
    // Removing a value from a rounded total would not restore it.
    Numeric: Numeric::plus, None;
    f32: |a: f32, b: f32| check_sum(a + b, a.is_finite() && b.is_finite()), None;
    f64: |a: f64, b: f64| check_sum(a + b, a.is_finite() && b.is_finite()), None;
}

fn check_sum<F: Into<f64> + Copy>(sum: F, were_finite: bool) -> Result<F> {
    if were_finite && sum.into().is_infinite() { Err(float::overflow()) } else { Ok(sum) }
}

struct Extreme<T, const GREATEST: bool>(T);

macro_rules! extremes {
    ($($value:ty: $compare:expr;)*) => {$(
        impl<const GREATEST: bool> Fold for Extreme<$value, GREATEST> {
            type Value = $value;
            const REMOVE: Option<fn($value, $value) -> Result<$value>> = None;

            #[inline]
            fn combine(best: $value, value: $value) -> Result<$value> {
                let keeps = if GREATEST { Ordering::Greater } else { Ordering::Less };
                Ok(if $compare(&best, &value) == keeps { best } else { value })
            }
        }
    )*};
}

extremes! {
    f32: f32::total_cmp;
    f64: f64::total_cmp;
    Numeric: Numeric::cmp;
    Interval: |a: &Interval, b: &Interval| a.span().cmp(&b.span());
}

/// The integer behind a fixed decimal.
#[derive(Clone, Copy, Debug)]
struct Scaled(i128);

impl<'a> Input<'a> for Scaled {
    type Column = &'a [i128];

    fn column(array: &'a dyn Array) -> Option<Self::Column> {
        Some(array.as_primitive_opt::<Decimal128Type>()?.values())
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Self {
        Self(column[row])
    }
}

impl Output for Scaled {
    type Builder = Decimal128Builder;

    fn builder(rows: usize) -> Self::Builder {
        Decimal128Builder::with_capacity(rows)
    }

    fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
        let limit = POWERS_OF_TEN[usize::from(MAX_PRECISION)].unsigned_abs();
        if value.is_some_and(|value| value.0.unsigned_abs() >= limit) {
            return Err(numeric::overflow());
        }
        builder.append_option(value.map(|value| value.0));
        Ok(())
    }

    fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
        Ok(Arc::new(builder.finish()))
    }
}
