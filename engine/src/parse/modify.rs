//! Statements that change rows, which keep sqlparser's syntax trees.

use firesteel_catalog::{Error, Result};
use sqlparser::ast::{self, FromTable, Query, SetExpr, TableAlias, TableFactor, TableObject};

use super::respell::is_filler_alias;
use super::{Command, Name};

pub struct Modify {
    pub with: Option<ast::With>,
    pub table: Name,
    pub action: Action,
}

pub enum Action {
    Insert(Box<ast::Insert>),
    Update(Box<ast::Update>),
    Delete(Box<ast::Delete>),
    Merge(Box<ast::Merge>),
}

impl Modify {
    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Insert(_) => "INSERT",
            Action::Update(_) => "UPDATE",
            Action::Delete(_) => "DELETE",
            Action::Merge(_) => "MERGE",
        }
    }

    pub fn insert(&self) -> Option<&ast::Insert> {
        if let Action::Insert(insert) = &self.action { Some(insert) } else { None }
    }
}

pub fn target_alias(factor: &TableFactor) -> Option<&TableAlias> {
    if let TableFactor::Table { alias, .. } = factor { alias.as_ref() } else { None }
}

fn table_name(factor: &TableFactor) -> Option<&ast::ObjectName> {
    match factor {
        TableFactor::Table { name, args: None, version: None, sample: None, .. } => Some(name),
        _ => None,
    }
}

pub(super) fn from_statement(
    statement: ast::Statement,
    with: Option<ast::With>,
) -> Result<Command> {
    let action = match statement {
        ast::Statement::Insert(mut insert) => {
            insert.table_alias.take_if(|own| is_filler_alias(&own.alias));
            Action::Insert(insert.into())
        }
        ast::Statement::Update(update) => Action::Update(update.into()),
        ast::Statement::Delete(delete) => Action::Delete(delete.into()),
        ast::Statement::Merge(merge) => Action::Merge(merge.into()),
        _ => return Err(Error::unsupported("this form of the statement")),
    };
    let name = match &action {
        Action::Insert(insert) if let TableObject::TableName(name) = &insert.table => Some(name),
        Action::Insert(_) => None,
        Action::Update(update) => table_name(&update.table.relation),
        Action::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            from.first().and_then(|first| table_name(&first.relation))
        }
        Action::Merge(merge) => table_name(&merge.table),
    };
    let table =
        name.map(Name::from).ok_or_else(|| Error::unsupported("changing anything but a table"))?;
    Ok(Command::Modify(Box::new(Modify { with, table, action })))
}

/// sqlparser gives `WITH … INSERT` as a query.
pub(super) fn from_query(query: Box<Query>) -> Result<Command> {
    match *query.body {
        SetExpr::Insert(statement)
        | SetExpr::Update(statement)
        | SetExpr::Delete(statement)
        | SetExpr::Merge(statement) => from_statement(statement, query.with),
        _ => Ok(Command::Query(query)),
    }
}
