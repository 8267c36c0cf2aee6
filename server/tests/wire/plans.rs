//! Rewrites that save work: where each applies, where it must not, and that the answers stay the
//! same.

use tokio_postgres::Client;

use crate::server::{Server, counter, rows, value};

async fn with_sales(server: &Server) -> Client {
    let client = server.connect().await;
    let tables = "CREATE TABLE sales AS
            SELECT n, n % 20 AS shop, n % 997 AS item, n * 7 % 1001 AS amount
            FROM generate_series(1, 100000) n;
        CREATE TABLE shops AS SELECT n AS shop, 'region ' || n % 3 AS region FROM generate_series(0, 19) n;
        CREATE TABLE items AS SELECT n AS item, 'item ' || n AS name FROM generate_series(0, 996) n;
        CACHE TABLE sales; CACHE TABLE shops; CACHE TABLE items";
    value(&client, tables).await;
    client
}

/// The plan of `sql`, whose rows must be those of the plain operators.
async fn checked_plan(client: &Client, sql: &str) -> String {
    let plain = format!("SET LOCAL firesteel.fast_paths = off; {sql}");
    let (mut tuned, mut plain) = (rows(client, sql).await, rows(client, &plain).await);
    tuned.sort();
    plain.sort();
    assert!(tuned == plain && !tuned.is_empty(), "{sql}");
    value(client, &format!("EXPLAIN {sql}")).await
}

#[tokio::test]
async fn only_the_leaders_reach_a_ranking_window() {
    let server = Server::start(&[]);
    let client = with_sales(&server).await;
    let ranked = |more: &str| {
        format!(
            "SELECT * FROM (SELECT n, rank() OVER w AS r {more} FROM sales
             WINDOW w AS (PARTITION BY shop ORDER BY amount DESC)) ranked WHERE r <= 3"
        )
    };
    assert!(checked_plan(&client, &ranked("")).await.contains("WindowTopExec"));
    assert!(counter(&client, &ranked(""), "WindowTopExec", "rows").await < 2000);
    let all = ", count(*) OVER (w RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)";
    assert!(!checked_plan(&client, &ranked(all)).await.contains("WindowTopExec"));
}

#[tokio::test]
async fn subtotals_are_joined_in_place_of_rows() {
    let server = Server::start(&[]);
    let client = with_sales(&server).await;
    let sql = "SELECT region, count(*), sum(amount), min(n) FILTER (WHERE item > 5)
        FROM sales JOIN shops USING (shop) GROUP BY region";
    checked_plan(&client, sql).await;
    assert_eq!(counter(&client, sql, "SharedJoinExec", "rows").await, 20);
    // The join drops the rows that would divide by zero.
    let sql = "SELECT region, sum(100 / shop) FROM sales JOIN shops USING (shop)
        WHERE region <> 'region 0' GROUP BY region";
    assert!(!checked_plan(&client, sql).await.contains("subtotal"));
}

#[tokio::test]
async fn keys_that_others_determine_are_not_grouped_by() {
    let server = Server::start(&[]);
    let client = with_sales(&server).await;
    let sql = "SELECT shop, shop - 1, count(*) FROM sales GROUP BY 1, 2";
    assert!(checked_plan(&client, sql).await.contains("keys=[shop@1],"));
    // `item` looks unique, but one repeats under another name.
    value(&client, "INSERT INTO items VALUES (7, 'twin'), (8, 'item 8')").await;
    let sql = "SELECT i.item, name, count(DISTINCT shop), count(DISTINCT amount)
        FROM sales JOIN items i USING (item) GROUP BY 1, 2";
    assert!(checked_plan(&client, sql).await.contains("NumberKeysExec"));
}

#[tokio::test]
async fn what_is_written_twice_is_computed_once() {
    let server = Server::start(&[]);
    let client = with_sales(&server).await;
    let totals = |source: &str| format!("(SELECT shop, sum(amount) FROM {source} GROUP BY shop)");
    let pair = |one: &str, other: &str| {
        format!("SELECT * FROM {} a JOIN {} b USING (shop)", totals(one), totals(other))
    };
    assert!(checked_plan(&client, &pair("sales", "sales")).await.contains("SharedExec"));
    let twice = |test: &str| {
        format!(
            "WITH own AS (SELECT n, region FROM sales, shops WHERE sales.shop = shops.shop AND {test})
             SELECT min(n) FROM own UNION ALL SELECT count(DISTINCT region) FROM own"
        )
    };
    assert!(checked_plan(&client, &twice("amount = 7")).await.contains("SharedExec"));
    assert!(!checked_plan(&client, &twice("amount > 7")).await.contains("SharedExec"));

    let version = value(&client, "SELECT max(version) FROM system.snapshots").await;
    value(&client, "DELETE FROM sales WHERE n > 10").await;
    let later = value(&client, "SELECT max(version) FROM system.snapshots").await;
    let [old, new] = [version, later].map(|own| format!("sales VERSION AS OF {own}"));
    assert!(!checked_plan(&client, &pair(&old, &new)).await.contains("SharedExec"));
}
