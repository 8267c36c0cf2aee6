//! Runs a query: on this task if it is short, and otherwise on the query threads.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use firesteel_catalog::{Column, Error, Relation, RelationKind, Result};
use futures::{FutureExt, TryStreamExt};
use sqlparser::ast::{Query, SetExpr, TableFactor};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Connection, Rows};
use crate::bind::{Binder, BoundPlan, Parameter, Parameters};
use crate::error::{FromDataFusion, panicked};
use crate::exec::Executor;
use crate::exec::short::ShortPlan;
use crate::parse::{Command, Name, Statement};
use crate::postgres::names::Resolver;

/// Batches that may wait for the reader. With the channel full, the query pauses.
const BUFFERED_BATCHES: usize = 2;

/// The table that an INSERT writes to, or none for a query.
pub(crate) type Target = Option<Arc<Relation>>;

pub(super) fn bind(binder: &mut Binder, command: &Command) -> Result<(Target, BoundPlan)> {
    match command {
        Command::Insert(insert) => {
            binder.bind_insert(insert).map(|(table, plan)| (Some(table), plan))
        }
        _ => Ok((
            None,
            binder.bind_query(
                command.query().ok_or_else(|| Error::internal("a statement has no query"))?,
            )?,
        )),
    }
}

impl Connection {
    fn executor(&self) -> Executor {
        Executor { resources: self.engine.resources.clone(), context: self.context.clone() }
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
                        engine.sources(),
                        &executor.context,
                        Parameters::Values(&parameters),
                    ))
                };
                let bound = std::panic::catch_unwind(AssertUnwindSafe(bind))
                    .unwrap_or_else(|panic| Err(panicked(panic)));
                then(bound, executor.clone())
            };
            future.await
        }))
    }

    pub(crate) async fn wait<T>(&self, task: AbortOnDropHandle<Result<T>>) -> Result<T> {
        self.context
            .interrupt
            .guard(async {
                task.await.map_err(|cause| {
                    cause.try_into_panic().map_or_else(Error::internal, panicked)
                })?
            })
            .await
    }

    /// Whether a statement looks short enough to be bound on this task: it is small, and reads
    /// at most one table that is in memory.
    pub(super) fn may_be_short(&self, statement: &Statement) -> bool {
        let query: &Query = match statement.command() {
            Command::Query(query) => query,
            Command::Insert(insert) if let Some(query) = &insert.source => query,
            _ => return false,
        };
        let is_in_memory = |name| {
            let resolver = Resolver::new(&self.context);
            let found = resolver.relation(&Name::from(name).parts).ok().flatten();
            found.is_some_and(|found| {
                matches!(found.kind, RelationKind::Table(_))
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

    /// Starts the query of a SELECT, an INSERT or a CREATE TABLE AS.
    pub(crate) async fn query(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
    ) -> Result<(Target, Rows)> {
        let mut bound = None;
        if self.may_be_short(statement) {
            let mut binder =
                Binder::new(self.engine.sources(), &self.context, Parameters::Values(parameters));
            let (target, plan) = bind(&mut binder, statement.command())?;
            if let Some(short) =
                ShortPlan::compile(&plan.plan).filter(|_| self.context.settings().fast_paths)
            {
                plan.caches.iter().for_each(|cache| cache.count_hit());
                return Ok((target, Rows::ready(plan.columns.into(), short.run(&[])?)));
            }
            bound = Some((target, plan));
        }
        let statement = statement.clone();
        let (header_sender, header) = oneshot::channel::<Result<(Target, Arc<[Column]>)>>();
        let (sender, batches) = mpsc::channel(BUFFERED_BATCHES);
        let bind =
            move |binder: &mut Binder| bound.map_or_else(|| bind(binder, statement.command()), Ok);
        let task = self.spawn(parameters, bind, async move |bound, executor: Executor| {
            let plan = async {
                let (target, bound) = bound?;
                let columns = bound.columns.clone().into();
                Ok(((target, columns), executor.stream(executor.fill_and_plan(bound).await?)?))
            };
            let mut stream = match unwound(plan).await {
                Ok((described, stream)) => {
                    header_sender.send(Ok(described)).map_or(None, |()| Some(stream))
                }
                Err(error) => header_sender.send(Err(error)).map_or(None, |()| None),
            };
            while let Some(running) = &mut stream {
                let next = unwound(async { running.try_next().await.sql() }).await;
                if !matches!(next, Ok(Some(_))) {
                    // Its memory is free before the client hears that it is done.
                    stream = None;
                }
                if sender.send(next).await.is_err() {
                    break;
                }
            }
        });
        let (target, columns) =
            self.context.interrupt.guard(async { header.await.map_err(Error::internal)? }).await?;
        Ok((target, Rows::running(columns, batches, self.context.clone(), task)))
    }
}

async fn unwound<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(panic)))
}
