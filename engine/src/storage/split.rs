//! Reads part of an external file as the columns of its table.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::buffer::Buffer;
use arrow::compute::filter;
use datafusion::common::ScalarValue;
use firesteel_catalog::store::Reader;
use firesteel_catalog::{Base, Column, Error, Result, bail};
use itertools::Itertools;

use super::columns::Origin;
use super::table::File;
use super::triage::{find_bad_rows, is_bad_data, judge};
use super::{
    Batches, Cacheable, Layout, Piece, Request, RowGroup, Split, fingerprint, parquet, text,
};
use crate::error::FromDataFusion;
use crate::exec::in_batches;
use crate::postgres::coercion::is_number;
use crate::postgres::input::parse_one;

/// Some of a file's own columns, before they have the table's types.
pub struct Raw {
    pub values: Vec<ArrayRef>,
    pub rows: usize,
    pub lines: Lines,
}

/// Where the rows are in their file, for messages.
pub enum Lines {
    Text {
        block: Buffer,
        first: u64,
        spans: Vec<Range<usize>>,
    },
    /// The number of the first.
    Rows(u64),
}

pub type RawBatches = Box<dyn Iterator<Item = Result<Raw>> + Send>;
pub type Conversion = Box<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send>;

impl Raw {
    fn line_numbers(&self) -> Vec<u64> {
        match &self.lines {
            Lines::Text { block, first, spans } => text::line_numbers(block, *first, spans),
            Lines::Rows(first) => (*first..).take(self.rows).collect(),
        }
    }

    fn text(&self, row: usize) -> Option<&[u8]> {
        if let Lines::Text { block, spans, .. } = &self.lines {
            Some(&block[spans[row].clone()])
        } else {
            None
        }
    }
}

/// One piece of a file, or all of one that can only be read from its start.
#[derive(Clone)]
pub(super) struct FileSplit {
    pub file: Arc<File>,
    pub pieces: Range<usize>,
}

impl FileSplit {
    fn pieces(&self) -> &[Piece] {
        &self.file.survey.pieces[self.pieces.clone()]
    }

    fn open(&self) -> Result<Reader> {
        let copy = if let Layout::Text(text) = &self.file.survey.layout {
            text.local_copy()
        } else {
            None
        };
        self.file.stores.open(copy.as_ref().unwrap_or(&self.file.listed.version))
    }

    fn named(&self, error: Error) -> Error {
        self.file.listed.version.location.error(error)
    }

    /// The requested columns that are in the file, each with its position there.
    fn own_columns(&self, request: &Request) -> Vec<(usize, Column)> {
        let own = |(position, column): &(usize, Column)| match self.file.origins[*position] {
            Origin::Column(own) => Some((own, column.clone())),
            _ => None,
        };
        request.columns.iter().filter_map(own).collect()
    }

    fn is_ruled_out(&self, request: &Request) -> bool {
        let (Layout::Parquet(footer), Some(pruning)) = (&self.file.survey.layout, &request.pruning)
        else {
            return false;
        };
        !footer.may_match(self.pieces.start, pruning, &self.own_columns(request))
    }

    fn raw(&self, request: &Request, wanted: &[(usize, Column)]) -> Result<RawBatches> {
        let has_places =
            request.columns.iter().any(|own| matches!(self.file.origins[own.0], Origin::Place(_)));
        match &self.file.survey.layout {
            // The survey has counted them.
            Layout::Text(_) if wanted.is_empty() && !has_places => {
                let counted = |own: &Piece| {
                    Ok(Raw { values: Vec::new(), rows: own.rows as usize, lines: Lines::Rows(0) })
                };
                Ok(Box::new(self.pieces().iter().map(counted).collect_vec().into_iter()))
            }
            Layout::Text(layout) => {
                layout.clone().read(self.open()?, self.pieces().to_vec(), wanted)
            }
            Layout::Parquet(footer) => parquet::read(
                self.open()?,
                footer,
                (self.pieces.start, self.pieces()[0].line),
                wanted,
            ),
        }
    }
}

/// Gives a file's values the table's types, and adds the columns that are not in it.
struct Assembler {
    file: Arc<File>,
    request: Request,
    conversions: Vec<(Conversion, Column)>,
}

impl Assembler {
    fn convert(&self, values: impl Iterator<Item = ArrayRef>) -> Result<Vec<ArrayRef>> {
        let convert = |(values, (conversion, column)): (ArrayRef, &(Conversion, Column))| {
            let converted = conversion(&values)
                .map_err(|error| error.about(format_args!("column \"{}\"", column.name)))?;
            required(converted, column)
        };
        values.zip(&self.conversions).map(convert).collect()
    }

    /// Which rows can be converted. Unless a load sets bad ones aside, the first is an error.
    fn good_rows(&self, raw: &Raw) -> Result<BooleanArray> {
        let (mut is_good, lines) = (vec![true; raw.rows], raw.line_numbers());
        let test = |rows: Range<usize>| {
            self.convert(raw.values.iter().map(|own| own.slice(rows.start, rows.len()))).map(drop)
        };
        find_bad_rows(0..raw.rows, &test, &mut |row, error| {
            is_good[row] = false;
            judge(
                self.file.triage.as_deref(),
                &self.file.listed.version.location,
                lines[row],
                raw.text(row),
                error,
            )
        })?;
        Ok(is_good.into())
    }

    fn assemble(&self, raw: Raw) -> Result<RecordBatch> {
        let (found, kept) = match self.convert(raw.values.iter().cloned()) {
            Err(error) if is_bad_data(&error) => {
                let kept = self.good_rows(&raw)?;
                let values: Vec<_> =
                    raw.values.iter().map(|own| filter(own, &kept)).try_collect()?;
                (self.convert(values.into_iter())?, Some(kept))
            }
            found => (found?, None),
        };
        let (mut found, rows) =
            (found.into_iter(), kept.as_ref().map_or(raw.rows, BooleanArray::true_count));
        let column = |(position, column): &(usize, Column)| match &self.file.origins[*position] {
            Origin::Column(_) => {
                found.next().ok_or_else(|| Error::internal("a column was not read"))
            }
            Origin::Absent => required(new_null_array(&column.ty.arrow(), rows), column),
            Origin::Constant(text) => {
                let value = parse_one(text, column.ty, &self.request.context)?;
                ScalarValue::try_from_array(&value, 0)
                    .and_then(|own| own.to_array_of_size(rows))
                    .sql()
            }
            Origin::Place(file) => {
                let all = Int64Array::from_iter_values(
                    raw.line_numbers().into_iter().map(|line| file + line as i64),
                );
                Ok(kept
                    .as_ref()
                    .map_or_else(|| Ok(Arc::new(all.clone()) as _), |kept| filter(&all, kept))?)
            }
        };
        self.request.batch(self.request.columns.iter().map(column).try_collect()?, rows)
    }
}

fn required(values: ArrayRef, column: &Column) -> Result<ArrayRef> {
    if !column.nullable && values.null_count() > 0 {
        bail!(NOT_NULL_VIOLATION, "its column \"{}\" has a NULL", column.name);
    }
    Ok(values)
}

impl Split for FileSplit {
    fn rows(&self) -> u64 {
        self.pieces().iter().map(|piece| piece.rows).fold(0, u64::saturating_add)
    }

    fn identity(&self) -> u64 {
        fingerprint((self.file.identity, &self.pieces))
    }

    fn expect(&self, request: &Request) {
        if self.file.listed.version.location.is_remote()
            && !self.is_ruled_out(request)
            && let Ok(file) = self.open()
        {
            let wanted = self.own_columns(request);
            match &self.file.survey.layout {
                Layout::Parquet(footer) => parquet::expect(
                    &file,
                    &footer.metadata,
                    self.pieces.start,
                    &wanted.iter().map(|own| own.0).collect_vec(),
                ),
                Layout::Text(_) => file.expect(
                    self.pieces()
                        .first()
                        .filter(|_| !wanted.is_empty())
                        .map(|own| own.offset..own.offset + own.bytes),
                ),
            }
        }
    }

    fn cacheable(&self, request: &Request) -> Result<Option<Cacheable>> {
        let origin = |position: &usize| &self.file.origins[*position];
        let is_text = matches!(self.file.survey.layout, Layout::Text(_));
        // A conversion may depend on the connection's time zone or other settings.
        let is_fixed = |(position, column): &(usize, Column)| match origin(position) {
            Origin::Column(own) => {
                let found = self.file.survey.columns[*own].ty;
                let is_same = found == column.ty || found.is(Base::Unknown);
                is_number(column.ty)
                    || if is_text {
                        is_same && !found.is(Base::TimestampTz) || column.ty.is_string()
                    } else {
                        is_same
                    }
            }
            _ => !column.ty.is(Base::TimestampTz),
        };
        let key = |(position, column): &(usize, Column)| {
            fingerprint((origin(position), column.ty, column.nullable))
        };
        Ok((self.file.triage.is_none() && request.columns.iter().all(is_fixed)).then(|| {
            Cacheable {
                identity: fingerprint((self.file.reading, &self.pieces)),
                columns: request.columns.iter().map(key).collect(),
                is_ruled_out: self.is_ruled_out(request),
                whole: Arc::new(self.clone()),
                live: None,
            }
        }))
    }

    fn row_group(&self, request: &Request) -> Result<Option<RowGroup>> {
        let File { listed, survey, origins, .. } = self.file.as_ref();
        let Layout::Parquet(footer) = &survey.layout else { return Ok(None) };
        let unconverted = |(position, wanted): &(usize, Column)| {
            let Origin::Column(own) = origins[*position] else { return None };
            let stored = &survey.columns[own];
            (stored.ty == wanted.ty && (wanted.nullable || !stored.nullable))
                .then_some((own, wanted.ty))
        };
        let (file, columns) = (
            self.open().map_err(|error| self.named(error))?,
            request.columns.iter().map(unconverted),
        );
        RowGroup::open(file, &listed.version.location, &footer.metadata, self.pieces.start, columns)
            .map(Some)
    }

    fn read(&self, request: &Request, skipped: &dyn Fn(usize)) -> Result<Batches> {
        if self.is_ruled_out(request) {
            skipped(1);
            return Ok(Box::new(std::iter::empty()));
        }
        let (wanted, context) = (self.own_columns(request), &request.context);
        let raw = self.raw(request, &wanted).map_err(|error| self.named(error))?;
        let conversion = |(own, column): (usize, Column)| match &self.file.survey.layout {
            Layout::Parquet(_) => (
                parquet::conversion(self.file.survey.columns[own].ty, column.ty, context.clone()),
                column,
            ),
            Layout::Text(_) => (text::Layout::conversion(&column, context.clone()), column),
        };
        let conversions = wanted.into_iter().map(conversion).collect();
        let (assembler, split) = (
            Assembler { file: self.file.clone(), request: request.clone(), conversions },
            self.clone(),
        );
        let whole = raw.map(move |own| {
            own.and_then(|own| assembler.assemble(own)).map_err(|error| split.named(error))
        });
        Ok(Box::new(whole.map_ok(in_batches).flatten_ok()))
    }
}
