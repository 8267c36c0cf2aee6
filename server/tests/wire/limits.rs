//! Large statements work, and absurd ones are refused without harm.

use std::io::{Read, Write};
use std::net::TcpStream;

use futures::future::join_all;
use tokio_postgres::NoTls;

use crate::raw::Raw;
use crate::server::{Server, eventually, failure, value};

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(separator)
}

#[tokio::test]
async fn long_statements_are_ordinary() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CACHE TABLE t AS SELECT * FROM generate_series(1, 100) a").await;
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM t WHERE {}",
                joined(3000, " OR ", |n| format!("a = {}", 2 * n))
            )
        )
        .await,
        "50"
    );
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM t WHERE a IN ({})",
                joined(100_000, ",", |n| (3 * n).to_string())
            )
        )
        .await,
        "33"
    );
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM ({}) u",
                joined(500, " UNION ALL ", |n| format!("SELECT {n}, 1"))
            )
        )
        .await,
        "500"
    );
    assert_eq!(
        value(&client, &format!("SELECT max({}) FROM t", joined(200, " + ", |_| "a".into()))).await,
        "20000"
    );
    assert_eq!(
        value(&client, &format!("SELECT {}1{}", "(".repeat(500), ")".repeat(500))).await,
        "1"
    );
}

#[tokio::test]
async fn wide_tables_and_long_chains_are_ordinary() {
    let server = Server::start(&["--memory-limit", "128MB"]);
    let client = server.connect().await;
    value(
        &client,
        &format!(
            "CREATE TABLE t AS SELECT {} FROM generate_series(1, 3) a",
            joined(1600, ",", |n| format!("a + {n} c{n}"))
        ),
    )
    .await;
    assert_eq!(
        value(&client, "TABLE t ORDER BY c1 DESC LIMIT 1").await,
        joined(1600, "|", |n| (n + 3).to_string())
    );
    let steps = joined(200, ",", |n| format!("s{n} AS (SELECT c1 + 1 c1 FROM s{})", n - 1));
    assert_eq!(
        value(&client, &format!("WITH s0 AS (TABLE t), {steps} SELECT max(c1) FROM s200")).await,
        "204"
    );
    let nested = format!("{}t{}", "(SELECT c1 + c1 - c1 c1 FROM ".repeat(40), ") s".repeat(40));
    assert_eq!(value(&client, &format!("SELECT c1 FROM {nested} WHERE c1 > 3")).await, "4");
    let shuffled = "SELECT sum(c1) FROM (SELECT /*+ REPARTITION(10000, c1) */ c1 FROM t) s";
    assert_eq!(value(&client, shuffled).await, "9");
}

#[tokio::test]
async fn statements_past_the_limits_are_refused() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let doubled = |n| format!("t{n} AS (SELECT x.a FROM t{0} x, t{0} y)", n - 1);
    for (sql, state) in [
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "54001"),
        (format!("SELECT 1{}", " + 1".repeat(50_000)), "54001"),
        (format!("SELECT 1{}", " + 1".repeat(500_000)), "54001"),
        (format!("SELECT 1{} FROM", " + 1".repeat(50_000)), "42601"),
        (format!("SELECT {}true", "NOT ".repeat(50_000)), "54001"),
        (format!("SELECT '{}'::jsonb", "[".repeat(5000) + &"]".repeat(5000)), "54001"),
        (format!("SELECT {}", joined(2000, ",", |n| n.to_string())), "54011"),
        ("SELECT /*+ REPARTITION(1000000) */ 1".to_owned(), "22023"),
        ("SELECT repeat('ab', 2000000000)".to_owned(), "54000"),
        ("SELECT generate_series(1, 2000000000)".to_owned(), "54000"),
        ("SELECT 1e999999999".to_owned(), "22003"),
        (
            format!(
                "SELECT {}a{} FROM generate_series(1, 2) a",
                "(".repeat(40),
                " BETWEEN 1 AND 2)::int".repeat(40)
            ),
            "54001",
        ),
        (format!("WITH t0 AS (SELECT 1 a), {} TABLE t40", joined(40, ",", doubled)), "54001"),
        (format!("CREATE TABLE wide ({})", joined(1601, ",", |n| format!("c{n} int"))), "54011"),
        ("SELECT $65536".to_owned(), "42P02"),
    ] {
        assert_eq!(failure(&client, &sql).await.0, state, "{}", &sql[..sql.len().min(40)]);
    }
    assert_eq!(value(&client, "SELECT 1").await, "1");
}

#[tokio::test]
async fn the_size_of_statements_and_messages_is_limited() {
    let server = Server::start(&["--memory-limit", "400MB"]);
    let client = server.connect().await;
    let text = |bytes: usize| format!("SELECT length('{}')", "x".repeat(bytes));
    assert_eq!(value(&client, &text(1 << 22)).await, (1 << 22).to_string());
    for (sql, state) in [
        (text(64 << 20), "54000"),
        (text(200 << 20), "54000"),
        (format!("SELECT 1 IN (1{})", ",1".repeat(1_000_000)), "53200"),
        (format!("SELECT $$'$$, 1 IN (1{}) -- '", ",1".repeat(1_000_000)), "53200"),
    ] {
        assert_eq!(failure(&client, &sql).await.0, state, "{}", &sql[..40]);
    }
    let length = async |bytes: usize| {
        client.query_one("SELECT length($1::bytea)", &[&vec![1u8; bytes]]).await
    };
    assert_eq!(length(1 << 24).await.unwrap().get::<_, i32>(0), 1 << 24);
    assert_eq!(length(101 << 20).await.unwrap_err().code().unwrap().code(), "54000");
    assert_eq!(value(&client, "SELECT query_bytes, used_bytes FROM system.memory").await, "0|0");
}

#[test]
fn prepared_statements_and_cursors_are_limited() {
    let server = Server::start(&[]);
    let mut raw = Raw::connect(&server);
    for hundred in 0..100 {
        (0..100).for_each(|n| _ = raw.parse(&format!("{hundred} {n}"), "SELECT 1"));
        assert!(!raw.sync().contains("error"));
    }
    assert_eq!(raw.parse("more", "SELECT 1").sync(), "error(54000) ready(I)");
    assert_eq!(raw.parse("", "SELECT 1").sync(), "parsed ready(I)");
    assert!(raw.query("DEALLOCATE \"0 0\"; PREPARE more AS SELECT 1").contains("done(PREPARE)"));

    let cursors = joined(1000, ";", |n| format!("DECLARE c{n} CURSOR FOR SELECT 1"));
    assert!(!raw.query(&format!("BEGIN; {cursors}")).contains("error"));
    assert_eq!(raw.query("DECLARE more CURSOR FOR SELECT 1"), "error(54000) ready(E)");
}

/// The state with which a login fails, if it does.
async fn login(config: &tokio_postgres::Config) -> Result<impl Sized + use<>, String> {
    config.connect(NoTls).await.map_err(|error| error.code().unwrap().code().to_owned())
}

#[tokio::test]
async fn the_last_connections_are_for_superusers() {
    let server = Server::start(&["--max-connections", "8"]);
    let first = server.connect().await;
    value(&first, "CREATE ROLE guest LOGIN PASSWORD 'p'").await;
    let (mut guest, mut open) = (server.config(), Vec::new());
    guest.user("guest").password("p").dbname("firesteel");
    for (config, room) in [(&guest, 4), (&server.config(), 3)] {
        for _ in 0..room {
            open.push(login(config).await.unwrap());
        }
        assert_eq!(login(config).await.err().unwrap(), "53300");
    }
    drop(open);
    eventually("there is room again", async || login(&guest).await.is_ok()).await;
}

#[tokio::test]
async fn failed_logins_lock_out_only_their_user() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE ROLE guest LOGIN PASSWORD 'right'").await;
    let attempt = async |password: &str| {
        login(server.config().user("guest").password(password).dbname("firesteel")).await.err()
    };
    let failures = join_all((0..19).map(|_| attempt("wrong"))).await;
    assert!(failures.iter().all(|state| state.as_deref() == Some("28P01")));
    assert_eq!(attempt("right").await, None);
    let failures = join_all((0..9).map(|_| attempt("wrong"))).await;
    assert_eq!(failures.iter().filter(|state| state.as_deref() == Some("28P01")).count(), 1);
    assert_eq!(attempt("right").await.unwrap(), "28000");
    assert!(login(&server.config()).await.is_ok());
}

#[tokio::test]
async fn clients_that_have_not_logged_in_get_little() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let server = Server::start(&[]);
    let open = || TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let answer = |mut socket: TcpStream| {
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).ok();
        String::from_utf8_lossy(&answer).into_owned()
    };
    let mut greedy = open();
    greedy.write_all(b"\0\0\0\x18\0\x03\0\0user\0firesteel\0\0p\x10\0\0\0").unwrap();
    assert!(answer(greedy).contains("may not be larger than 10000 bytes"));
    let mut greedy = open();
    greedy.write_all(b"\x10\0\0\0\0\x03\0\0").unwrap();
    greedy.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(!answer(greedy).contains("SCRAM"));

    let _silent: Vec<_> = (0..1200).map(|_| open()).collect();
    assert_eq!(value(&server.connect().await, "SELECT 1").await, "1");
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    assert!(descriptors < 1100, "{descriptors}");
}
