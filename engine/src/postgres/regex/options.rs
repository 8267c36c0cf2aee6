//! The flags of a regular expression.

use firesteel_catalog::{Error, Result, error};

use super::invalid;

#[derive(Default)]
pub struct Options {
    pub is_literal: bool,
    pub ignores_case: bool,
    pub ignores_space: bool,
    /// Whether `^` and `$` match at each line.
    pub anchors_lines: bool,
    /// Whether `.` and `[^…]` refuse a newline.
    pub stops_at_newline: bool,
}

impl Options {
    /// Applies `flags`, then the options that the pattern starts with, and gives the rest of it.
    pub fn read<'a>(flags: &str, pattern: &'a str) -> Result<(Self, &'a str)> {
        let mut options = Self::default();
        options.apply(&flags.replace('g', ""), |flag| {
            error!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\"")
        })?;
        if options.is_literal {
            return Ok((options, pattern));
        }
        if let Some(literal) = pattern.strip_prefix("***=") {
            return Ok((Self { is_literal: true, ..options }, literal));
        }
        let pattern = pattern.strip_prefix("***:").unwrap_or(pattern);
        let embedded =
            pattern.strip_prefix("(?").filter(|rest| rest.starts_with(char::is_alphabetic));
        let Some(embedded) = embedded else { return Ok((options, pattern)) };
        let malformed = || invalid("invalid embedded option");
        let (letters, rest) = embedded.split_once(')').ok_or_else(malformed)?;
        options.apply(letters, |_| malformed())?;
        Ok((options, rest))
    }

    fn apply(&mut self, letters: &str, unknown: impl Fn(char) -> Error) -> Result<()> {
        for letter in letters.chars() {
            match letter {
                'q' => self.is_literal = true,
                'i' | 'c' => self.ignores_case = letter == 'i',
                'x' | 't' => self.ignores_space = letter == 'x',
                'n' | 'm' | 'p' | 'w' | 's' => {
                    self.anchors_lines = "nmw".contains(letter);
                    self.stops_at_newline = "nmp".contains(letter);
                }
                'b' | 'e' => {
                    let what = format_args!("the regular expression option \"{letter}\"");
                    return Err(Error::unsupported(what));
                }
                _ => return Err(unknown(letter)),
            }
        }
        Ok(())
    }
}
