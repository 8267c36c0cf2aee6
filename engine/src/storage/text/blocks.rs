//! Cuts a text into blocks of whole rows.

use std::cell::Cell;
use std::io::Read;
use std::ops::Range;

use firesteel_catalog::{Error, Result, error};

use super::decoding::Text;

const BLOCK_BYTES: usize = 1 << 20;
const MAX_ROW_BYTES: usize = 256 << 20;

pub struct Block {
    /// With `?` for each byte that text cannot have.
    pub text: String,
    /// Where those were, and whether each was a zero.
    flaws: Vec<(usize, bool)>,
    pub offset: u64,
    pub line: u64,
    counter: LineCounter,
}

/// Finds the line of a place by counting from the last one.
pub struct LineCounter {
    ending: u8,
    /// The last place, and its line.
    passed: Cell<(usize, u64)>,
}

impl LineCounter {
    pub fn new(block: &[u8], line: u64) -> Self {
        let ending = if memchr::memchr(b'\n', block).is_some() { b'\n' } else { b'\r' };
        Self { ending, passed: Cell::new((0, line)) }
    }

    pub fn line_at(&self, block: &[u8], place: usize) -> u64 {
        let (passed, line) = self.passed.get();
        let count =
            |range: Range<usize>| memchr::memchr_iter(self.ending, &block[range]).count() as u64;
        let line =
            if place < passed { line - count(place..passed) } else { line + count(passed..place) };
        self.passed.set((place, line));
        line
    }
}

/// `bytes` as text of the same length, and where that needed changes.
pub fn mended(bytes: Vec<u8>) -> (String, Vec<(usize, bool)>) {
    let bytes = match String::from_utf8(bytes) {
        Ok(text) if memchr::memchr(0, text.as_bytes()).is_none() => return (text, Vec::new()),
        Ok(text) => text.into_bytes(),
        Err(invalid) => invalid.into_bytes(),
    };
    let (mut text, mut flaws) = (String::with_capacity(bytes.len()), Vec::new());
    for chunk in bytes.utf8_chunks() {
        flaws.extend(chunk.valid().match_indices('\0').map(|(at, _)| (text.len() + at, true)));
        text.push_str(&chunk.valid().replace('\0', "?"));
        for _ in chunk.invalid() {
            flaws.push((text.len(), false));
            text.push('?');
        }
    }
    (text, flaws)
}

impl Block {
    fn new(bytes: Vec<u8>, offset: u64, line: u64) -> Self {
        let counter = LineCounter::new(&bytes, line);
        let (text, flaws) = mended(bytes);
        Self { text, flaws, offset, line, counter }
    }

    pub fn line_at(&self, place: usize) -> u64 {
        self.counter.line_at(self.text.as_bytes(), place)
    }

    /// What is wrong with the bytes of `row`, if anything is.
    #[inline]
    pub fn flaw(&self, row: &Range<usize>) -> Option<Error> {
        let later = &self.flaws[self.flaws.partition_point(|own| own.0 < row.start)..];
        Some(match later.first().filter(|own| own.0 < row.end)? {
            (_, true) => error!(CHARACTER_NOT_IN_REPERTOIRE, "the text has a zero byte")
                .with_hint("If the file is UTF-16, give encoding => 'utf-16'."),
            (_, false) => error!(
                CHARACTER_NOT_IN_REPERTOIRE,
                "the text is not UTF-8; name its encoding with the encoding option"
            )
            .with_hint("For example: read_csv('…', encoding => 'latin1')."),
        })
    }

    /// Drops all before `place`.
    pub fn skip_to(&mut self, place: usize) {
        self.line = self.line_at(place);
        self.text.drain(..place);
        self.flaws.retain_mut(|own| own.0.checked_sub(place).map(|at| own.0 = at).is_some());
        self.offset += place as u64;
        self.counter.passed.set((0, self.line));
    }
}

pub struct Blocks {
    text: Text,
    /// What has been read, and is in no block yet.
    rest: Vec<u8>,
    has_ended: bool,
    offset: u64,
    line: u64,
}

impl Blocks {
    pub fn new(text: Text) -> Self {
        Self { text, rest: Vec::new(), has_ended: false, offset: 0, line: 1 }
    }

    pub fn is_done(&self) -> bool {
        self.has_ended
    }

    fn fill(&mut self, length: usize) -> Result<()> {
        if !self.has_ended {
            let wanted = length.saturating_sub(self.rest.len());
            self.has_ended =
                (&mut self.text).take(wanted as u64).read_to_end(&mut self.rest)? < wanted;
        }
        Ok(())
    }

    /// The start of the next block.
    pub fn sample(&mut self) -> Result<&[u8]> {
        self.fill(BLOCK_BYTES).map(|()| &self.rest[..])
    }

    /// `whole` gives the length of the whole rows at the start of some bytes, if there are any.
    pub fn next(&mut self, whole: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Block>> {
        let mut length = BLOCK_BYTES;
        let end = loop {
            self.fill(length)?;
            match if self.has_ended { Some(self.rest.len()) } else { whole(&self.rest) } {
                Some(0) => return Ok(None),
                Some(end) => break end,
                None if length < MAX_ROW_BYTES => length *= 2,
                None => {
                    let (line, most) = (self.line, MAX_ROW_BYTES >> 20);
                    return Err(error!(
                        BAD_FILE_FORMAT,
                        "line {line}: a row is longer than {most} MB"
                    )
                    .with_hint("A quote or a bracket may never be closed."));
                }
            }
        };
        let mut later = Vec::with_capacity(if self.has_ended { 0 } else { BLOCK_BYTES });
        later.extend_from_slice(&self.rest[end..]);
        self.rest.truncate(end);
        let (bytes, offset, line) =
            (std::mem::replace(&mut self.rest, later), self.offset, self.line);
        self.line = LineCounter::new(&bytes, line).line_at(&bytes, end);
        self.offset += end as u64;
        Ok(Some(Block::new(bytes, offset, line)))
    }
}
