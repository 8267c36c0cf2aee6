//! The memory that Arrow arrays take. Text is held as views, which may keep far larger buffers alive
//! than they show.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::DataType;
use firesteel_catalog::Result;
use itertools::Itertools;

use crate::postgres::value::map_elements;

/// The bytes of an array's own values, whatever larger buffers they lie in.
fn values_size(values: &dyn Array) -> usize {
    let rows = values.len();
    match values.data_type() {
        DataType::Utf8View => values.as_string_view().total_buffer_bytes_used() + 16 * rows,
        DataType::BinaryView => values.as_binary_view().total_buffer_bytes_used() + 16 * rows,
        DataType::Struct(_) => {
            values.as_struct().columns().iter().map(|own| values_size(own)).sum()
        }
        DataType::List(_) => {
            let list = values.as_list::<i32>();
            let [start, end] = [0, rows].map(|row| list.offsets()[row] as usize);
            values_size(&list.values().slice(start, end - start)) + 4 * rows
        }
        other if let Some(width) = other.primitive_width() => width * rows,
        _ => values.to_data().get_slice_memory_size().unwrap_or_default(),
    }
}

pub fn logical_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|values| values_size(values)).sum()
}

/// A copy that holds on to no more memory than its own values need.
pub fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(_) => map_elements(array, compact)?,
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(compact).try_collect()?;
            let nulls = array.nulls().cloned();
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        _ => take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None)?,
    })
}

/// `batch`, with a copy of each column of text or nested values that `is_wasteful`.
pub fn compacted(
    batch: RecordBatch,
    is_wasteful: impl Fn(&ArrayRef) -> bool,
) -> Result<RecordBatch> {
    let may_share = |own: &DataType| {
        own.is_nested() || matches!(own, DataType::Utf8View | DataType::BinaryView)
    };
    let (schema, mut columns, rows) = batch.into_parts();
    for column in columns.iter_mut().filter(|own| may_share(own.data_type()) && is_wasteful(own)) {
        *column = compact(column)?;
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// `batch` in a form that is fit to be held, since [`logical_size`] is close to the truth of it.
pub fn trimmed(batch: RecordBatch) -> Result<RecordBatch> {
    compacted(batch, |column| column.get_buffer_memory_size() > values_size(column) / 2 * 3 + 1024)
}
