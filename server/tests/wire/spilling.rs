//! Under a tight memory limit, queries spill and give the answers of a server with room to spare.

use tokio_postgres::Client;

use crate::server::{Server, counter, eventually, failure, rows, temporary_files, value};

/// `hot` has one key for most rows, and both tables have NULL keys and keys of their own.
const TABLES: &str = "
    CREATE TEMP VIEW numbers AS SELECT n FROM generate_series(1, 40000) n;
    CREATE TABLE a AS SELECT n, nullif(n % 30000, 7) k, CASE WHEN n % 50 = 0 THEN n ELSE 1 END hot,
        (n % 20000 - 100)::float8 * -1 f, ARRAY[n % 25000, NULL] list, md5(n::text) || n t
        FROM numbers;
    CREATE TABLE b AS SELECT n, nullif(n % 35000 + 5000, 5007) k,
        CASE WHEN n % 20000 = 1 THEN 1 ELSE n + 9 END hot, (n % 30000)::float8 f,
        ARRAY[n, NULL] list, md5((2 * n)::text) || 2 * n t FROM numbers";

struct Pair {
    tight: (Server, Client),
    roomy: (Server, Client),
}

impl Pair {
    async fn start() -> Self {
        let start = async |limit| {
            let server = Server::start(&["--memory-limit", limit]);
            let client = server.connect().await;
            value(&client, TABLES).await;
            (server, client)
        };
        Self { tight: start("4MB").await, roomy: start("1GB").await }
    }

    async fn set(&self, setting: &str) {
        value(&self.tight.1, &format!("SET {setting}")).await;
    }

    /// `operator` must spill.
    async fn compare(&self, sql: &str, operator: &str) {
        assert_eq!(rows(&self.tight.1, sql).await, rows(&self.roomy.1, sql).await, "{sql}");
        assert!(counter(&self.tight.1, sql, operator, "spilled_bytes").await > 0);
    }

    async fn finish(self) {
        let (server, client) = self.tight;
        eventually("all is freed", async || is_at_rest(&server, &client).await).await;
    }
}

pub async fn is_at_rest(server: &Server, client: &Client) -> bool {
    let held = value(client, "SELECT query_bytes, spill_bytes FROM system.memory").await;
    held == "0|0" && temporary_files(server).is_empty()
}

fn digest(query: &str) -> String {
    format!("SELECT count(*), sum(('0x' || left(md5(q::text), 7))::int) FROM ({query}) q")
}

fn joins(condition: &str) -> Vec<String> {
    let kinds = ["", "LEFT", "RIGHT", "FULL"];
    let pairs = kinds
        .map(|kind| format!("SELECT /*+ HINT */ a.t, b.t FROM a {kind} JOIN b ON {condition}"));
    let tests = [("a", "b"), ("b", "a")].into_iter().flat_map(|(outer, inner)| {
        ["", "NOT"].map(|not| format!("SELECT t FROM {outer} WHERE {not} EXISTS (SELECT FROM {inner} WHERE {condition} AND a.t <> b.t)"))
    });
    pairs.into_iter().chain(tests).map(|own| digest(&own)).collect()
}

#[tokio::test]
async fn every_kind_of_join_spills_even_with_one_large_key() {
    let pair = Pair::start().await;
    for condition in ["a.k = b.k", "a.hot = b.hot AND a.n % 3 <> b.n % 3"] {
        for (sql, side) in joins(condition).iter().zip(["a", "b", "a", "a"].iter().cycle()) {
            pair.compare(&sql.replace("HINT", &format!("BROADCAST({side})")), "JoinExec").await;
        }
    }
    pair.finish().await;
}

#[tokio::test]
async fn plain_joins_spill_too() {
    let pair = Pair::start().await;
    let sql =
        |hint: &str, rest: &str| digest(&format!("SELECT /*+ {hint} */ a.t, b.t FROM a {rest}"));
    for (hint, rest, operator) in [
        ("SHUFFLE_HASH(a)", "FULL JOIN b USING (hot)", "HashJoinExec"),
        ("BROADCAST(a)", "LEFT JOIN b USING (f)", "HashJoinExec"),
        ("BROADCAST(a)", "JOIN b USING (list)", "JoinExec"),
        ("BROADCAST(a)", "JOIN b ON a.k IS NOT DISTINCT FROM b.k", "JoinExec"),
        ("MERGE(a)", "FULL JOIN b USING (hot)", "SortExec"),
        ("BROADCAST(a)", "CROSS JOIN (SELECT t FROM b WHERE n < 3) b", "CrossJoinExec"),
        ("BROADCAST(a)", "FULL JOIN (SELECT * FROM b WHERE n < 4) b ON a.n < b.n", "NestedLoop"),
    ] {
        pair.compare(&sql(hint, rest), operator).await;
    }
    // The probe side's partitions must outlast the spill, as the grouping relies on them.
    let grouped = digest(
        "SELECT /*+ BROADCAST(a) */ b.k, max(a.t), count(*) FROM a
         JOIN (SELECT /*+ REPARTITION(5, k) */ * FROM b WHERE n < 900) b ON a.n = b.n GROUP BY b.k",
    );
    pair.compare(&grouped, "JoinExec").await;
    pair.set("firesteel.fast_paths = off").await;
    pair.compare(&grouped, "HashJoinExec").await;
    for sql in &joins("a.k = b.k")[3..6] {
        pair.compare(&sql.replace("/*+ HINT */", ""), "HashJoinExec").await;
    }
    pair.finish().await;
}

#[tokio::test]
async fn aggregates_sorts_and_windows_spill() {
    let pair = Pair::start().await;
    let window = |calls: &str| digest(&format!("SELECT t, {calls} FROM a"));
    let first =
        |order: &str| format!("SELECT t FROM (TABLE a UNION ALL TABLE b) u ORDER BY {order}");
    let groups = digest(
        "SELECT t, sum(n), min(t || 'x'), avg(k) FROM (TABLE a UNION ALL TABLE b) u GROUP BY t",
    );
    let ranks = window(
        "rank() OVER (PARTITION BY hot ORDER BY t), lag(t) OVER (PARTITION BY hot ORDER BY t)",
    );
    for (sql, operator) in [
        (groups, "MergeGroupsExec"),
        (digest("SELECT n / 20, string_agg(t, '' ORDER BY k) FROM a GROUP BY n / 20"), "SortExec"),
        (first("f DESC, list, t"), "SortExec"),
        (first("t LIMIT 30000"), "SortExec"),
        (window("sum(n) OVER (PARTITION BY k ORDER BY t), list"), "WindowExec"),
        (ranks.clone(), "WindowExec"),
        (window("max(t) FILTER (WHERE n % 2 = 0) OVER (), count(*) OVER ()"), "WindowAggExec"),
        (window("ntile(7) OVER (PARTITION BY hot ORDER BY n)"), "WindowAggExec"),
        (
            digest("WITH c AS MATERIALIZED (TABLE a) SELECT t FROM c UNION ALL SELECT t FROM c"),
            "SharedExec",
        ),
        (digest("SELECT /*+ REPARTITION_BY_RANGE(3, n) */ n, t FROM a"), "RangesExec"),
    ] {
        pair.compare(&sql, operator).await;
    }
    pair.set("firesteel.fast_paths = off").await;

    pair.set("spark.sql.shuffle.partitions = 17").await;
    pair.compare(&ranks, "SortExec").await;
    pair.finish().await;
}

/// It needs room for the groups of a whole batch, which the limit of the other tests may not leave.
#[tokio::test]
async fn the_plain_aggregate_spills() {
    let server = Server::start(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    value(&client, "SET firesteel.fast_paths = off; SET spark.sql.shuffle.partitions = 1").await;
    let groups = "SELECT count(*) c FROM generate_series(1, 800000) n GROUP BY n % 400000";
    let sql = format!("SELECT count(*), max(c) FROM ({groups}) g");
    assert_eq!(value(&client, &sql).await, "400000|2");
    assert!(counter(&client, &sql, "AggregateExec", "spilled_bytes").await > 0);
}

/// Two inputs that spill at once into one output are what deadlocks DataFusion's shuffle.
#[tokio::test]
async fn a_shuffle_that_spills_does_not_deadlock() {
    let server = Server::start(&["--memory-limit", "1MB"]);
    let client = server.connect().await;
    let half = "SELECT n, repeat('x', 100) || n t FROM generate_series(1, 50000) n";
    let sql = format!(
        "SELECT count(*), min(right(t, 2)) FROM (SELECT /*+ REPARTITION(2, n) */ * FROM ({half} UNION ALL {half}) u) r"
    );
    for _ in 0..8 {
        assert_eq!(value(&client, &sql).await, "100000|00");
    }
    let plan = value(&client, &format!("EXPLAIN ANALYZE {sql}")).await;
    assert!(
        plan.lines().any(|line| line.contains("Repartition") && line.contains("spilled_bytes")),
        "{plan}"
    );
}

#[tokio::test]
async fn rows_are_sorted_even_if_one_batch_is_larger_than_memory() {
    let server = Server::start(&["--memory-limit", "32MB"]);
    let wide =
        "SELECT n, repeat('x', 20000) t FROM generate_series(1, 8000) n ORDER BY -n OFFSET 7998";
    assert_eq!(
        value(&server.connect().await, &format!("SELECT n, length(t) FROM ({wide}) s")).await,
        "2|20000\n1|20000"
    );
}

#[tokio::test]
async fn an_oversized_broadcast_falls_back_with_a_notice() {
    let server = Server::start(&["--memory-limit", "2MB"]);
    let mut client = crate::raw::Raw::connect(&server);
    let answer = client.query(
        "SELECT /*+ BROADCAST(a) */ count(*) FROM generate_series(1, 400000) a JOIN generate_series(1, 9) b ON a = b",
    );
    assert!(
        answer.contains("notice(hint BROADCAST(a) was not applied: that side does not fit"),
        "{answer}"
    );
    assert!(answer.contains("row(9)"), "{answer}");
}

#[tokio::test]
async fn what_cannot_fit_fails_alone_and_leaves_nothing() {
    let mut server = Server::start(&["--memory-limit", "8MB", "--spill-limit", "2MB"]);
    let client = server.connect().await;
    let many = "FROM generate_series(1, 2000000) n";
    for (sql, cause) in [
        (format!("SELECT n {many} ORDER BY -n"), "spill space"),
        (
            format!("SELECT string_agg(n::text, '' ORDER BY n) {many} GROUP BY -n::float8"),
            "spill space",
        ),
        (format!("SELECT array_agg(md5(n::text)) {many}"), "needs"),
        ("SELECT repeat('x', 900000000)".to_owned(), "needs"),
        (format!("SELECT repeat('x', 100000 + n) {many}"), "needs"),
        (format!("SELECT generate_series(1, 100000 + n) {many}"), "needs"),
    ] {
        let (state, message) = failure(&client, &sql).await;
        assert!(state == "53200" && message.contains(cause), "{state} {message} in {sql}");
        eventually("all is freed", async || is_at_rest(&server, &client).await).await;
    }
    assert_eq!(value(&client, &format!("SELECT count(*) {many}")).await, "2000000");

    crate::files::write(&server.path("data dir/cache/spill-left"), "by a crash");
    assert_eq!(temporary_files(&server).len(), 1);
    server.restart();
    assert_eq!(temporary_files(&server).len(), 0);
}
