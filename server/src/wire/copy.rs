//! The two sub-protocols of COPY, which are the same after a Query as after an Execute.

use std::io;

use bytes::Bytes;
use firesteel_engine::{Connection, CopyIn, CopyOut, error};
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};

use super::transport::{Failure, Incoming, Transport};

/// Gives the number of rows. After a failure, the rest of the client's data is ignored as it comes.
pub async fn receive(
    transport: &mut Transport,
    connection: &mut Connection,
    copy: CopyIn,
) -> Result<u64, Failure> {
    let (is_binary, columns) = (copy.is_binary(), copy.columns().len());
    let formats = vec![is_binary.into(); columns];
    transport.send(CopyInResponse::new(is_binary.into(), columns as i16, formats))?;
    transport.flush().await?;
    let mut lost = None;
    let data = futures::stream::try_unfold((transport, &mut lost), |(transport, lost)| async {
        match next_data(transport).await {
            Ok(data) => Ok(data.map(|data| (data, (transport, lost)))),
            Err(Failure::Sql(error)) => Err(error),
            Err(Failure::Io(cause)) => Err((&*lost.insert(cause)).into()),
        }
    });
    let stored = connection.copy_in(copy, data).await;
    lost.map_or(stored.map_err(Failure::Sql), |cause| Err(Failure::Io(cause)))
}

async fn next_data(transport: &mut Transport) -> Result<Option<Bytes>, Failure> {
    loop {
        match transport.receive_in_bulk().await? {
            Some(Incoming::Message(Message::CopyData(message))) => return Ok(Some(message.data)),
            Some(Incoming::Message(Message::CopyDone(_))) => return Ok(None),
            Some(Incoming::Message(Message::CopyFail(fail))) => {
                return Err(
                    error!(QUERY_CANCELED, "COPY from stdin failed: {}", fail.message).into()
                );
            }
            Some(Incoming::Refused { error, .. }) => return Err(error.into()),
            // A driver may send these after every Execute, not knowing that it starts a COPY.
            Some(Incoming::Message(Message::Flush(_) | Message::Sync(_))) => {}
            Some(Incoming::Message(Message::Terminate(_))) | None => break,
            Some(_) => {
                let error = error!(PROTOCOL_VIOLATION, "unexpected message during COPY from stdin");
                transport.refuse(&error).await?;
                break;
            }
        }
    }
    Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
}

/// Writes CopyData messages straight into the output buffer, and gives the number of rows.
pub async fn send(transport: &mut Transport, copy: &mut CopyOut) -> Result<u64, Failure> {
    let (is_binary, columns) = (copy.is_binary(), copy.columns().len());
    let formats = vec![is_binary.into(); columns];
    transport.send(CopyOutResponse::new(is_binary.into(), columns as i16, formats))?;
    while let Some(messages) = transport.while_connected(copy.next()).await? {
        for row in 0..messages.count() {
            transport.send_row(b'd', |out| messages.write(row, out))?;
            if transport.is_full() {
                transport.flush().await?;
            }
        }
    }
    transport.send(CopyDone::new())?;
    Ok(copy.row_count())
}
