//! The grammar of CREATE TABLE.

use std::collections::BTreeMap;

use firesteel_catalog::{Column, Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{CreateTable, DeclaredLayout, Element, Syntax, TableContents};

/// What LIKE can be told to copy.
const PROPERTIES: [&str; 9] = [
    "comments",
    "compression",
    "constraints",
    "defaults",
    "generated",
    "identity",
    "indexes",
    "statistics",
    "storage",
];

/// What may follow the columns, in any order.
#[derive(Default)]
struct Clauses {
    format: Option<String>,
    location: Option<String>,
    options: BTreeMap<String, String>,
    layout: DeclaredLayout,
    comment: Option<String>,
    drops_at_commit: bool,
}

fn file_column(element: Element) -> Result<Column> {
    match element {
        Element::Column(own) if own.counter.is_none() && own.constraints.is_empty() => {
            Ok(own.column)
        }
        _ => Err(Error::unsupported("a constraint, a sequence or LIKE in a table over files")),
    }
}

impl Grammar<'_, '_> {
    pub(super) fn create_table(
        &mut self,
        is_temporary: bool,
        or_replace: bool,
        is_external: bool,
    ) -> Result<CreateTable> {
        let (if_not_exists, name) = (self.accept("if not exists"), self.name()?);
        if if_not_exists && or_replace {
            bail!(SYNTAX_ERROR, "OR REPLACE and IF NOT EXISTS cannot be used together");
        }
        let has_brackets = self.is_next(&Token::LParen);
        let column_names = match has_brackets && self.ends_item(2) {
            true => self.names()?,
            false => Vec::new(),
        };
        let mut elements = self.bracketed(Self::element)?;
        let Clauses { format, location, mut options, mut layout, comment, drops_at_commit } =
            self.table_clauses(&mut elements)?;
        let contents = match (format, location.or_else(|| options.remove("path"))) {
            (Some(format), url)
                if ["postgres", "postgresql", "jdbc"].contains(&format.as_str()) =>
            {
                if has_brackets || layout != DeclaredLayout::default() || is_temporary {
                    return Err(Error::unsupported(
                        "columns, a layout or TEMPORARY for a table of another server",
                    ));
                }
                options.extend(url.map(|own| ("url".to_owned(), own)));
                TableContents::Remote(options)
            }
            (Some(_), Some(_)) if layout.buckets.is_some() || !layout.sort_by.is_empty() => {
                return Err(Error::unsupported("buckets or a sort order for a table over files"));
            }
            (Some(_), Some(_)) if !column_names.is_empty() => {
                return self.expected("typed columns");
            }
            (Some(format), Some(location)) => {
                self.refuse("as", "after LOCATION")?;
                let columns = elements.into_iter().map(file_column).try_collect()?;
                let folder_columns = std::mem::take(&mut layout.partition_by);
                TableContents::Files { columns, format, location, options, folder_columns }
            }
            (None, Some(_)) => return self.expected("STORED AS or USING"),
            (_, None) if is_external => return self.expected("LOCATION"),
            (Some(format), None) if !["parquet", "heap"].contains(&format.as_str()) => {
                return Err(Error::unsupported(format_args!("storing a table as {format}")));
            }
            _ if !options.is_empty() => {
                return Err(Error::unsupported("OPTIONS without a LOCATION"));
            }
            _ if !elements.is_empty() || has_brackets && column_names.is_empty() => {
                self.refuse("as", "after columns with types")?;
                TableContents::Empty(elements)
            }
            _ => {
                self.expect("as")?;
                self.refuse("execute", "in CREATE TABLE")?;
                let query = self.query()?;
                TableContents::Query { column_names, query, with_data: self.with_data() }
            }
        };
        Ok(CreateTable {
            name,
            is_temporary,
            or_replace,
            if_not_exists,
            drops_at_commit,
            contents,
            layout,
            comment,
        })
    }

    pub(super) fn is_next(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    /// Whether the token so far `ahead` ends an item of a list in brackets.
    pub(super) fn ends_item(&self, ahead: usize) -> bool {
        matches!(self.parser.peek_nth_token_ref(ahead).token, Token::Comma | Token::RParen)
    }

    /// One or more items in brackets.
    pub(super) fn items<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen).syntax()?;
        let items = self.list(item)?;
        self.parser.expect_token(&Token::RParen).syntax().map(|_| items)
    }

    pub(super) fn names(&mut self) -> Result<Vec<String>> {
        self.items(Self::identifier)
    }

    fn table_clauses(&mut self, elements: &mut Vec<Element>) -> Result<Clauses> {
        let mut clauses = Clauses::default();
        loop {
            if self.accept_any(&["stored as", "using"]) {
                clauses.format = Some(self.identifier()?);
            } else if self.accept("location") {
                clauses.location = Some(self.parser.parse_literal_string().syntax()?);
            } else if self.accept("options") {
                clauses.options.extend(self.bracketed(Self::option)?);
            } else if self.accept("comment") {
                clauses.comment = Some(self.string()?);
            } else if self.accept("on commit drop") {
                clauses.drops_at_commit = true;
            } else if self.accept("on commit delete rows") {
                return Err(Error::unsupported("ON COMMIT DELETE ROWS"));
            } else if self.parser.peek_nth_token_ref(1).token == Token::LParen
                && self.accept("with")
            {
                self.storage_parameters()?;
            } else if self.accept("partitioned by") {
                clauses.layout.partition_by = self.items(|this| this.partition_key(elements))?;
            } else if self.accept("clustered by") {
                let columns = self.names()?;
                self.sort_order(&mut clauses.layout)?;
                self.expect("into")?;
                let count = self.parser.parse_literal_uint().syntax()?;
                clauses.layout.buckets = self.expect("buckets").map(|()| Some((columns, count)))?;
            } else if !self.sort_order(&mut clauses.layout)?
                && !self.accept_any(&["on commit preserve rows", "without oids"])
            {
                let others = "of partition cluster inherits with tablespace tblproperties like";
                return self.refuse(others, "in CREATE TABLE").map(|()| clauses);
            }
        }
    }

    /// Only `fillfactor`, which asks nothing of files that have no free space.
    fn storage_parameters(&mut self) -> Result<()> {
        let values = self.items(|this| {
            let name = this.name()?.parts.join(".");
            if name != "fillfactor" {
                return Err(Error::unsupported(format_args!("the storage parameter {name}")));
            }
            if this.parser.consume_token(&Token::Eq) { this.value() } else { Ok("true".into()) }
        })?;
        let [value] = &values[..] else {
            bail!(INVALID_PARAMETER_VALUE, "parameter \"fillfactor\" specified more than once");
        };
        let Some(percent) = value.trim().parse::<f64>().ok().filter(|own| own.is_finite()) else {
            bail!(
                INVALID_PARAMETER_VALUE,
                "invalid value for integer option \"fillfactor\": {value}"
            );
        };
        if !(10.0..=100.0).contains(&percent.round_ties_even()) {
            return Err(error!(
                INVALID_PARAMETER_VALUE,
                "value {value} out of bounds for option \"fillfactor\""
            )
            .with_detail("Valid values are between \"10\" and \"100\"."));
        }
        Ok(())
    }

    /// A name, or a column to add to `elements`.
    fn partition_key(&mut self, elements: &mut Vec<Element>) -> Result<String> {
        if self.ends_item(1) {
            return self.identifier();
        }
        if self.parser.peek_nth_token_ref(1).token == Token::LParen {
            return Err(Error::unsupported("partitioning by an expression"));
        }
        let declared = self.column()?;
        let name = declared.column.name.clone();
        elements.push(Element::Column(Box::new(declared)));
        Ok(name)
    }

    /// Gives whether SORTED BY came next.
    fn sort_order(&mut self, layout: &mut DeclaredLayout) -> Result<bool> {
        if !self.accept("sorted by") {
            return Ok(false);
        }
        layout.sort_by = self.items(|this| {
            let key = (this.identifier()?, !this.accept("asc") && this.accept("desc"));
            this.refuse("nulls", "in SORTED BY").map(|()| key)
        })?;
        Ok(true)
    }

    fn element(&mut self) -> Result<Element> {
        if !self.accept("like") {
            return Ok(match self.table_constraint()? {
                Some(constraint) => Element::Constraint(constraint),
                None => Element::Column(Box::new(self.column()?)),
            });
        }
        let (name, mut included) = (self.name()?, Vec::new());
        while let Some(verb) = ["including", "excluding"].into_iter().find(|verb| self.accept(verb))
        {
            let named = match PROPERTIES.into_iter().find(|word| self.accept(word)) {
                Some(word) => vec![word],
                None => self.expect("all").map(|()| PROPERTIES.to_vec())?,
            };
            included.retain(|word| !named.contains(word));
            included.extend(named.into_iter().filter(|_| verb == "including"));
        }
        Ok(Element::Like(name, included))
    }
}
