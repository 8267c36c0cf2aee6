//! Reads one of our files. Its columns are found by their IDs, as they may have been renamed.

use std::collections::HashMap;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::statistics::Statistics;
use firesteel_catalog::{
    Base, Catalog, Column, ColumnId, DataFile, Error, Location, Result, StoredType, bail,
};
use itertools::Itertools;

use super::stored;
use crate::exec::BATCH_ROWS;
use crate::storage::RowGroup;
use crate::storage::parquet::{damaged, expect, guarded};

/// Batches of some of a file's columns, each with its number of rows.
pub type ColumnBatches = Box<dyn Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + Send>;

const FOOTER_CACHE_BYTES: u64 = 64 << 20;

pub struct Footer {
    metadata: ArrowReaderMetadata,
    /// Each column's place in the file.
    roots: HashMap<ColumnId, usize>,
    /// The position of each row group's first row, and then the number of rows.
    pub starts: Vec<u32>,
}

/// A file never changes, so its path is key enough.
#[derive(Clone)]
pub struct Footers(moka::sync::Cache<Location, Arc<Footer>>);

impl Default for Footers {
    fn default() -> Self {
        let weigh = |_: &_, footer: &Arc<Footer>| {
            footer.metadata.metadata().memory_size().try_into().unwrap_or(u32::MAX)
        };
        Self(moka::sync::Cache::builder().max_capacity(FOOTER_CACHE_BYTES).weigher(weigh).build())
    }
}

impl Footers {
    pub fn of(&self, file: &DataFile) -> Result<Arc<Footer>> {
        let load = || {
            let opened = file.handle.open(file.bytes)?;
            opened.expect(Some(tail(file)));
            guarded(&opened, || {
                let read = ArrowReaderMetadata::load(&opened, ArrowReaderOptions::new());
                let footer = Footer::new(read.map_err(damaged)?.metadata().clone())?;
                if footer.starts.last() != Some(&file.rows) {
                    bail!(DATA_CORRUPTED, "it does not have the rows that the catalog lists");
                }
                Ok(Arc::new(footer))
            })
        };
        let found = self.0.try_get_with_by_ref(&file.handle.location, load);
        found.map_err(|error| file.handle.error(Arc::unwrap_or_clone(error)))
    }

    /// Starts to fetch the footer, or if that is here already, what `wanted` picks by it.
    pub fn expect(
        &self,
        file: &DataFile,
        columns: &[(usize, Column)],
        wanted: impl Fn(&Footer) -> Vec<usize>,
    ) {
        let Some(Ok(opened)) =
            file.handle.location.is_remote().then(|| file.handle.open(file.bytes))
        else {
            return;
        };
        let Some(footer) = self.0.get(&file.handle.location) else {
            return opened.expect(Some(tail(file)));
        };
        let roots =
            columns.iter().filter_map(|own| footer.roots.get(&own.1.id).copied()).collect_vec();
        wanted(&footer)
            .into_iter()
            .for_each(|group| expect(&opened, &footer.metadata, group, &roots));
    }
}

/// The footer, and the eight bytes that follow it.
fn tail(file: &DataFile) -> std::ops::Range<u64> {
    file.bytes.saturating_sub(file.footer_bytes + 8)..file.bytes
}

/// The reader gives text and bytes as views only if it is asked to.
fn with_views(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(with_views(item)),
        other => other.clone(),
    }))
}

/// The bounds of one column in each row group.
pub struct GroupBounds {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub nulls: UInt64Array,
}

impl Footer {
    pub(super) fn new(parquet: Arc<ParquetMetaData>) -> Result<Self> {
        let plain = ArrowReaderMetadata::try_new(parquet.clone(), ArrowReaderOptions::new())?;
        let viewed = Schema::new(plain.schema().fields().iter().map(with_views).collect_vec());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(viewed));
        let fields = plain.parquet_schema().root_schema().get_fields().iter();
        let identified = fields.map(|field| field.get_basic_info()).enumerate();
        let roots = identified.filter(|(_, info)| info.has_id());
        let sizes = parquet.row_groups().iter().map(|group| group.num_rows() as u32);
        let ends = sizes.scan(0u32, |end, rows| {
            *end = end.saturating_add(rows);
            Some(*end)
        });
        Ok(Self {
            roots: roots.map(|(root, info)| (info.id() as ColumnId, root)).collect(),
            starts: [0].into_iter().chain(ends).collect(),
            metadata: ArrowReaderMetadata::try_new(parquet, options)?,
        })
    }

    pub fn groups(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn group_rows(&self, group: usize) -> usize {
        (self.starts[group + 1] - self.starts[group]) as usize
    }

    pub fn bounds(&self, column: &Column) -> Option<GroupBounds> {
        let root = *self.roots.get(&column.id).filter(|_| StoredType::has_bounds(column.ty))?;
        let (schema, groups) = (self.metadata.schema(), self.metadata.metadata().row_groups());
        let name = schema.field(root).name();
        let converter = StatisticsConverter::try_new(name, schema, self.metadata.parquet_schema())
            .ok()?
            .with_missing_null_counts_as_zero(false);
        Some(GroupBounds {
            least: stored::load(&converter.row_group_mins(groups).ok()?, column.ty).ok()?,
            greatest: stored::load(&converter.row_group_maxes(groups).ok()?, column.ty).ok()?,
            nulls: converter.row_group_null_counts(groups).ok()?,
        })
    }

    pub fn row_group<'c>(
        &self,
        file: &DataFile,
        group: usize,
        columns: impl Iterator<Item = &'c Column>,
    ) -> Result<RowGroup> {
        let unconverted = |column: &Column| {
            let root = *self.roots.get(&column.id)?;
            let is_time =
                [Base::Date, Base::Timestamp, Base::TimestampTz].contains(&column.ty.base);
            (!is_time || self.lacks_minus_infinity(group, root)).then_some((root, column.ty))
        };
        let opened = file.handle.open(file.bytes).map_err(|error| file.handle.error(error))?;
        RowGroup::open(
            opened,
            &file.handle.location,
            &self.metadata,
            group,
            columns.map(unconverted),
        )
    }

    /// It is stored as another number than queries have for it.
    fn lacks_minus_infinity(&self, group: usize, root: usize) -> bool {
        let schema = self.metadata.parquet_schema();
        let leaves = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        leaves.filter(|&(leaf, _)| schema.get_column_root_idx(leaf) == root).all(|(_, own)| {
            match own.statistics() {
                Some(Statistics::Int32(own)) => {
                    own.min_opt().is_some_and(|&least| least > -i32::MAX)
                }
                Some(Statistics::Int64(own)) => {
                    own.min_opt().is_some_and(|&least| least > -i64::MAX)
                }
                _ => false,
            }
        })
    }

    /// The rows of one row group that `wanted` picks, or all of them.
    pub fn read(
        &self,
        file: &DataFile,
        group: usize,
        columns: Vec<Column>,
        wanted: Option<&BooleanArray>,
        catalog: &Arc<Catalog>,
    ) -> Result<ColumnBatches> {
        let own_roots =
            columns.iter().map(|column| self.roots.get(&column.id).copied()).collect_vec();
        let roots = own_roots.iter().flatten().copied().sorted().dedup().collect_vec();
        let (opened, file) = (file.handle.open(file.bytes), &file.handle);
        let opened = opened.map_err(|error| file.error(error))?;
        let open = || {
            expect(&opened, &self.metadata, group, &roots);
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                opened.clone(),
                self.metadata.clone(),
            );
            let mask = ProjectionMask::roots(builder.parquet_schema(), roots.iter().copied());
            let mut builder = builder
                .with_projection(mask)
                .with_row_groups(vec![group])
                .with_batch_size(BATCH_ROWS);
            if let Some(wanted) = wanted {
                builder = builder
                    .with_row_selection(RowSelection::from_filters(std::slice::from_ref(wanted)));
            }
            builder.build().map_err(damaged)
        };
        let mut reader = guarded(&opened, open).map_err(|error| file.error(error))?;
        let (file, catalog) = (file.clone(), catalog.clone());
        let mut next = move || {
            let Some(batch) = reader.next().transpose().map_err(damaged)? else { return Ok(None) };
            let values = |(column, root): (&Column, &Option<usize>)| match root {
                Some(root) => {
                    stored::load(batch.column(roots.partition_point(|own| own < root)), column.ty)
                }
                None => column.initial_values(batch.num_rows(), catalog.host()),
            };
            Ok(Some((columns.iter().zip(&own_roots).map(values).try_collect()?, batch.num_rows())))
        };
        Ok(Box::new(std::iter::from_fn(move || {
            guarded(&opened, &mut next).map_err(|error: Error| file.error(error)).transpose()
        })))
    }
}
