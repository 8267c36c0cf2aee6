//! Roles: what each may do, what each may learn, and logging in.

use std::fs;

use tokio_postgres::{Client, NoTls};

use crate::oracle::Oracle;
use crate::server::{Server, failure, rows, try_rows, value};

const SETUP: &str = "
    CREATE ROLE nobody; CREATE ROLE readers; CREATE ROLE member IN ROLE readers;
    CREATE ROLE aloof NOINHERIT IN ROLE readers; CREATE ROLE writer; CREATE ROLE viewer;
    CREATE ROLE owner; CREATE ROLE deputy; CREATE ROLE all_reader IN ROLE pg_read_all_data;
    CREATE ROLE spare; CREATE ROLE lookout; CREATE ROLE boss SUPERUSER;
    CREATE SCHEMA s AUTHORIZATION owner;
    SET ROLE owner;
    GRANT USAGE ON SCHEMA s TO readers, writer, viewer, deputy;
    CREATE TABLE s.t (id int PRIMARY KEY, secret text);
    INSERT INTO s.t VALUES (1, 'swordfish'), (2, 'hunter2');
    CREATE VIEW s.v AS SELECT id FROM s.t;
    CREATE MATERIALIZED VIEW s.m AS SELECT id FROM s.t;
    CREATE SEQUENCE s.q;
    GRANT SELECT ON s.t TO readers, lookout;
    GRANT INSERT, UPDATE, DELETE ON s.t TO writer;
    GRANT USAGE ON s.q TO writer;
    GRANT SELECT ON s.v TO viewer;
    GRANT SELECT ON s.t TO deputy WITH GRANT OPTION;
    ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT SELECT ON TABLES TO viewer;
    CREATE TABLE s.later (id int);
    RESET ROLE;
    GRANT readers TO deputy WITH ADMIN OPTION";
const ROLES: &str =
    "nobody readers member aloof writer viewer owner deputy all_reader lookout boss";

async fn log_in(server: &Server, role: &str, password: &str) -> Result<Client, String> {
    match server.config().user(role).password(password).dbname("firesteel").connect(NoTls).await {
        Ok((client, connection)) => {
            tokio::spawn(connection);
            Ok(client)
        }
        Err(error) => Err(error.code().unwrap().code().to_owned()),
    }
}

/// Undoes what it does, and gives its rows or its SQLSTATE.
async fn attempt(client: &Client, role: &str, sql: &str) -> Result<Vec<String>, String> {
    rows(client, &format!("BEGIN; SET LOCAL SESSION AUTHORIZATION {role}")).await;
    let outcome = try_rows(client, sql).await.map_err(|(state, _)| state);
    rows(client, "ROLLBACK").await;
    outcome
}

#[tokio::test]
async fn each_role_may_do_what_it_may_in_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    rows(&ours, SETUP).await;
    rows(&theirs, SETUP).await;
    let mut faults = Vec::new();
    for caching in ["SELECT", "CACHE TABLE s.t; CACHE TABLE s.v"] {
        rows(&ours, caching).await;
        for sql in include_str!("roles.sql").lines() {
            for role in ROLES.split(' ') {
                let (got, expected) =
                    (attempt(&ours, role, sql).await, attempt(&theirs, role, sql).await);
                if got != expected {
                    faults.push(format!("{role}: {sql}: {got:?}, not {expected:?}"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
async fn paths_caches_and_upkeep_have_their_own_rules() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let path = server.path("f.csv");
    fs::write(&path, "a\n1\n").unwrap();
    let path = path.display();
    rows(&client, SETUP).await;
    rows(&client, "GRANT pg_read_server_files TO lookout; GRANT CREATE ON SCHEMA public TO PUBLIC")
        .await;
    let readers = "readers member owner deputy all_reader boss";
    for (sql, allowed) in [
        (&*format!("SELECT * FROM read_csv('{path}')"), "lookout boss"),
        (&format!("CREATE TABLE f USING csv LOCATION '{path}'; DROP TABLE f"), "lookout boss"),
        ("SELECT * FROM read_csv('/no/such/file') WHERE false", ""),
        ("EXPLAIN ANALYZE SELECT * FROM s.t", readers),
        ("EXPLAIN SELECT * FROM s.v", "owner all_reader boss"),
        ("CACHE TABLE s.t", readers),
        ("UNCACHE TABLE s.t", "owner boss"),
        ("REFRESH TABLE s.t", "owner boss"),
        ("CACHE TABLE s.t OPTIONS ('storageLevel' 'DISK_ONLY')", "owner boss"),
        ("OPTIMIZE s.t", "owner boss"),
    ] {
        for role in ROLES.split(' ') {
            rows(
                &client,
                &format!("RESET ROLE; UNCACHE TABLE s.t; CACHE TABLE s.t; SET ROLE {role}"),
            )
            .await;
            let outcome = try_rows(&client, sql).await;
            match outcome.as_ref().map_err(|(state, _)| state.as_str()) {
                Ok(_) => assert!(allowed.split(' ').any(|own| own == role), "{role} may {sql}"),
                Err("58P01") => {
                    assert!(["lookout", "boss"].contains(&role), "{role} learns of files")
                }
                Err(state) => assert!(
                    state == "42501" && !allowed.split(' ').any(|own| own == role),
                    "{role}: {sql}: {outcome:?}"
                ),
            }
        }
    }
    rows(&client, "RESET ROLE; CACHE TABLE s.t; SET ROLE member; CLEAR CACHE; RESET ROLE").await;
    assert_eq!(value(&client, "SELECT count(*) FROM system.cache").await, "1");
}

#[tokio::test]
async fn no_system_table_or_error_tells_what_a_role_may_not_read() {
    let server = Server::start(&[]);
    let admin = server.connect().await;
    rows(&admin, SETUP).await;
    rows(
        &admin,
        "ALTER ROLE writer LOGIN PASSWORD 'swordfish'; ALTER TABLE s.t ADD UNIQUE (secret)",
    )
    .await;
    rows(&admin, "CACHE TABLE s.t; CREATE VIEW s.w AS SELECT 'swordfish' AS a; CACHE TABLE s.w")
        .await;
    rows(&admin, "PREPARE p AS SELECT 'swordfish'; ANALYZE s.t").await;
    let tables = "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'v') AND oid < 16384 AND 'swordfish' > ''";
    let tables = rows(&admin, tables).await;
    assert!(tables.len() > 50);
    let client = log_in(&server, "writer", "swordfish").await.unwrap();
    let statements = tables.iter().map(|table| format!("SELECT * FROM {table}")).chain(
        [
            "SELECT pg_get_viewdef('s.w')",
            "UPDATE s.t SET id = NULL",
            "INSERT INTO s.t VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET id = t.secret::int",
        ]
        .map(String::from),
    );
    for sql in statements {
        let told = match client.simple_query(&sql).await {
            Ok(_) => rows(&client, &sql).await.concat(),
            Err(error) => format!("{error:?}"),
        };
        assert!(
            !["swordfish", "hunter2", "SCRAM-SHA-256$"].iter().any(|own| told.contains(own)),
            "{sql}: {told}"
        );
    }
    for table in ["system.cache", "system.files", "pg_stats"] {
        assert_eq!(value(&client, &format!("SELECT count(*) FROM {table}")).await, "0", "{table}");
    }
    rows(&client, "ALTER ROLE writer PASSWORD 'hunter2'").await;
    let shown = value(&admin, "SELECT query FROM pg_stat_activity WHERE usename = 'writer'").await;
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_readers_functions_never_meet_the_rows_that_a_view_hides() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    rows(
        &client,
        "CREATE TABLE t AS SELECT n % 2 AS tenant, (ARRAY['5', 'hidden'])[1 + n % 2] AS secret
        FROM generate_series(1, 5001) n; CREATE TABLE shown AS SELECT 0 AS tenant; CREATE ROLE r",
    )
    .await;
    for view in [
        "SELECT * FROM t WHERE md5(tenant::text) = md5('0')",
        "SELECT t.* FROM t JOIN shown USING (tenant)",
        "SELECT * FROM t WHERE tenant IN (TABLE shown)",
        "SELECT * FROM t EXCEPT ALL SELECT * FROM t WHERE tenant = 1",
    ] {
        rows(&client, &format!("RESET ROLE; UNCACHE TABLE t; CREATE OR REPLACE VIEW v AS {view}; GRANT SELECT ON v TO r")).await;
        for caching in ["SELECT", "CACHE TABLE t", "CACHE LAZY TABLE v"] {
            rows(&client, &format!("RESET ROLE; {caching}; SET ROLE r")).await;
            for sql in [
                "SELECT count(*) FROM v WHERE secret::int > 0 AND tenant < 9",
                "SELECT count(*) FROM v JOIN (VALUES (5)) w (n) ON secret::int = n",
                "SELECT sum(secret::int) / 5 FROM v",
                "SELECT count(*) FROM v WHERE set_config('my.last', secret, false) <> ''",
                "CREATE TEMP VIEW w AS SELECT FROM v WHERE secret::int > 0; SELECT count(*) FROM w; DROP VIEW w",
            ] {
                assert_eq!(rows(&client, sql).await, ["2500"], "{sql}, of {view}, after {caching}");
            }
            assert_eq!(value(&client, "SHOW my.last").await, "5");
        }
    }
}

#[tokio::test]
async fn roles_and_grants_decide_logins_and_survive_a_restart() {
    let mut server = Server::start(&[]);
    let admin = server.connect().await;
    rows(&admin, SETUP).await;
    rows(&admin, "ALTER ROLE member LOGIN PASSWORD 'a'; ALTER ROLE viewer PASSWORD 'b';
        ALTER ROLE nobody LOGIN; ALTER ROLE writer LOGIN PASSWORD 'c' VALID UNTIL '2001-01-01';
        ALTER ROLE aloof LOGIN PASSWORD 'd'; ALTER ROLE member SET search_path = s;
        REVOKE CONNECT ON DATABASE firesteel FROM PUBLIC; GRANT CONNECT ON DATABASE firesteel TO readers").await;
    rows(&admin, "BEGIN; CREATE USER undone PASSWORD 'e'; ROLLBACK").await;
    server.kill();
    server.restart();
    for (role, password, state) in [
        ("member", "wrong", "28P01"),
        ("viewer", "b", "28000"),
        ("nobody", "none", "28P01"),
        ("writer", "c", "28P01"),
        ("aloof", "d", "42501"),
        ("undone", "e", "28P01"),
    ] {
        assert_eq!(log_in(&server, role, password).await.unwrap_err(), state, "{role}");
    }
    let member = log_in(&server, "member", "a").await.unwrap();
    assert_eq!(value(&member, "SELECT count(*) FROM t").await, "2");
    for sql in ["TABLE v", "SET ROLE boss", "SET SESSION AUTHORIZATION firesteel"] {
        assert_eq!(failure(&member, sql).await.0, "42501", "{sql}");
    }
}

#[tokio::test]
async fn a_role_sees_and_stops_only_its_own_backends() {
    let server = Server::start(&[]);
    let admin = server.connect().await;
    rows(&admin, "CREATE USER a PASSWORD 'a'; CREATE USER b PASSWORD 'b'").await;
    let connect = async |role| log_in(&server, role, role).await.unwrap();
    let (busy, same, other) = (connect("a").await, connect("a").await, connect("b").await);
    let pid = value(&busy, "SELECT pg_backend_pid()").await;
    let (sleep, query) =
        ("SELECT pg_sleep(600)", format!("SELECT query FROM pg_stat_activity WHERE pid = {pid}"));
    for (function, state) in [("pg_cancel_backend", "57014"), ("pg_terminate_backend", "57P01")] {
        rows(&busy, "SELECT").await;
        let stop = async {
            while value(&same, &query).await != sleep {}
            assert_eq!(value(&other, &query).await, "<insufficient privilege>");
            let call = format!("SELECT {function}({pid})");
            assert_eq!(failure(&other, &call).await.0, "42501");
            assert_eq!(value(&same, &call).await, "t");
        };
        assert_eq!(tokio::join!(failure(&busy, sleep), stop).0.0, state);
    }
    assert!(busy.simple_query("SELECT").await.is_err());
}
