//! Skips row groups whose Bloom filters lack the values that a scan looks for.

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use firesteel_catalog::store::Reader;

use crate::encoding::integers;

/// `values` are of a column that needs no conversion. A filter that cannot be read proves nothing.
pub fn lacks_all(file: &Reader, stored: &ColumnChunkMetaData, values: &ArrayRef) -> bool {
    let Ok(Some(filter)) = Sbbf::read_from_column_chunk(stored, file) else { return false };
    match (stored.column_type(), integers::from_array(values), values.as_string_view_opt()) {
        _ if filter.num_blocks() == 0 || values.null_count() > 0 => false,
        (Physical::INT32, Some(all), _) => !all.iter().any(|&own| filter.check(&(own as i32))),
        (Physical::INT64, Some(all), _) => !all.iter().any(|own| filter.check(own)),
        (Physical::BYTE_ARRAY, _, Some(all)) => !all.iter().flatten().any(|own| filter.check(own)),
        _ => false,
    }
}
