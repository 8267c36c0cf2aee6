import json
import shutil

import psycopg
import pytest

from support import HERE, INSTALLED

MORE_ORDERS = """
    INSERT INTO sales.orders (id, line, customer, amount, placed)
    SELECT id, 2, 1, 5, placed + interval '1 day' FROM sales.orders WHERE id > 990"""


@pytest.mark.slow
def test_dbt_builds_twice_and_writes_its_docs(agree, tmp_path):
    def client(db):
        project = shutil.copytree(HERE / "dbt", tmp_path / str(db.port))

        def dbt(*command):
            folders = ["--project-dir", project, "--profiles-dir", project]
            db.run(INSTALLED / "dbt/bin/dbt", *command, *folders, "--no-version-check")

        with psycopg.connect(db.url, autocommit=True) as connection:
            dbt("build")
            connection.execute(MORE_ORDERS)
            dbt("build")
            dbt("docs", "generate")
            models = ["located", "revenue", "best", "daily"]
            rows = [connection.execute(f"TABLE marts.{m} ORDER BY 1").fetchall() for m in models]
        catalog = json.loads((project / "target/catalog.json").read_text())
        return rows, catalog["nodes"], catalog["sources"], catalog["errors"]

    agree(client)
