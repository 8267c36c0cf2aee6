//! Hints to plan nodes. A hint that cannot be used says why in a notice.

mod observe;
mod partition;

use datafusion::logical_expr::LogicalPlan;
use firesteel_catalog::{Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, Value};

use super::Binder;
use super::scope::Scope;
use crate::parse::hint::Hint;
use crate::parse::identifier;
use crate::plan::Marker;
use crate::plan::hint::{self, HintOutcome, JoinMethod};
use crate::postgres::names::split_identifiers;

const OUTPUTS_ONLY: &str = "This hint applies to the rows that its SELECT returns, so the column must be in the select list.";

/// One relation that a join hint names.
pub struct JoinHint {
    hint: hint::JoinHint,
    relation: Vec<String>,
    is_matched: bool,
}

/// The hints that apply to the rows that a SELECT returns.
#[derive(Default)]
pub struct OutputHints {
    pub partitions: Vec<Hint>,
    pub observations: Vec<Hint>,
}

fn join_method(name: &str) -> Option<JoinMethod> {
    Some(match name {
        "BROADCAST" | "BROADCASTJOIN" | "MAPJOIN" => JoinMethod::Broadcast,
        "MERGE" | "SHUFFLE_MERGE" | "MERGEJOIN" => JoinMethod::Merge,
        "SHUFFLE_HASH" => JoinMethod::ShuffleHash,
        "SHUFFLE_REPLICATE_NL" => JoinMethod::NestedLoop,
        _ => return None,
    })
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
    parts
        .filter(|parts| !parts.is_empty())
        .ok_or_else(|| error!(SYNTAX_ERROR, "hint {hint} has {argument} where it needs a name"))
}

impl Binder<'_> {
    fn refuse_hint(&mut self, hint: impl ToString, reason: &str) {
        self.unused_hints.push(HintOutcome::refused(&hint.to_string(), reason, self.context));
    }

    /// Keeps the join hints in the block, and gives back the others.
    pub(super) fn take_hints(&mut self, hints: Vec<Hint>) -> Result<OutputHints> {
        let mut others = OutputHints::default();
        for hint in hints {
            match hint.name.as_str() {
                "REPARTITION" | "REPARTITION_BY_RANGE" | "REBALANCE" | "COALESCE" => {
                    others.partitions.push(hint)
                }
                "OBSERVE" => others.observations.push(hint),
                name if let Some(method) = join_method(name) => {
                    self.take_join_hint(&hint, method)?
                }
                _ => self.refuse_hint(hint, "it is unknown"),
            }
        }
        Ok(others)
    }

    fn take_join_hint(&mut self, hint: &Hint, method: JoinMethod) -> Result<()> {
        if hint.arguments.is_empty() {
            bail!(SYNTAX_ERROR, "hint {} needs the name of a relation", hint.name);
        }
        for argument in &hint.arguments {
            self.block().join_hints.push(JoinHint {
                hint: hint::JoinHint { text: format!("{}({argument})", hint.name), method },
                relation: name_in(argument, hint)?,
                is_matched: false,
            });
        }
        Ok(())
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
        let mut matched = Vec::new();
        for own in
            self.block().join_hints.iter_mut().filter(|own| full_name.ends_with(&own.relation))
        {
            own.is_matched = true;
            matched.push(own.hint.clone());
        }
        let Some(first) = matched.first() else { return Ok(plan) };
        for other in matched.iter().filter(|other| *other != first) {
            self.refuse_hint(&other.text, &format!("{} overrides it", first.text));
        }
        Marker::Join(first.clone()).over(plan)
    }

    pub(super) fn report_unmatched_hints(&mut self) {
        let hints = std::mem::take(&mut self.block().join_hints);
        for own in hints.iter().filter(|own| !own.is_matched) {
            self.refuse_hint(&own.hint.text, "no relation in its FROM clause has that name");
        }
    }
}
