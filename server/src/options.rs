//! The options of `firesteel serve`.

use std::path::PathBuf;

#[derive(clap::Args, Clone, Default)]
pub struct Options {
    /// Files, folders and s3:// URLs to serve as tables. In a folder, each data file and each
    /// sub-folder is one.
    #[arg(value_name = "PATH|URL")]
    pub paths: Vec<String>,

    /// Serve TPC-H sample tables, which are generated on first use.
    #[arg(long, env = "FIRESTEEL_DEMO", value_parser = clap::builder::BoolishValueParser::new())]
    pub demo: bool,

    /// Where the server keeps its own files [default: `firesteel` in the user's data folder].
    #[arg(long, env = "FIRESTEEL_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// The address to listen on. Off loopback, clients must use TLS.
    #[arg(long, env = "FIRESTEEL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7432")]
    pub listen: String,

    /// Memory for queries, caches and temporary tables, such as 8GB [default: 3/4 of the machine's].
    #[arg(long, env = "FIRESTEEL_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Room in the data folder for what does not fit in memory [default: half of the free disk].
    #[arg(long, env = "FIRESTEEL_SPILL_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub spill_limit: Option<usize>,

    /// The most clients at once [default: 500].
    #[arg(long, env = "FIRESTEEL_MAX_CONNECTIONS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub max_connections: Option<u16>,

    /// An s3:// URL under which new databases keep their data files [default: the data folder].
    #[arg(long, env = "FIRESTEEL_STORAGE", value_name = "URL")]
    pub storage: Option<String>,

    /// Room in the data folder for what was read from S3 [default: 10GB].
    #[arg(long, env = "FIRESTEEL_REMOTE_CACHE", value_name = "SIZE", value_parser = parse_size)]
    pub remote_cache: Option<usize>,

    /// A PEM certificate chain to use in place of a generated certificate.
    #[arg(long, env = "FIRESTEEL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM private key of that certificate.
    #[arg(long, env = "FIRESTEEL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// The superuser's password. It has no flag, since other users can read a command line.
    #[arg(skip = std::env::var("FIRESTEEL_PASSWORD").ok())]
    pub password: Option<String>,
}

fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    let bytes =
        bytes.and_then(|bytes| usize::try_from(bytes).ok()).filter(|&bytes| bytes >= 1 << 20);
    bytes.ok_or_else(|| "expected a size of at least 1MB, such as 512MB or 8GB".to_owned())
}
