//! Scripts for two connections: who waits, who fails, and what each then sees.
//!
//! A line is a connection's letter, a colon and a step, which is SQL, `cancel`, `disconnect`, or
//! `...` for the end of the statement that was waiting. After `=>` comes what it gives: rows with
//! spaces between them, a SQLSTATE, or `waits`. Without that it must succeed.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::{Client, NoTls};

use crate::server::{Server, try_rows, value};

const SETUP: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 10), (2, 20)";
/// How long a statement that must wait is watched. A slow machine can only make it wait longer.
const WATCH: Duration = Duration::from_millis(200);
/// So that a statement that wrongly waits ends the test.
const PATIENCE: Duration = Duration::from_secs(120);

type Answer = Result<Vec<String>, (String, String)>;

struct Party {
    client: Arc<Client>,
    connection: JoinHandle<Result<(), tokio_postgres::Error>>,
    waiting: Option<JoinHandle<Answer>>,
}

impl Party {
    async fn connect(server: &Server) -> Self {
        let (client, connection) = server.config().connect(NoTls).await.unwrap();
        Self { client: client.into(), connection: tokio::spawn(connection), waiting: None }
    }

    /// Gives nothing if the step is still running after `limit`.
    async fn step(&mut self, step: &str, limit: Duration) -> Option<Answer> {
        let mut running = match step {
            "disconnect" => {
                self.connection.abort();
                return Some(Ok(Vec::new()));
            }
            "cancel" => {
                // A request that comes before its statement does nothing.
                let running = self.waiting.take().unwrap();
                while !running.is_finished() {
                    self.client.cancel_token().cancel_query(NoTls).await.unwrap();
                    tokio::time::sleep(WATCH).await;
                }
                running
            }
            "..." => self.waiting.take().unwrap(),
            sql => {
                let (client, sql) = (self.client.clone(), sql.to_owned());
                tokio::spawn(async move { try_rows(&client, &sql).await })
            }
        };
        let answer = timeout(limit, &mut running).await.ok().map(Result::unwrap);
        self.waiting = answer.is_none().then_some(running);
        answer
    }
}

/// Plays `script` on inlined rows, and then on rows in a file.
async fn play(script: &str) {
    for place in ["", "OPTIMIZE t"] {
        let server = Server::start(&[]);
        let mut parties = [Party::connect(&server).await, Party::connect(&server).await];
        value(&parties[0].client, &format!("{SETUP}; {place}")).await;
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (name, rest) = line.split_once(": ").unwrap();
            let (step, expected) =
                rest.split_once(" => ").map_or((rest, None), |(step, own)| (step, Some(own)));
            let limit = if expected == Some("waits") { WATCH } else { PATIENCE };
            let answer = parties[usize::from(name == "b")].step(step, limit).await;
            let found = match &answer {
                None => "waits".to_owned(),
                Some(Ok(_)) if expected.is_none() => continue,
                Some(Ok(rows)) => rows.join(" "),
                Some(Err((state, _))) => state.clone(),
            };
            assert_eq!(Some(&*found), expected, "{line}, after {place:?}: {answer:?}");
        }
    }
}

macro_rules! scripts {
    ($($name:ident: $script:literal)*) => {
        $(#[tokio::test] async fn $name() { play($script).await })*
    };
}

scripts! {
    writers_of_different_rows_do_not_wait: "
        a: BEGIN; UPDATE t SET v = 11 WHERE id = 1; INSERT INTO t VALUES (3, 30)
        b: BEGIN; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 40)
        b: TABLE t ORDER BY id => 1|10 4|40
        b: COMMIT
        a: TABLE t ORDER BY id => 1|11 3|30 4|40
        a: COMMIT
        b: TABLE t ORDER BY id => 1|11 3|30 4|40"

    a_conflicting_writer_waits_and_runs_again: "
        a: BEGIN; UPDATE t SET v = v + 1 WHERE id = 1
        b: UPDATE t SET v = v * 2 WHERE id = 1 RETURNING v => waits
        a: COMMIT
        b: ... => 22
        a: BEGIN; UPDATE t SET v = 0 WHERE id = 1
        b: DELETE FROM t WHERE v > 5 RETURNING id => waits
        a: COMMIT
        b: ... => 2
        a: BEGIN; DELETE FROM t
        b: UPDATE t SET v = v + 7 RETURNING v => waits
        a: ROLLBACK
        b: ... => 7"

    repeatable_read_fails_on_a_row_that_another_changed: "
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t
        b: UPDATE t SET v = 11 WHERE id = 1
        a: UPDATE t SET v = 21 WHERE id = 2
        a: TABLE t ORDER BY id => 1|10 2|21
        a: UPDATE t SET v = 0 WHERE id = 1 => 40001
        a: ROLLBACK
        b: BEGIN; DELETE FROM t WHERE id = 1
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; UPDATE t SET v = 0 => waits
        b: COMMIT
        a: ... => 40001
        b: TABLE t => 2|20"

    only_serializable_refuses_write_skew: "
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT sum(v) FROM t => 30
        b: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT sum(v) FROM t => 30
        a: UPDATE t SET v = v + 1 WHERE id = 1; COMMIT
        b: UPDATE t SET v = v + 1 WHERE id = 2; COMMIT
        a: BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(v) FROM t => 32
        b: BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(v) FROM t => 32
        a: UPDATE t SET v = v - 30 WHERE id = 1; COMMIT
        b: UPDATE t SET v = v - 30 WHERE id = 2; COMMIT => 40001
        a: SELECT sum(v) FROM t => 2"

    serializable_sees_skew_through_views_and_the_cache: "
        a: CREATE TABLE u (v int); CREATE VIEW of_u AS TABLE u; CACHE TABLE t
        a: BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM of_u => 0
        b: BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO u SELECT sum(v) FROM t
        a: INSERT INTO t VALUES (3, 0); COMMIT
        b: COMMIT => 40001
        a: BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM of_u => 0
        b: BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO u SELECT sum(v) FROM t; COMMIT
        a: INSERT INTO t VALUES (4, 0); COMMIT => 40001"

    a_wait_ends_at_a_timeout_or_a_cancel: "
        a: BEGIN; UPDATE t SET v = 11 WHERE id = 1
        b: SET lock_timeout = '20ms'; UPDATE t SET v = 0 => 55P03
        b: SET statement_timeout = '20ms'; UPDATE t SET v = 0 => 57014
        b: UPDATE t SET v = 0 => waits
        b: cancel => 57014
        a: UPDATE t SET v = 21 WHERE id = 2; COMMIT
        b: TABLE t ORDER BY id => 1|11 2|21"

    rolling_back_to_a_savepoint_frees_only_later_rows: "
        a: BEGIN; UPDATE t SET v = 11 WHERE id = 1; SAVEPOINT s; UPDATE t SET v = 0 WHERE id = 2
        b: UPDATE t SET v = v + 2 WHERE id = 2 RETURNING v => waits
        a: ROLLBACK TO s
        b: ... => 22
        b: UPDATE t SET v = v + 2 WHERE id = 1 RETURNING v => waits
        a: COMMIT
        b: ... => 13"

    a_failed_or_dropped_connection_frees_its_rows: "
        a: BEGIN; UPDATE t SET v = 0
        b: UPDATE t SET v = v + 1 WHERE id = 1 RETURNING v => waits
        a: SELECT 1 / 0 => 22012
        b: ... => 11
        a: ROLLBACK; BEGIN; UPDATE t SET v = 0
        b: UPDATE t SET v = v + 1 WHERE id = 1 RETURNING v => waits
        a: disconnect
        b: ... => 12"

    keys_are_checked_again_at_commit: "
        a: BEGIN; INSERT INTO t VALUES (3, 1)
        b: INSERT INTO t VALUES (3, 2)
        a: COMMIT => 23505
        a: BEGIN; INSERT INTO t SELECT n, 0 FROM generate_series(4, 1000) n
        b: UPDATE t SET id = 700 WHERE id = 3
        a: COMMIT => 23505
        a: TABLE t ORDER BY id => 1|10 2|20 700|2"

    foreign_keys_are_checked_again_at_commit: "
        a: CREATE TABLE child (id int REFERENCES t)
        a: BEGIN; INSERT INTO child VALUES (1)
        b: DELETE FROM t WHERE id = 1
        a: COMMIT => 23503
        a: BEGIN; DELETE FROM t WHERE id = 2
        b: INSERT INTO child VALUES (2)
        a: COMMIT => 23503
        a: BEGIN; INSERT INTO child VALUES (2)
        b: UPDATE t SET v = 0; OPTIMIZE t
        a: COMMIT
        b: SELECT * FROM child LEFT JOIN t USING (id) => 2|0 2|0"

    definitions_wait_for_writers_and_readers_for_nobody: "
        a: BEGIN; INSERT INTO t VALUES (3, 30)
        b: BEGIN; ALTER TABLE t ADD w int DEFAULT 5 => waits
        a: COMMIT
        b: ...
        a: TABLE t ORDER BY id => 1|10 2|20 3|30
        a: INSERT INTO t VALUES (4, 40) RETURNING * => waits
        b: COMMIT
        a: ... => 4|40|5
        a: BEGIN; UPDATE t SET v = 0 WHERE id = 1
        b: BEGIN; DROP TABLE t => waits
        a: COMMIT
        b: ...
        a: SELECT sum(v) FROM t => 90
        a: DELETE FROM t => waits
        b: COMMIT
        a: ... => 42P01"

    a_new_constraint_sees_the_rows_that_it_waited_for: "
        a: BEGIN; INSERT INTO t VALUES (3, 10)
        b: CREATE UNIQUE INDEX ON t (v) => waits
        a: COMMIT
        b: ... => 23505"

    relations_indexes_and_keys_never_share_a_name: "
        a: CREATE TABLE u (id int, v int); CREATE SCHEMA s; CREATE TABLE s.m (v int CONSTRAINT n UNIQUE)
        a: BEGIN; CREATE INDEX i ON t (v)
        b: BEGIN; CREATE INDEX i ON u (v)
        a: COMMIT
        b: COMMIT => 42P07
        a: BEGIN; CREATE INDEX j ON t (v)
        b: CREATE TABLE j (v int)
        a: COMMIT => 42P07
        a: BEGIN; CREATE SEQUENCE k_pkey
        b: CREATE TABLE k (v int PRIMARY KEY)
        a: COMMIT => 42P07
        a: BEGIN; ALTER TABLE u ADD CONSTRAINT l UNIQUE (v)
        b: ALTER INDEX i RENAME TO l
        a: COMMIT => 42P07
        a: BEGIN; ALTER TABLE s.m SET SCHEMA public
        b: CREATE VIEW n AS SELECT 1
        a: COMMIT => 42P07
        a: SELECT relname FROM pg_class WHERE relname IN ('i', 'j', 'k_pkey', 'l') ORDER BY 1 => j k_pkey l"

    a_change_waits_for_a_new_view_that_it_would_break: "
        a: BEGIN; CREATE VIEW w AS SELECT v FROM t
        b: UPDATE t SET v = 11 WHERE id = 1
        b: ALTER TABLE t DROP COLUMN v => waits
        a: COMMIT
        b: ... => 2BP01
        a: DROP VIEW w
        a: BEGIN; CREATE MATERIALIZED VIEW m AS SELECT v FROM t
        b: ALTER TABLE t ALTER v TYPE text => waits
        a: COMMIT
        b: ... => 0A000
        a: DROP MATERIALIZED VIEW m; CREATE VIEW w AS SELECT id FROM t
        a: BEGIN; CREATE OR REPLACE VIEW w AS SELECT id, v FROM t
        b: ALTER TABLE t DROP COLUMN v CASCADE => waits
        a: COMMIT
        b: ...
        a: TABLE w => 42P01"

    a_new_view_waits_for_a_change_to_what_it_reads: "
        b: BEGIN; ALTER TABLE t ALTER v TYPE text
        a: CREATE MATERIALIZED VIEW m AS SELECT v FROM t => waits
        b: COMMIT
        a: ...
        a: SELECT max(v || '!') FROM m => 20!
        a: DROP MATERIALIZED VIEW m
        b: BEGIN; ALTER TABLE t DROP COLUMN v
        a: CREATE VIEW w AS SELECT v FROM t => waits
        b: COMMIT
        a: ... => 42703"

    an_old_snapshot_breaks_no_view: "
        b: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1
        a: CREATE VIEW w AS SELECT v FROM t
        b: ALTER TABLE t DROP COLUMN v => 40001
        b: ROLLBACK; DROP VIEW w
        b: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1
        a: ALTER TABLE t DROP COLUMN v
        b: CREATE VIEW w AS SELECT v FROM t => 40001"

    adding_a_key_waits_for_its_removal: "
        a: BEGIN; DELETE FROM t WHERE id = 1
        b: INSERT INTO t VALUES (1, 5) ON CONFLICT DO NOTHING RETURNING v => waits
        a: COMMIT
        b: ... => 5
        a: BEGIN; UPDATE t SET id = 3 WHERE id = 1
        b: INSERT INTO t VALUES (1, 6) RETURNING v => waits
        a: COMMIT
        b: ... => 6
        a: BEGIN; DELETE FROM t WHERE id = 2
        b: UPDATE t SET id = 2 WHERE id = 3 => waits
        a: COMMIT
        b: ...
        a: BEGIN; DELETE FROM t WHERE id = 1
        b: INSERT INTO t VALUES (1, 7) ON CONFLICT (id) DO UPDATE SET v = 0 WHERE false => waits
        a: COMMIT
        b: ...
        a: TABLE t ORDER BY id => 1|7 2|5"

    a_key_that_stays_is_taken_after_the_wait: "
        a: BEGIN; DELETE FROM t WHERE id = 1
        b: INSERT INTO t VALUES (1, 5) => waits
        a: ROLLBACK
        b: ... => 23505
        a: BEGIN; UPDATE t SET v = 11 WHERE id = 1
        b: INSERT INTO t VALUES (1, 5) => waits
        a: COMMIT
        b: ... => 23505
        a: BEGIN; DELETE FROM t WHERE id = 1
        b: INSERT INTO t VALUES (1, 5) ON CONFLICT DO NOTHING => waits
        a: INSERT INTO t VALUES (1, 12) ON CONFLICT DO NOTHING; COMMIT
        b: ...
        a: BEGIN; DELETE FROM t WHERE id = 2
        b: BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO t VALUES (2, 5) ON CONFLICT DO NOTHING => waits
        a: COMMIT
        b: ... => 40001
        a: TABLE t => 1|12"

    an_open_snapshot_keeps_its_files: "
        b: INSERT INTO t SELECT n, 1 FROM generate_series(3, 1000) n
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1
        b: DELETE FROM t WHERE id > 500; OPTIMIZE t
        b: VACUUM RETAIN 0 HOURS
        b: DROP TABLE t
        b: VACUUM RETAIN 0 HOURS
        a: SELECT count(*), sum(v) FROM t => 1000|1028
        a: COMMIT; TABLE t => 42P01"

    vacuum_spares_the_files_of_an_open_transaction: "
        a: BEGIN; INSERT INTO t SELECT n, 1 FROM generate_series(3, 1000) n
        b: VACUUM RETAIN 0 HOURS
        a: COMMIT
        b: SELECT count(*), sum(v) FROM t => 1000|1028"
}

/// Which of the two fails depends on which asks last, so this is not a script.
#[tokio::test]
async fn a_deadlock_fails_one_transaction_and_the_other_goes_on() {
    let server = Server::start(&[]);
    let (a, b) = (server.connect().await, server.connect().await);
    value(&a, SETUP).await;
    value(&a, "BEGIN; UPDATE t SET v = v + 1 WHERE id = 1").await;
    value(&b, "BEGIN; UPDATE t SET v = v + 1 WHERE id = 2").await;
    let answers = tokio::join!(
        try_rows(&a, "UPDATE t SET v = v + 1 WHERE id = 2; COMMIT"),
        try_rows(&b, "UPDATE t SET v = v + 1 WHERE id = 1; COMMIT"),
    );
    let mut states = [answers.0, answers.1].map(|answer| answer.err().map(|(state, _)| state));
    states.sort();
    assert_eq!(states, [None, Some("40P01".to_owned())]);
    assert_eq!(value(&server.connect().await, "TABLE t ORDER BY id").await, "1|11\n2|21");
}
