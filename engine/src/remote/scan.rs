//! Reads a remote table by binary COPY, a range of pages on each connection.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use bytes::Buf;
use firesteel_catalog::store::network;
use firesteel_catalog::{Column, Error, RemoteTable, Result, error};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio_postgres::SimpleQueryMessage;

use super::conditions::Translator;
use super::session::{Description, Session, Sessions, quoted, remote_error};
use crate::copy::{Cell, Cells, SIGNATURE, TRAILER, detached};
use crate::exec::BATCH_ROWS;
use crate::postgres::binary;
use crate::postgres::settings::Settings;
use crate::storage::{
    Batches, Deferred, FilePartition, Request, Scannable, Split, Wanted, fingerprint,
};

/// Fewer pages than this are not worth another connection.
const MIN_SPLIT_PAGES: i64 = 512;
/// The most that one scan asks of the other server.
const MAX_CONNECTIONS: usize = 8;
const BLOCK_BYTES: usize = 1 << 20;

pub struct RemoteSource {
    pub table: RemoteTable,
    pub password: Option<String>,
    pub columns: Arc<[Column]>,
    pub sessions: Arc<Sessions>,
}

/// What PostgreSQL's planner expects of a query.
struct Estimate {
    rows: u64,
    uses_index: bool,
}

async fn estimate(session: &Session, query: &str) -> Result<Estimate> {
    let messages =
        session.client.simple_query(&format!("EXPLAIN {query}")).await.map_err(remote_error)?;
    let lines = messages
        .iter()
        .filter_map(|own| if let SimpleQueryMessage::Row(row) = own { row.get(0) } else { None });
    let lines = lines.collect_vec();
    let rows =
        lines.first().and_then(|line| line.rsplit_once("rows=")?.1.split(' ').next()?.parse().ok());
    Ok(Estimate {
        rows: rows.unwrap_or(1000),
        uses_index: !lines.iter().any(|line| line.contains("Seq Scan")),
    })
}

impl Deferred for RemoteSource {
    fn identity(&self) -> Option<u64> {
        None
    }

    fn open(&self, wanted: &Wanted) -> Result<Arc<dyn Scannable>> {
        let session = self.sessions.of(
            wanted.context.statement_number(),
            &self.table,
            self.password.as_deref(),
        )?;
        let (own, table) = (session.clone(), self.table.table.clone());
        let Description { name, columns, pages } =
            network::run(async move { own.describe(&table).await })?;
        let (mut outputs, mut translator) =
            (Vec::new(), Translator { columns: Vec::new(), context: wanted.context });
        for column in wanted.columns.iter().map(|&at| &self.columns[at]) {
            let Some((_, is_text)) =
                columns.iter().find(|own| (&own.0.name, own.0.ty) == (&column.name, column.ty))
            else {
                return Err(error!(
                    DATATYPE_MISMATCH,
                    "the remote table {name} no longer has a column \"{}\" of type {}",
                    column.name,
                    column.ty
                )
                .with_hint("CREATE OR REPLACE TABLE takes its columns again."));
            };
            outputs.push(quoted(&column.name) + if *is_text { "::text" } else { "" });
            translator.columns.extend((!is_text).then_some(column));
        }
        let conditions = wanted.conjuncts.iter().filter_map(|own| translator.condition(own));
        let filter = conditions.chain(["true".to_owned()]).join(" AND ");
        let query = format!("SELECT {} FROM {name} WHERE {filter}", outputs.join(", "));
        let (own, whole) = (session.clone(), query.clone());
        let Estimate { rows, uses_index } =
            network::run(async move { estimate(&own, &whole).await })?;
        let most =
            if uses_index && filter != "true" { 1 } else { wanted.threads.min(MAX_CONNECTIONS) };
        let count = (pages / MIN_SPLIT_PAGES).clamp(1, most as i64);
        let split = |number: i64| {
            // The outer ranges are open, whatever the table's size really is.
            let bound = |operator, number| {
                (0 < number && number < count)
                    .then(|| format!(" AND ctid {operator} '({},0)'", pages * number / count))
            };
            let query = [Some(query.clone()), bound(">=", number), bound("<", number + 1)]
                .into_iter()
                .flatten()
                .collect();
            vec![Arc::new(RemoteSplit {
                session: session.clone(),
                query,
                rows: rows / count as u64,
            }) as Arc<dyn Split>]
        };
        Ok(Arc::new(RemoteScan {
            columns: self.columns.clone(),
            partitions: (0..count).map(split).collect(),
        }))
    }
}

/// It has only the columns that it was opened for.
struct RemoteScan {
    columns: Arc<[Column]>,
    partitions: Vec<FilePartition>,
}

impl Scannable for RemoteScan {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn identity(&self) -> u64 {
        fingerprint(self.partitions.iter().flatten().map(|own| own.identity()).collect_vec())
    }

    fn has_row_groups(&self) -> bool {
        false
    }

    fn partitions(&self, _: &Settings, _: usize, _: Option<&Request>) -> Vec<FilePartition> {
        self.partitions.clone()
    }
}

struct RemoteSplit {
    session: Arc<Session>,
    query: String,
    /// An estimate.
    rows: u64,
}

/// Whole rows of the binary format, and their number.
type Block = (Vec<u8>, usize);

/// PostgreSQL sends a message for each row, with the header before the first.
async fn copy(
    session: &Session,
    query: &str,
    blocks: &mut mpsc::Sender<Result<Block>>,
) -> Result<()> {
    let client = session.join().await?;
    let messages = client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await;
    let (mut messages, mut block) = (Box::pin(messages.map_err(remote_error)?), Block::default());
    let mut header = SIGNATURE.len() + 8;
    while let Some(message) = messages.try_next().await.map_err(remote_error)? {
        let row = message.get(std::mem::take(&mut header)..).ok_or_else(malformed)?;
        if row != TRAILER.to_be_bytes() {
            block.0.extend_from_slice(row);
            block.1 += 1;
        }
        if block.0.len() >= BLOCK_BYTES || block.1 == BATCH_ROWS {
            blocks.send(Ok(std::mem::take(&mut block))).await.map_err(Error::internal)?;
        }
    }
    blocks.send(Ok(block)).await.map_err(Error::internal)
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "PostgreSQL sent a row that is not in the binary format")
}

fn decode((bytes, rows): Block, request: &Request) -> Result<RecordBatch> {
    let block = Buffer::from_vec(bytes);
    let (mut cells, mut rest) = (Cells::binary(&block, request.columns.len(), rows), &block[..]);
    for row in 0..rows {
        (rest.try_get_i16().ok() == Some(request.columns.len() as i16)).ok_or_else(malformed)?;
        for column in 0..request.columns.len() {
            let length = usize::try_from(rest.try_get_i32().map_err(|_| malformed())?).ok();
            let start = block.len() - rest.len();
            rest = rest.get(length.unwrap_or(0)..).ok_or_else(malformed)?;
            cells.set(column, row, length.map_or(Cell::NULL, |own| cells.cut(start..start + own)));
        }
    }
    let convert = |(forms, (_, column)): (&_, &(usize, Column))| {
        let values = binary::decode(forms, column.ty, &request.context);
        values
            .map(detached)
            .map_err(|error| error.about(format_args!("remote column \"{}\"", column.name)))
    };
    request
        .batch(cells.finish().iter().zip(request.columns.iter()).map(convert).try_collect()?, rows)
}

impl Split for RemoteSplit {
    fn rows(&self) -> u64 {
        self.rows
    }

    fn identity(&self) -> u64 {
        fingerprint((Arc::as_ptr(&self.session), &self.query))
    }

    fn describe(&self) -> Option<&str> {
        Some(&self.query)
    }

    fn read(&self, request: &Request, _: &dyn Fn(usize)) -> Result<Batches> {
        let ((mut sender, mut blocks), request) = (mpsc::channel(2), request.clone());
        let (session, query) = (self.session.clone(), self.query.clone());
        let mut copying = Some(network::start(async move {
            if let Err(error) = copy(&session, &query, &mut sender).await {
                sender.send(Err(error)).await.ok();
            }
        })?);
        Ok(Box::new(std::iter::from_fn(move || match network::wait(blocks.next()) {
            Some(block) => Some(block.and_then(|block| decode(block, &request))),
            // Waiting for the task passes on its panic, which would look like the end of the rows.
            None => copying.take().map(network::wait).and(None),
        })))
    }
}
