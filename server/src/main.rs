//! The `firesteel` command.

mod log;
mod resident;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use firesteel::{Options, Server};
use futures::Stream;
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Short statements are bound on the threads that serve connections.
const STACK_BYTES: usize = 64 << 20;

/// SQL over Parquet, CSV and JSON, for anything that speaks PostgreSQL.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the server.
    #[command(
        after_help = "The password is FIRESTEEL_PASSWORD, or else one that is generated in the data folder."
    )]
    Serve {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        process: Process,
    },
}

#[derive(clap::Args)]
struct Process {
    /// How long statements and transactions may go on after SIGTERM.
    #[arg(long, env = "FIRESTEEL_DRAIN_SECONDS", value_name = "N", default_value_t = 20)]
    drain_seconds: u32,

    /// The form of the log, which goes to standard error. FIRESTEEL_LOG chooses what is in it.
    #[arg(long, env = "FIRESTEEL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
}

fn main() -> ExitCode {
    let Command::Serve { options, process } = Cli::parse().command;
    log::start(process.log_format);
    match run(options, Duration::from_secs(process.drain_seconds.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::last_words(process.log_format, &error);
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options, drain_time: Duration) -> anyhow::Result<()> {
    // The usual soft limit of 1,024 is less than the connections and their files may need.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("network")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let server = Server::start(&options)?;
    resident::watch(server.memory_limit())?;
    let stop = runtime.block_on(async { stop_signals(drain_time) })?;
    println!(
        "Firesteel is listening on {}. To connect:\n\n    {}\n",
        server.address(),
        server.psql_command()
    );
    runtime.block_on(server.serve(stop))
}

/// The time that each signal leaves clients. Ctrl-C, or a second signal, leaves none.
fn stop_signals(drain_time: Duration) -> io::Result<impl Stream<Item = Duration>> {
    let signals = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, drain_time);
    Ok(futures::stream::unfold(signals, async |(mut interrupt, mut terminate, time)| {
        let time = tokio::select! {
            _ = interrupt.recv() => Duration::ZERO,
            _ = terminate.recv() => time,
        };
        Some((time, (interrupt, terminate, Duration::ZERO)))
    }))
}
