//! Tables of a live PostgreSQL server, which each statement reads anew.
//!
//! | Module | Duty |
//! |---|---|
//! | `options`, `tls` | What a definition says of the server, and how to connect to it |
//! | `session` | One snapshot of it, which several connections share |
//! | `conditions` | The filters that it is sent |
//! | `scan` | The splits of a table, and their rows |

mod conditions;
mod options;
mod scan;
mod session;
mod tls;

pub use options::define;
pub use scan::RemoteSource;
pub use session::{Sessions, describe};
