SELECT * FROM s.t ORDER BY id
SELECT count(*) FROM s.t
SELECT 1 FROM s.t WHERE false
SELECT EXISTS (SELECT FROM s.t)
WITH c AS (TABLE s.t) SELECT count(*) FROM c
SELECT id FROM s.v ORDER BY id
SELECT id FROM s.m ORDER BY id
TABLE s.later
DECLARE c CURSOR FOR TABLE s.t
PREPARE p AS SELECT 1; DEALLOCATE p
SET search_path = s; SELECT count(*) FROM t
CREATE TEMP TABLE mine AS TABLE s.t
CREATE TEMP TABLE mine (LIKE s.t)
CREATE TEMP VIEW mine AS SELECT id FROM s.t; SELECT count(*) FROM mine
INSERT INTO s.t VALUES (3, 'x')
INSERT INTO s.t VALUES (3, 'x') RETURNING id
INSERT INTO s.t VALUES (1, 'x') ON CONFLICT DO NOTHING
INSERT INTO s.t VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET secret = t.secret
UPDATE s.t SET secret = 'x'
UPDATE s.t SET secret = secret || 'x'
UPDATE s.t SET secret = 'x' WHERE id = 1
DELETE FROM s.t
DELETE FROM s.t WHERE id = 1
DELETE FROM s.t RETURNING length(secret) > 0
MERGE INTO s.t USING (VALUES (1)) v (n) ON id = n WHEN MATCHED THEN DELETE
TRUNCATE s.t
SELECT nextval('s.q') > 0
SELECT setval('s.q', 5)
SELECT last_value > 0 FROM s.q
ALTER SEQUENCE s.q INCREMENT 2
REFRESH MATERIALIZED VIEW s.m
ALTER TABLE s.t ADD more int
ALTER TABLE s.t RENAME TO u
ALTER TABLE s.later SET SCHEMA public
ALTER TABLE s.t OWNER TO member
CREATE INDEX ON s.t (secret)
CREATE OR REPLACE VIEW s.v AS SELECT id FROM s.t
COMMENT ON TABLE s.t IS 'x'
COMMENT ON COLUMN s.t.id IS 'x'
COMMENT ON SCHEMA s IS 'x'
DROP VIEW s.v
DROP TABLE s.t CASCADE
DROP SCHEMA s CASCADE
ALTER SCHEMA s RENAME TO z
ALTER SCHEMA s OWNER TO member
CREATE TABLE s.mine (a int)
CREATE TABLE public.mine (a int)
CREATE SEQUENCE s.mine
CREATE SCHEMA mine
GRANT SELECT ON s.t TO nobody; SELECT has_table_privilege('nobody', 's.t', 'select')
GRANT ALL ON ALL TABLES IN SCHEMA s TO PUBLIC; SELECT has_table_privilege('nobody', 's.v', 'delete')
REVOKE SELECT ON s.t FROM readers; SELECT has_table_privilege('member', 's.t', 'select')
GRANT CREATE ON SCHEMA s TO nobody; SELECT has_schema_privilege('nobody', 's', 'create')
ALTER DEFAULT PRIVILEGES FOR ROLE owner GRANT SELECT ON TABLES TO nobody
CREATE ROLE mine
ALTER ROLE writer PASSWORD 'x'
ALTER ROLE writer SUPERUSER
ALTER ROLE writer SET statement_timeout = 1
ALTER ROLE spare RENAME TO somebody
DROP ROLE nobody
DROP ROLE viewer
GRANT readers TO nobody
GRANT pg_read_server_files TO nobody
REVOKE readers FROM member
REASSIGN OWNED BY owner TO member
DROP OWNED BY viewer
SET ROLE readers; SELECT current_user, session_user, count(*) FROM s.t
SELECT set_config('role', 'owner', true)
SELECT DISTINCT rolpassword FROM pg_roles
SELECT relacl::text FROM pg_class WHERE relname IN ('t', 'v', 'm', 'q') ORDER BY relname
SELECT table_name FROM information_schema.tables WHERE table_schema = 's' ORDER BY 1
SELECT count(*) FROM information_schema.columns WHERE table_schema = 's'
SELECT count(*) FROM information_schema.schemata WHERE schema_name = 's'
SELECT count(*) FROM information_schema.table_privileges WHERE table_schema = 's'
SELECT pg_has_role('readers', 'member'), pg_has_role('readers', 'usage'), current_setting('is_superuser')
