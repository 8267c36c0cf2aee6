//! A full disk fails the statement, loses nothing, and harms nothing once there is room.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::disk::{DATA, DATABASE, files_under, start_on_copy};
use crate::server::{PASSWORD, Server, command_under, failure, try_rows, value};

const DISK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
enum Limit {
    /// A small file system that only the server sees.
    Mount,
    /// A limit on the size of its files, which needs no privileges.
    FileSize,
}

/// A path as the server sees it.
fn inside(server: &Server, name: &str) -> PathBuf {
    format!("/proc/{}/cwd/{name}", server.pid()).into()
}

impl Limit {
    /// Gives nothing if this machine does not allow it.
    fn start(self) -> Option<Server> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("data dir")).unwrap();
        let (shell, preparation): (&[&str], _) = match self {
            Self::Mount => (
                &["unshare", "--map-root-user", "--mount", "sh", "-c"],
                format!("mount -t tmpfs -o size={DISK_BYTES} tmpfs 'data dir'"),
            ),
            Self::FileSize => (&["sh", "-c"], "trap '' XFSZ".to_owned()),
        };
        let mut trial = Command::new(shell[0]);
        trial.args(&shell[1..]).arg(&preparation).current_dir(&folder);
        trial.output().ok().filter(|output| output.status.success())?;
        // The limit would hold for its log too, if that were a file.
        let script = format!("{preparation} && exec \"$@\" 2>/dev/null");
        let mut command = command_under(&[shell, &[&script, "sh"]].concat(), folder.path());
        command.env("FIRESTEEL_PASSWORD", PASSWORD).env("PATH", std::env::var("PATH").unwrap());
        Some(Server::spawn(command, folder))
    }

    fn set_full(self, server: &Server, is_full: bool) {
        let ballast = inside(server, "data dir/ballast");
        match self {
            Self::Mount if is_full => drop(fs::write(ballast, vec![1; DISK_BYTES]).unwrap_err()),
            Self::Mount => fs::remove_file(ballast).unwrap(),
            Self::FileSize => {
                let size = if is_full { "--fsize=100:" } else { "--fsize=unlimited:" };
                let limit = ["--pid", &server.pid().to_string(), size];
                assert!(Command::new("prlimit").args(limit).status().unwrap().success());
            }
        }
    }
}

async fn fill_and_free(limit: Limit, server: Server) {
    let client = server.connect().await;
    let setup = "CREATE TABLE t (id int PRIMARY KEY, s text);
        INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 3000) n;
        INSERT INTO t VALUES (0, 'inlined')";
    value(&client, setup).await;
    let summary = "SELECT count(*), md5(string_agg(id || s, '' ORDER BY id)) FROM t";
    let (before, files) = (value(&client, summary).await, files_under(&inside(&server, DATA)));
    let to_files = [
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(4000, 5000) n",
        "DELETE FROM t WHERE id BETWEEN 1 AND 1500",
        "OPTIMIZE t",
    ];
    let to_catalog = [
        "INSERT INTO t VALUES (-1, repeat('x', 20000))",
        "UPDATE t SET s = 'changed' WHERE id IN (0, 2000)",
        "CREATE TABLE u (a int)",
    ];

    limit.set_full(&server, true);
    for sql in to_files {
        assert_eq!(failure(&client, sql).await.0, "53100", "{limit:?}: {sql}");
    }
    for sql in to_catalog {
        // SQLite reports a file that may not grow as an I/O error.
        let expected = if matches!(limit, Limit::Mount) { "53100" } else { "58030" };
        assert_eq!(failure(&client, sql).await.0, expected, "{limit:?}: {sql}");
    }
    assert_eq!(value(&client, summary).await, before, "{limit:?}");
    assert_eq!(try_rows(&client, "TABLE u").await.unwrap_err().0, "42P01");
    assert_eq!(files_under(&inside(&server, DATA)), files, "{limit:?}");
    let crashed = start_on_copy(&inside(&server, DATABASE));
    assert_eq!(value(&crashed.connect().await, summary).await, before, "{limit:?}");

    limit.set_full(&server, false);
    for sql in to_files.iter().chain(&to_catalog) {
        value(&client, sql).await;
    }
    let after = value(&client, summary).await;
    assert!(after.starts_with("2503|"), "{limit:?}: {after}");
    let crashed = start_on_copy(&inside(&server, DATABASE));
    assert_eq!(value(&crashed.connect().await, summary).await, after, "{limit:?}");
}

#[tokio::test]
async fn a_full_disk_is_an_error_and_loses_nothing() {
    fill_and_free(Limit::FileSize, Limit::FileSize.start().unwrap()).await;
    if let Some(server) = Limit::Mount.start() {
        fill_and_free(Limit::Mount, server).await;
    }
}
