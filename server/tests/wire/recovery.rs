//! Opening what is on disk: a backup, a stored database, and what must be refused.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::disk::{CATALOG, DATA, copy_folder, start_on_copy};
use crate::server::{Server, failure, refusal, value};

#[tokio::test]
async fn a_folder_in_use_or_of_a_newer_format_is_refused() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t AS SELECT generate_series(1, 1000) AS id").await;
    assert!(refusal(server.folder.path(), &[]).contains("another Firesteel is using"));
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, "1000");
    server.kill();
    Connection::open(server.path(CATALOG)).unwrap().pragma_update(None, "user_version", 3).unwrap();
    assert!(refusal(server.folder.path(), &[]).contains("has format 3, but this Firesteel reads"));
    fs::remove_file(server.path(CATALOG)).unwrap();
    assert!(refusal(server.folder.path(), &[]).contains("catalog.sqlite is missing"));
}

#[tokio::test]
async fn a_sequence_repeats_no_value_of_a_transaction_that_did_not_commit() {
    let mut server = Server::start(&[]);
    let (client, other) = (server.connect().await, server.connect().await);
    value(&client, "CREATE SEQUENCE s; CREATE TABLE t (id int PRIMARY KEY)").await;
    assert_eq!(value(&client, "BEGIN; INSERT INTO t SELECT nextval('s') RETURNING id").await, "1");
    value(&other, "INSERT INTO t VALUES (1)").await;
    assert_eq!(failure(&client, "COMMIT").await.0, "23505");
    server.restart();
    assert_eq!(value(&server.connect().await, "BEGIN; SELECT nextval('s'); ROLLBACK").await, "2");
    server.restart();
    for (signal, expected) in [("INT", "3"), ("TERM", "4")] {
        let client = server.connect().await;
        assert_eq!(value(&client, "BEGIN; SELECT nextval('s')").await, expected);
        server.signal(signal);
        // The first lets the transaction go on for a while.
        if signal == "TERM" {
            server.signal("INT");
        }
        server.wait_for_clean_exit();
        server.restart();
    }
    assert_eq!(value(&server.connect().await, "SELECT nextval('s')").await, "5");
}

#[tokio::test]
async fn a_backup_taken_beside_writes_restores_elsewhere() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (batch int, id int); CREATE TABLE log (batch int)").await;
    let (committed, is_done) = (Cell::new(0), Cell::new(false));
    let writing = async {
        while !is_done.get() {
            let batch = committed.get() + 1;
            let script = format!(
                "DELETE FROM t WHERE id > 100; INSERT INTO log VALUES ({batch});
                 INSERT INTO t SELECT {batch}, generate_series(1, 1200)"
            );
            value(&client, &script).await;
            committed.set(batch);
            if batch % 3 == 0 {
                value(&client, "OPTIMIZE t").await;
            }
        }
    };
    let after_two_more = async || {
        let target = committed.get() + 2;
        while committed.get() < target {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        target
    };
    let backup = tempfile::tempdir().unwrap();
    let backing_up = async {
        after_two_more().await;
        let least = after_two_more().await;
        let catalog =
            Connection::open_with_flags(server.path(CATALOG), OpenFlags::SQLITE_OPEN_READ_ONLY);
        let copy = backup.path().join("catalog.sqlite");
        catalog.unwrap().execute("VACUUM INTO ?1", [copy.to_str()]).unwrap();
        after_two_more().await;
        copy_folder(&server.path(DATA), &backup.path().join("data"));
        is_done.set(true);
        least
    };
    let ((), least) = tokio::join!(writing, backing_up);
    drop(server);

    let restored = start_on_copy(backup.path());
    let client = restored.connect().await;
    let batches: usize = value(&client, "SELECT count(*) FROM log").await.parse().unwrap();
    assert!(batches >= least);
    // The files that came after the catalog's copy are orphans here.
    for step in ["", "VACUUM RETAIN 0 HOURS", "OPTIMIZE t"] {
        value(&client, step).await;
        let found = value(&client, "SELECT max(batch), count(id) FROM t").await;
        assert_eq!(found, format!("{batches}|{}", batches * 100 + 1100));
    }
}

#[tokio::test]
async fn a_database_of_the_first_format_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixture/format1");
    let server = start_on_copy(&fixture);
    let client = server.connect().await;
    let kinds = r#"t|1|0.5|NaN|1.25|x |\x00ff|0044-03-15 BC|01:02:03.4|infinity|2020-01-02 03:04:05+00|1 mon -2 days +00:00:00.000003|00000000-0000-0000-0000-00000000000a|{"a":  1}|{"a": 1}|{"a\"b",NULL}|7"#;
    for (sql, expected) in [
        ("TABLE shop.customers ORDER BY id", "1|Ada|5.00\n2|Bo|7.25"),
        ("TABLE totals ORDER BY name", "Ada|1739|3689\nBo|650|4245"),
        ("TABLE shop.orders ORDER BY id DESC LIMIT 2", "3401|2|1000|paid\n2390|1|1|open"),
        ("TABLE names ORDER BY name", "Ada\nBo"),
        ("TABLE kinds", &format!("{kinds}\n{kinds}")),
        ("SELECT count(*), sum(id) FROM events WHERE day = '2020-01-02'", "150|22500"),
        ("SELECT day FROM events WHERE id = 8", "2020-01-01"),
        ("SELECT attname FROM pg_attribute WHERE attrelid = 'outside'::regclass", "a"),
        ("SELECT obj_description('shop.customers'::regclass, 'pg_class')", "a table"),
        ("SELECT col_description('shop.customers'::regclass, 2)", "a column"),
        ("SELECT nextval('shop.tickets')", "110"),
        ("INSERT INTO shop.customers (name) VALUES ('Di') RETURNING *", "4|Di|5.00"),
        ("INSERT INTO shop.orders (customer) VALUES (4) RETURNING *", "3402|4|NULL|open"),
        ("INSERT INTO events VALUES (0, '2020-01-01') RETURNING id", "0"),
        ("DELETE FROM shop.customers WHERE id = 1; SELECT count(*) FROM shop.orders", "651"),
        ("REFRESH MATERIALIZED VIEW names; TABLE names ORDER BY name", "Bo\nDi"),
    ] {
        assert_eq!(value(&client, sql).await, expected, "{sql}");
    }
    for (sql, state) in [
        ("INSERT INTO shop.customers (name) VALUES ('Bo')", "23505"),
        ("INSERT INTO shop.customers (name) VALUES (NULL)", "23502"),
        ("UPDATE shop.customers SET credit = -1", "23514"),
        ("INSERT INTO shop.orders (customer) VALUES (9)", "23503"),
        ("INSERT INTO shop.orders (id) VALUES (1)", "428C9"),
        ("INSERT INTO shop.orders (id) OVERRIDING SYSTEM VALUE VALUES (1)", "23505"),
        ("DROP TABLE shop.orders", "2BP01"),
    ] {
        assert_eq!(failure(&client, sql).await.0, state, "{sql}");
    }
}

#[tokio::test]
async fn a_database_of_the_second_format_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixture/format2");
    let server = start_on_copy(&fixture);
    let client = server.connect().await;
    let jobs = "SELECT name, schedule, after_job, state FROM system.jobs ORDER BY name";
    let runs = "SELECT job_name, run, state, result, sqlstate FROM system.job_runs ORDER BY 1, 2";
    for (sql, expected) in [
        ("SELECT table_name, bytes, is_rejected FROM system.loaded_files", "loaded|7|f"),
        ("SELECT attname FROM pg_attribute WHERE attrelid = 'raw.a'::regclass", "id"),
        (
            jobs,
            "hourly|1 hour|NULL|paused\nnightly|0 2 * * MON-FRI|NULL|paused\ntidy|NULL|hourly|waiting",
        ),
        (runs, "hourly|1|failed|NULL|22012\nnightly|1|succeeded|INSERT 0 1|NULL"),
        ("RUN JOB nightly; SELECT max(run) FROM system.job_runs", "2"),
        ("SELECT sum(id) FROM loaded", "23"),
    ] {
        assert_eq!(value(&client, sql).await, expected, "{sql}");
    }
}
