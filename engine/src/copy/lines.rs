//! Finds the rows of the text and CSV formats.

use std::ops::Range;

use firesteel_catalog::{Error, Result, bail, error};
use memchr::memchr3;

use super::blocks::Input;
use super::options::{Format, Options};

pub struct Lines {
    /// The quote and the escape, if this is CSV.
    quoting: Option<(u8, u8)>,
    /// The first line's, which all must have.
    ending: Option<&'static [u8]>,
    /// How much of an unfinished row has been read, and whether that ends inside quotes.
    seen: usize,
    is_quoted: bool,
}

/// What a byte that matters turns out to be.
enum Step {
    /// Data, of this length.
    Skip(usize),
    /// A line ending, of this length.
    EndRow(usize),
    EndData,
    /// That depends on bytes that have not come.
    Wait,
}

impl Lines {
    pub fn new(options: &Options) -> Self {
        let quoting = (options.format == Format::Csv).then_some((options.quote, options.escape));
        Self { quoting, ending: None, seen: 0, is_quoted: false }
    }

    pub fn next_row(&mut self, input: &mut Input) -> Result<Option<Range<usize>>> {
        let (start, rest) = (input.start, &input.bytes[input.start..]);
        if input.has_ended || rest.is_empty() {
            return Ok(None);
        }
        let is_complete = input.is_complete;
        let (length, consumed) = loop {
            // In CSV, the end marker counts only at the start of a line.
            let may_end = self.seen == 0 && rest[0] == b'\\' && self.quoting.is_some();
            let marker = if may_end { self.marker(rest, is_complete)? } else { None };
            let step = match marker {
                Some(step) => step,
                None if self.advance(rest) => {
                    self.step(&rest[self.seen..], is_complete, &mut input.lines)?
                }
                None if is_complete => Step::EndRow(0),
                None => Step::Wait,
            };
            match step {
                Step::Skip(length) => self.seen = (self.seen + length).min(rest.len()),
                Step::EndRow(ending) => break (self.seen, self.seen + ending),
                Step::EndData => {
                    input.has_ended = true;
                    break (self.seen, rest.len());
                }
                Step::Wait => return Ok(None),
            }
        };
        (self.seen, input.start) = (0, start + consumed);
        Ok((length > 0 || !input.has_ended).then_some(start..start + length))
    }

    /// Moves to the next byte that matters, if there is one.
    #[inline]
    fn advance(&mut self, row: &[u8]) -> bool {
        let rest = &row[self.seen..];
        let found = match self.quoting {
            Some((quote, escape)) if self.is_quoted => memchr3(quote, escape, self.counted(), rest),
            Some((quote, _)) => memchr3(b'\n', b'\r', quote, rest),
            None => memchr3(b'\n', b'\r', b'\\', rest),
        };
        self.seen += found.unwrap_or(rest.len());
        found.is_some()
    }

    /// The byte that adds to the line number inside quotes, as PostgreSQL counts.
    fn counted(&self) -> u8 {
        if matches!(self.ending, Some(b"\n")) { b'\n' } else { b'\r' }
    }

    #[inline]
    fn step(&mut self, rest: &[u8], is_complete: bool, lines: &mut i64) -> Result<Step> {
        Ok(match (self.quoting, rest[0]) {
            (Some((quote, _)), byte) if byte == quote => {
                self.is_quoted = !self.is_quoted;
                Step::Skip(1)
            }
            (Some((quote, escape)), byte) if self.is_quoted && byte == escape => {
                match rest.get(1) {
                    None if !is_complete => Step::Wait,
                    Some(&next) if next == quote || next == escape => Step::Skip(2),
                    _ => Step::Skip(1),
                }
            }
            _ if self.is_quoted => {
                *lines += 1;
                Step::Skip(1)
            }
            (None, b'\\') => self.marker(rest, is_complete)?.unwrap_or(Step::Skip(2)),
            _ => self.line_ending(rest, is_complete)?,
        })
    }

    #[inline]
    fn line_ending(&mut self, rest: &[u8], is_complete: bool) -> Result<Step> {
        let found: &[u8] = match (rest, self.ending) {
            ([b'\n', ..], Some(b"\n")) => return Ok(Step::EndRow(1)),
            ([b'\n', ..], _) => b"\n",
            (_, Some([_])) => b"\r",
            ([_, b'\n', ..], _) => b"\r\n",
            ([_], _) if !is_complete => return Ok(Step::Wait),
            _ => b"\r",
        };
        match *self.ending.get_or_insert(found) == found {
            true => Ok(Step::EndRow(found.len())),
            false => Err(self.stray(rest[0])),
        }
    }

    fn stray(&self, byte: u8) -> Error {
        let (name, escaped) =
            if byte == b'\n' { ("newline", "\"\\n\"") } else { ("carriage return", "\"\\r\"") };
        let (kind, remedy) = match self.quoting {
            Some(_) => ("unquoted", "a quoted CSV field"),
            None => ("literal", escaped),
        };
        error!(BAD_FILE_FORMAT, "{kind} {name} found in data")
            .with_hint(format!("Use {remedy} to represent a {name}."))
    }

    /// Gives nothing if `rest`, which starts with a backslash, is not the end marker `\.`.
    fn marker(&self, rest: &[u8], is_complete: bool) -> Result<Option<Step>> {
        let after = match rest {
            [_] if !is_complete => return Ok(Some(Step::Wait)),
            [_, b'.', after @ ..] => after,
            _ => return Ok(None),
        };
        let ending_length = self.ending.map_or(1, <[u8]>::len);
        if after.len() < ending_length && !is_complete {
            return Ok(Some(Step::Wait));
        }
        let last = if ending_length == 2 { after.strip_prefix(b"\r") } else { Some(after) };
        match last.and_then(<[u8]>::first) {
            Some(b'\n' | b'\r') if self.ending.is_none_or(|own| after.starts_with(own)) => {
                Ok(Some(Step::EndData))
            }
            Some(b'\n' | b'\r') => {
                bail!(BAD_FILE_FORMAT, "end-of-copy marker does not match previous newline style")
            }
            _ if self.quoting.is_some() => Ok(None),
            _ => bail!(BAD_FILE_FORMAT, "end-of-copy marker corrupt"),
        }
    }
}
