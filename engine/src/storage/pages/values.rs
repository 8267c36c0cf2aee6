//! The values of a column's pages, gathered into one chunk's encoding.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float32Array, Float64Array, StringViewArray, UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, take};
use bytes::{Buf, Bytes};
use firesteel_catalog::{Result, Type};
use itertools::Itertools;

use crate::encoding::{Packed, Rows, Text, Values};
use crate::storage::conform::conform;
use crate::storage::parquet::damaged;

/// A page has no values for NULLs. Each `codes` is of the values since the last plain ones.
pub trait Decoder: Send {
    fn set_dictionary(&mut self, page: Bytes, count: usize) -> Result<()>;

    /// Takes `count` values from the front of `page`.
    fn add_plain(&mut self, codes: &[u32], page: &mut Bytes, count: usize) -> Result<()>;

    /// Ends a chunk.
    fn finish(&mut self, codes: &[u32], nulls: Option<&NullBuffer>) -> Result<Values>;
}

/// Gives each NULL the value before it, or `leading` if there is none.
fn spread<'v, T: Copy>(values: &'v [T], nulls: Option<&NullBuffer>, leading: T) -> Cow<'v, [T]> {
    let Some(nulls) = nulls else { return values.into() };
    let (mut all, mut rest) = (Vec::with_capacity(nulls.len()), values);
    for (start, end) in nulls.valid_slices().chain([(nulls.len(), nulls.len())]) {
        all.resize(start, all.last().copied().unwrap_or(leading));
        all.extend_from_slice(rest.split_off(..end - start).unwrap_or_default());
    }
    all.into()
}

fn check_codes(codes: &[u32], entries: usize) -> Result<()> {
    let limit = u32::try_from(entries).unwrap_or(u32::MAX);
    match codes.iter().fold(false, |any, &code| any | (code >= limit)) {
        true => Err(damaged("a code is not in its dictionary")),
        false => Ok(()),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Int32,
    Int64,
    /// Of this many bytes, which are from 1 to 16. The values fit 64 bits.
    BigEndian(usize),
    Float32,
    Float64,
}

impl Number {
    /// Floats are given as their bits.
    fn read(self, page: &mut Bytes, count: usize, out: &mut Vec<i64>) -> Result<()> {
        let width = match self {
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 => 8,
            Self::BigEndian(width) => width,
        };
        let bytes = page.get(..count * width).ok_or_else(|| damaged("a page ends early"))?;
        match self {
            Self::Int32 | Self::Float32 => out
                .extend(bytes.as_chunks().0.iter().map(|&own| i64::from(i32::from_le_bytes(own)))),
            Self::Int64 | Self::Float64 => {
                out.extend(bytes.as_chunks().0.iter().map(|&own| i64::from_le_bytes(own)))
            }
            Self::BigEndian(_) => out.extend(bytes.chunks_exact(width).map(|own| {
                own.iter()
                    .fold(i64::from(own[0] as i8 >> 7), |sum, &byte| sum << 8 | i64::from(byte))
            })),
        }
        page.advance(count * width);
        Ok(())
    }
}

pub struct Numbers {
    form: Number,
    dictionary: Vec<i64>,
    packed_dictionary: Option<Packed>,
    values: Vec<i64>,
}

impl Numbers {
    pub fn new(form: Number) -> Self {
        Self { form, dictionary: Vec::new(), packed_dictionary: None, values: Vec::new() }
    }

    fn add_coded(&mut self, codes: &[u32]) -> Result<()> {
        check_codes(codes, self.dictionary.len())?;
        let dictionary = &self.dictionary[..];
        self.values.extend(codes.iter().map(|&code| dictionary[code as usize]));
        Ok(())
    }
}

impl Decoder for Numbers {
    fn set_dictionary(&mut self, mut page: Bytes, count: usize) -> Result<()> {
        (self.dictionary, self.packed_dictionary) = (Vec::new(), None);
        self.form.read(&mut page, count, &mut self.dictionary)
    }

    fn add_plain(&mut self, codes: &[u32], page: &mut Bytes, count: usize) -> Result<()> {
        self.add_coded(codes)?;
        self.form.read(page, count, &mut self.values)
    }

    fn finish(&mut self, codes: &[u32], nulls: Option<&NullBuffer>) -> Result<Values> {
        let is_float = matches!(self.form, Number::Float32 | Number::Float64);
        // Codes that rise may be of sorted values, whose own bounds and order are worth finding.
        if self.values.is_empty() && !is_float && !codes.is_sorted() {
            check_codes(codes, self.dictionary.len())?;
            let entries =
                self.packed_dictionary.get_or_insert_with(|| Packed::new(&self.dictionary));
            return Ok(Values::Integers(entries.gather(&spread(codes, nulls, 0))));
        }
        self.add_coded(codes)?;
        let all = spread(&self.values, nulls, self.values.first().copied().unwrap_or(0));
        let values = match self.form {
            Number::Float32 => {
                let floats = all.iter().map(|&bits| f32::from_bits(bits as u32)).collect();
                let floats: ArrayRef = Arc::new(Float32Array::try_new(floats, nulls.cloned())?);
                Values::Plain(conform(&floats, Type::FLOAT4)?)
            }
            Number::Float64 => {
                let floats = all.iter().map(|&bits| f64::from_bits(bits as u64)).collect();
                let floats: ArrayRef = Arc::new(Float64Array::try_new(floats, nulls.cloned())?);
                Values::Plain(conform(&floats, Type::FLOAT8)?)
            }
            _ => Values::Integers(Packed::new(&all)),
        };
        self.values.clear();
        Ok(values)
    }
}

/// Plain values, end to end.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Strings {
    fn read(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        let mut rest = &page[..];
        self.bytes.reserve(rest.len().min(count * 64));
        for _ in 0..count {
            let split = rest.split_first_chunk().and_then(|(&length, after)| {
                after.split_at_checked(u32::from_le_bytes(length) as usize)
            });
            let Some((value, after)) = split else { return Err(damaged("a page ends early")) };
            self.bytes.extend_from_slice(value);
            self.ends.push(self.bytes.len() as u32);
            rest = after;
        }
        page.advance(page.len() - rest.len());
        Ok(())
    }

    fn take_text(&mut self, nulls: Option<&NullBuffer>) -> Result<Text> {
        let Self { bytes, ends } = std::mem::take(self);
        Text::plain(bytes, &spread(&ends, nulls, 0)).ok_or_else(|| damaged("text is not UTF-8"))
    }

    fn take_array(&mut self) -> Result<ArrayRef> {
        let rows = Rows::all(self.ends.len());
        self.take_text(None)?.decode(rows, None)
    }
}

pub struct Texts {
    dictionary: Arc<StringViewArray>,
    /// What came before `plain`, in a chunk that has codes too.
    parts: Vec<ArrayRef>,
    plain: Strings,
}

impl Texts {
    pub fn new() -> Self {
        let dictionary = Arc::new(StringViewArray::new_null(0));
        Self { dictionary, parts: Vec::new(), plain: Strings::default() }
    }

    fn add_coded(&mut self, codes: &[u32]) -> Result<()> {
        check_codes(codes, self.dictionary.len())?;
        let coded = take(self.dictionary.as_ref(), &UInt32Array::from(codes.to_vec()), None)?;
        self.parts.extend([self.plain.take_array()?, coded]);
        Ok(())
    }
}

impl Decoder for Texts {
    fn set_dictionary(&mut self, mut page: Bytes, count: usize) -> Result<()> {
        let mut entries = Strings::default();
        entries.read(&mut page, count)?;
        self.dictionary = Arc::new(entries.take_array()?.as_string_view().clone());
        Ok(())
    }

    fn add_plain(&mut self, codes: &[u32], page: &mut Bytes, count: usize) -> Result<()> {
        if !codes.is_empty() {
            self.add_coded(codes)?;
        }
        self.plain.read(page, count)
    }

    fn finish(&mut self, codes: &[u32], nulls: Option<&NullBuffer>) -> Result<Values> {
        if self.parts.is_empty() && codes.is_empty() {
            return self.plain.take_text(nulls).map(Values::Text);
        }
        if self.parts.is_empty()
            && self.plain.ends.is_empty()
            && let Some(Ok(last)) = self.dictionary.len().checked_sub(1).map(u16::try_from)
        {
            check_codes(codes, self.dictionary.len())?;
            let codes = Packed::of_codes(&spread(codes, nulls, 0), last);
            return Ok(Values::Dictionary { codes, entries: self.dictionary.clone() });
        }
        self.add_coded(codes)?;
        let parts = std::mem::take(&mut self.parts);
        let present = concat(&parts.iter().map(AsRef::as_ref).collect_vec())?;
        let places = spread(&(0..present.len() as u32).collect_vec(), nulls, 0).into_owned();
        let places = UInt32Array::try_new(places.into(), nulls.cloned())?;
        Ok(Values::Plain(take(&present, &places, None)?))
    }
}
