//! What each `spark.*` setting does.

use std::sync::Arc;

use arrow::array::Int64Array;

use super::Session;
use crate::files::{write_numbers, write_parquet};
use crate::server::{counter, failure};

#[tokio::test]
async fn no_file_has_more_than_the_most_records() {
    let session = Session::start(&[], "SET spark.sql.files.maxRecordsPerFile = 9000").await;
    let numbers = "g FROM generate_series(1, 20000) g";
    session.value(&format!("CREATE TABLE plain AS SELECT {numbers}")).await;
    session.value(&format!("CREATE TABLE halves AS SELECT /*+ REPARTITION(2) */ {numbers}")).await;
    assert_eq!(session.file_sizes("plain"), [2000, 9000, 9000]);
    assert_eq!(session.file_sizes("halves"), [1000, 1000, 9000, 9000]);
    assert_eq!(session.value("SELECT count(*), sum(g) FROM halves").await, "20000|200010000");
}

#[tokio::test]
async fn the_broadcast_threshold_caps_what_is_shared_without_a_hint() {
    let session =
        Session::start(&[], "CREATE TABLE t AS SELECT generate_series(1, 1000) AS g").await;
    for (threshold, operator) in [
        ("auto", "SharedJoin"),
        ("'10MB'", "SharedJoin"),
        ("1000", "mode=Partitioned"),
        ("-1", "mode=Partitioned"),
    ] {
        session.value(&format!("SET spark.sql.autoBroadcastJoinThreshold = {threshold}")).await;
        let join = "count(*) FROM t a JOIN t b USING (g)";
        session.check_plan(&format!("SELECT {join}"), &[operator], &[]).await;
        session
            .check_plan(&format!("SELECT /*+ BROADCAST(a) */ {join}"), &["SharedJoin"], &[])
            .await;
        assert_eq!(session.value(&format!("SELECT {join}")).await, "1000");
    }
}

#[tokio::test]
async fn without_pushdown_no_row_group_is_skipped() {
    let session = Session::start(&[], "SET firesteel.storage_cache = off").await;
    let path = session.server.path("numbers.parquet");
    write_numbers(&path, 0..50_000);
    let sql = format!("SELECT n FROM read_parquet('{}') WHERE n = 7", path.display());
    for (setting, skipped) in [(true, 4), (false, 0)] {
        session.value(&format!("SET spark.sql.parquet.filterPushdown = {setting}")).await;
        assert_eq!(
            counter(&session.client, &sql, "FileScanExec", "row_groups_skipped").await,
            skipped
        );
        assert_eq!(session.value(&sql).await, "7");
    }
}

#[tokio::test]
async fn merged_schemas_have_the_columns_of_every_file() {
    let session = Session::start(&[], "").await;
    let folder = session.server.path("parts");
    let one = |value| Arc::new(Int64Array::from(vec![value])) as _;
    write_parquet(&folder.join("1.parquet"), 10, vec![("n", one(1)), ("old", one(10))]);
    write_parquet(&folder.join("2.parquet"), 10, vec![("n", one(2)), ("new", one(20))]);
    let (folder, merged) = (folder.display(), "1|10|NULL\n2|NULL|20");
    let read = format!("SELECT * FROM read_parquet('{folder}') ORDER BY n");
    assert_eq!(failure(&session.client, &read).await.0, "22P04");
    session.value("SET spark.sql.parquet.mergeSchema = true").await;
    assert_eq!(session.value(&read).await, merged);
    session.value("RESET spark.sql.parquet.mergeSchema").await;
    let create =
        format!("CREATE TABLE t USING parquet OPTIONS (mergeSchema 'true') LOCATION '{folder}'");
    session.value(&format!("{create}; CACHE TABLE t")).await;
    assert_eq!(session.value("SELECT * FROM t ORDER BY n").await, merged);
}

#[tokio::test]
async fn resource_settings_are_kept_with_a_notice() {
    let session = Session::start(&[], "").await;
    for name in ["spark.executor.memory", "spark.serializer", "spark.dynamicAllocation.enabled"] {
        let notice = format!("{} has no effect: it is for a Spark cluster", name.to_lowercase());
        assert_eq!(session.notices(&format!("SET {name} = '4g'")).await, [notice]);
        assert_eq!(session.value(&format!("SHOW {name}")).await, "4g");
    }
}
