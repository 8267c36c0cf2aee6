//! The short plan of a prepared statement, which runs without being bound again.

use std::sync::Arc;

use firesteel_catalog::{Column, Oid, Result, Type};
use itertools::Itertools;

use super::{Connection, Rows};
use crate::bind::{Binder, Parameter, Parameters, Write};
use crate::cache::reads_in;
use crate::exec::look_up::LookUp;
use crate::exec::short::ShortPlan;
use crate::parse::{Command, Statement};
use crate::postgres::context::Context;
use crate::postgres::settings::Settings;

pub struct Reusable {
    plan: Plan,
    pub write: Option<Write>,
    columns: Arc<[Column]>,
    conditions: Conditions,
}

enum Plan {
    WithoutTables(Box<ShortPlan>),
    LookUp(Oid, Box<LookUp>),
}

/// What a statement was bound under.
#[derive(Clone)]
pub struct Conditions {
    settings: Arc<Settings>,
    definitions: u64,
    roles: u64,
    cache_insertions: u64,
}

impl Conditions {
    pub fn of(connection: &Connection) -> Self {
        let context = &connection.context;
        Self {
            settings: context.settings(),
            definitions: context.catalog().definitions_version(),
            roles: context.roles().version,
            cache_insertions: connection.engine.cache.insertions(),
        }
    }

    pub fn hold(&self, connection: &Connection) -> bool {
        let now = Self::of(connection);
        Arc::ptr_eq(&self.settings, &now.settings)
            && (self.definitions, self.roles, self.cache_insertions)
                == (now.definitions, now.roles, now.cache_insertions)
    }
}

/// The columns that a statement shows, and its short plan.
type Described = (Option<Arc<[Column]>>, Option<Arc<Reusable>>);

impl Reusable {
    /// Binds with only the types of parameters. There are `conditions` if the statement looks
    /// short.
    pub(super) fn bind(
        binder: &mut Binder,
        context: &Context,
        statement: &Statement,
        types: Vec<Type>,
        conditions: Option<Conditions>,
    ) -> Result<Described> {
        let clock_reads = context.clock_reads();
        binder.parameters = Parameters::Types(types);
        let (write, bound) = match statement.command() {
            Command::Modify(modify) => {
                binder.bind_modify(modify).map(|(write, plan)| (Some(write), plan))?
            }
            other => (None, binder.bind_query(other.as_query()?)?),
        };
        let columns: Arc<[Column]> = bound.columns.into();
        let shown = write.as_ref().map_or(Some(columns.clone()), |write| write.returned.clone());
        let is_lasting = !binder.needs_values
            && context.clock_reads() == clock_reads
            && context.settings().fast_paths;
        let Some(conditions) = conditions.filter(|_| is_lasting) else { return Ok((shown, None)) };
        let plan = match &reads_in(&bound.plan)[..] {
            [] => ShortPlan::compile(&bound.plan, context)
                .filter(|plan| !plan.reads_tables())
                .map(|plan| Plan::WithoutTables(plan.into())),
            [read] if write.is_none() => {
                let named = binder.references.values().map(|own| own.oid).exactly_one().ok();
                // The entry may be that of a view which equals the query.
                let named = named.filter(|&oid| {
                    binder.reread(oid).is_ok_and(|own| {
                        own.is_some_and(|own| Arc::ptr_eq(&own.entry, &read.entry))
                    })
                });
                named.and_then(|oid| {
                    Some(Plan::LookUp(oid, Box::new(LookUp::compile(&bound.plan)?)))
                })
            }
            _ => None,
        };
        Ok((shown, plan.map(|plan| Arc::new(Self { plan, write, columns, conditions }))))
    }

    /// Gives nothing if the statement must be bound with its values after all.
    pub fn run(&self, connection: &Connection, parameters: &[Parameter]) -> Result<Option<Rows>> {
        let Connection { engine, context, .. } = connection;
        let batches = match &self.plan {
            _ if !self.conditions.hold(connection) => None,
            Plan::WithoutTables(plan) => Some(plan.run(parameters)?),
            Plan::LookUp(relation, look_up) => {
                let read =
                    Binder::new(engine, context, Parameters::Values(&[])).reread(*relation)?;
                let table =
                    read.as_ref().and_then(|own| own.hold_if_resident(context.statement_number()));
                let Some((read, table)) = read.zip(table) else { return Ok(None) };
                look_up.run(table, parameters)?.inspect(|_| read.count_hit())
            }
        };
        Ok(batches.map(|batches| Rows::ready(self.columns.clone(), batches)))
    }
}
