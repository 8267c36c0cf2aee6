//! Large statements work, and absurd ones are refused without harm.

use crate::server::{Server, failure, value};

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(separator)
}

#[tokio::test]
async fn long_statements_are_ordinary() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CACHE TABLE t AS SELECT * FROM generate_series(1, 100) a").await;
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM t WHERE {}",
                joined(3000, " OR ", |n| format!("a = {}", 2 * n))
            )
        )
        .await,
        "50"
    );
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM t WHERE a IN ({})",
                joined(20_000, ",", |n| (3 * n).to_string())
            )
        )
        .await,
        "33"
    );
    assert_eq!(
        value(
            &client,
            &format!(
                "SELECT count(*) FROM ({}) u",
                joined(500, " UNION ALL ", |n| format!("SELECT {n}, 1"))
            )
        )
        .await,
        "500"
    );
    assert_eq!(
        value(&client, &format!("SELECT max({}) FROM t", joined(200, " + ", |_| "a".into()))).await,
        "20000"
    );
    assert_eq!(
        value(&client, &format!("SELECT {}1{}", "(".repeat(500), ")".repeat(500))).await,
        "1"
    );
}

#[tokio::test]
async fn statements_past_the_limits_are_refused() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for (sql, state) in [
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "54001"),
        (format!("SELECT 1{}", " + 1".repeat(50_000)), "54001"),
        (format!("SELECT 1{}", " + 1".repeat(500_000)), "54001"),
        (format!("SELECT 1{} FROM", " + 1".repeat(50_000)), "42601"),
        (format!("SELECT {}true", "NOT ".repeat(50_000)), "54001"),
        (format!("SELECT '{}'::jsonb", "[".repeat(5000) + &"]".repeat(5000)), "54001"),
        (format!("SELECT {}", joined(2000, ",", |n| n.to_string())), "54011"),
        ("SELECT /*+ REPARTITION(1000000) */ 1".to_owned(), "22023"),
        ("SELECT repeat('ab', 2000000000)".to_owned(), "54000"),
        ("SELECT generate_series(1, 2000000000)".to_owned(), "54000"),
        ("SELECT 1e999999999".to_owned(), "22003"),
    ] {
        assert_eq!(failure(&client, &sql).await.0, state, "{}", &sql[..sql.len().min(40)]);
    }
    assert_eq!(value(&client, "SELECT 1").await, "1");
}
