//! CREATE DATABASE, DROP DATABASE and COMMENT ON DATABASE. No rollback can undo them.

use firesteel_catalog::{Result, SqlState, bail};

use crate::connection::{Connection, Outcome};
use crate::parse::DatabaseAction;

impl Connection {
    pub(super) async fn change_database(
        &mut self,
        name: &str,
        action: &DatabaseAction,
    ) -> Result<Outcome> {
        let (statement, tag) = match action {
            DatabaseAction::Create => ("CREATE DATABASE", "CREATE DATABASE"),
            DatabaseAction::Drop { .. } => ("DROP DATABASE", "DROP DATABASE"),
            DatabaseAction::Comment(_) => ("COMMENT ON DATABASE", "COMMENT"),
        };
        self.require_own_transaction(statement)?;
        self.require_writable(statement)?;
        let change = async {
            match action {
                DatabaseAction::Create => self.databases.create(name).await,
                DatabaseAction::Drop { if_exists } => self.drop_database(name, *if_exists).await,
                DatabaseAction::Comment(text) => {
                    self.databases.set_comment(name, text.as_deref()).await
                }
            }
        };
        self.context.interrupt.guard(change).await.and(Outcome::done(tag))
    }

    async fn drop_database(&self, name: &str, if_exists: bool) -> Result<()> {
        if name == self.context.identity.database {
            bail!(OBJECT_IN_USE, "cannot drop the currently open database");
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
