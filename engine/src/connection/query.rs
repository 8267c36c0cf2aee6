//! Runs a query: on this task if it is short, and otherwise on the query threads.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use firesteel_catalog::{Column, Error, Result};

use sqlparser::ast::{Query, SetExpr, TableFactor};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::delivery::Delivery;
use super::{Connection, Rows};
use crate::bind::{Binder, BoundPlan, Parameter, Parameters};
use crate::cache::reads_in;
use crate::error::{joined, panicked, unwound};
use crate::exec::short::ShortPlan;
use crate::exec::{Executor, KeptPlan};
use crate::parse::{Action, Command, Name, Statement};
use crate::postgres::context::Context;
use crate::postgres::names::Resolver;
use crate::resources::Allowance;

/// Batches that may wait for the reader. With the channel full, the query pauses.
const BUFFERED_BATCHES: usize = 3;

impl Connection {
    pub(crate) fn executor(&self) -> Executor {
        let (resources, context) = (self.engine.resources.clone(), self.context.clone());
        let allowance = Allowance::new(resources.clone(), context.clone());
        let uses_storage_cache = context.settings().storage_cache;
        Executor { resources, context, uses_storage_cache, allowance, is_frugal: false }
    }

    /// Binds on the query threads, and goes on there with what `then` makes of the result.
    pub(crate) fn spawn<B, T, F>(
        &self,
        parameters: &[Parameter],
        bind: impl FnOnce(&mut Binder) -> Result<B> + Send + 'static,
        then: impl FnOnce(Result<B>, Executor) -> F + Send + 'static,
    ) -> AbortOnDropHandle<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let (engine, executor, parameters) =
            (self.engine.clone(), self.executor(), parameters.to_vec());
        AbortOnDropHandle::new(self.engine.resources.queries.spawn(async move {
            let future = {
                let bind = || {
                    bind(&mut Binder::new(
                        &engine,
                        &executor.context,
                        Parameters::Values(&parameters),
                    ))
                };
                let bound = std::panic::catch_unwind(AssertUnwindSafe(|| executor.preparing(bind)))
                    .unwrap_or_else(|panic| Err(panicked(panic)));
                then(bound, executor.clone())
            };
            future.await
        }))
    }

    /// Binds on the query threads, where there is time and stack for it, and runs nothing.
    pub(crate) async fn bind<T: Send + 'static>(
        &self,
        parameters: &[Parameter],
        bind: impl FnOnce(&mut Binder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.wait(self.spawn(parameters, bind, async |bound, _| bound)).await
    }

    pub(crate) async fn wait<T>(&self, task: AbortOnDropHandle<Result<T>>) -> Result<T> {
        self.context.interrupt.guard(async { joined(task.await) }).await
    }

    pub(crate) async fn on_query_threads<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.wait(AbortOnDropHandle::new(self.engine.resources.queries.spawn(work))).await
    }

    /// Whether a statement looks short enough to be bound on this task: it is small, and reads
    /// at most one table that is in memory.
    pub(crate) fn may_be_short(&self, statement: &Statement) -> bool {
        let query: &Query = match statement.command() {
            Command::Query(query) => query,
            Command::Modify(modify) if modify.with.is_none() => match &modify.action {
                Action::Insert(insert) if let Some(query) = &insert.source => query,
                Action::Update(update) => return update.from.is_none() && statement.is_small(),
                Action::Delete(delete) => return delete.using.is_none() && statement.is_small(),
                _ => return false,
            },
            _ => return false,
        };
        let is_in_memory = |name| {
            let resolver = Resolver::new(&self.context);
            let found = resolver.relation(&Name::from(name).parts).ok().flatten();
            found.is_some_and(|found| {
                found.table().is_some_and(|table| table.rows.files.is_empty())
                    || found.view().is_none() && self.engine.cache.entry(found.oid).is_some()
            })
        };
        let is_plain = match query.body.as_ref() {
            SetExpr::Values(_) => true,
            SetExpr::Select(select) => match &select.from[..] {
                [] => true,
                [only] => {
                    let is_grouped = !matches!(&select.group_by, sqlparser::ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
                    only.joins.is_empty()
                        && !is_grouped
                        && matches!(&only.relation, TableFactor::Table { name, args: None, .. } if is_in_memory(name))
                }
                _ => false,
            },
            _ => false,
        };
        is_plain && query.with.is_none() && query.order_by.is_none() && statement.is_small()
    }

    /// Starts the query of a SELECT, or of a statement that shows one's rows.
    pub(crate) async fn query(
        &self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<Rows> {
        self.query_keeping(statement, parameters, None).await
    }

    pub(super) async fn query_keeping(
        &self,
        statement: &Statement,
        parameters: &[Parameter],
        kept: Option<Arc<KeptPlan>>,
    ) -> Result<Rows> {
        let own = statement.clone();
        let bind = move |binder: &mut Binder| {
            Ok((
                (),
                BoundPlan { kept: kept.clone(), ..binder.bind_query(own.command().as_query()?)? },
            ))
        };
        Ok(self.run_plan(self.may_be_short(statement), false, parameters, bind).await?.1)
    }

    /// Starts the plan that `bind` gives, and passes on what comes with it.
    ///
    /// If it `is_short`, it is bound on this task. If it `keeps_order`, it is interpreted whenever
    /// it can be, so that the rows of a long VALUES list take their defaults in turn.
    pub(crate) async fn run_plan<T: Send + 'static>(
        &self,
        is_short: bool,
        keeps_order: bool,
        parameters: &[Parameter],
        bind: impl Fn(&mut Binder) -> Result<(T, BoundPlan)> + Send + 'static,
    ) -> Result<(T, Rows)> {
        let mut bound = None;
        if is_short {
            let (extra, plan) = bind(&mut Binder::new(
                &self.engine,
                &self.context,
                Parameters::Values(parameters),
            ))?;
            if (keeps_order || self.context.settings().fast_paths)
                && let Some(rows) = interpreted(&plan, &self.context)?
            {
                return Ok((extra, rows));
            }
            bound = Some((extra, plan));
        }
        let (header_sender, header) =
            oneshot::channel::<Result<(T, Arc<[Column]>, Option<Rows>)>>();
        let (sender, batches) = mpsc::channel(BUFFERED_BATCHES);
        let bind = move |binder: &mut Binder| bound.map_or_else(|| bind(binder), Ok);
        let task = self.spawn(parameters, bind, async move |bound, executor: Executor| {
            let plan = async {
                let (extra, bound) = bound?;
                let columns = bound.columns.clone().into();
                if keeps_order
                    && !is_short
                    && let Some(rows) = interpreted(&bound, &executor.context)?
                {
                    return Ok(((extra, columns, Some(rows)), None));
                }
                Ok(((extra, columns, None), Some(Delivery::start(bound, executor).await?)))
            };
            match unwound(plan).await {
                Ok((described, delivery)) => {
                    if let (Ok(()), Some(delivery)) = (header_sender.send(Ok(described)), delivery)
                    {
                        delivery.run(sender).await;
                    }
                }
                Err(error) => _ = header_sender.send(Err(error)),
            }
        });
        let (extra, columns, ready) =
            self.context.interrupt.guard(async { header.await.map_err(Error::internal)? }).await?;
        Ok((
            extra,
            ready.unwrap_or_else(|| Rows::running(columns, batches, self.context.clone(), task)),
        ))
    }
}

/// The rows of a plan that is short.
fn interpreted(bound: &BoundPlan, context: &Context) -> Result<Option<Rows>> {
    let Some(short) = ShortPlan::compile(&bound.plan, context) else { return Ok(None) };
    reads_in(&bound.plan).iter().for_each(|cache| cache.count_hit());
    Ok(Some(Rows::ready(bound.columns.clone().into(), short.run(&[])?)))
}
