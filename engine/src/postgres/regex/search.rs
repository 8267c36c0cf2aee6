//! Chooses a match and divides it among the groups, from the outside in and from left to right.
//! Each part takes as much as it can, or as little, while the rest can still match.

use std::ops::Range;

use firesteel_catalog::{Result, bail};

use super::Regex;
use super::reach::Text;
use super::tree::{Count, Greed, Kind, Node};
use crate::postgres::value::check_size;

/// How many choices may be taken back for one starting position.
const MAX_BACKTRACKS: usize = 1_000_000;

pub struct Search<'a> {
    regex: &'a Regex,
    text: &'a Text<'a>,
    /// From group 1 on.
    pub groups: Vec<Option<Range<usize>>>,
    backtracks: usize,
}

/// Orders ascending positions so that the one to try first comes last.
fn best_last(node: &Node, mut ends: Vec<usize>) -> Vec<usize> {
    if node.greed == Some(Greed::Shortest) {
        ends.reverse();
    }
    ends
}

impl<'a> Search<'a> {
    pub fn new(regex: &'a Regex, text: &'a Text<'a>) -> Self {
        Self { regex, text, groups: Vec::new(), backtracks: 0 }
    }

    /// The best of the ascending `ends` at which the back-references hold.
    pub fn choose(
        &mut self,
        start: usize,
        ends: Vec<usize>,
        wants_groups: bool,
    ) -> Result<Option<usize>> {
        let root = &self.regex.root;
        let mut ends = best_last(root, ends);
        if !wants_groups && !root.has_references {
            return Ok(ends.pop());
        }
        self.groups.resize(self.regex.group_count, None);
        while let Some(end) = ends.pop() {
            if self.divide(root, start..end)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn forget_groups(&mut self, node: &Node) {
        node.groups.clone().for_each(|group| self.groups[group - 1] = None);
    }

    fn count_backtrack(&mut self) -> Result<()> {
        self.backtracks += 1;
        if self.backtracks > MAX_BACKTRACKS {
            bail!(
                STATEMENT_TOO_COMPLEX,
                "a regular expression may not backtrack more than {MAX_BACKTRACKS} times"
            );
        }
        Ok(())
    }

    /// Sets the groups in `node`, which can span `range`. False if a back-reference then fails.
    fn divide(&mut self, node: &Node, range: Range<usize>) -> Result<bool> {
        if !node.needs_dividing() {
            return Ok(true);
        }
        let holds = match &node.kind {
            Kind::Reference { group, count, .. } => self.repeats_group(*group, *count, range),
            Kind::Group(number, inner) => {
                self.groups[number - 1] = Some(range.clone());
                self.divide(inner, range)?
            }
            Kind::Sequence(parts) => self.divide_sequence(parts, range)?,
            Kind::Alternatives(parts) => self.pick_alternative(parts, range)?,
            Kind::Repeat(inner, count) if count.min > 0 && !inner.has_references => {
                // The earlier rounds take their share together, and only the last one captures.
                let earlier = Count { min: count.min - 1, max: count.max.map(|max| max - 1) };
                let (forward, backward) = (self.text.forward(&range), self.text.backward(&range));
                let starts = backward.through(inner, vec![range.end])?;
                let mut ends = forward.repeat(inner, earlier, vec![range.start])?;
                ends.retain(|&end| backward.contains(&starts, end));
                match best_last(node, ends).pop() {
                    Some(start) => self.divide(inner, start..range.end)?,
                    None => false,
                }
            }
            Kind::Repeat(inner, count) => self.divide_rounds(inner, *count, range)?,
            Kind::Class(_) | Kind::Look(_) | Kind::Around { .. } => true,
        };
        if !holds {
            self.forget_groups(node);
        }
        Ok(holds)
    }

    fn repeats_group(&self, group: usize, count: Count, range: Range<usize>) -> bool {
        let Some(unit) = self.groups[group - 1].clone() else { return false };
        let (unit, text) = (&self.text.text[unit], &self.text.text[range]);
        if unit.is_empty() {
            return text.is_empty();
        }
        let is_same = |(a, b): (char, char)| {
            a == b || self.regex.ignores_case && a.to_lowercase().eq(b.to_lowercase())
        };
        if !text.chars().zip(unit.chars().cycle()).all(is_same) {
            return false;
        }
        let (unit, length) = (unit.chars().count(), text.chars().count());
        length.is_multiple_of(unit) && count.allows(length / unit)
    }

    fn pick_alternative(&mut self, parts: &[Node], range: Range<usize>) -> Result<bool> {
        for part in parts {
            let ends = self.text.forward(&range).through(part, vec![range.start])?;
            if ends.last() == Some(&range.end) && self.divide(part, range.clone())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn divide_sequence(&mut self, parts: &[Node], range: Range<usize>) -> Result<bool> {
        let (forward, backward) = (self.text.forward(&range), self.text.backward(&range));
        // For each part, from the last, where it may end for the later ones to match.
        let (mut allowed, mut positions) = (vec![vec![range.end]], 0);
        for (index, part) in parts.iter().skip(1).rev().enumerate() {
            positions += allowed[index].len();
            check_size(positions * size_of::<usize>())?;
            allowed.push(backward.through(part, allowed[index].clone())?);
        }
        let choices = |index: usize, start| {
            let mut ends = forward.through(&parts[index], vec![start])?;
            ends.retain(|&end| backward.contains(&allowed[parts.len() - 1 - index], end));
            Ok(ends)
        };
        self.split(range.start, |index| &parts[index], choices, |done, _| done == parts.len())
    }

    fn divide_rounds(&mut self, inner: &Node, count: Count, range: Range<usize>) -> Result<bool> {
        let may_skip = range.is_empty() && count.min == 0;
        if may_skip && inner.greed == Some(Greed::Shortest) {
            return Ok(true);
        }
        let (forward, backward) = (self.text.forward(&range), self.text.backward(&range));
        let allowed = backward.repeat(inner, Count::ANY, vec![range.end])?;
        let text = self.text.text;
        let choices = |index: usize, start| {
            let mut ends = forward.through(inner, vec![start])?;
            let owed = (count.min as usize).saturating_sub(index + 1);
            // A round may be empty only if there is too little text for those still owed.
            let may_be_empty = owed > 0 && text[start..range.end].chars().nth(owed).is_none();
            let has_more = count.max.is_none_or(|max| index + 1 < max as usize);
            ends.retain(|&end| match end == range.end {
                true => owed == 0,
                false => {
                    has_more && (end > start || may_be_empty) && backward.contains(&allowed, end)
                }
            });
            Ok(ends)
        };
        Ok(self.split(range.start, |_| inner, choices, |_, end| end == range.end)? || may_skip)
    }

    /// Gives one `part` after another the best of its `choices` of an end, until `is_done`. It
    /// keeps its own stack, as a repetition can have a part for each character.
    fn split<'n>(
        &mut self,
        start: usize,
        part: impl Fn(usize) -> &'n Node,
        choices: impl Fn(usize, usize) -> Result<Vec<usize>>,
        is_done: impl Fn(usize, usize) -> bool,
    ) -> Result<bool> {
        // Each untried choice: the number of a part, and its range.
        let (mut untried, mut next) = (Vec::new(), Some((0, start)));
        loop {
            if let Some((index, start)) = next.take() {
                let ends = best_last(part(index), choices(index, start)?);
                if ends.is_empty() {
                    self.count_backtrack()?;
                }
                untried.extend(ends.into_iter().map(|end| (index, start..end)));
                check_size(size_of_val(untried.as_slice()))?;
            }
            let Some((index, range)) = untried.pop() else { return Ok(false) };
            let end = range.end;
            self.forget_groups(part(index));
            if !self.divide(part(index), range)? {
                self.count_backtrack()?;
            } else if is_done(index + 1, end) {
                return Ok(true);
            } else {
                next = Some((index + 1, end));
            }
        }
    }
}
