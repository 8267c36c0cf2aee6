//! The cache beside files, other connections and the memory limit.

use std::sync::Arc;

use arrow::array::Int64Array;

use crate::files::{write_numbers, write_parquet};
use crate::server::{Server, counter, failure, value};

#[tokio::test]
async fn all_connections_share_the_cache_and_see_changed_files() {
    let server = Server::start(&[]);
    let (first, second) = (server.connect().await, server.connect().await);
    write_numbers(&server.path("t/a.parquet"), 0..100_000);
    value(&first, "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't'; CACHE TABLE t").await;
    assert_eq!(
        counter(
            &second,
            "SELECT count(*) FROM t WHERE n > 99000",
            "FusedAggregateExec",
            "chunks_skipped"
        )
        .await,
        3
    );
    assert_eq!(
        value(&first, "SELECT name, hits, cached_rows, memory_bytes < 250000 FROM system.cache")
            .await,
        "t|1|100000|t"
    );
    write_numbers(&server.path("t/b.parquet"), 0..5);
    assert_eq!(value(&second, "SELECT count(*) FROM t").await, "100005");
    write_numbers(&server.path("t/a.parquet"), 0..7);
    assert_eq!(value(&first, "SELECT count(*) FROM t WHERE n = 4").await, "2");
    assert_eq!(value(&second, "SELECT cached_rows FROM system.cache").await, "12");
}

#[tokio::test]
async fn what_does_not_fit_is_read_from_its_source() {
    let server = Server::start(&["--memory-limit", "4MB"]);
    let client = server.connect().await;
    let spread = Int64Array::from_iter_values(
        (0..800_000i64).map(|n| n.wrapping_mul(0x1234_5678_9abc_def1)),
    );
    write_parquet(&server.path("t.parquet"), 50_000, vec![("n", Arc::new(spread))]);
    value(&client, "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet'; SET spark.sql.files.maxPartitionBytes = '1MB'").await;
    let uncached = value(&client, "SELECT count(*), sum(n) FROM t").await;
    value(&client, "SET spark.sql.defaultCacheStorageLevel = 'MEMORY_ONLY'; CACHE TABLE t").await;
    let partly = "SELECT cached_partitions BETWEEN 1 AND partitions - 1, memory_bytes <= 3 * 1024 * 1024 FROM system.cache";
    assert_eq!(value(&client, partly).await, "t|t");
    assert_eq!(
        value(&client, "RESET spark.sql.files.maxPartitionBytes; SELECT count(*), sum(n) FROM t")
            .await,
        uncached
    );

    // The memory comes back, and a query that is too large is not kept at all.
    value(&client, "UNCACHE TABLE t; CACHE TABLE whole AS TABLE t OFFSET 0; CACHE TABLE half AS SELECT n FROM t LIMIT 300000").await;
    assert_eq!(
        value(&client, "SELECT name, cached_rows FROM system.cache ORDER BY 1").await,
        "half|300000\nwhole|0"
    );
    assert_eq!(value(&client, "SELECT count(*), sum(n) FROM whole").await, uncached);
    assert_eq!(failure(&client, "CREATE TEMP TABLE copy AS TABLE t").await.0, "53200");
    assert_eq!(value(&client, "SELECT count(*) FROM half").await, "300000");
}

#[tokio::test]
async fn a_connection_takes_its_cached_temporary_tables_with_it() {
    let server = Server::start(&["--memory-limit", "8MB"]);
    let fill =
        "CREATE TEMP TABLE t AS SELECT n::int8 FROM generate_series(1, 300000) n; CACHE TABLE t";
    let (leaving, staying) = (server.connect().await, server.connect().await);
    value(&leaving, fill).await;
    assert_eq!(failure(&staying, fill).await.0, "53200");
    drop(leaving);
    for _ in 0..1000 {
        if value(&staying, "SELECT count(*) FROM system.cache").await == "0" {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    assert_eq!(value(&staying, &format!("{fill}; SELECT count(*) FROM system.cache")).await, "1");
}

#[tokio::test]
async fn a_cached_view_answers_under_the_settings_of_its_reader() {
    let server = Server::start(&[]);
    let (first, second) = (server.connect().await, server.connect().await);
    value(&first, "SET app.tenant = 'a'; CREATE VIEW v AS SELECT timestamptz '2031-01-01 23:00+00'::date AS day, current_setting('app.tenant'); CACHE TABLE v").await;
    value(&second, "SET app.tenant = 'b'").await;
    assert_eq!(value(&second, "SELECT * FROM v").await, "2031-01-01|b");
    value(&second, "SET TIME ZONE 'Asia/Tokyo'").await;
    assert_eq!(value(&second, "SELECT * FROM v").await, "2031-01-02|b");
    assert_eq!(value(&first, "SELECT * FROM v").await, "2031-01-01|a");
}
