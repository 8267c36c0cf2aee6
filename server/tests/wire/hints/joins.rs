//! Join hints, and joins that need no shuffle.

use super::Session;
use crate::server::rows;

const TABLES: &str = "
    CREATE TABLE big AS SELECT g AS id, nullif(g % 50, 0) AS k FROM generate_series(1, 2000) g;
    CREATE TABLE small AS SELECT g AS id, nullif(g % 70, 7) AS k FROM generate_series(1, 100) g";
const EXCHANGES: &[&str] = &["RepartitionExec", "CoalescePartitionsExec"];

fn hinted(hints: &str) -> String {
    format!("SELECT /*+ {hints} */ big.id FROM big JOIN small ON big.k = small.k")
}

#[tokio::test]
async fn each_hint_chooses_its_operator_and_side() {
    let session = Session::start(&[], TABLES).await;
    for (names, operator, shuffles) in [
        ("BROADCAST broadcastjoin MAPJOIN", "SharedJoinExec", 0),
        ("MERGE SHUFFLE_MERGE MergeJoin", "SortMergeJoinExec", 2),
        ("SHUFFLE_HASH", "HashJoinExec: mode=Partitioned", 2),
        ("SHUFFLE_REPLICATE_NL", "NestedLoopJoinExec", 0),
    ] {
        for (name, side) in names.split(' ').flat_map(|name| [(name, "big"), (name, "small")]) {
            let sql = hinted(&format!("{name}({side})"));
            let applied = format!("Hint {}({side}): applied", name.to_uppercase());
            session.check_plan(&sql, &[operator, &applied], &[]).await;
            let plan = session.plan(&sql).await;
            assert_eq!(plan.matches("RepartitionExec").count(), shuffles, "{plan}");
            let first = plan.split("table=").nth(1).unwrap();
            assert!(first.starts_with(side) || operator == "SortMergeJoinExec", "{plan}");
            assert_eq!(session.notices(&sql).await, [""; 0]);
        }
    }
}

#[tokio::test]
async fn hints_that_lose_or_cannot_apply_say_why() {
    let session = Session::start(&[], TABLES).await;
    let other = |hint: &str, from: &str| format!("SELECT /*+ {hint} */ 1 FROM {from}");
    let floats = "big JOIN small ON big.k::float8 = small.k::float8 AND big.id = small.id";
    for (sql, operator, loser, reason) in [
        (
            hinted("MERGE(big), BROADCAST(big)"),
            "SortMerge",
            "BROADCAST(big)",
            "MERGE(big) overrides it",
        ),
        (
            hinted("MERGE(small), BROADCAST(big)"),
            "SharedJoin",
            "MERGE(small)",
            "BROADCAST(big) overrides it",
        ),
        (
            hinted("SHUFFLE_HASH(big), MERGE(small)"),
            "SortMerge",
            "SHUFFLE_HASH(big)",
            "MERGE(small) overrides it",
        ),
        (
            hinted("SHUFFLE_REPLICATE_NL(big), SHUFFLE_HASH(small)"),
            "Partitioned",
            "SHUFFLE_REPLICATE_NL(big)",
            "SHUFFLE_HASH(small) overrides it",
        ),
        (
            hinted("BROADCAST(big, small)"),
            "SharedJoin",
            "BROADCAST(big)",
            "the other side of its join has the same hint, and is smaller",
        ),
        (hinted("SKEW(big)"), "SharedJoin", "SKEW(big)", "it is unknown"),
        (
            other("MERGE(big)", "big b JOIN small USING (k)"),
            "SharedJoin",
            "MERGE(big)",
            "no relation in its FROM clause has that name",
        ),
        (
            other("MERGE(big)", "big"),
            "table=big",
            "MERGE(big)",
            "there is no join above that relation",
        ),
        (
            other("MERGE(big), SHUFFLE_REPLICATE_NL(small)", "big JOIN small ON big.k < small.k"),
            "NestedLoop",
            "MERGE(big)",
            "its join has no equality keys",
        ),
        (
            other("SHUFFLE_HASH(big)", "big, small"),
            "CrossJoin",
            "SHUFFLE_HASH(big)",
            "its join has no equality keys",
        ),
        (
            other("SHUFFLE_REPLICATE_NL(big)", "big LEFT JOIN small USING (k)"),
            "SharedJoin",
            "SHUFFLE_REPLICATE_NL(big)",
            "its join is neither an inner nor a cross join",
        ),
        (
            other("MERGE(big)", floats),
            "HashJoin",
            "MERGE(big)",
            "a floating-point value can be merged only as the last key",
        ),
    ] {
        let line = format!("Hint {loser}: not applied: {reason}");
        session.check_plan(&sql, &[operator, &line], &[]).await;
        assert_eq!(
            session.notices(&sql).await,
            [format!("hint {loser} was not applied: {reason}")]
        );
    }
}

#[tokio::test]
async fn hints_work_in_views_subqueries_and_inserts() {
    let session = Session::start(&[], TABLES).await;
    session.value(&format!("CREATE VIEW merged AS {}", hinted("MERGE('public.small')"))).await;
    for sql in [
        "SELECT * FROM merged",
        "WITH c AS (SELECT k FROM small) SELECT /*+ MERGE(c) */ id FROM big JOIN c USING (k)",
        "SELECT id FROM big WHERE k IN (SELECT /*+ MERGE(small) */ k FROM small)",
        "SELECT id FROM big WHERE NOT EXISTS (SELECT /*+ MERGE(s) */ 1 FROM small s WHERE s.k = big.k)",
    ] {
        session.check_plan(sql, &["SortMergeJoinExec"], &["not applied"]).await;
    }
    let insert = format!("INSERT INTO small {}", hinted("MERGE(big), SHUFFLE_HASH(small)"));
    let expected = session.value("SELECT count(*) + 100 FROM merged").await;
    let overridden = "hint SHUFFLE_HASH(small) was not applied: MERGE(big) overrides it";
    assert_eq!(session.notices(&insert).await, [overridden]);
    assert_eq!(session.value("SELECT count(*) FROM small").await, expected);
}

/// Each makes a key of its type from an integer `k`.
const KEYS: &[&str] = &[
    "k",
    "k::bigint * 10000000000",
    "repeat('key ', k % 5) || k",
    "k % 2 = 0",
    "date '2030-01-01' + k",
    "(k / 4.0)::numeric(8, 2)",
    "round(k::numeric / 2, id % 3 + 1)",
    "CASE k WHEN 1 THEN '-0'::float8 WHEN 2 THEN 0 WHEN 3 THEN 'NaN' WHEN 4 THEN -'NaN'::float8 ELSE k END",
    "CASE WHEN id % 2 = 0 THEN k * interval '1 day' ELSE k * interval '24 hours' END",
    "md5(k::text)::uuid",
    "ARRAY[k % 3, nullif(k % 4, 1)]",
    "to_jsonb(k)",
];

/// `{a}` and `{b}` are where hints on those tables go.
const JOINS: &[&str] = &[
    "SELECT {a} {b} a.id, b.id FROM a JOIN b ON {on}",
    "SELECT {a} {b} a.id, b.id FROM a LEFT JOIN b ON {on}",
    "SELECT {a} {b} a.id, b.id FROM a RIGHT JOIN b ON {on}",
    "SELECT {a} {b} a.id, b.id FROM a FULL JOIN b ON {on}",
    "SELECT {a} id FROM a WHERE EXISTS (SELECT {b} 1 FROM b WHERE {on})",
    "SELECT {a} id FROM a WHERE NOT EXISTS (SELECT {b} 1 FROM b WHERE {on})",
];
const OTHER_JOINS: &[&str] = &[
    "SELECT {a} {b} a.id, b.id FROM a CROSS JOIN b",
    "SELECT {a} id FROM a WHERE k NOT IN (SELECT {b} k FROM b)",
    "SELECT {a} id FROM a WHERE k NOT IN (SELECT {b} k FROM b WHERE k IS NOT NULL AND id > 20)",
    "SELECT {a} id, k IN (SELECT {b} k FROM b WHERE b.g = a.g) FROM a",
];
const CONDITIONS: &[&str] = &[
    "a.k = b.k",
    "a.k = b.k AND a.g = b.g AND (a.id + b.id) % 3 <> a.g",
    "a.k IS NOT DISTINCT FROM b.k",
    "a.k = b.k AND nullif(a.id % 3, 0) < b.g",
    "a.g < b.g AND a.id > b.id",
];

#[tokio::test]
async fn no_hint_changes_the_rows_of_any_join() {
    let session = Session::start(&[], "").await;
    let sorted = async |sql: &str| {
        let mut found = rows(&session.client, sql).await;
        found.sort_unstable();
        found
    };
    for (position, key) in KEYS.iter().enumerate() {
        for (name, count, modulus, least) in [("a", 40, 11, 0), ("b", 30, 13, 1)] {
            let setup = format!(
                "DROP TABLE IF EXISTS {name};
                 CREATE TEMP TABLE {name} AS SELECT id, {key} AS k, id % 4 AS g
                 FROM (SELECT id, nullif(id % {modulus} + {least}, 6) AS k FROM generate_series(1, {count}) id) s"
            );
            session.value(&setup).await;
        }
        // The later conditions test nothing that depends on the key's type.
        let conditions = if position == 0 { CONDITIONS } else { &CONDITIONS[..2] };
        let with_each = |join: &'static &str| conditions.iter().map(|on| join.replace("{on}", on));
        let others = OTHER_JOINS.iter().map(ToString::to_string);
        for join in JOINS.iter().flat_map(with_each).chain(others) {
            let unhinted = |sql: &str| sql.replace("{a}", "").replace("{b}", "");
            let expected = sorted(&unhinted(&join)).await;
            for hint in ["BROADCAST", "MERGE", "SHUFFLE_HASH", "SHUFFLE_REPLICATE_NL"] {
                for side in ["a", "b"] {
                    let comment = format!("/*+ {hint}({side}) */");
                    let sql = unhinted(&join.replace(&format!("{{{side}}}"), &comment));
                    assert_eq!(sorted(&sql).await, expected, "{sql} with keys {key}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_merge_joins_runs_of_keys_that_span_batches() {
    let setup = "CREATE TABLE a AS SELECT g AS id, nullif(g / 9000, 2) AS k FROM generate_series(1, 40000) g;
        CREATE TABLE b AS SELECT g AS id, nullif(g % 7, 1) AS k FROM generate_series(1, 30) g";
    let session = Session::start(&[], setup).await;
    for join in JOINS {
        let join = join.replace("a.id, b.id", "a.id * 100 + b.id AS id").replace("{b}", "");
        let join = join.replace("{on}", "a.k = b.k AND a.id % 40 < b.id");
        let total =
            |hint| format!("SELECT count(*), sum(id) FROM ({}) j", join.replace("{a}", hint));
        assert_eq!(session.value(&total("/*+ MERGE(a) */")).await, session.value(&total("")).await);
    }
}

#[tokio::test]
async fn only_caches_that_are_partitioned_alike_join_without_a_shuffle() {
    let session = Session::start(&[], TABLES).await;
    for (name, hint, columns, table) in [
        ("a", "4, k", "*", "big"),
        ("b", "4, k", "*", "small"),
        ("fewer", "2, k", "*", "small"),
        ("wide", "4, k", "id, k::bigint AS k", "small"),
        ("a_pair", "4, k, id", "*", "big"),
        ("b_pair", "4, k, id", "*", "small"),
        ("reversed", "4, id, k", "*", "small"),
    ] {
        let sql = format!(
            "CACHE TABLE {name} AS SELECT /*+ REPARTITION({hint}) */ {columns} FROM {table}"
        );
        session.value(&sql).await;
    }
    for (left, right, keys, shuffles) in [
        ("a", "b", "k", 0),
        ("a", "b", "id, k", 0),
        ("a_pair", "b_pair", "id, k", 0),
        ("a", "fewer", "k", 1),
        ("a", "wide", "k", 1),
        ("a_pair", "reversed", "id, k", 1),
        ("a_pair", "b_pair", "k", 2),
        ("a", "b", "id", 2),
    ] {
        for kind in ["INNER", "LEFT", "FULL"] {
            let join = |hint: &str| {
                format!(
                    "SELECT /*+ {hint} */ l.k FROM {left} l {kind} JOIN {right} r USING ({keys})"
                )
            };
            let total = |hint| format!("SELECT count(*), sum(k) FROM ({}) j", join(hint));
            let expected = session.value(&total("BROADCAST(r)")).await;
            for hint in ["", "MERGE(l)", "SHUFFLE_HASH(r)"] {
                assert_eq!(session.value(&total(hint)).await, expected, "{}", join(hint));
                let plan = session.plan(&join(hint)).await;
                match shuffles {
                    0 => session.check_plan(&join(hint), &[], EXCHANGES).await,
                    _ if hint.is_empty() => {}
                    _ => assert_eq!(plan.matches("RepartitionExec").count(), shuffles, "{plan}"),
                }
            }
        }
    }
    let grouped = "SELECT a.k, count(*) FROM a JOIN b USING (k) GROUP BY a.k";
    session.check_plan(grouped, &["mode=FinalPartitioned"], EXCHANGES).await;
}

#[tokio::test]
async fn clustered_caches_merge_without_a_shuffle_or_a_sort() {
    let session = Session::start(&[], TABLES).await;
    let expected = session.value("SELECT count(*) FROM big JOIN small USING (k)").await;
    session.value("CACHE TABLE a AS SELECT * FROM big CLUSTER BY k").await;
    session.value("CACHE TABLE b AS SELECT * FROM small CLUSTER BY k").await;
    let sql = "SELECT /*+ MERGE(a) */ count(*) FROM a JOIN b USING (k)";
    session.check_plan(sql, &["SortMergeJoinExec"], &["RepartitionExec", "SortExec"]).await;
    assert_eq!(session.value(sql).await, expected);
}
