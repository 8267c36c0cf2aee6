//! Firesteel's SQL engine: SQL in, Arrow batches out.
//!
//! A query passes once through these steps:
//!
//! 1. `parse` turns text into a [`Statement`].
//! 2. `bind` resolves its names and types as PostgreSQL would, and gives a DataFusion logical
//!    plan, with hints as plan nodes and cached relations in place of their sources.
//! 3. `optimize` moves filters and limits down, and drops unused columns.
//! 4. `exec` makes a partitioned physical plan, and runs it on the query threads.
//! 5. [`Rows`] hands the batches to the caller, no faster than it takes them.
//!
//! A short statement goes from step 2 straight to its answer, on the caller's task.

mod access;
mod bind;
mod cache;
mod command;
mod connection;
mod copy;
mod encoding;
mod engine;
mod error;
mod exec;
mod host;
mod jobs;
mod optimize;
mod parse;
mod plan;
pub mod postgres;
mod remote;
mod resources;
mod storage;
mod system;
mod write;

pub use access::Verifier;
pub use bind::Parameter;
pub use connection::{
    Connection, Format, MAX_STATEMENT_BYTES, Outcome, Portal, Prepared, Rows, TransactionStatus,
    statement_too_long,
};
pub use copy::{CopyIn, CopyMessages, CopyOut};
pub use engine::{Config, DATABASE, Engine, Login, SUPERUSER, create_private_folder};
pub use error::panicked;
pub use firesteel_catalog::{
    Base, Column, Error, Location, Modifier, Result, SqlState, Type, bail, error,
};
pub use parse::{Statement, parse};

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    /// The same cases on every run.
    pub fn seeded(cases: u32) -> Config {
        Config {
            cases,
            rng_seed: RngSeed::Fixed(7432),
            failure_persistence: None,
            ..Config::default()
        }
    }
}
