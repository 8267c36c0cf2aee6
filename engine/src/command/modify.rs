//! Runs INSERT, UPDATE, DELETE and MERGE.

use std::sync::Arc;

use firesteel_catalog::{Claim, Relation, Result};

use crate::bind::{Binder, Parameter, Write, writable_table};
use crate::connection::{Connection, Lock, Outcome, Reusable, Rows};
use crate::parse::{Action, Modify, Statement};
use crate::write::Written;

/// After losing its rows this many times, a statement goes before newer transactions.
const PATIENT_ATTEMPTS: usize = 2;

impl Connection {
    /// At READ COMMITTED, a statement that meets another's change to its rows waits for that
    /// transaction, and then runs again on what it left.
    pub(crate) async fn modify(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
        reusable: Option<&Reusable>,
    ) -> Result<Outcome> {
        let modify = statement.command().as_modify()?;
        let overwrites = modify.insert().is_some_and(|insert| insert.overwrite);
        let lock = if overwrites { Lock::Exclusive } else { Lock::Write };
        let mut attempts = 0;
        let (write, written) = loop {
            let table = self
                .lock(modify.verb(), lock, |resolver| {
                    writable_table(resolver, &modify.table, modify.privileges())
                })
                .await?;
            if attempts == PATIENT_ATTEMPTS {
                self.transaction()?.announce(Claim::Priority(table.oid));
            }
            let start = self.statement_savepoint()?;
            let (write, rows) = self.changed_rows(statement, &table, parameters, reusable).await?;
            if write.shape.clears {
                self.require_unreferenced(std::slice::from_ref(&table), "overwrite")?;
            }
            let table = self.current(table.oid)?;
            let written = self.take_in(&table, write.shape.clone(), rows).await?;
            if self.try_store(&table, &write.shape, &written).await? {
                break (write, written);
            }
            self.start_over(start)?;
            attempts += 1;
        };
        if attempts >= PATIENT_ATTEMPTS {
            self.transaction()?.release_priority();
        }
        Ok(outcome(modify, write, written))
    }

    async fn changed_rows(
        &mut self,
        statement: &Statement,
        table: &Arc<Relation>,
        parameters: &[Parameter],
        reusable: Option<&Reusable>,
    ) -> Result<(Write, Rows)> {
        let own = statement.clone();
        let bind = move |binder: &mut Binder| binder.bind_modify(own.command().as_modify()?);
        let (write, rows) = match reusable {
            Some(plan)
                if let Some(write) = &plan.write
                    && let Some(rows) = plan.run(self, parameters)? =>
            {
                (write.clone(), rows)
            }
            _ => self.run_plan(self.may_be_short(statement), true, parameters, bind).await?,
        };
        match write.arbiters {
            Some(arbiters) => {
                self.resolve_conflicts(statement, table, &arbiters, rows, parameters).await
            }
            None => Ok((write, rows)),
        }
    }
}

fn outcome(modify: &Modify, write: Write, written: Written) -> Outcome {
    let tag = match modify.action {
        Action::Insert(_) => format!("INSERT 0 {}", written.added),
        _ => format!("{} {}", modify.verb(), written.count),
    };
    match write.returned {
        Some(columns) => Outcome::Rows(Rows::ready(columns, written.returned).tagged(tag)),
        None => Outcome::Done(tag),
    }
}
