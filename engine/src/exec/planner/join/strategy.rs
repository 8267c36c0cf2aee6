//! Which kind of operator does a join, and which side it builds.

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use itertools::Itertools;

use super::operators::Sides;
use crate::exec::planner::{Planned, Planner};
use crate::plan::hint::{JoinHint, JoinMethod};

/// One thread builds a shared table. Above this many rows, shuffling lets all threads help.
const MAX_SHARED_BUILD_ROWS: f64 = 500_000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    SharedHash,
    PartitionedHash,
    SortMerge,
    NestedLoop,
}

pub struct Strategy {
    pub method: Method,
    pub builds_right: bool,
    /// The BROADCAST hint that it follows, if any.
    pub hint: Option<String>,
}

fn has_floats(ty: &DataType) -> bool {
    match ty {
        DataType::List(element) => has_floats(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        _ => ty.is_floating(),
    }
}

/// A sort tells a float's two zeros apart, and a join must not. They are neighbours, which is
/// enough, only if nothing is sorted after them.
fn sorts_as_it_compares(sides: &Sides) -> bool {
    let schema = sides.left.schema();
    sides.keys.iter().enumerate().all(|(position, (key, _))| {
        let is_last = position + 1 == sides.keys.len();
        key.data_type(&schema).is_ok_and(|ty| !has_floats(&ty) || is_last && ty.is_floating())
    })
}

/// How this join does what a hint asks, or why it cannot.
fn hinted_method(hint: JoinMethod, sides: &Sides) -> Result<Method, &'static str> {
    match hint {
        JoinMethod::Broadcast if sides.keys.is_empty() => Ok(Method::NestedLoop),
        JoinMethod::Broadcast => Ok(Method::SharedHash),
        JoinMethod::NestedLoop if sides.kind == JoinType::Inner => Ok(Method::NestedLoop),
        JoinMethod::NestedLoop => Err("its join is neither an inner nor a cross join"),
        _ if sides.keys.is_empty() => Err("its join has no equality keys"),
        JoinMethod::ShuffleHash => Ok(Method::PartitionedHash),
        JoinMethod::Merge if sorts_as_it_compares(sides) => Ok(Method::SortMerge),
        JoinMethod::Merge => Err("a floating-point value can be merged only as the last key"),
    }
}

impl Planner<'_> {
    /// `is_tuned` says that a shared table would be ours, which beats a shuffle at any size.
    pub(super) fn strategy(
        &mut self,
        sides: &Sides,
        inputs: [&Planned; 2],
        is_tuned: bool,
    ) -> Strategy {
        self.hinted_strategy(sides, inputs).unwrap_or_else(|| {
            let builds_right = inputs[1].rows < inputs[0].rows;
            let method = if sides.keys.is_empty() {
                Method::NestedLoop
            } else if !sides.are_copartitioned()
                && self.may_share(inputs[usize::from(builds_right)], is_tuned)
            {
                Method::SharedHash
            } else {
                Method::PartitionedHash
            };
            Strategy { method, builds_right, hint: None }
        })
    }

    fn may_share(&self, build: &Planned, is_tuned: bool) -> bool {
        let threshold = self.settings.spark.broadcast_threshold;
        (is_tuned || build.rows <= MAX_SHARED_BUILD_ROWS || self.settings.shuffle_partitions == 1)
            && threshold.is_none_or(|bytes| build.bytes() <= bytes as f64)
    }

    /// The first possible hint in order of precedence wins. Between equals, the smaller side does.
    fn hinted_strategy(&mut self, sides: &Sides, inputs: [&Planned; 2]) -> Option<Strategy> {
        let smaller = usize::from(inputs[1].rows < inputs[0].rows);
        let hints = (0..2).filter_map(|side| Some((inputs[side].hint.as_ref()?, side)));
        let mut chosen: Option<(&JoinHint, Method, usize)> = None;
        for (hint, side) in hints.sorted_by_key(|&(hint, side)| (hint.method, side != smaller)) {
            match (hinted_method(hint.method, sides), chosen) {
                (Err(reason), _) => self.refuse_hint(&hint.text, reason),
                (Ok(method), None) => {
                    self.apply_hint(&hint.text);
                    chosen = Some((hint, method, side));
                }
                (Ok(_), Some((winner, ..))) if winner.method != hint.method => {
                    self.refuse_hint(&hint.text, &format!("{} overrides it", winner.text))
                }
                // These two say nothing of which side is built.
                _ if matches!(hint.method, JoinMethod::Merge | JoinMethod::NestedLoop) => {
                    self.apply_hint(&hint.text)
                }
                _ => self.refuse_hint(
                    &hint.text,
                    "the other side of its join has the same hint, and is smaller",
                ),
            }
        }
        let (hint, method, side) = chosen?;
        let hint = (hint.method == JoinMethod::Broadcast).then(|| hint.text.clone());
        Some(Strategy { method, builds_right: side == 1 && method != Method::SortMerge, hint })
    }
}
