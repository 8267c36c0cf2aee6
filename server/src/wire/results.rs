//! Sends what a statement gave.

use arrow::array::{Array, RecordBatch};
use firesteel_engine::postgres::binary::{binary_writer, with_length};
use firesteel_engine::postgres::context::Context;
use firesteel_engine::postgres::output::text_writer;
use firesteel_engine::{Column, Connection, Error, Format, Outcome, Rows, bail};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::copy;
use super::transport::{Failure, Transport};

/// No code means text for all `count` values, and one code serves them all.
pub fn formats(codes: &[i16], count: usize) -> Result<Vec<Format>, Error> {
    let format = |code: &i16| match code {
        0 => Ok(Format::Text),
        1 => Ok(Format::Binary),
        _ => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
    };
    match codes {
        [] => Ok(vec![Format::Text; count]),
        [only] => Ok(vec![format(only)?; count]),
        _ if codes.len() == count => codes.iter().map(format).collect(),
        _ => {
            bail!(PROTOCOL_VIOLATION, "bind message has {} formats for {count} values", codes.len())
        }
    }
}

/// Columns past the end of `formats` are text.
pub fn row_description(columns: &[Column], formats: &[Format]) -> RowDescription {
    let field = |(position, Column { name, ty, origin, .. }): (usize, &Column)| {
        let format = formats.get(position).copied().unwrap_or_default() as i16;
        let (table, number) = origin.unwrap_or_default();
        FieldDescription::new(
            name.clone(),
            table as i32,
            number,
            ty.oid(),
            ty.length(),
            ty.typmod(),
            format,
        )
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

/// Gives the command tag, and the number of rows that it sent. A COPY runs to its end here.
pub async fn send(
    outcome: Outcome,
    transport: &mut Transport,
    connection: &mut Connection,
) -> Result<(String, usize), Failure> {
    transport.send_notices(connection.context().take_notices())?;
    let copied = match outcome {
        Outcome::Rows(rows) => return send_rows(rows, transport, connection.context()).await,
        Outcome::Done(tag) => return Ok((tag, 0)),
        Outcome::CopyIn(into) => Box::pin(copy::receive(transport, connection, into)).await?,
        Outcome::CopyOut(mut out) => Box::pin(copy::send(transport, &mut out)).await?,
    };
    transport.send_notices(connection.context().take_notices())?;
    Ok((format!("COPY {copied}"), 0))
}

async fn send_rows(
    mut rows: Rows,
    transport: &mut Transport,
    context: &Context,
) -> Result<(String, usize), Failure> {
    let mut sent = 0;
    loop {
        let next = transport.while_connected(rows.next()).await?;
        transport.send_notices(context.take_notices())?;
        let Some(batch) = next else { return Ok((rows.tag(sent), sent)) };
        send_batch(transport, &batch, &rows.columns, &rows.formats, context).await?;
        sent += batch.num_rows();
    }
}

/// Writes DataRow messages straight into the output buffer.
async fn send_batch(
    transport: &mut Transport,
    batch: &RecordBatch,
    columns: &[Column],
    formats: &[Format],
    context: &Context,
) -> Result<(), Failure> {
    const NULL: [u8; 4] = (-1i32).to_be_bytes();
    let mut fields = Vec::with_capacity(columns.len());
    for (position, (values, column)) in batch.columns().iter().zip(columns).enumerate() {
        let writer = if formats.get(position) == Some(&Format::Binary) {
            binary_writer(values, column, context)
        } else {
            text_writer(values, column.ty, context)
        };
        fields.push((values.nulls(), writer?));
    }
    for row in 0..batch.num_rows() {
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
