//! PostgreSQL's regular expressions.
//!
//! Of the matches that start first, PostgreSQL takes the longest, or the shortest if the pattern
//! as a whole is lazy, and then divides it among the groups. regex-automata follows Perl, which
//! takes the first way to match that it tries. Both agree on where a match starts, and for most
//! patterns on everything, so `search` does only what is left.
//!
//! | File | Duty |
//! |---|---|
//! | `options` | Flags, given apart or at the start of a pattern |
//! | `syntax` | Reading a pattern |
//! | `tree` | A pattern, and what each part of it prefers |
//! | `reach` | Where a part can end, given where it starts |
//! | `search` | Choosing a match, and dividing it among the groups |

mod options;
mod reach;
mod search;
mod syntax;
mod tree;

use std::ops::Range;

use firesteel_catalog::{Error, Result, error};
use regex_automata::{Anchored, Input, MatchKind, meta};

use self::options::Options;
use self::reach::Text;
use self::search::Search;
use self::tree::{Greed, Node};
use crate::postgres::interrupt::Interrupt;

/// Enough for `\w{255}`, whose class has all of Unicode's letters.
const MAX_AUTOMATON_BYTES: usize = 32 << 20;

fn invalid(reason: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}")
}

fn too_complex() -> Error {
    invalid("regular expression is too complex")
}

/// How a match is found, once `Regex::first` has shown where one may start.
enum Method {
    /// Perl's rules give PostgreSQL's match and groups.
    First,
    /// This automaton finds the end.
    Longest(meta::Regex),
    Search,
}

pub struct Regex {
    root: Node,
    /// Leaves out what no automaton can check, so it matches wherever the pattern does.
    first: meta::Regex,
    method: Method,
    pub group_count: usize,
    ignores_case: bool,
}

pub struct Found<'t> {
    text: &'t str,
    pub range: Range<usize>,
    /// From group 1 on. Empty unless they were asked for.
    groups: Vec<Option<Range<usize>>>,
}

impl<'t> Found<'t> {
    /// Group 0 is the whole match.
    pub fn span(&self, group: usize) -> Option<Range<usize>> {
        match group.checked_sub(1) {
            Some(index) => self.groups.get(index)?.clone(),
            None => Some(self.range.clone()),
        }
    }

    pub fn get(&self, group: usize) -> Option<&'t str> {
        self.text.get(self.span(group)?)
    }
}

impl Regex {
    /// The `g` flag is left to the caller.
    pub fn new(pattern: &str, flags: &str) -> Result<Self> {
        let (options, pattern) = Options::read(flags, pattern)?;
        let (root, group_count) = syntax::parse(pattern, &options)?;
        let hir = root.hir(false);
        let automaton = |kind| {
            let config =
                meta::Config::new().match_kind(kind).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
            meta::Builder::new().configure(config).build_from_hir(&hir).map_err(|_| too_complex())
        };
        let method = if root.agrees_with_perl() {
            Method::First
        } else if root.is_regular() && root.greed != Some(Greed::Shortest) {
            Method::Longest(automaton(MatchKind::All)?)
        } else {
            Method::Search
        };
        let first = automaton(MatchKind::LeftmostFirst)?;
        Ok(Self { root, first, method, group_count, ignores_case: options.ignores_case })
    }

    pub fn is_match(&self, text: &str, interrupt: &Interrupt) -> Result<bool> {
        match self.root.is_regular() {
            true => Ok(self.first.is_match(text)),
            false => Ok(self.find(text, 0, false, interrupt)?.is_some()),
        }
    }

    /// The first match that starts at byte `from` or later.
    pub fn find<'t>(
        &self,
        text: &'t str,
        mut from: usize,
        wants_groups: bool,
        interrupt: &Interrupt,
    ) -> Result<Option<Found<'t>>> {
        let wants_groups = wants_groups && self.group_count > 0;
        let walks = Text::new(text, interrupt);
        let ends_in =
            |range: Range<usize>| walks.forward(&range).through(&self.root, vec![range.start]);
        while from <= text.len() {
            let input = Input::new(text).range(from..);
            if wants_groups && matches!(self.method, Method::First) {
                let mut all = self.first.create_captures();
                self.first.search_captures(&input, &mut all);
                let groups = all.iter().skip(1).map(|span| Some(span?.range())).collect();
                return Ok(all.get_match().map(|all| Found { text, range: all.range(), groups }));
            }
            let Some(first) = self.first.search(&input) else { break };
            let start = first.start();
            let ends = match &self.method {
                Method::First => {
                    return Ok(Some(Found { text, range: first.range(), groups: Vec::new() }));
                }
                Method::Longest(longest) => {
                    let input = input.range(start..).anchored(Anchored::Yes);
                    longest.search_half(&input).map(|end| end.offset()).into_iter().collect()
                }
                // The shortest match ends no later than any other.
                Method::Search if self.root.is_regular() => ends_in(first.range())?,
                Method::Search => ends_in(start..text.len())?,
            };
            let mut search = Search::new(self, &walks);
            if let Some(end) = search.choose(start, ends, wants_groups)? {
                return Ok(Some(Found { text, range: start..end, groups: search.groups }));
            }
            from = after_character(text, start);
        }
        Ok(None)
    }

    /// Each match from byte `from` on. An empty one may come right after another.
    pub fn find_all<'t>(
        &self,
        text: &'t str,
        from: usize,
        wants_groups: bool,
        interrupt: &Interrupt,
    ) -> impl Iterator<Item = Result<Found<'t>>> {
        let mut next = Some(from);
        std::iter::from_fn(move || {
            let found = self.find(text, next.take()?, wants_groups, interrupt).transpose()?;
            next = found.as_ref().ok().map(|Found { range, .. }| match range.is_empty() {
                true => after_character(text, range.end),
                false => range.end,
            });
            Some(found)
        })
    }
}

/// Past the end, if there is no character at `at`.
fn after_character(text: &str, at: usize) -> usize {
    at + text[at..].chars().next().map_or(1, char::len_utf8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn patterns() -> impl Strategy<Value = String> {
        let atom = prop::sample::select(vec!["a", "b", "é", ".", "[ab]", "(?:a|b)", "(?:ab|a)"]);
        let count = || prop::sample::select(vec!["", "", "*", "+", "?", "{1,2}", "*?", "??"]);
        let leaf = prop_oneof![
            8 => (atom, count()).prop_map(|(atom, count)| format!("{atom}{count}")),
            1 => prop::sample::select(vec!["^", "$", r"\y"]).prop_map(str::to_owned),
        ];
        leaf.prop_recursive(3, 8, 3, move |inner| {
            prop_oneof![
                3 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
                2 => (inner.clone(), count()).prop_map(|(part, count)| format!("({part}){count}")),
                1 => (inner.clone(), inner).prop_map(|(a, b)| format!("{a}|{b}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn the_automata_find_what_the_search_does(pattern in patterns(), text in "[aabé ]{0,7}") {
            let all = |regex: &Regex| -> Vec<_> {
                let interrupt = Interrupt::default();
                let found = regex.find_all(&text, 0, true, &interrupt).map(Result::unwrap);
                found.map(|found| (found.range, found.groups)).collect()
            };
            // The constraint always holds, and leaves everything to the search.
            let searched = Regex::new(&format!("(?:{pattern})(?=)"), "").unwrap();
            prop_assert_eq!(all(&Regex::new(&pattern, "").unwrap()), all(&searched));
        }
    }
}
