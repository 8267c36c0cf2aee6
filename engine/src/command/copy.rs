//! Starts a COPY. Its data then passes through the [`Outcome`].

use firesteel_catalog::{Error, Privileges, RelationKind, Result, bail};
use itertools::Itertools;

use crate::bind::{Binder, Parameter, writable_table};
use crate::connection::{Connection, Lock, Outcome, Rows};
use crate::copy::{CopyIn, CopyOut, Options, chosen_columns};
use crate::parse::{At, Command, CopyCommand, CopySubject, Name, Statement, parse_query};
use crate::postgres::names::Resolver;

impl Connection {
    pub(crate) async fn copy(
        &mut self,
        CopyCommand { subject, options }: &CopyCommand,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let (rows, options) = match subject {
            CopySubject::IntoTable(name, names) => {
                let find = |resolver: &Resolver| {
                    if resolver.require_relation(&name.parts).at(name.place)?.view().is_some() {
                        bail!(WRONG_OBJECT_TYPE, "cannot copy to view \"{}\"", name.last());
                    }
                    writable_table(resolver, name, Privileges::INSERT)
                };
                let table = self.lock("COPY FROM", Lock::Write, find).await?;
                let chosen = chosen_columns(&table.columns, names)?;
                let options = Options::new(options, true, &table.columns, &chosen)?;
                return CopyIn::new(self, table, &chosen, options).map(Outcome::CopyIn);
            }
            CopySubject::OutOfTable(name, names) => {
                let resolver = Resolver::new(&self.context);
                let table = resolver.require_relation(&name.parts).at(name.place)?.clone();
                if table.query().is_some() || matches!(table.kind, RelationKind::Sequence(_)) {
                    let (noun, name) = (table.noun(), &table.name);
                    bail!(WRONG_OBJECT_TYPE, "cannot copy from {noun} \"{name}\"");
                }
                let chosen = chosen_columns(&table.columns, names)?;
                let options = Options::new(options, false, &table.columns, &chosen)?;
                (self.table_rows(name, names).await.map_err(Error::without_place)?, options)
            }
            CopySubject::OutOfQuery(statement) => {
                let rows = self.statement_rows(statement, parameters).await?;
                let all = chosen_columns(&rows.columns, &[])?;
                let options = Options::new(options, false, &rows.columns, &all)?;
                (rows, options)
            }
        };
        Ok(Outcome::CopyOut(Box::new(CopyOut::new(rows, options, self.context.clone()))))
    }

    async fn table_rows(&self, table: &Name, columns: &[String]) -> Result<Rows> {
        let quoted = |names: &[String], separator| {
            names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).join(separator)
        };
        let columns = if columns.is_empty() { "*".to_owned() } else { quoted(columns, ", ") };
        let query = parse_query(&format!("SELECT {columns} FROM {}", quoted(&table.parts, ".")))?;
        let bind = move |binder: &mut Binder| Ok(((), binder.bind_query(&query)?));
        Ok(self.run_plan(false, false, &[], bind).await?.1)
    }

    async fn statement_rows(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Rows> {
        if !matches!(statement.command(), Command::Modify(_)) {
            return self.query(statement, parameters).await;
        }
        match self.modify(statement, parameters, None).await? {
            Outcome::Rows(rows) => Ok(rows),
            _ => bail!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause"),
        }
    }
}
