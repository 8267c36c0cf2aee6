//! Turns a block into typed columns, or finds its first bad line.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::Buffer;
use firesteel_catalog::{Column, Error, Result, bail};

use super::blocks::{Block, Row};
use super::charset::Charset;
use super::fields::{Fault, split_binary, split_text};
use super::options::{Format, Header, Options};
use crate::postgres::context::Context;
use crate::postgres::{binary, input};

pub struct Converter {
    pub table: String,
    /// Those that the input has, in its order.
    pub columns: Vec<Column>,
    pub options: Options,
    pub context: Arc<Context>,
}

/// A block's rows up to its first bad one. They are still to be tested against the table's
/// constraints, since a failure there would come first.
pub struct Converted {
    pub values: Vec<ArrayRef>,
    pub lines: Vec<i64>,
    pub failure: Option<Error>,
}

impl Converter {
    pub fn convert(&self, mut block: Block) -> Result<Converted> {
        self.recode(&mut block);
        let bytes = Buffer::from_vec(block.bytes);
        let (header, rows) = block.rows.split_at(block.starts_with_header.into());
        if let [row] = header {
            self.check_header(&bytes, header).map_err(|error| self.in_row(error, &bytes, row))?;
        }
        let (cells, fault) = match self.options.format {
            Format::Binary => (split_binary(&bytes, rows, self.columns.len()), None),
            _ => split_text(&bytes, rows, &self.columns, &self.options, false),
        };
        let mut failure = block.failure.map(|(error, line)| self.on_line(error, line, ""));
        // The rows before `good` are whole, and the next has `after` values to read.
        let (mut good, mut after) = (rows.len(), 0);
        if let Some(Fault { row, after: read, error }) = fault {
            (good, after, failure) = (row, read, Some(self.in_row(error, &bytes, &rows[row])));
        }
        let mut values = Vec::with_capacity(cells.len());
        for (position, (cells, column)) in cells.iter().zip(&self.columns).enumerate() {
            let mut count = good + usize::from(position < after);
            values.push(loop {
                match self.read(&cells.slice(0, count), column) {
                    Ok(values) => break values,
                    Err(error) if count == 0 => return Err(error),
                    Err(error) => {
                        let (row, error) = self.first_bad(&cells.slice(0, count), column, error);
                        let text = cells.as_string_view_opt().map(|texts| texts.value(row));
                        let place = format!(
                            ", column {}{}",
                            column.name,
                            text.map_or_else(String::new, shown)
                        );
                        failure = Some(self.on_line(error, rows[row].line, &place));
                        (good, after, count) = (row, 0, row);
                    }
                }
            });
        }
        Ok(Converted {
            values: values.iter().map(|own| detached(own.slice(0, good))).collect(),
            lines: rows[..good].iter().map(|row| row.line).collect(),
            failure,
        })
    }

    fn recode(&self, block: &mut Block) {
        if self.options.charset == Charset::Utf8 || block.bytes.is_ascii() {
            return;
        }
        let mut text = String::with_capacity(block.bytes.len());
        for Row { bytes, .. } in &mut block.rows {
            let start = text.len();
            text.push_str(&self.options.charset.decode(&block.bytes[bytes.clone()]));
            *bytes = start..text.len();
            text.push('\n');
        }
        block.bytes = text.into_bytes();
    }

    fn check_header(&self, bytes: &Buffer, header: &[Row]) -> Result<()> {
        if self.options.header != Header::Matching {
            return header
                .iter()
                .try_for_each(|row| input::utf8(&bytes[row.bytes.clone()]).map(drop));
        }
        let (names, fault) = split_text(bytes, header, &self.columns, &self.options, true);
        if let Some(Fault { error, .. }) = fault {
            return Err(error.about("header line"));
        }
        for (position, (name, column)) in (1..).zip(names.iter().zip(&self.columns)) {
            let name = name.as_string_view().iter().next().flatten();
            if name != Some(&column.name) {
                let got = name.map_or("null value".to_owned(), |name| format!("\"{name}\""));
                bail!(
                    BAD_FILE_FORMAT,
                    "column name mismatch in header line field {position}: got {got}, expected \"{}\"",
                    column.name
                );
            }
        }
        Ok(())
    }

    fn read(&self, cells: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        match self.options.format {
            Format::Binary => binary::decode(cells, column.ty, &self.context),
            _ => input::parse(cells, column.ty, &self.context),
        }
    }

    /// The first of `cells` that cannot be read, given that together they fail with `error`.
    fn first_bad(&self, cells: &ArrayRef, column: &Column, error: Error) -> (usize, Error) {
        let (mut start, mut end) = (0, cells.len());
        while end - start > 1 {
            let middle = start.midpoint(end);
            match self.read(&cells.slice(start, middle - start), column) {
                Ok(_) => start = middle,
                Err(_) => end = middle,
            }
        }
        (start, self.read(&cells.slice(start, 1), column).err().unwrap_or(error))
    }

    fn in_row(&self, error: Error, block: &[u8], row: &Row) -> Error {
        let text = input::utf8(&block[row.bytes.clone()]).ok();
        self.on_line(error, row.line, &text.map_or_else(String::new, shown))
    }

    fn on_line(&self, error: Error, line: i64, place: &str) -> Error {
        error.with_context(format!("COPY {}, line {line}{place}", self.table))
    }
}

fn shown(text: &str) -> String {
    const MAX_BYTES: usize = 100;
    let more = if text.len() > MAX_BYTES { "..." } else { "" };
    format!(": \"{}{more}\"", &text[..text.floor_char_boundary(MAX_BYTES)])
}

/// Rows may be kept for long, and must not keep their whole block with them.
pub fn detached(values: ArrayRef) -> ArrayRef {
    match values.as_string_view_opt() {
        Some(texts) => Arc::new(texts.gc()),
        None => values,
    }
}
