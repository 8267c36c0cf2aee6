//! The grammar of the statements about privileges and ownership.

use firesteel_catalog::{Class, Error, Privileges, Result, error};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::{Command, Objects, PrivilegeChange, PrivilegeCommand, SettingHolder};

impl Grammar<'_, '_> {
    pub(super) fn privilege_command(&mut self) -> Result<Option<Command>> {
        let is_grant = self.accept("grant");
        Ok(Some(Command::Privilege(if is_grant || self.accept("revoke") {
            if !self.names_privileges() {
                return self.membership(is_grant).map(Command::Role).map(Some);
            }
            let (change, (class, objects)) = self.privilege_change(is_grant, Self::objects)?;
            PrivilegeCommand::OnObjects { change, class, objects }
        } else if self.accept("alter default privileges") {
            self.default_privileges()?
        } else if self.accept("alter database") {
            let name = self.identifier()?;
            self.refuse(
                "rename with connection allow_connections is_template refresh",
                "in ALTER DATABASE",
            )?;
            if !self.accept("owner to") {
                return self
                    .default_setting(SettingHolder::Database(name))
                    .map(Command::Role)
                    .map(Some);
            }
            PrivilegeCommand::DatabaseOwner { name, owner: self.role_name()? }
        } else if self.accept("reassign owned by") {
            let roles = self.list(Self::role_name)?;
            self.expect("to")?;
            PrivilegeCommand::ReassignOwned { roles, owner: self.role_name()? }
        } else if self.accept("drop owned by") {
            PrivilegeCommand::DropOwned {
                roles: self.list(Self::role_name)?,
                cascade: self.cascade(),
            }
        } else {
            return Ok(None);
        })))
    }

    /// `target` reads what follows ON.
    fn privilege_change<T>(
        &mut self,
        is_grant: bool,
        target: fn(&mut Self) -> Result<T>,
    ) -> Result<(PrivilegeChange, T)> {
        let takes_option = !is_grant && self.accept("grant option for");
        let is_all = self.accept_any(&["all privileges", "all"]);
        let named = (!is_all).then(|| self.list(Self::identifier)).transpose()?;
        if self.parser.peek_token_ref().token == Token::LParen {
            return Err(Error::unsupported("a privilege on single columns")
                .with_hint("Grant a view of them."));
        }
        let target = self.expect("on").and_then(|()| target(self))?;
        let privilege = |name: &String| {
            Privileges::named(name)
                .ok_or_else(|| error!(SYNTAX_ERROR, "unrecognized privilege type \"{name}\""))
        };
        let privileges = named.map(|own| own.iter().map(privilege).collect()).transpose()?;
        self.expect(if is_grant { "to" } else { "from" })?;
        let grantees = self.list(|this| {
            this.accept("group");
            this.role_name()
        })?;
        let has_option = takes_option || is_grant && self.accept("with grant option");
        self.refuse("granted", "BY")?;
        let cascade = !is_grant && self.cascade();
        Ok((PrivilegeChange { is_grant, privileges, grantees, has_option, cascade }, target))
    }

    fn objects(&mut self) -> Result<(Class, Objects)> {
        if self.accept("all") {
            let class = self.plural_class()?;
            self.expect("in schema")?;
            return Ok((class, Objects::InSchemas(self.list(Self::identifier)?)));
        }
        let classes = [
            ("table", Class::Table),
            ("sequence", Class::Sequence),
            ("schema", Class::Schema),
            ("database", Class::Database),
        ];
        // Most of these words can also be the name of a table.
        let is_lone = matches!(self.word_at(1).as_deref(), Some("to" | "from"))
            || !matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_));
        let mut class = Class::Table;
        if !is_lone {
            self.refuse("function procedure routine type domain language large foreign tablespace parameter", "as the object of a privilege")?;
            class =
                classes.into_iter().find(|(word, _)| self.accept(word)).map_or(class, |own| own.1);
        }
        Ok((class, Objects::Named(self.list(Self::name)?)))
    }

    fn plural_class(&mut self) -> Result<Class> {
        self.refuse("functions procedures routines types", "as the object of a privilege")?;
        let classes =
            [("tables", Class::Table), ("sequences", Class::Sequence), ("schemas", Class::Schema)];
        let found = classes.into_iter().find(|(word, _)| self.accept(word));
        found.map_or_else(|| self.expected("TABLES or SEQUENCES"), |own| Ok(own.1))
    }

    fn default_privileges(&mut self) -> Result<PrivilegeCommand> {
        let (mut roles, mut schemas) = (Vec::new(), Vec::new());
        loop {
            if self.accept_any(&["for role", "for user"]) {
                roles.extend(self.list(Self::role_name)?);
            } else if self.accept("in schema") {
                schemas.extend(self.list(Self::identifier)?);
            } else {
                break;
            }
        }
        let is_grant = !self.accept("revoke") && self.expect("grant").map(|()| true)?;
        let (change, class) = self.privilege_change(is_grant, Self::plural_class)?;
        Ok(PrivilegeCommand::Defaults { change, class, roles, schemas })
    }
}
