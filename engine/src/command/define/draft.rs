//! A table's definition while a statement changes it.

use std::sync::Arc;

use firesteel_catalog::{
    Base, Change, Column, ColumnId, Definition, Error, Oid, Relation, RelationKind, Result,
    StoredType, Table, bail, error, folder_name,
};
use itertools::Itertools;

use crate::connection::{Connection, Lock};

/// As in PostgreSQL.
const MAX_COLUMNS: usize = 1600;

#[derive(Clone)]
pub struct Draft {
    /// Its columns and kind are out of date.
    pub head: Relation,
    pub columns: Vec<Column>,
    pub definition: Definition,
}

pub fn position_of(relation: &str, columns: &[Column], name: &str) -> Result<usize> {
    columns.iter().position(|column| column.name == name).ok_or_else(|| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{relation}\" does not exist")
    })
}

/// Checks the columns of any relation.
pub fn check_columns(columns: &[Column]) -> Result<()> {
    if let Some(repeated) = columns.iter().map(|column| &column.name).duplicates().next() {
        bail!(DUPLICATE_COLUMN, "column \"{repeated}\" specified more than once");
    }
    if columns.len() > MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns");
    }
    Ok(())
}

/// Checks the columns of an export, whose folders are named after those at `keys`.
pub fn check_exported(columns: &[Column], keys: &[usize], is_typed: bool) -> Result<()> {
    if keys.len() == columns.len() {
        return Err(Error::unsupported("an export whose files have no columns"));
    }
    let is_unfit = |column: &&Column| !StoredType::has_bounds(column.ty);
    if let Some(Column { name, ty, .. }) = keys.iter().map(|&at| &columns[at]).find(is_unfit) {
        return Err(Error::unsupported(format_args!("partitioning by \"{name}\" of type {ty}")));
    }
    if is_typed { check_types(columns).and_then(|()| check_columns(columns)) } else { Ok(()) }
}

fn check_types(columns: &[Column]) -> Result<()> {
    let is_pseudo =
        |column: &&Column| matches!(column.ty.base, Base::Record | Base::Unknown | Base::Void);
    if let Some(Column { name, ty, .. }) = columns.iter().find(is_pseudo) {
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {}", ty.sql_name());
    }
    Ok(())
}

/// The columns for a table or view that holds a query's rows.
pub fn stored_columns(outputs: &[Column], names: &[String]) -> Result<Vec<Column>> {
    if names.len() > outputs.len() {
        bail!(SYNTAX_ERROR, "too many column names were specified");
    }
    let column = |(position, output): (usize, &Column)| {
        Column::new(names.get(position).unwrap_or(&output.name), output.ty.declarable())
    };
    Ok(outputs.iter().enumerate().map(column).collect())
}

impl Draft {
    pub fn of(table: &Relation) -> Result<Self> {
        let definition = Definition::clone(&table.as_table()?.definition);
        Ok(Self { head: table.clone(), columns: table.columns.to_vec(), definition })
    }

    pub fn relation(&self) -> Relation {
        let mut relation = self.head.clone();
        relation.columns = self.columns.clone().into();
        relation.kind = RelationKind::Table(Table::new(self.definition.clone()));
        relation
    }

    /// Gives `column` its ID too.
    pub fn push(&mut self, column: Column) {
        self.columns.push(Column { id: self.definition.new_column_id(), ..column });
    }

    pub fn check(&self) -> Result<()> {
        if self.columns.is_empty() {
            return Err(Error::unsupported("a table with no columns"));
        }
        check_types(&self.columns).and_then(|()| check_columns(&self.columns))
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        position_of(&self.head.name, &self.columns, name)
    }

    pub fn constraint(&self, name: &str) -> Result<usize> {
        self.definition.constraints.iter().position(|own| own.name == name).ok_or_else(|| {
            error!(
                UNDEFINED_OBJECT,
                "constraint \"{name}\" of relation \"{}\" does not exist", self.head.name
            )
        })
    }

    pub fn named(&self, names: &[String]) -> Result<Vec<&Column>> {
        names.iter().map(|name| Ok(&self.columns[self.position(name)?])).collect()
    }

    pub fn with_ids(&self, ids: &[ColumnId]) -> Vec<&Column> {
        ids.iter().filter_map(|&id| self.columns.iter().find(|column| column.id == id)).collect()
    }
}

pub fn ids(columns: &[&Column]) -> Vec<ColumnId> {
    columns.iter().map(|column| column.id).collect()
}

impl Connection {
    /// A table that has no columns yet, and is not in the catalog.
    pub(super) fn new_draft(&self, schema: Oid, name: &str) -> Draft {
        let head = self.new_relation(schema, name, Vec::new(), RelationKind::System);
        let (oid, mut definition) = (head.oid, Definition::default());
        let parent = self.context.catalog().schema(schema).map(|own| folder_name(&own.name));
        definition.folder = format!("{}/{}_{oid}", parent.unwrap_or_default(), folder_name(name));
        definition.layout.oid = self.engine.catalog.new_oid();

        Draft { head, columns: Vec::new(), definition }
    }

    /// Locks a table that the statement did not name, to change it.
    pub(super) async fn lock_draft(&mut self, oid: Oid) -> Result<Draft> {
        Draft::of(&*self.lock_relation(oid, Lock::Exclusive).await?)
    }

    /// Puts `draft` in place of the definition that its table has, and gives the table.
    pub(super) fn save(&mut self, draft: &Draft) -> Result<Arc<Relation>> {
        self.apply(Change::ReplaceRelation(draft.relation()))?;
        self.current(draft.head.oid)
    }
}
