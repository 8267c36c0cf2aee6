//! The tables for kinds of object that cannot be created here. Clients join to
//! them, and rightly find nothing. A table moves out of this file when its feature arrives.

use super::table::SystemTable;

pub const CATALOG_TABLES: &[SystemTable] = &[
    SystemTable::empty(
        3501,
        "pg_enum",
        "oid oid, enumtypid oid, enumsortorder float4, enumlabel name",
    ),
    SystemTable::empty(
        3079,
        "pg_extension",
        "oid oid, extname name, extowner oid, extnamespace oid, extrelocatable bool,
        extversion text, extconfig oid[], extcondition text[]",
    ),
    SystemTable::empty(
        2611,
        "pg_inherits",
        "inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool",
    ),
    SystemTable::empty(
        3256,
        "pg_policy",
        r#"oid oid, polname name, polrelid oid, polcmd "char", polpermissive bool,
        polroles oid[], polqual text, polwithcheck text"#,
    ),
    SystemTable::empty(
        6104,
        "pg_publication",
        "oid oid, pubname name, pubowner oid, puballtables bool, pubinsert bool,
        pubupdate bool, pubdelete bool, pubtruncate bool, pubviaroot bool",
    ),
    SystemTable::empty(6237, "pg_publication_namespace", "oid oid, pnpubid oid, pnnspid oid"),
    SystemTable::empty(
        6106,
        "pg_publication_rel",
        "oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2vector",
    ),
    SystemTable::empty(
        3541,
        "pg_range",
        "rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid, rngsubopc oid,
        rngcanonical regproc, rngsubdiff regproc",
    ),
    SystemTable::empty(
        3381,
        "pg_statistic_ext",
        r#"oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid,
        stxstattarget int4, stxkeys int2vector, stxkind "char"[], stxexprs text"#,
    ),
    SystemTable::empty(
        2620,
        "pg_trigger",
        r#"oid oid, tgrelid oid, tgparentid oid, tgname name, tgfoid oid, tgtype int2,
        tgenabled "char", tgisinternal bool, tgconstrrelid oid, tgconstrindid oid,
        tgconstraint oid, tgdeferrable bool, tginitdeferred bool, tgnargs int2, tgattr int2vector,
        tgargs bytea, tgqual text, tgoldtable name, tgnewtable name"#,
    ),
    SystemTable::empty(
        2607,
        "pg_conversion",
        "oid oid, conname name, connamespace oid, conowner oid, conforencoding int4,
        contoencoding int4, conproc regproc, condefault bool",
    ),
    SystemTable::empty(
        3466,
        "pg_event_trigger",
        r#"oid oid, evtname name, evtevent name, evtowner oid, evtfoid oid, evtenabled "char",
        evttags text[]"#,
    ),
    SystemTable::empty(
        2328,
        "pg_foreign_data_wrapper",
        "oid oid, fdwname name, fdwowner oid, fdwhandler oid, fdwvalidator oid, fdwacl aclitem[],
        fdwoptions text[]",
    ),
    SystemTable::empty(
        1417,
        "pg_foreign_server",
        "oid oid, srvname name, srvowner oid, srvfdw oid, srvtype text, srvversion text, srvacl
        aclitem[], srvoptions text[]",
    ),
    SystemTable::empty(3118, "pg_foreign_table", "ftrelid oid, ftserver oid, ftoptions text[]"),
    SystemTable::empty(2995, "pg_largeobject_metadata", "oid oid, lomowner oid, lomacl aclitem[]"),
    SystemTable::empty(
        2616,
        "pg_opclass",
        "oid oid, opcmethod oid, opcname name, opcnamespace oid, opcowner oid, opcfamily oid,
        opcintype oid, opcdefault bool, opckeytype oid",
    ),
    SystemTable::empty(
        3350,
        "pg_partitioned_table",
        r#"partrelid oid, partstrat "char", partnatts int2, partdefid oid, partattrs int2vector,
        partclass oidvector, partcollation oidvector, partexprs text"#,
    ),
    SystemTable::empty(
        12_018,
        "pg_policies",
        "schemaname name, tablename name, policyname name, permissive text, roles name[], cmd
        text, qual text, with_check text",
    ),
    SystemTable::empty(
        12_023,
        "pg_rules",
        "schemaname name, tablename name, rulename name, definition text",
    ),
    SystemTable::empty(
        12_053,
        "pg_stats",
        "schemaname name, tablename name, attname name, inherited bool, null_frac float4,
        avg_width int4, n_distinct float4, most_common_vals text[], most_common_freqs float4[],
        histogram_bounds text[], correlation float4, most_common_elems text[],
        most_common_elem_freqs float4[], elem_count_histogram float4[]",
    ),
    SystemTable::empty(
        12_081,
        "pg_available_extensions",
        "name name, default_version text, installed_version text, comment text",
    ),
    SystemTable::empty(
        12_338,
        "pg_user_mappings",
        "umid oid, srvid oid, srvname name, umuser oid, usename name, umoptions text[]",
    ),
];

pub const STANDARD_TABLES: &[SystemTable] = &[
    SystemTable::empty(
        12_550,
        "foreign_tables",
        "foreign_table_catalog name, foreign_table_schema name, foreign_table_name name,
        foreign_server_catalog name, foreign_server_name name",
    ),
    SystemTable::empty(
        12_551,
        "triggers",
        "trigger_catalog name, trigger_schema name, trigger_name name, event_manipulation
        varchar, event_object_catalog name, event_object_schema name, event_object_table name,
        action_order int4, action_condition varchar, action_statement varchar,
        action_orientation varchar, action_timing varchar, action_reference_old_table name,
        action_reference_new_table name, action_reference_old_row name, action_reference_new_row
        name, created timestamptz",
    ),
];
