//! FROM and its joins.

mod rows_from;

use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{
    FunctionArg, Join, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor,
    TableWithJoins,
};

use super::arguments::arranged;
use super::block::{Clause, Step};
use super::relation::require_present;
use super::scope::{Scope, find_column};
use super::subquery::guarded;
use super::{Binder, Named};
use crate::parse::{Name, identifier, is_rows_from, too_deep};
use crate::plan::build;
use crate::plan::inspect::outer_columns;
use crate::postgres::coercion::Coercion;

pub type Source = (LogicalPlan, Scope);

/// Each join makes the plan one level deeper.
const MAX_JOINS: usize = crate::parse::MAX_DEPTH;

impl Binder<'_> {
    pub(super) fn from(&mut self, items: &[TableWithJoins]) -> Result<Source> {
        if items.iter().map(|item| item.joins.len() + 1).sum::<usize>() > MAX_JOINS {
            return Err(too_deep());
        }
        let mut joined: Option<Source> = None;
        for item in items {
            joined = Some(match joined {
                None => self.joined_tables(item, &Scope::default())?,
                Some((plan, scope)) => {
                    let (right, right_scope) = self.joined_tables(item, &scope)?;
                    (
                        self.dependent_join(plan, right, JoinType::Inner, Vec::new())?,
                        scope.merged(right_scope)?,
                    )
                }
            });
        }
        Ok(joined.unwrap_or_else(|| (build::one_row(), Scope::default())))
    }

    /// `preceding` has the tables to the left, which LATERAL items may refer to.
    fn joined_tables(&mut self, item: &TableWithJoins, preceding: &Scope) -> Result<Source> {
        let first = self.table_factor(&item.relation, preceding)?;
        item.joins.iter().try_fold(first, |left, join| self.join(left, join, preceding))
    }

    pub(super) fn table_factor(
        &mut self,
        factor: &TableFactor,
        preceding: &Scope,
    ) -> Result<Source> {
        let (plan, scope) = self.whole_table(factor, preceding)?;
        match factor {
            TableFactor::Table { sample: Some(sample), .. }
            | TableFactor::Derived { sample: Some(sample), .. } => {
                Ok((self.sampled(plan, sample)?, scope))
            }
            _ => Ok((plan, scope)),
        }
    }

    fn whole_table(&mut self, factor: &TableFactor, preceding: &Scope) -> Result<Source> {
        let ((plan, scope), alias) = match factor {
            TableFactor::Table { name, alias, args: None, .. }
                if let Some(loading) = self.loading()
                    && let [part] = &name.0[..]
                    && let Some(quoted) =
                        part.as_ident().filter(|own| own.quote_style == Some('\'')) =>
            {
                let source =
                    (firesteel_catalog::Location::parse(&quoted.value)?, None, Default::default());
                (self.new_files(&loading, source, "files")?, alias.as_ref())
            }
            TableFactor::Table { name, alias, args: None, with_hints, version: None, .. }
                if with_hints.is_empty() =>
            {
                (self.named_relation(&Name::from(name), alias.as_ref())?, None)
            }
            TableFactor::Table {
                name,
                alias,
                args: None,
                version: Some(sqlparser::ast::TableVersion::VersionAsOf(version)),
                ..
            } => (self.old_version(&Name::from(name), version, alias.as_ref())?, None),
            TableFactor::Table {
                name,
                alias,
                args: Some(sqlparser::ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, alias, args, with_ordinality, .. } => {
                let bind = |this: &mut Self| match is_rows_from(name) {
                    true => this.rows_from(args, *with_ordinality, alias.as_ref()),
                    false => this.function_source(name, args, *with_ordinality, alias.as_ref()),
                };
                (self.in_scope(&mut preceding.clone(), bind)?, None)
            }
            TableFactor::UNNEST {
                alias, array_exprs, with_offset: false, with_ordinality, ..
            } => {
                let bind = |this: &mut Self| {
                    this.table_function(
                        "unnest",
                        &array_exprs.iter().collect_vec(),
                        *with_ordinality,
                        alias.as_ref(),
                    )
                };
                (self.in_scope(&mut preceding.clone(), bind)?, None)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let mut visible = if *lateral { preceding.clone() } else { Scope::default() };
                let bound = self.in_scope(&mut visible, |this| {
                    this.in_clause(Clause::From, |this| this.typed_query(subquery))
                })?;
                ((bound.plan, Scope::anonymous(bound.columns)), alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let source = self.nested(|this| this.joined_tables(table_with_joins, preceding))?;
                let Some(alias) = alias else { return Ok(source) };
                (source, Some(alias))
            }
            other => return Err(Error::unsupported(format_args!("the FROM item {other}"))),
        };
        let scope = scope.aliased(alias)?;
        Ok((self.apply_join_hints(plan, &scope)?, scope))
    }

    fn function_source(
        &mut self,
        name: &ObjectName,
        arguments: &[FunctionArg],
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Source> {
        let name = self.function_name(name)?;
        match crate::storage::format_read_by(&name) {
            Some(format) if !with_ordinality => self.file_function(&name, format, arguments, alias),
            _ => self.table_function(
                &name,
                &arranged(&name, arguments)?.iter().map(AsRef::as_ref).collect_vec(),
                with_ordinality,
                alias,
            ),
        }
    }

    fn join(
        &mut self,
        (left, left_scope): Source,
        join: &Join,
        preceding: &Scope,
    ) -> Result<Source> {
        use JoinOperator as J;
        let (kind, constraint) = match &join.join_operator {
            J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
            J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
            J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
            J::FullOuter(on) => (JoinType::Full, on),
            J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
            J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
            _ => return Err(Error::unsupported("this kind of join")),
        };
        let (right, right_scope) =
            self.table_factor(&join.relation, &preceding.clone().merged(left_scope.clone())?)?;
        if matches!(kind, JoinType::Right | JoinType::Full)
            && outer_columns(&right).iter().any(|column| left.schema().has_column(column))
        {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "the combining JOIN type must be INNER or LEFT for a LATERAL reference"
            );
        }
        let (left, left_scope) = self.padded_side((left, left_scope), kind, JoinType::Right)?;
        let (right, right_scope) = self.padded_side((right, right_scope), kind, JoinType::Left)?;
        let mut scope = left_scope.clone().merged(right_scope.clone())?;
        let conditions = match constraint {
            JoinConstraint::None if matches!(join.join_operator, J::CrossJoin(_)) => Vec::new(),
            JoinConstraint::None => bail!(SYNTAX_ERROR, "a JOIN needs ON or USING"),
            JoinConstraint::On(condition) => {
                vec![self.in_scope(&mut scope, |this| {
                    this.in_clause(Clause::Join, |this| this.predicate(condition, "JOIN/ON"))
                })?]
            }
            JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                let names =
                    names.iter().map(|name| Name::from(name).last().to_owned()).collect_vec();
                self.join_using(&names, [&left_scope, &right_scope], kind, &mut scope)?
            }
            JoinConstraint::Natural => {
                let names = left_scope.columns.iter().map(|column| column.name.clone());
                let names = names
                    .filter(|name| right_scope.columns.iter().any(|column| column.name == *name))
                    .collect_vec();
                self.join_using(&names, [&left_scope, &right_scope], kind, &mut scope)?
            }
        };
        if let JoinConstraint::UsingAlias(names, alias) = constraint {
            let merged =
                Scope::of_table(&identifier(alias), None, scope.columns[..names.len()].to_vec());
            scope = scope.merged(Scope { columns: Vec::new(), ..merged })?;
        }
        let plan = self.join_with_steps(left, right, kind, conditions)?;
        Ok((
            plan,
            if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
                left_scope
            } else {
                scope
            },
        ))
    }

    /// Marks the true rows of a side that a FULL join, or one of kind `padding`, pads with NULLs.
    fn padded_side(&mut self, side: Source, kind: JoinType, padding: JoinType) -> Result<Source> {
        let (plan, mut scope) = side;
        let is_padded = kind == JoinType::Full || kind == padding;
        if is_padded {
            self.refuse_recursion(&plan, "an outer join")?;
        }
        if !is_padded || scope.ranges.iter().all(|range| range.presence.is_some()) {
            return Ok((plan, scope));
        }
        let (named, presence) = self.name_freshly("present", lit(true));
        for range in &mut scope.ranges {
            range.presence.get_or_insert_with(|| presence.clone());
        }
        Ok((build::extend(plan, [named])?, scope))
    }

    /// Joins on conditions that may have subqueries, each computed where its inputs are.
    pub(super) fn join_with_steps(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let mut spanning = Vec::new();
        let conditions = conditions.into_iter().flat_map(split_conjunction_owned).collect_vec();
        let steps = std::mem::take(&mut self.block().steps);
        // A guard may read the other side, which a FULL join cannot give it.
        for step in if kind == JoinType::Full { steps } else { guarded(steps, &conditions) } {
            let reads = |plan: &LogicalPlan| {
                step.inputs().iter().any(|column| plan.schema().has_column(column))
            };
            let follows_spanning = spanning
                .iter()
                .flat_map(Step::outputs)
                .any(|column| step.inputs().contains(&column));
            match (reads(&left), reads(&right)) {
                (_, false) if !follows_spanning => left = self.attach(left, vec![step])?,
                (false, true) if !follows_spanning => right = self.attach(right, vec![step])?,
                _ => spanning.push(step),
            }
        }
        match kind {
            _ if spanning.is_empty() => self.dependent_join(left, right, kind, conditions),
            JoinType::Inner => {
                let product = self.dependent_join(left, right, kind, Vec::new())?;
                self.filter_with_steps(product, spanning, conditions)
            }
            JoinType::Right => {
                self.join_laterally(right, left, JoinType::Left, spanning, conditions)
            }
            JoinType::Full => Err(Error::unsupported(
                "a FULL JOIN condition with a subquery that refers to both sides",
            )),
            _ => self.join_laterally(left, right, kind, spanning, conditions),
        }
    }

    /// Evaluates the conditions inside the right side, once for each row of the left.
    fn join_laterally(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        steps: Vec<Step>,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let outward = |expr| super::decorrelate::refer_outward(expr, left.schema());
        let steps = steps.into_iter().map(|step| match step {
            Step::Compute(expr, column) => Ok(Step::Compute(outward(expr)?, column)),
            Step::Guarded(plan, guard) => Ok(Step::Guarded(plan, outward(guard)?)),
            other => Ok(other),
        });
        let conditions = conditions.into_iter().map(outward).try_collect()?;
        let right = self.filter_with_steps(right, steps.collect::<Result<_>>()?, conditions)?;
        self.dependent_join(left, right, kind, Vec::new())
    }

    /// The conditions that need none of `steps` go first, so that subqueries see fewer rows.
    fn filter_with_steps(
        &mut self,
        plan: LogicalPlan,
        steps: Vec<Step>,
        conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let (plain, dependent) = conditions.into_iter().partition(|test: &Expr| {
            test.column_refs().iter().all(|column| plan.schema().has_column(column))
        });
        build::filter(self.attach(build::filter(plan, plain)?, steps)?, dependent)
    }

    /// Gives the conditions, and puts the merged columns first in `scope`.
    fn join_using(
        &mut self,
        names: &[String],
        sides: [&Scope; 2],
        kind: JoinType,
        scope: &mut Scope,
    ) -> Result<Vec<Expr>> {
        if let Some(name) = names.iter().duplicates().next() {
            bail!(
                DUPLICATE_COLUMN,
                "column name \"{name}\" appears more than once in USING clause"
            );
        }
        let (mut conditions, mut merged) = (Vec::new(), Vec::new());
        for name in names {
            let [left, right] = [(sides[0], "left"), (sides[1], "right")].map(|(side, word)| {
                let missing = || {
                    error!(
                        UNDEFINED_COLUMN,
                        "column \"{name}\" specified in USING clause does not exist in {word} table"
                    )
                };
                let column = find_column(&side.columns, name)?.ok_or_else(missing)?;
                require_present(column).map(|()| column.value.clone())
            });
            let (left, right) = (left?, right?);
            let both = self.coalesce(vec![left.clone(), right.clone()])?;
            conditions.push(self.compare(left.clone(), Operator::Eq, right.clone())?);
            let value = match kind {
                JoinType::Full => both,
                JoinType::Right => self.convert(right, both.ty, Coercion::Implicit)?,
                _ => self.convert(left, both.ty, Coercion::Implicit)?,
            };
            merged.push(value.named(name));
        }
        let others = std::mem::take(&mut scope.columns)
            .into_iter()
            .filter(|column: &Named| !names.contains(&column.name));
        scope.columns = merged.into_iter().chain(others).collect();
        Ok(conditions)
    }
}
