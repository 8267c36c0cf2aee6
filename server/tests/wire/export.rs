//! COPY TO a location.

use std::fs;

use crate::disk::files_under;
use crate::duckdb::DuckDb;
use crate::files::write;
use crate::server::{Server, failure, rows, value};

#[tokio::test]
async fn duckdb_and_the_server_read_back_every_format() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(
        &client,
        r#"CREATE TABLE t AS SELECT n, n * 0.25 AS sum, date '2030-01-01' + n % 2 AS day,
            (ARRAY['a/b=c%', '../..', NULL])[1 + n % 3] AS k, E'say "x",\n' || n AS s FROM generate_series(1, 3000) n"#,
    ).await;
    let summary = |from: &str| {
        format!(
            "SELECT CAST(day AS text), k, count(*), sum(n), CAST(sum(sum) AS numeric(12,2)), max(s) FROM {from} GROUP BY 1, 2 ORDER BY 1, 2"
        )
    };
    let (expected, mut duckdb) = (rows(&client, &summary("t")).await, DuckDb::attach(&server));
    for (location, format, options) in [
        ("a.parquet", "parquet", ""),
        ("a.csv.gz", "csv", ""),
        ("a.jsonl.zst", "json", ""),
        ("b", "parquet", "(PARTITION_BY (day, k), COMPRESSION zstd)"),
        ("c", "csv", "(FORMAT csv, PARTITION_BY (day, k), DELIMITER ';')"),
        ("d/", "json", "(FORMAT json, COMPRESSION gzip)"),
    ] {
        assert_eq!(
            client.execute(&format!("COPY t TO '{location}' {options}"), &[]).await.unwrap(),
            3000
        );
        assert_eq!(
            rows(&client, &summary(&format!("read_{format}('{location}')"))).await,
            expected,
            "{location}"
        );
        let pattern = server.path(location).display().to_string()
            + if location.contains('.') { "" } else { "/**/part-*" };
        let theirs = format!(
            "(SELECT * REPLACE (nullif(k, '__HIVE_DEFAULT_PARTITION__') AS k) FROM read_{format}('{pattern}'))"
        );
        assert_eq!(duckdb.rows(&summary(&theirs)), expected, "{location}");
    }
    assert_eq!(files_under(&server.path("b")).len(), 7);
    value(
        &client,
        "COPY (SELECT avg(n) AS third FROM (VALUES (0), (0), (1)) v(n)) TO 'third.parquet'",
    )
    .await;
    assert_eq!(
        duckdb.rows(&format!("FROM '{}'", server.path("third.parquet").display())),
        ["0.333333333333333333"]
    );
    value(&client, "COPY (SELECT /*+ REPARTITION(3) */ * FROM t) TO 'hinted/'").await;
    assert_eq!(files_under(&server.path("hinted")).len(), 4);
    value(&client, "COPY (SELECT * FROM t LIMIT 0) TO 'empty.parquet'").await;
    assert_eq!(value(&client, "SELECT count(s) FROM read_parquet('empty.parquet')").await, "0");
    value(&client, "COPY (SELECT n FROM t ORDER BY n DESC LIMIT 2) TO 'as in postgres' CSV").await;
    assert_eq!(fs::read_to_string(server.path("as in postgres")).unwrap(), "3000\n2999\n");
}

#[tokio::test]
async fn nothing_is_replaced_unasked_or_by_a_failure() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let export = |query: &str, location: &str, options: &str| {
        format!("COPY ({query}) TO '{location}' {options}")
    };
    let failing = "SELECT 1 / (200000 - n) AS n FROM generate_series(1, 200000) n";
    for location in ["out/one.parquet", "folder/"] {
        let (read, top) = (
            format!("SELECT sum(n) FROM read_parquet('{location}')"),
            server.path(location.split('/').next().unwrap()),
        );
        assert_eq!(failure(&client, &export(failing, location, "")).await.0, "22012");
        assert_eq!(failure(&client, &read).await.0, "58P01");
        value(&client, &export("SELECT 1 n", location, "")).await;
        let before = files_under(&top);
        assert_eq!(failure(&client, &export("SELECT 2 n", location, "")).await.0, "58P02");
        assert_eq!(failure(&client, &export(failing, location, "(OVERWRITE)")).await.0, "22012");
        assert_eq!((files_under(&top), value(&client, &read).await), (before, "1".to_owned()));
        value(
            &client,
            &export(
                &format!("SELECT n + 1 AS n FROM read_parquet('{location}')"),
                location,
                "(OVERWRITE)",
            ),
        )
        .await;
        assert_eq!(value(&client, &read).await, "2");
    }
    value(&client, &export("SELECT 5 n", "folder", "(APPEND)")).await;
    assert_eq!(value(&client, "SELECT sum(n) FROM read_parquet('folder')").await, "7");
    write(&server.path("folder/letters/to mother.csv"), "keep");
    assert!(
        failure(&client, &export("SELECT 1 n", "folder", "(OVERWRITE)")).await.1.contains("mother")
    );
    assert_eq!(
        failure(&client, &export("SELECT 1 n", "data dir/roles.json", "(OVERWRITE)")).await.0,
        "42501"
    );
    assert_eq!(
        failure(&client, &export("SELECT 1 n, repeat('x', 300) k", "long", "(PARTITION_BY (k))"))
            .await
            .0,
        "54000"
    );

    value(&client, "CREATE ROLE ada; GRANT pg_read_server_files TO ada; SET ROLE ada").await;
    assert_eq!(failure(&client, &export("SELECT 1", "hers.csv", "")).await.0, "42501");
    value(&client, "RESET ROLE; GRANT pg_write_server_files TO ada; SET ROLE ada").await;
    value(&client, &export("SELECT 1", "hers.csv", "")).await;
}

#[tokio::test]
async fn a_partition_has_only_its_ascii_escaped_as_spark_expects() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let export = r#"COPY (SELECT 1 n, 'Köln:東京' AS "é") TO 'out' (PARTITION_BY ("é"))"#;
    value(&client, export).await;
    assert!(server.path("out/é=Köln%3A東京").is_dir());
    assert_eq!(value(&client, "SELECT * FROM read_parquet('out')").await, "1|Köln:東京");
}
