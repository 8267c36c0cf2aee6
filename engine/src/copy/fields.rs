//! Splits rows into their values.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use firesteel_catalog::{Column, Error, Result, bail, error};
use memchr::{memchr, memchr2};

use super::blocks::Row;
use super::cells::{Cell, Cells};
use super::marks::Marks;
use super::options::{Format, Options};
use super::tuples::word;
use crate::postgres::input::utf8;

/// The first thing that is wrong in a block.
pub struct Fault {
    pub row: usize,
    /// How many of the row's values PostgreSQL reads before it notices.
    pub after: usize,
    pub error: Error,
}

pub fn split_binary(block: &Buffer, rows: &[Row], columns: usize) -> Vec<ArrayRef> {
    let mut cells = Cells::binary(block, columns, rows.len());
    for (row, Row { bytes, .. }) in rows.iter().enumerate() {
        let mut at = bytes.start;
        for column in 0..columns {
            let size = word(block, at).and_then(|size| usize::try_from(size).ok());
            let start = at + 4;
            at = start + size.unwrap_or(0);
            cells.set(column, row, size.map_or(Cell::NULL, |_| cells.cut(start..at)));
        }
    }
    cells.finish()
}

/// The values from the fault on mean nothing. A header ignores the options that force NULLs.
pub fn split_text(
    block: &Buffer,
    rows: &[Row],
    columns: &[Column],
    options: &Options,
    is_header: bool,
) -> (Vec<ArrayRef>, Option<Fault>) {
    let cells = Cells::text(block, columns.len(), rows.len());
    let special = if options.format == Format::Csv { options.quote } else { b'\\' };
    let (bytes, scratch) = (cells.bytes(), Vec::new());
    let marks = Marks::new(bytes, [options.delimiter, special]);
    let mut splitter = Splitter { bytes, marks, cells, scratch, columns, options, is_header };
    let fault = rows.iter().enumerate().find_map(|(row, Row { bytes: range, .. })| {
        let split = match range.end <= bytes.len() {
            true => splitter.row(row, range.clone()),
            false => utf8(&block[..range.end]).map(drop).map_err(|error| (0, error)),
        };
        split.err().map(|(after, error)| Fault { row, after, error })
    });
    (splitter.cells.finish(), fault)
}

struct Splitter<'a> {
    bytes: &'a [u8],
    marks: Marks,
    cells: Cells<'a>,
    scratch: Vec<u8>,
    columns: &'a [Column],
    options: &'a Options,
    is_header: bool,
}

impl Splitter<'_> {
    fn row(
        &mut self,
        row: usize,
        Range { mut start, end }: Range<usize>,
    ) -> Result<(), (usize, Error)> {
        self.marks.add(end);
        for column in 0..self.columns.len() {
            if start > end {
                let name = &self.columns[column].name;
                return Err((
                    column,
                    error!(BAD_FILE_FORMAT, "missing data for column \"{name}\""),
                ));
            }
            let mut stop = self.marks.next(start);
            let cell = if stop == end || self.bytes[stop] == self.options.delimiter {
                let is_null = self.is_null(&self.bytes[start..stop])
                    && (self.is_header || !self.options.force_not_null[column]);
                if is_null { Cell::NULL } else { self.cells.cut(start..stop) }
            } else {
                let read = match self.options.format {
                    Format::Csv => self.quoted(start..end, column),
                    _ => self.escaped(start..end),
                };
                let cell;
                (cell, stop) = read.map_err(|error| (0, error))?;
                cell
            };
            self.cells.set(column, row, cell);
            start = stop + 1;
        }
        if start < end || start == end && !self.columns.is_empty() {
            return Err((0, error!(BAD_FILE_FORMAT, "extra data after last expected column")));
        }
        Ok(())
    }

    #[inline]
    fn is_null(&self, value: &[u8]) -> bool {
        let null = self.options.null.as_bytes();
        // Nearly every value differs at once, so a call to compare memory would cost more.
        value.len() == null.len() && value.iter().zip(null).all(|(one, other)| one == other)
    }

    /// Reads the value with a backslash that `rest` starts with. Gives its end too.
    fn escaped(&mut self, rest: Range<usize>) -> Result<(Cell, usize)> {
        let (bytes, mut at) = (&self.bytes[..rest.end], rest.start);
        self.scratch.clear();
        while at < rest.end && bytes[at] != self.options.delimiter {
            let stop = self.marks.next(at);
            self.scratch.extend_from_slice(&bytes[at..stop]);
            at = stop;
            if bytes.get(at) == Some(&b'\\') {
                let (byte, length) = unescape(&bytes[at + 1..]);
                self.scratch.extend(byte);
                at += 1 + length;
            }
        }
        let is_null = self.is_null(&bytes[rest.start..at]);
        Ok((if is_null { Cell::NULL } else { self.cells.copy(&self.scratch)? }, at))
    }

    /// Reads the value with a quote that `rest` starts with. Gives its end too.
    fn quoted(&mut self, rest: Range<usize>, column: usize) -> Result<(Cell, usize)> {
        let Options { delimiter, quote, escape, .. } = *self.options;
        let (bytes, mut at) = (&self.bytes[..rest.end], rest.start);
        let may_be_null = self.options.force_null[column] && !self.is_header;
        let is_end = |at: usize| bytes.get(at).is_none_or(|&byte| byte == delimiter);
        let find = |at: usize| match quote == escape {
            true => memchr(quote, &bytes[at..]).map(|found| at + found),
            false => memchr2(quote, escape, &bytes[at..]).map(|found| at + found),
        };
        if bytes[at] == quote
            && let Some(close) = find(at + 1).filter(|&own| bytes[own] == quote && is_end(own + 1))
        {
            let is_null = may_be_null && self.is_null(&bytes[at + 1..close]);
            return Ok((
                if is_null { Cell::NULL } else { self.cells.cut(at + 1..close) },
                close + 1,
            ));
        }
        self.scratch.clear();
        let mut is_inside = false;
        while is_inside || !is_end(at) {
            let Some(stop) = (if is_inside { find(at) } else { Some(self.marks.next(at)) }) else {
                bail!(BAD_FILE_FORMAT, "unterminated CSV quoted field");
            };
            self.scratch.extend_from_slice(&bytes[at..stop]);
            at = stop;
            match bytes[at..] {
                [first, next, ..]
                    if is_inside && first == escape && [quote, escape].contains(&next) =>
                {
                    self.scratch.push(next);
                    at += 2;
                }
                [first, ..] if first == quote => (is_inside, at) = (!is_inside, at + 1),
                [first, ..] if is_inside => {
                    self.scratch.push(first);
                    at += 1;
                }
                _ => {}
            }
        }
        let is_null = may_be_null && self.is_null(&self.scratch);
        Ok((if is_null { Cell::NULL } else { self.cells.copy(&self.scratch)? }, at))
    }
}

/// The byte that the text after a backslash stands for, and how much of that text it takes.
fn unescape(after: &[u8]) -> (Option<u8>, usize) {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&own| char::from(own).to_digit(radix));
        let (value, count) =
            digits.fold((0, 0), |(sum, count), own| (sum * radix + own, count + 1));
        (Some(value as u8), count)
    };
    let byte = match after {
        [] => return (None, 0),
        [b'0'..=b'7', ..] => return number(after, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (byte, count) = number(&after[1..], 16, 2);
            return (byte, count + 1);
        }
        [first, ..] => CONTROLS.iter().find(|own| own.1 == *first).map_or(*first, |own| own.0),
    };
    (Some(byte), 1)
}

/// The bytes that the text format writes as a backslash and a letter.
pub const CONTROLS: [(u8, u8); 6] =
    [(b'\n', b'n'), (b'\t', b't'), (b'\r', b'r'), (8, b'b'), (11, b'v'), (12, b'f')];
