//! The statements that Firesteel runs.

use std::time::Duration;

use firesteel_catalog::{Error, Result, Type};
use sqlparser::ast::{Expr, Query};

use super::{CreateView, Define, Modify, Name, PrivilegeCommand, RoleCommand, RoleName, Statement};
use crate::postgres::settings::Scope;

pub enum Command {
    Query(Box<Query>),
    Modify(Box<Modify>),
    Copy(Box<super::CopyCommand>),
    CopyInto(Box<super::CopyInto>),
    Crawl(super::Crawl),
    Job(super::JobCommand),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Define(Box<Define>),
    Cache(Box<CacheTable>),
    Uncache {
        name: Name,
        if_exists: bool,
    },
    ClearCache,
    RefreshTable(Name),
    RefreshPath(String),
    Database {
        name: String,
        action: DatabaseAction,
    },
    Role(RoleCommand),
    Privilege(PrivilegeCommand),
    Declare(DeclareCursor),
    /// FETCH, or MOVE.
    Fetch {
        name: String,
        direction: Direction,
        shows_rows: bool,
    },
    /// With no name, CLOSE ALL.
    Close(Option<String>),
    Optimize(Name),
    /// With no names, the whole database.
    Analyze(Vec<Name>),
    /// With no names, the whole database. With no retention, the setting's.
    Vacuum {
        names: Vec<Name>,
        retention: Option<Duration>,
    },
    /// With no value, RESET.
    Set {
        name: String,
        value: Option<String>,
        scope: Scope,
        tag: &'static str,
    },
    ResetAll,
    /// With no name, SHOW ALL.
    Show(Option<String>),
    Transaction(TransactionCommand),
    Prepare {
        name: String,
        types: Vec<Type>,
        statement: Statement,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    /// With no name, DEALLOCATE ALL.
    Deallocate(Option<String>),
    Discard(Discarded),
    Unlisten,
    /// Valid SQL that fails when it is run, so that the statements before it run first.
    Unsupported(Error),
}

impl Command {
    pub(super) fn may_have_password(&self) -> bool {
        match self {
            Self::Define(define) if let Define::Table(table) = &**define => {
                matches!(table.contents, super::TableContents::Remote(_))
            }
            other => matches!(other, Self::Role(_) | Self::Unsupported(_)),
        }
    }
    /// For callers that have checked the kind already.
    pub fn as_modify(&self) -> Result<&Modify> {
        match self {
            Self::Modify(modify) => Ok(modify),
            _ => Err(Error::internal("a statement changes no rows")),
        }
    }

    /// For callers that have checked the kind already.
    pub fn as_query(&self) -> Result<&Query> {
        self.query().ok_or_else(|| Error::internal("a statement has no query"))
    }

    /// The query whose rows this statement shows, explains or stores.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Query(query) | Self::Explain { query, .. } => Some(query),
            Self::Cache(table) => table.view.as_ref().map(|view| view.query.as_ref()),
            Self::Define(define) => define.query(),
            Self::Declare(cursor) => Some(&cursor.query),
            _ => None,
        }
    }
}

pub struct CacheTable {
    pub name: Name,
    pub is_lazy: bool,
    pub level: Option<String>,
    pub view: Option<CreateView>,
}

pub struct DeclareCursor {
    pub name: String,
    pub is_binary: bool,
    pub can_scroll: bool,
    /// Whether it outlasts its transaction.
    pub is_held: bool,
    pub query: Box<Query>,
}

/// A negative number counts back: from the cursor's place, or for `Absolute` from the end.
#[derive(Clone, Copy)]
pub enum Direction {
    /// Over so many rows, all of which it gives.
    Onward(i64),
    Absolute(i64),
    Relative(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Discarded {
    All,
    Plans,
    Sequences,
    Temporary,
}

pub enum DatabaseAction {
    Create { owner: RoleName, location: Option<String> },
    Drop { if_exists: bool, is_forced: bool },
    Comment(Option<String>),
}

/// Settings such as `isolation`, without their `transaction_` prefix, and their values.
pub type TransactionModes = Vec<(&'static str, String)>;

pub enum TransactionCommand {
    Begin { modes: TransactionModes, tag: &'static str },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetModes { modes: TransactionModes, as_default: bool },
}
