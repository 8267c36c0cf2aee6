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
