//! The grammar of CREATE, DROP, TRUNCATE, REFRESH and COMMENT.

use firesteel_catalog::{Error, Result, bail};
use sqlparser::ast::{Expr, Query, SetExpr};
use sqlparser::tokenizer::Token;

use super::Grammar;
use crate::parse::source::with_source;
use crate::parse::{
    CreateTable, CreateView, Define, Name, ObjectKind, RoleName, Syntax, TableContents, identifier,
};

/// What `SELECT … INTO` does, if `query` is one. Otherwise, `query` back.
pub fn select_into(mut query: Box<Query>) -> Result<Result<Define, Box<Query>>> {
    let mut first = query.body.as_mut();
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let into = if let SetExpr::Select(select) = first { select.into.take() } else { None };
    let Some(into) = into else { return Ok(Err(query)) };
    let idents = match &into.targets[..] {
        [Expr::Identifier(name)] => std::slice::from_ref(name),
        [Expr::CompoundIdentifier(parts)] if !parts.is_empty() => parts,
        _ => bail!(SYNTAX_ERROR, "INTO needs the name of one table"),
    };
    Ok(Ok(Define::Table(Box::new(CreateTable {
        name: Name { parts: idents.iter().map(identifier).collect(), place: idents[0].span.start },
        is_temporary: into.temporary,
        or_replace: false,
        if_not_exists: false,
        drops_at_commit: false,
        contents: TableContents::Query { column_names: Vec::new(), query, with_data: true },
        layout: Default::default(),
        comment: None,
    }))))
}

impl Grammar<'_, '_> {
    pub(super) fn define(&mut self) -> Result<Option<Define>> {
        let phrases =
            ["create", "alter", "drop", "truncate", "refresh materialized view", "comment on"];
        Ok(Some(match phrases.into_iter().find(|phrase| self.accept(phrase)) {
            None => return Ok(None),
            Some("create") => self.create()?,
            Some("alter") => Define::Alter(self.alter()?),
            Some("drop") => self.drop()?,
            Some("truncate") => self.truncate()?,
            Some("comment on") => self.comment()?,
            Some(_) => Define::Refresh {
                is_concurrent: self.accept("concurrently"),
                name: self.name()?,
                with_data: self.with_data(),
            },
        }))
    }

    fn unsupported_object<T>(&self, verb: &str) -> Result<T> {
        match self.word_at(0) {
            Some(object) => {
                Err(Error::unsupported(format_args!("{verb} {}", object.to_ascii_uppercase())))
            }
            None => self.expected("TABLE, VIEW or SCHEMA"),
        }
    }

    pub(super) fn object_kind(&mut self, verb: &str) -> Result<ObjectKind> {
        let found = ObjectKind::ALL.into_iter().find(|kind| self.accept(kind.noun()));
        found.map_or_else(|| self.unsupported_object(verb), Ok)
    }

    pub(super) fn object_name(&mut self, kind: ObjectKind) -> Result<Name> {
        let name = self.name()?;
        if kind == ObjectKind::Schema && name.parts.len() > 1 {
            bail!(SYNTAX_ERROR, "the name of a schema cannot be qualified");
        }
        Ok(name)
    }

    /// `table.column`.
    pub(super) fn column_name(&mut self) -> Result<(Name, String)> {
        let mut name = self.name()?;
        match name.parts.pop().filter(|_| !name.parts.is_empty()) {
            Some(column) => Ok((name, column)),
            None => bail!(SYNTAX_ERROR, "column name must be qualified"),
        }
    }

    /// Nothing inherits from a table, so ONLY and `*` change nothing.
    pub(super) fn table_name(&mut self) -> Result<Name> {
        self.accept("only");
        self.name().inspect(|_| _ = self.parser.consume_token(&Token::Mul))
    }

    pub(super) fn cascade(&mut self) -> bool {
        !self.accept("restrict") && self.accept("cascade")
    }

    pub(super) fn with_data(&mut self) -> bool {
        self.accept("with data") || !self.accept("with no data")
    }

    pub(super) fn string(&mut self) -> Result<String> {
        match &self.parser.peek_token_ref().token {
            Token::DollarQuotedString(text) => {
                let text = text.value.clone();
                self.parser.advance_token();
                Ok(text)
            }
            Token::Word(_) => self.expected("a string"),
            _ => self.parser.parse_literal_string().syntax(),
        }
    }

    /// The text of the expression that comes next.
    pub(super) fn expression(&mut self) -> Result<String> {
        Ok(with_source(self.parser, self.sql, |parser| parser.parse_expr()).syntax()?.1)
    }

    fn create(&mut self) -> Result<Define> {
        let or_replace = self.accept("or replace");
        self.accept_any(&["local", "global"]);
        let is_temporary = self.accept_any(&["temporary", "temp"]);
        let is_plain = !is_temporary && !self.accept("unlogged");
        if self.accept("view") {
            let view = self.named_view()?;
            self.refuse("with", "after a view's query")?;
            Ok(Define::View(CreateView { or_replace, is_temporary, ..view }))
        } else if let Some(phrase) =
            ["table", "external table"].into_iter().find(|phrase| self.accept(phrase))
        {
            let table = self.create_table(is_temporary, or_replace, phrase != "table")?;
            Ok(Define::Table(Box::new(table)))
        } else if or_replace {
            self.unsupported_object("CREATE OR REPLACE")
        } else if self.accept("sequence") {
            let (if_not_exists, name) = (self.accept("if not exists"), self.name()?);
            let options = self.sequence_options(false)?;
            Ok(Define::Sequence { name, is_temporary, if_not_exists, options })
        } else if !is_plain {
            self.expected("TABLE, VIEW or SEQUENCE")
        } else if self.accept("materialized view") {
            let (if_not_exists, view) = (self.accept("if not exists"), self.named_view()?);
            Ok(Define::MaterializedView { view, if_not_exists, with_data: self.with_data() })
        } else if self.accept("index") {
            self.create_index(false).map(Define::Index)
        } else if self.accept("unique index") {
            self.create_index(true).map(Define::Index)
        } else if self.accept("schema") {
            let if_not_exists = self.accept("if not exists");
            let is_named = self.word_at(0).as_deref() != Some("authorization");
            let name = is_named.then(|| self.identifier()).transpose()?;
            let owner =
                if self.accept("authorization") { self.role_name()? } else { RoleName::Current };
            self.refuse("create grant", "in CREATE SCHEMA")?;
            Ok(Define::Schema { name, owner, if_not_exists })
        } else {
            self.unsupported_object("CREATE")
        }
    }

    fn named_view(&mut self) -> Result<CreateView> {
        let (name, column_names) = (self.name()?, self.bracketed(Self::identifier)?);
        self.refuse("with using tablespace", "before a view's query")?;
        self.expect("as")?;
        Ok(CreateView { column_names, is_temporary: false, ..self.view(name)? })
    }

    /// A temporary view of the query that comes next.
    pub(super) fn view(&mut self, name: Name) -> Result<CreateView> {
        let (query, sql) =
            with_source(self.parser, self.sql, |parser| parser.parse_query()).syntax()?;
        Ok(CreateView {
            name,
            is_temporary: true,
            or_replace: false,
            column_names: Vec::new(),
            query,
            sql,
        })
    }

    fn drop(&mut self) -> Result<Define> {
        let kind = self.object_kind("DROP")?;
        // Dropping an index holds up no reader, and writers only for a moment.
        let _ = kind == ObjectKind::Index && self.accept("concurrently");
        let if_exists = self.accept("if exists");
        let names = self.list(|this| this.object_name(kind))?;
        Ok(Define::Drop { kind, names, if_exists, cascade: self.cascade() })
    }

    fn truncate(&mut self) -> Result<Define> {
        self.accept("table");
        let names = self.list(Self::table_name)?;
        self.refuse("partition", "in TRUNCATE")?;
        let restarts = !self.accept("continue identity") && self.accept("restart identity");
        Ok(Define::Truncate { names, restarts, cascade: self.cascade() })
    }

    pub(super) fn comment_text(&mut self) -> Result<Option<String>> {
        self.expect("is")?;
        let text = (!self.accept("null")).then(|| self.string()).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn comment(&mut self) -> Result<Define> {
        if self.accept("column") {
            let (relation, column) = self.column_name()?;
            return Ok(Define::CommentOnColumn { relation, column, text: self.comment_text()? });
        }
        let kind = self.object_kind("COMMENT ON")?;
        Ok(Define::Comment { kind, name: self.object_name(kind)?, text: self.comment_text()? })
    }
}
