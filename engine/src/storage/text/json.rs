//! JSON files: one object on each line, or any run of objects or arrays of objects.

use std::borrow::Cow;
use std::collections::HashMap;

use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;

use super::blocks::Block;
use super::guess::{Guess, Reading, Spelling};
use super::objects::{Objects, UNCLOSED, whole_objects};
use super::values::Values;
use super::{Format, MAX_COLUMNS, Surveyed, Task, changed};
use crate::postgres::json::{self, Kind};
use crate::storage::Survey;

pub const OPTIONS: &str = "encoding date_format all_text inferschema multiline";

pub struct Layout {
    /// One for each column.
    keys: Keys,
    is_line_based: bool,
}

#[derive(Clone, Default)]
struct Keys {
    names: Vec<String>,
    positions: HashMap<String, usize, foldhash::fast::RandomState>,
}

/// Most objects have their keys in the order of the one before.
#[derive(Default)]
struct Order<'a>(Vec<(&'a str, usize)>);

impl<'a> Order<'a> {
    /// The position of an object's key number `ordinal`, which `find` gives by its name.
    #[inline]
    fn position(
        &mut self,
        ordinal: usize,
        key: &'a str,
        find: impl FnOnce(&str) -> Result<usize>,
    ) -> Result<usize> {
        if let Some(&(_, position)) = self.0.get(ordinal).filter(|own| own.0 == key) {
            return Ok(position);
        }
        let position = match key.contains('\\') {
            true => find(&json::to_text(&format!("\"{key}\""))?.unwrap_or_default())?,
            false => find(key)?,
        };
        self.0.resize(self.0.len().max(ordinal + 1), (key, position));
        self.0[ordinal] = (key, position);
        Ok(position)
    }
}

impl Keys {
    fn position_or_add(&mut self, name: &str) -> Result<usize> {
        if let Some(&known) = self.positions.get(name) {
            return Ok(known);
        }
        if self.names.len() == MAX_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "its objects have more than {MAX_COLUMNS} different keys");
        }
        self.positions.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        Ok(self.names.len() - 1)
    }
}

/// What the values of one key are like.
#[derive(Clone)]
struct Tally {
    guess: Guess,
    is_nested: bool,
    has_strings: bool,
    /// The offset of the first object that has it, and its place there.
    first: (u64, usize),
}

impl Tally {
    #[inline]
    fn observe(&mut self, value: &str) {
        match Kind::of(value) {
            Kind::Null => {}
            Kind::Array | Kind::Object => self.is_nested = true,
            Kind::String if self.guess.is_text() => {}
            Kind::String => {
                if !std::mem::replace(&mut self.has_strings, true) {
                    self.guess.rule_out_numbers();
                }
                let text = json::to_text(value).ok().flatten();
                self.guess.observe(text.as_deref().unwrap_or(value));
            }
            // Unlike a CSV cell, `1e5` is surely a number here.
            Kind::Number
                if value.bytes().any(|byte| byte | 0x20 == b'e')
                    && !value[1..].contains(['.', '+', '-']) =>
            {
                self.guess.observe(&value.replace(['e', 'E'], "e+"));
            }
            Kind::Number | Kind::Boolean => self.guess.observe(value),
        }
    }

    fn reading(&self, dates: Option<Spelling>) -> Result<Reading, &'static str> {
        let plain = |ty| Ok(Reading { ty, spelling: Spelling::Plain });
        match self.guess.reading(None, dates) {
            _ if self.is_nested => plain(Type::JSONB),
            Ok(found) if found.ty.is(Base::Unknown) && self.has_strings => plain(Type::TEXT),
            found => found,
        }
    }
}

/// What one thread has seen.
#[derive(Default)]
struct Seen {
    keys: Keys,
    tallies: Vec<Tally>,
    open_arrays: i64,
}

/// Strings are checked when they are read. Python writes the last three words for floats.
#[inline]
fn check(value: &str) -> Result<()> {
    let is_plain_number = || {
        let digits = value.strip_prefix('-').unwrap_or(value).as_bytes();
        let points = digits.iter().try_fold(0, |count, byte| match byte {
            b'0'..=b'9' => Some(count),
            b'.' => Some(count + 1),
            _ => None,
        });
        !digits.is_empty() && points.is_some_and(|count| count <= 1)
    };
    let is_word = || matches!(value, "null" | "true" | "false" | "NaN" | "Infinity" | "-Infinity");
    if value.starts_with('"') || is_plain_number() || is_word() {
        Ok(())
    } else {
        json::validate(value).map(drop)
    }
}

impl Seen {
    fn take_in(
        &mut self,
        task: &Task,
        is_line_based: bool,
        block: &Block,
        found: &mut Surveyed,
    ) -> Result<()> {
        let (mut objects, mut order) = (Objects::new(&block.text, is_line_based), Order::default());
        while let Some((row, outcome)) = objects.advance() {
            let at_line =
                |error: Error| error.about(format_args!("line {}", block.line_at(row.start)));
            let outcome = outcome.map_err(|problem| error!(BAD_FILE_FORMAT, "{problem}"));
            let fault = match (block.flaw(&row), outcome) {
                // There is no telling where the next object starts.
                (flaw, Err(error)) if !is_line_based => return Err(at_line(flaw.unwrap_or(error))),
                (flaw, outcome) => flaw
                    .or(outcome.err())
                    .or_else(|| objects.members.iter().find_map(|own| check(own.1).err())),
            };
            if let Some(error) = fault {
                task.set_aside(found, block, row, error)?;
                continue;
            }
            for (ordinal, &(key, value)) in objects.members.iter().enumerate() {
                let position = order
                    .position(ordinal, key, |name| self.keys.position_or_add(name))
                    .map_err(at_line)?;
                if position == self.tallies.len() {
                    let first = (block.offset + row.start as u64, ordinal);
                    self.tallies.push(Tally {
                        guess: task.new_guess(),
                        is_nested: false,
                        has_strings: false,
                        first,
                    });
                }
                self.tallies[position].observe(value);
            }
            found.piece.rows += 1;
        }
        self.open_arrays += objects.open_arrays;
        Ok(())
    }

    /// With the keys in the order in which the file first has them.
    fn merged(all: Vec<Self>) -> Result<Self> {
        let mut merged =
            Self { open_arrays: all.iter().map(|own| own.open_arrays).sum(), ..Self::default() };
        let named = all.into_iter().flat_map(|own| own.keys.names.into_iter().zip(own.tallies));
        for (name, tally) in named.sorted_by_key(|own| own.1.first) {
            match merged.tallies.get_mut(merged.keys.position_or_add(&name)?) {
                Some(known) => {
                    known.guess.absorb(&tally.guess);
                    known.is_nested |= tally.is_nested;
                    known.has_strings |= tally.has_strings;
                }
                None => merged.tallies.push(tally),
            }
        }
        Ok(merged)
    }
}

/// Whether the text that starts with `sample` has its objects on lines. The first may be bad.
fn has_lines(sample: &[u8]) -> bool {
    let sample = String::from_utf8_lossy(sample);
    let Some((first, rest)) = sample.trim_ascii_start().split_once('\n') else { return false };
    let starts_whole = |text| Objects::new(text, true).advance().is_some_and(|own| own.1.is_ok());
    let spans_lines = || {
        Objects::new(&sample, false)
            .advance()
            .is_none_or(|own| matches!(own.1, Ok(()) | Err(UNCLOSED)))
    };
    starts_whole(first)
        || !first.starts_with('[')
            && (!spans_lines()
                || rest.starts_with('{')
                    && starts_whole(rest)
                    && !first.trim_ascii_end().ends_with('['))
}

pub fn survey(task: &Task) -> Result<Survey> {
    let (decoding, mut blocks) = task.open()?;
    let spans_lines =
        task.option("multiline").map(crate::postgres::input::parse_bool).transpose()?;
    let (is_line_based, dates) =
        (!spans_lines.unwrap_or(!has_lines(blocks.sample()?)), task.date_spelling()?);
    let (states, found) = task.share_out(
        (None, blocks),
        |bytes| {
            if is_line_based {
                memchr::memrchr(b'\n', bytes).map(|at| at + 1)
            } else {
                whole_objects(bytes)
            }
        },
        Seen::default,
        |seen, block, found| seen.take_in(task, is_line_based, block, found),
    )?;
    let Seen { keys, tallies, open_arrays } = Seen::merged(states)?;
    if open_arrays != 0 {
        bail!(
            BAD_FILE_FORMAT,
            "it is not valid JSON: the brackets around its objects do not match"
        );
    }
    let (names, readings) =
        (keys.names.clone(), tallies.iter().map(|own| own.reading(dates)).collect());
    task.conclude(
        (decoding, Format::Json(Layout { keys, is_line_based })),
        (&names, readings),
        found,
        Vec::new(),
    )
}

impl Layout {
    pub fn read(&self, values: &mut Values) -> Result<()> {
        let (mut objects, mut order) =
            (Objects::new(values.text(), self.is_line_based), Order::default());
        // By the file's columns, each with the number of the row that last had it.
        let (wanted, mut latest, mut number) =
            (values.wanted, vec![(0, ""); self.keys.names.len()], 0usize);
        while let Some((row, outcome)) = objects.advance() {
            if !values.start_row(row)? {
                continue;
            }
            number += outcome.map(|()| 1).map_err(|_| changed())?;
            for (ordinal, &(key, value)) in objects.members.iter().enumerate() {
                let find = |name: &str| self.keys.positions.get(name).copied().ok_or_else(changed);
                latest[order.position(ordinal, key, find)?] = (number, value);
            }
            for (column, (own, reading)) in wanted.iter().enumerate() {
                let text = match latest[*own] {
                    (row, value) if row != number || value == "null" => None,
                    (_, value)
                        if value.starts_with('"')
                            && !matches!(reading.ty.base, Base::Json | Base::Jsonb) =>
                    {
                        json::to_text(value)?
                    }
                    (_, value) => Some(Cow::Borrowed(value)),
                };
                values.set(column, text.as_deref())?;
            }
        }
        Ok(())
    }
}
