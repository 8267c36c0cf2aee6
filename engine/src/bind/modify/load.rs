//! COPY INTO: the rows of new files, as a table's columns.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Column, FileFormat, Location, Relation, Result, bail, error};
use itertools::Itertools;
use parking_lot::Mutex;
use sqlparser::ast::Query;

use super::insert::fit;
use super::{Outputs, Write};
use crate::bind::from::Source;
use crate::bind::scope::Scope;
use crate::bind::{Binder, BoundPlan, Typed};
use crate::copy::chosen_columns;
use crate::storage::{FileTable, Load};

type Options = BTreeMap<String, String>;

/// Has the one location that a query names stand for the files that are new there.
pub struct Loading {
    load: Arc<Mutex<Load>>,
    format: Option<FileFormat>,
    pattern: Option<String>,
    options: Options,
    /// The location once it is known, and its table if that has rows.
    source: OnceLock<(Location, Option<Arc<FileTable>>)>,
}

impl Loading {
    pub fn new(
        load: Arc<Mutex<Load>>,
        format: Option<FileFormat>,
        pattern: Option<String>,
        options: Options,
    ) -> Self {
        Self { load, format, pattern, options, source: OnceLock::new() }
    }

    /// The query then has no columns to be bound to, and nothing to do.
    pub fn found_no_rows(&self) -> bool {
        matches!(self.source.get(), Some((_, None)))
    }

    fn table(
        &self,
        location: Location,
        format: Option<FileFormat>,
        mut options: Options,
    ) -> Result<Arc<FileTable>> {
        if self.source.get().is_none() {
            options.extend(self.options.clone());
            let chosen = location.join(self.pattern.as_deref().unwrap_or_default());
            let table = self.load.lock().as_they_are(&chosen, format.or(self.format), &options)?;
            self.source.get_or_init(|| (location.clone(), table.map(Arc::new)));
        }
        match self.source.get() {
            Some((known, Some(table))) if *known == location => Ok(table.clone()),
            _ => Err(error!(
                FEATURE_NOT_SUPPORTED,
                "the query of COPY INTO can name only one location"
            )
            .with_hint("Make a table of the other.")),
        }
    }
}

impl Binder<'_> {
    /// Present within the query of a COPY INTO, and outside the views that it reads.
    pub(in crate::bind) fn loading(&self) -> Option<Arc<Loading>> {
        self.loading.clone().filter(|_| self.views.is_empty())
    }

    pub(in crate::bind) fn new_files(
        &mut self,
        loading: &Loading,
        (location, format, options): (Location, Option<FileFormat>, Options),
        name: &str,
    ) -> Result<Source> {
        let table = loading.table(location, format, options)?;
        table.notices().for_each(|notice| self.context.notice(notice));

        let bound = self.scan_table(name, name, table)?;
        Ok((bound.plan, Scope::of_table(name, None, bound.columns)))
    }

    /// `files` has columns of `table`, and then each row's place.
    pub fn bind_load(
        &mut self,
        table: &Relation,
        files: Arc<FileTable>,
    ) -> Result<(Write, BoundPlan)> {
        files.notices().for_each(|notice| self.context.notice(notice));
        let mut bound = self.scan_table("files", "files", files)?;
        let line = bound.columns.pop().map(|own| own.value.expr);
        let given = bound.columns.into_iter().map(|own| (own.name, own.value)).collect();
        self.loaded_rows(table, bound.plan, given, Outputs { line, ..Outputs::default() })
    }

    /// The query's columns go to those that are `listed` in order, or with none, by their names.
    pub fn bind_loaded_query(
        &mut self,
        table: &Relation,
        listed: &[String],
        query: &Query,
        loading: Arc<Loading>,
    ) -> Result<(Write, BoundPlan)> {
        self.loading = Some(loading.clone());
        let bound = self.query(query)?;
        if loading.source.get().is_none() {
            bail!(
                SYNTAX_ERROR,
                "the query of COPY INTO must read a location, as in FROM '/data/landing'"
            );
        }
        let own_names = bound.columns.iter().map(|own| own.name.clone()).collect_vec();
        let targets = match listed {
            [] => chosen_columns(&table.columns, &own_names).map_err(|error| {
                error.about(format_args!("table \"{}\"", table.name)).with_hint(
                    "Name the query's columns as the table's, or list those: COPY INTO t (a, b).",
                )
            })?,
            _ => fit(&chosen_columns(&table.columns, listed)?, 0..0, own_names.len())?,
        };
        let value = |at: usize| {
            bound.untyped_constant(at).unwrap_or_else(|| bound.columns[at].value.clone())
        };
        let given = targets
            .iter()
            .enumerate()
            .map(|(at, &own)| (table.columns[own].name.clone(), value(at)))
            .collect();
        self.loaded_rows(table, bound.plan, given, Outputs::default())
    }

    fn loaded_rows(
        &mut self,
        table: &Relation,
        plan: LogicalPlan,
        mut given: BTreeMap<String, Typed>,
        outputs: Outputs,
    ) -> Result<(Write, BoundPlan)> {
        self.in_block(Scope::default(), |this| {
            let value = |column: &Column| match given.remove(&column.name) {
                Some(value) => this.store(value, column),
                None => this.default_value(column),
            };
            let values = Some(table.columns.iter().map(value).try_collect()?);
            this.finish_write(plan, Outputs { values, ..outputs }, None)
        })
    }
}
