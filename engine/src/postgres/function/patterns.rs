//! Regular expressions, SIMILAR TO and the ESCAPE clause of LIKE.
//!
//! PostgreSQL's patterns are translated for the regex crate, which runs in linear time and so has
//! no back-references or look-around.

use std::borrow::Cow;

use firesteel_catalog::{Error, Result, bail, error};
use regex::{Captures, Regex, RegexBuilder};

use super::like::ends_with_escape;
use super::strings::offset;
use super::{Compiled, Registry, scalar};
use crate::postgres::value::{List, check_size};

struct Pattern {
    regex: Regex,
    is_global: bool,
}

type Patterns<'a> = Compiled<'a, Pattern>;

impl Patterns<'_> {
    fn any(&mut self, pattern: &str, flags: &str) -> Result<&Pattern> {
        self.get(&[pattern, flags], || compile(pattern, flags))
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
            regex
                .captures_iter(text)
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
        replace(patterns.any(pattern, flags)?, text, with)?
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
        patterns.regex(pattern, "")?.find_iter(text).count() as i32
    });
    with_flags!(r, "regexp_count", patterns, flags, |text: &str,
                                                     pattern: &str,
                                                     start: i32|
     -> i32 {
        patterns
            .regex(pattern, flags)?
            .find_iter(&text[offset(text, from_one("start", start)? as i64)..])
            .count() as i32
    });
    scalar!(r, "regexp_substr", patterns as Patterns, |text: &str,
                                                       pattern: &str|
     -> Option<&str> {
        patterns.regex(pattern, "")?.find(text).map(|found| found.as_str())
    });
    with_flags!(r, "regexp_substr", patterns, flags, |text: &str,
                                                      pattern: &str,
                                                      start: i32,
                                                      nth: i32|
     -> Option<&str> {
        let rest = &text[offset(text, from_one("start", start)? as i64)..];
        patterns
            .regex(pattern, flags)?
            .find_iter(rest)
            .nth(from_one("n", nth)?)
            .map(|found| found.as_str())
    });
    scalar!(r, "regexp_instr", patterns as Patterns, |text: &str, pattern: &str| -> i32 {
        patterns
            .regex(pattern, "")?
            .find(text)
            .map_or(0, |found| text[..found.start()].chars().count() as i32 + 1)
    });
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

fn from_one(parameter: &str, value: i32) -> Result<usize> {
    let index = usize::try_from(i64::from(value) - 1);
    index.map_err(|_| {
        error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{parameter}\": {value}")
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

fn replace<'a>(pattern: &Pattern, text: &'a str, with: &str) -> Result<Cow<'a, str>> {
    let limit = usize::from(!pattern.is_global);
    if pattern.is_global && check_size(text.len().saturating_mul(with.len())).is_err() {
        check_size(pattern.regex.find_iter(text).count().saturating_mul(with.len()))?;
    }
    if !with.contains('\\') {
        return Ok(pattern.regex.replacen(text, limit, regex::NoExpand(with)));
    }
    Ok(pattern.regex.replacen(text, limit, |captures: &Captures| {
        let (mut out, mut chars) = (String::new(), with.chars().peekable());
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => out.push(c),
                Some(group) => {
                    let group = captures.get(group.to_digit(10).unwrap_or(0) as usize);
                    out.push_str(group.map_or("", |group| group.as_str()));
                }
            }
        }
        out
    }))
}

fn compile(pattern: &str, flags: &str) -> Result<Pattern> {
    let source = if flags.contains('q') { regex::escape(pattern) } else { translate(pattern)? };
    let mut builder = RegexBuilder::new(&source);
    builder.dot_matches_new_line(true);
    for flag in flags.chars() {
        match flag {
            'g' | 'q' => &mut builder,
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'x' | 't' => builder.ignore_whitespace(flag == 'x'),
            'n' | 'm' | 'p' | 'w' | 's' => {
                builder.multi_line("nmw".contains(flag)).dot_matches_new_line("ws".contains(flag))
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\""),
        };
    }
    let regex = builder.build().map_err(|cause| {
        let cause = cause.to_string();
        let reason = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        match reason.strip_suffix(" is not supported").or(reason.strip_suffix(" are not supported"))
        {
            Some(feature) => {
                Error::unsupported(format_args!("a regular expression with {feature}"))
            }
            None => error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}"),
        }
    })?;
    Ok(Pattern { regex, is_global: flags.contains('g') })
}

/// Rewrites the places where POSIX and the regex crate spell things differently.
fn translate(pattern: &str) -> Result<String> {
    let (mut out, mut chars) = (String::new(), pattern.chars().peekable());
    let mut is_in_class = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('m') => out.push_str(r"\b{start}"),
                Some('M') => out.push_str(r"\b{end}"),
                Some('y') => out.push_str(r"\b"),
                Some('Y') => out.push_str(r"\B"),
                Some('Z') => out.push_str(r"\z"),
                Some('b') => out.push('\x08'),
                Some('B') => out.push_str(r"\\"),
                Some('d') => out.push_str("[0-9]"),
                Some(other) if other.is_ascii_alphanumeric() => out.extend(['\\', other]),
                Some(other) => out.push_str(&regex::escape(&other.to_string())),
                None => bail!(
                    INVALID_REGULAR_EXPRESSION,
                    "invalid regular expression: invalid escape \\ sequence"
                ),
            },
            '[' if !is_in_class => {
                is_in_class = true;
                out.push('[');
                out.extend(chars.next_if_eq(&'^'));
                out.extend(chars.next_if_eq(&']').map(|_| r"\]"));
            }
            '[' if chars.peek() == Some(&':') => {
                let name: String = chars.by_ref().take_while(|&c| c != ']').collect();
                out.push_str(&match name.as_str() {
                    ":alpha:" => r"\p{Alphabetic}".to_owned(),
                    ":alnum:" => r"\p{Alphabetic}0-9".to_owned(),
                    ":upper:" => r"\p{Uppercase}".to_owned(),
                    ":lower:" => r"\p{Lowercase}".to_owned(),
                    _ => format!("[{name}]"),
                });
            }
            '[' | '&' | '~' if is_in_class => out.extend(['\\', c]),
            '{' if !is_in_class && !chars.peek().is_some_and(char::is_ascii_digit) => {
                out.push_str(r"\{")
            }
            _ => {
                is_in_class &= c != ']';
                out.push(c);
            }
        }
    }
    Ok(out)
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
    let (mut out, mut is_in_class, mut marks) = ("^(?:".to_owned(), false, 0);
    let marker = escape.map(|escape| format!("{escape}\""));
    let has_marks = marker.is_some_and(|marker| pattern.contains(&marker));
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if !is_in_class => {
                    marks += 1;
                    out.push_str(if marks == 1 { ")(" } else { ")(?:" });
                }
                next => out.extend(next.into_iter().flat_map(|next| ['\\', next])),
            },
            '\\' => out.push_str(r"\\"),
            _ if is_in_class || c == '[' => {
                is_in_class = c != ']';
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
