//! Partition hints, and DISTRIBUTE BY, SORT BY and CLUSTER BY.

use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, OrderByExpr, Select};

use super::name_in;
use crate::bind::scope::find_column;
use crate::bind::{Binder, Named, Typed};
use crate::parse::hint::Hint;
use crate::plan::Marker;
use crate::plan::hint::{Partitioning, Scheme};
use crate::postgres::settings::MAX_PARTITIONS;

/// A SELECT's own clauses. Keys are positions in its targets.
pub struct Arrangement<'s> {
    clause: &'static str,
    distributed: Vec<usize>,
    /// CLUSTER BY gives no directions.
    sorted: Vec<(usize, Option<&'s OrderByExpr>)>,
}

/// The count that a partition hint starts with, if it has one.
fn count_in(hint: &Hint) -> Result<Option<usize>> {
    let first = hint.arguments.first().filter(|first| !matches!(first, Ast::Identifier(_)));
    let Some(Ok(count)) = first.map(|first| first.to_string().parse::<f64>()) else {
        return Ok(None);
    };
    if count.fract() != 0.0 || !(1.0..=MAX_PARTITIONS as f64).contains(&count) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "hint {hint} needs a whole number of partitions from 1 to {MAX_PARTITIONS}"
        );
    }
    Ok(Some(count as usize))
}

impl Binder<'_> {
    /// Adds the keys to `targets`, unless they are among the first `visible`.
    pub(in crate::bind) fn arrangement<'s>(
        &mut self,
        select: &'s Select,
        targets: &mut Vec<Named>,
        visible: usize,
    ) -> Result<Arrangement<'s>> {
        let is_clustered = !select.cluster_by.is_empty();
        if is_clustered && !(select.distribute_by.is_empty() && select.sort_by.is_empty()) {
            bail!(SYNTAX_ERROR, "CLUSTER BY cannot be combined with DISTRIBUTE BY or SORT BY");
        }
        let clause = if is_clustered { "CLUSTER BY" } else { "DISTRIBUTE BY" };
        let (mut distributed, mut sorted) = (Vec::new(), Vec::new());
        for key in select.cluster_by.iter().chain(&select.distribute_by) {
            distributed.push(match key {
                // As in Spark, a number here is a constant and not a column's position.
                Ast::Value(_) => {
                    targets.push(self.expr(key).and_then(|key| self.settle(key))?.named("key"));
                    targets.len() - 1
                }
                _ => self.sort_target(key, targets, visible, clause)?,
            });
        }
        sorted.extend(distributed.iter().filter(|_| is_clustered).map(|&key| (key, None)));
        for item in &select.sort_by {
            sorted.push((self.sort_target(&item.expr, targets, visible, "SORT BY")?, Some(item)));
        }
        Ok(Arrangement { clause, distributed, sorted })
    }

    /// The leftmost hint is applied last, and so decides the partitioning, unless a clause does.
    pub(in crate::bind) fn partition(
        &mut self,
        mut plan: LogicalPlan,
        (targets, visible): (&[Named], usize),
        hints: &[Hint],
        Arrangement { clause, distributed, sorted }: Arrangement,
    ) -> Result<LogicalPlan> {
        let (mut steps, mut shuffle) = (Vec::new(), None);
        if !sorted.is_empty() {
            steps.push(self.sorting(targets, &sorted)?);
        }
        if !distributed.is_empty() {
            let keys = distributed.iter().map(|&at| self.partition_key(targets[at].value.clone()));
            let keys = keys.try_collect()?;
            let scheme = Scheme::Hash(self.context.settings().shuffle_partitions);
            steps.push(Partitioning { text: None, scheme, keys });
            shuffle = Some(clause.to_owned());
        }
        for hint in hints {
            let step = self.partitioning(hint, &targets[..visible])?;
            match &shuffle {
                Some(winner) => self.refuse_hint(hint, &format!("{winner} overrides it")),
                None => {
                    let shuffles = !matches!(step.scheme, Scheme::Coalesce(_));
                    shuffle = shuffles.then(|| hint.to_string());
                    steps.push(step);
                }
            }
        }
        for step in steps.into_iter().rev() {
            plan = Marker::Partition(step).over(plan)?;
        }
        Ok(plan)
    }

    fn sorting(
        &mut self,
        targets: &[Named],
        sorted: &[(usize, Option<&OrderByExpr>)],
    ) -> Result<Partitioning> {
        let (mut keys, mut directions) = (Vec::new(), Vec::new());
        for &(at, item) in sorted {
            let value = targets[at].value.clone();
            let key = match item {
                Some(item) => self.sort_key(value, item)?,
                None => self.order_key(value)?.expr.sort(true, false),
            };
            directions.push((key.asc, key.nulls_first));
            keys.push(key.expr);
        }
        Ok(Partitioning { text: None, scheme: Scheme::Sort(directions), keys })
    }

    fn partitioning(&mut self, hint: &Hint, outputs: &[Named]) -> Result<Partitioning> {
        let count = count_in(hint)?;
        let columns = &hint.arguments[usize::from(count.is_some())..];
        let or_default = count.unwrap_or(self.context.settings().shuffle_partitions);
        let scheme = match hint.name.as_str() {
            "COALESCE" if count.is_none() || !columns.is_empty() => {
                bail!(SYNTAX_ERROR, "hint {hint} needs a number of partitions and nothing else")
            }
            "COALESCE" => Scheme::Coalesce(or_default),
            "REPARTITION_BY_RANGE" if columns.is_empty() => {
                bail!(SYNTAX_ERROR, "hint {hint} needs at least one column")
            }
            "REPARTITION_BY_RANGE" => Scheme::Range(or_default),
            "REBALANCE" => Scheme::Rebalance(count),
            _ => Scheme::Hash(or_default),
        };
        let key = |column: &Ast| -> Result<Expr> {
            let value = self.partition_column(&name_in(column, hint)?, outputs, hint)?;
            match scheme {
                Scheme::Hash(_) => self.partition_key(value),
                _ => Ok(self.order_key(value)?.expr),
            }
        };
        let keys = columns.iter().map(key).try_collect()?;
        Ok(Partitioning { text: Some(hint.to_string()), scheme, keys })
    }

    /// An output column, by its own name or by that of the input column that it shows.
    fn partition_column(
        &mut self,
        parts: &[String],
        outputs: &[Named],
        hint: &Hint,
    ) -> Result<Typed> {
        let (name, qualifier) =
            parts.split_last().ok_or_else(|| Error::internal("an empty name"))?;
        let scope = &self.block().scope;
        let columns = scope.range(qualifier)?.map_or(&scope.columns, |range| &range.columns);
        let input = find_column(columns, name).ok().flatten();
        let shows_input = |output: &&Named| input.is_some_and(|own| own.value == output.value);
        let by_name = outputs.iter().find(|output| qualifier.is_empty() && output.name == *name);
        let found = by_name.or_else(|| outputs.iter().find(shows_input));
        found.map(|output| output.value.clone()).ok_or_else(|| {
            let name = parts.join(".");
            error!(UNDEFINED_COLUMN, "column \"{name}\" in hint {hint} does not exist")
                .with_hint(super::OUTPUTS_ONLY)
        })
    }
}
