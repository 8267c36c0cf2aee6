//! JSON files: one object on each line, or any run of objects or arrays of objects.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use firesteel_catalog::{Base, Column, Error, Result, Type, bail, error};
use itertools::Itertools;
use serde_json::value::RawValue;

use super::cells::{CellBuilder, Guess, Reading, Spelling};
use super::csv::MAX_COLUMNS;
use super::table::column_names;
use super::{Piece, RawBatches, Survey, add_row};
use crate::exec::BATCH_ROWS;
use crate::postgres::context::Context;
use crate::postgres::input::utf8;
use crate::postgres::json::{self, Kind};

pub struct Layout {
    /// The key of each column, as the file spells it.
    keys: Vec<String>,
    is_line_based: bool,
}

/// An object's text, and where it lies if it has a line of its own.
struct Record {
    text: String,
    line: usize,
    start: u64,
    end: u64,
}

type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

fn lines(path: &Path, offset: u64) -> Result<Records> {
    let mut file = File::open(path)?;
    let mut end = file.seek(SeekFrom::Start(offset))?;
    let record = move |(bytes, line): (std::io::Result<Vec<u8>>, usize)| {
        let (bytes, start) = (bytes?, end);
        end += bytes.len() as u64 + 1;
        let text = utf8(&bytes).map_err(|error| error.about(format_args!("line {line}")))?;
        Ok(Record { text: text.trim_start_matches('\u{feff}').to_owned(), line, start, end })
    };
    Ok(Box::new(
        BufReader::new(file)
            .split(b'\n')
            .zip(1..)
            .map(record)
            .filter_ok(|record| !record.text.trim_ascii().is_empty()),
    ))
}

fn document(path: &Path) -> Result<Records> {
    let bytes = std::fs::read(path)?;
    let text = utf8(&bytes)?.trim_start_matches('\u{feff}');
    let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value =
            value.map_err(|cause| error!(BAD_FILE_FORMAT, "it is not valid JSON: {cause}"))?.get();
        for object in
            if Kind::of(value) == Kind::Array { json::elements(value)? } else { vec![value] }
        {
            let start = object.as_ptr().addr() - text.as_ptr().addr();
            line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
            records.push(Ok(Record {
                text: object.to_owned(),
                line,
                start: 0,
                end: (start + object.len()) as u64,
            }));
        }
    }
    Ok(Box::new(records.into_iter()))
}

fn members(record: &Record) -> Result<Vec<json::Member<'_>>> {
    let found = match Kind::of(&record.text) {
        Kind::Object => json::members(&record.text),
        _ => Err(error!(BAD_FILE_FORMAT, "expected a JSON object")),
    };
    found.map_err(|error: Error| error.about(format_args!("line {}", record.line)))
}

#[derive(Default)]
struct Key {
    guess: Guess,
    is_nested: bool,
    has_strings: bool,
}

pub fn survey(path: &Path) -> Result<Survey> {
    let first = lines(path, 0)?.next().transpose()?;
    let is_line_based = first.is_none_or(|first| members(&first).is_ok());
    let (mut keys, mut positions, mut pieces) =
        (Vec::<(String, Key)>::new(), HashMap::new(), Vec::new());
    for record in if is_line_based { lines(path, 0)? } else { document(path)? } {
        let record = record?;
        for (name, value) in members(&record)? {
            let position = positions.get(name.as_ref()).copied().unwrap_or(keys.len());
            if position == MAX_COLUMNS {
                bail!(TOO_MANY_COLUMNS, "its objects have more than {MAX_COLUMNS} different keys");
            }
            if position == keys.len() {
                positions.insert(name.to_string(), position);
                keys.push((name.into_owned(), Key::default()));
            }
            let key = &mut keys[position].1;
            match Kind::of(value) {
                Kind::Null => {}
                Kind::Array | Kind::Object => key.is_nested = true,
                Kind::String => {
                    key.has_strings = true;
                    key.guess.rule_out_numbers();
                    key.guess.observe(value.trim_matches('"'));
                }
                // Unlike a CSV cell, `1e5` is surely a number here.
                Kind::Number if !value.contains(['.', '+', '-']) => {
                    key.guess.observe(&value.replace(['e', 'E'], "e+"))
                }
                Kind::Number | Kind::Boolean => key.guess.observe(value),
            }
        }
        add_row(&mut pieces, record.start, record.end);
    }
    if !is_line_based && let Some(&last) = pieces.last() {
        pieces = vec![Piece { rows: pieces.iter().map(|piece| piece.rows).sum(), ..last }];
    }
    let ty = |key: &Key| match key.guess.plain_type() {
        _ if key.is_nested => Type::JSONB,
        ty if ty.is(Base::Unknown) && key.has_strings => Type::TEXT,
        ty => ty,
    };
    let (keys, found): (Vec<String>, Vec<Key>) = keys.into_iter().unzip();
    let columns = column_names(&keys)
        .into_iter()
        .zip(&found)
        .map(|(name, key)| Column::new(name, ty(key)))
        .collect();
    Ok(Survey {
        columns,
        pieces,
        notices: Vec::new(),
        layout: super::Layout::Json(Layout { keys, is_line_based }),
    })
}

pub fn read(
    path: &Path,
    layout: &Layout,
    offset: u64,
    rows: u64,
    wanted: Vec<(usize, Column)>,
    context: Arc<Context>,
) -> Result<RawBatches> {
    let mut records = if layout.is_line_based { lines(path, offset)? } else { document(path)? }
        .take(rows as usize);
    let positions: HashMap<String, usize> = wanted
        .iter()
        .enumerate()
        .map(|(position, (own, _))| (layout.keys[*own].clone(), position))
        .collect();
    let mut builders = wanted
        .iter()
        .map(|(_, column)| CellBuilder::new(Reading { ty: column.ty, spelling: Spelling::Plain }))
        .collect_vec();
    let mut next_batch = move || {
        let mut count = 0;
        for record in records.by_ref().take(BATCH_ROWS) {
            let (record, mut values) = (record?, vec![None; wanted.len()]);
            for (name, value) in members(&record)? {
                if let Some(&position) = positions.get(name.as_ref()) {
                    values[position] = Some(value).filter(|value| Kind::of(value) != Kind::Null);
                }
            }
            for ((builder, value), (_, column)) in builders.iter_mut().zip(values).zip(&wanted) {
                let keeps_json = matches!(column.ty.base, Base::Json | Base::Jsonb);
                let text = value.map(|value| {
                    if keeps_json { Ok(Some(value.into())) } else { json::to_text(value) }
                });
                builder.push(text.transpose()?.flatten().as_deref())?;
            }
            count += 1;
        }
        let columns = builders.iter_mut().map(|builder| builder.finish(&context)).try_collect()?;
        Ok((count > 0).then_some((columns, count)))
    };
    Ok(Box::new(std::iter::from_fn(move || next_batch().transpose())))
}
