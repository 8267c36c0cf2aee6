//! The tables of `pg_catalog` for kinds of object that cannot be created here. Clients join to
//! them, and rightly find nothing. A table moves out of this file when its feature arrives.

use super::table::SystemTable;

pub const TABLES: &[SystemTable] = &[
    SystemTable::empty(
        1261,
        "pg_auth_members",
        "oid oid, roleid oid, member oid, grantor oid, admin_option bool, inherit_option bool,
        set_option bool",
    ),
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
        "oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2[]",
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
        stxstattarget int4, stxkeys int2[], stxkind "char"[], stxexprs text"#,
    ),
    SystemTable::empty(
        2620,
        "pg_trigger",
        r#"oid oid, tgrelid oid, tgparentid oid, tgname name, tgfoid oid, tgtype int2,
        tgenabled "char", tgisinternal bool, tgconstrrelid oid, tgconstrindid oid,
        tgconstraint oid, tgdeferrable bool, tginitdeferred bool, tgnargs int2, tgattr int2[],
        tgargs bytea, tgqual text, tgoldtable name, tgnewtable name"#,
    ),
];
