//! Random writes, with upkeep and restarts between them, leave the table that PostgreSQL has.

use rand::prelude::*;
use tokio_postgres::Client;

use crate::grammar::rounds;
use crate::oracle::Oracle;
use crate::server::{Server, rows, try_rows, value};

const STEPS: usize = 60;
const IDS: i32 = 3000;
/// Around the most rows that are inlined, and the most deletes from a file that are.
const SIZES: [i32; 10] = [1, 1, 3, 40, 256, 257, 1000, 1001, 1400, 2500];
const LAYOUTS: [&str; 3] =
    ["", "PARTITIONED BY (k)", "CLUSTERED BY (id) SORTED BY (v DESC) INTO 2 BUCKETS"];

enum Step {
    Both(String),
    Upkeep(&'static str),
    Restart,
}

fn write(rng: &mut StdRng, step: usize, extra: Option<&String>) -> String {
    let size = *SIZES.choose(rng).unwrap();
    let first = rng.random_range(0..=IDS - size);
    let last = first + size - 1;
    let source =
        format!("SELECT n, nullif(n % 3, 0), {step} FROM generate_series({first}, {last}) n");
    let insert = format!("INSERT INTO t (id, k, v) {source}");
    let own = format!("id BETWEEN {first} AND {last}");
    match (rng.random_range(0..12), extra) {
        (0, _) => insert,
        (1, _) => format!("{insert} WHERE n NOT IN (SELECT id FROM t)"),
        (2, _) => format!("{insert} ON CONFLICT DO NOTHING"),
        (3, _) => format!(
            "{insert} ON CONFLICT (id) DO UPDATE SET v = t.v + excluded.v WHERE t.id % 5 > 0"
        ),
        (4, _) => format!("INSERT INTO t (id, v) VALUES ({first}, {step}), ({}, 0)", last + 1),
        (5, _) => format!("UPDATE t SET v = v + 1 WHERE {own} RETURNING id, v"),
        (6, _) => format!("UPDATE t SET k = {} WHERE {own} AND k IS NOT NULL", step % 3),
        (7, _) => format!("DELETE FROM t WHERE {own} RETURNING *"),
        (8, _) => format!("DELETE FROM t WHERE k = 1 AND v < {step} / 2 OR id = {first}"),
        (9, Some(column)) => format!("UPDATE t SET {column} = id % 7 WHERE {own}"),
        _ => format!(
            "MERGE INTO t USING ({source}) s (id, k, v) ON t.id = s.id
             WHEN MATCHED AND t.id % 4 = 0 THEN DELETE
             WHEN MATCHED THEN UPDATE SET v = t.v - 1
             WHEN NOT MATCHED THEN INSERT (id, k, v) VALUES (s.id, s.k, s.v)"
        ),
    }
}

/// `extra` is one of the columns that ALTER added.
fn choose(rng: &mut StdRng, step: usize, is_in_block: bool, extra: Option<&String>) -> Step {
    let pick = |rng: &mut StdRng, all: &[&'static str]| *all.choose(rng).unwrap();
    Step::Both(match (rng.random_range(0..24), extra) {
        (0..4, _) if is_in_block => {
            pick(rng, &["SAVEPOINT s", "ROLLBACK TO s", "COMMIT", "COMMIT", "ROLLBACK"]).to_owned()
        }
        (0..2, _) => "BEGIN; SAVEPOINT s".to_owned(),
        (2, _) => return Step::Upkeep("VACUUM RETAIN 0 HOURS"),
        (3, _) => return Step::Upkeep("VACUUM t RETAIN 0 HOURS"),
        (4, _) => return Step::Restart,
        (5 | 6, _) => return Step::Upkeep("OPTIMIZE t"),
        (7, Some(column)) => format!("ALTER TABLE t DROP {column}"),
        (8, Some(column)) => format!("ALTER TABLE t RENAME {column} TO c{}", step % 4),
        (7..10, _) => {
            let definition = pick(rng, &["int", "text DEFAULT 'x'", "int8 NOT NULL DEFAULT 7"]);
            format!("ALTER TABLE t ADD c{} {definition}", step % 4)
        }
        (10, _) if rng.random_bool(0.2) => "TRUNCATE t".to_owned(),
        _ => write(rng, step, extra),
    })
}

/// Gives whether `sql` succeeded.
async fn agree(clients: [&Client; 2], sql: &str, log: &[String]) -> bool {
    let answer = async |client| {
        let mut rows = try_rows(client, sql).await?;
        rows.sort();
        Ok::<_, (String, String)>(rows)
    };
    let fault = match tokio::join!(answer(clients[0]), answer(clients[1])) {
        (Ok(ours), Ok(theirs)) if ours == theirs => return true,
        (Err(ours), Err(theirs)) if ours.0 == theirs.0 => return false,
        (Ok(ours), Ok(theirs)) => {
            let first = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            format!("{} rows against {}, first {first:?}", ours.len(), theirs.len())
        }
        (ours, theirs) => format!("{:?} against {:?}", ours.err(), theirs.err()),
    };
    panic!("{sql} gave {fault}, after:\n{}", log.join(";\n"));
}

#[tokio::test]
async fn random_writes_leave_the_table_that_postgresql_has() {
    let oracle = Oracle::start();
    let theirs = oracle.connect().await;
    for seed in 0..rounds() * LAYOUTS.len() {
        let (mut server, rng) = (Server::start(&[]), &mut StdRng::seed_from_u64(seed as u64));
        let (mut ours, mut is_in_block) = (server.connect().await, false);
        let create = "CREATE TABLE t (id int PRIMARY KEY, k int, v int)";
        let mut log = vec![format!("{create} {}", LAYOUTS[seed % LAYOUTS.len()])];
        value(&ours, &log[0]).await;
        value(&theirs, &format!("ROLLBACK; DROP TABLE IF EXISTS t; {create}")).await;
        for step in 0..STEPS {
            let extras = "SELECT attname FROM pg_attribute
                WHERE attrelid = 't'::regclass AND attname ~ '^c[0-9]' ORDER BY 1";
            let extras = rows(&theirs, extras).await;
            let extra = extras.choose(rng);
            match choose(rng, step, is_in_block, extra) {
                Step::Both(sql) => {
                    is_in_block = match &*sql {
                        "COMMIT" | "ROLLBACK" => false,
                        other => is_in_block || other.starts_with("BEGIN"),
                    };
                    log.push(sql.clone());
                    if !agree([&ours, &theirs], &sql, &log).await && is_in_block {
                        log.push("ROLLBACK TO s".to_owned());
                        assert!(agree([&ours, &theirs], "ROLLBACK TO s", &log).await);
                    }
                }
                Step::Upkeep(sql) => {
                    log.push(sql.to_owned());
                    let answer = try_rows(&ours, sql).await;
                    assert_eq!(answer, Ok(Vec::new()), "after:\n{}", log.join(";\n"));
                }
                Step::Restart => {
                    log.push("-- restart".to_owned());
                    server.restart();
                    (ours, is_in_block) = (server.connect().await, false);
                    value(&theirs, "ROLLBACK").await;
                }
            }
            let id = rng.random_range(0..IDS);
            let pruned = format!("SELECT * FROM t WHERE id = {id} OR k = 2 AND v = {step}");
            for sql in ["TABLE t", "SELECT count(*) FROM t", &pruned] {
                assert!(agree([&ours, &theirs], sql, &log).await);
            }
        }
        server.restart();
        value(&theirs, "ROLLBACK").await;
        assert!(agree([&server.connect().await, &theirs], "TABLE t", &log).await);
    }
}
