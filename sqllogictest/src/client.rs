//! A connection, as the sqllogictest crate wants one. Values are the server's own text.

use std::sync::Arc;

use parking_lot::Mutex;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{Settings, corpus};

/// How to print each column of the next query. Without one, a value is left as it is.
pub type Formats = Arc<Mutex<Vec<DefaultColumnType>>>;

pub struct Client {
    connection: tokio_postgres::Client,
    caches_tables: bool,
    formats: Formats,
}

/// Shows the server's message, which the driver's own error keeps in its source.
#[derive(Debug)]
pub struct Error(tokio_postgres::Error);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.0.as_db_error(), std::error::Error::source(&self.0)) {
            (Some(reported), _) => f.write_str(reported.message()),
            (None, Some(cause)) => write!(f, "{}: {cause}", self.0),
            (None, None) => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    pub fn state(&self) -> Option<&str> {
        self.0.code().map(|state| state.code())
    }
}

impl Client {
    pub const LABEL: &str = "postgresql";

    pub async fn connect(url: &str, settings: &Settings, formats: Formats) -> Result<Self, Error> {
        let mut config: tokio_postgres::Config = url.parse().map_err(Error)?;
        let options =
            settings.settings.iter().map(|setting| format!(" -c {}", setting.replace(' ', "\\ ")));
        config.options(
            config.get_options().unwrap_or_default().to_owned() + &options.collect::<String>(),
        );
        let (connection, driver) = config.connect(NoTls).await.map_err(Error)?;
        tokio::spawn(driver);
        Ok(Self { connection, caches_tables: settings.cache_tables, formats })
    }
}

/// The statement that caches the table or view which `sql` creates. A view may raise an error when
/// it is read, so it is not filled at once.
fn caching(sql: &str) -> Option<String> {
    let mut words =
        sql.split(|c: char| c.is_whitespace() || c == '(').filter(|word| !word.is_empty());
    words.next().filter(|first| first.eq_ignore_ascii_case("create"))?;
    let is_view = |word: &str| word.eq_ignore_ascii_case("view");
    let kind =
        words.by_ref().take(4).find(|word| is_view(word) || word.eq_ignore_ascii_case("table"))?;
    let name = words.find(|word| {
        !["if", "not", "exists"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
    })?;
    // Reading a materialized view that has no data is an error.
    let is_unreadable = is_view(kind) && sql.to_ascii_lowercase().contains("with no data");
    let when = if is_view(kind) { "LAZY " } else { "" };
    (!is_unreadable).then(|| format!("CACHE {when}TABLE {name}"))
}

#[async_trait::async_trait]
impl AsyncDB for Client {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let (mut width, mut rows, mut count) = (None, Vec::new(), 0);
        let formats = self.formats.lock().clone();
        let show = |column: usize, value: Option<&str>| match (value, formats.get(column)) {
            (None, _) => "NULL".to_owned(),
            (Some(""), _) => "(empty)".to_owned(),
            (Some(text), Some(format)) => corpus::format_value(text, format),
            (Some(text), None) => text.to_owned(),
        };
        for message in self.connection.simple_query(sql).await.map_err(Error)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    (width, rows) = (Some(columns.len()), Vec::new())
                }
                SimpleQueryMessage::Row(row) => {
                    rows.push((0..row.len()).map(|column| show(column, row.get(column))).collect())
                }
                SimpleQueryMessage::CommandComplete(affected) => count = affected,
                _ => {}
            }
        }
        if let Some(statement) = caching(sql).filter(|_| self.caches_tables) {
            self.connection.batch_execute(&statement).await.map_err(Error)?;
        }
        Ok(width.map_or(DBOutput::StatementComplete(count), |width| DBOutput::Rows {
            types: vec![DefaultColumnType::Text; width],
            rows,
        }))
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        Self::LABEL
    }

    async fn sleep(duration: std::time::Duration) {
        tokio::time::sleep(duration).await;
    }

    fn error_sql_state(error: &Error) -> Option<String> {
        error.state().map(str::to_owned)
    }
}
