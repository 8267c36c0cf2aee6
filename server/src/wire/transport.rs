//! Messages in and out of a socket. Output is held until it is flushed or is large.

use std::io;

use bytes::BytesMut;
use firesteel_engine::postgres::context::{Notice, Severity};
use firesteel_engine::postgres::input::utf8;
use firesteel_engine::{Error, error};
use firesteel_engine::{MAX_STATEMENT_BYTES, statement_too_long};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const BUFFER_BYTES: usize = 64 * 1024;
/// A message may quote a user's value, which can be far longer than anyone reads.
const MAX_MESSAGE_BYTES: usize = 8 * 1024;

/// The most in one message from a client that has not logged in, as in PostgreSQL.
const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;

/// Why a message could not be answered in full.
pub enum Failure {
    /// The client is told, and the conversation goes on.
    Sql(Error),
    Io(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Sql(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub enum Incoming {
    Message(PgWireFrontendMessage),
    /// A message that is too large, or whose SQL is not UTF-8.
    Refused {
        is_extended: bool,
        error: Error,
    },
}

pub struct Transport {
    socket: MaybeTls,
    input: BytesMut,
    output: Vec<u8>,
    /// Of `output`.
    written: usize,
    scratch: BytesMut,
    /// Where in `output` a row starts, while it is being written.
    unfinished_row: Option<usize>,
    /// Absent until the client has logged in.
    pub max_message_bytes: Option<usize>,
    pub decoding: DecodeContext,
}

impl Transport {
    pub fn new(socket: MaybeTls, input: BytesMut) -> Self {
        let mut decoding = DecodeContext::default();
        decoding.awaiting_frontend_ssl = false;
        Self {
            socket,
            input,
            output: Vec::new(),
            written: 0,
            scratch: BytesMut::new(),
            unfinished_row: None,
            max_message_bytes: None,
            decoding,
        }
    }

    /// Gives nothing once the client has gone.
    pub async fn receive(&mut self) -> io::Result<Option<Incoming>> {
        self.receive_reading(BUFFER_BYTES / 8).await
    }

    /// For when many more messages are on their way.
    pub async fn receive_in_bulk(&mut self) -> io::Result<Option<Incoming>> {
        self.receive_reading(2 * BUFFER_BYTES).await
    }

    async fn receive_reading(&mut self, room: usize) -> io::Result<Option<Incoming>> {
        loop {
            let (kind, length) = self.next_header().unwrap_or_default();
            if length > MAX_LOGIN_MESSAGE_BYTES
                && let Some(error) = self.check_length(kind, length)
            {
                if self.max_message_bytes.is_none() {
                    return self.refuse(&error).await.map(|()| None);
                }
                self.skip(length + 1).await?;
                return Ok(Some(Incoming::Refused { is_extended: kind != b'Q', error }));
            }
            let bad_text = self.check_text();
            match PgWireFrontendMessage::decode(&mut self.input, &self.decoding) {
                Ok(Some(message)) => {
                    if length > 4 * BUFFER_BYTES {
                        // Or else the connection would keep that much for good.
                        self.input = BytesMut::from(&self.input[..]);
                    }
                    let is_extended = message.is_extended_query();
                    return Ok(Some(bad_text.map_or(Incoming::Message(message), |error| {
                        Incoming::Refused { is_extended, error }
                    })));
                }
                Ok(None) => {}
                Err(cause) => {
                    return self
                        .refuse(&error!(PROTOCOL_VIOLATION, "{cause}"))
                        .await
                        .map(|()| None);
                }
            }
            self.input.reserve(room);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Ok(None);
            }
        }
    }

    /// The kind and length of the next message. A start-up packet has no kind, and pgwire limits it.
    fn next_header(&self) -> Option<(u8, usize)> {
        let (&kind, rest) =
            self.input.split_first().filter(|_| !self.decoding.awaiting_frontend_startup)?;
        Some((kind, u32::from_be_bytes(*rest.first_chunk()?) as usize))
    }

    fn check_length(&self, kind: u8, length: usize) -> Option<Error> {
        /// For a statement's name, and the types of its parameters.
        const PARSE_MARGIN: usize = 1 << 20;
        match self.max_message_bytes {
            None => Some(error!(
                PROTOCOL_VIOLATION,
                "a message before login may not be larger than {MAX_LOGIN_MESSAGE_BYTES} bytes"
            )),
            Some(_) if b"QP".contains(&kind) && length > MAX_STATEMENT_BYTES + PARSE_MARGIN => {
                Some(statement_too_long())
            }
            Some(most) => (length > most).then(|| {
                error!(PROGRAM_LIMIT_EXCEEDED, "a message may not be larger than {} MB", most >> 20)
            }),
        }
    }

    /// Reads past so many bytes without keeping them.
    async fn skip(&mut self, bytes: usize) -> io::Result<()> {
        let buffered = self.input.split_to(bytes.min(self.input.len())).len();
        let mut rest = (&mut self.socket).take((bytes - buffered) as u64);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop)
    }

    /// pgwire would quietly replace bytes that are not UTF-8 in a statement's text.
    fn check_text(&self) -> Option<Error> {
        let (kind, length) = self.next_header()?;
        let body = self.input.get(5..length + 1)?;
        utf8(body.split(|&byte| byte == 0).nth(b"QP".iter().position(|&known| known == kind)?)?)
            .err()
    }

    /// Waits for `work`, but gives up if the client goes away first.
    pub async fn while_connected<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return Ok(result?),
                read = self.socket.read_buf(&mut self.input), if self.input.len() < BUFFER_BYTES => {
                    if read? == 0 {
                        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                    }
                }
            }
        }
    }

    pub fn send(&mut self, message: impl Message) -> io::Result<()> {
        self.scratch.clear();
        message.encode(&mut self.scratch).map_err(io::Error::other)?;
        self.output.extend_from_slice(&self.scratch);
        Ok(())
    }

    /// Sends a message whose body `write` appends to the output, or nothing if that fails.
    #[inline]
    pub fn send_row(
        &mut self,
        kind: u8,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (start, out) = (self.output.len(), &mut self.output);
        self.unfinished_row = Some(start);
        out.extend_from_slice(&[kind, 0, 0, 0, 0]);
        let too_large =
            |_| error!(PROGRAM_LIMIT_EXCEEDED, "a row is larger than the protocol's limit of 2 GB");
        let length =
            write(out).and_then(|()| i32::try_from(out.len() - start - 1).map_err(too_large));
        self.unfinished_row = None;
        let length = length.inspect_err(|_| out.truncate(start))?;
        out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    /// After a panic, which may have come while a row was being written.
    pub fn discard_unfinished_row(&mut self) {
        self.unfinished_row.take().inspect(|&start| self.output.truncate(start));
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= BUFFER_BYTES
    }

    /// Waits while the client does not read, which in turn pauses its query.
    pub async fn flush(&mut self) -> io::Result<()> {
        // If this is dropped half-way, the next call goes on where it stopped.
        while self.written < self.output.len() {
            match self.socket.write(&self.output[self.written..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => self.written += count,
            }
        }
        self.written = 0;
        self.output.clear();
        self.output.shrink_to(4 * BUFFER_BYTES);
        self.socket.flush().await
    }

    pub fn send_notices(&mut self, notices: Vec<Notice>) -> io::Result<()> {
        notices.into_iter().try_for_each(|Notice { severity, state, message }| {
            let severity = if severity == Severity::Warning { "WARNING" } else { "NOTICE" };
            self.send(NoticeResponse::new(fields(severity, &Error::new(state, message))))
        })
    }

    pub fn send_error(&mut self, error: &Error) -> io::Result<()> {
        self.send(ErrorResponse::new(fields("ERROR", error)))
    }

    /// Sends an error that ends the connection.
    pub async fn refuse(&mut self, error: &Error) -> io::Result<()> {
        self.send(ErrorResponse::new(fields("FATAL", error)))?;
        self.flush().await?;
        self.close().await
    }

    /// A client takes a TLS connection that ends without this for a failure.
    pub async fn close(&mut self) -> io::Result<()> {
        self.socket.shutdown().await
    }
}

fn fields(severity: &str, error: &Error) -> Vec<(u8, String)> {
    let position = error.position().map(|position| position.to_string());
    let all = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(error.state().0)),
        (b'M', Some(error.message())),
        (b'D', error.detail()),
        (b'H', error.hint()),
        (b'W', error.context()),
        (b'R', error.routine()),
        (b'P', position.as_deref()),
    ];
    // A zero byte would end the field, and let the rest pass for another.
    let shown =
        |text: &str| text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace('\0', "\\0");
    all.into_iter().filter_map(|(code, text)| Some((code, shown(text?)))).collect()
}
