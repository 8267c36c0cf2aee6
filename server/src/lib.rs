//! Firesteel's server: the engine behind the PostgreSQL protocol.
//!
//! | Module | Duty |
//! |---|---|
//! | `options` | The command line of `serve` |
//! | `data_dir`, `tls`, `demo` | What a start makes or finds: a password, a certificate, sample tables |
//! | `server` | Listens, and gives each client a task |
//! | `wire` | One client's conversation |

mod data_dir;
mod demo;
mod options;
mod server;
mod tls;
mod wire;

pub use options::Options;
pub use server::Server;
