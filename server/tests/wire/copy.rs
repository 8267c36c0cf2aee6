//! COPY, beside a real PostgreSQL and through the protocol's corners.

use std::pin::pin;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

use crate::oracle::Oracle;
use crate::psql::psql;
use crate::raw::Raw;
use crate::server::{PASSWORD, Server, rows, value};

/// An error's SQLSTATE and context.
type Refusal = (String, String);

fn refusal(error: tokio_postgres::Error) -> Refusal {
    let reported = error.as_db_error().unwrap_or_else(|| panic!("{error}"));
    let context = reported.where_().unwrap_or_default().lines().last().unwrap_or_default();
    (reported.code().code().to_owned(), context.to_owned())
}

async fn load_pieces(client: &Client, sql: &str, pieces: Vec<&[u8]>) -> Result<u64, Refusal> {
    let mut sink = pin!(client.copy_in(sql).await.map_err(refusal)?);
    for piece in pieces {
        sink.send(Bytes::copy_from_slice(piece)).await.map_err(refusal)?;
    }
    sink.finish().await.map_err(refusal)
}

async fn load(client: &Client, sql: &str, data: &[u8]) -> Result<u64, Refusal> {
    load_pieces(client, sql, vec![data]).await
}

/// Each message apart.
async fn unload(client: &Client, sql: &str) -> Result<Vec<Bytes>, Refusal> {
    client.copy_out(sql).await.map_err(refusal)?.try_collect().await.map_err(refusal)
}

/// A type, and values of it.
const VALUES: [(&str, &str); 27] = [
    ("bool", "true, false"),
    ("int2", "-32768, 32767"),
    ("int4", "-2147483648, 0"),
    ("int8", "'-9223372036854775808', 9223372036854775807"),
    ("oid", "0, 4294967295"),
    ("float4", "'NaN', '-Infinity', 1.5e-30"),
    ("float8", "'-0', 1e300, 0.1"),
    ("numeric", "0, -0.00012, 1e30, 12345678901234567890.123456789012345678"),
    ("numeric(15,2)", "0, -0.5, 9999999999999.99, 10000"),
    ("numeric(38,10)", "9999999999999999999999999999.9999999999"),
    (
        "text",
        r#"'', '\N', '\.', 'NULL', 'a,b|c', 'say "hi" ''x''', E'a\tb\nc\rd\b\f', chr(11), 'é and more than 12 bytes'"#,
    ),
    ("varchar(3)", "'ééé', 'a '"),
    ("char(4)", "'', 'é', 'abcd'"),
    ("name", "'a name'"),
    ("\"char\"", "'x', ''"),
    ("bytea", r"'', '\x00ff5c0a', '\x000102030405060708090a0b0c0d0e'"),
    ("date", "'2024-02-29', '0044-03-15 BC', 'infinity'"),
    ("time", "'24:00', '01:02:03.000004'"),
    ("timestamp", "'1969-12-31 23:59:59.5', '-infinity'"),
    ("timestamptz", "'2024-06-01 12:00:00.25-07', '2024-06-01 12:00:00+05:30', 'infinity'"),
    ("interval", "'1 year -2 days 03:04:05.6', '0'"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
    ("json", r#"'{"a" : "b\n"}'"#),
    ("jsonb", r#"'{"b":[1,null],"a":"\""}'"#),
    ("int4[]", "'{}', '{1,NULL,3}'"),
    ("text[]", r#"'{"a b","\"","\\",NULL,""}'"#),
    ("numeric(5,1)[]", "'{1.5,-20}'"),
];

#[tokio::test]
async fn every_type_and_format_has_postgresqls_bytes_both_ways() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    let formats = [
        "",
        "(FORMAT csv, HEADER)",
        "(FORMAT binary)",
        "(DELIMITER '|', NULL 'none', HEADER true, ENCODING 'LATIN1')",
        r"WITH DELIMITER AS ';' NULL AS 'NULL' CSV QUOTE AS '''' ESCAPE '\' ENCODING 'win1252'",
    ];
    let columns = VALUES.iter().enumerate().map(|(at, (ty, _))| format!("c{at} {ty}"));
    let mut sql = format!("CREATE TABLE t (id serial, {});", columns.collect::<Vec<_>>().join(","));
    for (at, (_, values)) in VALUES.iter().enumerate() {
        let values = values.replace(", ", "), (");
        sql += &format!("INSERT INTO t (c{at}) VALUES ({values});");
    }
    for client in [&ours, &theirs] {
        client.batch_execute(&sql).await.unwrap();
    }
    let out = |format| format!("COPY (SELECT * FROM t ORDER BY id) TO STDOUT {format}");
    for format in formats {
        let expected = unload(&theirs, &out(format)).await.unwrap();
        for round in ["inserted", "loaded"] {
            let found = unload(&ours, &out(format)).await.unwrap();
            found.iter().zip(&expected).for_each(|(a, b)| assert_eq!(a, b, "{round} {format}"));
            assert_eq!(found.len(), expected.len());
            rows(&ours, "DELETE FROM t").await;
            load(&ours, &format!("COPY t FROM STDIN {format}"), &expected.concat()).await.unwrap();
        }
    }
    for sql in [
        r"COPY (SELECT '\.' AS a) TO STDOUT CSV",
        r#"COPY (SELECT 1 AS "a,b", NULL AS c, 'x' AS d) TO STDOUT CSV HEADER FORCE QUOTE *"#,
        "COPY (SELECT 1 AS a, 2 AS b) TO STDOUT (FORMAT csv, FORCE_QUOTE (b))",
        "COPY (SELECT 1 WHERE false) TO STDOUT BINARY",
        "COPY (SELECT 1 AS a WHERE false) TO STDOUT (HEADER)",
        "COPY (SELECT '€') TO STDOUT (ENCODING 'latin1')",
        "COPY (DELETE FROM t WHERE id > 1 AND c0 IS NOT NULL RETURNING id, c0) TO STDOUT",
        "COPY (DELETE FROM t) TO STDOUT",
        "COPY (SELECT 1 / (id - 1) FROM t) TO STDOUT",
    ] {
        assert_eq!(unload(&ours, sql).await, unload(&theirs, sql).await, "{sql}");
    }
}

const TABLE: &str = "CREATE TABLE t (a int, b text, c varchar(3) DEFAULT 'd')";
const CONTENTS: &str = "COPY (SELECT * FROM t ORDER BY a, b, c) TO STDOUT";

#[tokio::test]
async fn options_are_checked_as_in_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    for client in [&ours, &theirs] {
        rows(client, &format!("{TABLE}; CREATE VIEW v AS SELECT 1 AS a")).await;
    }
    let options = r#"(FORMAT xml)|(FORMAT)|(FORMAT csv, FORMAT csv)|(OIDS)|(HEADER maybe)|()
        |(HEADER match)|(FORMAT binary, HEADER)|BINARY NULL 'x'|(FORMAT binary, DELIMITER ',')
        |(DELIMITER 'ab')|(DELIMITER 'é')|(DELIMITER E'\n')|(DELIMITER 'a')|(NULL E'\r')|(QUOTE '"')
        |(ESCAPE '"')|CSV QUOTE ''|CSV QUOTE ','|CSV NULL 'a,b'|CSV NULL '"'|(FORCE_QUOTE *)
        |CSV FORCE QUOTE a|CSV FORCE QUOTE c|CSV FORCE NOT NULL a, b|CSV FORCE NULL z|(FREEZE 2)
        |(FORMAT csv, FORCE_NULL *)|(FORMAT csv, FORCE_NULL (a, a))|(ENCODING 'none')|CSV CSV
        |(HEADER off, ENCODING 'utf-8', FREEZE false)|USING DELIMITERS ','"#;
    let mut raw = Raw::connect(&server);
    let subjects = ["v", "missing", "t (z)", "t (a, a)"].map(|subject| (subject, ""));
    for (subject, options) in options.split('|').map(|own| ("t (a, b)", own)).chain(subjects) {
        let sql = format!("COPY {subject} TO STDOUT {options}");
        assert_eq!(unload(&ours, &sql).await, unload(&theirs, &sql).await, "{sql}");
        let sql = format!("COPY {subject} FROM STDIN {options}");
        // tokio-postgres loses its place when a COPY FROM fails before it starts.
        let expected = load(&oracle.connect().await, &sql, b"").await;
        raw.send(b'Q', &[sql.as_bytes(), b"\0"]).send(b'c', &[]);
        let replies = raw.until_ready();
        let end = expected.map_or_else(|(state, _)| format!("error({state}"), |_| "G done".into());
        assert!(replies.contains(&end), "{sql}: {replies}, not {end}");
    }
}

/// The outcome of a load, with only the line of an error's context, and the rows afterwards.
async fn outcome(client: &Client, sql: &str, data: &[u8]) -> (Result<u64, Refusal>, Vec<Bytes>) {
    let line = |context: &str| context.split([',', ':']).nth(1).unwrap_or_default().to_owned();
    let loaded = load(client, sql, data).await.map_err(|(state, context)| (state, line(&context)));
    let contents = unload(client, CONTENTS).await.unwrap();
    rows(client, "DELETE FROM t").await;
    (loaded, contents)
}

fn binary(rest: &[u8]) -> Vec<u8> {
    [b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\x02xy", rest].concat()
}

#[tokio::test]
async fn odd_and_bad_input_ends_as_in_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    let table =
        "CREATE TABLE t (a int UNIQUE CHECK (a > 0), b text NOT NULL, c varchar(3) DEFAULT 'd')";
    for client in [&ours, &theirs] {
        rows(client, table).await;
    }
    for (sql, data) in [
        ("t FROM STDIN", &b"1\tx\ty\n2\tx\ty\nx\tx\ty\n"[..]),
        ("t FROM STDIN", b"1\tx\ty\n2\tx\tlong\nx\tx\ty\n"),
        ("t FROM STDIN", b"1\tx\ty\n2\tx\n"),
        ("t FROM STDIN", b"x\tx\n"),
        ("t FROM STDIN", b"x\tx\ty\tz\n"),
        ("t FROM STDIN", b"1\tx\ty\n2\t\xff\ty\n"),
        ("t FROM STDIN", b"1\tx\ty\n2\tx\ty\r\n"),
        ("t FROM STDIN CSV", b"1,x,y\n2,\"x\ny\",z\n99999999999,x,y\n"),
        ("t FROM STDIN CSV", b"1,x,y\n2,\"x,y"),
        ("t FROM STDIN (FORMAT csv, HEADER match)", b"a,c,b\n"),
        ("t FROM STDIN (FORMAT csv, HEADER match)", b"a,b\n"),
        ("t FROM STDIN (HEADER)", b"\xff\n1\tx\ty\n"),
        ("t (a, b) FROM STDIN BINARY", &binary(b"\0\x02\0\0\0\x05\0\0\0\0\0\0\0\0\0")),
        ("t (a, b) FROM STDIN BINARY", &binary(b"\0\x02\0\0\0\x01\0\0\0\0\0")),
        ("t (a, b) FROM STDIN BINARY", &binary(b"\0\x03")),
    ] {
        let sql = format!("COPY {sql}");
        let expected = load(&theirs, &sql, data).await.unwrap_err();
        assert_eq!(load(&ours, &sql, data).await, Err(expected), "{}", data.escape_ascii());
    }
    let one = b"\0\x02\0\0\0\x04\0\0\0\x01\0\0\0\x01x";
    for (options, data) in [
        ("", &b"1\t\\x41\\101\\xg\\q\\\n\\\t\\303\\251\n2\ta\\.\nignored"[..]),
        ("", b"1\tx\r\n2\ty\r\n\\.\r\n"),
        ("", b"1\tx\r2\ty\\"),
        ("", b"1\t\\0\n"),
        ("", b"1\tx\n\\.x\n"),
        ("", b"1\tx\n0\tx\n3\t\\N\nx\n"),
        ("", b"1\tx\n2\t\\N\n0\tx\n"),
        ("CSV", b"1,x\n1,y\n"),
        ("CSV FORCE NOT NULL b FORCE NULL a", b"\"\",\n,\"\"\n"),
        ("(FORMAT csv, HEADER match)", b"\"a\",b\r\n1,a\"b,\"\"\"c\r\n\\.\r\n2,x"),
        ("(FORMAT csv, HEADER match)", b""),
        ("BINARY", &binary(one)),
        ("BINARY", &binary(&[&one[..], b"\xff\xffx"].concat())),
        ("BINARY", &binary(&one[..12])),
        ("BINARY", &binary(b"\0\x02\xff\xff\xff\xfe")),
    ] {
        let sql = format!("COPY t (a, b) FROM STDIN {options}");
        let expected = outcome(&theirs, &sql, data).await;
        assert_eq!(outcome(&ours, &sql, data).await, expected, "{}", data.escape_ascii());
    }
    let sql = "COPY t (a, b) FROM STDIN BINARY";
    assert_eq!(load(&ours, sql, b"1\tx\n").await.unwrap_err().0, "22P04");
    assert_eq!(load(&ours, sql, &binary(b"\0\x02\x7f\xff\xff\xff")).await.unwrap_err().0, "54000");
}

/// Sends `data` in messages of up to `most` bytes, which tokio-postgres would join.
fn load_split(
    raw: &mut Raw,
    sql: &str,
    mut data: &[u8],
    most: usize,
    random: &mut StdRng,
) -> String {
    assert_eq!(raw.send(b'Q', &[sql.as_bytes(), b"\0"]).next(), "G");
    while !data.is_empty() {
        let length = random.random_range(0..=most).min(data.len());
        raw.send(b'd', &[data.split_off(..length).unwrap()]);
    }
    raw.send(b'c', &[]).until_ready()
}

#[tokio::test]
async fn random_input_split_anywhere_ends_as_in_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    let (mut raw, mut random) = (Raw::connect(&server), StdRng::seed_from_u64(4));
    for client in [&ours, &theirs] {
        rows(client, "CREATE TABLE t (a text, b text, c text)").await;
    }
    let parts = [
        "a",
        "é",
        "1",
        "\\",
        "\\N",
        "\\\\",
        "\\x4",
        "\"",
        "\"\"",
        "\"a,\n\"",
        "long enough to be apart",
    ];
    let (rare, mut loaded) = (["\\.", "\n", "\r", ","], 0);
    for _ in 0..600 {
        let options =
            ["DELIMITER ','", "CSV", "CSV ESCAPE '\\'", "CSV HEADER"][random.random_range(0..4)];
        let (ending, mut data) = (["\n", "\r\n", "\r"][random.random_range(0..3)], String::new());
        for field in 0..random.random_range(0..7) {
            for _ in 0..random.random_range(0..3) {
                let from = if random.random_ratio(1, 10) { &rare[..] } else { &parts };
                data += from[random.random_range(0..from.len())];
            }
            data += if field % 2 == 0 { "," } else { ending };
        }
        let sql = format!("COPY t (a, b) FROM STDIN {options}");
        let expected = outcome(&theirs, &sql, data.as_bytes()).await;
        assert_eq!(outcome(&ours, &sql, data.as_bytes()).await, expected, "{options} {data:?}");
        let reply = match &expected.0 {
            Ok(count) => format!("done(COPY {count}) ready(I)"),
            Err((state, _)) => format!("error({state}) ready(I)"),
        };
        assert_eq!(load_split(&mut raw, &sql, data.as_bytes(), 2, &mut random), reply, "{data:?}");
        assert_eq!(unload(&ours, CONTENTS).await.unwrap(), expected.1, "{options} {data:?}");
        rows(&ours, "DELETE FROM t").await;
        loaded += expected.1.len();
    }
    assert!(loaded > 200, "only {loaded} rows were valid");
}

#[tokio::test]
async fn many_blocks_keep_their_order_and_their_line_numbers() {
    let server = Server::start(&[]);
    let (client, mut raw) = (server.connect().await, Raw::connect(&server));
    let mut random = StdRng::seed_from_u64(5);
    let source =
        r#"SELECT n, repeat(E'é",\n\\', n % 9) FROM generate_series(1, 50000) n ORDER BY n"#;
    for format in ["text", "csv", "binary"] {
        rows(&client, "CREATE TABLE t (id serial, n int, s text)").await;
        let out = |query| format!("COPY ({query}) TO STDOUT (FORMAT {format})");
        let data = unload(&client, &out(source)).await.unwrap().concat();
        let sql = format!("COPY t (n, s) FROM STDIN (FORMAT {format})");
        assert_eq!(
            load_split(&mut raw, &sql, &data, 3000, &mut random),
            "done(COPY 50000) ready(I)"
        );
        let again = unload(&client, &out("SELECT n, s FROM t WHERE id = n ORDER BY n")).await;
        assert!(again.unwrap().concat() == data, "{format}");
        rows(&client, "DROP TABLE t").await;
    }
    rows(&client, TABLE).await;
    let line = |n| if n == 70_001 || n > 99_000 { "x\ty\tz\n" } else { "1\ty\tz\n" };
    let data: String = (1..=200_000).map(line).collect();
    let refused = load_pieces(&client, "COPY t FROM STDIN", data.as_bytes().chunks(9999).collect());
    assert_eq!(refused.await.unwrap_err().1, "COPY t, line 70001, column a: \"x\"");
    assert_eq!(value(&client, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_drivers_binary_rows_go_in_and_come_out() {
    let server = Server::start(&[]);
    let (client, types) = (server.connect().await, [Type::INT4, Type::TEXT]);
    rows(&client, "CREATE TABLE t (a int GENERATED ALWAYS AS IDENTITY, b text)").await;
    let sink = client.copy_in("COPY t FROM STDIN BINARY").await.unwrap();
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
    writer.as_mut().write(&[&7, &"seven"]).await.unwrap();
    assert_eq!(writer.finish().await.unwrap(), 1);
    let stream = client.copy_out("COPY BINARY t TO STDOUT").await.unwrap();
    let found: Vec<_> = BinaryCopyOutStream::new(stream, &types).try_collect().await.unwrap();
    let found: Vec<(i32, &str)> = found.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert_eq!(found, [(7, "seven")]);
}

#[tokio::test]
async fn a_copy_that_does_not_finish_stores_nothing() {
    let server = Server::start(&[]);
    let (client, mut raw) = (server.connect().await, Raw::connect(&server));
    rows(&client, "CREATE TABLE t (a int)").await;
    let start = |raw: &mut Raw, sql: &str| {
        raw.send(b'Q', &[sql.as_bytes(), b"\0"]);
        while raw.next() != "G" {}
        raw.send(b'd', &[b"1\n"]);
    };
    start(&mut raw, "COPY t FROM STDIN");
    assert_eq!(raw.send(b'f', &[b"no more\0"]).until_ready(), "error(57014) ready(I)");
    start(&mut raw, "COPY t FROM STDIN; COPY t TO STDOUT; SELECT 1 / 0");
    assert_eq!(
        raw.send(b'H', &[]).send(b'S', &[]).send(b'c', &[]).until_ready(),
        "done(COPY 1) H d c done(COPY 1) error(22012) ready(I)"
    );
    start(&mut raw, "BEGIN; COPY t FROM STDIN");
    assert_eq!(raw.send(b'c', &[]).until_ready(), "done(COPY 1) ready(T)");
    assert_eq!(raw.query("ROLLBACK"), "done(ROLLBACK) ready(I)");
    assert!(raw.query("BEGIN READ ONLY; COPY t FROM STDIN").ends_with("error(25006) ready(E)"));
    start(&mut raw, "ROLLBACK; SET statement_timeout = 1000; COPY t FROM STDIN");
    assert_eq!(raw.until_ready(), "error(57014) ready(I)");
    raw.send(b'd', &[b"2\n"]).send(b'c', &[]);
    start(&mut raw, "COPY t FROM STDIN");
    drop(raw);
    let mut confused = Raw::connect(&server);
    start(&mut confused, "COPY t FROM STDIN");
    assert_eq!(confused.send(b'Q', &[b"SELECT 1\0"]).next(), "error(08P01)");

    let mut sink = pin!(client.copy_in("COPY t FROM STDIN").await.unwrap());
    sink.send(Bytes::from("1\n")).await.unwrap();
    client.cancel_token().cancel_query(NoTls).await.unwrap();
    // This waits for the locks of every COPY above.
    let other = server.connect().await;
    assert_eq!(value(&other, "SELECT count(*) FROM t; DROP TABLE t").await, "0");
    assert_eq!(refusal(sink.finish().await.unwrap_err()).0, "57014");
}

#[test]
fn psql_copies_files_and_inline_data() {
    let server = Server::start(&[]);
    let path = server.path("rows.csv");
    let script = format!(
        "{TABLE};\nCOPY t (a, b) FROM STDIN (FREEZE on);\n1\tx,y\n\\.\n\
         \\copy t TO '{0}' CSV HEADER\n\\copy t FROM '{0}' CSV HEADER\nCOPY t (c, b) TO STDOUT;\n",
        path.display()
    );
    let output = psql(&server, &[("PGPASSWORD", PASSWORD)], &script).unwrap();
    assert_eq!(output, "CREATE TABLE\nCOPY 1\nCOPY 1\nCOPY 1\nd\tx,y\nd\tx,y\n");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "a,b,c\n1,\"x,y\",d\n");
}
