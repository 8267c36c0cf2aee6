//! COPY FROM: keeps the client, the converting of blocks and the storing of rows going at once.

use std::pin::pin;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::PhysicalExprRef;
use firesteel_catalog::{Column, Error, Relation, Result, Type, bail};
use futures::{Stream, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::blocks::{Cutter, PIECE_BYTES};
use super::convert::{Converted, Converter};
use super::options::{Format, Options};
use crate::bind::{Binder, Parameters};
use crate::connection::{Connection, Rows};
use crate::error::{FromDataFusion, joined};
use crate::exec::compile;
use crate::write::Shape;

/// A COPY FROM that has locked its table. Give it to [`Connection::copy_in`] with its data.
pub struct CopyIn {
    table: Arc<Relation>,
    converter: Arc<Converter>,
    /// One for each column of the table.
    sources: Vec<Source>,
}

enum Source {
    Field(usize),
    Default(PhysicalExprRef),
}

/// A block that is being converted. `None` follows the last.
type Pending = Option<AbortOnDropHandle<Result<Converted>>>;

impl CopyIn {
    pub(crate) fn new(
        connection: &Connection,
        table: Arc<Relation>,
        chosen: &[usize],
        options: Options,
    ) -> Result<Self> {
        let context = &connection.context;
        let mut binder = Binder::new(&connection.engine, context, Parameters::Values(&[]));
        let source = |(at, column)| match chosen.iter().position(|&own| own == at) {
            Some(field) => Ok(Source::Field(field)),
            None => compile(&binder.bind_default(column)?, &DFSchema::empty()).map(Source::Default),
        };
        let sources = table.columns.iter().enumerate().map(source).collect::<Result<_>>()?;
        let columns = chosen.iter().map(|&at| table.columns[at].clone()).collect();
        let converter =
            Converter { table: table.name.clone(), columns, options, context: context.clone() };
        Ok(Self { table, converter: Arc::new(converter), sources })
    }

    /// The columns that the data must have.
    pub fn columns(&self) -> &[Column] {
        &self.converter.columns
    }

    pub fn is_binary(&self) -> bool {
        self.converter.options.format == Format::Binary
    }

    /// Passes on the blocks in the order of the input, which serial values then follow.
    async fn collect(
        self,
        schema: SchemaRef,
        mut pending: mpsc::Receiver<Pending>,
        batches: &mpsc::Sender<Result<Option<RecordBatch>>>,
    ) -> Result<()> {
        let stopped = || Error::internal("COPY stopped before the end of its data");
        while let Some(task) = pending.recv().await.ok_or_else(stopped)? {
            let Converted { values, lines, failure } = joined(task.await)?;
            if !lines.is_empty() {
                let batch = RecordBatch::try_new(schema.clone(), self.whole_rows(&values, lines)?)?;
                batches.send(Ok(Some(batch))).await.map_err(|_| stopped())?;
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// The table's columns, and then the line numbers.
    fn whole_rows(&self, fields: &[ArrayRef], lines: Vec<i64>) -> Result<Vec<ArrayRef>> {
        let lines: ArrayRef = Arc::new(Int64Array::from(lines));
        let rows = RecordBatch::try_from_iter([("line", lines.clone())])?;
        let column = |source: &Source| match source {
            Source::Field(position) => Ok(fields[*position].clone()),
            Source::Default(value) => {
                value.evaluate(&rows).and_then(|own| own.into_array(rows.num_rows())).sql()
            }
        };
        self.sources.iter().map(column).chain([Ok(lines)]).collect()
    }
}

impl Connection {
    /// Finishes a COPY FROM with `data`, which may be divided anywhere, and gives the number of
    /// rows. An error in `data` fails it. Treat the result as that of [`Self::execute`].
    pub async fn copy_in(
        &mut self,
        copy: CopyIn,
        data: impl Stream<Item = Result<impl AsRef<[u8]>>>,
    ) -> Result<u64> {
        self.require_not_failed()?;
        let (table, resources) = (copy.table.clone(), self.engine.resources.clone());
        if !self.current(table.oid).is_ok_and(|current| Arc::ptr_eq(&current, &table)) {
            bail!(OBJECT_NOT_IN_STATE, "the table has changed since its COPY began");
        }
        let (converter, width) = (copy.converter.clone(), table.columns.len());
        let memory = MemoryConsumer::new("COPY").register(&resources.pool);
        let cutter = Cutter::new(&converter.options, converter.columns.len(), width, memory);
        // NULLs must get as far as the test that names their line.
        let nullable = table.columns.iter().map(|column| Column::new(&column.name, column.ty));
        let columns: Arc<[Column]> = nullable.chain([Column::new("#line", Type::INT8)]).collect();
        let schema = Column::arrow_schema(&columns);
        let (blocks, pending) = mpsc::channel(resources.threads + 1);
        let (sender, batches) = mpsc::channel(2);
        let task = AbortOnDropHandle::new(resources.queries.spawn(async move {
            let end = copy.collect(schema, pending, &sender).await;
            sender.send(end.map(|()| None)).await.ok();
        }));
        let rows = Rows::running(columns, batches, self.context.clone(), task);
        let shape = Shape { line: Some(width), ..Shape::appending() };
        let mut store = pin!(self.store(&table, shape, rows));
        tokio::select! {
            biased;
            fed = feed(data, cutter, &converter, &resources.queries, &blocks) => fed?,
            stored = &mut store => return stored,
        }
        store.await
    }
}

/// Starts the converting of each block. A failure in the data travels with its block, so that
/// earlier ones are reported first.
async fn feed(
    data: impl Stream<Item = Result<impl AsRef<[u8]>>>,
    mut cutter: Cutter,
    converter: &Arc<Converter>,
    threads: &Handle,
    blocks: &mpsc::Sender<Pending>,
) -> Result<()> {
    let mut data = pin!(data);
    while let Some(bytes) = data.try_next().await? {
        for piece in bytes.as_ref().chunks(PIECE_BYTES) {
            cutter.push(piece);
            if !start_blocks(&mut cutter, converter, threads, blocks).await {
                return Ok(());
            }
        }
    }
    cutter.complete();
    if start_blocks(&mut cutter, converter, threads, blocks).await {
        blocks.send(None).await.ok();
    }
    Ok(())
}

/// Gives false once the statement is sure to fail.
async fn start_blocks(
    cutter: &mut Cutter,
    converter: &Arc<Converter>,
    threads: &Handle,
    blocks: &mpsc::Sender<Pending>,
) -> bool {
    while let Some(block) = cutter.next_block() {
        let (is_last, converter) = (block.failure.is_some(), converter.clone());
        let task = AbortOnDropHandle::new(threads.spawn(async move { converter.convert(block) }));
        if blocks.send(Some(task)).await.is_err() || is_last {
            return false;
        }
    }
    true
}
