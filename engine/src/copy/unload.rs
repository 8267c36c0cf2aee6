//! COPY TO: writes each row straight into the caller's buffer.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use firesteel_catalog::{Column, Result};

use super::fields::CONTROLS;
use super::options::{Format, Header, Options};
use super::tuples::{SIGNATURE, TRAILER};
use crate::connection::Rows;
use crate::postgres::binary::{binary_writer, with_length};
use crate::postgres::context::Context;
use crate::postgres::output::{Writer, text_writer};

/// The data of a COPY TO, computed as it is taken. Dropping this stops the query.
pub struct CopyOut {
    rows: Rows,
    unloader: Unloader,
    batch: Option<RecordBatch>,
    count: u64,
    has_started: bool,
    has_ended: bool,
}

/// A run of the protocol's messages: rows, or the header or the trailer.
pub struct CopyMessages<'a> {
    options: &'a Options,
    special: &'a [bool; 256],
    count: usize,
    /// Clients expect the binary header in the same message as the first row.
    has_signature: bool,
    content: Content<'a>,
}

enum Content<'a> {
    Header(&'a [Column]),
    Rows(Vec<(Option<&'a NullBuffer>, Writer<'a>)>),
    Trailer,
}

/// How rows are spelled.
pub struct Unloader {
    options: Options,
    context: Arc<Context>,
    /// The bytes that a value cannot have without escapes or quotes.
    special: Box<[bool; 256]>,
}

impl Unloader {
    pub fn new(options: Options, context: Arc<Context>) -> Self {
        let special = Box::new(std::array::from_fn(|byte| match (byte as u8, options.format) {
            (byte, _) if byte == options.delimiter => true,
            (byte, Format::Csv) => [options.quote, b'\n', b'\r'].contains(&byte),
            (byte, _) => byte == b'\\' || CONTROLS.iter().any(|own| own.0 == byte),
        }));
        Self { options, context, special }
    }

    fn messages<'a>(&'a self, count: usize, content: Content<'a>) -> CopyMessages<'a> {
        CopyMessages {
            options: &self.options,
            special: &self.special,
            count,
            has_signature: false,
            content,
        }
    }

    pub fn header<'a>(&'a self, columns: &'a [Column]) -> Option<CopyMessages<'a>> {
        (self.options.header != Header::Absent).then(|| self.messages(1, Content::Header(columns)))
    }

    pub fn rows<'a>(
        &'a self,
        batch: &'a RecordBatch,
        columns: &'a [Column],
    ) -> Result<CopyMessages<'a>> {
        let mut fields = Vec::with_capacity(batch.num_columns());
        for (values, column) in batch.columns().iter().zip(columns) {
            let writer = match self.options.format {
                Format::Binary => binary_writer(values, column, &self.context),
                _ => text_writer(values, column.ty, &self.context),
            };
            fields.push((values.nulls(), writer?));
        }
        Ok(self.messages(batch.num_rows(), Content::Rows(fields)))
    }
}

impl CopyOut {
    pub(crate) fn new(rows: Rows, options: Options, context: Arc<Context>) -> Self {
        let unloader = Unloader::new(options, context);
        Self { rows, unloader, batch: None, count: 0, has_started: false, has_ended: false }
    }

    pub fn columns(&self) -> &[Column] {
        &self.rows.columns
    }

    pub fn is_binary(&self) -> bool {
        self.unloader.options.format == Format::Binary
    }

    /// The rows given so far.
    pub fn row_count(&self) -> u64 {
        self.count
    }

    pub async fn next(&mut self) -> Result<Option<CopyMessages<'_>>> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        if is_first && self.unloader.options.header != Header::Absent {
            return Ok(self.unloader.header(&self.rows.columns));
        }
        self.batch = self.rows.next().await?;
        let is_binary = self.is_binary();
        let messages = match &self.batch {
            Some(batch) => {
                self.count += batch.num_rows() as u64;
                self.unloader.rows(batch, &self.rows.columns)?
            }
            None if is_binary && !std::mem::replace(&mut self.has_ended, true) => {
                self.unloader.messages(1, Content::Trailer)
            }
            None => return Ok(None),
        };
        Ok(Some(CopyMessages { has_signature: is_first && is_binary, ..messages }))
    }
}

impl CopyMessages<'_> {
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn write_all(&self, out: &mut Vec<u8>) -> Result<()> {
        (0..self.count).try_for_each(|row| self.write(row, out))
    }

    /// Appends one of the messages, each of which is to be written in turn.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let (start, options) = (out.len(), self.options);
        if self.has_signature && row == 0 {
            // No flags, and no extension.
            out.extend(SIGNATURE.iter().chain(&[0; 8]));
        }
        match &self.content {
            Content::Trailer => out.extend(TRAILER.to_be_bytes()),
            Content::Rows(fields) if options.format == Format::Binary => {
                out.extend((fields.len() as i16).to_be_bytes());
                for (nulls, write) in fields {
                    match nulls {
                        Some(nulls) if nulls.is_null(row) => out.extend((-1i32).to_be_bytes()),
                        _ => with_length(out, |out| write(row, out)),
                    }
                }
            }
            Content::Header(columns) => self.line(columns.len(), out, |column, out| {
                let start = out.len();
                out.extend_from_slice(columns[column].name.as_bytes());
                self.protect(out, start, false);
            }),
            Content::Rows(fields) => {
                self.line(fields.len(), out, |column, out| match &fields[column] {
                    (Some(nulls), _) if nulls.is_null(row) => out.extend(options.null.as_bytes()),
                    (_, write) => {
                        let start = out.len();
                        write(row, out);
                        self.protect(out, start, options.force_quote[column]);
                    }
                })
            }
        }
        options.charset.encode(out, start)
    }

    #[inline]
    fn line(&self, columns: usize, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
        for column in 0..columns {
            if column > 0 {
                out.push(self.options.delimiter);
            }
            write(column, out);
        }
        out.push(b'\n');
    }

    /// Escapes or quotes the value that `out` has from `start` on, if it needs that.
    #[inline]
    fn protect(&self, out: &mut Vec<u8>, start: usize, is_forced: bool) {
        let (options, value) = (self.options, &out[start..]);
        let is_special =
            value.iter().fold(is_forced, |any, &byte| any | self.special[byte as usize]);
        if options.format != Format::Csv {
            if is_special {
                self.escape(out, start);
            }
        } else if is_special
            || value == options.null.as_bytes()
            // Alone on its line, it would end the data.
            || value == b"\\." && options.force_quote.len() == 1
        {
            self.quote(out, start);
        }
    }

    fn escape(&self, out: &mut Vec<u8>, start: usize) {
        for byte in out.split_off(start) {
            if self.special[byte as usize] {
                let letter = CONTROLS.iter().find(|own| own.0 == byte).map_or(byte, |own| own.1);
                out.extend([b'\\', letter]);
            } else {
                out.push(byte);
            }
        }
    }

    fn quote(&self, out: &mut Vec<u8>, start: usize) {
        let Options { quote, escape, .. } = *self.options;
        if let Some(first) = memchr::memchr2(quote, escape, &out[start..]) {
            for byte in out.split_off(start + first) {
                out.extend((byte == quote || byte == escape).then_some(escape));
                out.push(byte);
            }
        }
        out.insert(start, quote);
        out.push(quote);
    }
}
