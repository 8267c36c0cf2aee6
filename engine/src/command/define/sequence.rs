//! Sequences, the columns that own them, and the defaults that name them.

use firesteel_catalog::{
    Base, Change, Column, Counter, CounterKind, Error, Oid, Relation, RelationKind, Result,
    Sequence, Snapshot, SqlState, Type, bail, error,
};

use super::draft::Draft;
use super::naming::{default_name, require_kind, wrong_kind};
use crate::connection::{Connection, Lock};
use crate::parse::{Name, ObjectKind, SequenceOptions, map_sequences};
use crate::postgres::names::{oid_of, quote_identifier};

/// The default of a column that owns a sequence and takes no values from it.
pub const NO_DEFAULT: &str = "NULL";

pub fn is_identity(column: &Column) -> bool {
    column.counter.is_some_and(|counter| counter.kind != CounterKind::Serial)
}

pub fn owned_sequences(table: &Relation) -> impl Iterator<Item = Oid> {
    table.columns.iter().filter_map(|column| Some(column.counter?.sequence))
}

/// The table that owns `sequence`, and the position of its column.
pub fn owner(catalog: &Snapshot, sequence: Oid) -> Option<(&Relation, usize)> {
    catalog.needing(sequence).find_map(|table| {
        let owns = |column: &Column| column.counter.is_some_and(|own| own.sequence == sequence);
        Some((table.as_ref(), table.columns.iter().position(owns)?))
    })
}

/// How defaults name a sequence, so that no search path changes their meaning.
pub fn full_name(catalog: &Snapshot, sequence: Oid) -> Option<String> {
    let sequence = catalog.relation(sequence)?;
    let schema = catalog.schema(sequence.schema)?;
    let schema = if schema.is_temporary() { "pg_temp" } else { &schema.name };
    Some(format!("{}.{}", quote_identifier(schema), quote_identifier(&sequence.name)))
}

/// The default of `column` as SQL that means the same where its sequence is not owned.
pub fn explicit_default(catalog: &Snapshot, column: &Column) -> Option<String> {
    let Some(counter) = column.counter else { return column.default.clone() };
    match &column.default {
        Some(sql) => Some(sql.clone()).filter(|sql| sql != NO_DEFAULT),
        None if is_identity(column) => None,
        None => full_name(catalog, counter.sequence)
            .map(|name| format!("nextval('{}'::regclass)", name.replace('\'', "''"))),
    }
}

fn range(ty: Type) -> Result<(i64, i64)> {
    Ok(match ty {
        Type::INT2 => (i16::MIN.into(), i16::MAX.into()),
        Type::INT4 => (i32::MIN.into(), i32::MAX.into()),
        Type::INT8 => (i64::MIN, i64::MAX),
        _ => bail!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint"),
    })
}

/// `old` with `options`, or a new sequence. `value` is where `old` stands, and `run` is unused yet.
fn configured(
    old: Option<(&Sequence, i64)>,
    options: &SequenceOptions,
    run: Oid,
) -> Result<Sequence> {
    let (old, value) = old.unzip();
    let ty = options.ty.or(old.map(|old| old.ty)).unwrap_or(Type::INT8);
    let increment = options.increment.or(old.map(|old| old.increment)).unwrap_or(1);
    if increment == 0 {
        bail!(INVALID_PARAMETER_VALUE, "INCREMENT must not be zero");
    }
    if let Some(size @ ..=0) = options.cache {
        bail!(INVALID_PARAMETER_VALUE, "CACHE ({size}) must be greater than zero");
    }
    let (least, greatest) = range(ty)?;
    let (old_least, old_greatest) = range(old.map_or(ty, |old| old.ty))?;
    // A limit that was the old type's becomes the new type's.
    let kept_min = old.map(|old| if old.min == old_least { least } else { old.min });
    let kept_max = old.map(|old| if old.max == old_greatest { greatest } else { old.max });
    let min = options.min.unwrap_or(kept_min).unwrap_or(if increment > 0 { 1 } else { least });
    let max = options.max.unwrap_or(kept_max).unwrap_or(if increment > 0 { greatest } else { -1 });
    for (word, limit) in [("MAXVALUE", max), ("MINVALUE", min)] {
        if !(least..=greatest).contains(&limit) {
            let ty = ty.sql_name();
            bail!(
                INVALID_PARAMETER_VALUE,
                "{word} ({limit}) is out of range for sequence data type {ty}"
            );
        }
    }
    if min >= max {
        bail!(INVALID_PARAMETER_VALUE, "MINVALUE ({min}) must be less than MAXVALUE ({max})");
    }
    let start =
        options.start.or(old.map(|old| old.start)).unwrap_or(if increment > 0 { min } else { max });
    let next = options.restart.unwrap_or(value).unwrap_or(start);
    for (word, value) in [("START", start), ("RESTART", next)] {
        if value < min {
            bail!(
                INVALID_PARAMETER_VALUE,
                "{word} value ({value}) cannot be less than MINVALUE ({min})"
            );
        }
        if value > max {
            bail!(
                INVALID_PARAMETER_VALUE,
                "{word} value ({value}) cannot be greater than MAXVALUE ({max})"
            );
        }
    }
    let cycles = options.cycles.or(old.map(|old| old.cycles)).unwrap_or_default();
    let (run, first) =
        old.filter(|_| options.restart.is_none()).map_or((run, next), |old| (old.run, old.first));
    Ok(Sequence { ty, start, increment, min, max, cycles, run, first })
}

impl Connection {
    pub(super) async fn create_sequence(
        &mut self,
        name: &Name,
        is_temporary: bool,
        if_not_exists: bool,
        options: &SequenceOptions,
    ) -> Result<()> {
        let schema = self.creation_schema(name, is_temporary)?;
        if !self.is_new(schema, name.last(), if_not_exists)? {
            return Ok(());
        }
        let oid = self.add_sequence(schema, name.last(), self.context.settings().role, options)?;
        self.set_owner(oid, options).await
    }

    fn add_sequence(
        &mut self,
        schema: Oid,
        name: &str,
        owner: Oid,
        options: &SequenceOptions,
    ) -> Result<Oid> {
        let oid = self.engine.catalog.new_oid();
        let columns =
            [("last_value", Type::INT8), ("log_cnt", Type::INT8), ("is_called", Type::BOOL)]
                .map(|(name, ty)| Column { nullable: false, ..Column::new(name, ty) });
        let kind = RelationKind::Sequence(configured(None, options, oid)?);
        let mut sequence = Relation::new(oid, schema, name, columns, kind);
        sequence.access = self.new_access(owner, sequence.class(), Some(schema));
        self.apply(Change::CreateRelation(sequence))?;
        Ok(oid)
    }

    /// Makes the sequence of a serial or identity column of `table`.
    pub(super) fn add_counter(
        &mut self,
        table: &Relation,
        column: &mut Column,
        (kind, options): &(CounterKind, SequenceOptions),
    ) -> Result<()> {
        let catalog = self.context.catalog();
        let name = match &options.name {
            Some(name)
                if name.parts.len() > 1 && self.creation_schema(name, false)? != table.schema =>
            {
                bail!(
                    OBJECT_NOT_IN_STATE,
                    "sequence must be in same schema as table it is linked to"
                )
            }
            Some(name) => {
                catalog.require_free(table.schema, name.last()).map(|()| name.last().to_owned())?
            }
            None => default_name(&table.name, std::slice::from_ref(&column.name), "seq", |name| {
                catalog.is_taken(table.schema, name)
            }),
        };
        let options = SequenceOptions { ty: Some(column.ty), ..options.clone() };
        let sequence = self.add_sequence(table.schema, &name, table.access.owner, &options)?;
        column.counter = Some(Counter { sequence, kind: *kind });
        Ok(())
    }

    pub(super) async fn alter_sequence(
        &mut self,
        oid: Oid,
        options: &SequenceOptions,
    ) -> Result<()> {
        let old = self.lock_relation(oid, Lock::Exclusive).await?;
        let sequence = old.sequence().ok_or_else(|| wrong_kind(&old.name, ObjectKind::Sequence))?;
        let (catalog, mut new) = (&self.engine.catalog, Relation::clone(&old));
        let position = (sequence, catalog.sequence_value(&old)?.0);
        new.kind = RelationKind::Sequence(configured(Some(position), options, catalog.new_oid())?);
        self.apply(Change::ReplaceRelation(new))?;
        self.set_owner(oid, options).await
    }

    /// Does what OWNED BY says, if `options` have it. No default changes its meaning.
    async fn set_owner(&mut self, sequence: Oid, options: &SequenceOptions) -> Result<()> {
        let Some(new_owner) = &options.owner else { return Ok(()) };
        if let Some(oid) = owner(&self.context.catalog(), sequence).map(|(table, _)| table.oid) {
            let (mut draft, catalog) = (self.lock_draft(oid).await?, self.context.catalog());
            let owns =
                |column: &&mut Column| column.counter.is_some_and(|own| own.sequence == sequence);
            for column in draft.columns.iter_mut().filter(owns) {
                if is_identity(column) {
                    bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
                }
                (column.default, column.counter) = (explicit_default(&catalog, column), None);
            }
            self.save(&draft)?;
        }
        let Some((table, column)) = new_owner else { return Ok(()) };
        let table = self.lock_named("ALTER SEQUENCE", table).await?;
        require_kind(&table, ObjectKind::Table)?;
        table
            .table()
            .ok_or_else(|| Error::unsupported("a sequence owned by a table over files"))?;
        if table.access.owner != self.current(sequence)?.access.owner {
            bail!(OBJECT_NOT_IN_STATE, "sequence must have same owner as table it is linked to");
        }
        if table.schema != self.current(sequence)?.schema {
            bail!(OBJECT_NOT_IN_STATE, "sequence must be in same schema as table it is linked to");
        }
        let mut draft = Draft::of(&table)?;
        let position = draft.position(column)?;
        let column = &mut draft.columns[position];
        if column.counter.replace(Counter { sequence, kind: CounterKind::Serial }).is_some() {
            return Err(Error::unsupported("a column that owns two sequences"));
        }
        column.default.get_or_insert_with(|| NO_DEFAULT.to_owned());
        self.save(&draft).map(drop)
    }

    /// Checks the defaults of `columns`, and gives the sequences in them their full names.
    pub(super) async fn check_defaults(&self, columns: &mut [Column]) -> Result<()> {
        if columns.iter().all(|column| column.default.is_none()) {
            return Ok(());
        }
        let own = columns.to_vec();
        self.bind(&[], move |binder| {
            own.iter().try_for_each(|own| binder.bind_default(own).map(drop))
        })
        .await
        .map_err(|error| match error.state() {
            SqlState::UNDEFINED_COLUMN => {
                error!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression")
            }
            _ => error,
        })?;
        let catalog = self.context.catalog();
        let pinned =
            |name: &str| full_name(&catalog, oid_of(Base::RegClass, name, &self.context).ok()?);
        for sql in columns.iter_mut().filter_map(|column| column.default.as_mut()) {
            *sql = map_sequences(sql, pinned)?;
        }
        Ok(())
    }
}
