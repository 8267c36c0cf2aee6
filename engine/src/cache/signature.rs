//! What a plan computes, in a form that its aliases and the nesting of its filters and projections
//! do not change.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, col};
use itertools::Itertools;

use crate::plan::inspect::{each_expression, walk, walk_with_shared};
use crate::plan::{Marker, MarkerNode, Table, TableData};
use crate::storage::fingerprint;

/// A value in each row. Two with one fingerprint are equal.
pub struct Term {
    pub fingerprint: u64,
    /// The expression and the terms of its operands, unless it is a column of the base.
    pub formula: Option<(Expr, Vec<Rc<Term>>)>,
}

/// The rows of `base` for which all `conditions` hold, with a term for each column of the plan.
#[derive(Clone)]
pub struct Signature {
    pub base: u64,
    pub conditions: Vec<Rc<Term>>,
    pub columns: Vec<Rc<Term>>,
}

fn atom(of: impl std::hash::Hash) -> Rc<Term> {
    Rc::new(Term { fingerprint: fingerprint(of), formula: None })
}

fn compose(expr: &Expr, operands: Vec<Rc<Term>>) -> Option<Rc<Term>> {
    let blank = expr.clone().map_children(|_| Ok(Transformed::yes(col("_")))).ok()?.data;
    let fingerprint = match (&blank, &fingerprints(&operands)[..]) {
        (Expr::Literal(value, _), _) => of_constant(value),
        // `b > a` is `a < b`.
        (Expr::BinaryExpr(own), &[left, right]) => match own.op.swap().filter(|_| left > right) {
            Some(mirrored) => fingerprint((mirrored, right, left)),
            None => fingerprint((own.op, left, right)),
        },
        (_, operands) => fingerprint((&blank, operands)),
    };
    Some(Rc::new(Term { fingerprint, formula: Some((blank, operands)) }))
}

/// A value's own hash leaves out its type, and does not tell a NULL list from an empty one.
fn of_constant(value: &ScalarValue) -> u64 {
    let elements = match value {
        ScalarValue::List(list) => ScalarValue::convert_array_to_scalar_vec(list.as_ref()).ok(),
        _ => None,
    };
    fingerprint((value.data_type(), value, elements))
}

/// A fingerprint of the constants in `plan`. The binder has made constants of calls such as
/// `current_user`, so two statements may find different ones in the same view.
pub fn constants_in(plan: &LogicalPlan) -> u64 {
    let mut found = Vec::new();
    walk_with_shared(plan, &mut |node| {
        if let Some(Table { data: TableData::Series(series), .. }) = Table::scanned_by(node) {
            found.push(fingerprint(series));
        }
        each_expression(node, |expr| {
            walk(expr, &mut |part| {
                if let Expr::Literal(value, _) = part {
                    found.push(of_constant(value));
                }
            });
        });
    });
    fingerprint(found)
}

/// The terms that a node's expressions can name.
struct Inputs(HashMap<Column, Rc<Term>>);

impl Inputs {
    fn new(node: &LogicalPlan, inputs: &[Signature]) -> Self {
        let sides = node.inputs().into_iter().zip(inputs);
        Self(
            sides
                .flat_map(|(plan, own)| {
                    plan.schema().columns().into_iter().zip(own.columns.clone())
                })
                .collect(),
        )
    }

    #[recursive::recursive]
    fn term(&self, expr: &Expr) -> Option<Rc<Term>> {
        match expr {
            Expr::Column(column) => return self.0.get(column).cloned(),
            Expr::Alias(alias) => return self.term(&alias.expr),
            Expr::Placeholder(_) | Expr::OuterReferenceColumn(..) => return None,
            _ if expr.is_volatile_node() => return None,
            _ => {}
        }
        let mut operands = Vec::new();
        let visit = |operand: &Expr| {
            operands.push(self.term(operand));
            Ok(TreeNodeRecursion::Continue)
        };
        expr.apply_children(visit).ok()?;
        compose(expr, operands.into_iter().collect::<Option<_>>()?)
    }

    fn terms<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Option<Vec<Rc<Term>>> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }
}

fn fingerprints(terms: &[Rc<Term>]) -> Vec<u64> {
    terms.iter().map(|term| term.fingerprint).collect()
}

fn as_set(terms: &[Rc<Term>]) -> Vec<u64> {
    fingerprints(terms).into_iter().sorted().dedup().collect()
}

/// The same term, of one side of a join, so that the two sides of a self-join differ.
fn on_side(term: &Rc<Term>, side: usize, done: &mut HashMap<u64, Rc<Term>>) -> Option<Rc<Term>> {
    if let Some(known) = done.get(&term.fingerprint) {
        return Some(known.clone());
    }
    let moved = match &term.formula {
        None => atom((side, term.fingerprint)),
        Some((expr, operands)) => compose(
            expr,
            operands.iter().map(|own| on_side(own, side, done)).collect::<Option<_>>()?,
        )?,
    };
    done.insert(term.fingerprint, moved.clone());
    Some(moved)
}

impl Signature {
    /// Nothing, if two runs of `plan` may give different rows.
    #[recursive::recursive]
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        Self::of_node(plan, inputs_of(plan).into_iter().map(Self::of).collect::<Option<_>>()?)
    }

    /// Of its rows and its columns.
    pub fn fingerprint(&self) -> u64 {
        fingerprint((self.rows(), fingerprints(&self.columns)))
    }

    fn rows(&self) -> (u64, Vec<u64>) {
        (self.base, as_set(&self.conditions))
    }

    fn opaque(base: u64, columns: impl Iterator<Item = u64>) -> Self {
        Self {
            base,
            conditions: Vec::new(),
            columns: columns.map(|own| atom((base, own))).collect(),
        }
    }

    /// `inputs` has the signature of each of [`inputs_of`] the node.
    pub fn of_node(node: &LogicalPlan, mut inputs: Vec<Self>) -> Option<Self> {
        let width = node.schema().fields().len() as u64;
        match node {
            LogicalPlan::TableScan(_) => match &Table::scanned_by(node)?.data {
                TableData::Files(table) => Some(Self::opaque(table.identity(), 0..width)),
                TableData::Deferred(table) => Some(Self::opaque(table.identity()?, 0..width)),
                TableData::Cached(read) if !read.has_clock => Self::of(&read.lineage),
                TableData::Series(series) => Some(Self::opaque(fingerprint(series), 0..width)),
                TableData::Batches(_) | TableData::Cached(_) | TableData::Working => None,
            },
            LogicalPlan::Projection(projection) => Some(Self {
                columns: Inputs::new(node, &inputs).terms(&projection.expr)?,
                ..inputs.pop()?
            }),
            LogicalPlan::Filter(filter) => {
                let more =
                    Inputs::new(node, &inputs).terms(split_conjunction(&filter.predicate))?;
                inputs.pop().map(|own| Self { conditions: [own.conditions, more].concat(), ..own })
            }
            LogicalPlan::Join(join) if join.on.is_empty() => {
                Self::of_join(node, join.join_type, join.filter.as_ref(), inputs)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let named = Inputs::new(node, &inputs);
                let (keys, calls) =
                    (named.terms(&aggregate.group_expr)?, named.terms(&aggregate.aggr_expr)?);
                let base = fingerprint(("aggregate", inputs.pop()?.rows(), as_set(&keys)));
                let columns = fingerprints(&[keys, calls].concat());
                (columns.len() as u64 == width).then(|| Self::opaque(base, columns.into_iter()))
            }
            LogicalPlan::Limit(limit) if !is_ordered(&limit.input) => None,
            LogicalPlan::RecursiveQuery(_) | LogicalPlan::Join(_) => None,
            _ => match MarkerNode::of(node).map(|own| &own.marker) {
                Some(Marker::Shared(_)) => inputs.pop(),
                Some(Marker::PartitionId(_) | Marker::Barrier) => None,
                _ => Self::of_other(node, inputs),
            },
        }
    }

    fn of_join(
        node: &LogicalPlan,
        kind: JoinType,
        condition: Option<&Expr>,
        inputs: Vec<Self>,
    ) -> Option<Self> {
        let moved = |(side, own): (usize, &Self)| {
            let mut done = HashMap::new();
            let mut all = |terms: &[Rc<Term>]| {
                terms.iter().map(|term| on_side(term, side, &mut done)).collect::<Option<_>>()
            };
            Some(Self {
                base: own.base,
                conditions: all(&own.conditions)?,
                columns: all(&own.columns)?,
            })
        };
        let sides: Vec<Self> = inputs.iter().enumerate().map(moved).collect::<Option<_>>()?;
        let on =
            Inputs::new(node, &sides).terms(condition.into_iter().flat_map(split_conjunction))?;
        let [left, right] = <[Self; 2]>::try_from(sides).ok()?;
        let columns = [&left.columns[..], &right.columns].concat();
        if kind == JoinType::Inner {
            let base = fingerprint(("product", left.base, right.base));
            return Some(Self {
                base,
                conditions: [left.conditions, right.conditions, on].concat(),
                columns,
            });
        }
        // A column of the side that may be missing is not a formula of the other columns.
        let is_left_only = matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti);
        let shown = if is_left_only { &left.columns } else { &columns };
        let base = fingerprint((kind, left.rows(), right.rows(), as_set(&on)));
        // Nor is a constant of one side the same constant of the other.
        let sided = |(at, term): (usize, &Rc<Term>)| {
            fingerprint((at < left.columns.len(), term.fingerprint))
        };
        (shown.len() == node.schema().fields().len())
            .then(|| Self::opaque(base, shown.iter().enumerate().map(sided)))
    }

    /// A node that equals another only if their inputs have the same columns in the same order.
    fn of_other(node: &LogicalPlan, inputs: Vec<Self>) -> Option<Self> {
        let details = match node {
            LogicalPlan::Sort(sort) => fingerprint(
                sort.expr.iter().map(|key| (key.asc, key.nulls_first, sort.fetch)).collect_vec(),
            ),
            LogicalPlan::Limit(limit) => fingerprint((&limit.skip, &limit.fetch)),
            LogicalPlan::EmptyRelation(empty) => fingerprint(empty.produce_one_row),
            LogicalPlan::Unnest(unnest) => {
                let lists = unnest.list_type_columns.iter().map(|own| own.0).collect_vec();
                fingerprint((lists, &unnest.options))
            }
            LogicalPlan::Union(_) | LogicalPlan::Window(_) | LogicalPlan::Values(_) => 0,
            // A hint inside a query is kept by not serving what is above it.
            _ => return None,
        };
        let exprs = Inputs::new(node, &inputs).terms(&node.expressions())?;
        let inputs =
            inputs.iter().map(|own| (own.rows(), fingerprints(&own.columns))).collect_vec();
        let types = node.schema().fields().iter().map(|field| field.data_type()).collect_vec();
        let kind = std::mem::discriminant(node);
        let base = fingerprint((kind, details, types, fingerprints(&exprs), inputs));
        Some(Self::opaque(base, 0..node.schema().fields().len() as u64))
    }
}

/// With the input of a shared subplan, which the optimizer is not shown.
pub fn inputs_of(node: &LogicalPlan) -> Vec<&LogicalPlan> {
    MarkerNode::of(node).map_or_else(|| node.inputs(), |marker| vec![&marker.input])
}

/// Whether the rows of `plan` come in an order that was asked for.
#[recursive::recursive]
pub fn is_ordered(plan: &LogicalPlan) -> bool {
    match (plan, Table::scanned_by(plan).map(|table| &table.data)) {
        (LogicalPlan::Sort(_), _) => true,
        (_, Some(TableData::Cached(read))) => is_ordered(&read.lineage),
        _ => matches!(inputs_of(plan)[..], [input] if keeps_order(plan) && is_ordered(input)),
    }
}

fn keeps_order(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_))
        || matches!(MarkerNode::of(node), Some(MarkerNode { marker: Marker::Shared(_), .. }))
}
