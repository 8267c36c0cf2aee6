//! CSV and JSON files.
//!
//! A survey reads the whole text once, in blocks of whole rows that threads share. Each block
//! becomes a piece, which a scan can then read alone.
//!
//! | Module | Duty |
//! |---|---|
//! | `decoding`, `spool`, `blocks` | From a file's bytes to UTF-8, a local copy of that, and blocks |
//! | `csv`, `dialect`, `rows` | CSV: its survey and its values, its layout, and its grammar |
//! | `json`, `objects` | JSON: the same, and its grammar |
//! | `guess`, `values` | The type of a column, and its values in that type |

mod blocks;
pub mod csv;
mod decoding;
mod dialect;
mod guess;
pub mod json;
mod objects;
mod rows;
mod spool;
mod values;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use blocks::{Block, Blocks};
pub use decoding::Decoding;
use firesteel_catalog::store::{FileVersion, Reader, Stores};
use firesteel_catalog::{Column, Error, Location, Result, Type, error};
pub use guess::Guess;
use guess::{Reading, Spelling};
use itertools::Itertools;
pub use spool::MAX_SPOOLED_BYTES;
use spool::{Spool, Spooling, spooled};
use values::Values;

use super::parallel::share_out;
use super::split::{Conversion, Lines, Raw, RawBatches};
use super::triage::{Triage, judge};
use super::{Options, Piece, Survey, column_names};
use crate::postgres::context::Context;
use crate::postgres::input::parse_bool;

/// As for a table in PostgreSQL.
const MAX_COLUMNS: usize = 1600;

/// A smaller file is decoded again sooner than a copy is made.
const MIN_SPOOLED_BYTES: u64 = 256 << 10;

pub struct Layout {
    decoding: Decoding,
    spool: Option<Spool>,
    /// For a column that can be read in two ways, the options that would choose one.
    spellings: Vec<Result<Spelling, &'static str>>,
    /// Where the rows that were set aside start, ascending.
    skipped: Vec<u64>,
    format: Format,
}

enum Format {
    Csv(csv::Layout),
    Json(json::Layout),
}

/// What a survey is given.
pub struct Task<'a> {
    pub file: Reader,
    pub stores: &'a Stores,
    pub spool: Spooling,
    pub location: &'a Location,
    pub options: &'a Options,
    pub threads: usize,
    pub triage: Option<&'a Triage>,
    /// Whether the columns' types are decided already, so that only spellings are wanted.
    pub knows_types: bool,
}

/// What a survey finds in one block.
#[derive(Default)]
struct Surveyed {
    piece: Piece,
    skipped: Vec<u64>,
}

impl Task<'_> {
    fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    fn open(&self) -> Result<(Decoding, Blocks)> {
        let decoding = Decoding::detect(&self.file, self.option("encoding"))?;
        let mut text = decoding.text(self.file.clone())?;
        if decoding.start().is_none() && self.file.bytes() >= MIN_SPOOLED_BYTES {
            text = spooled(text, self.stores, &self.spool);
        }
        Ok((decoding, Blocks::new(text)))
    }

    /// A bad value is then no reason to doubt how the others are spelled.
    fn new_guess(&self) -> Guess {
        match self.knows_types && self.triage.is_some_and(Triage::keeps_rejects) {
            true => Guess::forgiving(),
            false => Guess::default(),
        }
    }

    /// The order of day and month, if an option gives it.
    fn date_spelling(&self) -> Result<Option<Spelling>> {
        let spelling = |format: &str| match format.trim_start_matches('%').as_bytes().first() {
            Some(b'd' | b'D') => Ok(Spelling::DayFirst),
            Some(b'm' | b'M') => Ok(Spelling::MonthFirst),
            _ => Err(invalid_option("date_format", "'DMY' or 'MDY'")),
        };
        self.option("date_format").map(spelling).transpose()
    }

    /// Fails, unless bad rows are to be kept apart.
    fn set_aside(
        &self,
        found: &mut Surveyed,
        block: &Block,
        row: Range<usize>,
        error: Error,
    ) -> Result<()> {
        found.skipped.push(block.offset + row.start as u64);
        judge(
            self.triage,
            self.location,
            block.line_at(row.start),
            Some(&block.text.as_bytes()[row]),
            error,
        )
    }

    /// Has threads share `first` and the rest of `blocks`, which `whole` finds the ends of.
    fn share_out<S: Send>(
        &self,
        (first, mut blocks): (Option<Block>, Blocks),
        whole: impl Fn(&[u8]) -> Option<usize> + Sync,
        new_state: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, &Block, &mut Surveyed) -> Result<()> + Sync,
    ) -> Result<(Vec<S>, Vec<Surveyed>)> {
        let threads = if blocks.is_done() { 1 } else { self.threads };
        let all =
            first.map(Ok).into_iter().chain(std::iter::from_fn(|| blocks.next(&whole).transpose()));
        share_out(all, threads, new_state, |state, block: Block| {
            let (offset, line, bytes) = (block.offset, block.line, block.text.len() as u64);
            let mut found =
                Surveyed { piece: Piece { offset, line, bytes, rows: 0 }, skipped: Vec::new() };
            work(state, &block, &mut found).map(|()| found)
        })
    }

    /// `readings` has one for each of `names`.
    fn conclude(
        &self,
        (decoding, format): (Decoding, Format),
        (names, readings): (&[String], Vec<Result<Reading, &'static str>>),
        found: Vec<Surveyed>,
        mut notices: Vec<String>,
    ) -> Result<Survey> {
        let is_all_text = self.option("all_text").map_or(Ok(false), parse_bool)?
            || !self.option("inferschema").map_or(Ok(true), parse_bool)?;
        let (mut columns, mut spellings) = (Vec::new(), Vec::new());
        for (name, reading) in column_names(names).into_iter().zip(readings) {
            if let Err(options) = reading {
                notices.push(format!(
                    "column \"{name}\" {}; until then it is text",
                    two_readings(options)
                ));
            }
            columns.push(Column::new(
                name,
                reading.ok().filter(|_| !is_all_text).map_or(Type::TEXT, |own| own.ty),
            ));
            spellings.push(reading.map(|own| own.spelling));
        }
        let pieces = found.iter().map(|own| own.piece).filter(|own| own.rows > 0).collect();
        let skipped = found.into_iter().flat_map(|own| own.skipped).collect();
        let spool = self.spool.lock().take();
        let layout =
            super::Layout::Text(Arc::new(Layout { decoding, spool, spellings, skipped, format }));
        Ok(Survey { columns, pieces, notices, layout })
    }
}

fn invalid_option(name: &str, expected: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "the option {name} must be {expected}")
}

fn two_readings(options: &str) -> String {
    format!("can be read in two ways: choose with {options}")
}

fn changed() -> Error {
    error!(SERIALIZATION_FAILURE, "it changed while it was being read")
}

impl Layout {
    /// Whether a piece can be read without those before it.
    pub fn is_seekable(&self) -> bool {
        self.spool.is_some() || self.decoding.start().is_some()
    }

    pub fn spooled_bytes(&self) -> u64 {
        self.spool.as_ref().map_or(0, |own| own.bytes)
    }

    /// What to read in place of the file, if anything.
    pub fn local_copy(&self) -> Option<FileVersion> {
        self.spool
            .as_ref()
            .map(|own| FileVersion::unchanging(Location::Disk(own.path.to_path_buf()), own.bytes))
    }

    /// Whether the names of its columns are its own, and not made up.
    pub fn has_names(&self) -> bool {
        !matches!(&self.format, Format::Csv(layout) if !layout.has_header)
    }

    /// How to read the file's column `own` as `wanted`.
    fn reading(&self, own: usize, wanted: &Column) -> Result<Reading> {
        match self.spellings[own] {
            Err(options) if values::is_spelled(wanted.ty) => {
                Err(error!(BAD_FILE_FORMAT, "column \"{}\" {}", wanted.name, two_readings(options)))
            }
            known => Ok(Reading { ty: wanted.ty, spelling: known.unwrap_or_default() }),
        }
    }

    pub fn conversion(wanted: &Column, context: Arc<Context>) -> Conversion {
        let ty = wanted.ty;
        Box::new(move |texts| values::convert(texts, ty, &context))
    }

    /// A batch of texts for each of `pieces`. `wanted` has each column's position in the file.
    pub fn read(
        self: Arc<Self>,
        file: Reader,
        pieces: Vec<Piece>,
        wanted: &[(usize, Column)],
    ) -> Result<RawBatches> {
        let reading =
            |(own, column): &(usize, Column)| Ok::<_, Error>((*own, self.reading(*own, column)?));
        let wanted: Vec<_> = wanted.iter().map(reading).try_collect()?;
        let mut stream =
            (!self.is_seekable()).then(|| self.decoding.text(file.clone())).transpose()?;
        let mut passed = 0;
        let read = move |piece: Piece| {
            let mut bytes = match &mut stream {
                Some(text) => {
                    let mut bytes = vec![0; piece.bytes as usize];
                    std::io::copy(&mut text.take(piece.offset - passed), &mut std::io::sink())?;
                    passed = piece.offset + piece.bytes;
                    text.read_exact(&mut bytes).map(|()| bytes)?
                }
                None => file.read(
                    self.decoding.start().unwrap_or(0) + piece.offset,
                    piece.bytes as usize,
                )?,
            };
            let skipped = &self.skipped[self.skipped.partition_point(|&own| own < piece.offset)..];
            if !skipped.is_empty() {
                bytes = blocks::mended(bytes).0.into_bytes();
            }
            let block = Buffer::from_vec(bytes);
            let mut values = Values::new(&block, &wanted, piece, skipped);
            match &self.format {
                Format::Csv(layout) => layout.read(&mut values)?,
                Format::Json(layout) => layout.read(&mut values)?,
            }
            let (values, spans) = values.finish()?;
            Ok(Raw {
                values,
                rows: spans.len(),
                lines: Lines::Text { block, first: piece.line, spans },
            })
        };
        Ok(Box::new(pieces.into_iter().map(read)))
    }
}

/// The line on which each of `rows` of a block starts.
pub fn line_numbers(block: &[u8], first: u64, rows: &[Range<usize>]) -> Vec<u64> {
    let counter = blocks::LineCounter::new(block, first);
    rows.iter().map(|row| counter.line_at(block, row.start)).collect()
}
