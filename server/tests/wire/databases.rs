//! Several databases in one server, and their folders.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tokio_postgres::{Client, NoTls};

use crate::server::{PASSWORD, Server, failure, refusal, rows, value};

const NAMES: &str = "SELECT datname FROM pg_database ORDER BY 1";
/// Enough rows to be written to a file.
const FILL: &str = "CREATE TABLE t AS SELECT n FROM generate_series(1, 100000) n";

/// Gives the SQLSTATE of a refusal.
async fn connect(server: &Server, database: &str) -> Result<Client, String> {
    let connected = server.config().dbname(database).connect(NoTls).await;
    let (client, connection) =
        connected.map_err(|error| error.code().unwrap().code().to_owned())?;
    tokio::spawn(connection);
    Ok(client)
}

async fn create(server: &Server, database: &str, sql: &str) -> Client {
    rows(&server.connect().await, &format!("CREATE DATABASE \"{database}\"")).await;
    let client = connect(server, database).await.unwrap();
    rows(&client, sql).await;
    client
}

fn root(server: &Server) -> PathBuf {
    server.path("data dir/databases")
}

fn entries(folder: PathBuf) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|own| own.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn restart_with(mut server: Server, arguments: &[&str]) -> Server {
    server.kill();
    let folder = std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap());
    Server::start_in(folder, arguments, Some(PASSWORD))
}

#[tokio::test]
async fn databases_are_apart_and_outlast_a_kill() {
    let mut server = Server::start(&[]);
    let names = ["..", "../out", "Shop", "shop", "é %41"];
    for name in names {
        create(&server, name, "CREATE TABLE t AS SELECT current_database()::text").await;
    }
    let client = server.connect().await;
    rows(&client, "COMMENT ON DATABASE shop IS 'Sales'").await;
    let list =
        "SELECT oid, datname, shobj_description(oid, 'pg_database') FROM pg_database ORDER BY 2";
    let before = rows(&client, list).await;
    assert!(before[4].ends_with("|shop|Sales"), "{before:?}");
    server.restart();
    let client = server.connect().await;
    assert_eq!(rows(&client, list).await, before);
    assert_eq!(failure(&client, "TABLE t").await.0, "42P01");
    for name in names {
        assert_eq!(value(&connect(&server, name).await.unwrap(), "TABLE t").await, name);
    }
    let folders = ["%2E.", "%2E.%2Fout", "%53hop", "%C3%A9%20%2541", "firesteel", "shop"];
    assert_eq!(entries(root(&server)), folders);
    for folder in [root(&server), server.path("data dir")] {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[tokio::test]
async fn a_database_is_made_only_as_it_was_asked_for() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let options =
        "OWNER = firesteel TEMPLATE template0 ENCODING 'UTF-8' LC_COLLATE 'C' CONNECTION LIMIT -1";
    rows(&client, &format!("CREATE DATABASE d WITH {options}")).await;
    rows(&client, "DROP DATABASE IF EXISTS e").await;
    for (sql, state) in [
        ("CREATE DATABASE d", "42P04"),
        ("CREATE DATABASE e ENCODING 'LATIN1'", "0A000"),
        ("CREATE DATABASE e LOCALE 'en_US.UTF-8'", "0A000"),
        ("CREATE DATABASE e TEMPLATE d", "0A000"),
        ("CREATE DATABASE e colour red", "42601"),
        ("CREATE DATABASE \"\"", "42601"),
        ("BEGIN; CREATE DATABASE e", "25001"),
        ("BEGIN; DROP DATABASE d", "25001"),
        (
            "SET default_transaction_read_only = on; SET transaction_read_only = on; DROP DATABASE d",
            "25006",
        ),
        ("DROP DATABASE e", "3D000"),
        ("COMMENT ON DATABASE e IS 'x'", "3D000"),
        ("SELECT pg_database_size('e')", "3D000"),
    ] {
        assert_eq!(failure(&client, sql).await.0, state, "{sql}");
        rows(&client, "ROLLBACK").await;
    }
    assert_eq!(rows(&client, NAMES).await, ["d", "firesteel"]);
    assert_eq!(connect(&server, "e").await.unwrap_err(), "3D000");
}

#[tokio::test]
async fn a_database_is_dropped_once_its_connections_have_ended() {
    let mut server = Server::start(&[]);
    let (inside, outside) = (create(&server, "d", FILL).await, server.connect().await);
    assert_eq!(value(&outside, "SELECT pg_database_size('d') > 100000").await, "t");
    assert_eq!(failure(&inside, "DROP DATABASE firesteel").await.0, "55006");
    for client in [&inside, &outside] {
        assert_eq!(failure(client, "DROP DATABASE d").await.0, "55006");
    }
    // These leave the compactor with work.
    for _ in 0..10 {
        rows(&inside, "INSERT INTO t SELECT generate_series(1, 100000)").await;
    }
    drop(inside);
    rows(&outside, "DROP DATABASE d").await;
    assert_eq!(entries(root(&server)), ["firesteel"]);
    assert_eq!(connect(&server, "d").await.unwrap_err(), "3D000");
    create(&server, "d", "CREATE TABLE t AS SELECT 7").await;
    server.restart();
    assert_eq!(value(&connect(&server, "d").await.unwrap(), "TABLE t").await, "7");
}

#[tokio::test]
async fn a_drop_keeps_the_files_of_others() {
    let server = Server::start(&[]);
    let path = value(&create(&server, "d", FILL).await, "SELECT min(path) FROM system.files").await;
    fs::copy(path, root(&server).join("d/data/copy.parquet")).unwrap();
    rows(&server.connect().await, "DROP DATABASE d").await;
    let left = root(&server).join(&entries(root(&server))[0]);
    assert_eq!(entries(left.clone()), ["data"]);
    assert_eq!(entries(left.join("data")), ["copy.parquet"]);
}

#[tokio::test]
async fn a_start_finishes_a_drop_that_was_cut_short() {
    let mut server = Server::start(&[]);
    create(&server, "d", FILL).await;
    server.kill();
    fs::rename(root(&server).join("d"), root(&server).join(".limbo-1")).unwrap();
    fs::create_dir_all(root(&server).join(".limbo-2/data")).unwrap();
    fs::write(root(&server).join(".limbo-2/catalog.sqlite"), "").unwrap();
    server.restart();
    assert_eq!(rows(&server.connect().await, NAMES).await, ["firesteel"]);
    assert_eq!(entries(root(&server)), ["firesteel"]);
}

#[tokio::test]
async fn a_damaged_database_does_not_stop_the_others() {
    let mut server = Server::start(&[]);
    for name in ["emptied", "garbled", "sound"] {
        create(&server, name, "CREATE TABLE t AS SELECT 1").await;
    }
    server.kill();
    for (name, contents) in [("emptied", String::new()), ("garbled", "x".repeat(8192))] {
        fs::remove_file(root(&server).join(name).join("catalog.sqlite-wal")).unwrap();
        fs::write(root(&server).join(name).join("catalog.sqlite"), contents).unwrap();
    }
    server.restart();
    let client = connect(&server, "sound").await.unwrap();
    assert_eq!(value(&client, "TABLE t").await, "1");
    let closed = "SELECT datname FROM pg_database WHERE NOT datallowconn ORDER BY 1";
    assert_eq!(rows(&client, closed).await, ["emptied", "garbled"]);
    assert_eq!(connect(&server, "emptied").await.unwrap_err(), "58P01");
    assert_eq!(connect(&server, "garbled").await.unwrap_err(), "XX001");
    rows(&client, "DROP DATABASE garbled").await;
    assert_eq!(rows(&client, NAMES).await, ["emptied", "firesteel", "sound"]);
}

#[tokio::test]
async fn a_stored_view_reads_a_path_in_each_run_that_has_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sales.csv"), "n\n1\n2\n").unwrap();
    let server = Server::start_in(folder, &["sales.csv"], Some(PASSWORD));
    rows(&server.connect().await, "CREATE VIEW total AS SELECT sum(n) FROM sales").await;

    let server = restart_with(server, &[]);
    let error = server.connect().await.batch_execute("TABLE total").await.unwrap_err();
    let error = error.as_db_error().unwrap();
    assert_eq!(error.code().code(), "42P01");
    assert!(error.detail().unwrap().contains("command line"), "{error}");

    let server = restart_with(server, &["sales.csv"]);
    assert_eq!(value(&server.connect().await, "TABLE total").await, "3");

    let mut server = restart_with(server, &[]);
    rows(&server.connect().await, "CREATE TABLE sales (n int)").await;
    server.kill();
    let printed = refusal(server.folder.path(), &["sales.csv"]);
    assert!(printed.contains("has a stored table of that name: rename the path"), "{printed}");
}
