//! Rules out chunks of a row group by the bounds of their pages.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use crate::encoding::CHUNK_ROWS;
use crate::encoding::integers::{self, Source};
use crate::storage::Request;

pub struct PageIndex {
    pub footer: Arc<ParquetMetaData>,
    pub group: usize,
    /// For each of a request's columns, its place in the file, if its values are stored as they
    /// are.
    pub leaves: Vec<Option<usize>>,
}

/// For each chunk, the best of its pages' `bounds`. A page without one leaves its chunks without.
fn of_chunks<T: Copy>(
    pages: &[Range<usize>],
    bounds: impl Iterator<Item = Option<T>>,
    best: fn(T, T) -> T,
) -> Vec<Option<T>> {
    let bounds = bounds.collect_vec();
    let of_chunk = |own: &Range<usize>| {
        bounds.get(own.clone())?.iter().copied().reduce(|one, other| Some(best(one?, other?)))?
    };
    pages.iter().map(of_chunk).collect()
}

impl PageIndex {
    /// For each chunk, whether a row in it may satisfy the predicate of `request`.
    pub fn verdicts(&self, rows: usize, request: &Request) -> Option<Vec<bool>> {
        let (pruning, chunks) = (request.pruning.as_ref()?, rows.div_ceil(CHUNK_ROWS));
        self.footer.column_index().filter(|_| chunks > 1)?;
        let measure = |name: &str| {
            let (place, field) = request.schema.column_with_name(name)?;
            Some((name.to_owned(), self.bounds(self.leaves[place]?, rows, field.data_type())?))
        };
        let columns = collect_columns(pruning.orig_expr());
        let bounds: HashMap<_, _> = columns.iter().filter_map(|own| measure(own.name())).collect();
        (!bounds.is_empty()).then(|| pruning.prune(&ChunkBounds { chunks, bounds }).ok())?
    }

    /// The least and greatest values of each chunk. Pages in no order seldom rule one out.
    fn bounds(&self, leaf: usize, rows: usize, data_type: &DataType) -> Option<[ArrayRef; 2]> {
        let index =
            self.footer.column_index()?.get(self.group)?.get(leaf).filter(|own| own.is_sorted())?;
        let places = self.footer.offset_index()?.get(self.group)?.get(leaf)?.page_locations();
        let starting_before =
            |row: usize| places.partition_point(|own| own.first_row_index < row as i64);
        let pages = (0..rows)
            .step_by(CHUNK_ROWS)
            .map(|row| {
                starting_before(row + 1).saturating_sub(1)..starting_before(row + CHUNK_ROWS)
            })
            .collect_vec();
        let (least, greatest) = integers::type_bounds(data_type).unzip();
        let numbers = |all: Vec<Option<i64>>| {
            let all = all
                .into_iter()
                .map(|own| own.filter(|&own| (least..=greatest).contains(&Some(own.into()))))
                .collect_vec();
            let values = all.iter().map(|own| own.unwrap_or_default()).collect_vec();
            let nulls = NullBuffer::from_iter(all.iter().map(Option::is_some));
            integers::to_array(Source::Slice(&values), data_type, Some(nulls)).ok()
        };
        // A long bound is cut short, perhaps within a character.
        let texts = |all: Vec<Option<&[u8]>>| -> ArrayRef {
            Arc::new(StringViewArray::from_iter(
                all.into_iter().map(|own| str::from_utf8(own?).ok()),
            ))
        };
        let widen = |own: Option<&i32>| own.copied().map(i64::from);
        Some(match index {
            ColumnIndexMetaData::INT32(own) => [
                numbers(of_chunks(&pages, own.min_values_iter().map(widen), Ord::min))?,
                numbers(of_chunks(&pages, own.max_values_iter().map(widen), Ord::max))?,
            ],
            ColumnIndexMetaData::INT64(own) => [
                numbers(of_chunks(
                    &pages,
                    own.min_values_iter().map(Option::<&_>::copied),
                    Ord::min,
                ))?,
                numbers(of_chunks(
                    &pages,
                    own.max_values_iter().map(Option::<&_>::copied),
                    Ord::max,
                ))?,
            ],
            ColumnIndexMetaData::BYTE_ARRAY(own) => [
                texts(of_chunks(&pages, own.min_values_iter(), Ord::min)),
                texts(of_chunks(&pages, own.max_values_iter(), Ord::max)),
            ],
            _ => return None,
        })
    }
}

struct ChunkBounds {
    chunks: usize,
    bounds: HashMap<String, [ArrayRef; 2]>,
}

impl PruningStatistics for ChunkBounds {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds.get(&column.name)?[0].clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.bounds.get(&column.name)?[1].clone())
    }

    fn num_containers(&self) -> usize {
        self.chunks
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
