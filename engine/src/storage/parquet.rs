//! Parquet files.

use std::collections::HashSet;

use std::panic::{AssertUnwindSafe, catch_unwind};

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::Schema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as PlanColumn, ScalarValue};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::file::metadata::{PageIndexPolicy, RowGroupMetaData};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use firesteel_catalog::store::Reader;
use firesteel_catalog::{Base, Column, Error, Result, Type, error};
use itertools::Itertools;

use super::conform::{conform, natural_type, preferred_field};
use super::split::{Conversion, Lines, Raw, RawBatches};
use super::{Layout, Piece, Survey, column_names};
use crate::exec::BATCH_ROWS;
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;
use crate::postgres::context::Context;

pub struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    types: Vec<Type>,
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "it is damaged, or is not Parquet: {cause}")
}

/// The Parquet reader panics on some damage, and the user must still learn which file it was.
/// It also makes a failure to read `file` look like damage.
pub(super) fn guarded<T>(file: &Reader, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|panic| Err(damaged(crate::error::panicked(panic))));
    outcome.map_err(|error| file.failure().unwrap_or(error))
}

/// Starts to fetch the columns at `roots` of one row group.
pub(super) fn expect(file: &Reader, footer: &ArrowReaderMetadata, group: usize, roots: &[usize]) {
    let (schema, leaves) = (footer.parquet_schema(), footer.metadata().row_group(group).columns());
    let wanted =
        leaves.iter().enumerate().filter(|own| roots.contains(&schema.get_column_root_idx(own.0)));
    file.expect(wanted.filter_map(|(_, own)| {
        let start =
            u64::try_from(own.dictionary_page_offset().unwrap_or(own.data_page_offset())).ok()?;
        Some(start..start + u64::try_from(own.compressed_size()).ok()?)
    }));
}

pub fn survey(file: &Reader) -> Result<Survey> {
    guarded(file, || {
        let written = ArrowReaderMetadata::load(
            file,
            ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional),
        )
        .map_err(damaged)?;
        let (fields, parquet) =
            (written.schema().fields(), written.metadata().file_metadata().schema_descr());
        let roots = parquet.root_schema().get_fields();
        let preferred = Schema::new(
            fields
                .iter()
                .zip(roots)
                .map(|(field, root)| preferred_field(field, root))
                .collect_vec(),
        );
        let options = ArrowReaderOptions::new().with_schema(Arc::new(preferred));
        let metadata =
            ArrowReaderMetadata::try_new(written.metadata().clone(), options).map_err(damaged)?;
        let types: Vec<Type> = fields
            .iter()
            .zip(roots)
            .map(|(field, root)| natural_type(field.data_type(), Some(root)))
            .try_collect()?;
        let names = column_names(&fields.iter().map(|field| field.name().clone()).collect_vec());
        let columns =
            names.into_iter().zip(&types).zip(fields).map(|((name, &ty), field)| Column {
                nullable: field.is_nullable() || field.data_type().is_null(),
                ..Column::new(name, ty)
            });
        let mut next_row = 1u64;
        let piece = |group: &RowGroupMetaData| {
            let (line, rows) = (next_row, group.num_rows().max(0) as u64);
            next_row = line.saturating_add(rows);
            Piece { offset: 0, bytes: group.compressed_size().max(0) as u64, rows, line }
        };
        let pieces = metadata.metadata().row_groups().iter().map(piece).collect();
        Ok(Survey {
            columns: columns.collect(),
            pieces,
            notices: Vec::new(),
            layout: Layout::Parquet(Footer { metadata, types }),
        })
    })
}

/// One row group, given with the number of its first row. `wanted` has each column's position.
pub fn read(
    file: Reader,
    footer: &Footer,
    (group, mut line): (usize, u64),
    wanted: &[(usize, Column)],
) -> Result<RawBatches> {
    let roots = wanted.iter().map(|(own, _)| *own).sorted().dedup().collect_vec();
    let builder =
        ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), footer.metadata.clone());
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots.iter().copied());
    let mut reader = guarded(&file, || {
        expect(&file, &footer.metadata, group, &roots);
        builder
            .with_projection(mask)
            .with_row_groups(vec![group])
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(damaged)
    })?;
    let places =
        wanted.iter().map(|(own, _)| roots.partition_point(|root| root < own)).collect_vec();
    let mut next = move || {
        let Some(batch) = reader.next().transpose().map_err(damaged)? else { return Ok(None) };
        let (values, rows) =
            (places.iter().map(|&at| batch.column(at).clone()).collect(), batch.num_rows());
        line += rows as u64;
        Ok(Some(Raw { values, rows, lines: Lines::Rows(line - rows as u64) }))
    };
    Ok(Box::new(std::iter::from_fn(move || guarded(&file, &mut next).transpose())))
}

pub fn conversion(natural: Type, wanted: Type, context: Arc<Context>) -> Conversion {
    Box::new(move |values| {
        cast(&conform(values, natural)?, natural, wanted, Coercion::Assignment, &context)
    })
}

impl Footer {
    pub fn bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    /// Whether some row of a row group may satisfy the predicate.
    pub fn may_match(
        &self,
        group: usize,
        pruning: &PruningPredicate,
        wanted: &[(usize, Column)],
    ) -> bool {
        let groups = &self.metadata.metadata().row_groups()[group..=group];
        pruning
            .prune(&Statistics { footer: self, groups, wanted })
            .map_or(true, |own| own.contains(&true))
    }
}

struct Statistics<'a> {
    footer: &'a Footer,
    groups: &'a [RowGroupMetaData],
    wanted: &'a [(usize, Column)],
}

impl Statistics<'_> {
    /// Only for columns whose order in the file is their order in the table. Floats are left
    /// out, as their bounds ignore NaN, which is the greatest of all in PostgreSQL.
    fn converter(&self, column: &PlanColumn) -> Option<(StatisticsConverter<'_>, Type)> {
        use Base::{Bool, Date, Int2, Int4, Int8, Text, Timestamp, TimestampTz};
        let (own, Column { ty, .. }) =
            self.wanted.iter().find(|(_, wanted)| wanted.name == column.name)?;
        let is_ordered = ty.decimal().is_some()
            || [Bool, Date, Int2, Int4, Int8, Text, Timestamp, TimestampTz]
                .iter()
                .any(|&base| ty.is(base));
        let (schema, parquet) =
            (self.footer.metadata.schema(), self.footer.metadata.parquet_schema());
        let converter =
            StatisticsConverter::try_new(schema.field(*own).name(), schema, parquet).ok()?;
        // Old writers ordered bytes as signed, and so recorded wrong bounds.
        let is_trusted = |group: &RowGroupMetaData| {
            let statistics =
                converter.parquet_column_index().and_then(|index| group.column(index).statistics());
            statistics.is_none_or(|found| {
                !found.is_min_max_deprecated() || ty.is_integer() || ty.is(Date)
            })
        };
        (is_ordered && self.footer.types[*own] == *ty && self.groups.iter().all(is_trusted))
            .then(|| (converter.with_missing_null_counts_as_zero(false), *ty))
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        let (converter, ty) = self.converter(column)?;
        conform(&converter.row_group_mins(self.groups).ok()?, ty).ok()
    }

    fn max_values(&self, column: &PlanColumn) -> Option<ArrayRef> {
        let (converter, ty) = self.converter(column)?;
        conform(&converter.row_group_maxes(self.groups).ok()?, ty).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups.len()
    }

    fn null_counts(&self, column: &PlanColumn) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.0.row_group_null_counts(self.groups).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(
            self.groups.iter().map(|group| group.num_rows() as u64),
        )))
    }

    fn contained(&self, _: &PlanColumn, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
