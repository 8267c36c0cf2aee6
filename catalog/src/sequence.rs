//! Sequences. Their definitions follow transactions, and their positions do not.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Oid, Result, Type, bail};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
    /// Names its position. A restart takes a new one, so that a rollback finds the old untouched.
    pub run: Oid,
    /// The first value of this run.
    pub first: i64,
}

/// The last value that was given, or if none was, the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub value: i64,
    pub is_used: bool,
}

#[derive(Default)]
pub(crate) struct Positions(pub Mutex<HashMap<Oid, Position>>);

impl Positions {
    pub fn get(&self, sequence: &Sequence) -> Position {
        self.0.lock().get(&sequence.run).copied().unwrap_or(sequence.origin())
    }

    pub fn take(&self, name: &str, sequence: &Sequence, count: usize) -> Result<Vec<i64>> {
        let mut positions = self.0.lock();
        let position = positions.entry(sequence.run).or_insert(sequence.origin());
        let mut next = || {
            if position.is_used {
                position.value = sequence.after(name, position.value)?;
            }
            position.is_used = true;
            Ok(position.value)
        };
        (0..count).map(|_| next()).collect()
    }

    pub fn set(&self, name: &str, sequence: &Sequence, position: Position) -> Result<()> {
        let (value, &Sequence { min, max, .. }) = (position.value, sequence);
        if !(min..=max).contains(&value) {
            bail!(
                NUMERIC_OUT_OF_RANGE,
                "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
            );
        }
        self.0.lock().insert(sequence.run, position);
        Ok(())
    }
}

impl Sequence {
    fn origin(&self) -> Position {
        Position { value: self.first, is_used: false }
    }

    fn after(&self, name: &str, value: i64) -> Result<i64> {
        let (end, limit, restart) = match self.increment > 0 {
            true => ("maximum", self.max, self.min),
            false => ("minimum", self.min, self.max),
        };
        match value.checked_add(self.increment).filter(|next| (self.min..=self.max).contains(next))
        {
            Some(next) => Ok(next),
            None if self.cycles => Ok(restart),
            None => bail!(
                SEQUENCE_LIMIT_EXCEEDED,
                "nextval: reached {end} value of sequence \"{name}\" ({limit})"
            ),
        }
    }
}
