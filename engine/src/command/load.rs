//! COPY INTO. The files are noted in the transaction that adds their rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_catalog::{
    Change, Column, LoadedFiles, Location, Privileges, Relation, Result, SqlState, Type, error,
};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::bind::{Binder, Loading, writable_table};
use crate::connection::{Connection, Lock, Outcome, Rows};
use crate::copy::chosen_columns;
use crate::parse::{Command, CopyInto, LoadSource, Name, Statement, parse};
use crate::postgres::context::Severity;
use crate::postgres::names::{Resolver, quote_identifier};
use crate::postgres::value::collect;
use crate::resources::blocking;
use crate::storage::{BadRow, Load, format_named};
use crate::write::Shape;

const REJECTS: [(&str, Type); 5] = [
    ("file", Type::TEXT),
    ("line", Type::INT8),
    ("error", Type::TEXT),
    ("content", Type::TEXT),
    ("rejected_at", Type::TIMESTAMPTZ),
];

pub fn columns() -> Arc<[Column]> {
    ["files_loaded", "files_skipped", "rows_loaded", "rows_rejected"]
        .map(|name| Column::new(name, Type::INT8))
        .into()
}

fn loaded_into(table: Option<&Arc<Relation>>) -> Option<LoadedFiles> {
    Some(table?.table()?.rows.loaded.clone())
}

impl Connection {
    pub(super) async fn copy_into(
        &mut self,
        statement: &Statement,
        copy: &CopyInto,
    ) -> Result<Outcome> {
        self.context.rights().require_server_files()?;
        let find = |resolver: &Resolver| writable_table(resolver, &copy.table, Privileges::INSERT);
        let oid = self.lock("COPY INTO", Lock::Write, find).await?.oid;
        self.take_turn(("load", oid), |catalog| loaded_into(catalog.relation(oid))).await?;
        let rejects = match &copy.rejects {
            Some(name) => Some(self.rejects_table(name).await?),
            None => None,
        };
        let table = self.current(oid)?;
        let earlier = loaded_into(Some(&table)).filter(|_| !copy.is_forced).unwrap_or_default();
        let load = Load::new(self.engine.files.clone(), earlier, rejects.is_some());
        let (triage, load) = (load.triage.clone(), Arc::new(Mutex::new(load)));
        let added = match &copy.source {
            LoadSource::Location(location) => {
                self.load_files(&table, copy, location, &load).await?
            }
            LoadSource::Query(_) => self.load_query(&table, statement, copy, &load).await?,
        };
        let (taken, skipped) = self.concluded(&load.lock())?;
        let bad = triage.take_rejected();
        let counts = [
            taken.values().filter(|own| !own.is_rejected).count(),
            skipped,
            added as usize,
            bad.len(),
        ];
        if let Some(rejects) = rejects.filter(|_| !bad.is_empty()) {
            self.store_rejects(&self.current(rejects.oid)?, bad).await?;
        }
        if !taken.is_empty() {
            self.apply(Change::Load(oid, Some(taken)))?;
        }
        let counts = counts.iter().map(|&own| collect([Some(own as i64)])).try_collect()?;
        let summary = RecordBatch::try_new(Column::arrow_schema(&columns()), counts)?;
        Ok(Outcome::Rows(Rows::ready(columns(), vec![summary]).tagged(format!("COPY {added}"))))
    }

    /// The files that were taken, and the number that were skipped.
    fn concluded(&self, load: &Load) -> Result<(LoadedFiles, usize)> {
        blocking(|| load.require_unchanged())?;
        if load.growing > 0 {
            self.context.notice(format!(
                "files that are still being written were left for the next load: {}",
                load.growing
            ));
        }
        if let [first, others @ ..] = &load.changed[..] {
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(" (as have {} more)", others.len())
            };
            let message = format!(
                "file \"{first}\" has changed since it was loaded{others}, and is not loaded again"
            );
            self.context.report(Severity::Warning, SqlState::WARNING, message);
        }
        Ok((load.taken.clone(), load.skipped))
    }

    async fn load_files(
        &mut self,
        table: &Arc<Relation>,
        copy: &CopyInto,
        location: &str,
        load: &Arc<Mutex<Load>>,
    ) -> Result<u64> {
        let location = Location::parse(location)?.join(copy.pattern.as_deref().unwrap_or_default());
        let (format, options) =
            (copy.format.as_deref().map(format_named).transpose()?, copy.options.clone());
        let targets = chosen_columns(&table.columns, &copy.columns)?
            .into_iter()
            .map(|at| table.columns[at].clone())
            .collect_vec();
        let (own, are_listed) = (load.clone(), !copy.columns.is_empty());
        let survey = move |_: &mut Binder| {
            own.lock().as_columns((&location, format, &options), &targets, are_listed)
        };
        let (mut added, triage) = (0, load.lock().triage.clone());
        for files in self.bind(&[], survey).await? {
            let (own, files) = (table.clone(), Arc::new(files));
            let (write, rows) = self
                .run_plan(false, false, &[], move |binder| binder.bind_load(&own, files.clone()))
                .await?;
            added += self
                .store(
                    &self.current(table.oid)?,
                    Shape { triage: Some(triage.clone()), ..write.shape },
                    rows,
                )
                .await?;
        }
        Ok(added)
    }

    async fn load_query(
        &mut self,
        table: &Arc<Relation>,
        statement: &Statement,
        copy: &CopyInto,
        load: &Arc<Mutex<Load>>,
    ) -> Result<u64> {
        let format = copy.format.as_deref().map(format_named).transpose()?;
        let loading = Arc::new(Loading::new(
            load.clone(),
            format,
            copy.pattern.clone(),
            copy.options.clone(),
        ));
        let (statement, target, own) = (statement.clone(), table.clone(), loading.clone());
        let bind = move |binder: &mut Binder| match statement.command() {
            Command::CopyInto(copy) if let LoadSource::Query(query) = &copy.source => {
                binder.bind_loaded_query(&target, &copy.columns, query, own.clone())
            }
            _ => Err(firesteel_catalog::Error::internal("a load has no query")),
        };
        let (write, rows) = match self.run_plan(false, false, &[], bind).await {
            Err(_) if loading.found_no_rows() => return Ok(0),
            started => started?,
        };
        let triage = Some(load.lock().triage.clone());
        self.store(table, Shape { triage, ..write.shape }, rows).await
    }

    /// It is made if it is missing.
    async fn rejects_table(&mut self, name: &Name) -> Result<Arc<Relation>> {
        let definition =
            REJECTS.iter().map(|(name, ty)| format!("{name} {}", ty.sql_name())).join(", ");
        if Resolver::new(&self.context).relation(&name.parts)?.is_none() {
            let quoted = name.parts.iter().map(|own| quote_identifier(own)).join(".");
            for statement in parse(&format!("CREATE TABLE {quoted} ({definition})"))? {
                Box::pin(self.dispatch(&statement, &[]))
                    .await
                    .map_err(|error| error.without_place())?;
            }
        }
        let table = self
            .lock("COPY INTO", Lock::Write, |own| writable_table(own, name, Privileges::INSERT))
            .await?;
        if !table.columns.iter().map(|own| (own.name.as_str(), own.ty)).eq(REJECTS) {
            return Err(error!(DATATYPE_MISMATCH, "\"{}\" is not a table for rejects", table.name)
                .with_detail(format!("Its columns must be ({definition}).")));
        }
        Ok(table)
    }

    async fn store_rejects(&mut self, table: &Arc<Relation>, rows: Vec<BadRow>) -> Result<()> {
        let now = self.context.statement_start();
        let batch = |rows: &[BadRow]| {
            let columns = vec![
                collect(rows.iter().map(|own| own.file.as_ref().map(Location::to_string)))?,
                collect(rows.iter().map(|own| own.line.map(|line| line as i64)))?,
                collect(rows.iter().map(|own| Some(own.error.message())))?,
                collect(rows.iter().map(|own| own.text.as_deref()))?,
                collect(rows.iter().map(|_| Some(now)))?,
            ];
            Ok(RecordBatch::try_new(Column::arrow_schema(&table.columns), columns)?)
        };
        let batches = rows.chunks(crate::exec::BATCH_ROWS).map(batch).collect::<Result<_>>()?;
        let count = self
            .store(table, Shape::appending(), Rows::ready(table.columns.clone(), batches))
            .await?;
        self.context.report(
            Severity::Warning,
            SqlState::WARNING,
            format!("{count} rejected; see table \"{}\"", table.name),
        );
        Ok(())
    }
}
