//! Sequences, in both catalogs.

use firesteel_catalog::{CounterKind, Relation, Result, Schema, Sequence};

use super::information_schema::{limits, yes_or_no};
use super::table::{Row, Sources, SystemTable, row};

pub const CATALOG_TABLES: &[SystemTable] = &[
    SystemTable {
        oid: 2224,
        name: "pg_sequence",
        columns: "seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8,
            seqmin int8, seqcache int8 = 1, seqcycle bool",
        rows: definitions,
    },
    SystemTable {
        oid: 12_048,
        name: "pg_sequences",
        columns: "schemaname name, sequencename name, sequenceowner name, data_type regtype,
            start_value int8, min_value int8, max_value int8, increment_by int8, cycle bool,
            cache_size int8 = 1, last_value int8",
        rows: positions,
    },
];

pub const STANDARD_TABLES: &[SystemTable] = &[SystemTable {
    oid: 12_510,
    name: "sequences",
    columns: "sequence_catalog name, sequence_schema name, sequence_name name, data_type varchar,
        numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
        start_value varchar, minimum_value varchar, maximum_value varchar, increment varchar,
        cycle_option varchar",
    rows: standard,
}];

fn sequences<'a>(
    sources: &'a Sources,
) -> impl Iterator<Item = (&'a Schema, &'a Relation, &'a Sequence)> {
    let relations = sources.resolver.accessible_relations();
    relations.filter_map(|(schema, relation)| Some((schema, relation, relation.sequence()?)))
}

fn definitions(sources: &Sources) -> Result<Vec<Row>> {
    let rows = sequences(sources).map(|(_, relation, sequence)| {
        row! {
            seqrelid: relation.oid,
            seqtypid: sequence.ty.oid(),
            seqstart: sequence.start,
            seqincrement: sequence.increment,
            seqmax: sequence.max,
            seqmin: sequence.min,
            seqcycle: sequence.cycles,
        }
    });
    Ok(rows.collect())
}

fn positions(sources: &Sources) -> Result<Vec<Row>> {
    let rows = sequences(sources).map(|(schema, relation, sequence)| {
        let (value, is_used) = sources.engine.catalog.sequence_value(relation)?;
        Ok(row! {
            schemaname: schema.name,
            sequencename: relation.name,
            sequenceowner: sources.role_name(relation.access.owner),
            data_type: sequence.ty.oid(),
            start_value: sequence.start,
            min_value: sequence.min,
            max_value: sequence.max,
            increment_by: sequence.increment,
            cycle: sequence.cycles,
            last_value: (is_used && sources.resolver.rights().may_read(relation)).then_some(value),
        })
    });
    rows.collect()
}

/// The sequence of an identity column is a part of that column, and is left out.
fn standard(sources: &Sources) -> Result<Vec<Row>> {
    let is_identity = |sequence: &Relation| {
        let columns = sources.resolver.catalog.needing(sequence.oid).flat_map(|own| &*own.columns);
        let mut counters = columns.filter_map(|column| column.counter);
        counters.any(|own| own.sequence == sequence.oid && own.kind != CounterKind::Serial)
    };
    let listed = sequences(sources).filter(|(_, relation, _)| {
        !is_identity(relation) && sources.resolver.rights().may_know(relation)
    });
    let rows = listed.map(|(schema, relation, sequence)| {
        let mut row = limits(sequence.ty);
        row.extend(row! {
            sequence_catalog: sources.context.identity.database,
            sequence_schema: schema.name,
            sequence_name: relation.name,
            data_type: sequence.ty.base.sql_name(),
            start_value: sequence.start,
            minimum_value: sequence.min,
            maximum_value: sequence.max,
            increment: sequence.increment,
            cycle_option: yes_or_no(sequence.cycles),
        });
        row
    });
    Ok(rows.collect())
}
