//! Tables, databases and exports on S3.

use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::bucket::{Bucket, Fault, KEY, SECRET};
use crate::disk::copy_folder;
use crate::files::{write, write_numbers};
use crate::server::{Server, eventually, failure, rows, try_rows, value};

fn start(bucket: &Bucket, settings: &[(&str, &str)]) -> Server {
    bucket.server(tempfile::tempdir().unwrap(), &[], settings)
}

#[tokio::test]
async fn a_repeated_query_asks_for_nothing() {
    let bucket = Bucket::start();
    write_numbers(&bucket.path("t/a.parquet"), 0..300_000);
    write(&bucket.path("notes/a b+c.csv"), "n,note\n1,x\n2,y\n");
    let server = bucket.server(tempfile::tempdir().unwrap(), &["s3a://lake"], &[]);
    let client = server.connect().await;
    value(&client, "SET firesteel.listing_max_age = '1h'; SET firesteel.storage_cache = off").await;
    let sql = "SELECT sum(n), (SELECT max(note) FROM notes) FROM t";
    assert_eq!(value(&client, sql).await, "44999850000|y");
    let (gets, bytes) =
        (bucket.requests("GET").len(), bucket.path("t/a.parquet").metadata().unwrap().len());
    assert!(bytes > 2 << 20 && (3..10).contains(&gets), "{gets} requests for 30 row groups");
    bucket.forget_requests();
    assert_eq!(value(&client, sql).await, "44999850000|y");
    assert_eq!(bucket.requests(""), [""; 0]);

    write_numbers(&bucket.path("t/b.parquet"), 7..8);
    assert_eq!(value(&client, "REFRESH TABLE t; SELECT count(*) FROM t").await, "300001");
    write_numbers(&bucket.path("t/c.parquet"), 7..8);
    assert_eq!(
        value(&client, "SET firesteel.listing_max_age = 0; SELECT count(*) FROM t").await,
        "300002"
    );
    assert_eq!(
        value(&client, "SELECT count(*) FROM read_parquet('s3://lake/t/b.parquet')").await,
        "1"
    );
    assert_eq!(
        value(&client, "SELECT count(*) FROM read_parquet('s3://lake/*/[bc].parquet')").await,
        "2"
    );
    assert_eq!(failure(&client, "SELECT * FROM read_csv('s3://lake/absent.csv')").await.0, "58P01");
    assert!(
        failure(&client, "SELECT * FROM read_csv('s3://absent/a.csv')")
            .await
            .1
            .contains("NoSuchBucket")
    );
}

#[tokio::test]
async fn a_file_that_changes_after_its_listing_is_never_mixed_with_its_old_self() {
    let bucket = Bucket::start();
    write_numbers(&bucket.path("t/a.parquet"), 0..300_000);
    let server = start(&bucket, &[]);
    let client = server.connect().await;
    value(
        &client,
        "SET firesteel.listing_max_age = '1h'; CREATE TABLE t USING parquet LOCATION 's3://lake/t'",
    )
    .await;
    write_numbers(&bucket.path("t/a.parquet"), 0..310_000);
    let (state, message) = failure(&client, "SELECT sum(n) FROM t").await;
    assert!(state == "40001" && message.contains("a.parquet"), "{state} {message}");
    assert_eq!(value(&client, "SELECT sum(n) FROM t").await, "48049845000");
}

#[tokio::test]
async fn folders_that_a_filter_rules_out_are_not_listed() {
    let bucket = Bucket::start();
    for (year, day, part) in (2030..2032)
        .flat_map(|year| (1..=100).flat_map(move |day| (0..6).map(move |part| (year, day, part))))
    {
        write(&bucket.path(&format!("t/year={year}/day={day}/{part}.csv")), format!("n\n{day}\n"));
    }
    let server = start(&bucket, &[]);
    let client = server.connect().await;
    value(
        &client,
        "SET firesteel.listing_max_age = 0; CREATE TABLE t USING csv LOCATION 's3://lake/t'",
    )
    .await;
    value(&client, "CREATE VIEW v AS SELECT * FROM t").await;
    bucket.forget_requests();
    assert_eq!(
        value(&client, "SELECT count(*), sum(n) FROM v WHERE year = 2031 AND day % 50 = 7").await,
        "12|384"
    );
    let listed = bucket.requests("LIST");
    assert!(listed.len() == 4 && listed.iter().all(|own| !own.contains("2030")), "{listed:#?}");
    // Ranges of keys serve for many folders, and pages for many files.
    bucket.forget_requests();
    assert_eq!(
        value(&client, "SELECT count(*), sum(n) FROM t WHERE day <> 20").await,
        "1188|60360"
    );
    assert!(bucket.requests("LIST").len() < 40);
    (0..1100).for_each(|n| write(&bucket.path(&format!("flat/{n}.csv")), "n\n1\n"));
    assert_eq!(value(&client, "SELECT sum(n) FROM read_csv('s3://lake/flat')").await, "1100");
}

#[tokio::test]
async fn a_database_keeps_its_files_on_s3_and_reads_them_without_listing() {
    let bucket = Bucket::start();
    let mut server =
        bucket.server(tempfile::tempdir().unwrap(), &["--storage", "s3://lake/home"], &[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (n int PRIMARY KEY, k text) PARTITIONED BY (k)").await;
    value(&client, "INSERT INTO t SELECT n, 'a/' || n % 2 FROM generate_series(1, 20000) n").await;
    value(&client, "DELETE FROM t WHERE n <= 5000").await;
    assert_eq!(bucket.keys("home/firesteel").len(), 4);
    value(&client, "BEGIN; INSERT INTO t SELECT n, 'b' FROM generate_series(-999, 0) n; ROLLBACK")
        .await;
    eventually("the unused file goes", async || bucket.keys("home").len() == 4).await;

    server.kill();
    let server = bucket.server(
        std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap()),
        &[],
        &[],
    );
    let client = server.connect().await;
    bucket.forget_requests();
    assert_eq!(value(&client, "SELECT count(*), sum(n) FROM t").await, "15000|187507500");
    assert_eq!((bucket.requests("GET").len(), bucket.requests("").len()), (2, 2));
    assert_eq!(failure(&client, "INSERT INTO t VALUES (6000, 'c')").await.0, "23505");
    assert_eq!(bucket.requests("").len(), 2);

    write(&bucket.path("home/firesteel/theirs.parquet"), "not ours");
    value(&client, "OPTIMIZE t").await;
    value(&client, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(bucket.keys("home").len(), 3);
    assert_eq!(failure(&client, "COPY t TO 's3://lake/home/firesteel/x.csv'").await.0, "42501");

    bucket.misbehave(|_, url| url.contains("lost").then_some(Fault::Denied));
    assert_eq!(failure(&client, "CREATE DATABASE lost LOCATION 's3://lake/lost'").await.0, "42501");
    value(&client, "CREATE DATABASE other LOCATION 's3://lake/other'").await;
    let (other, connection) =
        server.config().dbname("other").connect(tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    value(&other, "CREATE TABLE u AS SELECT generate_series(1, 1000) n").await;
    assert_eq!(bucket.keys("other").len(), 1);
    value(&client, "DROP DATABASE other (FORCE)").await;
    assert_eq!(bucket.keys("other"), [""; 0]);
}

#[tokio::test]
async fn a_copy_of_a_database_deletes_no_file_until_it_takes_over() {
    let bucket = Bucket::start();
    let mut original =
        bucket.server(tempfile::tempdir().unwrap(), &["--storage", "s3://lake/home"], &[]);
    let client = original.connect().await;
    value(&client, "CREATE DATABASE other").await;
    let (other, connection) =
        original.config().dbname("other").connect(tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    for own in [&client, &other] {
        value(own, "CREATE TABLE t AS SELECT generate_series(1, 1000) n").await;
    }
    original.kill();
    let folder = tempfile::tempdir().unwrap();
    copy_folder(original.folder.path(), folder.path());
    let copy = bucket.server(folder, &[], &[]);
    let client = copy.connect().await;
    assert_eq!(value(&client, "SELECT sum(n) FROM t").await, "500500");
    value(&client, "DROP TABLE t").await;
    value(&client, "DROP DATABASE other").await;
    assert_eq!(failure(&client, "VACUUM RETAIN 0 HOURS").await.0, "55000");
    assert_eq!(bucket.keys("home").len(), 2);

    fs::write(copy.path("data dir/databases/firesteel/OWNER"), "").unwrap();
    value(&client, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(bucket.keys("home/firesteel"), [""; 0]);
}

#[tokio::test]
async fn amid_faults_a_query_is_right_or_fails_cleanly() {
    let bucket = Bucket::start();
    let server = start(&bucket, &[("AWS_TIMEOUT", "2s"), ("AWS_MAX_ATTEMPTS", "3")]);
    let client = server.connect().await;
    let lines: String = (0..100_000).map(|n| format!("{n},{n:012}\n")).collect();
    let (mut random, mut answered) = (StdRng::seed_from_u64(7432), 0);
    bucket.misbehave(move |_, _| match random.random_range(0..40) {
        0 => Some(Fault::Stall),
        1..7 => Some(Fault::SlowDown),
        7..13 => Some(Fault::Cut),
        _ => None,
    });
    for round in 0..16 {
        let format = ["parquet", "csv"][round % 2];
        let path = bucket.path(&format!("{round}/t.{format}"));
        if format == "csv" {
            write(&path, format!("n,s\n{lines}"))
        } else {
            write_numbers(&path, 0..100_000)
        }
        match try_rows(&client, &format!("SELECT sum(n) FROM read_{format}('s3://lake/{round}')"))
            .await
        {
            Ok(found) => {
                assert_eq!(found, ["4999950000"]);
                answered += 1;
            }
            Err((state, message)) => {
                assert!(state == "58030" && message.contains("s3://lake/"), "{state} {message}")
            }
        }
    }
    assert!(answered >= 4, "{answered}");
    for (number, fault) in [Fault::SlowDown, Fault::Cut, Fault::Stall].into_iter().enumerate() {
        write_numbers(&bucket.path(&format!("always{number}.parquet")), 0..10);
        let sql = format!("SELECT sum(n) FROM read_parquet('s3://lake/always{number}.parquet')");
        bucket.misbehave(move |kind, _| (kind == "GET").then_some(fault));
        assert_eq!(failure(&client, &sql).await.0, "58030", "{fault:?}");
        bucket.behave();
        assert_eq!(value(&client, &sql).await, "45");
    }
}

#[tokio::test]
async fn a_failed_upload_is_aborted_and_leaves_what_was_there() {
    let bucket = Bucket::start();
    let server = start(&bucket, &[("AWS_MAX_ATTEMPTS", "1")]);
    let client = server.connect().await;
    let large =
        "COPY (SELECT repeat('x', 999) s FROM generate_series(1, 9000)) TO 's3://lake/large.csv'";
    bucket.misbehave(|_, url| url.contains("partNumber=2").then_some(Fault::SlowDown));
    assert_eq!(failure(&client, large).await.0, "58030");
    eventually("the upload is aborted", async || bucket.requests("ABORT").len() == 1).await;
    assert_eq!(bucket.keys(""), [""; 0]);
    bucket.behave();
    value(&client, large).await;
    assert_eq!(fs::read(bucket.path("large.csv")).unwrap().len(), 9_000_002);
    assert_eq!(failure(&client, large).await.0, "58P02");

    let export = |last: u32| {
        format!(
            "COPY (SELECT n, n % 3 k FROM generate_series(1, {last}) n) TO 's3://lake/out' (PARTITION_BY (k), OVERWRITE)"
        )
    };
    let sum = "SELECT sum(n) FROM read_parquet('s3://lake/out')";
    value(&client, &export(10)).await;
    let before = bucket.keys("out");
    bucket.misbehave(|kind, url| {
        (kind == "COMPLETE" && url.contains("k%3D1")).then_some(Fault::SlowDown)
    });
    assert_eq!(failure(&client, &export(100)).await.0, "58030");
    assert_eq!((bucket.keys("out"), value(&client, sum).await), (before, "55".to_owned()));
    // If it cannot even clear up, the folder says so.
    bucket.misbehave(|kind, _| (kind == "DELETE").then_some(Fault::SlowDown));
    assert_eq!(failure(&client, &export(100)).await.0, "58030");
    bucket.behave();
    assert!(failure(&client, sum).await.1.contains("has not finished"));
    value(&client, &export(100)).await;
    assert_eq!((bucket.keys("out").len(), value(&client, sum).await), (4, "5050".to_owned()));
}

#[tokio::test]
async fn credentials_appear_nowhere() {
    let bucket = Bucket::start();
    write(&bucket.path("t/a.csv"), "n\n1\n");
    let server = start(&bucket, &[("FIRESTEEL_LOG", "trace")]);
    let client = server.connect().await;
    let mut shown =
        rows(&client, "CREATE TABLE t USING csv LOCATION 's3://lake/t'; EXPLAIN ANALYZE TABLE t")
            .await;
    shown.push(
        failure(&client, &format!("SELECT * FROM read_csv('s3://{KEY}:{SECRET}@lake/t')")).await.1,
    );
    bucket.misbehave(|_, _| Some(Fault::Denied));
    let (state, message) = failure(&client, "SELECT * FROM read_csv('s3://lake/u')").await;
    assert!(message.contains("403 AccessDenied"), "{state} {message}");
    shown.push(message);
    for file in crate::disk::files_under(server.folder.path()) {
        shown.push(
            String::from_utf8_lossy(&fs::read(server.folder.path().join(file)).unwrap())
                .into_owned(),
        );
    }
    let mut lines = shown.iter().flat_map(|text| text.lines());
    assert_eq!(lines.find(|line| line.contains(KEY) || line.contains(SECRET)), None);
}
