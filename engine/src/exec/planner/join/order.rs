//! The order of a set of inner joins that is estimated to be cheapest.
//!
//! Up to about a dozen relations, every order that needs no cross product is weighed, bushy ones
//! too. Past that, the pair whose join is smallest is joined first.

use itertools::Itertools;

use crate::exec::planner::sources::Domain;

/// A bit for each relation.
pub type Set = u128;

pub const MAX_RELATIONS: usize = Set::BITS as usize;
const MAX_EXHAUSTIVE: usize = 11;
/// Costs for a row, beside 1 for one that probes. One thread builds a table, and copies its rows.
const BUILD_COST: f64 = 5.0;
const OUTPUT_COST: f64 = 3.0;
/// The share of pairs assumed to pass a condition that is not an equality.
const CONDITION_SELECTIVITY: f64 = 0.3;

pub struct Graph {
    /// Of each relation.
    pub rows: Vec<f64>,
    /// Sets of values that must be equal, each given by the relations that it needs.
    pub classes: Vec<Vec<(Set, Domain)>>,
    /// The relations that each other condition needs.
    pub conditions: Vec<Set>,
}

#[derive(Clone)]
pub struct Tree {
    pub set: Set,
    pub rows: f64,
    cost: f64,
    /// The build side and the probe side, unless this is one relation.
    pub sides: Option<std::rc::Rc<[Tree; 2]>>,
}

impl Tree {
    /// The same joins, if only this share of the streamed relation's rows remains.
    pub fn thinned(&self, share: f64) -> Self {
        let sides = self
            .sides
            .as_deref()
            .map(|[build, probe]| [build.clone(), probe.thinned(share)].into());
        Self { rows: (self.rows * share).max(1.0), sides, ..*self }
    }

    /// The relation that is on no build side.
    pub fn streamed(&self) -> usize {
        self.sides
            .as_deref()
            .map_or(self.set.trailing_zeros() as usize, |[_, probe]| probe.streamed())
    }
}

pub fn is_within(part: Set, whole: Set) -> bool {
    part & !whole == 0
}

/// The distinct values of a key on two sides together. Without statistics, the key is taken to be
/// unique in the smallest table that has it. Each side is given with its rows.
pub fn key_count(sides: [(Domain, f64); 2], smallest_table: f64) -> f64 {
    let [one, other] =
        sides.map(|(own, rows)| (own.distinct.unwrap_or(smallest_table), own.span, rows));
    let ((fewer, narrow, _), (more, wide, rows)) =
        if one.0 < other.0 { (one, other) } else { (other, one) };
    // Facts use a small range of a table such as a calendar, and a filter asks for part of that
    // range.
    let share = narrow.zip(wide).map(|(narrow, wide)| narrow / wide).filter(|&share| share < 0.25);
    share.map_or(more, |share| rows.max(more * share).max(fewer).min(more)).max(1.0)
}

/// The distinct values of several keys. They are seldom independent, and a table has no more
/// combinations than rows.
pub fn combination_count(counts: impl Iterator<Item = f64>, table_rows: f64) -> f64 {
    let (product, largest) = counts
        .fold((1.0, 1.0f64), |(product, largest), count| (product * count, largest.max(count)));
    product.min(table_rows).max(largest)
}

impl Graph {
    /// The rows of a join, and whether an equality links its sides.
    fn estimate(&self, one: &Tree, other: &Tree) -> (f64, bool) {
        let (mut counts, mut origins) = (Vec::new(), [(0, 0.0f64); 2]);
        for class in &self.classes {
            let fewest = |side: Set| {
                let members = class.iter().filter(|(set, _)| is_within(*set, side));
                let size = |own: &&(Set, Domain)| own.1.distinct.unwrap_or(own.1.table_rows);
                members.min_by(|one, other| size(one).total_cmp(&size(other)))
            };
            let Some(pair) = fewest(one.set).zip(fewest(other.set)) else { continue };
            let smallest =
                class.iter().map(|(_, domain)| domain.table_rows).fold(f64::MAX, f64::min);
            let with_rows =
                |&(set, domain): &(Set, Domain)| (domain, self.rows[set.trailing_zeros() as usize]);
            counts.push(key_count([pair.0, pair.1].map(with_rows), smallest));
            for (origin, (set, domain)) in origins.iter_mut().zip([pair.0, pair.1]) {
                *origin = (origin.0 | set, origin.1.max(domain.table_rows));
            }
        }
        let limit = |side: &Tree, (_, rows): (Set, f64)| {
            let has_all = |relation: &usize| {
                let linking = |class: &&Vec<(Set, Domain)>| {
                    [one, other]
                        .iter()
                        .all(|own| class.iter().any(|(set, _)| is_within(*set, own.set)))
                };
                self.classes
                    .iter()
                    .filter(linking)
                    .all(|class| class.iter().any(|(set, _)| *set == 1 << relation))
            };
            let holder = members(side.set).find(has_all);
            holder.map_or(f64::MAX, |relation| self.table_rows(relation).unwrap_or(rows))
        };
        let most = if counts.len() > 1 {
            limit(one, origins[0]).min(limit(other, origins[1]))
        } else {
            f64::MAX
        };
        let both = one.set | other.set;
        let is_new = |&&set: &&Set| {
            is_within(set, both) && !is_within(set, one.set) && !is_within(set, other.set)
        };
        let passing =
            CONDITION_SELECTIVITY.powi(self.conditions.iter().filter(is_new).count() as i32);
        let rows =
            one.rows * other.rows / combination_count(counts.iter().copied(), most) * passing;
        (rows.clamp(1.0, 1e100), !counts.is_empty())
    }

    fn table_rows(&self, relation: usize) -> Option<f64> {
        self.classes
            .iter()
            .flatten()
            .find(|(set, _)| *set == 1 << relation)
            .map(|(_, domain)| domain.table_rows)
    }

    fn join(&self, one: &Tree, other: &Tree, (rows, is_linked): (f64, bool)) -> Tree {
        let (build, probe) = if one.rows < other.rows { (one, other) } else { (other, one) };
        let work = if is_linked { probe.rows } else { build.rows * probe.rows };
        let cost = one.cost + other.cost + BUILD_COST * build.rows + work + OUTPUT_COST * rows;
        Tree {
            set: one.set | other.set,
            rows,
            cost,
            sides: Some([build.clone(), probe.clone()].into()),
        }
    }

    /// For each relation, those that an equality or a condition links it to.
    fn neighbours(&self) -> Vec<Set> {
        let mut neighbours = vec![0; self.rows.len()];
        let classes =
            self.classes.iter().map(|class| class.iter().fold(0, |all, (set, _)| all | set));
        for set in classes.chain(self.conditions.iter().copied()) {
            members(set).for_each(|relation| neighbours[relation] |= set);
        }
        neighbours
    }

    pub fn best(&self) -> Option<Tree> {
        let leaf = |(relation, &rows): (usize, &f64)| Tree {
            set: 1 << relation,
            rows: rows.max(1.0),
            cost: 0.0,
            sides: None,
        };
        let (mut trees, neighbours) =
            (self.rows.iter().enumerate().map(leaf).collect_vec(), self.neighbours());
        if trees.len() <= MAX_EXHAUSTIVE {
            trees = self.exhaustive(trees, &neighbours);
        }
        self.greedy(trees, &neighbours)
    }

    /// The best tree for each set of relations that are linked.
    fn exhaustive(&self, leaves: Vec<Tree>, neighbours: &[Set]) -> Vec<Tree> {
        let mut best: Vec<Option<Tree>> = vec![None; 1 << leaves.len()];
        let mut reach = vec![0; best.len()];
        for set in 1..best.len() {
            let (first, rest) = (set.trailing_zeros() as usize, set & (set - 1));
            reach[set] = reach[rest] | neighbours[first] as usize;
            let mut found = (rest == 0).then(|| leaves[first].clone());
            let mut part = rest;
            while part != 0 {
                if let (Some(one), Some(other)) = (&best[set ^ part], &best[part])
                    && reach[part] & (set ^ part) != 0
                    && found.as_ref().is_none_or(|known| one.cost + other.cost < known.cost)
                {
                    let tree = self.join(one, other, self.estimate(one, other));
                    found = found.filter(|known| known.cost <= tree.cost).or(Some(tree));
                }
                part = (part - 1) & rest;
            }
            best[set] = found;
        }
        let is_whole = |set: usize| reach[set] & !set == 0;
        best.into_iter()
            .enumerate()
            .filter(|(set, _)| is_whole(*set))
            .filter_map(|(_, tree)| tree)
            .collect()
    }

    fn greedy(&self, mut trees: Vec<Tree>, neighbours: &[Set]) -> Option<Tree> {
        let reach =
            |tree: &Tree| members(tree.set).fold(0, |all, relation| all | neighbours[relation]);
        let mut estimates = std::collections::HashMap::new();
        while trees.len() > 1 {
            let reaches = trees.iter().map(reach).collect_vec();
            let pairs = || (0..trees.len()).array_combinations::<2>().map(|[a, b]| (a, b));
            let mut candidates =
                pairs().filter(|&(one, other)| reaches[one] & trees[other].set != 0).collect_vec();
            if candidates.is_empty() {
                candidates = pairs().collect();
            }
            let weigh = |(one, other): (usize, usize)| {
                let (left, right) = (&trees[one], &trees[other]);
                (
                    one,
                    other,
                    *estimates
                        .entry((left.set, right.set))
                        .or_insert_with(|| self.estimate(left, right)),
                )
            };
            let (one, other, estimate) = candidates.into_iter().map(weigh).min_by(|a, b| {
                (!a.2.1, a.2.0).partial_cmp(&(!b.2.1, b.2.0)).unwrap_or(std::cmp::Ordering::Equal)
            })?;
            trees[one] = self.join(&trees[one], &trees[other], estimate);
            trees.remove(other);
        }
        trees.pop()
    }
}

pub fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(first)
    })
}
