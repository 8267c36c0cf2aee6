//! Random queries that are near cached ones give the answers that they give with nothing cached.

use rand::prelude::*;
use tokio_postgres::Client;

use crate::grammar::{Grammar, expand, rounds};
use crate::server::{Server, rows, value};

/// Few choices, so that two queries often have much in common. `@` stands for an alias.
const GRAMMAR: &Grammar = &[
    ("test", 0, &["@.k > 2", "2 < @.k", "@.k < 2", "@.k = @.v", "@.v = @.k", "@.s IS NULL"]),
    ("more", 0, &["", "", "", " AND <test>", " AND @.id % 2 = 0", " AND (<test> OR <test>)"]),
    ("where", 0, &["", "WHERE <test><more>", "WHERE @.k > 2<more>", "WHERE @.k > 2<more>"]),
    ("constant", 0, &["1", "1::int8", "NULL::int", "NULL::text", "NULL::int[]", "'{}'::int[]"]),
    ("value", 0, &["@.k", "@.v", "@.s", "@.k + @.v", "@.k - @.v", "@.v - @.k", "<constant>"]),
    ("list", 0, &["@.*", "@.k, @.v", "@.id, @.k, <value>", "<value>", "<value>, <value>"]),
    ("join", 0, &["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]),
    ("on", 0, &["@.k = @2.k", "@2.k = @.k", "@.v = @2.k", "@.k = @2.k AND @2.id < 9"]),
    (
        "from",
        0,
        &[
            "t @",
            "t @",
            "(SELECT * FROM t WHERE k > 2) @",
            "(SELECT id, v AS k, k AS v, s FROM t) @",
            "(SELECT * FROM t ORDER BY id LIMIT 20) @",
            "wide @",
        ],
    ),
    ("other", 0, &["u @2", "t @2", "(SELECT *, 1 AS one FROM u) @2"]),
    ("calls", 0, &["count(*)", "sum(@.v), count(*)", "sum(@.v)", "count(DISTINCT @.v)"]),
    (
        "query",
        0,
        &[
            "SELECT <list> FROM <from> <where>",
            "SELECT <list> FROM <from> <where>",
            "SELECT /*+ REPARTITION(3) */ <list> FROM <from> <where>",
            "SELECT DISTINCT <list> FROM <from> <where>",
            "SELECT <list> FROM <from> <where> ORDER BY @.id DESC",
            "SELECT <list> FROM <from> <where> ORDER BY @.id LIMIT 20",
            "SELECT <list>, @2.id FROM <from> <join> <other> ON <on> <where>",
            "SELECT @.*, @2.* FROM t @ <join> <other> ON <on> <where>",
            "SELECT <list> FROM <from> WHERE EXISTS (SELECT FROM <other> WHERE <on>)<more>",
            "SELECT <list> FROM <from> WHERE @.k NOT IN (SELECT @2.k FROM <other>)<more>",
            "SELECT @.k, <calls> FROM <from> <where> GROUP BY 1",
            "SELECT @.k, <calls> FROM <from> <where> GROUP BY 1 HAVING count(*) > 6",
            "SELECT @.k, <calls> FROM <from> <where> GROUP BY ROLLUP (1)",
            "SELECT <calls> FROM <from> <where>",
            "SELECT @.id, rank() OVER (PARTITION BY <value> ORDER BY @.v) FROM <from> <where>",
            "SELECT @.k FROM <from> <where> UNION ALL SELECT k FROM u",
        ],
    ),
];

fn random_query(rng: &mut StdRng) -> String {
    let alias = ["a", "b", "c"].choose(rng).unwrap();
    expand(GRAMMAR, rng, "<query>", 0).replace('@', alias)
}

async fn answer(client: &Client, sql: &str) -> Vec<String> {
    let mut found = rows(client, sql).await;
    if !sql.contains(".id DESC") && !sql.contains(".id LIMIT") {
        found.sort();
    }
    found
}

#[tokio::test]
async fn queries_near_cached_ones_keep_their_answers() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(
        &client,
        "CREATE TABLE t AS SELECT n AS id, nullif(n % 7, 6) AS k, nullif(n * n % 5, 0) AS v,
            nullif('s' || n % 3, 's0') AS s FROM generate_series(1, 50) n;
        CREATE TABLE u AS SELECT n AS id, n % 4 + 2 AS k FROM generate_series(1, 12) n;
        CREATE VIEW wide AS SELECT * FROM t WHERE id > 5",
    )
    .await;
    let mut hits = 0;
    for seed in 0..3 * rounds() as u64 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let queries: Vec<String> = (0..150).map(|_| random_query(rng)).collect();
        let mut expected = Vec::new();
        for query in &queries {
            expected.push(answer(&client, query).await);
        }
        for (number, query) in queries.iter().enumerate().take(25) {
            // A view's columns need names of their own.
            let width = client.prepare(query).await.unwrap().columns().len();
            let names = (0..width).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
            let (name, when) = (format!("v{seed}_{number}"), ["", "LAZY"][number % 2]);
            let level = ["MEMORY_ONLY", "DISK_ONLY", "OFF_HEAP"][number % 3];
            value(&client, &format!("CREATE TEMP VIEW {name} ({names}) AS {query}")).await;
            let cache = format!("CACHE {when} TABLE {name} OPTIONS ('storageLevel' '{level}')");
            value(&client, &cache).await;
        }
        if seed % 2 == 1 {
            value(&client, "CACHE TABLE wide; CACHE TABLE u").await;
        }
        for (query, expected) in queries.iter().zip(expected) {
            assert_eq!(answer(&client, query).await, expected, "seed {seed}: {query}");
        }
        let sql = "SELECT sum(hits) FROM system.cache WHERE name LIKE 'v%'";
        hits += value(&client, sql).await.parse::<usize>().unwrap();
        value(&client, "CLEAR CACHE").await;
    }
    assert!(hits > 80 * rounds(), "only {hits} scans were served");
}
