//! Rows to files, for our own tables and for exports.
//!
//! | Module | Duty |
//! |---|---|
//! | `writer` | The whole: it gathers groups of rows, and has threads encode them |
//! | `routing` | Which folder and file each row goes to |
//! | `encoder` | One Parquet file |

mod encoder;
mod routing;
mod writer;

pub use encoder::{Encoder, OpenFile, RowGroup};
pub use routing::{NULL_FOLDER, Route, Router, buckets_of, can_bucket, escaped_value};
pub use writer::{FileKind, Writer};

/// Rows in a full row group, which is the least that a scan skips or a thread takes.
pub const ROW_GROUP_ROWS: usize = 15 * crate::exec::BATCH_ROWS;
pub const TARGET_FILE_BYTES: u64 = 128 << 20;
