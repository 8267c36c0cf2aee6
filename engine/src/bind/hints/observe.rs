//! OBSERVE: aggregates of the rows that a SELECT returns.

use datafusion::logical_expr::{Expr, LogicalPlan};
use firesteel_catalog::{Error, Result, SqlState, Type, bail};
use sqlparser::ast::{Expr as Ast, Value};

use super::{OUTPUTS_ONLY, name_in};
use crate::bind::block::{Block, Clause};
use crate::bind::scope::Scope;
use crate::bind::{Binder, Named};
use crate::parse::hint::Hint;
use crate::parse::identifier;
use crate::plan::Marker;
use crate::plan::hint::Observation;
use crate::plan::inspect::{contains, outer_columns};
use crate::postgres::coercion::Coercion;

impl Binder<'_> {
    pub(in crate::bind) fn observe(
        &mut self,
        mut plan: LogicalPlan,
        outputs: &[Named],
        hints: &[Hint],
    ) -> Result<LogicalPlan> {
        for hint in hints {
            let scope = self.observed_scope(outputs);
            let block = Block { scope, clause: Clause::Select, ..Block::default() };
            let own = std::mem::replace(self.block(), block);
            let observation = self.observation(hint);
            *self.block() = own;
            let observation = observation.map_err(|error| match error.state() {
                SqlState::UNDEFINED_COLUMN => error.without_place().with_hint(OUTPUTS_ONLY),
                _ => error.without_place(),
            })?;
            let text = observation.text.clone();
            let observed = Marker::Observe(observation).over(plan.clone())?;
            match outer_columns(&observed).is_empty() {
                true => plan = observed,
                false => self.refuse_hint(text, "its SELECT refers to an enclosing query"),
            }
        }
        Ok(plan)
    }

    /// The outputs, which also keep the qualified names of the columns that they show.
    fn observed_scope(&mut self, outputs: &[Named]) -> Scope {
        let mut ranges = self.block().scope.ranges.clone();
        for range in &mut ranges {
            range.columns.retain(|own| outputs.iter().any(|output| output.value == own.value));
            range.presence = None;
        }
        Scope { ranges, ..Scope::anonymous(outputs.to_vec()) }
    }

    fn observation(&mut self, hint: &Hint) -> Result<Observation> {
        let Some((name, items @ [_, ..])) = hint.arguments.split_first() else {
            bail!(SYNTAX_ERROR, "hint {hint} needs a name and at least one aggregate")
        };
        let name = match name {
            Ast::Value(own) if let Value::SingleQuotedString(text) = &own.value => text.clone(),
            _ => name_in(name, hint)?.join("."),
        };
        let mut values = Vec::new();
        for item in items {
            let (label, expr) = match item {
                Ast::Named { expr, name } => (identifier(name), expr.as_ref()),
                _ => (item.to_string(), item),
            };
            let value = self.expr(expr)?;
            values.push((label, self.convert(value, Type::TEXT, Coercion::Explicit)?.expr));
        }
        let Block { mut aggregates, steps, .. } = std::mem::take(self.block());
        for step in steps.iter().rev() {
            let calls = aggregates.iter_mut().map(|own| &mut own.0);
            for expr in calls.chain(values.iter_mut().map(|own| &mut own.1)) {
                *expr = step.clone().inlined_in(std::mem::take(expr)).map_err(|_| {
                    Error::unsupported("a subquery, window or set-returning function in OBSERVE")
                })?;
            }
        }
        let is_of_a_row = |part: &Expr| match part {
            Expr::Column(column) => aggregates.iter().all(|own| own.1 != *column),
            _ => matches!(part, Expr::OuterReferenceColumn(..)),
        };
        if let Some((label, _)) = values.iter().find(|own| contains(&own.1, is_of_a_row)) {
            bail!(GROUPING_ERROR, "{label} in hint OBSERVE has a column outside any aggregate");
        }
        let calls = aggregates.into_iter().map(|(call, column)| call.alias(column.name)).collect();
        Ok(Observation { text: format!("OBSERVE({name})"), name, calls, values })
    }
}
