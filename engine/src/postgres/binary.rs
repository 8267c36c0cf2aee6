//! The binary form of values, as PostgreSQL's send and receive functions have it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use firesteel_catalog::{Base, Column, Error, Result, Type, bail, error};
use uuid::Uuid;

use super::cast::{fit_modifier, to_numeric};
use super::coercion::Coercion;
use super::context::Context;
use super::datetime::{
    Date, Interval, MICROS_PER_DAY, POSTGRES_EPOCH_DAYS, Time, Timestamp, TimestampTz,
};
use super::function::internal::record_field;
use super::input::{parse, utf8};
use super::numeric::Numeric;
use super::output::{Writer, text_writer, writer};
use super::value::{List, Reader, collect, map, map_elements};

const POSTGRES_EPOCH_MICROS: i64 = POSTGRES_EPOCH_DAYS as i64 * MICROS_PER_DAY;
const NEGATIVE: u16 = 0x4000;
const JSONB_VERSION: u8 = 1;

/// Puts the length of what `write` writes in front of it.
#[inline]
pub fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 4;
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start) as i32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn write_nullable(values: &dyn Array, row: usize, write: &Writer, out: &mut Vec<u8>) {
    if values.is_null(row) {
        out.extend((-1i32).to_be_bytes())
    } else {
        with_length(out, |out| write(row, out))
    }
}

pub fn binary_writer<'a>(
    array: &'a dyn Array,
    column: &Column,
    context: &'a Context,
) -> Result<Writer<'a>> {
    typed_writer(array, column.ty, column.fields.as_deref(), context)
}

fn typed_writer<'a>(
    array: &'a dyn Array,
    ty: Type,
    fields: Option<&[Column]>,
    context: &'a Context,
) -> Result<Writer<'a>> {
    macro_rules! big_endian {
        ($convert:expr) => {
            writer(array, |value, out| out.extend_from_slice(&$convert(value).to_be_bytes()))
        };
    }
    let since_2000 = |at: Timestamp| {
        if at.is_finite() { at.0.saturating_sub(POSTGRES_EPOCH_MICROS) } else { at.0 }
    };
    match ty.base {
        _ if ty.is_array => array_writer(array, ty, fields, context),
        _ if ty.is_oid() => big_endian!(|value: u32| value),
        Base::Bool => big_endian!(|value: bool| u8::from(value)),
        Base::Int2 => big_endian!(|value: i16| value),
        Base::Int4 => big_endian!(|value: i32| value),
        Base::Int8 => big_endian!(|value: i64| value),
        Base::Float4 => big_endian!(|value: f32| value),
        Base::Float8 => big_endian!(|value: f64| value),
        Base::Date => big_endian!(|date: Date| if date.is_finite() {
            date.0.saturating_sub(POSTGRES_EPOCH_DAYS)
        } else {
            date.0
        }),
        Base::Time => big_endian!(|time: Time| time.0),
        Base::Timestamp | Base::TimestampTz => {
            writer(array, move |at, out| out.extend(since_2000(at).to_be_bytes()))
        }
        Base::Interval => writer(array, |span: Interval, out| {
            out.extend(
                span.micros
                    .to_be_bytes()
                    .into_iter()
                    .chain(span.days.to_be_bytes())
                    .chain(span.months.to_be_bytes()),
            );
        }),
        Base::Numeric => writer(array, write_numeric),
        Base::Bytea => writer(array, |bytes: &[u8], out| out.extend_from_slice(bytes)),
        Base::Uuid => {
            let values = array.as_fixed_size_binary();
            Ok(Box::new(move |row, out| out.extend_from_slice(values.value(row))))
        }
        Base::Jsonb => writer(array, |text: &str, out| {
            out.extend([JSONB_VERSION].iter().chain(text.as_bytes()))
        }),
        Base::Char => writer(array, |text: &str, out| out.push(text.bytes().next().unwrap_or(0))),
        Base::Record => {
            let unknown = || Error::unsupported("the binary form of a record of unknown fields");
            let forms = record_forms(array, fields.ok_or_else(unknown)?, context)?;
            Ok(Box::new(move |row, out| out.extend_from_slice(&forms[row])))
        }
        _ => text_writer(array, ty, context),
    }
}

/// A record is held as its text, from which each field is read back.
fn record_forms(records: &dyn Array, fields: &[Column], context: &Context) -> Result<Vec<Vec<u8>>> {
    let texts = Reader::<&str>::new(records)?;
    let mut forms = vec![(fields.len() as i32).to_be_bytes().to_vec(); records.len()];
    for (field, position) in fields.iter().zip(0..) {
        let cells = collect((0..records.len()).map(|row| record_field(texts.get(row)?, position)))?;
        let values =
            if field.ty.is(Base::Record) { cells } else { parse(&cells, field.ty, context)? };
        let write = binary_writer(&values, field, context)?;
        for (row, out) in forms.iter_mut().enumerate() {
            out.extend(field.ty.oid().to_be_bytes());
            write_nullable(&values, row, &write, out);
        }
    }
    Ok(forms)
}

fn array_writer<'a>(
    array: &'a dyn Array,
    ty: Type,
    fields: Option<&[Column]>,
    context: &'a Context,
) -> Result<Writer<'a>> {
    let (offsets, elements) =
        (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values());
    let write = typed_writer(elements, ty.element(), fields, context)?;
    Ok(Box::new(move |row, out| {
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        let has_nulls = range.clone().any(|index| elements.is_null(index));
        let header = [
            (!range.is_empty()).into(),
            has_nulls.into(),
            ty.element().oid(),
            range.len() as u32,
            ty.lower_bound() as u32,
        ];
        out.extend(
            header[..if range.is_empty() { 3 } else { 5 }]
                .iter()
                .flat_map(|word| word.to_be_bytes()),
        );
        range.for_each(|index| write_nullable(elements, index, &write, out));
    }))
}

/// Digits in base 10,000, aligned on the decimal point.
fn write_numeric(value: Numeric, out: &mut Vec<u8>) {
    let padding = (-value.scale()).rem_euclid(4) as u32;
    let (mut groups, mut count) = ([0u16; 12], 0);
    let (mut rest, mut size, mut factor) =
        (value.coefficient().unsigned_abs(), 10u64.pow(4 - padding), 10u16.pow(padding));
    while rest > 0 {
        // Dividing in 64 bits is many times faster.
        let quotient = u64::try_from(rest)
            .map_or_else(|_| rest / u128::from(size), |narrow| (narrow / size).into());
        groups[count] = (rest - quotient * u128::from(size)) as u16 * factor;
        (rest, size, factor, count) = (quotient, 10_000, 1, count + 1);
    }
    let weight =
        if count == 0 { 0 } else { count as i32 - 1 - (value.scale() + padding as i32) / 4 };
    let significant =
        &groups[groups[..count].iter().take_while(|&&group| group == 0).count()..count];
    let header = [
        significant.len() as u16,
        weight as u16,
        if value.is_negative() { NEGATIVE } else { 0 },
        value.scale().max(0) as u16,
    ];
    out.extend(header.iter().chain(significant.iter().rev()).flat_map(|word| word.to_be_bytes()));
}

fn malformed() -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let Some((first, rest)) = bytes.split_first_chunk() else {
        bail!(PROTOCOL_VIOLATION, "insufficient data left in message");
    };
    *bytes = rest;
    Ok(*first)
}

#[inline]
fn exactly<const N: usize>(mut bytes: &[u8]) -> Result<[u8; N]> {
    take(&mut bytes).and_then(|all| if bytes.is_empty() { Ok(all) } else { Err(malformed()) })
}

/// Reads one value as a column of one row.
pub fn decode_one(bytes: &[u8], ty: Type, context: &Context) -> Result<ArrayRef> {
    decode(&(Arc::new(BinaryViewArray::from(vec![bytes])) as ArrayRef), ty, context)
}

/// Reads every value of the `bytea` column `forms` as `ty`.
pub fn decode(forms: &ArrayRef, ty: Type, context: &Context) -> Result<ArrayRef> {
    if ty.is_array {
        let split = map(forms, |bytes| split_array(bytes, ty))?;
        return map_elements(&split, |elements| decode(elements, ty.element(), context));
    }
    macro_rules! big_endian {
        ($read:ty, $convert:expr) => {
            map(forms, |bytes| $convert(<$read>::from_be_bytes(exactly(bytes)?)))
        };
    }
    let timestamp = |micros: i64| match micros {
        i64::MIN | i64::MAX => Ok(Timestamp(micros)),
        _ => Timestamp::from_micros(micros.checked_add(POSTGRES_EPOCH_MICROS)),
    };
    let values = match ty.base {
        _ if ty.is_oid() => big_endian!(u32, Ok),
        Base::Bool => big_endian!(u8, |byte| Ok(byte != 0)),
        Base::Int2 => big_endian!(i16, Ok),
        Base::Int4 => big_endian!(i32, Ok),
        Base::Int8 => big_endian!(i64, Ok),
        Base::Float4 => big_endian!(f32, Ok),
        Base::Float8 => big_endian!(f64, Ok),
        Base::Date => big_endian!(i32, |days: i32| match days {
            i32::MIN | i32::MAX => Ok(Date(days)),
            _ => Date(POSTGRES_EPOCH_DAYS).plus_days(days.into()),
        }),
        Base::Time => big_endian!(i64, |micros| match micros {
            0..=MICROS_PER_DAY => Ok(Time(micros)),
            _ => Err(error!(DATETIME_OVERFLOW, "time out of range")),
        }),
        Base::Timestamp => big_endian!(i64, timestamp),
        Base::TimestampTz => big_endian!(i64, |micros| Ok(TimestampTz(timestamp(micros)?.0))),
        Base::Interval => map(forms, |mut bytes| {
            let (micros, days) =
                (i64::from_be_bytes(take(&mut bytes)?), i32::from_be_bytes(take(&mut bytes)?));
            Interval::new(i32::from_be_bytes(exactly(bytes)?).into(), days.into(), micros)
        }),
        Base::Numeric => to_numeric(forms, ty, read_numeric),
        Base::Bytea => map(forms, Ok::<&[u8], _>),
        Base::Uuid => big_endian!(u128, |bits| Ok(Uuid::from_u128(bits))),
        _ => {
            let texts = map(forms, |bytes: &[u8]| match (ty.base, bytes) {
                (Base::Jsonb, [JSONB_VERSION, text @ ..]) => utf8(text),
                (Base::Jsonb, _) => Err(malformed()),
                (Base::Char, [0]) => Ok(""),
                _ => utf8(bytes),
            });
            return parse(&texts?, ty, context);
        }
    }?;
    fit_modifier(values, ty, Coercion::Assignment)
}

fn read_numeric(mut bytes: &[u8]) -> Result<Numeric> {
    /// As many groups of four digits as a coefficient surely holds.
    const NARROW_GROUPS: u16 = 9;
    let mut word = || take(&mut bytes).map(u16::from_be_bytes);
    let (count, weight, sign, scale) = (word()?, word()? as i16, word()?, word()?);
    if !matches!(sign, 0 | NEGATIVE) {
        return Err(Error::unsupported("a numeric NaN or infinity"));
    }
    let groups = || bytes.as_chunks().0.iter().map(|group| u16::from_be_bytes(*group));
    if bytes.len() != 2 * usize::from(count) || groups().any(|group| group >= 10_000) {
        return Err(malformed());
    }
    let exponent = 4 * (i32::from(weight) + 1 - i32::from(count));
    let value = if count <= NARROW_GROUPS && exponent.abs() < 1000 {
        Numeric::new(groups().fold(0, |sum, group| sum * 10_000 + i128::from(group)), -exponent)
    } else {
        let digits: String = groups().map(|group| format!("{group:04}")).collect();
        Numeric::parse(&format!("0{digits}e{exponent}"))?
    };
    let value = value.truncate(scale.into());
    Ok(if sign == NEGATIVE { value.negate() } else { value })
}

/// The binary form of each element.
fn split_array(mut bytes: &[u8], ty: Type) -> Result<List<&[u8]>> {
    let element = ty.element();
    let word = |bytes: &mut &[u8]| take(bytes).map(i32::from_be_bytes);
    let (dimensions, _has_nulls, oid) = (word(&mut bytes)?, word(&mut bytes)?, word(&mut bytes)?);
    if oid as u32 != element.oid() {
        return Err(error!(
            DATATYPE_MISMATCH,
            "binary data has array element type {oid} instead of expected {}",
            element.oid()
        ));
    }
    let (length, lower_bound) = if dimensions == 0 {
        (0, ty.lower_bound())
    } else {
        (word(&mut bytes)?, word(&mut bytes)?)
    };
    if !(0..=1).contains(&dimensions) || lower_bound != ty.lower_bound() {
        return Err(Error::unsupported(
            "an array of more than one dimension, or that does not start at 1,",
        ));
    }
    let mut elements = Vec::new();
    for _ in 0..length {
        let size = usize::try_from(word(&mut bytes)?).ok();
        elements.push(size.map(|size| bytes.split_off(..size).ok_or_else(malformed)).transpose()?);
    }
    exactly::<0>(bytes).map(|_| elements)
}
