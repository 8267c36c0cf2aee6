//! The README's first steps, in the real psql.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::server::{PASSWORD, Server};

/// Pastes the command that the server printed into a shell, and types `input`.
pub fn psql(server: &Server, environment: &[(&str, &str)], input: &str) -> Result<String, String> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{} -X -w -At -v ON_ERROR_STOP=1", server.psql_command)])
        .envs(environment.iter().copied());
    let mut running =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // psql may have been refused, and gone, before this is written.
    running.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    let output = running.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn the_readme_steps_work_as_printed() {
    let server = Server::start_in(tempfile::tempdir().unwrap(), &["--demo"], None);
    let steps = include_str!("../../../README.md")
        .split("```sql\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let output = psql(&server, &[], steps).unwrap();
    for expected in [
        "CACHE TABLE\n",
        "\nALGERIA|603\n",
        "RepartitionExec: partitioning=Hash([l_suppkey@0], 8)",
        "FusedAggregateExec",
        "rows_before_map_side=257781, rows_after_map_side=",
        "\nlineitem|MEMORY_AND_DISK|",
    ] {
        assert!(output.contains(expected), "no {expected:?} in {output}");
    }
    let explain = "SET firesteel.fast_paths = off; EXPLAIN ANALYZE SELECT l_tax, count(*) FROM lineitem WHERE l_linenumber = 1 GROUP BY 1;";
    let plain = psql(&server, &[], explain).unwrap();
    assert!(!plain.contains("Fused") && plain.contains("FilterExec"), "{plain}");
    assert!(plain.contains("rows_before_map_side=150000"), "{plain}");
}

#[test]
fn tls_works_with_the_generated_certificate_and_channel_binding() {
    let server = Server::start(&[]);
    let certificate = server.path("data dir/server.crt");
    let environment = [
        ("PGPASSWORD", PASSWORD),
        ("PGSSLMODE", "verify-full"),
        ("PGSSLROOTCERT", certificate.to_str().unwrap()),
        ("PGCHANNELBINDING", "require"),
        ("PGOPTIONS", "-c search_path=a,\\ b --extra-float-digits=2"),
    ];
    assert_eq!(
        psql(&server, &environment, "SHOW search_path; SHOW extra_float_digits;").unwrap(),
        "a, b\n2\n"
    );
}

#[test]
fn tls_uses_the_given_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(folder.path().join("own.crt"), own.cert.pem()).unwrap();
    std::fs::write(folder.path().join("own.key"), own.signing_key.serialize_pem()).unwrap();
    let server = Server::start_in(
        folder,
        &["--tls-cert", "own.crt", "--tls-key", "own.key"],
        Some(PASSWORD),
    );
    let certificate = server.path("own.crt");
    let environment = [
        ("PGPASSWORD", PASSWORD),
        ("PGSSLMODE", "verify-ca"),
        ("PGSSLROOTCERT", certificate.to_str().unwrap()),
    ];
    assert_eq!(psql(&server, &environment, "SELECT 1;").unwrap(), "1\n");
}

#[test]
fn off_loopback_tls_is_required() {
    let server = Server::start(&["--listen", "0.0.0.0:0"]);
    let refusal = psql(&server, &[("PGPASSWORD", PASSWORD), ("PGSSLMODE", "disable")], "SELECT 1;")
        .unwrap_err();
    assert!(refusal.contains("this server requires TLS"), "{refusal}");
    assert_eq!(
        psql(&server, &[("PGPASSWORD", PASSWORD), ("PGSSLMODE", "require")], "SELECT 1;").unwrap(),
        "1\n"
    );
}
