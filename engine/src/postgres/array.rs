//! The text form of arrays: `{1,2,NULL,"a b"}`.

use firesteel_catalog::{Error, Result, error};

pub fn multidimensional() -> Error {
    Error::unsupported("an array of more than one dimension")
}

/// Splits a literal into the texts of its elements.
pub fn parse(literal: &str) -> Result<Vec<Option<String>>> {
    let malformed =
        || error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{literal}\"");
    let trimmed = literal.trim_ascii();
    if trimmed.starts_with('[') && trimmed.contains("]={") {
        return Err(Error::unsupported("an array with explicit bounds"));
    }
    let body =
        trimmed.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    let mut elements = Vec::new();
    let mut chars = body.trim_ascii_start().chars().peekable();
    while chars.peek().is_some() {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let is_quoted = chars.next_if_eq(&'"').is_some();
        // Space is trimmed from the end of an unquoted element, but not past an escape.
        let (mut text, mut kept) = (String::new(), 0);
        loop {
            match chars.next_if(|&c| is_quoted || c != ',') {
                Some('\\') => {
                    text.push(chars.next().ok_or_else(malformed)?);
                    kept = text.len();
                }
                Some('"') if is_quoted => break,
                Some('{') if !is_quoted && text.is_empty() => return Err(multidimensional()),
                Some('"' | '{' | '}') if !is_quoted => return Err(malformed()),
                Some(c) => text.push(c),
                None if is_quoted || text.is_empty() => return Err(malformed()),
                None => break,
            }
        }
        if !is_quoted {
            text.truncate(text.trim_ascii_end().len().max(kept));
        }
        let is_null = !is_quoted && kept == 0 && text.eq_ignore_ascii_case("null");
        elements.push((!is_null).then_some(text));
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        match (chars.next(), chars.peek()) {
            (None, _) | (Some(','), Some(_)) => {}
            _ => return Err(malformed()),
        }
    }
    Ok(elements)
}

/// Puts the element that starts at `start` in quotes, if it needs them.
pub fn quote_element(out: &mut Vec<u8>, start: usize) {
    let text = &out[start..];
    let is_special = |byte: &u8| b"{},\"\\".contains(byte) || byte.is_ascii_whitespace();
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}
