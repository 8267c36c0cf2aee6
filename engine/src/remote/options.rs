//! The options of `CREATE TABLE … USING postgres`, which are libpq's and Spark's.

use std::collections::BTreeMap;
use std::time::Duration;

use firesteel_catalog::{Error, RemoteTable, Result, bail, error};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use url::Url;

use super::tls::Trust;

const KEYWORDS: [&str; 6] = ["host", "port", "dbname", "user", "sslmode", "sslrootcert"];
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// The errors do not repeat the URL, which may have a password.
fn url_options(text: &str) -> Result<Vec<(String, String)>> {
    let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text));
    let url =
        url.map_err(|cause| error!(INVALID_PARAMETER_VALUE, "the URL is not valid: {cause}"))?;
    if !["postgres", "postgresql"].contains(&url.scheme()) {
        return Err(Error::unsupported("a URL that does not start with postgresql://"));
    }
    let port = url.port().map(|own| own.to_string()).unwrap_or_default();
    let parts = [
        ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
        ("port", &port),
        ("dbname", url.path().trim_start_matches('/')),
        ("user", url.username()),
        ("password", url.password().unwrap_or_default()),
    ];
    let given = parts.into_iter().filter(|own| !own.1.is_empty());
    let decoded = given.map(|(name, value)| {
        (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())
    });
    Ok(decoded.chain(url.query_pairs().into_owned()).collect())
}

/// The definition, and its password. With no `table` option, the remote table has `own_name`.
pub fn define(
    options: &BTreeMap<String, String>,
    own_name: &str,
) -> Result<(RemoteTable, Option<String>)> {
    let mut connection: BTreeMap<_, _> =
        options.get("url").map_or(Ok(Vec::new()), |url| url_options(url))?.into_iter().collect();
    connection.extend(options.clone().into_iter().filter(|own| own.0 != "url"));
    let (password, table) = (connection.remove("password"), connection.remove("table"));
    let table =
        table.or(connection.remove("dbtable")).unwrap_or_else(|| super::session::quoted(own_name));
    connection.remove("database").map(|name| connection.insert("dbname".to_owned(), name));
    // Spark needs to be told the only driver that there is here.
    connection.retain(|name, value| {
        (name.as_str(), value.as_str()) != ("driver", "org.postgresql.Driver")
    });
    if let Some(name) = connection.keys().find(|own| !KEYWORDS.contains(&own.as_str())) {
        return Err(Error::unsupported(format_args!(
            "the option \"{name}\" for a PostgreSQL table"
        )));
    }
    Ok((RemoteTable { connection, table, secret: password.is_some().then(rand::random) }, password))
}

/// Nothing is taken from the server's own environment or its `.pgpass`.
pub fn configure(table: &RemoteTable, password: Option<&str>) -> Result<(Config, Trust)> {
    let get = |name: &str| table.connection.get(name).map(String::as_str);
    let (Some(host), Some(user)) = (get("host"), get("user")) else {
        bail!(
            INVALID_PARAMETER_VALUE,
            "a PostgreSQL table needs the options host and user, or url"
        );
    };
    let port = get("port")
        .map_or(Ok(5432), str::parse)
        .map_err(|_| error!(INVALID_PARAMETER_VALUE, "the option port must be a number"))?;
    let is_local = host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|own: std::net::IpAddr| own.is_loopback());
    let roots = || {
        get("sslrootcert")
            .filter(|&own| own != "system")
            .map_or(Trust::System, |path| Trust::File(path.into()))
    };
    let (mode, trust) = match get("sslmode") {
        Some("disable") => (SslMode::Disable, Trust::Anyone),
        Some("prefer") => (SslMode::Prefer, Trust::Anyone),
        None if is_local => (SslMode::Prefer, Trust::Anyone),
        Some("require") if get("sslrootcert").is_none() => (SslMode::Require, Trust::Anyone),
        None | Some("require" | "verify-ca" | "verify-full") => (SslMode::Require, roots()),
        Some(_) => bail!(
            INVALID_PARAMETER_VALUE,
            "the option sslmode must be disable, prefer, require or verify-full"
        ),
    };
    let mut config = Config::new();
    config.host(host).port(port).user(user).dbname(get("dbname").unwrap_or(user));
    config.ssl_mode(if host.starts_with('/') { SslMode::Disable } else { mode });
    config
        .application_name("firesteel")
        .connect_timeout(CONNECT_TIME)
        .keepalives_idle(Duration::from_mins(1));
    password.map(|own| config.password(own));
    Ok((config, trust))
}
