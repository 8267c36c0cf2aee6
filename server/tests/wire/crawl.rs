//! CRAWL.

use crate::files::{write, write_numbers};
use crate::server::{Server, failure, rows, value};
use crate::texts::gzip;

/// Each row without its location.
async fn crawl(client: &tokio_postgres::Client) -> Vec<String> {
    let without = |row: &String| {
        let mut cells: Vec<&str> = row.split('|').collect();
        cells.remove(3);
        cells.join("|")
    };
    rows(client, "CRAWL 'raw' INTO SCHEMA s").await.iter().map(without).collect()
}

#[tokio::test]
async fn a_crawl_says_what_it_added_changed_and_skipped() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    let raw = server.path("raw");
    write(&raw.join("Events.json.gz"), gzip(b"{\"id\": 1}\n"));
    write(&raw.join("crm/people.csv"), "id,name\n1,Ada\n");
    write(&raw.join("crm/towns.csv"), "id,size\n1,5\n");
    write(&raw.join("delta/_delta_log/0.json"), "{}");
    write_numbers(&raw.join("hive/k=1/000000_0"), 0..3);
    write(&raw.join("notes.txt"), "not data");
    write(&raw.join("ragged.csv"), "a,b\n1,2\n3\n");
    write(&raw.join("sales/day=2030-01-01/a.csv"), "id,town,sum\n1,Bern,5\n");
    write(&raw.join("taken.csv"), "a\n1\n");
    value(&client, "CREATE SCHEMA s; CREATE TABLE s.taken (b int)").await;
    let first = crawl(&client).await;
    let expected = [
        ("events|added|json|1|NULL|NULL", ""),
        ("crm_people|added|csv|1|", ""),
        ("crm_towns|added|csv|1|", ""),
        ("delta|skipped|", "Delta"),
        ("hive|added|parquet|1|k|", ""),
        ("\"notes.txt\"|skipped|", "Parquet, CSV or JSON"),
        ("ragged|skipped|", "line 3"),
        ("sales|added|csv|1|day|", ""),
        ("taken|skipped|", "already exists"),
    ];
    let is_as_expected = |(row, (start, part)): (&String, (&str, &str))| {
        row.starts_with(&start.replace('"', "")) && row.contains(part)
    };
    assert!(
        first.len() == expected.len() && first.iter().zip(expected).all(is_as_expected),
        "{first:#?}"
    );
    assert_eq!(
        value(&client, "SELECT sum(n), max(k), (SELECT name FROM s.crm_people) FROM s.hive").await,
        "3|1|Ada"
    );

    // New files are read at once, and one that does not fit is never bent until it does.
    write(&raw.join("sales/day=2030-01-02/a.csv"), "id,town,sum\n2,Graz,7\n");
    assert_eq!(value(&client, "SELECT sum(sum) FROM s.sales").await, "12");
    write(&raw.join("sales/day=2030-01-03/b.csv"), "id,note,town,sum\n3,x,Linz,0.25\n");
    assert!(failure(&client, "SELECT sum(sum) FROM s.sales").await.1.contains("b.csv"));
    std::fs::remove_file(raw.join("Events.json.gz")).unwrap();
    value(&client, "CREATE VIEW sizes AS SELECT size FROM s.crm_towns").await;
    write(&raw.join("crm/towns.csv"), "id,area\n1,5\n");
    let second = crawl(&client).await.join("\n");
    for part in [
        "crm_people|unchanged",
        "crm_towns|skipped",
        "sizes",
        "events|missing",
        "sales|changed|csv|3|day|column sum was bigint",
        "added column note text",
    ] {
        assert!(second.contains(part), "{part} in {second}");
    }
    server.restart();
    let client = server.connect().await;
    assert_eq!(
        rows(&client, "SELECT * FROM s.sales WHERE day > '2030-01-01' ORDER BY id").await,
        ["2|Graz|7.00|2030-01-02|NULL", "3|Linz|0.25|2030-01-03|x"]
    );
    assert!(crawl(&client).await.join("\n").contains("sales|unchanged"));
    assert!(
        value(&client, "CRAWL 'raw/sales' INTO SCHEMA one OPTIONS (all_text)")
            .await
            .starts_with("sales|added")
    );
    assert_eq!(value(&client, "SELECT pg_typeof(sum) FROM one.sales LIMIT 1").await, "text");
    assert_eq!(failure(&client, "CRAWL 'absent' INTO SCHEMA s").await.0, "58P01");
}
