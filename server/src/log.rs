//! The log: one event on each line of standard error, with named fields.

use std::io;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) {
    let filter =
        EnvFilter::try_from_env("FIRESTEEL_LOG").unwrap_or_else(|_| "warn,firesteel=info".into());
    // The parser would log every token, and so every password.
    let filter = filter.add_directive("sqlparser=off".parse().unwrap_or_default());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false);
    match format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        let (error, place) = (panic.payload_as_str(), panic.location().map(ToString::to_string));
        tracing::error!(error, place, "a panic");
    }));
}

/// Says why the server cannot run.
pub fn last_words(format: Format, error: &anyhow::Error) {
    match format {
        Format::Text => eprintln!("firesteel: {error:#}"),
        Format::Json => tracing::error!(error = format!("{error:#}"), "the server cannot run"),
    }
}
