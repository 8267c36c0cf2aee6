//! Turns the keys of a join or a grouping into small numbers.
//!
//! | Module | Duty |
//! |---|---|
//! | `coding` | A row's keys as one integer |
//! | `index` | From that integer to the number of its group of rows |
//! | `table` | The same for integers that lie far apart |
//! | `groups` | Both steps, for a grouping |
//! | `buckets` | Divides rows so that equal keys are together |

mod buckets;
mod coding;
mod groups;
mod index;
mod table;

pub use buckets::{BUCKET_ROWS, Buckets};
pub use coding::{Coding, as_integers, can_hash, same_keys};
pub use groups::number_groups;
pub use index::{Index, MISSING, rows_by_number};
pub use table::{IntegerTable, LOOKAHEAD};
