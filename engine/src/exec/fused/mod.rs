//! The tuned path: scan, filter and map-side aggregation in one pass over encoded chunks.
//!
//! A query's expressions become [`formula`]s once. For each chunk they are then specialised to
//! its encodings and bounds, in the first of three ways that applies:
//!
//! 1. As a [`program`] of plain 64-bit operations, where the bounds prove that nothing overflows.
//! 2. As a [`lookup`] table, if the expression reads one column with few possible values. It is
//!    evaluated once for each of them.
//! 3. As the same Arrow expression that the plain operators use, on just the selected rows.
//!
//! Only the third can raise an error, so errors are the same with the tuned path off.
//!
//! | Module | Duty |
//! |---|---|
//! | `scan`, `aggregate`, `streamed` | The operators |
//! | `source` | Chunks from the cache or from files |
//! | `filter`, `top` | A chunk's selection vector |
//! | `map_side`, `groups`, `packing`, `hashed`, `dictionary`, `accumulators` | Map-side aggregation |
//! | `kernels` | The loops, compiled for each instruction set |

mod accumulators;
mod aggregate;
mod dictionary;
mod evaluator;
mod filter;
mod formula;
mod groups;
mod hashed;
mod kernels;
mod lookup;
mod map_side;
mod packing;
mod program;
mod scan;
mod source;
mod specialize;
mod streamed;
mod top;

pub use accumulators::{groups_accumulator, sums_to_array};
pub use aggregate::FusedAggregateExec;
pub use kernels::bounds;
pub use scan::FusedScanExec;
pub use source::Source;
pub use streamed::MapSideAggregateExec;

/// Rows in a vector. A few registers of this length fit the processor's nearest caches.
const VECTOR_ROWS: usize = 2048;
