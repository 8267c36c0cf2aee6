//! The text forms of `real` and `double precision`.

use std::fmt::LowerExp;
use std::io::Write;
use std::str::FromStr;

use firesteel_catalog::{Error, Result, Type, bail, error};

pub trait Float: Copy + Into<f64> + FromStr + LowerExp + ryu::Float {
    const TYPE: Type;
    /// Decimal digits that always survive a round trip.
    const DIGITS: i32;
}

impl Float for f32 {
    const TYPE: Type = Type::FLOAT4;
    const DIGITS: i32 = 6;
}

impl Float for f64 {
    const TYPE: Type = Type::FLOAT8;
    const DIGITS: i32 = 15;
}

/// An integer that sorts as `value` does.
#[inline]
pub fn rank(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    bits ^ (bits >> 63 & i64::MAX)
}

pub fn overflow() -> Error {
    error!(NUMERIC_OUT_OF_RANGE, "value out of range: overflow")
}

pub fn underflow() -> Error {
    error!(NUMERIC_OUT_OF_RANGE, "value out of range: underflow")
}

pub fn parse<F: Float>(text: &str) -> Result<F> {
    let trimmed = text.trim_ascii();
    // Every NaN is the positive one, which Arrow sorts last as PostgreSQL does.
    let is_negative_nan = trimmed.eq_ignore_ascii_case("-nan");
    let Ok(value) = (if is_negative_nan { "nan" } else { trimmed }).parse::<F>() else {
        bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {}: \"{text}\"", F::TYPE);
    };
    let wide: f64 = value.into();
    if wide.is_infinite() || wide == 0.0 {
        let mut mantissa = trimmed.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        if mantissa.any(|byte| (b'1'..=b'9').contains(&byte)) {
            bail!(NUMERIC_OUT_OF_RANGE, "\"{trimmed}\" is out of range for type {}", F::TYPE);
        }
    }
    Ok(value)
}

/// Writes the shortest text that reads back exactly, or fewer digits if `extra_digits`, the
/// `extra_float_digits` setting, is not positive.
pub fn write<F: Float>(value: F, extra_digits: i32, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if !wide.is_finite() {
        let name = if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        return out.extend_from_slice(name.as_bytes());
    }
    if extra_digits <= 0 {
        let digits = (F::DIGITS + extra_digits).max(1);
        return write_general(&format!("{value:.*e}", digits as usize - 1), digits, out);
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format_finite(value);
    let is_positional = (1e-4..10f64.powi(F::DIGITS)).contains(&wide.abs()) || wide == 0.0;
    if is_positional && !shortest.contains('e') {
        out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    } else {
        write_general(&format!("{value:e}"), F::DIGITS, out);
    }
}

/// Lays out Rust's scientific notation as C's `%g` would.
fn write_general(scientific: &str, precision: i32, out: &mut Vec<u8>) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let mantissa = match mantissa.contains('.') {
        true => mantissa.trim_end_matches('0').trim_end_matches('.'),
        false => mantissa,
    };
    // Writing to a vector cannot fail.
    let _ = match scientific.parse::<f64>() {
        Ok(rounded) if (-4..precision).contains(&exponent) => write!(out, "{rounded}"),
        _ => write!(out, "{mantissa}e{exponent:+03}"),
    };
}
