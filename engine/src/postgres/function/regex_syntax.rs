//! Translates PostgreSQL's regular expressions for the regex crate, which runs in linear time and
//! so has no back-references or look-around.

use std::iter::Peekable;
use std::str::Chars;

use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use regex::{Regex, RegexBuilder};

#[derive(Default)]
struct Options {
    is_literal: bool,
    ignores_case: bool,
    ignores_space: bool,
    /// Whether `^` and `$` match at each line.
    anchors_lines: bool,
    /// Whether `.` and `[^…]` refuse a newline.
    stops_at_newline: bool,
}

impl Options {
    /// Gives back the first letter that is no option.
    fn apply(&mut self, mut letters: impl Iterator<Item = char>) -> Result<(), char> {
        letters.try_for_each(|letter| {
            match letter {
                'q' => self.is_literal = true,
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.ignores_space = letter == 'x',
                'n' | 'm' | 'p' | 'w' | 's' => {
                    self.anchors_lines = "nmw".contains(letter);
                    self.stops_at_newline = "nmp".contains(letter);
                }
                _ => return Err(letter),
            }
            Ok(())
        })
    }

    /// Applies the options that a pattern starts with, and gives the rest of it.
    fn read<'a>(&mut self, pattern: &'a str) -> Result<&'a str> {
        if self.is_literal {
            return Ok(pattern);
        }
        if let Some(literal) = pattern.strip_prefix("***=") {
            self.is_literal = true;
            return Ok(literal);
        }
        let pattern = pattern.strip_prefix("***:").unwrap_or(pattern);
        let embedded =
            pattern.strip_prefix("(?").filter(|rest| rest.starts_with(char::is_alphabetic));
        match embedded.and_then(|rest| rest.split_once(')')) {
            Some((letters, rest)) => {
                self.apply(letters.chars()).map_err(|_| invalid("invalid embedded option"))?;
                Ok(rest)
            }
            None => Ok(pattern),
        }
    }
}

fn invalid(reason: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}")
}

/// The `g` flag is left to the caller.
pub fn compile(pattern: &str, flags: &str) -> Result<Regex> {
    let mut options = Options::default();
    if let Err(flag) = options.apply(flags.chars().filter(|&flag| flag != 'g')) {
        bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\"");
    }
    let pattern = options.read(pattern)?;
    let source =
        if options.is_literal { regex::escape(pattern) } else { translate(pattern, &options)? };
    let built = RegexBuilder::new(&source)
        .case_insensitive(options.ignores_case)
        .ignore_whitespace(options.ignores_space && !options.is_literal)
        .multi_line(options.anchors_lines)
        .dot_matches_new_line(!options.stops_at_newline)
        .build();
    built.map_err(|cause| {
        let cause = cause.to_string();
        let reason = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        match reason.strip_suffix(" is not supported").or(reason.strip_suffix(" are not supported"))
        {
            Some(feature) => {
                Error::unsupported(format_args!("a regular expression with {feature}"))
            }
            None => invalid(reason),
        }
    })
}

type Rest<'a> = Peekable<Chars<'a>>;

fn skip(rest: &mut Rest, prefix: &str) -> bool {
    let mut ahead = rest.clone();
    let is_next = prefix.chars().all(|c| ahead.next() == Some(c));
    if is_next {
        *rest = ahead;
    }
    is_next
}

/// A spelling that stands for the character wherever it is put.
fn literal(code: u32) -> String {
    format!(r"\x{{{code:x}}}")
}

fn translate(pattern: &str, options: &Options) -> Result<String> {
    let (mut out, mut rest) = (String::new(), pattern.chars().peekable());
    while let Some(c) = rest.next() {
        match c {
            '\\' => out += &escape(&mut rest)?,
            '[' if skip(&mut rest, "[:<:]]") => out += r"\b{start}",
            '[' if skip(&mut rest, "[:>:]]") => out += r"\b{end}",
            '[' => out += &brackets(&mut rest, options)?,
            '#' if options.ignores_space => drop(rest.find(|&c| c == '\n')),
            '(' if skip(&mut rest, "?#") => drop(rest.find(|&c| c == ')')),
            '{' if !rest.peek().is_some_and(char::is_ascii_digit) => out += r"\{",
            '*' | '+' if matches!(rest.peek(), Some('*' | '+')) => {
                return Err(invalid("quantifier operand invalid"));
            }
            _ => out.push(c),
        }
    }
    Ok(out)
}

/// Translates what follows a backslash.
fn escape(rest: &mut Rest) -> Result<String> {
    let malformed = || invalid("invalid escape \\ sequence");
    let digits = |rest: &mut Rest, radix, most| -> String {
        rest.peeking_take_while(|c| c.is_digit(radix)).take(most).collect()
    };
    let coded = |digits: &str, radix| {
        u32::from_str_radix(digits, radix).map(literal).map_err(|_| malformed())
    };
    let c = rest.next().ok_or_else(malformed)?;
    Ok(match c {
        'm' => r"\b{start}".into(),
        'M' => r"\b{end}".into(),
        'y' => r"\b".into(),
        'Y' => r"\B".into(),
        'Z' => r"\z".into(),
        'b' => literal(8),
        'e' => literal(27),
        'B' => r"\\".into(),
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'c' => literal(u32::from(rest.next().ok_or_else(malformed)?) & 31),
        'x' => coded(&digits(rest, 16, 8), 16)?,
        '0'..='9' => match format!("{c}{}", digits(rest, 8, 2)) {
            octal if c == '0' || octal.len() == 3 => coded(&octal, 8)?,
            reference => format!(r"\{reference}"),
        },
        _ if "afnrtvsSwWuUA".contains(c) => format!(r"\{c}"),
        _ if c.is_ascii_alphabetic() => return Err(malformed()),
        _ => literal(c.into()),
    })
}

/// Translates what follows `[`, where the regex crate has operators that POSIX lacks.
fn brackets(rest: &mut Rest, options: &Options) -> Result<String> {
    let is_negated = skip(rest, "^");
    let (mut members, mut can_start_range) = (String::new(), false);
    loop {
        let c = rest.next().ok_or_else(|| invalid("brackets [] not balanced"))?;
        members += &match c {
            ']' if !members.is_empty() => break,
            '\\' => escape(rest)?,
            '[' if skip(rest, ":") => class(&rest.take_while(|&c| c != ']').collect::<String>())?,
            '-' if can_start_range && rest.peek() != Some(&']') => "-".into(),
            _ => literal(c.into()),
        };
        can_start_range = !members.ends_with('-');
    }
    let newline = if is_negated && options.stops_at_newline { r"\n" } else { "" };
    Ok(format!("[{}{members}{newline}]", if is_negated { "^" } else { "" }))
}

fn class(name: &str) -> Result<String> {
    Ok(match name.strip_suffix(':').unwrap_or_default() {
        "alpha" => r"\p{Alphabetic}".into(),
        "alnum" => r"\p{Alphabetic}0-9".into(),
        "upper" => r"\p{Uppercase}".into(),
        "lower" => r"\p{Lowercase}".into(),
        "word" => r"\w".into(),
        "print" => r"\P{Cc}".into(),
        "graph" => r"[^\p{Cc}\s]".into(),
        "ascii" | "blank" | "cntrl" | "digit" | "punct" | "space" | "xdigit" => {
            format!("[:{name}]")
        }
        _ => return Err(invalid("invalid character class")),
    })
}
