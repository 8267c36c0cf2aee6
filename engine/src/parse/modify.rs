//! Statements that change rows, which keep sqlparser's syntax trees.

use firesteel_catalog::{Error, Privileges, Result};
use sqlparser::ast::{
    self, FromTable, MergeAction, OnConflictAction, OnInsert, Query, SetExpr, TableAlias,
    TableFactor, TableObject,
};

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

    /// What it needs on its table. Whatever could tell of the rows' values needs SELECT.
    pub fn privileges(&self) -> Privileges {
        use Privileges as P;
        let (own, reads) = match &self.action {
            Action::Insert(insert) => {
                let conflict =
                    if let Some(OnInsert::OnConflict(own)) = &insert.on { Some(own) } else { None };
                let mut own = P::INSERT;
                own.set(P::DELETE, insert.overwrite);
                own.set(
                    P::UPDATE,
                    conflict.is_some_and(|own| own.action != OnConflictAction::DoNothing),
                );
                (
                    own,
                    insert.returning.is_some()
                        || conflict.is_some_and(|own| own.conflict_target.is_some()),
                )
            }
            Action::Update(update) => {
                let are_constant =
                    update.assignments.iter().all(|own| matches!(own.value, ast::Expr::Value(_)));
                (
                    P::UPDATE,
                    !are_constant
                        || update.selection.is_some()
                        || update.returning.is_some()
                        || update.from.is_some(),
                )
            }
            Action::Delete(delete) => (
                P::DELETE,
                delete.selection.is_some() || delete.returning.is_some() || delete.using.is_some(),
            ),
            Action::Merge(merge) => {
                let needed = |clause: &ast::MergeClause| match clause.action {
                    MergeAction::Insert(_) => P::INSERT,
                    MergeAction::Update(_) => P::UPDATE,
                    MergeAction::Delete { .. } => P::DELETE,
                    MergeAction::DoNothing { .. } => P::empty(),
                };
                (merge.clauses.iter().map(needed).collect(), true)
            }
        };
        if reads { own | P::SELECT } else { own }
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
