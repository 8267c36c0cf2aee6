//! Reads a table's files and inlined rows, less what was deleted.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Scalar;
use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::prep_null_mask_filter;
use firesteel_catalog::{
    Buckets, Catalog, Column, DataFile, Inlined, Part, Relation, Result, RowId, RowIds, Rows, Type,
};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::ROW_GROUP_ROWS;
use super::pruning::{pinned_columns, prune_files, prune_groups};
use super::reader::{Footer, Footers};
use crate::postgres::context::Context;
use crate::postgres::settings::Settings;
use crate::storage::scan::{OPEN_COST_BYTES, pack};
use crate::storage::{Batches, FilePartition, Request, Scannable, Split};

/// No real column has this ID.
const ROW_ID: u32 = 0;
/// Reading a column twice pays only if it spares this share of a row group.
const MAX_SHARE_FOR_LOOK_UP: usize = 16;

/// The column that follows a table's own when a statement needs to name its rows.
pub fn row_id_column() -> Column {
    // A name that no quoting can give, as it is too long.
    Column { id: ROW_ID, ..Column::new(format!("{:#<64}", "row"), Type::INT8) }
}

#[derive(Clone)]
pub struct ManagedTable {
    columns: Arc<[Column]>,
    rows: Rows,
    buckets: Option<Buckets>,
    reading: Reading,
}

#[derive(Clone)]
struct Reading {
    footers: Footers,
    catalog: Arc<Catalog>,
}

impl ManagedTable {
    pub fn new(table: &Relation, footers: &Footers, catalog: &Arc<Catalog>) -> Result<Self> {
        let own = table.as_table()?;
        Ok(Self {
            columns: table.columns.clone(),
            rows: own.rows.clone(),
            buckets: own.definition.layout.buckets.clone(),
            reading: Reading { footers: footers.clone(), catalog: catalog.clone() },
        })
    }

    pub fn with_row_ids(self) -> Self {
        Self { columns: self.columns.iter().cloned().chain([row_id_column()]).collect(), ..self }
    }

    /// Only those of its rows that `ids` names.
    pub fn only(self, ids: &RowIds) -> Self {
        fn keep<T>(part: &Part<T>, rows: usize, kept: RoaringBitmap) -> Part<T> {
            let mut all = RoaringBitmap::new();
            all.insert_range(0..rows as u32);
            Part { source: part.source.clone(), deleted: Arc::new(all - kept) }
        }
        let (located, mut rows) = (self.rows.locate(ids), Rows::default());
        for (first, kept) in located.files {
            let part = &self.rows.files[&first];
            rows.add_file(keep(part, part.source.rows as usize, kept));
        }
        for (index, kept) in located.inlined {
            let part = &self.rows.inlined[index];
            rows.inlined.push_back(keep(part, part.source.ids.len(), kept));
        }
        Self { rows, ..self }
    }

    pub fn request(&self, positions: &[usize], context: &Arc<Context>) -> Request {
        let columns = positions.iter().map(|&position| (position, self.columns[position].clone()));
        Request::new(columns.collect(), context.clone())
    }

    pub fn whole_request(&self, context: &Arc<Context>) -> Request {
        self.request(&(0..self.columns.len()).collect_vec(), context)
    }

    /// All its rows, on this thread, in the order of their files.
    pub fn read(&self, request: Request) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let splits = self.splits(None).into_iter();
        splits
            .map(move |(split, ..)| split.read(&request, &|_| {}))
            .flatten_ok()
            .map(|batch| batch?)
    }

    pub fn is_in_memory(&self) -> bool {
        self.rows.files.is_empty()
    }

    /// Each with its size and its first row, in the order in which they were written.
    fn splits(&self, request: Option<&Request>) -> Vec<(Arc<dyn Split>, u64, RowId)> {
        let mut files = self.rows.files.values().collect_vec();
        if let Some(request) = request.filter(|_| !files.is_empty()) {
            prune_files(&mut files, self.buckets.as_ref(), request);
        }
        let of_files = files.into_iter().flat_map(|part| {
            let &DataFile { rows, bytes, first_row, .. } = part.source.as_ref();
            let count = (rows as usize).div_ceil(ROW_GROUP_ROWS) as u64;
            (0..rows).step_by(ROW_GROUP_ROWS).map(move |start| {
                let positions = start..rows.min(start.saturating_add(ROW_GROUP_ROWS as u32));
                let split =
                    FileSplit { part: part.clone(), positions, reading: self.reading.clone() };
                (Arc::new(split) as Arc<dyn Split>, (bytes + OPEN_COST_BYTES) / count, first_row)
            })
        });
        let inlined = self.rows.inlined.iter().map(|part| {
            let first = part.source.ids.first().copied().unwrap_or_default();
            (Arc::new(part.clone()) as Arc<dyn Split>, part.source.bytes as u64, first)
        });
        of_files.merge_by(inlined, |file, batch| file.2 <= batch.2).collect()
    }
}

impl Scannable for ManagedTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        request: Option<&Request>,
    ) -> Vec<FilePartition> {
        let splits = self.splits(request);
        // Well-compressed rows take longer to read than their bytes suggest.
        let sizes =
            splits.iter().map(|(split, bytes, _)| (*bytes).max(split.rows() * 16)).collect_vec();
        let partition = |run: Range<usize>| splits[run].iter().map(|own| own.0.clone()).collect();
        pack(&sizes, settings, threads).into_iter().map(partition).collect()
    }
}

/// The rows that `ids` names, with the columns at `positions` and then their IDs.
pub fn fetch(
    table: ManagedTable,
    ids: &RowIds,
    positions: &[usize],
    context: &Arc<Context>,
) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    let table = table.only(ids).with_row_ids();
    table.read(table.request(&[positions, &[table.columns.len() - 1]].concat(), context))
}

impl Split for Part<Inlined> {
    fn rows(&self) -> u64 {
        self.count() as u64
    }

    fn read(&self, request: &Request, _: &dyn Fn(usize)) -> Result<Batches> {
        let Inlined { ids, batch, .. } = self.source.as_ref();
        let values = |(position, column): &(usize, Column)| match column.id {
            ROW_ID => Arc::new(Int64Array::new(ids.inner().clone().into(), None)) as ArrayRef,
            _ => batch.column(*position).clone(),
        };
        let mut all = request.batch(request.columns.iter().map(values).collect(), ids.len())?;
        if let Some(live) = self.live_mask(0, ids.len()) {
            all = arrow::compute::filter_record_batch(&all, &live)?;
        }
        Ok(Box::new([Ok(all)].into_iter()))
    }
}

/// The row groups of a file that start among some positions.
#[derive(Clone)]
struct FileSplit {
    part: Part<DataFile>,
    positions: Range<u32>,
    reading: Reading,
}

impl Split for FileSplit {
    fn rows(&self) -> u64 {
        self.positions.len() as u64 - self.part.deleted.range_cardinality(self.positions.clone())
    }

    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches> {
        let footer = self.reading.footers.of(&self.part.source)?;
        let is_own = |&group: &usize| self.positions.contains(&footer.starts[group]);
        let may_match = prune_groups(&footer, request);
        let (kept, ruled_out): (Vec<_>, Vec<_>) =
            (0..footer.groups()).filter(is_own).partition(|&group| may_match[group]);
        skipped(ruled_out.len());
        let (split, request) = (self.clone(), request.clone());
        let groups = kept.into_iter().map(move |group| split.read_group(&footer, group, &request));
        Ok(Box::new(groups.flatten_ok().map(|batch| batch?)))
    }
}

impl FileSplit {
    fn read_group(&self, footer: &Footer, group: usize, request: &Request) -> Result<Batches> {
        let (start, count, file) =
            (footer.starts[group], footer.group_rows(group), &self.part.source);
        if self.part.deleted.contains_range(start..start + count as u32) {
            return Ok(Box::new(std::iter::empty()));
        }
        let wanted =
            match (self.part.live_mask(start, count), self.look_up(footer, group, request)?) {
                (Some(live), Some(found)) => Some((live.values() & found.values()).into()),
                (live, found) => live.or(found),
            };
        if wanted.as_ref().is_some_and(|wanted: &BooleanArray| wanted.true_count() == 0) {
            return Ok(Box::new(std::iter::empty()));
        }
        let columns = request.columns.iter().map(|(_, column)| column);
        let id_place = columns.clone().position(|column| column.id == ROW_ID);
        let first = (file.first_row + u64::from(start)) as i64;
        let ids = match (&wanted, id_place) {
            (_, None) => Int64Array::new_null(0),
            (Some(wanted), _) => {
                wanted.values().set_indices().map(|at| first + at as i64).collect()
            }
            (None, _) => Int64Array::from_iter_values(first..first + count as i64),
        };
        let stored = columns.filter(|column| column.id != ROW_ID).cloned().collect();
        let batches =
            footer.read(&file.handle, group, stored, wanted.as_ref(), &self.reading.catalog)?;
        let (request, mut passed) = (request.clone(), 0);
        Ok(Box::new(batches.map(move |batch| {
            let (mut columns, rows) = batch?;
            if let Some(place) = id_place {
                columns.insert(place, Arc::new(ids.slice(passed, rows)));
                passed += rows;
            }
            request.batch(columns, rows)
        })))
    }

    /// For a predicate such as `id = 7`, reads that column first, so that the others are decoded
    /// only for the rows that have the value. Gives up once they prove to be many.
    fn look_up(
        &self,
        footer: &Footer,
        group: usize,
        request: &Request,
    ) -> Result<Option<BooleanArray>> {
        let pinned = pinned_columns(request).find(|(_, values)| values.len() == 1);
        let Some((column, value)) = pinned.filter(|_| request.columns.len() > 2) else {
            return Ok(None);
        };
        let (handle, value) = (&self.part.source.handle, Scalar::new(value));
        let mut found = BooleanBufferBuilder::new(footer.group_rows(group));
        for batch in
            footer.read(handle, group, vec![column.clone()], None, &self.reading.catalog)?
        {
            let (columns, rows) = batch?;
            let mut matches = eq(&columns[0], &value)?;
            if matches.null_count() > 0 {
                matches = prep_null_mask_filter(&matches);
            }
            if found.is_empty() && matches.true_count() > rows / MAX_SHARE_FOR_LOOK_UP {
                return Ok(None);
            }
            found.append_buffer(matches.values());
        }
        Ok(Some(found.finish().into()))
    }
}
