//! Joins on the tuned path: one shared table, and filters sent to scans.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::operators::{Sides, compile_filter};
use super::order::{combination_count, key_count};
use super::strategy::Strategy;
use crate::encoding::integers;
use crate::error::FromDataFusion;
use crate::exec::expression::compile;
use crate::exec::fused::FusedScanExec;
use crate::exec::join::{self, SharedJoinExec};
use crate::exec::key_filter::KeyFilter;
use crate::exec::keys::can_hash;
use crate::exec::operator::Operator;
use crate::exec::planner::sources::Domain;
use crate::exec::planner::{DEFAULT_SELECTIVITY, Planned, Planner, exchange};
use crate::plan::build;

/// A planned input, and the names of its columns.
#[derive(Clone)]
pub struct Side {
    pub planned: Planned,
    pub schema: DFSchemaRef,
}

impl Side {
    pub fn new(planned: Planned, names: impl Iterator<Item = Column>) -> Result<Self> {
        let physical = planned.plan.schema();
        let fields = names.zip(physical.fields()).map(|(column, field)| {
            (column.relation, Arc::new(field.as_ref().clone().with_name(column.name)))
        });
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default()).sql()?;
        Ok(Self { planned, schema: schema.into() })
    }
}

pub struct Key<'p> {
    pub build: Expr,
    pub probe: Expr,
    /// Plans under the probe side, each with its value that must be among the build side's.
    pub targets: Vec<(&'p LogicalPlan, Expr)>,
}

/// How two sides are joined. In `kind`, the left is the build side.
pub struct Pairing<'p> {
    pub kind: JoinType,
    pub keys: Vec<Key<'p>>,
    pub nulls_are_equal: bool,
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Column>,
    pub rows: f64,
    /// The BROADCAST hint that it follows, if any.
    pub hint: Option<String>,
}

pub fn are_hashable(join: &Join) -> bool {
    join.on.iter().all(|(left, right)| {
        let types =
            left.get_type(join.left.schema()).ok().zip(right.get_type(join.right.schema()).ok());
        types.is_some_and(|(left, right)| left == right && can_hash(&left))
    })
}

pub fn can_share(join: &Join) -> bool {
    let names_clash =
        join.left.schema().columns().iter().any(|own| join.right.schema().has_column(own));
    !join.on.is_empty() && are_hashable(join) && !names_clash
}

impl Planner<'_> {
    pub(super) fn shared_pair(
        &self,
        join: &Join,
        [left, right]: [Planned; 2],
        Strategy { builds_right, hint, .. }: Strategy,
        outputs: Vec<Column>,
    ) -> Result<Planned> {
        let rows = self.estimate(join, left.rows, right.rows);
        let left = Side { planned: left, schema: join.left.schema().clone() };
        let right = Side { planned: right, schema: join.right.schema().clone() };
        let key = |(left, right): &(Expr, Expr)| match builds_right {
            true => Key {
                build: right.clone(),
                probe: left.clone(),
                targets: vec![(&join.left, left.clone())],
            },
            false => Key {
                build: left.clone(),
                probe: right.clone(),
                targets: vec![(&join.right, right.clone())],
            },
        };
        let pairing = Pairing {
            kind: if builds_right { join.join_type.swap() } else { join.join_type },
            keys: join.on.iter().map(key).collect(),
            nulls_are_equal: join.null_equality == NullEquality::NullEqualsNull,
            conditions: join.filter.iter().flat_map(split_conjunction).cloned().collect(),
            outputs,
            rows,
            hint,
        };
        let (build, probe) = if builds_right { (right, left) } else { (left, right) };
        Ok(self.shared_join(build, probe, pairing)?.planned)
    }

    fn estimate(&self, join: &Join, left: f64, right: f64) -> f64 {
        let domain = |plan, key, rows| self.domain(plan, key).unwrap_or(Domain::unknown(rows));
        let domains = join
            .on
            .iter()
            .map(|pair| (domain(&join.left, &pair.0, left), domain(&join.right, &pair.1, right)))
            .collect_vec();
        let smallest = |(one, other): &(Domain, Domain)| one.table_rows.min(other.table_rows);
        let counts =
            domains.iter().map(|pair| key_count([(pair.0, left), (pair.1, right)], smallest(pair)));
        let keys = combination_count(counts, domains.iter().map(smallest).fold(1.0, f64::max));
        // The share of the left rows that have a match, if the right's keys fall at random.
        let matched = 1.0 - (-right / keys).exp();
        let pairs =
            left * right / keys * if join.filter.is_some() { DEFAULT_SELECTIVITY } else { 1.0 };
        let rows = match join.join_type {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(left),
            JoinType::Right => pairs.max(right),
            JoinType::Full => pairs.max(left).max(right),
            JoinType::LeftSemi => left * matched,
            _ => left * (1.0 - matched).max(DEFAULT_SELECTIVITY),
        };
        rows.max(1.0)
    }

    pub(super) fn shared_join(&self, build: Side, probe: Side, pairing: Pairing) -> Result<Side> {
        let Pairing { kind, mut keys, nulls_are_equal, mut conditions, outputs, rows, hint } =
            pairing;
        let is_unhashable =
            |key: &mut Key| !key.build.get_type(&build.schema).is_ok_and(|own| can_hash(&own));
        conditions.extend(keys.extract_if(.., is_unhashable).map(|key| key.build.eq(key.probe)));
        let place = |column: &Column| match build.schema.maybe_index_of_column(column) {
            Some(position) => Ok((JoinSide::Left, position)),
            None => probe
                .schema
                .index_of_column(column)
                .map(|position| (JoinSide::Right, position))
                .sql(),
        };
        let places: Vec<(JoinSide, usize)> = outputs.iter().map(place).try_collect()?;
        let condition = build::chain(datafusion::logical_expr::Operator::And, conditions);
        let residual = condition
            .map(|own| compile_filter(&own, [&build.schema, &probe.schema]))
            .transpose()?;
        // A scan that is the build side itself keeps its order, in which keys are often sorted.
        if FusedScanExec::of(&build.planned.plan).is_none() && !keys.is_empty() {
            exchange::share_work(&build.planned.plan);
        }
        let inputs = [build.planned.plan, probe.planned.plan];
        let plan = if keys.is_empty() {
            let width = build.schema.fields().len();
            let columns = places
                .iter()
                .map(|&(side, at)| if side == JoinSide::Left { at } else { width + at });
            let ([left, right], columns) = (inputs, Some(columns.collect()));
            Sides {
                left,
                right,
                keys: Vec::new(),
                filter: residual,
                kind,
                nulls: NullEquality::NullEqualsNothing,
                columns,
                hint,
            }
            .nested_loop_join()?
        } else {
            let subscribe = |(position, key): (usize, &Key)| {
                let filter = KeyFilter::default();
                let is_integer =
                    key.build.get_type(&build.schema).is_ok_and(|own| integers::always_fits(&own));
                let targets = key
                    .targets
                    .iter()
                    .filter(|_| is_integer && !join::Join::keeps_unmatched_probe_rows(kind));
                (targets.filter(|(plan, value)| self.subscribe(plan, value, &filter)).count() > 0)
                    .then_some((position, filter))
            };
            let filters = keys.iter().enumerate().filter_map(subscribe).collect();
            let compiled = keys.iter().map(|key| {
                Ok((compile(&key.build, &build.schema)?, compile(&key.probe, &probe.schema)?))
            });
            let keys = compiled.collect::<Result<_>>()?;
            SharedJoinExec::new(join::Join {
                kind,
                build_schema: inputs[0].schema(),
                hint,
                keys,
                nulls_are_equal,
                residual,
                outputs: places,
                filters,
                estimate: rows,
            })
            .over(inputs.into())?
        };
        Side::new(Planned::new(plan, rows), outputs.into_iter())
    }
}
