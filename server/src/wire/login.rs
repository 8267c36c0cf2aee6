//! TLS, the start-up packet and SCRAM, and the keys with which a query is cancelled.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use firesteel_engine::postgres::context::Context;
use firesteel_engine::{Connection, Engine, Error, Login, Verifier, bail, error};
use parking_lot::Mutex;
use pgwire::api::auth::sasl::scram::{ScramSecret, ScramServerAuth};
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, PasswordMessageFamily, SecretKey,
    Startup,
};
use pgwire::messages::{PgWireFrontendMessage, ProtocolVersion};
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::server::{MaybeTls, negotiate_tls};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::throttle::{Failures, Pending};
use super::transport::{Failure, Incoming, Transport};

/// As PostgreSQL's `authentication_timeout`.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// What every new client meets.
pub struct Gate {
    pub engine: Engine,
    acceptor: TlsAcceptor,
    requires_tls: bool,
    scram: ScramServerAuth,

    /// Each connection's secret key, by its process number.
    connections: Mutex<HashMap<i32, (i32, Arc<Context>)>>,
    pending: Pending,
    failures: Failures,
    /// Cancelled when the server starts to shut down.
    pub closing: CancellationToken,
}

/// Keeps a connection open to cancel requests.
pub struct Registration<'a>(&'a Gate, i32);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.connections.lock().remove(&self.1);
    }
}

impl Gate {
    pub fn new(
        engine: Engine,
        acceptor: TlsAcceptor,
        certificate: &str,
        requires_tls: bool,
    ) -> Self {
        let mut scram = ScramServerAuth::new();
        if let Err(error) = scram.configure_certificate(certificate.as_bytes()) {
            tracing::warn!(%error, "logins cannot be bound to this kind of certificate");
        }
        Self {
            engine,
            acceptor,
            requires_tls,
            scram,
            connections: Mutex::default(),
            pending: Pending::default(),
            failures: Failures::default(),
            closing: CancellationToken::new(),
        }
    }

    /// The clients that have logged in.
    pub fn connections(&self) -> Vec<Arc<Context>> {
        self.connections.lock().values().map(|(_, context)| context.clone()).collect()
    }

    /// Gives nothing if the client was refused, or came only to cancel a query.
    pub async fn admit(
        &self,
        socket: TcpStream,
    ) -> io::Result<Option<(Transport, Connection, Registration<'_>)>> {
        let address = socket.peer_addr()?;
        let admit = async {
            let Some(framed) = negotiate_tls::<()>(socket, Some(self.acceptor.clone())).await?
            else {
                return Ok(None);
            };
            let parts = framed.into_parts();
            let is_encrypted = matches!(parts.io, MaybeTls::Tls(_));
            let mut transport = Transport::new(parts.io, parts.read_buf);
            let startup = match transport.receive().await? {
                Some(Incoming::Message(PgWireFrontendMessage::Startup(startup))) => startup,
                Some(Incoming::Message(PgWireFrontendMessage::CancelRequest(request))) => {
                    let target = self.connections.lock().get(&request.pid).cloned();
                    let target =
                        target.filter(|(key, _)| request.secret_key.as_i32() == Some(*key));
                    target.inspect(|(_, context)| context.interrupt.cancel());
                    return transport.close().await.map(|()| None);
                }
                _ => return Ok(None),
            };
            match self.log_in(&mut transport, startup, address, is_encrypted).await {
                Ok((connection, registration)) => Ok(Some((transport, connection, registration))),
                Err(Failure::Sql(error)) => {
                    tracing::warn!(
                        sqlstate = error.state().0,
                        error = error.message(),
                        "a login failed"
                    );
                    transport.refuse(&error).await.map(|()| None)
                }
                Err(Failure::Io(error)) => Err(error),
            }
        };
        tokio::select! {
            admitted = tokio::time::timeout(LOGIN_TIMEOUT, admit) => admitted?,
            () = self.pending.displaced() => Ok(None),
        }
    }

    async fn log_in(
        &self,
        transport: &mut Transport,
        startup: Startup,
        address: SocketAddr,
        is_encrypted: bool,
    ) -> Result<(Connection, Registration<'_>), Failure> {
        let mut parameters = startup.parameters;
        if startup.protocol_number_major != 3 {
            return Err(Error::unsupported(format_args!(
                "protocol version {}",
                startup.protocol_number_major
            ))
            .into());
        }
        let extensions: Vec<String> = parameters
            .extract_if(.., |name, _| name.starts_with("_pq_."))
            .map(|(name, _)| name)
            .collect();
        if startup.protocol_number_minor > 0 || !extensions.is_empty() {
            transport.send(NegotiateProtocolVersion::new(
                ProtocolVersion::PROTOCOL3_0.into(),
                extensions,
            ))?;
        }
        if self.closing.is_cancelled() {
            return Err(error!(CANNOT_CONNECT_NOW, "the database system is shutting down").into());
        }
        if self.requires_tls && !is_encrypted {
            return Err(error!(INVALID_AUTHORIZATION, "this server requires TLS")
                .with_hint("Connect with sslmode=require.")
                .into());
        }
        let user = parameters
            .remove("user")
            .ok_or_else(|| error!(INVALID_AUTHORIZATION, "no user name was given"))?;
        transport.decoding.protocol_version = ProtocolVersion::PROTOCOL3_0;
        (
            transport.decoding.awaiting_frontend_startup,
            transport.decoding.authentication_in_progress,
        ) = (false, true);
        let span = tracing::Span::current();
        span.record("user", user.as_str());
        self.authenticate(transport, &user, address.ip(), is_encrypted).await?;
        // A message is held whole, outside the memory limit.
        transport.max_message_bytes =
            Some((self.engine.memory_limit() / 4).clamp(16 << 20, 1 << 30));
        transport.decoding.authentication_in_progress = false;

        let database =
            parameters.remove("database").filter(|name| !name.is_empty()).unwrap_or(user.clone());
        let (address, options) = (Some(address), &settings_in(parameters)?);
        let connection =
            self.engine.log_in(Login { user: &user, database: &database, address, options })?;
        let (process_id, key) = (connection.context().identity.process_id, rand::random());
        self.connections.lock().insert(process_id, (key, connection.context().clone()));
        let registration = Registration(self, process_id);
        span.record("database", database.as_str()).record("pid", process_id);
        tracing::debug!("logged in");
        transport.send(BackendKeyData::new(process_id, SecretKey::I32(key)))?;
        Ok((connection, registration))
    }

    async fn authenticate(
        &self,
        transport: &mut Transport,
        user: &str,
        address: IpAddr,
        is_encrypted: bool,
    ) -> Result<(), Failure> {
        let mut scram = self.scram.clone();
        scram.set_channel_binding_supported(is_encrypted);
        let methods = [SCRAM_SHA_256_PLUS_METHOD, SCRAM_SHA_256_METHOD];
        let methods = methods[usize::from(!scram.supports_channel_binding())..]
            .iter()
            .map(|&method| method.to_owned())
            .collect::<Vec<_>>();
        let malformed = |cause| error!(PROTOCOL_VIOLATION, "malformed SCRAM message: {cause}");
        let failed =
            || error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");

        let first = exchange(transport, Authentication::SASL(methods.clone()))
            .await?
            .into_sasl_initial_response()
            .map_err(malformed)?;
        if !methods.contains(&first.auth_method) {
            return Err(error!(
                PROTOCOL_VIOLATION,
                "the client chose a SASL mechanism that was not offered"
            )
            .into());
        }
        let Verifier { iterations, salt, stored_key, server_key } = self.engine.verifier(user);
        let secret =
            ScramSecret::Verifier { iterations: iterations as usize, salt, stored_key, server_key };
        let (challenge, waiting) = scram
            .on_client_first_message_with_secret(&first.data.unwrap_or_default(), secret)
            .map_err(malformed)?;
        let last = exchange(transport, Authentication::SASLContinue(challenge.into()))
            .await?
            .into_sasl_response()
            .map_err(malformed)?;
        // An unknown user fails exactly as a wrong password does, so names cannot be probed.
        let verify = || waiting.on_client_final_message(&last.data).map_err(|_| failed());
        let signature = self.failures.attempt(address, user, verify)?;
        transport.send(Authentication::SASLFinal(signature.into()))?;
        Ok(transport.send(Authentication::Ok)?)
    }
}

async fn exchange(
    transport: &mut Transport,
    request: Authentication,
) -> Result<PasswordMessageFamily, Failure> {
    transport.send(request)?;
    transport.flush().await?;
    match transport.receive().await? {
        Some(Incoming::Message(PgWireFrontendMessage::PasswordMessageFamily(response))) => {
            Ok(response)
        }
        Some(_) => Err(error!(PROTOCOL_VIOLATION, "expected a SASL response").into()),
        None => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}

/// The settings in a start-up packet: those in `options`, as `-c name=value` or `--name=value`,
/// and then the other parameters.
fn settings_in(mut parameters: BTreeMap<String, String>) -> Result<Vec<(String, String)>, Error> {
    // A backslash keeps the space after it, and the packet can hold no zero byte to confuse with
    // ours.
    let options = parameters.remove("options").unwrap_or_default().replace("\\ ", "\0");
    let mut settings = Vec::new();
    for word in options.split_ascii_whitespace().filter(|word| *word != "-c") {
        let setting = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let Some((name, value)) = setting.split_once('=') else {
            bail!(SYNTAX_ERROR, "invalid start-up option: {word}")
        };
        settings.push((name.replace('-', "_"), value.replace('\0', " ")));
    }
    settings.extend(parameters);
    Ok(settings)
}
