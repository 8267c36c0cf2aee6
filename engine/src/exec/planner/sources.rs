//! Follows a column down to the scans that it comes from: for their statistics, and to send them a
//! join's filter.

use std::cell::RefCell;
use std::collections::HashMap;

use arrow::datatypes::FieldRef;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};

use super::{Planned, Planner};

use crate::encoding::{Spread, integers};
use crate::exec::file_scan::FileScanExec;
use crate::exec::fused::FusedScanExec;
use crate::exec::key_filter::{KeyFilter, KeyFilters};
use crate::exec::operator::Operator;
use crate::plan::inspect::shared;

/// What is known of a scan that has been planned.
pub struct Source {
    rows: f64,
    filters: KeyFilters,
    /// Present if it has statistics.
    scan: Option<FusedScanExec>,
    spreads: RefCell<HashMap<usize, Spread>>,
}

impl Source {
    fn spread(&self, column: usize) -> Spread {
        let measure = || {
            self.scan
                .as_ref()
                .map_or(Spread::default(), |own| own.source.spread(own.scanned[column]))
        };
        *self.spreads.borrow_mut().entry(column).or_insert_with(measure)
    }
}

/// The values that a column has in its table, before any filter.
#[derive(Clone, Copy, Debug)]
pub struct Domain {
    pub distinct: Option<f64>,
    pub span: Option<f64>,
    pub table_rows: f64,
}

impl Domain {
    pub fn unknown(table_rows: f64) -> Self {
        Self { distinct: None, span: None, table_rows }
    }
}

/// The column that has the same integers as `expr`.
pub fn plain_column(expr: &Expr, input: &LogicalPlan) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => plain_column(&alias.expr, input),
        Expr::Cast(cast) if cast.field.data_type().is_signed_integer() => {
            plain_column(&cast.expr, input)
                .filter(|&at| input.schema().field(at).data_type().is_signed_integer())
        }
        _ => input.schema().maybe_index_of_column(expr.try_as_col()?),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Statistics,
    /// Wants only scans from which all rows with some value can be left out, with no effect but
    /// that the plan's rows with that value go too.
    Filter,
    /// The same, under something that must see all the rows with one value or none of them.
    FilterOfGroups,
}

/// Finds the scans' columns whose values are those of a column of `plan`.
#[recursive::recursive]
fn trace<'p>(
    plan: &'p LogicalPlan,
    column: usize,
    purpose: Purpose,
    found: &mut Vec<(&'p LogicalPlan, usize)>,
) {
    let for_filter = purpose != Purpose::Statistics;
    let makes_groups = matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
    let below = if for_filter && makes_groups { Purpose::FilterOfGroups } else { purpose };
    let mut through = |input: &'p LogicalPlan, column: Option<usize>| {
        column.into_iter().for_each(|column| trace(input, column, below, found));
    };
    match plan {
        LogicalPlan::TableScan(_) => found.push((plan, column)),
        // Other readers of a shared subplan may want the rows that this one does not.
        _ if !for_filter && shared(plan).is_some() => found.push((plan, column)),
        LogicalPlan::Projection(own) => {
            through(&own.input, plain_column(&own.expr[column], &own.input))
        }
        LogicalPlan::Aggregate(own) => through(
            &own.input,
            own.group_expr.get(column).and_then(|key| plain_column(key, &own.input)),
        ),
        LogicalPlan::Filter(own) => through(&own.input, Some(column)),
        LogicalPlan::Sort(own) if own.fetch.is_none() || !for_filter => {
            through(&own.input, Some(column))
        }
        LogicalPlan::Limit(own) if !for_filter => through(&own.input, Some(column)),
        LogicalPlan::Union(union) if purpose != Purpose::FilterOfGroups => {
            union.inputs.iter().for_each(|input| through(input, Some(column)))
        }
        LogicalPlan::Window(own) if column < own.input.schema().fields().len() => {
            let is_partition_key = |call: &Expr| match call.clone().unalias() {
                Expr::WindowFunction(call) => call
                    .params
                    .partition_by
                    .iter()
                    .any(|key| plain_column(key, &own.input) == Some(column)),
                _ => false,
            };
            through(
                &own.input,
                (!for_filter || own.window_expr.iter().all(is_partition_key)).then_some(column),
            );
        }
        LogicalPlan::Join(join) => {
            let width = join.left.schema().fields().len();
            let (is_left, own) =
                (column < width, if column < width { column } else { column - width });
            let (side, other) =
                if is_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
            // Leaving rows out of the side that may be missing would bring out others, with NULLs.
            let is_kept = match join.join_type {
                JoinType::Inner => true,
                JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => is_left,
                JoinType::Right => !is_left,
                _ => false,
            };
            through(side, (is_kept || !for_filter).then_some(own));
            let needs_match = matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi);
            for (left, right) in join.on.iter().filter(|_| for_filter && needs_match) {
                let (key, other_key) = if is_left { (left, right) } else { (right, left) };
                through(
                    other,
                    plain_column(other_key, other).filter(|_| plain_column(key, side) == Some(own)),
                );
            }
        }
        _ => {}
    }
}

impl Planner<'_> {
    /// `reader` gives the rows of a shared subplan, whose columns have these `spreads`.
    pub(super) fn note_reader(&mut self, reader: &LogicalPlan, rows: f64, spreads: Vec<Spread>) {
        let spreads = RefCell::new(spreads.into_iter().enumerate().collect());
        let source = Source { rows, filters: KeyFilters::default(), scan: None, spreads };
        self.scans.insert(std::ptr::from_ref(reader).addr(), source);
    }

    /// Of each column of `plan`, which must have been planned.
    pub(super) fn spreads(&self, plan: &LogicalPlan) -> Vec<Spread> {
        let spread = |(column, field): (Column, &FieldRef)| {
            let is_key = self.has_joins && integers::always_fits(field.data_type());
            let domain = is_key.then(|| self.domain(plan, &Expr::Column(column))).flatten();
            domain.map_or(Spread::default(), |own| Spread {
                distinct: own.distinct,
                span: own.span,
                null_share: 0.0,
            })
        };
        plan.schema().columns().into_iter().zip(plan.schema().fields()).map(spread).collect()
    }

    pub(super) fn note_scan(&mut self, scan: &LogicalPlan, planned: &Planned) {
        let cached = FusedScanExec::of(&planned.plan);
        let filters = cached
            .map(|own| &own.key_filters)
            .or(FileScanExec::of(&planned.plan).map(|own| &own.key_filters));

        let source = Source {
            rows: planned.rows,
            filters: filters.cloned().unwrap_or_default(),
            scan: cached.filter(|own| self.may_sample(&own.source)).cloned(),
            spreads: RefCell::default(),
        };
        self.scans.insert(std::ptr::from_ref(scan).addr(), source);
    }

    /// Of all the scans that have been planned.
    pub(super) fn scanned_rows(&self) -> f64 {
        self.scans.values().map(|own| own.rows).sum()
    }

    fn sources(&self, plan: &LogicalPlan, expr: &Expr, purpose: Purpose) -> Vec<(&Source, usize)> {
        let mut found = Vec::new();
        plain_column(expr, plan)
            .into_iter()
            .for_each(|column| trace(plan, column, purpose, &mut found));
        let known = |(scan, column)| {
            Some((self.scans.get(&std::ptr::from_ref::<LogicalPlan>(scan).addr())?, column))
        };
        found.into_iter().filter_map(known).collect()
    }

    /// `plan` must have been planned.
    pub(super) fn domain(&self, plan: &LogicalPlan, expr: &Expr) -> Option<Domain> {
        let each = self.sources(plan, expr, Purpose::Statistics).into_iter();
        let widest = each.max_by(|one, other| one.0.rows.total_cmp(&other.0.rows));
        widest.map(|(source, column)| {
            let Spread { distinct, span, .. } = source.spread(column);
            Domain {
                distinct: distinct.map(|own| own.clamp(1.0, source.rows.max(1.0))),
                span,
                table_rows: source.rows,
            }
        })
    }

    /// Has the scans under `plan` leave out the rows that `filter` will reject as values of `key`.
    /// Gives whether there is any such scan.
    pub(super) fn subscribe(&self, plan: &LogicalPlan, key: &Expr, filter: &KeyFilter) -> bool {
        let sources = self.sources(plan, key, Purpose::Filter);
        sources.iter().for_each(|(source, column)| {
            source.filters.add(*column, source.spread(*column), filter.clone())
        });
        !sources.is_empty()
    }
}
