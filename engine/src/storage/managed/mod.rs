//! The files of tables whose rows are ours.
//!
//! | Module | Duty |
//! |---|---|
//! | `stored`, `spelling` | Values as Parquet holds them, and as the catalog's text does |
//! | `reader`, `scan`, `pruning` | One file's rows, a whole table's, and which can be skipped |
//! | `writing` | New files, and what the catalog is to know of them |

mod pruning;
mod reader;
mod scan;
pub mod spelling;
pub mod stored;
mod writing;

pub use reader::{Footer, Footers};
pub use scan::{ManagedTable, fetch, row_id_column};
pub use writing::write_files;
