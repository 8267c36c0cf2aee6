//! Puts the rows that may match in partitions of the same number, moving as few as it can.

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use firesteel_catalog::Result;

use super::operators::Sides;
use crate::exec::layout::hash_keys;
use crate::exec::planner::exchange;
use crate::exec::{HashFunction, Plan};

/// How one input is partitioned, in terms of a join's keys.
struct Hashed {
    /// For each expression that is hashed, in order, the join keys that it equals.
    keys: Vec<Vec<usize>>,
    function: HashFunction,
    partitions: usize,
}

/// The integer that `key` is a wider copy of, or else `key`.
fn unwidened<'k>(key: &'k PhysicalExprRef, input: &Plan) -> &'k PhysicalExprRef {
    let is_integer = |expr: &PhysicalExprRef| {
        expr.data_type(&input.schema()).is_ok_and(|ty| ty.is_signed_integer())
    };
    match key.downcast_ref::<CastExpr>() {
        Some(cast) if is_integer(key) && is_integer(cast.expr()) => unwidened(cast.expr(), input),
        _ => key,
    }
}

impl Hashed {
    fn of<'k>(input: &Plan, keys: impl Iterator<Item = &'k PhysicalExprRef>) -> Option<Self> {
        let (hashed, function) = hash_keys(input)?;
        // The two keys of a pair have one type, and only buckets hash other types alike.
        let as_hashed = |key| match function {
            HashFunction::Bucket => unwidened(key, input),
            HashFunction::Shuffle => key,
        };
        let keys: Vec<_> = keys.map(as_hashed).collect();
        let equals = |own: &PhysicalExprRef| {
            let found = (0..keys.len()).filter(|&at| exchange::are_equal(input, own, keys[at]));
            Some(found.collect::<Vec<_>>()).filter(|found| !found.is_empty())
        };
        let partitions = input.output_partitioning().partition_count();
        Some(Self { keys: hashed.iter().map(equals).collect::<Option<_>>()?, function, partitions })
    }

    fn matches(&self, other: &Self) -> bool {
        let mut pairs = self.keys.iter().zip(&other.keys);
        (self.function, self.partitions, self.keys.len())
            == (other.function, other.partitions, other.keys.len())
            && pairs.all(|(own, others)| own.iter().any(|key| others.contains(key)))
    }
}

impl Sides {
    fn hashed(&self) -> [Option<Hashed>; 2] {
        [
            Hashed::of(&self.left, self.keys.iter().map(|pair| &pair.0)),
            Hashed::of(&self.right, self.keys.iter().map(|pair| &pair.1)),
        ]
    }

    pub fn are_copartitioned(&self) -> bool {
        matches!(self.hashed(), [Some(left), Some(right)] if left.matches(&right))
    }

    /// A side that has been shuffled by the keys already stays, and the other is made to match it.
    pub fn colocated(mut self, partitions: usize) -> Result<Self> {
        if self.are_copartitioned() {
            return Ok(self);
        }
        let usable = self.hashed().into_iter().enumerate().filter_map(|(side, own)| {
            own.filter(|own| own.function == HashFunction::Shuffle && own.partitions >= partitions)
                .map(|own| (side, own))
        });
        let (staying, positions, partitions): (_, Vec<usize>, _) =
            match usable.max_by_key(|(_, own)| own.partitions) {
                Some((side, own)) => {
                    (Some(side), own.keys.iter().map(|equal| equal[0]).collect(), own.partitions)
                }
                None => (None, (0..self.keys.len()).collect(), partitions),
            };
        let (left, right) = positions.into_iter().map(|at| self.keys[at].clone()).unzip();
        let inputs = [(&mut self.left, left), (&mut self.right, right)];
        for (side, (input, keys)) in inputs.into_iter().enumerate() {
            if staying != Some(side) {
                *input = exchange::shuffle(input.clone(), keys, partitions)?;
            }
        }
        Ok(self)
    }
}
