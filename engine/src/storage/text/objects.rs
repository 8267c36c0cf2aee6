//! The objects of some JSON text, and their members. Values are found, and not yet checked.

use std::ops::Range;

use crate::copy::Window;

pub type Problem = &'static str;
pub const UNCLOSED: Problem = "a JSON object is never closed";

/// The end of the string that starts at `at`. None goes on past its line.
#[inline(always)]
fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = Window::find(bytes, at + 1, *b"\"\\\n")?;
        match bytes[at] {
            b'"' => return Some(at + 1),
            b'\\' if bytes.get(at + 1) != Some(&b'\n') => at += 1,
            _ => return None,
        }
    }
}

/// The same for an object or an array.
fn nested_end(bytes: &[u8], mut at: usize, is_line_based: bool) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        at = Window::find(bytes, at, *b"\"{}[]\n")?;
        match bytes[at] {
            b'"' => at = string_end(bytes, at)? - 1,
            b'{' | b'[' => depth += 1,
            b'\n' if is_line_based => return None,
            b'\n' => {}
            _ if depth <= 1 => return Some(at + 1),
            _ => depth -= 1,
        }
        at += 1;
    }
}

/// The length of the whole objects that `bytes` start with, wherever their lines end.
pub fn whole_objects(bytes: &[u8]) -> Option<usize> {
    let mut end = None;
    while let Some(open) = Window::find(bytes, end.unwrap_or(0), *b"{")
        && let Some(next) = nested_end(bytes, open, false)
    {
        end = Some(next);
    }
    end
}

/// What last stood between a value and the one before it, such as `, "id": `. Most objects repeat
/// these, and so need only have their values found.
struct Lead<'a> {
    written: &'a [u8],
    start: Window,
    /// The bytes of `start` that are past its end.
    beyond: u32,
    /// Without its quotes.
    key: &'a str,
}

pub struct Objects<'a> {
    text: &'a str,
    is_line_based: bool,
    at: usize,
    leads: Vec<Lead<'a>>,
    /// Those of the current object.
    pub values: Vec<Range<usize>>,
    /// How many of its first keys are those that were last seen in their places.
    pub familiar: usize,
    /// The arrays that were opened around objects, less those that were closed.
    pub open_arrays: i64,
}

impl<'a> Objects<'a> {
    pub fn new(text: &'a str, is_line_based: bool) -> Self {
        Self {
            text,
            is_line_based,
            at: 0,
            leads: Vec::new(),
            values: Vec::new(),
            familiar: 0,
            open_arrays: 0,
        }
    }

    /// Of the current object's value number `ordinal`, as it is written.
    pub fn key(&self, ordinal: usize) -> &'a str {
        self.leads[ordinal].key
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
        let (start, outcome) = (self.at, self.object());
        if outcome.is_err() {
            let line_end = Window::find(bytes, start, *b"\n").filter(|_| self.is_line_based);
            self.at = line_end.unwrap_or(bytes.len());
            self.leads.clear();
        }
        Some((start..self.at, outcome))
    }

    /// The next byte that is not a space.
    fn peek(&mut self) -> Result<u8, Problem> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b'\n') if self.is_line_based => return Err(UNCLOSED),
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                found => return found.copied().ok_or(UNCLOSED),
            }
        }
    }

    fn accept(&mut self, byte: u8) -> Result<bool, Problem> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    /// Passes all before the next value. Gives false at the end of the object.
    fn lead(&mut self) -> Result<bool, Problem> {
        let (bytes, start, ordinal) = (self.text.as_bytes(), self.at, self.values.len());
        (ordinal > 0 || self.accept(b'{')?).ok_or("expected a JSON object")?;
        if self.accept(b'}')? {
            return Ok(false);
        }
        (ordinal == 0 || self.accept(b',')?).ok_or("expected a comma or a closing brace")?;
        (self.peek()? == b'"').ok_or("expected a key in double quotes")?;
        let open = self.at;
        self.at = string_end(bytes, open).ok_or(UNCLOSED)?;
        let key = &self.text[open + 1..self.at - 1];
        self.accept(b':')?.ok_or("expected a colon after a key")?;
        self.peek()?;
        let beyond = u32::MAX.unbounded_shl((self.at - start) as u32);
        let lead =
            Lead { written: &bytes[start..self.at], start: Window::at(bytes, start), beyond, key };
        self.familiar = self.familiar.min(ordinal);
        match self.leads.get_mut(ordinal) {
            Some(known) => *known = lead,
            None => self.leads.push(lead),
        }
        Ok(true)
    }

    fn object(&mut self) -> Result<(), Problem> {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        self.values.clear();
        self.familiar = usize::MAX;
        loop {
            let repeats = |lead: &&Lead| {
                lead.start.same_as(Window::at(bytes, at)) | lead.beyond == u32::MAX
                    && (lead.written.len() <= Window::BYTES
                        || bytes[at..].starts_with(lead.written))
                    && bytes.get(at + lead.written.len()).is_some_and(|&next| next > b' ')
            };
            match self.leads.get(self.values.len()).filter(repeats) {
                Some(lead) => at += lead.written.len(),
                None => {
                    self.at = at;
                    if !self.lead()? {
                        return Ok(());
                    }
                    at = self.at;
                }
            }
            let end = match bytes[at] {
                b'"' => string_end(bytes, at),
                b'{' | b'[' => nested_end(bytes, at, self.is_line_based),
                _ => Window::find(bytes, at, *b",} \n\r\t"),
            };
            let end = end.ok_or(UNCLOSED)?;
            self.values.push(at..end);
            at = end;
        }
    }
}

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
            let twice = format!("{text}\n{text}");
            let mut objects = Objects::new(&twice, !is_pretty);
            for start in [0, text.len() + 1] {
                prop_assert_eq!(objects.advance(), Some((start..start + text.len(), Ok(()))));
                let member = |(at, value): (usize, &Range<usize>)| (objects.key(at).into(), &twice[value.clone()]);
                let found: Vec<json::Member> = objects.values.iter().enumerate().map(member).collect();
                prop_assert_eq!(found, json::members(&text).unwrap());
            }
            prop_assert_eq!(whole_objects(format!("[{text},{}", &text[..text.len() - 1]).as_bytes()), Some(text.len() + 1));
        }

        #[test]
        fn any_text_is_passed_through(text in "[a1\"\\\\{}\\[\\],:é\n ]{0,40}", is_line_based: bool) {
            let mut objects = Objects::new(&text, is_line_based);
            prop_assert!(std::iter::from_fn(|| objects.advance()).take(50).count() <= text.len());
        }
    }
}
