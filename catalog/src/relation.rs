//! Tables and views.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::{Key, Rows, Type};

pub type Oid = u32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    /// The DEFAULT expression, as SQL.
    pub default: Option<String>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, nullable: true, default: None }
    }

    pub fn arrow_schema(columns: &[Self]) -> SchemaRef {
        let field = |column: &Self| Field::new(&column.name, column.ty.arrow(), column.nullable);
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub columns: Arc<[Column]>,
    pub kind: RelationKind,
}

#[derive(Clone, Debug)]
pub enum RelationKind {
    /// A table whose rows the catalog holds.
    Table(Rows),
    /// A table over files that belong to someone else.
    Files(FileSource),
    View(View),
    /// A table whose rows the engine makes from its own state when it is read.
    System,
}

impl Relation {
    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        if self.view().is_some() { "view" } else { "table" }
    }

    pub fn view(&self) -> Option<&View> {
        match &self.kind {
            RelationKind::View(view) => Some(view),
            _ => None,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let rows = if let RelationKind::Table(rows) = &self.kind { Some(rows) } else { None };
        rows.into_iter().flat_map(Rows::keys)
    }

    pub fn depends_on(&self, oid: Oid) -> bool {
        self.view().is_some_and(|view| view.references.values().any(|&used| used == oid))
    }
}

#[derive(Clone, Debug)]
pub struct View {
    pub sql: String,
    /// What each name in `sql` meant when the view was made. A later search path, or a
    /// temporary table of the same name, must not change it.
    pub references: BTreeMap<Vec<String>, Oid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileFormat {
    Parquet,
    Csv,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileSource {
    /// A file, a folder, or a pattern with wildcards.
    pub location: PathBuf,
    pub format: FileFormat,
    pub options: BTreeMap<String, String>,
    /// If not, the table's columns follow the files as they change.
    pub has_declared_columns: bool,
}
