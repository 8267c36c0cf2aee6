//! What a table has besides its columns: constraints, indexes, and the layout of its files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::relation::shared;
use crate::{ColumnId, Oid, Rows, View};

/// A column's ID is followed by those of its parts: an array's element, an interval's three fields.
const IDS_PER_COLUMN: ColumnId = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    #[serde(with = "shared")]
    pub definition: Arc<Definition>,
    #[serde(skip)]
    pub rows: Rows,
}

impl Table {
    pub fn new(definition: Definition) -> Self {
        Self { definition: Arc::new(definition), rows: Rows::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    /// Where its files are, under the database's data folder. A rename leaves this as it is.
    pub folder: String,
    /// How many columns it has ever had.
    pub columns_made: u32,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<Index>,
    pub layout: Layout,
    pub materialized: Option<Materialized>,
}

impl Definition {
    pub fn new_column_id(&mut self) -> ColumnId {
        self.columns_made += 1;
        (self.columns_made - 1) * IDS_PER_COLUMN + 1
    }

    /// The enforced primary key, unique constraints and unique indexes.
    pub fn unique_keys(&self) -> impl Iterator<Item = UniqueKey<'_>> {
        let declared = self.enforced().filter_map(|constraint| match &constraint.rule {
            Rule::Primary(columns) | Rule::Unique(columns) => {
                Some(UniqueKey { name: &constraint.name, columns })
            }
            _ => None,
        });
        let indexes = self.indexes.iter().filter(|index| index.is_unique);
        declared
            .chain(indexes.map(|index| UniqueKey { name: &index.name, columns: &index.columns }))
    }

    /// Those of its indexes and keys, which no relation in its schema may have.
    pub fn index_names(&self) -> impl Iterator<Item = &str> {
        let keys = self.constraints.iter().filter(|own| own.is_key()).map(|own| &own.name);
        keys.chain(self.indexes.iter().map(|own| &own.name)).map(String::as_str)
    }

    /// Its columns, if it is enforced.
    pub fn primary_key(&self) -> Option<&[ColumnId]> {
        let mut rules = self.enforced().map(|constraint| &constraint.rule);
        rules.find(|rule| matches!(rule, Rule::Primary(_))).map(Rule::columns)
    }

    /// The enforced foreign keys, with their names.
    pub fn foreign_keys(&self) -> impl Iterator<Item = (&str, &ForeignKey)> {
        self.enforced().filter_map(|constraint| match &constraint.rule {
            Rule::Foreign(key) => Some((constraint.name.as_str(), key)),
            _ => None,
        })
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().filter(|constraint| constraint.is_enforced)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UniqueKey<'a> {
    pub name: &'a str,
    pub columns: &'a [ColumnId],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constraint {
    /// A primary or unique key shows an index too, whose OID is the next one.
    pub oid: Oid,
    pub name: String,
    pub is_enforced: bool,
    pub rule: Rule,
}

impl Constraint {
    /// Whether it shows as an index too.
    pub fn is_key(&self) -> bool {
        matches!(self.rule, Rule::Primary(_) | Rule::Unique(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rule {
    Primary(Vec<ColumnId>),
    Unique(Vec<ColumnId>),
    /// `sql` has the columns' present names.
    Check {
        sql: String,
        columns: Vec<ColumnId>,
    },
    Foreign(ForeignKey),
}

impl Rule {
    /// The columns of its own table that it is about.
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            Self::Primary(columns) | Self::Unique(columns) | Self::Check { columns, .. } => columns,
            Self::Foreign(key) => &key.columns,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<ColumnId>,
    pub table: Oid,
    pub referenced: Vec<ColumnId>,
    pub on_delete: OnDelete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDelete {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
}

/// Only a unique index has an effect: scans skip data by its bounds instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    pub name: String,
    pub is_unique: bool,
    /// The keys of a unique index. For any other, every column that `sql` names.
    pub columns: Vec<ColumnId>,
    /// What follows the table's name in its definition, such as `USING btree (a, b DESC)`.
    pub sql: String,
    pub comment: Option<String>,
}

/// How rows are divided among files, and ordered in each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Tells this partitioning from one that the table had before it was replaced.
    pub oid: Oid,
    pub partition_by: Vec<ColumnId>,
    pub buckets: Option<Buckets>,
    pub sort_by: Vec<SortKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets {
    pub columns: Vec<ColumnId>,
    pub count: u32,
}

/// NULLs are the greatest values, as in ORDER BY.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: ColumnId,
    pub is_descending: bool,
}

impl Layout {
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        let buckets = self.buckets.iter().flat_map(|buckets| &buckets.columns);
        let sorted = self.sort_by.iter().map(|key| &key.column);
        self.partition_by.iter().chain(buckets).chain(sorted).copied()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Materialized {
    pub query: View,
    /// False after WITH NO DATA, until it is refreshed.
    pub is_populated: bool,
}
