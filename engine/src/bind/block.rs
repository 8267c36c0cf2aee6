//! What one SELECT collects while its expressions are bound.
//!
//! An aggregate, window function, subquery or set-returning function cannot stay inside a scalar
//! expression. Each is recorded here and replaced by a column, and the plan later gets the nodes
//! that compute those columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, Unnest};
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{Ident, NamedWindowDefinition};
use sqlparser::tokenizer::Location;

use super::hints::JoinHint;
use super::relation::require_present;
use super::scope::{Range, Scope, find_column};
use super::subquery::guarded;
use super::{Binder, Named, Typed};
use crate::error::FromDataFusion;
use crate::parse::{At, identifier};
use crate::plan::inspect::{contains, outer_columns, replace, walk};
use crate::plan::{Marker, build};

/// Where an expression stands, which decides what it may contain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clause {
    Select,
    Having,
    Window,
    Aggregate,
    GroupBy,
    Where,
    Join,
    From,
    Values,
    Limit,
    Update,
    Returning,
    #[default]
    Standalone,
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "the select list",
            Self::Having => "HAVING",
            Self::Window => "window function calls",
            Self::Aggregate => "aggregate function calls",
            Self::GroupBy => "GROUP BY",
            Self::Where => "WHERE",
            Self::Join => "JOIN conditions",
            Self::From => "functions in FROM",
            Self::Values => "VALUES",
            Self::Limit => "LIMIT",
            Self::Update => "UPDATE",
            Self::Returning => "RETURNING",
            Self::Standalone => "this expression",
        }
    }
}

#[derive(Clone)]
pub enum Step {
    Compute(Expr, Column),
    /// An aggregate without GROUP BY, which may refer to this block's columns.
    Subquery(LogicalPlan),
    /// A subquery that is run only for the rows that meet a condition.
    Guarded(LogicalPlan, Expr),
    Window(Expr, Column),
    /// A list, whose elements become rows.
    Unnest(Expr, Column),
    PartitionId(Column),
}

impl Step {
    /// `expr` with this step's work done in it, for where there is no plan to do that in.
    pub fn inlined_in(self, expr: Expr) -> Result<Expr> {
        let Self::Compute(value, column) = self else {
            return Err(Error::unsupported("a function of other rows or partitions here"));
        };
        replace(expr, |part| (part.try_as_col() == Some(&column)).then(|| value.clone()))
    }

    pub fn outputs(&self) -> Vec<Column> {
        match self {
            Self::Subquery(plan) | Self::Guarded(plan, _) => plan.schema().columns(),
            Self::Compute(_, column)
            | Self::Window(_, column)
            | Self::Unnest(_, column)
            | Self::PartitionId(column) => {
                vec![column.clone()]
            }
        }
    }

    pub fn inputs(&self) -> Vec<Column> {
        match self {
            Self::Subquery(plan) => outer_columns(plan),
            Self::Guarded(plan, guard) => outer_columns(plan)
                .into_iter()
                .chain(guard.column_refs().into_iter().cloned())
                .collect(),
            Self::Compute(expr, _) | Self::Window(expr, _) | Self::Unnest(expr, _) => {
                expr.column_refs().into_iter().cloned().collect()
            }
            Self::PartitionId(_) => Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct Block {
    pub scope: Scope,
    pub clause: Clause,
    pub aggregates: Vec<(Expr, Column)>,
    /// The arguments of each `GROUPING(…)`.
    pub groupings: Vec<(Vec<Expr>, Column)>,
    pub steps: Vec<Step>,
    /// The subqueries of the select list and GROUP BY, by their text.
    pub subqueries: HashMap<String, Typed>,
    pub named_windows: Vec<NamedWindowDefinition>,
    pub join_hints: Vec<JoinHint>,
    /// Columns of this block that subqueries refer to.
    pub captured: HashSet<Column>,
    /// How and where each column was last written, for errors about it.
    pub mentions: HashMap<Column, (String, Location)>,
}

impl Block {
    /// Turns a subquery's references to this block into plain ones.
    pub fn localize(&self, expr: Expr) -> Result<Expr> {
        replace(expr, |part| match part {
            Expr::OuterReferenceColumn(_, column) if self.captured.contains(column) => {
                Some(Expr::Column(column.clone()))
            }
            _ => None,
        })
    }

    /// `value` as a subquery of this block sees it.
    pub fn capture(&mut self, value: Typed) -> Result<Typed> {
        let Typed { expr, ty } = value;
        let mut column_type = |part: &Expr, is_whole: bool| {
            let Expr::Column(column) = part else { return None };
            let own = self
                .scope
                .ranges
                .iter()
                .flat_map(|range| &range.columns)
                .chain(&self.scope.columns);
            let known = own.filter(|_| !is_whole).find(|known| known.value.expr == *part);
            let field =
                Field::new(&column.name, known.map_or(ty, |known| known.value.ty).arrow(), true);
            self.captured.insert(column.clone());
            Some(Expr::OuterReferenceColumn(Arc::new(field), column.clone()))
        };
        let is_whole = matches!(expr, Expr::Column(_));
        Ok(Typed::new(replace(expr, |part| column_type(part, is_whole))?, ty))
    }
}

impl Binder<'_> {
    pub(super) fn block(&mut self) -> &mut Block {
        let innermost = self.blocks.len() - 1;
        &mut self.blocks[innermost]
    }

    pub(super) fn in_block<T>(
        &mut self,
        scope: Scope,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.blocks.push(Block { scope, ..Block::default() });
        let result = bind(self);
        self.blocks.pop();
        result
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.block().clause, clause);
        let result = bind(self);
        self.block().clause = outer;
        result
    }

    /// Runs with `scope` in place of the current block's.
    pub(super) fn in_scope<T>(
        &mut self,
        scope: &mut Scope,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        std::mem::swap(&mut self.block().scope, scope);
        let result = bind(self);
        std::mem::swap(&mut self.block().scope, scope);
        result
    }

    /// Looks a name up in each block from the innermost out.
    pub(super) fn column(&mut self, idents: &[Ident]) -> Result<Option<Typed>> {
        let parts: Vec<String> = idents.iter().map(identifier).collect();
        let (Some((name, qualifier)), Some(first)) = (parts.split_last(), idents.first()) else {
            return Ok(None);
        };
        for level in (0..self.blocks.len()).rev() {
            let scope = &self.blocks[level].scope;
            let found = match scope.range(qualifier)? {
                Some(range) => Some(find_column(&range.columns, name)?.ok_or_else(|| {
                    error!(UNDEFINED_COLUMN, "column {} does not exist", parts.join("."))
                })?),
                None if qualifier.is_empty() => find_column(&scope.columns, name)?,
                None => None,
            };
            if let Some(found) = found.cloned() {
                return self.mention(level, found, first.span.start).map(|found| Some(found.value));
            }
        }
        match qualifier.last() {
            Some(table) => Err(missing_table(table)),
            None => Ok(None),
        }
    }

    /// The table that `qualifier` names, with its columns as the current block sees them.
    pub(super) fn whole_row(
        &mut self,
        qualifier: &[String],
        place: Location,
    ) -> Result<Option<Range>> {
        for level in (0..self.blocks.len()).rev() {
            if let Some(mut range) = self.blocks[level].scope.range(qualifier).at(place)?.cloned() {
                range.columns = range
                    .columns
                    .into_iter()
                    .map(|column| self.mention(level, column, place))
                    .try_collect()?;
                if let Some(presence) = range.presence.take() {
                    let presence = Typed::boolean(presence).named("*");
                    range.presence = Some(self.mention(level, presence, place)?.value.expr);
                }
                return Ok(Some(range));
            }
        }
        Ok(None)
    }

    pub(super) fn mention(
        &mut self,
        level: usize,
        column: Named,
        place: Location,
    ) -> Result<Named> {
        require_present(&column)?;
        let is_outer = level + 1 < self.blocks.len();
        let block = &mut self.blocks[level];
        walk(&column.value.expr, &mut |part| {
            if let Expr::Column(plain) = part {
                block.mentions.insert(plain.clone(), (column.name.clone(), place));
            }
        });
        Ok(if is_outer { block.capture(column.value)?.named(column.name) } else { column })
    }

    /// Has `value` computed once, as a column.
    pub(super) fn materialize(&mut self, value: Typed) -> Typed {
        if matches!(
            value.expr,
            Expr::Column(_) | Expr::Literal(..) | Expr::OuterReferenceColumn(..)
        ) {
            return value;
        }
        let column = self.fresh("value");
        self.block().steps.push(Step::Compute(value.expr, column.clone()));
        Typed::new(Expr::Column(column), value.ty)
    }

    /// A column with one row for each element of `list`.
    pub(super) fn unnested(&mut self, name: &str, list: Expr) -> Result<Expr> {
        let clause = self.block().clause;
        if !matches!(clause, Clause::Select | Clause::From | Clause::GroupBy) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "set-returning functions are not allowed in {}",
                clause.name()
            );
        }
        let same = self.block().steps.iter().find_map(|step| match step {
            Step::Unnest(known, column) if *known == list && !list.is_volatile() => {
                Some(column.clone())
            }
            _ => None,
        });
        Ok(Expr::Column(same.unwrap_or_else(|| {
            let column = self.fresh(name);
            self.block().steps.push(Step::Unnest(list, column.clone()));
            column
        })))
    }

    /// Fails if `expr`, which evaluates its parts only as it needs them, expands a set.
    pub(super) fn refuse_sets(&mut self, expr: &Expr, construct: &str) -> Result<()> {
        let reads = |column| contains(expr, |part| part.try_as_col() == Some(column));
        if self.block().steps.iter().any(|step| matches!(step, Step::Unnest(_, set) if reads(set)))
        {
            bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}");
        }
        Ok(())
    }

    /// Adds the nodes for the steps that the current block has collected.
    pub(super) fn attach_steps(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.attach_steps_under(plan, [])
    }

    /// The same, given all the expressions that read the steps.
    pub(super) fn attach_steps_under<'e>(
        &mut self,
        plan: LogicalPlan,
        readers: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<LogicalPlan> {
        let steps = std::mem::take(&mut self.block().steps);
        self.attach(plan, guarded(steps, readers))
    }

    /// Removes and gives the steps that `readers` need, directly or through other steps.
    pub(super) fn take_steps_for<'e>(
        &mut self,
        readers: impl Iterator<Item = &'e Expr> + Clone,
    ) -> Vec<Step> {
        let mut needed: HashSet<Column> =
            readers.clone().flat_map(Expr::column_refs).cloned().collect();
        let (steps, mut taken) = (&mut self.block().steps, Vec::new());
        // A step can only use those before it.
        for position in (0..steps.len()).rev() {
            if steps[position].outputs().iter().any(|column| needed.contains(column)) {
                needed.extend(steps[position].inputs());
                taken.insert(0, steps.remove(position));
            }
        }
        guarded(taken, readers)
    }

    pub(super) fn attach_steps_for(
        &mut self,
        plan: LogicalPlan,
        expr: &Expr,
    ) -> Result<LogicalPlan> {
        let steps = self.take_steps_for([expr].into_iter());
        self.attach(plan, steps)
    }

    pub(super) fn attach(
        &mut self,
        mut plan: LogicalPlan,
        mut steps: Vec<Step>,
    ) -> Result<LogicalPlan> {
        steps.sort_by_key(|step| !matches!(step, Step::PartitionId(_)));
        while !steps.is_empty() {
            let awaited: HashSet<Column> = steps.iter().flat_map(Step::outputs).collect();
            let is_ready =
                |step: &Step| step.inputs().iter().all(|column| !awaited.contains(column));
            let mut ready: Vec<Step> = steps
                .extract_if(.., |step| is_ready(step) && !matches!(step, Step::Unnest(..)))
                .collect();
            // Lists are expanded last, and side by side.
            if ready.is_empty() {
                ready = steps.extract_if(.., |step| is_ready(step)).collect();
            }
            if ready.is_empty() {
                return Err(Error::internal("the steps of a SELECT wait for each other"));
            }
            let (mut windows, mut lists, mut guarded) = (Vec::new(), Vec::new(), Vec::new());
            for step in ready {
                match step {
                    Step::Compute(expr, column) => {
                        plan = build::extend(plan, [expr.alias(column.name)])?
                    }
                    Step::Subquery(subquery) => {
                        plan = self.dependent_join(plan, subquery, JoinType::Inner, Vec::new())?
                    }
                    Step::PartitionId(column) => {
                        plan = Marker::PartitionId(column.name).over(plan)?
                    }
                    Step::Guarded(subquery, guard) => guarded.push((subquery, guard)),
                    Step::Window(call, column) => windows.push((call, column)),
                    Step::Unnest(list, column) => lists.push((list, column)),
                }
            }
            plan = self.guarded_joins(plan, guarded)?;
            plan = unnest(super::window::attach(plan, windows)?, lists)?;
        }
        Ok(plan)
    }
}

pub fn missing_table(name: &str) -> Error {
    error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"")
}

/// Expands lists side by side, padding the shorter ones with NULLs.
pub fn unnest(plan: LogicalPlan, lists: Vec<(Expr, Column)>) -> Result<LogicalPlan> {
    if lists.is_empty() {
        return Ok(plan);
    }
    let columns = lists.iter().map(|(_, column)| column.clone()).collect();
    let plan =
        build::extend(plan, lists.into_iter().map(|(list, column)| list.alias(column.name)))?;
    let options = UnnestOptions { null_handling: NullHandling::Drop, recursions: Vec::new() };
    Unnest::try_new(Arc::new(plan), columns, options).map(LogicalPlan::Unnest).sql()
}

pub fn is_nullable(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.nullable(plan.schema()).unwrap_or(true)
}
