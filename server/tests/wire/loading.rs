//! COPY INTO.

use std::time::Duration;

use crate::files::{write, write_numbers};
use crate::server::{Server, eventually, failure, rows, value};
use crate::texts::gzip;

#[tokio::test]
async fn each_file_is_loaded_once() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id serial, zip text, sum numeric(8,2), day date, note text DEFAULT 'none')").await;
    write(&server.path("in/day=2030-01-01/a.csv"), "Sum;Zip\n1,5;00501\n");
    write(&server.path("in/day=2030-01-02/b.csv.gz"), gzip(b"zip,sum,note\n7,2,given\n"));
    write(&server.path("in/day=2030-01-02/.c.csv.inprogress"), "zip\n1\n");
    let load = "COPY INTO t FROM 'in'";
    assert_eq!(value(&client, &format!("BEGIN; {load}; ROLLBACK")).await, "2|0|2|0");
    assert_eq!(value(&client, load).await, "2|0|2|0");
    let all = "SELECT zip, sum, day, note FROM t WHERE id IS NOT NULL ORDER BY zip";
    assert_eq!(rows(&client, all).await, ["00501|1.50|2030-01-01|none", "7|2.00|2030-01-02|given"]);

    server.restart();
    let client = server.connect().await;
    assert_eq!(value(&client, "COPY INTO t FROM './in/../in/' FILEFORMAT = CSV").await, "0|2|0|0");
    write(&server.path("in/day=2030-01-01/a.csv"), "Sum;Zip\n1,5;00501\n3;x\n");
    value(&client, "ALTER TABLE t ALTER sum TYPE numeric(9,2); TRUNCATE t").await;
    assert_eq!(value(&client, load).await, "0|2|0|0");
    assert_eq!(
        value(&client, "COPY INTO t FROM 'in' PATTERN = '*/a.csv' COPY_OPTIONS ('force' = 'true')")
            .await,
        "1|0|2|0"
    );
    assert_eq!(
        value(&client, "SELECT count(*) FROM system.loaded_files WHERE table_name = 't'").await,
        "2"
    );
    value(&client, "CREATE OR REPLACE TABLE t (zip text)").await;
    assert!(failure(&client, load).await.1.contains("no column \"sum\""));
    assert_eq!(value(&client, "COPY INTO t (zip) FROM 'in'").await, "2|0|3|0");

    write(&server.path("bare/1.csv"), "x\ny\n");
    assert!(failure(&client, "COPY INTO t FROM 'bare'").await.1.contains("none of its columns"));
    assert_eq!(
        value(&client, "COPY INTO t FROM 'bare' (FORMAT csv, HEADER false)").await,
        "1|0|2|0"
    );
}

#[tokio::test]
async fn a_file_that_is_being_copied_in_place_waits_until_it_is_whole() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (n int)").await;
    write(&server.path("in/a.csv"), "n\n1\n");
    let mut file = std::fs::File::options().append(true).open(server.path("in/a.csv")).unwrap();
    let copying = std::thread::spawn(move || {
        for _ in 1..1000 {
            std::io::Write::write_all(&mut file, b"1\n").unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    eventually("it is loaded", async || value(&client, "COPY INTO t FROM 'in'").await != "0|0|0|0")
        .await;
    copying.join().unwrap();
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, "1000");
}

#[tokio::test]
async fn a_file_waits_for_as_long_as_its_writer_has_it_open() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (n int)").await;
    write(&server.path("in/a.csv"), "n\n1\n2");
    let mut file = std::fs::File::options().append(true).open(server.path("in/a.csv")).unwrap();
    file.set_modified(std::time::SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(value(&client, "COPY INTO t FROM 'in'").await, "0|0|0|0");
    std::io::Write::write_all(&mut file, b"0\n").unwrap();
    drop(file);
    eventually("it is loaded", async || value(&client, "COPY INTO t FROM 'in'").await != "0|0|0|0")
        .await;
    assert_eq!(value(&client, "SELECT sum(n) FROM t").await, "21");
}

#[tokio::test]
async fn loads_of_one_table_take_turns() {
    let server = Server::start(&[]);
    let [one, other, frozen] =
        [server.connect().await, server.connect().await, server.connect().await];
    write_numbers(&server.path("in/a.parquet"), 0..1000);
    value(&one, "CREATE TABLE t (n int)").await;
    value(&frozen, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t").await;
    value(&one, "BEGIN; COPY INTO t FROM 'in'").await;
    let commit = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        value(&one, "COMMIT").await
    };
    assert_eq!(tokio::join!(value(&other, "COPY INTO t FROM 'in'"), commit).0, "0|1|0|0");
    assert_eq!(failure(&frozen, "COPY INTO t FROM 'in'").await.0, "40001");
    assert_eq!(value(&one, "SELECT count(*) FROM t").await, "1000");
}

#[tokio::test]
async fn a_query_reads_only_the_new_files() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id int, town text, n serial); CREATE TABLE towns AS SELECT 1 k, 'Bern' AS name").await;
    let load = "COPY INTO t FROM (SELECT name AS town, id * 10 AS id FROM 'in' f JOIN towns ON k = (f.at ->> 'k')::int)";
    write(&server.path("in/1.json"), "{\"id\": 1, \"at\": {\"k\": 1}}\n");
    value(&client, "CACHE TABLE seen AS SELECT * FROM read_json('in')").await;
    assert_eq!(value(&client, load).await, "1|0|1|0");
    assert_eq!(value(&client, load).await, "0|1|0|0");
    write(&server.path("in/2.json"), "{\"id\": 2, \"at\": {\"k\": 1}}\n");
    assert_eq!(
        value(&client, "COPY INTO t (id, town) FROM (SELECT id, 'Graz' FROM read_json('in'))")
            .await,
        "1|1|1|0"
    );
    assert_eq!(rows(&client, "SELECT * FROM t ORDER BY n").await, ["10|Bern|1", "2|Graz|2"]);
    assert_eq!(failure(&client, "COPY INTO t FROM (SELECT 1 AS id)").await.0, "42601");
    assert_eq!(
        failure(
            &client,
            "COPY INTO t FROM (SELECT a.id FROM 'in' a, read_json('in/1.json') b) FORCE"
        )
        .await
        .0,
        "0A000"
    );
}

#[tokio::test]
async fn bad_rows_fail_a_load_or_go_to_a_table() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id int NOT NULL, sum numeric(8,2) CHECK (sum > 0))").await;
    write(
        &server.path("in/a.csv"),
        b"id;sum\n1;1.234\n2;oops\n3\n;5\n4;-1\n5;S\xe8te\n6;2,5\n7;3\n",
    );
    write(&server.path("in/b.csv.gz"), &gzip(b"id,sum\n8,8\n")[..20]);
    let (state, message) = failure(&client, "COPY INTO t FROM 'in'").await;
    assert!(state == "22P04" && message.contains("a.csv\": line 4"), "{message}");
    let load = "COPY INTO t FROM 'in' REJECTS INTO bad";
    assert_eq!(value(&client, load).await, "1|0|3|6");
    assert_eq!(
        rows(&client, "SELECT * FROM t ORDER BY id").await,
        ["1|1234.00", "6|2.50", "7|3.00"]
    );
    assert_eq!(
        rows(&client, "SELECT split_part(file, '/', -1), line, content, left(error, 14) FROM bad ORDER BY 1, 2").await,
        [
            "a.csv|3|2;oops|column \"sum\": ",
            "a.csv|4|3|expected 2 fie",
            "a.csv|5|null, 5.00|null value in ",
            "a.csv|6|4, -1.00|new row for re",
            "a.csv|7|5;S?te|the text is no",
            "b.csv.gz|NULL|NULL|its compressed",
        ]
    );
    assert_eq!(value(&client, load).await, "0|2|0|0");
    // A file that could not be read at all gets another chance once it is mended.
    write(&server.path("in/b.csv.gz"), gzip(b"id,sum\n8,8\n"));
    assert_eq!(value(&client, load).await, "1|1|1|0");

    write(
        &server.path("json/a.json"),
        "{\"id\": 9, \"su\n{\"id\": 10, \"sum\": 1}\n{\"id\": \"x\"}\n[]\n",
    );
    assert_eq!(value(&client, "COPY INTO t FROM 'json' REJECTS INTO bad").await, "1|0|1|3");
    write_numbers(&server.path("wide/a.parquet"), 32_766..32_770);
    value(&client, "CREATE TABLE small (n smallint)").await;
    assert!(failure(&client, "COPY INTO small FROM 'wide'").await.1.contains("row 3"));
    assert_eq!(value(&client, "COPY INTO small FROM 'wide' REJECTS INTO bad").await, "1|0|2|2");
    assert_eq!(failure(&client, "COPY INTO small FROM 'wide' REJECTS INTO t").await.0, "42804");
}

#[tokio::test]
async fn five_thousand_files_arrive_while_the_server_is_killed() {
    const FILES: u64 = 5000;
    const ROWS: u64 = 10;
    let mut server = Server::start(&[]);
    let (landing, client) = (server.path("landing"), server.connect().await);
    std::fs::create_dir(&landing).unwrap();
    value(&client, "CREATE TABLE t (n bigint); CREATE JOB land SCHEDULE '1 second' AS COPY INTO t FROM 'landing'").await;
    let producer = std::thread::spawn(move || {
        for file in 0..FILES {
            let rows: String =
                (0..ROWS).map(|row| format!("{{\"n\": {}}}\n", file * ROWS + row)).collect();
            write(&landing.join(".next"), rows);
            std::fs::rename(landing.join(".next"), landing.join(format!("t+0+{file:010}.json")))
                .unwrap();
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    // Kills come at all stages of loads, the job's and a client's.
    for round in (0..).take_while(|&round| round < 12 || !producer.is_finished()) {
        let client = server.connect().await;
        let load =
            async { while client.simple_query("COPY INTO t FROM 'landing'").await.is_ok() {} };
        assert!(
            tokio::time::timeout(Duration::from_millis(40 + round * 173 % 1100), load)
                .await
                .is_err()
        );
        server.restart();
    }
    let client = server.connect().await;
    eventually("all are loaded", async || {
        value(&client, "SELECT count(*) FROM system.loaded_files").await == FILES.to_string()
    })
    .await;
    let total = FILES * ROWS;
    assert_eq!(
        value(&client, "SELECT count(*), count(DISTINCT n), max(n) + 1 FROM t").await,
        format!("{total}|{total}|{total}")
    );
    let is_compact = async || {
        value(&client, "SELECT count(*) < 20 AND max(row_count) > 2000 FROM system.files").await
            == "t"
    };
    eventually("the rows are in a few files", is_compact).await;
}
