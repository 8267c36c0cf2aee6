//! Keeps a subquery from raising an error for rows that never reach it.
//!
//! A subquery is joined to every row before the expression around it is evaluated. One that can
//! fail, and stands only behind CASE, COALESCE, AND, OR or FILTER, is therefore given a guard: the
//! condition under which its value is read. Only rows that meet it enter the join's domain.

use std::collections::{HashMap, HashSet};

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

use crate::bind::block::Step;
use crate::plan::build;
use crate::plan::inspect::{calls_function, contains, may_fail};
use crate::postgres::function::internal;

/// Each guard that reads a guarded value doubles the plan, so only this many may.
const MAX_CHAINED: usize = 6;
/// Bounds the size of the guards, of which each repeats the conditions of those before it.
const MAX_EXITS: usize = 256;

/// Conditions that are tested in order. The first that is true leads away from a place.
type Exits = Vec<Expr>;

/// For each column that a step computes, the exits before each place that reads it.
struct Uses(HashMap<Column, Vec<Exits>>);

impl Uses {
    fn note_column(&mut self, column: &Column, exits: &[Expr]) {
        let exits = &exits[..exits.len().min(MAX_EXITS)];
        if let Some(known) = self.0.get_mut(column)
            && !known.iter().any(|earlier| exits.starts_with(earlier))
        {
            known.push(exits.to_vec());
        }
    }

    #[recursive::recursive]
    fn note(&mut self, expr: &Expr, exits: &mut Exits) {
        let depth = exits.len();
        match expr {
            Expr::Column(column) => self.note_column(column, exits),
            Expr::Case(case) => {
                case.expr.iter().for_each(|operand| self.note(operand, exits));
                for (when, then) in &case.when_then_expr {
                    self.note(when, exits);
                    let test = match &case.expr {
                        Some(operand) => operand.as_ref().clone().eq(when.as_ref().clone()),
                        None => when.as_ref().clone(),
                    };
                    exits.push(test.clone().is_not_true());
                    self.note(then, exits);
                    exits.pop();
                    exits.push(test);
                }
                case.else_expr.iter().for_each(|otherwise| self.note(otherwise, exits));
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                self.note_until(split_binary(expr, Operator::And), Expr::is_false, exits)
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                self.note_until(split_binary(expr, Operator::Or), Expr::is_true, exits)
            }
            Expr::ScalarFunction(call) if call.name() == internal::COALESCE.name => {
                self.note_until(call.args.iter().collect(), Expr::is_not_null, exits)
            }
            Expr::AggregateFunction(call) => {
                let keys = call.params.order_by.iter().map(|key| &key.expr);
                self.note_filtered(call.params.args.iter().chain(keys), &call.params.filter, exits)
            }
            Expr::WindowFunction(call) => {
                let keys = call.params.order_by.iter().map(|key| &key.expr);
                keys.chain(&call.params.partition_by).for_each(|key| self.note(key, exits));
                self.note_filtered(call.params.args.iter(), &call.params.filter, exits)
            }
            _ => {
                let _ = expr.apply_children(|child| {
                    self.note(child, exits);
                    Ok(TreeNodeRecursion::Continue)
                });
            }
        }
        exits.truncate(depth);
    }

    /// Notes `terms`, which are evaluated until one `decides`.
    fn note_until(&mut self, terms: Vec<&Expr>, decides: fn(Expr) -> Expr, exits: &mut Exits) {
        for term in terms {
            self.note(term, exits);
            exits.push(decides(term.clone()));
        }
    }

    fn note_filtered<'e>(
        &mut self,
        arguments: impl Iterator<Item = &'e Expr>,
        filter: &Option<Box<Expr>>,
        exits: &mut Exits,
    ) {
        if let Some(filter) = filter.as_deref() {
            self.note_until(vec![filter], Expr::is_not_true, exits);
        }
        arguments.for_each(|argument| self.note(argument, exits));
    }

    /// The exits before each place that reads a result of `step`.
    fn of(&self, step: &Step) -> Vec<Exits> {
        let outputs = step.outputs();
        let found = outputs.iter().filter_map(|column| self.0.get(column)).flatten();
        match (step, found.cloned().collect::<Vec<_>>()) {
            (Step::Compute(..) | Step::Subquery(_), places) if !places.is_empty() => places,
            _ => vec![Exits::new()],
        }
    }
}

fn reads_any(expr: &Expr, columns: &HashSet<Column>) -> bool {
    contains(expr, |part| part.try_as_col().is_some_and(|column| columns.contains(column)))
}

/// Whether any of `places` is reached, or `None` if that cannot be ruled out.
fn is_reached(places: Vec<Exits>, is_usable: impl Fn(&Expr) -> bool) -> Option<Expr> {
    let reaches = |exits: Exits| {
        // A later condition may rely on an earlier one, so none is tested without those before it.
        let branches: Vec<_> =
            exits.into_iter().take_while(&is_usable).map(|exit| (exit, lit(false))).collect();
        (!branches.is_empty()).then(|| build::case(branches, Some(lit(true))))
    };
    places.into_iter().map(reaches).collect::<Option<_>>().map(build::any)
}

/// Guards those of `steps` that can fail, and that `readers` need for only some rows.
pub fn guarded<'e>(steps: Vec<Step>, readers: impl IntoIterator<Item = &'e Expr>) -> Vec<Step> {
    let can_fail = |step: &Step| match step {
        Step::Compute(expr, _) => calls_function(expr),
        Step::Subquery(plan) => may_fail(plan),
        _ => false,
    };
    if !steps.iter().any(can_fail) {
        return steps;
    }
    let mut unusable: HashSet<Column> = steps.iter().flat_map(Step::outputs).collect();
    let mut uses = Uses(unusable.iter().map(|column| (column.clone(), Vec::new())).collect());
    readers.into_iter().for_each(|reader| uses.note(reader, &mut Exits::new()));
    for step in steps.iter().rev() {
        for mut exits in uses.of(step) {
            match step {
                Step::Compute(expr, _) | Step::Window(expr, _) | Step::Unnest(expr, _) => {
                    uses.note(expr, &mut exits)
                }
                _ => step.inputs().iter().for_each(|column| uses.note_column(column, &exits)),
            }
        }
    }
    let (mut behind_guards, mut chained) = (HashSet::new(), 0);
    let guard_step = |step: Step| {
        let is_usable = |exit: &Expr| {
            !exit.is_volatile()
                && !reads_any(exit, &unusable)
                && (chained < MAX_CHAINED || !reads_any(exit, &behind_guards))
        };
        let guard = can_fail(&step).then(|| is_reached(uses.of(&step), is_usable)).flatten();
        let step = match (step, guard) {
            (Step::Compute(expr, column), Some(guard)) => {
                Step::Compute(build::case(vec![(guard, expr)], None), column)
            }
            (Step::Subquery(plan), Some(guard)) => Step::Guarded(plan, guard),
            (step, _) => step,
        };
        let is_guarded = matches!(step, Step::Guarded(..));
        let follows_guard = step.inputs().iter().any(|column| behind_guards.contains(column));
        chained += usize::from(is_guarded && follows_guard);
        if is_guarded || follows_guard {
            behind_guards.extend(step.outputs());
        }
        for column in step.outputs() {
            unusable.remove(&column);
        }
        step
    };
    steps.into_iter().map(guard_step).collect()
}
