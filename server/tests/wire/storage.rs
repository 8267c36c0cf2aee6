//! Which files a table has, which of them a query reads, and which VACUUM removes.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use tokio_postgres::Client;

use crate::disk::{DATA, file_count, files_under, newest_version};
use crate::extremes::literal;
use crate::server::{Server, eventually, failure, rows, try_rows, value};

fn series(first: usize, last: usize) -> String {
    format!("SELECT n, n % 4 FROM generate_series({first}, {last}) n")
}

fn data_files(server: &Server) -> Vec<PathBuf> {
    files_under(&server.path(DATA)).iter().map(|name| server.path(DATA).join(name)).collect()
}

/// Waits for the background, for far longer than it needs.
async fn until_file_count(client: &Client, is_right: impl Fn(usize) -> bool) {
    eventually("the files are merged", async || is_right(file_count(client, "t").await)).await;
}

#[tokio::test]
async fn thousands_of_single_rows_make_few_files() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id int)").await;
    let insert = client.prepare("INSERT INTO t VALUES ($1)").await.unwrap();
    for id in 0..4200 {
        client.execute(&insert, &[&id]).await.unwrap();
    }
    until_file_count(&client, |count| count > 0).await;
    assert_eq!(data_files(&server).len(), 1);
    server.restart();
    let found = value(&server.connect().await, "SELECT count(*), count(DISTINCT id) FROM t").await;
    assert_eq!(found, "4200|4200");
}

#[tokio::test]
async fn the_background_merges_small_files() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id int, k int); BEGIN").await;
    for file in 0..10 {
        value(&client, &format!("INSERT INTO t {}", series(file * 300, file * 300 + 299))).await;
    }
    assert_eq!(data_files(&server).len(), 10);
    value(&client, "COMMIT").await;
    until_file_count(&client, |count| count == 1).await;
    assert_eq!(value(&client, "SELECT count(*), sum(id) FROM t").await, "3000|4498500");
}

#[tokio::test]
async fn any_value_makes_a_safe_folder_of_its_own() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    let long = ["x".repeat(500), "x".repeat(500) + "y", "ž".repeat(200)];
    let short =
        ["plain", "a/b", "a%2Fb", "..", "../../up", "", "k=v", "__HIVE_DEFAULT_PARTITION__"];
    let texts = short.into_iter().chain(long.iter().map(String::as_str));
    let values: Vec<String> =
        texts.map(|text| literal(text, "text")).chain(["NULL".to_owned()]).collect();
    value(&client, "CREATE TABLE t (id int, p text) PARTITIONED BY (p)").await;
    for (id, own) in values.iter().enumerate() {
        value(&client, &format!("INSERT INTO t VALUES ({id}, {own})")).await;
    }
    value(&client, "OPTIMIZE t").await;
    let folder = |path: &PathBuf| {
        let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).collect();
        let ["public", _table, folder, _file] = parts[..] else { panic!("{path:?}") };
        folder.to_owned()
    };
    let folders: BTreeSet<String> = files_under(&server.path(DATA)).iter().map(folder).collect();
    assert_eq!(folders.len(), values.len());
    for name in ["p=plain", "p=a%2Fb", "p=a%252Fb", "p=", "p=k%3Dv", "p=__HIVE_DEFAULT_PARTITION__"]
    {
        assert!(folders.contains(name), "no {name} in {folders:?}");
    }
    server.restart();
    let client = server.connect().await;
    for (id, own) in values.iter().enumerate() {
        let test = if own == "NULL" { "IS" } else { "=" };
        let found = value(&client, &format!("SELECT id FROM t WHERE p {test} {own}")).await;
        assert_eq!(found, id.to_string());
    }
}

#[tokio::test]
async fn hints_and_layouts_set_the_number_of_files() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(
        &client,
        "CACHE TABLE spread AS SELECT /*+ REPARTITION(6) */ n FROM generate_series(1, 20000) n",
    )
    .await;
    let cases = [
        ("", "", 1),
        ("", "/*+ REPARTITION(5) */", 5),
        ("", "/*+ REPARTITION(3, n) */", 3),
        ("", "/*+ COALESCE(2) */", 2),
        ("PARTITIONED BY (k)", "", 4),
        ("PARTITIONED BY (k)", "/*+ REPARTITION(7, k) */", 4),
        ("CLUSTERED BY (id) INTO 5 BUCKETS", "", 5),
        ("PARTITIONED BY (k) CLUSTERED BY (id) SORTED BY (id) INTO 3 BUCKETS", "", 12),
    ];
    for (number, (layout, hint, files)) in cases.into_iter().enumerate() {
        let script = format!(
            "CREATE TABLE t{number} (id int, k int) {layout};
             INSERT INTO t{number} SELECT {hint} n, n % 4 AS k FROM spread;
             SELECT count(DISTINCT id), count(*) FROM t{number}"
        );
        assert_eq!(value(&client, &script).await, "20000|20000");
        assert_eq!(file_count(&client, &format!("t{number}")).await, files, "{layout} {hint}");
    }
}

#[tokio::test]
async fn a_query_reads_only_the_files_that_it_needs() {
    // Each layout, with a filter for the rows of one file, and one that needs only that file.
    let cases = [
        ("", "id < 1000", "id BETWEEN 10 AND 19", "10"),
        ("PARTITIONED BY (k)", "k = 1", "k = 1", "500"),
        ("CLUSTERED BY (id) INTO 4 BUCKETS", "true", "id = 1000", "1"),
    ];
    for (layout, first, filter, expected) in cases {
        let mut server = Server::start(&[]);
        let client = server.connect().await;
        let insert = format!("INSERT INTO t SELECT * FROM ({}) s (id, k)", series(0, 1999));
        let script = format!(
            "CREATE TABLE t (id int, k int) {layout};
             {insert} WHERE {first}; {insert} WHERE NOT {first}"
        );
        value(&client, &script).await;
        let (files, mut needed) = (data_files(&server), 0);
        assert!(files.len() > 1);
        for path in &files {
            let whole = fs::read(path).unwrap();
            fs::write(path, vec![0; whole.len()]).unwrap();
            // A new server has nothing cached.
            server.restart();
            let client = server.connect().await;
            let sql = format!("SELECT count(id + k) FROM t WHERE {filter}");
            match try_rows(&client, &sql).await {
                Ok(found) => assert_eq!(found, [expected]),
                Err(_) => needed += 1,
            }
            let (_, message) = failure(&client, "SELECT sum(id) FROM t").await;
            assert!(message.contains(path.file_name().unwrap().to_str().unwrap()), "{message}");
            fs::write(path, whole).unwrap();
        }
        assert_eq!(needed, 1, "{layout}");
    }
}

#[tokio::test]
async fn old_versions_are_readable_until_they_are_vacuumed() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    let steps = [
        "CREATE TABLE t (id int, k int); CREATE TABLE u AS SELECT 1 AS id",
        "INSERT INTO t VALUES (0, 0)",
        &format!("INSERT INTO t {}", series(1, 2500)),
        "UPDATE t SET k = 9 WHERE id < 5; UPDATE u SET id = 2",
        "DELETE FROM t WHERE id > 1400",
        "ALTER TABLE t ADD s text DEFAULT 'new'",
        "DELETE FROM t WHERE id > 300",
        "ALTER TABLE t DROP k",
        "ALTER TABLE t RENAME s TO k",
        "OPTIMIZE t",
        "UPDATE t SET k = 'last' WHERE id = 7",
    ];
    let mut versions = Vec::new();
    for step in steps {
        value(&client, step).await;
        versions.push((newest_version(&client).await, rows(&client, "TABLE t ORDER BY id").await));
    }
    let at = |table, version| format!("SELECT * FROM {table} VERSION AS OF {version} ORDER BY id");
    server.restart();
    let client = server.connect().await;
    // Nothing is old enough for these.
    for vacuum in ["VACUUM", "VACUUM t", "VACUUM RETAIN 1 HOURS"] {
        value(&client, vacuum).await;
    }
    for ((version, expected), step) in versions.iter().zip(steps) {
        assert!(rows(&client, &at("t", version)).await == *expected, "after {step}");
    }
    value(&client, "VACUUM t RETAIN 0 HOURS").await;
    let ((newest, expected), older) = versions.split_last().unwrap();
    for (version, _) in older {
        assert_eq!(failure(&client, &at("t", version)).await.0, "22023");
    }
    assert_eq!(value(&client, &at("u", &older[0].0)).await, "1");
    value(&client, "SET firesteel.snapshot_retention = 0").await;
    value(&client, "VACUUM").await;
    assert_eq!(failure(&client, &at("u", &older[0].0)).await.0, "22023");
    assert!(rows(&client, &at("t", newest)).await == *expected);
}

#[tokio::test]
async fn vacuum_removes_orphans_and_expired_files_but_no_others() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    let insert = format!("INSERT INTO t {}", series(1, 1000));
    value(&client, &format!("CREATE TABLE t (id int, k int); {insert}")).await;
    let expired = data_files(&server).remove(0);
    value(&client, &format!("DELETE FROM t; {insert}")).await;
    let committed = data_files(&server);
    value(&client, &format!("BEGIN; {insert}; ROLLBACK")).await;
    assert_eq!(data_files(&server), committed);
    value(&client, &format!("BEGIN; {insert}")).await;
    server.restart();
    assert_eq!(data_files(&server).len(), 3);

    let (folder, name) = (expired.parent().unwrap(), expired.file_name().unwrap());
    let alike = name.to_str().unwrap().replace("part-", "part-0");
    fs::create_dir(folder.join("saved")).unwrap();
    let others = [folder.join("mine.parquet"), folder.join(alike), folder.join("saved").join(name)];
    for path in &others {
        fs::copy(&expired, path).unwrap();
    }
    let client = server.connect().await;
    let mut expected: BTreeSet<PathBuf> = committed.into_iter().chain(others).collect();
    value(&client, "VACUUM").await;
    assert_eq!(BTreeSet::from_iter(data_files(&server)), expected);
    value(&client, "VACUUM RETAIN 0 HOURS").await;
    expected.remove(&expired);
    assert_eq!(BTreeSet::from_iter(data_files(&server)), expected);
    assert_eq!(value(&client, "SELECT count(*), sum(id) FROM t").await, "1000|500500");
}
