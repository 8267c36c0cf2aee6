//! Unicode's normal forms.

use std::borrow::Cow;

use firesteel_catalog::{Error, Result, Type, bail};
use unicode_normalization::UnicodeNormalization;

use super::{Registry, scalar};
use crate::postgres::value::{build, check_size};

pub fn register(r: &mut Registry) {
    scalar!(r, "normalize", |text: &str| -> Cow<str> { normalize(text, "NFC")? });
    scalar!(r, "normalize", |text: &str, form: &str| -> Cow<str> { normalize(text, form)? });
    scalar!(r, "is_normalized", |text: &str| -> bool { normalize(text, "NFC")? == text });
    scalar!(r, "is_normalized", |text: &str, form: &str| -> bool {
        normalize(text, form)? == text
    });
    // PostgreSQL has this conversion only for a few encodings of one byte.
    r.fixed("to_ascii", &[Type::TEXT], Type::TEXT, |call| {
        build::<&str>(call.rows, |row| match call.is_null(0, row) {
            true => Ok(None),
            false => Err(Error::unsupported("encoding conversion from UTF8 to ASCII")),
        })
    });
}

fn normalize<'a>(text: &'a str, form: &str) -> Result<Cow<'a, str>> {
    let characters: &mut dyn Iterator<Item = char> = match &*form.to_ascii_uppercase() {
        "NFC" => &mut text.nfc(),
        "NFD" => &mut text.nfd(),
        "NFKC" => &mut text.nfkc(),
        "NFKD" => &mut text.nfkd(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}"),
    };
    if text.is_ascii() {
        return Ok(text.into());
    }
    let mut normal = String::with_capacity(text.len());
    for c in characters {
        normal.push(c);
        check_size(normal.len())?;
    }
    Ok(normal.into())
}
