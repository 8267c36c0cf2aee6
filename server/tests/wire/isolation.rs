//! Many connections at once lose no update, and see no transaction in part.

use std::cell::Cell;

use futures::future::join_all;
use rand::prelude::*;
use tokio_postgres::Client;

use crate::grammar::rounds;
use crate::server::{Server, try_rows, value};

const LEVELS: [&str; 3] = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
const WRITERS: usize = 4;

/// Runs `statements` as one transaction, again and again for as long as it loses to others.
async fn commit(client: &Client, level: &str, statements: &[String]) {
    let begin = format!("BEGIN ISOLATION LEVEL {level}");
    'attempt: loop {
        for sql in [&begin].into_iter().chain(statements).chain([&"COMMIT".to_owned()]) {
            let Err((state, message)) = try_rows(client, sql).await else { continue };
            let may_lose = state == "40P01" || (state == "40001" && level != LEVELS[0]);
            assert!(may_lose, "{state} {message} in {sql} at {level}");
            value(client, "ROLLBACK").await;
            continue 'attempt;
        }
        return;
    }
}

/// Runs `work` on several connections, each with its own seed.
async fn on_each_writer<T>(server: &Server, work: impl AsyncFn(&Client, StdRng) -> T) -> Vec<T> {
    let run = async |seed| work(&server.connect().await, StdRng::seed_from_u64(seed as u64)).await;
    join_all((0..WRITERS).map(run)).await
}

/// Repeats `step` until `main` ends.
async fn beside<T>(main: impl Future<Output = T>, step: impl AsyncFn()) -> T {
    let is_done = Cell::new(false);
    let main = async { (main.await, is_done.set(true)).0 };
    let repeat = async {
        while !is_done.get() {
            step().await;
        }
    };
    tokio::join!(main, repeat).0
}

async fn transfer(accounts: usize, level: &str) {
    const BUSY_ACCOUNTS: usize = 6;
    let server = Server::start(&[]);
    let (reader, tidier) = (server.connect().await, server.connect().await);
    let setup = format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
         INSERT INTO accounts SELECT n, 100 FROM generate_series(0, {accounts} - 1) n"
    );
    value(&reader, &setup).await;
    let writing = on_each_writer(&server, async |client, mut rng| {
        let mut gains = [0; BUSY_ACCOUNTS];
        for _ in 0..10 * rounds() {
            let amount = rng.random_range(1..50);
            let updates = [-amount, amount].map(|gain: i32| {
                let id = rng.random_range(0..BUSY_ACCOUNTS);
                gains[id] += gain;
                format!("UPDATE accounts SET balance = balance + {gain} WHERE id = {id}")
            });
            commit(client, level, &updates).await;
        }
        gains
    });
    let reading = beside(writing, async || {
        let found = value(&reader, "SELECT count(*), sum(balance) FROM accounts").await;
        assert_eq!(found, format!("{accounts}|{}", accounts * 100), "{level}");
    });
    let gains = beside(reading, async || {
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        value(&tidier, "OPTIMIZE accounts").await;
        value(&tidier, "VACUUM RETAIN 0 HOURS").await;
    });
    let gains = gains.await;
    for id in 0..BUSY_ACCOUNTS {
        let balance =
            value(&reader, &format!("SELECT balance FROM accounts WHERE id = {id}")).await;
        let expected = 100 + gains.iter().map(|own| own[id]).sum::<i32>();
        assert_eq!(balance, expected.to_string(), "account {id} at {level}");
    }
}

#[tokio::test]
async fn transfers_between_inlined_accounts_keep_the_total() {
    for level in LEVELS {
        transfer(10, level).await;
    }
}

#[tokio::test]
async fn transfers_between_accounts_in_files_keep_the_total() {
    for level in LEVELS {
        transfer(2000, level).await;
    }
}

#[tokio::test]
async fn no_increment_of_one_row_is_lost() {
    let (server, each) = (Server::start(&[]), 15 * rounds());
    let client = server.connect().await;
    value(&client, "CREATE TABLE counter AS SELECT 0 AS n").await;
    for level in LEVELS {
        on_each_writer(&server, async |client, _| {
            for _ in 0..each {
                commit(client, level, &["UPDATE counter SET n = n + 1".to_owned()]).await;
            }
        })
        .await;
    }
    assert_eq!(value(&client, "TABLE counter").await, (LEVELS.len() * WRITERS * each).to_string());
}

#[tokio::test]
async fn upserts_of_the_same_keys_never_fail_at_read_committed() {
    let (server, keys) = (Server::start(&[]), 20 * rounds());
    let client = server.connect().await;
    value(&client, "CREATE TABLE t (id int PRIMARY KEY, n int)").await;
    on_each_writer(&server, async |client, _| {
        // All race for each new key: alone, in a block, and with nothing to do.
        for key in 0..keys {
            let upsert = format!("INSERT INTO t VALUES ({key}, 1) ON CONFLICT (id) DO");
            let add = format!("{upsert} UPDATE SET n = t.n + 1");
            match key % 3 {
                0 => drop(value(client, &add).await),
                1 => commit(client, LEVELS[0], &[add]).await,
                _ => drop(value(client, &format!("{upsert} NOTHING")).await),
            }
        }
    })
    .await;
    let right = format!("n = CASE id % 3 WHEN 2 THEN 1 ELSE {WRITERS} END");
    let found = value(&client, &format!("SELECT count(*), bool_and({right}) FROM t")).await;
    assert_eq!(found, format!("{keys}|t"));
}

#[tokio::test]
async fn an_update_of_every_row_finishes_beside_writers_of_single_rows() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE t AS SELECT id, 0 AS a, 0 AS b FROM generate_series(0, 4999) id")
        .await;
    let (is_done, updates) = (Cell::new(false), 3 * rounds());
    let singles = on_each_writer(&server, async |client, mut rng| {
        let mut count = 0;
        while !is_done.get() {
            let id = rng.random_range(0..5000);
            value(client, &format!("UPDATE t SET a = a + 1 WHERE id = {id}")).await;
            count += 1;
        }
        count
    });
    let whole = async {
        // Starving would otherwise be a test that never ends.
        value(&client, "SET statement_timeout = '120s'").await;
        for _ in 0..updates {
            value(&client, "UPDATE t SET b = b + 1").await;
        }
        is_done.set(true);
    };
    let singles: usize = tokio::join!(singles, whole).0.iter().sum();
    let found = value(&client, "SELECT count(*), sum(a), min(b), max(b) FROM t").await;
    assert!(singles > 0);
    assert_eq!(found, format!("5000|{singles}|{updates}|{updates}"));
}
