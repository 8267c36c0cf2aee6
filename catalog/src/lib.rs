//! What exists in a database: schemas, tables, views and their types. No query planning.
//!
//! The catalog is a chain of immutable [`Snapshot`]s. A [`Transaction`] reads one, records
//! [`Change`]s against it, and on commit replays them on the newest.

mod change;
mod error;
mod key;
mod relation;
mod rows;
mod snapshot;
mod transaction;
mod types;

pub use change::Change;
pub use error::{Error, Result, SqlState};
pub use key::Key;
pub use relation::{Column, FileFormat, FileSource, Oid, Relation, RelationKind, View};
pub use rows::{MemoryAccount, Rows};
pub use snapshot::{PUBLIC_SCHEMA, Schema, Snapshot};
pub use transaction::{Catalog, FIRST_USER_OID, Savepoint, Transaction};
pub use types::{Base, Category, MAX_PRECISION, Modifier, NUMERIC_WIDTH, Type};
