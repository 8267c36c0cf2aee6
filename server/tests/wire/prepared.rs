//! Prepared statements keep their plans, and never answer from a stale one.

use tokio_postgres::Client;

use crate::server::{Server, failure, rows, value};

async fn reuses(client: &Client) -> u32 {
    value(client, "SELECT sum(generic_plans) FROM pg_prepared_statements").await.parse().unwrap()
}

const QUERIES: [&str; 9] = [
    "SELECT name, n * 2 FROM t WHERE id = $1",
    "SELECT id + $1 FROM t WHERE id BETWEEN $1 - 1 AND $1 + 1 AND name <> 'n7' LIMIT 2",
    "SELECT id FROM t WHERE id = 5 AND CASE WHEN $1 = 0 THEN true ELSE 10 / $1 > 0 END",
    "SELECT id FROM t WHERE name = 'n' || $1",
    "SELECT count(*) FROM (SELECT FROM t WHERE id > $1) s",
    "SELECT sum(a.n), current_setting('timezone') FROM t a JOIN t b ON a.n = b.id WHERE b.id <= $1",
    "WITH s AS (SELECT n, count(*) c FROM t GROUP BY n) SELECT max(a.c + b.c) FROM s a, s b WHERE a.n = $1",
    "SELECT (SELECT sum(g) FROM generate_series(1, 7) g), (SELECT sum(g) FROM generate_series(1, $1) g)",
    "SELECT x, pg_table_is_visible('t'::regclass) FROM (VALUES ($1), (2)) v (x) ORDER BY 1",
];

#[tokio::test]
async fn a_prepared_query_answers_as_its_text_would_whatever_changes() {
    let server = Server::start(&[]);
    let (client, other) = (server.connect().await, server.connect().await);
    let table = "CREATE TABLE t AS SELECT id, 'n' || id AS name, id % 9 AS n FROM generate_series(1, 3000) id";
    rows(&client, table).await;
    for (number, sql) in QUERIES.iter().enumerate() {
        rows(&client, &format!("PREPARE q{number} (int) AS {sql}")).await;
    }
    for (by, change) in [
        (&client, "SELECT"),
        (&other, "CACHE TABLE t"),
        (&other, "UPDATE t SET n = n + 1 WHERE id < 8"),
        (&client, "BEGIN; DELETE FROM t WHERE id = 7"),
        (&client, "ROLLBACK"),
        (&client, "SET timezone = 'Asia/Tokyo'"),
        (&other, "ALTER TABLE t DROP name, ADD name text DEFAULT 'n5'"),
        (&other, "UNCACHE TABLE t"),
        (&other, &format!("DROP TABLE t; {table}")),
        (&other, "CACHE TABLE t"),
    ] {
        rows(by, change).await;
        for (number, sql) in QUERIES.iter().enumerate() {
            for argument in ["7", "7", "7", "0", "5", "NULL"] {
                let mut got = rows(&client, &format!("EXECUTE q{number} ({argument})")).await;
                let mut expected =
                    rows(&client, &sql.replace("$1", &format!("{argument}::int"))).await;
                got.sort();
                expected.sort();
                assert_eq!(got, expected, "{sql} with {argument}, after {change}");
            }
        }
    }
    for (statement, expected) in
        [("q0 (1); EXECUTE q0 (2)", 2), ("q5 (1); EXECUTE q5 (1)", 0), ("q5 (1)", 1)]
    {
        let before = reuses(&client).await;
        rows(&client, &format!("EXECUTE {statement}")).await;
        assert_eq!(reuses(&client).await - before, expected, "{statement}");
    }
}

#[tokio::test]
async fn a_kept_plan_outlives_no_privilege() {
    let server = Server::start(&[]);
    let (client, owner) = (server.connect().await, server.connect().await);
    rows(&owner, "CREATE TABLE t AS SELECT 1 AS id; CREATE ROLE r; GRANT SELECT ON t TO r").await;
    rows(&owner, "CACHE TABLE t").await;
    rows(&client, "SET ROLE r; PREPARE short AS SELECT id FROM t WHERE id = 1; PREPARE long AS SELECT max(id) FROM t").await;
    for _ in 0..3 {
        rows(&client, "EXECUTE short; EXECUTE long").await;
    }
    assert_eq!(reuses(&client).await, 4);
    rows(&owner, "REVOKE SELECT ON t FROM r").await;
    for sql in ["EXECUTE short", "EXECUTE long"] {
        assert_eq!(failure(&client, sql).await.0, "42501");
    }
}
