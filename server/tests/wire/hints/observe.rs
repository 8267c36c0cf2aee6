//! The OBSERVE hint.

use super::Session;
use crate::raw::Raw;
use crate::server::failure;

const TABLE: &str =
    "CREATE TABLE t AS SELECT g AS id, nullif(g % 10, 0) AS k FROM generate_series(1, 1000) g;
    CREATE VIEW spread AS SELECT /*+ REPARTITION(4) */ * FROM t";
const COUNTED: &str = "SELECT /*+ OBSERVE(seen, count(*)) */ id FROM spread";

#[tokio::test]
async fn the_partitions_values_are_merged_into_a_notice_and_a_table() {
    let session = Session::start(&[], TABLE).await;
    let sql = "SELECT /*+ OBSERVE(quality, count(*) FILTER (WHERE k IS NULL) AS missing,
        round(avg(s.id), 1), count(DISTINCT k), max(id) FILTER (WHERE k > 9) AS none,
        string_agg(id::text, '<' ORDER BY id) FILTER (WHERE id < 4) AS first) */ id, k FROM spread s";
    session
        .check_plan(sql, &["ObserveExec: partitions=4", "Hint OBSERVE(quality): applied"], &[])
        .await;
    assert_eq!(
        session.notices(sql).await,
        [
            "observation quality: missing = 100, round(avg(s.id), 1) = 500.5, count(DISTINCT k) = 9, none = NULL, first = 1<2<3"
        ]
    );
    let recorded = "SELECT name, expression, value FROM system.observations
        WHERE pid = pg_backend_pid() AND observed_at <= clock_timestamp() AND expression IN ('missing', 'none')";
    assert_eq!(session.value(recorded).await, "quality|missing|100\nquality|none|NULL");
    assert_eq!(
        session.value(&format!("SELECT count(*), sum(id) FROM ({sql}) q")).await,
        "1000|500500"
    );
}

#[tokio::test]
async fn each_row_of_the_block_counts_once_whatever_reads_it() {
    let session = Session::start(&[], TABLE).await;
    for sql in [
        format!("{COUNTED} ORDER BY id LIMIT 1"),
        format!("SELECT count(*) FROM ({COUNTED}) q WHERE id < 5"),
        format!("SELECT count(*) FROM ({COUNTED}) q WHERE random() < 0.5"),
        format!("WITH c AS ({COUNTED}) SELECT count(*) FROM c a JOIN c b USING (id)"),
        format!("EXPLAIN ANALYZE {COUNTED}"),
        format!("CREATE TABLE copied AS {COUNTED}"),
        format!("INSERT INTO copied {COUNTED}"),
        format!("CACHE TABLE kept AS {COUNTED}"),
    ] {
        assert_eq!(session.notices(&sql).await, ["observation seen: count(*) = 1000"], "{sql}");
    }
    let empty = format!("{COUNTED} WHERE id < 0");
    assert_eq!(session.notices(&empty).await, ["observation seen: count(*) = 0"]);
    assert_eq!(session.notices(&format!("{COUNTED} LIMIT 1")).await.len(), 1);
    failure(&session.client, "SELECT /*+ OBSERVE(failed, count(*)) */ 1 / (id - 900) FROM spread")
        .await;
    assert_eq!(session.value("SELECT * FROM system.observations WHERE name = 'failed'").await, "");
}

#[tokio::test]
async fn a_block_that_runs_many_times_is_not_observed() {
    let session = Session::start(&[], TABLE).await;
    for (sql, reason) in [
        (
            "SELECT (SELECT /*+ OBSERVE(o, count(*)) */ id FROM t WHERE id = s.id) FROM spread s",
            "its SELECT refers to an enclosing query",
        ),
        (
            "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT /*+ OBSERVE(o, count(*)) */ n + 1 FROM r WHERE n < 3) TABLE r",
            "its SELECT runs again in each round of a recursive query",
        ),
    ] {
        assert_eq!(
            session.notices(sql).await,
            [format!("hint OBSERVE(o) was not applied: {reason}")]
        );
    }
}

#[tokio::test]
async fn the_notice_comes_before_the_command_completes_and_the_table_is_bounded() {
    let session = Session::start(&[], TABLE).await;
    let transcript = Raw::connect(&session.server).query(&format!("{COUNTED} WHERE id = 1"));
    let (notice, end) = (transcript.find("notice(observation"), transcript.find("SELECT 1"));
    assert!(notice.is_some() && notice < end, "{transcript}");
    let many = vec!["count(*)"; 600].join(", ");
    for name in ["older", "newer"] {
        session.value(&format!("SELECT /*+ OBSERVE({name}, {many}) */ 1")).await;
    }
    let counts =
        "SELECT name, count(*) FROM system.observations GROUP BY 1 ORDER BY min(statement_id)";
    assert_eq!(session.value(counts).await, "older|400\nnewer|600");
}
