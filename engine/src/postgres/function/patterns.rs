//! Regular expressions, SIMILAR TO and the ESCAPE clause of LIKE.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use firesteel_catalog::{Result, Type, bail, error};
use regex::{Captures, Match, Regex};

use super::like::ends_with_escape;
use super::regex_syntax::compile;
use super::strings::offset;
use super::{Call, Compiled, Registry, Setup, scalar};
use crate::postgres::value::{List, Output, build, check_size};

struct Pattern {
    regex: Regex,
    is_global: bool,
}

type Patterns<'a> = Compiled<'a, Pattern>;

impl Patterns<'_> {
    fn any(&mut self, pattern: &str, flags: &str) -> Result<&Pattern> {
        self.get(&[pattern, flags], || {
            Ok(Pattern { regex: compile(pattern, flags)?, is_global: flags.contains('g') })
        })
    }

    /// For functions that have no use for the `g` flag.
    fn regex(&mut self, pattern: &str, flags: &str) -> Result<&Regex> {
        match self.any(pattern, flags)? {
            Pattern { is_global: true, .. } => {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "this function does not support the \"global\" option"
                )
            }
            Pattern { regex, .. } => Ok(regex),
        }
    }
}

/// Registers a function both with and without a last argument of flags.
macro_rules! with_flags {
    ($r:ident, $name:expr, $patterns:ident, $flags:ident, |$($argument:ident: $ty:ty),*| -> $result:ty $body:block $(, $mark:ident)?) => {
        scalar!($r, $name, $patterns as Patterns, |$($argument: $ty),*| -> $result { let $flags = ""; $body })$(.$mark())?;
        scalar!($r, $name, $patterns as Patterns, |$($argument: $ty,)* $flags: &str| -> $result $body)$(.$mark())?;
    };
}

pub fn register(r: &mut Registry) {
    scalar!(r, "~", patterns as Patterns, |text: &str, pattern: &str| -> bool {
        patterns.regex(pattern, "")?.is_match(text)
    });
    scalar!(r, "~*", patterns as Patterns, |text: &str, pattern: &str| -> bool {
        patterns.regex(pattern, "i")?.is_match(text)
    });
    with_flags!(r, "regexp_like", patterns, flags, |text: &str, pattern: &str| -> bool {
        patterns.regex(pattern, flags)?.is_match(text)
    });
    scalar!(r, "substring", patterns as Patterns, |text: &str, pattern: &str| -> Option<&str> {
        first_group(patterns.regex(pattern, "")?, text)
    });
    scalar!(r, "substring", patterns as Patterns, |text: &str,
                                                   pattern: &str,
                                                   escape: &str|
     -> Option<&str> {
        first_group(patterns.regex(&similar_to_regex(pattern, escape)?, "")?, text)
    });
    with_flags!(r, "regexp_match", patterns, flags, |text: &str,
                                                     pattern: &str|
     -> Option<List<&str>> {
        patterns.regex(pattern, flags)?.captures(text).map(groups)
    });
    with_flags!(
        r,
        "regexp_matches",
        patterns,
        flags,
        |text: &str, pattern: &str| -> List<List<&str>> {
            let Pattern { regex, is_global } = patterns.any(pattern, flags)?;
            all_captures(regex, text, 0)
                .take(if *is_global { usize::MAX } else { 1 })
                .map(groups)
                .map(Some)
                .collect()
        },
        returns_arrays
    );
    with_flags!(r, "regexp_replace", patterns, flags, |text: &str,
                                                       pattern: &str,
                                                       with: &str|
     -> Cow<str> {
        let Pattern { regex, is_global } = patterns.any(pattern, flags)?;
        replace(regex, text, with, 1, i32::from(!is_global))?
    });
    scalar!(r, "regexp_replace", patterns as Patterns, |text: &str,
                                                        pattern: &str,
                                                        with: &str,
                                                        start: i32|
     -> Cow<str> {
        replace(patterns.regex(pattern, "")?, text, with, start, 1)?
    });
    with_flags!(r, "regexp_replace", patterns, flags, |text: &str,
                                                       pattern: &str,
                                                       with: &str,
                                                       start: i32,
                                                       nth: i32|
     -> Cow<str> {
        replace(&patterns.any(pattern, flags)?.regex, text, with, start, nth)?
    });
    with_flags!(r, "regexp_split_to_array", patterns, flags, |text: &str,
                                                              pattern: &str|
     -> List<&str> {
        split(patterns.regex(pattern, flags)?, text)
    });
    with_flags!(
        r,
        "regexp_split_to_table",
        patterns,
        flags,
        |text: &str, pattern: &str| -> List<&str> { split(patterns.regex(pattern, flags)?, text) },
        returns_set
    );
    scalar!(r, "regexp_count", patterns as Patterns, |text: &str, pattern: &str| -> i32 {
        all_matches(patterns.regex(pattern, "")?, text, 0).count() as i32
    });
    with_flags!(r, "regexp_count", patterns, flags, |text: &str,
                                                     pattern: &str,
                                                     start: i32|
     -> i32 {
        all_matches(patterns.regex(pattern, flags)?, text, start_byte(text, start)?).count() as i32
    });
    let (text, int) = (Type::TEXT, Type::INT4);
    for count in 2..=6 {
        r.fixed("regexp_substr", &[text, text, int, int, text, int][..count], text, |call| {
            locate(call, 4, |_, found, _| Ok(found.map(|found| found.as_str())))
        });
    }
    for count in 2..=7 {
        r.fixed("regexp_instr", &[text, text, int, int, int, text, int][..count], int, position);
    }
    scalar!(r, "regexp_extract", patterns as Patterns, |text: &str,
                                                        pattern: &str,
                                                        group: i32|
     -> &str {
        let captures = patterns.regex(pattern, "")?.captures(text);
        captures
            .and_then(|found| found.get(usize::try_from(group).ok()?))
            .map_or("", |found| found.as_str())
    });
    scalar!(r, "similar_to_escape", |pattern: &str, escape: &str| -> String {
        similar_to_regex(pattern, escape)?
    });
    scalar!(r, "like_escape", |pattern: &str, escape: &str| -> String {
        like_with_backslashes(pattern, escape)?
    });
}

fn at_least(least: i32, parameter: &str, value: i32) -> Result<usize> {
    if value < least {
        bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{parameter}\": {value}");
    }
    Ok(value as usize)
}

/// The byte at which a search from character `start` begins, which may be past the end.
fn start_byte(text: &str, start: i32) -> Result<usize> {
    let skipped = at_least(1, "start", start)? - 1;
    let byte = offset(text, skipped as i64);
    Ok(byte + usize::from(byte == text.len() && text.chars().count() < skipped))
}

/// Repeats a search. Unlike the regex crate's iterators, this finds an empty match right after
/// another match, as PostgreSQL does.
fn successive<'t, T>(
    text: &'t str,
    mut start: usize,
    find: impl Fn(usize) -> Option<(Match<'t>, T)>,
) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (found, value) = (start <= text.len()).then(|| find(start))??;
        start = found.end();
        if found.is_empty() {
            start += text[start..].chars().next().map_or(1, char::len_utf8);
        }
        Some(value)
    })
}

fn all_matches<'t>(regex: &Regex, text: &'t str, start: usize) -> impl Iterator<Item = Match<'t>> {
    successive(text, start, move |at| regex.find_at(text, at).map(|found| (found, found)))
}

fn all_captures<'t>(
    regex: &Regex,
    text: &'t str,
    start: usize,
) -> impl Iterator<Item = Captures<'t>> {
    successive(text, start, move |at| regex.captures_at(text, at).map(|all| (all.get_match(), all)))
}

/// Gives `answer` each row's text, match and number. After the text and the pattern come, if
/// they are given, the start and the count, and from `flags_at` the flags and the group.
fn locate<'a, T: Output>(
    call: &Call<'a>,
    flags_at: usize,
    answer: impl Fn(&'a str, Option<Match<'a>>, usize) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let mut patterns = Patterns::new(call);
    let (texts, sources) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let flags = call.reader::<&str>(flags_at).ok();
    let numbers = [2, 3, flags_at + 1].map(|position| call.reader::<i32>(position).ok());
    build(call.rows, |row| {
        if (0..call.arguments.len()).any(|position| call.is_null(position, row)) {
            return Ok(None);
        }
        let [start, nth, group] = numbers.each_ref().map(|given| Some(given.as_ref()?.value(row)));
        let text = texts.value(row);
        let start = start_byte(text, start.unwrap_or(1))?;
        let skipped = at_least(1, "n", nth.unwrap_or(1))? - 1;
        let flags = flags.as_ref().map_or("", |flags| flags.value(row));
        let regex = patterns.regex(sources.value(row), flags)?;
        let found = match at_least(0, "subexpr", group.unwrap_or(0))? {
            // A pattern without groups counts as one.
            group if group == 0 || group == 1 && regex.captures_len() == 1 => {
                all_matches(regex, text, start).nth(skipped)
            }
            group => all_captures(regex, text, start).nth(skipped).and_then(|all| all.get(group)),
        };
        answer(text, found, row)
    })
}

fn position(call: &Call) -> Result<ArrayRef> {
    let ends = call.reader::<i32>(4).ok();
    locate(call, 5, |text, found, row| {
        let byte = match ends.as_ref().map_or(0, |ends| ends.value(row)) {
            0 => found.map(|found| found.start()),
            1 => found.map(|found| found.end()),
            end => {
                bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {end}")
            }
        };
        Ok(Some(byte.map_or(0, |byte| text[..byte].chars().count() as i32 + 1)))
    })
}

fn first_group<'a>(regex: &Regex, text: &'a str) -> Option<&'a str> {
    Some(regex.captures(text)?.get(usize::from(regex.captures_len() > 1))?.as_str())
}

/// The groups of a match, or the whole match if the pattern has none.
fn groups(captures: Captures<'_>) -> List<&str> {
    let texts = captures.iter().map(|group| group.map(|group| group.as_str()));
    texts.skip(usize::from(captures.len() > 1)).collect()
}

fn split<'a>(regex: &Regex, text: &'a str) -> List<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in regex.find_iter(text).filter(|found| found.start() < text.len()) {
        if found.end() > start {
            parts.push(Some(&text[start..found.start()]));
            start = found.end();
        }
    }
    parts.push(Some(&text[start..]));
    parts
}

/// Replaces the `nth` match from character `start` on, or all of them if that is zero.
fn replace<'a>(
    regex: &Regex,
    text: &'a str,
    with: &str,
    start: i32,
    nth: i32,
) -> Result<Cow<'a, str>> {
    let start = start_byte(text, start)?;
    let (skipped, taken) = match at_least(0, "n", nth)? {
        0 => (0, usize::MAX),
        nth => (nth - 1, 1),
    };
    let (mut out, mut end) = (String::new(), 0);
    // Finding the groups costs more than finding the match.
    if with.contains('\\') {
        for captures in all_captures(regex, text, start).skip(skipped).take(taken) {
            out += &text[end..captures.get_match().start()];
            expand(with, &captures, &mut out)?;
            end = captures.get_match().end();
        }
    } else {
        for found in all_matches(regex, text, start).skip(skipped).take(taken) {
            check_size(out.len() + with.len())?;
            out.extend([&text[end..found.start()], with]);
            end = found.end();
        }
    }
    Ok(if out.is_empty() { text[end..].into() } else { (out + &text[end..]).into() })
}

fn expand(with: &str, captures: &Captures, out: &mut String) -> Result<()> {
    let mut chars = with.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => out.push(c),
            Some(group) => {
                let group = captures.get(group.to_digit(10).unwrap_or(0) as usize);
                out.push_str(group.map_or("", |group| group.as_str()));
            }
        }
        check_size(out.len())?;
    }
    Ok(())
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    let mut chars = escape.chars();
    match (chars.next(), chars.next()) {
        (escape, None) => Ok(escape),
        _ => Err(error!(INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character.")),
    }
}

/// Rewrites a LIKE pattern to use the backslash as its escape.
fn like_with_backslashes(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut out, mut chars) = (escape_character(escape)?, String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        if Some(c) == escape {
            out.extend(['\\', chars.next().ok_or_else(ends_with_escape)?]);
        } else {
            out.extend((c == '\\').then_some('\\').into_iter().chain([c]));
        }
    }
    Ok(out)
}

/// An escaped double quote marks each end of the part that `substring` returns.
fn similar_to_regex(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut chars) = (escape_character(escape)?, pattern.chars());
    let (mut out, mut brackets, mut marks) = ("^(?:".to_owned(), 0usize, 0);
    let marker = escape.map(|escape| format!("{escape}\""));
    let has_marks = marker.is_some_and(|marker| pattern.contains(&marker));
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if brackets == 0 => {
                    marks += 1;
                    out.push_str(if marks == 1 { ")(" } else { ")(?:" });
                }
                next => out.extend(next.into_iter().flat_map(|next| ['\\', next])),
            },
            '\\' => out.push_str(r"\\"),
            _ if brackets > 0 || c == '[' => {
                match c {
                    '[' if brackets == 0 || chars.as_str().starts_with(':') => brackets += 1,
                    ']' if brackets > 1 || !(out.ends_with('[') || out.ends_with("[^")) => {
                        brackets -= 1
                    }
                    _ => {}
                }
                out.push(c);
            }
            '%' => out.push_str(if has_marks && marks == 0 { ".*?" } else { ".*" }),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Ok(out + ")$")
}
