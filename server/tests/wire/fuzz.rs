//! Mutated input for each parser that we wrote. Any answer or refusal will do, but not an internal
//! error, a crash or a hang. FIRESTEEL_TEST_SECONDS runs each for that long, from a new seed.

mod data;
mod mutate;
mod sql;

use std::collections::BTreeMap;
use std::time::Instant;

use rand::prelude::*;

use crate::grammar::long_run;
use crate::raw::Raw;
use crate::server::Server;

pub struct Fuzzer {
    server: Server,
    raw: Raw,
    rng: StdRng,
    started: Instant,
    cases: usize,
    accepted: usize,
    /// What was sent last.
    input: String,
    /// The shortest input for each kind of fault.
    faults: BTreeMap<String, String>,
}

impl Fuzzer {
    fn start() -> Self {
        let server = Server::start(&["--memory-limit", "256MB"]);
        let mut raw = Raw::connect(&server);
        raw.query("SET statement_timeout = '2s'");
        let rng = StdRng::seed_from_u64(long_run().map_or(7432, |_| rand::random()));
        Self {
            server,
            raw,
            rng,
            started: Instant::now(),
            cases: 0,
            accepted: 0,
            input: String::new(),
            faults: BTreeMap::new(),
        }
    }

    /// A short run has `cases`.
    fn goes_on(&self, cases: usize) -> bool {
        long_run().map_or(self.cases < cases, |time| self.started.elapsed() < time)
    }

    /// Reads the answer to what was sent for `input`, and gives its error's message, if it has one.
    fn judge(&mut self, input: String) -> Option<String> {
        self.input = input;
        let mut error = None;
        loop {
            match self.raw.read() {
                (b'E', fields) => error = Some(String::from_utf8_lossy(&fields).into_owned()),
                (b'Z', _) => break,
                _ => {}
            }
        }
        let field = |code| error.as_ref()?.split('\0').find_map(|own| own.strip_prefix(code));
        self.cases += 1;
        self.accepted += usize::from(error.is_none());
        if field('C') == Some("XX000") {
            self.report(field('M')?);
        }
        field('M').map(str::to_owned)
    }

    fn query(&mut self, sql: &str) -> Option<String> {
        self.raw.send(b'Q', &[sql.replace('\0', " ").as_bytes(), b"\0"]);
        self.judge(sql.to_owned())
    }

    fn report(&mut self, fault: &str) {
        let kind = fault.chars().filter(|own| !own.is_ascii_digit()).take(70).collect();
        let example = format!("{fault}\n    {}", self.input);
        let known = self.faults.entry(kind).or_insert(example.clone());
        if example.len() < known.len() {
            *known = example;
        }
    }

    fn finish(self) {
        println!("{} cases, of which {} were accepted", self.cases, self.accepted);
        assert!(
            self.faults.is_empty(),
            "{}",
            self.faults.values().cloned().collect::<Vec<_>>().join("\n")
        );
        assert!(0 < self.accepted && self.accepted < self.cases, "the mutations are of no use");
    }
}

impl Drop for Fuzzer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the last input was {}", self.input);
        }
    }
}
