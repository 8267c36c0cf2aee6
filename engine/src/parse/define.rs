//! The statements that create, alter and drop what is in a database.

use std::collections::BTreeMap;

use firesteel_catalog::{Column, CounterKind, OnDelete, Type};
use sqlparser::ast::Query;

use super::{Name, RoleName};

pub enum Define {
    /// With no name, it takes its owner's.
    Schema {
        name: Option<String>,
        owner: RoleName,
        if_not_exists: bool,
    },
    Table(Box<CreateTable>),
    View(CreateView),
    MaterializedView {
        view: CreateView,
        if_not_exists: bool,
        with_data: bool,
    },
    Index(CreateIndex),
    Sequence {
        name: Name,
        is_temporary: bool,
        if_not_exists: bool,
        options: SequenceOptions,
    },
    Alter(Alter),
    Drop {
        kind: ObjectKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        names: Vec<Name>,
        restarts: bool,
        cascade: bool,
    },
    Refresh {
        name: Name,
        is_concurrent: bool,
        with_data: bool,
    },
    Comment {
        kind: ObjectKind,
        name: Name,
        text: Option<String>,
    },
    CommentOnColumn {
        relation: Name,
        column: String,
        text: Option<String>,
    },
}

impl Define {
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::View(view) | Self::MaterializedView { view, .. } => Some(&view.query),
            Self::Table(table) if let TableContents::Query { query, .. } = &table.contents => {
                Some(query)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    Schema,
    Table,
    View,
    MaterializedView,
    Sequence,
    Index,
}

impl ObjectKind {
    pub const ALL: [Self; 6] = [
        Self::Schema,
        Self::Table,
        Self::View,
        Self::MaterializedView,
        Self::Sequence,
        Self::Index,
    ];

    /// What statements and messages call it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Sequence => "sequence",
            Self::Index => "index",
        }
    }

    pub fn tag(self, verb: &str) -> String {
        format!("{verb} {}", self.noun().to_ascii_uppercase())
    }
}

pub struct CreateTable {
    pub name: Name,
    pub is_temporary: bool,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub drops_at_commit: bool,
    pub contents: TableContents,
    pub layout: DeclaredLayout,
    pub comment: Option<String>,
}

pub enum TableContents {
    Empty(Vec<Element>),
    Query {
        column_names: Vec<String>,
        query: Box<Query>,
        with_data: bool,
    },
    Files {
        columns: Vec<Column>,
        format: String,
        location: String,
        options: BTreeMap<String, String>,
        /// Those of PARTITIONED BY.
        folder_columns: Vec<String>,
    },
    /// The options that lead to a table of a PostgreSQL server.
    Remote(BTreeMap<String, String>),
}

/// One of the things in the brackets of CREATE TABLE.
pub enum Element {
    Column(Box<DeclaredColumn>),
    Constraint(DeclaredConstraint),
    /// With what INCLUDING names, such as `defaults`.
    Like(Name, Vec<&'static str>),
}

#[derive(Clone)]
pub struct DeclaredColumn {
    pub column: Column,
    pub counter: Option<(CounterKind, SequenceOptions)>,
    pub constraints: Vec<DeclaredConstraint>,
}

#[derive(Clone)]
pub struct DeclaredConstraint {
    pub name: Option<String>,
    pub is_enforced: bool,
    pub rule: DeclaredRule,
}

#[derive(Clone)]
pub enum DeclaredRule {
    Check(String),
    Key { is_primary: bool, columns: Vec<String> },
    Foreign(DeclaredReference),
}

#[derive(Clone)]
pub struct DeclaredReference {
    pub columns: Vec<String>,
    pub table: Name,
    /// Empty for the primary key.
    pub referenced: Vec<String>,
    pub on_delete: OnDelete,
}

#[derive(Default, PartialEq, Eq)]
pub struct DeclaredLayout {
    pub partition_by: Vec<String>,
    pub buckets: Option<(Vec<String>, u64)>,
    /// Each column, and whether it descends.
    pub sort_by: Vec<(String, bool)>,
}

pub struct CreateView {
    pub name: Name,
    pub is_temporary: bool,
    pub or_replace: bool,
    pub column_names: Vec<String>,
    pub query: Box<Query>,
    pub sql: String,
}

pub struct CreateIndex {
    pub name: Option<String>,
    pub table: Name,
    pub is_unique: bool,
    pub is_concurrent: bool,
    pub if_not_exists: bool,
    pub body: IndexBody,
}

/// What follows the table's name in CREATE INDEX.
pub struct IndexBody {
    pub method: String,
    pub keys: Vec<IndexKey>,
    pub included: Vec<String>,
    pub predicate: Option<String>,
}

pub struct IndexKey {
    /// The column's name, or what a default index name has for an expression.
    pub label: String,
    pub expression: Option<String>,
    /// Words such as ` DESC`, each after a space.
    pub options: String,
}

/// An inner `None` asks for the default, as NO MINVALUE does.
#[derive(Clone, Default)]
pub struct SequenceOptions {
    pub name: Option<Name>,
    pub ty: Option<Type>,
    pub start: Option<i64>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub cycles: Option<bool>,
    pub cache: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub owner: Option<Option<(Name, String)>>,
}

pub struct Alter {
    pub kind: ObjectKind,
    pub name: Name,
    pub if_exists: bool,
    pub actions: Vec<Alteration>,
}

pub enum Alteration {
    Rename(String),
    SetSchema(String),
    Owner(RoleName),
    RenameColumn { from: String, to: String },
    RenameConstraint { from: String, to: String },
    Sequence(SequenceOptions),
    AddColumn { column: Box<DeclaredColumn>, if_not_exists: bool },
    DropColumn { name: String, if_exists: bool, cascade: bool },
    Column(String, ColumnChange),
    AddConstraint(DeclaredConstraint),
    DropConstraint { name: String, if_exists: bool, cascade: bool },
}

pub enum ColumnChange {
    Default(Option<String>),
    Nullable(bool),
    /// With the expression after USING.
    Type(Type, Option<String>),
    AddIdentity((CounterKind, SequenceOptions)),
    DropIdentity {
        if_exists: bool,
    },
    Identity(SequenceOptions),
}
