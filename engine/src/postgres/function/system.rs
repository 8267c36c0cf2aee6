//! Functions that tell about the connection, the server and the catalog.

use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use firesteel_catalog::{Base, Modifier, Result, SqlState, Type};

use super::strings::as_given;
use super::{Call, Registry, Typing, scalar};
use crate::parse::parse_type;
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;
use crate::postgres::context::Context;
use crate::postgres::names::{Resolver, oid_of};
use crate::postgres::settings::{SERVER_VERSION, Scope};
use crate::postgres::value::{List, Name, build, collect};
use crate::resources::blocking;

pub fn register(r: &mut Registry) {
    scalar!(r, "version", || -> String {
        format!("PostgreSQL {SERVER_VERSION} (Firesteel {})", env!("CARGO_PKG_VERSION"))
    });
    for name in ["current_user", "user", "current_role"] {
        scalar!(r, name, context as &Context, || -> Name<String> {
            Name(context.roles().name(context.settings().role).into_owned())
        });
    }
    scalar!(r, "session_user", context as &Context, || -> Name<String> {
        Name(context.roles().name(context.settings().session_role).into_owned())
    });
    for name in ["current_database", "current_catalog"] {
        scalar!(r, name, context as &Context, || -> Name<&str> {
            Name(&*context.identity.database)
        });
    }
    scalar!(r, "pg_backend_pid", context as &Context, || -> i32 { context.identity.process_id });
    scalar!(r, "current_schema", context as &Context, || -> Option<Name<String>> {
        Resolver::new(context).search_path(false).first().map(|schema| Name(schema.name.clone()))
    });
    scalar!(
        r,
        "current_schemas",
        context as &Context,
        |with_implicit: bool| -> List<Name<String>> {
            Resolver::new(context)
                .search_path(with_implicit)
                .iter()
                .map(|schema| Some(Name(schema.name.clone())))
                .collect()
        }
    );
    scalar!(r, "current_setting", context as &Context, |name: &str| -> String {
        context.settings().get(name)?.to_owned()
    });
    scalar!(r, "current_setting", context as &Context, |name: &str,
                                                        may_be_missing: bool|
     -> Option<String> {
        context
            .settings()
            .get(name)
            .map(|value| Some(value.to_owned()))
            .or_else(|error| if may_be_missing { Ok(None) } else { Err(error) })?
    });
    scalar!(r, "set_config", context as &Context, |name: &str,
                                                   value: &str,
                                                   is_local: bool|
     -> String {
        context.set(
            name,
            Some(value),
            if is_local { Scope::Transaction } else { Scope::Connection },
        )?;
        context.settings().get(name)?.to_owned()
    })
    .volatile();
    r.fixed("pg_sleep", &[Type::FLOAT8], Type::VOID, |call| {
        let seconds = call.reader::<f64>(0)?;
        build(call.rows, |row| {
            seconds.get(row).map(|own| sleep(own, call.context).map(|()| "")).transpose()
        })
    })
    .volatile();
    scalar!(r, "pg_input_is_valid", context as &Context, |text: &str, ty: &str| -> bool {
        let read = collect([Some(text)])?;
        match cast(&read, Type::of(Base::Unknown), parse_type(ty)?, Coercion::Assignment, context) {
            Err(cause) if cause.state() == SqlState::FEATURE_NOT_SUPPORTED => return Err(cause),
            result => result.is_ok(),
        }
    });
    let counting: Typing = |types| (!types.is_empty()).then(|| (as_given(types).0, Type::INT4));
    r.generic("num_nulls", counting, |call| count_arguments(call, true)).takes_nulls();
    r.generic("num_nonnulls", counting, |call| count_arguments(call, false)).takes_nulls();
    r.fixed("format_type", &[Type::OID, Type::INT4], Type::TEXT, |call| {
        let (oids, modifiers) = (call.reader::<u32>(0)?, call.reader::<i32>(1)?);
        build(call.rows, |row| Ok(oids.get(row).map(|oid| format_type(oid, modifiers.get(row)))))
    })
    .takes_nulls();
    for (name, base) in [
        ("to_regclass", Base::RegClass),
        ("to_regtype", Base::RegType),
        ("to_regrole", Base::RegRole),
        ("to_regproc", Base::RegProc),
        ("to_regnamespace", Base::RegNamespace),
    ] {
        r.fixed(name, &[Type::TEXT], Type::of(base), |call| {
            let names = call.reader::<&str>(0)?;
            build(call.rows, |row| {
                Ok(names
                    .get(row)
                    .and_then(|name| oid_of(call.result.base, name, call.context).ok()))
            })
        });
    }
}

/// Lets the thread's other work move elsewhere meanwhile, and wakes often to see a cancellation.
fn sleep(seconds: f64, context: &Context) -> Result<()> {
    const STEP: Duration = Duration::from_millis(5);
    let (start, length) =
        (Instant::now(), Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX));
    blocking(|| {
        while start.elapsed() < length {
            context.interrupt.check()?;
            std::thread::sleep(length.saturating_sub(start.elapsed()).min(STEP));
        }
        Ok(())
    })
}

fn format_type(oid: u32, typmod: Option<i32>) -> String {
    let Some(ty) = Type::from_oid(oid) else {
        return if oid == 0 { "-" } else { "???" }.to_owned();
    };
    let modifier = match (ty.base, typmod) {
        (Base::Bpchar, Some(..0)) => {
            return format!("bpchar{}", if ty.is_array { "[]" } else { "" });
        }
        (Base::Bpchar | Base::Varchar, Some(typmod @ 4..)) => Modifier::Length(typmod as u32 - 4),
        (Base::Numeric, Some(typmod @ 4..)) => {
            Modifier::Decimal(((typmod - 4) >> 16) as u8, (typmod - 4) as i8)
        }
        (Base::Time | Base::Timestamp | Base::TimestampTz | Base::Interval, Some(typmod @ 0..)) => {
            Modifier::Fraction(typmod as u8)
        }
        _ => ty.modifier,
    };
    ty.with(modifier).to_string()
}

fn count_arguments(call: &Call, nulls: bool) -> Result<ArrayRef> {
    let count =
        |row| (0..call.arguments.len()).filter(|&at| call.is_null(at, row) == nulls).count();
    build(call.rows, |row| Ok(Some(count(row) as i32)))
}
