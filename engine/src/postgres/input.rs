//! Columns from text: literals, parameters, casts from text and the cells of CSV files.

use std::num::{IntErrorKind, ParseIntError};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use uuid::Uuid;

use super::cast::{fit_modifier, to_numeric};
use super::coercion::Coercion;
use super::context::Context;
use super::datetime::input::Reader;
use super::datetime::{Interval, Unit};
use super::numeric::Numeric;
use super::value::{List, map, map_elements};
use super::{array, float, json, names, plain_input};

/// The longest `name`, in bytes.
pub const NAME_LENGTH: usize = 63;

/// Reads one value as a column of one row.
pub fn parse_one(text: &str, ty: Type, context: &Context) -> Result<ArrayRef> {
    parse(&(Arc::new(StringViewArray::from(vec![text])) as ArrayRef), ty, context)
}

/// Reads every value of the text column `texts` as `ty`.
pub fn parse(texts: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    if ty.is_array {
        let words = |text: &str| {
            Ok(text.split_ascii_whitespace().map(|own| Some(own.to_owned())).collect())
        };
        let split =
            map::<&str, List<String>>(texts, if ty.is_vector() { words } else { array::parse })?;
        return map_elements(&split, |elements| parse(elements, ty.element(), context));
    }
    if let Some(plain) = texts.as_string_view_opt().and_then(|own| plain_input::parse(own, ty)) {
        return Ok(plain);
    }
    let now = || context.transaction_start();
    let dates = Reader { zone: context.zone(), now: &now };
    let values = match ty.base {
        Base::Bool => map(texts, parse_bool),
        Base::Int2 => map(texts, |text| parse_integer::<i16>(text, ty)),
        Base::Int4 => map(texts, |text| parse_integer::<i32>(text, ty)),
        Base::Int8 => map(texts, |text| parse_integer::<i64>(text, ty)),
        Base::Oid => map(texts, |text| parse_integer::<u32>(text, ty)),
        Base::Float4 => map(texts, float::parse::<f32>),
        Base::Float8 => map(texts, float::parse::<f64>),
        Base::Numeric => to_numeric(texts, ty, Numeric::parse),
        Base::Void => map(texts, |_: &str| Ok("")),
        Base::Text | Base::Varchar | Base::Unknown | Base::AclItem => {
            Ok(texts.slice(0, texts.len()))
        }
        Base::Bpchar if !is_padded(texts) => Ok(texts.clone()),
        Base::Bpchar => map(texts, |text: &str| Ok(text.trim_end_matches(' '))),
        Base::Name => map(texts, |text: &str| Ok(&text[..text.floor_char_boundary(NAME_LENGTH)])),
        Base::Char => map(texts, |text: &str| Ok(&text[..text.ceil_char_boundary(1)])),
        Base::Bytea => map(texts, parse_bytea),
        Base::Date => map(texts, |text| dates.date(text)),
        Base::Time => map(texts, |text| dates.time(text)),
        Base::Timestamp => map(texts, |text| dates.timestamp(text)),
        Base::TimestampTz => map(texts, |text| dates.timestamptz(text)),
        Base::Interval => map(texts, |text| Interval::parse(text, Unit::Second)),
        Base::Uuid => map(texts, parse_uuid),
        Base::Json => map(texts, |text| json::validate(text).map(|_| text)),
        Base::Jsonb => map(texts, json::canonical),
        Base::Record => Err(Error::unsupported("input of anonymous composite types")),
        Base::RegClass | Base::RegNamespace | Base::RegProc | Base::RegRole | Base::RegType => {
            map(texts, |text| names::oid_of(ty.base, text, context))
        }
    }?;
    fit_modifier(values, ty, Coercion::Assignment)
}

fn is_padded(texts: &ArrayRef) -> bool {
    let has_space = |text: &[u8]| text.last() == Some(&b' ');
    texts.as_string_view_opt().is_none_or(|own| own.bytes_iter().any(has_space))
}

fn invalid(text: &str, ty: Type) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

pub fn parse_bool(text: &str) -> Result<bool> {
    if let "t" | "f" = text {
        return Ok(text == "t");
    }
    let word = text.trim_ascii().to_ascii_lowercase();
    let abbreviates = |full: &str| !word.is_empty() && full.starts_with(&word);
    match word.as_str() {
        "1" | "on" => Ok(true),
        "0" | "of" | "off" => Ok(false),
        _ if abbreviates("true") || abbreviates("yes") => Ok(true),
        _ if abbreviates("false") || abbreviates("no") => Ok(false),
        _ => Err(invalid(text, Type::BOOL)),
    }
}

#[inline]
pub fn parse_integer<T: TryFrom<i64>>(text: &str, ty: Type) -> Result<T> {
    let plain = text.parse::<i64>().ok().and_then(|value| value.try_into().ok());
    plain.map_or_else(|| parse_any_integer(text, ty), Ok)
}

#[cold]
fn parse_any_integer<T: TryFrom<i64>>(text: &str, ty: Type) -> Result<T> {
    let trimmed = text.trim_ascii();
    let out_of_range =
        || error!(NUMERIC_OUT_OF_RANGE, "value \"{text}\" is out of range for type {ty}");
    match trimmed.parse::<i64>().or_else(|_| parse_prefixed(trimmed)) {
        Ok(value) => value.try_into().map_err(|_| out_of_range()),
        Err(error)
            if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) =>
        {
            Err(out_of_range())
        }
        Err(_) => Err(invalid(text, ty)),
    }
}

/// Reads the rarer spellings: `0x1F`, `0o17`, `0b101` and `1_000`.
fn parse_prefixed(text: &str) -> Result<i64, ParseIntError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (10, unsigned),
    };
    if digits.split('_').any(str::is_empty) || digits.starts_with(['+', '-']) {
        return text.parse();
    }
    let sign = &text[..text.len() - unsigned.len()];
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), radix)
}

fn parse_uuid(text: &str) -> Result<Uuid> {
    if text.len() == uuid::fmt::Hyphenated::LENGTH
        && let Ok(uuid) = Uuid::try_parse(text)
    {
        return Ok(uuid);
    }
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let is_grouped = bare.split('-').all(|group| !group.is_empty() && group.len() % 4 == 0);
    let uuid = Uuid::try_parse(&bare.replace('-', "")).ok().filter(|_| is_grouped);
    uuid.ok_or_else(|| invalid(text, Type::UUID))
}

pub fn parse_hex(digits: &str) -> Result<Vec<u8>> {
    let digits: Vec<u8> = digits.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    hex::decode(digits)
        .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: {cause}"))
}

pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return parse_hex(digits);
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    loop {
        let (byte, after) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            [b'\\', ..] => {
                bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")
            }
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

/// Checks bytes from a client or a file. PostgreSQL's text cannot hold a zero byte.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| {
        error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\"")
    })
}
