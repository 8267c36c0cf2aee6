//! The formats of COPY: bytes to batches, and batches to bytes.
//!
//! Input passes through these steps:
//!
//! 1. `blocks` gathers the client's bytes into blocks of whole rows, which `lines` and `tuples`
//!    find. This alone must see the bytes in order, so it does nothing else.
//! 2. On the query threads, several blocks at once, `fields` points a view at each value, and
//!    `convert` reads a column at a time.
//! 3. `load` takes the blocks in order again, adds the defaults, and has the rows stored.
//!
//! `options` checks what the statement asks for, `charset` is its ENCODING, `unload` writes to the
//! client, and `export` to files.

mod blocks;
mod cells;
mod charset;
mod convert;
mod export;
mod fields;
mod lines;
mod load;
mod marks;
mod options;
mod tuples;
mod unload;

pub use cells::{Cell, Cells};
pub use convert::detached;
pub use export::Export;
pub use load::CopyIn;
pub use marks::{Marks, Window};
pub use options::{Options, chosen_columns};
pub use tuples::{SIGNATURE, TRAILER};
pub use unload::{CopyMessages, CopyOut};
