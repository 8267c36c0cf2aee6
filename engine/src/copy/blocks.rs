//! Gathers the input, however it arrives, into blocks of whole rows.

use std::ops::Range;

use datafusion::execution::memory_pool::MemoryReservation;
use firesteel_catalog::{Error, Result, bail};

use super::lines::Lines;
use super::options::{Format, Header, Options};
use super::tuples::Tuples;
use crate::error::FromDataFusion;

/// A block, and the views into it, should stay in a core's cache.
const BLOCK_BYTES: usize = 512 * 1024;
/// Bounds what a block of very short rows grows into.
const BLOCK_CELLS: usize = 128 * 1024;
/// The most that [`Cutter::push`] should be given at once.
pub const PIECE_BYTES: usize = 64 * 1024;
const MAX_ROW_BYTES: usize = 512 << 20;

pub fn check_row_size(bytes: usize) -> Result<()> {
    if bytes > MAX_ROW_BYTES {
        let limit = MAX_ROW_BYTES >> 20;
        bail!(PROGRAM_LIMIT_EXCEEDED, "a row in COPY may not be larger than {limit} MB");
    }
    Ok(())
}

pub struct Row {
    /// Without the line ending, or the binary format's count of fields.
    pub bytes: Range<usize>,
    pub line: i64,
}

pub struct Block {
    pub bytes: Vec<u8>,
    pub rows: Vec<Row>,
    pub starts_with_header: bool,
    /// What is wrong with the input after these rows, and on which line.
    pub failure: Option<(Error, i64)>,
    pub _memory: MemoryReservation,
}

/// The bytes that are not in a block yet, and how far they have been read.
#[derive(Default)]
pub struct Input {
    pub bytes: Vec<u8>,
    /// Where the next row starts.
    pub start: usize,
    /// The lines before the one being read.
    pub lines: i64,
    /// Whether the client has sent everything.
    pub is_complete: bool,
    /// Whether the data has marked its own end.
    pub has_ended: bool,
}

enum Finder {
    Lines(Lines),
    Tuples(Tuples),
}

pub struct Cutter {
    input: Input,
    finder: Finder,
    rows: Vec<Row>,
    max_rows: usize,
    awaits_header: bool,
    memory: MemoryReservation,
}

impl Cutter {
    /// Rows have `fields` values, for a table of `width` columns.
    pub fn new(options: &Options, fields: usize, width: usize, memory: MemoryReservation) -> Self {
        Self {
            input: Input::default(),
            finder: match options.format {
                Format::Binary => Finder::Tuples(Tuples::new(fields)),
                _ => Finder::Lines(Lines::new(options)),
            },
            rows: Vec::new(),
            max_rows: BLOCK_CELLS / (width + 1),
            awaits_header: options.header != Header::Absent,
            memory,
        }
    }

    /// Follow this, and [`Self::complete`], with [`Self::next_block`] until that gives nothing.
    pub fn push(&mut self, bytes: &[u8]) {
        // Text after the end marker is ignored.
        if !self.input.has_ended || matches!(self.finder, Finder::Tuples(_)) {
            self.input.bytes.extend_from_slice(bytes);
        }
    }

    pub fn complete(&mut self) {
        self.input.is_complete = true;
    }

    /// No block may be asked for after one that has a failure.
    pub fn next_block(&mut self) -> Option<Block> {
        let failure = self.find_rows().err().map(|error| (error, self.input.lines + 1));
        let Input { bytes, start, is_complete, .. } = &mut self.input;
        if *is_complete && self.awaits_header && self.rows.is_empty() && failure.is_none() {
            self.rows.push(Row { bytes: 0..0, line: 1 });
        }
        let is_due = *is_complete || *start >= BLOCK_BYTES || self.rows.len() >= self.max_rows;
        if failure.is_none() && (!is_due || self.rows.is_empty()) {
            return None;
        }
        let mut rest = Vec::new();
        if failure.is_none() {
            rest.reserve(if *is_complete { 0 } else { BLOCK_BYTES + 2 * PIECE_BYTES });
            rest.extend_from_slice(&bytes[*start..]);
        }
        bytes.truncate(std::mem::take(start));
        let (bytes, next_rows) = (std::mem::replace(bytes, rest), self.rows.len());
        Some(Block {
            _memory: self.memory.split(bytes.len().min(self.memory.size())),
            starts_with_header: std::mem::take(&mut self.awaits_header) && next_rows > 0,
            rows: std::mem::replace(&mut self.rows, Vec::with_capacity(next_rows)),
            bytes,
            failure,
        })
    }

    fn find_rows(&mut self) -> Result<()> {
        let input = &mut self.input;
        if input.bytes.len() > self.memory.size() {
            self.memory.try_resize(input.bytes.len() + PIECE_BYTES).sql()?;
        }
        while self.rows.len() < self.max_rows {
            let found = match &mut self.finder {
                Finder::Lines(lines) => lines.next_row(input)?,
                Finder::Tuples(tuples) => tuples.next_row(input)?,
            };
            let Some(bytes) = found else { return check_row_size(input.bytes.len() - input.start) };
            check_row_size(bytes.len())?;
            input.lines += 1;
            self.rows.push(Row { bytes, line: input.lines });
        }
        Ok(())
    }
}
