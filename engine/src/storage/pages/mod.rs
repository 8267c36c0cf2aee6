//! Parquet's pages straight to encoded chunks, so that files feed the tuned path as the cache does.
//!
//! Dictionary codes stay codes, and decimals stay narrow. A column of a chunk is read only when it
//! is asked for, so pages in which a filter leaves no row are never decompressed. Columns of other
//! types and encodings come from Arrow's reader.
//!
//! | Module | Duty |
//! |---|---|
//! | `column` | One column's pages |
//! | `bloom` | Its Bloom filter |
//! | `index` | The bounds of its pages |
//! | `hybrid` | Their codes and NULL flags |
//! | `values` | Their numbers and text |

mod bloom;
mod column;
mod hybrid;
mod index;
mod values;

use std::ops::Range;

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use column::ColumnPages;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use firesteel_catalog::store::Reader;
use firesteel_catalog::{Location, Result, Type};
use index::PageIndex;
use itertools::Itertools;

use super::parquet::{damaged, expect, guarded};
use super::{Batches, Cacheable, Request};
use crate::encoding::{CHUNK_ROWS, Chunk, EncodedColumn};

pub struct RowGroup {
    file: Reader,
    location: Location,
    rows: usize,
    /// For each of a request's columns, its pages if they can be decoded here.
    columns: Vec<Option<ColumnPages>>,
    index: PageIndex,
}

impl RowGroup {
    /// `columns` has the place in the file, and the type, of each that needs no conversion.
    pub(super) fn open(
        file: Reader,
        location: &Location,
        footer: &ArrowReaderMetadata,
        group: usize,
        columns: impl Iterator<Item = Option<(usize, Type)>>,
    ) -> Result<Self> {
        let columns = columns.collect_vec();
        let open = || {
            expect(&file, footer, group, &columns.iter().flatten().map(|own| own.0).collect_vec());
            let (shared, stored) = (Arc::new(file.clone()), footer.metadata().row_group(group));
            let schema = footer.parquet_schema();
            let leaf_of = |root| {
                (root..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root)
            };
            let pages = |column: Option<(usize, Type)>| {
                let Some((root, ty)) = column else { return Ok(None) };
                let Some(leaf) = leaf_of(root) else { return Ok(None) };
                let read_as = footer.schema().field(root).data_type();
                ColumnPages::open(&shared, stored.column(leaf), read_as, ty)
                    .map(|own| own.map(|own| (own, leaf)))
            };
            let rows = usize::try_from(stored.num_rows()).map_err(damaged)?;
            let (columns, leaves) =
                columns.into_iter().map(pages).map_ok(Option::unzip).try_collect()?;
            let index = PageIndex { footer: footer.metadata().clone(), group, leaves };
            Ok(Self { file: file.clone(), location: location.clone(), rows, columns, index })
        };
        guarded(&file, open).map_err(|error| location.error(error))
    }
}

/// The columns that Arrow's reader decodes.
struct Others {
    places: Vec<usize>,
    schema: SchemaRef,
    batches: Batches,
    next_row: usize,
}

impl Others {
    /// A chunk of a row group is a whole number of its batches.
    fn read(&mut self, rows: Range<usize>) -> Result<RecordBatch> {
        let mut wanted = Vec::new();
        while self.next_row < rows.end
            && let Some(batch) = self.batches.next().transpose()?
        {
            self.next_row += batch.num_rows();
            wanted.extend((self.next_row > rows.start).then_some(batch));
        }
        Ok(concat_batches(&self.schema, &wanted)?)
    }
}

pub struct ChunkReader {
    group: RowGroup,
    others: Option<Others>,
    live: Option<BooleanBuffer>,
    /// For each chunk, whether the bounds of its pages leave it. Empty if they were not asked.
    verdicts: Vec<bool>,
    /// Those of the current chunk.
    rows: Range<usize>,
    /// What stands for a column that has not been read.
    unread: Arc<EncodedColumn>,
}

impl ChunkReader {
    /// Gives nothing if `split` is better read as batches.
    pub fn open(split: &Cacheable, request: &Request) -> Result<Option<Self>> {
        let Some(group) = split.whole.row_group(request)? else { return Ok(None) };
        let places = group.columns.iter().positions(Option::is_none).collect_vec();
        let others = match (places.is_empty(), &split.live) {
            (true, _) => None,
            // A deleted row may have a NULL that a batch of the table cannot.
            (false, Some(_)) => return Ok(None),
            (false, None) => {
                let request = request.only(&places);
                let batches = split.whole.read(&request, &|_| {})?;
                Some(Others { places, schema: request.schema, batches, next_row: 0 })
            }
        };
        let unread = Arc::new(EncodedColumn::of(&new_null_array(&DataType::Null, 0)));
        let verdicts = guarded(&group.file, || Ok(group.index.verdicts(group.rows, request)))
            .map_err(|error| group.location.error(error))?
            .unwrap_or_default();
        Ok(Some(Self { group, others, verdicts, live: split.live.clone(), rows: 0..0, unread }))
    }

    pub fn bounds(&self, column: usize) -> Option<(i64, i64)> {
        self.group.columns[column].as_ref()?.bounds()
    }

    /// Whether a Bloom filter shows that no row satisfies the predicate of `request`.
    pub fn is_ruled_out(&self, request: &Request) -> bool {
        let lacks = |(place, values): (usize, _)| {
            self.group.columns[place].as_ref().is_some_and(|own| own.lacks_all(&values))
        };
        guarded(&self.group.file, || Ok(request.pinned().any(lacks))).unwrap_or(false)
    }

    /// The chunks that it passes over, by the bounds of their pages.
    pub fn chunks_ruled_out(&self) -> usize {
        self.verdicts.iter().filter(|&&is_left| !is_left).count()
    }

    /// The next chunk, none of whose columns has been read.
    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let later = self.verdicts.iter().skip(self.rows.end.div_ceil(CHUNK_ROWS));
        let start = self
            .group
            .rows
            .min(self.rows.end + CHUNK_ROWS * later.take_while(|&&is_left| !is_left).count());
        self.rows = start..self.group.rows.min(start + CHUNK_ROWS);
        let rows = self.rows.len();
        (rows > 0).then(|| Chunk {
            rows,
            columns: vec![self.unread.clone(); self.group.columns.len()],
            live: self.live.as_ref().map(|all| all.slice(start, rows)),
        })
    }

    /// Reads those of the current chunk's `columns` that it lacks.
    pub fn fill(&mut self, chunk: &mut Chunk, columns: impl Iterator<Item = usize>) -> Result<()> {
        let in_file = |error| self.group.location.error(error);
        for place in columns {
            match (&mut self.group.columns[place], &mut self.others) {
                _ if !Arc::ptr_eq(&chunk.columns[place], &self.unread) => {}
                (Some(pages), _) => {
                    let column = guarded(&self.group.file, || pages.read(self.rows.clone()));
                    chunk.columns[place] = Arc::new(column.map_err(in_file)?);
                }
                (None, Some(others)) => {
                    let batch = others.read(self.rows.clone())?;
                    if batch.num_rows() != chunk.rows {
                        return Err(in_file(damaged("a column has the wrong number of rows")));
                    }
                    for (&place, values) in others.places.iter().zip(batch.columns()) {
                        chunk.columns[place] = Arc::new(EncodedColumn::of(values));
                    }
                }
                (None, None) => {}
            }
        }
        Ok(())
    }
}
