//! The storage cache.

use tokio_postgres::Client;

use crate::cache_lineage::create_parts;
use crate::files::write_numbers;
use crate::server::{Server, value};

/// The columns of row groups that are kept, and the reads of one that were served.
async fn counts(client: &Client) -> String {
    value(client, "SELECT column_chunks, hits FROM system.storage_cache").await
}

async fn scan(client: &Client, table: &str, times: usize) {
    for _ in 0..times {
        value(client, &format!("SELECT max(n) FROM {table}")).await;
    }
}

#[tokio::test]
async fn a_second_read_fills_it_unless_it_is_off() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    create_parts(&server, &client, "t", 3).await;
    value(&client, "SET firesteel.storage_cache = off").await;
    scan(&client, "t", 3).await;
    value(&client, "RESET firesteel.storage_cache").await;
    for expected in ["0|0", "3|0", "3|3"] {
        scan(&client, "t", 1).await;
        assert_eq!(counts(&client).await, expected);
    }
    value(&client, "SET firesteel.storage_cache = off").await;
    scan(&client, "t", 1).await;
    assert_eq!(counts(&client).await, "3|3");
}

#[tokio::test]
async fn it_outlasts_a_large_scan_and_gives_way_to_explicit_caches() {
    let server = Server::start(&["--memory-limit", "3600kB"]);
    let client = server.connect().await;
    for (name, parts) in [("hot", 3), ("large", 16), ("cached", 8)] {
        create_parts(&server, &client, name, parts).await;
    }
    scan(&client, "hot", 2).await;
    scan(&client, "large", 1).await;
    scan(&client, "hot", 1).await;
    assert_eq!(counts(&client).await, "3|3");
    value(&client, "CACHE TABLE cached OPTIONS ('storageLevel' 'MEMORY_ONLY')").await;
    scan(&client, "hot", 3).await;
    assert_eq!(counts(&client).await, "0|3");
    assert_eq!(value(&client, "SELECT cached_partitions FROM system.cache").await, "8");
}

#[tokio::test]
async fn it_serves_no_changed_file_and_no_deleted_row() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    write_numbers(&server.path("t.parquet"), 0..1000);
    value(&client, "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet'").await;
    value(&client, "CREATE TABLE own AS TABLE t").await;
    scan(&client, "t", 3).await;
    scan(&client, "own", 3).await;
    assert!(counts(&client).await.starts_with("2|"));
    write_numbers(&server.path("t.parquet"), 1000..2000);
    assert_eq!(value(&client, "SELECT min(n) FROM t").await, "1000");
    value(&client, "DELETE FROM own WHERE n IN (0, 500, 999)").await;
    let before = counts(&client).await;
    for paths in ["on", "off"] {
        value(&client, &format!("SET firesteel.fast_paths = {paths}")).await;
        assert_eq!(value(&client, "SELECT count(n), min(n), max(n) FROM own").await, "997|1|998");
        assert_eq!(value(&client, "SELECT 1 / n FROM own WHERE n < 2").await, "1");
    }
    assert_ne!(counts(&client).await, before);
}
