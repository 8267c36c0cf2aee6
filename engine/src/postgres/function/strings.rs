//! Functions on text. Positions and lengths count characters.

use std::borrow::Cow;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use regex::Regex;

use super::{Call, Registry, Typing, scalar};
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;
use crate::postgres::current;
use crate::postgres::names::{quote_identifier, split_identifiers};
use crate::postgres::output::{Writer, text_writer};
use crate::postgres::value::{ELEMENT_BYTES, List, Reader, build, check_size};

pub fn register(r: &mut Registry) {
    register_slicing(r);
    register_rewriting(r);
    register_joining(r);
}

fn length(text: &str) -> i64 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i64
}

/// The byte at which character `count` starts, or the end.
pub fn offset(text: &str, count: i64) -> usize {
    let count = count.clamp(0, text.len() as i64) as usize;
    if text.as_bytes()[..count].is_ascii() {
        return count;
    }
    text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)
}

/// The zero-based range that `substring` takes.
pub fn substring_range(start: i32, count: i32) -> Result<(i64, i64)> {
    if count < 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    let start = i64::from(start) - 1;
    Ok((start.max(0), (start + i64::from(count)).max(0)))
}

fn substring(text: &str, start: i32, count: i32) -> Result<&str> {
    let (start, end) = substring_range(start, count)?;
    let rest = &text[offset(text, start)..];
    Ok(&rest[..offset(rest, end - start)])
}

fn overlay(text: &str, with: &str, start: i32, count: i64) -> Result<String> {
    let before = substring(text, 1, start.saturating_sub(1))?;
    Ok([before, with, &text[offset(text, i64::from(start) + count - 1)..]].concat())
}

fn register_slicing(r: &mut Registry) {
    scalar!(r, "length", |text: &str| -> i32 { length(text) as i32 });
    scalar!(r, "octet_length", |text: &str| -> i32 { text.len() as i32 });
    scalar!(r, "bit_length", |text: &str| -> i32 { (text.len() as i32).saturating_mul(8) });
    for name in ["substring", "substr"] {
        scalar!(r, name, |text: &str, start: i32| -> &str {
            &text[offset(text, i64::from(start) - 1)..]
        });
        scalar!(r, name, |text: &str, start: i32, count: i32| -> &str {
            substring(text, start, count)?
        });
    }
    scalar!(r, "left", |text: &str, count: i32| -> &str {
        &text[..offset(text, i64::from(count) + if count < 0 { length(text) } else { 0 })]
    });
    scalar!(r, "right", |text: &str, count: i32| -> &str {
        &text[offset(text, if count < 0 { 0 } else { length(text) } - i64::from(count))..]
    });
    scalar!(r, "strpos", |text: &str, part: &str| -> i32 {
        text.find(part).map_or(0, |at| length(&text[..at]) as i32 + 1)
    });
    scalar!(r, "starts_with", |text: &str, prefix: &str| -> bool { text.starts_with(prefix) });
    scalar!(r, "btrim", |text: &str| -> &str { text.trim_matches(' ') });
    scalar!(r, "ltrim", |text: &str| -> &str { text.trim_start_matches(' ') });
    scalar!(r, "rtrim", |text: &str| -> &str { text.trim_end_matches(' ') });
    scalar!(r, "btrim", |text: &str, set: &str| -> &str { text.trim_matches(|c| set.contains(c)) });
    scalar!(r, "ltrim", |text: &str, set: &str| -> &str {
        text.trim_start_matches(|c| set.contains(c))
    });
    scalar!(r, "rtrim", |text: &str, set: &str| -> &str {
        text.trim_end_matches(|c| set.contains(c))
    });
    scalar!(r, "split_part", |text: &str, separator: &str, position: i32| -> &str {
        let index = position.unsigned_abs().checked_sub(1).map(|index| index as usize);
        let index = index
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "field position must not be zero"))?;
        let part = match separator {
            "" => (index == 0).then_some(text),
            _ if position > 0
                && let &[byte] = separator.as_bytes() =>
            {
                let start = index.checked_sub(1).map_or(Some(0), |before| {
                    Some(memchr::memchr_iter(byte, text.as_bytes()).nth(before)? + 1)
                });
                start.map(|start| &text[start..]).map(|rest| {
                    &rest[..memchr::memchr(byte, rest.as_bytes()).unwrap_or(rest.len())]
                })
            }
            _ if position > 0 => text.split(separator).nth(index),
            _ => text.split(separator).collect::<Vec<_>>().into_iter().nth_back(index),
        };
        part.unwrap_or_default()
    });
    r.generic("string_to_array", split_typing, split).takes_nulls();
    r.generic("string_to_table", split_typing, split).takes_nulls().returns_set();
    scalar!(r, "parse_ident", |text: &str| -> List<String> { parse_identifier(text, true)? });
    scalar!(r, "parse_ident", |text: &str, is_strict: bool| -> List<String> {
        parse_identifier(text, is_strict)?
    });
}

/// Unless `is_strict`, anything may follow the last name.
fn parse_identifier(text: &str, is_strict: bool) -> Result<List<String>> {
    static NAMES: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let name = r#"\s*(?:(?:"[^"]*")+|[A-Za-z_[:^ascii:]][[:word:]$[:^ascii:]]*)\s*"#;
        Regex::new(&format!(r"^{name}(?:\.{name})*"))
    });
    let names = NAMES.as_ref().map_err(Error::internal)?.find(text);
    let names = names.filter(|names| match &text[names.end()..] {
        "" => true,
        rest => !is_strict && !rest.starts_with('.'),
    });
    match names.and_then(|names| split_identifiers(names.as_str(), '.')) {
        Some(parts) if parts.iter().all(|part| !part.is_empty()) => {
            Ok(parts.into_iter().map(Some).collect())
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{text}\""),
    }
}

fn split_typing(types: &[Type]) -> Option<(Vec<Type>, Type)> {
    (2..=3).contains(&types.len()).then(|| (vec![Type::TEXT; types.len()], Type::TEXT.array()))
}

fn split(call: &Call) -> Result<ArrayRef> {
    let (texts, separators) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let null_texts = call.reader::<&str>(2).ok();
    build::<List<&str>>(call.rows, |row| {
        let Some(text) = texts.get(row) else { return Ok(None) };
        let parts: Vec<&str> = match separators.get(row) {
            _ if text.is_empty() => Vec::new(),
            None => gathered(text.split_inclusive(|_| true))?,
            Some("") => vec![text],
            Some(separator) => gathered(text.split(separator))?,
        };
        let null_text = null_texts.as_ref().and_then(|texts| texts.get(row));
        Ok(Some(parts.into_iter().map(|part| (Some(part) != null_text).then_some(part)).collect()))
    })
}

/// Short parts take many times the memory of their text.
fn gathered<'a>(parts: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>> {
    parts
        .enumerate()
        .map(|(count, part)| current::expect(2 * count * ELEMENT_BYTES).map(|()| part))
        .collect()
}

/// Maps each character to one, as PostgreSQL does: `ß` stays `ß` in upper case.
fn change_case<I: ExactSizeIterator<Item = char>>(c: char, change: fn(char) -> I) -> char {
    let mut changed = change(c);
    // The dotted capital is the one letter with both a longer lower case and a single one.
    if changed.len() == 1 || c == 'İ' { changed.next().unwrap_or(c) } else { c }
}

fn pad(text: &str, width: i32, fill: &str, at_start: bool) -> Result<String> {
    let text = &text[..offset(text, width.into())];
    let missing = (i64::from(width) - length(text)).max(0) as usize;
    check_size(missing.saturating_mul(4))?;
    let padding: String = fill.chars().cycle().take(missing).collect();
    Ok(if at_start { padding + text } else { [text, &padding].concat() })
}

pub fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

pub(super) fn lower(text: &str) -> String {
    match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => {
            let mut lowered = String::with_capacity(text.len());
            let change = |c: char| {
                if c.is_ascii() {
                    c.to_ascii_lowercase()
                } else {
                    change_case(c, char::to_lowercase)
                }
            };
            text.chars().for_each(|c| lowered.push(change(c)));
            lowered
        }
    }
}

fn register_rewriting(r: &mut Registry) {
    scalar!(r, "lower", |text: &str| -> String { lower(text) });
    scalar!(r, "upper", |text: &str| -> String {
        match text.is_ascii() {
            true => text.to_ascii_uppercase(),
            false => text.chars().map(|c| change_case(c, char::to_uppercase)).collect(),
        }
    });
    scalar!(r, "initcap", |text: &str| -> String {
        let mut is_in_word = false;
        let change = |c: char| match std::mem::replace(&mut is_in_word, c.is_alphanumeric()) {
            true => change_case(c, char::to_lowercase),
            false => change_case(c, char::to_uppercase),
        };
        text.chars().map(change).collect()
    });
    scalar!(r, "reverse", |text: &str| -> String { text.chars().rev().collect() });
    scalar!(r, "repeat", |text: &str, count: i32| -> String {
        check_size(text.len().saturating_mul(count.max(0) as usize))?;
        text.repeat(count.max(0) as usize)
    });
    scalar!(r, "replace", |text: &str, from: &str, to: &str| -> Cow<str> {
        let found = if from.is_empty() { 0 } else { text.matches(from).count() };
        check_size(found.saturating_mul(to.len()))?;
        if found == 0 { text.into() } else { text.replace(from, to).into() }
    });
    scalar!(r, "translate", |text: &str, from: &str, to: &str| -> String {
        let change =
            |c| from.chars().position(|known| known == c).map_or(Some(c), |at| to.chars().nth(at));
        text.chars().filter_map(change).collect()
    });
    scalar!(r, "overlay", |text: &str, with: &str, start: i32| -> String {
        overlay(text, with, start, length(with))?
    });
    scalar!(r, "overlay", |text: &str, with: &str, start: i32, count: i32| -> String {
        overlay(text, with, start, count.into())?
    });
    scalar!(r, "lpad", |text: &str, width: i32| -> String { pad(text, width, " ", true)? });
    scalar!(r, "rpad", |text: &str, width: i32| -> String { pad(text, width, " ", false)? });
    scalar!(r, "lpad", |text: &str, width: i32, fill: &str| -> String {
        pad(text, width, fill, true)?
    });
    scalar!(r, "rpad", |text: &str, width: i32, fill: &str| -> String {
        pad(text, width, fill, false)?
    });
    scalar!(r, "ascii", |text: &str| -> i32 { text.chars().next().map_or(0, |c| c as i32) });
    scalar!(r, "chr", |code: i32| -> String {
        match u32::try_from(code).map(char::from_u32) {
            Err(_) => bail!(INVALID_PARAMETER_VALUE, "character number must be positive"),
            Ok(Some('\0')) => bail!(PROGRAM_LIMIT_EXCEEDED, "null character not permitted"),
            Ok(None) => {
                bail!(PROGRAM_LIMIT_EXCEEDED, "requested character not valid for encoding: {code}")
            }
            Ok(Some(c)) => c.to_string(),
        }
    });
    scalar!(r, "quote_ident", |name: &str| -> Cow<str> { quote_identifier(name) });
    scalar!(r, "unistr", |text: &str| -> String { unescape(text)? });
    let one_of_any: Typing = |types| (types.len() == 1).then(|| as_given(types));
    r.generic("quote_literal", one_of_any, |call| quoted(call, None));
    r.generic("quote_nullable", one_of_any, |call| quoted(call, Some("NULL"))).takes_nulls();
}

/// Quotes a value's cast to text, which for a boolean is not its output text.
fn quoted(call: &Call, of_null: Option<&str>) -> Result<ArrayRef> {
    let texts =
        cast(call.argument(0)?, call.types[0], Type::TEXT, Coercion::Explicit, call.context)?;
    let texts = Reader::<&str>::new(&texts)?;
    build(call.rows, |row| Ok(texts.get(row).map(quote_literal).or(of_null.map(str::to_owned))))
}

/// Reads `\XXXX`, `\+XXXXXX`, `\uXXXX` and `\UXXXXXXXX`, of which two may be a surrogate pair.
fn unescape(text: &str) -> Result<String> {
    let (mut units, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (start, end) = match escape.as_bytes().first() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                rest = &escape[1..];
                continue;
            }
            Some(b'+') => (1, 7),
            Some(b'u') => (1, 5),
            Some(b'U') => (1, 9),
            _ => (0, 4),
        };
        let digits = escape.get(start..end).filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match code.ok_or_else(|| error!(SYNTAX_ERROR, "invalid Unicode escape"))? {
            code @ 1..=0xFFFF => units.push(code as u16),
            code => match char::from_u32(code).filter(|&c| c != '\0') {
                Some(c) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
                None => bail!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}"),
            },
        }
        rest = &escape[end..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).map_err(|_| error!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}

/// The typing of a function that takes values of any type and returns text.
pub fn as_given(types: &[Type]) -> (Vec<Type>, Type) {
    (
        types.iter().map(|&ty| if ty.is(Base::Unknown) { Type::TEXT } else { ty }).collect(),
        Type::TEXT,
    )
}

/// The arguments of a call, read as their output text.
pub struct Texts<'a> {
    call: &'a Call<'a>,
    writers: Vec<Writer<'a>>,
}

impl<'a> Texts<'a> {
    pub fn new(call: &'a Call<'a>) -> Result<Self> {
        let typed = call.arguments.iter().zip(call.types);
        let writers = typed.map(|(values, &ty)| text_writer(values, ty, call.context));
        Ok(Self { call, writers: writers.collect::<Result<_>>()? })
    }

    pub fn get(&self, position: usize, row: usize) -> Option<String> {
        let write = self.writers.get(position).filter(|_| !self.call.is_null(position, row))?;
        let mut text = Vec::new();
        write(row, &mut text);
        String::from_utf8(text).ok()
    }

    /// The arguments from `first` on that are not NULL.
    fn join(&self, first: usize, separator: &str, row: usize) -> String {
        let mut text = Vec::new();
        let present =
            (first..self.writers.len()).filter(|&position| !self.call.is_null(position, row));
        for (index, position) in present.enumerate() {
            text.extend_from_slice(if index > 0 { separator.as_bytes() } else { b"" });
            self.writers[position](row, &mut text);
        }
        String::from_utf8(text).unwrap_or_default()
    }
}

fn register_joining(r: &mut Registry) {
    scalar!(r, "||", |a: &str, b: &str| -> String { [a, b].concat() });
    r.generic(
        "concat",
        |types| (!types.is_empty()).then(|| as_given(types)),
        |call| {
            let texts = Texts::new(call)?;
            build(call.rows, |row| Ok(Some(texts.join(0, "", row))))
        },
    )
    .takes_nulls();
    r.generic(
        "concat_ws",
        |types| (types.len() > 1 && as_given(types).0[0].is_string()).then(|| as_given(types)),
        |call| {
            let (texts, separators) = (Texts::new(call)?, call.reader::<&str>(0)?);
            build(call.rows, |row| {
                Ok(separators.get(row).map(|separator| texts.join(1, separator, row)))
            })
        },
    )
    .takes_nulls();
}
