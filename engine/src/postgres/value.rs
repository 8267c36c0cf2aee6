//! Typed values in and out of Arrow arrays, so that a function can be written for one row.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBuilder,
    FixedSizeBinaryArray, FixedSizeBinaryBuilder, ListArray, NullBufferBuilder, PrimitiveBuilder,
    StringViewArray, StringViewBuilder,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type,
    Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType, UInt32Type,
};
use firesteel_catalog::{Error, NUMERIC_WIDTH, Result, Type, error};
use uuid::Uuid;

use super::current;
use super::datetime::{Date, Interval, Time, Timestamp, TimestampTz};
use super::numeric::Numeric;

/// A Rust type that stands for a SQL type.
pub trait Typed {
    const TYPE: Type;
}

/// A value that can be read from an array.
pub trait Input<'a>: Sized {
    type Column: Send + Sync;
    fn column(array: &'a dyn Array) -> Option<Self::Column>;
    fn get(column: &Self::Column, row: usize) -> Self;
}

/// A value that can be added to an array.
pub trait Output: Sized {
    type Builder;
    fn builder(rows: usize) -> Self::Builder;
    fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()>;
    fn finish(builder: Self::Builder) -> Result<ArrayRef>;
}

/// Reads one array as `T`. An array of one value stands for a constant, and serves every row.
pub struct Reader<'a, T: Input<'a>> {
    column: T::Column,
    nulls: Option<&'a NullBuffer>,
    row_mask: usize,
}

impl<'a, T: Input<'a>> Reader<'a, T> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let column = T::column(array).ok_or_else(|| {
            let expected = std::any::type_name::<T>();
            Error::internal(format_args!("{} was read as {expected}", array.data_type()))
        })?;
        let row_mask = if array.len() == 1 { 0 } else { usize::MAX };
        Ok(Self { column, nulls: array.nulls(), row_mask })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<T> {
        let is_null = self.nulls.is_some_and(|nulls| nulls.is_null(row & self.row_mask));
        (!is_null).then(|| self.value(row))
    }

    /// The value of a row that is known not to be NULL.
    #[inline]
    pub fn value(&self, row: usize) -> T {
        T::get(&self.column, row & self.row_mask)
    }
}

/// Builds an array from one value per row.
#[inline]
pub fn build<T: Output>(
    rows: usize,
    mut row: impl FnMut(usize) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let mut builder = T::builder(rows);
    /// Some functions take long for each row.
    const ROWS_BETWEEN_CHECKS: usize = 128;
    for start in (0..rows).step_by(ROWS_BETWEEN_CHECKS) {
        if start > 0 {
            current::check_interrupt()?;
        }
        for index in start..rows.min(start + ROWS_BETWEEN_CHECKS) {
            T::append(&mut builder, row(index)?)?;
        }
    }
    T::finish(builder)
}

pub fn collect<T: Output>(values: impl IntoIterator<Item = Option<T>>) -> Result<ArrayRef> {
    let mut values = values.into_iter();
    let mut builder = T::builder(values.size_hint().0);
    values.try_for_each(|value| T::append(&mut builder, value))?;
    T::finish(builder)
}

/// Converts every value that is not NULL.
pub fn map<'a, T: Input<'a>, U: Output>(
    array: &'a dyn Array,
    mut convert: impl FnMut(T) -> Result<U>,
) -> Result<ArrayRef> {
    let reader = Reader::<T>::new(array)?;
    build(array.len(), |row| reader.get(row).map(&mut convert).transpose())
}

macro_rules! primitives {
    ($($rust:ty: $sql:ident, $arrow:ty, $wrap:expr, $unwrap:expr;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$sql;
        }

        impl<'a> Input<'a> for $rust {
            type Column = &'a [<$arrow as ArrowPrimitiveType>::Native];

            fn column(array: &'a dyn Array) -> Option<Self::Column> {
                Some(array.as_primitive_opt::<$arrow>()?.values())
            }

            #[inline]
            fn get(column: &Self::Column, row: usize) -> Self {
                $wrap(column[row])
            }
        }

        impl Output for $rust {
            type Builder = PrimitiveBuilder<$arrow>;

            fn builder(rows: usize) -> Self::Builder {
                PrimitiveBuilder::with_capacity(rows).with_data_type(Self::TYPE.arrow())
            }

            #[inline]
            fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
                builder.append_option(value.map($unwrap));
                Ok(())
            }

            fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

primitives! {
    i16: INT2, Int16Type, i16::from, i16::from;
    i32: INT4, Int32Type, i32::from, i32::from;
    i64: INT8, Int64Type, i64::from, i64::from;
    u32: OID, UInt32Type, u32::from, u32::from;
    f32: FLOAT4, Float32Type, f32::from, |value: f32| if value.is_nan() { f32::NAN } else { value };
    f64: FLOAT8, Float64Type, f64::from, |value: f64| if value.is_nan() { f64::NAN } else { value };
    Date: DATE, Date32Type, Date, |value: Date| value.0;
    Time: TIME, Time64MicrosecondType, Time, |value: Time| value.0;
    Timestamp: TIMESTAMP, TimestampMicrosecondType, Timestamp, |value: Timestamp| value.0;
    TimestampTz: TIMESTAMPTZ, TimestampMicrosecondType, TimestampTz, |value: TimestampTz| value.0;
    Interval: INTERVAL, IntervalMonthDayNanoType, Interval::from, Into::into;
}

/// The text of a `json` value.
pub struct Json<S>(pub S);

/// The canonical text of a `jsonb` value.
pub struct Jsonb<S>(pub S);

/// Text of type `name`.
pub struct Name<S>(pub S);

/// The longest text or bytea value, as in PostgreSQL.
pub const MAX_VALUE_BYTES: usize = 1 << 30;

pub fn check_size(bytes: usize) -> Result<()> {
    let too_large = || error!(PROGRAM_LIMIT_EXCEEDED, "a value may not be larger than 1 GB");
    if bytes < MAX_VALUE_BYTES { current::expect(bytes) } else { Err(too_large()) }
}

macro_rules! view_outputs {
    ($($rust:ty: $sql:ident, $builder:ty, $bytes:expr;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$sql;
        }

        impl Output for $rust {
            type Builder = $builder;

            fn builder(rows: usize) -> Self::Builder {
                <$builder>::with_capacity(rows)
            }

            #[inline]
            fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
                let value = value.map($bytes);
                let bytes = value.as_ref().map_or(0, |value| value.len());
                check_size(bytes).and_then(|()| current::spend(bytes))?;
                builder.append_option(value);
                Ok(())
            }

            fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

view_outputs! {
    &str: TEXT, StringViewBuilder, |text| text;
    String: TEXT, StringViewBuilder, |text| text;
    Cow<'_, str>: TEXT, StringViewBuilder, |text| text;
    Name<&str>: NAME, StringViewBuilder, |name| name.0;
    Name<String>: NAME, StringViewBuilder, |name| name.0;
    Json<&str>: JSON, StringViewBuilder, |json| json.0;
    Json<String>: JSON, StringViewBuilder, |json| json.0;
    Jsonb<&str>: JSONB, StringViewBuilder, |json| json.0;
    Jsonb<String>: JSONB, StringViewBuilder, |json| json.0;
    &[u8]: BYTEA, BinaryViewBuilder, |bytes| bytes;
    Vec<u8>: BYTEA, BinaryViewBuilder, |bytes| bytes;
}

macro_rules! array_inputs {
    ($($rust:ty: $array:ty, $wrap:expr;)*) => {$(
        impl<'a> Input<'a> for $rust {
            type Column = &'a $array;

            fn column(array: &'a dyn Array) -> Option<Self::Column> {
                array.as_any().downcast_ref()
            }

            #[inline]
            fn get(column: &Self::Column, row: usize) -> Self {
                $wrap(column.value(row))
            }
        }
    )*};
}

array_inputs! {
    bool: BooleanArray, bool::from;
    &'a str: StringViewArray, std::convert::identity;
    Name<&'a str>: StringViewArray, Name;
    Json<&'a str>: StringViewArray, Json;
    Jsonb<&'a str>: StringViewArray, Jsonb;
    &'a [u8]: BinaryViewArray, std::convert::identity;
    Uuid: FixedSizeBinaryArray, |bytes| Uuid::from_slice(bytes).unwrap_or_default();
    ArrayRef: ListArray, std::convert::identity;
}

impl Typed for bool {
    const TYPE: Type = Type::BOOL;
}

impl Output for bool {
    type Builder = BooleanBuilder;

    fn builder(rows: usize) -> Self::Builder {
        BooleanBuilder::with_capacity(rows)
    }

    #[inline]
    fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
        builder.append_option(value);
        Ok(())
    }

    fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
        Ok(Arc::new(builder.finish()))
    }
}

macro_rules! fixed_width_outputs {
    ($($rust:ty: $sql:ident, $width:expr, $bytes:expr;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$sql;
        }

        impl Output for $rust {
            type Builder = FixedSizeBinaryBuilder;

            fn builder(rows: usize) -> Self::Builder {
                FixedSizeBinaryBuilder::with_capacity(rows, $width)
            }

            #[inline]
            fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
                match value {
                    Some(value) => builder.append_value($bytes(value))?,
                    None => builder.append_null(),
                }
                Ok(())
            }

            fn finish(mut builder: Self::Builder) -> Result<ArrayRef> {
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

fixed_width_outputs! {
    Uuid: UUID, 16, Uuid::into_bytes;
    Numeric: NUMERIC, NUMERIC_WIDTH, Numeric::encode;
}

/// Either of the forms that a numeric column has.
pub enum NumericColumn<'a> {
    Fixed(&'a [i128], i32),
    Bare(&'a FixedSizeBinaryArray),
}

impl<'a> Input<'a> for Numeric {
    type Column = NumericColumn<'a>;

    fn column(array: &'a dyn Array) -> Option<Self::Column> {
        match array.data_type() {
            DataType::Decimal128(_, scale) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                Some(NumericColumn::Fixed(values, (*scale).into()))
            }
            _ => array.as_fixed_size_binary_opt().map(NumericColumn::Bare),
        }
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Self {
        match column {
            NumericColumn::Fixed(values, scale) => Self::new(values[row], *scale),
            NumericColumn::Bare(values) => Self::decode(values.value(row)),
        }
    }
}

/// A function that returns `Option` may give NULL.
impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
}

impl<T: Output> Output for Option<T> {
    type Builder = T::Builder;

    fn builder(rows: usize) -> Self::Builder {
        T::builder(rows)
    }

    #[inline]
    fn append(builder: &mut Self::Builder, value: Option<Self>) -> Result<()> {
        T::append(builder, value.flatten())
    }

    fn finish(builder: Self::Builder) -> Result<ArrayRef> {
        T::finish(builder)
    }
}

/// The elements of a SQL array.
pub type List<T> = Vec<Option<T>>;

impl<T: Typed> Typed for List<T> {
    const TYPE: Type = T::TYPE.array();
}

impl<'a, T: Input<'a>> Input<'a> for List<T> {
    type Column = (&'a [i32], Reader<'a, T>);

    fn column(array: &'a dyn Array) -> Option<Self::Column> {
        let list = array.as_list_opt::<i32>()?;
        Some((list.value_offsets(), Reader::new(list.values()).ok()?))
    }

    fn get((offsets, elements): &Self::Column, row: usize) -> Self {
        (offsets[row]..offsets[row + 1]).map(|index| elements.get(index as usize)).collect()
    }
}

impl<T: Output> Output for List<T> {
    type Builder = (ListShape, T::Builder);

    fn builder(rows: usize) -> Self::Builder {
        (ListShape::new(rows), T::builder(rows))
    }

    fn append((shape, elements): &mut Self::Builder, value: Option<Self>) -> Result<()> {
        shape.push(value.as_ref().map(Vec::len))?;
        value.into_iter().flatten().try_for_each(|element| T::append(elements, element))
    }

    fn finish((shape, elements): Self::Builder) -> Result<ArrayRef> {
        shape.finish(T::finish(elements)?)
    }
}

/// The most elements in an array, as in PostgreSQL.
pub const MAX_ARRAY_LENGTH: usize = 134_217_727;

/// About what an element takes, as a number or as the view of a text.
pub const ELEMENT_BYTES: usize = 16;

/// The lengths of a column of arrays, collected apart from their elements.
pub struct ListShape {
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl ListShape {
    pub fn new(rows: usize) -> Self {
        Self { offsets: vec![0], nulls: NullBufferBuilder::new(rows) }
    }

    /// Adds an array of this length, or a NULL.
    pub fn push(&mut self, length: Option<usize>) -> Result<()> {
        let start = self.offsets.last().copied().unwrap_or_default() as usize;
        let end = start.saturating_add(length.unwrap_or_default());
        if end > MAX_ARRAY_LENGTH {
            return Err(error!(
                PROGRAM_LIMIT_EXCEEDED,
                "array size exceeds the maximum allowed ({MAX_ARRAY_LENGTH})"
            ));
        }
        current::spend((end - start) * ELEMENT_BYTES)?;
        self.offsets.push(end as i32);
        self.nulls.append(length.is_some());
        Ok(())
    }

    pub fn finish(mut self, elements: ArrayRef) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::new(self.offsets.into());
        list_of(offsets, elements, self.nulls.finish())
    }
}

pub fn list_of(
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls)?))
}

/// Converts the elements of a column of arrays, leaving out any that no row refers to.
pub fn map_elements(
    array: &dyn Array,
    convert: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let list = array.as_list_opt::<i32>().ok_or_else(|| Error::internal("expected an array"))?;
    let offsets = list.offsets();
    let (start, end) = (offsets[0] as usize, offsets[list.len()] as usize);
    let elements = convert(&list.values().slice(start, end - start))?;
    list_of(OffsetBuffer::from_lengths(offsets.lengths()), elements, list.nulls().cloned())
}
