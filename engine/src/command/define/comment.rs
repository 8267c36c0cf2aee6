//! COMMENT ON.

use firesteel_catalog::{Change, Error, Relation, Result, bail};

use super::draft::{Draft, position_of};
use super::naming::{require_kind, require_lasting, wrong_kind};
use crate::connection::Connection;
use crate::parse::{Name, ObjectKind};

impl Connection {
    pub(super) async fn comment(
        &mut self,
        kind: ObjectKind,
        name: &Name,
        text: Option<String>,
    ) -> Result<()> {
        if kind == ObjectKind::Schema {
            let mut schema = self.owned_schema("COMMENT", name.last()).await?;
            schema.comment = text;
            return self.apply(Change::ReplaceSchema(schema));
        }
        match self.lock_object("COMMENT", name, "relation", false).await? {
            Some((table, true)) if kind == ObjectKind::Index => {
                let mut draft = Draft::of(&table)?;
                let index = draft.definition.indexes.iter_mut().find(|own| own.name == name.last());
                index
                    .ok_or_else(|| Error::unsupported("a comment on the index of a key"))?
                    .comment = text;
                self.save(&draft).map(drop)
            }
            Some((relation, false)) => {
                require_kind(&relation, kind)?;
                require_lasting(&relation)?;
                let mut relation = Relation::clone(&relation);
                relation.comment = text;
                self.apply(Change::ReplaceRelation(relation))
            }
            _ => Err(wrong_kind(name.last(), kind)),
        }
    }

    pub(super) async fn comment_on_column(
        &mut self,
        name: &Name,
        column: &str,
        text: Option<String>,
    ) -> Result<()> {
        let mut relation = Relation::clone(&*self.lock_named("COMMENT", name).await?);
        require_lasting(&relation)?;
        let mut columns = relation.columns.to_vec();
        let position = position_of(&relation.name, &columns, column)?;
        if relation.sequence().is_some() {
            bail!(WRONG_OBJECT_TYPE, "cannot set comment on relation \"{}\"", relation.name);
        }
        columns[position].comment = text;
        relation.columns = columns.into();
        self.apply(Change::ReplaceRelation(relation))
    }
}
