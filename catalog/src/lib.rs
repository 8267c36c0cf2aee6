//! What exists in a database, and how it lasts: schemas, tables, views, their rows and files, and
//! transactions on them. No query planning.
//!
//! The catalog is a chain of immutable [`Snapshot`]s. A [`Transaction`] reads one, records
//! [`Change`]s against it, and on commit replays them on the newest. The difference between the
//! two snapshots is then written to a SQLite file in the DuckLake format.
//!
//! | Module | Duty |
//! |---|---|
//! | `snapshot`, `relation`, `table`, `types`, `access` | Definitions |
//! | `rows`, `file`, `sequence` | What tables and sequences hold |
//! | `catalog`, `transaction`, `change`, `lock` | Changing them, beside other writers |
//! | `job` | Scheduled statements |
//! | `lake` | The SQLite file |
//! | `store` | Files on disk and on S3 |

mod access;
mod catalog;
mod change;
mod error;
mod file;
mod job;
mod lake;
mod lock;
mod relation;
mod rows;
mod sequence;
mod snapshot;
pub mod store;
mod table;
mod transaction;
mod types;

pub use access::{Access, Class, DATABASE_OWNER, EVERYONE, Grant, Privileges, SUPERUSER_OID};
pub use catalog::{Catalog, FIRST_USER_OID, Home, Host};
pub use change::Change;
pub use error::{Error, Result, SqlState};
pub use file::{
    Bounds, DataFile, DataFolder, FileHandle, folder_name, partition_name, sync_folder,
};
pub use job::{Job, MAX_RUNS, Run, RunState, Trigger};
pub use lake::{CATALOG_FILE, Commit, Reclaimed, StoredType, erase, stored_names};
pub use lock::Claim;
pub use relation::{
    Column, ColumnId, Counter, CounterKind, FileFormat, FileSource, Oid, Reference, Relation,
    RelationKind, RemoteTable, View,
};
pub use rows::{Edit, Inlined, LoadedFile, LoadedFiles, Located, Part, RowId, RowIds, Rows};
pub use sequence::Sequence;
pub use snapshot::{PUBLIC_SCHEMA, Schema, Snapshot};
pub use store::Location;
pub use table::{
    Buckets, Constraint, Definition, ForeignKey, Index, Layout, Materialized, OnDelete, Rule,
    SortKey, Table, UniqueKey,
};
pub use transaction::{Savepoint, Transaction};
pub use types::{Base, Category, MAX_PRECISION, Modifier, NUMERIC_WIDTH, Type};
