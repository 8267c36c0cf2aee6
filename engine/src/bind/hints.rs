//! Hints to plan nodes. A hint that cannot be used says why in a notice.

use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::{Error, Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, Value};

use super::scope::{Scope, find_column};
use super::{Binder, Named};
use crate::parse::hint::Hint;
use crate::parse::identifier;
use crate::plan::{Marker, Partitioning};
use crate::postgres::names::split_identifiers;
use crate::postgres::settings::MAX_PARTITIONS;

/// Spark's hints that Firesteel cannot honour.
const UNSUPPORTED: &str = "MERGE SHUFFLE_MERGE MERGEJOIN SHUFFLE_HASH SHUFFLE_REPLICATE_NL REPARTITION_BY_RANGE REBALANCE OBSERVE";

/// One relation that a join hint names.
pub struct JoinHint {
    text: String,
    relation: Vec<String>,
    is_matched: bool,
}

fn describe(hint: &Hint) -> String {
    format!("{}({})", hint.name, hint.arguments.iter().join(", "))
}

/// A name, written plainly or as a string.
fn name_in(argument: &Ast, hint: &Hint) -> Result<Vec<String>> {
    let parts = match argument {
        Ast::Identifier(name) => Some(vec![identifier(name)]),
        Ast::CompoundIdentifier(parts) => Some(parts.iter().map(identifier).collect()),
        Ast::Value(value) if let Value::SingleQuotedString(text) = &value.value => {
            split_identifiers(text, '.')
        }
        _ => None,
    };
    parts.filter(|parts| !parts.is_empty()).ok_or_else(|| {
        error!(SYNTAX_ERROR, "hint {} has {argument} where it needs a name", describe(hint))
    })
}

/// The count that a partition hint starts with, if it has one.
fn count_in(hint: &Hint) -> Result<Option<usize>> {
    let Some(Ok(count)) = hint
        .arguments
        .first()
        .map(|first| first.to_string().parse::<f64>())
        .filter(|_| !matches!(hint.arguments[0], Ast::Identifier(_)))
    else {
        return Ok(None);
    };
    if count.fract() != 0.0 || !(1.0..=MAX_PARTITIONS as f64).contains(&count) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "hint {} needs a whole number of partitions from 1 to {MAX_PARTITIONS}",
            describe(hint)
        );
    }
    Ok(Some(count as usize))
}

impl Binder<'_> {
    /// Keeps the join hints in the block, and gives back the partition hints.
    pub(super) fn take_hints(&mut self, hints: Vec<Hint>) -> Result<Vec<Hint>> {
        let mut partition_hints = Vec::new();
        for hint in hints {
            match hint.name.as_str() {
                "REPARTITION" | "COALESCE" => partition_hints.push(hint),
                "BROADCAST" | "BROADCASTJOIN" | "MAPJOIN" if hint.arguments.is_empty() => {
                    bail!(SYNTAX_ERROR, "hint {} needs the name of a relation", hint.name)
                }
                "BROADCAST" | "BROADCASTJOIN" | "MAPJOIN" => {
                    for argument in &hint.arguments {
                        let (text, relation) =
                            (format!("{}({argument})", hint.name), name_in(argument, &hint)?);
                        self.block().join_hints.push(JoinHint {
                            text,
                            relation,
                            is_matched: false,
                        });
                    }
                }
                name if UNSUPPORTED.split(' ').contains(&name) => {
                    return Err(Error::unsupported(format_args!("the hint {name}")));
                }
                _ => self
                    .context
                    .notice(format!("hint {} was not applied: it is unknown", describe(&hint))),
            }
        }
        Ok(partition_hints)
    }

    /// Marks a FROM item that a join hint names. Names match by their ends: `t` matches `s.t`.
    pub(super) fn apply_join_hints(
        &mut self,
        plan: LogicalPlan,
        scope: &Scope,
    ) -> Result<LogicalPlan> {
        let [range] = &scope.ranges[..] else { return Ok(plan) };
        let database = range.schema.as_ref().map(|_| self.context.identity.database.clone());
        let full_name = database
            .into_iter()
            .chain(range.schema.clone())
            .chain([range.name.clone()])
            .collect_vec();
        let mut first = None;
        for hint in
            self.block().join_hints.iter_mut().filter(|hint| full_name.ends_with(&hint.relation))
        {
            hint.is_matched = true;
            first.get_or_insert_with(|| hint.text.clone());
        }
        match first {
            Some(text) => Marker::Broadcast(text).over(plan),
            None => Ok(plan),
        }
    }

    pub(super) fn report_unmatched_hints(&mut self) {
        for hint in
            std::mem::take(&mut self.block().join_hints).iter().filter(|hint| !hint.is_matched)
        {
            self.context.notice(format!(
                "hint {} was not applied: no relation in its FROM clause has that name",
                hint.text
            ));
        }
    }

    /// The leftmost hint is applied last, and so decides the final partitioning.
    pub(super) fn apply_partition_hints(
        &mut self,
        mut plan: LogicalPlan,
        outputs: &[Named],
        hints: Vec<Hint>,
    ) -> Result<LogicalPlan> {
        let mut partitionings: Vec<Partitioning> =
            hints.iter().map(|hint| self.partitioning(hint, outputs)).try_collect()?;
        if let Some(shuffle) =
            partitionings.iter().position(|found| matches!(found, Partitioning::Repartition { .. }))
        {
            for overridden in &hints[shuffle + 1..] {
                let (overridden, winner) = (describe(overridden), describe(&hints[shuffle]));
                self.context
                    .notice(format!("hint {overridden} was not applied: {winner} overrides it"));
            }
            partitionings.truncate(shuffle + 1);
        }
        for partitioning in partitionings.into_iter().rev() {
            plan = Marker::Partition(partitioning).over(plan)?;
        }
        Ok(plan)
    }

    fn partitioning(&mut self, hint: &Hint, outputs: &[Named]) -> Result<Partitioning> {
        let count = count_in(hint)?;
        let columns = &hint.arguments[usize::from(count.is_some())..];
        if hint.name == "COALESCE" {
            let count = count.filter(|_| columns.is_empty());
            return count.map(Partitioning::Coalesce).ok_or_else(|| {
                error!(
                    SYNTAX_ERROR,
                    "hint {} needs a number of partitions and nothing else",
                    describe(hint)
                )
            });
        }
        let keys = columns
            .iter()
            .map(|column| self.partition_column(&name_in(column, hint)?, outputs, hint))
            .try_collect()?;
        Ok(Partitioning::Repartition {
            count: count.unwrap_or(self.context.settings().shuffle_partitions),
            keys,
        })
    }

    /// An output column, by its own name or by that of the input column that it shows.
    fn partition_column(
        &mut self,
        parts: &[String],
        outputs: &[Named],
        hint: &Hint,
    ) -> Result<Expr> {
        let (name, qualifier) =
            parts.split_last().ok_or_else(|| Error::internal("an empty name"))?;
        let scope = &self.block().scope;
        let input = find_column(
            scope.range(qualifier)?.map_or(&scope.columns, |range| &range.columns),
            name,
        )
        .ok()
        .flatten();
        let by_name = outputs.iter().find(|output| qualifier.is_empty() && output.name == *name);
        match by_name.or_else(|| outputs.iter().find(|output| input.is_some_and(|input| input.value == output.value))) {
            Some(output) => self.partition_key(output.value.clone()),
            None => Err(error!(UNDEFINED_COLUMN, "column \"{}\" in hint {} does not exist", parts.join("."), describe(hint))
                .with_hint("A partition hint applies to the rows that its SELECT returns, so the column must be in the select list.")),
        }
    }
}
