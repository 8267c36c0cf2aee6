//! Tests of the real binary, through real clients.

mod cache;
mod describe;
mod differential;
mod fast_paths;
mod files;
mod grammar;
mod limits;
mod oracle;
mod protocol;
mod psql;
mod queries;
mod raw;
mod server;
mod startup;
mod values;
