//! A pattern as a tree, in which each part knows whether it prefers a long match or a short one.

use std::ops::Range;
use std::sync::Arc;

use regex_syntax::hir::{self, Capture, ClassUnicode, Hir, Look, Repetition};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Greed {
    Longest,
    Shortest,
}

#[derive(Clone, Copy)]
pub struct Count {
    pub min: u32,
    pub max: Option<u32>,
}

impl Count {
    pub const ONCE: Self = Self { min: 1, max: Some(1) };
    pub const ANY: Self = Self { min: 0, max: None };

    pub fn allows(self, count: usize) -> bool {
        count >= self.min as usize && self.max.is_none_or(|max| count <= max as usize)
    }
}

pub enum Kind {
    Class(ClassUnicode),
    Look(Look),
    Around {
        is_behind: bool,
        is_negated: bool,
        inner: Box<Node>,
    },
    /// The text of a group, `count` times. It can only match where the group's `pattern` would.
    Reference {
        group: usize,
        count: Count,
        pattern: Arc<Node>,
    },
    Group(usize, Arc<Node>),
    Sequence(Vec<Node>),
    Alternatives(Vec<Node>),
    Repeat(Box<Node>, Count),
}

pub struct Node {
    pub kind: Kind,
    pub greed: Option<Greed>,
    /// Whether some parts of it are greedy and others lazy.
    is_mixed: bool,
    /// The numbers of the groups in it.
    pub groups: Range<usize>,
    pub has_references: bool,
    has_look_around: bool,
    /// In characters, if all its matches are equally long.
    width: Option<usize>,
    /// These two count a reference as a copy of its group.
    pub size: usize,
    pub depth: usize,
}

impl Node {
    /// Without a `greed` of its own, a node has that of its first part that has any.
    pub fn new(kind: Kind, greed: Option<Greed>) -> Self {
        let times = |inner: &Self, count: &Count| {
            inner.width.filter(|_| count.max == Some(count.min))?.checked_mul(count.min as usize)
        };
        let (parts, width): (&[Self], _) = match &kind {
            Kind::Class(_) => (&[], Some(1)),
            Kind::Look(_) | Kind::Around { .. } => (&[], Some(0)),
            Kind::Reference { .. } => (&[], None),
            Kind::Group(_, inner) => (std::slice::from_ref(inner), inner.width),
            Kind::Repeat(inner, count) => (std::slice::from_ref(inner), times(inner, count)),
            Kind::Sequence(parts) => {
                (parts, parts.iter().try_fold(0, |sum, part| part.width?.checked_add(sum)))
            }
            Kind::Alternatives(parts) => {
                let widths = parts.iter().map(|part| part.width);
                (parts, widths.reduce(|a, b| a.filter(|_| a == b)).flatten())
            }
        };
        let (hidden, own_group) = match &kind {
            Kind::Around { inner, .. } => (Some(&**inner), 0..0),
            Kind::Reference { pattern, .. } => (Some(&**pattern), 0..0),
            Kind::Group(number, _) => (None, *number..number + 1),
            _ => (None, 0..0),
        };
        let groups = [own_group].into_iter().chain(parts.iter().map(|part| part.groups.clone()));
        let groups = groups.filter(|range| !range.is_empty()).reduce(|a, b| a.start..b.end);
        let greed = greed.or(parts.iter().find_map(|part| part.greed));
        // A class takes memory for each of its ranges.
        let own_size = if let Kind::Class(class) = &kind { class.ranges().len() / 16 } else { 0 };
        let sizes = parts.iter().chain(hidden).map(|part| part.size);
        Self {
            greed,
            is_mixed: parts.iter().any(|part| part.clashes_with(greed)),
            groups: groups.unwrap_or_default(),
            has_references: matches!(kind, Kind::Reference { .. })
                || parts.iter().any(|part| part.has_references),
            has_look_around: matches!(kind, Kind::Around { .. })
                || parts.iter().any(|part| part.has_look_around),
            width,
            size: sizes.fold(1 + own_size, usize::saturating_add),
            depth: 1 + parts.iter().chain(hidden).map(|part| part.depth).max().unwrap_or(0),
            kind,
        }
    }

    /// Neighbours that have no groups and agree in greed become one part, since PostgreSQL gives
    /// them the longest or shortest share of a match together, not one by one.
    pub fn sequence(atoms: Vec<Self>) -> Self {
        let (mut parts, mut run, mut greed) = (Vec::new(), Vec::new(), None);
        let end_run = |run: Vec<Self>| (!run.is_empty()).then(|| Self::joined(run));
        for atom in atoms {
            if atom.needs_dividing() || atom.clashes_with(greed) {
                parts.extend(end_run(std::mem::take(&mut run)).into_iter().chain([atom]));
                greed = None;
            } else {
                greed = greed.or(atom.greed);
                run.push(atom);
            }
        }
        parts.extend(end_run(run));
        Self::joined(parts)
    }

    fn joined(parts: Vec<Self>) -> Self {
        <[Self; 1]>::try_from(parts)
            .map_or_else(|parts| Self::new(Kind::Sequence(parts), None), |[only]| only)
    }

    fn clashes_with(&self, greed: Option<Greed>) -> bool {
        self.is_mixed || self.greed.zip(greed).is_some_and(|(own, other)| own != other)
    }

    /// Whether it matters how its match is shared among its parts.
    pub fn needs_dividing(&self) -> bool {
        self.has_references || !self.groups.is_empty()
    }

    /// Whether a finite automaton can tell what matches.
    pub fn is_regular(&self) -> bool {
        !self.has_references && !self.has_look_around
    }

    /// True of a chain of fixed widths and repeated single characters, all of one greed. Of any
    /// two ways to match one, taking the further position at each link is a third. So one way is
    /// best at every link, and both sets of rules choose it.
    pub fn agrees_with_perl(&self) -> bool {
        let is_chain = match &self.kind {
            Kind::Group(_, inner) => inner.agrees_with_perl(),
            Kind::Sequence(parts) => parts.iter().all(Self::agrees_with_perl),
            Kind::Alternatives(parts) => {
                self.width.is_some() && parts.iter().all(Self::agrees_with_perl)
            }
            Kind::Repeat(inner, _) => {
                inner.groups.is_empty() && (self.width.is_some() || inner.width == Some(1))
            }
            _ => true,
        };
        is_chain && self.is_regular() && !self.is_mixed
    }

    /// The pattern without look-around. A reference becomes a copy of its group, without the
    /// constraints, which held only where the group matched.
    pub fn hir(&self, is_copy: bool) -> Hir {
        let all = |parts: &[Self]| parts.iter().map(|part| part.hir(is_copy)).collect();
        let repeated = |inner: Hir, &Count { min, max }| {
            let greedy = self.greed != Some(Greed::Shortest);
            Hir::repetition(Repetition { min, max, greedy, sub: Box::new(inner) })
        };
        match &self.kind {
            Kind::Class(class) => Hir::class(hir::Class::Unicode(class.clone())),
            Kind::Look(look) if !is_copy => Hir::look(*look),
            Kind::Look(_) | Kind::Around { .. } => Hir::empty(),
            Kind::Reference { count, pattern, .. } => repeated(pattern.hir(true), count),
            Kind::Group(_, inner) if is_copy => inner.hir(true),
            Kind::Group(number, inner) => {
                let sub = Box::new(inner.hir(false));
                Hir::capture(Capture { index: *number as u32, name: None, sub })
            }
            Kind::Sequence(parts) => Hir::concat(all(parts)),
            Kind::Alternatives(parts) => Hir::alternation(all(parts)),
            Kind::Repeat(inner, count) => repeated(inner.hir(is_copy), count),
        }
    }
}
