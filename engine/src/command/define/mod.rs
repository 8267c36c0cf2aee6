//! Statements that change definitions.
//!
//! Each locks what it changes, and applies its steps one by one. Some are checked only once they
//! are applied, which is safe because a failed statement is rolled back.
//!
//! | Module | Duty |
//! |---|---|
//! | `table`, `layout`, `view`, `index`, `sequence`, `schema` | Creating each kind of object |
//! | `external`, `crawl` | Tables whose rows are elsewhere, one or many at once |
//! | `draft`, `constraint` | A table's definition while it is being changed |
//! | `alter`, `column`, `rename` | ALTER |
//! | `drop`, `truncate`, `comment` | The statements of those names |
//! | `grant`, `ownership` | Privileges and owners |
//! | `naming`, `dependents` | Finding and choosing names; what a change would break |

mod alter;
mod column;
mod comment;
mod constraint;
pub mod crawl;
mod dependents;
mod draft;
mod drop;
mod external;
mod grant;
mod index;
mod layout;
mod naming;
mod ownership;
mod rename;
mod schema;
mod sequence;
mod table;
mod truncate;
mod view;

pub use draft::check_exported;
pub use drop::dropped_with;
use firesteel_catalog::Result;

use crate::bind::Parameter;
use crate::connection::{Connection, Outcome};
use crate::parse::{Define, Statement};

impl Connection {
    pub(super) async fn define(
        &mut self,
        statement: &Statement,
        define: &Define,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        let tag = match define {
            Define::Schema { name, owner, if_not_exists } => self
                .create_schema(name.as_deref(), owner, *if_not_exists)
                .map(|()| "CREATE SCHEMA".to_owned()),
            Define::Table(table) => Box::pin(self.create_table(statement, table, parameters)).await,
            Define::View(view) => {
                self.create_view(statement, view).await.map(|_| "CREATE VIEW".to_owned())
            }
            Define::MaterializedView { view, if_not_exists, with_data } => {
                self.create_materialized_view(statement, view, *if_not_exists, *with_data).await
            }
            Define::Index(index) => {
                self.create_index(index).await.map(|()| "CREATE INDEX".to_owned())
            }
            Define::Sequence { name, is_temporary, if_not_exists, options } => {
                let created = self.create_sequence(name, *is_temporary, *if_not_exists, options);
                created.await.map(|()| "CREATE SEQUENCE".to_owned())
            }
            Define::Alter(alter) => {
                Box::pin(self.alter(alter)).await.map(|()| alter.kind.tag("ALTER"))
            }
            Define::Drop { kind, names, if_exists, cascade } => {
                let dropped = self.drop_objects(*kind, names, *if_exists, *cascade);
                dropped.await.map(|()| kind.tag("DROP"))
            }
            Define::Truncate { names, restarts, cascade } => {
                let emptied = self.truncate(names, *restarts, *cascade);
                emptied.await.map(|()| "TRUNCATE TABLE".to_owned())
            }
            Define::Refresh { name, is_concurrent, with_data } => {
                let refreshed = self.refresh_view(name, *is_concurrent, *with_data);
                refreshed.await.map(|()| "REFRESH MATERIALIZED VIEW".to_owned())
            }
            Define::Comment { kind, name, text } => {
                self.comment(*kind, name, text.clone()).await.map(|()| "COMMENT".to_owned())
            }
            Define::CommentOnColumn { relation, column, text } => {
                let commented = self.comment_on_column(relation, column, text.clone());
                commented.await.map(|()| "COMMENT".to_owned())
            }
        };
        tag.map(Outcome::Done)
    }
}
