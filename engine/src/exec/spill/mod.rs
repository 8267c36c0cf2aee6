//! What operators use to hold rows: in memory while they fit, and otherwise on disk.
//!
//! | Module | Duty |
//! |---|---|
//! | `blocks` | Batches in a temporary file |
//! | `gather` | Reads an input into memory, or finds that it does not fit |
//! | `parts` | Divides rows on disk by their keys, until each part fits |
//! | `spool` | Rows that are to be read again in order |

mod blocks;
mod gather;
mod parts;
mod spool;

pub use blocks::{Block, BlockWriter, SPILLED_BYTES};
pub use gather::Gathered;
pub use parts::{Divider, Part};
pub use spool::{Spool, Spooler};

use futures::{StreamExt, TryStreamExt, stream};

use super::in_slices;
use super::workspace::Flow;
use crate::encoding::logical_size;

/// Whoever holds rows needs room for one batch, however short memory is.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// Cuts batches of very wide rows.
pub fn in_modest_batches(rows: Flow) -> Flow {
    let cut = rows.map_ok(|batch| {
        let rows = batch.num_rows().div_ceil(logical_size(&batch).div_ceil(MAX_BATCH_BYTES).max(1));
        stream::iter(in_slices(batch, rows.max(1)).map(Ok))
    });
    cut.try_flatten().boxed()
}
