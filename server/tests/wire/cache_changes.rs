//! A cached table, and a cached view of it, follow every change to its definition and rows.

use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;
use tokio_postgres::Client;

use crate::server::{Server, value};

/// Each builds on the last. `@` comes before the name of a relation that has a cached twin.
const CHANGES: [&str; 15] = [
    "ALTER TABLE @t ADD w int DEFAULT 5",
    "ALTER TABLE @t DROP w; ALTER TABLE @t ADD w int DEFAULT 6",
    "ALTER TABLE @t RENAME v TO old; ALTER TABLE @t RENAME w TO v; ALTER TABLE @t RENAME old TO w",
    "ALTER TABLE @t ALTER w TYPE int USING w + 1",
    "ALTER TABLE @t ALTER w TYPE text",
    "ALTER TABLE @t DROP w",
    "BEGIN; ALTER TABLE @t ALTER v TYPE bigint USING -v; SELECT sum(v) FROM @t; ROLLBACK",
    "COPY @t FROM STDIN",
    "REFRESH MATERIALIZED VIEW @m",
    "BEGIN; TRUNCATE @t; SELECT sum(v) FROM @t; ROLLBACK",
    "TRUNCATE @t",
    "REFRESH MATERIALIZED VIEW @m; INSERT INTO @t SELECT n, -n FROM generate_series(1, #) n",
    "CREATE OR REPLACE VIEW @ids AS SELECT id + 1 AS id FROM @t",
    "DROP VIEW @ids; DROP MATERIALIZED VIEW @m;
     CREATE OR REPLACE TABLE @t AS SELECT n AS id, 3 * n AS v FROM generate_series(1, #) n;
     CREATE VIEW @ids AS SELECT id FROM @t; CREATE MATERIALIZED VIEW @m AS SELECT id FROM @t",
    "CREATE OR REPLACE TABLE @t AS SELECT id, 'v' || v AS v FROM @t WHERE id > 2",
];

const QUERIES: [&str; 5] = [
    "SELECT * FROM @t ORDER BY id",
    "SELECT count(*), min(v), max(v) FROM @t WHERE id > 1",
    "SELECT v, count(*) FROM @t GROUP BY v ORDER BY v",
    "SELECT count(*), sum(id) FROM @ids",
    "SELECT count(*), sum(id) FROM @m",
];

async fn run(client: &Client, sql: &str) -> String {
    if !sql.starts_with("COPY") {
        return value(client, sql).await;
    }
    let mut sink = pin!(client.copy_in(sql).await.unwrap());
    sink.send(Bytes::from("-1\t70\n9000\t80\n")).await.unwrap();
    sink.finish().await.unwrap().to_string()
}

async fn change_and_compare(rows: &str) {
    let server = Server::start(&[]);
    let (writer, reader) = (server.connect().await, server.connect().await);
    let setup = "CREATE TABLE @t AS SELECT n AS id, 2 * n AS v FROM generate_series(1, #) n;
        CREATE VIEW @ids AS SELECT id FROM @t; CREATE MATERIALIZED VIEW @m AS SELECT id FROM @t";
    let twins = |sql: &str| ["plain_", ""].map(|own| sql.replace('@', own).replace('#', rows));
    for sql in twins(setup) {
        value(&writer, &sql).await;
    }
    for change in CHANGES {
        value(&writer, "CACHE TABLE t; CACHE TABLE ids; CACHE TABLE m").await;
        let [plain, cached] = twins(change);
        assert_eq!(run(&writer, &cached).await, run(&writer, &plain).await, "{change}");
        for (client, paths) in [(&reader, "on"), (&reader, "off"), (&writer, "on")] {
            value(client, &format!("SET firesteel.fast_paths = {paths}")).await;
            for [plain, cached] in QUERIES.map(twins) {
                let (found, expected) = (value(client, &cached).await, value(client, &plain).await);
                assert_eq!(found, expected, "{cached}, with fast paths {paths}, after {change}");
            }
        }
        let served = "SELECT count(*) FROM system.cache WHERE name = 't' AND hits > 0";
        assert_eq!(value(&reader, served).await, "1", "{change}");
    }
}

#[tokio::test]
async fn cached_inlined_rows_are_never_stale() {
    change_and_compare("5").await;
}

#[tokio::test]
async fn cached_files_are_never_stale() {
    change_and_compare("600").await;
}
