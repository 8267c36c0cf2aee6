"""Clients in other languages. Each prints what it sees."""

from support import HERE, INSTALLED


def test_pgjdbc(agree):
    program = ["java", "-cp", "/usr/share/java/postgresql.jar", HERE / "java/Jdbc.java"]
    agree(lambda db: db.run(*program).splitlines())


def test_node_postgres(agree):
    modules = str(INSTALLED / "node/node_modules")
    agree(lambda db: db.run("node", HERE / "node/client.cts", NODE_PATH=modules).splitlines())
