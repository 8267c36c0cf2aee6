//! One column of one chunk.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, UInt16Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use firesteel_catalog::Result;

use super::integers::{Source, from_array, to_array};
use super::text::Text;
use super::{Packed, Rows};

pub enum Values {
    /// Integers, booleans, dates, times, and decimals that fit 64 bits.
    Integers(Packed),
    /// Text that repeats. Chunks may share a dictionary, but need not.
    Dictionary {
        codes: Packed,
        entries: Arc<StringViewArray>,
    },
    Text(Text),
    /// Anything else, as Arrow has it.
    Plain(ArrayRef),
}

pub struct EncodedColumn {
    pub values: Values,
    /// Absent when there are no NULLs.
    pub nulls: Option<NullBuffer>,
    /// The least and greatest value of text or floats. Integers and codes have their own.
    pub bounds: Option<Box<(ScalarValue, ScalarValue)>>,
}

impl EncodedColumn {
    /// Packs integers, and leaves other values as they are.
    pub fn of(array: &ArrayRef) -> Self {
        let packed = from_array(array).map(|values| Values::Integers(Packed::new(&values)));
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        // Kernels read validity from the start of its buffer.
        let nulls =
            nulls.map(|nulls| BooleanBuffer::new(nulls.inner().sliced(), 0, nulls.len()).into());
        Self { values: packed.unwrap_or_else(|| Values::Plain(array.clone())), nulls, bounds: None }
    }

    pub fn null_count(&self) -> usize {
        self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// The integers or the dictionary codes.
    pub fn packed(&self) -> Option<&Packed> {
        match &self.values {
            Values::Integers(packed) | Values::Dictionary { codes: packed, .. } => Some(packed),
            _ => None,
        }
    }

    /// Not counting a dictionary, which is shared.
    pub fn bytes(&self) -> usize {
        let values = match &self.values {
            Values::Integers(packed) | Values::Dictionary { codes: packed, .. } => packed.bytes(),
            Values::Text(text) => text.bytes(),
            Values::Plain(array) => array.get_array_memory_size(),
        };
        let bounds = self.bounds.as_ref().map_or(0, |bounds| bounds.0.size() + bounds.1.size());
        size_of::<Self>() + values + bounds + self.nulls.as_ref().map_or(0, |nulls| nulls.len() / 8)
    }

    pub fn nulls_at(&self, rows: Rows) -> Option<NullBuffer> {
        let nulls = self.nulls.as_ref()?;
        let own: NullBuffer = match rows {
            Rows::Range { start, end } => nulls.slice(start, end - start),
            Rows::List(list) => {
                let (bytes, offset) = (nulls.validity(), nulls.offset());
                let word = |rows: &[u16]| {
                    let bit = |row: usize| u64::from(bytes[row / 8] >> (row % 8) & 1);
                    rows.iter()
                        .rfold(0, |word, &row| word << 1 | bit(offset + usize::from(row)))
                        .to_le()
                };
                BooleanBuffer::new(list.chunks(64).map(word).collect(), 0, list.len()).into()
            }
        };
        Some(own).filter(|own| own.null_count() > 0)
    }

    pub fn decode(&self, rows: Rows, data_type: &DataType) -> Result<ArrayRef> {
        match (&self.values, rows) {
            (Values::Integers(packed), _) => {
                to_array(Source::Packed(packed, rows), data_type, self.nulls_at(rows))
            }
            (Values::Dictionary { codes, entries }, _) => {
                let codes = UInt16Array::new(
                    codes.map(rows, |code| code as u16).into(),
                    self.nulls_at(rows),
                );
                Ok(take(entries.as_ref(), &codes, None)?)
            }
            (Values::Text(text), _) => text.decode(rows, self.nulls_at(rows)),
            (Values::Plain(array), Rows::Range { start, end }) => {
                Ok(array.slice(start, end - start))
            }
            (Values::Plain(array), Rows::List(list)) => {
                Ok(take(array, &UInt16Array::from(list.to_vec()), None)?)
            }
        }
    }
}
