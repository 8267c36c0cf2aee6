//! The latest values that OBSERVE hints have reported.

use std::collections::VecDeque;

use firesteel_catalog::Oid;
use itertools::Itertools;
use parking_lot::Mutex;

use super::table::{Row, SystemTable, row};
use crate::postgres::context::Context;

const MAX_ROWS: usize = 1000;
/// Longer names and values are cut short, so that the table's size is bounded too.
const MAX_TEXT_BYTES: usize = 4096;

pub const TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_040,
    name: "observations",
    columns: "statement_id int8, pid int4, observed_at timestamptz, name text, expression text,
        value text",
    rows: |sources| {
        let all = sources.engine.resources.observations.0.lock();
        Ok(all
            .iter()
            .filter(|own| sources.resolver.rights().holds(own.0))
            .map(|own| own.1.clone())
            .collect())
    },
}];

/// Each with the role whose query made it.
#[derive(Default)]
pub struct Observations(Mutex<VecDeque<(Oid, Row)>>);

fn bounded(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

impl Observations {
    /// Records one observation's values, and sends them to the client.
    pub fn publish(&self, name: &str, values: Vec<(String, Option<String>)>, context: &Context) {
        let shown = values.iter().format_with(", ", |(label, value), write| {
            write(&format_args!("{label} = {}", value.as_deref().map_or("NULL", bounded)))
        });
        context.notice(format!("observation {name}: {shown}"));
        let (now, mut rows) = (format!("{:.6}", jiff::Timestamp::now()), self.0.lock());
        rows.extend(values.iter().map(|(label, value)| {
            let row = row! {
                statement_id: context.statement_number(),
                pid: context.identity.process_id,
                observed_at: now,
                name: bounded(name),
                expression: bounded(label),
                value: value.as_deref().map(bounded),
            };
            (context.settings().role, row)
        }));
        let excess = rows.len().saturating_sub(MAX_ROWS);
        rows.drain(..excess);
    }
}
