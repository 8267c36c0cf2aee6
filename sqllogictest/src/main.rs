//! The `sqllogictest` command.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};

use clap::Parser;
use firesteel_sqllogictest::{Settings, find_files, run_file};

/// Runs sqllogictest files over the PostgreSQL protocol.
#[derive(Parser)]
struct Cli {
    /// Files, folders or globs.
    #[arg(required = true)]
    paths: Vec<String>,

    /// Files to run at once [default: the number of cores].
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,

    #[command(flatten)]
    settings: Settings,
}

fn main() -> anyhow::Result<ExitCode> {
    let mut cli = Cli::parse();
    cli.settings.colors = std::io::stdout().is_terminal();
    let files = cli
        .paths
        .iter()
        .map(|pattern| find_files(pattern))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let jobs = cli.jobs.map_or_else(std::thread::available_parallelism, Ok)?.get();
    let (next, passed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        while let Some(file) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            match run_file(file, &cli.settings) {
                Ok(()) => {
                    passed.fetch_add(1, Ordering::Relaxed);
                    println!("ok      {}", file.display());
                }
                Err(error) => println!("FAILED  {}\n{error:#}", file.display()),
            }
        }
    };
    std::thread::scope(|scope| (0..jobs.min(files.len())).for_each(|_| _ = scope.spawn(work)));
    let passed = passed.into_inner();
    println!("{passed} passed, {} failed", files.len() - passed);
    Ok(if passed == files.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
