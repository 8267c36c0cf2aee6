//! Mathematical functions on `numeric`. Inexact results get the scale that PostgreSQL gives them.

use std::sync::LazyLock;

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use bigdecimal::{BigDecimal, FromPrimitive, One, ToPrimitive, Zero};
use firesteel_catalog::{MAX_PRECISION, Result, bail};

use super::math::{
    bucket, check_logarithm, check_power, check_root, check_series_length, zero_step,
};
use super::{Function, Registry, scalar};
use crate::postgres::numeric::{MIN_SIGNIFICANT_DIGITS, Numeric, division_by_zero, overflow};
use crate::postgres::value::{List, build};

/// Digits carried through a series: the 38 that are kept, and a margin for rounding.
const WORKING_DIGITS: u64 = 60;
/// `e` to a larger power has more digits than a numeric's exponent allows.
const MAX_EXP_ARGUMENT: f64 = 6000.0;

pub fn register(r: &mut Registry) {
    for name in ["abs", "@"] {
        scalar!(r, name, |a: Numeric| -> Numeric { a.abs() });
        // An exact match with a fixed decimal, which keeps its form and so its trailing zeros.
        r.generic(
            name,
            |types| match types {
                [ty] if ty.decimal().is_some() => Some((vec![*ty], ty.computed())),
                _ => None,
            },
            |call| {
                let values = call.argument(0)?.as_primitive::<Decimal128Type>();
                let values = values.unary::<_, Decimal128Type>(i128::wrapping_abs);
                Ok(std::sync::Arc::new(values.with_data_type(call.result.arrow())))
            },
        );
    }
    scalar!(r, "ceil", |a: Numeric| -> Numeric { a.negate().floor().negate() });
    scalar!(r, "floor", |a: Numeric| -> Numeric { a.floor() });
    scalar!(r, "round", |a: Numeric| -> Numeric { a.round(0) });
    scalar!(r, "round", |a: Numeric, scale: i32| -> Numeric { a.round(scale) });
    scalar!(r, "trunc", |a: Numeric| -> Numeric { a.truncate(0) });
    scalar!(r, "trunc", |a: Numeric, scale: i32| -> Numeric { a.truncate(scale) });
    scalar!(r, "sign", |a: Numeric| -> Numeric { Numeric::new(a.coefficient().signum(), 0) });
    scalar!(r, "div", |a: Numeric, b: Numeric| -> Numeric { a.whole_quotient(b)? });
    scalar!(r, "gcd", |a: Numeric, b: Numeric| -> Numeric { gcd(a, b)? });
    scalar!(r, "lcm", |a: Numeric, b: Numeric| -> Numeric {
        if a.is_zero() { a } else { a.whole_quotient(gcd(a, b)?)?.times(b)?.abs() }
    });
    scalar!(r, "scale", |a: Numeric| -> i32 { a.scale().max(0) });
    scalar!(r, "min_scale", |a: Numeric| -> i32 { a.normalized().scale().max(0) });
    scalar!(r, "trim_scale", |a: Numeric| -> Numeric { a });
    scalar!(r, "sqrt", |a: Numeric| -> Numeric {
        square_root(a, MIN_SIGNIFICANT_DIGITS - a.leading_group().0 * 2 - 1)?
    });
    scalar!(r, "exp", |a: Numeric| -> Numeric { significant(&exp(&a.to_big())?, &[a])? });
    scalar!(r, "ln", |a: Numeric| -> Numeric { significant(&ln(a)?, &[a])? });
    for name in ["log", "log10"] {
        scalar!(r, name, |a: Numeric| -> Numeric { significant(&(ln(a)? / &*LN_TEN), &[a])? });
    }
    scalar!(r, "log", |base: Numeric, a: Numeric| -> Numeric {
        let (divisor, dividend) = (ln(base)?, ln(a)?);
        if divisor.is_zero() {
            Err(division_by_zero())?
        } else {
            significant(&(dividend / divisor), &[base, a])?
        }
    });
    scalar!(r, "power", |base: Numeric, exponent: Numeric| -> Numeric { power(base, exponent)? });
    scalar!(r, "factorial", |n: i64| -> Numeric {
        if n < 0 {
            bail!(NUMERIC_OUT_OF_RANGE, "factorial of a negative number is undefined");
        }
        (1..=n).try_fold(Numeric::ONE, |product, factor| product.times(factor.into()))?
    });
    scalar!(r, "width_bucket", |value: Numeric, low: Numeric, high: Numeric, count: i32| -> i32 {
        bucket(value, low, high, count, || {
            let position = value
                .minus(low)?
                .times(i64::from(count).into())?
                .whole_quotient(high.minus(low)?)?;
            Ok(position.rescaled(0).unwrap_or_default() as i32)
        })?
    });
    scalar!(r, "generate_series", |from: Numeric, to: Numeric| -> List<Numeric> {
        series(from, to, Numeric::ONE)?
    })
    .returns_set();
    scalar!(r, "generate_series", |from: Numeric, to: Numeric, step: Numeric| -> List<Numeric> {
        series(from, to, step)?
    })
    .returns_set();
}

/// Takes a count, a sum, a sum of squares, whether this is of a sample, and whether to take the root.
pub static VARIANCE: Function = Function::internal("variance", |call| {
    let (counts, sums, squares) = (call.reader::<i64>(0)?, call.reader(1)?, call.reader(2)?);
    let (is_sample, is_root) = (call.reader::<bool>(3)?.value(0), call.reader::<bool>(4)?.value(0));
    build(call.rows, |row| match (counts.get(row), sums.get(row), squares.get(row)) {
        (Some(count), Some(sum), Some(squares)) => {
            variance(count, sum, squares, is_sample, is_root)
        }
        _ => Ok(None),
    })
});

/// The variance or standard deviation of values with this count, sum and sum of squares.
fn variance(
    count: i64,
    sum: Numeric,
    squares: Numeric,
    is_sample: bool,
    is_root: bool,
) -> Result<Option<Numeric>> {
    let divisor = i128::from(count) * i128::from(count - i64::from(is_sample));
    if divisor == 0 {
        return Ok(None);
    }
    let narrow = || {
        let scale = squares.scale().max(2 * sum.scale());
        let square = Numeric::new(sum.coefficient().checked_pow(2)?, 2 * sum.scale());
        let spread = squares
            .rescaled(scale)?
            .checked_mul(count.into())?
            .checked_sub(square.rescaled(scale)?)?;
        Some(Numeric::new(spread.max(0), scale).normalized())
            .filter(|own| own.digits() <= MAX_PRECISION.into())
    };
    let wide = || {
        (squares.to_big() * BigDecimal::from(count) - sum.to_big().square()).max(BigDecimal::zero())
    };
    let variance = narrow()
        .map_or_else(|| Numeric::from_big_rounded(&wide()), Ok)?
        .divided_by(Numeric::new(divisor, 0))?;
    let scale = variance.scale().max(MIN_SIGNIFICANT_DIGITS - variance.magnitude() / 2);
    if is_root { square_root(variance, scale).map(Some) } else { Ok(Some(variance)) }
}

fn gcd(mut a: Numeric, mut b: Numeric) -> Result<Numeric> {
    while !b.is_zero() {
        (a, b) = (b, a.remainder(b)?);
    }
    Ok(a.abs())
}

fn square_root(value: Numeric, scale: i32) -> Result<Numeric> {
    check_root(value.is_negative())?;
    value.square_root(scale.max(value.scale()).max(0))
}

fn series(from: Numeric, to: Numeric, step: Numeric) -> Result<List<Numeric>> {
    if step.is_zero() {
        return Err(zero_step());
    }
    let steps = to.minus(from)?.divided_by(step)?.floor().rescaled(0).unwrap_or(i128::MAX);
    check_series_length(steps.max(0) as u128)?;
    (0..=steps).map(|index| from.plus(step.times(Numeric::new(index, 0))?).map(Some)).collect()
}

/// Rounds to 16 significant digits, or to the scale of an argument if that keeps more.
fn significant(value: &BigDecimal, arguments: &[Numeric]) -> Result<Numeric> {
    let exponent = value.digits() as i64 - value.fractional_digit_count() - 1;
    let exponent = if exponent < 0 { exponent + 1 } else { exponent };
    let scale = arguments
        .iter()
        .map(|argument| argument.scale())
        .fold(MIN_SIGNIFICANT_DIGITS - exponent as i32, i32::max);
    Numeric::from_big_at(value, scale.max(0))
}

static LN_TEN: LazyLock<BigDecimal> =
    LazyLock::new(|| refine_logarithm(&10.into()).unwrap_or_default());

fn exp(power: &BigDecimal) -> Result<BigDecimal> {
    let size = power.to_f64().unwrap_or(f64::INFINITY);
    if size.abs() >= MAX_EXP_ARGUMENT {
        return if size > 0.0 { Err(overflow()) } else { Ok(BigDecimal::zero()) };
    }
    // The series converges fast near zero, and squaring undoes each halving.
    let halvings = (size.abs().log2() + 9.0).max(0.0) as u32;
    let small =
        (0..halvings).fold(power.clone(), |value, _| value.half()).with_prec(WORKING_DIGITS);
    let (mut sum, mut term) = (BigDecimal::one(), BigDecimal::one());
    for order in 1..=18u32 {
        let (digits, scale) =
            (term * &small).with_scale(WORKING_DIGITS as i64).into_bigint_and_scale();
        term = BigDecimal::new(digits / order, scale);
        sum += &term;
    }
    Ok((0..halvings).fold(sum, |value, _| value.square().with_prec(WORKING_DIGITS)))
}

/// The logarithm of a value near one: a float's guess, whose digits Halley's step triples.
fn refine_logarithm(value: &BigDecimal) -> Result<BigDecimal> {
    let guess =
        BigDecimal::from_f64(value.to_f64().unwrap_or(1.0).ln()).unwrap_or_default().with_prec(17);
    let reached = exp(&guess)?;
    Ok((guess + ((value - &reached) / (value + &reached)).double()).with_prec(WORKING_DIGITS))
}

fn ln(value: Numeric) -> Result<BigDecimal> {
    check_logarithm(value.is_zero(), value.is_negative())?;
    let tens = if value.magnitude().abs() > 2 { value.magnitude() } else { 0 };
    let near_one = Numeric::new(value.coefficient(), value.scale() + tens);
    Ok(refine_logarithm(&near_one.to_big())? + &*LN_TEN * BigDecimal::from(tens))
}

fn power(base: Numeric, exponent: Numeric) -> Result<Numeric> {
    let is_whole = exponent.floor() == exponent;
    check_power(base.is_zero() && exponent.is_negative(), base.is_negative() && !is_whole)?;
    if base.is_zero() || exponent.is_zero() {
        return Ok(if exponent.is_zero() { Numeric::ONE } else { Numeric::ZERO });
    }
    let size = match exponent.rescaled(0) {
        Some(times @ 1..=8) if is_whole => {
            (0..times).fold(BigDecimal::one(), |product, _| product * base.abs().to_big())
        }
        _ => exp(&(ln(base.abs())? * exponent.to_big()))?,
    };
    let is_negative = base.is_negative() && !exponent.remainder(2.into())?.is_zero();
    significant(&if is_negative { -size } else { size }, &[base, exponent])
}
