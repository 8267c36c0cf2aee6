from contextlib import closing

import pyodbc
import pytest


@pytest.mark.parametrize("options", ["", "UseDeclareFetch=1;Fetch=300"])
def test_psqlodbc(agree, options):
    def client(db):
        address = f"Server=127.0.0.1;Port={db.port};Database={db.name}"
        login = f"Driver={{PostgreSQL Unicode}};{address};Uid={db.user};Pwd={db.password};{options}"
        with closing(pyodbc.connect(login)) as connection:
            cursor = connection.cursor()
            cursor.executemany("INSERT INTO customers (name) VALUES (?)", [["C"], ["D"]])
            with pytest.raises(pyodbc.ProgrammingError):
                cursor.execute("SELECT * FROM missing")
            connection.commit()
            # The last fields of `columns` are the driver's own, and hold OIDs.
            calls = [
                lambda: cursor.execute("SELECT * FROM every_type ORDER BY 1"),
                lambda: cursor.execute("SELECT * FROM customers WHERE id > ? ORDER BY id", 1),
                lambda: cursor.execute("SELECT * FROM sales.orders ORDER BY id"),
                lambda: cursor.tables(schema="%a%s"),
                lambda: (row[:18] for row in cursor.columns("every_type")),
                lambda: (row[:18] for row in cursor.columns("orders", schema="sales")),
                lambda: cursor.primaryKeys("orders", schema="sales"),
                lambda: cursor.foreignKeys(foreignTable="customers"),
                lambda: cursor.statistics("customers"),
                lambda: cursor.rowIdColumns("customers"),
                lambda: cursor.procedures(schema="public"),
            ]
            return [[tuple(row) for row in call()] for call in calls]

    agree(client)
