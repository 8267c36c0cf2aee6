//! Reads a table's files and inlined rows, less what was deleted.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::Scalar;
use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::prep_null_mask_filter;
use firesteel_catalog::{
    Buckets, Catalog, Column, DataFile, Inlined, Oid, Part, Relation, Result, RowId, RowIds, Rows,
    Type,
};
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::pruning::{pinned_columns, prune_files, prune_groups};
use super::reader::{Footer, Footers};
use crate::postgres::context::Context;
use crate::postgres::settings::Settings;
use crate::storage::output::ROW_GROUP_ROWS;
use crate::storage::output::buckets_of;
use crate::storage::scan::{OPEN_COST_BYTES, pack};
use crate::storage::{
    Batches, Cacheable, FilePartition, Request, RowGroup, Scannable, Split, fingerprint,
};
use arrow::array::RecordBatchOptions;
use arrow::datatypes::SchemaRef;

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
    /// The table's OID, and the version if this is an old one.
    origin: (Oid, Option<i64>),
    columns: Arc<[Column]>,
    rows: Rows,
    /// With the positions of their keys.
    buckets: Option<(Buckets, Vec<usize>)>,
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
        let buckets = own
            .definition
            .layout
            .buckets
            .as_ref()
            .map(|own| table.positions(&own.columns).map(|keys| (own.clone(), keys)));
        Ok(Self {
            origin: (table.oid, None),
            columns: table.columns.clone(),
            rows: own.rows.clone(),
            buckets: buckets.transpose()?,
            reading: Reading { footers: footers.clone(), catalog: catalog.clone() },
        })
    }

    pub fn at_version(self, version: i64) -> Self {
        Self { origin: (self.origin.0, Some(version)), ..self }
    }

    pub fn with_row_ids(self) -> Self {
        Self { columns: self.columns.iter().cloned().chain([row_id_column()]).collect(), ..self }
    }

    /// Only those of its rows that `ids` names.
    pub fn only(self, ids: &RowIds) -> Self {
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
        Request::new(&self.columns, positions, context.clone())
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

    pub fn split_identities(&self) -> HashSet<u64> {
        let splits = self
            .by_bucket(None)
            .unwrap_or_else(|| vec![self.splits(None).into_iter().map(|own| own.0).collect()]);
        splits.iter().flatten().map(|split| split.identity()).collect()
    }

    /// A partition for each bucket. Rows whose keys are NULL go with the first.
    fn by_bucket(&self, request: Option<&Request>) -> Option<Vec<FilePartition>> {
        let (Buckets { count, .. }, keys) = self.buckets.as_ref()?;
        let mut partitions = vec![Vec::new(); *count as usize];
        for part in self.files(request) {
            partitions[part.source.bucket.unwrap_or(0) as usize]
                .extend(self.file_splits(part).map(|own| own.0));
        }
        for part in &self.rows.inlined {
            let keys = keys.iter().map(|&key| part.source.batch.column(key).clone()).collect_vec();
            let numbers = buckets_of(&keys, *count).ok()?;
            let members =
                numbers.iter().map(Option::unwrap_or_default).zip(0u32..).into_grouping_map();
            for (bucket, rows) in members.collect::<RoaringBitmap>() {
                partitions[bucket as usize].push(Arc::new(keep(
                    part,
                    numbers.len(),
                    rows - &*part.deleted,
                )));
            }
        }
        Some(partitions)
    }

    fn files(&self, request: Option<&Request>) -> Vec<&Part<DataFile>> {
        let mut files = self.rows.files.values().collect_vec();
        if let Some(request) = request.filter(|_| !files.is_empty()) {
            prune_files(&mut files, self.buckets.as_ref().map(|own| &own.0), request);
        }
        files
    }

    fn file_splits(
        &self,
        part: &Part<DataFile>,
    ) -> impl Iterator<Item = (Arc<dyn Split>, u64, RowId)> {
        let &DataFile { rows, bytes, first_row, .. } = part.source.as_ref();
        let count = (rows as usize).div_ceil(ROW_GROUP_ROWS) as u64;
        (0..rows).step_by(ROW_GROUP_ROWS).map(move |start| {
            let positions = start..rows.min(start.saturating_add(ROW_GROUP_ROWS as u32));
            let split = FileSplit { part: part.clone(), positions, reading: self.reading.clone() };
            (Arc::new(split) as Arc<dyn Split>, (bytes + OPEN_COST_BYTES) / count, first_row)
        })
    }

    /// Each with its size and its first row, in the order in which they were written.
    fn splits(&self, request: Option<&Request>) -> Vec<(Arc<dyn Split>, u64, RowId)> {
        let of_files = self.files(request).into_iter().flat_map(|part| self.file_splits(part));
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

    fn identity(&self) -> u64 {
        fingerprint((
            self.origin,
            self.columns
                .iter()
                .map(|own| (own.id, own.ty, own.nullable, &own.initial))
                .collect_vec(),
        ))
    }

    fn bucket_columns(&self) -> Option<&[usize]> {
        self.buckets.as_ref().map(|(_, keys)| &keys[..])
    }

    fn has_row_groups(&self) -> bool {
        !self.rows.files.is_empty()
    }

    fn in_memory(&self, most: usize) -> Option<Result<Vec<RecordBatch>>> {
        let (columns, schema) = (
            self.columns.iter().cloned().enumerate().collect_vec(),
            Column::arrow_schema(&self.columns),
        );
        let is_small = self.rows.files.is_empty() && self.rows.inlined_count() <= most;
        is_small.then(|| {
            self.rows.inlined.iter().map(|part| live_rows(part, &columns, schema.clone())).collect()
        })
    }

    fn partitions(
        &self,
        settings: &Settings,
        threads: usize,
        request: Option<&Request>,
    ) -> Vec<FilePartition> {
        if let Some(partitions) = self.by_bucket(request) {
            return partitions;
        }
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

    fn identity(&self) -> u64 {
        fingerprint(self.ids().collect_vec())
    }

    fn is_in_memory(&self) -> bool {
        true
    }

    fn read(&self, request: &Request, _: &dyn Fn(usize)) -> Result<Batches> {
        Ok(Box::new([live_rows(self, &request.columns, request.schema.clone())].into_iter()))
    }
}

/// `columns` has each one's position in the table.
fn live_rows(
    part: &Part<Inlined>,
    columns: &[(usize, Column)],
    schema: SchemaRef,
) -> Result<RecordBatch> {
    let Inlined { ids, batch, .. } = part.source.as_ref();
    let values = |(position, column): &(usize, Column)| match column.id {
        ROW_ID => Arc::new(Int64Array::new(ids.inner().clone().into(), None)) as ArrayRef,
        _ => batch.column(*position).clone(),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(ids.len()));
    let all =
        RecordBatch::try_new_with_options(schema, columns.iter().map(values).collect(), &options)?;
    match part.live_mask(0, ids.len()) {
        Some(live) => Ok(arrow::compute::filter_record_batch(&all, &live)?),
        None => Ok(all),
    }
}

/// `part`, of `rows` rows, with only those at some positions.
fn keep<T>(part: &Part<T>, rows: usize, kept: RoaringBitmap) -> Part<T> {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..rows as u32);
    Part { source: part.source.clone(), deleted: Arc::new(all - kept) }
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

    fn identity(&self) -> u64 {
        // A row group that starts here may reach into the next split's positions.
        let reach =
            self.positions.start..self.positions.end.saturating_add(2 * ROW_GROUP_ROWS as u32);
        fingerprint((
            self.part.source.first_row,
            self.positions.start,
            self.part.deleted.range(reach).collect_vec(),
        ))
    }

    fn expect(&self, request: &Request) {
        self.reading.footers.expect(&self.part.source, &request.columns, |footer| {
            let may_match = prune_groups(footer, request);
            self.groups(footer).filter(|&group| may_match[group]).collect()
        });
    }

    fn cacheable(&self, request: &Request) -> Result<Option<Cacheable>> {
        let footer = self.reading.footers.of(&self.part.source)?;
        let Range { start, end } = self.groups(&footer);
        let positions = footer.starts[start]..footer.starts[end];
        let whole = Self { part: self.part.source.clone().into(), ..self.clone() };
        Ok(Some(Cacheable {
            identity: fingerprint((&self.part.source.handle.location, start)),
            columns: request
                .columns
                .iter()
                .map(|(_, column)| fingerprint((column.id, column.ty, &column.initial)))
                .collect(),
            is_ruled_out: !prune_groups(&footer, request)[start..end].contains(&true),
            live: self
                .part
                .live_mask(positions.start, positions.len())
                .map(|mask| mask.values().clone()),
            whole: Arc::new(whole),
        }))
    }

    fn row_group(&self, request: &Request) -> Result<Option<RowGroup>> {
        let footer = self.reading.footers.of(&self.part.source)?;
        let columns = request.columns.iter().map(|(_, column)| column);
        let group = self.groups(&footer).exactly_one().ok();
        group.map(|group| footer.row_group(&self.part.source, group, columns)).transpose()
    }

    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches> {
        let footer = self.reading.footers.of(&self.part.source)?;
        let may_match = prune_groups(&footer, request);
        let (kept, ruled_out): (Vec<_>, Vec<_>) =
            self.groups(&footer).partition(|&group| may_match[group]);
        skipped(ruled_out.len());
        let (split, request) = (self.clone(), request.clone());
        let groups = kept.into_iter().map(move |group| split.read_group(&footer, group, &request));
        Ok(Box::new(groups.flatten_ok().map(|batch| batch?)))
    }
}

impl FileSplit {
    fn groups(&self, footer: &Footer) -> Range<usize> {
        let first_from = |position| footer.starts.partition_point(|&start| start < position);
        first_from(self.positions.start)..first_from(self.positions.end)
    }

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
        let batches = footer.read(file, group, stored, wanted.as_ref(), &self.reading.catalog)?;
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
        let (file, value) = (&self.part.source, Scalar::new(value));
        let mut found = BooleanBufferBuilder::new(footer.group_rows(group));
        for batch in footer.read(file, group, vec![column.clone()], None, &self.reading.catalog)? {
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
