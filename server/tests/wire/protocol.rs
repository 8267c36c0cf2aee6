//! The conversation: portals, errors, notices, cancelling and back-pressure.

use std::time::Duration;

use tokio_postgres::NoTls;

use crate::raw::Raw;
use crate::server::{Server, failure, value};

#[test]
fn a_portal_gives_its_rows_a_few_at_a_time() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    raw.parse("", "SELECT * FROM generate_series(1, 3)")
        .bind("", "")
        .execute("", 2)
        .execute("", 2)
        .execute("", 2);
    assert_eq!(
        raw.sync(),
        "parsed bound row(1) row(2) suspended row(3) done(SELECT 1) done(SELECT 0) ready(I)"
    );
    raw.bind("", "").execute("", i32::MAX);
    assert_eq!(raw.sync(), "bound row(1) row(2) row(3) done(SELECT 3) ready(I)");
}

#[test]
fn a_portal_lasts_as_long_as_its_transaction() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    raw.parse("endless", "SELECT * FROM generate_series(1, 1000000000000)")
        .bind("", "endless")
        .execute("", 1);
    assert_eq!(raw.sync(), "parsed bound row(1) suspended ready(I)");
    assert_eq!(raw.execute("", 1).sync(), "error(34000) ready(I)");

    assert_eq!(raw.query("BEGIN"), "done(BEGIN) ready(T)");
    assert_eq!(
        raw.bind("", "endless").bind("other", "endless").execute("", 1).sync(),
        "bound bound row(1) suspended ready(T)"
    );
    assert_eq!(
        raw.execute("other", 1).execute("", 1).sync(),
        "row(1) suspended row(2) suspended ready(T)"
    );
    assert_eq!(raw.query("COMMIT"), "done(COMMIT) ready(I)");
    assert_eq!(raw.execute("other", 1).sync(), "error(34000) ready(I)");
}

#[test]
fn after_an_error_messages_are_dropped_until_sync() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    raw.query("CREATE TEMP TABLE t (a int)");
    raw.parse("", "INSERT INTO t VALUES (1)")
        .bind("", "")
        .execute("", 0)
        .parse("", "SELECT nope")
        .bind("", "")
        .execute("", 0);
    assert_eq!(raw.sync(), "parsed bound done(INSERT 0 1) error(42703 at 8) ready(I)");
    assert_eq!(raw.query("SELECT count(*) FROM t"), "columns row(0) done(SELECT 1) ready(I)");
    assert_eq!(
        raw.parse("a", "SELECT 1").parse("a", "SELECT 2").sync(),
        "parsed error(42P05) ready(I)"
    );
    assert_eq!(raw.parse("", "SELECT 1; SELECT 2").sync(), "error(42601) ready(I)");
    assert_eq!(raw.parse("", "SELECT $1::int").bind("", "").sync(), "parsed error(08P01) ready(I)");
    assert_eq!(raw.send(b'C', &[b"Sa\0"]).bind("", "a").sync(), "closed error(26000) ready(I)");
}

#[test]
fn a_query_of_several_statements_keeps_earlier_results_and_rolls_back() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    let replies = raw.query("CREATE TEMP TABLE t (a int); SELECT 1; SELECT 1 / 0; SELECT 2");
    assert!(replies.starts_with("done(CREATE TABLE) columns row(1) done(SELECT 1) "), "{replies}");
    assert!(replies.ends_with("error(22012) ready(I)"), "{replies}");
    assert_eq!(raw.query("TABLE t"), "error(42P01 at 7) ready(I)");
    assert_eq!(raw.query("BEGIN; SELECT nope"), "done(BEGIN) error(42703 at 15) ready(E)");
    assert_eq!(raw.query("SELECT 1"), "error(25P02) ready(E)");
    assert_eq!(raw.query("COMMIT"), "done(ROLLBACK) ready(I)");
}

#[test]
fn positions_count_characters_across_lines() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    assert_eq!(raw.query("SELECT 'é',\n  nope"), "error(42703 at 15) ready(I)");
    assert_eq!(raw.query("SELECT 1 FROM\r\nFROM x y z"), "error(42601 at 23) ready(I)");
    assert_eq!(raw.query("SELEC 1"), "error(42601 at 1) ready(I)");
}

#[test]
fn empty_queries_notices_and_settings_are_reported() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    assert_eq!(raw.query("-- ping"), "empty ready(I)");
    assert_eq!(
        raw.parse("", "").bind("", "").send(b'D', &[b"P\0"]).execute("", 0).sync(),
        "parsed bound no-data empty ready(I)"
    );
    assert_eq!(
        raw.query("SET TIME ZONE 'asia/tokyo'"),
        "done(SET) setting(TimeZone=Asia/Tokyo) ready(I)"
    );
    assert_eq!(
        raw.query("DROP TABLE IF EXISTS t"),
        "notice(table \"t\" does not exist, skipping) done(DROP TABLE) ready(I)"
    );
    raw.query("CREATE TEMP TABLE t (a int)");
    for (hint, reason) in [
        ("FAST(t)", "FAST(t) was not applied: it is unknown"),
        (
            "BROADCAST(u)",
            "BROADCAST(u) was not applied: no relation in its FROM clause has that name",
        ),
        ("BROADCAST(t)", "BROADCAST(t) was not applied: there is no join above that relation"),
        ("REPARTITION(3), COALESCE(1)", "COALESCE(1) was not applied: REPARTITION(3) overrides it"),
    ] {
        let expected = format!("columns notice(hint {reason}) done(SELECT 0) ready(I)");
        assert_eq!(raw.query(&format!("SELECT /*+ {hint} */ * FROM t")), expected);
    }
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    assert_eq!(raw.send(b'Q', &[b"SELECT 'caf\xe9'\0"]).until_ready(), "error(22021) ready(I)");
    assert_eq!(raw.send(b'P', &[b"\0SELECT 'caf\xe9'\0\0\0"]).sync(), "error(22021) ready(I)");
    assert_eq!(raw.send(b'B', &[b"\0"]).next(), "error(08P01)");
}

#[tokio::test]
async fn a_client_that_stops_reading_pauses_only_its_own_query() {
    let server = Server::start(&["--memory-limit", "64MB"]);
    let mut stalled = Raw::connect(&server);
    stalled.send(b'Q', &[b"SELECT * FROM generate_series(1, 1000000000000)\0"]);
    assert_eq!([stalled.next(), stalled.next()], ["columns", "row(1)"]);
    assert_eq!(
        value(&server.connect().await, "SELECT count(*) FROM generate_series(1, 2000000)").await,
        "2000000"
    );
    assert_eq!(stalled.next(), "row(2)");
}

#[tokio::test]
async fn a_cancel_request_or_a_timeout_stops_a_query_and_leaves_the_connection_usable() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for endless in
        ["SELECT count(*) FROM generate_series(1, 1000000000000)", "SELECT pg_sleep(100000)"]
    {
        // A request that arrives before the query is ignored, so it is sent until one lands.
        let cancel = async {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                client.cancel_token().cancel_query(NoTls).await.unwrap();
            }
        };
        let (state, message) = tokio::select! { failed = failure(&client, endless) => failed, never = cancel => never };
        assert_eq!(
            (state.as_str(), message.as_str()),
            ("57014", "canceling statement due to user request")
        );
    }
    let other = server.connect().await;
    let (state, message) =
        failure(&other, "SET LOCAL statement_timeout = '50ms'; SELECT pg_sleep(100000)").await;
    assert_eq!(
        (state.as_str(), message.as_str()),
        ("57014", "canceling statement due to statement timeout")
    );
    assert_eq!(value(&other, "SELECT count(*) FROM generate_series(1, 5)").await, "5");
}

#[tokio::test]
async fn each_connection_has_its_own_state() {
    let server = Server::start(&[]);
    let (first, second) = (server.connect().await, server.connect().await);
    value(&first, "CREATE TEMP TABLE t AS SELECT 1 AS a; SET firesteel.fast_paths = off; PREPARE p AS SELECT 1").await;
    assert_eq!(failure(&second, "TABLE t").await.0, "42P01");
    assert_eq!(failure(&second, "EXECUTE p").await.0, "26000");
    assert_eq!(value(&second, "SHOW firesteel.fast_paths").await, "on");
    assert_eq!(value(&second, "CREATE TEMP TABLE t AS SELECT 2 AS a; TABLE t").await, "2");
    assert_eq!(value(&first, "TABLE t").await, "1");
    let theirs = value(&first, "SELECT 'pg_temp_' || pg_backend_pid()").await;
    assert_eq!(failure(&second, &format!("TABLE {theirs}.t")).await.0, "0A000");
}

#[tokio::test]
async fn of_two_transactions_that_insert_one_key_only_the_first_commits() {
    let server = Server::start(&[]);
    let (first, second) = (server.connect().await, server.connect().await);
    value(&first, "CREATE TABLE t (id int PRIMARY KEY, who text)").await;
    value(&first, "BEGIN; INSERT INTO t VALUES (1, 'first')").await;
    value(&second, "BEGIN; INSERT INTO t VALUES (2, 'second'), (1, 'second')").await;
    value(&first, "COMMIT").await;
    assert_eq!(failure(&second, "COMMIT").await.0, "23505");
    assert_eq!(value(&second, "SELECT * FROM t").await, "1|first");
}
