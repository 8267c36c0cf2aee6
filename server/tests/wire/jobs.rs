//! Scheduled statements.

use tokio_postgres::Client;

use crate::server::{Server, eventually, failure, rows, value};

async fn until(client: &Client, condition: &str) {
    eventually(condition, async || value(client, &format!("SELECT {condition}")).await == "t")
        .await;
}

#[tokio::test]
async fn jobs_run_in_order_and_outlast_the_server() {
    let mut server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE SCHEMA s; SET search_path = s; CREATE TABLE log (step text)").await;
    value(
        &client,
        "BEGIN; CREATE JOB never SCHEDULE '1 second' AS INSERT INTO log VALUES ('never'); ROLLBACK",
    )
    .await;
    value(
        &client,
        "CREATE JOB first SCHEDULE '* * * * * *' AS INSERT INTO log VALUES ('first') -- each second
         ; CREATE JOB second AFTER first AS INSERT INTO log VALUES ('second');
         CREATE JOB broken AFTER first AS SELECT 1 / 0;
         CREATE JOB unreached AFTER broken AS INSERT INTO log VALUES ('unreached')",
    )
    .await;
    until(&client, "count(*) >= 2 FROM log WHERE step = 'second'").await;
    server.restart();
    let client = server.connect().await;
    let before =
        value(&client, "SELECT max(run) FROM system.job_runs WHERE job_name = 'second'").await;
    until(&client, &format!("max(run) > {before} FROM system.job_runs WHERE job_name = 'second' AND result = 'INSERT 0 1'")).await;
    value(&client, "ALTER JOB first PAUSE").await;
    until(&client, "bool_and(state <> 'running' AND next_run IS NULL) FROM system.jobs").await;
    assert_eq!(
        rows(&client, "SELECT DISTINCT step FROM s.log ORDER BY 1").await,
        ["first", "second"]
    );
    assert_eq!(
        rows(&client, "SELECT name, owner, schedule, after_job, statement, state, last_state FROM system.jobs WHERE name IN ('first', 'broken') ORDER BY 1").await,
        ["broken|firesteel|NULL|first|SELECT 1 / 0|waiting|failed", "first|firesteel|* * * * * *|NULL|INSERT INTO log VALUES ('first')|paused|succeeded"]
    );
    assert_eq!(
        value(
            &client,
            "SELECT DISTINCT sqlstate, error FROM system.job_runs WHERE state = 'failed'"
        )
        .await,
        "22012|division by zero"
    );
    assert_eq!(failure(&client, "RUN JOB broken").await.0, "22012");
    assert_eq!(failure(&client, "ALTER JOB first AFTER unreached").await.0, "42P19");
    assert_eq!(failure(&client, "DROP JOB first").await.0, "2BP01");
    assert_eq!(
        value(&client, "DROP JOB first CASCADE; SELECT count(*) FROM system.job_runs").await,
        "0"
    );
}

#[tokio::test]
async fn a_job_never_overlaps_itself() {
    let mut server = Server::start(&[]);
    let (client, holder) = (server.connect().await, server.connect().await);
    value(&client, "CREATE TABLE t AS SELECT 0 n").await;
    value(&holder, "BEGIN; UPDATE t SET n = 0").await;
    value(&client, "CREATE JOB j SCHEDULE 'every 1 second' AS UPDATE t SET n = n + 1; CREATE JOB clock SCHEDULE '1s' AS SELECT 1").await;
    until(&client, "max(run) >= 3 FROM system.job_runs").await;
    let runs = "SELECT run, state FROM system.job_runs WHERE job_name = 'j' ORDER BY 1 LIMIT 2";
    assert_eq!(rows(&client, runs).await, ["1|running"]);
    assert_eq!(failure(&client, "RUN JOB j").await.0, "55006");
    value(
        &client,
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'job j'",
    )
    .await;
    until(&client, "count(*) = 1 FROM pg_stat_activity, system.job_runs r WHERE application_name = 'job j' AND job_name = 'j' AND run = 2").await;
    server.restart();
    let client = server.connect().await;
    assert_eq!(rows(&client, runs).await, ["1|failed", "2|interrupted"]);
    until(&client, "n > 0 FROM t").await;
}

#[tokio::test]
async fn a_job_has_its_owners_rights_and_no_more() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TABLE log (who name); CREATE JOB theirs SCHEDULE '@daily' AS SELECT 1; CREATE ROLE ada; SET ROLE ada").await;
    let create =
        "CREATE OR REPLACE JOB hers SCHEDULE '1 day' AS INSERT INTO log VALUES (current_user)";
    assert_eq!(failure(&client, create).await.0, "42501");
    value(
        &client,
        &format!("RESET ROLE; GRANT CREATE ON DATABASE firesteel TO ada; SET ROLE ada; {create}"),
    )
    .await;
    assert_eq!(value(&client, "SELECT name FROM system.jobs").await, "hers");
    for sql in [
        "RUN JOB hers",
        "RUN JOB theirs",
        "DROP JOB theirs",
        "ALTER JOB hers AFTER theirs",
        &create.replace("hers", "theirs"),
    ] {
        assert_eq!(failure(&client, sql).await.0, "42501", "{sql}");
    }
    value(&client, "RESET ROLE; GRANT INSERT ON log TO ada").await;
    value(&client, "RUN JOB hers").await;
    assert_eq!(value(&client, "TABLE log").await, "ada");
    value(&client, "REVOKE ALL ON log FROM ada; REVOKE ALL ON DATABASE firesteel FROM ada").await;
    assert_eq!(failure(&client, "DROP ROLE ada").await.0, "2BP01");
    assert_eq!(
        value(&client, "DROP OWNED BY ada; DROP ROLE ada; SELECT name FROM system.jobs").await,
        "theirs"
    );
}

#[tokio::test]
async fn a_schedule_is_checked_and_keeps_its_time_zone() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "SET TIME ZONE 'Asia/Kolkata'; CREATE JOB j SCHEDULE '15 6 * * MON' AS VACUUM; SET TIME ZONE 'UTC'").await;
    assert_eq!(
        value(&client, "SELECT to_char(next_run, 'Dy HH24:MI'), next_run > now() FROM system.jobs")
            .await,
        "Mon 00:45|t"
    );
    value(&client, "RUN JOB j").await;
    for schedule in ["", "5", "61 * * * *", "0 0 30 2 *", "1 month", "10 ms", "-1 day"] {
        assert_eq!(
            failure(&client, &format!("ALTER JOB j SCHEDULE '{schedule}'")).await.0,
            "22023",
            "{schedule}"
        );
    }
    for statement in
        ["BEGIN", "COPY (SELECT 1) TO STDOUT", "RUN JOB j", "CREATE JOB l AFTER j AS SELECT 1"]
    {
        assert_eq!(
            failure(&client, &format!("CREATE JOB k AFTER j AS {statement}")).await.0,
            "0A000",
            "{statement}"
        );
    }
    assert_eq!(failure(&client, "CREATE JOB j AFTER j AS SELECT 1").await.0, "42710");
}
