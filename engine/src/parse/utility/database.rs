//! The grammar of the statements about whole databases.

use firesteel_catalog::{Error, Result, bail};
use sqlparser::tokenizer::Token;

use super::Grammar;

use crate::parse::{Command, DatabaseAction, RoleName};

const C_LOCALES: &[&str] = &["c", "posix", "c.utf8"];

/// The options of CREATE DATABASE, with the values that hold for every database here.
const OPTIONS: &[(&str, &[&str])] = &[
    ("template", &["template0", "template1"]),
    ("encoding", &["utf8", "unicode", "6"]),
    ("locale", C_LOCALES),
    ("lc_collate", C_LOCALES),
    ("lc_ctype", C_LOCALES),
    ("locale_provider", &["libc"]),
    ("tablespace", &["pg_default"]),
    ("allow_connections", &["true", "on", "1"]),
    ("is_template", &["false", "off", "0"]),
    ("connection limit", &["-1"]),
    ("strategy", &["wal_log", "file_copy"]),
];

impl Grammar<'_, '_> {
    pub(super) fn database(&mut self) -> Result<Option<Command>> {
        let (name, action) = if self.accept("create database") {
            if self.accept("if not exists") {
                return Err(Error::unsupported("CREATE DATABASE IF NOT EXISTS")
                    .with_hint("What Spark calls a database is a schema: use CREATE SCHEMA."));
            }
            let name = self.identifier()?;
            self.accept("with");
            let (mut owner, mut location) = (RoleName::Current, None);
            while !self.is_at_end() {
                if self.accept("location") {
                    let _ = self.parser.consume_token(&Token::Eq);
                    location = Some(self.string()?);
                    continue;
                }
                if !self.accept("owner") {
                    self.database_option()?;
                    continue;
                }
                let _ = self.parser.consume_token(&Token::Eq);
                if !self.accept("default") {
                    owner = self.role_name()?;
                }
            }
            (name, DatabaseAction::Create { owner, location })
        } else if self.accept("drop database") {
            let (if_exists, name) = (self.accept("if exists"), self.identifier()?);
            self.accept("with");
            let is_forced = !self.bracketed(|this| this.expect("force"))?.is_empty();
            (name, DatabaseAction::Drop { if_exists, is_forced })
        } else if self.accept("comment on database") {
            (self.identifier()?, DatabaseAction::Comment(self.comment_text()?))
        } else {
            return Ok(None);
        };
        if name.is_empty() {
            bail!(SYNTAX_ERROR, "zero-length delimited identifier");
        }
        Ok(Some(Command::Database { name, action }))
    }

    fn database_option(&mut self) -> Result<()> {
        self.refuse("icu_locale icu_rules collation_version oid", "in CREATE DATABASE")?;
        let Some((option, accepted)) = OPTIONS.iter().find(|(option, _)| self.accept(option))
        else {
            return self.expected("an option of CREATE DATABASE");
        };
        let _ = self.parser.consume_token(&Token::Eq);
        if self.accept("default") {
            return Ok(());
        }
        let value = self.value()?;
        if !accepted.contains(&value.to_ascii_lowercase().replace("utf-8", "utf8").as_str()) {
            let option = option.to_ascii_uppercase();
            return Err(Error::unsupported(format_args!("a database with {option} {value}"))
                .with_hint(format!("{option} can be {}.", accepted.join(" or "))));
        }
        Ok(())
    }
}
