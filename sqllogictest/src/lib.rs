//! Runs sqllogictest files over the PostgreSQL protocol, on Firesteel or any other server.

mod client;
mod complete;
mod corpus;
mod files;
mod script;

use std::path::Path;

use anyhow::{Result, bail, ensure};
pub use files::find_files;
use firesteel::{Options, Server};
use script::Script;

/// How to run a file.
#[derive(clap::Args, Clone, Default)]
pub struct Settings {
    /// The server to test, as a libpq URL. By default each file gets a Firesteel of its own.
    #[arg(long)]
    pub url: Option<String>,

    /// Rewrite the files with the server's answers.
    #[arg(long)]
    pub complete: bool,

    /// Go on after failures, and report those of records that pass on this other server.
    #[arg(long, value_name = "URL", conflicts_with = "complete")]
    pub compare: Option<String>,

    /// A setting for every connection.
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub settings: Vec<String>,

    /// Follow each CREATE TABLE with CACHE TABLE, and each CREATE VIEW with CACHE LAZY TABLE.
    #[arg(long)]
    pub cache_tables: bool,

    /// A label for `skipif` and `onlyif`, besides `postgresql`.
    #[arg(long = "label")]
    pub labels: Vec<String>,

    /// Colour the diffs.
    #[arg(skip)]
    pub colors: bool,
}

/// Runs one file on a runtime of its own. The error shows the records that failed.
pub fn run_file(path: &Path, settings: &Settings) -> Result<()> {
    const STACK_BYTES: usize = 64 << 20;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let scratch = tempfile::tempdir()?;
    let url = match &settings.url {
        Some(url) => url.clone(),
        None => {
            let password = format!("{:032x}", rand::random::<u128>());
            let (listen, data_dir) = ("127.0.0.1:0".to_owned(), Some(scratch.path().join("data")));
            let server = Server::start(&Options {
                listen,
                data_dir,
                password: Some(password.clone()),
                ..Options::default()
            })?;
            let url = format!("postgresql://firesteel:{password}@{}/firesteel", server.address());
            runtime.spawn(server.serve(futures::stream::pending()));
            url
        }
    };
    runtime.block_on(run_on(path, &url, settings))
}

async fn run_on(path: &Path, url: &str, settings: &Settings) -> Result<()> {
    let mut script = Script::open(path, url, settings)?;
    if settings.complete {
        ensure!(!corpus::is_corpus_file(path), "files of SQLite's corpus are not rewritten");
        return Ok(std::fs::write(path, complete::completed(&mut script).await)?);
    }
    let mut failures = script.run(if settings.compare.is_some() { usize::MAX } else { 1 }).await?;
    if let Some(other) = settings.compare.as_ref().filter(|_| !failures.is_empty()) {
        let plain = Settings { labels: settings.labels.clone(), ..Settings::default() };
        let theirs = Script::open(path, other, &plain)?.run(usize::MAX).await?;
        failures.retain(|position, _| !theirs.contains_key(position));
    }
    if failures.is_empty() {
        return Ok(());
    }
    bail!("{}", failures.into_values().collect::<Vec<_>>().join("\n"))
}
