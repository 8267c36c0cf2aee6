//! Who may connect, and who is connected.

use std::sync::Arc;

use firesteel_catalog::{Job, Oid, Privileges, Result, bail, error};
use itertools::Itertools;

use super::{Databases, Login};
use crate::access::{Attribute, Rights};
use crate::connection::Connection;
use crate::postgres::context::{Context, Identity};

pub const DEFAULT_MAX_CONNECTIONS: usize = 500;
/// So that someone can still log in and end the others.
const KEPT_FOR_SUPERUSERS: usize = 3;

impl Databases {
    pub(super) fn log_in(self: &Arc<Self>, login: Login) -> Result<Connection> {
        match self.roles.head().find(login.user).filter(|(_, role)| role.has(Attribute::Login)) {
            Some((oid, _)) => self.admit(oid, login, true),
            None => {
                bail!(INVALID_AUTHORIZATION, "role \"{}\" is not permitted to log in", login.user)
            }
        }
    }

    /// As the job's owner, who need not be able to log in.
    pub fn log_in_for(self: &Arc<Self>, database: &str, job: &Job) -> Result<Connection> {
        let name = ("application_name".to_owned(), format!("job {}", job.name));
        let options = job.settings.clone().into_iter().chain([name]).collect_vec();
        let user = &self.roles.head().name(job.owner).into_owned();
        self.admit(job.owner, Login { user, database, address: None, options: &options }, false)
    }

    fn admit(self: &Arc<Self>, oid: Oid, login: Login, is_client: bool) -> Result<Connection> {
        let (Login { user, database, address, options }, roles) = (login, self.roles.head());
        let Some(role) = roles.all.get(&oid) else {
            bail!(INVALID_AUTHORIZATION, "role \"{user}\" does not exist");
        };
        let (shared, rights) = (self.get(database)?, Rights::new(roles.clone(), oid, database));
        rights.require_on_database(database, Privileges::CONNECT).map_err(|_| {
            error!(INSUFFICIENT_PRIVILEGE, "permission denied for database \"{database}\"")
                .with_detail("User does not have CONNECT privilege.")
        })?;
        let defaults =
            roles.rules(database).settings.clone().into_iter().chain(role.settings.clone());
        let options = defaults.chain(options.iter().cloned()).collect_vec();
        let identity =
            Identity { role: oid, address, ..Identity::new(database, self.new_process_id()) };
        let connection = Connection::new(shared, self.clone(), identity, &options)?;
        let mut clients = self.clients.lock();
        let kept =
            if rights.is_superuser { 0 } else { KEPT_FOR_SUPERUSERS.min(self.max_connections / 2) };
        if is_client && clients.len() + kept >= self.max_connections {
            drop(clients);
            return Err(error!(TOO_MANY_CONNECTIONS, "sorry, too many clients already").with_hint(
                "Close idle connections, or start the server with a higher --max-connections.",
            ));
        }
        let own = || clients.values().filter(|other| other.identity.role == oid).count();
        if !rights.is_superuser
            && role.connection_limit.is_some_and(|limit| own() >= limit as usize)
        {
            drop(clients);
            bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{user}\"");
        }
        clients.insert(connection.context.identity.process_id, connection.context.clone());
        drop(clients);
        Ok(connection)
    }

    pub fn log_out(&self, process_id: i32) {
        self.clients.lock().remove(&process_id);
    }

    pub fn clients(&self) -> Vec<Arc<Context>> {
        self.clients.lock().values().cloned().collect()
    }
}
