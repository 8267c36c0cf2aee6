//! CSV's grammar: the rows and fields of some bytes.

use std::borrow::Cow;
use std::ops::Range;

use crate::copy::{Marks, Window};

/// All are ASCII, and none is zero.
#[derive(Clone, Copy)]
pub struct Syntax {
    pub separator: u8,
    pub quote: u8,
    /// What may stand before a quote or itself, within quotes. A quote may always be doubled.
    pub escape: u8,
}

#[derive(Clone)]
pub struct Field {
    pub range: Range<usize>,
    /// Whether the range is the value. If not, it is all that the row has for it, with the quotes.
    pub is_literal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Unclosed,
    /// Text follows a closing quote, in a value that has `\"`.
    Backslash,
}

impl Syntax {
    /// The quote that closes the one at `open`, and whether any between them is escaped.
    #[inline]
    fn closing(self, bytes: &[u8], open: usize) -> Option<(usize, bool)> {
        let (mut at, mut has_escapes) = (open + 1, false);
        loop {
            at = Window::find(bytes, at, [self.quote, self.escape])?;
            if self.is_escape(&bytes[at..]) {
                (at, has_escapes) = (at + 2, true);
            } else if bytes[at] == self.quote {
                return Some((at, has_escapes));
            } else {
                at += 1;
            }
        }
    }

    fn is_escape(self, bytes: &[u8]) -> bool {
        matches!(*bytes, [first, next, ..] if first == self.quote && next == self.quote
            || first == self.escape && (next == self.quote || next == self.escape))
    }

    /// The length of the whole rows that `bytes` start with. It looks only at the quotes.
    pub fn whole_rows(self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut end) = (0, None);
        loop {
            let starts_field = |&place: &usize| {
                place
                    .checked_sub(1)
                    .is_none_or(|before| [self.separator, b'\n', b'\r'].contains(&bytes[before]))
            };
            let open = memchr::memchr_iter(self.quote, &bytes[at..])
                .map(|own| at + own)
                .find(starts_field);
            let ending = memchr::memrchr2(b'\n', b'\r', &bytes[at..open.unwrap_or(bytes.len())]);
            end = ending.map(|own| at + own + 1).or(end);
            match open.and_then(|open| self.closing(bytes, open)) {
                Some((close, _)) => at = close + 1,
                None => return end,
            }
        }
    }

    #[cold]
    fn unquoted(self, field: &str) -> String {
        let (bytes, mut value, mut at) = (field.as_bytes(), Vec::new(), 1);
        let close = self.closing(bytes, 0).map_or(bytes.len(), |own| own.0);
        while at < close {
            at += usize::from(self.is_escape(&bytes[at..close]));
            value.push(bytes[at]);
            at += 1;
        }
        value.extend(bytes.get(close + 1..).unwrap_or_default());
        String::from_utf8_lossy(&value).into_owned()
    }
}

pub struct Rows<'a> {
    text: &'a str,
    syntax: Syntax,
    /// The separators and line ends, and the end of the text.
    stops: Marks,
    at: usize,
    /// Of the current row.
    pub fields: Vec<Field>,
    pub flaw: Option<Flaw>,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        let mut stops = Marks::new(text.as_bytes(), [syntax.separator, b'\n', b'\r']);
        stops.add(text.len());
        Self { text, syntax, stops, at: 0, fields: Vec::new(), flaw: None }
    }

    /// Moves to the next row that is not blank, and gives where it lies.
    pub fn advance(&mut self) -> Option<Range<usize>> {
        let bytes = self.text.as_bytes();
        while self.at < bytes.len() {
            let (start, mut at, mut stops) = (self.at, self.at, self.stops.cursor(self.at));
            self.fields.clear();
            self.flaw = None;
            let end = loop {
                let end = if bytes.get(at) == Some(&self.syntax.quote) {
                    let end = self.quoted_field(at);
                    stops = self.stops.cursor(end);
                    self.stops.take(&mut stops)
                } else {
                    let end = self.stops.take(&mut stops);
                    self.fields.push(Field { range: at..end, is_literal: true });
                    end
                };
                at = end + 1;
                if bytes.get(end) != Some(&self.syntax.separator) {
                    break end;
                }
            };
            self.at = at + usize::from(bytes[end..].starts_with(b"\r\n"));
            let is_blank = |field: &Field| {
                field.is_literal && bytes[field.range.clone()].iter().all(u8::is_ascii_whitespace)
            };
            if !self.fields.iter().all(is_blank) {
                return Some(start..end);
            }
        }
        None
    }

    /// Gives its end.
    fn quoted_field(&mut self, open: usize) -> usize {
        let closing = self.syntax.closing(self.text.as_bytes(), open);
        let end = closing.map_or(self.text.len(), |(close, _)| self.stops.next(close + 1));
        let field = match closing {
            Some((close, false)) if end == close + 1 => {
                Field { range: open + 1..close, is_literal: true }
            }
            _ => Field { range: open..end, is_literal: false },
        };
        match closing {
            None => self.flaw = Some(Flaw::Unclosed),
            Some((close, _)) if end > close + 1 && self.text[open..end].contains("\\\"") => {
                self.flaw = Some(Flaw::Backslash)
            }
            Some(_) => {}
        }
        self.fields.push(field);
        end
    }

    #[inline]
    pub fn value(&self, field: &Field) -> Cow<'a, str> {
        let written = &self.text[field.range.clone()];
        if field.is_literal { written.into() } else { self.syntax.unquoted(written).into() }
    }

    pub fn values(&self) -> Vec<String> {
        self.fields.iter().map(|field| self.value(field).into_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SYNTAX: Syntax = Syntax { separator: b',', quote: b'"', escape: b'"' };

    fn rows(text: &str) -> Vec<Vec<String>> {
        let mut rows = Rows::new(text, SYNTAX);
        let all = std::iter::from_fn(|| rows.advance().map(|_| rows.values()));
        all.filter(|row| !row.concat().trim().is_empty()).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn rows_are_those_of_the_csv_crate_wherever_a_block_ends(text in "[aé ,\"\n\r]{0,90}", cut in 0..90usize) {
            let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
            let expected: Vec<Vec<String>> = reader
                .into_records()
                .map(|row| row.unwrap().iter().map(str::to_owned).collect::<Vec<_>>())
                .filter(|row| !row.concat().trim().is_empty())
                .collect();
            let end = SYNTAX.whole_rows(&text.as_bytes()[..cut.min(text.len())]).unwrap_or(0);
            prop_assert_eq!([rows(&text[..end]), rows(&text[end..])].concat(), expected);
        }
    }
}
