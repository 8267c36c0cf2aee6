//! LIKE and ILIKE, as a search for each run of the pattern in turn.
//!
//! Arrow's kernel compiles a regular expression for every batch, which costs more than the
//! matching does on the short vectors of the tuned path.

use encoding_rs::mem::decode_latin1;
use firesteel_catalog::{Error, Result, error};
use memchr::memmem::Finder;

use super::strings::lower;
use super::{Compiled, Registry, scalar};

pub fn register(r: &mut Registry) {
    scalar!(r, "~~", patterns as Compiled<Like>, |text: &str, pattern: &str| -> bool {
        patterns.get(&[pattern], || Like::new(pattern))?.matches(text)
    });
    // LATIN1 makes one character of each byte.
    scalar!(r, "~~", patterns as Compiled<Like>, |bytes: &[u8], pattern: &[u8]| -> bool {
        let pattern = decode_latin1(pattern);
        patterns.get(&[&pattern], || Like::new(&pattern))?.matches(&decode_latin1(bytes))
    });
    scalar!(r, "~~*", patterns as Compiled<Like>, |text: &str, pattern: &str| -> bool {
        patterns.get(&[pattern], || Like::new(&lower(pattern)))?.matches(&lower(text))
    });
}

pub(super) fn ends_with_escape() -> Error {
    error!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character")
}

/// What stands between two percent signs: texts, with one underscore between each two.
struct Run {
    texts: Vec<String>,
    /// Finds the first text.
    finder: Finder<'static>,
    characters: usize,
}

impl Run {
    fn new(texts: Vec<String>) -> Self {
        let characters = texts.iter().map(|text| text.chars().count() + 1).sum::<usize>() - 1;
        Self { finder: Finder::new(&texts[0]).into_owned(), texts, characters }
    }

    /// What is left of `text` if it starts with this run.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self.characters {
            0 => Some(text),
            _ => self.strip_from_underscore(text.strip_prefix(&self.texts[0])?),
        }
    }

    fn strip_from_underscore<'a>(&self, rest: &'a str) -> Option<&'a str> {
        self.texts[1..].iter().try_fold(rest, |rest, text| skip_one(rest)?.strip_prefix(text))
    }

    /// What follows the first match. A later one could only leave less for the other runs.
    fn find<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = &text[self.finder.find(text.as_bytes())?..];
            match self.strip_from_underscore(&text[self.texts[0].len()..]) {
                Some(rest) => return Some(rest),
                None => text = skip_one(text)?,
            }
        }
    }

    fn ends(&self, text: &str) -> bool {
        let Some(last) = self.characters.checked_sub(1) else { return true };
        let start = text.char_indices().nth_back(last);
        start.is_some_and(|(start, _)| self.strip(&text[start..]).is_some())
    }
}

fn skip_one(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    characters.next().map(|_| characters.as_str())
}

/// At least one run, with a percent sign between each two.
struct Like(Vec<Run>);

impl Like {
    fn new(pattern: &str) -> Result<Self> {
        let (mut runs, mut texts, mut text) = (Vec::new(), Vec::new(), String::new());
        let mut characters = pattern.chars();
        loop {
            let next = characters.next();
            match next {
                Some('\\') => text.push(characters.next().ok_or_else(ends_with_escape)?),
                Some('_' | '%') | None => texts.push(std::mem::take(&mut text)),
                Some(other) => text.push(other),
            }
            if let Some('%') | None = next {
                runs.push(Run::new(std::mem::take(&mut texts)));
            }
            if next.is_none() {
                return Ok(Self(runs));
            }
        }
    }

    fn matches(&self, text: &str) -> bool {
        let Some(rest) = self.0[0].strip(text) else { return false };
        let Some((last, middle)) = self.0[1..].split_last() else { return rest.is_empty() };
        middle.iter().try_fold(rest, |rest, run| run.find(rest)).is_some_and(|rest| last.ends(rest))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn matches_what_the_equal_regular_expression_does(
            text in "[aaé%]{0,7}",
            parts in prop::collection::vec(prop::sample::select(vec![
                ("a", "a"), ("é", "é"), ("%", ".*"), ("%", ".*"), ("_", "."), ("\\%", "%"),
            ]), 0..7),
        ) {
            let (pattern, regex): (String, String) = parts.into_iter().unzip();
            let expected = regex::Regex::new(&format!("^{regex}$")).unwrap().is_match(&text);
            prop_assert_eq!(Like::new(&pattern).unwrap().matches(&text), expected);
        }
    }
}
