//! EXPLAIN and EXPLAIN ANALYZE.

use std::sync::Arc;
use std::time::Instant;

use firesteel_catalog::{Column, Error, Result};
use futures::TryStreamExt;

use crate::bind::{Binder, BoundPlan, Parameter};
use crate::cache::Urgency;
use crate::connection::{Connection, Outcome, Rows, text_columns};
use crate::error::FromDataFusion;
use crate::exec::{Executor, explain};
use crate::parse::Statement;

pub fn columns() -> Arc<[Column]> {
    text_columns(&["QUERY PLAN"])
}

impl Connection {
    pub(super) async fn explain(
        &mut self,
        statement: &Statement,
        analyze: bool,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let (statement, start) = (statement.clone(), Instant::now());
        let bind = move |binder: &mut Binder| {
            binder.bind_query(
                statement.command().query().ok_or_else(|| Error::internal("nothing to explain"))?,
            )
        };
        let task = self.spawn(
            parameters,
            bind,
            async move |bound: Result<BoundPlan>, executor: Executor| {
                let bound = bound?;
                if !analyze {
                    executor.prepare_caches(&bound.plan, Urgency::Never).await?;
                    return Ok(explain::lines(&executor.plan(bound.plan)?, false));
                }
                let plan = executor.fill_and_plan(bound).await?;
                let planning = start.elapsed();
                executor.stream(plan.clone())?.try_for_each(async |_| Ok(())).await.sql()?;
                let times = [("Planning", planning), ("Execution", start.elapsed() - planning)];
                let times = times.map(|(phase, time)| {
                    format!("{phase} Time: {:.3} ms", time.as_secs_f64() * 1e3)
                });
                Ok(explain::lines(&plan, true).into_iter().chain(times).collect())
            },
        );
        Rows::of_text("EXPLAIN", columns(), vec![self.wait(task).await?]).map(Outcome::Rows)
    }
}
