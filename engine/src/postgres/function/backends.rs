//! Functions that tell about the server, and stop other connections' work.

use firesteel_catalog::{Result, SqlState, Type};

use super::{Registry, scalar};

use crate::postgres::context::{Context, Severity};
use crate::postgres::datetime::TimestampTz;
use crate::postgres::interrupt::Interrupt;
use crate::postgres::value::build;

pub fn register(r: &mut Registry) {
    scalar!(r, "pg_cancel_backend", context as &Context, |pid: i32| -> bool {
        signal(pid, Interrupt::cancel, context)?
    })
    .volatile();
    scalar!(r, "pg_terminate_backend", context as &Context, |pid: i32| -> bool {
        signal(pid, Interrupt::terminate, context)?
    })
    .volatile();
    scalar!(r, "pg_postmaster_start_time", context as &Context, || -> TimestampTz {
        context.databases()?.started
    });
    // A server is never a standby.
    scalar!(r, "pg_is_in_recovery", || -> bool { false });
    // Connection pools call this. No advisory lock can be taken, so none is held.
    r.fixed("pg_advisory_unlock_all", &[], Type::VOID, |call| build(call.rows, |_| Ok(Some(""))));
}

fn signal(pid: i32, send: fn(&Interrupt), context: &Context) -> Result<bool> {
    let clients = context.databases()?.clients();
    let Some(target) = clients.iter().find(|own| own.identity.process_id == pid) else {
        context.report(
            Severity::Warning,
            SqlState::WARNING,
            format!("PID {pid} is not a PostgreSQL backend process"),
        );
        return Ok(false);
    };
    context.rights().require_signal(&target.identity)?;
    send(&target.interrupt);
    context.interrupt.check().map(|()| true)
}
