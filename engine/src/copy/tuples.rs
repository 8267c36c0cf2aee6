//! Finds the rows of the binary format.

use std::ops::Range;

use firesteel_catalog::{Result, bail};

use super::blocks::{Input, check_row_size};

pub const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Stands in the place of a row's count of fields.
pub const TRAILER: i16 = -1;

pub struct Tuples {
    fields: usize,
    is_past_header: bool,
}

/// The big-endian number at `at`, if all of it is there.
#[inline]
pub fn word(bytes: &[u8], at: usize) -> Option<i32> {
    Some(i32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Tuples {
    pub fn new(fields: usize) -> Self {
        Self { fields, is_past_header: false }
    }

    pub fn next_row(&mut self, input: &mut Input) -> Result<Option<Range<usize>>> {
        if !self.is_past_header {
            match header_length(&input.bytes)? {
                Some(length) => (self.is_past_header, input.start) = (true, length),
                None if input.is_complete => bail!(BAD_FILE_FORMAT, "invalid COPY file header"),
                None => return Ok(None),
            }
        }
        let (start, mut rest) = (input.start, &input.bytes[input.start..]);
        if !input.has_ended
            && let Some(after) = rest.strip_prefix(&TRAILER.to_be_bytes())
        {
            (input.has_ended, input.start, rest) = (true, start + 2, after);
        }
        match rest {
            [] => Ok(None),
            _ if input.has_ended => bail!(BAD_FILE_FORMAT, "received copy data after EOF marker"),
            _ => match self.row_length(rest)? {
                Some(length) => {
                    input.start += length;
                    Ok(Some(start + 2..input.start))
                }
                None if input.is_complete => bail!(BAD_FILE_FORMAT, "unexpected EOF in COPY data"),
                None => Ok(None),
            },
        }
    }

    fn row_length(&self, bytes: &[u8]) -> Result<Option<usize>> {
        let Some(count) = bytes.first_chunk().copied().map(i16::from_be_bytes) else {
            return Ok(None);
        };
        if usize::try_from(count) != Ok(self.fields) {
            bail!(BAD_FILE_FORMAT, "row field count is {count}, expected {}", self.fields);
        }
        let mut length = 2;
        for _ in 0..count {
            length += match word(bytes, length) {
                None => return Ok(None),
                Some(..-1) => bail!(BAD_FILE_FORMAT, "invalid field size"),
                Some(size) => 4 + size.max(0) as usize,
            };
            check_row_size(length)?;
        }
        Ok((length <= bytes.len()).then_some(length))
    }
}

fn header_length(bytes: &[u8]) -> Result<Option<usize>> {
    if !bytes.starts_with(SIGNATURE) && !SIGNATURE.starts_with(bytes) {
        bail!(BAD_FILE_FORMAT, "COPY file signature not recognized");
    }
    let words = word(bytes, SIGNATURE.len()).zip(word(bytes, SIGNATURE.len() + 4));
    let Some((flags, extension)) = words else { return Ok(None) };
    if flags >> 16 != 0 {
        bail!(BAD_FILE_FORMAT, "unrecognized critical flags in COPY file header");
    }
    let Ok(extension) = usize::try_from(extension) else {
        bail!(BAD_FILE_FORMAT, "invalid COPY file header (wrong length)");
    };
    Ok(Some(SIGNATURE.len() + 8 + extension).filter(|&length| length <= bytes.len()))
}
