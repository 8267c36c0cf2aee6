//! A join's build side: its columns, and its rows grouped by their keys.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::physical_plan::metrics::Time;
use firesteel_catalog::{Result, bail};
use futures::TryStreamExt;
use futures::future::try_join_all;
use itertools::Itertools;

use super::{Join, SharedJoinExec};
use crate::encoding::compact;
use crate::error::{FromDataFusion, joined};
use crate::exec::Plan;
use crate::exec::expression::evaluate_all;
use crate::exec::key_filter::KeySet;
use crate::exec::keys::{Coding, Index, MISSING, as_integers, rows_by_number, same_keys};
use crate::exec::operator::Operator;
use crate::storage::output::logical_size;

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
    _memory: Vec<MemoryReservation>,
}

async fn collect(
    input: &Plan,
    context: &Arc<TaskContext>,
) -> Result<(Vec<RecordBatch>, Vec<MemoryReservation>)> {
    let streams = execute_stream_partitioned(input.clone(), context.clone()).sql()?;
    let start = |mut stream: datafusion::execution::SendableRecordBatchStream| {
        let memory = MemoryConsumer::new(SharedJoinExec::NAME).register(context.memory_pool());
        let task = SpawnedTask::spawn(async move {
            let mut batches = Vec::new();
            while let Some(batch) = stream.try_next().await.sql()? {
                memory.try_grow(logical_size(&batch)).sql()?;
                batches.push(batch);
            }
            Ok((batches, memory))
        });
        async { joined(task.join().await) }
    };
    let tasks = streams.into_iter().map(start).collect_vec();
    let (batches, memory): (Vec<Vec<_>>, _) = try_join_all(tasks).await?.into_iter().unzip();
    Ok((batches.into_iter().flatten().collect(), memory))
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

impl Table {
    pub async fn build(
        join: Arc<Join>,
        input: Plan,
        probes: usize,
        context: Arc<TaskContext>,
        time: Time,
    ) -> Result<Self> {
        let (batches, mut reservations) = collect(&input, &context).await?;
        let _timer = time.timer();
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if rows >= MISSING as usize {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "the smaller side of a join may have at most {MISSING} rows"
            );
        }
        // A column at a time, so that only one is ever held twice.
        let mut parts =
            batches.into_iter().map(|batch| batch.into_parts().1.into_iter()).collect_vec();
        let whole = |field: &arrow::datatypes::FieldRef| match &parts
            .iter_mut()
            .filter_map(Iterator::next)
            .collect_vec()[..]
        {
            [] => Ok(new_empty_array(field.data_type())),
            own => with_few_buffers(concat(&own.iter().map(AsRef::as_ref).collect_vec())?),
        };
        let columns: Vec<ArrayRef> = input.schema().fields().iter().map(whole).try_collect()?;
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(input.schema(), columns.clone(), &options)?;
        let keys = evaluate_all(join.keys.iter().map(|pair| &pair.0), &batch)?;
        let memory = MemoryConsumer::new(SharedJoinExec::NAME).register(context.memory_pool());
        let (coding, index, groups) = group(&keys, join.nulls_are_equal, &memory)?;
        for (position, filter) in &join.filters {
            let key = &keys[*position];
            let set = KeySet::new(&as_integers(
                &key.slice(0, if key.null_count() < rows { rows } else { 0 }),
            )?);
            memory.try_grow(set.bytes()).sql()?;
            filter.set((!join.nulls_are_equal || key.null_count() == 0).then_some(set));
        }
        reservations.push(memory);
        Ok(Self {
            marks: (0..if join.marks_build_rows() { rows } else { 0 })
                .map(|_| false.into())
                .collect(),
            keys: if let Coding::Hashed(_) = coding { keys } else { Vec::new() },
            probing: probes.into(),
            _memory: reservations,
            join,
            columns,
            rows,
            groups,
            coding,
            index,
        })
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
    memory: &MemoryReservation,
) -> Result<(Coding, Index, Groups)> {
    /// Two different keys with one hash are so rare that a second seed will do.
    const SEEDS: usize = 8;
    for _ in 0..SEEDS {
        let coding = Coding::choose(keys, nulls_are_equal)?;
        let (codes, nulls) = coding.encode(keys, nulls_are_equal)?;
        let present =
            nulls.as_ref().map(|nulls| nulls.valid_indices().map(|row| codes[row]).collect_vec());
        let present = present.as_deref().unwrap_or(&codes);
        memory.try_resize(Index::bytes_for(present) + 3 * size_of::<u32>() * codes.len()).sql()?;
        let (index, mut numbers, count) = Index::new(present);
        if let Some(nulls) = nulls {
            let mut own = numbers.into_iter();
            numbers = nulls
                .iter()
                .map(|is_valid| if is_valid { own.next().unwrap_or(MISSING) } else { MISSING })
                .collect();
        }
        let groups = Groups::new(&numbers, count);
        if let (Coding::Hashed(_), Groups::Several { rows, .. }) = (&coding, &groups) {
            let firsts = rows.iter().map(|&row| groups.first(numbers[row as usize])).collect_vec();
            if same_keys(keys, rows, keys, &firsts)?.count_set_bits() < rows.len() {
                continue;
            }
        }
        return Ok((coding, index, groups));
    }
    Err(firesteel_catalog::Error::internal("different keys of a join keep having one hash"))
}
