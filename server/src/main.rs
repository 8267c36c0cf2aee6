//! The `firesteel` command.

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use firesteel::{Options, Server};
use tracing_subscriber::EnvFilter;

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
    Serve(Options),
}

fn main() -> ExitCode {
    let Command::Serve(options) = Cli::parse().command;
    let filter =
        EnvFilter::try_from_env("FIRESTEEL_LOG").unwrap_or_else(|_| "warn,firesteel=info".into());
    // The parser would log every token, and so every password.
    let filter = filter.add_directive("sqlparser=off".parse().unwrap_or_default());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .init();
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("firesteel: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("network")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let server = Server::start(&options)?;
    let stop = runtime.block_on(async { stop_signal() })?;
    println!(
        "Firesteel is listening on {}. To connect:\n\n    {}\n",
        server.address(),
        server.psql_command()
    );
    runtime.block_on(async {
        tokio::select! {
            result = server.serve() => result,
            result = stop => Ok(result?),
        }
    })
}

/// Either signal lets open transactions roll back, which stores the sequences that they advanced.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = io::Result<()>>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> io::Result<impl Future<Output = io::Result<()>>> {
    Ok(tokio::signal::ctrl_c())
}
