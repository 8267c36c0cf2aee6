//! Starts the engine, and accepts clients.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use firesteel_engine::{Config, DATABASE, Engine, Location, SUPERUSER};
use futures::{Stream, StreamExt};
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use tracing::field::Empty;

use crate::data_dir::DataDir;
use crate::wire::{self, Gate};
use crate::{Options, demo, tls};

/// How long to wait when no connection can be accepted, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const DRAIN_POLL: Duration = Duration::from_millis(10);
/// How long clients get to read why they were disconnected.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    gate: Arc<Gate>,
    /// Absent if the user chose the password.
    password_file: Option<PathBuf>,
}

impl Server {
    /// Takes the port and makes the tables. Clients wait until [`Self::serve`] is called.
    pub fn start(options: &Options) -> Result<Self> {
        let listener = listen(&options.listen).with_context(|| {
            format!("could not listen on {}; choose another address with --listen", options.listen)
        })?;

        let (address, data_dir) =
            (listener.local_addr()?, DataDir::open(options.data_dir.as_deref())?);
        let (password, password_file) = match &options.password {
            Some(password) => (password.clone(), None),
            None => data_dir.password().map(|(password, file)| (password, Some(file)))?,
        };
        ensure!(
            !password.is_empty(),
            "FIRESTEEL_PASSWORD is empty: give it a value, or unset it to have one generated"
        );
        let (acceptor, certificate) = tls::acceptor(options, &data_dir)?;

        let engine = Engine::new(Config {
            data_dir: Some(data_dir.root().to_owned()),
            memory_limit: options.memory_limit,
            spill_limit: options.spill_limit.map(|bytes| bytes as u64),
            max_connections: options.max_connections.map(usize::from),
            threads: None,
            storage: options.storage.as_deref().map(Location::parse).transpose()?,
            remote_cache: options.remote_cache.map(|bytes| bytes as u64),
        })?;
        engine.set_superuser_password(&password)?;
        let samples = options.demo.then(|| demo::ensure_generated(&data_dir)).transpose()?;
        let samples = samples.map(|own| Location::on_disk(&own));
        for path in samples.into_iter().chain(options.paths.iter().map(|own| Location::parse(own)))
        {
            let path = path?;
            let (tables, remarks) = engine.add_tables(&path)?;
            remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
            match tables.is_empty() {
                true => tracing::warn!("{path} has no Parquet, CSV or JSON file"),
                false => tracing::info!("tables from {path}: {}", tables.join(", ")),
            }
        }
        engine.start_jobs();
        let gate = Gate::new(engine, acceptor, &certificate, !address.ip().is_loopback());
        Ok(Self { listener, address, gate: Arc::new(gate), password_file })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn memory_limit(&self) -> usize {
        self.gate.engine.memory_limit()
    }

    /// A shell command that connects from this machine.
    pub fn psql_command(&self) -> String {
        let host = if self.address.ip().is_unspecified() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            self.address.ip()
        };
        let file = self.password_file.as_ref().map(|file| file.to_string_lossy());
        let prefix = file
            .as_ref()
            .and_then(|file| shlex::try_quote(file).ok())
            .map(|file| format!("PGPASSFILE={file} "));
        format!(
            "{}psql -h {host} -p {} -U {SUPERUSER} {DATABASE}",
            prefix.unwrap_or_default(),
            self.address.port()
        )
    }

    /// Serves clients until `stop` gives the time that they have left, or the future is dropped.
    ///
    /// New clients are then refused, and idle ones are let go. The others may finish their
    /// statements and transactions in that time, and are then rolled back. Each later item of
    /// `stop` starts the time anew.
    pub async fn serve(self, stop: impl Stream<Item = Duration>) -> Result<()> {
        let (listener, conversations) =
            (tokio::net::TcpListener::from_std(self.listener)?, TaskTracker::new());
        // Cancel requests are still wanted while it drains.
        tokio::select! {
            () = accept(listener, &self.gate, &conversations) => {}
            () = drain(&self.gate, stop.chain(futures::stream::pending())) => {}
        }
        self.gate.connections().iter().for_each(|client| client.interrupt.terminate());
        conversations.close();
        tokio::time::timeout(LAST_WORDS, conversations.wait()).await.ok();
        tracing::info!("stopped");
        Ok(())
    }
}

fn listen(address: &str) -> std::io::Result<TcpListener> {
    /// A pool may open hundreds of connections at once.
    const BACKLOG: i32 = 1024;
    let listener = TcpListener::bind(address)?;
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    listener.set_nonblocking(true).map(|()| listener)
}

async fn accept(listener: tokio::net::TcpListener, gate: &Arc<Gate>, conversations: &TaskTracker) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let gate = gate.clone();
                let conversation = async move {
                    if let Err(error) = wire::converse(socket, &gate).await {
                        tracing::debug!(%error, "a connection ended abruptly");
                    }
                };
                let span = tracing::error_span!("client", %peer, user = Empty, database = Empty, pid = Empty);
                conversations.spawn(conversation.instrument(span));
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn drain(gate: &Gate, stop: impl Stream<Item = Duration>) {
    let (mut stop, mut deadline) = (std::pin::pin!(stop), None);
    while deadline.is_none_or(|own| Instant::now() < own && !gate.connections().is_empty()) {
        tokio::select! {
            Some(time) = stop.next() => {
                let (connections, seconds) = (gate.connections().len(), time.as_secs());
                tracing::info!(connections, seconds, "shutting down");
                gate.closing.cancel();
                deadline = Some(Instant::now() + time);
            }
            () = tokio::time::sleep(DRAIN_POLL), if gate.closing.is_cancelled() => {}
        }
    }
}
