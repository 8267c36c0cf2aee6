//! Starting the server, and logging in.

use std::os::unix::fs::PermissionsExt;

use tokio_postgres::NoTls;

use crate::psql::psql;
use crate::server::{Server, refusal};

#[tokio::test]
async fn a_login_needs_the_right_user_password_and_database() {
    let server = Server::start(&[]);
    let state = async |config: &tokio_postgres::Config| {
        config.connect(NoTls).await.err()?.code().map(|state| state.code().to_owned())
    };
    assert_eq!(state(&server.config()).await, None);
    assert_eq!(state(server.config().password("wrong")).await.unwrap(), "28P01");
    assert_eq!(state(server.config().user("nobody")).await.unwrap(), "28P01");
    assert_eq!(state(server.config().dbname("other")).await.unwrap(), "3D000");
    assert_eq!(state(server.config().options("-c nope=1")).await.unwrap(), "42704");
}

#[test]
fn a_generated_password_is_private_and_survives_a_restart() {
    let mut first = Server::start_in(tempfile::tempdir().unwrap(), &[], None);
    for secret in ["data dir/pgpass", "data dir/server.key"] {
        assert_eq!(first.path(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let saved = std::fs::read(first.path("data dir/pgpass")).unwrap();
    let folder = std::mem::replace(&mut first.folder, tempfile::tempdir().unwrap());
    drop(first);
    let second = Server::start_in(folder, &[], None);
    assert_eq!(std::fs::read(second.path("data dir/pgpass")).unwrap(), saved);
    assert_eq!(psql(&second, &[], "SELECT current_user;").unwrap(), "firesteel\n");
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let mut running = Server::start(&[]);
    let own = std::mem::replace(&mut running.folder, tempfile::tempdir().unwrap());
    let folder = own.path();
    assert!(
        refusal(folder, &["--listen", &format!("127.0.0.1:{}", running.port)])
            .contains("choose another address with --listen")
    );
    drop(running);
    assert!(refusal(folder, &["missing.csv"]).contains("missing.csv"));
    assert!(refusal(folder, &["--memory-limit", "lots"]).contains("such as 512MB"));
    std::fs::write(folder.join("junk.pem"), "junk").unwrap();
    assert!(
        refusal(folder, &["--tls-cert", "junk.pem", "--tls-key", "junk.pem"])
            .contains("not a private key")
    );
    std::fs::write(folder.join("data dir/FORMAT"), "2\n").unwrap();
    assert!(refusal(folder, &[]).contains("has format 2, but this Firesteel reads only 1"));
}
