//! A real PostgreSQL, started for one test and reached by a socket in its own folder.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Oracle {
    folder: TempDir,
}

/// Debian keeps the server's programs off the PATH.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name));
    found.filter(|path| path.exists()).max().unwrap_or(name.into())
}

impl Oracle {
    pub fn start() -> Self {
        let oracle = Self { folder: tempfile::tempdir().unwrap() };
        let folder = oracle.folder.path();
        if folder.metadata().unwrap().uid() == 0 {
            chown(folder, Some(NOBODY), None).unwrap();
        }
        let options = format!(
            "-k '{}' -c listen_addresses= -c fsync=off -c jit=off -c timezone=UTC",
            folder.display()
        );
        oracle.run(
            "initdb",
            &["--no-sync", "--locale=C", "-E", "UTF8", "-A", "trust", "-U", "oracle"],
        );
        oracle.run("pg_ctl", &["start", "--log", "log", "-o", &options]);
        oracle
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.uid(self.folder.path().metadata().unwrap().uid());
        command.current_dir(&self.folder).env("PGDATA", "data").env("PGPORT", "5432");
        command
    }

    fn run(&self, name: &str, arguments: &[&str]) {
        let output = self.command(name).args(arguments).output();
        let output =
            output.unwrap_or_else(|cause| panic!("the tests need PostgreSQL's {name}: {cause}"));
        assert!(output.status.success(), "{output:?}");
    }

    pub fn require_password_of(&self, role: &str) {
        let rules = format!("local all {role} scram-sha-256\nlocal all all trust\n");
        fs::write(self.folder.path().join("data/pg_hba.conf"), rules).unwrap();
        self.run("pg_ctl", &["reload"]);
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(".s.PGSQL.5432")
    }

    pub async fn connect(&self) -> Client {
        let mut config = tokio_postgres::Config::new();
        config.host_path(&self.folder).user("oracle").dbname("postgres");
        let (client, connection) = config.connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.command("pg_ctl").args(["stop", "-m", "immediate"]).output().ok();
    }
}
