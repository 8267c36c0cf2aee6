//! The catalog, as psql's commands and other connections see it.

use crate::psql::psql;
use crate::server::{PASSWORD, Server, rows, value};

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
        (r"\dn", "aside|firesteel\npublic|pg_database_owner\nsystem|firesteel\n"),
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

/// The expected lines are what psql prints for PostgreSQL.
#[test]
fn psql_shows_keys_indexes_sequences_and_comments() {
    let server = Server::start(&[]);
    let run = |input: &str| {
        let output = psql(&server, &[("PGPASSWORD", PASSWORD)], &format!("\\t off\n{input}"));
        output.unwrap_or_else(|error| panic!("{error} in {input}"))
    };
    run(r#"CREATE TABLE parent (id serial PRIMARY KEY, code text UNIQUE, n int CHECK (n > 0));
        CREATE TABLE child (id bigint GENERATED ALWAYS AS IDENTITY, "Note" text,
            parent_id int REFERENCES parent ON DELETE CASCADE);
        CREATE INDEX by_note ON child ("Note", id DESC);
        CREATE MATERIALIZED VIEW ids AS SELECT id FROM parent;
        COMMENT ON TABLE parent IS 'The parents';
        COMMENT ON COLUMN parent.code IS 'A code';
        COMMENT ON DATABASE firesteel IS 'The first';"#);
    let key =
        r#""child_parent_id_fkey" FOREIGN KEY (parent_id) REFERENCES parent(id) ON DELETE CASCADE"#;
    let cases: [(&str, &[&str]); 10] = [
        (
            r"\d parent",
            &[
                "id|integer||not null|nextval('parent_id_seq'::regclass)",
                r#""parent_pkey" PRIMARY KEY, btree (id)"#,
                r#""parent_code_key" UNIQUE CONSTRAINT, btree (code)"#,
                r#""parent_n_check" CHECK (n > 0)"#,
                &format!(r#"TABLE "child" CONSTRAINT {key}"#),
            ],
        ),
        (
            r"\d child",
            &[
                "id|bigint||not null|generated always as identity",
                r#""by_note" btree ("Note", id DESC)"#,
                key,
            ],
        ),
        (r"\d+ parent", &["code|text||||extended|||A code"]),
        (r"\d+ ids", &["View definition:"]),
        (r"\d by_note", &[r#"Note|text|yes|"Note""#, r#"btree, for table "public.child""#]),
        (r"\d parent_id_seq", &["integer|1|1|2147483647|1|no|1", "Owned by: public.parent.id"]),
        (r"\dt+", &["public|parent|table|firesteel|permanent||0 bytes|The parents"]),
        (
            r"\di",
            &["public|by_note|index|firesteel|child", "public|parent_pkey|index|firesteel|parent"],
        ),
        (r"\ds", &["public|child_id_seq|sequence|firesteel"]),
        (r"\dm", &["public|ids|materialized view|firesteel"]),
    ];
    for (command, lines) in cases {
        let output = run(command);
        for line in lines {
            assert!(output.lines().any(|own| own.trim() == *line), "no {line} in {output}");
        }
    }
    assert!(run(r"\l+").contains("|pg_default|The first\n"));
}

#[tokio::test]
async fn files_and_snapshots_are_listed() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    std::fs::write(server.path("e.csv"), "n\n1\n").unwrap();
    let setup = "CREATE TABLE t (n int, part int) PARTITIONED BY (part);
        INSERT INTO t SELECT n, n % 2 FROM generate_series(1, 10) n;
        CREATE EXTERNAL TABLE e STORED AS CSV LOCATION 'e.csv'";
    for sql in [setup, "OPTIMIZE t", "DELETE FROM t WHERE n = 1"] {
        rows(&client, sql).await;
    }
    let files = "SELECT table_name, partition, row_count, deleted_rows, is_external
        FROM system.files ORDER BY 1, 2";
    assert_eq!(
        rows(&client, files).await,
        ["e|NULL|NULL|NULL|t", "t|part=0|5|0|f", "t|part=1|4|1|f"]
    );
    for file in client.query("SELECT path, bytes FROM system.files", &[]).await.unwrap() {
        assert_eq!(
            std::fs::metadata(file.get::<_, &str>(0)).unwrap().len() as i64,
            file.get::<_, i64>(1)
        );
    }
    let size = "SELECT sum(bytes) = pg_table_size('t') FROM system.files WHERE table_name = 't'";
    assert_eq!(value(&client, size).await, "t");
    let last =
        "SELECT max(version) - 1 FROM system.snapshots WHERE time > now() - interval '1 day'";
    let version = value(&client, last).await;
    assert_eq!(
        value(&client, &format!("SELECT count(*) FROM t VERSION AS OF {version}")).await,
        "10"
    );
}
