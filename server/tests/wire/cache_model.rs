//! Two servers take the same random writes, transactions and file changes. One also caches, has
//! little memory and loses its cache's files. Each of its answers must be the other's.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use rand::prelude::*;
use tokio_postgres::Client;

use crate::cache_lineage::{cache_files, create_parts};
use crate::files::write_parquet;
use crate::grammar::{Grammar, expand, rounds};
use crate::server::{Server, failure, try_rows, value};

const CONNECTIONS: usize = 3;
const STEPS: usize = 500;

const SETUP: &str = "
    CREATE VIEW narrow AS SELECT id, k, v * 2 AS twice FROM t0 WHERE k > 1;
    CREATE VIEW sums AS SELECT k, count(*) AS n, sum(v) AS total FROM t1 GROUP BY k;
    CREATE VIEW joined AS SELECT t2.id, t2.k, total FROM t2 JOIN sums ON sums.k = t2.k;
    CREATE VIEW hashed AS SELECT /*+ REPARTITION(4, k) */ * FROM files;
    CREATE VIEW dealt AS SELECT /*+ REPARTITION(3) */ * FROM t0;
    CREATE VIEW risky AS SELECT id, k, 100 / (v - 7) AS ratio FROM t1";

/// A connection writes only to its own table, `@`, so that none waits for another's rows.
const GRAMMAR: &Grammar = &[
    ("digit", 0, &["0", "1", "2", "3", "4", "5", "6", "7"]),
    ("count", 0, &["1", "5", "300", "3000"]),
    ("table", 0, &["t0", "t1", "t2", "files"]),
    ("view", 0, &["narrow", "sums", "joined", "hashed", "dealt", "risky"]),
    ("name", 0, &["<table>", "<view>", "<view>", "q<digit>"]),
    (
        "level",
        0,
        &[
            "MEMORY_AND_DISK",
            "MEMORY_AND_DISK_SER",
            "MEMORY_ONLY",
            "MEMORY_ONLY_SER",
            "DISK_ONLY",
            "DISK_ONLY_2",
            "NONE",
        ],
    ),
    ("cache", 0, &["CACHE TABLE", "CACHE LAZY TABLE"]),
    (
        "write",
        0,
        &[
            "INSERT INTO @ SELECT n, n % 8, n % 5 + <digit> FROM generate_series(1, <count>) n",
            "INSERT INTO @ SELECT k, k, sum(v) % 9 FROM <table> GROUP BY k",
            "UPDATE @ SET v = (v + 1) % 9 WHERE id % 8 = <digit>",
            "DELETE FROM @ WHERE k = <digit>",
            "DELETE FROM @ WHERE v = 7",
            "OPTIMIZE @",
            "BEGIN",
            "COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t0",
            "COMMIT",
            "COMMIT",
            "ROLLBACK",
        ],
    ),
    (
        "query",
        0,
        &[
            "SELECT count(*), sum(id), min(v), max(v) FROM <table>",
            "SELECT k, count(*) AS n, sum(v) AS total FROM <table> GROUP BY k",
            "SELECT id, v FROM <table> WHERE k = <digit> AND id < 40",
            "SELECT count(*) FROM (SELECT k FROM <view> LIMIT 50) first",
            "SELECT 1 AS one FROM <table> WHERE k > 1 LIMIT 3",
            "SELECT k, count(*) FROM <view> GROUP BY k",
            "SELECT sum(v * 2) FROM t0 x WHERE 1 < x.k AND id > <digit>",
            "SELECT sum(twice) FROM narrow",
            "SELECT sum(total), count(*) FROM joined",
            "SELECT sum(ratio) FROM risky WHERE k = <digit>",
            "SELECT sum(100 / (v - 7)) FROM t1 WHERE v <> 7",
            "SELECT a.k, sum(a.v + n) FROM hashed a JOIN sums b ON a.k = b.k GROUP BY 1",
        ],
    ),
    (
        "tuning",
        0,
        &[
            "<cache> <name> OPTIONS ('storageLevel' '<level>')",
            "<cache> <name> OPTIONS ('storageLevel' '<level>')",
            "<cache> <name> OPTIONS ('storageLevel' '<level>')",
            "<cache> <name>",
            "<cache> q<digit> OPTIONS ('storageLevel' '<level>') AS <query>",
            "UNCACHE TABLE IF EXISTS <name>",
            "REFRESH TABLE <name>",
            "DROP VIEW IF EXISTS q<digit>",
            // These take all the room that caches have.
            "CACHE TABLE ballast OPTIONS ('storageLevel' 'MEMORY_ONLY'); UNCACHE TABLE ballast",
            "SET spark.sql.shuffle.partitions = 1<digit>",
            "SET spark.sql.files.maxPartitionBytes = '<count>kB'",
        ],
    ),
];

/// Each has the same size, and a time that never changes.
fn write_file(path: &Path, rng: &mut StdRng) {
    let mut shuffled = |modulus: i64| {
        let mut values: Vec<i64> = (0..400).map(|n| n % modulus).collect();
        values.shuffle(rng);
        Arc::new(Int64Array::from(values)) as ArrayRef
    };
    write_parquet(path, 400, vec![("id", shuffled(400)), ("k", shuffled(8)), ("v", shuffled(9))]);
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
}

fn damage(server: &Server, rng: &mut StdRng) {
    let files = cache_files(server);
    // The server may be removing it too.
    let Some((path, Ok(mut bytes))) = files.choose(rng).map(|path| (path, fs::read(path))) else {
        return;
    };
    match rng.random_range(0..3) {
        0 => return drop(fs::remove_file(path)),
        1 => bytes.truncate(bytes.len() / 2),
        _ => bytes.choose_mut(rng).into_iter().for_each(|byte| *byte ^= 1),
    }
    fs::write(path, bytes).unwrap();
}

async fn answer(client: &Client, sql: &str) -> Result<Vec<String>, String> {
    let mut found = try_rows(client, sql).await.map_err(|(state, _)| state)?;
    found.sort();
    Ok(found)
}

async fn connections(server: &Server, files: &Path) -> Vec<Client> {
    let mut clients = Vec::new();
    for number in 0..CONNECTIONS {
        clients.push(server.connect().await);
        let create = format!("CREATE TABLE t{number} (id int8, k int8, v int8)");
        value(&clients[number], &create).await;
    }
    let create = "CREATE EXTERNAL TABLE files STORED AS PARQUET LOCATION";
    value(&clients[0], &format!("{create} '{}'; {SETUP}", files.display())).await;
    clients
}

/// Runs a statement about the cache. If that fails its transaction, the twin's must fail too.
async fn tune(client: &Client, twin: &Client, sql: &str) {
    let Err((state, message)) = try_rows(client, sql).await else { return };
    let expected = ["22012", "25P02", "42P01", "42P07"];
    assert!(expected.contains(&state.as_str()), "{state}: {message} in {sql}");
    failure(twin, "SELECT 1 / 0").await;
}

async fn run(seed: u64) -> usize {
    let (rng, folder) = (&mut StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
    // The choice of a file to damage must not change the rest of the run.
    let damage_rng = &mut StdRng::seed_from_u64(seed);
    let file = |number: usize| folder.path().join(format!("{number}.parquet"));
    write_file(&file(0), rng);
    let (cached, plain) = (Server::start(&["--memory-limit", "6MB"]), Server::start(&[]));
    let ours = connections(&cached, folder.path()).await;
    let theirs = connections(&plain, folder.path()).await;
    create_parts(&cached, &ours[0], "ballast", 15).await;
    for client in &theirs {
        value(client, "SET firesteel.storage_cache = off").await;
    }
    let (mut history, mut hits) = (Vec::new(), 0);
    for _ in 0..STEPS {
        let (at, kind) = (rng.random_range(0..CONNECTIONS), rng.random_range(0..100));
        let rule = match kind {
            0..45 => "<query>",
            45..70 => "<write>",
            70..88 => "<tuning>",
            88..92 => {
                write_file(&file(rng.random_range(0..4)), rng);
                continue;
            }
            92..94 => {
                _ = fs::remove_file(file(rng.random_range(1..4)));
                continue;
            }
            _ => {
                damage(&cached, damage_rng);
                continue;
            }
        };
        let sql = expand(GRAMMAR, rng, rule, 0).replace('@', &format!("t{at}"));
        history.push(format!("{at}: {sql}"));
        if rule == "<tuning>" {
            tune(&ours[at], &theirs[at], &sql).await;
            continue;
        }
        let (found, expected) = tokio::join!(answer(&ours[at], &sql), answer(&theirs[at], &sql));
        assert_eq!(found, expected, "seed {seed}, after\n{}", history.join("\n"));
        if let Ok(sum) = try_rows(&ours[at], "SELECT sum(hits) FROM system.cache").await {
            hits = hits.max(sum[0].parse().unwrap_or(0));
        }
    }
    hits
}

#[tokio::test]
async fn a_cached_answer_is_always_the_uncached_one() {
    for seed in 0..2 * rounds() as u64 {
        assert!(run(seed).await > 10, "seed {seed} hardly used the cache");
    }
}
