//! A set of inner joins, taken apart into relations and conditions and put together in the order
//! that is estimated to be cheapest.

use std::collections::HashMap;

use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator};
use firesteel_catalog::{Error, Result};
use itertools::Itertools;

use super::order::{Graph, MAX_RELATIONS, Set, Tree, is_within, members};
use super::shared::{Key, Pairing, Side, are_hashable};
use crate::exec::planner::sources::Domain;
use crate::exec::planner::{Planned, Planner};

#[derive(Default)]
pub struct Cluster<'p> {
    pub relations: Vec<&'p LogicalPlan>,
    owners: HashMap<Column, usize>,
    /// Sets of values that must be equal, each of one relation.
    classes: Vec<Vec<(usize, Expr)>>,
    conditions: Vec<(Set, Expr)>,
}

fn is_reorderable(join: &Join) -> bool {
    let compares_plainly =
        join.on.is_empty() || join.null_equality == NullEquality::NullEqualsNothing;
    join.join_type == JoinType::Inner
        && compares_plainly
        && are_hashable(join)
        && !join.filter.as_ref().is_some_and(Expr::is_volatile)
}

/// The inner join under any filters and selections of columns, with those filters.
pub fn join_under(mut plan: &LogicalPlan) -> Option<(&Join, Vec<&Expr>)> {
    let mut filters = Vec::new();
    loop {
        plan = match plan {
            LogicalPlan::Join(join) => return is_reorderable(join).then_some((join, filters)),
            LogicalPlan::Projection(own)
                if own.expr.iter().all(|expr| expr.try_as_col().is_some()) =>
            {
                &own.input
            }
            LogicalPlan::Filter(own) if !own.predicate.is_volatile() => {
                filters.push(&own.predicate);
                &own.input
            }
            _ => return None,
        };
    }
}

impl<'p> Cluster<'p> {
    pub fn of(root: &'p Join) -> Option<Self> {
        let (mut cluster, mut pairs, mut conditions) = (Self::default(), Vec::new(), Vec::new());
        pairs.extend(&Some(root).filter(|join| is_reorderable(join))?.on);
        conditions.extend(&root.filter);
        let mut pending = vec![root.right.as_ref(), &root.left];
        while let Some(plan) = pending.pop() {
            match join_under(plan) {
                Some((join, filters)) => {
                    pairs.extend(&join.on);
                    conditions.extend(filters.into_iter().chain(&join.filter));
                    pending.extend([join.right.as_ref(), &join.left]);
                }
                None => cluster.add_relation(plan)?,
            }
        }
        pairs.into_iter().for_each(|(left, right)| cluster.equate(left, right));
        conditions
            .into_iter()
            .rev()
            .flat_map(split_conjunction)
            .for_each(|own| cluster.require(own.clone()));
        Some(cluster)
    }

    fn add_relation(&mut self, plan: &'p LogicalPlan) -> Option<()> {
        let number = Some(self.relations.len()).filter(|&number| number < MAX_RELATIONS)?;
        self.relations.push(plan);
        plan.schema()
            .columns()
            .into_iter()
            .all(|column| self.owners.insert(column, number).is_none())
            .then_some(())
    }

    fn set_of(&self, expr: &Expr) -> Set {
        expr.column_refs()
            .into_iter()
            .filter_map(|column| self.owners.get(column))
            .fold(0, |set, owner| set | 1 << owner)
    }

    fn require(&mut self, condition: Expr) {
        self.conditions.push((self.set_of(&condition), condition));
    }

    fn equate(&mut self, left: &Expr, right: &Expr) {
        let member = |expr: &Expr| {
            Some((
                members(self.set_of(expr)).exactly_one().ok().filter(|_| !expr.is_volatile())?,
                expr.clone(),
            ))
        };
        let Some(pair) = member(left).zip(member(right)).map(<[_; 2]>::from) else {
            return self.require(left.clone().eq(right.clone()));
        };
        let joined = self
            .classes
            .extract_if(.., |class| pair.iter().any(|own| class.contains(own)))
            .flatten()
            .collect_vec();
        self.classes.push(joined.into_iter().chain(pair).unique().collect());
    }

    /// Whether anything outside `set` uses `column`, which is of a relation in it.
    pub fn is_needed_beyond(&self, column: &Column, set: Set) -> bool {
        let uses = |expr: &Expr| {
            expr.try_as_col()
                .map_or_else(|| expr.column_refs().contains(column), |own| own == column)
        };
        let is_open =
            |class: &&Vec<(usize, Expr)>| class.iter().any(|(owner, _)| set >> owner & 1 == 0);
        self.classes.iter().filter(is_open).flatten().any(|(_, expr)| uses(expr))
            || self.conditions.iter().any(|(own, expr)| !is_within(*own, set) && uses(expr))
    }

    /// The keys and the other conditions that join two sets.
    fn between(&self, build: Set, probe: Set) -> (Vec<Key<'p>>, Vec<Expr>) {
        let mut keys = Vec::new();
        for class in &self.classes {
            let on =
                |side: Set| class.iter().filter(|(owner, _)| side >> owner & 1 == 1).collect_vec();
            let (built, probed) = (on(build), on(probe));
            // A join has made a side's values equal already, unless they are all of one relation.
            let open = |side: &[&(usize, Expr)]| {
                if side.iter().map(|own| own.0).all_equal() { side.len() } else { 1 }
            };
            for at in (0..open(&built).max(open(&probed)))
                .filter(|_| !built.is_empty() && !probed.is_empty())
            {
                let [build, probe] =
                    [&built, &probed].map(|side| side[at.min(open(side) - 1)].1.clone());
                let targets =
                    probed.iter().map(|(owner, expr)| (self.relations[*owner], expr.clone()));
                keys.push(Key { build, probe, targets: targets.collect() });
            }
            // With several values on both sides, the pairs above do not yet tie all together.
            if open(&built) > 1 && open(&probed) > 1 {
                let others = probed[1..].iter().map(|(_, own)| Key {
                    build: built[0].1.clone(),
                    probe: own.clone(),
                    targets: Vec::new(),
                });
                keys.extend(others);
            }
        }
        let is_new = |set: Set| {
            let was_tested = |side: Set| is_within(set, side) && side.count_ones() > 1;
            is_within(set, build | probe) && !was_tested(build) && !was_tested(probe)
        };
        let mut rest = Vec::new();
        for (_, condition) in self.conditions.iter().filter(|(set, _)| is_new(*set)) {
            match self.as_key(condition, build, probe) {
                Some(key) => keys.push(key),
                None => rest.push(condition.clone()),
            }
        }
        (keys, rest)
    }

    /// An equality whose sides are over several relations each.
    fn as_key(&self, condition: &Expr, build: Set, probe: Set) -> Option<Key<'p>> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
            return None;
        };
        let is_of =
            |expr: &Expr, side: Set| self.set_of(expr) != 0 && is_within(self.set_of(expr), side);
        let (build, probe) = [(left, right), (right, left)]
            .into_iter()
            .find(|(one, other)| is_of(one, build) && is_of(other, probe))?;
        Some(Key { build: *build.clone(), probe: *probe.clone(), targets: Vec::new() })
    }
}

impl Planner<'_> {
    /// Gives the `wanted` columns, in that order.
    pub(super) fn cluster(&mut self, cluster: &Cluster, wanted: &[Column]) -> Result<Planned> {
        let (relations, tree) = self.arrange(cluster)?;
        Ok(self.subtree(cluster, &relations, &tree, wanted, true)?.planned)
    }

    /// Plans each relation, and chooses the order in which to join them.
    pub(super) fn arrange(&mut self, cluster: &Cluster) -> Result<(Vec<Side>, Tree)> {
        let side = |plan: &&LogicalPlan| {
            Ok(Side { planned: self.node(plan)?, schema: plan.schema().clone() })
        };
        let sides: Vec<Side> = cluster.relations.iter().map(side).collect::<Result<_>>()?;
        let member = |(owner, expr): &(usize, Expr)| {
            let unknown = Domain::unknown(sides[*owner].planned.rows);
            (1 << owner, self.domain(cluster.relations[*owner], expr).unwrap_or(unknown))
        };
        let graph = Graph {
            rows: sides.iter().map(|own| own.planned.rows).collect(),
            classes: cluster
                .classes
                .iter()
                .map(|class| class.iter().map(member).collect())
                .collect(),
            conditions: cluster.conditions.iter().map(|(set, _)| *set).collect(),
        };
        let tree = graph.best().ok_or_else(|| Error::internal("a join has no relations"))?;
        Ok((sides, tree))
    }

    pub(super) fn subtree(
        &self,
        cluster: &Cluster,
        relations: &[Side],
        tree: &Tree,
        wanted: &[Column],
        is_root: bool,
    ) -> Result<Side> {
        let Some([build, probe]) = tree.sides.as_deref() else {
            return Ok(relations[tree.streamed()].clone());
        };
        let (keys, conditions) = cluster.between(build.set, probe.set);
        let (build, probe) = (
            self.subtree(cluster, relations, build, wanted, false)?,
            self.subtree(cluster, relations, probe, wanted, false)?,
        );
        let available = build.schema.columns().into_iter().chain(probe.schema.columns());
        let needed =
            available.filter(|own| wanted.contains(own) || cluster.is_needed_beyond(own, tree.set));
        let outputs = if is_root { wanted.to_vec() } else { needed.collect() };
        let pairing = Pairing {
            hint: None,
            kind: JoinType::Inner,
            keys,
            nulls_are_equal: false,
            conditions,
            outputs,
            rows: tree.rows,
        };
        self.shared_join(build, probe, pairing)
    }
}
