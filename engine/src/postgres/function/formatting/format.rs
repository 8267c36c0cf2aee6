//! `format`, whose specifiers are `%[position$][-][width]` and one of `s`, `I` and `L`.

use arrow::array::ArrayRef;
use firesteel_catalog::{Result, Type, bail, error};

use crate::postgres::function::strings::{Texts, as_given, quote_literal};
use crate::postgres::function::{Call, Compiled, Setup};
use crate::postgres::input::parse_integer;
use crate::postgres::names::quote_identifier;
use crate::postgres::value::{build, check_size};

pub fn typing(types: &[Type]) -> Option<(Vec<Type>, Type)> {
    let (mut parameters, result) = as_given(types);
    *parameters.first_mut()? = Type::TEXT;
    Some((parameters, result))
}

pub fn format(call: &Call) -> Result<ArrayRef> {
    let (sources, arguments) = (call.reader::<&str>(0)?, Texts::new(call)?);
    let mut templates = Compiled::<Vec<Piece>>::new(call);
    build(call.rows, |row| {
        let Some(source) = sources.get(row) else { return Ok(None) };
        let mut out = String::new();
        for piece in templates.get(&[source], || compile(source, call.arguments.len()))? {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Value(specifier) => specifier.write(&arguments, row, &mut out)?,
            }
        }
        Ok(Some(out))
    })
}

enum Piece {
    Text(String),
    Value(Specifier),
}

enum Width {
    Fixed(i32),
    Argument(usize),
}

enum Quoting {
    None,
    Identifier,
    Literal,
}

struct Specifier {
    argument: usize,
    quoting: Quoting,
    width: Width,
    is_left_aligned: bool,
}

impl Specifier {
    fn write(&self, arguments: &Texts, row: usize, out: &mut String) -> Result<()> {
        let width = match self.width {
            Width::Fixed(width) => width,
            Width::Argument(position) => match arguments.get(position, row) {
                Some(text) => parse_integer(&text, Type::INT4)?,
                None => 0,
            },
        };
        let text = match (&self.quoting, arguments.get(self.argument, row)) {
            (Quoting::None, value) => value.unwrap_or_default(),
            (Quoting::Literal, value) => value.map_or("NULL".into(), |text| quote_literal(&text)),
            (Quoting::Identifier, Some(name)) => quote_identifier(&name).into_owned(),
            (Quoting::Identifier, None) => bail!(NULL_NOT_ALLOWED, "an identifier cannot be NULL"),
        };
        let Some(columns) = width.checked_abs() else {
            bail!(NUMERIC_OUT_OF_RANGE, "width {width} is out of range");
        };
        let missing = (columns as usize).saturating_sub(text.chars().count());
        check_size(out.len() + text.len() + missing)?;
        let padding = " ".repeat(missing);
        out.extend(if self.is_left_aligned || width < 0 {
            [text, padding]
        } else {
            [padding, text]
        });
        Ok(())
    }
}

/// The template is argument 0 of the `argument_count`.
fn compile(source: &str, argument_count: usize) -> Result<Vec<Piece>> {
    check_size(source.matches('%').count().saturating_mul(2 * size_of::<Piece>()))?;
    let mut parser = Parser { rest: source, last_argument: 0, argument_count };
    let mut pieces = Vec::new();
    while let Some((text, rest)) = parser.rest.split_once('%') {
        pieces.push(Piece::Text(text.into()));
        parser.rest = rest;
        pieces.push(match parser.take('%') {
            true => Piece::Text("%".into()),
            false => Piece::Value(parser.specifier()?),
        });
    }
    pieces.push(Piece::Text(parser.rest.into()));
    Ok(pieces)
}

struct Parser<'a> {
    rest: &'a str,
    last_argument: usize,
    argument_count: usize,
}

impl Parser<'_> {
    fn take(&mut self, c: char) -> bool {
        self.rest.strip_prefix(c).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let length = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        let too_large = |_| error!(NUMERIC_OUT_OF_RANGE, "{digits} is out of range in format()");
        (length > 0).then(|| digits.parse().map_err(too_large)).transpose()
    }

    /// Takes `n$`, if that comes next.
    fn position(&mut self) -> Result<Option<i32>> {
        let start = self.rest;
        let position = self.number()?.filter(|_| self.take('$'));
        if position.is_none() {
            self.rest = start;
        }
        Ok(position)
    }

    /// The argument at `position`, or else the one after the last that was used.
    fn argument(&mut self, position: Option<i32>) -> Result<usize> {
        self.last_argument = position.map_or(self.last_argument + 1, |position| position as usize);
        match self.last_argument {
            0 => bail!(INVALID_PARAMETER_VALUE, "the arguments of format() count from 1"),
            found if found < self.argument_count => Ok(found),
            _ => bail!(INVALID_PARAMETER_VALUE, "too few arguments for format()"),
        }
    }

    fn specifier(&mut self) -> Result<Specifier> {
        let position = self.position()?;
        let is_left_aligned = self.rest.starts_with('-');
        self.rest = self.rest.trim_start_matches('-');
        let width = match self.take('*') {
            true => Width::Argument(self.position().and_then(|position| self.argument(position))?),
            false => Width::Fixed(self.number()?.unwrap_or(0)),
        };
        let quoting = match self.rest.chars().next() {
            Some('s') => Quoting::None,
            Some('I') => Quoting::Identifier,
            Some('L') => Quoting::Literal,
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "format() has no type \"{other}\""),
            None => bail!(INVALID_PARAMETER_VALUE, "the template of format() ends in a specifier"),
        };
        self.rest = &self.rest[1..];
        Ok(Specifier { argument: self.argument(position)?, quoting, width, is_left_aligned })
    }
}
