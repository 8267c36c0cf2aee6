//! The grammar of OPTIMIZE, VACUUM and ANALYZE.

use std::time::Duration;

use firesteel_catalog::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{Command, Name, Syntax};

impl Grammar<'_, '_> {
    pub(super) fn upkeep(&mut self) -> Result<Option<Command>> {
        if self.accept("optimize") {
            self.accept("table");
            let name = self.name()?;
            self.refuse("where zorder", "in OPTIMIZE")?;
            return Ok(Some(Command::Optimize(name)));
        }
        if self.accept_any(&["analyze", "analyse"]) {
            return self.analyze().map(|names| Some(Command::Analyze(names)));
        }
        if !self.accept("vacuum") {
            return Ok(None);
        }
        self.refuse("full freeze verbose", "in VACUUM")?;
        // Statistics are never stale, as each belongs to one file.
        self.accept_any(&["analyze", "analyse"]);
        if self.parser.peek_token_ref().token == Token::LParen {
            return Err(Error::unsupported("a list of VACUUM options"));
        }
        let has_names = !self.is_at_end() && !self.is_at_retention();
        let names = if has_names { self.list(Self::name)? } else { Vec::new() };
        let retention = self.accept("retain").then(|| self.hours()).transpose()?;
        self.refuse("dry", "in VACUUM")?;
        Ok(Some(Command::Vacuum { names, retention }))
    }

    fn analyze(&mut self) -> Result<Vec<Name>> {
        if self.accept("table") {
            let name = self.name()?;
            self.refuse("partition", "in ANALYZE")?;
            self.expect("compute statistics")?;
            self.accept("for all columns");
            self.refuse("for noscan", "in ANALYZE")?;
            return Ok(vec![name]);
        }
        self.refuse("verbose", "in ANALYZE")?;
        let is_at_list = |this: &Self| this.parser.peek_token_ref().token == Token::LParen;
        let has_names = !self.is_at_end() && !is_at_list(self);
        let names = if has_names { self.list(Self::name)? } else { Vec::new() };
        if is_at_list(self) {
            Err(Error::unsupported("a list of options or columns in ANALYZE"))
        } else {
            Ok(names)
        }
    }

    /// A table may be called `retain`.
    fn is_at_retention(&self) -> bool {
        self.word_at(0).as_deref() == Some("retain")
            && matches!(self.parser.peek_nth_token_ref(1).token, Token::Number(..))
    }

    fn hours(&mut self) -> Result<Duration> {
        const CENTURY_HOURS: u64 = 36_525 * 24;
        let hours = self.parser.parse_literal_uint().syntax()?;
        self.expect("hours").map(|()| Duration::from_hours(hours.min(CENTURY_HOURS)))
    }
}
