//! `to_number`.
//!
//! As in PostgreSQL, each digit of the template uses up one character of the text, whatever it
//! is, and the digits among those make the number.

use firesteel_catalog::{Error, Result, bail};

use super::number_template::{Item, NumberTemplate, Symbol};
use super::scanner::skip;
use crate::postgres::numeric::Numeric;

pub fn read(template: &NumberTemplate, text: &str) -> Result<Numeric> {
    for (symbol, name) in [(Symbol::Roman, "RN"), (Symbol::Exponent, "EEEE")] {
        if template.has(symbol) {
            return Err(Error::unsupported(format_args!("reading pattern \"{name}\"")));
        }
    }
    let mut reader = Reader { template, rest: text, sign: None, whole: "".into(), fraction: None };
    for item in &template.items {
        match *item {
            Item::Symbol(symbol, _) => reader.read_symbol(symbol),
            Item::Text(_) => reader.rest = skip(reader.rest, 1),
        }
    }
    if !reader.has_digits() {
        bail!(INVALID_TEXT_REPRESENTATION, "the template finds no number in \"{text}\"");
    }
    let (sign, fraction) = (reader.sign.unwrap_or('+'), reader.fraction.unwrap_or_default());
    let value = Numeric::parse(&format!("{sign}{}.{fraction}", reader.whole))?;
    if !value.is_zero() && value.magnitude() > template.whole_digits as i32 {
        bail!(
            NUMERIC_OUT_OF_RANGE,
            "\"{text}\" has more digits before the point than the template"
        );
    }
    value.times(Numeric::new(1, template.shift as i32))
}

struct Reader<'a> {
    template: &'a NumberTemplate,
    rest: &'a str,
    sign: Option<char>,
    whole: String,
    /// The digits after the point, once that has been read.
    fraction: Option<String>,
}

impl Reader<'_> {
    fn has_digits(&self) -> bool {
        !self.whole.is_empty() || self.fraction.as_ref().is_some_and(|digits| !digits.is_empty())
    }

    /// Takes the next character if it is one of `signs`.
    fn take_sign(&mut self, signs: &[char]) -> bool {
        let Some(rest) = self.rest.strip_prefix(signs) else { return false };
        self.sign = Some(if self.rest.starts_with('+') { '+' } else { '-' });
        self.rest = rest;
        true
    }

    /// Skips a character, unless it could be part of the number.
    fn skip_decoration(&mut self) {
        let is_decoration = |c: char| !c.is_ascii_digit() && !".,+-".contains(c);
        self.rest = self.rest.strip_prefix(is_decoration).unwrap_or(self.rest);
    }

    fn read_symbol(&mut self, symbol: Symbol) {
        let signs: &[char] = match symbol {
            Symbol::Minus => &['-'],
            Symbol::Plus => &['+'],
            _ => &['+', '-'],
        };
        match symbol {
            Symbol::Digit | Symbol::Zero | Symbol::Point => self.read_slot(symbol),
            Symbol::Group if !self.template.has(Symbol::Compact) => {
                self.rest = self.rest.strip_prefix(',').unwrap_or(self.rest);
            }
            Symbol::Currency => self.skip_decoration(),
            Symbol::Ordinal if !self.template.has(Symbol::Point) => {
                (0..2).for_each(|_| self.skip_decoration());
            }
            Symbol::Minus | Symbol::Plus | Symbol::Sign if !self.take_sign(signs) => {
                self.skip_decoration();
            }
            _ => {}
        }
    }

    fn read_slot(&mut self, symbol: Symbol) {
        let template = self.template;
        self.rest = self.rest.strip_prefix(' ').unwrap_or(self.rest);
        if self.sign.is_none() && symbol != Symbol::Point && !self.has_digits() {
            let has_brackets = template.has(Symbol::Brackets);
            self.take_sign(if has_brackets { &['+', '-', '<'] } else { &['+', '-'] });
        }
        let Some(c) = self.rest.chars().next() else { return };
        self.rest = &self.rest[c.len_utf8()..];
        match (c, &mut self.fraction) {
            ('0'..='9', None) => self.whole.push(c),
            ('0'..='9', Some(digits)) if digits.len() < template.fraction_digits => digits.push(c),
            ('.', None) if template.has(Symbol::Point) => self.fraction = Some(String::new()),
            ('+' | '-', _) => {
                let has_placed_sign =
                    [Symbol::Minus, Symbol::Plus, Symbol::Sign].iter().any(|&s| template.has(s));
                if has_placed_sign && self.has_digits() {
                    self.sign.get_or_insert(c);
                }
                return;
            }
            _ => return,
        }
        if template.has(Symbol::AnchoredSign) && self.sign.is_none() && self.has_digits() {
            self.take_sign(&['+', '-']);
        }
    }
}
