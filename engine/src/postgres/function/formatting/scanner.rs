//! The syntax that date and number templates share: keywords, quoted text and other characters.

use firesteel_catalog::Result;

use crate::postgres::function::strings::offset;
use crate::postgres::value::check_size;

/// No byte of a template takes more than this, either compiled or written out.
const MAX_GROWTH: usize = 32;

/// How a keyword is written, which is how the name that it stands for is written too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Upper,
    Lower,
    Capitalized,
}

impl Case {
    /// Writes a name that is given capitalized.
    pub fn write(self, name: &str, out: &mut String) {
        let start = out.len();
        out.push_str(name);
        match self {
            Self::Upper => out[start..].make_ascii_uppercase(),
            Self::Lower => out[start..].make_ascii_lowercase(),
            Self::Capitalized => {}
        }
    }
}

pub struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    pub fn new(template: &'a str) -> Result<Self> {
        check_size(template.len().saturating_mul(MAX_GROWTH))?;
        Ok(Self(template))
    }

    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes `keyword` if it comes next, all in one case or else exactly as it is given.
    pub fn keyword(&mut self, keyword: &str) -> Option<Case> {
        let (word, rest) = self.0.split_at_checked(keyword.len())?;
        let case = match word {
            _ if !word.eq_ignore_ascii_case(keyword) => return None,
            _ if !word.contains(char::is_lowercase) => Case::Upper,
            _ if !word.contains(char::is_uppercase) => Case::Lower,
            _ if word == keyword => Case::Capitalized,
            _ => return None,
        };
        self.0 = rest;
        Some(case)
    }

    /// Takes `text` if it comes next.
    pub fn exactly(&mut self, text: &str) {
        self.0 = self.0.strip_prefix(text).unwrap_or(self.0);
    }

    /// Takes the first keyword of `table` that comes next.
    pub fn any_of<T: Copy>(
        &mut self,
        table: &[(&'static str, T)],
    ) -> Option<(&'static str, T, Case)> {
        table.iter().find_map(|&(name, meaning)| Some((name, meaning, self.keyword(name)?)))
    }

    /// Takes one character, or one quoted text. Each character comes with whether it was quoted.
    pub fn literal(&mut self, mut emit: impl FnMut(char, bool)) {
        let mut characters = self.0.chars();
        match characters.next() {
            Some('"') => {
                while let Some(c) = characters.next().filter(|&c| c != '"') {
                    emit(if c == '\\' { characters.next().unwrap_or(c) } else { c }, true);
                }
            }
            Some('\\') if characters.as_str().starts_with('"') => {
                characters.next();
                emit('"', false);
            }
            Some(c) => emit(c, false),
            None => {}
        }
        self.0 = characters.as_str();
    }
}

/// What follows the first `count` characters.
pub fn skip(text: &str, count: i64) -> &str {
    &text[offset(text, count)..]
}
