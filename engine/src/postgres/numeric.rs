//! Decimal numbers that carry their own scale: bare `numeric`, quotients and averages.
//!
//! A value keeps 38 significant digits at any magnitude. Arithmetic runs on `i128` and moves to
//! `BigDecimal` when that overflows. Excess digits after the point are rounded off; losing one
//! before the point is an error.

use std::cmp::Ordering;
use std::fmt;

use arrow::datatypes::i256;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use firesteel_catalog::{Error, MAX_PRECISION, NUMERIC_WIDTH, Result, error};

const MAX_DIGITS: i32 = MAX_PRECISION as i32;
/// The largest power of ten, either way, that the stored form holds.
const MAX_EXPONENT: i32 = 16_000;
const ZERO_HEADER: u16 = 0x8000;
/// Significant digits that a quotient or a root keeps at least.
pub const MIN_SIGNIFICANT_DIGITS: i32 = 16;

pub const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `coefficient × 10^-scale`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Numeric {
    coefficient: i128,
    scale: i32,
}

pub fn overflow() -> Error {
    error!(NUMERIC_OUT_OF_RANGE, "value overflows numeric format")
        .with_hint("A numeric holds 38 digits.")
}

pub fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

fn power_of_ten(exponent: i32) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

/// The processor divides 64 bits by itself, and several times faster.
#[inline]
fn quotient(dividend: i128, divisor: i128) -> i128 {
    match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => (dividend / divisor).into(),
        _ => dividend / divisor,
    }
}

/// The processor multiplies 64 bits by itself, and they cannot overflow.
#[inline]
fn product(one: i128, other: i128) -> Option<i128> {
    match (i64::try_from(one), i64::try_from(other)) {
        (Ok(one), Ok(other)) => Some(i128::from(one) * i128::from(other)),
        _ => one.checked_mul(other),
    }
}

/// Divides, rounding halves away from zero.
pub fn divide_rounded(dividend: i128, divisor: i128) -> i128 {
    let quotient = quotient(dividend, divisor);
    let remainder = (dividend - quotient * divisor).unsigned_abs();
    let away = if (dividend < 0) == (divisor < 0) { 1 } else { -1 };
    if remainder >= divisor.unsigned_abs() - remainder { quotient + away } else { quotient }
}

impl Numeric {
    pub const ZERO: Self = Self::new(0, 0);
    pub const ONE: Self = Self::new(1, 0);

    pub const fn new(coefficient: i128, scale: i32) -> Self {
        Self { coefficient, scale }
    }

    pub fn coefficient(self) -> i128 {
        self.coefficient
    }

    pub fn scale(self) -> i32 {
        self.scale
    }

    pub fn is_zero(self) -> bool {
        self.coefficient == 0
    }

    pub fn is_negative(self) -> bool {
        self.coefficient < 0
    }

    pub fn digits(self) -> i32 {
        // The bits give the digits to within one, without the division that `ilog10` needs.
        let value = self.coefficient.unsigned_abs();
        let fewest = (u128::BITS - value.leading_zeros()) * 1233 / 4096;
        fewest as i32 + i32::from(value >= POWERS_OF_TEN[fewest as usize] as u128)
    }

    /// Digits before the point; zero or less for a fraction.
    pub fn magnitude(self) -> i32 {
        self.digits() - self.scale
    }

    fn checked(coefficient: i128, scale: i32) -> Option<Self> {
        let fits = coefficient.unsigned_abs() < POWERS_OF_TEN[MAX_DIGITS as usize] as u128;
        (fits && scale.abs() < MAX_EXPONENT - MAX_DIGITS).then_some(Self { coefficient, scale })
    }

    pub fn to_big(self) -> BigDecimal {
        BigDecimal::new(self.coefficient.into(), self.scale.into())
    }

    /// Keeps every digit before the point, or fails.
    pub fn from_big(value: &BigDecimal) -> Result<Self> {
        let value = value.normalized();
        let excess = value.digits() as i64 - i64::from(MAX_DIGITS);
        if excess > value.fractional_digit_count().max(0) {
            return Err(overflow());
        }
        Self::from_big_rounded(&value)
    }

    /// Keeps the first 38 digits.
    pub fn from_big_rounded(value: &BigDecimal) -> Result<Self> {
        let excess = (value.digits() as i64 - i64::from(MAX_DIGITS)).max(0);
        let scale = value.fractional_digit_count() - excess;
        let rounded = value.with_scale_round(scale, RoundingMode::HalfUp).normalized();
        let (coefficient, scale) = rounded.into_bigint_and_scale();
        let parts = coefficient.to_i128().zip(i32::try_from(scale).ok());
        parts
            .and_then(|(coefficient, scale)| Self::checked(coefficient, scale))
            .ok_or_else(overflow)
    }

    /// Reads PostgreSQL's input form, keeping the scale as written.
    #[inline]
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_plain(text.as_bytes()).map_or_else(|| Self::parse_any(text), Ok)
    }

    /// Reads a spelling such as `-12.50`, if it is short enough for 64 bits.
    #[inline]
    fn parse_plain(text: &[u8]) -> Option<Self> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        if digits.len() > 18 || !digits.first()?.is_ascii_digit() {
            return None;
        }
        let (mut sum, mut scale) = (0i64, None);
        for (at, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => sum = sum * 10 + i64::from(byte - b'0'),
                b'.' if scale.is_none() => scale = Some(digits.len() - at - 1),
                _ => return None,
            }
        }
        let signed = if digits.len() < text.len() { -sum } else { sum };
        Some(Self::new(signed.into(), scale.unwrap_or(0) as i32))
    }

    fn parse_any(text: &str) -> Result<Self> {
        let invalid = || {
            error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \"{text}\"")
        };
        let trimmed = text.trim_ascii();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        if ["nan", "inf", "infinity"].iter().any(|word| unsigned.eq_ignore_ascii_case(word)) {
            return Err(Error::unsupported(format_args!("the numeric value {trimmed}")));
        }
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => {
                (mantissa, exponent.parse::<i64>().map_err(|_| invalid())?)
            }
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(invalid());
        }
        if exponent.unsigned_abs().max(mantissa.len() as u64) > MAX_EXPONENT as u64 {
            return Err(overflow());
        }
        let scale = fraction.len() as i32 - exponent as i32;
        let push = |sum: i128, byte: u8| sum.checked_mul(10)?.checked_add((byte - b'0').into());
        let value = match digits().try_fold(0, push).and_then(|sum| Self::checked(sum, scale)) {
            Some(value) => value,
            None => {
                let wide = BigInt::parse_bytes(&digits().collect::<Vec<_>>(), 10);
                Self::from_big(&BigDecimal::new(wide.ok_or_else(invalid)?, scale.into()))?
            }
        };
        Ok(if trimmed.starts_with('-') { value.negate() } else { value })
    }

    /// Converts as PostgreSQL does, keeping `digits` significant ones.
    pub fn from_float(value: f64, digits: usize) -> Result<Self> {
        Ok(Self::parse(&format!("{value:.*e}", digits - 1))?.normalized())
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        const FLOAT_POWERS_OF_TEN: [f64; 23] = [
            1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
            1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
        ];
        // Both operands are exact here, so the quotient is rounded correctly.
        if self.coefficient.unsigned_abs() < 1 << 53 && (0..=22).contains(&self.scale) {
            return self.coefficient as i64 as f64 / FLOAT_POWERS_OF_TEN[self.scale as usize];
        }
        format!("{}e{}", self.coefficient, -self.scale).parse().unwrap_or(f64::NAN)
    }

    /// The coefficient at another scale, rounded; `None` if it overflows.
    #[inline]
    pub fn rescaled(self, scale: i32) -> Option<i128> {
        match scale.cmp(&self.scale) {
            _ if self.is_zero() => Some(0),
            Ordering::Equal => Some(self.coefficient),
            Ordering::Greater => product(self.coefficient, power_of_ten(scale - self.scale)?),
            Ordering::Less => Some(
                power_of_ten(self.scale - scale)
                    .map_or(0, |divisor| divide_rounded(self.coefficient, divisor)),
            ),
        }
    }

    pub fn round(self, scale: i32) -> Self {
        let scale = scale.clamp(-MAX_EXPONENT, MAX_EXPONENT);
        if scale >= self.scale {
            return self;
        }
        Self::new(self.rescaled(scale).unwrap_or_default(), scale)
    }

    pub fn truncate(self, scale: i32) -> Self {
        let scale = scale.clamp(-MAX_EXPONENT, MAX_EXPONENT);
        if scale >= self.scale {
            return self;
        }
        Self::new(power_of_ten(self.scale - scale).map_or(0, |unit| self.coefficient / unit), scale)
    }

    pub fn floor(self) -> Self {
        let whole = self.truncate(0);
        if whole > self { Self::new(whole.coefficient - 1, 0) } else { whole }
    }

    pub fn negate(self) -> Self {
        Self::new(-self.coefficient, self.scale)
    }

    pub fn abs(self) -> Self {
        Self::new(self.coefficient.abs(), self.scale)
    }

    fn aligned(self, other: Self) -> Option<(i128, i128, i32)> {
        let scale = self.scale.max(other.scale);
        Some((self.rescaled(scale)?, other.rescaled(scale)?, scale))
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let narrow =
            self.aligned(other).and_then(|(a, b, scale)| Self::checked(a.checked_add(b)?, scale));
        narrow.map_or_else(|| Self::from_big(&(self.to_big() + other.to_big())), Ok)
    }

    pub fn minus(self, other: Self) -> Result<Self> {
        self.plus(other.negate())
    }

    pub fn times(self, other: Self) -> Result<Self> {
        let product = product(self.coefficient, other.coefficient);
        let narrow = product.and_then(|product| Self::checked(product, self.scale + other.scale));
        narrow.map_or_else(|| Self::from_big(&(self.to_big() * other.to_big())), Ok)
    }

    /// The position and value of the leading digit in PostgreSQL's base 10,000.
    #[inline]
    pub fn leading_group(self) -> (i32, i128) {
        if self.is_zero() {
            return (0, 0);
        }
        let weight = (self.magnitude() - 1).div_euclid(4);
        let (value, excess) = (self.coefficient.abs(), self.scale + weight * 4);
        let unit = POWERS_OF_TEN[excess.unsigned_abs() as usize];
        (weight, if excess < 0 { value * unit } else { quotient(value, unit) })
    }

    /// Divides to the scale that PostgreSQL picks.
    pub fn divided_by(self, divisor: Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let ((weight, first), (divisor_weight, divisor_first)) =
            (self.leading_group(), divisor.leading_group());
        let quotient_weight = weight - divisor_weight - i32::from(first <= divisor_first);
        let scale = (MIN_SIGNIFICANT_DIGITS - quotient_weight * 4)
            .max(self.scale)
            .max(divisor.scale)
            .max(0);
        let narrow = self
            .rescaled(scale + divisor.scale)
            .filter(|_| scale + divisor.scale >= self.scale)
            .and_then(|dividend| {
                Self::checked(divide_rounded(dividend, divisor.coefficient), scale)
            });
        let wide = || {
            let shift = u32::try_from(scale + divisor.scale - self.scale).ok()?;
            if let Some(quotient) = self.long_quotient(divisor, shift as i32) {
                return Self::checked(quotient, scale).map(Self::normalized);
            }
            let twice = i256::from(10)
                .checked_pow(shift)?
                .checked_mul(i256::from_i128(self.coefficient))?
                .checked_mul(2.into())?;
            let twice = twice.checked_div(i256::from_i128(divisor.coefficient))?.to_i128()?;
            Self::checked(divide_rounded(twice, 2), scale).map(Self::normalized)
        };
        narrow
            .or_else(wide)
            .map_or_else(|| Self::from_big_at(&(self.to_big() / divisor.to_big()), scale), Ok)
    }

    /// The rounded quotient of the coefficients, with `shift` more digits. Each step takes as many
    /// as leave the remainder within 128 bits.
    fn long_quotient(self, divisor: Self, mut shift: i32) -> Option<i128> {
        const LEAST_STEP: i32 = 8;
        let step = Some(MAX_DIGITS - divisor.digits()).filter(|&step| step >= LEAST_STEP)?;
        let (mut whole, mut rest, by) = (0i128, self.coefficient.abs(), divisor.coefficient.abs());
        while shift > 0 {
            let (part, unit) = (quotient(rest, by), power_of_ten(step.min(shift))?);
            (whole, rest) =
                (whole.checked_add(part)?.checked_mul(unit)?, (rest - part * by) * unit);
            shift -= step;
        }
        let whole = whole.checked_add(divide_rounded(rest, by))?;
        Some(if self.is_negative() == divisor.is_negative() { whole } else { -whole })
    }

    /// Rounded to `scale`, which is neither negative nor less than this number's own. The number
    /// is not negative.
    pub fn square_root(self, scale: i32) -> Result<Self> {
        let quadruple = self.rescaled(2 * scale).and_then(|own| own.unsigned_abs().checked_mul(4));
        if let Some(root) =
            quadruple.and_then(|own| Self::checked(own.isqrt().div_ceil(2) as i128, scale))
        {
            return Ok(root.normalized());
        }
        let shifted = BigInt::from(self.coefficient)
            * BigInt::from(10).pow((2 * scale - self.scale).unsigned_abs());
        let root: BigInt = ((shifted << 2u8).sqrt() + 1) >> 1;
        let narrow = root.to_i128().and_then(|root| Self::checked(root, scale));
        narrow.map_or_else(
            || Self::from_big_rounded(&BigDecimal::new(root, scale.into())),
            |own| Ok(own.normalized()),
        )
    }

    /// An inexact result, rounded to `scale` and to 38 digits.
    pub fn from_big_at(value: &BigDecimal, scale: i32) -> Result<Self> {
        let scale = value.fractional_digit_count().min(scale.into());
        Self::from_big_rounded(&value.with_scale_round(scale, RoundingMode::HalfUp))
    }

    pub fn remainder(self, divisor: Self) -> Result<Self> {
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        match self.aligned(divisor) {
            Some((dividend, divisor, scale)) => Ok(Self::new(dividend % divisor, scale)),
            None => Self::from_big(&(self.to_big() % divisor.to_big())),
        }
    }

    /// The quotient, truncated to a whole number.
    pub fn whole_quotient(self, divisor: Self) -> Result<Self> {
        let multiple = self.to_big() - self.remainder(divisor)?.to_big();
        if multiple.is_zero() {
            Ok(Self::ZERO)
        } else {
            Self::from_big(&(multiple / divisor.to_big()))
        }
    }

    /// The same value without trailing zeros.
    #[inline]
    pub fn normalized(self) -> Self {
        if self.is_zero() {
            return Self::ZERO;
        }
        let (mut digits, mut scale) = (self.coefficient.unsigned_abs(), self.scale);
        for (zeros, inverse, largest) in EXACT_DIVISORS {
            if digits as u32 & (u32::MAX >> (32 - zeros)) == 0
                && let quotient = (digits >> zeros).wrapping_mul(inverse)
                && quotient <= largest
            {
                (digits, scale) = (quotient, scale - zeros as i32);
            }
        }
        Self::new(digits as i128 * self.coefficient.signum(), scale)
    }

    /// The stored form: equal values have equal bytes, and bytes sort as values do. It is a
    /// biased exponent and a left-aligned coefficient, both inverted for a negative value.
    #[inline]
    pub fn encode(self) -> [u8; NUMERIC_WIDTH as usize] {
        let value = if self.digits() > MAX_DIGITS { self.round(self.scale - 1) } else { self };
        let exponent = value.magnitude().clamp(-MAX_EXPONENT, MAX_EXPONENT);
        let mut header = ZERO_HEADER + (exponent + MAX_EXPONENT + 1) as u16;
        let padding = POWERS_OF_TEN[(MAX_DIGITS - value.digits()).max(0) as usize];
        let mut digits = value.coefficient.unsigned_abs() * padding as u128;
        match value.coefficient.cmp(&0) {
            Ordering::Less => (header, digits) = (!header, !digits),
            Ordering::Equal => header = ZERO_HEADER,
            Ordering::Greater => {}
        }
        let mut bytes = [0; NUMERIC_WIDTH as usize];
        bytes[..2].copy_from_slice(&header.to_be_bytes());
        bytes[2..].copy_from_slice(&digits.to_be_bytes());
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8]) -> Self {
        let (Some(header), Some(digits)) = (bytes.first_chunk(), bytes.last_chunk()) else {
            return Self::ZERO;
        };
        let (header, digits) = (u16::from_be_bytes(*header), i128::from_be_bytes(*digits));
        let (header, coefficient) =
            if header < ZERO_HEADER { (!header, digits.wrapping_add(1)) } else { (header, digits) };
        let exponent = i32::from(header - ZERO_HEADER) - MAX_EXPONENT - 1;
        Self::new(coefficient, MAX_DIGITS - exponent).normalized()
    }

    pub fn write(self, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(self.coefficient.unsigned_abs()) {
            Ok(narrow) => buffer.format(narrow).as_bytes(),
            Err(_) => buffer.format(self.coefficient.unsigned_abs()).as_bytes(),
        };
        let Ok(scale @ 1..) = usize::try_from(self.scale) else {
            out.extend_from_slice(digits);
            let zeros = if self.is_zero() { 0 } else { self.scale.unsigned_abs() as usize };
            return out.resize(out.len() + zeros, b'0');
        };
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// For each count of zeros: the inverse of that power of five modulo 2^128, and the largest
/// quotient. Multiplying by the inverse divides exactly, and much faster than 128-bit division.
const EXACT_DIVISORS: [(u32, u128, u128); 6] = {
    const INVERSE_OF_FIVE: u128 = 0xcccc_cccc_cccc_cccc_cccc_cccc_cccc_cccd;
    let mut divisors = [(0, 0, 0); 6];
    let mut index = 0;
    while index < divisors.len() {
        let zeros = 32 >> index;
        divisors[index] =
            (zeros, INVERSE_OF_FIVE.wrapping_pow(zeros), u128::MAX / 5u128.pow(zeros));
        index += 1;
    }
    divisors
};

impl From<i64> for Numeric {
    fn from(value: i64) -> Self {
        Self::new(value.into(), 0)
    }
}

impl Ord for Numeric {
    fn cmp(&self, other: &Self) -> Ordering {
        match self.aligned(*other) {
            Some((left, right, _)) => left.cmp(&right),
            None => self.encode().cmp(&other.encode()),
        }
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn numerics() -> impl Strategy<Value = Numeric> {
        (any::<i128>(), 1..=38usize, -60..60).prop_map(|(coefficient, digits, scale)| {
            Numeric::new(coefficient % POWERS_OF_TEN[digits], scale)
        })
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn stored_form_is_lossless_and_sorts_as_values_do(a in numerics(), b in numerics()) {
            prop_assert_eq!(Numeric::decode(&a.encode()).to_big(), a.to_big());
            prop_assert_eq!(a.encode().cmp(&b.encode()), a.to_big().cmp(&b.to_big()));
            prop_assert_eq!(Numeric::parse(&a.to_string()).unwrap(), a);
        }

        #[test]
        fn quotients_keep_sixteen_digits(a in numerics(), b in numerics()) {
            prop_assume!(!a.is_zero() && !b.is_zero());
            let exact = a.to_big() / b.to_big();
            let error = (a.divided_by(b).unwrap().to_big() - &exact).abs();
            prop_assert!(error <= exact.abs() * BigDecimal::new(5.into(), 16));
        }
    }
}
