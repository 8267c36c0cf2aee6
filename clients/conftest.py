"""Starts both servers, and gives each test a new copy of one database in each."""

import os
from contextlib import closing
from difflib import unified_diff
from pathlib import Path
from pprint import pformat

import psycopg
import pytest

from engines import Firesteel, PostgreSQL, build_firesteel
from support import HERE, Database


@pytest.fixture(scope="session")
def servers():
    # The same build as the other tests', so that CI compiles nothing more.
    binary = Path(
        os.environ.get("FIRESTEEL_BINARY") or build_firesteel("test --workspace --no-run")
    )
    with closing(Firesteel(binary, None, "", False)) as ours, closing(PostgreSQL()) as theirs:
        for server in (ours, theirs):
            server.run("CREATE ROLE analysts; CREATE ROLE ann LOGIN IN ROLE analysts")
            server.run("ALTER ROLE firesteel SET timezone = 'UTC'")
        yield ours, theirs


def shop_on(server):
    server.run("DROP DATABASE IF EXISTS shop WITH (FORCE)")
    server.run("CREATE DATABASE shop")
    database = Database(server.connection.info.port, server.connection.info.password)
    with psycopg.connect(database.url) as connection:
        connection.execute((HERE / "shop.sql").read_text())
    return database


@pytest.fixture
def firesteel(servers):
    return shop_on(servers[0])


@pytest.fixture
def agree(servers, firesteel):
    """Checks that a client sees in Firesteel what it sees in PostgreSQL."""

    def check(client):
        expected = client(shop_on(servers[1]))
        assert expected, "the client saw nothing"
        seen = client(firesteel)
        if seen != expected:
            lines = [
                pformat(own, width=160, sort_dicts=False).splitlines() for own in (expected, seen)
            ]
            changes = unified_diff(*lines, "PostgreSQL", "Firesteel", n=1, lineterm="")
            pytest.fail("\n".join(changes), pytrace=False)

    return check
