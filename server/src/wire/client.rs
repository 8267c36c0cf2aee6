//! Answers a client's messages, in the simple and the extended protocol.

use std::io;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use firesteel_engine::panicked;
use firesteel_engine::postgres::binary;
use firesteel_engine::postgres::context::Context;
use firesteel_engine::postgres::input::{parse_one, utf8};
use firesteel_engine::{
    Connection, Error, Format, Outcome, Prepared, SqlState, TransactionStatus, Type, error,
};
use futures::FutureExt;
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended,
};
use pgwire::messages::response::{self, CommandComplete, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::ParameterStatus;
use tokio_util::sync::CancellationToken;

use super::results::{self, row_description};
use super::transport::{Failure, Incoming, Transport};

/// How long a client gets to read why it is being disconnected.
const FAREWELL_TIME: Duration = Duration::from_secs(5);

enum State {
    /// It has been told that it may send more, and has sent nothing since.
    Idle,
    Ready,
    /// After an error in the extended protocol, messages are dropped until a Sync.
    SkippingToSync,
    /// With the reason, unless the client asked for it.
    Done(Option<Error>),
}

fn shutting_down() -> Error {
    error!(ADMIN_SHUTDOWN, "terminating connection because the server is shutting down")
}

/// Users' own mistakes are theirs to see. The rest may need whoever runs the server.
fn log_failure(error: &Error, context: &Context) {
    const MAX_LOGGED_BYTES: usize = 1024;
    let (text, sqlstate) = (context.statement_text(), error.state().0);
    let [statement, error] =
        [&text, error.message()].map(|own| &own[..own.floor_char_boundary(MAX_LOGGED_BYTES)]);
    match &sqlstate[..2] {
        "53" | "58" | "XX" => tracing::warn!(sqlstate, error, statement, "a statement failed"),
        _ => tracing::debug!(sqlstate, "a statement failed"),
    }
}

pub struct Client {
    transport: Transport,
    connection: Connection,
}

impl Client {
    pub fn new(transport: Transport, connection: Connection) -> Self {
        Self { transport, connection }
    }

    /// Once `closing` is cancelled, the connection ends when it next has nothing under way.
    pub async fn run(mut self, closing: &CancellationToken) -> io::Result<()> {
        let context = self.connection.context().clone();
        let reason = tokio::select! {
            biased;
            reason = context.interrupt.terminated() => Some(reason),
            reason = self.answer(closing) => reason?,
        };
        // Its locks go first, as the client may not be reading.
        let Self { mut transport, connection } = self;
        drop(connection);
        let Some(reason) = reason else { return Ok(()) };
        tokio::time::timeout(FAREWELL_TIME, transport.refuse(&reason)).await?
    }

    /// Gives the reason, if it is the server that ends the conversation.
    async fn answer(&mut self, closing: &CancellationToken) -> io::Result<Option<Error>> {
        self.ready().await?;
        let (mut state, mut closed) =
            (State::Idle, std::pin::pin!(closing.child_token().cancelled_owned()));
        loop {
            let is_idle = matches!(
                (&state, self.connection.transaction_status()),
                (State::Idle, TransactionStatus::Idle)
            );
            let idle_limit = self.connection.idle_limit();
            let timed_out = async {
                let (limit, reason) = idle_limit?;
                tokio::time::sleep(limit).await;
                Some(reason)
            };
            let incoming = tokio::select! {
                biased;
                () = &mut closed, if is_idle => return Ok(Some(shutting_down())),
                incoming = self.transport.receive() => incoming?,
                Some(reason) = timed_out => return Ok(Some(reason)),
            };
            let Some(incoming) = incoming else { return Ok(None) };
            let is_extended = matches!(&incoming, Incoming::Message(own) if own.is_extended_query() && !matches!(own, Message::Sync(_)));
            let next = match AssertUnwindSafe(self.advance(state, incoming)).catch_unwind().await {
                Ok(next) => next?,
                Err(panic) => {
                    self.transport.discard_unfinished_row();
                    self.conclude(Err(panicked(panic).into()), is_extended).await?
                }
            };
            state = match next {
                State::Done(reason) => return Ok(reason),
                next => next,
            };
            if self.transport.is_full() {
                self.transport.flush().await?;
            }
        }
    }

    async fn advance(&mut self, state: State, incoming: Incoming) -> io::Result<State> {
        // A Sync often follows an interrupted statement, and need not wait for its work to end.
        match incoming {
            Incoming::Message(Message::Sync(_)) => self.connection.restart_timeout(),
            _ => self.connection.start_request().await,
        }
        let (result, is_extended) = match incoming {
            Incoming::Message(Message::Terminate(_)) => return Ok(State::Done(None)),
            Incoming::Message(Message::Sync(_)) => {
                (self.connection.sync().map_err(Failure::from), false)
            }
            _ if matches!(state, State::SkippingToSync) => return Ok(state),
            Incoming::Refused { is_extended, error } => (Err(error.into()), is_extended),
            Incoming::Message(Message::Query(query)) => (self.query(&query.query).await, false),
            Incoming::Message(Message::Parse(message)) => (self.parse(message).await, true),
            Incoming::Message(Message::Bind(message)) => (self.bind(message).await, true),
            Incoming::Message(Message::Describe(message)) => (self.describe(message), true),
            Incoming::Message(Message::Execute(message)) => (self.execute(message).await, true),
            Incoming::Message(Message::Close(message)) => (self.close(message), true),
            Incoming::Message(Message::Flush(_)) => {
                (self.transport.flush().await.map_err(Failure::from), true)
            }
            // The protocol has these ignored, as they may follow a COPY that failed.
            Incoming::Message(
                Message::CopyData(_) | Message::CopyDone(_) | Message::CopyFail(_),
            ) => return Ok(state),
            Incoming::Message(_) => {
                return Ok(State::Done(Some(error!(PROTOCOL_VIOLATION, "unexpected message"))));
            }
        };
        self.conclude(result, is_extended).await
    }

    async fn conclude(
        &mut self,
        result: Result<(), Failure>,
        is_extended: bool,
    ) -> io::Result<State> {
        match result {
            Ok(()) => {}
            Err(Failure::Io(error)) => return Err(error),
            Err(Failure::Sql(error)) if error.state() == SqlState::ADMIN_SHUTDOWN => {
                return Ok(State::Done(Some(error)));
            }
            Err(Failure::Sql(error)) => {
                log_failure(&error, self.connection.context());
                self.connection.fail();
                self.transport.send_notices(self.connection.context().take_notices())?;
                self.transport.send_error(&error)?;
                if is_extended {
                    return self.transport.flush().await.map(|()| State::SkippingToSync);
                }
            }
        }
        if is_extended {
            return Ok(State::Ready);
        }
        self.ready().await.map(|()| State::Idle)
    }

    async fn ready(&mut self) -> io::Result<()> {
        for (name, value) in self.connection.changed_settings() {
            self.transport.send(ParameterStatus::new(name.to_owned(), value))?;
        }
        let status = match self.connection.transaction_status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::InBlock => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        };
        self.connection.become_idle();
        self.transport.send(ReadyForQuery::new(status))?;
        self.transport.flush().await
    }

    async fn query(&mut self, sql: &str) -> Result<(), Failure> {
        self.connection.close_portal("");
        self.connection.forget_prepared(Some(""));
        let statements = self.connection.parse(sql).await?;
        if statements.is_empty() {
            self.transport.send(EmptyQueryResponse::new())?;
        }
        for (position, statement) in statements.iter().enumerate() {
            if position > 0 {
                self.connection.restart_timeout();
            }
            let outcome =
                self.transport.while_connected(self.connection.execute(statement, &[])).await?;
            if let Outcome::Rows(rows) = &outcome {
                self.transport.send(row_description(&rows.columns, &rows.formats))?;
            }
            let (tag, _) =
                results::send(outcome, &mut self.transport, &mut self.connection).await?;
            // The last statement is complete only once it is committed.
            if position + 1 == statements.len() {
                self.connection.sync()?;
            }
            self.transport.send(CommandComplete::new(tag))?;
        }
        Ok(())
    }

    async fn parse(&mut self, message: Parse) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        if name.is_empty() {
            self.connection.forget_prepared(Some(""));
        }
        let declared = message.type_oids.iter().map(|&oid| match oid {
            0 => Ok(Type::UNKNOWN),
            _ => Type::from_oid(oid).ok_or_else(|| {
                Error::unsupported(format_args!("a parameter of the type with OID {oid}"))
            }),
        });
        let (declared, mut statements) =
            (declared.collect::<Result<_, _>>()?, self.connection.parse(&message.query).await?);
        let prepared = match statements.pop() {
            None => Prepared::empty(),
            Some(_) if !statements.is_empty() => {
                return Err(error!(
                    SYNTAX_ERROR,
                    "cannot insert multiple commands into a prepared statement"
                )
                .into());
            }
            Some(statement) => {
                self.transport.while_connected(self.connection.prepare(statement, declared)).await?
            }
        };
        self.connection.store_prepared(&name, prepared)?;
        Ok(self.transport.send(ParseComplete::new())?)
    }

    async fn bind(&mut self, message: Bind) -> Result<(), Failure> {
        let (name, statement_name) =
            (message.portal_name.unwrap_or_default(), message.statement_name.unwrap_or_default());
        let prepared = self.connection.find_prepared(&statement_name)?;

        let (given, needed) = (message.parameters.len(), prepared.parameter_types().len());
        if given != needed {
            return Err(error!(PROTOCOL_VIOLATION, "bind message supplies {given} parameters, but prepared statement \"{statement_name}\" requires {needed}").into());
        }
        self.connection.begin_binding(&prepared).await?;
        let (formats, context) =
            (results::formats(&message.parameter_format_codes, needed)?, self.connection.context());
        let values = message.parameters.iter().zip(prepared.parameter_types()).zip(formats).map(
            |((bytes, ty), format)| match (bytes, format) {
                (None, _) => Ok(arrow::array::new_null_array(&ty.arrow(), 1)),
                (Some(bytes), Format::Text) => parse_one(utf8(bytes)?, ty, context),
                (Some(bytes), Format::Binary) => binary::decode_one(bytes, ty, context),
            },
        );
        let parameters = prepared.parameters(&values.collect::<Result<Vec<_>, _>>()?)?;
        let formats = |count| results::formats(&message.result_column_format_codes, count);
        self.connection.bind_portal(&name, prepared, parameters, formats)?;
        Ok(self.transport.send(BindComplete::new())?)
    }

    fn describe(&mut self, message: Describe) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        let (columns, formats) = match message.target_type {
            b'S' => {
                let prepared = self.connection.find_prepared(&name)?;
                let columns = self.connection.columns_of(&prepared)?;
                self.transport.send(ParameterDescription::new(
                    prepared.parameter_types().map(Type::oid).collect(),
                ))?;
                (columns, &[][..])
            }
            b'P' => self
                .connection
                .portal(&name)
                .map(|portal| (portal.columns.clone(), &portal.formats[..]))?,
            other => {
                return Err(
                    error!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {other}").into()
                );
            }
        };
        Ok(match &columns {
            Some(columns) => self.transport.send(row_description(columns, formats)),
            None => self.transport.send(NoData::new()),
        }?)
    }

    async fn execute(&mut self, message: Execute) -> Result<(), Failure> {
        let (name, limit) = (
            message.name.unwrap_or_default(),
            u32::try_from(message.max_rows).ok().filter(|&rows| rows > 0),
        );
        let run = self.connection.execute_portal(&name, limit);
        let Some(outcome) = self.transport.while_connected(run).await? else {
            return Ok(self.transport.send(EmptyQueryResponse::new())?);
        };
        let (tag, sent) = results::send(outcome, &mut self.transport, &mut self.connection).await?;
        Ok(match limit == Some(sent as u32) {
            true => self.transport.send(PortalSuspended::new()),
            false => self.transport.send(CommandComplete::new(tag)),
        }?)
    }

    fn close(&mut self, message: Close) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            b'S' => self.connection.forget_prepared(Some(&name)),
            b'P' => self.connection.close_portal(&name),
            other => {
                return Err(
                    error!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {other}").into()
                );
            }
        }
        Ok(self.transport.send(CloseComplete::new())?)
    }
}
