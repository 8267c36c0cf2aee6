//! Arrow batches to an encoded partition.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::Result;
use foldhash::quality::FixedState;
use hashbrown::HashMap;

use super::compact;
use super::text::TextEncoder;
use super::{
    CHUNK_ROWS, Chunk, ColumnStatistics, EncodedColumn, Memory, Packed, Partition, Rows, Values,
    integers, sampled,
};
use crate::error::FromDataFusion;

/// Codes fit 16 bits.
const MAX_DICTIONARY_ENTRIES: usize = 1 << 16;
const MAX_DICTIONARY_BYTES: usize = 16 << 20;
/// After a chunk that did not repeat enough, this many more are not tried.
const CHUNKS_BETWEEN_TRIES: usize = 15;
const SAMPLE_ROWS: usize = 512;
/// A longer text is not worth keeping twice more as a chunk's bound.
const MAX_BOUND_BYTES: usize = 256;

pub struct PartitionEncoder {
    schema: SchemaRef,
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    chunk_rows: Vec<usize>,
    columns: Vec<ColumnEncoder>,
    memory: MemoryReservation,
}

impl PartitionEncoder {
    pub fn new(schema: SchemaRef, memory: MemoryReservation) -> Self {
        let columns = schema.fields().iter().map(|_| ColumnEncoder::default()).collect();
        Self {
            schema,
            pending: Vec::new(),
            pending_rows: 0,
            chunk_rows: Vec::new(),
            columns,
            memory,
        }
    }

    /// Gives whether the pool has room for all that it holds.
    pub fn push(&mut self, mut batch: RecordBatch) -> Result<bool> {
        while batch.num_rows() > 0 {
            let taken = batch.num_rows().min(CHUNK_ROWS - self.pending_rows);
            self.pending.push(batch.slice(0, taken));
            self.pending_rows += taken;
            batch = batch.slice(taken, batch.num_rows() - taken);
            if self.pending_rows == CHUNK_ROWS {
                self.encode_pending()?;
            }
        }
        let bytes = self.columns.iter().map(|column| column.bytes + column.dictionary_bytes);
        Ok(self.memory.try_resize(bytes.sum()).is_ok())
    }

    fn encode_pending(&mut self) -> Result<()> {
        for (position, encoder) in self.columns.iter_mut().enumerate() {
            let parts: Vec<&dyn Array> =
                self.pending.iter().map(|batch| batch.column(position).as_ref()).collect();
            encoder.push(concat(&parts)?)?;
        }
        self.pending.clear();
        self.chunk_rows.push(std::mem::take(&mut self.pending_rows));
        Ok(())
    }

    /// Gives whether the pool has room for the partition too.
    pub fn finish(mut self) -> Result<(Partition, bool)> {
        if self.pending_rows > 0 {
            self.encode_pending()?;
        }
        let mut chunks: Vec<Chunk> = self
            .chunk_rows
            .iter()
            .map(|&rows| Chunk { rows, columns: Vec::new(), live: None })
            .collect();
        let (mut statistics, mut bytes) = (Vec::new(), 0);
        for mut encoder in self.columns {
            encoder.seal_dictionary();
            chunks
                .iter_mut()
                .zip(encoder.chunks)
                .for_each(|(chunk, column)| chunk.columns.push(Arc::new(column)));
            statistics.push(Arc::new(encoder.statistics));
            bytes += encoder.bytes;
        }
        let rows = self.chunk_rows.iter().sum();
        let sample = sample(&chunks, rows, self.schema)?;
        let fits = self.memory.try_resize(bytes + sample.get_array_memory_size()).is_ok();
        Ok((Partition { chunks, rows, statistics, sample, memory: Memory::Own(self.memory) }, fits))
    }
}

fn sample(chunks: &[Chunk], rows: usize, schema: SchemaRef) -> Result<RecordBatch> {
    let picks = |(number, chunk): (usize, &Chunk)| -> Vec<u16> {
        sampled(rows / SAMPLE_ROWS, number * CHUNK_ROWS, chunk.rows).map(|row| row as u16).collect()
    };
    let picks: Vec<Vec<u16>> = chunks.iter().enumerate().map(picks).collect();
    let mut columns = Vec::new();
    for (position, field) in schema.fields().iter().enumerate() {
        let decode = |(chunk, picks): (&Chunk, &Vec<u16>)| {
            chunk.columns[position].decode(Rows::List(picks), field.data_type())
        };
        let mut parts = chunks.iter().zip(&picks).map(decode).collect::<Result<Vec<_>>>()?;
        parts.push(arrow::array::new_empty_array(field.data_type()));
        columns.push(compact(&concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(picks.iter().map(Vec::len).sum()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

#[derive(Default)]
struct ColumnEncoder {
    chunks: Vec<EncodedColumn>,
    /// Of `chunks` and of the dictionaries that are sealed.
    bytes: usize,
    statistics: ColumnStatistics,
    dictionary: HashMap<String, u16>,
    dictionary_bytes: usize,
    /// The first chunk whose codes may refer to `dictionary`.
    dictionary_start: usize,
    next_dictionary_try: usize,
    text: TextEncoder,
}

impl ColumnEncoder {
    fn push(&mut self, array: ArrayRef) -> Result<()> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let nulls = nulls.map(|nulls| NullBuffer::from_iter(nulls.iter()));
        let integers = integers::from_array(&array);
        self.statistics.observe_order(integers.as_deref().filter(|_| nulls.is_none()));
        let coded = match (integers, array.as_string_view_opt()) {
            (Some(integers), _) => {
                let packed = Packed::new(&integers);
                self.statistics.observe_integers(&packed);
                Some(Values::Integers(packed))
            }
            (None, Some(strings)) => self.dictionary_codes(strings).map(|codes| {
                Values::Dictionary { codes, entries: Arc::new(StringViewArray::new_null(0)) }
            }),
            (None, None) => None,
        };
        let column = match coded {
            Some(values) => EncodedColumn { values, nulls, bounds: None },
            None => EncodedColumn { values: self.uncoded(&array)?, nulls, bounds: bounds(&array) },
        };
        self.bytes += column.bytes();
        self.chunks.push(column);
        Ok(())
    }

    fn uncoded(&mut self, array: &ArrayRef) -> Result<Values> {
        if let Some(strings) = array.as_string_view_opt() {
            let values: Vec<&[u8]> =
                strings.iter().map(|value| value.unwrap_or_default().as_bytes()).collect();
            if let Some(text) = self.text.encode(&values) {
                values.iter().for_each(|value| {
                    self.statistics.observe_hash(FixedState::default().hash_one(value))
                });
                return Ok(Values::Text(text));
            }
        }
        let mut hashes = vec![0; array.len()];
        create_hashes([array], &RandomState::default(), &mut hashes).sql()?;
        hashes
            .into_iter()
            .for_each(|hash| self.statistics.observe_hash(FixedState::default().hash_one(hash)));
        Ok(Values::Plain(compact(array)?))
    }

    /// Codes for a chunk, unless more than half of its rows would add an entry.
    fn dictionary_codes(&mut self, strings: &StringViewArray) -> Option<Packed> {
        if self.chunks.len() < self.next_dictionary_try || strings.null_count() == strings.len() {
            return None;
        }
        let most_new = strings.len().div_ceil(2);
        if self.dictionary.len() + most_new >= MAX_DICTIONARY_ENTRIES
            || self.dictionary_bytes > MAX_DICTIONARY_BYTES
        {
            self.seal_dictionary();
        }
        let (known, known_bytes) = (self.dictionary.len(), self.dictionary_bytes);
        let mut codes = vec![0; strings.len()];
        // Equal views are equal strings, and files that were dictionary-encoded have few views.
        let mut recent = [(u128::MAX, 0u16); 1024];
        for (row, &view) in
            strings.views().iter().enumerate().filter(|&(row, _)| strings.is_valid(row))
        {
            let slot =
                &mut recent[foldhash::fast::FixedState::default().hash_one(view) as usize % 1024];
            if slot.0 != view {
                let (value, next) = (strings.value(row), self.dictionary.len());
                if next - known > most_new {
                    self.dictionary.retain(|_, code| usize::from(*code) < known);
                    self.dictionary_bytes = known_bytes;
                    self.next_dictionary_try = self.chunks.len() + 1 + CHUNKS_BETWEEN_TRIES;
                    return None;
                }
                let added = || {
                    self.dictionary_bytes += value.len() + size_of::<u128>();
                    self.statistics.observe_hash(FixedState::default().hash_one(value.as_bytes()));
                    next as u16
                };
                *slot = (view, *self.dictionary.entry_ref(value).or_insert_with(added));
            }
            codes[row] = slot.1.into();
        }
        if let Some(nulls) = strings.nulls() {
            integers::fill_nulls(&mut codes, nulls);
        }
        Some(Packed::new(&codes))
    }

    /// Gives the finished dictionary to the chunks that use it, and starts another.
    fn seal_dictionary(&mut self) {
        let mut ordered: Vec<(String, u16)> = self.dictionary.drain().collect();
        ordered.sort_unstable_by_key(|&(_, code)| code);
        let sealed = Arc::new(
            StringViewArray::from_iter_values(ordered.iter().map(|(value, _)| value)).gc(),
        );
        for chunk in &mut self.chunks[self.dictionary_start..] {
            if let Values::Dictionary { entries, .. } = &mut chunk.values {
                *entries = sealed.clone();
            }
        }
        self.bytes += std::mem::take(&mut self.dictionary_bytes);
        self.dictionary_start = self.chunks.len();
    }
}

fn bounds(array: &ArrayRef) -> Option<Box<(ScalarValue, ScalarValue)>> {
    use arrow::compute::{max, max_string_view, min, min_string_view};
    use arrow::datatypes::{Float32Type, Float64Type};
    // Adding zero makes the two zeros one, as comparisons do.
    Some(Box::new(match array.data_type() {
        DataType::Float32 => (
            (min(array.as_primitive::<Float32Type>())? + 0.0).into(),
            (max(array.as_primitive::<Float32Type>())? + 0.0).into(),
        ),
        DataType::Float64 => (
            (min(array.as_primitive::<Float64Type>())? + 0.0).into(),
            (max(array.as_primitive::<Float64Type>())? + 0.0).into(),
        ),
        DataType::Utf8View => {
            let scalar = |text: &str| {
                (text.len() <= MAX_BOUND_BYTES)
                    .then(|| ScalarValue::Utf8View(Some(text.to_owned())))
            };
            (
                scalar(min_string_view(array.as_string_view())?)?,
                scalar(max_string_view(array.as_string_view())?)?,
            )
        }
        _ => return None,
    }))
}
