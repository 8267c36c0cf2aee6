//! GROUP BY, with its grouping sets.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use firesteel_catalog::{Base, Error, Result, Type, bail, error};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, GroupByExpr};

use super::arguments::plain_arguments;
use super::block::{Clause, Step};
use super::expr::unparenthesized;
use super::{Binder, Named, Typed};
use crate::parse::{At, Name, is_distinct_sets};
use crate::plan::build;
use crate::plan::inspect::{replace, walk};
use crate::postgres::aggregate::extreme;

/// As in PostgreSQL.
const MAX_GROUPING_SETS: usize = 4096;
const MAX_CUBE_ELEMENTS: usize = 12;

/// The distinct keys, and for each grouping set the positions of those that it has.
pub struct GroupBy {
    pub keys: Vec<Typed>,
    pub sets: Vec<Vec<usize>>,
}

impl GroupBy {
    pub fn is_absent(&self) -> bool {
        self.keys.is_empty() && self.sets.is_empty()
    }
}

/// What expressions must become to be evaluated after the aggregation.
pub struct Regrouping {
    replacements: Vec<(Expr, Expr)>,
    /// Columns that were there before the aggregation, and are not after it.
    lost: HashSet<Column>,
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, arguments: &[&Ast]) -> Result<Typed> {
        let clause = self.block().clause;
        if !matches!(clause, Clause::Select | Clause::Having | Clause::Window) {
            bail!(GROUPING_ERROR, "grouping operations are not allowed in {}", clause.name());
        }
        if arguments.len() > 31 {
            bail!(PROGRAM_LIMIT_EXCEEDED, "GROUPING must have fewer than 32 arguments");
        }
        let keys: Vec<Expr> =
            self.exprs(arguments.iter().copied())?.into_iter().map(|key| key.expr).collect();
        let known = self
            .block()
            .groupings
            .iter()
            .find(|(known, _)| *known == keys)
            .map(|(_, column)| column.clone());
        let column = known.unwrap_or_else(|| {
            let column = self.fresh("grouping");
            self.block().groupings.push((keys, column.clone()));
            column
        });
        Ok(Typed::new(Expr::Column(column), Type::INT4))
    }

    pub(super) fn group_by(
        &mut self,
        clause: &GroupByExpr,
        targets: &mut [Named],
    ) -> Result<GroupBy> {
        let items = match clause {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            other => return Err(Error::unsupported(other)),
        };
        let (is_distinct, items) = match &items[..] {
            [first, rest @ ..] if is_distinct_sets(first) => (true, rest),
            all => (false, all),
        };
        let (mut keys, mut sets) = (Vec::new(), vec![Vec::new(); usize::from(!items.is_empty())]);
        for item in items {
            let choices = self
                .in_clause(Clause::GroupBy, |this| this.grouping_sets(item, targets, &mut keys))?;
            if sets.len() * choices.len() > MAX_GROUPING_SETS {
                bail!(
                    STATEMENT_TOO_COMPLEX,
                    "too many grouping sets present (maximum {MAX_GROUPING_SETS})"
                );
            }
            sets = sets
                .iter()
                .cartesian_product(&choices)
                .map(|(set, more)| [&set[..], more].concat())
                .collect();
        }
        if is_distinct {
            let members = |set: &Vec<usize>| set.iter().copied().sorted().dedup().collect_vec();
            sets = sets.into_iter().unique_by(members).collect();
        }
        Ok(GroupBy { keys, sets })
    }

    fn grouping_sets(
        &mut self,
        item: &Ast,
        targets: &mut [Named],
        keys: &mut Vec<Typed>,
    ) -> Result<Vec<Vec<usize>>> {
        let (kind, units): (&str, Vec<Vec<&Ast>>) = match unparenthesized(item) {
            Ast::Rollup(units) => {
                ("rollup", units.iter().map(|unit| unit.iter().collect()).collect())
            }
            Ast::Cube(units) => ("cube", units.iter().map(|unit| unit.iter().collect()).collect()),
            Ast::GroupingSets(sets) => {
                let mut all = Vec::new();
                for set in sets {
                    match &set[..] {
                        [only] => all.extend(self.grouping_sets(only, targets, keys)?),
                        several => all.push(self.group_keys(several, targets, keys)?),
                    }
                }
                return Ok(all);
            }
            // Inside GROUPING SETS these are parsed as calls.
            Ast::Function(call)
                if let Some(kind) = ["rollup", "cube"]
                    .into_iter()
                    .find(|kind| Name::from(&call.name).parts == [*kind]) =>
            {
                (kind, plain_arguments(call)?.into_iter().map(|unit| vec![unit]).collect())
            }
            other => return Ok(vec![self.group_keys([other], targets, keys)?]),
        };
        let units: Vec<Vec<usize>> =
            units.into_iter().map(|unit| self.group_keys(unit, targets, keys)).try_collect()?;
        match kind {
            "rollup" => {
                Ok((0..=units.len()).rev().map(|length| units[..length].concat()).collect())
            }
            _ if units.len() > MAX_CUBE_ELEMENTS => {
                bail!(TOO_MANY_COLUMNS, "CUBE is limited to {MAX_CUBE_ELEMENTS} elements")
            }
            _ => Ok(units.into_iter().powerset().map(|chosen| chosen.concat()).collect()),
        }
    }

    /// Adds `items` to `keys`, and gives their positions there.
    fn group_keys<'e>(
        &mut self,
        items: impl IntoIterator<Item = &'e Ast>,
        targets: &mut [Named],
        keys: &mut Vec<Typed>,
    ) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for item in items.into_iter().map(unparenthesized) {
            if let Ast::Tuple(fields) = item {
                positions.extend(self.group_keys(fields, targets, keys)?);
                continue;
            }
            // Here a column of the input hides an output of the same name.
            let is_input = matches!(item, Ast::Identifier(name) if self.block().scope.columns.iter().any(|column| column.name == crate::parse::identifier(name)));
            let key = match super::order::find_target(item, targets, "GROUP BY")
                .or_else(|error| if is_input { Ok(None) } else { Err(error) })?
            {
                Some(position) if !is_input => {
                    targets[position].value = self.settle(targets[position].value.clone())?;
                    self.check_group_key(&targets[position].value.expr)
                        .at(super::expr::start_of(item))?;
                    targets[position].value.clone()
                }
                _ => self.expr(item).and_then(|key| self.settle(key))?,
            };
            positions.push(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            }));
        }
        Ok(positions)
    }

    fn check_group_key(&mut self, key: &Expr) -> Result<()> {
        let (block, columns) = (self.block(), key.column_refs());
        if block.aggregates.iter().any(|(_, column)| columns.contains(column))
            || block.groupings.iter().any(|(_, column)| columns.contains(column))
        {
            bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
        }
        if block
            .steps
            .iter()
            .any(|step| matches!(step, Step::Window(_, column) if columns.contains(column)))
        {
            bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
        }
        Ok(())
    }

    /// Groups by PostgreSQL's equality, and gives the column of each key. A key that is a column
    /// keeps its name.
    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        keys: &[Typed],
        mut aggregates: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (mut group_exprs, mut outputs): (Vec<Expr>, Vec<Expr>) = (Vec::new(), Vec::new());
        for (position, key) in keys.iter().enumerate() {
            if let Some(earlier) =
                keys[..position].iter().position(|earlier| earlier.expr == key.expr)
            {
                outputs.push(outputs[earlier].clone());
                continue;
            }
            let grouped = self.equality_key(key.clone())?.expr;
            let (named, column) = match grouped {
                Expr::Column(_) => (grouped.clone(), grouped),
                _ => self.name_freshly("key", grouped),
            };
            group_exprs.push(named);
            // Where the key is a stand-in, the group shows one of its values.
            let pick = match key.ty.base {
                Base::Interval if !key.ty.is_array => Some(extreme::<false>(key.ty)),
                Base::Interval | Base::Jsonb => Some(first_value_udaf()),
                _ => None,
            };
            outputs.push(pick.map_or(column, |pick| {
                let (named, column) = self.name_freshly("key", pick.call(vec![key.expr.clone()]));
                aggregates.push(named);
                column
            }));
        }
        if group_exprs.is_empty() && aggregates.is_empty() {
            aggregates.push(self.name_freshly("count", build::count_rows()).0);
        }
        Ok((build::aggregate(input, group_exprs, aggregates)?, outputs))
    }

    /// Adds the block's aggregation, after those steps that feed it.
    pub(super) fn attach_aggregation(
        &mut self,
        plan: LogicalPlan,
        group_by: GroupBy,
    ) -> Result<(LogicalPlan, Regrouping)> {
        let (aggregates, groupings) = (
            std::mem::take(&mut self.block().aggregates),
            std::mem::take(&mut self.block().groupings),
        );
        let inputs = group_by
            .keys
            .iter()
            .map(|key| &key.expr)
            .chain(aggregates.iter().map(|(call, _)| call));
        let early = self.take_steps_for(inputs);
        let plan = self.attach(plan, early)?;
        let mut lost: HashSet<Column> = plan.schema().columns().into_iter().collect();
        let mut calls =
            aggregates.into_iter().map(|(call, column)| call.alias(column.name)).collect_vec();
        let (mut replacements, mut restored) = (Vec::new(), Vec::new());
        for column in
            self.determined_columns(&group_by).into_iter().filter(|column| lost.remove(column))
        {
            let any = first_value_udaf().call(vec![Expr::Column(column.clone())]);
            let (named, value) = self.name_freshly(&column.name, any);
            calls.push(named);
            restored.push(value.alias_qualified(column.relation, column.name));
        }
        let (plan, outputs, set) = match group_by.sets.len() {
            0 | 1 => self
                .group(plan, &group_by.keys, calls)
                .map(|(plan, outputs)| (plan, outputs, lit(0)))?,
            _ => self.group_by_sets(plan, &group_by, calls)?,
        };
        for (key, output) in group_by.keys.iter().zip(outputs) {
            match &key.expr {
                // Subqueries refer to a grouped column by its old name.
                Expr::Column(column) if lost.remove(column) && output != key.expr => {
                    restored.push(output.alias_qualified(column.relation.clone(), &column.name));
                }
                Expr::Column(_) => {}
                Expr::Literal(..) if group_by.sets.len() <= 1 => {}
                _ => replacements.push((key.expr.clone(), output)),
            }
        }
        for (arguments, column) in groupings {
            restored.push(grouping_bits(&arguments, &group_by, &set)?.alias(column.name));
        }
        let regrouping = Regrouping { replacements, lost };
        let mut late = std::mem::take(&mut self.block().steps);
        for step in &mut late {
            match step {
                Step::Compute(expr, _) | Step::Window(expr, _) | Step::Unnest(expr, _) => {
                    *expr = self.regroup(std::mem::take(expr), &regrouping)?
                }
                _ => step
                    .inputs()
                    .iter()
                    .try_for_each(|column| self.require_grouped(column, &regrouping))?,
            }
        }
        self.block().steps = late;
        Ok((if restored.is_empty() { plan } else { build::extend(plan, restored)? }, regrouping))
    }

    /// The ungrouped columns that have one value in each group, as every set has their table's
    /// primary key.
    fn determined_columns(&mut self, group_by: &GroupBy) -> Vec<Column> {
        let position =
            |column: &Named| group_by.keys.iter().position(|key| key.expr == column.value.expr);
        let is_always_grouped = |column: &Named| {
            position(column).is_some_and(|key| group_by.sets.iter().all(|set| set.contains(&key)))
        };
        let block = self.block();
        let ranges = block.scope.ranges.iter().filter(|range| {
            range
                .primary_key
                .as_ref()
                .is_some_and(|key| key.iter().all(|&at| is_always_grouped(&range.columns[at])))
        });
        let ungrouped =
            ranges.flat_map(|range| &range.columns).filter(|column| position(column).is_none());
        let columns = ungrouped.filter_map(|column| column.value.expr.try_as_col());
        columns.filter(|column| block.mentions.contains_key(column)).cloned().collect()
    }

    pub(super) fn regroup(&mut self, expr: Expr, regrouping: &Regrouping) -> Result<Expr> {
        let grouped = |part: &Expr| {
            regrouping
                .replacements
                .iter()
                .find(|(key, _)| key == part)
                .map(|(_, column)| column.clone())
        };
        let expr = replace(expr, grouped)?;
        let mut checked = Ok(());
        walk(&expr, &mut |part| {
            if let (Expr::Column(column), Ok(())) = (part, &checked) {
                checked = self.require_grouped(column, regrouping);
            }
        });
        checked.map(|()| expr)
    }

    fn require_grouped(&mut self, column: &Column, regrouping: &Regrouping) -> Result<()> {
        if !regrouping.lost.contains(column) {
            return Ok(());
        }
        let (name, place) = self
            .block()
            .mentions
            .get(column)
            .cloned()
            .unwrap_or((column.name.clone(), sqlparser::tokenizer::Location::empty()));
        let owner = self.block().scope.ranges.iter().find(|range| {
            range.columns.iter().any(|own| own.value.expr.try_as_col() == Some(column))
        });
        let name = owner.map_or(name.clone(), |range| format!("{}.{name}", range.name));
        Err(error!(GROUPING_ERROR, "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function")).at(place)
    }
}

/// The value of `GROUPING(arguments)`: a bit for each argument that the row's set lacks.
fn grouping_bits(arguments: &[Expr], group_by: &GroupBy, set: &Expr) -> Result<Expr> {
    let position = |argument: &Expr| group_by.keys.iter().position(|key| key.expr == *argument);
    let Some(positions) = arguments.iter().map(position).collect::<Option<Vec<_>>>() else {
        bail!(
            GROUPING_ERROR,
            "arguments to GROUPING must be grouping expressions of the associated query level"
        );
    };
    let bits = |keys: &Vec<usize>| {
        positions.iter().fold(0, |bits, position| bits << 1 | i32::from(!keys.contains(position)))
    };
    let branches = group_by
        .sets
        .iter()
        .zip(0i32..)
        .map(|(keys, number)| (set.clone().eq(lit(number)), lit(bits(keys))));
    Ok(build::case(branches.collect(), None))
}
