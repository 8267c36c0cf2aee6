//! What hints ask of the physical planner, and what became of each.

use std::fmt;

use datafusion::logical_expr::Expr;

use crate::postgres::context::Context;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum JoinMethod {
    Broadcast,
    Merge,
    ShuffleHash,
    NestedLoop,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub struct JoinHint {
    pub text: String,
    pub method: JoinMethod,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub enum Scheme {
    /// Exactly this many partitions: by the hash of the keys, or dealt evenly if there are none.
    Hash(usize),
    /// This many ascending ranges of the keys.
    Range(usize),
    /// Even sizes. Without a count, they are near the advisory size.
    Rebalance(Option<usize>),
    /// At most this many partitions, with no shuffle.
    Coalesce(usize),
    /// The same partitions, each sorted. Has whether each key ascends, and has its NULLs first.
    Sort(Vec<(bool, bool)>),
}

/// A partition hint, or a clause that acts like one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub struct Partitioning {
    /// A clause has none, as it is not reported on.
    pub text: Option<String>,
    pub scheme: Scheme,
    pub keys: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub struct Observation {
    pub text: String,
    pub name: String,
    /// Aggregates of the rows that pass, each with an alias.
    pub calls: Vec<Expr>,
    /// What is reported: labels, and text that is computed from the aggregates.
    pub values: Vec<(String, Expr)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HintOutcome {
    pub hint: String,
    refusal: Option<String>,
}

impl HintOutcome {
    pub fn applied(hint: &str) -> Self {
        Self { hint: hint.to_owned(), refusal: None }
    }

    /// Tells the client too.
    pub fn refused(hint: &str, reason: &str, context: &Context) -> Self {
        context.notice(format!("hint {hint} was not applied: {reason}"));
        Self { hint: hint.to_owned(), refusal: Some(reason.to_owned()) }
    }
}

impl fmt::Display for HintOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.refusal {
            None => write!(f, "Hint {}: applied", self.hint),
            Some(reason) => write!(f, "Hint {}: not applied: {reason}", self.hint),
        }
    }
}
