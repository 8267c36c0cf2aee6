//! The grammar of OPTIMIZE and VACUUM.

use std::time::Duration;

use firesteel_catalog::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{Command, Syntax};

impl Grammar<'_, '_> {
    pub(super) fn upkeep(&mut self) -> Result<Option<Command>> {
        if self.accept("optimize") {
            self.accept("table");
            let name = self.name()?;
            self.refuse("where zorder", "in OPTIMIZE")?;
            return Ok(Some(Command::Optimize(name)));
        }
        if !self.accept("vacuum") {
            return Ok(None);
        }
        self.refuse("full freeze verbose", "in VACUUM")?;
        // Every write records its own statistics, so they are current already.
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
