//! Partition hints and clauses, and aggregates that need no shuffle.

use super::Session;

const TABLE: &str = "CREATE TABLE t AS SELECT g AS id, nullif(g % 8, 0) AS k, md5(g::text) AS name,
    CASE WHEN g % 5 = 0 THEN g % 100 ELSE 42 END AS skewed FROM generate_series(1, 80000) g";

fn are_near(sizes: &[u64], count: usize, size: u64) -> bool {
    sizes.len() == count && sizes.iter().all(|own| own.abs_diff(size) < size / 5)
}

#[tokio::test]
async fn each_hint_and_clause_shows_in_the_plan() {
    let session = Session::start(&[], TABLE).await;
    for (hint, operator) in [
        ("REPARTITION(5)", "round robin over 5"),
        ("REPARTITION(5, k)", "Hash([k@0], 5)"),
        ("REPARTITION(k)", "Hash([k@0], 3)"),
        ("REPARTITION_BY_RANGE(5, k)", "ranges over 5, keys=[k@0]"),
        ("REPARTITION_BY_RANGE(k)", "ranges over 3, keys=[k@0]"),
        ("REBALANCE", "rebalanced over 1, keys=[]"),
        ("REBALANCE(5)", "round robin over 5"),
        ("REBALANCE(5, k)", "rebalanced over 5, keys=[k@0]"),
    ] {
        let sql = format!("SELECT /*+ {hint} */ k FROM t");
        session.check_plan(&sql, &[operator, &format!("Hint {hint}: applied")], &[]).await;
        assert_eq!(
            session.value(&format!("SELECT count(*), sum(k) FROM ({sql}) q")).await,
            "80000|280000"
        );
    }
    let (hash, sort) = ("Hash([k@0], 3)", "SortExec: expr=[k@0 ASC NULLS LAST]");
    session.check_plan("SELECT k FROM t DISTRIBUTE BY k", &[hash], &["Sort"]).await;
    session.check_plan("SELECT k FROM t SORT BY k", &[sort], &["Repartition", "Merge"]).await;
    session.check_plan("SELECT k FROM t CLUSTER BY k", &[hash, sort], &["Merge"]).await;
    assert_eq!(
        session.notices("SELECT /*+ COALESCE(1) */ k FROM t WHERE id < 3 DISTRIBUTE BY k").await,
        ["hint COALESCE(1) was not applied: DISTRIBUTE BY overrides it"]
    );
    assert_eq!(
        session.notices("SELECT /*+ REBALANCE, REPARTITION(2) */ k FROM t WHERE id < 3").await,
        ["hint REPARTITION(2) was not applied: REBALANCE overrides it"]
    );
}

#[tokio::test]
async fn coalesce_leaves_the_projection_below_it_in_every_partition() {
    let session = Session::start(&[], TABLE).await;
    session.value("CREATE VIEW four AS SELECT /*+ REPARTITION(4) */ * FROM t").await;
    let plan = session.plan("SELECT /*+ COALESCE(1) */ md5(name) FROM four").await;
    let (above, below) = plan.split_once("CoalesceExec: partitions=1").expect(&plan);
    let (between, _) = below.split_once("RepartitionExec").expect(&plan);
    assert!(!above.contains("md5(") && between.contains("md5("), "{plan}");
}

#[tokio::test]
async fn ranges_are_even_and_reach_the_cache_and_the_files() {
    let session = Session::start(&[], TABLE).await;
    let ranged = "SELECT /*+ REPARTITION_BY_RANGE(4, name) */ * FROM t";
    session.value(&format!("CREATE TABLE stored AS {ranged}")).await;
    let files: Vec<u64> = session.file_sizes("stored").iter().map(|&rows| rows as u64).collect();
    assert!(are_near(&files, 4, 20_000), "{files:?}");
    let overlaps = |query| {
        format!(
            "SELECT count(*) FROM (SELECT min(name) <= lag(max(name)) OVER (ORDER BY p) AS overlap
             FROM (SELECT name, spark_partition_id() AS p FROM ({query}) q) r GROUP BY p) s WHERE overlap"
        )
    };
    for (query, before) in
        [(ranged, String::new()), ("TABLE c", format!("CACHE TABLE c AS {ranged}"))]
    {
        session.value(&before).await;
        let sizes = session.sizes(query).await;
        assert!(are_near(&sizes, 4, 20_000), "{sizes:?}");
        assert_eq!(session.value(&overlaps(query)).await, "0");
    }
    assert_eq!(session.value("SELECT partitions FROM system.cache").await, "4");
}

#[tokio::test]
async fn ranges_of_more_rows_than_fit_in_memory_wait_on_disk() {
    let session = Session::start(&["--memory-limit", "32MB"], "").await;
    let wide = "SELECT /*+ REPARTITION_BY_RANGE(2, g) */ g, repeat('x', 100) || g AS pad
        FROM generate_series(1, 400000) g";
    let sql = format!("SELECT count(*), sum(g), max(length(pad)) FROM ({wide}) q");
    assert_eq!(session.value(&sql).await, "400000|80000200000|106");
}

#[tokio::test]
async fn rebalancing_splits_only_skewed_keys_and_follows_the_advisory_size() {
    let session = Session::start(&[], TABLE).await;
    let query = "SELECT /*+ REBALANCE(4, skewed) */ skewed FROM t";
    let sizes = session.sizes(query).await;
    assert!(are_near(&sizes, 4, 20_000), "{sizes:?}");
    let split = format!(
        "SELECT skewed FROM ({query}) q GROUP BY 1 HAVING count(DISTINCT spark_partition_id()) > 1"
    );
    assert_eq!(session.value(&split).await, "42");
    assert_eq!(session.sizes("SELECT /*+ REBALANCE */ id FROM t").await, [80_000]);
    // The integers take 320,000 bytes.
    session.value("SET spark.sql.adaptive.advisoryPartitionSizeInBytes = '64kB'").await;
    for (name, hint) in [("dealt", "REBALANCE"), ("keyed", "REBALANCE(id)")] {
        session.value(&format!("CREATE TABLE {name} AS SELECT /*+ {hint} */ id FROM t")).await;
        let sizes: Vec<u64> = session.file_sizes(name).iter().map(|&rows| rows as u64).collect();
        assert!(are_near(&sizes, 5, 16_000), "{sizes:?}");
    }
}

#[tokio::test]
async fn aggregates_on_a_caches_keys_have_no_exchange() {
    let session = Session::start(&[], TABLE).await;
    let queries = [
        "SELECT k, count(*), sum(id) FROM {} WHERE id > 9 GROUP BY k",
        "SELECT skewed, k, max(name) FROM {} GROUP BY 1, 2",
        "SELECT k, count(DISTINCT skewed) FROM {} GROUP BY k",
    ];
    let mut expected = Vec::new();
    for query in queries {
        expected.push(session.value(&(query.replace("{}", "t") + " ORDER BY 1, 2")).await);
    }
    session.value("CACHE TABLE c AS SELECT * FROM t CLUSTER BY k").await;
    for (fast_paths, operator) in
        [("on", "FusedAggregateExec: partitions=3"), ("off", "SinglePartitioned")]
    {
        session.value(&format!("SET firesteel.fast_paths = {fast_paths}")).await;
        for (query, expected) in queries.iter().zip(&expected) {
            let sql = query.replace("{}", "c");
            session.check_plan(&sql, &[operator], &["RepartitionExec", "Coalesce"]).await;
            assert_eq!(session.value(&(sql + " ORDER BY 1, 2")).await, *expected);
        }
        session
            .check_plan("SELECT * FROM c ORDER BY k", &["SortPreservingMerge"], &["SortExec"])
            .await;
        assert_eq!(
            session.value("SELECT count(*) FROM (SELECT DISTINCT skewed FROM c) q").await,
            "21"
        );
    }
}

#[tokio::test]
async fn the_final_merge_is_parallel_when_the_estimate_is_far_too_low() {
    let session = Session::start(&[], TABLE).await;
    let sql = "SELECT name, count(*) FROM (SELECT /*+ REPARTITION(8) */ * FROM t) q
        WHERE id > 0 AND name <> '' GROUP BY name";
    session.check_plan(sql, &["MergeGroupsExec"], &["MergeGroupsExec: partitions=1,"]).await;
    let sql = "SELECT g, count(*) FROM (SELECT /*+ REPARTITION(8) */ unnest(string_to_array(repeat('a,', 100000), ',')) AS g) q GROUP BY g";
    session.check_plan(sql, &["mode=FinalPartitioned"], &[]).await;
}
