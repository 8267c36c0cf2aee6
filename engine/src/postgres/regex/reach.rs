//! Finds every position at which a part of a pattern can end, or begin.
//!
//! It moves a whole set of positions through each part, so it never backtracks. A back-reference
//! passes for whatever its group could match, and is left to `search` to check.

use std::cell::Cell;
use std::ops::Range;

use firesteel_catalog::Result;
use hashbrown::HashSet;
use regex_syntax::hir::{ClassUnicode, Look};

use super::tree::{Count, Kind, Node};
use crate::postgres::interrupt::Interrupt;
use crate::postgres::value::check_size;

/// How many positions are looked at between two checks for a cancellation.
const CHECK_INTERVAL: usize = 1 << 16;

pub struct Text<'a> {
    pub text: &'a str,
    interrupt: &'a Interrupt,
    unchecked: Cell<usize>,
}

impl<'a> Text<'a> {
    pub fn new(text: &'a str, interrupt: &'a Interrupt) -> Self {
        Self { text, interrupt, unchecked: Cell::new(0) }
    }

    /// A walk from the start of `range` towards its end.
    pub fn forward(&self, range: &Range<usize>) -> Walk<'_> {
        Walk { text: self, limit: range.end, is_backward: false, is_copy: false }
    }

    /// A walk from the end of `range` towards its start.
    pub fn backward(&self, range: &Range<usize>) -> Walk<'_> {
        Walk { text: self, limit: range.start, is_backward: true, is_copy: false }
    }

    fn spend(&self, positions: usize) -> Result<()> {
        self.unchecked.set(self.unchecked.get() + positions + 1);
        if self.unchecked.get() > CHECK_INTERVAL {
            self.unchecked.set(0);
            self.interrupt.check()?;
        }
        Ok(())
    }

    fn holds(&self, look: Look, at: usize) -> bool {
        let (before, after) = (self.text[..at].chars().next_back(), self.text[at..].chars().next());
        let in_word = || [before, after].map(|c| c.is_some_and(regex_syntax::is_word_character));
        match look {
            Look::Start => before.is_none(),
            Look::End => after.is_none(),
            Look::StartLF => before.is_none_or(|c| c == '\n'),
            Look::EndLF => after.is_none_or(|c| c == '\n'),
            Look::WordStartUnicode => in_word() == [false, true],
            Look::WordEndUnicode => in_word() == [true, false],
            _ => matches!(in_word(), [true, false] | [false, true]) == (look == Look::WordUnicode),
        }
    }
}

/// Its sets of positions are bytes of the text, in the order in which it passes them.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    text: &'a Text<'a>,
    limit: usize,
    is_backward: bool,
    /// Whether this is within a reference, where the group's constraints do not apply.
    is_copy: bool,
}

impl Walk<'_> {
    pub fn contains(self, set: &[usize], at: usize) -> bool {
        set.binary_search_by_key(&self.rank(at), |&member| self.rank(member)).is_ok()
    }

    fn rank(self, at: usize) -> usize {
        if self.is_backward { !at } else { at }
    }

    fn ordered(self, mut positions: Vec<usize>) -> Vec<usize> {
        positions.sort_by_key(|&at| self.rank(at));
        positions.dedup();
        positions
    }

    /// Passes one character, if it is in `class`.
    fn step(self, class: &ClassUnicode, at: usize) -> Option<usize> {
        let c = match self.is_backward {
            true => self.text.text[self.limit..at].chars().next_back()?,
            false => self.text.text[at..self.limit].chars().next()?,
        };
        let ranges = class.ranges();
        let range = ranges.get(ranges.partition_point(|range| range.end() < c))?;
        let next = if self.is_backward { at - c.len_utf8() } else { at + c.len_utf8() };
        (range.start() <= c).then_some(next)
    }

    /// Where matching `node` can lead from any of the positions in `set`.
    pub fn through(self, node: &Node, mut set: Vec<usize>) -> Result<Vec<usize>> {
        if set.is_empty() {
            return Ok(set);
        }
        self.text.spend(set.len())?;
        match &node.kind {
            Kind::Class(class) => {
                set.retain_mut(|at| self.step(class, *at).map(|next| *at = next).is_some());
                Ok(set)
            }
            Kind::Look(_) | Kind::Around { .. } if self.is_copy => Ok(set),
            Kind::Look(look) => {
                set.retain(|&at| self.text.holds(*look, at));
                Ok(set)
            }
            Kind::Around { is_behind, is_negated, inner } => {
                let all = 0..self.text.text.len();
                let walk =
                    if *is_behind { self.text.backward(&all) } else { self.text.forward(&all) };
                let mut kept = Vec::new();
                for at in set {
                    kept.extend(
                        (walk.through(inner, vec![at])?.is_empty() == *is_negated).then_some(at),
                    );
                }
                Ok(kept)
            }
            Kind::Reference { count, pattern, .. } => {
                Self { is_copy: true, ..self }.repeat(pattern, *count, set)
            }
            Kind::Group(_, inner) => self.through(inner, set),
            Kind::Sequence(parts) if self.is_backward => {
                parts.iter().try_rfold(set, |set, part| self.through(part, set))
            }
            Kind::Sequence(parts) => {
                parts.iter().try_fold(set, |set, part| self.through(part, set))
            }
            Kind::Alternatives(parts) => parts.iter().try_fold(Vec::new(), |mut all, part| {
                all.extend(self.through(part, set.clone())?);
                Ok(self.ordered(all))
            }),
            Kind::Repeat(inner, count) => self.repeat(inner, *count, set),
        }
    }

    pub fn repeat(self, node: &Node, count: Count, set: Vec<usize>) -> Result<Vec<usize>> {
        let mut newest = (0..count.min).try_fold(set, |set, _| self.through(node, set))?;
        if let (Kind::Class(class), None) = (&node.kind, count.max) {
            return self.run(class, &newest);
        }
        let mut seen: HashSet<usize> = newest.iter().copied().collect();
        let mut left = count.max.map_or(usize::MAX, |max| (max - count.min) as usize);
        while left > 0 && !newest.is_empty() {
            newest = self.through(node, newest)?;
            newest.retain(|&at| seen.insert(at));
            check_size(seen.len() * size_of::<usize>())?;
            left -= 1;
        }
        Ok(self.ordered(seen.into_iter().collect()))
    }

    /// Any number of characters of one class, which is the commonest repetition by far.
    fn run(self, class: &ClassUnicode, set: &[usize]) -> Result<Vec<usize>> {
        let mut reached: Vec<usize> = Vec::new();
        for &start in set {
            let is_new = reached.last().is_none_or(|&last| self.rank(last) < self.rank(start));
            let mut next = is_new.then_some(start);
            while let Some(at) = next {
                check_size(size_of_val(reached.as_slice()))?;
                reached.push(at);
                next = self.step(class, at);
            }
        }
        self.text.spend(reached.len())?;
        Ok(reached)
    }
}
