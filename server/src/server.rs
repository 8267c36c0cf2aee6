//! Starts the engine, and accepts clients.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use firesteel_engine::{Config, DATABASE, Engine, Location, SUPERUSER};

use crate::data_dir::DataDir;
use crate::wire::{self, Gate};
use crate::{Options, demo, tls};

/// How long to wait when no connection can be accepted, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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
        let listener = TcpListener::bind(&options.listen).with_context(|| {
            format!("could not listen on {}; choose another address with --listen", options.listen)
        })?;
        listener.set_nonblocking(true)?;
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

    /// Serves clients until the future is dropped.
    pub async fn serve(self) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let gate = self.gate.clone();
                    tokio::spawn(async move {
                        if let Err(error) = wire::converse(socket, &gate).await {
                            tracing::debug!(%peer, %error, "a connection ended abruptly");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}
