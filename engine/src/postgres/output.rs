//! Columns to text. The way to write a column is chosen once, and then serves each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use firesteel_catalog::{Base, Error, Modifier, Result, Type};
use uuid::Uuid;

use super::context::Context;
use super::datetime::output::{
    Style, write_date, write_interval, write_time, write_timestamp, write_timestamptz,
};
use super::numeric::Numeric;
use super::value::{Input, Reader, check_size};
use super::{array, float, json, names};

/// Appends the value in a row, which is not NULL, to a buffer.
pub type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// A [`Writer`] that reads `array` as `T`.
pub fn writer<'a, T: Input<'a> + 'a>(
    array: &'a dyn Array,
    write: impl Fn(T, &mut Vec<u8>) + Send + Sync + 'a,
) -> Result<Writer<'a>> {
    let reader = Reader::<T>::new(array)?;
    Ok(Box::new(move |row, out| write(reader.value(row), out)))
}

fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes values as PostgreSQL's output functions do.
pub fn text_writer<'a>(array: &'a dyn Array, ty: Type, context: &'a Context) -> Result<Writer<'a>> {
    if ty.is_vector() {
        return list_writer(array, ["", "", " ", ""], |items| {
            text_writer(items, ty.element(), context)
        });
    }
    if ty.is_array {
        let quoted = |elements| {
            let write = text_writer(elements, ty.element(), context)?;
            Ok(Box::new(move |row, out: &mut Vec<u8>| {
                let start = out.len();
                write(row, out);
                array::quote_element(out, start);
            }) as Writer)
        };
        return list_writer(array, ["{", "NULL", ",", "}"], quoted);
    }
    match ty.base {
        Base::Bool => writer(array, |value: bool, out| out.push(if value { b't' } else { b'f' })),
        Base::Int2 => writer::<i16>(array, write_integer),
        Base::Int4 => writer::<i32>(array, write_integer),
        Base::Int8 => writer::<i64>(array, write_integer),
        Base::Oid => writer::<u32>(array, write_integer),
        Base::Float4 | Base::Float8 => {
            let extra = context.settings().extra_float_digits;
            match ty.base {
                Base::Float4 => {
                    writer(array, move |value: f32, out| float::write(value, extra, out))
                }
                _ => writer(array, move |value: f64, out| float::write(value, extra, out)),
            }
        }
        Base::Numeric => writer(array, Numeric::write),
        Base::Bpchar => {
            let width = if let Modifier::Length(width) = ty.modifier { width as usize } else { 0 };
            writer(array, move |text: &str, out| {
                out.extend_from_slice(text.as_bytes());
                out.resize(out.len() + width.saturating_sub(text.chars().count()), b' ');
            })
        }
        Base::Bytea => writer(array, |bytes: &[u8], out| {
            out.extend_from_slice(b"\\x");
            out.extend_from_slice(hex::encode(bytes).as_bytes());
        }),
        Base::Date => writer(array, write_date),
        Base::Time => writer(array, write_time),
        Base::Timestamp | Base::TimestampTz => timestamp_writer(array, ty, Style::Sql, context),
        Base::Interval => writer(array, write_interval),
        Base::Uuid => writer(array, |uuid: Uuid, out| {
            out.extend_from_slice(
                uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes(),
            );
        }),
        _ if ty.is_oid() => writer(array, move |oid: u32, out| {
            out.extend_from_slice(names::name_of(ty.base, oid, context).as_bytes());
        }),
        _ => writer(array, |text: &str, out| out.extend_from_slice(text.as_bytes())),
    }
}

fn timestamp_writer<'a>(
    array: &'a dyn Array,
    ty: Type,
    style: Style,
    context: &Context,
) -> Result<Writer<'a>> {
    let zone = context.zone();
    match ty.base {
        Base::Timestamp => writer(array, move |value, out| write_timestamp(value, style, out)),
        _ => writer(array, move |value, out| write_timestamptz(value, &zone, style, out)),
    }
}

fn list_writer<'a>(
    array: &'a dyn Array,
    [open, null, separator, close]: [&'static str; 4],
    element_writer: impl FnOnce(&'a dyn Array) -> Result<Writer<'a>>,
) -> Result<Writer<'a>> {
    let list = array.as_list_opt::<i32>().ok_or_else(|| Error::internal("expected an array"))?;
    let (offsets, elements) = (list.value_offsets(), list.values());
    let write = element_writer(elements)?;
    Ok(Box::new(move |row, out| {
        let row = row.min(list.len() - 1);
        out.extend_from_slice(open.as_bytes());
        for index in offsets[row]..offsets[row + 1] {
            if index > offsets[row] {
                out.extend_from_slice(separator.as_bytes());
            }
            match elements.is_null(index as usize) {
                true => out.extend_from_slice(null.as_bytes()),
                false => write(index as usize, out),
            }
        }
        out.extend_from_slice(close.as_bytes());
    }))
}

/// Writes values as `to_json` does.
pub fn json_writer<'a>(array: &'a dyn Array, ty: Type, context: &'a Context) -> Result<Writer<'a>> {
    if ty.is_array {
        return list_writer(array, ["[", "null", ",", "]"], |items| {
            json_writer(items, ty.element(), context)
        });
    }
    let write = match ty.base {
        Base::Bool => {
            return writer(array, |value: bool, out| out.extend(value.to_string().bytes()));
        }
        Base::Int2 | Base::Int4 | Base::Int8 | Base::Numeric | Base::Json | Base::Jsonb => {
            return text_writer(array, ty, context);
        }
        Base::Record => return Err(Error::unsupported("converting a stored record to JSON")),
        Base::Timestamp | Base::TimestampTz => {
            timestamp_writer(array, ty, Style::Iso8601, context)?
        }
        _ => text_writer(array, ty, context)?,
    };
    Ok(Box::new(move |row, out| {
        let start = out.len();
        write(row, out);
        if !(ty.is_float() && out.last().is_some_and(u8::is_ascii_digit)) {
            let quoted = json::quote(&String::from_utf8_lossy(&out[start..]));
            out.splice(start.., quoted.into_bytes());
        }
    }))
}

/// A text column of what `write` gives for each value of `array`.
pub fn to_strings(array: &dyn Array, write: &Writer) -> Result<ArrayRef> {
    let mut builder = StringViewBuilder::with_capacity(array.len());
    let mut buffer = Vec::new();
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.append_null();
            continue;
        }
        buffer.clear();
        write(row, &mut buffer);
        check_size(buffer.len())?;
        builder.append_value(String::from_utf8_lossy(&buffer));
    }
    Ok(Arc::new(builder.finish()))
}

pub fn to_text(array: &dyn Array, ty: Type, context: &Context) -> Result<ArrayRef> {
    to_strings(array, &text_writer(array, ty, context)?)
}
