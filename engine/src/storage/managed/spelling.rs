//! Values as the catalog holds them: text that DuckDB can cast, and that we read back exactly.
//!
//! This is PostgreSQL's own text wherever DuckDB reads that too. The context must have default
//! settings.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use firesteel_catalog::{Base, Error, Result, Type, error};
use itertools::Itertools;

use crate::postgres::context::Context;
use crate::postgres::datetime::Interval;
use crate::postgres::value::{List, build, map, map_elements};
use crate::postgres::{array, input, output};

const ERA: &str = " (BC)";

fn is_text(ty: Type) -> bool {
    ty.arrow() == Type::TEXT.arrow()
}

pub fn spell(values: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    match ty.base {
        _ if ty.is_array => {
            bracketed(&map_elements(values, |items| spell(items, ty.element(), context))?)
        }
        _ if is_text(ty) => Ok(values.clone()),
        _ if ty.is_oid() => output::to_text(values, Type::OID, context),
        Base::Bool => map(values, |value: bool| Ok(if value { "1" } else { "0" })),
        Base::Bytea => map(values, |bytes: &[u8]| {
            Ok(bytes
                .iter()
                .format_with("", |byte, f| f(&format_args!("\\x{byte:02X}")))
                .to_string())
        }),
        Base::Interval => map(values, |Interval { months, days, micros }| {
            Ok(format!("{{'months': {months}, 'days': {days}, 'micros': {micros}}}"))
        }),
        Base::Date | Base::Timestamp | Base::TimestampTz => {
            map(&output::to_text(values, ty, context)?, |text: &str| {
                let Some(text) = text.strip_suffix(" BC") else { return Ok(text.to_owned()) };
                let (day, time) = text.split_at(text.find(' ').unwrap_or(text.len()));
                Ok(format!("{day}{ERA}{time}"))
            })
        }
        _ => output::to_text(values, ty, context),
    }
}

/// Lists of text as `["a", NULL]`.
fn bracketed(lists: &ArrayRef) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    build(lists.len(), |row| {
        if lists.is_null(row) {
            return Ok(None);
        }
        let mut text = String::from("[");
        for item in lists.value(row).as_string_view() {
            text.push_str(if text.len() > 1 { ", " } else { "" });
            match item.map(|item| item.replace('\\', "\\\\").replace('"', "\\\"")) {
                Some(escaped) => write!(text, "\"{escaped}\"").map_err(Error::internal)?,
                None => text.push_str("NULL"),
            }
        }
        Ok(Some(text + "]"))
    })
}

pub fn parse(texts: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    let damaged = |text: &str| error!(DATA_CORRUPTED, "the catalog has \"{text}\" as a {ty}");
    match ty.base {
        _ if ty.is_array => {
            let split = map::<&str, List<String>>(texts, |text| {
                let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
                array::parse(&format!("{{{}}}", items.ok_or_else(|| damaged(text))?))
            })?;
            map_elements(&split, |items| parse(items, ty.element(), context))
        }
        _ if is_text(ty) => Ok(texts.clone()),
        _ if ty.is_oid() => input::parse(texts, Type::OID, context),
        Base::Bytea => map(texts, |text: &str| input::parse_hex(&text.replace("\\x", ""))),
        Base::Interval => map(texts, |text: &str| {
            let numbers = text.split([' ', ',', '}']).filter_map(|word| word.parse().ok());
            let (months, days, micros) = numbers.collect_tuple().ok_or_else(|| damaged(text))?;
            Interval::new(months, days, micros)
        }),
        Base::Date | Base::Timestamp | Base::TimestampTz => {
            let era_last = |text: &str| match text.split_once(ERA) {
                Some((day, time)) => Ok(format!("{day}{time} BC")),
                None => Ok(text.to_owned()),
            };
            input::parse(&map(texts, era_last)?, ty, context)
        }
        _ => input::parse(texts, ty, context),
    }
}
