//! SET and SHOW.

use std::sync::Arc;

use firesteel_catalog::{Column, Result};

use crate::connection::{Connection, Outcome, Rows, text_columns};
use crate::postgres::settings::{DEFINITIONS, Scope, is_resource_setting, proper_name};

pub fn columns(name: Option<&str>) -> Arc<[Column]> {
    name.map_or_else(
        || text_columns(&["name", "setting"]),
        |name| text_columns(&[proper_name(name)]),
    )
}

impl Connection {
    /// With no value, resets.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let scope = if name.starts_with("transaction_") { Scope::Transaction } else { scope };
        if value.is_some() && is_resource_setting(name) {
            self.context.notice(format!("{name} has no effect: it is for a Spark cluster"));
        }
        match name {
            "session_authorization" => self.context.set_session_role(value, scope),
            _ => self.context.set(name, value, scope),
        }
    }

    pub(super) fn show(&self, name: Option<&str>) -> Result<Outcome> {
        let settings = self.context.settings();
        let names: Vec<String> = name.map_or_else(
            || DEFINITIONS.iter().map(|found| found.name.to_owned()).collect(),
            |name| vec![name.to_owned()],
        );
        let values = names
            .iter()
            .map(|name| settings.get(name).map(str::to_owned))
            .collect::<Result<_>>()?;
        Rows::of_text(
            "SHOW",
            columns(name),
            if name.is_some() { vec![values] } else { vec![names, values] },
        )
        .map(Outcome::Rows)
    }
}
