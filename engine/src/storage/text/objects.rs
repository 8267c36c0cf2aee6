//! The objects of some JSON text, and their members. Values are found, and not yet checked.

use std::ops::Range;

use crate::copy::Marks;

pub type Problem = &'static str;

/// Where the quotes and backslashes are.
struct Strings<'a> {
    bytes: &'a [u8],
    marks: Marks,
}

impl<'a> Strings<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let mut marks = Marks::new(bytes, *b"\"\\");
        marks.add(bytes.len());
        Self { bytes, marks }
    }

    /// The end of the string that starts at `at`, if that is no later than `limit`.
    #[inline]
    fn string_end(&self, mut at: usize, limit: usize) -> Option<usize> {
        at += 1;
        while at < limit {
            at = self.marks.next(at);
            match self.bytes[..limit].get(at)? {
                b'"' => return Some(at + 1),
                _ => at += 2,
            }
        }
        None
    }

    /// The same for an object or an array.
    fn nested_end(&self, mut at: usize, limit: usize) -> Option<usize> {
        let mut depth = 0usize;
        loop {
            match self.bytes[..limit].get(at)? {
                b'"' => at = self.string_end(at, limit)? - 1,
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => return Some(at + 1),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
    }
}

/// The length of the whole objects that `bytes` start with, wherever their lines end.
pub fn whole_objects(bytes: &[u8]) -> Option<usize> {
    let (strings, mut end) = (Strings::new(bytes), None);
    while let Some(open) = memchr::memchr(b'{', &bytes[end.unwrap_or(0)..])
        && let Some(next) = strings.nested_end(end.unwrap_or(0) + open, bytes.len())
    {
        end = Some(next);
    }
    end
}

pub struct Objects<'a> {
    text: &'a str,
    strings: Strings<'a>,
    is_line_based: bool,
    at: usize,
    /// The end of the line, or of the text.
    limit: usize,
    /// Of the current object, as they are written: each key without its quotes, and its value.
    pub members: Vec<(&'a str, &'a str)>,
    /// The arrays that were opened around objects, less those that were closed.
    pub open_arrays: i64,
}

impl<'a> Objects<'a> {
    pub fn new(text: &'a str, is_line_based: bool) -> Self {
        let (strings, limit) =
            (Strings::new(text.as_bytes()), if is_line_based { 0 } else { text.len() });
        Self { text, strings, is_line_based, at: 0, limit, members: Vec::new(), open_arrays: 0 }
    }

    /// Moves to the next object, and gives where it lies. One with a problem takes the rest of its
    /// line, or of the text.
    pub fn advance(&mut self) -> Option<(Range<usize>, Result<(), Problem>)> {
        let bytes = self.text.as_bytes();
        loop {
            match bytes.get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' | b',' => {}
                b'[' if !self.is_line_based => self.open_arrays += 1,
                b']' if !self.is_line_based => self.open_arrays -= 1,
                _ => break,
            }
            self.at += 1;
        }
        let start = self.at;
        if start >= self.limit {
            self.limit =
                memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |own| start + own);
        }
        let outcome = self.object().inspect_err(|_| self.at = self.limit);
        Some((start..self.at, outcome))
    }

    /// The next byte that is not a space.
    #[inline]
    fn peek(&mut self) -> Result<u8, Problem> {
        loop {
            match self.text.as_bytes()[..self.limit].get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                found => return found.copied().ok_or(UNCLOSED),
            }
        }
    }

    #[inline]
    fn accept(&mut self, byte: u8) -> Result<bool, Problem> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    #[inline]
    fn value(&mut self) -> Result<&'a str, Problem> {
        let (first, start, limit) = (self.peek()?, self.at, self.limit);
        let ends_word = |byte: &u8| matches!(byte, b',' | b'}' | ..=b' ');
        let end = match first {
            b'"' => self.strings.string_end(start, limit),
            b'{' | b'[' => self.strings.nested_end(start, limit),
            _ => {
                self.text.as_bytes()[start..limit].iter().position(ends_word).map(|own| start + own)
            }
        };
        self.at = end.ok_or(UNCLOSED)?;
        Ok(&self.text[start..self.at])
    }

    fn object(&mut self) -> Result<(), Problem> {
        self.members.clear();
        self.accept(b'{')?.ok_or("expected a JSON object")?;
        while !self.accept(b'}')? {
            (self.members.is_empty() || self.accept(b',')?)
                .ok_or("expected a comma or a closing brace")?;
            (self.peek()? == b'"').ok_or("expected a key in double quotes")?;
            let key = self.value()?;
            self.accept(b':')?.ok_or("expected a colon after a key")?;
            let value = self.value()?;
            self.members.push((&key[1..key.len() - 1], value));
        }
        Ok(())
    }
}

pub const UNCLOSED: Problem = "a JSON object is never closed";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::postgres::json;

    fn values() -> impl Strategy<Value = serde_json::Value> {
        let text = "[a\"\\\\{}\\[\\],:é\n ]{0,5}";
        let scalars = prop_oneof![
            any::<Option<bool>>().prop_map(Into::into),
            any::<i32>().prop_map(Into::into),
            text.prop_map(Into::into)
        ];
        scalars.prop_recursive(3, 12, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Into::into),
                prop::collection::vec((text, inner), 0..3)
                    .prop_map(|members| members.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn members_are_those_that_serde_finds(one in values(), other in values(), is_pretty: bool) {
            let object = serde_json::json!({"one": one, "other": other});
            let text = if is_pretty { format!("{object:#}") } else { object.to_string() };
            let mut objects = Objects::new(&text, !is_pretty);
            prop_assert_eq!(objects.advance(), Some((0..text.len(), Ok(()))));
            let found: Vec<json::Member> = objects.members.iter().map(|own| (own.0.into(), own.1)).collect();
            prop_assert_eq!(found, json::members(&text).unwrap());
            prop_assert_eq!(whole_objects(format!("[{text},{}", &text[..text.len() - 1]).as_bytes()), Some(text.len() + 1));
        }

        #[test]
        fn any_text_is_passed_through(text in "[a1\"\\\\{}\\[\\],:é\n ]{0,40}", is_line_based: bool) {
            let mut objects = Objects::new(&text, is_line_based);
            prop_assert!(std::iter::from_fn(|| objects.advance()).take(50).count() <= text.len());
        }
    }
}
