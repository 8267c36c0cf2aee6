//! JSON, worked on as text, one level at a time.
//!
//! A `jsonb` value is held as PostgreSQL prints it: keys sorted by length and then by bytes, the
//! last of equal keys kept, and numbers in their numeric form.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use firesteel_catalog::{Error, Result, bail, error};
use regex::{Captures, Regex};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::numeric::Numeric;

/// Far above real documents, and low enough for any thread's stack.
const MAX_DEPTH: usize = 256;

pub type Member<'a> = (Cow<'a, str>, &'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub fn of(json: &str) -> Self {
        match json.trim_ascii_start().as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b'"') => Self::String,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') => Self::Null,
            _ => Self::Number,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }
}

fn invalid(cause: serde_json::Error) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json: {cause}")
}

/// Checks the syntax, and drops the space around the value.
pub fn validate(json: &str) -> Result<&str> {
    Ok(serde_json::from_str::<&RawValue>(json).map_err(invalid)?.get())
}

/// An object's members in the order written, with repeated keys kept.
pub struct Members<'a>(pub Vec<Member<'a>>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = unquote(key.get()).map_err(serde::de::Error::custom)?;
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

pub fn members(object: &str) -> Result<Vec<Member<'_>>> {
    Ok(serde_json::from_str::<Members>(object).map_err(invalid)?.0)
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(array).map_err(invalid)?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

fn unquote(string: &str) -> Result<Cow<'_, str>> {
    match string.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => Ok(serde_json::from_str::<String>(string).map_err(invalid)?.into()),
    }
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A value as `->>` gives it: a string without its quotes, and nothing for `null`.
pub fn to_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    match Kind::of(json) {
        Kind::Null => Ok(None),
        Kind::String => unquote(json.trim_ascii()).map(Some),
        _ => Ok(Some(json.trim_ascii().into())),
    }
}

/// The `jsonb` form of any JSON text.
pub fn canonical(json: &str) -> Result<String> {
    let mut out = String::with_capacity(json.len());
    write_canonical(validate(json)?, 0, &mut out)?;
    Ok(out)
}

/// A `jsonb` value without the trailing zeros of its numbers, which equality ignores.
pub fn equality_key(canonical: &str) -> Cow<'_, str> {
    static STRING_OR_FRACTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|\.[0-9]+"#).expect("the pattern is valid")
    });
    if !canonical.contains('.') {
        return canonical.into();
    }
    // A string ends with its quote, so nothing is trimmed from it.
    let trimmed =
        |found: &Captures| found[0].trim_end_matches('0').trim_end_matches('.').to_owned();
    STRING_OR_FRACTION.replace_all(canonical, trimmed)
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    Ok(())
}

fn write_canonical(json: &str, depth: usize, out: &mut String) -> Result<()> {
    check_depth(depth)?;
    match Kind::of(json) {
        Kind::Object => {
            let mut members = members(json)?;
            members.reverse();
            members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
            members.dedup_by(|(a, _), (b, _)| a == b);
            out.push('{');
            for (index, (key, value)) in members.iter().enumerate() {
                out.extend([if index > 0 { ", " } else { "" }, &quote(key), ": "]);
                write_canonical(value, depth + 1, out)?;
            }
            out.push('}');
        }
        Kind::Array => {
            out.push('[');
            for (index, element) in elements(json)?.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_canonical(element, depth + 1, out)?;
            }
            out.push(']');
        }
        Kind::String if json.contains('\\') => out.push_str(&quote(&unquote(json)?)),
        Kind::Number if json.contains(['e', 'E', '-']) => {
            out.push_str(&Numeric::parse(json)?.to_string())
        }
        _ => out.push_str(json),
    }
    Ok(())
}
