//! The values that columns take: their defaults, assignments, and the CHECKs on them.

use datafusion::common::{Column as PlanColumn, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use firesteel_catalog::{
    Base, Column, ColumnId, CounterKind, Error, Relation, Result, Type, bail, error,
};
use itertools::Itertools;
use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr as Ast, Function, FunctionArguments, ObjectName,
};

use crate::bind::arguments::positional;
use crate::bind::block::Clause;
use crate::bind::expr::{start_of, unparenthesized};
use crate::bind::scope::Scope;
use crate::bind::{Binder, Typed};
use crate::error::FromDataFusion;
use crate::parse::{At, Name, parse_expression};
use crate::postgres::function::internal;

pub fn is_default(expr: &Ast) -> bool {
    matches!(expr, Ast::Identifier(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

pub fn is_always_generated(column: &Column) -> bool {
    column.counter.is_some_and(|counter| counter.kind == CounterKind::IdentityAlways)
}

pub fn position_of(table: &Relation, name: &Name) -> Result<usize> {
    let found = table.columns.iter().position(|column| name.parts == [column.name.as_str()]);
    let missing = || {
        let name = name.parts.first().map_or("", String::as_str);
        error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name)
    };
    found.ok_or_else(missing).at(name.place)
}

/// The columns in a list of distinct names.
pub fn positions_of(table: &Relation, names: &[ObjectName]) -> Result<Vec<usize>> {
    let positions: Vec<usize> =
        names.iter().map(|name| position_of(table, &Name::from(name))).try_collect()?;
    match positions.iter().duplicates().next() {
        Some(&at) => bail!(
            DUPLICATE_COLUMN,
            "column \"{}\" specified more than once",
            table.columns[at].name
        ),
        None => Ok(positions),
    }
}

impl Binder<'_> {
    pub(super) fn store(&mut self, value: Typed, column: &Column) -> Result<Typed> {
        self.assign(value, column.ty, &format!("column \"{}\"", column.name))
    }

    /// An expression, or DEFAULT, as a value of `column`.
    pub(super) fn value_for(&mut self, expr: &Ast, column: &Column) -> Result<Typed> {
        if is_default(expr) {
            return self.default_value(column);
        }
        self.expr(expr)
            .and_then(|value| self.store(value, column))
            .or_else(|error| Err(error).at(start_of(expr)))
    }

    pub(super) fn default_value(&mut self, column: &Column) -> Result<Typed> {
        Ok(Typed::new(self.bind_default(column)?, column.ty))
    }

    pub fn bind_default(&mut self, column: &Column) -> Result<Expr> {
        match (&column.default, column.counter) {
            // A default names nothing of the statement that uses it.
            (Some(sql), _) => {
                let outside = std::mem::replace(&mut self.blocks, vec![Default::default()]);
                let bound =
                    parse_expression(sql).and_then(|expr| self.bind_value(&expr, column.ty));
                self.blocks = outside;
                bound.map_err(Error::without_place)
            }
            (None, Some(counter)) => {
                let sequence =
                    Typed::constant(ScalarValue::from(counter.sequence), Type::of(Base::RegClass));
                let next = self.call(&internal::NEXT_DEFAULT, vec![sequence], Type::INT8);
                Ok(self.store(next, column)?.expr)
            }
            (None, None) => Ok(Typed::null(column.ty)?.expr),
        }
    }

    /// A CHECK condition, for batches of the table's columns.
    pub fn bind_check(&mut self, table: &Relation, sql: &str) -> Result<PhysicalExprRef> {
        let named = |column: &Column| {
            Typed::new(Expr::Column(PlanColumn::new_unqualified(&column.name)), column.ty)
                .named(&column.name)
        };
        let scope = Scope::of_table(&table.name, None, table.columns.iter().map(named).collect());
        let test = self.in_block(scope, |this| {
            let test = this.predicate(&parse_expression(sql)?, "CHECK")?;
            // What the binder computes apart, so as to do it once, goes back in its place.
            std::mem::take(&mut this.block().steps)
                .into_iter()
                .rev()
                .try_fold(test, |test, step| step.inlined_in(test))
        });
        let schema = DFSchema::try_from(Column::arrow_schema(&table.columns)).sql()?;
        crate::exec::compile(&test.map_err(Error::without_place)?, &schema)
    }

    /// `values` with those that SET assigns replaced. Adds their columns to `assigned`.
    pub(super) fn assignments(
        &mut self,
        table: &Relation,
        assignments: &[Assignment],
        mut values: Vec<Typed>,
        assigned: &mut Vec<ColumnId>,
    ) -> Result<Vec<Typed>> {
        let mut seen = Vec::new();
        for Assignment { target, value } in assignments {
            let pairs = match (target, value) {
                (AssignmentTarget::ColumnName(name), _) => vec![(name, value)],
                (AssignmentTarget::Tuple(names), _) => paired(names, value)?,
            };
            for (name, expr) in pairs {
                let position = position_of(table, &Name::from(name))?;
                let column = &table.columns[position];
                if seen.contains(&column.id) {
                    bail!(SYNTAX_ERROR, "multiple assignments to same column \"{}\"", column.name);
                }
                if is_always_generated(column) && !is_default(expr) {
                    bail!(
                        GENERATED_ALWAYS,
                        "column \"{}\" can only be updated to DEFAULT",
                        column.name
                    );
                }
                seen.push(column.id);
                values[position] =
                    self.in_clause(Clause::Update, |this| this.value_for(expr, column))?;
            }
        }
        assigned.extend(seen);
        Ok(values)
    }
}

/// The parts of `(a, b) = (1, 2)`.
fn paired<'a>(names: &'a [ObjectName], row: &'a Ast) -> Result<Vec<(&'a ObjectName, &'a Ast)>> {
    let values = match unparenthesized(row) {
        Ast::Subquery(_) if names.len() == 1 => vec![row],
        Ast::Subquery(_) => {
            return Err(Error::unsupported("assigning one subquery to several columns"));
        }
        Ast::Tuple(values) => values.iter().collect(),
        Ast::Function(Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string().eq_ignore_ascii_case("row") =>
        {
            positional(&list.args)?
        }
        _ => vec![row],
    };
    if values.len() != names.len() {
        bail!(SYNTAX_ERROR, "number of columns does not match number of values");
    }
    Ok(names.iter().zip(values).collect())
}
