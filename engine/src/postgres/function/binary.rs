//! Functions on `bytea` and `uuid`, hashes and encodings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use uuid::Uuid;

use super::strings::substring_range;
use super::{Registry, scalar};
use crate::postgres::input::{parse_bytea, parse_hex};

/// MIME's line length, at which PostgreSQL breaks base64.
const BASE64_LINE: usize = 76;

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
    scalar!(r, "get_byte", |bytes: &[u8], index: i32| -> i32 {
        let byte = usize::try_from(index).ok().and_then(|index| bytes.get(index));
        let last = bytes.len() as i64 - 1;
        i32::from(*byte.ok_or_else(|| {
            error!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{last}")
        })?)
    });
    scalar!(r, "md5", |text: &str| -> String { hex::encode(Md5::digest(text)) });
    scalar!(r, "md5", |bytes: &[u8]| -> String { hex::encode(Md5::digest(bytes)) });
    scalar!(r, "sha224", |bytes: &[u8]| -> Vec<u8> { Sha224::digest(bytes).to_vec() });
    scalar!(r, "sha256", |bytes: &[u8]| -> Vec<u8> { Sha256::digest(bytes).to_vec() });
    scalar!(r, "sha384", |bytes: &[u8]| -> Vec<u8> { Sha384::digest(bytes).to_vec() });
    scalar!(r, "sha512", |bytes: &[u8]| -> Vec<u8> { Sha512::digest(bytes).to_vec() });
    scalar!(r, "encode", |bytes: &[u8], format: &str| -> String { encode(bytes, format)? });
    scalar!(r, "decode", |text: &str, format: &str| -> Vec<u8> { decode(text, format)? });
    scalar!(r, "convert_to", |text: &str, encoding: &str| -> &[u8] {
        require_utf8(encoding).map(|()| text.as_bytes())?
    });
    scalar!(r, "convert_from", |bytes: &[u8], encoding: &str| -> &str {
        require_utf8(encoding)?;
        crate::postgres::input::utf8(bytes)?
    });
    scalar!(r, "gen_random_uuid", || -> Uuid {
        uuid::Builder::from_random_bytes(rand::random()).into_uuid()
    })
    .volatile();
}

fn require_utf8(encoding: &str) -> Result<()> {
    match encoding.replace('-', "").eq_ignore_ascii_case("utf8") {
        true => Ok(()),
        false => Err(Error::unsupported(format_args!("the encoding {encoding}"))),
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
            bytes.chunks(BASE64_LINE / 4 * 3).map(|line| BASE64_STANDARD.encode(line)).join("\n")
        }
        "escape" => bytes.iter().map(escape).collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    })
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    match format.to_ascii_lowercase().as_str() {
        "hex" => parse_hex(text),
        "base64" => BASE64_STANDARD
            .decode(text.split_ascii_whitespace().join(""))
            .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid base64 data: {cause}")),
        "escape" => parse_bytea(text),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    }
}
