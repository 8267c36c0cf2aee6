//! Bytes that sort as `jsonb` values do.

use firesteel_catalog::Result;

use crate::postgres::json::{self, Kind};

pub fn sort_key(document: &str) -> Result<Vec<u8>> {
    // An empty array is less than any scalar, but only at the top.
    let mut key = Vec::new();
    if document != "[]" {
        write(document, 0, &mut key)?;
    }
    Ok(key)
}

/// No key is a prefix of another, so those of a container's parts can follow each other.
fn write(value: &str, depth: usize, key: &mut Vec<u8>) -> Result<()> {
    json::check_depth(depth)?;
    match Kind::of(value) {
        Kind::Null => key.push(0),
        Kind::String => {
            key.push(1);
            write_text(&json::to_text(value)?.unwrap_or_default(), key);
        }
        Kind::Number => {
            key.push(2);
            write_number(value, key);
        }
        Kind::Boolean => key.extend([3, u8::from(value == "true")]),
        Kind::Array => {
            let elements = json::elements(value)?;
            key.push(4);
            key.extend((elements.len() as u32).to_be_bytes());
            for element in elements {
                write(element, depth + 1, key)?;
            }
        }
        Kind::Object => {
            let members = json::members(value)?;
            key.push(5);
            key.extend((members.len() as u32).to_be_bytes());
            for (name, member) in members {
                write_text(&name, key);
                write(member, depth + 1, key)?;
            }
        }
    }
    Ok(())
}

fn write_text(text: &str, key: &mut Vec<u8>) {
    // UTF-8 has no byte 255, so adding one frees zero to end the text.
    key.extend(text.bytes().map(|byte| byte + 1).chain([0]));
}

/// Works on the digits, as a document's numbers may have more of them than a numeric holds.
fn write_number(number: &str, key: &mut Vec<u8>) {
    let digits = number.trim_start_matches('-');
    let is_negative = digits.len() < number.len();
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let length = (whole.len() as u32).to_be_bytes();
    let magnitude =
        length.into_iter().chain(whole.bytes()).chain(fraction.trim_end_matches('0').bytes());
    key.push(u8::from(!is_negative));
    key.extend(magnitude.chain([0]).map(|byte| if is_negative { !byte } else { byte }));
}
