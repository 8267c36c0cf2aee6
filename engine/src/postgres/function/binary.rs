//! Functions on `bytea` and `uuid`, hashes and encodings.

use std::borrow::Cow;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use uuid::Uuid;

use super::strings::substring_range;
use super::{Registry, scalar};
use crate::postgres::input::{parse_bytea, parse_hex, utf8};
use crate::postgres::value::Name;

/// The bytes in one of MIME's lines of 76 characters, each of which PostgreSQL ends.
const BASE64_LINE: usize = 57;
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));

pub fn register(r: &mut Registry) {
    for name in ["length", "octet_length"] {
        scalar!(r, name, |bytes: &[u8]| -> i32 { bytes.len() as i32 });
    }
    scalar!(r, "||", |a: &[u8], b: &[u8]| -> Vec<u8> { [a, b].concat() });
    for name in ["substring", "substr"] {
        scalar!(r, name, |bytes: &[u8], start: i32| -> &[u8] {
            &bytes[(start.max(1) as usize - 1).min(bytes.len())..]
        });
        scalar!(r, name, |bytes: &[u8], start: i32, count: i32| -> &[u8] {
            let (start, end) = substring_range(start, count)?;
            &bytes[(start as usize).min(bytes.len())..(end as usize).min(bytes.len())]
        });
    }
    scalar!(r, "bit_length", |bytes: &[u8]| -> i32 { (bytes.len() as i32).saturating_mul(8) });
    scalar!(r, "bit_count", |bytes: &[u8]| -> i64 {
        bytes.iter().map(|byte| i64::from(byte.count_ones())).sum()
    });
    scalar!(r, "strpos", |bytes: &[u8], part: &[u8]| -> i32 {
        memchr::memmem::find(bytes, part).map_or(0, |at| at as i32 + 1)
    });
    scalar!(r, "btrim", |bytes: &[u8], set: &[u8]| -> &[u8] {
        trim_end(trim_start(bytes, set), set)
    });
    scalar!(r, "ltrim", |bytes: &[u8], set: &[u8]| -> &[u8] { trim_start(bytes, set) });
    scalar!(r, "rtrim", |bytes: &[u8], set: &[u8]| -> &[u8] { trim_end(bytes, set) });
    scalar!(r, "overlay", |bytes: &[u8], with: &[u8], start: i32| -> Vec<u8> {
        overlay(bytes, with, start, with.len() as i32)?
    });
    scalar!(r, "overlay", |bytes: &[u8], with: &[u8], start: i32, count: i32| -> Vec<u8> {
        overlay(bytes, with, start, count)?
    });
    scalar!(r, "get_byte", |bytes: &[u8], index: i32| -> i32 {
        bytes[within(index.into(), bytes.len())?].into()
    });
    scalar!(r, "set_byte", |bytes: &[u8], index: i32, value: i32| -> Vec<u8> {
        let mut changed = bytes.to_vec();
        changed[within(index.into(), bytes.len())?] = value as u8;
        changed
    });
    scalar!(r, "get_bit", |bytes: &[u8], index: i64| -> i32 {
        let bit = within(index, bytes.len() * 8)?;
        i32::from((bytes[bit / 8] >> (bit % 8)) & 1)
    });
    scalar!(r, "set_bit", |bytes: &[u8], index: i64, value: i32| -> Vec<u8> {
        let (bit, mut changed) = (within(index, bytes.len() * 8)?, bytes.to_vec());
        match value {
            0 => changed[bit / 8] &= !(1 << (bit % 8)),
            1 => changed[bit / 8] |= 1 << (bit % 8),
            _ => bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"),
        }
        changed
    });
    scalar!(r, "md5", |text: &str| -> String { hex::encode(Md5::digest(text)) });
    scalar!(r, "md5", |bytes: &[u8]| -> String { hex::encode(Md5::digest(bytes)) });
    scalar!(r, "sha224", |bytes: &[u8]| -> Vec<u8> { Sha224::digest(bytes).to_vec() });
    scalar!(r, "sha256", |bytes: &[u8]| -> Vec<u8> { Sha256::digest(bytes).to_vec() });
    scalar!(r, "sha384", |bytes: &[u8]| -> Vec<u8> { Sha384::digest(bytes).to_vec() });
    scalar!(r, "sha512", |bytes: &[u8]| -> Vec<u8> { Sha512::digest(bytes).to_vec() });
    scalar!(r, "encode", |bytes: &[u8], format: &str| -> String { encode(bytes, format)? });
    scalar!(r, "decode", |text: &str, format: &str| -> Vec<u8> { decode(text, format)? });
    scalar!(r, "convert_to", |text: &str, encoding: &str| -> Vec<u8> {
        Encoding::named(encoding)?.write(text)?
    });
    scalar!(r, "convert_from", |bytes: &[u8], encoding: &str| -> Cow<str> {
        Encoding::named(encoding)?.read(bytes)?
    });
    scalar!(r, "convert", |bytes: &[u8], from: &str, to: &str| -> Vec<u8> {
        Encoding::named(to)?.write(&Encoding::named(from)?.read(bytes)?)?
    });
    scalar!(r, "length", |bytes: &[u8], encoding: &str| -> i32 {
        Encoding::named(encoding)?.read(bytes)?.chars().count() as i32
    });
    for name in ["pg_client_encoding", "getdatabaseencoding"] {
        scalar!(r, name, || -> Name<&str> { Name("UTF8") });
    }
    scalar!(r, "gen_random_uuid", || -> Uuid {
        uuid::Builder::from_random_bytes(rand::random()).into_uuid()
    })
    .volatile();
}

fn within(index: i64, length: usize) -> Result<usize> {
    usize::try_from(index).ok().filter(|&index| index < length).ok_or_else(|| {
        error!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{}", length as i64 - 1)
    })
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| set.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
}

fn overlay(bytes: &[u8], with: &[u8], start: i32, count: i32) -> Result<Vec<u8>> {
    let (_, kept) = substring_range(1, start.saturating_sub(1))?;
    let clamp = |at: i64| at.clamp(0, bytes.len() as i64) as usize;
    Ok([&bytes[..clamp(kept)], with, &bytes[clamp(kept + i64::from(count))..]].concat())
}

enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    fn named(name: &str) -> Result<Self> {
        match name.replace(['-', '_'], "").to_ascii_lowercase().as_str() {
            "utf8" | "unicode" | "sqlascii" => Ok(Self::Utf8),
            "latin1" | "iso88591" => Ok(Self::Latin1),
            _ => Err(Error::unsupported(format_args!("the encoding {name}"))),
        }
    }

    fn read(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        match self {
            // A zero byte is no character in either, and the UTF-8 reader says so.
            Self::Latin1 if !bytes.contains(&0) => Ok(encoding_rs::mem::decode_latin1(bytes)),
            _ => utf8(bytes).map(Cow::from),
        }
    }

    fn write(self, text: &str) -> Result<Vec<u8>> {
        let narrow = |c| {
            u8::try_from(c).map_err(|_| {
                error!(
                    CHARACTER_NOT_IN_REPERTOIRE,
                    "character \"{c}\" has no equivalent in encoding \"LATIN1\""
                )
            })
        };
        match self {
            Self::Utf8 => Ok(text.into()),
            Self::Latin1 => text.chars().map(narrow).collect(),
        }
    }
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let escape = |&byte: &u8| match byte {
        b'\\' => "\\\\".to_owned(),
        1..=127 => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    Ok(match format.to_ascii_lowercase().as_str() {
        "hex" => hex::encode(bytes),
        "base64" => {
            let line = |bytes: &[u8]| {
                BASE64.encode(bytes) + if bytes.len() == BASE64_LINE { "\n" } else { "" }
            };
            bytes.chunks(BASE64_LINE).map(line).collect()
        }
        "escape" => bytes.iter().map(escape).collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    })
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    match format.to_ascii_lowercase().as_str() {
        "hex" => parse_hex(text),
        "base64" => BASE64
            .decode(text.split_ascii_whitespace().join(""))
            .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid base64 data: {cause}")),
        "escape" if text.starts_with("\\x") => {
            bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")
        }
        "escape" => parse_bytea(text),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    }
}
