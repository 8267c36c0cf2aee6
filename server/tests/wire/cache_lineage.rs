//! What is computed again when partitions are evicted, lost or outdated, and what is not.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::Int64Array;
use tokio_postgres::{Client, NoTls};

use crate::files::write_parquet;
use crate::server::{Server, failure, value};

const PART_ROWS: i64 = 40_000;
const TOTALS: &str = "SELECT count(*), sum(n % 1000) FROM t";

/// A file of numbers that no encoding makes smaller than their 320 kB.
pub fn write_part(folder: &Path, number: i64) {
    let rows = number * PART_ROWS..(number + 1) * PART_ROWS;
    let spread = rows.map(|n| n.wrapping_mul(0x1234_5678_9abc_def1));
    let column = ("n", Arc::new(Int64Array::from_iter_values(spread)) as _);
    write_parquet(&folder.join(format!("{number:03}.parquet")), PART_ROWS as usize, vec![column]);
}

/// An external table with a partition for each file.
pub async fn create_parts(server: &Server, client: &Client, name: &str, parts: i64) {
    (0..parts).for_each(|number| write_part(&server.path(name), number));
    let create = format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}'");
    value(client, &format!("{create}; SET spark.sql.files.maxPartitionBytes = '64kB'")).await;
}

pub fn cache_files(server: &Server) -> Vec<PathBuf> {
    let entries = fs::read_dir(server.path("data dir/cache")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn parquet_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| parquet_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|own| own == "parquet") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// The partitions that an entry has now, and those that were ever computed for it.
async fn counts(client: &Client, name: &str) -> (usize, usize) {
    let sql = "SELECT cached_partitions, computed_partitions FROM system.cache WHERE name =";
    let found = value(client, &format!("{sql} '{name}'")).await;
    let (cached, computed) = found.split_once('|').unwrap();
    (cached.parse().unwrap(), computed.parse().unwrap())
}

/// A server with a table `t` of eight partitions, and the answer to [`TOTALS`].
async fn eight_parts(arguments: &[&str]) -> (Server, Client, String) {
    let server = Server::start(arguments);
    let client = server.connect().await;
    create_parts(&server, &client, "t", 8).await;
    let totals = value(&client, &format!("SET firesteel.storage_cache = off; {TOTALS}")).await;
    (server, client, totals)
}

#[tokio::test]
async fn evicting_one_partition_of_eight_recomputes_one() {
    // Caches have room for eight partitions and a half.
    let (server, client, totals) = eight_parts(&["--memory-limit", "3600kB"]).await;
    create_parts(&server, &client, "other", 1).await;
    value(&client, "CACHE TABLE t OPTIONS ('storageLevel' 'MEMORY_ONLY')").await;
    assert_eq!(counts(&client, "t").await, (8, 8));
    value(&client, "CACHE TABLE other; UNCACHE TABLE other").await;
    assert_eq!(counts(&client, "t").await, (7, 8));
    assert_eq!(value(&client, TOTALS).await, totals);
    assert_eq!(counts(&client, "t").await, (8, 9));
}

#[tokio::test]
async fn an_evicted_partition_goes_to_disk_and_comes_back() {
    let (server, client, totals) = eight_parts(&["--memory-limit", "3600kB"]).await;
    create_parts(&server, &client, "other", 1).await;
    value(&client, "CACHE TABLE t; CACHE TABLE other; UNCACHE TABLE other").await;
    assert_eq!(cache_files(&server).len(), 1);
    assert_eq!(value(&client, TOTALS).await, totals);
    assert_eq!(counts(&client, "t").await, (8, 8));
    assert_eq!(value(&client, "SELECT disk_bytes FROM system.cache").await, "0");
}

#[tokio::test]
async fn a_lost_or_damaged_file_recomputes_its_partition() {
    let (server, client, totals) = eight_parts(&[]).await;
    value(&client, "CACHE TABLE t OPTIONS ('storageLevel' 'DISK_ONLY')").await;
    let files = cache_files(&server);
    assert_eq!(files.len(), 8);
    fs::remove_file(&files[0]).unwrap();
    assert_eq!(value(&client, TOTALS).await, totals);
    assert_eq!(counts(&client, "t").await, (8, 9));
    fs::copy(&files[1], &files[2]).unwrap();
    assert_eq!(value(&client, TOTALS).await, totals);
    assert_eq!(counts(&client, "t").await, (8, 10));
    fs::remove_dir_all(server.path("data dir/cache")).unwrap();
    assert_eq!(value(&client, TOTALS).await, totals);
    assert_eq!(counts(&client, "t").await, (8, 18));
}

#[tokio::test]
async fn a_lost_hash_partition_is_filled_alone() {
    let (server, client, _) = eight_parts(&[]).await;
    let query = "SELECT /*+ REPARTITION(8, n) */ n FROM t";
    value(&client, &format!("CACHE TABLE h OPTIONS ('storageLevel' 'DISK_ONLY') {query}")).await;
    let sizes = "SELECT spark_partition_id(), count(*), sum(n % 1000) FROM h GROUP BY 1 ORDER BY 1";
    let before = value(&client, sizes).await;
    fs::remove_file(&cache_files(&server)[0]).unwrap();
    assert_eq!(value(&client, sizes).await, before);
    assert_eq!(counts(&client, "h").await, (8, 9));
}

#[tokio::test]
async fn an_append_computes_only_the_new_part() {
    let (server, client, _) = eight_parts(&[]).await;
    value(&client, "CREATE TABLE own AS TABLE t; CACHE TABLE own").await;
    value(&client, "CACHE TABLE even AS SELECT n / 2 AS half FROM t WHERE n % 2 = 0").await;
    write_part(&server.path("t"), 8);
    assert_eq!(value(&client, "SELECT count(*) FROM even").await, "180000");
    assert_eq!(counts(&client, "even").await, (9, 9));

    let (cached, computed) = counts(&client, "own").await;
    value(&client, "INSERT INTO own SELECT generate_series(1, 1000)").await;
    assert_eq!(value(&client, "SELECT count(*) FROM own").await, "321000");
    assert_eq!(counts(&client, "own").await, (cached + 1, computed + 1));
}

#[tokio::test]
async fn readers_that_arrive_together_share_one_fill() {
    let (server, client, totals) = eight_parts(&[]).await;
    value(&client, "CREATE VIEW sums AS SELECT count(*), sum(n % 1000) FROM t").await;
    value(&client, "CACHE LAZY TABLE t; CACHE LAZY TABLE sums").await;
    let mut readers = tokio::task::JoinSet::new();
    let mut clients = Vec::new();
    for _ in 0..6 {
        clients.push(server.connect().await);
    }
    for (reader, sql) in clients.into_iter().zip(["TABLE sums", TOTALS].into_iter().cycle()) {
        let sql = format!("SET spark.sql.files.maxPartitionBytes = '64kB'; {sql}");
        readers.spawn(async move { value(&reader, &sql).await });
    }
    assert_eq!(readers.join_all().await, vec![totals; 6]);
    assert_eq!(counts(&client, "t").await, (8, 8));
    assert_eq!(counts(&client, "sums").await, (1, 1));
}

#[tokio::test]
async fn a_table_a_little_too_large_keeps_most_of_its_partitions() {
    let (_server, client, totals) = eight_parts(&["--memory-limit", "3200kB"]).await;
    value(&client, "CACHE TABLE t OPTIONS ('storageLevel' 'MEMORY_ONLY')").await;
    for _ in 0..4 {
        let (_, before) = counts(&client, "t").await;
        assert_eq!(value(&client, TOTALS).await, totals);
        let (cached, after) = counts(&client, "t").await;
        assert!((6..8).contains(&cached) && after - before <= 3, "{cached}, {before}, {after}");
    }
}

#[tokio::test]
async fn a_volatile_entry_is_replaced_whole() {
    let (server, client, _) = eight_parts(&[]).await;
    // Each evaluation draws one number, for all its rows.
    let query = "SELECT /*+ REPARTITION(4, n) */ n, (SELECT random()) AS run FROM t";
    value(&client, &format!("CACHE TABLE v OPTIONS ('storageLevel' 'DISK_ONLY') {query}")).await;
    let runs = "SELECT run, count(*) FROM (TABLE v UNION ALL TABLE v) twice GROUP BY 1";
    let first = value(&client, runs).await;
    assert_eq!(value(&client, runs).await, first);
    fs::remove_file(&cache_files(&server)[0]).unwrap();
    let second = value(&client, runs).await;
    assert!(first.ends_with("|640000") && second.ends_with("|640000") && first != second);
    assert_eq!(counts(&client, "v").await, (4, 8));
}

#[tokio::test]
async fn a_failed_or_cancelled_fill_leaves_no_entry() {
    let (server, client, _) = eight_parts(&[]).await;
    let cache = "CACHE TABLE v OPTIONS ('storageLevel' 'DISK_ONLY')";
    let failing = format!("{cache} SELECT 1 / (n % 100000) FROM t");
    assert_eq!(failure(&client, &failing).await.0, "22012");

    let endless =
        format!("{cache} SELECT generate_series AS n FROM generate_series(1, 1e15::int8)");
    let cancel = async {
        loop {
            if !cache_files(&server).is_empty() {
                client.cancel_token().cancel_query(NoTls).await.unwrap();
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let (state, _) =
        tokio::select! { error = failure(&client, &endless) => error, never = cancel => never };
    assert_eq!(state, "57014");
    assert_eq!(value(&server.connect().await, "SELECT count(*) FROM system.cache").await, "0");
    for _ in 0..1000 {
        if cache_files(&server).is_empty() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("files were left: {:?}", cache_files(&server));
}

#[tokio::test]
async fn a_lazy_entry_fills_on_use() {
    let (server, client, _) = eight_parts(&[]).await;
    (8..64).for_each(|number| write_part(&server.path("t"), number));
    value(&client, "CACHE LAZY TABLE t; EXPLAIN TABLE t").await;
    assert_eq!(counts(&client, "t").await, (0, 0));
    value(&client, "SELECT * FROM t LIMIT 1").await;
    assert!(counts(&client, "t").await.0 >= 1);
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, "2560000");
    assert_eq!(counts(&client, "t").await.0, 64);
}

#[tokio::test]
async fn an_entry_does_not_keep_old_files_from_vacuum() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t AS SELECT generate_series(1, 1000) AS n").await;
    value(&client, "CACHE TABLE t; CACHE TABLE total AS SELECT sum(n) FROM t").await;
    value(&client, "INSERT INTO t SELECT generate_series(1, 1000)").await;
    assert_eq!(value(&client, "TABLE total").await, "1001000");
    let old = parquet_files(&server.path("data dir"));
    assert_eq!(old.len(), 2);
    for sql in ["SET firesteel.snapshot_retention = 0", "OPTIMIZE t", "VACUUM"] {
        value(&client, sql).await;
    }
    assert!(!old.iter().any(|path| path.exists()), "{old:?}");
    assert_eq!(value(&client, "TABLE total").await, "1001000");
}
