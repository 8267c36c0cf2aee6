//! A join's build side: its columns, and its rows grouped by their keys.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::Join;
use crate::encoding::compact;
use crate::exec::BATCH_ROWS;
use crate::exec::expression::evaluate_all;
use crate::exec::key_filter::KeySet;
use crate::exec::keys::{Coding, Index, MISSING, as_integers, rows_by_number, same_keys};
use crate::exec::workspace::Workspace;
use crate::postgres::current::check_interrupt;

/// The rows that have each key, by the key's number.
pub enum Groups {
    /// Each row has a key of its own, numbered as the row is.
    Same,
    Single(Vec<u32>),
    Several {
        starts: Vec<u32>,
        rows: Vec<u32>,
    },
}

impl Groups {
    /// `numbers` has each row's key, or [`MISSING`].
    fn new(numbers: &[u32], count: usize) -> Self {
        let keyed = || numbers.iter().zip(0u32..).filter(|(number, _)| **number != MISSING);
        if count == numbers.len() && numbers.is_sorted() {
            return Self::Same;
        }
        if keyed().count() == count {
            let mut rows = vec![0; count];
            keyed().for_each(|(&number, row)| rows[number as usize] = row);
            return Self::Single(rows);
        }
        let (starts, rows) = rows_by_number(keyed().map(|(&number, row)| (number, row)), count);
        Self::Several { starts, rows }
    }

    #[inline]
    pub fn first(&self, number: u32) -> u32 {
        match self {
            Self::Same => number,
            Self::Single(rows) => rows[number as usize],
            Self::Several { starts, rows } => rows[starts[number as usize] as usize],
        }
    }

    #[inline]
    pub fn span(starts: &[u32], number: u32) -> Range<usize> {
        starts[number as usize] as usize..starts[number as usize + 1] as usize
    }
}

pub struct Table {
    pub join: Arc<Join>,
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub groups: Groups,
    coding: Coding,
    index: Index,
    /// Kept only if their codes are hashes.
    keys: Vec<ArrayRef>,
    /// Whether each row has met a match, if the join needs to know.
    pub marks: Vec<AtomicBool>,
    /// The partitions of the other side that have not ended.
    pub probing: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

/// Each batch of a join's output lists all of the build side's text buffers. Were those lists just
/// joined, their length would multiply at each join of a chain.
fn with_few_buffers(column: ArrayRef) -> Result<ArrayRef> {
    const MAX_BUFFERS: usize = 64;
    let data = column.to_data();
    let has_many = |data: &ArrayData| data.buffers().len() > MAX_BUFFERS;
    if has_many(&data) || data.child_data().iter().any(has_many) {
        compact(&column)
    } else {
        Ok(column)
    }
}

fn working_on<T>(rows: usize, workspace: &Workspace, work: impl FnOnce() -> T) -> T {
    let _timer = workspace.time.timer();
    if rows > 1 << 18 { workspace.allowance.at_length(work) } else { work() }
}

pub fn concatenated(
    schema: &SchemaRef,
    batches: Vec<RecordBatch>,
    workspace: &Workspace,
) -> Result<RecordBatch> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    // A column at a time, so that only one is ever held twice.
    let mut parts = batches.into_iter().map(|batch| batch.into_parts().1.into_iter()).collect_vec();
    let whole = |field: &FieldRef| {
        check_interrupt()?;
        match &parts.iter_mut().filter_map(Iterator::next).collect_vec()[..] {
            [] => Ok(new_empty_array(field.data_type())),
            own => with_few_buffers(concat(&own.iter().map(AsRef::as_ref).collect_vec())?),
        }
    };
    let columns = working_on(rows, workspace, || schema.fields().iter().map(whole).try_collect())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl Table {
    /// The most that a row's index can take, while it is being made.
    pub const MAX_BYTES_PER_ROW: usize = 72;

    /// For all of the build side, which then tells the scans its keys. `memory` has the rows.
    /// Gives nothing if there is no room for their index too.
    pub fn whole(
        join: &Arc<Join>,
        rows: &RecordBatch,
        probes: usize,
        memory: &Arc<MemoryReservation>,
        workspace: &Workspace,
    ) -> Result<Option<Self>> {
        working_on(rows.num_rows(), workspace, || {
            let keys = evaluate_all(join.keys.iter().map(|pair| &pair.0), rows)?;
            let has_room =
                |bytes| rows.num_rows() < MISSING as usize && memory.try_grow(bytes).is_ok();
            let Some(grouping) = group(&keys, join.nulls_are_equal, has_room)? else {
                return Ok(None);
            };
            for (position, filter) in &join.filters {
                check_interrupt()?;
                let key = &keys[*position];
                let length = if key.null_count() < key.len() { key.len() } else { 0 };
                let set = KeySet::new(&as_integers(&key.slice(0, length))?);
                let is_usable = !join.nulls_are_equal || key.null_count() == 0;
                filter.set((is_usable && has_room(set.bytes())).then_some(set));
            }
            Ok(Some(Self::new(join, rows, keys, grouping, probes, memory.clone())))
        })
    }

    /// For some of a spilled build side, with one partition to probe it. `memory` covers all.
    pub fn part(
        join: &Arc<Join>,
        rows: &RecordBatch,
        memory: MemoryReservation,
        workspace: &Workspace,
    ) -> Result<Self> {
        working_on(rows.num_rows(), workspace, || {
            let keys = evaluate_all(join.keys.iter().map(|pair| &pair.0), rows)?;
            let grouping = group(&keys, join.nulls_are_equal, |_| true)?;
            let grouping = grouping.ok_or_else(|| Error::internal("a join's part has no room"))?;
            Ok(Self::new(join, rows, keys, grouping, 1, memory.into()))
        })
    }

    fn new(
        join: &Arc<Join>,
        batch: &RecordBatch,
        keys: Vec<ArrayRef>,
        (coding, index, groups): (Coding, Index, Groups),
        probes: usize,
        _memory: Arc<MemoryReservation>,
    ) -> Self {
        let rows = batch.num_rows();
        Self {
            marks: (0..if join.marks_build_rows() { rows } else { 0 })
                .map(|_| false.into())
                .collect(),
            keys: if let Coding::Hashed(_) = coding { keys } else { Vec::new() },
            probing: probes.into(),
            join: join.clone(),
            columns: batch.columns().to_vec(),
            _memory,
            rows,
            groups,
            coding,
            index,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The rows of `batch` whose keys are here, and the number of each one's key.
    pub fn find(&self, batch: &RecordBatch) -> Result<(Vec<u32>, Vec<u32>)> {
        if self.is_empty() {
            return Ok(Default::default());
        }
        let keys = evaluate_all(self.join.keys.iter().map(|pair| &pair.1), batch)?;
        let (codes, nulls) = self.coding.encode(&keys, self.join.nulls_are_equal)?;
        let mut numbers = self.index.find(&codes);
        if let Some(nulls) = nulls {
            (!nulls.inner()).set_indices().for_each(|row| numbers[row] = MISSING);
        }
        let mut rows: Vec<u32> = (0..numbers.len() as u32).collect();
        drop_missing(&mut rows, &mut numbers);
        if let Coding::Hashed(_) = self.coding {
            let firsts = numbers.iter().map(|&number| self.groups.first(number)).collect_vec();
            let are_same = same_keys(&keys, &rows, &self.keys, &firsts)?;
            (!&are_same).set_indices().for_each(|at| numbers[at] = MISSING);
            drop_missing(&mut rows, &mut numbers);
        }
        Ok((rows, numbers))
    }
}

fn drop_missing(rows: &mut Vec<u32>, numbers: &mut Vec<u32>) {
    if !numbers.contains(&MISSING) {
        return;
    }
    let mut count = 0;
    for at in 0..numbers.len() {
        (rows[count], numbers[count]) = (rows[at], numbers[at]);
        count += usize::from(numbers[count] != MISSING);
    }
    rows.truncate(count);
    numbers.truncate(count);
}

fn group(
    keys: &[ArrayRef],
    nulls_are_equal: bool,
    has_room: impl Fn(usize) -> bool,
) -> Result<Option<(Coding, Index, Groups)>> {
    /// Two different keys with one hash are so rare that a second seed will do.
    const SEEDS: usize = 8;
    'seeds: for _ in 0..SEEDS {
        let coding = Coding::choose(keys, nulls_are_equal)?;
        let (codes, nulls) = coding.encode(keys, nulls_are_equal)?;
        let present =
            nulls.as_ref().map(|nulls| nulls.valid_indices().map(|row| codes[row]).collect_vec());
        let present = present.as_deref().unwrap_or(&codes);
        if !has_room(Index::bytes_for(present) + 3 * size_of::<u32>() * codes.len()) {
            return Ok(None);
        }
        check_interrupt()?;
        let (index, mut numbers, count) = Index::new(present)?;
        if let Some(nulls) = nulls {
            let mut own = numbers.into_iter();
            numbers = nulls
                .iter()
                .map(|is_valid| if is_valid { own.next().unwrap_or(MISSING) } else { MISSING })
                .collect();
        }
        check_interrupt()?;
        let groups = Groups::new(&numbers, count);
        if let (Coding::Hashed(_), Groups::Several { rows, .. }) = (&coding, &groups) {
            for rows in rows.chunks(BATCH_ROWS) {
                check_interrupt()?;
                let firsts =
                    rows.iter().map(|&row| groups.first(numbers[row as usize])).collect_vec();
                if same_keys(keys, rows, keys, &firsts)?.count_set_bits() < rows.len() {
                    continue 'seeds;
                }
            }
        }
        return Ok(Some((coding, index, groups)));
    }
    Err(Error::internal("different keys of a join keep having one hash"))
}
