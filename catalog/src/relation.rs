//! Tables, views and sequences. These are stored as JSON, so a field's name is part of the format.

use std::collections::BTreeMap;

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{Access, Class, Error, Location, Result, Rule, Sequence, Table, Type};

pub type Oid = u32;

/// Names a table's column in its files, whatever it is called and wherever it stands.
pub type ColumnId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    /// Zero, except in a table.
    pub id: ColumnId,
    /// The DEFAULT expression, as SQL.
    pub default: Option<String>,
    /// The value in rows that are older than the column, spelled as the catalog stores values.
    pub initial: Option<String>,
    pub counter: Option<Counter>,
    pub comment: Option<String>,
    /// In a result, the relation and the `attnum` that it is a plain copy of.
    #[serde(skip)]
    pub origin: Option<(Oid, i16)>,
    /// In a result, the fields of a record, if they are known.
    #[serde(skip)]
    pub fields: Option<Vec<Column>>,
}

/// The sequence that a serial or identity column owns, and takes its default from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub sequence: Oid,
    pub kind: CounterKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CounterKind {
    Serial,
    IdentityByDefault,
    IdentityAlways,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nullable: true,
            id: 0,
            default: None,
            initial: None,
            counter: None,
            comment: None,
            origin: None,
            fields: None,
        }
    }

    pub fn arrow_schema(columns: &[Self]) -> SchemaRef {
        let field = |column: &Self| Field::new(&column.name, column.ty.arrow(), column.nullable);
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relation {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    #[serde(with = "shared")]
    pub columns: Arc<[Column]>,
    pub kind: RelationKind,
    pub comment: Option<String>,
    #[serde(default)]
    pub access: Access,
    /// Differs between any two definitions that one process has seen.
    #[serde(skip)]
    pub(crate) revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RelationKind {
    /// A table or materialized view, whose rows are ours.
    Table(Table),
    /// A table over files that belong to someone else.
    Files(FileSource),
    /// A table of another PostgreSQL server.
    Remote(RemoteTable),
    View(View),
    Sequence(Sequence),
    /// A table whose rows the engine makes from its own state when it is read.
    System,
}

impl Relation {
    pub fn new(
        oid: Oid,
        schema: Oid,
        name: impl Into<String>,
        columns: impl Into<Arc<[Column]>>,
        kind: RelationKind,
    ) -> Self {
        let (name, columns) = (name.into(), columns.into());
        Self {
            oid,
            schema,
            name,
            columns,
            kind,
            comment: None,
            access: Access::default(),
            revision: 0,
        }
    }

    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        match &self.kind {
            RelationKind::View(_) => "view",
            RelationKind::Sequence(_) => "sequence",
            _ if self.query().is_some() => "materialized view",
            _ => "table",
        }
    }

    pub fn class(&self) -> Class {
        if self.sequence().is_some() { Class::Sequence } else { Class::Table }
    }

    pub fn view(&self) -> Option<&View> {
        match &self.kind {
            RelationKind::View(view) => Some(view),
            _ => None,
        }
    }

    /// What defines a view or a materialized view.
    pub fn query(&self) -> Option<&View> {
        self.view().or_else(|| Some(&self.table()?.definition.materialized.as_ref()?.query))
    }

    pub fn table(&self) -> Option<&Table> {
        match &self.kind {
            RelationKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// For callers that have checked the kind already.
    pub fn as_table(&self) -> Result<&Table> {
        self.table().ok_or_else(|| Error::internal(format_args!("{} is not a table", self.name)))
    }

    pub fn sequence(&self) -> Option<&Sequence> {
        match &self.kind {
            RelationKind::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    /// Where the column with this ID stands.
    pub fn position(&self, id: ColumnId) -> Result<usize> {
        let found = self.columns.iter().position(|column| column.id == id);
        found.ok_or_else(|| Error::internal(format_args!("{} has no column {id}", self.name)))
    }

    pub fn positions(&self, ids: &[ColumnId]) -> Result<Vec<usize>> {
        ids.iter().map(|&id| self.position(id)).collect()
    }

    pub fn has_definition_of(&self, other: &Self) -> bool {
        self.revision == other.revision
    }

    /// Whether its query reads `oid`.
    pub fn reads(&self, oid: Oid) -> bool {
        self.query().is_some_and(|view| view.references.values().any(|used| used.oid == oid))
    }

    pub fn index_names(&self) -> impl Iterator<Item = &str> {
        self.table().into_iter().flat_map(|table| table.definition.index_names())
    }

    /// The OIDs of its indexes and constraints.
    pub(crate) fn part_oids(&self) -> impl Iterator<Item = Oid> {
        self.table().into_iter().flat_map(|Table { definition, .. }| {
            let constraints = definition
                .constraints
                .iter()
                .flat_map(|own| own.oid..=own.oid + Oid::from(own.is_key()));
            constraints.chain(definition.indexes.iter().map(|own| own.oid))
        })
    }

    /// Every relation that must exist for as long as this does.
    pub(crate) fn needs(&self) -> impl Iterator<Item = Oid> {
        let read = self.query().into_iter().flat_map(|view| view.references.values());
        let constraints = self.table().into_iter().flat_map(|table| &table.definition.constraints);
        let referenced = constraints.filter_map(|constraint| match &constraint.rule {
            Rule::Foreign(key) => Some(key.table),
            _ => None,
        });
        let counters = self.columns.iter().filter_map(|column| Some(column.counter?.sequence));
        read.map(|used| used.oid).chain(referenced).chain(counters).filter(|&oid| oid != self.oid)
    }

    /// Whether it is made anew at each start, and so is never stored.
    pub fn is_transient(&self) -> bool {
        match &self.kind {
            RelationKind::Files(source) => source.is_for_this_run,
            kind => matches!(kind, RelationKind::System),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    /// What each name in `sql` meant when the view was made. A later search path, a rename, or a
    /// temporary table of the same name must not change it.
    #[serde(with = "pairs")]
    pub references: BTreeMap<Vec<String>, Reference>,
}

/// A relation as a view saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub oid: Oid,
    /// The schema's name then, by which the query may qualify columns.
    pub schema: String,
    /// Columns added since are not part of the view's `*`, and renamed ones keep these names.
    #[serde(with = "shared")]
    pub columns: Arc<[Column]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
    Csv,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileSource {
    /// A file, a folder, or a pattern with wildcards.
    pub location: Location,
    pub format: FileFormat,
    pub options: BTreeMap<String, String>,
    pub has_declared_columns: bool,
    /// Whether it keeps the columns that its files had when it was defined. With neither this nor
    /// declared ones, the columns follow the files as they change.
    #[serde(default)]
    pub has_fixed_columns: bool,
    /// The columns whose values were in the names of folders when it was defined.
    #[serde(default)]
    pub folder_columns: Vec<String>,
    #[serde(default)]
    pub is_crawled: bool,
    /// Whether the table came from the command line.
    #[serde(skip)]
    pub is_for_this_run: bool,
}

impl FileSource {
    pub fn new(location: Location, format: FileFormat, options: BTreeMap<String, String>) -> Self {
        Self {
            location,
            format,
            options,
            has_declared_columns: false,
            has_fixed_columns: false,
            folder_columns: Vec::new(),
            is_crawled: false,
            is_for_this_run: false,
        }
    }

    pub fn follows_files(&self) -> bool {
        !self.has_declared_columns && !self.has_fixed_columns
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RemoteTable {
    /// libpq's keywords, such as `host`, but never `password`.
    pub connection: BTreeMap<String, String>,
    /// As that server's SQL writes it.
    pub table: String,
    /// The key of its password, which is kept outside the catalog.
    pub secret: Option<u64>,
}

/// Stores an `Arc` as what it points to.
pub(crate) mod shared {
    use std::borrow::ToOwned;

    use serde::{Deserializer, Serializer};

    use super::{Arc, Deserialize, Serialize};

    pub fn serialize<T: Serialize + ?Sized, S: Serializer>(
        value: &Arc<T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        T::serialize(value, to)
    }

    pub fn deserialize<'de, T, D: Deserializer<'de>>(from: D) -> Result<Arc<T>, D::Error>
    where
        T: ToOwned<Owned: Deserialize<'de> + Into<Arc<T>>> + ?Sized,
    {
        T::Owned::deserialize(from).map(Into::into)
    }
}

/// Stores a map as a list, since JSON's keys can only be text.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, Reference};

    type Map = BTreeMap<Vec<String>, Reference>;

    pub fn serialize<S: Serializer>(map: &Map, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Map, D::Error> {
        Vec::deserialize(from).map(Map::from_iter)
    }
}
