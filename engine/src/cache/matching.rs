//! Serves from an entry each largest part of a plan that has the entry's rows, or some of them, and
//! needs only what can be computed from its columns.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort, lit};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::CacheRead;
use super::signature::{Signature, Term, inputs_of, is_ordered};
use crate::error::{FromDataFusion, IntoDataFusion};
use crate::plan::inspect::{each_expression, walk_with_shared};
use crate::plan::{Marker, MarkerNode, Table, TableData, build};
use crate::storage::Scannable;

/// Calls `visit` on each table that `plan` scans, itself or through an entry.
pub fn each_table(plan: &LogicalPlan, visit: &mut dyn FnMut(&dyn Scannable)) {
    walk_with_shared(plan, &mut |node| match Table::scanned_by(node).map(|table| &table.data) {
        Some(TableData::Files(table)) => visit(table.as_ref()),
        Some(TableData::Cached(read)) => each_table(&read.lineage, visit),
        _ => {}
    });
}

/// An entry that a plan may be served from.
pub struct Candidate {
    name: String,
    read: Arc<CacheRead>,
    signature: Signature,
}

impl Candidate {
    pub fn new(name: &str, read: Arc<CacheRead>) -> Option<Self> {
        let signature = signature_of(&read).filter(|_| !read.is_failing())?;
        Some(Self { name: name.to_owned(), read, signature })
    }

    /// Whether it has done some of the work that `wanted` would do on an entry that `has` less.
    fn improves_on(&self, has: &Signature, wanted: &Signature) -> bool {
        let is_in = |all: &[Rc<Term>], term: &Term| {
            all.iter().any(|own| own.fingerprint == term.fingerprint)
        };
        let is_computed = |term: &Rc<Term>| {
            term.formula.is_some() && is_in(&wanted.columns, term) && !is_in(&has.columns, term)
        };
        self.signature.conditions.len() > has.conditions.len()
            || self.signature.columns.iter().any(is_computed)
    }
}

pub(super) fn signature_of(read: &CacheRead) -> Option<Signature> {
    Signature::of(&unordered(read.lineage.clone()).ok()?).filter(|_| !read.has_clock)
}

/// The bases of all parts of `plan`. An entry with another is not worth binding.
pub fn bases_in(plan: &LogicalPlan) -> HashSet<u64> {
    let mut matcher = Matcher::default();
    matcher.sign(plan);
    matcher.signatures.into_values().flatten().map(|own| own.base).collect()
}

/// The same rows, without the outermost steps that only arrange them. Those stay if they undo an
/// order, which a plan that equals the rest would expect.
fn unordered(plan: LogicalPlan) -> Result<LogicalPlan> {
    match (&plan, MarkerNode::of(&plan)) {
        (LogicalPlan::Projection(own), _) => {
            build::project(unordered(own.input.as_ref().clone())?, own.expr.clone())
        }
        (LogicalPlan::Sort(Sort { input, fetch: None, .. }), _)
        | (_, Some(MarkerNode { marker: Marker::Partition(_), input, .. })) => {
            let rest = unordered(input.as_ref().clone())?;
            Ok(if is_ordered(&rest) { plan } else { rest })
        }
        _ => Ok(plan),
    }
}

pub fn serve(plan: LogicalPlan, candidates: &[Candidate]) -> Result<LogicalPlan> {
    let mut matcher = Matcher { candidates, ..Matcher::default() };
    matcher.sign(&plan);
    let all = plan.schema().columns().into_iter().collect();
    matcher.rewrite(&plan, &all)
}

#[derive(Default)]
struct Matcher<'a> {
    candidates: &'a [Candidate],
    signatures: HashMap<*const LogicalPlan, Option<Signature>>,
    /// Shared subplans that are rewritten already, by their numbers.
    shared: HashMap<usize, LogicalPlan>,
    serial: usize,
}

impl Matcher<'_> {
    #[recursive::recursive]
    fn sign(&mut self, node: &LogicalPlan) -> Option<Signature> {
        if let Some(known) = self.signatures.get(&std::ptr::from_ref(node)) {
            return known.clone();
        }
        let inputs = inputs_of(node).into_iter().map(|input| self.sign(input)).collect_vec();
        let own = inputs
            .into_iter()
            .collect::<Option<_>>()
            .and_then(|inputs| Signature::of_node(node, inputs));
        self.signatures.insert(node, own.clone());
        own
    }

    #[recursive::recursive]
    fn rewrite(&mut self, node: &LogicalPlan, needed: &HashSet<Column>) -> Result<LogicalPlan> {
        let everything = |plan: &LogicalPlan| plan.schema().columns().into_iter().collect();
        if let Some(MarkerNode { marker: marker @ Marker::Shared(number), input, .. }) =
            MarkerNode::of(node)
        {
            if !self.shared.contains_key(number) {
                let rewritten = marker.clone().over(self.rewrite(input, &everything(input))?)?;
                self.shared.insert(*number, rewritten);
            }
            return Ok(self.shared[number].clone());
        }
        if let Some(served) = self.served(node, needed)? {
            return Ok(served);
        }
        let (needed, mut originals) = (needed_below(node, needed), node.inputs().into_iter());
        let is_by_position = matches!(node, LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_));
        let rewrite = |input: LogicalPlan| {
            let Some(original) = originals.next() else { return Ok(Transformed::no(input)) };
            let needed = if is_by_position { &everything(original) } else { &needed };
            self.rewrite(original, needed).map(Transformed::yes).into_datafusion()
        };
        Ok(node.clone().map_children(rewrite).sql()?.data)
    }

    fn served(
        &mut self,
        node: &LogicalPlan,
        needed: &HashSet<Column>,
    ) -> Result<Option<LogicalPlan>> {
        let Some(wanted) = self.sign(node) else { return Ok(None) };
        let named = named_entry(node).and_then(|scan| self.sign(scan));
        let has = |condition: &Rc<Term>| {
            wanted.conditions.iter().any(|own| own.fingerprint == condition.fingerprint)
        };
        let fitting = self.candidates.iter().filter(|own| {
            own.signature.base == wanted.base
                && own.signature.conditions.iter().all(has)
                && named.as_ref().is_none_or(|named| own.improves_on(named, &wanted))
        });
        // The entry with the most conditions has the fewest rows.
        for candidate in
            fitting.sorted_by_key(|own| std::cmp::Reverse(own.signature.conditions.len()))
        {
            self.serial += 1;
            let schema = firesteel_catalog::Column::arrow_schema(&candidate.read.columns);
            let table = Table {
                name: candidate.name.clone(),
                schema,
                data: TableData::Cached(candidate.read.clone()),
            };
            let scan = table.scan(&format!("{}#served{}", candidate.name, self.serial))?;
            let known = candidate
                .signature
                .columns
                .iter()
                .map(|own| own.fingerprint)
                .zip(build::columns(&scan))
                .collect();
            let is_met = |term: &&Rc<Term>| {
                candidate.signature.conditions.iter().any(|own| own.fingerprint == term.fingerprint)
            };
            let conditions = wanted
                .conditions
                .iter()
                .filter(|term| !is_met(term))
                .map(|term| express(term, &known));
            let output = |((qualifier, field), term): (
                (Option<&_>, &arrow::datatypes::FieldRef),
                &Rc<Term>,
            )| {
                let column = Column::from((qualifier, field));
                let unused = || {
                    ScalarValue::try_new_null(field.data_type())
                        .ok()
                        .filter(|_| !needed.contains(&column))
                };
                let value = express(term, &known).or_else(|| unused().map(lit))?;
                Some(value.alias_qualified(column.relation, column.name))
            };
            let outputs = node.schema().iter().zip(&wanted.columns).map(output);
            if let (Some(conditions), Some(outputs)) = (conditions.collect(), outputs.collect()) {
                return build::project(build::filter(scan, conditions)?, outputs).map(Some);
            }
        }
        Ok(None)
    }
}

/// The scan of an entry, reached by its name, over which `plan` only filters and computes.
fn named_entry(mut plan: &LogicalPlan) -> Option<&LogicalPlan> {
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) = plan {
        plan = plan.inputs().pop()?;
    }
    matches!(Table::scanned_by(plan)?.data, TableData::Cached(_)).then_some(plan)
}

/// The columns that `node` uses of its inputs, if `needed` are all that is used of its own.
fn needed_below(node: &LogicalPlan, needed: &HashSet<Column>) -> HashSet<Column> {
    let mut below = needed.clone();
    let mut note = |expr: &Expr| below.extend(expr.column_refs().into_iter().cloned());
    let (exprs, always) = match node {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), 0),
        LogicalPlan::Aggregate(own) => {
            ([&own.group_expr[..], &own.aggr_expr].concat(), own.group_expr.len())
        }
        _ => {
            each_expression(node, note);
            return below;
        }
    };
    let outputs = exprs.iter().zip(node.schema().columns()).enumerate();
    outputs
        .filter(|(at, (_, column))| *at < always || needed.contains(column))
        .for_each(|(_, (expr, _))| note(expr));
    below
}

/// `term` from the `known` columns, which are by their fingerprints.
#[recursive::recursive]
fn express(term: &Term, known: &HashMap<u64, Expr>) -> Option<Expr> {
    if let Some(column) = known.get(&term.fingerprint) {
        return Some(column.clone());
    }
    let (blank, operands) = term.formula.as_ref()?;
    let mut operands =
        operands.iter().map(|own| express(own, known)).collect::<Option<Vec<_>>>()?.into_iter();
    Some(
        blank
            .clone()
            .map_children(|own| Ok(Transformed::yes(operands.next().unwrap_or(own))))
            .ok()?
            .data,
    )
}
