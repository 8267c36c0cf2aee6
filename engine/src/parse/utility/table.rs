//! The grammar of what CREATE TABLE puts after the name.

use std::collections::BTreeMap;

use firesteel_catalog::{Column, Error, Result};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::source::with_source;
use crate::parse::{DeclaredKey, Syntax, TableContents, resolve_type};

const KEY_OPTIONS: &str = "deferrable include initially nulls using with";

impl Grammar<'_, '_> {
    pub(super) fn table_contents(&mut self) -> Result<TableContents> {
        let has_only_names =
            matches!(self.parser.peek_nth_token_ref(2).token, Token::Comma | Token::RParen);
        let has_brackets = self.parser.peek_token_ref().token == Token::LParen;
        let column_names =
            if has_only_names { self.bracketed(Self::identifier)? } else { Vec::new() };
        let mut keys = Vec::new();
        let columns =
            self.bracketed(|this| this.element(&mut keys))?.into_iter().flatten().collect();
        let (mut format, mut location, mut options) = (None, None, BTreeMap::new());
        loop {
            if self.accept_any(&["stored as", "using"]) {
                format = Some(self.identifier()?);
            } else if self.accept("location") {
                location = Some(self.parser.parse_literal_string().syntax()?);
            } else if self.accept("options") {
                options.extend(self.bracketed(Self::option)?);
            } else if !self.accept("on commit preserve rows") {
                break;
            }
        }
        self.refuse(
            "on partitioned partition clustered inherits with tablespace tblproperties",
            "in CREATE TABLE",
        )?;
        match (format, location.or_else(|| options.remove("path"))) {
            (Some(_), Some(_)) if !keys.is_empty() => {
                Err(Error::unsupported("a key on a table over files"))
            }
            (Some(format), Some(location)) => {
                Ok(TableContents::Files { columns, format, location, options })
            }
            (Some(_), None) => Err(Error::unsupported("a file format without a LOCATION")),
            (None, Some(_)) => self.expected("STORED AS or USING"),
            (None, None) if has_brackets && column_names.is_empty() => {
                Ok(TableContents::Empty { columns, keys })
            }
            (None, None) => {
                let query = self.expect("as").and_then(|()| self.query())?;
                let with_data = self.accept("with data") || !self.accept("with no data");
                Ok(TableContents::Query { column_names, query, with_data })
            }
        }
    }

    /// A column, or a constraint of the whole table.
    fn element(&mut self, keys: &mut Vec<DeclaredKey>) -> Result<Option<Column>> {
        if let Some(key) = self.key()? {
            let columns = self.bracketed(Self::identifier)?;
            if columns.is_empty() {
                return self.expected("a list of columns");
            }
            keys.push(DeclaredKey { columns, ..key });
            return self.refuse(KEY_OPTIONS, "in a key").map(|()| None);
        }
        let mut column = Column::new(
            self.identifier()?,
            resolve_type(&self.parser.parse_data_type().syntax()?)?,
        );
        loop {
            if self.accept("not null") {
                column.nullable = false;
            } else if self.accept("default") {
                // A following NOT NULL belongs to the column, and not to the expression.
                let above_not = PostgreSqlDialect {}.prec_value(Precedence::Like);
                let source =
                    with_source(self.parser, self.sql, |parser| parser.parse_subexpr(above_not));
                column.default = Some(source.syntax()?.1);
            } else if let Some(key) = self.key()? {
                keys.push(DeclaredKey { columns: vec![column.name.clone()], ..key });
            } else if !self.accept("null") {
                return self.refuse("collate", "in CREATE TABLE").map(|()| Some(column));
            }
        }
    }

    /// The start of a key, if one is next. Other constraints are refused.
    fn key(&mut self) -> Result<Option<DeclaredKey>> {
        let name = self.accept("constraint").then(|| self.identifier()).transpose()?;
        let is_primary = self.accept("primary key");
        if is_primary || self.accept("unique") {
            self.refuse(KEY_OPTIONS, "in a key")?;
            return Ok(Some(DeclaredKey { name, is_primary, columns: Vec::new() }));
        }
        self.refuse("check foreign references generated like", "in CREATE TABLE")?;
        name.map_or(Ok(None), |_| Err(Error::unsupported("a named constraint other than a key")))
    }
}
