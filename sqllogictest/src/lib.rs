//! Runs sqllogictest files over the PostgreSQL protocol, on Firesteel or any other server.

mod client;
mod files;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use client::Client;
pub use files::find_files;
use firesteel::{Options, Server};
use sqllogictest::{Runner, default_column_validator, default_normalizer, default_validator};

/// How to run a file.
#[derive(clap::Args, Clone, Default)]
pub struct Settings {
    /// The server to test, as a libpq URL. By default each file gets a Firesteel of its own.
    #[arg(long)]
    pub url: Option<String>,

    /// Rewrite the files with the server's answers.
    #[arg(long)]
    pub complete: bool,

    /// A setting for every connection.
    #[arg(long = "set", value_name = "NAME=VALUE")]
    pub settings: Vec<String>,

    /// Follow each CREATE TABLE with CACHE TABLE.
    #[arg(long)]
    pub cache_tables: bool,

    /// A label for `skipif` and `onlyif`, besides `postgresql`.
    #[arg(long = "label")]
    pub labels: Vec<String>,

    /// Colour the diffs.
    #[arg(skip)]
    pub colors: bool,
}

/// Runs one file on a runtime of its own. The error shows the first record that failed.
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
            runtime.spawn(server.serve());
            url
        }
    };
    let mut runner = Runner::new(|| Client::connect(&url, settings));
    settings.labels.iter().for_each(|label| runner.add_label(label));
    let folder = std::path::absolute(path)?
        .parent()
        .context("a test file has no folder")?
        .display()
        .to_string();
    runner.set_var("HERE".to_owned(), folder);
    runtime.block_on(async {
        if settings.complete {
            let updated = runner.update_test_file(
                path,
                " ",
                default_validator,
                default_normalizer,
                default_column_validator,
            );
            return updated.await.map_err(|error| anyhow!("{error}"));
        }
        runner
            .run_file_async(path)
            .await
            .map_err(|error| anyhow!("{}", error.display(settings.colors)))
    })
}
