//! The grammar of COPY. Its options are checked when it runs.

use std::sync::Arc;

use firesteel_catalog::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{Command, Name, Parsed, Statement, Syntax};

pub struct CopyCommand {
    pub subject: CopySubject,
    /// Where the rows go, if not to the client.
    pub location: Option<String>,
    pub options: Vec<(String, CopyArgument)>,
}

/// An empty list of columns stands for them all.
pub enum CopySubject {
    IntoTable(Name, Vec<String>),
    OutOfTable(Name, Vec<String>),
    OutOfQuery(Statement),
}

#[derive(Clone)]
pub enum CopyArgument {
    Absent,
    Text(String),
    Columns(Vec<String>),
    AllColumns,
}

impl Grammar<'_, '_> {
    pub(super) fn copy(&mut self) -> Result<Command> {
        let mut options = Vec::new();
        let subject = if self.parser.consume_token(&Token::LParen) {
            let statement = self.copied_statement()?;
            self.parser.expect_token(&Token::RParen).syntax()?;
            self.expect("to").map(|()| CopySubject::OutOfQuery(statement))?
        } else {
            if self.accept("binary") {
                options.push(format("binary"));
            }
            let (table, columns) = (self.name()?, self.bracketed(Self::identifier)?);
            match self.accept("from") {
                true => CopySubject::IntoTable(table, columns),
                false => self.expect("to").map(|()| CopySubject::OutOfTable(table, columns))?,
            }
        };
        let location = self.copy_location(matches!(subject, CopySubject::IntoTable(..)))?;
        if self.accept_any(&["using delimiters", "delimiters"]) {
            options.push(("delimiter".to_owned(), CopyArgument::Text(self.value()?)));
        }
        self.accept("with");
        if self.parser.consume_token(&Token::LParen) {
            options.extend(self.list(|this| Ok((this.identifier()?, this.copy_argument()?)))?);
            self.parser.expect_token(&Token::RParen).syntax()?;
        } else {
            while let Some(option) = self.old_copy_option()? {
                options.push(option);
            }
        }
        if matches!(subject, CopySubject::IntoTable(..)) {
            self.refuse("where", "in COPY")?;
        }
        Ok(Command::Copy(Box::new(CopyCommand { subject, location, options })))
    }

    fn copied_statement(&mut self) -> Result<Statement> {
        if self.word_at(0).as_deref() == Some("merge") {
            return Err(Error::unsupported("MERGE in COPY"));
        }
        if !matches!(
            self.word_at(0).as_deref(),
            None | Some("select" | "with" | "values" | "table" | "insert" | "update" | "delete")
        ) {
            return self.expected("a query");
        }
        let (command, longest_chain) = (self.command()?, self.longest_chain);
        let sql: Arc<str> = self.sql.into();
        Ok(Statement(Arc::new(Parsed {
            memory: Default::default(),
            is_one_of_several: false,
            command,
            shown: Arc::clone(&sql),
            sql,
            longest_chain,
        })))
    }

    /// Either word serves for either direction, as in PostgreSQL.
    fn copy_location(&mut self, is_input: bool) -> Result<Option<String>> {
        if self.accept_any(&["stdin", "stdout"]) {
            return Ok(None);
        }
        let is_file = matches!(
            self.parser.peek_token_ref().token,
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_)
        );
        if is_file && !is_input {
            return self.value().map(Some);
        }
        if !is_file && !self.accept("program") {
            return self.expected("STDIN or STDOUT");
        }
        Err(Error::unsupported("COPY from a file on the server, or with a program,")
            .with_hint("Use COPY INTO, or STDIN as psql's \\copy does."))
    }

    fn copy_argument(&mut self) -> Result<CopyArgument> {
        if self.parser.consume_token(&Token::Mul) {
            return Ok(CopyArgument::AllColumns);
        }
        Ok(match self.parser.peek_token_ref().token {
            Token::Comma | Token::RParen => CopyArgument::Absent,
            Token::LParen => {
                self.parser.advance_token();
                let names = self.list(Self::value)?;
                self.parser.expect_token(&Token::RParen).syntax()?;
                CopyArgument::Columns(names)
            }
            _ => CopyArgument::Text(self.value()?),
        })
    }

    /// An option in the syntax without brackets.
    fn old_copy_option(&mut self) -> Result<Option<(String, CopyArgument)>> {
        let flags = ["binary", "csv", "header", "freeze"];
        let texts = ["delimiter", "null", "quote", "escape", "encoding"];
        let lists = ["force quote", "force not null", "force null"];
        let mut phrases = flags.into_iter().chain(texts).chain(lists);
        let Some(phrase) = phrases.find(|phrase| self.accept(phrase)) else { return Ok(None) };
        let argument = match phrase {
            "binary" | "csv" => return Ok(Some(format(phrase))),
            "header" | "freeze" => CopyArgument::Absent,
            "force quote" if self.parser.consume_token(&Token::Mul) => CopyArgument::AllColumns,
            _ if lists.contains(&phrase) => CopyArgument::Columns(self.list(Self::identifier)?),
            _ => {
                self.accept("as");
                CopyArgument::Text(self.value()?)
            }
        };
        Ok(Some((phrase.replace(' ', "_"), argument)))
    }
}

fn format(name: &str) -> (String, CopyArgument) {
    ("format".to_owned(), CopyArgument::Text(name.to_owned()))
}
