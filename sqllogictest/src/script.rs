//! One file's records, and their run on one server.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use sqllogictest::{Condition, Control, DefaultColumnType, QueryExpect, ResultMode, Runner};

use crate::client::{Client, Error, Formats};
use crate::{Settings, corpus};

pub type Record = sqllogictest::Record<DefaultColumnType>;
type Connect = Box<dyn FnMut() -> BoxFuture<'static, Result<Client, Error>>>;

/// The report of each record that failed, by its position among the records.
pub type Failures = BTreeMap<usize, String>;

pub struct Script {
    pub records: Vec<Record>,
    pub runner: Runner<Client, Connect>,
    settings: Settings,
    formats: Formats,
    /// For a file of the corpus, which takes for granted that no table exists.
    clean_schema: Option<String>,
}

impl Script {
    pub fn open(path: &Path, url: &str, settings: &Settings) -> Result<Self> {
        let is_corpus = corpus::is_corpus_file(path);
        let text = || {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let records = match is_corpus {
            true => sqllogictest::parse_with_name(
                &corpus::without_trailing_comments(&text()?),
                path.to_string_lossy(),
            )?,
            // Included files are not rewritten.
            false if settings.complete => {
                sqllogictest::parse_with_name(&text()?, path.to_string_lossy())?
            }
            false => sqllogictest::parse_file(path)?,
        };
        let clean_schema = is_corpus.then(|| format!("corpus_{:016x}", rand::random::<u64>()));
        let mut settings = settings.clone();
        settings.settings.extend(clean_schema.iter().map(|name| format!("search_path={name}")));
        let formats = Arc::new(Mutex::new(Vec::new()));
        let shared = (url.to_owned(), settings.clone(), formats.clone());
        let connect: Connect = Box::new(move || {
            let (url, settings, formats) = shared.clone();
            async move { Client::connect(&url, &settings, formats).await }.boxed()
        });
        let mut runner = Runner::new(connect);
        settings.labels.iter().for_each(|label| runner.add_label(label));
        let absolute = std::path::absolute(path)?;
        let folder = absolute.parent().context("a test file has no folder")?;
        runner.set_var("HERE".to_owned(), folder.display().to_string());
        Ok(Self { records, runner, settings, formats, clean_schema })
    }

    /// Runs the records until `most` have failed.
    pub async fn run(mut self, most: usize) -> Result<Failures> {
        if let Some(schema) = self.clean_schema.clone() {
            self.execute(&format!("CREATE SCHEMA {schema}")).await?;
            self.runner
                .run_async(Record::Control(Control::ResultMode(ResultMode::ValueWise)))
                .await?;
        }
        let (mut failures, mut is_skipped) = (Failures::new(), false);
        for (position, record) in std::mem::take(&mut self.records).into_iter().enumerate() {
            // The crate gives a halt no conditions.
            is_skipped = match &record {
                Record::Halt { .. } if !is_skipped => break,
                Record::Condition(condition) => is_skipped || self.skips(condition),
                _ => false,
            };
            if self.clean_schema.is_some() {
                self.follow_corpus_formats(&record);
            }
            if let Err(error) = self.runner.run_async(record).await {
                failures.insert(position, error.display(self.settings.colors).to_string());
                if failures.len() == most {
                    break;
                }
            }
        }
        if let Some(schema) = self.clean_schema.take() {
            self.execute(&format!("DROP SCHEMA {schema} CASCADE")).await?;
        }
        Ok(failures)
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.runner.run_script_async(&format!("statement ok\n{sql}\n")).await?)
    }

    fn skips(&self, condition: &Condition) -> bool {
        let has = |label: &String| label == Client::LABEL || self.settings.labels.contains(label);
        match condition {
            Condition::OnlyIf { label } => !has(label),
            Condition::SkipIf { label } => has(label),
        }
    }

    /// Files of the corpus may hash results without saying from which size on.
    fn follow_corpus_formats(&mut self, record: &Record) {
        if let Record::Query { expected: QueryExpect::Results { types, results, .. }, .. } = record
        {
            let is_hashed = matches!(&results[..], [only] if only.contains(" values hashing to "));
            self.runner.with_hash_threshold(usize::from(is_hashed));
            self.formats.lock().clone_from(types);
        }
    }
}
