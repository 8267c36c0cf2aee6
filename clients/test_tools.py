"""What tools that cannot be installed here ask of a server, in queries of our own."""

import psycopg
import pytest

OURS = "IN ('public', 'sales')"

METABASE = [
    "SHOW timezone",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
    f"""SELECT n.nspname, c.relname, c.relkind, d.description, s.relid IS NULL
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_description d
          ON d.objoid = c.oid AND d.objsubid = 0 AND d.classoid = 'pg_class'::regclass
        LEFT JOIN pg_stat_user_tables s ON s.relid = c.oid AND s.n_live_tup >= 0
        WHERE n.nspname !~ '^pg_' AND n.nspname {OURS} ORDER BY 1, 2""",
    f"""SELECT table_name, column_name, udt_schema, udt_name, is_identity, is_generated,
               column_default, ordinal_position, is_nullable, data_type,
               col_description(format('%I.%I', table_schema, table_name)::regclass,
               ordinal_position)
        FROM information_schema.columns WHERE table_schema {OURS} ORDER BY 1, 2""",
    """SELECT c.conname, a.attname FROM pg_constraint c
       JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey)
       WHERE c.conrelid = 'sales.orders'::regclass ORDER BY 1, 2""",
    "SELECT enumlabel FROM pg_enum",
    """SELECT date_trunc('week', placed), extract(quarter FROM placed), timezone('Asia/Tokyo',
               placed),
              age(placed, '2020-05-05')::text, make_time(1, 2, 3.5), to_timestamp(id)
       FROM sales.orders ORDER BY id LIMIT 5""",
    "SELECT count(*) FROM sales.orders TABLESAMPLE SYSTEM (100)",
    "SELECT count(*) FROM sales.orders o TABLESAMPLE BERNOULLI (0)",
    "SELECT count(*) BETWEEN 150 AND 450 FROM sales.orders TABLESAMPLE BERNOULLI (30)",
    "SET ROLE ann",
    f"""WITH every (schema, name) AS (
          SELECT schemaname, tablename FROM pg_tables UNION SELECT schemaname,
               viewname FROM pg_views
          UNION SELECT schemaname, matviewname FROM pg_matviews)
        SELECT name AS table, has_any_column_privilege(current_user, schema || '.' || name,
               'select') AS select,
               has_table_privilege(current_user, schema || '.' || name, 'delete') AS delete
        FROM every WHERE schema {OURS} AND has_schema_privilege(current_user, schema, 'usage')
        ORDER BY 1""",
    f"SELECT table_name FROM information_schema.tables WHERE table_schema {OURS} ORDER BY 1",
    "SET ROLE NONE",
]
GRAFANA = [
    "-- ping",
    "SELECT current_setting('server_version_num')::int / 100 >= 1500",
    "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'",
    f"""SELECT quote_ident(schema_name) FROM information_schema.schemata
        WHERE schema_name {OURS} ORDER BY 1""",
    """SELECT parse_ident('Sales."Or.ders"'), (parse_ident('a . b'))[2],
              array_length(parse_ident('a'), 1), parse_ident('f(int)', false)""",
    """SELECT table_name FROM information_schema.tables WHERE quote_ident(table_schema) IN (
         SELECT CASE WHEN trim(path[at]) = '"$user"' THEN user ELSE trim(path[at]) END
         FROM string_to_array(current_setting('search_path'), ',') path,
              generate_series(array_lower(path, 1), array_upper(path, 1)) at) ORDER BY 1""",
    """SELECT floor(extract(epoch FROM placed) / 86400) * 86400 AS "time", avg(amount)
       FROM sales.orders WHERE placed BETWEEN '2024-01-05T00:00:00Z' AND '2024-01-09T00:00:00.5Z'
       GROUP BY 1 ORDER BY 1""",
]
DBEAVER = [
    "SELECT current_schema(), session_user, version() LIKE 'PostgreSQL %'",
    "SHOW search_path",
    "SELECT setting FROM pg_settings WHERE name = 'standard_conforming_strings'",
    "SELECT string_agg(word, ',') LIKE '%select%' FROM pg_get_keywords()",
    """SELECT c.relname, pg_get_expr(c.relpartbound, c.oid), pg_get_partkeydef(c.oid),
              pg_total_relation_size(c.oid) >= pg_relation_size(c.oid)
       FROM pg_class c WHERE c.relnamespace = 'sales'::regnamespace ORDER BY 1""",
    """SELECT a.attname, format_type(a.atttypid, a.atttypmod), pg_get_expr(d.adbin, d.adrelid,
               true),
              owned.objid::regclass
       FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
       LEFT JOIN pg_depend owned ON owned.refobjid = a.attrelid AND owned.refobjsubid = a.attnum
         AND owned.deptype = 'i' AND owned.classid = 'pg_class'::regclass
       WHERE a.attrelid = 'sales.orders'::regclass AND a.attnum > 0 ORDER BY a.attnum""",
    """SELECT indkey, indoption, indkey[0], array_length(indclass, 1), pg_get_indexdef(indexrelid),
              pg_stat_get_numscans(indexrelid) >= 0
       FROM pg_index WHERE indrelid = 'sales.orders'::regclass ORDER BY 5""",
    """SELECT conname, contype, conkey, pg_get_constraintdef(oid, true)
       FROM pg_constraint WHERE connamespace = 'sales'::regnamespace ORDER BY 1""",
    "SELECT a.oid, a.* FROM pg_am a WHERE false",
    "SELECT n.oid, n.* FROM pg_namespace n WHERE false",
]
TABLEAU = [
    'CREATE LOCAL TEMPORARY TABLE "#probe" ("COL" INTEGER) ON COMMIT PRESERVE ROWS',
    'INSERT INTO "#probe" VALUES (1)',
    'DROP TABLE "#probe"',
    'SELECT * INTO TEMPORARY TABLE "#probe" FROM (SELECT 1 AS col) AS made LIMIT 1',
    'SELECT "sub"."col" FROM (SELECT 1 AS "col") "sub" GROUP BY 1',
    'BEGIN; DECLARE "c_1" CURSOR WITH HOLD FOR SELECT id FROM sales.orders ORDER BY 1',
    'FETCH 3 IN "c_1"',
    "COMMIT",
    'FETCH 2048 IN "c_1"',
    'CLOSE "c_1"',
]
POWER_BI = [
    """SELECT t.typname, t.typtype, t.typnotnull, CASE
         WHEN p.proname = 'array_recv' THEN (SELECT typname FROM pg_type e
               WHERE e.oid = t.typelem) END
       FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
       JOIN pg_proc p ON p.oid = t.typreceive LEFT JOIN pg_class c ON c.oid = t.typrelid
       LEFT JOIN pg_range r ON r.rngtypid = t.oid
       WHERE t.typname IN ('int4', '_int4', 'numeric', '_text', 'timestamptz') ORDER BY 1""",
    "SELECT CHARACTER_SET_NAME FROM INFORMATION_SCHEMA.CHARACTER_SETS",
    f"""SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM INFORMATION_SCHEMA.TABLES
        WHERE TABLE_SCHEMA {OURS} ORDER BY 1, 2""",
    f"""SELECT K.CONSTRAINT_NAME, K.COLUMN_NAME, K.ORDINAL_POSITION, T.CONSTRAINT_TYPE
        FROM INFORMATION_SCHEMA.TABLE_CONSTRAINTS T JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE K
        USING (CONSTRAINT_SCHEMA, CONSTRAINT_NAME) WHERE T.TABLE_SCHEMA {OURS} ORDER BY 1, 3""",
    "SELECT * FROM INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS",
    "SELECT pg_is_in_recovery()",
    "DISCARD ALL",
    """SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *;
       SELECT pg_advisory_unlock_all(); DISCARD SEQUENCES; DISCARD TEMP""",
]
TOOLS = {
    "Metabase": METABASE,
    "Grafana": GRAFANA,
    "DBeaver": DBEAVER,
    "Tableau": TABLEAU,
    "Power BI": POWER_BI,
}


def answer(connection, sql):
    try:
        cursor = connection.execute(sql)
    except psycopg.Error as error:
        return error
    columns = [(column.name, column.type_code) for column in cursor.description or []]
    return cursor.statusmessage, columns, cursor.fetchall() if columns else None


@pytest.mark.parametrize("tool", TOOLS)
def test_what_a_tool_needs(agree, tool):
    def client(db):
        # Two errors are never equal, so each statement must succeed.
        with psycopg.connect(db.url, autocommit=True) as connection:
            return [answer(connection, sql) for sql in TOOLS[tool]]

    agree(client)
