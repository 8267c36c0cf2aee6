//! Shares out work that is done while a statement is bound, before it has tasks of its own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use firesteel_catalog::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::panicked;
use crate::postgres::current::{self, check_interrupt, working_for};
use crate::resources::blocking;

/// Has `threads` take `items` in turn, each with a state of its own. Gives the states, and the
/// results in the order of their items, or the error of the earliest item that has one.
pub fn share_out<I, S: Send, T: Send>(
    items: impl Iterator<Item = Result<I>> + Send,
    threads: usize,
    new_state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, I) -> Result<T> + Sync,
) -> Result<(Vec<S>, Vec<T>)> {
    let (items, has_failed) = (Mutex::new(items.enumerate()), AtomicBool::new(false));
    let take = || items.lock().next();
    let work_off = || {
        let (mut state, mut results) = (new_state(), Vec::new());
        while !has_failed.load(Relaxed)
            && let Some((number, item)) = take()
        {
            let result = check_interrupt().and(item).and_then(|item| work(&mut state, item));
            has_failed.fetch_or(result.is_err(), Relaxed);
            results.push((number, result));
        }
        (state, results)
    };
    let statement = current::context();
    let help = || statement.as_ref().map_or_else(work_off, |own| working_for(own, work_off));
    let with_helpers = || {
        std::thread::scope(|scope| {
            // If no more threads can be had, those that there are do the work.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, help).ok();
            let helpers = (1..threads).filter_map(start).collect_vec();
            let own = work_off();
            let others = helpers.into_iter().map(|helper| helper.join().map_err(panicked));
            others.chain([Ok(own)]).collect::<Result<Vec<_>>>()
        })
    };
    let all = if threads > 1 { blocking(with_helpers)? } else { vec![work_off()] };
    let (states, results): (_, Vec<_>) = all.into_iter().unzip();
    let ordered = results.into_iter().kmerge_by(|one, other| one.0 < other.0);
    Ok((states, ordered.map(|own| own.1).try_collect()?))
}
