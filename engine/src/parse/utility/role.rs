//! The grammar of the statements about roles.

use firesteel_catalog::{Error, Result, error};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::access::Attribute;
use crate::parse::{MemberOption, RoleCommand, RoleName, RoleOption, SettingHolder};

impl Grammar<'_, '_> {
    pub(super) fn role_command(&mut self) -> Result<Option<RoleCommand>> {
        if self.word_at(2).as_deref() == Some("mapping")
            && self.word_at(3).is_some_and(|next| next == "for" || next == "if")
        {
            return Ok(None);
        }
        let can_log_in = self.accept("create user");
        Ok(Some(if can_log_in || self.accept_any(&["create role", "create group"]) {
            let (name, mut options) = (self.identifier()?, self.role_options()?);
            options.insert(0, RoleOption::Attribute(Attribute::Login, can_log_in));
            RoleCommand::Create { name, options }
        } else if self.accept_any(&["alter role", "alter user"]) {
            self.refuse("all", "in ALTER ROLE")?;
            let role = self.role_name()?;
            self.refuse("in", "DATABASE in ALTER ROLE")?;
            if self.accept("rename to") {
                RoleCommand::Rename { role, name: self.identifier()? }
            } else if matches!(self.word_at(0).as_deref(), Some("set" | "reset")) {
                self.default_setting(SettingHolder::Role(role))?
            } else {
                RoleCommand::Alter { role, options: self.role_options()? }
            }
        } else if self.accept_any(&["drop role", "drop user", "drop group"]) {
            RoleCommand::Drop {
                if_exists: self.accept("if exists"),
                names: self.list(Self::identifier)?,
            }
        } else if self.accept("comment on role") {
            RoleCommand::Comment { role: self.role_name()?, text: self.comment_text()? }
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn role_name(&mut self) -> Result<RoleName> {
        Ok(if self.accept_any(&["current_user", "current_role"]) {
            RoleName::Current
        } else if self.accept("session_user") {
            RoleName::Session
        } else {
            match self.identifier()? {
                name if name == "public" => RoleName::Public,
                name => RoleName::Named(name),
            }
        })
    }

    pub(super) fn default_setting(&mut self, holder: SettingHolder) -> Result<RoleCommand> {
        let (name, value) = if self.accept("set") {
            self.assignment().map(|(name, value)| (Some(name), value))?
        } else {
            self.expect("reset")?;
            ((!self.accept("all")).then(|| self.setting()).transpose()?, None)
        };
        Ok(RoleCommand::Setting { holder, name, value })
    }

    fn role_options(&mut self) -> Result<Vec<RoleOption>> {
        let mut options = Vec::new();
        self.accept("with");
        while !self.is_at_end() {
            // No role has either.
            if !self.accept_any(&["noreplication", "nobypassrls"]) {
                options.push(self.role_option()?);
            }
        }
        Ok(options)
    }

    fn role_option(&mut self) -> Result<RoleOption> {
        self.refuse("replication bypassrls sysid unencrypted", "for a role")?;
        for attribute in Attribute::ALL {
            let word = attribute.keyword().to_ascii_lowercase();
            let is_on = self.accept(&word);
            if is_on || self.accept(&format!("no{word}")) {
                return Ok(RoleOption::Attribute(attribute, is_on));
            }
        }
        Ok(if self.accept_any(&["password", "encrypted password"]) {
            // The usual message would quote what follows.
            let unquoted = |_| error!(SYNTAX_ERROR, "a password must be a string in single quotes");
            let text = (!self.accept("null")).then(|| self.string().map_err(unquoted));
            RoleOption::Password(text.transpose()?.filter(|own| !own.is_empty()))
        } else if self.accept("valid until") {
            RoleOption::ValidUntil(self.string()?)
        } else if self.accept("connection limit") {
            let text = self.value()?;
            let limit = (text != "-1").then(|| text.parse::<i32>().ok()?.try_into().ok());
            let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid connection limit: {text}");
            RoleOption::ConnectionLimit(limit.map(|own| own.ok_or_else(invalid)).transpose()?)
        } else if self.accept_any(&["in role", "in group"]) {
            RoleOption::InRoles(self.list(Self::role_name)?)
        } else if let are_admins = self.accept("admin")
            && (are_admins || self.accept_any(&["role", "user"]))
        {
            RoleOption::Members { names: self.list(Self::role_name)?, are_admins }
        } else {
            return self.expected("an option of a role");
        })
    }

    fn member_option(&mut self) -> Option<MemberOption> {
        let all = [
            ("admin", MemberOption::Admin),
            ("inherit", MemberOption::Inherit),
            ("set", MemberOption::Set),
        ];
        all.into_iter().find(|(word, _)| self.accept(word)).map(|own| own.1)
    }

    /// What follows GRANT or REVOKE, if it names roles.
    pub(super) fn membership(&mut self, is_grant: bool) -> Result<RoleCommand> {
        let mut options = Vec::new();
        if !is_grant && self.word_at(1).as_deref() == Some("option") {
            options.extend(self.member_option().map(|option| (option, false)));
            self.expect("option for")?;
        }
        let groups = self.list(Self::role_name)?;
        self.expect(if is_grant { "to" } else { "from" })?;
        let members = self.list(Self::role_name)?;
        if is_grant && self.accept("with") {
            options = self.list(|this| {
                let Some(option) = this.member_option() else {
                    return this.expected("ADMIN, INHERIT or SET");
                };
                let is_on = this.accept_any(&["option", "true"]);
                (if is_on { Ok(()) } else { this.expect("false") }).map(|()| (option, is_on))
            })?;
        }
        self.refuse("granted", "BY")?;
        if !is_grant && self.cascade() {
            return Err(Error::unsupported("CASCADE in the REVOKE of a role"));
        }
        Ok(RoleCommand::Membership { groups, members, is_grant, options })
    }

    /// Whether the list after GRANT or REVOKE ends in ON, and so names privileges.
    pub(super) fn names_privileges(&self) -> bool {
        let mut ahead = 0;
        loop {
            match (self.word_at(ahead).as_deref(), &self.parser.peek_nth_token_ref(ahead).token) {
                (Some("on"), _) | (_, Token::LParen) => return true,
                // No list of privileges is as long.
                _ if ahead > 64 => return false,
                (Some("to" | "from"), _) | (_, Token::SemiColon | Token::EOF) => return false,
                _ => ahead += 1,
            }
        }
    }
}
