//! Random SQL from a grammar.

use rand::prelude::*;

/// Each kind of phrase, written `<kind>` in a rule: its name, how many of its first rules end
/// the recursion (0 if it has none), and its rules.
pub type Grammar = [(&'static str, usize, &'static [&'static str])];

pub fn expand(grammar: &Grammar, rng: &mut StdRng, rule: &str, depth: usize) -> String {
    let first = grammar
        .iter()
        .filter_map(|entry| Some((rule.find(&format!("<{}>", entry.0))?, entry)))
        .min_by_key(|(at, _)| *at);
    let Some((at, &(kind, leaves, rules))) = first else { return rule.to_owned() };
    let choices =
        if leaves > 0 && (depth > 3 || rng.random_bool(0.4)) { &rules[..leaves] } else { rules };
    let chosen = choices.choose(rng).unwrap();
    format!(
        "{}{}{}",
        &rule[..at],
        expand(grammar, rng, chosen, depth + 1),
        expand(grammar, rng, &rule[at + kind.len() + 2..], depth)
    )
}

/// How many times over to run a random test. More than once is for long runs by hand.
pub fn rounds() -> usize {
    std::env::var("FIRESTEEL_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

/// How long a test that can go on for any time is to run, if this is a long run by hand.
pub fn long_run() -> Option<std::time::Duration> {
    let seconds = std::env::var("FIRESTEEL_TEST_SECONDS").ok()?;
    Some(std::time::Duration::from_secs(seconds.parse().unwrap()))
}
