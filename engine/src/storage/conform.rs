//! Every Arrow type that a file can bring, as one of PostgreSQL's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal256Type, Field, FieldRef, TimeUnit};
use arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::parquet::basic::{LogicalType, Type as PhysicalType};
use datafusion::parquet::schema::types::Type as ParquetType;
use firesteel_catalog::{Base, Error, MAX_PRECISION, Modifier, Result, Type, error};

use crate::postgres::datetime::{Timestamp, TimestampTz};
use crate::postgres::json;
use crate::postgres::numeric::Numeric;
use crate::postgres::value::{build, map, map_elements};

/// The form in which to ask the Parquet reader for a column, where it can save a conversion.
pub fn preferred_field(field: &FieldRef, stored: &ParquetType) -> Field {
    let plain = if let DataType::Dictionary(_, values) = field.data_type() {
        values
    } else {
        field.data_type()
    };
    field.as_ref().clone().with_data_type(match plain {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        // In nanoseconds, Spark's timestamps would overflow outside 1677 to 2262.
        DataType::Timestamp(_, zone)
            if stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96 =>
        {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        _ => field.data_type().clone(),
    })
}

pub fn natural_type(data_type: &DataType, stored: Option<&ParquetType>) -> Result<Type> {
    use DataType as D;
    let annotation = stored.and_then(|stored| stored.get_basic_info().logical_type_ref());
    Ok(match data_type {
        D::FixedSizeBinary(16) if matches!(annotation, Some(LogicalType::Uuid)) => Type::UUID,
        D::Utf8 | D::LargeUtf8 | D::Utf8View if matches!(annotation, Some(LogicalType::Json)) => {
            Type::JSONB
        }
        D::Boolean => Type::BOOL,
        D::Int8 | D::UInt8 | D::Int16 => Type::INT2,
        D::UInt16 | D::Int32 => Type::INT4,
        D::UInt32 | D::Int64 => Type::INT8,
        D::UInt64 => Type::NUMERIC.with(Modifier::Decimal(20, 0)),
        D::Float16 | D::Float32 => Type::FLOAT4,
        D::Float64 => Type::FLOAT8,
        &(D::Decimal32(precision, scale)
        | D::Decimal64(precision, scale)
        | D::Decimal128(precision, scale)
        | D::Decimal256(precision, scale)) => {
            let fits = precision <= MAX_PRECISION && (0..=precision as i8).contains(&scale);
            if fits {
                Type::NUMERIC.with(Modifier::Decimal(precision, scale))
            } else {
                Type::NUMERIC
            }
        }
        D::Null | D::Utf8 | D::LargeUtf8 | D::Utf8View => Type::TEXT,
        D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => Type::BYTEA,
        D::Date32 | D::Date64 => Type::DATE,
        D::Time32(_) | D::Time64(_) => Type::TIME,
        D::Timestamp(_, None) => Type::TIMESTAMP,
        D::Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        D::Duration(_) | D::Interval(_) => Type::INTERVAL,
        D::Dictionary(_, values) => natural_type(values, stored)?,
        D::RunEndEncoded(_, values) => natural_type(values.data_type(), stored)?,
        D::List(item)
        | D::LargeList(item)
        | D::FixedSizeList(item, _)
        | D::ListView(item)
        | D::LargeListView(item) => {
            let element = natural_type(item.data_type(), None)?;
            if element.is_array || element.is(Base::Jsonb) { Type::JSONB } else { element.array() }
        }
        D::Struct(_) | D::Map(..) => Type::JSONB,
        D::Union(..) => return Err(Error::unsupported("a column of a union type")),
    })
}

fn by_arrow(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &options).map_err(|cause| error!(DATA_EXCEPTION, "{cause}"))
}

/// Converts an array to the way that values of `ty`, its natural type, are held.
pub fn conform(array: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    match (array.data_type(), ty.base) {
        (DataType::Dictionary(_, values), _) => conform(&by_arrow(array, values)?, ty),
        (_, Base::Jsonb) => to_jsonb(array),
        (
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item),
            _,
        ) => map_elements(
            &by_arrow(array, &DataType::new_list(item.data_type().clone(), true))?,
            |items| conform(items, ty.element()),
        ),
        // Reading them through our own builders gives every NaN one sign.
        (_, Base::Float4) if has_nan(array) => map(&by_arrow(array, &ty.arrow())?, Ok::<f32, _>),
        (_, Base::Float8) if has_nan(array) => map(array, Ok::<f64, _>),
        (own, _) if *own == ty.arrow() => Ok(array.clone()),
        (&(DataType::Timestamp(unit, _) | DataType::Duration(unit)), _) => {
            let counts = by_arrow(array, &DataType::Int64)?;
            let micros = |count: i64| match unit {
                TimeUnit::Second => count.saturating_mul(1_000_000),
                TimeUnit::Millisecond => count.saturating_mul(1000),
                TimeUnit::Microsecond => count,
                TimeUnit::Nanosecond => count.div_euclid(1000),
            };
            match ty.base {
                Base::Timestamp => map(&counts, |count| Ok(Timestamp(micros(count)))),
                Base::TimestampTz => map(&counts, |count| Ok(TimestampTz(micros(count)))),
                _ => map(&counts, |count| Timestamp(micros(count)).since(Timestamp(0))),
            }
        }
        (&(DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)), _)
            if ty == Type::NUMERIC =>
        {
            let wide = by_arrow(array, &DataType::Decimal256(76, scale))?;
            let wide = wide.as_primitive::<Decimal256Type>();
            let read = |row| Numeric::parse(&format!("{}e{}", wide.value(row), -i32::from(scale)));
            build(wide.len(), |row| wide.is_valid(row).then(|| read(row)).transpose())
        }
        (DataType::FixedSizeBinary(_), _) => {
            by_arrow(&by_arrow(array, &DataType::Binary)?, &ty.arrow())
        }
        _ => by_arrow(array, &ty.arrow()),
    }
}

fn has_nan(array: &ArrayRef) -> bool {
    use arrow::datatypes::{Float32Type, Float64Type};
    match array.data_type() {
        DataType::Float32 => array
            .as_primitive::<Float32Type>()
            .values()
            .iter()
            .fold(false, |any, value| any | value.is_nan()),
        DataType::Float64 => array
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .fold(false, |any, value| any | value.is_nan()),
        _ => true,
    }
}

fn to_jsonb(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return map(&by_arrow(array, &DataType::Utf8View)?, json::canonical);
    }
    let array = with_text_keys(array)?;
    let (field, options) = (
        Arc::new(Field::new("", array.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let mut encoder = make_encoder(&field, &array, &options)
        .map_err(|cause| error!(FEATURE_NOT_SUPPORTED, "{cause}"))?;
    let mut text = Vec::new();
    build(array.len(), |row| {
        if array.is_null(row) {
            return Ok(None);
        }
        text.clear();
        encoder.encode(row, &mut text);
        json::canonical(&String::from_utf8_lossy(&text)).map(Some)
    })
}

/// JSON's keys are text, and a map's may be anything.
fn with_text_keys(array: &ArrayRef) -> Result<ArrayRef> {
    fn retype(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Map(entries, is_sorted)
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                let pair = vec![
                    Arc::new(pair[0].as_ref().clone().with_data_type(DataType::Utf8)),
                    retype(&pair[1]),
                ];
                DataType::Map(
                    Arc::new(
                        entries.as_ref().clone().with_data_type(DataType::Struct(pair.into())),
                    ),
                    *is_sorted,
                )
            }
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(retype).collect()),
            DataType::List(item) => DataType::List(retype(item)),
            DataType::LargeList(item) => DataType::LargeList(retype(item)),
            other => other.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    by_arrow(array, retype(&Arc::new(Field::new("", array.data_type().clone(), true))).data_type())
}
