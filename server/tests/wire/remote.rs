//! Tables of a live PostgreSQL server.

use std::path::PathBuf;

use crate::disk::files_under;
use crate::oracle::Oracle;
use crate::server::{Server, eventually, failure, rows, value};

const SECRET: &str = "s3cr3t/only@here";

fn create(oracle: &Oracle, name: &str, password: &str) -> String {
    let host = oracle.socket().parent().unwrap().display().to_string();
    format!(
        "CREATE OR REPLACE TABLE {name} USING postgres OPTIONS (host '{host}', dbname 'postgres', user 'reader', password '{password}')"
    )
}

async fn start() -> (Oracle, tokio_postgres::Client, Server) {
    let oracle = Oracle::start();
    let theirs = oracle.connect().await;
    value(
        &theirs,
        &format!("CREATE ROLE reader LOGIN PASSWORD '{SECRET}' IN ROLE pg_read_all_data"),
    )
    .await;
    oracle.require_password_of("reader");
    (oracle, theirs, Server::start(&[]))
}

#[tokio::test]
async fn values_and_filters_give_postgresqls_answers() {
    let (oracle, theirs, server) = start().await;
    let client = server.connect().await;
    value(&theirs, r#"CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TABLE t (id int PRIMARY KEY, "Odd "" name" text, sum numeric(8,2), free numeric, f float8, day date, at timestamptz,
            span interval, ok bool, u uuid, j jsonb, tags text[], c char(3), b bytea, m mood, ip inet);
        INSERT INTO t SELECT n, E'it''s \\' || n, n / 4.0, trim_scale(1.0 / n), n / 3.0, date '2030-01-01' + n, timestamptz '2030-01-01' + n * interval '1h',
            n * interval '1 day 1s', n % 2 = 0, md5(n::text)::uuid, jsonb_build_object('n', n), ARRAY['a', NULL], n, '\x00ff', 'ok', '10.0.0.1'
        FROM generate_series(1, 50) n; INSERT INTO t VALUES (0)"#).await;
    value(&client, &create(&oracle, "t", SECRET)).await;
    for (filter, sent) in [
        ("true", "WHERE true"),
        ("id IN (1, 2, 77) OR 48 < id", "IN ('1', '2', '77')"),
        (r#""Odd "" name" = E'it''s \\7'"#, r"= 'it''s \7'"),
        ("day BETWEEN '2030-01-05' AND '2030-01-09' AND NOT ok", "\"day\" >= '2030-01-05'"),
        ("sum > 11.5 AND at < '2030-01-03 01:00+00' AND f <> 16", "\"sum\" > '11.50'"),
        ("c = '7' OR u IS NULL", "\"u\" IS NULL"),
        ("m = 'ok' AND id % 25 = 0", "WHERE true"),
    ] {
        let sql = format!("SELECT * FROM t WHERE {filter} ORDER BY id");
        let expected = rows(&theirs, &sql.replace("*", r#"id, "Odd "" name", sum, free, f, day, at, span, ok, u, j, tags, c, b, m, ip::text"#)).await;
        assert!(!expected.is_empty());
        assert_eq!(rows(&client, &sql).await, expected);
        let plan = value(&client, &format!("EXPLAIN {sql}")).await;
        assert!(plan.contains(sent), "{plan}");
    }
    assert!(value(&client, "EXPLAIN SELECT sum(f) FROM t").await.contains("SELECT \"f\" FROM"));
    value(&client, "CACHE TABLE t").await;
    value(&theirs, "DELETE FROM t WHERE id > 9; ALTER TABLE t ALTER sum TYPE numeric(9,3)").await;
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, "51");
    assert_eq!(value(&client, "UNCACHE TABLE t; SELECT count(*) FROM t").await, "10");
    assert!(failure(&client, "SELECT sum FROM t").await.1.contains("no longer has"));
    assert_eq!(failure(&client, "DELETE FROM t").await.0, "0A000");
    assert_eq!(failure(&client, &create(&oracle, "absent", SECRET)).await.0, "42P01");
}

#[tokio::test]
async fn splits_and_tables_share_one_snapshot() {
    let (oracle, theirs, server) = start().await;
    let client = server.connect().await;
    value(&theirs, "CREATE TABLE a AS SELECT n, 0 AS balance, repeat('x', 900) pad FROM generate_series(1, 12000) n; CREATE INDEX ON a (n); CREATE TABLE b AS SELECT 0 AS moved; ANALYZE").await;
    value(&client, &format!("{}; {}", create(&oracle, "a", SECRET), create(&oracle, "b", SECRET)))
        .await;
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(
        value(&client, "EXPLAIN SELECT sum(balance) FROM a")
            .await
            .contains(&format!("splits={}", cores.min(2)))
            || cores > 2
    );
    assert!(value(&client, "EXPLAIN SELECT balance FROM a WHERE n = 7").await.contains("splits=1"));
    let write = async {
        for n in 1..u32::MAX {
            value(&theirs, &format!("UPDATE a SET balance = balance + 1 WHERE n IN ({0}, 12000 - {0}); UPDATE b SET moved = moved + 2", 1 + n % 5000)).await;
        }
    };
    let read = async {
        for _ in 0..15 {
            assert_eq!(
                value(&client, "SELECT count(*), sum(balance) - (SELECT moved FROM b) FROM a")
                    .await,
                "12000|0"
            );
        }
    };
    tokio::select! { () = write => {}, () = read => {} }
    value(&client, "SELECT * FROM a LIMIT 1").await;
    let open = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'";
    eventually("its connections end", async || value(&theirs, open).await == "0").await;
}

#[tokio::test]
async fn only_the_server_reads_the_password() {
    let (oracle, theirs, mut server) = start().await;
    let (client, watcher) = (server.connect().await, server.connect().await);
    value(&theirs, "CREATE TABLE t AS SELECT 1 n").await;
    let (state, message) = failure(&client, &create(&oracle, "t", "wrong")).await;
    assert!(
        state == "HV000" && message.contains("28P01") && !message.contains("wrong"),
        "{message}"
    );
    let host = oracle.socket().parent().unwrap().display().to_string().replace('/', "%2F");
    let by_url = format!(
        "CREATE OR REPLACE TABLE t USING jdbc OPTIONS (url 'jdbc:postgresql://reader:s3cr3t%2Fonly%40here@{host}/postgres', dbtable 'public.t')"
    );
    for sql in [create(&oracle, "t", SECRET), by_url] {
        value(&client, &sql).await;
        assert!(!value(&watcher, "SELECT query FROM pg_stat_activity").await.contains("s3cr3t"));
        assert_eq!(
            failure(&client, &format!("CREATE JOB j SCHEDULE '1 hour' AS {sql}")).await.0,
            "0A000"
        );
    }
    assert!(!value(&client, "EXPLAIN ANALYZE TABLE t").await.contains("s3cr3t"));
    std::os::unix::fs::symlink(server.path("data dir/roles.json"), server.path("link.csv"))
        .unwrap();
    for read in ["read_json('data dir/roles.json')", "read_csv('link.csv')"] {
        assert_eq!(failure(&client, &format!("SELECT * FROM {read}")).await.0, "42501");
    }
    server.restart();
    let client = server.connect().await;
    let holders = || {
        let has_it = |file: &PathBuf| {
            String::from_utf8_lossy(&std::fs::read(server.folder.path().join(file)).unwrap())
                .contains("s3cr3t")
        };
        files_under(server.folder.path()).into_iter().filter(has_it).collect::<Vec<_>>()
    };
    assert_eq!(holders(), [PathBuf::from("data dir/roles.json")]);
    value(&client, "CREATE ROLE ada; GRANT SELECT ON t TO ada; GRANT CREATE ON SCHEMA public TO ada; SET ROLE ada").await;
    assert_eq!(value(&client, "TABLE t").await, "1");
    assert_eq!(failure(&client, &create(&oracle, "hers", SECRET)).await.0, "42501");
    value(&client, "RESET ROLE; DROP TABLE t").await;
    assert_eq!(holders(), Vec::<PathBuf>::new());
}

/// Firesteel stands in for a server that offers TLS, with a certificate that nobody has signed.
#[tokio::test]
async fn a_certificate_is_checked_unless_that_is_waived() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let create = |mode: &str| {
        format!(
            "CREATE TABLE t USING postgres LOCATION 'postgresql://nobody:x@localhost:{}/d?sslmode={mode}'",
            server.port
        )
    };
    let (state, message) = failure(&client, &create("verify-full")).await;
    assert!(state == "08001" && message.contains("certificate"), "{message}");
    assert!(failure(&client, &create("require")).await.1.contains("28P01"));
}
