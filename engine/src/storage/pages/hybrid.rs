//! Parquet's mix of repeated and bit-packed runs, which holds dictionary codes and NULL flags.

use arrow::array::BooleanBufferBuilder;
use bytes::Bytes;
use firesteel_catalog::Result;

use crate::storage::parquet::damaged;

/// Values are packed in groups of this many, so that each group starts at a byte.
const GROUP: usize = 8;

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// The byte at which it starts, and how many of its values have been read.
    Packed(usize, usize),
}

pub struct Hybrid {
    data: Bytes,
    /// In bits.
    width: usize,
    run: Run,
    left_in_run: usize,
    next_header: usize,
}

impl Hybrid {
    pub fn new(data: Bytes, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(damaged("a code is wider than 32 bits"));
        }
        // With one possible value, some writers leave out the runs.
        let left_in_run = if width == 0 { usize::MAX } else { 0 };
        Ok(Self { data, width: width.into(), run: Run::Repeated(0), left_in_run, next_header: 0 })
    }

    fn start_run(&mut self) -> Option<()> {
        let rest = self.data.get(self.next_header..)?;
        let header = &rest[..=rest.iter().take(5).position(|&byte| byte < 0x80)?];
        let number = header.iter().rfold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7f));
        let (start, rest) = (self.next_header + header.len(), &rest[header.len()..]);
        if number & 1 == 1 {
            // The last run's padding may be missing.
            let bytes = (number / 2 * self.width).min(rest.len());
            (self.run, self.left_in_run) = (Run::Packed(start, 0), bytes * 8 / self.width);
            self.next_header = start + bytes;
        } else {
            let bytes = rest.get(..self.width.div_ceil(8))?;
            let value = bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
            (self.run, self.left_in_run) = (Run::Repeated(value), number / 2);
            self.next_header = start + bytes.len();
        }
        Some(())
    }

    /// Gives the next `count` values to `take`, as parts of runs with their lengths.
    fn runs(&mut self, mut count: usize, mut take: impl FnMut(&[u8], Run, usize)) -> Result<()> {
        while count > 0 {
            while self.left_in_run == 0 {
                self.start_run().ok_or_else(|| damaged("a page ends early"))?;
            }
            let length = count.min(self.left_in_run);
            take(&self.data, self.run, length);
            if let Run::Packed(_, done) = &mut self.run {
                *done += length;
            }
            self.left_in_run -= length;
            count -= length;
        }
        Ok(())
    }

    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Result<()> {
        let width = self.width;
        self.runs(count, |data, run, length| {
            let end = out.len();
            match run {
                Run::Repeated(value) => out.resize(end + length, value),
                Run::Packed(start, done) => {
                    let known = done % GROUP;
                    out.resize(end + (known + length).next_multiple_of(GROUP), 0);
                    let groups = out[end..].as_chunks_mut().0;
                    UNPACK[width - 1](&data[start + done / GROUP * width..], groups);
                    out.drain(end..end + known);
                    out.truncate(end + length);
                }
            }
        })
    }

    /// For a width of one bit.
    pub fn read_flags(&mut self, count: usize, out: &mut BooleanBufferBuilder) -> Result<()> {
        self.runs(count, |data, run, length| match run {
            Run::Repeated(value) => out.append_n(length, value != 0),
            Run::Packed(start, done) => {
                out.append_packed_range(done..done + length, &data[start..])
            }
        })
    }
}

fn unpack<const WIDTH: usize>(data: &[u8], groups: &mut [[u32; GROUP]]) {
    /// Enough to read eight bytes from where the last value of a group starts.
    const WINDOW: usize = 40;
    let mut padded = [0; WINDOW];
    for (number, group) in groups.iter_mut().enumerate() {
        let rest = &data[number * WIDTH..];
        let window: &[u8; WINDOW] = match rest.first_chunk() {
            Some(window) => window,
            None => {
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        *group = std::array::from_fn(|index| {
            let bit = index * WIDTH;
            let word = window[bit / 8..].first_chunk().map_or(0, |&own| u64::from_le_bytes(own));
            (word >> (bit % 8) & ((1 << WIDTH) - 1)) as u32
        });
    }
}

macro_rules! for_widths {
    ($($width:literal)*) => { [$(unpack::<$width>),*] };
}

type Unpack = fn(&[u8], &mut [[u32; GROUP]]);

/// A copy for each width, in which every shift is a constant.
const UNPACK: [Unpack; 32] = for_widths!(
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Writes a run of fewer than 64 groups or values, and gives the values that it stands for.
    fn write_run(data: &mut Vec<u8>, width: usize, values: &[u32], is_packed: bool) -> Vec<u32> {
        let mut values: Vec<u32> = values.iter().map(|value| value >> (32 - width)).collect();
        if !is_packed {
            data.push(values.len() as u8 * 2);
            data.extend(&values[0].to_le_bytes()[..width.div_ceil(8)]);
            return vec![values[0]; values.len()];
        }
        values.resize(values.len().next_multiple_of(GROUP), 0);
        data.push((values.len() / GROUP * 2 + 1) as u8);
        let bits = values.iter().flat_map(|value| (0..width).map(move |bit| value >> bit & 1));
        let bits: Vec<u32> = bits.collect();
        data.extend(bits.chunks(8).map(|own| own.iter().rfold(0, |sum, bit| sum << 1 | bit) as u8));
        values
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn runs_read_back_in_pieces_of_any_size(
            width in 1..=32usize,
            runs in prop::collection::vec((prop::collection::vec(any::<u32>(), 1..64), any::<bool>()), 0..8),
            step in 1..70usize,
        ) {
            let (mut data, mut written, mut read) = (Vec::new(), Vec::new(), Vec::new());
            for (values, is_packed) in runs {
                written.extend(write_run(&mut data, width, &values, is_packed));
            }
            let mut hybrid = Hybrid::new(data.into(), width as u8).unwrap();
            written.chunks(step).for_each(|piece| hybrid.read(piece.len(), &mut read).unwrap());
            prop_assert_eq!(read, written);
            prop_assert!(hybrid.read(1, &mut Vec::new()).is_err());
        }

        #[test]
        fn any_bytes_give_values_or_an_error(data: Vec<u8>, width in 0..=32u8, count in 0..500usize) {
            let mut read = Vec::new();
            let outcome = Hybrid::new(data.into(), width).unwrap().read(count, &mut read);
            prop_assert_eq!(outcome.is_ok(), read.len() == count);
        }
    }
}
