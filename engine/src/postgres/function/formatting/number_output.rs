//! `to_char` of numbers.

use firesteel_catalog::{Error, Result, Type, bail};

use super::number_template::{Item, NumberTemplate, Symbol};
use super::spelling::{ordinal_suffix, roman};
use crate::postgres::cast::out_of_range;
use crate::postgres::numeric::Numeric;

/// The width of the longest Roman numeral.
const ROMAN_WIDTH: usize = 15;
/// No float has a digit other than zero past this many.
const MAX_FLOAT_DIGITS: usize = 1100;

#[derive(Clone, Copy)]
pub enum Number {
    /// An `int4`, which is exact but for its scientific form: that is rounded as a float's is.
    Integer(i32),
    Exact(Numeric),
    /// With the count of digits that can be trusted.
    Float(f64, u32),
}

macro_rules! conversions {
    ($($ty:ty: $convert:expr;)*) => {$(
        impl From<$ty> for Number {
            fn from(value: $ty) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    i32: Number::Integer;
    i64: |value: i64| Number::Exact(value.into());
    Numeric: Number::Exact;
    f32: |value: f32| Number::Float(value.into(), f32::DIGITS);
    f64: |value| Number::Float(value, f64::DIGITS);
}

/// A number rounded for a template.
struct Digits {
    /// Without the sign.
    text: String,
    is_negative: bool,
    /// Digits after the point, which for a float can be fewer than the template's.
    scale: usize,
}

impl Digits {
    fn of(number: Number, shift: usize, scale: usize) -> Self {
        match number {
            Number::Integer(value) => Self::of(i64::from(value).into(), shift, scale),
            Number::Exact(value) => {
                let shifted = Numeric::new(value.coefficient(), value.scale() - shift as i32);
                let rounded = shifted.round(scale as i32);
                let mut text = rounded.abs().to_string();
                let written = rounded.scale().max(0) as usize;
                text.extend((written == 0 && scale > 0).then_some('.'));
                text.extend((written..scale).map(|_| '0'));
                Self { text, is_negative: rounded.is_negative(), scale }
            }
            Number::Float(value, trusted) => {
                let value = value * 10_f64.powi(shift as i32);
                // A `float4` is multiplied at its own precision.
                let value = if trusted == f32::DIGITS { f64::from(value as f32) } else { value };
                let write = |scale: usize| match value.is_infinite() {
                    true => "Infinity".to_owned(),
                    false => format!("{:.scale$}", value.abs()),
                };
                let scale = scale.min((trusted as usize).saturating_sub(write(0).len()));
                let is_negative = value.is_sign_negative() && !value.is_nan();
                Self { text: write(scale), is_negative, scale }
            }
        }
    }
}

pub fn write(template: &NumberTemplate, number: Number) -> Result<String> {
    if template.has(Symbol::Exponent) {
        return Ok(scientific(template, number));
    }
    if template.has(Symbol::Brackets) && (template.has(Symbol::Minus) || template.has(Symbol::Sign))
    {
        return Err(Error::unsupported("\"MI\" or \"SG\" after \"PR\" in a number template"));
    }
    let digits = match template.has(Symbol::Roman) {
        true => Digits::of(number, 0, 0),
        false => Digits::of(number, template.shift, template.fraction_digits),
    };
    if let (true, Number::Exact(value)) = (template.has(Symbol::Roman), number)
        && value.round(0).rescaled(0).is_none_or(|whole| i32::try_from(whole).is_err())
    {
        return Err(out_of_range(Type::INT4));
    }
    Layout::new(template, digits).write()
}

fn scientific(template: &NumberTemplate, number: Number) -> String {
    let scale = template.fraction_digits;
    let (is_negative, mantissa, exponent) = match number {
        Number::Integer(value) => return scientific(template, f64::from(value).into()),
        Number::Exact(value) => {
            let exponent = if value.is_zero() { 0 } else { value.magnitude() - 1 };
            let mantissa = Numeric::new(value.coefficient(), value.scale() + exponent);
            (value.is_negative(), Digits::of(mantissa.into(), 0, scale).text, exponent)
        }
        Number::Float(value, _) if !value.is_finite() => {
            return format!(" {}.{}", "#".repeat(template.whole_digits), "#".repeat(scale + 4));
        }
        Number::Float(value, _) => {
            let text = format!("{:.*e}", scale.min(MAX_FLOAT_DIGITS), value.abs());
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            let zeros = "0".repeat(scale.saturating_sub(MAX_FLOAT_DIGITS));
            (value.is_sign_negative(), [mantissa, &zeros].concat(), exponent.parse().unwrap_or(0))
        }
    };
    format!("{}{mantissa}e{exponent:+03}", if is_negative { '-' } else { ' ' })
}

/// Lays a number out over the template's slots, which are its digits and its point.
struct Layout<'a> {
    template: &'a NumberTemplate,
    digits: Digits,
    /// Slots before the number's first digit.
    unused_slots: usize,
    /// Under `FM`, where in the digits the zeros to leave out begin.
    trim_from: Option<usize>,
    /// Whether the sign is still to be written before the digits.
    owes_sign: bool,
    /// Whether the last slot showed a digit, so that a group separator can follow.
    follows_digit: bool,
    out: String,
}

impl<'a> Layout<'a> {
    fn new(template: &'a NumberTemplate, mut digits: Digits) -> Self {
        let whole = digits.text.find('.').unwrap_or(digits.text.len());
        if whole > template.whole_digits && !template.has(Symbol::Roman) {
            digits.text = ["#".repeat(template.whole_digits), "#".repeat(digits.scale)].join(".");
        }
        let unused_slots = template.whole_digits.saturating_sub(whole);
        let is_trimmed = template.has(Symbol::Compact) && digits.text.contains('.');
        let required = (template.last_zero + 1).saturating_sub(unused_slots);
        let trim_from = is_trimmed.then(|| digits.text.trim_end_matches('0').len().max(required));
        let owes_sign = !template.has(Symbol::Minus) && !template.has(Symbol::Sign);
        let out = String::with_capacity(32);
        Self { template, digits, unused_slots, trim_from, owes_sign, follows_digit: false, out }
    }

    fn write(mut self) -> Result<String> {
        let (template, mut slot) = (self.template, 0);
        let is_roman = template.has(Symbol::Roman);
        for item in &template.items {
            let (symbol, case) = match *item {
                Item::Symbol(symbol, case) => (symbol, case),
                Item::Text(c) => {
                    self.out.push(c);
                    continue;
                }
            };
            match symbol {
                Symbol::Digit | Symbol::Zero | Symbol::Point if !is_roman => {
                    // PostgreSQL's output ends where the number does, if slots are left.
                    if self.write_slot(slot, symbol).is_none() {
                        break;
                    }
                    slot += 1;
                }
                Symbol::Group if self.follows_digit => self.out.push(','),
                // A numeral has no sign, and PostgreSQL's output ends where `SG` would show one.
                Symbol::Minus | Symbol::Plus if is_roman => self.pad(),
                Symbol::Sign if is_roman => break,
                Symbol::Minus if self.digits.is_negative => self.out.push('-'),
                Symbol::Plus if !self.digits.is_negative => self.out.push('+'),
                Symbol::Group | Symbol::Minus | Symbol::Plus => self.pad(),
                Symbol::Sign => self.out.push(self.sign()),
                Symbol::Currency => self.out.push(' '),
                Symbol::Roman => {
                    let numeral = self.roman_numeral();
                    (numeral.len()..ROMAN_WIDTH).for_each(|_| self.pad());
                    case.write(&numeral, &mut self.out);
                }
                Symbol::Ordinal if !is_roman && self.is_ordinal() => {
                    if !self.digits.text.ends_with(|c: char| c.is_ascii_digit()) {
                        bail!(INVALID_TEXT_REPRESENTATION, "\"TH\" needs a number before it");
                    }
                    case.write(ordinal_suffix(&self.digits.text), &mut self.out);
                }
                _ => {}
            }
        }
        Ok(self.out)
    }

    fn roman_numeral(&self) -> String {
        let value = self.digits.text.parse().ok().filter(|_| !self.digits.is_negative);
        value.and_then(roman).unwrap_or_else(|| "#".repeat(ROMAN_WIDTH))
    }

    fn is_ordinal(&self) -> bool {
        !self.digits.is_negative
            && !self.template.has(Symbol::Point)
            && !self.digits.text.starts_with('#')
    }

    fn sign(&self) -> char {
        if self.digits.is_negative { '-' } else { '+' }
    }

    fn pad(&mut self) {
        if !self.template.has(Symbol::Compact) {
            self.out.push(' ');
        }
    }

    /// Whether the zero before the point is left out, as in `.5`. Under `FM` it stays in `0.`.
    fn hides_zero(&self) -> bool {
        self.has_bare_zero() && self.trim_from != Some("0.".len())
    }

    /// Whether only a zero stands before the point, and no `0` in the template asks for it.
    fn has_bare_zero(&self) -> bool {
        self.template.first_zero.is_none() && self.digits.text.starts_with("0.")
    }

    /// `None` if the number has no character left for the slot.
    fn write_slot(&mut self, slot: usize, symbol: Symbol) -> Option<()> {
        self.follows_digit = false;
        match slot.checked_sub(self.unused_slots) {
            None if self.template.first_zero.is_some_and(|first| first <= slot) => {
                self.write_leading_sign();
                self.out.push('0');
                self.follows_digit = true;
            }
            None => self.pad(),
            Some(0) if self.hides_zero() => self.pad(),
            Some(index) => {
                self.write_leading_sign();
                let is_trimmed = self.trim_from.is_some_and(|from| index >= from);
                if !is_trimmed || symbol == Symbol::Zero {
                    let c = char::from(*self.digits.text.as_bytes().get(index)?);
                    self.out.push(c);
                    self.follows_digit = c != '.' && (index > 0 || !self.has_bare_zero());
                }
            }
        }
        let point = usize::from(self.template.has(Symbol::Point));
        if slot + 1 == self.template.whole_digits + point + self.digits.scale {
            self.write_trailing_sign();
        }
        Some(())
    }

    fn write_leading_sign(&mut self) {
        if !std::mem::take(&mut self.owes_sign) {
            return;
        }
        if self.template.has(Symbol::AnchoredSign) {
            self.out.extend(self.template.has_leading_sign().then_some(self.sign()));
        } else if self.digits.is_negative {
            self.out.push(if self.template.has(Symbol::Brackets) { '<' } else { '-' });
        } else {
            self.pad();
        }
    }

    fn write_trailing_sign(&mut self) {
        match self.template.has(Symbol::Brackets) {
            true if self.digits.is_negative => self.out.push('>'),
            true => self.pad(),
            false if self.template.has_leading_sign() => {}
            false => {
                self.out.extend(self.template.has(Symbol::AnchoredSign).then_some(self.sign()))
            }
        }
    }
}
