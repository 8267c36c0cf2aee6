//! Mathematical functions on integers and floats.

use firesteel_catalog::{Error, Result, Type, bail, error};

use super::{Registry, scalar};
use crate::postgres::cast::out_of_range;
use crate::postgres::current;
use crate::postgres::float::{overflow, underflow};
use crate::postgres::numeric::division_by_zero;
use crate::postgres::value::{ELEMENT_BYTES, List, MAX_ARRAY_LENGTH, Typed};

pub fn register(r: &mut Registry) {
    register_integers(r);
    register_floats(r);
    register_trigonometry(r);
}

fn register_integers(r: &mut Registry) {
    macro_rules! each_integer {
        ($($int:ty),*) => {$(
            for name in ["abs", "@"] {
                scalar!(r, name, |a: $int| -> $int { a.checked_abs().ok_or_else(|| out_of_range(<$int>::TYPE))? });
            }
            scalar!(r, "&", |a: $int, b: $int| -> $int { a & b });
            scalar!(r, "|", |a: $int, b: $int| -> $int { a | b });
            scalar!(r, "#", |a: $int, b: $int| -> $int { a ^ b });
            scalar!(r, "~", |a: $int| -> $int { !a });
        )*};
    }
    each_integer!(i16, i32, i64);
    scalar!(r, "<<", |a: i16, by: i32| -> i16 { i32::from(a).wrapping_shl(by as u32) as i16 });
    scalar!(r, ">>", |a: i16, by: i32| -> i16 { i32::from(a).wrapping_shr(by as u32) as i16 });
    macro_rules! each_wide_integer {
        ($($int:ty),*) => {$(
            scalar!(r, "<<", |a: $int, by: i32| -> $int { a.wrapping_shl(by as u32) });
            scalar!(r, ">>", |a: $int, by: i32| -> $int { a.wrapping_shr(by as u32) });
            scalar!(r, "to_hex", |a: $int| -> String { format!("{a:x}") });
            scalar!(r, "gcd", |a: $int, b: $int| -> $int { narrow(gcd(a.into(), b.into()))? });
            scalar!(r, "lcm", |a: $int, b: $int| -> $int {
                let (a, b) = (i128::from(a), i128::from(b));
                narrow((a * b).abs().checked_div(gcd(a, b)).unwrap_or(0))?
            });
            scalar!(r, "generate_series", |from: $int, to: $int| -> List<$int> {
                series(from.into(), to.into(), 1)?.map(|value| Some(value as $int)).collect()
            })
            .returns_set();
            scalar!(r, "generate_series", |from: $int, to: $int, step: $int| -> List<$int> {
                series(from.into(), to.into(), step.into())?.map(|value| Some(value as $int)).collect()
            })
            .returns_set();
        )*};
    }
    each_wide_integer!(i32, i64);
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

fn narrow<T: TryFrom<i128> + Typed>(value: i128) -> Result<T> {
    value.try_into().map_err(|_| out_of_range(T::TYPE))
}

pub fn zero_step() -> Error {
    error!(INVALID_PARAMETER_VALUE, "step size cannot equal zero")
}

/// The number of values from `from` to `to`.
pub fn series_length(from: i64, to: i64, step: i64) -> Result<u128> {
    if step == 0 {
        return Err(zero_step());
    }
    let distance = (i128::from(to) - i128::from(from)) * i128::from(step.signum());
    Ok(if distance < 0 { 0 } else { (distance / i128::from(step).abs() + 1) as u128 })
}

pub fn check_series_length(length: u128) -> Result<()> {
    if length > MAX_ARRAY_LENGTH as u128 {
        bail!(
            PROGRAM_LIMIT_EXCEEDED,
            "this series may not have more than {MAX_ARRAY_LENGTH} values"
        );
    }
    current::expect(length as usize * ELEMENT_BYTES)
}

fn series(from: i64, to: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    let length = series_length(from, to, step)?;
    check_series_length(length)?;
    Ok((0..length as i64).map(move |index| from.wrapping_add(index.wrapping_mul(step))))
}

fn register_floats(r: &mut Registry) {
    for name in ["abs", "@"] {
        scalar!(r, name, |a: f32| -> f32 { a.abs() });
        scalar!(r, name, |a: f64| -> f64 { a.abs() });
    }
    scalar!(r, "ceil", |a: f64| -> f64 { a.ceil() });
    scalar!(r, "floor", |a: f64| -> f64 { a.floor() });
    scalar!(r, "round", |a: f64| -> f64 { a.round_ties_even() });
    scalar!(r, "trunc", |a: f64| -> f64 { a.trunc() });
    scalar!(r, "sign", |a: f64| -> f64 { f64::from(i8::from(a > 0.0) - i8::from(a < 0.0)) });
    for name in ["sqrt", "|/"] {
        scalar!(r, name, |a: f64| -> f64 { check_root(a < 0.0).map(|()| a.sqrt())? });
    }
    for name in ["cbrt", "||/"] {
        scalar!(r, name, |a: f64| -> f64 { a.cbrt() });
    }
    scalar!(r, "exp", |a: f64| -> f64 { in_range(a.exp(), a.is_finite(), a.is_finite())? });
    scalar!(r, "ln", |a: f64| -> f64 { check_logarithm(a == 0.0, a < 0.0).map(|()| a.ln())? });
    for name in ["log", "log10"] {
        scalar!(r, name, |a: f64| -> f64 {
            check_logarithm(a == 0.0, a < 0.0).map(|()| a.log10())?
        });
    }
    scalar!(r, "power", |base: f64, exponent: f64| -> f64 {
        check_power(base == 0.0 && exponent < 0.0, base < 0.0 && exponent.floor() < exponent)?;
        let are_finite = base.is_finite() && exponent.is_finite();
        in_range(base.powf(exponent), are_finite, are_finite && base != 0.0)?
    });
    scalar!(r, "pi", || -> f64 { std::f64::consts::PI });
    scalar!(r, "erf", |a: f64| -> f64 { libm::erf(a) });
    scalar!(r, "erfc", |a: f64| -> f64 { libm::erfc(a) });
    scalar!(r, "isnan", |a: f64| -> bool { a.is_nan() });
    scalar!(r, "width_bucket", |value: f64, low: f64, high: f64, count: i32| -> i32 {
        if value.is_nan() || !low.is_finite() || !high.is_finite() {
            bail!(
                INVALID_WIDTH_BUCKET_ARGUMENT,
                "the operand cannot be NaN, and both bounds must be finite"
            );
        }
        bucket(value, low, high, count, || {
            let share = (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0);
            Ok(((f64::from(count) * share) as i32).min(count - 1))
        })?
    });
}

/// Numbers the bucket of `value`, asking `within` for the position from 0 if it is in range.
pub fn bucket<T: PartialOrd>(
    value: T,
    low: T,
    high: T,
    count: i32,
    within: impl FnOnce() -> Result<i32>,
) -> Result<i32> {
    if count <= 0 {
        bail!(INVALID_WIDTH_BUCKET_ARGUMENT, "count must be greater than zero");
    }
    if low == high {
        bail!(INVALID_WIDTH_BUCKET_ARGUMENT, "lower bound cannot equal upper bound");
    }
    let (is_before, is_after) =
        if low < high { (value < low, value >= high) } else { (value > low, value <= high) };
    let position = if is_before {
        -1
    } else if is_after {
        count
    } else {
        within()?
    };
    position.checked_add(1).ok_or_else(|| out_of_range(Type::INT4))
}

pub fn check_root(is_negative: bool) -> Result<()> {
    if is_negative {
        bail!(INVALID_POWER_ARGUMENT, "cannot take square root of a negative number");
    }
    Ok(())
}

pub fn check_logarithm(is_zero: bool, is_negative: bool) -> Result<()> {
    if is_zero || is_negative {
        bail!(
            INVALID_LOG_ARGUMENT,
            "cannot take logarithm of {}",
            if is_zero { "zero" } else { "a negative number" }
        );
    }
    Ok(())
}

pub fn check_power(inverts_zero: bool, roots_negative: bool) -> Result<()> {
    if inverts_zero {
        bail!(INVALID_POWER_ARGUMENT, "zero raised to a negative power is undefined");
    }
    if roots_negative {
        bail!(
            INVALID_POWER_ARGUMENT,
            "a negative number raised to a non-integer power yields a complex result"
        );
    }
    Ok(())
}

fn in_range(result: f64, must_be_finite: bool, must_not_be_zero: bool) -> Result<f64> {
    match result {
        _ if must_be_finite && result.is_infinite() => Err(overflow()),
        0.0 if must_not_be_zero => Err(underflow()),
        _ => Ok(result),
    }
}

/// Applies a function that gives NaN outside its domain.
pub fn in_domain(argument: f64, function: fn(f64) -> f64) -> Result<f64> {
    match function(argument) {
        result if result.is_nan() && !argument.is_nan() => {
            bail!(NUMERIC_OUT_OF_RANGE, "input is out of range")
        }
        result => Ok(result),
    }
}

fn register_trigonometry(r: &mut Registry) {
    const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;
    macro_rules! by_method {
        ($($method:ident),*) => {$(
            scalar!(r, stringify!($method), |a: f64| -> f64 { in_domain(a, f64::$method)? });
        )*};
    }
    by_method!(sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh);
    scalar!(r, "cot", |a: f64| -> f64 { 1.0 / in_domain(a, f64::tan)? });
    scalar!(r, "atan2", |y: f64, x: f64| -> f64 { y.atan2(x) });
    scalar!(r, "degrees", |a: f64| -> f64 {
        in_range(a / RADIANS_PER_DEGREE, a.is_finite(), a != 0.0)?
    });
    scalar!(r, "radians", |a: f64| -> f64 { in_range(a * RADIANS_PER_DEGREE, false, a != 0.0)? });
    scalar!(r, "pmod", |a: i64, b: i64| -> i64 {
        if b == 0 { Err(division_by_zero())? } else { a.wrapping_rem_euclid(b) }
    });
}
