//! A statement with its parameters, and how far its rows have been sent.

use std::io;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use firesteel_engine::postgres::binary::{binary_writer, with_length};
use firesteel_engine::postgres::context::Context;
use firesteel_engine::postgres::output::text_writer;
use firesteel_engine::{Column, Connection, Error, Outcome, Parameter, Prepared, Rows, bail};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::CommandComplete;

use super::copy;
use super::transport::{Failure, Transport};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Binary,
}

impl Format {
    /// No code means text for all `count` values, and one code serves them all.
    pub fn list(codes: &[i16], count: usize) -> Result<Vec<Self>, Error> {
        let format = |code: &i16| match code {
            0 => Ok(Self::Text),
            1 => Ok(Self::Binary),
            _ => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
        };
        match codes {
            [] => Ok(vec![Self::Text; count]),
            [only] => Ok(vec![format(only)?; count]),
            _ if codes.len() == count => codes.iter().map(format).collect(),
            _ => bail!(
                PROTOCOL_VIOLATION,
                "bind message has {} formats for {count} values",
                codes.len()
            ),
        }
    }
}

pub struct Portal {
    pub prepared: Arc<Prepared>,
    pub parameters: Vec<Parameter>,
    pub formats: Vec<Format>,
    /// Absent until the first Execute.
    pub progress: Option<Progress>,
}

pub enum Progress {
    /// The rest of a batch waits here when a row limit falls inside it.
    Rows {
        rows: Rows,
        unsent: Option<RecordBatch>,
    },
    Done(String),
}

/// Columns past the end of `formats` are text.
pub fn row_description(columns: &[Column], formats: &[Format]) -> RowDescription {
    let field = |(position, Column { name, ty, .. }): (usize, &Column)| {
        let format = formats.get(position).copied().unwrap_or_default() as i16;
        FieldDescription::new(name.clone(), 0, 0, ty.oid(), ty.length(), ty.typmod(), format)
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

impl Progress {
    /// A COPY runs to its end here, whatever the limit on rows.
    pub async fn start(
        outcome: Outcome,
        transport: &mut Transport,
        connection: &mut Connection,
    ) -> Result<Self, Failure> {
        let copied = match outcome {
            Outcome::Rows(rows) => return Ok(Self::Rows { rows, unsent: None }),
            Outcome::Done(tag) => return Ok(Self::Done(tag)),
            Outcome::CopyIn(into) => Box::pin(copy::receive(transport, connection, into)).await?,
            Outcome::CopyOut(mut out) => Box::pin(copy::send(transport, &mut out)).await?,
        };
        Ok(Self::Done(format!("COPY {copied}")))
    }

    pub fn columns(&self) -> Option<&[Column]> {
        match self {
            Self::Rows { rows, .. } => Some(&rows.columns),
            Self::Done(_) => None,
        }
    }

    /// Sends up to `limit` rows. Gives the command tag, or nothing if the limit was reached.
    pub async fn send_rows(
        &mut self,
        transport: &mut Transport,
        context: &Context,
        formats: &[Format],
        limit: usize,
    ) -> Result<Option<String>, Failure> {
        transport.send_notices(context.take_notices())?;
        let (rows, unsent) = match self {
            Self::Rows { rows, unsent } => (rows, unsent),
            Self::Done(tag) => return Ok(Some(tag.clone())),
        };
        let mut sent = 0;
        while sent < limit {
            let next = if unsent.is_some() {
                unsent.take()
            } else {
                transport.while_connected(rows.next()).await?
            };
            transport.send_notices(context.take_notices())?;
            let Some(batch) = next else {
                return Ok(Some(rows.tag.clone().unwrap_or_else(|| format!("SELECT {sent}"))));
            };
            let count = batch.num_rows().min(limit - sent);
            *unsent =
                (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            send_batch(transport, &batch, count, &rows.columns, formats, context).await?;
            sent += count;
        }
        Ok(None)
    }

    pub fn send_end(transport: &mut Transport, tag: Option<String>) -> io::Result<()> {
        match tag {
            Some(tag) => transport.send(CommandComplete::new(tag)),
            None => transport.send(PortalSuspended::new()),
        }
    }
}

/// Writes DataRow messages straight into the output buffer.
async fn send_batch(
    transport: &mut Transport,
    batch: &RecordBatch,
    count: usize,
    columns: &[Column],
    formats: &[Format],
    context: &Context,
) -> Result<(), Failure> {
    const NULL: [u8; 4] = (-1i32).to_be_bytes();
    let mut fields = Vec::with_capacity(columns.len());
    for (position, (values, column)) in batch.columns().iter().zip(columns).enumerate() {
        let writer = if formats.get(position) == Some(&Format::Binary) {
            binary_writer
        } else {
            text_writer
        };
        fields.push((values.nulls(), writer(values, column.ty, context)?));
    }
    for row in 0..count {
        transport.send_row(b'D', |out| {
            out.extend_from_slice(&(columns.len() as i16).to_be_bytes());
            for (nulls, write) in &fields {
                match nulls {
                    Some(nulls) if nulls.is_null(row) => out.extend_from_slice(&NULL),
                    _ => with_length(out, |out| write(row, out)),
                }
            }
            Ok(())
        })?;
        if transport.is_full() {
            transport.flush().await?;
        }
    }
    Ok(())
}
