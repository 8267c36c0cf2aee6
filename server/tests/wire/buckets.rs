//! Joins and groups on bucket keys, against the same rows in tables without buckets.

use tokio_postgres::Client;

use crate::server::{Server, value};

/// Each table's name, the type of its key, and its buckets.
const TABLES: [(&str, &str, u32); 5] = [
    ("a", "int", 4),
    ("same", "int", 4),
    ("wide", "bigint", 4),
    ("narrow", "smallint", 4),
    ("other", "int", 6),
];

/// Each builds on the last. `@` is the table.
const WRITES: [&str; 4] = [
    "INSERT INTO @ SELECT nullif(n - 20, 0), n FROM generate_series(1, 50) n",
    "INSERT INTO @ SELECT nullif(n % (400 + #) - 200, 7), n FROM generate_series(1, 1000) n",
    "UPDATE @ SET k = k + # WHERE v % 2 = 0; UPDATE @ SET k = -k WHERE v % 97 = #",
    "DELETE FROM @ WHERE v % 11 = #; OPTIMIZE @",
];

/// In `sql`, `@` comes before each table's name.
async fn check(client: &Client, sql: &str, may_shuffle: bool, state: &str) {
    let (bucketed, plain) = (sql.replace('@', ""), sql.replace('@', "plain_"));
    let expected = value(client, &plain).await;
    for paths in ["on", "off"] {
        value(client, &format!("SET firesteel.fast_paths = {paths}")).await;
        let context = format!("{bucketed}, with fast paths {paths}, {state}");
        assert_eq!(value(client, &bucketed).await, expected, "{context}");
        let plan = value(client, &format!("EXPLAIN {bucketed}")).await;
        assert!(may_shuffle || !plan.contains("RepartitionExec"), "{context}:\n{plan}");
    }
}

async fn check_all(client: &Client, state: &str) {
    for (name, _, buckets) in TABLES {
        let groups = format!("SELECT k, count(*), sum(v) FROM @{name} GROUP BY k ORDER BY k");
        check(client, &groups, false, state).await;
        let may_shuffle = buckets != TABLES[0].2;
        for kind in ["INNER", "FULL"] {
            let from = format!("@a x {kind} JOIN @{name} y ON x.k = y.k");
            let sql = format!("SELECT count(*), sum(x.v), sum(y.v), sum(x.v * y.k) FROM {from}");
            check(client, &sql, may_shuffle, state).await;
        }
        let from = format!("@{name} x LEFT JOIN @a y ON x.k = y.k");
        let sql = format!("SELECT x.k, count(y.v) FROM {from} GROUP BY 1 ORDER BY 1");
        check(client, &sql, may_shuffle, state).await;
    }
}

async fn write_and_check(cached: &[&str]) {
    let server = Server::start(&[]);
    let client = server.connect().await;
    // Otherwise tables this small would be shared whole, with or without buckets.
    value(&client, "SET spark.sql.autoBroadcastJoinThreshold = -1").await;
    for (name, ty, buckets) in TABLES {
        let columns = format!("(k {ty}, v int)");
        let layout = format!("CLUSTERED BY (k) INTO {buckets} BUCKETS");
        value(&client, &format!("CREATE TABLE {name} {columns} {layout}")).await;
        value(&client, &format!("CREATE TABLE plain_{name} {columns}")).await;
    }
    for name in cached {
        value(&client, &format!("CACHE TABLE {name}")).await;
    }
    for write in WRITES {
        for (number, (name, ..)) in TABLES.iter().enumerate() {
            for table in [name.to_string(), format!("plain_{name}")] {
                value(&client, &write.replace('@', &table).replace('#', &number.to_string())).await;
            }
        }
        check_all(&client, &format!("after {write}")).await;
    }
}

#[tokio::test]
async fn bucket_keys_need_no_shuffle() {
    write_and_check(&[]).await;
}

#[tokio::test]
async fn cached_tables_keep_their_buckets() {
    write_and_check(&["a", "wide", "other"]).await;
}
