import asyncio

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pandas
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
from psycopg.types import TypeInfo

EVERY_TYPE = "SELECT * FROM every_type ORDER BY a_bool"
ORDERS = "SELECT id, amount, placed FROM sales.orders ORDER BY id"


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg3(agree, binary):
    def client(db):
        with psycopg.connect(db.url) as connection:
            cursor = connection.cursor(binary=binary)
            rows = cursor.execute(EVERY_TYPE).fetchall()
            seen = [rows, [tuple(column) for column in cursor.description]]
            plain = [value for value in rows[0] if not isinstance(value, dict)]
            marks = ", ".join(["%b" if binary else "%t"] * len(plain))
            for _ in range(7):
                seen.append(cursor.execute(f"SELECT {marks}", plain).fetchall())
            with connection.pipeline():
                cursor.executemany("INSERT INTO customers (name) VALUES (%s)", [["C"], ["D"]])
            with pytest.raises(psycopg.errors.UniqueViolation), connection.transaction():
                cursor.execute("INSERT INTO customers (id, name) VALUES (%s, 'twin')", [1])
            with cursor.copy("COPY customers (name, joined) FROM STDIN") as copy:
                copy.write_row(["E", "2024-05-17"])
            seen.append(cursor.execute("TABLE customers ORDER BY id").fetchall())
            with connection.cursor("named", binary=binary, scrollable=True) as named:
                named.execute(ORDERS)
                named.scroll(10)
                seen.append(named.fetchmany(3))
                named.scroll(-5)
                seen.append(named.fetchall())
            found = TypeInfo.fetch(connection, "int4")
            return [*seen, found.oid, found.array_oid, found.regtype]

    agree(client)


def test_psycopg3_cancels_over_tls(firesteel):
    with psycopg.connect(firesteel.url, sslmode="require") as connection:
        # This fails unless the server ends the request's own connection in good order.
        connection.cancel_safe()
        assert connection.execute("SELECT 1").fetchone() == (1,)


def test_psycopg2(agree):
    def client(db):
        with psycopg2.connect(db.url) as connection, connection.cursor() as cursor:
            cursor.execute(EVERY_TYPE)
            rows = cursor.fetchall()
            plain = [value for value in rows[0] if not isinstance(value, dict)]
            cursor.execute("SELECT " + ", ".join(["%s"] * len(plain)), plain)
            rows += cursor.fetchall()
            seen = [[bytes(v) if isinstance(v, memoryview) else v for v in row] for row in rows]
            insert = "INSERT INTO customers (name) VALUES %s RETURNING id"
            seen += psycopg2.extras.execute_values(cursor, insert, [["C"], ["D"]], fetch=True)
            with connection.cursor("named", withhold=True) as named:
                named.itersize = 300
                named.execute(ORDERS)
                connection.commit()
                return seen + list(named)

    agree(client)


def test_asyncpg(agree):
    async def client(db):
        async with asyncpg.create_pool(db.url, min_size=1, max_size=1) as pool:
            rows = await pool.fetch(EVERY_TYPE)
            marks = ", ".join(f"${n + 1}" for n in range(len(rows[0])))
            await pool.executemany(f"INSERT INTO every_type VALUES ({marks})", map(tuple, rows))
            # The pool must find that its prepared statement is stale, and make another.
            await pool.execute("ALTER TABLE every_type ALTER a_int2 TYPE int8")
            await pool.fetch(EVERY_TYPE)
            async with pool.acquire() as connection, connection.transaction():
                await connection.copy_records_to_table("every_type", records=rows)
                statement = await connection.prepare("SELECT $1::date[], $2 + 1, $3 || 'a'")
                return [
                    statement.get_parameters(),
                    await connection.fetch(EVERY_TYPE),
                    await connection.fetchrow("SELECT (1, 'a'::text, NULL::date)"),
                    await connection.fetch("TABLE names LIMIT $1 OFFSET $2", 0, 0),
                    [row async for row in connection.cursor(ORDERS, prefetch=300)],
                ]

    agree(lambda db: asyncio.run(client(db)))


def test_adbc(agree):
    def client(db):
        with adbc.connect(db.url) as connection, connection.cursor() as cursor:
            cursor.execute(EVERY_TYPE)
            every_type = cursor.fetch_arrow_table()
            cursor.execute(ORDERS)
            cursor.adbc_ingest("copied", cursor.fetch_arrow_table())
            cursor.execute("SELECT * FROM copied WHERE id < $1 ORDER BY id", [5])
            copied = cursor.fetchall()
            objects = connection.adbc_get_objects(catalog_filter="shop", db_schema_filter="sales")
            [catalog] = objects.read_all().to_pylist()
            tables = catalog["catalog_db_schemas"][0]["db_schema_tables"]
            # The driver's queries have no ORDER BY.
            parts = ["table_columns", "table_constraints"]
            described = {
                (table["table_name"], table["table_type"], str(member))
                for table in tables
                for part in parts
                for member in table[part] or []
            }
            return [
                every_type,
                copied,
                described,
                connection.adbc_get_table_schema("customers"),
            ]

    agree(client)


def test_sqlalchemy_reflection(agree):
    def client(db):
        engine = sqlalchemy.create_engine(db.url, poolclass=sqlalchemy.NullPool)
        inspector, seen = sqlalchemy.inspect(engine), {}
        assert {"public", "sales"} <= set(inspector.get_schema_names())
        for schema in [None, "sales"]:
            for kind in ["table", "view", "materialized_view", "sequence", "foreign_table"]:
                seen[schema, kind] = sorted(getattr(inspector, f"get_{kind}_names")(schema))
            for part in [
                "columns",
                "pk_constraint",
                "foreign_keys",
                "indexes",
                "unique_constraints",
                "check_constraints",
                "table_comment",
            ]:
                reflect = getattr(inspector, f"get_multi_{part}")
                everything = reflect(schema, kind=sqlalchemy.engine.ObjectKind.ANY)
                for name, found in sorted(everything.items()):
                    seen[name, part] = repr(found)
        seen["types"] = inspector.get_enums(), inspector.get_domains("public")
        assert "customers" in inspector.get_view_definition("names")
        return seen

    agree(client)


def test_pandas(agree):
    def client(db):
        engine = sqlalchemy.create_engine(db.url, poolclass=sqlalchemy.NullPool)
        frame = pandas.read_sql(ORDERS, engine)
        for if_exists in ["fail", "replace", "append"]:
            frame.to_sql("frame", engine, if_exists=if_exists)
        back = pandas.read_sql("frame", engine).sort_values("id")
        return back.dtypes.to_dict(), back.to_dict("records")

    agree(client)
