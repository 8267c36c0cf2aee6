//! Starts a COPY. Its data then passes through the [`Outcome`], unless it goes to a location.

use std::sync::Arc;

use firesteel_catalog::{Error, Privileges, RelationKind, Result, bail};
use itertools::Itertools;

use crate::bind::{Binder, Parameter, writable_table};
use crate::connection::{Connection, Lock, Outcome, Rows};
use crate::copy::{CopyIn, CopyOut, Export, Options, chosen_columns};
use crate::parse::{
    At, Command, CopyArgument, CopyCommand, CopySubject, Name, Statement, parse_query,
};
use crate::postgres::names::Resolver;
use crate::resources::blocking;

impl Connection {
    pub(crate) async fn copy(
        &mut self,
        CopyCommand { subject, location, options }: &CopyCommand,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let export = location.as_ref().map(|own| self.prepare_export(own, options)).transpose()?;
        // An export's hints choose its files.
        let may_number = export.as_ref().is_some_and(|own| own.is_folder);
        let (rows, has_numbers) = match subject {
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
                if export.is_none() {
                    Options::new(options, false, &table.columns, &chosen)?;
                }
                (self.table_rows(name, names).await.map_err(Error::without_place)?, false)
            }
            CopySubject::OutOfQuery(statement)
                if may_number && matches!(statement.command(), Command::Query(_)) =>
            {
                let own = statement.clone();
                let bind =
                    move |binder: &mut Binder| binder.bind_stored_query(own.command().as_query()?);
                let (write, rows) = self.run_plan(false, false, parameters, bind).await?;
                (rows, write.shape.file_number.is_some())
            }
            CopySubject::OutOfQuery(statement) => {
                (self.statement_rows(statement, parameters).await?, false)
            }
        };
        let Some(export) = export else {
            let options =
                Options::new(options, false, &rows.columns, &chosen_columns(&rows.columns, &[])?)?;
            return Ok(Outcome::CopyOut(Box::new(CopyOut::new(
                rows,
                options,
                self.context.clone(),
            ))));
        };
        let write = export.clone().write(rows, has_numbers, self.engine.clone(), self.executor());
        let (files, count) = self.on_query_threads(write).await?;
        blocking(|| export.publish(files, &self.engine.files.stores))?;
        Ok(Outcome::Done(format!("COPY {count}")))
    }

    fn prepare_export(
        &self,
        location: &str,
        options: &[(String, CopyArgument)],
    ) -> Result<Arc<Export>> {
        self.context.rights().require_writing_files()?;
        let export = Export::new(location, options)?;
        if self.databases.is_own(&export.location) {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "\"{}\" is among the server's own files",
                export.location
            );
        }
        blocking(|| export.examine(&self.engine.files.stores)).map(|_| Arc::new(export))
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
