//! The grammar of DECLARE, FETCH, MOVE and CLOSE.

use firesteel_catalog::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{Command, DeclareCursor, Direction};

impl Grammar<'_, '_> {
    pub(super) fn cursor_command(&mut self) -> Result<Option<Command>> {
        let shows_rows = self.accept("fetch");
        Ok(Some(if shows_rows || self.accept("move") {
            let direction = self.direction()?;
            self.accept_any(&["from", "in"]);
            Command::Fetch { name: self.identifier()?, direction, shows_rows }
        } else if self.accept("declare") {
            Command::Declare(self.declaration()?)
        } else if self.accept("close") {
            Command::Close((!self.accept("all")).then(|| self.identifier()).transpose()?)
        } else {
            return Ok(None);
        }))
    }

    fn declaration(&mut self) -> Result<DeclareCursor> {
        let (name, mut is_binary, mut can_scroll) = (self.identifier()?, false, false);
        while !self.accept("cursor") {
            if self.accept("binary") {
                is_binary = true;
            } else if self.accept("scroll") {
                can_scroll = true;
            } else if !self.accept_any(&["no scroll", "insensitive", "asensitive"]) {
                return self.expected("CURSOR");
            }
        }
        let is_held = !self.accept("without hold") && self.accept("with hold");
        self.expect("for")?;
        Ok(DeclareCursor { name, is_binary, can_scroll, is_held, query: self.query()? })
    }

    fn count(&mut self) -> Result<Option<i64>> {
        if self.accept("all") {
            return Ok(Some(i64::MAX));
        }
        let _ = self.parser.consume_token(&Token::Plus);
        if !matches!(self.parser.peek_token_ref().token, Token::Number(..) | Token::Minus) {
            return Ok(None);
        }
        match self.value()?.parse::<i64>() {
            Ok(count) if count > i64::MIN => Ok(Some(count)),
            _ => bail!(SYNTAX_ERROR, "a cursor moves by a whole number of rows"),
        }
    }

    fn direction(&mut self) -> Result<Direction> {
        // A lone word is the cursor's name.
        let is_last =
            matches!(self.parser.peek_nth_token_ref(1).token, Token::SemiColon | Token::EOF);
        let words =
            ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"];
        let word = words.into_iter().find(|word| !is_last && self.accept(word));
        Ok(match (word, self.count()?) {
            (Some("next"), None) => Direction::Onward(1),
            (Some("prior"), None) => Direction::Onward(-1),
            (Some("first"), None) => Direction::Absolute(1),
            (Some("last"), None) => Direction::Absolute(-1),
            (Some("absolute"), Some(row)) => Direction::Absolute(row),
            (Some("relative"), Some(rows)) => Direction::Relative(rows),
            (None | Some("forward"), rows) => Direction::Onward(rows.unwrap_or(1)),
            (Some("backward"), rows) => Direction::Onward(-rows.unwrap_or(1)),
            _ => bail!(SYNTAX_ERROR, "syntax error in the direction of a cursor"),
        })
    }
}
