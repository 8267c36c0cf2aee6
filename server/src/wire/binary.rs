//! The binary form of values, as PostgreSQL's send and receive functions have it.

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array, new_null_array};
use arrow::compute::concat;
use firesteel_engine::postgres::context::Context;
use firesteel_engine::postgres::datetime::{
    Date, Interval, MICROS_PER_DAY, POSTGRES_EPOCH_DAYS, Time, Timestamp, TimestampTz,
};
use firesteel_engine::postgres::input::{parse_one, utf8};
use firesteel_engine::postgres::numeric::Numeric;
use firesteel_engine::postgres::output::{Writer, text_writer, writer};
use firesteel_engine::postgres::value::{ListShape, Output, collect};
use firesteel_engine::{Base, Error, Result, Type, error};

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

pub fn binary_writer<'a>(
    array: &'a dyn Array,
    ty: Type,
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
        _ if ty.is_array => array_writer(array, ty.element(), context),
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
        Base::Record => Err(Error::unsupported("the binary form of a record")),
        _ => text_writer(array, ty, context),
    }
}

fn array_writer<'a>(
    array: &'a dyn Array,
    element: Type,
    context: &'a Context,
) -> Result<Writer<'a>> {
    let (offsets, elements) =
        (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values());
    let write = binary_writer(elements, element, context)?;
    Ok(Box::new(move |row, out| {
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        let has_nulls = range.clone().any(|index| elements.is_null(index));
        let header =
            [(!range.is_empty()).into(), has_nulls.into(), element.oid(), range.len() as u32, 1];
        out.extend(
            header[..if range.is_empty() { 3 } else { 5 }]
                .iter()
                .flat_map(|word| word.to_be_bytes()),
        );
        for index in range {
            if elements.is_null(index) {
                out.extend((-1i32).to_be_bytes())
            } else {
                with_length(out, |out| write(index, out))
            }
        }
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
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format in a parameter")
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed())
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    exactly(bytes.split_off(..N).ok_or_else(malformed)?)
}

fn one<T: Output>(value: T) -> Result<ArrayRef> {
    collect([Some(value)])
}

/// Reads one value as a column of one row.
pub fn decode(mut bytes: &[u8], ty: Type, context: &Context) -> Result<ArrayRef> {
    let timestamp = |bytes| match i64::from_be_bytes(exactly(bytes)?) {
        infinite @ (i64::MIN | i64::MAX) => Ok(Timestamp(infinite)),
        micros => Timestamp::from_micros(micros.checked_add(POSTGRES_EPOCH_MICROS)),
    };
    match ty.base {
        _ if ty.is_array => decode_array(bytes, ty.element(), context),
        _ if ty.is_oid() => one(u32::from_be_bytes(exactly(bytes)?)),
        Base::Bool => one(exactly(bytes)? != [0]),
        Base::Int2 => one(i16::from_be_bytes(exactly(bytes)?)),
        Base::Int4 => one(i32::from_be_bytes(exactly(bytes)?)),
        Base::Int8 => one(i64::from_be_bytes(exactly(bytes)?)),
        Base::Float4 => one(f32::from_be_bytes(exactly(bytes)?)),
        Base::Float8 => one(f64::from_be_bytes(exactly(bytes)?)),
        Base::Date => match i32::from_be_bytes(exactly(bytes)?) {
            infinite @ (i32::MIN | i32::MAX) => one(Date(infinite)),
            days => one(Date(POSTGRES_EPOCH_DAYS).plus_days(days.into())?),
        },
        Base::Time => match i64::from_be_bytes(exactly(bytes)?) {
            micros @ 0..=MICROS_PER_DAY => one(Time(micros)),
            _ => Err(error!(DATETIME_OVERFLOW, "time out of range")),
        },
        Base::Timestamp => one(timestamp(bytes)?),
        Base::TimestampTz => one(TimestampTz(timestamp(bytes)?.0)),
        Base::Interval => {
            let (micros, days) =
                (i64::from_be_bytes(take(&mut bytes)?), i32::from_be_bytes(take(&mut bytes)?));
            one(Interval::new(i32::from_be_bytes(exactly(bytes)?).into(), days.into(), micros)?)
        }
        Base::Numeric => parse_one(&numeric_text(bytes)?, ty, context),
        Base::Bytea => one(bytes),
        Base::Uuid => {
            parse_one(&format!("{:032x}", u128::from_be_bytes(exactly(bytes)?)), ty, context)
        }
        Base::Jsonb => parse_one(
            utf8(bytes.strip_prefix(&[JSONB_VERSION]).ok_or_else(malformed)?)?,
            ty,
            context,
        ),
        _ => parse_one(utf8(bytes)?, ty, context),
    }
}

fn numeric_text(mut bytes: &[u8]) -> Result<String> {
    let mut word = || take(&mut bytes).map(u16::from_be_bytes);
    let (count, weight, sign, _scale) = (word()?, word()? as i16, word()?, word()?);
    let group = |_| {
        word().and_then(
            |group| if group < 10_000 { Ok(format!("{group:04}")) } else { Err(malformed()) },
        )
    };
    let digits: String = (0..count).map(group).collect::<Result<_>>()?;
    let exponent = 4 * (i32::from(weight) + 1 - i32::from(count));
    match sign {
        _ if !bytes.is_empty() => Err(malformed()),
        0 | NEGATIVE => {
            Ok(format!("{}0{digits}e{exponent}", if sign == NEGATIVE { "-" } else { "" }))
        }
        _ => Err(Error::unsupported("a numeric NaN or infinity")),
    }
}

fn decode_array(mut bytes: &[u8], element: Type, context: &Context) -> Result<ArrayRef> {
    let word = |bytes: &mut &[u8]| take(bytes).map(i32::from_be_bytes);
    let (dimensions, _has_nulls, oid) = (word(&mut bytes)?, word(&mut bytes)?, word(&mut bytes)?);
    if oid as u32 != element.oid() {
        return Err(error!(
            DATATYPE_MISMATCH,
            "binary data has array element type {oid} instead of expected {}",
            element.oid()
        ));
    }
    let (length, lower_bound) =
        if dimensions == 0 { (0, 1) } else { (word(&mut bytes)?, word(&mut bytes)?) };
    if !(0..=1).contains(&dimensions) || lower_bound != 1 {
        return Err(Error::unsupported(
            "an array of more than one dimension, or that does not start at 1,",
        ));
    }
    let mut elements = vec![new_empty_array(&element.arrow())];
    for _ in 0..length {
        elements.push(match usize::try_from(word(&mut bytes)?) {
            Ok(size) => decode(bytes.split_off(..size).ok_or_else(malformed)?, element, context)?,
            Err(_) => new_null_array(&element.arrow(), 1),
        });
    }
    exactly::<0>(bytes)?;
    let mut shape = ListShape::new(1);
    shape.push(Some(elements.len() - 1))?;
    shape.finish(concat(&elements.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
