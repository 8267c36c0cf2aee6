//! Functions and operators on `json` and `jsonb`.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;

use super::arrays::{Lists, pairs};
use super::strings::as_given;
use super::{Call, Function, Registry, Shape, scalar};
use crate::postgres::json::{
    self, Kind, canonical, check_depth, elements, members, quote, to_text,
};
use crate::postgres::numeric::Numeric;
use crate::postgres::output::{json_writer, to_strings};
use crate::postgres::value::{Json, Jsonb, List, ListShape, Reader, build, collect};

pub fn member<'a>(document: &'a str, key: &str) -> Result<Option<&'a str>> {
    match Kind::of(document) {
        Kind::Object => Ok(members(document)?
            .into_iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, value)| value)),
        _ => Ok(None),
    }
}

/// A negative index counts from the end.
pub fn resolve_index(index: i32, length: usize) -> Option<usize> {
    if index < 0 { length.checked_sub(index.unsigned_abs() as usize) } else { Some(index as usize) }
}

/// In `jsonb`, a scalar is also an array of itself.
fn element(document: &str, index: i32, is_jsonb: bool) -> Result<Option<&str>> {
    let all = match Kind::of(document) {
        Kind::Array => elements(document)?,
        kind if is_jsonb && kind != Kind::Object => vec![document],
        _ => Vec::new(),
    };
    Ok(resolve_index(index, all.len()).and_then(|index| all.get(index).copied()))
}

fn follow<'a>(document: &'a str, path: &[Option<&str>]) -> Result<Option<&'a str>> {
    path.iter().try_fold(Some(document.trim_ascii()), |found, step| match found.zip(*step) {
        Some((array, step)) if Kind::of(array) == Kind::Array => {
            step.parse().map_or(Ok(None), |index| element(array, index, false))
        }
        Some((object, key)) => member(object, key),
        None => Ok(None),
    })
}

fn as_text(value: Option<&str>) -> Result<Option<Cow<'_, str>>> {
    value.map_or(Ok(None), to_text)
}

pub fn require(document: &str, kind: Kind, action: &str) -> Result<()> {
    match Kind::of(document) {
        found if found == kind => Ok(()),
        found => bail!(INVALID_PARAMETER_VALUE, "cannot {action} a JSON {}", found.name()),
    }
}

pub fn array_elements(document: &str) -> Result<Vec<&str>> {
    require(document, Kind::Array, "extract elements from").and_then(|()| elements(document))
}

pub fn object_members(document: &str) -> Result<Vec<json::Member<'_>>> {
    require(document, Kind::Object, "extract members from").and_then(|()| members(document))
}

/// Gives `text` the form of the call's result type.
fn finished(call: &Call, text: String) -> Result<String> {
    if call.result.is(Base::Jsonb) { canonical(&text) } else { Ok(text) }
}

fn returning(types: &[Type], result: Type) -> Option<(Vec<Type>, Type)> {
    Some((as_given(types).0, result))
}

fn path_typing(types: &[Type], document: Type, result: Type) -> Option<(Vec<Type>, Type)> {
    (types.len() > 1).then(|| {
        ([document].into_iter().chain(vec![Type::TEXT; types.len() - 1]).collect(), result)
    })
}

pub fn register(r: &mut Registry) {
    macro_rules! both {
        ($($json:ident: $ty:expr, $prefix:literal;)*) => {$(
            scalar!(r, "->", |document: $json<&str>, key: &str| -> Option<$json<&str>> { member(document.0, key)?.map($json) });
            scalar!(r, "->", |document: $json<&str>, index: i32| -> Option<$json<&str>> { element(document.0, index, $ty == Type::JSONB)?.map($json) });
            scalar!(r, "->>", |document: $json<&str>, key: &str| -> Option<Cow<str>> { as_text(member(document.0, key)?)? });
            scalar!(r, "->>", |document: $json<&str>, index: i32| -> Option<Cow<str>> { as_text(element(document.0, index, $ty == Type::JSONB)?)? });
            scalar!(r, "#>", |document: $json<&str>, path: List<&str>| -> Option<$json<&str>> { follow(document.0, &path)?.map($json) });
            scalar!(r, "#>>", |document: $json<&str>, path: List<&str>| -> Option<Cow<str>> { as_text(follow(document.0, &path)?)? });
            scalar!(r, concat!($prefix, "_typeof"), |document: $json<&str>| -> &str { Kind::of(document.0).name() });
            scalar!(r, concat!($prefix, "_array_length"), |document: $json<&str>| -> i32 { array_elements(document.0)?.len() as i32 });
            scalar!(r, concat!($prefix, "_array_elements"), |document: $json<&str>| -> List<$json<&str>> {
                array_elements(document.0)?.into_iter().map($json).map(Some).collect()
            })
            .shape = Shape::NamedSet("value");
            scalar!(r, concat!($prefix, "_array_elements_text"), |document: $json<&str>| -> List<Cow<str>> {
                array_elements(document.0)?.into_iter().map(to_text).collect::<Result<_>>()?
            })
            .shape = Shape::NamedSet("value");
            scalar!(r, concat!($prefix, "_object_keys"), |document: $json<&str>| -> List<Cow<str>> {
                object_members(document.0)?.into_iter().map(|(key, _)| Some(key)).collect()
            })
            .returns_set();
            let key_and_value = Shape::SetOfPairs([("key", Some(Type::TEXT)), ("value", None)]);
            r.fixed(concat!($prefix, "_each"), &[$ty], $ty.array(), each).shape = key_and_value;
            r.fixed(concat!($prefix, "_each_text"), &[$ty], Type::TEXT.array(), each).shape = key_and_value;
            r.fixed(concat!($prefix, "_strip_nulls"), &[$ty], $ty, |call| {
                let documents = call.reader::<&str>(0)?;
                build(call.rows, |row| documents.get(row).map(|document| finished(call, strip_nulls(document, 0)?)).transpose())
            });
            r.generic(concat!($prefix, "_extract_path"), |types| path_typing(types, $ty, $ty), extract_path);
            r.generic(concat!($prefix, "_extract_path_text"), |types| path_typing(types, $ty, Type::TEXT), extract_path);
            r.generic(concat!($prefix, "_build_array"), |types| returning(types, $ty), build_array).takes_nulls();
            r.generic(concat!($prefix, "_build_object"), |types| returning(types, $ty), |call| build_object(call, " : ", ", ")).takes_nulls();
            r.fixed(concat!($prefix, "_object"), &[Type::TEXT.array()], $ty, object_of_texts);
            r.fixed(concat!($prefix, "_object"), &[Type::TEXT.array(); 2], $ty, object_of_texts);
            r.generic(concat!("to_", $prefix), |types| returning(types, $ty).filter(|_| types.len() == 1), convert);
        )*};
    }
    both! {
        Json: Type::JSON, "json";
        Jsonb: Type::JSONB, "jsonb";
    }
    r.generic(
        "array_to_json",
        |types| matches!(types, [ty] if ty.is_array).then(|| (types.to_vec(), Type::JSON)),
        convert,
    );
    r.generic(
        "array_to_json",
        |types| {
            matches!(types, [ty, _] if ty.is_array)
                .then(|| (vec![types[0], Type::BOOL], Type::JSON))
        },
        convert_with_lines,
    );
    // The binder has made an object of the row.
    r.fixed("row_to_json", &[Type::JSON, Type::BOOL], Type::JSON, convert_with_lines);
    register_jsonb(r);
}

fn register_jsonb(r: &mut Registry) {
    scalar!(r, "?", |document: Jsonb<&str>, key: &str| -> bool {
        keys(document.0)?.iter().any(|own| own == key)
    });
    scalar!(r, "?|", |document: Jsonb<&str>, wanted: List<&str>| -> bool {
        keys(document.0)?.iter().any(|own| wanted.contains(&Some(own)))
    });
    scalar!(r, "?&", |document: Jsonb<&str>, wanted: List<&str>| -> bool {
        let keys = keys(document.0)?;
        wanted.iter().flatten().all(|key| keys.iter().any(|own| own == key))
    });
    scalar!(r, "@>", |whole: Jsonb<&str>, part: Jsonb<&str>| -> bool {
        contains(whole.0, part.0, true)?
    });
    scalar!(r, "<@", |part: Jsonb<&str>, whole: Jsonb<&str>| -> bool {
        contains(whole.0, part.0, true)?
    });
    scalar!(r, "jsonb_pretty", |document: Jsonb<&str>| -> String { pretty(document.0, 0)? });
}

/// An object from alternating names and values, as `row_to_json` writes it.
pub static JSON_RECORD: Function =
    Function::internal("json_record", |call| build_object(call, ":", ",")).taking_nulls();

/// An array's elements, as `json_agg` writes them.
pub static JSON_LIST: Function = Function::internal("json_list", |call| {
    let lists = Lists::new(call, 0)?;
    let texts = to_strings(
        lists.elements,
        &json_writer(lists.elements, call.types[0].element(), call.context)?,
    )?;
    let texts = Reader::<&str>::new(&texts)?;
    build(call.rows, |row| {
        Ok(lists.get(row).map(|range| {
            format!("[{}]", range.map(|at| texts.get(at).unwrap_or("null")).join(", "))
        }))
    })
});

/// One object from an array of objects, as `json_object_agg` writes it.
pub static JSON_MERGE: Function = Function::internal("json_merge", |call| {
    let lists = call.reader::<List<&str>>(0)?;
    let inside = |object: &str| object[1..object.len() - 1].to_owned();
    build(call.rows, |row| {
        Ok(lists.get(row).map(|objects| {
            format!("{{ {} }}", objects.into_iter().flatten().map(inside).join(", "))
        }))
    })
});

/// Each argument as JSON.
fn converted(call: &Call) -> Result<Vec<ArrayRef>> {
    call.arguments
        .iter()
        .zip(call.types)
        .map(|(values, &ty)| to_strings(values, &json_writer(values, ty, call.context)?))
        .collect()
}

fn convert(call: &Call) -> Result<ArrayRef> {
    crate::postgres::value::map(&converted(call)?[0], |text: &str| finished(call, text.to_owned()))
}

/// If the second argument is true, each outermost element or member starts a line.
fn convert_with_lines(call: &Call) -> Result<ArrayRef> {
    const BREAK: &str = ",\n ";
    let (values, breaks) = (converted(call)?, call.reader::<bool>(1)?);
    let values = Reader::<&str>::new(&values[0])?;
    let member = |(key, value): json::Member| format!("{}:{value}", quote(&key));
    build(call.rows, |row| {
        let Some((json, breaks)) = values.get(row).zip(breaks.get(row)) else { return Ok(None) };
        Ok(Some(match Kind::of(json) {
            Kind::Array if breaks => format!("[{}]", elements(json)?.join(BREAK)),
            Kind::Object if breaks => {
                format!("{{{}}}", members(json)?.into_iter().map(member).join(BREAK))
            }
            _ => json.to_owned(),
        }))
    })
}

fn build_array(call: &Call) -> Result<ArrayRef> {
    let values = converted(call)?;
    let values: Vec<Reader<&str>> =
        values.iter().map(|values| Reader::new(values)).try_collect()?;
    build(call.rows, |row| {
        finished(
            call,
            format!("[{}]", values.iter().map(|value| value.get(row).unwrap_or("null")).join(", ")),
        )
        .map(Some)
    })
}

fn build_object(call: &Call, colon: &str, comma: &str) -> Result<ArrayRef> {
    if !call.arguments.len().is_multiple_of(2) {
        bail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
    }
    let is_scalar = |ty: &Type| !ty.is_array && !matches!(ty.base, Base::Json | Base::Jsonb);
    if !call.types.iter().step_by(2).all(is_scalar) {
        bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json");
    }
    let values = converted(call)?;
    let values: Vec<Reader<&str>> =
        values.iter().map(|values| Reader::new(values)).try_collect()?;
    build(call.rows, |row| {
        let member = |position: usize| {
            let key = values[position].get(row).ok_or_else(null_key)?;
            let mark = if Kind::of(key) == Kind::String { "" } else { "\"" };
            Ok(format!(
                "{mark}{key}{mark}{colon}{}",
                values[position + 1].get(row).unwrap_or("null")
            ))
        };
        let members: Vec<String> =
            (0..values.len()).step_by(2).map(member).collect::<Result<_>>()?;
        finished(call, format!("{{{}}}", members.join(comma))).map(Some)
    })
}

fn null_key() -> Error {
    error!(NULL_NOT_ALLOWED, "null value not allowed for object key")
}

/// An object from an array of keys and one of values, or from one in which they alternate.
fn object_of_texts(call: &Call) -> Result<ArrayRef> {
    let (firsts, seconds) = (call.reader::<List<&str>>(0)?, call.reader::<List<&str>>(1).ok());
    build(call.rows, |row| {
        let lists = firsts.get(row).and_then(|first| match &seconds {
            Some(seconds) => Some((first, seconds.get(row)?)),
            None => {
                let alternate = |skipped| first.iter().copied().skip(skipped).step_by(2).collect();
                Some((alternate(0), alternate(1)))
            }
        });
        let Some((keys, values)) = lists else { return Ok(None) };
        if keys.len() != values.len() {
            bail!(ARRAY_SUBSCRIPT_ERROR, "there must be as many keys as values");
        }
        let member = |(key, value): (Option<&str>, Option<&str>)| {
            Ok(format!(
                "{} : {}",
                quote(key.ok_or_else(null_key)?),
                value.map_or("null".into(), quote)
            ))
        };
        let members = keys.into_iter().zip(values).map(member).collect::<Result<Vec<_>>>()?;
        finished(call, format!("{{{}}}", members.join(", "))).map(Some)
    })
}

fn extract_path(call: &Call) -> Result<ArrayRef> {
    let texts: Vec<Reader<&str>> =
        (0..call.arguments.len()).map(|position| call.reader(position)).try_collect()?;
    build(call.rows, |row| {
        let Some(document) = texts[0].get(row) else { return Ok(None) };
        let found = follow(document, &texts[1..].iter().map(|step| step.get(row)).collect_vec())?;
        if call.result.is(Base::Text) { as_text(found) } else { Ok(found.map(Cow::from)) }
    })
}

fn each(call: &Call) -> Result<ArrayRef> {
    let documents = call.reader::<&str>(0)?;
    let (mut shape, mut keys, mut values) = (ListShape::new(call.rows), Vec::new(), Vec::new());
    for row in 0..call.rows {
        let members = documents.get(row).map_or(Ok(Vec::new()), object_members)?;
        shape.push(Some(members.len()))?;
        for (key, value) in members {
            keys.push(Some(key));
            values.push(if call.result.base == Base::Text {
                to_text(value)?
            } else {
                Some(value.into())
            });
        }
    }
    shape.finish(pairs(["key", "value"], [collect(keys)?, collect(values)?])?)
}

pub fn write_object<'a>(
    members: impl IntoIterator<Item = (Cow<'a, str>, impl std::fmt::Display)>,
) -> String {
    format!(
        "{{{}}}",
        members.into_iter().map(|(key, value)| format!("{}:{value}", quote(&key))).join(",")
    )
}

fn strip_nulls(document: &str, depth: usize) -> Result<String> {
    check_depth(depth)?;
    let strip = |value| strip_nulls(value, depth + 1);
    Ok(match Kind::of(document) {
        Kind::Array => format!(
            "[{}]",
            elements(document)?.into_iter().map(strip).collect::<Result<Vec<_>>>()?.join(",")
        ),
        Kind::Object => {
            let kept =
                members(document)?.into_iter().filter(|(_, value)| Kind::of(value) != Kind::Null);
            write_object(
                kept.map(|(key, value)| Ok((key, strip(value)?))).collect::<Result<Vec<_>>>()?,
            )
        }
        _ => document.trim_ascii().to_owned(),
    })
}

/// What `?` looks among: an object's keys, an array's strings, or a string itself.
fn keys(document: &str) -> Result<Vec<Cow<'_, str>>> {
    let values = match Kind::of(document) {
        Kind::Object => return Ok(members(document)?.into_iter().map(|(key, _)| key).collect()),
        Kind::Array => elements(document)?,
        _ => vec![document],
    };
    values
        .into_iter()
        .filter(|value| Kind::of(value) == Kind::String)
        .map(to_text)
        .flatten_ok()
        .collect()
}

fn contains(whole: &str, part: &str, is_top: bool) -> Result<bool> {
    let in_array = |part: &str| {
        elements(whole)?
            .into_iter()
            .map(|element| contains(element, part, false))
            .process_results(|mut found| found.any(|found| found))
    };
    match (Kind::of(whole), Kind::of(part)) {
        (Kind::Object, Kind::Object) => {
            let has = |(key, value): json::Member| {
                member(whole, &key)?.map_or(Ok(false), |own| contains(own, value, false))
            };
            members(part)?
                .into_iter()
                .map(has)
                .process_results(|mut found| found.all(|found| found))
        }
        (Kind::Array, Kind::Array) => elements(part)?
            .into_iter()
            .map(in_array)
            .process_results(|mut found| found.all(|found| found)),
        (Kind::Array, kind) if is_top && kind != Kind::Object => in_array(part),
        (Kind::Number, Kind::Number) => Ok(Numeric::parse(whole)? == Numeric::parse(part)?),
        _ => Ok(whole == part),
    }
}

fn pretty(document: &str, depth: usize) -> Result<String> {
    let (open, close, items): (_, _, Vec<(String, &str)>) = match Kind::of(document) {
        Kind::Object => (
            '{',
            '}',
            members(document)?
                .into_iter()
                .map(|(key, value)| (quote(&key) + ": ", value))
                .collect(),
        ),
        Kind::Array => (
            '[',
            ']',
            elements(document)?.into_iter().map(|value| (String::new(), value)).collect(),
        ),
        _ => return Ok(document.to_owned()),
    };
    let indent = "    ".repeat(depth);
    let lines = items
        .into_iter()
        .map(|(label, value)| Ok(format!("\n{indent}    {label}{}", pretty(value, depth + 1)?)));
    Ok(format!("{open}{}\n{indent}{close}", lines.collect::<Result<Vec<_>>>()?.join(",")))
}
