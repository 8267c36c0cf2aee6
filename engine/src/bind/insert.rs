//! INSERT: a query whose columns are the table's.

use std::sync::Arc;

use firesteel_catalog::{Column, Error, Relation, RelationKind, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, Expr as Ast, SetExpr, TableObject};

use super::block::Clause;
use super::expr::start_of;
use super::{Binder, Bound, BoundPlan, Typed};
use crate::parse::{At, Name, parse_expression};
use crate::plan::build;

impl Binder<'_> {
    pub fn bind_insert(&mut self, insert: &ast::Insert) -> Result<(Arc<Relation>, BoundPlan)> {
        let table = self.insert_target(insert)?;
        let mut targets: Vec<&Column> = insert
            .columns
            .iter()
            .map(|name| target_column(&table, &Name::from(name)))
            .try_collect()?;
        if let Some(repeated) = targets.iter().duplicates_by(|column| &column.name).next() {
            bail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", repeated.name);
        }
        let mut fit = |width: usize| {
            if insert.columns.is_empty() {
                targets = table.columns.iter().take(width).collect();
            }
            match width.cmp(&targets.len()) {
                std::cmp::Ordering::Equal => Ok(targets.clone()),
                std::cmp::Ordering::Less => {
                    bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions")
                }
                std::cmp::Ordering::Greater => {
                    bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns")
                }
            }
        };
        let source = match insert.source.as_deref() {
            None => Bound { plan: build::one_row(), columns: Vec::new(), order: Vec::new() },
            Some(ast::Query {
                with: None,
                body,
                order_by: None,
                limit_clause: None,
                fetch: None,
                ..
            }) if let SetExpr::Values(values) = body.as_ref() => {
                let Ok(width) = values.rows.iter().map(|row| row.content.len()).all_equal_value()
                else {
                    bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
                };
                self.inserted_values(values, &fit(width)?)?
            }
            Some(query) => self.query(query)?,
        };
        let targets = fit(source.columns.len())?;
        let mut outputs = Vec::new();
        for column in table.columns.iter() {
            let value = match targets.iter().position(|target| target.name == column.name) {
                Some(position) => self.store(
                    source
                        .untyped_constant(position)
                        .unwrap_or_else(|| source.columns[position].value.clone()),
                    column,
                )?,
                None => self.default_value(column)?,
            };
            outputs.push(value.named(&column.name));
        }
        let plan = self.finish(source.plan, outputs)?;
        Ok((table, plan))
    }

    fn insert_target(&mut self, insert: &ast::Insert) -> Result<Arc<Relation>> {
        let clauses = [
            (
                "INSERT … ON CONFLICT",
                insert.on.is_some() || insert.or.is_some() || insert.ignore || insert.replace_into,
            ),
            ("RETURNING", insert.returning.is_some() || insert.output.is_some()),
            ("INSERT OVERWRITE", insert.overwrite),
            ("INSERT … PARTITION", insert.partitioned.is_some()),
            ("INSERT … BY NAME", insert.by_name),
            ("INSERT … SET", !insert.assignments.is_empty()),
        ];
        if let Some((clause, _)) = clauses.iter().find(|(_, is_present)| *is_present) {
            return Err(Error::unsupported(clause));
        }
        let TableObject::TableName(name) = &insert.table else {
            return Err(Error::unsupported("inserting into anything but a table"));
        };
        let name = Name::from(name);
        let table = self.resolver.require_relation(&name.parts).at(name.place)?;
        match table.kind {
            RelationKind::Table(_) => Ok(table.clone()),
            RelationKind::View(_) => Err(Error::unsupported("inserting into a view")),
            RelationKind::Files(_) => {
                Err(Error::unsupported("inserting into a table over external files"))
            }
            RelationKind::System => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied for table {}", table.name)
            }
        }
    }

    /// Here each value takes its column's type directly, and DEFAULT may stand for one.
    fn inserted_values(&mut self, values: &ast::Values, targets: &[&Column]) -> Result<Bound> {
        self.in_block(Default::default(), |this| {
            this.block().clause = Clause::Values;
            let mut value = |(expr, column): (&Ast, &&Column)| match expr {
                Ast::Identifier(word)
                    if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
                {
                    this.default_value(column)
                }
                _ => this
                    .expr(expr)
                    .and_then(|value| this.store(value, column))
                    .or_else(|error| Err(error).at(start_of(expr))),
            };
            let rows = values
                .rows
                .iter()
                .map(|row| row.content.iter().zip(targets).map(&mut value).collect());
            let rows = rows.collect::<Result<_>>()?;
            this.rows_to_table(rows, &targets.iter().map(|column| column.ty).collect_vec())
        })
    }

    fn store(&mut self, value: Typed, column: &Column) -> Result<Typed> {
        self.assign(value, column.ty, &format!("column \"{}\"", column.name))
    }

    fn default_value(&mut self, column: &Column) -> Result<Typed> {
        Ok(Typed::new(self.bind_default(column)?, column.ty))
    }

    pub fn bind_default(&mut self, column: &Column) -> Result<datafusion::logical_expr::Expr> {
        match &column.default {
            Some(sql) => {
                self.bind_value(&parse_expression(sql)?, column.ty).map_err(Error::without_place)
            }
            None => Ok(Typed::null(column.ty)?.expr),
        }
    }
}

fn target_column<'t>(table: &'t Relation, name: &Name) -> Result<&'t Column> {
    let found = table.columns.iter().find(|column| name.parts == [column.name.as_str()]);
    found
        .ok_or_else(|| {
            error!(
                UNDEFINED_COLUMN,
                "column \"{}\" of relation \"{}\" does not exist",
                name.parts.join("."),
                table.name
            )
        })
        .at(name.place)
}
