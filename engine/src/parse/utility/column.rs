//! The grammar of columns, constraints and sequence options.

use firesteel_catalog::{Column, CounterKind, Error, OnDelete, Result, Type, bail, error};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::source::with_source;
use crate::parse::{
    DeclaredColumn, DeclaredConstraint, DeclaredReference, DeclaredRule, SequenceOptions, Syntax,
    resolve_type,
};

const SERIALS: [([&str; 2], Type); 3] = [
    (["smallserial", "serial2"], Type::INT2),
    (["serial", "serial4"], Type::INT4),
    (["bigserial", "serial8"], Type::INT8),
];

fn set_once<T>(option: &mut Option<T>, value: T) -> Result<()> {
    match option.replace(value) {
        Some(_) => bail!(SYNTAX_ERROR, "conflicting or redundant options"),
        None => Ok(()),
    }
}

impl Grammar<'_, '_> {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        resolve_type(&self.parser.parse_data_type().syntax()?)
    }

    pub(super) fn column(&mut self) -> Result<DeclaredColumn> {
        let name = self.identifier()?;
        let serial = SERIALS.into_iter().find(|(words, _)| self.accept_any(words));
        if serial.is_some() && self.is_next(&Token::LBracket) {
            return Err(Error::unsupported("an array of serial"));
        }
        let mut column =
            Column::new(name, serial.map_or_else(|| self.data_type(), |own| Ok(own.1))?);
        let mut counter = serial.map(|_| (CounterKind::Serial, SequenceOptions::default()));
        let (mut constraints, mut may_be_null) = (Vec::new(), false);
        loop {
            let label = self.accept("constraint").then(|| self.identifier()).transpose()?;
            let had_default = column.default.is_some() || counter.is_some();
            if self.accept("not null") {
                column.nullable = false;
            } else if self.accept("null") {
                may_be_null = true;
            } else if had_default && self.accept_any(&["default", "generated"]) {
                bail!(
                    SYNTAX_ERROR,
                    "multiple default values specified for column \"{}\"",
                    column.name
                );
            } else if self.accept("default") {
                // A following NOT NULL belongs to the column, and not to the expression.
                let above_not = PostgreSqlDialect {}.prec_value(Precedence::Like);
                let source =
                    with_source(self.parser, self.sql, |parser| parser.parse_subexpr(above_not));
                column.default = Some(source.syntax()?.1);
            } else if self.accept("generated") {
                counter = Some(self.identity()?);
            } else if let Some(rule) = self.rule(Some(&column.name))? {
                constraints.push(self.constraint(label, rule)?);
            } else if label.is_some() {
                return self.expected("a constraint");
            } else if self.accept("comment") {
                column.comment = Some(self.string()?);
            } else {
                break;
            }
        }
        self.refuse("collate compression storage", "in a column's definition")?;
        column.nullable &= counter.is_none();
        if may_be_null && !column.nullable {
            bail!(
                SYNTAX_ERROR,
                "conflicting NULL/NOT NULL declarations for column \"{}\"",
                column.name
            );
        }
        Ok(DeclaredColumn { column, counter, constraints })
    }

    /// What follows GENERATED.
    pub(super) fn identity(&mut self) -> Result<(CounterKind, SequenceOptions)> {
        let kind = match self.accept("always") {
            true => CounterKind::IdentityAlways,
            false => self.expect("by default").map(|()| CounterKind::IdentityByDefault)?,
        };
        self.expect("as")?;
        if !self.accept("identity") {
            return Err(Error::unsupported("a column that is generated from an expression"));
        }
        if !self.parser.consume_token(&Token::LParen) {
            return Ok((kind, SequenceOptions::default()));
        }
        let options = self.sequence_options(true)?;
        self.parser.expect_token(&Token::RParen).syntax().map(|_| (kind, options))
    }

    /// A constraint of the whole table, if one is next.
    pub(super) fn table_constraint(&mut self) -> Result<Option<DeclaredConstraint>> {
        let name = self.accept("constraint").then(|| self.identifier()).transpose()?;
        if self.word_at(1).as_deref() == Some("using")
            || self.parser.peek_nth_token_ref(1).token == Token::LParen
        {
            self.refuse("exclude", "as a constraint")?;
        }
        match self.rule(None)? {
            Some(rule) => self.constraint(name, rule).map(Some),
            None if name.is_some() => self.expected("a constraint"),
            None => Ok(None),
        }
    }

    /// `column` is the one in whose definition it stands.
    fn rule(&mut self, column: Option<&str>) -> Result<Option<DeclaredRule>> {
        let columns =
            |this: &mut Self| column.map_or_else(|| this.names(), |name| Ok(vec![name.to_owned()]));
        let is_primary = self.accept("primary key");
        Ok(Some(if is_primary || self.accept("unique") {
            self.nulls_distinct()?;
            self.refuse("using", "in a key")?;
            let columns = columns(self)?;
            self.refuse("include with using", "in a key")?;
            DeclaredRule::Key { is_primary, columns }
        } else if self.accept("check") {
            self.parser.expect_token(&Token::LParen).syntax()?;
            let sql = self.expression()?;
            self.parser.expect_token(&Token::RParen).syntax()?;
            DeclaredRule::Check(sql)
        } else if self.accept(if column.is_some() { "references" } else { "foreign key" }) {
            let columns = columns(self)?;
            if column.is_none() {
                self.expect("references")?;
            }
            DeclaredRule::Foreign(self.reference(columns)?)
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn nulls_distinct(&mut self) -> Result<()> {
        match !self.accept("nulls distinct") && self.accept("nulls not distinct") {
            true => Err(Error::unsupported("NULLS NOT DISTINCT")),
            false => Ok(()),
        }
    }

    fn reference(&mut self, columns: Vec<String>) -> Result<DeclaredReference> {
        let (table, referenced) = (self.name()?, self.bracketed(Self::identifier)?);
        if self.accept("match") {
            self.refuse("full partial", "after MATCH")?;
            self.expect("simple")?;
        }
        let actions = [
            ("no action", OnDelete::NoAction),
            ("restrict", OnDelete::Restrict),
            ("cascade", OnDelete::Cascade),
            ("set null", OnDelete::SetNull),
        ];
        let mut on_delete = OnDelete::NoAction;
        while let Some(event) = ["on delete", "on update"].into_iter().find(|own| self.accept(own))
        {
            match actions.into_iter().find(|(phrase, _)| self.accept(phrase)) {
                Some(_) if self.is_next(&Token::LParen) => {
                    return Err(Error::unsupported("SET NULL with a list of columns"));
                }
                Some((_, action)) if event == "on delete" => on_delete = action,
                Some((_, OnDelete::NoAction | OnDelete::Restrict)) => {}
                None if !self.accept("set default") => return self.expected("an action"),
                other => {
                    let action = other.map_or("set default", |(phrase, _)| phrase);
                    return Err(Error::unsupported(format!("{event} {action}").to_uppercase()));
                }
            }
        }
        Ok(DeclaredReference { columns, table, referenced, on_delete })
    }

    /// Reads what may follow any rule.
    fn constraint(
        &mut self,
        name: Option<String>,
        rule: DeclaredRule,
    ) -> Result<DeclaredConstraint> {
        let mut is_enforced = true;
        loop {
            if self.accept("not enforced") {
                is_enforced = false;
            } else if self.accept("not valid") {
                return Err(Error::unsupported("NOT VALID"));
            } else if self.accept_any(&["deferrable", "initially deferred"]) {
                return Err(Error::unsupported("a deferrable constraint"));
            } else if !self.accept_any(&[
                "enforced",
                "not deferrable",
                "initially immediate",
                "no inherit",
            ]) {
                return Ok(DeclaredConstraint { name, is_enforced, rule });
            }
        }
    }

    pub(super) fn sequence_options(&mut self, is_identity: bool) -> Result<SequenceOptions> {
        let mut options = SequenceOptions::default();
        loop {
            if !is_identity && self.accept("as") {
                set_once(&mut options.ty, self.data_type()?)?;
            } else if self.accept_any(&["start with", "start"]) {
                set_once(&mut options.start, self.integer()?)?;
            } else if self.accept_any(&["increment by", "increment"]) {
                set_once(&mut options.increment, self.integer()?)?;
            } else if self.accept("minvalue") {
                set_once(&mut options.min, Some(self.integer()?))?;
            } else if self.accept("maxvalue") {
                set_once(&mut options.max, Some(self.integer()?))?;
            } else if self.accept("no minvalue") {
                set_once(&mut options.min, None)?;
            } else if self.accept("no maxvalue") {
                set_once(&mut options.max, None)?;
            } else if self.accept("cycle") {
                set_once(&mut options.cycles, true)?;
            } else if self.accept("no cycle") {
                set_once(&mut options.cycles, false)?;
            } else if self.accept("cache") {
                set_once(&mut options.cache, self.integer()?)?;
            } else if self.accept("restart") {
                set_once(&mut options.restart, self.restart_value()?)?;
            } else if is_identity && self.accept("sequence name") {
                set_once(&mut options.name, self.name()?)?;
            } else if !is_identity && self.accept("owned by") {
                let owner = (!self.accept("none")).then(|| self.column_name()).transpose()?;
                set_once(&mut options.owner, owner)?;
            } else {
                return Ok(options);
            }
        }
    }

    /// What follows RESTART.
    pub(super) fn restart_value(&mut self) -> Result<Option<i64>> {
        let has_value = self.accept("with")
            || matches!(self.parser.peek_token_ref().token, Token::Number(..) | Token::Minus);
        has_value.then(|| self.integer()).transpose()
    }

    fn integer(&mut self) -> Result<i64> {
        let _ = self.parser.consume_token(&Token::Plus);
        if !matches!(self.parser.peek_token_ref().token, Token::Number(..) | Token::Minus) {
            return self.expected("a number");
        }
        let text = self.value()?;
        text.parse().map_err(|cause: std::num::ParseIntError| match cause.kind() {
            std::num::IntErrorKind::InvalidDigit => {
                error!(
                    INVALID_TEXT_REPRESENTATION,
                    "invalid input syntax for type bigint: \"{text}\""
                )
            }
            _ => error!(NUMERIC_OUT_OF_RANGE, "value \"{text}\" is out of range for type bigint"),
        })
    }
}
