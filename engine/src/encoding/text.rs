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
    /// How many more bytes than characters each value has, unless all are ASCII.
    continuations: Option<Packed>,
}

fn continuations<'v>(values: impl Iterator<Item = &'v [u8]>) -> Option<Packed> {
    let count = |value: &[u8]| match value.is_ascii() {
        true => 0,
        false => value.iter().filter(|&&byte| byte >> 6 == 0b10).count() as i64,
    };
    Some(Packed::new(&values.map(count).collect_vec())).filter(|own| own.max > 0)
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
        let continuations = continuations(values.iter().copied());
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
                    continuations,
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
            continuations,
        })
    }
}

impl Text {
    /// `ends` rise to the length of `bytes`. Gives nothing unless each value is UTF-8.
    pub fn plain(bytes: Vec<u8>, ends: &[u32]) -> Option<Self> {
        i32::try_from(bytes.len()).ok()?;
        let offsets: Box<[u32]> = [&[0], ends].concat().into();
        let mut counts = None;
        if !bytes.is_ascii() {
            let text = str::from_utf8(&bytes).ok()?;
            ends.iter().all(|&end| text.is_char_boundary(end as usize)).then_some(())?;
            counts = continuations(
                offsets.windows(2).map(|own| &bytes[own[0] as usize..own[1] as usize]),
            );
        }
        Some(Self { offsets, bytes: bytes.into(), compression: None, continuations: counts })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.offsets)
            + self.bytes.len()
            + self.continuations.as_ref().map_or(0, Packed::bytes)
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

    pub fn characters(&self, rows: Rows) -> Vec<usize> {
        let mut counts = self.lengths(rows);
        let continuations =
            self.continuations.iter().flat_map(|own| own.map(rows, |count| count as usize));
        counts.iter_mut().zip(continuations).for_each(|(count, more)| *count -= more);
        counts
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
        let (finder, ignores_case) = match sieve {
            Sieve::Length(wanted) => {
                return lengths.iter().positions(|own| own == wanted).collect();
            }
            Sieve::Containing { finder, ignores_case } => (finder, *ignores_case),
        };
        // One search runs through all values, so that short ones do not each pay for a start.
        let (mut bytes, mut passed, mut end) = (self.expand(rows), Vec::new(), 0);
        if ignores_case {
            bytes.to_mut().make_ascii_lowercase();
        }
        let mut ends = lengths.into_iter().enumerate();
        while let Some(found) = finder.find(&bytes[end..]).map(|offset| end + offset) {
            let holder = ends.find(|(_, length)| {
                end += length;
                end > found
            });
            let Some((index, _)) = holder else { break };
            passed.push(index);
        }
        // Some other letters are ASCII in lower case.
        let Some(continuations) = self.continuations.as_ref().filter(|_| ignores_case) else {
            return passed;
        };
        let unsure =
            continuations.map(rows, |count| count > 0).into_iter().positions(|is_unsure| is_unsure);
        passed.into_iter().merge(unsure).dedup().collect()
    }
}

/// What a value must have if a test is to need a closer look at it.
pub enum Sieve {
    /// In bytes.
    Length(usize),
    Containing {
        finder: Box<Finder<'static>>,
        ignores_case: bool,
    },
}

impl Sieve {
    /// To ignore case, `part` must be ASCII.
    pub fn containing(part: &str, ignores_case: bool) -> Self {
        let part = if ignores_case { part.to_ascii_lowercase() } else { part.to_owned() };
        Self::Containing { finder: Box::new(Finder::new(&part).into_owned()), ignores_case }
    }
}
