//! The files of tables whose rows are ours.
//!
//! | Module | Duty |
//! |---|---|
//! | `stored`, `spelling` | Values as Parquet holds them, and as the catalog's text does |
//! | `reader`, `scan`, `pruning` | One file's rows, a whole table's, and which can be skipped |
//! | `writer`, `routing`, `encoder` | Rows to files: the whole, which file, and one file |

mod encoder;
mod pruning;
mod reader;
mod routing;
mod scan;
pub mod spelling;
pub mod stored;
mod writer;

pub use encoder::TARGET_FILE_BYTES;
pub use reader::{Footer, Footers};
pub use routing::can_bucket;
pub use scan::{ManagedTable, fetch, row_id_column};
pub use writer::{logical_size, write_files};

/// Rows in a full row group, which is the least that a scan skips or a thread takes.
const ROW_GROUP_ROWS: usize = 15 * crate::exec::BATCH_ROWS;
