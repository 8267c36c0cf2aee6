//! LIMIT, OFFSET and FETCH.

use datafusion::common::ScalarValue;
use datafusion::functions_window::rank::rank_udwf;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, cast, lit};
use firesteel_catalog::{Error, Result, Type, bail};
use sqlparser::ast::{self, Expr as Ast, LimitClause};

use super::block::Clause;
use super::order::order_items;
use super::scope::Scope;
use super::{Binder, Bound, Typed};
use crate::parse::is_moved_count;
use crate::plan::build;
use crate::plan::inspect::reads_rows;
use crate::postgres::function::internal;

impl Binder<'_> {
    /// Sorts and limits a query whose `order` is set, and whose FROM gave `scope`.
    pub(super) fn sort_and_limit(
        &mut self,
        mut bound: Bound,
        scope: Scope,
        query: &ast::Query,
    ) -> Result<Bound> {
        let is_ordered = !order_items(query)?.is_empty();
        let with_ties = query.fetch.as_ref().is_some_and(|clause| clause.with_ties);
        if with_ties && !is_ordered {
            bail!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        let (counts, source) = self.in_block(scope, |this| {
            this.block().clause = Clause::Limit;
            let counts = this.row_counts(query)?;
            let readers = counts.iter().flatten().map(|count| &count.expr);
            let source = this.attach_steps_under(build::one_row(), readers)?;
            Ok((counts, source))
        })?;
        if counts.iter().flatten().any(|count| reads_rows(&count.expr)) {
            return self.limit_by_rank(bound, counts, source, with_ties);
        }
        let [skip, fetch] = counts.map(|count| {
            let value = count.map(|count| self.constant(&count, "a count of rows"));
            Ok::<_, Error>(match value.transpose()?.flatten() {
                Some(ScalarValue::Int64(count)) => count,
                _ => None,
            })
        });
        let (skip, mut fetch) = (skip?, fetch?);
        if let Some(count) = fetch.take_if(|count| with_ties && *count > 0) {
            let rank = build::ranking(Some(rank_udwf()), Vec::new(), bound.order.clone());
            let last = count.saturating_add(skip.unwrap_or(0));
            bound.plan = self.keep_ranked(bound.plan, rank, 0, Some(last))?;
        }
        let order = if is_ordered { bound.order.clone() } else { Vec::new() };
        bound.plan = build::limit(build::sort(bound.plan, order), skip, fetch);
        Ok(bound)
    }

    /// How many rows to skip, and how many to give.
    fn row_counts(&mut self, query: &ast::Query) -> Result<[Option<Typed>; 2]> {
        let (limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(Error::unsupported(other.to_string().trim())),
        };
        let skip = self.row_count(offset, "OFFSET")?;
        let fetch = match &query.fetch {
            None => self.row_count(limit, "LIMIT")?,
            Some(clause)
                if clause.quantity.as_ref().is_some_and(is_moved_count) && !clause.percent =>
            {
                self.row_count(limit, "LIMIT")?
            }
            Some(clause) if clause.percent || limit.is_some() => {
                bail!(SYNTAX_ERROR, "FETCH cannot have PERCENT, or stand beside LIMIT")
            }
            Some(clause) => {
                let count = self.row_count(clause.quantity.as_ref(), "LIMIT")?;
                count.or(Some(Typed::constant(1i64, Type::INT8)))
            }
        };
        Ok([skip, fetch])
    }

    fn row_count(&mut self, count: Option<&Ast>, clause: &str) -> Result<Option<Typed>> {
        let Some(count) = count else { return Ok(None) };
        let value = self.expr(count)?;
        let value = self.assign(value, Type::INT8, &format!("argument of {clause}"))?;
        if !self.block().mentions.is_empty() {
            bail!(INVALID_COLUMN_REFERENCE, "argument of {clause} must not contain variables");
        }
        Ok(Some(self.call(&internal::ROW_COUNT, vec![value, Typed::text(clause)], Type::INT8)))
    }

    /// Numbers the rows and filters them, for counts that are computed from the row of `source`.
    fn limit_by_rank(
        &mut self,
        mut bound: Bound,
        counts: [Option<Typed>; 2],
        source: LogicalPlan,
        with_ties: bool,
    ) -> Result<Bound> {
        let [(named_skip, skip), (named_fetch, fetch)] = counts.map(|count| {
            self.name_freshly(
                "count",
                count.map_or(lit(ScalarValue::Int64(None)), |count| count.expr),
            )
        });
        let skip = build::or_else(skip, lit(0i64));
        let [(named_number, number), (named_rank, rank)] =
            [None, with_ties.then(rank_udwf)].map(|function| {
                self.name_freshly("rank", build::ranking(function, Vec::new(), bound.order.clone()))
            });
        let [number, rank] = [number, rank].map(|position| cast(position, Type::INT8.arrow()));
        let is_within = (rank - skip.clone()).lt_eq(fetch.clone()).and(fetch.gt(lit(0i64)));
        let columns = build::columns(&bound.plan);
        let joined = build::join(
            build::project(source, vec![named_skip, named_fetch])?,
            build::window(bound.plan, vec![named_number, named_rank])?,
            JoinType::Inner,
            vec![number.gt(skip), is_within.is_not_false()],
        )?;
        bound.plan = build::sort(build::project(joined, columns)?, bound.order.clone());
        Ok(bound)
    }

    /// Keeps the rows whose `ranking` is above `skip` and at most `last`.
    pub(super) fn keep_ranked(
        &mut self,
        plan: LogicalPlan,
        ranking: Expr,
        skip: i64,
        last: Option<i64>,
    ) -> Result<LogicalPlan> {
        let columns = build::columns(&plan);
        let (named, rank) = self.name_freshly("rank", ranking);
        let lower = (skip > 0).then(|| rank.clone().gt(lit(skip as u64)));
        let bounds = lower.into_iter().chain(last.map(|last| rank.lt_eq(lit(last as u64))));
        build::project(build::filter(build::window(plan, vec![named])?, bounds.collect())?, columns)
    }
}
