//! SQL text to statements. Queries keep sqlparser's syntax tree; other statements are ours.

mod access;
mod command;
mod define;
mod dialect;
pub(crate) mod hint;
mod loading;
mod mentions;
mod modify;
mod respell;
mod source;
mod types;
mod utility;

use std::sync::{Arc, OnceLock};

pub(crate) use access::*;
pub(crate) use command::*;
use datafusion::execution::memory_pool::MemoryReservation;
pub(crate) use define::*;
use dialect::Firesteel;
pub(crate) use dialect::prefixed;
use firesteel_catalog::{Column, Error, Result, SqlState, Type, bail, error};
use itertools::Itertools;
pub(crate) use loading::*;
pub(crate) use mentions::{map_columns, map_sequences};
pub(crate) use modify::{Action, Modify, target_alias};
pub(crate) use respell::{Exclusion, is_distinct_sets, is_moved_count, is_rows_from, is_star};
use sqlparser::ast::{Expr, Ident, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
pub(crate) use types::resolve_type;
pub(crate) use utility::copy::{CopyArgument, CopyCommand, CopySubject};
pub(crate) use utility::parse_index;

use crate::postgres::input::NAME_LENGTH;

/// The deepest nesting of brackets, subqueries and operators.
pub(crate) const MAX_DEPTH: usize = 1000;
/// The most tokens in a chain of operators, such as `a = 1 OR a = 2 OR …`.
const MAX_CHAIN_TOKENS: usize = 200_000;
/// Dropping a syntax tree recurses along each chain, with frames well under this size.
const STACK_PER_TOKEN: usize = 1024;

/// One parsed statement.
#[derive(Clone)]
pub struct Statement(Arc<Parsed>);

struct Parsed {
    command: Command,
    /// All the text that the client sent, to which positions in errors refer.
    sql: Arc<str>,
    /// As much of it as others may be shown.
    shown: Arc<str>,
    is_one_of_several: bool,
    longest_chain: usize,
    /// What a long statement has reserved.
    memory: OnceLock<Arc<MemoryReservation>>,
}

impl Statement {
    pub(crate) fn hold(&self, memory: Arc<MemoryReservation>) {
        self.0.memory.get_or_init(|| memory);
    }
    pub(crate) fn command(&self) -> &Command {
        &self.0.command
    }

    pub(crate) fn is_one_of_several(&self) -> bool {
        self.0.is_one_of_several
    }

    pub(crate) fn shown(&self) -> Arc<str> {
        self.0.shown.clone()
    }

    pub(crate) fn position(&self, error: Error) -> Error {
        error.positioned_in(&self.0.sql)
    }

    /// Whether binding this takes little time and little stack.
    pub(crate) fn is_small(&self) -> bool {
        self.0.sql.len() < 16 * 1024 && self.0.longest_chain < 64
    }
}

impl Drop for Parsed {
    fn drop(&mut self) {
        let command = std::mem::replace(&mut self.command, Command::Unlisten);
        with_stack_for(self.longest_chain, || drop(command));
    }
}

fn with_stack_for<T>(tokens: usize, work: impl FnOnce() -> T) -> T {
    let bytes = tokens * STACK_PER_TOKEN;
    stacker::maybe_grow(bytes, bytes + (1 << 20), work)
}

/// Parses every statement in `sql`. Text with only space and comments has none.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    let statements = with_parser(sql, |parser, longest_chain| {
        let mut commands = Vec::new();
        loop {
            while parser.consume_token(&Token::SemiColon) {}
            if parser.peek_token_ref().token == Token::EOF {
                let sql: Arc<str> = sql.into();
                let shown = without_passwords(&sql, &commands);
                let is_one_of_several = commands.len() > 1;
                let parsed = |command| Parsed {
                    is_one_of_several,
                    command,
                    sql: sql.clone(),
                    shown: shown.clone(),
                    longest_chain,
                    memory: OnceLock::new(),
                };
                return Ok(commands.into_iter().map(parsed).map(Arc::new).map(Statement).collect());
            }
            commands.push(utility::parse_command(parser, sql, longest_chain)?);
            // sqlparser takes CURRENT for a column, and stops after it.
            if parser.peek_keyword(Keyword::OF)
                && matches!(&parser.get_current_token().token, Token::Word(word) if word.keyword == Keyword::CURRENT)
            {
                return Err(Error::unsupported("WHERE CURRENT OF"));
            }
            if parser.peek_token_ref().token != Token::EOF {
                parser.expect_token(&Token::SemiColon).syntax()?;
            }
        }
    });
    statements.map_err(|error| error.positioned_in(sql))
}

/// Cuts `sql` short at the first word that a password may follow, or at a URL.
fn without_passwords(sql: &Arc<str>, commands: &[Command]) -> Arc<str> {
    let end_of = |word: &str| Some(sql.to_ascii_lowercase().find(word)? + word.len());
    let first = || ["password", "://"].into_iter().filter_map(end_of).min();
    match commands.iter().any(Command::may_have_password).then(first).flatten() {
        Some(end) => format!("{} ...", &sql[..end]).into(),
        None => sql.clone(),
    }
}

/// Parses the whole of `sql` with one of the parser's rules.
fn parse_fragment<T>(
    sql: &str,
    rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    let whole = |parser: &mut Parser, _| {
        let parsed = rule(parser).syntax()?;
        parser.expect_token(&Token::EOF).syntax().map(|_| parsed)
    };
    with_parser(sql, whole).map_err(Error::without_place)
}

pub(crate) fn parse_query(sql: &str) -> Result<Box<Query>> {
    parse_fragment(sql, |parser| parser.parse_query())
}

pub(crate) fn parse_expression(sql: &str) -> Result<Expr> {
    parse_fragment(sql, |parser| parser.parse_expr())
}

/// A list such as `id int, day date`.
pub(crate) fn parse_columns(sql: &str) -> Result<Vec<Column>> {
    let column = |parser: &mut Parser| Ok((parser.parse_identifier()?, parser.parse_data_type()?));
    let columns = parse_fragment(sql, |parser| parser.parse_comma_separated(column))?;
    let resolved =
        columns.iter().map(|(name, ty)| Ok(Column::new(identifier(name), resolve_type(ty)?)));
    resolved.collect::<Result<_>>().map_err(Error::without_place)
}

pub(crate) fn parse_type(sql: &str) -> Result<Type> {
    resolve_type(&parse_fragment(sql, |parser| parser.parse_data_type())?)
        .map_err(Error::without_place)
}

fn with_parser<T>(sql: &str, work: impl FnOnce(&mut Parser, usize) -> Result<T>) -> Result<T> {
    static DIALECT: std::sync::LazyLock<Firesteel> = std::sync::LazyLock::new(Firesteel::new);
    let tokens = Tokenizer::new(&*DIALECT, sql).tokenize_with_location().map_err(|cause| {
        error!(SYNTAX_ERROR, "syntax error: {}", cause.message)
            .at(cause.location.line, cause.location.column)
    })?;
    let longest_chain = longest_chain(&tokens)?;
    let tokens = respell::respell(tokens, &*DIALECT);
    let parser = Parser::new(&*DIALECT).with_recursion_limit(2 * MAX_DEPTH);
    with_stack_for(longest_chain, || {
        let mut parser = parser.with_tokens_with_locations(tokens);
        work(&mut parser, longest_chain).map_err(|error| explained(error, &parser.into_tokens()))
    })
}

/// Puts a syntax error down to a clause that is valid elsewhere, if the statement has one.
fn explained(error: Error, tokens: &[TokenWithSpan]) -> Error {
    const UNPARSED: [[&str; 2]; 5] = [
        ["LATERAL", "VIEW"],
        ["ROWS", "FROM"],
        ["SEARCH", "DEPTH"],
        ["SEARCH", "BREADTH"],
        [")", "CYCLE"],
    ];
    if error.state() != SqlState::SYNTAX_ERROR {
        return error;
    }
    let words = tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut pairs = words.map(|token| token.token.to_string().to_ascii_uppercase()).tuple_windows();
    match pairs.find(|(first, second)| UNPARSED.contains(&[first.as_str(), second.as_str()])) {
        Some((first, second)) => {
            Error::unsupported(format!("{first} {second}").trim_start_matches([')', ' ']))
        }
        None => error,
    }
}

pub(crate) fn too_deep() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "the statement is nested more than {MAX_DEPTH} levels deep")
}

/// Bounds the depth of the syntax tree. The parser builds chains of operators in a loop, so
/// its own recursion limit does not.
fn longest_chain(tokens: &[TokenWithSpan]) -> Result<usize> {
    #[derive(Default)]
    struct Level {
        since_comma: usize,
        /// Set operations chain across commas.
        set_operations: usize,
        deepest_inner: usize,
        longest: usize,
    }
    // Past its recursion limit, the parser would take NOT for a name and report a syntax error.
    let mut negations = 0;
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for token in tokens {
        negations = match &token.token {
            Token::Whitespace(_) => continue,
            Token::Word(word) if word.keyword == Keyword::NOT => negations + 1,
            _ => 0,
        };
        match &token.token {
            _ if negations > MAX_DEPTH => return Err(too_deep()),
            Token::LParen | Token::LBracket if outer.len() >= MAX_DEPTH => return Err(too_deep()),
            Token::LParen | Token::LBracket => outer.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.deepest_inner = level.deepest_inner.max(inner.longest);
                level.since_comma += 1;
            }
            Token::Comma | Token::SemiColon => (level.since_comma, level.deepest_inner) = (0, 0),
            Token::Word(word) if dialect::is_set_operator(word.keyword) => {
                level.set_operations += 1
            }
            _ => level.since_comma += 1,
        }
        level.longest =
            level.longest.max(level.since_comma + level.set_operations + level.deepest_inner);
    }
    let longest = outer.iter().map(|level| level.longest).sum::<usize>() + level.longest;
    if longest > MAX_CHAIN_TOKENS {
        bail!(
            STATEMENT_TOO_COMPLEX,
            "an expression may not have more than {MAX_CHAIN_TOKENS} tokens"
        );
    }
    Ok(longest)
}

trait Syntax<T> {
    /// Words a parser's error as PostgreSQL would.
    fn syntax(self) -> Result<T>;
}

impl<T> Syntax<T> for Result<T, ParserError> {
    fn syntax(self) -> Result<T> {
        self.map_err(|cause| {
            let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = cause else {
                return too_deep();
            };
            // sqlparser gives the place only as the end of its message.
            let (text, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
            let (line, column) = place.split_once(", Column: ").unwrap_or_default();
            let error = match text.split_once(", found: ") {
                Some((expected, "EOF")) => {
                    error!(SYNTAX_ERROR, "syntax error at end of input").with_hint(expected)
                }
                Some((expected, found)) => {
                    error!(SYNTAX_ERROR, "syntax error at or near \"{found}\"").with_hint(expected)
                }
                None => error!(SYNTAX_ERROR, "syntax error: {text}"),
            };
            error.at(line.parse().unwrap_or(0), column.parse().unwrap_or(0))
        })
    }
}

/// Notes where in the statement a failure arose.
pub(crate) trait At {
    fn at(self, place: Location) -> Self;
}

impl<T> At for Result<T> {
    fn at(self, place: Location) -> Self {
        self.map_err(|error| error.at(place.line, place.column))
    }
}

/// The name that an identifier stands for.
pub(crate) fn identifier(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(NAME_LENGTH)];
    if ident.quote_style.is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
}

/// A name of one or more parts, and where it stands.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub parts: Vec<String>,
    pub place: Location,
}

impl Name {
    pub fn last(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }
}

impl From<&ObjectName> for Name {
    fn from(name: &ObjectName) -> Self {
        let idents = || name.0.iter().filter_map(|part| part.as_ident());
        let place = idents().next().map_or(Location::empty(), |first| first.span.start);
        Self { parts: idents().map(identifier).collect(), place }
    }
}
