//! The tutorial does what it says.

use std::process::Command;

use crate::duckdb::DuckDb;
use crate::oracle::Oracle;
use crate::server::{Server, eventually, rows, try_rows, value};

#[tokio::test]
async fn the_tutorial_runs_and_duckdb_reads_its_export() {
    let (oracle, server) = (Oracle::start(), Server::start(&[]));
    let (theirs, client) = (oracle.connect().await, server.connect().await);
    let socket = format!(
        "host '{}', dbname 'postgres', user 'oracle'",
        oracle.socket().parent().unwrap().display()
    );
    let text = include_str!("../../../docs/tutorial.md")
        .replace("host 'localhost', dbname 'shop', user 'reader'", &socket);
    let (mut last, mut results) = ("", 0);
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => assert!(
                Command::new("sh")
                    .args(["-ec", script])
                    .current_dir(&server.folder)
                    .status()
                    .unwrap()
                    .success()
            ),
            ("sql", sql) if sql.starts_with("-- In PostgreSQL") => drop(rows(&theirs, sql).await),
            ("sql", sql) => {
                for statement in sql.split_inclusive(";\n") {
                    rows(&client, statement).await;
                    last = statement;
                }
            }
            // What the last statement shows, once the jobs have got that far.
            (_, shown) => {
                let cells =
                    |line: &str| line.split('|').map(str::trim).collect::<Vec<_>>().join("|");
                let expected: Vec<String> = shown.lines().skip(2).map(cells).collect();
                eventually(last, async || {
                    try_rows(&client, last).await.is_ok_and(|own| own == expected)
                })
                .await;
                results += 1;
            }
        }
    }
    assert_eq!(results, 3);
    let summary =
        |from: &str| format!("SELECT count(*), sum(amount), min(day), max(town) FROM {from}");
    let export = format!("read_parquet('{}/*/*.parquet')", server.path("export/sales").display());
    assert_eq!(
        DuckDb::attach(&server).rows(&summary(&export)),
        [value(&client, &summary("sales")).await]
    );
}
