//! The catalog, as psql's commands and other connections see it.

use crate::psql::psql;
use crate::server::{PASSWORD, Server, value};

#[test]
fn psql_lists_and_describes_what_exists() {
    let server = Server::start(&[]);
    let run = |input| psql(&server, &[("PGPASSWORD", PASSWORD)], input).unwrap();
    run("CREATE SCHEMA aside;
        CREATE TABLE aside.hidden (n int);
        CREATE TABLE prices (id int NOT NULL, amount numeric(9,2) DEFAULT 1.5, tags text[]);
        CREATE VIEW cheap AS SELECT id FROM prices;");
    for (command, expected) in [
        (r"\dt", "public|prices|table|firesteel\n"),
        (r"\dt aside.*", "aside|hidden|table|firesteel\n"),
        (r"\dv", "public|cheap|view|firesteel\n"),
        (r"\dn", "aside|firesteel\npublic|firesteel\nsystem|firesteel\n"),
        (r"\d prices", "id|integer||not null|\namount|numeric(9,2)|||1.5\ntags|text[]|||\n"),
        (r"\d cheap", "id|integer|||\n"),
    ] {
        assert_eq!(run(command), expected, "{command}");
    }
    // The later columns of these vary with the version of psql.
    assert!(run(r"\l").starts_with("firesteel|firesteel|UTF8|"));
    assert!(run(r"\du").starts_with("firesteel|Superuser"));
}

#[tokio::test]
async fn the_temporary_tables_of_another_connection_are_hidden() {
    let server = Server::start(&[]);
    let (owner, other) = (server.connect().await, server.connect().await);
    owner.batch_execute("CREATE TEMP TABLE own (secret int DEFAULT 1)").await.unwrap();
    let oid = value(&owner, "SELECT 'own'::regclass::oid").await;
    for rows in [
        "pg_class WHERE relname = 'own'",
        "pg_attribute WHERE attname = 'secret'",
        "pg_attrdef",
        "pg_namespace WHERE nspname LIKE 'pg_temp%'",
        "pg_tables WHERE tablename = 'own'",
        "information_schema.tables WHERE table_name = 'own'",
        "information_schema.columns WHERE column_name = 'secret'",
        &format!("pg_database WHERE {oid}::regclass::text LIKE '%own'"),
    ] {
        let count = format!("SELECT count(*) FROM {rows}");
        assert_eq!(
            [value(&owner, &count).await, value(&other, &count).await],
            ["1", "0"],
            "{rows}"
        );
    }
}

#[tokio::test]
async fn every_system_table_can_be_read() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for table in client.query("SELECT oid::regclass::text FROM pg_class", &[]).await.unwrap() {
        let name: &str = table.get(0);
        client.query(&format!("SELECT * FROM {name}"), &[]).await.expect(name);
    }
}
