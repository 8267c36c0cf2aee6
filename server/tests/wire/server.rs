//! Starts the binary on a port of its own, and talks to it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub const PASSWORD: &str = "correct horse";

pub struct Server {
    process: Child,
    pub port: u16,
    /// The command that it printed for the user to paste.
    pub psql_command: String,
    pub folder: TempDir,
}

pub fn command(folder: &Path) -> Command {
    command_under(&[], folder)
}

/// `wrapper` is a program and its arguments, which must `exec` the words that follow them.
pub fn command_under(wrapper: &[&str], folder: &Path) -> Command {
    let binary = std::env::var("FIRESTEEL_TEST_BINARY");
    let words = [wrapper, &[binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_firesteel"))]].concat();
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .env_clear()
        .current_dir(folder)
        .env("FIRESTEEL_LISTEN", "127.0.0.1:0")
        .env("FIRESTEEL_LOG", "error");
    command.args(["serve", "--data-dir", "data dir"]);
    command
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), arguments, Some(PASSWORD))
    }

    pub fn start_in(folder: TempDir, arguments: &[&str], password: Option<&str>) -> Self {
        let mut command = command(folder.path());
        command.args(arguments).envs(password.map(|password| ("FIRESTEEL_PASSWORD", password)));
        Self::spawn(command, folder)
    }

    pub fn spawn(mut command: Command, folder: TempDir) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let printed: Vec<String> = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .take(4)
            .map(Result::unwrap)
            .collect();
        let psql_command = printed.get(2).expect("the server did not start").trim().to_owned();
        let port =
            psql_command.split(" -p ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        Self { process, port, psql_command, folder }
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Sends it a signal, such as `TERM`.
    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn wait_for_clean_exit(&mut self) {
        assert!(self.process.wait().unwrap().success());
    }

    /// One of the sizes in the process's status, such as `VmRSS`.
    pub fn megabytes(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kilobytes = status.split_whitespace().skip_while(|word| !word.starts_with(name)).nth(1);
        kilobytes.unwrap().parse::<usize>().unwrap() / 1024
    }

    /// Kills it, and starts another on its folder.
    pub fn restart(&mut self) {
        self.kill();
        let folder = std::mem::replace(&mut self.folder, tempfile::tempdir().unwrap());
        *self = Self::start_in(folder, &[], Some(PASSWORD));
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config(&self) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.host("127.0.0.1").port(self.port).user("firesteel").password(PASSWORD);
        config
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = self.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Spilled rows, and partitions that are cached on disk.
pub fn temporary_files(server: &Server) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(server.path("data dir/cache")).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect()
}

/// What a server that must not start prints.
pub fn refusal(folder: &Path, arguments: &[&str]) -> String {
    let output = command(folder).args(arguments).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// Each row with its values joined by `|`, or the error's SQLSTATE and message.
pub async fn try_rows(client: &Client, sql: &str) -> Result<Vec<String>, (String, String)> {
    let messages = client.simple_query(sql).await.map_err(|error| {
        let reported = error.as_db_error().unwrap_or_else(|| panic!("{error} in {sql}"));
        (reported.code().code().to_owned(), reported.message().to_owned())
    })?;
    let text = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(
            (0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
        ),
        _ => None,
    };
    Ok(messages.iter().filter_map(text).collect())
}

pub async fn rows(client: &Client, sql: &str) -> Vec<String> {
    try_rows(client, sql).await.unwrap_or_else(|error| panic!("{error:?} in {sql}"))
}

pub async fn value(client: &Client, sql: &str) -> String {
    rows(client, sql).await.join("\n")
}

pub async fn failure(client: &Client, sql: &str) -> (String, String) {
    try_rows(client, sql).await.expect_err(&sql[..sql.len().min(200)])
}

/// The sum of a counter over the lines of EXPLAIN ANALYZE that have `operator`.
pub async fn counter(client: &Client, sql: &str, operator: &str, name: &str) -> u64 {
    let plan = rows(client, &format!("EXPLAIN ANALYZE {sql}")).await;
    let number = |line: &String| {
        let (_, rest) = line.rsplit_once(&format!("{name}="))?;
        rest.split([',', ')']).next()?.parse::<u64>().ok()
    };
    let found: Vec<u64> =
        plan.iter().filter(|line| line.contains(operator)).filter_map(number).collect();
    assert!(!found.is_empty(), "no {name} of {operator} in {plan:#?}");
    found.iter().sum()
}

/// Waits for something that the server does in the background.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..2400 {
        if holds().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("it never came true that {what}");
}
