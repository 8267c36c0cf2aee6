//! Queries share the server: heavy ones queue, and none keeps the others waiting for good.

use crate::files::write;
use crate::raw::Raw;
use crate::server::{Server, eventually, failure, value};
use crate::spilling::is_at_rest;

const ENDLESS: &str = "generate_series(1, 1000000000000)";

#[tokio::test]
async fn heavy_queries_queue_and_short_ones_pass_them() {
    let server = Server::start(&["--memory-limit", "16MB"]);
    let (client, mut heavy) = (server.connect().await, Vec::new());
    let sql =
        format!("SELECT max(a) FROM generate_series(1, 40000) a JOIN {ENDLESS} b ON a = b % 7\0");
    for _ in 0..8 {
        heavy.push_mut(Raw::connect(&server)).send(b'Q', &[sql.as_bytes()]);
    }
    let queued = "SELECT queued_queries > 0 FROM system.memory";
    eventually("some wait", async || value(&client, queued).await == "t").await;
    let short =
        "SELECT sum(n) FROM (SELECT n FROM generate_series(1, 100) n ORDER BY -n LIMIT 2) s";
    assert_eq!(value(&server.connect().await, short).await, "199");
    drop(heavy);
    eventually("all is freed", async || is_at_rest(&server, &client).await).await;
}

#[tokio::test]
async fn clients_that_stop_reading_give_their_memory_back() {
    const ROWS: usize = 100_000;
    let server = Server::start(&["--memory-limit", "64MB"]);
    let (client, mut stalled) = (server.connect().await, Vec::new());
    for _ in 0..6 {
        let reader = stalled.push_mut(server.connect().await);
        let sorted =
            format!("SELECT n, repeat('x', 40) || n FROM generate_series(1, {ROWS}) n ORDER BY -n");
        let first =
            value(reader, &format!("BEGIN; DECLARE c CURSOR FOR {sorted}; MOVE 1 IN c; FETCH c"))
                .await;
        assert!(first.starts_with("99999|"));
    }
    let is_bounded = "SELECT query_bytes <= limit_bytes / 8 AND spill_bytes > 0 FROM system.memory";
    eventually("they hold little", async || value(&client, is_bounded).await == "t").await;
    let rest = crate::server::rows(&stalled[5], "FETCH ALL c").await;
    let expected = (1..ROWS - 1).rev().map(|n| format!("{n}|{}{n}", "x".repeat(40)));
    assert!(rest.into_iter().eq(expected));
    drop(stalled);
    eventually("all is freed", async || is_at_rest(&server, &client).await).await;
}

/// The processor time that the server has used, in ticks.
fn ticks(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
    status.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

async fn comes_to_rest(server: &Server, what: &str) {
    let is_idle = async || {
        let before = ticks(server);
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        ticks(server) <= before + 1
    };
    eventually(&format!("{what} stops"), is_idle).await;
}

#[tokio::test]
async fn a_shuffle_rests_while_its_client_does_not_read() {
    let server = Server::start(&["--memory-limit", "64MB"]);
    let mut stalled = Raw::connect(&server);
    // With one output empty, DataFusion's shuffle would never wait for the other.
    let sql = format!(
        "SELECT /*+ REPARTITION(2, k) */ * FROM (SELECT n, sign(n) k FROM {ENDLESS} n) s\0"
    );
    assert_eq!(stalled.send(b'Q', &[sql.as_bytes()]).next(), "columns");
    comes_to_rest(&server, "the shuffle").await;
    assert!(stalled.next().starts_with("row"));
}

/// Each of these would run for hours.
#[tokio::test]
async fn a_timeout_stops_the_work_and_not_only_the_wait() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "SET statement_timeout = '300ms'").await;
    let (some, more) = ("generate_series(1, 100000) a", format!("{ENDLESS} b"));
    for sql in [
        format!("SELECT count(*) FROM {some}, {more}"),
        format!("SELECT count(*) FROM {some}, {more} WHERE a + b < 0"),
        format!("SELECT count(*) FROM {some} JOIN {more} ON sign(a) = sign(b)"),
        format!("SELECT count(*) FROM {some} JOIN {more} ON a / a = b / b AND a + b < 0"),
        format!(
            "SELECT /*+ MERGE(a) */ count(*) FROM {some} JOIN generate_series(1, 900000) b ON a / a = b / b"
        ),
        format!("SELECT max(md5(repeat(a::text, 1000000))) FROM {some}"),
        format!(
            "SELECT sum(a::float8) OVER (ORDER BY a ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING) FROM {some}"
        ),
        format!(
            "SELECT sum(a::float8) OVER (ORDER BY a ROWS BETWEEN 90000 PRECEDING AND 90000 FOLLOWING) FROM {some}"
        ),
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT max(n) FROM r".into(),
        "SELECT pg_sleep(100000) FROM generate_series(1, 2)".into(),
    ] {
        assert_eq!(failure(&client, &sql).await.0, "57014", "{sql}");
        assert_eq!(value(&client, "SELECT 1").await, "1");
        comes_to_rest(&server, &sql).await;
    }
}

#[tokio::test]
async fn a_survey_is_interrupted_without_failing_others_who_wait_for_it() {
    let server = Server::start(&[]);
    let (hasty, patient) = (server.connect().await, server.connect().await);
    write(&server.path("t.csv"), format!("n,x\n{}", "1,2.5\n".repeat(3_000_000)));
    value(&hasty, "SET statement_timeout = '20ms'").await;
    let sql = "SELECT * FROM read_csv('t.csv') LIMIT 1";
    let (failed, answer) = tokio::join!(failure(&hasty, sql), value(&patient, sql));
    assert_eq!((failed.0.as_str(), answer.as_str()), ("57014", "1|2.5"));
}
