//! The protocol's portals and SQL's cursors, which are one thing under one set of names.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryConsumer;
use firesteel_catalog::{Column, Error, Result, bail, error};
use tokio::sync::Mutex;

use super::cursor::{Cursor, Fetch};
use super::rows::Tag;
use super::{Connection, Outcome, Prepared, Rows};
use crate::bind::Parameter;
use crate::parse::{Command, DeclareCursor, Direction, Statement};

const MAX_PORTALS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Binary,
}

pub struct Portal {
    /// Absent if it gives no rows.
    pub columns: Option<Arc<[Column]>>,
    /// One for each column.
    pub formats: Vec<Format>,
    state: State,
    /// Whether it outlasts its transaction.
    is_held: bool,
    /// Rises with each that its connection makes.
    number: u64,
}

enum State {
    Bound(Arc<Prepared>, Vec<Parameter>),
    Open(Arc<Mutex<Cursor>>, Tag),
    Spent,
}

fn missing(noun: &str, name: &str) -> Error {
    error!(UNDEFINED_CURSOR, "{noun} \"{name}\" does not exist")
}

impl Connection {
    /// The unnamed portal, whose name is empty, is replaced. `formats` is given the number of
    /// columns.
    pub fn bind_portal(
        &mut self,
        name: &str,
        prepared: Arc<Prepared>,
        parameters: Vec<Parameter>,
        formats: impl FnOnce(usize) -> Result<Vec<Format>>,
    ) -> Result<()> {
        let columns = self.columns_of(&prepared)?;
        let formats = columns.as_ref().map_or(Ok(Vec::new()), |own| formats(own.len()))?;
        self.add_portal(name, columns, formats, State::Bound(prepared, parameters), false)
    }

    /// Those of a FETCH are its cursor's, which may have changed since it was prepared.
    pub fn columns_of(&self, prepared: &Prepared) -> Result<Option<Arc<[Column]>>> {
        if prepared.columns.is_some() {
            self.require_not_failed()?;
        }
        match prepared.statement.as_ref().map(Statement::command) {
            Some(fetch @ Command::Fetch { .. }) => self.utility_columns(fetch),
            _ => Ok(prepared.columns.clone()),
        }
    }

    fn add_portal(
        &mut self,
        name: &str,
        columns: Option<Arc<[Column]>>,
        formats: Vec<Format>,
        state: State,
        is_held: bool,
    ) -> Result<()> {
        if !name.is_empty() && self.portals.contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        if !name.is_empty()
            && self.portals.len() - usize::from(self.portals.contains_key("")) >= MAX_PORTALS
        {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "a connection may not have more than {MAX_PORTALS} open cursors"
            );
        }
        self.portals_made += 1;
        self.portals.insert(
            name.to_owned(),
            Portal { columns, formats, state, is_held, number: self.portals_made },
        );
        Ok(())
    }

    pub fn portal(&self, name: &str) -> Result<&Portal> {
        self.portals.get(name).ok_or_else(|| missing("portal", name))
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.remove(name);
    }

    /// Its rows end after `limit`, and the next call goes on from there. Gives nothing if its text
    /// had no statement.
    pub async fn execute_portal(
        &mut self,
        name: &str,
        limit: Option<u32>,
    ) -> Result<Option<Outcome>> {
        if matches!(&self.portal(name)?.state, State::Bound(own, _) if own.statement.is_none()) {
            return Ok(None);
        }
        let formats = self.portal(name)?.formats.clone();
        match self.start_portal(name).await? {
            Some(Outcome::Rows(mut rows)) if limit.is_none() => {
                rows.formats = formats;
                return Ok(Some(Outcome::Rows(rows)));
            }
            Some(Outcome::Rows(rows)) => self.keep_open(name, rows),
            None => self.require_not_failed()?,
            done => return Ok(done),
        }
        let direction = Direction::Onward(limit.map_or(i64::MAX, i64::from));
        Ok(Some(Outcome::Rows(self.rows_of(name, direction).await?)))
    }

    /// Runs its statement, unless that has been done.
    async fn start_portal(&mut self, name: &str) -> Result<Option<Outcome>> {
        let portal = self.portals.get_mut(name).ok_or_else(|| missing("cursor", name))?;
        match std::mem::replace(&mut portal.state, State::Spent) {
            State::Bound(prepared, parameters) => {
                self.execute_prepared(&prepared, &parameters).await.map(Some)
            }
            started => {
                portal.state = started;
                Ok(None)
            }
        }
    }

    fn keep_open(&mut self, name: &str, rows: Rows) {
        if let Some(portal) = self.portals.get_mut(name) {
            let tag = rows.tag.for_parts();
            portal.state = State::Open(Cursor::new(rows, None), tag);
        }
    }

    async fn rows_of(&self, name: &str, direction: Direction) -> Result<Rows> {
        let portal = self.portal(name)?;
        let mut rows = match portal {
            Portal { columns: Some(columns), state: State::Open(cursor, tag), .. } => {
                Rows::fetched(
                    columns.clone(),
                    tag.clone(),
                    Fetch::start(cursor.clone(), direction).await?,
                )
            }
            Portal { columns: Some(columns), .. } => Rows::ready(columns.clone(), Vec::new()),
            _ => bail!(OBJECT_NOT_IN_STATE, "portal \"{name}\" cannot be run"),
        };
        rows.formats = portal.formats.clone();
        Ok(rows)
    }

    pub(crate) async fn declare(
        &mut self,
        statement: &Statement,
        cursor: &DeclareCursor,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        if !cursor.is_held && !self.is_in_block(statement) {
            bail!(NO_ACTIVE_TRANSACTION, "DECLARE CURSOR can only be used in transaction blocks");
        }
        let rows = self.query(statement, parameters).await?;
        let (columns, pool) = (rows.columns.clone(), &self.engine.resources.pool);
        let memory =
            cursor.can_scroll.then(|| MemoryConsumer::new("a SCROLL cursor").register(pool));
        let formats =
            vec![if cursor.is_binary { Format::Binary } else { Format::Text }; columns.len()];
        let state = State::Open(Cursor::new(rows, memory), Tag::SELECT);
        self.add_portal(&cursor.name, Some(columns), formats, state, cursor.is_held)?;
        Outcome::done("DECLARE CURSOR")
    }

    pub(crate) async fn fetch(
        &mut self,
        name: &str,
        direction: Direction,
        shows_rows: bool,
    ) -> Result<Outcome> {
        // A portal that fetches from a portal could lead back to itself.
        if let Some(Portal { state: State::Bound(own, _), .. }) = self.portals.get(name)
            && own
                .statement
                .as_ref()
                .is_none_or(|own| !matches!(own.command(), Command::Query(_) | Command::Modify(_)))
        {
            return Err(Error::unsupported("FETCH from a portal whose statement is not a query"));
        }
        if let Some(Outcome::Rows(rows)) = self.start_portal(name).await? {
            self.keep_open(name, rows);
        }
        let mut rows = self.rows_of(name, direction).await?;
        rows.tag = Tag::Counted("FETCH".into());
        if shows_rows {
            return Ok(Outcome::Rows(rows));
        }
        let mut count = 0;
        while let Some(batch) = rows.next().await? {
            count += batch.num_rows();
        }
        Ok(Outcome::Done(format!("MOVE {count}")))
    }

    /// With no name, closes all.
    pub(crate) fn close_cursors(&mut self, name: Option<&str>) -> Result<()> {
        match name {
            Some(name) => {
                self.portals.remove(name).map(drop).ok_or_else(|| missing("cursor", name))
            }
            None => {
                self.portals.clear();
                Ok(())
            }
        }
    }

    /// For a rollback to when `portals_made` had this value.
    pub(super) fn close_portals_after(&mut self, number: u64) {
        self.portals.retain(|_, portal| portal.number <= number);
    }

    pub(super) fn close_unheld_portals(&mut self) {
        self.portals.retain(|_, portal| portal.is_held);
    }
}
