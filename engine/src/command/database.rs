//! CREATE DATABASE, DROP DATABASE and COMMENT ON DATABASE. No rollback can undo them.

use firesteel_catalog::{Location, Result, SqlState, bail};

use crate::access::Attribute;
use crate::connection::{Connection, Outcome};
use crate::engine::DATABASE;
use crate::parse::DatabaseAction;

impl Connection {
    pub(super) async fn change_database(
        &mut self,
        name: &str,
        action: &DatabaseAction,
    ) -> Result<Outcome> {
        let (statement, tag) = match action {
            DatabaseAction::Create { .. } => ("CREATE DATABASE", "CREATE DATABASE"),
            DatabaseAction::Drop { .. } => ("DROP DATABASE", "DROP DATABASE"),
            DatabaseAction::Comment(_) => ("COMMENT ON DATABASE", "COMMENT"),
        };
        self.require_own_transaction(statement)?;
        self.require_writable(statement)?;
        let rights = self.context.rights();
        if !matches!(action, DatabaseAction::Create { .. }) && self.databases.named(name).is_ok() {
            rights.require_database_owner(name)?;
        }
        let change = async {
            match action {
                DatabaseAction::Create { .. } if !rights.has(Attribute::CreateDb) => {
                    bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create database")
                }
                DatabaseAction::Create { owner, location } => {
                    let data = location.as_deref().map(|own| {
                        rights.require_writing_files().and_then(|()| Location::parse(own))
                    });
                    self.databases
                        .create(name, self.assumable_role(owner)?, data.transpose()?)
                        .await
                }
                DatabaseAction::Drop { if_exists, is_forced } => {
                    self.drop_database(name, *if_exists, *is_forced).await
                }
                DatabaseAction::Comment(text) => {
                    self.databases.set_comment(name, text.as_deref()).await
                }
            }
        };
        self.context.interrupt.guard(change).await.and(Outcome::done(tag))
    }

    async fn drop_database(&self, name: &str, if_exists: bool, is_forced: bool) -> Result<()> {
        if name == self.context.identity.database {
            bail!(OBJECT_IN_USE, "cannot drop the currently open database");
        }
        if is_forced && name != DATABASE {
            let (rights, mut clients) = (self.context.rights(), self.databases.clients());
            clients.retain(|own| own.identity.database == name);
            clients.iter().try_for_each(|own| rights.require_signal(&own.identity))?;
            clients.iter().for_each(|own| own.interrupt.terminate());
        }
        match self.databases.remove(name).await {
            Ok(None) => {}
            Ok(Some(folder)) => self.context.notice(format!(
                "files that are not known to be Firesteel's were kept in {}",
                folder.display()
            )),
            Err(error) if if_exists && error.state() == SqlState::UNDEFINED_DATABASE => {
                self.context.notice(format!("{}, skipping", error.message()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
