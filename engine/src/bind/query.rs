//! A whole query: WITH, the body, and VALUES.

mod self_reference;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, RecursiveQuery};
use firesteel_catalog::{Column, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, CteAsMaterialized, Query, SetExpr, SetOperator, SetQuantifier};

use super::block::Clause;
use super::order::{find_target, order_items};
use super::scope::{Scope, rename_columns};
use super::{Binder, Bound, Named, Typed};
use crate::error::FromDataFusion;
use crate::parse::{At, Name, identifier};
use crate::plan::inspect::{may_vary, outer_columns};
use crate::plan::{Marker, Table, TableData, build};
use crate::postgres::coercion::{Coercion, common_type};

pub struct Cte {
    pub name: String,
    pub bound: Bound,
    pub uses: usize,
}

/// `body` without brackets that add no clause, so that an ORDER BY after them sees inside.
fn bare(mut body: &SetExpr) -> &SetExpr {
    while let SetExpr::Query(query) = body
        && query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty()
    {
        body = &query.body;
    }
    body
}

impl Binder<'_> {
    /// A query whose untyped literals are text.
    pub(super) fn typed_query(&mut self, query: &Query) -> Result<Bound> {
        let mut bound = self.query(query)?;
        for column in &mut bound.columns {
            column.value = self.settle(column.value.clone())?;
        }
        Ok(bound)
    }

    pub(super) fn query(&mut self, query: &Query) -> Result<Bound> {
        if !query.locks.is_empty() {
            return Err(Error::unsupported("row locking"));
        }
        if query.for_clause.is_some()
            || query.settings.is_some()
            || query.format_clause.is_some()
            || !query.pipe_operators.is_empty()
        {
            bail!(SYNTAX_ERROR, "syntax error at the end of a query");
        }
        self.count_query()?;
        let visible_ctes = self.ctes.len();
        let bound = self.nested(|this| {
            query.with.iter().try_for_each(|with| this.with(with))?;
            let (bound, scope) = match bare(&query.body) {
                SetExpr::Select(select) => this.select(select, order_items(query)?)?,
                body => (
                    this.body(body).and_then(|bound| this.order_outputs(bound, query))?,
                    Scope::default(),
                ),
            };
            this.sort_and_limit(bound, scope, query)
        });
        self.ctes.truncate(visible_ctes);
        bound
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Bound> {
        match body {
            SetExpr::Select(select) => {
                super::select::refuse_arranged_operand(select)?;
                Ok(self.select(select, &[])?.0)
            }
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.nested(|this| this.set_operation(body)),
            SetExpr::Values(values) => self.values(values),
            SetExpr::Table(table) => {
                let idents =
                    table.schema_name.iter().chain(&table.table_name).cloned().collect_vec();
                let (plan, scope) =
                    self.named_relation(&Name::from(&ast::ObjectName::from(idents)), None)?;
                Ok(Bound { plan, columns: scope.columns, order: Vec::new() })
            }
            _ => Err(Error::unsupported("a statement that changes data inside a query")),
        }
    }

    /// ORDER BY after something other than a plain SELECT, which sees only the outputs.
    fn order_outputs(&mut self, mut bound: Bound, query: &Query) -> Result<Bound> {
        let mut order = Vec::new();
        for item in order_items(query)? {
            let value = match find_target(&item.expr, &bound.columns, "ORDER BY")? {
                Some(position) => bound.columns[position].value.clone(),
                None => self.in_block(Scope::anonymous(bound.columns.clone()), |this| {
                    let value = this.in_clause(Clause::Values, |this| this.expr(&item.expr))?;
                    if matches!(bare(&query.body), SetExpr::SetOperation { .. }) {
                        bail!(
                            FEATURE_NOT_SUPPORTED,
                            "the ORDER BY of a set operation can have only its result columns"
                        );
                    }
                    bound.plan = this.attach_steps(std::mem::take(&mut bound.plan))?;
                    Ok(value)
                })?,
            };
            order.push(self.sort_key(value, item)?);
        }
        if !order.is_empty() {
            bound.order = order;
        }
        Ok(bound)
    }

    pub(super) fn with(&mut self, with: &ast::With) -> Result<()> {
        let first = self.ctes.len();
        for cte in &with.cte_tables {
            let name = identifier(&cte.alias.name);
            if self.ctes[first..].iter().any(|earlier| earlier.name == name) {
                return Err(error!(
                    DUPLICATE_ALIAS,
                    "WITH query name \"{name}\" specified more than once"
                ))
                .at(cte.alias.name.span.start);
            }
            let mut bound = match with.recursive {
                true => self.maybe_recursive(&name, cte)?,
                false => self.typed_query(&cte.query)?,
            };
            rename_columns(&mut bound.columns, &cte.alias)?;
            bound.plan = self.evaluated_once(
                bound.plan,
                cte.materialized == Some(CteAsMaterialized::Materialized),
            )?;
            self.ctes.push(Cte { name, bound, uses: 0 });
        }
        Ok(())
    }

    /// Makes every copy of `plan` give the same rows, by sharing one evaluation if need be.
    pub(super) fn evaluated_once(
        &mut self,
        plan: LogicalPlan,
        always: bool,
    ) -> Result<LogicalPlan> {
        let mut reads_working_rows = false;
        crate::plan::inspect::walk_plan(&plan, &mut |node| {
            reads_working_rows |= Table::working(node).is_some()
        });
        if (always || may_vary(&plan)) && outer_columns(&plan).is_empty() && !reads_working_rows {
            return Marker::Shared(self.next_serial()).over(plan);
        }
        Ok(plan)
    }

    /// Binds `first UNION [ALL] next`, unless it turns out not to refer to itself.
    fn recursive(&mut self, name: &str, cte: &ast::Cte) -> Result<Option<Bound>> {
        let query = &cte.query;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            bare(&query.body)
        else {
            return Ok(None);
        };
        let visible_ctes = self.ctes.len();
        query.with.iter().try_for_each(|with| self.with(with))?;
        let mut first = self.body(left)?;
        rename_columns(&mut first.columns, &cte.alias)?;
        // Later rounds may need more digits than the first has.
        let ty = |column: &Named| {
            if column.value.is_unknown() { Type::TEXT } else { column.value.ty.declarable() }
        };
        let columns: Vec<Column> = first
            .columns
            .iter()
            .map(|column| Column::new(self.fresh(&column.name).name, ty(column)))
            .collect();
        let working = Table {
            name: self.fresh(name).name,
            schema: Column::arrow_schema(&columns),
            data: TableData::Working,
        };
        let (work_name, types) =
            (working.name.clone(), columns.iter().map(|column| column.ty).collect_vec());
        let names = first.columns.iter().map(|column| column.name.clone()).collect_vec();
        let bound = self.scan(working, &work_name, names.iter().zip(types.iter().copied()))?;
        self.ctes.push(Cte { name: name.to_owned(), bound, uses: 0 });
        let next = self.body(right)?;
        let uses = self.ctes.pop().map_or(0, |working| working.uses);
        self.ctes.truncate(visible_ctes);
        match uses {
            0 => return Ok(None),
            1 if query.order_by.is_none()
                && query.limit_clause.is_none()
                && query.fetch.is_none() => {}
            1 => return Err(Error::unsupported("ORDER BY, LIMIT or OFFSET in a recursive query")),
            _ => bail!(
                INVALID_RECURSION,
                "recursive reference to query \"{name}\" must not appear more than once"
            ),
        }
        super::set_operation::check_widths(&first, &next, "UNION")?;
        for (position, (&ty, later)) in types.iter().zip(&next.columns).enumerate() {
            let overall = common_type(&[ty, later.value.ty]).unwrap_or(later.value.ty);
            if overall.unmodified() != ty.unmodified()
                || ty.typmod() != -1
                    && later.value.ty.declarable() != ty
                    && !later.value.is_unknown()
            {
                bail!(
                    DATATYPE_MISMATCH,
                    "recursive query \"{name}\" column {} has type {ty} in non-recursive term but type {overall} overall",
                    position + 1
                );
            }
        }
        let mut conform = |bound: Bound| {
            let converted = bound.columns.into_iter().zip(&columns).map(|(from, to)| {
                Ok(self.convert(from.value, to.ty, Coercion::Implicit)?.expr.alias(&to.name))
            });
            build::project(bound.plan, converted.collect::<Result<_>>()?).map(Arc::new)
        };
        let is_distinct = *set_quantifier != SetQuantifier::All;
        let plan = LogicalPlan::RecursiveQuery(
            RecursiveQuery::try_new(work_name, conform(first)?, conform(next)?, is_distinct)
                .sql()?,
        );
        let columns = build::columns(&plan)
            .into_iter()
            .zip(types)
            .zip(names)
            .map(|((column, ty), name)| Typed::new(column, ty).named(name));
        Ok(Some(Bound { columns: columns.collect(), plan, order: Vec::new() }))
    }

    fn values(&mut self, values: &ast::Values) -> Result<Bound> {
        self.in_block(Scope::default(), |this| {
            this.block().clause = Clause::Values;
            let rows: Vec<Vec<Typed>> =
                values.rows.iter().map(|row| this.exprs(&row.content)).try_collect()?;
            let Ok(width) = rows.iter().map(Vec::len).all_equal_value() else {
                bail!(SYNTAX_ERROR, "VALUES lists must all be the same length")
            };
            let (mut unified, mut types) = (vec![Vec::new(); rows.len()], Vec::new());
            for position in 0..width {
                let (column, ty) =
                    this.unify(rows.iter().map(|row| row[position].clone()).collect(), "VALUES")?;
                unified
                    .iter_mut()
                    .zip(column)
                    .for_each(|(row, value)| row.push(Typed::new(value, ty)));
                types.push(ty);
            }
            let sources = |position: usize| rows.iter().map(move |row| &row[position].expr);
            let table = this.rows_to_table(unified, &types)?;
            for (position, column) in table.columns.iter().enumerate() {
                this.records.inherit(&column.value.expr, sources(position));
            }
            Ok(table)
        })
    }

    /// A table of `rows`, whose values have `types` already.
    pub(super) fn rows_to_table(&mut self, rows: Vec<Vec<Typed>>, types: &[Type]) -> Result<Bound> {
        let names = (1..=types.len()).map(|number| format!("column{number}")).collect_vec();
        if rows.iter().flatten().all(|value| value.literal().is_some()) {
            let column = |position: usize| {
                ScalarValue::iter_to_array(
                    rows.iter().filter_map(|row| row[position].literal().cloned()),
                )
                .sql()
            };
            let columns =
                names.iter().zip(types).map(|(name, &ty)| Column::new(name, ty)).collect_vec();
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let batch = RecordBatch::try_new_with_options(
                Column::arrow_schema(&columns),
                (0..types.len()).map(column).try_collect()?,
                &options,
            )?;
            let table = Table {
                name: "values".to_owned(),
                schema: batch.schema(),
                data: TableData::Batches(vec![batch]),
            };
            return self.scan(table, "values", names.iter().zip(types.iter().copied()));
        }
        let columns = names.iter().map(|name| self.fresh(name)).collect_vec();
        let mut plans = Vec::new();
        for row in rows {
            let steps = self.take_steps_for(row.iter().map(|value| &value.expr));
            let values =
                row.into_iter().zip(&columns).map(|(value, column)| value.expr.alias(&column.name));
            plans.push(build::project(self.attach(build::one_row(), steps)?, values.collect())?);
        }
        let columns = columns
            .into_iter()
            .zip(types)
            .zip(names)
            .map(|((column, &ty), name)| Typed::new(Expr::Column(column), ty).named(name));
        Ok(Bound { plan: build::union(plans)?, columns: columns.collect(), order: Vec::new() })
    }
}
