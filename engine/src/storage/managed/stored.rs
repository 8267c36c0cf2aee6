//! Values as Parquet files hold them, where that differs from how queries do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Field, TimestampMicrosecondType};
use datafusion::parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::schema::types::{Type as ParquetType, TypePtr};
use firesteel_catalog::{Base, Column, ColumnId, Error, Result, StoredType, Type};
use itertools::Itertools;

use crate::postgres::cast::to_numeric;
use crate::postgres::datetime::Interval;
use crate::postgres::numeric::Numeric;
use crate::postgres::output::{to_strings, writer};
use crate::postgres::value::{Reader, build, map, map_elements};

/// A column's field, which carries its ID and those of its parts.
pub fn field(name: &str, ty: Type, id: ColumnId) -> Field {
    let data_type = match StoredType::of(ty) {
        _ if ty.is_array => DataType::List(field("element", ty.element(), id + 1).into()),
        StoredType::IntervalStruct => {
            let parts = StoredType::INTERVAL_FIELDS.into_iter().zip(id + 1..);
            DataType::Struct(parts.map(|((name, ty), id)| field(name, ty, id)).collect())
        }
        StoredType::NumericText => DataType::Utf8View,
        _ => ty.arrow(),
    };
    Field::new(name, data_type, true)
        .with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
}

/// The Parquet form of `schema`, whose fields are those of `columns`.
pub fn parquet_schema(schema: &arrow::datatypes::Schema, columns: &[Column]) -> Result<TypePtr> {
    let plain = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    let annotated =
        plain.get_fields().iter().zip(columns).map(|(own, column)| match column.ty.base {
            Base::Uuid => annotate(own, &LogicalType::Uuid),
            Base::Json | Base::Jsonb => annotate(own, &LogicalType::Json),
            _ => Ok(own.clone()),
        });
    let root = ParquetType::group_type_builder("schema").with_fields(annotated.try_collect()?);
    Ok(root.build()?.into())
}

/// Arrow's types do not tell a UUID from other bytes, or JSON from other text.
fn annotate(own: &TypePtr, annotation: &LogicalType) -> Result<TypePtr> {
    Ok(Arc::new(match own.as_ref() {
        ParquetType::GroupType { basic_info, fields } => ParquetType::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|part| annotate(part, annotation)).try_collect()?,
        },
        ParquetType::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            ParquetType::primitive_type_builder(basic_info.name(), *physical_type)
                .with_length(*type_length)
                .with_id(Some(basic_info.id()))
                .with_logical_type(Some(annotation.clone()))
                .build()?
        }
    }))
}

/// `stored` is the type of the column's [`field`].
pub fn store(values: &ArrayRef, ty: Type, stored: &DataType) -> Result<ArrayRef> {
    match (stored, ty.base) {
        (DataType::List(element), _) => {
            let convert = |items: &ArrayRef| store(items, ty.element(), element.data_type());
            let list = map_elements(values, convert)?.as_list::<i32>().clone();
            let (_, offsets, items, nulls) = list.into_parts();
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, items, nulls)?))
        }
        (DataType::Struct(fields), _) => {
            let parts = vec![
                map(values, |span: Interval| Ok(span.months))?,
                map(values, |span: Interval| Ok(span.days))?,
                map(values, |span: Interval| Ok(span.micros))?,
            ];
            Ok(Arc::new(StructArray::try_new(fields.clone(), parts, values.nulls().cloned())?))
        }
        (DataType::Utf8View, Base::Numeric) => to_strings(values, &writer(values, Numeric::write)?),
        // DuckDB's -infinity is one more than ours, which it takes for an error.
        (DataType::Date32, _) => replace::<Date32Type>(values, i32::MIN, -i32::MAX),
        (DataType::Timestamp(..), _) => {
            replace::<TimestampMicrosecondType>(values, i64::MIN, -i64::MAX)
        }
        _ => Ok(values.clone()),
    }
}

/// Undoes [`store`].
pub fn load(values: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    match (values.data_type(), ty.base) {
        (DataType::List(_), _) => map_elements(values, |items| load(items, ty.element())),
        (DataType::Struct(_), _) => {
            let [months, days, micros] = values.as_struct().columns() else {
                return Err(Error::internal("a stored interval does not have three parts"));
            };
            let (months, days) = (Reader::<i32>::new(months)?, Reader::<i32>::new(days)?);
            let micros = Reader::<i64>::new(micros)?;
            let span = |row| {
                Interval::new(months.value(row).into(), days.value(row).into(), micros.value(row))
            };
            build(values.len(), |row| values.is_valid(row).then(|| span(row)).transpose())
        }
        (DataType::Utf8View, Base::Numeric) => to_numeric(values, ty, Numeric::parse),
        (DataType::Date32, _) => replace::<Date32Type>(values, -i32::MAX, i32::MIN),
        (DataType::Timestamp(..), _) => {
            replace::<TimestampMicrosecondType>(values, -i64::MAX, i64::MIN)
        }
        _ => Ok(values.clone()),
    }
}

fn replace<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    old: T::Native,
    new: T::Native,
) -> Result<ArrayRef> {
    let typed = values.as_primitive::<T>();
    if !typed.values().contains(&old) {
        return Ok(values.clone());
    }
    let replaced = typed.unary::<_, T>(|value| if value == old { new } else { value });
    Ok(Arc::new(replaced.with_data_type(values.data_type().clone())))
}
