//! The grammar of CRAWL, COPY INTO and jobs.

use std::collections::BTreeMap;

use firesteel_catalog::{Error, Result, bail};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::source::source_since;
use crate::parse::{
    Command, CopyInto, Crawl, JobAction, JobCommand, JobTrigger, LoadSource, Syntax,
};
use crate::postgres::input::parse_bool;

impl Grammar<'_, '_> {
    pub(super) fn loading(&mut self) -> Result<Option<Command>> {
        let phrases = [
            "crawl",
            "copy into",
            "create job",
            "create or replace job",
            "alter job",
            "drop job",
            "run job",
        ];
        let Some(phrase) = phrases.into_iter().find(|phrase| self.accept(phrase)) else {
            return Ok(None);
        };
        Ok(Some(match phrase {
            "crawl" => {
                let location = self.string()?;
                self.expect("into schema")?;
                let schema = self.identifier()?;
                self.accept_any(&["options", "with"]);
                Command::Crawl(Crawl { location, schema, options: self.flags_and_values()? })
            }
            "copy into" => Command::CopyInto(Box::new(self.copy_into()?)),
            _ => Command::Job(self.job(phrase)?),
        }))
    }

    /// Options in brackets, if there are any. One with no value is true.
    fn flags_and_values(&mut self) -> Result<BTreeMap<String, String>> {
        let option = |this: &mut Self| match this.ends_item(1) {
            true => Ok((this.value()?.to_ascii_lowercase(), "true".to_owned())),
            false => this.option(),
        };
        Ok(self.bracketed(option)?.into_iter().collect())
    }

    fn setting_of(&mut self, phrase: &str) -> Result<Option<String>> {
        let is_next = self.accept(phrase);
        let _ = is_next && self.parser.consume_token(&Token::Eq);
        is_next.then(|| self.value()).transpose()
    }

    /// With Databricks's clauses, or with options in brackets as PostgreSQL's COPY has them.
    fn copy_into(&mut self) -> Result<CopyInto> {
        let (table, columns) = (self.name()?, self.bracketed(Self::identifier)?);
        self.expect("from")?;
        let source = if self.parser.consume_token(&Token::LParen) {
            let query = self.query()?;
            self.parser.expect_token(&Token::RParen).syntax().map(|_| LoadSource::Query(query))?
        } else {
            LoadSource::Location(self.string()?)
        };
        let (mut options, mut rejects) = (BTreeMap::new(), None);
        loop {
            if let Some(format) = self.setting_of("fileformat")? {
                options.insert("format".to_owned(), format);
            } else if let Some(pattern) = self.setting_of("pattern")? {
                options.insert("pattern".to_owned(), pattern);
            } else if self.accept("rejects into") {
                rejects = Some(self.name()?);
            } else if self.accept("force") {
                options.insert("force".to_owned(), "true".to_owned());
            } else if self.accept("copy_options") {
                let given = self.flags_and_values()?;
                if let Some(other) = given.keys().find(|own| *own != "force") {
                    return Err(Error::unsupported(format_args!("\"{other}\" in COPY_OPTIONS")));
                }
                options.extend(given);
            } else if self.accept_any(&["format_options", "options", "with"])
                || self.is_next(&Token::LParen)
            {
                options.extend(self.flags_and_values()?);
            } else {
                self.refuse("files validate credential encryption", "in COPY INTO")?;
                break;
            }
        }
        let is_forced = options.remove("force").map_or(Ok(false), |own| parse_bool(&own))?;
        let (format, pattern) = (options.remove("format"), options.remove("pattern"));
        Ok(CopyInto { table, columns, source, format, pattern, options, rejects, is_forced })
    }

    fn job(&mut self, phrase: &str) -> Result<JobCommand> {
        let if_not_exists = phrase == "create job" && self.accept("if not exists");
        let if_exists = phrase == "drop job" && self.accept("if exists");
        let name = self.identifier()?;
        let action = match phrase {
            "run job" => JobAction::Run,
            "drop job" => JobAction::Drop { if_exists, cascade: self.cascade() },
            "alter job" if self.accept("pause") => JobAction::Pause(true),
            "alter job" if self.accept("resume") => JobAction::Pause(false),
            "alter job" => {
                self.refuse("owner rename", "in ALTER JOB")?;
                JobAction::Reschedule(self.trigger()?)
            }
            _ => {
                let trigger = self.trigger()?;
                self.expect("as")?;
                JobAction::Create {
                    trigger,
                    sql: self.job_statement()?,
                    or_replace: phrase != "create job",
                    if_not_exists,
                }
            }
        };
        Ok(JobCommand { name, action })
    }

    fn trigger(&mut self) -> Result<JobTrigger> {
        if self.accept("after") {
            return self.identifier().map(JobTrigger::After);
        }
        self.expect("schedule")?;
        self.string().map(JobTrigger::Schedule)
    }

    fn job_statement(&mut self) -> Result<String> {
        // Checked first, so that nesting them cannot overflow the stack.
        if self.accept_any(&["create job", "create or replace job"]) {
            return Err(Error::unsupported("a job that creates a job"));
        }
        let (first, start) = (self.parser.index(), self.parser.peek_token_ref().span.start);
        let command = self.command()?;
        let is_work = match &command {
            Command::Copy(copy) => copy.location.is_some(),
            Command::Define(_) => !command.may_have_password(),
            Command::Query(_) | Command::Modify(_) | Command::CopyInto(_) | Command::Crawl(_) => {
                true
            }
            Command::Optimize(_) | Command::Analyze(_) | Command::Vacuum { .. } => true,
            Command::Cache(_) | Command::Uncache { .. } | Command::ClearCache => true,
            Command::RefreshTable(_) | Command::RefreshPath(_) => true,
            _ => false,
        };
        if !is_work {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a job cannot run a statement that needs a client, has a password, or changes roles, jobs or databases"
            );
        }
        Ok(source_since(self.parser, self.sql, (first, start)))
    }
}
