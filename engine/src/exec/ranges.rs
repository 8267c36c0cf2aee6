//! Numbers each row with the partition that it is to go to, by where its key falls in a sample.
//!
//! The input runs once, and waits in a spool until it has all been sampled and measured.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use firesteel_catalog::Result;
use futures::{FutureExt, StreamExt, TryFutureExt};
use itertools::Itertools;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoroshiro128StarStar;

use super::Plan;
use super::numbering::{numbered, numbered_schema};
use super::operator::{Operator, Run};
use super::shared::Once;
use super::spill::Spool;
use super::workspace::Workspace;
use crate::encoding::logical_size;
use crate::error::{DataFusionResult, FromDataFusion, IntoDataFusion};

const SAMPLES_PER_PARTITION: usize = 100;
const MIN_SAMPLES: usize = 1 << 14;

#[derive(Clone)]
pub struct RangesExec {
    pub column: String,
    pub keys: Vec<PhysicalExprRef>,
    pub partitions: usize,
    /// With this, only as many of the partitions are used as are needed at this size.
    pub advisory_bytes: Option<u64>,
    /// Whether a key with more rows than a partition's share is spread over several.
    pub splits_keys: bool,
    pub survey: Arc<Once<Survey>>,
}

/// Each row draws a random tag, and the sample is the keys whose tags are at most `threshold`.
struct Sample {
    keys: Vec<(u64, Box<[u8]>)>,
    threshold: u64,
    capacity: usize,
    random: Xoroshiro128StarStar,
    input_bytes: u64,
    memory: MemoryReservation,
}

impl Sample {
    fn draw(&mut self, rows: usize) -> (Vec<u32>, Vec<u64>) {
        let tagged = (0..rows as u32).map(|row| (row, self.random.next_u64()));
        tagged.filter(|&(_, tag)| tag <= self.threshold).unzip()
    }

    fn add(&mut self, keys: impl Iterator<Item = (u64, Box<[u8]>)>) -> DataFusionResult<()> {
        let size = |key: &(u64, Box<[u8]>)| size_of_val(key) + key.1.len();
        let (mut bytes, threshold) = (self.memory.size(), self.threshold);
        self.keys.extend(keys.filter(|key| key.0 <= threshold).inspect(|key| bytes += size(key)));
        // A smaller sample will do if memory is short.
        while self.keys.len() > self.capacity
            || self.memory.try_resize(bytes).is_err() && self.keys.len() > SAMPLES_PER_PARTITION
        {
            self.threshold /= 2;
            self.keys.retain(|key| key.0 <= self.threshold);
            bytes = self.keys.iter().map(size).sum();
        }
        self.memory.try_resize(bytes)
    }
}

pub struct Survey {
    inputs: Vec<Arc<Spool>>,
    converter: Arc<RowConverter>,
    /// Sorted.
    sample: Vec<Box<[u8]>>,
    used_partitions: usize,
    _memory: MemoryReservation,
}

impl Survey {
    /// `turn` differs from row to row.
    fn partition_of(&self, key: &[u8], splits_keys: bool, turn: usize) -> usize {
        /// Multiples of the golden ratio fall evenly, however few of them there are.
        const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
        let size = self.sample.len();
        let first = self.sample.partition_point(|own| **own < *key);
        let copies = self.sample[first..].partition_point(|own| **own == *key);
        let offset = match splits_keys && copies * self.used_partitions > size {
            true => (((turn as u64).wrapping_mul(GOLDEN) >> 32) as usize * copies) >> 32,
            false => copies / 2,
        };
        ((first + offset) * self.used_partitions / size.max(1)).min(self.used_partitions - 1)
    }
}

impl RangesExec {
    async fn take_survey(self, input: Plan, workspace: Workspace) -> DataFusionResult<Survey> {
        let (schema, options) = (input.schema(), SortOptions::default().nulls_last());
        let field = |key: &PhysicalExprRef| {
            key.data_type(&schema).map(|ty| SortField::new_with_options(ty, options))
        };
        let converter = Arc::new(RowConverter::new(self.keys.iter().map(field).try_collect()?)?);
        let sample = Arc::new(Mutex::new(Sample {
            keys: Vec::new(),
            threshold: u64::MAX,
            capacity: MIN_SAMPLES.max(self.partitions * SAMPLES_PER_PARTITION),
            random: Xoroshiro128StarStar::seed_from_u64(0),
            input_bytes: 0,
            memory: workspace.allowance.reservation(Self::NAME),
        }));
        let (keys, own_converter, own) = (self.keys.clone(), converter.clone(), sample.clone());
        let inspect = move |batch: &RecordBatch| {
            own.lock().input_bytes += logical_size(batch) as u64;
            if keys.is_empty() {
                return Ok(());
            }
            let (rows, tags) = own.lock().draw(batch.num_rows());
            let (rows, keys) =
                (UInt32Array::from(rows), evaluate_expressions_to_arrays(&keys, batch)?);
            let drawn: Vec<_> = keys.iter().map(|key| take(key, &rows, None)).try_collect()?;
            let drawn = own_converter.convert_columns(&drawn)?;
            own.lock().add(tags.into_iter().zip(drawn.iter().map(|key| key.data().into())))
        };
        let inputs = Spool::all(input, workspace, move |batch| inspect(batch).sql())
            .await
            .into_datafusion()?;
        let mut sample = sample.lock();
        let needed = self.advisory_bytes.map(|bytes| sample.input_bytes.div_ceil(bytes) as usize);
        Ok(Survey {
            inputs,
            converter,
            sample: sample.keys.drain(..).map(|key| key.1).sorted_unstable().collect(),
            used_partitions: needed.unwrap_or(usize::MAX).clamp(1, self.partitions),
            _memory: sample.memory.take(),
        })
    }

    fn numbers(
        &self,
        survey: &Survey,
        batch: &RecordBatch,
        first_turn: usize,
    ) -> DataFusionResult<Int32Array> {
        let turns = first_turn..first_turn + batch.num_rows();
        if self.keys.is_empty() {
            return Ok(turns.map(|turn| (turn % survey.used_partitions) as i32).collect());
        }
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let keys = survey.converter.convert_columns(&keys)?;
        let numbers = keys.iter().zip(turns);
        Ok(numbers
            .map(|(key, turn)| survey.partition_of(key.data(), self.splits_keys, turn) as i32)
            .collect())
    }
}

impl Operator for RangesExec {
    const NAME: &str = "RangesExec";

    fn schema(&self, inputs: &[Plan]) -> Result<Schema> {
        Ok(numbered_schema(&inputs[0], &self.column))
    }

    fn describe(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.splits_keys { "rebalanced" } else { "ranges" };
        write!(
            f,
            "numbers={kind} over {}, keys=[{}]",
            self.partitions,
            self.keys.iter().format(", ")
        )?;
        self.advisory_bytes.map_or(Ok(()), |bytes| write!(f, ", advisory_bytes={bytes}"))
    }

    fn restarted(&self) -> Self {
        Self { survey: Arc::default(), ..self.clone() }
    }

    fn execute(&self, run: Run, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let workspace = run.workspace(context)?;
        // The work must not hold the cell that holds it.
        let survey = self.restarted().take_survey(run.inputs[0].clone(), workspace.clone());
        let survey = self.survey.get(survey.map(FromDataFusion::sql));
        let (own, partition, schema) = (self.clone(), run.partition, run.schema.clone());
        let batches = async move {
            let (survey, mut turn) = (survey.await.into_datafusion()?, partition);
            DataFusionResult::Ok(survey.inputs[partition].read(&workspace).map(move |batch| {
                let batch = batch.into_datafusion()?;
                let numbers = own.numbers(&survey, &batch, turn)?;
                turn += batch.num_rows();
                numbered(batch, numbers, &schema)
            }))
        };
        Ok(run.output(batches.try_flatten_stream()))
    }
}
