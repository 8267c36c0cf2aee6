//! JSON files: one object on each line, or any run of objects or arrays of objects.

use std::collections::HashMap;
use std::ops::Range;

use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;

use super::blocks::{Block, mended};
use super::guess::{Guess, Reading, Spelling};
use super::objects::{Objects, UNCLOSED, whole_objects};
use super::values::Values;
use super::{Format, MAX_COLUMNS, Surveyed, Task, changed};
use crate::copy::Window;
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

/// The column of each key that was last seen at some place in an object.
#[derive(Default)]
struct Order(Vec<usize>);

impl Order {
    /// Those of the current object, which `find` gives by their names.
    #[inline]
    fn columns(
        &mut self,
        objects: &Objects,
        mut find: impl FnMut(&str, usize) -> Result<usize>,
    ) -> Result<&[usize]> {
        let count = objects.values.len();
        if objects.familiar.min(self.0.len()) < count {
            self.0.truncate(objects.familiar);
            for ordinal in self.0.len()..count {
                self.0.push(match objects.key(ordinal) {
                    key if key.contains('\\') => {
                        find(&json::to_text(&format!("\"{key}\""))?.unwrap_or_default(), ordinal)?
                    }
                    key => find(key, ordinal)?,
                });
            }
        }
        Ok(&self.0[..count])
    }

    /// After an object whose keys were not looked up.
    fn forget(&mut self) {
        self.0.clear();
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
    /// Whether a value of `text` is valid, and would change nothing. It may say no even so.
    #[inline(always)]
    fn covers(&self, text: &str, value: Range<usize>) -> bool {
        match text.as_bytes()[value.start] {
            b'"' => self.has_strings && self.guess.covers(text, value.start + 1..value.end - 1),
            b'n' => text.as_bytes()[value] == *b"null",
            _ => !self.has_strings && !self.guess.is_text() && self.guess.covers(text, value),
        }
    }
    fn observe(&mut self, value: &str) {
        match Kind::of(value) {
            Kind::Null => {}
            Kind::Array | Kind::Object => self.is_nested = true,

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
        // The values of an object that need a closer look, with their places in it.
        let mut news = Vec::new();
        while let Some((row, outcome)) = objects.advance() {
            let at_line =
                |error: Error| error.about(format_args!("line {}", block.line_at(row.start)));
            let fault = match (block.flaw(&row), outcome) {
                (flaw, Ok(())) => flaw,
                (flaw, Err(problem)) => {
                    let error = flaw.unwrap_or_else(|| error!(BAD_FILE_FORMAT, "{problem}"));
                    // Otherwise there is no telling where the next object starts.
                    Some(if is_line_based { error } else { return Err(at_line(error)) })
                }
            };
            news.clear();
            let known = &order.0[..order.0.len().min(objects.familiar)];
            for (ordinal, value) in objects.values.iter().enumerate() {
                if !known
                    .get(ordinal)
                    .is_some_and(|&own| self.tallies[own].covers(&block.text, value.clone()))
                {
                    news.push((ordinal, &block.text[value.clone()]));
                }
            }
            if let Some(error) = fault.or_else(|| news.iter().find_map(|own| check(own.1).err())) {
                order.forget();
                task.set_aside(found, block, row, error)?;
                continue;
            }
            let add = |name: &str, ordinal| {
                let position = self.keys.position_or_add(name)?;
                if position == self.tallies.len() {
                    let first = (block.offset + row.start as u64, ordinal);
                    self.tallies.push(Tally {
                        guess: task.new_guess(),
                        is_nested: false,
                        has_strings: false,
                        first,
                    });
                }
                Ok(position)
            };
            let columns = order.columns(&objects, add).map_err(at_line)?;
            news.iter().for_each(|&(ordinal, value)| self.tallies[columns[ordinal]].observe(value));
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
    let (sample, _) = mended(sample.to_vec());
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
        let text = values.text();
        let (mut objects, mut order) = (Objects::new(text, self.is_line_based), Order::default());
        // For each wanted column, the place of its value in an object like the last.
        let (wanted, mut places, mut width) = (values.wanted, Vec::new(), usize::MAX);
        while let Some((row, outcome)) = objects.advance() {
            if !values.start_row(row)? {
                order.forget();
                width = usize::MAX;
                continue;
            }
            outcome.map_err(|_| changed())?;
            if std::mem::replace(&mut width, objects.values.len()) != width
                || objects.familiar < width
            {
                let columns = order.columns(&objects, |name, _| {
                    self.keys.positions.get(name).copied().ok_or_else(changed)
                })?;
                places.clear();
                places.resize(self.keys.names.len(), None);
                columns.iter().enumerate().for_each(|(ordinal, &own)| places[own] = Some(ordinal));
            }
            for (column, (own, reading)) in wanted.iter().enumerate() {
                let value =
                    places[*own].map_or(0..0, |ordinal: usize| objects.values[ordinal].clone());
                match &text.as_bytes()[value.clone()] {
                    [] | b"null" => values.set(column, None)?,
                    [b'"', ..] if !matches!(reading.ty.base, Base::Json | Base::Jsonb) => {
                        match Window::find(text.as_bytes(), value.start + 1, *b"\"\\")
                            == Some(value.end - 1)
                        {
                            true => values.set_within(column, value.start + 1..value.end - 1)?,
                            false => values.set(column, json::to_text(&text[value])?.as_deref())?,
                        }
                    }
                    _ => values.set_within(column, value)?,
                }
            }
        }
        Ok(())
    }
}
