//! Many clients read, write, cache, cancel and vanish at once. Every answer must be right, and the
//! server must end as it began. FIRESTEEL_TEST_SECONDS makes it a long run, on more rows.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::join_all;
use rand::prelude::*;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, NoTls};

use crate::grammar::long_run;
use crate::server::{Server, eventually, rows, temporary_files, try_rows, value};

const CLIENTS: u64 = 200;
const HANG: Duration = Duration::from_secs(600);
const DASHBOARDS: [&str; 4] = [
    "SELECT shop, count(*), sum(price) FROM sales GROUP BY shop ORDER BY shop",
    "SELECT region, sum(price) FROM sales JOIN shops USING (shop) WHERE id % 9 = 0 GROUP BY 1 ORDER BY 1",
    "SELECT id, note FROM sales WHERE shop = 3 ORDER BY price DESC, id LIMIT 5",
    "SELECT note FROM sales WHERE id = 777",
];
const HEAVY: [&str; 3] = [
    "SELECT count(*), max(a.note || b.note) FROM sales a JOIN sales b USING (note)",
    "SELECT sum(r) FROM (SELECT rank() OVER (PARTITION BY shop % 2 ORDER BY note) r FROM sales) w",
    "SELECT note FROM sales ORDER BY note OFFSET 30000 LIMIT 2",
];
/// Every transaction leaves these as they were.
const BALANCES: &str =
    "SELECT (SELECT sum(balance) FROM accounts), (SELECT sum(amount) FROM ledger)";
const LEVELS: [&str; 4] = ["MEMORY_ONLY", "MEMORY_AND_DISK", "MEMORY_AND_DISK_SER", "DISK_ONLY"];

struct Soak {
    server: Server,
    answers: BTreeMap<&'static str, Vec<String>>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
}

impl Soak {
    /// `tolerated` has the states with which it may fail.
    async fn ask(&self, client: &Client, sql: &str, tolerated: &[&str]) {
        match try_rows(client, sql).await {
            Ok(found) => {
                assert_eq!(found, self.answers.get(sql).cloned().unwrap_or_default(), "{sql}")
            }
            Err((state, _)) if tolerated.contains(&state.as_str()) => {
                _ = value(client, "ROLLBACK").await
            }
            Err(error) => panic!("{error:?} in {sql}"),
        }
    }

    /// Gives what it did, and whether the connection is to be dropped.
    async fn act(&self, client: &Client, rng: &mut StdRng) -> (&'static str, bool) {
        let (heavy, moment) =
            (HEAVY.choose(rng).unwrap(), Duration::from_millis(rng.random_range(1..400)));
        let (from, to, amount) =
            (rng.random_range(1..=500), rng.random_range(1..=500), rng.random_range(1..99));
        let transfer = format!(
            "BEGIN; UPDATE accounts SET balance = balance - {amount} WHERE id = {from};
             UPDATE accounts SET balance = balance + {amount} WHERE id = {to};
             INSERT INTO ledger VALUES ({from}, {amount}), ({from}, -{amount})"
        );
        let table = ["sales", "shops", "accounts", "ledger"].choose(rng).unwrap();
        let (name, sql) = match rng.random_range(0..100) {
            0..50 => ("dashboards", DASHBOARDS.choose(rng).unwrap().to_string()),
            50..62 => ("balances", BALANCES.to_owned()),
            62..78 => ("transfers", transfer + "; COMMIT"),
            78..81 => (
                "deletes",
                format!("DELETE FROM ledger WHERE account % 50 = {} AND account > 0", from % 50),
            ),
            81..83 => {
                ("temporary tables", "CREATE OR REPLACE TEMP TABLE own AS TABLE shops".into())
            }
            83..86 => (
                "caches",
                format!(
                    "CACHE TABLE {table} OPTIONS ('storageLevel' '{}')",
                    LEVELS.choose(rng).unwrap()
                ),
            ),
            86..89 => ("uncaches", format!("UNCACHE TABLE {table}")),
            89..91 => ("heavy queries", heavy.to_string()),
            91..94 => {
                let cancel = async {
                    sleep(moment).await;
                    client.cancel_token().cancel_query(NoTls).await.unwrap();
                };
                // The cancel may land on the ROLLBACK instead, or on what would come next.
                let (found, ()) = tokio::join!(try_rows(client, heavy), cancel);
                assert!(
                    found
                        .as_ref()
                        .map_or_else(|error| error.0 == "57014", |own| *own == self.answers[heavy]),
                    "{found:?}"
                );
                return ("cancels", true);
            }
            94..97 => {
                value(client, &format!("SET statement_timeout = {}", moment.as_millis() + 200))
                    .await;
                self.ask(client, heavy, &["57014"]).await;
                return ("timeouts", true);
            }
            _ => {
                let unread =
                    format!("{transfer}; DECLARE c CURSOR FOR TABLE sales ORDER BY note; {heavy}");
                timeout(moment, try_rows(client, &unread)).await.ok();
                return ("disconnects", true);
            }
        };
        self.ask(client, &sql, &["40001", "40P01"]).await;
        (name, false)
    }

    async fn run_client(&self, seed: u64, end: Instant) {
        let mut rng = StdRng::seed_from_u64(seed);
        loop {
            let (client, connection) = self.server.config().connect(NoTls).await.unwrap();
            // Ending this closes the socket, whatever is under way.
            let _socket = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
            loop {
                let (action, leaves) =
                    timeout(HANG, self.act(&client, &mut rng)).await.expect("a hang");
                *self.counts.lock().unwrap().entry(action).or_default() += 1;
                match Instant::now() < end {
                    true if leaves => break,
                    true => sleep(Duration::from_millis(rng.random_range(0..200))).await,
                    false => return,
                }
            }
        }
    }
}

/// Reserved bytes, descriptors and temporary files.
async fn holdings(server: &Server, client: &Client) -> (String, usize, usize) {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let memory =
        value(client, "SELECT used_bytes, query_bytes, spill_bytes FROM system.memory").await;
    (memory, descriptors, temporary_files(server).len())
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_clients_leave_the_server_as_they_found_it() {
    let (sales, limit) = if long_run().is_some() { (1_000_000, 256) } else { (40_000, 32) };
    let server = Server::start(&["--memory-limit", &format!("{limit}MB")]);
    let client = server.connect().await;
    let (before, resident) = (holdings(&server, &client).await, server.megabytes("VmRSS"));
    let tables = format!(
        "CREATE TABLE sales AS SELECT id, id % 40 shop, id * 7 % 1000 price, md5(id::text) note
            FROM generate_series(1, {sales}) id;
        CREATE TABLE shops AS SELECT shop, 'region ' || shop % 6 region FROM generate_series(0, 39) shop;
        CREATE TABLE accounts (id int PRIMARY KEY, balance int);
        INSERT INTO accounts SELECT id, 100 FROM generate_series(1, 500) id;
        CREATE TABLE ledger AS SELECT 0 account, 0 amount"
    );
    value(&client, &tables).await;
    let mut answers = BTreeMap::new();
    for sql in DASHBOARDS.into_iter().chain(HEAVY).chain([BALANCES]) {
        answers.insert(sql, rows(&client, sql).await);
    }
    let soak = Soak { server, answers, counts: Mutex::default() };
    let end = Instant::now() + long_run().unwrap_or(Duration::from_secs(15));
    join_all((0..CLIENTS).map(|seed| soak.run_client(seed, end))).await;
    soak.ask(&client, BALANCES, &[]).await;
    value(&client, "DROP TABLE sales, shops, accounts, ledger; CLEAR CACHE").await;

    let server = &soak.server;
    let after = holdings(server, &client).await;
    println!("{:?}; held {before:?}, and then {after:?}", soak.counts.lock().unwrap());
    eventually("it holds what it did", async || holdings(server, &client).await == before).await;
    // The program's own pages have been read in meanwhile.
    eventually("it shrinks", async || server.megabytes("RssAnon") < resident + 100).await;
    let [now, peak] = ["VmRSS", "VmHWM"].map(|name| server.megabytes(name));
    println!("resident: {resident} MB at first, {peak} MB at most, and {now} MB at last");
}
