//! Tests of the real binary, through real clients.

mod cache;
mod describe;
mod fast_paths;
mod files;
mod limits;
mod protocol;
mod psql;
mod raw;
mod server;
mod startup;
mod values;
