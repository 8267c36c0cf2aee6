//! Prepared statements, which the protocol and SQL's PREPARE share.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use firesteel_catalog::{Base, Column, Result, Type, bail, error};
use sqlparser::ast::Expr;

use super::{Connection, Outcome, Rows};
use crate::bind::{Binder, Parameter, Parameters, Write};
use crate::error::FromDataFusion;
use crate::exec::evaluate_constant;
use crate::exec::short::ShortPlan;
use crate::parse::{Command, Statement};
use crate::postgres::context::Context;
use crate::postgres::settings::Settings;

pub struct Prepared {
    /// Absent for text that has no statement.
    pub statement: Option<Statement>,
    /// A parameter whose type nothing decided stays unknown, and is read as a quoted literal is.
    parameters: Vec<Type>,
    /// Absent if it returns no rows.
    pub columns: Option<Arc<[Column]>>,
    reusable: Option<Reusable>,
}

/// A short plan, and what it was bound under.
pub struct Reusable {
    plan: ShortPlan,
    pub write: Option<Write>,
    columns: Arc<[Column]>,
    settings: Arc<Settings>,
    definitions_version: u64,
}

impl Reusable {
    pub fn is_current(&self, context: &Context) -> bool {
        Arc::ptr_eq(&self.settings, &context.settings())
            && self.definitions_version == context.catalog().definitions_version()
    }

    pub fn run(&self, parameters: &[Parameter]) -> Result<Rows> {
        Ok(Rows::ready(self.columns.clone(), self.plan.run(parameters)?))
    }
}

impl Prepared {
    pub fn empty() -> Self {
        Self { statement: None, parameters: Vec::new(), columns: None, reusable: None }
    }

    /// The types that clients are told, and that values must have.
    pub fn parameter_types(&self) -> impl ExactSizeIterator<Item = Type> {
        self.parameters.iter().map(|&ty| if ty.is(Base::Unknown) { Type::TEXT } else { ty })
    }

    /// `values` has an array of one row for each parameter.
    pub fn parameters(&self, values: &[ArrayRef]) -> Result<Vec<Parameter>> {
        values
            .iter()
            .zip(&self.parameters)
            .map(|(value, &ty)| {
                Ok(Parameter { ty, value: ScalarValue::try_from_array(value, 0).sql()? })
            })
            .collect()
    }
}

impl Connection {
    /// Checks a statement, and works out the types of its parameters and columns. A declared
    /// type may be unknown, to have it inferred.
    pub async fn prepare(&mut self, statement: Statement, declared: Vec<Type>) -> Result<Prepared> {
        self.start_statement(statement.command())?;
        let (command, is_short) = (statement.command(), self.may_be_short(&statement));
        if command.query().is_none() && !matches!(command, Command::Modify(_)) {
            let columns = self.utility_columns(command)?;
            return Ok(Prepared {
                statement: Some(statement),
                parameters: declared,
                columns,
                reusable: None,
            });
        }
        let (own, context) = (statement.clone(), self.context.clone());
        let describe = move |binder: &mut Binder| {
            let clock_reads = context.clock_reads();
            binder.parameters = Parameters::Types(declared);
            let (write, bound) = match own.command() {
                Command::Modify(modify) => {
                    binder.bind_modify(modify).map(|(write, plan)| (Some(write), plan))?
                }
                other => (None, binder.bind_query(other.as_query()?)?),
            };
            let columns: Arc<[Column]> = bound.columns.into();
            let is_lasting = is_short
                && !binder.needs_values
                && context.clock_reads() == clock_reads
                && context.settings().fast_paths;
            let plan = is_lasting
                .then(|| ShortPlan::compile(&bound.plan, &context))
                .flatten()
                .filter(|plan| !plan.reads_tables());
            let shown =
                write.as_ref().map_or(Some(columns.clone()), |write| write.returned.clone());
            let (settings, definitions_version) =
                (context.settings(), context.catalog().definitions_version());
            let reusable =
                plan.map(|plan| Reusable { plan, write, columns, settings, definitions_version });
            let Parameters::Types(parameters) =
                std::mem::replace(&mut binder.parameters, Parameters::Values(&[]))
            else {
                return Ok(Prepared::empty());
            };
            Ok(Prepared { statement: Some(own), parameters, columns: shown, reusable })
        };
        let described = match is_short {
            true => {
                describe(&mut Binder::new(&self.engine, &self.context, Parameters::Values(&[])))
            }
            false => self.wait(self.spawn(&[], describe, async |described, _| described)).await,
        };
        let mut prepared = described.map_err(|error| statement.position(error))?;
        // The notices come again when it runs.
        self.context.take_notices();
        if !matches!(command, Command::Query(_) | Command::Modify(_)) {
            prepared.columns = self.utility_columns(command)?;
        }
        Ok(prepared)
    }

    /// Call before reading a statement's parameters, whose text may name tables or the time.
    pub fn begin_binding(&mut self, prepared: &Prepared) -> Result<()> {
        prepared
            .statement
            .as_ref()
            .map_or(Ok(()), |statement| self.start_statement(statement.command()))
    }

    /// Reuses the statement's short plan while nothing that it was bound under has changed.
    /// Otherwise it is bound again, with its parameters as constants.
    pub async fn execute_prepared(
        &mut self,
        prepared: &Prepared,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let Some(statement) = &prepared.statement else { return Outcome::done("") };
        let outcome =
            self.execute_reusing(statement, parameters, prepared.reusable.as_ref()).await?;
        if let (Outcome::Rows(rows), Some(described)) = (&outcome, &prepared.columns)
            && !rows
                .columns
                .iter()
                .map(|column| column.ty.oid())
                .eq(described.iter().map(|column| column.ty.oid()))
        {
            bail!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
        }
        Ok(outcome)
    }

    /// The unnamed statement, whose name is empty, is replaced. No other may be.
    pub fn store_prepared(&mut self, name: &str, prepared: Prepared) -> Result<()> {
        if !name.is_empty() && self.prepared.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        self.prepared.insert(name.to_owned(), Arc::new(prepared));
        Ok(())
    }

    pub fn find_prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| {
            error!(UNDEFINED_PREPARED_STATEMENT, "prepared statement \"{name}\" does not exist")
        })
    }

    /// With no name, forgets them all.
    pub fn forget_prepared(&mut self, name: Option<&str>) {
        match name {
            Some(name) => drop(self.prepared.remove(name)),
            None => self.prepared.retain(|name, _| name.is_empty()),
        }
    }

    /// SQL's EXECUTE.
    pub(crate) async fn execute_named(
        &mut self,
        name: &str,
        arguments: &[Expr],
        outer: &[Parameter],
    ) -> Result<Outcome> {
        let prepared = self.find_prepared(name)?;
        if arguments.len() != prepared.parameters.len() {
            bail!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"");
        }
        let mut parameters = Vec::new();
        for ((argument, shown), &ty) in
            arguments.iter().zip(prepared.parameter_types()).zip(&prepared.parameters)
        {
            let value = Binder::new(&self.engine, &self.context, Parameters::Values(outer))
                .bind_value(argument, shown)?;
            parameters.push(Parameter { ty, value: evaluate_constant(&value)? });
        }
        self.execute_prepared(&prepared, &parameters).await
    }
}
