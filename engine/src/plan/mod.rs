//! What we add to DataFusion's logical plans, and short ways to build and inspect them.
//!
//! Every column in a bound plan has a name that no other column of the statement has, so plans
//! can be combined and rearranged without renaming.

pub mod build;
pub mod hint;
pub mod inspect;
mod marker;
mod table;

pub use marker::{Marker, MarkerNode};
pub use table::{Series, Table, TableData};
