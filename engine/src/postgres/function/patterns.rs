//! Regular expressions, SIMILAR TO and the ESCAPE clause of LIKE.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::ArrayRef;
use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};
use firesteel_catalog::{Result, Type, bail, error};
use itertools::Itertools;

use super::like::ends_with_escape;
use super::strings::offset;
use super::{Call, Compiled, Registry, Setup, scalar};
use crate::postgres::interrupt::Interrupt;
use crate::postgres::regex::{Found, Regex};
use crate::postgres::value::{List, Output, build, check_size};

struct Patterns<'a> {
    compiled: Compiled<'a, Regex>,
    interrupt: &'a Interrupt,
}

impl<'a> Setup<'a> for Patterns<'a> {
    fn new(call: &Call<'a>) -> Self {
        Self { compiled: Compiled::new(call), interrupt: &call.context.interrupt }
    }
}

impl Patterns<'_> {
    fn any(&mut self, pattern: &str, flags: &str) -> Result<Pattern<'_>> {
        let regex = self.compiled.get(&[pattern, flags], || Regex::new(pattern, flags))?;
        Ok(Pattern { regex, interrupt: self.interrupt })
    }

    /// For functions that have no use for the `g` flag.
    fn regex(&mut self, pattern: &str, flags: &str) -> Result<Pattern<'_>> {
        if flags.contains('g') {
            bail!(INVALID_PARAMETER_VALUE, "this function does not support the \"global\" option");
        }
        self.any(pattern, flags)
    }
}

#[derive(Clone, Copy)]
struct Pattern<'a> {
    regex: &'a Regex,
    interrupt: &'a Interrupt,
}

impl Pattern<'_> {
    fn is_match(self, text: &str) -> Result<bool> {
        self.regex.is_match(text, self.interrupt)
    }

    fn first(self, text: &str) -> Result<Option<Found<'_>>> {
        self.regex.find(text, 0, true, self.interrupt)
    }

    /// Finding the groups costs more than finding the match.
    fn all(
        self,
        text: &str,
        start: usize,
        with_groups: bool,
    ) -> impl Iterator<Item = Result<Found<'_>>> {
        self.regex.find_all(text, start, with_groups, self.interrupt)
    }

    fn count(self, text: &str, start: usize) -> Result<i32> {
        self.all(text, start, false).process_results(|all| all.count() as i32)
    }

    /// In a pattern without groups, the whole match stands for the first.
    fn first_group_number(self) -> usize {
        self.regex.group_count.min(1)
    }

    fn first_group(self, text: &str) -> Result<Option<&str>> {
        Ok(self.first(text)?.and_then(|found| found.get(self.first_group_number())))
    }

    fn groups(self, found: Found<'_>) -> List<&str> {
        (self.first_group_number()..=self.regex.group_count).map(|group| found.get(group)).collect()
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
        patterns.regex(pattern, "")?.is_match(text)?
    });
    scalar!(r, "~*", patterns as Patterns, |text: &str, pattern: &str| -> bool {
        patterns.regex(pattern, "i")?.is_match(text)?
    });
    with_flags!(r, "regexp_like", patterns, flags, |text: &str, pattern: &str| -> bool {
        patterns.regex(pattern, flags)?.is_match(text)?
    });
    scalar!(r, "substring", patterns as Patterns, |text: &str, pattern: &str| -> Option<&str> {
        patterns.regex(pattern, "")?.first_group(text)?
    });
    scalar!(r, "substring", patterns as Patterns, |text: &str,
                                                   pattern: &str,
                                                   escape: &str|
     -> Option<&str> {
        patterns.regex(&similar_to_regex(pattern, escape)?, "")?.first_group(text)?
    });
    with_flags!(r, "regexp_match", patterns, flags, |text: &str,
                                                     pattern: &str|
     -> Option<List<&str>> {
        let pattern = patterns.regex(pattern, flags)?;
        pattern.first(text)?.map(|found| pattern.groups(found))
    });
    with_flags!(
        r,
        "regexp_matches",
        patterns,
        flags,
        |text: &str, pattern: &str| -> List<List<&str>> {
            let (pattern, most) =
                (patterns.any(pattern, flags)?, if flags.contains('g') { usize::MAX } else { 1 });
            let all = pattern.all(text, 0, true).take(most);
            all.map_ok(|found| Some(pattern.groups(found))).collect::<Result<_>>()?
        },
        returns_arrays
    );
    with_flags!(r, "regexp_replace", patterns, flags, |text: &str,
                                                       pattern: &str,
                                                       with: &str|
     -> Cow<str> {
        replace(patterns.any(pattern, flags)?, text, with, 1, i32::from(!flags.contains('g')))?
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
        replace(patterns.any(pattern, flags)?, text, with, start, nth)?
    });
    with_flags!(r, "regexp_split_to_array", patterns, flags, |text: &str,
                                                              pattern: &str|
     -> List<&str> {
        split(patterns.regex(pattern, flags)?, text)?
    });
    with_flags!(
        r,
        "regexp_split_to_table",
        patterns,
        flags,
        |text: &str, pattern: &str| -> List<&str> { split(patterns.regex(pattern, flags)?, text)? },
        returns_set
    );
    scalar!(r, "regexp_count", patterns as Patterns, |text: &str, pattern: &str| -> i32 {
        patterns.regex(pattern, "")?.count(text, 0)?
    });
    with_flags!(r, "regexp_count", patterns, flags, |text: &str,
                                                     pattern: &str,
                                                     start: i32|
     -> i32 {
        patterns.regex(pattern, flags)?.count(text, start_byte(text, start)?)?
    });
    let (text, int) = (Type::TEXT, Type::INT4);
    for count in 2..=6 {
        r.fixed("regexp_substr", &[text, text, int, int, text, int][..count], text, |call| {
            locate(call, 4, |text, found, _| Ok(found.map(|found| &text[found])))
        });
    }
    for count in 2..=7 {
        r.fixed("regexp_instr", &[text, text, int, int, int, text, int][..count], int, position);
    }
    scalar!(r, "regexp_extract", patterns as Patterns, |text: &str,
                                                        pattern: &str,
                                                        group: i32|
     -> &str {
        let found = patterns.regex(pattern, "")?.first(text)?;
        found.and_then(|found| found.get(usize::try_from(group).ok()?)).unwrap_or_default()
    });
    scalar!(r, "similar_to_escape", |pattern: &str, escape: &str| -> String {
        similar_to_regex(pattern, escape)?
    });
    scalar!(r, "like_escape", |pattern: &str, escape: &str| -> String {
        like_with_backslashes(pattern, escape)?
    });
    scalar!(r, "like_escape", |pattern: &[u8], escape: &[u8]| -> Vec<u8> {
        let rewritten = like_with_backslashes(&decode_latin1(pattern), &decode_latin1(escape))?;
        encode_latin1_lossy(&rewritten).into_owned()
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

/// Gives `answer` each row's text, match and number. After the text and the pattern come, if
/// they are given, the start and the count, and from `flags_at` the flags and the group.
fn locate<'a, T: Output>(
    call: &Call<'a>,
    flags_at: usize,
    answer: impl Fn(&'a str, Option<Range<usize>>, usize) -> Result<Option<T>>,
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
        let pattern = patterns.regex(sources.value(row), flags)?;
        let group = match at_least(0, "subexpr", group.unwrap_or(0))? {
            1 => pattern.first_group_number(),
            group => group,
        };
        let found =
            pattern.all(text, start, group > 0).process_results(|mut all| all.nth(skipped))?;
        let found = found.and_then(|found| found.span(group));
        answer(text, found, row)
    })
}

fn position(call: &Call) -> Result<ArrayRef> {
    let ends = call.reader::<i32>(4).ok();
    locate(call, 5, |text, found, row| {
        let byte = match ends.as_ref().map_or(0, |ends| ends.value(row)) {
            0 => found.map(|found| found.start),
            1 => found.map(|found| found.end),
            end => {
                bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {end}")
            }
        };
        Ok(Some(byte.map_or(0, |byte| text[..byte].chars().count() as i32 + 1)))
    })
}

fn split<'a>(pattern: Pattern, text: &'a str) -> Result<List<&'a str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in pattern.all(text, 0, false) {
        let found = found?.range;
        if found.start < text.len() && found.end > start {
            parts.push(Some(&text[start..found.start]));
            start = found.end;
        }
    }
    parts.push(Some(&text[start..]));
    Ok(parts)
}

/// Replaces the `nth` match from character `start` on, or all of them if that is zero.
fn replace<'a>(
    pattern: Pattern,
    text: &'a str,
    with: &str,
    start: i32,
    nth: i32,
) -> Result<Cow<'a, str>> {
    let start = start_byte(text, start)?;
    let (skipped, last) = match at_least(0, "n", nth)? {
        0 => (0, usize::MAX),
        nth => (nth - 1, nth),
    };
    let (mut out, mut end) = (String::new(), 0);
    let has_escapes = with.contains('\\');
    for (index, found) in pattern.all(text, start, has_escapes).take(last).enumerate() {
        let found = found?;
        if index >= skipped {
            check_size(out.len() + with.len())?;
            out += &text[end..found.range.start];
            if has_escapes {
                expand(with, &found, &mut out)?
            } else {
                out += with
            }
            end = found.range.end;
        }
    }
    Ok(if out.is_empty() { text[end..].into() } else { (out + &text[end..]).into() })
}

fn expand(with: &str, found: &Found, out: &mut String) -> Result<()> {
    let mut chars = with.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => out.push(c),
            Some(group) => {
                out.extend(found.get(group.to_digit(10).unwrap_or(0) as usize));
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
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if brackets == 0 => {
                    marks += 1;
                    // The first part is to be as short as it can, and then the second as long.
                    out.push_str(match marks {
                        1 => "){1,1}?(",
                        2 => "){1,1}(?:",
                        _ => {
                            bail!(INVALID_USE_OF_ESCAPE, "a SIMILAR pattern may mark only one part")
                        }
                    });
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
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    Ok(out + ")$")
}
