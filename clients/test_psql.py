import time

import pexpect
import psycopg
import pytest

from engines import postgresql_program
from support import INSTALLED

DESCRIPTIONS = [
    r"\dn public",
    r"\dn+ sales",
    r"\dt",
    r"\dt sales.*",
    r"\dv",
    r"\dm sales.*",
    r"\di sales.*",
    r"\ds",
    r"\d",
    r"\d customers",
    r"\d+ customers",
    r"\d+ sales.orders",
    r"\d every_type",
    r"\d names",
    r"\d customers_id_seq",
    r"\d sales.orders_by_customer",
    r"\du an*",
    r"\df",
    r"\df pg_catalog.initcap",
    r"\dp",
    r"\dp sales.*",
    r"\ddp",
    r"\dT",
    r"\dD",
    r"\det",
    r"\drds",
]


@pytest.fixture(params=["system", pytest.param("18", marks=pytest.mark.slow)])
def psql(request):
    newest = INSTALLED / "postgresql18/bin/psql"
    return str(newest) if request.param == "18" else postgresql_program("psql")


def test_descriptions(psql, agree):
    options = ["--variable=HIDE_TABLEAM=on", "-XAc"]
    agree(lambda db: {command: db.run(psql, *options, command) for command in DESCRIPTIONS})


def test_sizes_and_definitions_are_shown(psql, firesteel):
    assert "People who buy" in firesteel.run(psql, "-Xc", r"\dt+")
    assert "FROM customers" in firesteel.run(psql, "-Xc", r"\d+ names")
    assert "shop|firesteel|UTF8" in firesteel.run(psql, "-XAc", r"\l")
    assert "shop" in firesteel.run(psql, "-Xc", r"\l+")
    assert "public|pg_database_owner\nsales|firesteel" in firesteel.run(psql, "-XAc", r"\dn")
    assert "firesteel|Superuser" in firesteel.run(psql, "-XAc", r"\du")


def test_copy_both_ways(psql, agree, tmp_path):
    def client(db):
        file = tmp_path / "rows.csv"
        db.run(psql, "-Xc", rf"\copy every_type TO '{file}' CSV HEADER")
        tag = db.run(psql, "-Xc", rf"\copy every_type FROM '{file}' CSV HEADER")
        return tag, file.read_text(), db.run(psql, "-Xc", "TABLE every_type ORDER BY 1")

    agree(client)


def terminal(psql, db):
    environment = db.environment | {"TERM": "dumb", "PSQL_HISTORY": "/dev/null"}
    child = pexpect.spawn(psql, ["-X", "-P", "pager=off"], env=environment, encoding="utf-8")
    child.expect_exact("shop=#")
    return child


def test_tab_completion(psql, firesteel):
    with terminal(psql, firesteel) as child:
        for typed, completed in [
            ("SELECT * FROM eve", "every_type"),
            ("SELECT * FROM sales.or", "orders"),
            ("UPDATE customers SET em", "email"),
            ("SET statement_t", "statement_timeout"),
            ("DROP ROLE anal", "analysts"),
            (r"\c sh", "shop"),
            ("DROP INDEX sales.orders_b", "orders_by_customer"),
        ]:
            child.send(typed + "\t")
            # The rest of the word, perhaps after a bell.
            child.expect("\a?".join(completed))
            child.sendintr()
            child.expect_exact("shop=#")


def test_ctrl_c_cancels_the_query(psql, firesteel):
    running = "SELECT FROM pg_stat_activity WHERE state = 'active' AND application_name = 'psql'"
    with terminal(psql, firesteel) as child, psycopg.connect(firesteel.url) as watcher:
        child.sendline("SELECT pg_sleep(600);")
        while not watcher.execute(running).rowcount:
            time.sleep(0.05)
        child.sendintr()
        child.expect_exact("canceling statement due to user request")
        child.sendline("SELECT 6 * 7;")
        child.expect_exact("42")


@pytest.mark.parametrize("protocol", ["simple", "extended", "prepared"])
def test_pgbench(agree, tmp_path, protocol):
    script = tmp_path / "script.sql"
    script.write_text(
        "\\set id random(1, 1000)\n"
        "BEGIN;\n"
        "SELECT amount FROM sales.orders WHERE id = :id \\gset\n"
        "INSERT INTO every_type (a_int4, a_numeric) VALUES (:id, :amount);\n"
        "END;\n"
    )

    def client(db):
        options = ["-n", "-c2", "-t20", "--random-seed=1", "-M", protocol, "-f", script]
        assert "40/40" in db.run(postgresql_program("pgbench"), *options)
        summary = "SELECT count(*), sum(a_numeric) FROM every_type"
        return db.run(postgresql_program("psql"), "-Xc", summary)

    agree(client)
