//! DuckDB attaches the catalog, and reads the same rows.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use tokio_postgres::Client;

use crate::disk::{CATALOG, newest_version};
use crate::extremes::{Sample, literal};
use crate::server::{Server, rows, value};

pub struct DuckDb {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl DuckDb {
    pub fn attach(server: &Server) -> Self {
        let python = std::env::var("FIRESTEEL_TEST_PYTHON");
        let mut command = Command::new(python.expect("scripts/test installs DuckDB: run that"));
        command.args(["-c", include_str!("../read_lake.py")]).arg(server.path(CATALOG));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        writeln!(self.process.stdin.as_mut().unwrap(), "{}", sql.replace('\n', " ")).unwrap();
        let mut records =
            (&mut self.answers).split(0).map(|bytes| String::from_utf8(bytes.unwrap()).unwrap());
        let count = records.next().unwrap_or_else(|| panic!("DuckDB failed in {sql}"));
        records.take(count.parse().unwrap()).collect()
    }

    async fn agrees(&mut self, client: &Client, sql: &str, stage: &str) {
        let (theirs, ours) = (self.rows(sql), rows(client, sql).await);
        let difference = theirs.iter().zip(&ours).find(|(theirs, ours)| theirs != ours);
        assert_eq!((theirs.len(), difference), (ours.len(), None), "{sql}, after {stage}");
    }
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

const HISTORY: &[&str] = &[
    "CREATE TABLE t (id int, k int, s text)",
    "INSERT INTO t VALUES (1, 1, 'one'), (2, NULL, 'two'), (3, 3, NULL)",
    "UPDATE t SET s = 'second' WHERE id = 2; DELETE FROM t WHERE id = 1",
    "INSERT INTO t SELECT n, n % 7, 's' || n FROM generate_series(10, 5000) n",
    "DELETE FROM t WHERE id IN (10, 77, 5000)",
    "DELETE FROM t WHERE id BETWEEN 1000 AND 2100",
    "UPDATE t SET k = -1 WHERE id IN (3, 500)",
    "UPDATE t SET s = 'many' WHERE id BETWEEN 3000 AND 4100",
    "INSERT INTO t SELECT n, 3, 'brief' FROM generate_series(6000, 6400) n;
     DELETE FROM t WHERE id = 6001",
    "ALTER TABLE t ADD COLUMN extra int DEFAULT 42",
    "INSERT INTO t VALUES (4, 4, 'four', NULL), (5, 5, 'five', 5)",
    "ALTER TABLE t RENAME COLUMN s TO renamed",
    "ALTER TABLE t DROP COLUMN extra",
    "ALTER TABLE t ADD COLUMN extra text DEFAULT 'it''s', ADD COLUMN day date DEFAULT '2020-02-29'",
    "DELETE FROM t WHERE id IN (4, 11)",
    "OPTIMIZE t",
    "UPDATE t SET extra = 'late' WHERE id = 12",
    "TRUNCATE t; INSERT INTO t SELECT n, n FROM generate_series(1, 300) n",
    "DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (0, 3)",
];
const VACUUMS: [&str; 5] = [
    "VACUUM t RETAIN 0 HOURS",
    "OPTIMIZE t",
    "VACUUM RETAIN 0 HOURS",
    "UPDATE t SET k = 3 WHERE id = 20",
    "VACUUM RETAIN 0 HOURS",
];
const QUERIES: [&str; 4] = [
    "SELECT * FROM t ORDER BY id",
    "SELECT count(*) FROM t",
    "SELECT min(id), max(id), count(k) FROM t",
    "SELECT id FROM t WHERE k = 3 AND id < 3500 ORDER BY id",
];

#[tokio::test]
async fn duckdb_follows_a_table_through_its_history() {
    let mut server = Server::start(&[]);
    let (client, mut duckdb) = (server.connect().await, DuckDb::attach(&server));
    let mut versions = Vec::new();
    for step in HISTORY {
        value(&client, step).await;
        for sql in QUERIES {
            duckdb.agrees(&client, sql, step).await;
        }
        versions.push((step, newest_version(&client).await, rows(&client, QUERIES[0]).await));
    }
    for (step, version, expected) in &versions {
        let table = format!("t AT (VERSION => {version})");
        assert!(duckdb.rows(&format!("FROM {table} ORDER BY id")) == *expected, "{step}");
        let count = duckdb.rows(&format!("SELECT count(*) FROM {table}"));
        assert_eq!(count, [expected.len().to_string()], "{step}");
    }
    for step in VACUUMS {
        value(&client, step).await;
        for sql in QUERIES {
            duckdb.agrees(&client, sql, step).await;
        }
    }
    let last = rows(&client, QUERIES[0]).await;
    drop(duckdb);
    server.kill();
    assert_eq!(DuckDb::attach(&server).rows(QUERIES[0]), last);
}

#[tokio::test]
async fn duckdb_prunes_by_our_partitions_buckets_and_bounds() {
    let server = Server::start(&[]);
    let (client, mut duckdb) = (server.connect().await, DuckDb::attach(&server));
    let layouts = [
        "PARTITIONED BY (k, s)",
        "PARTITIONED BY (day, flag)",
        "CLUSTERED BY (id) SORTED BY (s DESC) INTO 4 BUCKETS",
        "PARTITIONED BY (flag) CLUSTERED BY (s) INTO 3 BUCKETS",
        "CLUSTERED BY (k) INTO 3 BUCKETS",
        "CLUSTERED BY (day, k) INTO 3 BUCKETS",
    ];
    let filters = [
        "true",
        "id = -7",
        "id IN (1, 2, 300, 1000)",
        "k = 2",
        "k IS NULL",
        "s = 'a/b=c'",
        "s = ''",
        "s = 'NULL'",
        "s IS NULL",
        "s > 'b'",
        "day = DATE '2020-01-02'",
        "flag",
    ];
    for (number, layout) in layouts.iter().enumerate() {
        let script = format!(
            "CREATE TABLE t{number} (id int, k bigint, s text, day date, flag bool) {layout};
             INSERT INTO t{number} SELECT n, nullif(abs(n) % 3, 0),
                 (ARRAY['a/b=c', '', 'ž %41', 'NULL'])[abs(n) % 5], DATE '2020-01-01' + n % 2,
                 n % 4 = 0
             FROM generate_series(-100, 500) n;
             INSERT INTO t{number} VALUES (1000, 2, '', NULL, NULL)"
        );
        value(&client, &script).await;
        for filter in filters {
            let columns = "id, k, s, day, flag::int";
            let sql = format!("SELECT {columns} FROM t{number} WHERE {filter} ORDER BY id");
            duckdb.agrees(&client, &sql, layout).await;
        }
    }
}

/// DuckDB's expression for `v` as text that PostgreSQL reads as a `ty`.
fn as_input(ty: &str) -> &'static str {
    match ty {
        "bytea" => "'\\x' || hex(v)",
        "interval" => {
            "v.months || ' mons ' || v.days || ' days ' || v.micros // 1000000 || ' seconds '
             || v.micros % 1000000 || ' microseconds'"
        }
        "date" | "timestamp" => "regexp_replace(v::VARCHAR, ' \\(BC\\)(.*)', '\\1 BC')",
        // Its own text for these goes through a float.
        "timestamptz" => {
            "regexp_replace(if(isfinite(v), make_timestamp(epoch_us(v))::VARCHAR, v::VARCHAR),
                            ' \\(BC\\)(.*)', '\\1 BC')"
        }
        _ => "v",
    }
}

async fn check_values(duckdb: &mut DuckDb, client: &Client, sample: &Sample, stage: &str) {
    let Sample { table, ty, literals } = sample;
    let (input, count) = (as_input(ty), literals.len());
    let expected = value(client, &format!("SELECT {}", literals.join(", "))).await;
    for source in ["v", "a[3]"] {
        let values = format!("SELECT id, {source} AS v FROM {table} WHERE id < {count}");
        let texts = duckdb.rows(&format!("SELECT {input} FROM ({values}) ORDER BY id"));
        let read: Vec<String> = texts.iter().map(|text| literal(text, ty)).collect();
        let read = value(client, &format!("SELECT {}", read.join(", "))).await;
        assert_eq!(read, expected, "{source} of {ty}, {stage}");
    }
    let nulls = format!(
        "SELECT id, (v IS NULL)::int, (a IS NULL)::int, (a[1] IS NULL)::int, (a[2] IS NULL)::int
         FROM {table} ORDER BY id"
    );
    duckdb.agrees(client, &nulls, stage).await;
    // The join's bounds become a filter on the scan, which ours must pass.
    for id in [0, count - 1] {
        let sql =
            format!("SELECT id FROM {table} WHERE v = (SELECT v FROM {table} WHERE id = {id})");
        assert_eq!(duckdb.rows(&sql), [id.to_string()], "{ty}, {stage}");
    }
}

#[tokio::test]
async fn duckdb_reads_every_type() {
    let (server, samples) = (Server::start(&[]), Sample::all());
    let (client, mut duckdb) = (server.connect().await, DuckDb::attach(&server));
    for sample in &samples {
        sample.create(&client).await;
    }
    for sample in &samples {
        check_values(&mut duckdb, &client, sample, "inlined").await;
        value(&client, &format!("OPTIMIZE {}", sample.table)).await;
        check_values(&mut duckdb, &client, sample, "in a file").await;
    }
}

#[tokio::test]
async fn duckdb_reads_the_default_of_an_added_column_of_any_type() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let samples = Sample::all();
    for Sample { table, ty, literals } in &samples {
        let last = literals.last().unwrap();
        let script = format!(
            "CREATE TABLE {table} AS SELECT 1 AS id; OPTIMIZE {table};
             ALTER TABLE {table} ADD v {ty} DEFAULT {last}, ADD a {ty}[] DEFAULT ARRAY[{last}];
             INSERT INTO {table} VALUES (2)"
        );
        value(&client, &script).await;
    }
    let mut duckdb = DuckDb::attach(&server);
    for Sample { table, ty, .. } in &samples {
        let sql = format!("SELECT count(v), count(a), count(DISTINCT (v, a)) FROM {table}");
        assert_eq!(duckdb.rows(&sql), ["2|2|1"], "{ty}");
    }
}

#[tokio::test]
async fn duckdb_tells_apart_names_that_differ_only_by_case() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let script = r#"
        CREATE SCHEMA s; CREATE SCHEMA "S"; CREATE VIEW v AS SELECT 'a' ~ 'b' AS matches;
        CREATE TABLE s.t AS SELECT 1 AS a, 2 AS "A", 3 AS row_id, 4 AS "it's ""odd""";
        CREATE TABLE s."T" AS SELECT 5 AS a; CREATE TABLE "S".t AS SELECT 6 AS a;
        CREATE TABLE gone (a int); CREATE TABLE old AS SELECT 7 AS a"#;
    value(&client, script).await;
    for step in ["DROP TABLE gone; ALTER TABLE old RENAME TO new", "OPTIMIZE s.t"] {
        value(&client, step).await;
        let mut duckdb = DuckDb::attach(&server);
        let names = duckdb.rows(
            "SELECT table_schema || '.' || table_name FROM information_schema.tables
             WHERE table_catalog = 'lake'",
        );
        let read = |name: &String| duckdb.rows(&format!("FROM {name}"));
        let mut found: Vec<String> = names.iter().flat_map(read).collect();
        found.sort();
        assert_eq!(found, ["1|2|3|4", "5", "6", "7"], "{names:?}");
    }
}
