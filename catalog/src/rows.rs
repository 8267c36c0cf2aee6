//! The rows of a table: Parquet files, and batches that are inlined in the catalog.
//!
//! Every row has an ID that no other in the database has ever had. A row never changes: an update,
//! or a move to another file, removes it and adds one with a new ID.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatchOptions, StringViewArray, UInt32Array, new_null_array};
use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat_batches, filter, filter_record_batch, take, take_record_batch};
use arrow::datatypes::UInt64Type;
use imbl::{OrdMap, Vector};
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::snapshot::new_stamp;
use crate::{Column, ColumnId, DataFile, Host, Result, bail};

pub type RowId = u64;
pub type RowIds = RoaringTreemap;

/// Batches below this size are merged as rows arrive.
const FULL_BATCH_ROWS: usize = 2048;
const FULL_BATCH_BYTES: usize = 1 << 20;

type Anything = Arc<dyn Any + Send + Sync>;

/// Rows in memory, with the table's present columns.
pub struct Inlined {
    /// Ascending.
    pub ids: ScalarBuffer<RowId>,
    pub batch: RecordBatch,
    /// Indexes on some of the columns, which the engine builds when it first needs them.
    pub indexes: Mutex<Vec<(Vec<ColumnId>, Anything)>>,
    pub bytes: usize,
    _memory: Box<dyn Any + Send + Sync>,
}

impl Inlined {
    pub fn new(ids: ScalarBuffer<RowId>, batch: RecordBatch, host: &dyn Host) -> Result<Arc<Self>> {
        // Rows that were filtered or sliced must not keep the rest of their source alive.
        let (schema, columns, rows) = batch.into_parts();
        let columns = columns.iter().map(|column| host.compact(column)).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema, columns, &options)?;
        let bytes = batch.get_array_memory_size() + size_of_val(&ids[..]);
        let _memory = host.reserve(bytes)?;
        Ok(Arc::new(Self { ids, batch, indexes: Mutex::default(), bytes, _memory }))
    }
}

/// A file or a batch, less the rows that were deleted since.
pub struct Part<T> {
    pub source: Arc<T>,
    /// Positions in the source.
    pub deleted: Arc<RoaringBitmap>,
}

impl<T> Clone for Part<T> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), deleted: self.deleted.clone() }
    }
}

impl<T> PartialEq for Part<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && Arc::ptr_eq(&self.deleted, &other.deleted)
    }
}

impl<T> From<Arc<T>> for Part<T> {
    fn from(source: Arc<T>) -> Self {
        Self { source, deleted: Arc::default() }
    }
}

impl<T> Part<T> {
    /// Which of `count` rows from `start` are there still. Nothing, if all of them are.
    pub fn live_mask(&self, start: u32, count: usize) -> Option<BooleanArray> {
        let mut deleted = self.deleted.range(start..start + count as u32).peekable();
        deleted.peek()?;
        let mut mask = BooleanBufferBuilder::new(count);
        mask.append_n(count, true);
        deleted.for_each(|position| mask.set_bit((position - start) as usize, false));
        Some(mask.finish().into())
    }
}

impl Part<DataFile> {
    pub fn count(&self) -> u64 {
        u64::from(self.source.rows) - self.deleted.len()
    }

    pub fn ids(&self) -> RowIds {
        let (mut ids, first) = (RowIds::new(), self.source.first_row);
        ids.insert_range(first..first + u64::from(self.source.rows));
        ids - self.deleted.iter().map(|position| first + u64::from(position)).collect::<RowIds>()
    }
}

impl Part<Inlined> {
    pub fn count(&self) -> usize {
        self.source.ids.len() - self.deleted.len() as usize
    }

    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        let all = self.source.ids.iter().zip(0..);
        all.filter(|(_, position)| !self.deleted.contains(*position)).map(|(&id, _)| id)
    }

    /// The rows that are there still, and their IDs.
    pub fn live(&self) -> Result<(ScalarBuffer<RowId>, RecordBatch)> {
        let Inlined { ids, batch, .. } = self.source.as_ref();
        let Some(mask) = self.live_mask(0, ids.len()) else {
            return Ok((ids.clone(), batch.clone()));
        };
        let kept = filter(&UInt64Array::new(ids.clone(), None), &mask)?;
        Ok((kept.as_primitive::<UInt64Type>().values().clone(), filter_record_batch(batch, &mask)?))
    }
}

/// Where some rows are: positions in each part that has any of them.
#[derive(Default)]
pub struct Located {
    /// By the file's first row.
    pub files: Vec<(RowId, RoaringBitmap)>,
    /// By the place in [`Rows::inlined`].
    pub inlined: Vec<(usize, RoaringBitmap)>,
    /// Those that the table does not have.
    pub missing: RowIds,
}

/// A file whose rows COPY INTO has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadedFile {
    pub bytes: u64,
    pub modified: Option<i64>,
    /// In microseconds since 1970.
    pub loaded: i64,
    /// Whether none of it could be read, so that it may be tried again once it has changed.
    pub is_rejected: bool,
}

/// By their locations.
pub type LoadedFiles = OrdMap<Arc<str>, LoadedFile>;

/// Immutable, and cheap to clone and to change.
#[derive(Clone, Default)]
pub struct Rows {
    pub files: OrdMap<RowId, Part<DataFile>>,
    pub inlined: Vector<Part<Inlined>>,
    /// It outlasts the rows, so that clearing a table does not make its files new again.
    pub loaded: LoadedFiles,
    version: u64,
}

impl Rows {
    /// Equal only for equal contents, even across transactions that never commit. Moving rows to
    /// other files does not change it.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.inlined.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.files.values().map(Part::<DataFile>::count).sum::<u64>() + self.inlined_count() as u64
    }

    /// The size of its files, and of its inlined rows in memory.
    pub fn bytes(&self) -> u64 {
        let inlined = self.inlined.iter().map(|part| part.source.bytes as u64);
        self.files.values().map(|file| file.source.bytes).chain(inlined).sum()
    }

    pub fn inlined_count(&self) -> usize {
        self.inlined.iter().map(Part::<Inlined>::count).sum()
    }

    pub fn ids(&self) -> RowIds {
        let inlined = self.inlined.iter().flat_map(Part::<Inlined>::ids).collect();
        self.files.values().fold(inlined, |ids: RowIds, part| ids | part.ids())
    }

    pub fn add_file(&mut self, file: Part<DataFile>) {
        self.files.insert(file.source.first_row, file);
    }

    /// Merges small batches of like size, so that single-row inserts copy each row a logarithmic
    /// number of times and leave few batches.
    pub fn add_inlined(&mut self, mut part: Part<Inlined>, host: &dyn Host) -> Result<()> {
        while let Some(last) = self.inlined.last()
            && part.count() < FULL_BATCH_ROWS
            && part.source.bytes < FULL_BATCH_BYTES
            && last.count() <= part.count()
        {
            let ((earlier_ids, earlier), (ids, batch)) = (last.live()?, part.live()?);
            let mut batch = concat_batches(&batch.schema(), [&earlier, &batch])?;
            let mut ids = [&earlier_ids[..], &ids[..]].concat();
            // Transactions may commit in another order than they took their IDs.
            if !ids.is_sorted() {
                let order = (0..ids.len() as u32).sorted_by_key(|&row| ids[row as usize]);
                batch = take_record_batch(&batch, &UInt32Array::from_iter_values(order))?;
                ids.sort_unstable();
            }
            part = Inlined::new(ids.into(), batch, host)?.into();
            self.inlined.pop_back();
        }
        self.inlined.push_back(part);
        Ok(())
    }

    pub fn locate(&self, ids: &RowIds) -> Located {
        let (mut located, mut elsewhere) = (Located::default(), Vec::new());
        let mut ids = ids.iter().peekable();
        while let Some(&id) = ids.peek() {
            let end = |part: &Part<DataFile>| part.source.first_row + u64::from(part.source.rows);
            let Some((&first, part)) = self.files.get_prev(&id).filter(|(_, part)| id < end(part))
            else {
                elsewhere.extend(ids.next());
                continue;
            };
            let own = ids.peeking_take_while(|&id| id < end(part));
            let positions: RoaringBitmap = own.map(|id| (id - first) as u32).collect();
            let gone = &positions & &*part.deleted;
            located.missing.extend(gone.iter().map(|position| first + u64::from(position)));
            located.files.push((first, positions - gone));
        }
        let mut unfound: RowIds = elsewhere.iter().collect();
        for (index, part) in self.inlined.iter().enumerate().take_while(|_| !elsewhere.is_empty()) {
            let own = &part.source.ids;
            let from = elsewhere.partition_point(|id| Some(id) < own.first());
            let near = elsewhere[from..].iter().take_while(|&id| Some(id) <= own.last());
            let found = near.filter_map(|id| Some(own.binary_search(id).ok()? as u32));
            let positions: RoaringBitmap = found.filter(|&at| !part.deleted.contains(at)).collect();
            positions.iter().for_each(|position| _ = unfound.remove(own[position as usize]));
            located.inlined.extend((!positions.is_empty()).then_some((index, positions)));
        }
        located.missing |= unfound;
        located
    }

    /// Gives those of `ids` that were not there.
    fn remove(&mut self, ids: &RowIds, host: &dyn Host) -> Result<RowIds> {
        let located = self.locate(ids);
        for (first, positions) in located.files {
            let Some(mut part) = self.files.remove(&first) else { continue };
            *Arc::make_mut(&mut part.deleted) |= positions;
            if part.count() > 0 {
                self.add_file(part);
            }
        }
        for (index, positions) in located.inlined.into_iter().rev() {
            let part = &mut self.inlined[index];
            *Arc::make_mut(&mut part.deleted) |= positions;
            if part.count() == 0 {
                self.inlined.remove(index);
            } else if part.count() < part.source.ids.len() / 2 {
                let (ids, batch) = part.live()?;
                *part = Inlined::new(ids, batch, host)?.into();
            }
        }
        Ok(located.missing)
    }

    fn extend(&mut self, other: &Self, host: &dyn Host) -> Result<()> {
        other.files.values().for_each(|file| self.add_file(file.clone()));
        other.inlined.iter().try_for_each(|part| self.add_inlined(part.clone(), host))
    }

    pub(crate) fn apply(&mut self, edit: &Edit, host: &dyn Host) -> Result<()> {
        if edit.clears {
            (self.files, self.inlined) = Default::default();
        }
        if !self.remove(&edit.removed, host)?.is_empty() {
            bail!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update");
        }
        if !edit.only_moves {
            self.restamp();
        }
        self.extend(&edit.added, host)
    }

    pub(crate) fn restamp(&mut self) {
        self.version = new_stamp();
    }

    /// Gives the inlined rows the columns `to` in place of `from`. Files are matched to the
    /// columns when they are read.
    pub(crate) fn reshape(
        &mut self,
        from: &[Column],
        to: &[Column],
        host: &dyn Host,
    ) -> Result<()> {
        let schema = Column::arrow_schema(to);
        for part in self.inlined.iter_mut() {
            let (ids, batch) = part.live()?;
            let values = |column: &Column| match from.iter().position(|old| old.id == column.id) {
                Some(position) => Ok(batch.column(position).clone()),
                None => column.initial_values(ids.len(), host),
            };
            let batch = RecordBatch::try_new(schema.clone(), to.iter().map(values).try_collect()?)?;
            *part = Inlined::new(ids, batch, host)?.into();
        }
        self.restamp();
        Ok(())
    }
}

impl Column {
    /// What it holds in `rows` rows that were written before it was added.
    pub fn initial_values(&self, rows: usize, host: &dyn Host) -> Result<ArrayRef> {
        let Some(text) = &self.initial else { return Ok(new_null_array(&self.ty.arrow(), rows)) };
        let text: ArrayRef = Arc::new(StringViewArray::from(vec![text.as_str()]));
        Ok(take(&host.parse(&text, self.ty)?, &UInt32Array::from_value(0, rows), None)?)
    }
}

/// What one or more statements did to a table's rows.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    /// Whether every earlier row goes. This needs the table's exclusive lock.
    pub clears: bool,
    pub removed: Arc<RowIds>,
    pub added: Rows,
    /// Whether the added rows are the removed ones, in other files.
    pub only_moves: bool,
}

impl Edit {
    /// Takes in the edit that follows it, so that a long transaction has little to replay.
    pub(crate) fn absorb(&mut self, next: &Self, host: &dyn Host) -> Result<()> {
        if next.clears {
            *self = next.clone();
            return Ok(());
        }
        if !next.removed.is_empty() {
            *Arc::make_mut(&mut self.removed) |= self.added.remove(&next.removed, host)?;
        }
        self.only_moves &= next.only_moves;
        self.added.extend(&next.added, host)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows(version {})", self.version)
    }
}
