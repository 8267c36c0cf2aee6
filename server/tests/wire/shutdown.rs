//! Stopping the server, and its log.

use std::fs::{self, File};

use tokio_postgres::NoTls;

use crate::raw::Raw;
use crate::server::{PASSWORD, Server, command, failure, value};

#[tokio::test]
async fn sigterm_lets_work_finish_and_refuses_more() {
    let mut server = Server::start(&["--drain-seconds", "3600"]);
    let (mut idle, mut busy) = (Raw::connect(&server), Raw::connect(&server));
    busy.query("CREATE TABLE t (n int)");
    busy.query("BEGIN; INSERT INTO t VALUES (1)");
    server.signal("TERM");
    assert_eq!(idle.next(), "error(57P01)");
    let refused = server.config().connect(NoTls).await.map(drop).unwrap_err();
    assert_eq!(refused.code().unwrap().code(), "57P03");
    assert_eq!(
        busy.query("INSERT INTO t VALUES (2); COMMIT"),
        "done(INSERT 0 1) done(COMMIT) ready(I)"
    );
    assert_eq!(busy.next(), "error(57P01)");
    server.wait_for_clean_exit();
    server.restart();
    assert_eq!(value(&server.connect().await, "SELECT sum(n) FROM t").await, "3");
}

#[tokio::test]
async fn what_outlasts_the_drain_is_rolled_back() {
    for (seconds, signal) in [("1", "TERM"), ("3600", "INT")] {
        let mut server = Server::start(&["--drain-seconds", seconds]);
        let mut busy = Raw::connect(&server);
        busy.query("BEGIN; CREATE TABLE t (n int)");
        busy.send(
            b'Q',
            &[b"INSERT INTO t SELECT count(*) FROM generate_series(1, 1000000000000)\0"],
        );
        server.signal(signal);
        assert_eq!(busy.next(), "error(57P01)");
        server.wait_for_clean_exit();
        server.restart();
        assert_eq!(failure(&server.connect().await, "TABLE t").await.0, "42P01");
    }
}

#[tokio::test]
async fn each_event_is_one_line_with_named_fields() {
    for format in ["json", "text"] {
        let folder = tempfile::tempdir().unwrap();
        let (mut command, log) = (command(folder.path()), folder.path().join("log"));
        command
            .args(["--log-format", format, "--memory-limit", "8MB"])
            .stderr(File::create(&log).unwrap());
        command.env("FIRESTEEL_PASSWORD", PASSWORD).env_remove("FIRESTEEL_LOG");
        let mut server = Server::spawn(command, folder);
        assert!(server.config().user("a\nforged line").connect(NoTls).await.is_err());
        failure(&server.connect().await, "SELECT\nrepeat('x', 900000000)").await;
        server.signal("TERM");
        server.wait_for_clean_exit();
        let log = fs::read_to_string(log).unwrap();
        assert_eq!(log.lines().count(), 4, "{log}");
        if format == "json" {
            let events: Vec<serde_json::Value> =
                log.lines().map(|line| line.parse().unwrap()).collect();
            assert_eq!(
                [&events[0]["sqlstate"], &events[0]["span"]["user"]],
                ["28P01", "a\nforged line"]
            );
            assert_eq!(
                [&events[1]["sqlstate"], &events[1]["statement"]],
                ["53200", "SELECT\nrepeat('x', 900000000)"]
            );
            assert_eq!(events[3]["message"], "stopped");
        }
    }
}
