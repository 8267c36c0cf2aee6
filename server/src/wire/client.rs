//! Answers a client's messages, in the simple and the extended protocol.

use std::collections::HashMap;
use std::io;

use firesteel_engine::postgres::binary;
use firesteel_engine::postgres::input::{parse_one, utf8};
use firesteel_engine::{Connection, Error, Prepared, TransactionStatus, Type, error, parse};
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
};
use pgwire::messages::response::{self, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::ParameterStatus;

use super::portal::{Format, Portal, Progress, row_description};
use super::transport::{Failure, Incoming, Transport};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    /// After an error in the extended protocol, messages are dropped until a Sync.
    SkippingToSync,
    Done,
}

pub struct Client {
    transport: Transport,
    /// Before `connection`, so that their queries stop first.
    portals: HashMap<String, Portal>,
    connection: Connection,
}

impl Client {
    pub fn new(transport: Transport, connection: Connection) -> Self {
        Self { transport, portals: HashMap::new(), connection }
    }

    pub async fn run(mut self) -> io::Result<()> {
        self.ready().await?;
        let mut state = State::Ready;
        while state != State::Done
            && let Some(incoming) = self.transport.receive().await?
        {
            state = self.advance(state, incoming).await?;
            if self.transport.is_full() {
                self.transport.flush().await?;
            }
        }
        Ok(())
    }

    async fn advance(&mut self, state: State, incoming: Incoming) -> io::Result<State> {
        self.connection.start_request();
        let (result, is_extended) = match incoming {
            Incoming::Message(Message::Terminate(_)) => return Ok(State::Done),
            Incoming::Message(Message::Sync(_)) => {
                (self.connection.sync().map_err(Failure::from), false)
            }
            _ if state == State::SkippingToSync => return Ok(state),
            Incoming::BadText { is_extended, error } => (Err(error.into()), is_extended),
            Incoming::Message(Message::Query(query)) => (self.query(&query.query).await, false),
            Incoming::Message(Message::Parse(message)) => (self.parse(message).await, true),
            Incoming::Message(Message::Bind(message)) => (self.bind(message), true),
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
                return self
                    .transport
                    .refuse(&error!(PROTOCOL_VIOLATION, "unexpected message"))
                    .await
                    .map(|()| State::Done);
            }
        };
        match result {
            Ok(()) => {}
            Err(Failure::Io(error)) => return Err(error),
            Err(Failure::Sql(error)) => {
                self.connection.fail();
                self.transport.send_notices(self.connection.context().take_notices())?;
                self.transport.send_error(&error)?;
                if is_extended {
                    return self.transport.flush().await.map(|()| State::SkippingToSync);
                }
            }
        }
        if !is_extended {
            self.ready().await?;
        }
        Ok(State::Ready)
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
        // A portal lasts as long as its transaction.
        if self.connection.transaction_status() == TransactionStatus::Idle {
            self.portals.clear();
        }
        self.transport.send(ReadyForQuery::new(status))?;
        self.transport.flush().await
    }

    async fn query(&mut self, sql: &str) -> Result<(), Failure> {
        self.portals.remove("");
        self.connection.forget_prepared(Some(""));
        let statements = parse(sql)?;
        if statements.is_empty() {
            self.transport.send(EmptyQueryResponse::new())?;
        }
        for (position, statement) in statements.iter().enumerate() {
            if position > 0 {
                self.connection.restart_timeout();
            }
            let outcome =
                self.transport.while_connected(self.connection.execute(statement, &[])).await?;
            let mut progress =
                Progress::start(outcome, &mut self.transport, &mut self.connection).await?;
            if let Some(columns) = progress.columns() {
                self.transport.send(row_description(columns, &[]))?;
            }
            let tag = progress
                .send_rows(&mut self.transport, self.connection.context(), &[], usize::MAX)
                .await?;
            // The last statement is complete only once it is committed.
            if position + 1 == statements.len() {
                self.connection.sync()?;
            }
            Progress::send_end(&mut self.transport, tag)?;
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
            (declared.collect::<Result<_, _>>()?, parse(&message.query)?);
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

    fn bind(&mut self, message: Bind) -> Result<(), Failure> {
        let (name, statement_name) =
            (message.portal_name.unwrap_or_default(), message.statement_name.unwrap_or_default());
        let prepared = self.connection.find_prepared(&statement_name)?;
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(error!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists").into());
        }
        let (given, needed) = (message.parameters.len(), prepared.parameter_types().len());
        if given != needed {
            return Err(error!(PROTOCOL_VIOLATION, "bind message supplies {given} parameters, but prepared statement \"{statement_name}\" requires {needed}").into());
        }
        self.connection.begin_binding(&prepared)?;
        let (formats, context) =
            (Format::list(&message.parameter_format_codes, needed)?, self.connection.context());
        let values = message.parameters.iter().zip(prepared.parameter_types()).zip(formats).map(
            |((bytes, ty), format)| match (bytes, format) {
                (None, _) => Ok(arrow::array::new_null_array(&ty.arrow(), 1)),
                (Some(bytes), Format::Text) => parse_one(utf8(bytes)?, ty, context),
                (Some(bytes), Format::Binary) => binary::decode_one(bytes, ty, context),
            },
        );
        let parameters = prepared.parameters(&values.collect::<Result<Vec<_>, _>>()?)?;
        let formats = prepared.columns.as_ref().map_or(Ok(Vec::new()), |columns| {
            Format::list(&message.result_column_format_codes, columns.len())
        })?;
        self.portals.insert(name, Portal { prepared, parameters, formats, progress: None });
        Ok(self.transport.send(BindComplete::new())?)
    }

    fn describe(&mut self, message: Describe) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        let (prepared, formats) = match message.target_type {
            b'S' => {
                let prepared = self.connection.find_prepared(&name)?;
                self.transport.send(ParameterDescription::new(
                    prepared.parameter_types().map(Type::oid).collect(),
                ))?;
                (prepared, &[][..])
            }
            b'P' => self
                .portals
                .get(&name)
                .map(|portal| (portal.prepared.clone(), &portal.formats[..]))
                .ok_or_else(|| no_portal(&name))?,
            other => {
                return Err(
                    error!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {other}").into()
                );
            }
        };
        Ok(match &prepared.columns {
            Some(columns) => self.transport.send(row_description(columns, formats)),
            None => self.transport.send(NoData::new()),
        }?)
    }

    async fn execute(&mut self, message: Execute) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        // It is put back only if this succeeds.
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        let was_in_block = self.connection.transaction_status() != TransactionStatus::Idle;
        if portal.prepared.statement.is_none() {
            self.transport.send(EmptyQueryResponse::new())?;
        } else {
            let progress = match &mut portal.progress {
                Some(progress) if progress.columns().is_none() => {
                    return Err(
                        error!(OBJECT_NOT_IN_STATE, "portal \"{name}\" cannot be run").into()
                    );
                }
                Some(progress) => self.connection.require_not_failed().map(|()| progress)?,
                unstarted => {
                    let run =
                        self.connection.execute_prepared(&portal.prepared, &portal.parameters);
                    let outcome = self.transport.while_connected(run).await?;
                    unstarted.insert(
                        Progress::start(outcome, &mut self.transport, &mut self.connection).await?,
                    )
                }
            };
            let limit = usize::try_from(message.max_rows)
                .ok()
                .filter(|&rows| rows > 0)
                .unwrap_or(usize::MAX);
            let tag = progress
                .send_rows(&mut self.transport, self.connection.context(), &portal.formats, limit)
                .await?;
            Progress::send_end(&mut self.transport, tag)?;
        }
        self.portals.insert(name, portal);
        if was_in_block && self.connection.transaction_status() == TransactionStatus::Idle {
            self.portals.clear();
        }
        Ok(())
    }

    fn close(&mut self, message: Close) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            b'S' => self.connection.forget_prepared(Some(&name)),
            b'P' => drop(self.portals.remove(&name)),
            other => {
                return Err(
                    error!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {other}").into()
                );
            }
        }
        Ok(self.transport.send(CloseComplete::new())?)
    }
}

fn no_portal(name: &str) -> Error {
    error!(UNDEFINED_CURSOR, "portal \"{name}\" does not exist")
}
