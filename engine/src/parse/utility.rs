//! The grammar of statements that neither query nor change rows, on sqlparser's tokens.

mod alter;
mod cache;
mod column;
pub mod copy;
mod cursor;
mod database;
mod define;
mod index;
mod loading;
mod privilege;
mod role;
mod table;
mod upkeep;

use std::sync::Arc;

use firesteel_catalog::{Error, Result, SqlState};
pub use index::parse_index;
use itertools::Itertools;
use sqlparser::ast::{self, TransactionAccessMode, TransactionMode};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::{
    Command, Discarded, Name, Parsed, Statement, Syntax, TransactionCommand, TransactionModes,
    identifier, modify,
};
use crate::postgres::input::parse_bool;
use crate::postgres::names::quote_identifier;
use crate::postgres::settings::Scope;

/// Words that start a statement of PostgreSQL or Spark which Firesteel does not run.
const OTHER_STATEMENTS: &str = "call checkpoint cluster describe do import listen load lock notify refresh reindex security use";

pub fn parse_command(parser: &mut Parser, sql: &str, longest_chain: usize) -> Result<Command> {
    let mut grammar = Grammar { parser, sql, longest_chain };
    match grammar.command() {
        Err(error) if error.state() == SqlState::FEATURE_NOT_SUPPORTED => {
            while !grammar.is_at_end() {
                grammar.parser.advance_token();
            }
            Ok(Command::Unsupported(error))
        }
        parsed => parsed,
    }
}

struct Grammar<'a, 'p> {
    parser: &'a mut Parser<'p>,
    sql: &'a str,
    longest_chain: usize,
}

impl Grammar<'_, '_> {
    fn word_at(&self, ahead: usize) -> Option<String> {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::Word(word) if word.quote_style.is_none() => {
                Some(word.value.to_ascii_lowercase())
            }
            _ => None,
        }
    }

    /// Consumes `phrase`, which is words in lower case, if it comes next.
    fn accept(&mut self, phrase: &str) -> bool {
        let matches = phrase
            .split(' ')
            .enumerate()
            .all(|(at, word)| self.word_at(at).as_deref() == Some(word));
        if matches {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        matches
    }

    fn accept_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.accept(phrase))
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser.expected_ref(what, self.parser.peek_token_ref()).syntax()
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.accept(phrase) { Ok(()) } else { self.expected(&phrase.to_ascii_uppercase()) }
    }

    /// Refuses the clause that starts with the next word, if that is one of `words`.
    fn refuse(&self, words: &str, context: &str) -> Result<()> {
        match self.word_at(0).filter(|next| words.split(' ').contains(&next.as_str())) {
            Some(word) => {
                Err(Error::unsupported(format_args!("{} {context}", word.to_ascii_uppercase())))
            }
            None => Ok(()),
        }
    }

    fn is_at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::SemiColon | Token::EOF)
    }

    fn identifier(&mut self) -> Result<String> {
        Ok(identifier(&self.parser.parse_identifier().syntax()?))
    }

    fn name(&mut self) -> Result<Name> {
        Ok(Name::from(&self.parser.parse_object_name(false).syntax()?))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in brackets, or nothing.
    fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.parser.consume_token(&Token::LParen) || self.parser.consume_token(&Token::RParen) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.parser.expect_token(&Token::RParen).syntax().map(|_| items)
    }

    fn command(&mut self) -> Result<Command> {
        let first = self.word_at(0).unwrap_or_default();
        if matches!(first.as_str(), "" | "select" | "with" | "values" | "table") {
            return match define::select_into(self.query()?)? {
                Ok(table) => Ok(Command::Define(Box::new(table))),
                Err(query) => modify::from_query(query),
            };
        }
        if matches!(first.as_str(), "insert" | "update" | "delete" | "merge") {
            return modify::from_statement(self.parser.parse_statement().syntax()?, None);
        }
        if let Some(command) = self.caching()? {
            return Ok(command);
        }
        if let Some(command) = self.loading()? {
            return Ok(command);
        }
        if let Some(command) = self.cursor_command()? {
            return Ok(command);
        }
        if let Some(command) = self.role_command()? {
            return Ok(Command::Role(command));
        }
        if let Some(command) = self.privilege_command()? {
            return Ok(command);
        }
        if let Some(command) = self.database()? {
            return Ok(command);
        }
        if let Some(define) = self.define()? {
            return Ok(Command::Define(Box::new(define)));
        }
        if self.accept("copy") {
            return self.copy();
        }
        if let Some(command) = self.upkeep()? {
            return Ok(command);
        }
        if let Some(command) = self.transaction()? {
            return Ok(Command::Transaction(command));
        }
        let phrases = ["explain", "set", "reset"];
        let more = ["show", "prepare", "execute", "deallocate", "discard", "unlisten"];
        match phrases.into_iter().chain(more).find(|phrase| self.accept(phrase)) {
            Some("explain") => self.explain(),
            Some("set") => self.set(),
            Some("reset") if self.accept("all") => Ok(Command::ResetAll),
            Some("reset") => Ok(Command::Set {
                name: self.setting()?,
                value: None,
                scope: Scope::Connection,
                tag: "RESET",
            }),
            Some("show") if self.accept("all") => Ok(Command::Show(None)),
            Some("show")
                if self.accept_any(&[
                    "tables",
                    "databases",
                    "schemas",
                    "views",
                    "columns",
                    "partitions",
                    "functions",
                    "create",
                ]) =>
            {
                Err(Error::unsupported("Spark's SHOW statement")
                    .with_hint("Query information_schema."))
            }
            Some("show") => Ok(Command::Show(Some(self.setting()?))),
            Some("prepare") => self.prepare(),
            Some("execute") => {
                let name = self.identifier()?;
                Ok(Command::Execute {
                    name,
                    arguments: self.bracketed(|this| this.parser.parse_expr().syntax())?,
                })
            }
            Some("deallocate") => {
                self.accept("prepare");
                Ok(Command::Deallocate(if self.accept("all") {
                    None
                } else {
                    Some(self.identifier()?)
                }))
            }
            Some("discard") => {
                let all = [
                    ("all", Discarded::All),
                    ("plans", Discarded::Plans),
                    ("sequences", Discarded::Sequences),
                    ("temp", Discarded::Temporary),
                    ("temporary", Discarded::Temporary),
                ];
                let found = all.into_iter().find(|(word, _)| self.accept(word));
                found.map_or_else(
                    || self.expected("ALL, PLANS, SEQUENCES or TEMP"),
                    |own| Ok(Command::Discard(own.1)),
                )
            }
            Some(_) => {
                self.parser.advance_token();
                Ok(Command::Unlisten)
            }
            None => self
                .refuse(OTHER_STATEMENTS, "as a statement")
                .and_then(|()| self.expected("a statement")),
        }
    }

    fn query(&mut self) -> Result<Box<ast::Query>> {
        self.parser.parse_query().syntax()
    }

    fn transaction(&mut self) -> Result<Option<TransactionCommand>> {
        use TransactionCommand::*;
        let phrases = [
            "begin",
            "start transaction",
            "commit",
            "end",
            "rollback",
            "abort",
            "savepoint",
            "release",
        ];
        let more = ["set transaction", "set session characteristics as transaction"];
        let Some(phrase) = phrases.into_iter().chain(more).find(|phrase| self.accept(phrase))
        else {
            return Ok(None);
        };
        if !matches!(phrase, "savepoint" | "release") {
            self.accept_any(&["work", "transaction"]);
            self.refuse("and prepared", "after a transaction command")?;
        }
        Ok(Some(match phrase {
            "begin" => Begin { modes: self.transaction_modes()?, tag: "BEGIN" },
            "start transaction" => {
                Begin { modes: self.transaction_modes()?, tag: "START TRANSACTION" }
            }
            "commit" | "end" => Commit,
            "rollback" if self.accept_any(&["to savepoint", "to"]) => {
                RollbackTo(self.identifier()?)
            }
            "rollback" | "abort" => Rollback,
            "savepoint" => Savepoint(self.identifier()?),
            "release" => {
                self.accept("savepoint");
                Release(self.identifier()?)
            }
            _ => SetModes {
                modes: self.transaction_modes()?,
                as_default: phrase != "set transaction",
            },
        }))
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let setting = |mode| match mode {
            TransactionMode::IsolationLevel(level) => ("isolation", level.to_string()),
            TransactionMode::AccessMode(access) => {
                ("read_only", (access == TransactionAccessMode::ReadOnly).to_string())
            }
        };
        Ok(self.parser.parse_transaction_modes().syntax()?.into_iter().map(setting).collect())
    }

    /// A word, string or number, as text.
    fn value(&mut self) -> Result<String> {
        let sign = if self.parser.consume_token(&Token::Minus) { "-" } else { "" };
        let text = match &self.parser.peek_token_ref().token {
            Token::Word(_) => return self.identifier(),
            Token::Number(text, _)
            | Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text) => text,
            _ => return self.expected("a value"),
        };
        let text = format!("{sign}{text}");
        self.parser.advance_token();
        Ok(text)
    }

    /// Spark's `'key' [=] 'value'`.
    fn option(&mut self) -> Result<(String, String)> {
        let key = self.value()?.to_ascii_lowercase();
        let _ = self.parser.consume_token(&Token::Eq);
        Ok((key, self.value()?))
    }

    fn explain(&mut self) -> Result<Command> {
        let mut analyze = self.accept_any(&["analyze", "analyse"]);
        if !matches!(self.word_at(1).as_deref(), Some("select" | "with" | "values") | None) {
            let option = |this: &mut Self| {
                let name = this.identifier()?;
                let has_value =
                    !matches!(this.parser.peek_token_ref().token, Token::Comma | Token::RParen);
                Ok((name, if has_value { this.value()? } else { "on".to_owned() }))
            };
            for (name, value) in self.bracketed(option)? {
                match (name.as_str(), value.as_str()) {
                    ("analyze", _) => analyze = parse_bool(&value)?,
                    ("format", "text") | ("costs" | "verbose" | "buffers", "off" | "false") => {}
                    _ => {
                        return Err(Error::unsupported(format_args!(
                            "the EXPLAIN option {name} {value}"
                        )));
                    }
                }
            }
        }
        self.refuse(
            "verbose profile extended formatted insert update delete execute create",
            "after EXPLAIN",
        )?;
        Ok(Command::Explain { analyze, query: self.query()? })
    }

    fn setting(&mut self) -> Result<String> {
        let phrases = [
            ("time zone", "TimeZone"),
            ("transaction isolation level", "transaction_isolation"),
            ("session authorization", "session_authorization"),
        ];
        match phrases.into_iter().find(|(phrase, _)| self.accept(phrase)) {
            Some((_, name)) => Ok(name.to_owned()),
            None => Ok(self.name()?.parts.join(".")),
        }
    }

    fn set(&mut self) -> Result<Command> {
        self.refuse("constraints", "after SET")?;
        let has_scope = self.word_at(1).as_deref() != Some("authorization");
        let is_local = has_scope && !self.accept("session") && self.accept("local");
        let (name, value) = self.assignment()?;
        let scope = if is_local { Scope::Transaction } else { Scope::Connection };
        Ok(Command::Set { name, value, scope, tag: "SET" })
    }

    /// A setting, and its value unless that is the default.
    fn assignment(&mut self) -> Result<(String, Option<String>)> {
        let phrases = [
            ("time zone", "TimeZone"),
            ("names", "client_encoding"),
            ("schema", "search_path"),
            ("session authorization", "session_authorization"),
            ("role", "role"),
        ];
        let is_prefix = self.parser.peek_nth_token_ref(1).token == Token::Period;
        let name = match phrases.into_iter().find(|(phrase, _)| !is_prefix && self.accept(phrase)) {
            Some((_, name)) => {
                let _ = self.parser.consume_token(&Token::Eq) || self.accept("to");
                name.to_owned()
            }
            None => {
                let name = self.setting()?;
                if self.parser.consume_token(&Token::Eq) || self.accept("to") {
                    name
                } else {
                    return self.expected("= or TO");
                }
            }
        };
        let value = if self.accept("default") || name == "TimeZone" && self.accept("local") {
            None
        } else if name == "search_path" {
            Some(self.list(Self::value)?.iter().map(|schema| quote_identifier(schema)).join(", "))
        } else {
            self.refuse("interval", "as a setting's value")?;
            let value = self.list(Self::value)?.join(", ");
            // Spark writes a size without quotes, as in `128MB`.
            Some(if self.is_at_end() { value } else { value + &self.identifier()? })
        };
        Ok((name, value))
    }

    fn prepare(&mut self) -> Result<Command> {
        self.refuse("transaction", "after PREPARE")?;
        let name = self.identifier()?;
        let types = self.bracketed(Self::data_type)?;
        self.expect("as")?;
        if !matches!(
            self.word_at(0).as_deref(),
            None | Some(
                "select" | "with" | "values" | "table" | "insert" | "update" | "delete" | "merge"
            )
        ) {
            return self.expected("a query, or a statement that changes rows");
        }
        let parsed = Parsed {
            memory: Default::default(),
            is_one_of_several: false,
            command: self.command()?,
            sql: self.sql.into(),
            shown: format!("EXECUTE {name}").into(),
            longest_chain: self.longest_chain,
        };
        Ok(Command::Prepare { name, types, statement: Statement(Arc::new(parsed)) })
    }
}
