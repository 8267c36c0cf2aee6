//! INSERT: a query whose columns are the table's.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use firesteel_catalog::{Column, Error, Relation, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, Expr as Ast, InsertOverriding, ObjectName, SetExpr};

use super::columns::{is_always_generated, is_default, position_of, positions_of};
use super::{Outputs, Write, refuse};
use crate::bind::block::Clause;
use crate::bind::scope::Scope;
use crate::bind::{Binder, Bound, BoundPlan, Typed};
use crate::parse::{Name, identifier};
use crate::plan::{Marker, MarkerNode, build};
use crate::write::Shape;

/// The columns that `width` values are for: those `listed`, or else the first of `all`.
pub fn fit(listed: &[usize], all: impl Iterator<Item = usize>, width: usize) -> Result<Vec<usize>> {
    let targets = if listed.is_empty() { all.take(width).collect() } else { listed.to_vec() };
    match width.cmp(&targets.len()) {
        std::cmp::Ordering::Equal => Ok(targets),
        std::cmp::Ordering::Less => {
            bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions")
        }
        std::cmp::Ordering::Greater => {
            bail!(SYNTAX_ERROR, "INSERT has more expressions than target columns")
        }
    }
}

pub fn generated_error(column: &Column) -> Error {
    error!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{}\"", column.name)
        .with_hint("Use OVERRIDING SYSTEM VALUE to override.")
}

/// The rows of a VALUES list that has no other clause.
fn plain_values(query: Option<&ast::Query>) -> Option<&ast::Values> {
    let ast::Query { with: None, body, order_by: None, limit_clause: None, fetch: None, .. } =
        query?
    else {
        return None;
    };
    if let SetExpr::Values(values) = body.as_ref() { Some(values) } else { None }
}

/// Whether a hint decides the partitions of `plan`, and so the number of files.
fn is_partitioned_by_hint(plan: &LogicalPlan) -> bool {
    match (plan, MarkerNode::of(plan)) {
        (LogicalPlan::Projection(projection), _) => is_partitioned_by_hint(&projection.input),
        (_, marker) => marker.is_some_and(|node| matches!(node.marker, Marker::Partition(_))),
    }
}

impl Binder<'_> {
    pub(super) fn insert(
        &mut self,
        table: Arc<Relation>,
        insert: &ast::Insert,
    ) -> Result<(Write, BoundPlan)> {
        refuse(&[
            (
                "INSERT OR, IGNORE and REPLACE",
                insert.or.is_some() || insert.ignore || insert.replace_into,
            ),
            ("OUTPUT", insert.output.is_some()),
            ("INSERT … BY NAME", insert.by_name),
            ("INSERT … SET", !insert.assignments.is_empty()),
            ("ON CONFLICT with OVERWRITE", insert.overwrite && insert.on.is_some()),
            ("RETURNING with OVERWRITE", insert.overwrite && insert.returning.is_some()),
        ])?;
        let fixed =
            self.fixed_partitions(&table, insert.partitioned.as_deref().unwrap_or_default())?;
        let (plan, values) = self.inserted_rows(&table, insert, &fixed)?;
        let shape = Shape { clears: insert.overwrite && fixed.is_empty(), ..Shape::default() };
        if insert.on.is_some() {
            return self.proposed_rows(&table, insert, plan, values);
        }
        let (plan, file_number) = self.file_numbers(plan)?;
        let outputs = Outputs { values: Some(values), file_number, shape, ..Outputs::default() };
        if insert.overwrite && !fixed.is_empty() {
            return self.replacing_partitions(table, plan, outputs, fixed);
        }
        let own = self.insert_scope(&table, insert, outputs.values.iter().flatten().cloned());
        let returning = insert.returning.as_deref().map(|items| (items, own, Scope::default()));
        self.finish_write(plan, outputs, returning)
    }

    /// A query whose rows are to be stored as they are. Gives its own columns too.
    pub fn bind_stored_query(&mut self, query: &ast::Query) -> Result<(Write, BoundPlan)> {
        let Bound { plan, mut columns, .. } = self.typed_query(query)?;
        let (plan, number) = self.file_numbers(plan)?;
        let shape =
            Shape { file_number: number.as_ref().map(|_| columns.len()), ..Shape::appending() };
        columns.extend(number.map(|number| Typed::new(number, Type::INT4).named("file")));
        Ok((Write { shape, returned: None, arbiters: None }, self.finish(plan, columns)?))
    }

    fn file_numbers(&mut self, plan: LogicalPlan) -> Result<(LogicalPlan, Option<Expr>)> {
        if !is_partitioned_by_hint(&plan) {
            return Ok((plan, None));
        }
        let column = self.fresh("file");
        Ok((Marker::PartitionId(column.name.clone()).over(plan)?, Some(Expr::Column(column))))
    }

    /// The table's range, in which its columns are `values`.
    pub(super) fn insert_scope(
        &self,
        table: &Relation,
        insert: &ast::Insert,
        values: impl Iterator<Item = Typed>,
    ) -> Scope {
        let columns = values.zip(table.columns.iter()).map(|(value, own)| value.named(&own.name));
        match &insert.table_alias {
            Some(alias) => Scope::of_table(&identifier(&alias.alias), None, columns.collect()),
            None => self.scope_of(table, columns.collect()),
        }
    }

    /// The columns to which Spark's `PARTITION (a = 1, b)` gives a value.
    fn fixed_partitions(&mut self, table: &Relation, items: &[Ast]) -> Result<Vec<(usize, Typed)>> {
        let mut fixed = Vec::new();
        for item in items {
            let (name, value) = match item {
                Ast::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    (left.as_ref(), Some(right))
                }
                _ => (item, None),
            };
            let Ast::Identifier(name) = name else {
                bail!(SYNTAX_ERROR, "PARTITION needs columns, and found {name}")
            };
            let position = position_of(table, &Name::from(&ObjectName::from(name.clone())))?;
            let column = &table.columns[position];
            if !table.as_table()?.definition.layout.partition_by.contains(&column.id) {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "\"{}\" is not a partition column of \"{}\"",
                    column.name,
                    table.name
                );
            }
            if let Some(value) = value {
                fixed.push((position, Typed::new(self.bind_value(value, column.ty)?, column.ty)));
            }
        }
        Ok(fixed)
    }

    fn inserted_rows(
        &mut self,
        table: &Relation,
        insert: &ast::Insert,
        fixed: &[(usize, Typed)],
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let listed = positions_of(
            table,
            &[
                &insert.columns[..],
                &insert.after_columns.iter().cloned().map(ObjectName::from).collect_vec(),
            ]
            .concat(),
        )?;
        let free = || (0..table.columns.len()).filter(|at| fixed.iter().all(|(own, _)| own != at));
        if let Some((at, _)) = fixed.iter().find(|(at, _)| listed.contains(at)) {
            bail!(
                DUPLICATE_COLUMN,
                "column \"{}\" specified more than once",
                table.columns[*at].name
            );
        }
        let rows = plain_values(insert.source.as_deref());
        let source = match (rows, insert.source.as_deref()) {
            (Some(rows), _) => {
                let Ok(width) = rows.rows.iter().map(|row| row.content.len()).all_equal_value()
                else {
                    bail!(SYNTAX_ERROR, "VALUES lists must all be the same length");
                };
                let targets = fit(&listed, free(), width)?.into_iter().map(|at| &table.columns[at]);
                self.inserted_values(rows, &targets.collect_vec())?
            }
            (None, Some(query)) => self.query(query)?,
            (None, None) => {
                Bound { plan: build::one_row(), columns: Vec::new(), order: Vec::new() }
            }
        };
        let targets = fit(&listed, free(), source.columns.len())?;
        let mut values = Vec::new();
        for (position, column) in table.columns.iter().enumerate() {
            let is_identity = column
                .counter
                .is_some_and(|own| own.kind != firesteel_catalog::CounterKind::Serial);
            let is_ignored = is_identity && insert.overriding == Some(InsertOverriding::User);
            let is_all_default = |at: usize| {
                rows.is_some_and(|own| own.rows.iter().all(|row| is_default(&row.content[at])))
            };
            values.push(
                match targets.iter().position(|&target| target == position).filter(|_| !is_ignored)
                {
                    Some(at)
                        if is_always_generated(column)
                            && insert.overriding.is_none()
                            && !is_all_default(at) =>
                    {
                        return Err(generated_error(column));
                    }
                    Some(at) => {
                        let value = source
                            .untyped_constant(at)
                            .unwrap_or_else(|| source.columns[at].value.clone());
                        self.store(value, column)?
                    }
                    None => match fixed.iter().find(|(own, _)| *own == position) {
                        Some((_, value)) => value.clone(),
                        None => self.default_value(column)?,
                    },
                },
            );
        }
        Ok((source.plan, values))
    }

    /// Here each value takes its column's type directly, and DEFAULT may stand for one.
    fn inserted_values(&mut self, values: &ast::Values, targets: &[&Column]) -> Result<Bound> {
        self.in_block(Default::default(), |this| {
            this.block().clause = Clause::Values;
            let mut value = |(expr, column): (&Ast, &&Column)| this.value_for(expr, column);
            let rows = values
                .rows
                .iter()
                .map(|row| row.content.iter().zip(targets).map(&mut value).collect());
            let rows = rows.collect::<Result<_>>()?;
            this.rows_to_table(rows, &targets.iter().map(|column| column.ty).collect_vec())
        })
    }

    /// The new rows, and the IDs of the old ones in the partitions that `fixed` names.
    fn replacing_partitions(
        &mut self,
        table: Arc<Relation>,
        plan: LogicalPlan,
        new: Outputs,
        fixed: Vec<(usize, Typed)>,
    ) -> Result<(Write, BoundPlan)> {
        let (old_plan, old) = self.target(table, None)?;
        let is_same = |(position, value): (usize, Typed)| {
            let own = old.scope.columns[position].value.expr.clone();
            if value.literal().is_some_and(|value| !value.is_null()) {
                own.eq(value.expr)
            } else {
                build::not_distinct(own, value.expr)
            }
        };
        let old_plan = build::filter(old_plan, fixed.into_iter().map(is_same).collect())?;
        let mut added = new.values.unwrap_or_default();
        added.extend(new.file_number.clone().map(|number| Typed::new(number, Type::INT4)));
        let mut removed: Vec<Typed> =
            added.iter().map(|value| Typed::null(value.ty)).try_collect()?;
        added.extend([Typed::boolean(lit(true)), Typed::null(Type::INT8)?]);
        removed.extend([Typed::boolean(lit(false)), Typed::new(old.row_id, Type::INT8)]);
        let names = added.iter().map(|_| self.fresh("new")).collect_vec();
        let side = |plan, values: &[Typed]| {
            build::project(
                plan,
                values
                    .iter()
                    .zip(&names)
                    .map(|(value, name)| value.expr.clone().alias(&name.name))
                    .collect(),
            )
        };
        let both = build::union(vec![side(plan, &added)?, side(old_plan, &removed)?])?;
        let mut values = names
            .into_iter()
            .zip(added)
            .map(|(name, own)| Typed::new(Expr::Column(name), own.ty))
            .collect_vec();
        let mut last = || values.pop().map(|value| value.expr);
        let (row_id, adds, file_number) = (last(), last(), new.file_number.and_then(|_| last()));
        self.finish_write(
            both,
            Outputs {
                values: Some(values),
                adds,
                row_id,
                file_number,
                line: None,
                shape: new.shape,
            },
            None,
        )
    }
}
