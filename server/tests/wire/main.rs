//! Tests of the real binary, through real clients.

mod cache;
mod cache_lineage;
mod cache_matching;
mod cache_model;
mod cache_storage;
mod describe;
mod differential;
mod examples;
mod fast_paths;
mod files;
mod grammar;
mod hints;
mod limits;
mod oracle;
mod protocol;
mod psql;
mod queries;
mod raw;
mod server;
mod startup;
mod values;
