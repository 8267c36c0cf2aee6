//! EXPLAIN and EXPLAIN ANALYZE.

use std::sync::Arc;
use std::time::Instant;

use firesteel_catalog::{Column, Error, Result};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::bind::{Binder, BoundPlan, Parameter};
use crate::cache::Urgency;
use crate::connection::{Connection, Outcome, Rows, text_columns};
use crate::error::FromDataFusion;
use crate::exec::{Executor, explain};
use crate::parse::Statement;
use crate::plan::hint::HintOutcome;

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
            binder.is_shown = true;
            let query = statement.command().query();
            let bound =
                binder.bind_query(query.ok_or_else(|| Error::internal("nothing to explain"))?)?;
            Ok((bound, std::mem::take(&mut binder.unused_hints)))
        };
        let describe =
            async move |bound: Result<(BoundPlan, Vec<HintOutcome>)>, executor: Executor| {
                let (bound, unused) = bound?;
                match analyze {
                    true => executor.fill_caches(&bound.plan).await?,
                    false => executor.prepare_caches(&bound.plan, Urgency::Never).await?,
                }
                let (plan, outcomes) = executor.plan_with_hints(bound.plan)?;
                let (planning, mut times) = (start.elapsed(), Vec::new());
                if analyze {
                    executor.stream(plan.clone())?.try_for_each(async |_| Ok(())).await.sql()?;
                    times = vec![("Planning", planning), ("Execution", start.elapsed() - planning)];
                }
                let mut lines = explain::lines(&plan, analyze);
                lines.extend(outcomes.iter().chain(&unused).unique().map(HintOutcome::to_string));
                lines.extend(times.iter().map(|(phase, time)| {
                    format!("{phase} Time: {:.3} ms", time.as_secs_f64() * 1e3)
                }));
                Ok(lines)
            };
        let task = self.spawn(parameters, bind, describe);
        Rows::of_text("EXPLAIN", columns(), vec![self.wait(task).await?]).map(Outcome::Rows)
    }
}
