//! Functions in FROM.

use std::collections::BTreeMap;

use datafusion::logical_expr::Expr;
use firesteel_catalog::{Column, FileFormat, FileSource, Location, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, FunctionArg, TableAlias};

use super::arguments::split_argument;
use super::block::{Clause, Step};
use super::from::Source;
use super::json_records::{RecordFunction, column_definitions, needless_definitions};
use super::scope::Scope;
use super::typed::no_such_function;
use super::{Binder, Bound, Named, Typed};
use crate::access::Rights;
use crate::parse::identifier;
use crate::plan::{Series, TableData, build};
use crate::postgres::coercion::Coercion;
use crate::postgres::function::{Shape, internal, overloads};

impl Binder<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &str,
        arguments: &[&Ast],
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let Bound { plan, mut columns, .. } = self.in_block(Scope::default(), |this| {
            this.block().clause = Clause::From;
            let columns = match (RecordFunction::named(name), column_definitions(alias)?) {
                (Some(function), defined) => this.json_records(function, arguments, defined)?,
                (None, Some(_)) => return Err(needless_definitions()),
                (None, None) => {
                    let arguments = this.exprs(arguments.iter().copied())?;
                    match this.series(name, &arguments)?.filter(|_| !with_ordinality) {
                        Some(series) => return Ok(series),
                        None => this.result_columns(name, arguments)?,
                    }
                }
            };
            this.expand(columns, with_ordinality)
        })?;
        let is_scalar = columns.len() == 1 && RecordFunction::named(name).is_none();
        let lone_name = alias
            .filter(|_| columns.len() == 1 + usize::from(with_ordinality))
            .map(|alias| identifier(&alias.name));
        for column in columns.iter_mut().filter(|column| column.name.is_empty()) {
            column.name = lone_name.clone().unwrap_or_else(|| name.to_owned());
        }
        let mut scope = Scope::of_table(name, None, columns).aliased(alias)?;
        scope.ranges[0].is_scalar = is_scalar;
        Ok((plan, scope))
    }

    /// Streams `generate_series` over constant integers.
    fn series(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Bound>> {
        if name != "generate_series" {
            return Ok(None);
        }
        let (_, arguments, list) = self.overload(name, arguments.to_vec())?;
        let (first, last, step) =
            match arguments.iter().map(Typed::as_integer).collect::<Option<Vec<_>>>().as_deref() {
                Some(&[first, last]) => (first, last, 1),
                Some(&[first, last, step]) => (first, last, step),
                _ => return Ok(None),
            };
        let length = internal::series_length(first, last, step)?.try_into().unwrap_or(u64::MAX);
        let column = Column { nullable: false, ..Column::new("value", list.element()) };
        let mut bound = self.scan_columns(
            name,
            name,
            &[column],
            TableData::Series(Series { first, step, length }),
        )?;
        bound.columns[0].name.clear();
        Ok(Some(bound))
    }

    fn result_columns(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Vec<Named>> {
        Ok(if name == "unnest" && !arguments.is_empty() {
            arguments
                .into_iter()
                .map(|array| self.function_columns(name, vec![array]))
                .flatten_ok()
                .try_collect()?
        } else if overloads(name).iter().any(|function| function.shape != Shape::Value) {
            self.function_columns(name, arguments)?
        } else {
            vec![self.function_call(name, arguments)?.named("")]
        })
    }

    fn expand(&mut self, mut columns: Vec<Named>, with_ordinality: bool) -> Result<Bound> {
        if with_ordinality {
            let list = |step: &Step| match step {
                Step::Unnest(list, _) => Some(list.clone()),
                _ => None,
            };
            let lists: Vec<Expr> = self.block().steps.iter().filter_map(list).collect();
            let numbers = match lists.is_empty() {
                true => datafusion::logical_expr::lit(1i64),
                false => {
                    let lists = lists
                        .into_iter()
                        .map(|list| Typed::new(list, Type::TEXT.array()))
                        .collect();
                    self.unnested(
                        "ordinality",
                        self.call(&internal::ORDINALS, lists, Type::INT8.array()).expr,
                    )?
                }
            };
            columns.push(Typed::new(numbers, Type::INT8).named("ordinality"));
        }
        let plan = self.attach_steps(build::one_row())?;
        Ok(Bound { plan: self.project(plan, &mut columns)?, columns, order: Vec::new() })
    }

    /// `read_parquet('path')` and its kin, with options as `name => value`.
    pub(super) fn file_function(
        &mut self,
        name: &str,
        format: FileFormat,
        arguments: &[FunctionArg],
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        self.authorize(Rights::require_server_files)?;
        let (mut location, mut options) = (None, BTreeMap::new());
        for argument in arguments {
            let (option, value) = split_argument(argument)?;
            let value = self.in_block(Scope::default(), |this| this.expr(value))?;
            let value = self.convert(value, Type::TEXT, Coercion::Explicit)?;
            let Some(text) = value.as_text().map(str::to_owned) else {
                bail!(FEATURE_NOT_SUPPORTED, "the arguments of {name} must be constants");
            };
            match option {
                Some(option) => drop(options.insert(option.to_ascii_lowercase(), text)),
                None if location.is_none() => location = Some(text),
                None => {
                    return Err(no_such_function(name, &[Type::TEXT; 2])
                        .with_hint("Give options by name, as in header => true."));
                }
            }
        }
        let location = Location::parse(&location.ok_or_else(|| no_such_function(name, &[]))?)?;
        if let Some(loading) = self.loading() {
            let (plan, scope) =
                self.new_files(&loading, (location, Some(format), options), name)?;
            return Ok((plan, scope.aliased(alias)?));
        }
        let (source, settings) =
            (FileSource::new(location, format, options), self.context.settings());
        let source = crate::storage::with_default_options(source, &settings);
        let table = self.engine.files.open(&source, &[], settings.listing_max_age)?;
        table.notices().for_each(|notice| self.context.notice(notice));
        let bound = self.scan_files(name, name, table)?;
        Ok((bound.plan, Scope::of_table(name, None, bound.columns).aliased(alias)?))
    }
}
