//! The grammar of CREATE INDEX.

use firesteel_catalog::Result;
use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::source::with_source;
use crate::parse::{CreateIndex, IndexBody, IndexKey, Name, Syntax, identifier, with_parser};

/// Reads back what an index's definition stores.
pub fn parse_index(sql: &str) -> Result<IndexBody> {
    with_parser(sql, |parser, longest_chain| Grammar { parser, sql, longest_chain }.index_body())
}

impl Grammar<'_, '_> {
    pub(super) fn create_index(&mut self, is_unique: bool) -> Result<CreateIndex> {
        let (is_concurrent, if_not_exists) =
            (self.accept("concurrently"), self.accept("if not exists"));
        let is_named = if_not_exists || self.word_at(0).as_deref() != Some("on");
        let name = is_named.then(|| self.identifier()).transpose()?;
        let table = self.expect("on").and_then(|()| self.table_name())?;
        let body = self.index_body()?;
        Ok(CreateIndex { name, table, is_unique, is_concurrent, if_not_exists, body })
    }

    fn index_body(&mut self) -> Result<IndexBody> {
        let method = if self.accept("using") { self.identifier()? } else { "btree".to_owned() };
        let keys = self.items(Self::index_key)?;
        let included = if self.accept("include") { self.names()? } else { Vec::new() };
        self.nulls_distinct()?;
        self.refuse("with tablespace", "in CREATE INDEX")?;
        let predicate = self.accept("where").then(|| self.expression()).transpose()?;
        Ok(IndexBody { method, keys, included, predicate })
    }

    fn index_key(&mut self) -> Result<IndexKey> {
        let is_call =
            matches!(self.parser.peek_nth_token_ref(1).token, Token::LParen | Token::Period);
        let (label, expression) = if is_call || self.is_next(&Token::LParen) {
            let (expr, sql) =
                with_source(self.parser, self.sql, |parser| parser.parse_prefix()).syntax()?;
            let mut inner = &expr;
            while let Expr::Nested(nested) = inner {
                inner = nested;
            }
            match inner {
                Expr::Identifier(column) => (identifier(column), None),
                Expr::Function(call) => (Name::from(&call.name).last().to_owned(), Some(sql)),
                _ => ("expr".to_owned(), Some(sql)),
            }
        } else {
            (self.identifier()?, None)
        };
        self.refuse("collate", "in an index")?;
        let mut options = String::new();
        if let Some(class) = self.word_at(0).filter(|word| word.ends_with("_ops")) {
            self.parser.advance_token();
            options = format!(" {class}");
        }
        let is_descending = !self.accept("asc") && self.accept("desc");
        let nulls_first = self.accept("nulls first") || !self.accept("nulls last") && is_descending;
        options += match (is_descending, nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        Ok(IndexKey { label, expression, options })
    }
}
