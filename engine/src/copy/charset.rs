//! The encodings that COPY converts. Each but UTF-8 has one byte for a character, and includes
//! ASCII, so rows can be found before they are converted.

use std::borrow::Cow;

use encoding_rs::{Encoding, mem};
use firesteel_catalog::{Error, Result, bail, error};

/// How the names of PostgreSQL's other encodings start.
const OTHERS: [&str; 14] = [
    "latin", "iso8859", "win", "koi8", "euc", "sjis", "shiftjis", "big5", "gbk", "gb18030", "uhc",
    "johab", "mule", "sqlascii",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// `encoding_rs` takes this name for Windows-1252, as browsers do.
    Latin1,
    Other(&'static Encoding),
}

impl Charset {
    pub fn named(name: &str) -> Result<Self> {
        let plain = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        Ok(match plain.as_str() {
            "utf8" | "unicode" => Self::Utf8,
            "latin1" | "iso88591" => Self::Latin1,
            "latin2" | "iso88592" => Self::Other(encoding_rs::ISO_8859_2),
            "latin9" | "iso885915" => Self::Other(encoding_rs::ISO_8859_15),
            "win1250" | "windows1250" => Self::Other(encoding_rs::WINDOWS_1250),
            "win1251" | "windows1251" => Self::Other(encoding_rs::WINDOWS_1251),
            "win1252" | "windows1252" => Self::Other(encoding_rs::WINDOWS_1252),
            _ if OTHERS.iter().any(|start| plain.starts_with(start)) => {
                return Err(Error::unsupported(format_args!("the encoding {name} in COPY")));
            }
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "argument to option \"encoding\" must be a valid encoding name"
            ),
        })
    }

    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes),
            Self::Latin1 => mem::decode_latin1(bytes),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes).0,
        }
    }

    /// Converts the UTF-8 that `out` has from `start` on.
    pub fn encode(self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if self == Self::Utf8 || out[start..].is_ascii() {
            return Ok(());
        }
        let written = out.split_off(start);
        let text = String::from_utf8_lossy(&written);
        let encoded = match self {
            Self::Other(encoding) => {
                let (bytes, _, is_lossy) = encoding.encode(&text);
                (!is_lossy).then_some(bytes)
            }
            _ => mem::is_str_latin1(&text).then(|| mem::encode_latin1_lossy(&text)),
        };
        let missing =
            || error!(UNTRANSLATABLE_CHARACTER, "a character has no equivalent in COPY's encoding");
        encoded.map(|bytes| out.extend_from_slice(&bytes)).ok_or_else(missing)
    }
}
