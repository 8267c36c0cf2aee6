//! Prepared statements, which the protocol and SQL's PREPARE share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use firesteel_catalog::{Base, Column, Result, Type, bail, error};
use parking_lot::Mutex;
use sqlparser::ast::Expr;

use super::reusable::{Conditions, Reusable};
use super::{Connection, Outcome};
use crate::bind::{Binder, Parameter, Parameters};
use crate::error::FromDataFusion;
use crate::exec::{KeptPlan, evaluate_constant};
use crate::parse::{Command, Statement};
use crate::system::ListedStatement;

const MAX_PREPARED: usize = 10_000;

pub struct Prepared {
    /// Absent for text that has no statement.
    pub statement: Option<Statement>,
    /// A parameter whose type nothing decided stays unknown, and is read as a quoted literal is.
    parameters: Vec<Type>,
    /// Absent if it returns no rows.
    pub columns: Option<Arc<[Column]>>,
    /// The conditions that it was last bound under, and the short plan that came of them.
    short: Mutex<Option<(Conditions, Option<Arc<Reusable>>)>>,
    pub(super) kept: Arc<KeptPlan>,
    /// The version of the definitions for which `columns` was last found true.
    definitions: AtomicU64,
    runs: Arc<AtomicU64>,
    pub(super) reuses: Arc<AtomicU64>,
}

impl Prepared {
    pub fn empty() -> Self {
        Self::new(None, Vec::new(), None)
    }

    fn new(
        statement: Option<Statement>,
        parameters: Vec<Type>,
        columns: Option<Arc<[Column]>>,
    ) -> Self {
        let reuses = Arc::<AtomicU64>::default();
        Self {
            statement,
            parameters,
            columns,
            short: Mutex::default(),
            kept: Arc::new(KeptPlan::new(reuses.clone())),
            definitions: AtomicU64::default(),
            runs: Arc::default(),
            reuses,
        }
    }

    fn require_described(&self, columns: &[Column]) -> Result<()> {
        let oid = |column: &Column| column.ty.oid();
        let is_fetch =
            matches!(self.statement.as_ref().map(Statement::command), Some(Command::Fetch { .. }));
        match &self.columns {
            // Drivers know by this routine's name that they should prepare the statement again.
            Some(described)
                if !is_fetch && !described.iter().map(oid).eq(columns.iter().map(oid)) =>
            {
                Err(error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
                    .with_routine("RevalidateCachedQuery"))
            }
            _ => Ok(()),
        }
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
        self.start_statement(&statement)?;
        let (command, is_short) = (statement.command(), self.may_be_short(&statement));
        if command.query().is_none() && !matches!(command, Command::Modify(_)) {
            let columns = self.utility_columns(command)?;
            return Ok(Prepared::new(Some(statement), declared, columns));
        }
        let (own, context) = (statement.clone(), self.context.clone());
        let conditions = Conditions::of(self);
        let describe = move |binder: &mut Binder| {
            let (columns, short) = Reusable::bind(
                binder,
                &context,
                &own,
                declared,
                is_short.then(|| conditions.clone()),
            )?;
            let Parameters::Types(parameters) =
                std::mem::replace(&mut binder.parameters, Parameters::Values(&[]))
            else {
                return Ok(Prepared::empty());
            };
            Ok(Prepared {
                short: Mutex::new(Some((conditions, short))),
                ..Prepared::new(Some(own), parameters, columns)
            })
        };
        let described = match is_short {
            true => {
                describe(&mut Binder::new(&self.engine, &self.context, Parameters::Values(&[])))
            }
            false => self.wait(self.spawn(&[], describe, async |described, _| described)).await,
        };
        let mut prepared = described.map_err(|error| statement.position(error))?;
        prepared.definitions = self.context.catalog().definitions_version().into();
        // The notices come again when it runs.
        self.context.take_notices();
        if !matches!(command, Command::Query(_) | Command::Modify(_)) {
            prepared.columns = self.utility_columns(command)?;
        }
        Ok(prepared)
    }

    /// Call before reading a statement's parameters, whose text may name tables or the time.
    pub async fn begin_binding(&mut self, prepared: &Prepared) -> Result<()> {
        let Some(statement) = &prepared.statement else { return Ok(()) };
        self.start_statement(statement)?;
        let definitions = self.context.catalog().definitions_version();
        if prepared.definitions.load(Ordering::Relaxed) != definitions {
            let fresh =
                Box::pin(self.prepare(statement.clone(), prepared.parameters.clone())).await?;
            fresh.columns.map_or(Ok(()), |columns| prepared.require_described(&columns))?;
            prepared.definitions.store(definitions, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The statement's short plan, which is made again if what it was bound under has changed.
    pub(super) fn short_plan(&self, prepared: &Prepared) -> Option<Arc<Reusable>> {
        let (statement, mut short) = (prepared.statement.as_ref()?, prepared.short.lock());
        let (conditions, plan) = short.as_mut()?;
        if !conditions.hold(self) {
            *conditions = Conditions::of(self);
            let bind = || {
                let mut binder = Binder::new(&self.engine, &self.context, Parameters::Values(&[]));
                Reusable::bind(
                    &mut binder,
                    &self.context,
                    statement,
                    prepared.parameters.clone(),
                    Some(conditions.clone()),
                )
                .ok()?
                .1
            };
            *plan = self.may_be_short(statement).then(bind).flatten();
        }
        plan.clone()
    }
    pub async fn execute_prepared(
        &mut self,
        prepared: &Prepared,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let Some(statement) = &prepared.statement else { return Outcome::done("") };
        prepared.runs.fetch_add(1, Ordering::Relaxed);
        let outcome = self.execute_reusing(statement, parameters, Some(prepared)).await?;
        if let Outcome::Rows(rows) = &outcome {
            prepared.require_described(&rows.columns)?;
        }
        Ok(outcome)
    }

    /// The unnamed statement, whose name is empty, is replaced. No other may be.
    pub fn store_prepared(&mut self, name: &str, prepared: Prepared) -> Result<()> {
        if !name.is_empty() && self.prepared.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        if !name.is_empty() {
            if self.prepared.len() - usize::from(self.prepared.contains_key("")) >= MAX_PREPARED {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a connection may not have more than {MAX_PREPARED} prepared statements"
                );
            }
            let listed = ListedStatement {
                sql: prepared.statement.as_ref().map(Statement::shown).unwrap_or_default(),
                parameters: prepared.parameter_types().collect(),
                columns: prepared.columns.clone(),
                runs: prepared.runs.clone(),
                reuses: prepared.reuses.clone(),
            };
            self.context.prepared.lock().insert(name.to_owned(), listed);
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
        let mut listed = self.context.prepared.lock();
        match name {
            Some(name) => drop(listed.remove(name)),
            None => listed.clear(),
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
