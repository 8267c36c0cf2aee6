//! The Arrow types that are integers underneath, to and from `i64`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, UInt32Type,
};
use datafusion::common::ScalarValue;
use firesteel_catalog::{Error, Result};

use super::{Packed, Rows};
use crate::postgres::numeric::POWERS_OF_TEN;

/// Calls `$function::<T>` with the primitive type of `$data_type`, or gives `$otherwise`.
macro_rules! dispatch {
    ($data_type:expr, $function:ident($($argument:expr),*), $otherwise:expr) => {
        match $data_type {
            DataType::Int16 => $function::<Int16Type>($($argument),*),
            DataType::Int32 => $function::<Int32Type>($($argument),*),
            DataType::Int64 => $function::<Int64Type>($($argument),*),
            DataType::UInt32 => $function::<UInt32Type>($($argument),*),
            DataType::Date32 => $function::<Date32Type>($($argument),*),
            DataType::Time64(TimeUnit::Microsecond) => $function::<Time64MicrosecondType>($($argument),*),
            DataType::Timestamp(TimeUnit::Microsecond, _) => $function::<TimestampMicrosecondType>($($argument),*),
            DataType::Decimal128(..) => $function::<Decimal128Type>($($argument),*),
            _ => $otherwise,
        }
    };
}

/// The least and greatest values of a type that is an integer underneath.
pub fn type_bounds(data_type: &DataType) -> Option<(i128, i128)> {
    Some(match data_type {
        DataType::Boolean => (0, 1),
        DataType::Int16 => (i16::MIN.into(), i16::MAX.into()),
        DataType::Int32 | DataType::Date32 => (i32::MIN.into(), i32::MAX.into()),
        DataType::UInt32 => (0, u32::MAX.into()),
        DataType::Int64
        | DataType::Time64(TimeUnit::Microsecond)
        | DataType::Timestamp(TimeUnit::Microsecond, _) => (i64::MIN.into(), i64::MAX.into()),
        DataType::Decimal128(precision, _) => {
            let limit = POWERS_OF_TEN.get(usize::from(*precision))? - 1;
            (-limit, limit)
        }
        _ => return None,
    })
}

/// Whether every value of the type fits an `i64`.
pub fn always_fits(data_type: &DataType) -> bool {
    type_bounds(data_type).is_some_and(|(_, greatest)| greatest <= i64::MAX.into())
}

pub fn from_scalar(value: &ScalarValue) -> Option<i64> {
    from_array(&value.to_array().ok()?).filter(|_| !value.is_null())?.pop()
}

/// The values of `array`, if they all fit. A NULL takes the value of the row before it, or of
/// the first that has one, which keeps bounds and order as they are.
pub fn from_array(array: &dyn Array) -> Option<Vec<i64>> {
    fn read<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array) -> Option<Vec<i64>> {
        let values = array.as_primitive::<T>().values();
        let fits = |row: usize| i64::try_from(values[row].into()).is_ok();
        let all_fit = (0..values.len()).fold(true, |all, row| all & fits(row))
            || (0..values.len()).all(|row| fits(row) || array.is_null(row));
        all_fit.then(|| values.iter().map(|&value| value.into() as i64).collect())
    }
    let booleans = || Some(array.as_boolean_opt()?.values().iter().map(i64::from).collect());
    let mut values = dispatch!(array.data_type(), read(array), booleans())?;
    if let Some(nulls) = array.nulls() {
        fill_nulls(&mut values, nulls);
    }
    Some(values)
}

pub fn fill_nulls(values: &mut [i64], nulls: &NullBuffer) {
    let first = nulls.valid_indices().next().map_or(0, |first| values[first]);
    for row in (!nulls.inner()).set_indices() {
        values[row] = row.checked_sub(1).map_or(first, |before| values[before]);
    }
}

/// Where an array's integers come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Packed(&'a Packed, Rows<'a>),
    Slice(&'a [i64]),
}

impl Source<'_> {
    #[inline]
    fn map<U>(self, convert: impl Fn(i64) -> U) -> Vec<U> {
        match self {
            Self::Packed(packed, rows) => packed.map(rows, convert),
            Self::Slice(values) => values.iter().map(|&value| convert(value)).collect(),
        }
    }
}

trait Native {
    fn narrow(value: i64) -> Self;
}

macro_rules! natives {
    ($($native:ty),*) => {$(
        impl Native for $native {
            #[inline]
            fn narrow(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

natives!(i16, i32, u32, i64, i128);

/// Builds an array of `data_type` from integers that are within its bounds.
pub fn to_array(
    source: Source,
    data_type: &DataType,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    fn write<T: ArrowPrimitiveType<Native: Native>>(
        source: Source,
        data_type: &DataType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let values = PrimitiveArray::<T>::try_new(source.map(T::Native::narrow).into(), nulls)?;
        Ok(Arc::new(values.with_data_type(data_type.clone())))
    }
    if *data_type == DataType::Boolean {
        return Ok(Arc::new(BooleanArray::new(
            BooleanBuffer::from(source.map(|value| value != 0)),
            nulls,
        )));
    }
    dispatch!(
        data_type,
        write(source, data_type, nulls),
        Err(Error::internal(format_args!("{data_type} is not an integer")))
    )
}
