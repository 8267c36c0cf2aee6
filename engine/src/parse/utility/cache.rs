//! The grammar of Spark's statements about the cache.

use firesteel_catalog::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{CacheTable, Command, Syntax};

impl Grammar<'_, '_> {
    pub(super) fn caching(&mut self) -> Result<Option<Command>> {
        let has_path =
            matches!(self.parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_));
        Ok(Some(if self.accept("cache") {
            Command::Cache(Box::new(self.cache_table()?))
        } else if self.accept("uncache table") {
            Command::Uncache { if_exists: self.accept("if exists"), name: self.name()? }
        } else if self.accept("clear cache") {
            Command::ClearCache
        } else if self.accept("refresh table") {
            Command::RefreshTable(self.name()?)
        } else if has_path && self.accept("refresh") {
            Command::RefreshPath(self.parser.parse_literal_string().syntax()?)
        } else {
            return Ok(None);
        }))
    }

    fn cache_table(&mut self) -> Result<CacheTable> {
        let is_lazy = self.accept("lazy");
        let name = self.expect("table").and_then(|()| self.name())?;
        let mut level = None;
        if self.accept("options") {
            for (key, value) in self.bracketed(Self::option)? {
                if key != "storagelevel" {
                    return Err(Error::unsupported(format_args!("the cache option \"{key}\"")));
                }
                level = Some(value);
            }
        }
        let has_query = self.accept("as") || !self.is_at_end();
        let view = has_query.then(|| self.view(name.clone())).transpose()?;
        Ok(CacheTable { name, is_lazy, level, view })
    }
}
