//! One snapshot of a PostgreSQL server. A connection holds it open, and others read by it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use firesteel_catalog::store::network;
use firesteel_catalog::{Base, Column, Error, RemoteTable, Result, SqlState, Type, bail, error};
use parking_lot::Mutex;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::configure;
use crate::parse::parse_type;
use crate::storage::fingerprint;

/// The settings make literals read as they are written here, and the snapshot last.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const SETTINGS: &str =
    "SET LOCAL standard_conforming_strings = on; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL TimeZone = 'UTC'; SET LOCAL idle_in_transaction_session_timeout = 0";
const LOGIN_TIME: Duration = Duration::from_secs(30);

pub struct Session {
    config: Config,
    tls: MakeRustlsConnect,
    pub client: Client,
    snapshot: String,
}

/// A remote table as it is now.
pub struct Description {
    /// As SQL writes it.
    pub name: String,
    /// Each with whether it has a type that we lack, and is read as text.
    pub columns: Vec<(Column, bool)>,
    /// Of its largest part, if it can be read by ranges of pages.
    pub pages: i64,
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn remote_error(cause: tokio_postgres::Error) -> Error {
    match (cause.as_db_error(), std::error::Error::source(&cause)) {
        (Some(own), _) => {
            error!(REMOTE_ERROR, "PostgreSQL answered {}: {}", own.code().code(), own.message())
        }
        (None, Some(source)) => error!(CANNOT_CONNECT, "PostgreSQL: {cause}: {source}"),
        (None, None) => error!(CANNOT_CONNECT, "PostgreSQL: {cause}"),
    }
}

/// The connection ends with its client.
async fn connect(config: &Config, tls: &MakeRustlsConnect, start: &str) -> Result<Client> {
    let connecting = tokio::time::timeout(LOGIN_TIME, config.connect(tls.clone())).await;
    let late = |_| Error::new(SqlState::CANNOT_CONNECT, "PostgreSQL did not answer in time");
    let (client, connection) = connecting.map_err(late)?.map_err(remote_error)?;
    tokio::spawn(connection);
    client.batch_execute(&format!("{BEGIN}; {start}; {SETTINGS}")).await.map_err(remote_error)?;
    Ok(client)
}

impl Session {
    fn open(table: &RemoteTable, password: Option<&str>) -> Result<Arc<Self>> {
        let (config, trust) = configure(table, password)?;
        network::run(async move {
            let tls = trust.connector()?;
            let client = connect(&config, &tls, "").await?;
            let exported =
                client.query_typed_one("SELECT pg_catalog.pg_export_snapshot()", &[]).await;
            let snapshot = exported.and_then(|row| row.try_get(0)).map_err(remote_error)?;
            Ok(Arc::new(Self { config, tls, client, snapshot }))
        })
    }

    /// Another connection, which sees the same rows.
    pub async fn join(&self) -> Result<Client> {
        let start = format!("SET TRANSACTION SNAPSHOT '{}'", self.snapshot.replace('\'', "''"));
        connect(&self.config, &self.tls, &start).await
    }

    pub async fn describe(&self, table: &str) -> Result<Description> {
        // Before version 14, reading a range of pages reads them all.
        const QUERY: &str = "
            SELECT c.oid::regclass::text, a.attname::text, format_type(a.atttypid, a.atttypmod), a.atttypid,
                CASE WHEN current_setting('server_version_num')::int < 140000 THEN 0
                     WHEN c.relkind IN ('r', 'm') THEN pg_relation_size(c.oid)
                     WHEN c.relkind = 'p' THEN
                         (SELECT coalesce(max(pg_relation_size(relid)), 0) FROM pg_partition_tree(c.oid))
                     ELSE 0 END / current_setting('block_size')::int
            FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
            WHERE c.oid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
        let rows = self.client.query(QUERY, &[&table]).await.map_err(remote_error)?;
        let Some(first) = rows.first() else {
            bail!(UNDEFINED_TABLE, "the PostgreSQL server has no table {table}");
        };
        let column = |row: &tokio_postgres::Row| {
            let (name, oid): (String, u32) = (row.try_get(1)?, row.try_get(3)?);
            // The OIDs of another server's objects would name the wrong things here.
            let is_portable = |ty: &Type| {
                ty.oid() == oid
                    && (!ty.element().is_oid() || ty.base == Base::Oid)
                    && ty.base != Base::AclItem
            };
            let ty = parse_type(row.try_get(2)?).ok().filter(is_portable);
            Ok((Column::new(name, ty.unwrap_or(Type::TEXT)), ty.is_none()))
        };
        let described = || {
            let columns = rows.iter().map(column).collect::<Result<_, tokio_postgres::Error>>()?;
            Ok(Description { name: first.try_get(0)?, columns, pages: first.try_get(4)? })
        };
        described().map_err(remote_error)
    }
}

/// The columns that a remote table has now.
pub fn describe(table: &RemoteTable, password: Option<&str>) -> Result<Vec<Column>> {
    let (session, name) = (Session::open(table, password)?, table.table.clone());
    let described = network::run(async move { session.describe(&name).await })?;
    Ok(described.columns.into_iter().map(|own| own.0).collect())
}

/// Lets all tables of one server show a statement the same moment.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<u64, Weak<Session>>>);

impl Sessions {
    pub(super) fn of(
        &self,
        statement: u64,
        table: &RemoteTable,
        password: Option<&str>,
    ) -> Result<Arc<Session>> {
        let key = fingerprint((statement, &table.connection, password));
        if let Some(known) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let session = Session::open(table, password)?;
        let mut all = self.0.lock();
        all.retain(|_, own| own.strong_count() > 0);
        all.insert(key, Arc::downgrade(&session));
        Ok(session)
    }
}
