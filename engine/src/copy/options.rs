//! COPY's options, checked as PostgreSQL checks them.

use firesteel_catalog::{Column, Error, Result, bail, error};
use itertools::Itertools;

use super::charset::Charset;
use crate::parse::CopyArgument;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Absent,
    Present,
    /// It must have the names of the columns.
    Matching,
}

/// The delimiter, the quote and the escape are ASCII.
pub struct Options {
    pub format: Format,
    pub delimiter: u8,
    pub null: String,
    pub header: Header,
    pub quote: u8,
    pub escape: u8,
    pub charset: Charset,
    /// These three have an entry for each column that is copied.
    pub force_quote: Vec<bool>,
    pub force_not_null: Vec<bool>,
    pub force_null: Vec<bool>,
}

const NAMES: &str = "format freeze delimiter null default header quote escape force_quote \
    force_not_null force_null encoding";

/// The positions of the columns that `names` lists, or of all if it is empty.
pub fn chosen_columns(columns: &[Column], names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..columns.len()).collect());
    }
    if let Some(name) = names.iter().duplicates().next() {
        bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
    }
    let position = |name: &String| {
        let found = columns.iter().position(|column| column.name == *name);
        found.ok_or_else(|| error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))
    };
    names.iter().map(position).collect()
}

pub struct Given<'a>(pub &'a [(String, CopyArgument)]);

impl Given<'_> {
    pub fn get(&self, name: &str) -> Option<&CopyArgument> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, argument)| argument)
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(CopyArgument::Text(text)) => Ok(Some(text)),
            Some(_) => bail!(SYNTAX_ERROR, "{name} requires a parameter"),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        if matches!(self.get(name), Some(CopyArgument::Absent)) {
            return Ok(true);
        }
        match self.text(name)?.map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "on" | "1") => Ok(true),
            None | Some("false" | "off" | "0") => Ok(false),
            _ => bail!(SYNTAX_ERROR, "{name} requires a Boolean value"),
        }
    }

    fn byte(&self, name: &str, default: u8) -> Result<u8> {
        match self.text(name)?.map(str::as_bytes) {
            None => Ok(default),
            Some(&[byte]) => Ok(byte),
            _ => bail!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character"),
        }
    }

    fn header(&self) -> Result<Header> {
        match self.get("header") {
            Some(CopyArgument::Text(word)) if word.eq_ignore_ascii_case("match") => {
                Ok(Header::Matching)
            }
            _ => Ok(if self.flag("header")? { Header::Present } else { Header::Absent }),
        }
    }

    /// Which of the `chosen` columns the option lists.
    fn listed(&self, name: &str, columns: &[Column], chosen: &[usize]) -> Result<Vec<bool>> {
        let listed = match self.get(name) {
            Some(CopyArgument::AllColumns) => chosen.to_vec(),
            Some(CopyArgument::Columns(names)) => chosen_columns(columns, names)?,
            _ => Vec::new(),
        };
        if let Some(&stray) = listed.iter().find(|at| !chosen.contains(at)) {
            let (option, column) = (name.to_ascii_uppercase(), &columns[stray].name);
            bail!(INVALID_COLUMN_REFERENCE, "{option} column \"{column}\" not referenced by COPY");
        }
        Ok(chosen.iter().map(|at| listed.contains(at)).collect())
    }

    /// Refuses options that are unknown, repeated, or for another format or direction.
    fn format(&self, is_input: bool) -> Result<Format> {
        let names = || self.0.iter().map(|(name, _)| name.as_str());
        if let Some(name) = names().find(|name| !NAMES.split(' ').contains(name)) {
            bail!(SYNTAX_ERROR, "option \"{name}\" not recognized");
        }
        if !names().all_unique() {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
        let format = match self.text("format")? {
            None | Some("text") => Format::Text,
            Some("csv") => Format::Csv,
            Some("binary") => Format::Binary,
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "COPY format \"{other}\" not recognized"),
        };
        for (name, argument) in self.0 {
            let shown = name.to_ascii_uppercase();
            let is_list = matches!(argument, CopyArgument::Columns(_))
                || matches!(argument, CopyArgument::AllColumns) && name == "force_quote";
            match name.as_str() {
                _ if name.starts_with("force_") && !is_list => bail!(
                    INVALID_PARAMETER_VALUE,
                    "argument to option \"{name}\" must be a list of column names"
                ),
                "delimiter" | "null" | "default" if format == Format::Binary => {
                    bail!(SYNTAX_ERROR, "cannot specify {shown} in BINARY mode")
                }
                "default" => return Err(Error::unsupported("the DEFAULT option of COPY")),
                "quote" | "escape" | "force_quote" | "force_not_null" | "force_null"
                    if format != Format::Csv =>
                {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY {shown} available only in CSV mode")
                }
                "force_quote" if is_input => {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY {shown} only available using COPY TO")
                }
                "force_not_null" | "force_null" if !is_input => {
                    bail!(FEATURE_NOT_SUPPORTED, "COPY {shown} only available using COPY FROM")
                }
                _ => {}
            }
        }
        Ok(format)
    }
}

impl Options {
    /// For copying the `chosen` ones of `columns`.
    pub fn new(
        given: &[(String, CopyArgument)],
        is_input: bool,
        columns: &[Column],
        chosen: &[usize],
    ) -> Result<Self> {
        let given = Given(given);
        let format = given.format(is_input)?;
        let (delimiter, null) = if format == Format::Csv { (b',', "") } else { (b'\t', "\\N") };
        let quote = given.byte("quote", b'"')?;
        // Rows in files are as frozen as they can be, whatever this says.
        given.flag("freeze")?;
        let options = Self {
            format,
            delimiter: given.byte("delimiter", delimiter)?,
            null: given.text("null")?.unwrap_or(null).to_owned(),
            header: given.header()?,
            quote,
            escape: given.byte("escape", quote)?,
            charset: given.text("encoding")?.map_or(Ok(Charset::Utf8), Charset::named)?,
            force_quote: given.listed("force_quote", columns, chosen)?,
            force_not_null: given.listed("force_not_null", columns, chosen)?,
            force_null: given.listed("force_null", columns, chosen)?,
        };
        options.check(is_input).map(|()| options)
    }

    fn check(&self, is_input: bool) -> Result<()> {
        let (delimiter, is_csv) = (char::from(self.delimiter), self.format == Format::Csv);
        let starts_escape = matches!(delimiter, '\\' | '.' | 'a'..='z' | '0'..='9');
        if self.header == Header::Matching && !is_input {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO");
        }
        if self.format == Format::Binary && self.header != Header::Absent {
            bail!(FEATURE_NOT_SUPPORTED, "cannot specify HEADER in BINARY mode");
        }
        if self.format == Format::Binary && self.charset != Charset::Utf8 {
            return Err(Error::unsupported("an encoding other than UTF8 in a binary COPY"));
        }
        if matches!(delimiter, '\n' | '\r') {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be newline or carriage return");
        }
        if self.null.contains(['\n', '\r']) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "COPY null representation cannot use newline or carriage return"
            );
        }
        if !is_csv && starts_escape {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be \"{delimiter}\"");
        }
        if is_csv && self.delimiter == self.quote {
            bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote must be different");
        }
        if self.null.contains(delimiter) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "COPY delimiter must not appear in the NULL specification"
            );
        }
        if is_csv && self.null.contains(char::from(self.quote)) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "CSV quote character must not appear in the NULL specification"
            );
        }
        Ok(())
    }
}
