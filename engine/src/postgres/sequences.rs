//! One connection's use of sequences.

use std::collections::HashMap;
use std::sync::Arc;

use firesteel_catalog::{Catalog, Error, Oid, Relation, Result, bail, error};
use parking_lot::Mutex;

use super::context::Context;
use super::names::Resolver;

#[derive(Default)]
pub struct Sequences {
    catalog: Option<Arc<Catalog>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last value that this connection took from each.
    current: HashMap<Oid, i64>,
    last_used: Option<Oid>,
    /// Those whose positions must be on disk when the transaction has ended.
    advanced: Vec<Oid>,
}

impl Sequences {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog: Some(catalog), state: Mutex::default() }
    }

    pub fn take_advanced(&self) -> Vec<Oid> {
        std::mem::take(&mut self.state.lock().advanced)
    }

    pub fn forget_values(&self) {
        let mut state = self.state.lock();
        (state.current, state.last_used) = Default::default();
    }
}

fn find(oid: Oid, context: &Context) -> Result<Arc<Relation>> {
    let found = Resolver::new(context).accessible_relation(oid).cloned();
    found.ok_or_else(|| error!(UNDEFINED_TABLE, "relation with OID {oid} does not exist"))
}

/// Moves a sequence. `change` gives the value that `currval` is to have, if any.
fn advance(
    function: &str,
    oid: Oid,
    context: &Context,
    change: impl FnOnce(&Catalog, &Relation) -> Result<Option<i64>>,
) -> Result<()> {
    let (sequence, Sequences { catalog, state }) = (find(oid, context)?, &context.sequences);
    if context.settings().is_read_only && !context.catalog().is_temporary(&sequence) {
        bail!(READ_ONLY_TRANSACTION, "cannot execute {function}() in a read-only transaction");
    }
    let catalog = catalog.as_ref().ok_or_else(|| Error::internal("there is no catalog"))?;
    let (value, mut state) = (change(catalog, &sequence)?, state.lock());
    state.current.extend(value.map(|value| (oid, value)));
    if !state.advanced.contains(&oid) {
        state.advanced.push(oid);
    }
    Ok(())
}

pub fn next_values(oid: Oid, count: usize, context: &Context) -> Result<Vec<i64>> {
    let mut values = Vec::new();
    advance("nextval", oid, context, |catalog, sequence| {
        values = catalog.next_values(sequence, count)?;
        Ok(values.last().copied())
    })?;
    context.sequences.state.lock().last_used = Some(oid);
    Ok(values)
}

pub fn set_value(oid: Oid, value: i64, is_used: bool, context: &Context) -> Result<i64> {
    advance("setval", oid, context, |catalog, sequence| {
        catalog.set_sequence_value(sequence, value, is_used).map(|()| is_used.then_some(value))
    })?;
    Ok(value)
}

/// With no `oid`, of the sequence that gave a value last.
pub fn current_value(oid: Option<Oid>, context: &Context) -> Result<i64> {
    let subject = match oid {
        Some(oid) => format!("currval of sequence \"{}\"", find(oid, context)?.name),
        None => "lastval".to_owned(),
    };
    let state = context.sequences.state.lock();
    let value = oid.or(state.last_used).and_then(|oid| state.current.get(&oid).copied());
    value.ok_or_else(|| error!(OBJECT_NOT_IN_STATE, "{subject} is not yet defined in this session"))
}
