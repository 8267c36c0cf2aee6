//! Text that does not repeat: end to end behind 32-bit offsets, compressed with FSST if that pays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use firesteel_catalog::Result;
use fsst::{Compressor, CompressorParts, Decompressor};
use itertools::Itertools;
use memchr::memmem::Finder;

use super::{Packed, Rows};

/// Compression must save a quarter of the bytes to be worth decompressing.
const WORTHWHILE_RATIO: f64 = 0.75;
/// Below this, a table of symbols costs more than it saves.
const MIN_COMPRESSED_BYTES: usize = 16 * 1024;

pub struct Text {
    offsets: Box<[u32]>,
    bytes: Box<[u8]>,
    /// The symbols, and the length of each value before compression.
    compression: Option<(Arc<CompressorParts>, Packed)>,
}

/// Encodes the chunks of one column, training on the first that is large enough.
#[derive(Default)]
pub struct TextEncoder {
    trained: Option<(Compressor, Arc<CompressorParts>)>,
}

impl TextEncoder {
    /// Gives nothing if the values are too long for the offsets.
    pub fn encode(&mut self, values: &[&[u8]]) -> Option<Text> {
        let total: usize = values.iter().map(|value| value.len()).sum();
        i32::try_from(total).ok()?;
        if total >= MIN_COMPRESSED_BYTES {
            let (compressor, symbols) = self.trained.get_or_insert_with(|| {
                let compressor = Compressor::train(&values.to_vec());
                (compressor.clone(), Arc::new(compressor.into_parts()))
            });
            let (mut bytes, mut ends) = (Vec::new(), vec![0]);
            compressor.compress_bulk_into::<{ Compressor::DEFAULT_BULK_LANES }>(
                values, &mut bytes, &mut ends,
            );
            if ((bytes.len() + values.len()) as f64) < total as f64 * WORTHWHILE_RATIO {
                let lengths =
                    Packed::new(&values.iter().map(|value| value.len() as i64).collect::<Vec<_>>());
                let offsets = ends.into_iter().map(|end| end as u32).collect();
                return Some(Text {
                    offsets,
                    bytes: bytes.as_slice().into(),
                    compression: Some((symbols.clone(), lengths)),
                });
            }
        }
        let ends = values.iter().scan(0, |end, value| {
            *end += value.len() as u32;
            Some(*end)
        });
        Some(Text {
            offsets: [0].into_iter().chain(ends).collect(),
            bytes: values.concat().into(),
            compression: None,
        })
    }
}

impl Text {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.offsets)
            + self.bytes.len()
            + self.compression.as_ref().map_or(0, |(_, lengths)| lengths.bytes())
    }

    fn span(&self, start: usize, end: usize) -> &[u8] {
        &self.bytes[self.offsets[start] as usize..self.offsets[end] as usize]
    }

    fn lengths(&self, rows: Rows) -> Vec<usize> {
        match &self.compression {
            Some((_, lengths)) => lengths.map(rows, |length| length as usize),
            None => (0..rows.len())
                .map(|index| self.span(rows.get(index), rows.get(index) + 1).len())
                .collect(),
        }
    }

    /// The values end to end.
    fn expand(&self, rows: Rows) -> Cow<'_, [u8]> {
        let stored = match rows {
            Rows::Range { start, end } => Cow::Borrowed(self.span(start, end)),
            Rows::List(list) => {
                let mut gathered = Vec::new();
                list.iter().for_each(|&row| {
                    gathered.extend_from_slice(self.span(row.into(), usize::from(row) + 1))
                });
                Cow::Owned(gathered)
            }
        };
        // Codes do not span values, so all of them can be expanded in one call.
        match &self.compression {
            Some((parts, _)) => {
                Decompressor::new(&parts.symbols, &parts.lengths).decompress(&stored).into()
            }
            None => stored,
        }
    }

    pub fn decode(&self, rows: Rows, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let mut bytes = self.expand(rows).into_owned();
        bytes.shrink_to_fit();
        let strings = StringArray::try_new(
            OffsetBuffer::from_lengths(self.lengths(rows)),
            bytes.into(),
            nulls,
        )?;
        Ok(Arc::new(StringViewArray::from(&strings)))
    }

    /// The places in `rows` of the values that pass, and perhaps of some more.
    pub fn sift(&self, rows: Rows, sieve: &Sieve) -> Vec<usize> {
        let lengths = self.lengths(rows);
        let finder = match sieve {
            Sieve::Length(wanted) => {
                return lengths.iter().positions(|own| own == wanted).collect();
            }
            Sieve::Containing(finder) => finder,
        };
        // One search runs through all values, so that short ones do not each pay for a start.
        let (bytes, mut passed, mut end) = (self.expand(rows), Vec::new(), 0);
        let mut ends = lengths.into_iter().enumerate();
        while let Some(found) = finder.find(&bytes[end..]).map(|offset| end + offset) {
            let holder = ends.find(|(_, length)| {
                end += length;
                end > found
            });
            let Some((index, _)) = holder else { break };
            passed.push(index);
        }
        passed
    }
}

/// What a value must have if a test is to need a closer look at it.
pub enum Sieve {
    /// In bytes.
    Length(usize),
    Containing(Box<Finder<'static>>),
}

impl Sieve {
    pub fn containing(part: &str) -> Self {
        Self::Containing(Box::new(Finder::new(part).into_owned()))
    }
}
