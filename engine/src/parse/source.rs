//! The text that part of a statement was parsed from.

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};

pub fn offset(sql: &str, place: Location) -> usize {
    let lines = sql.split_inclusive('\n').take(place.line.saturating_sub(1) as usize);
    let start: usize = lines.map(str::len).sum();
    let column = sql[start..].char_indices().nth(place.column.saturating_sub(1) as usize);
    column.map_or(sql.len(), |(at, _)| start + at)
}

/// Runs `rule`, and gives the text that it consumed too.
pub fn with_source<T>(
    parser: &mut Parser,
    sql: &str,
    rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<(T, String), ParserError> {
    let start = (parser.index(), parser.peek_token_ref().span.start);
    let parsed = rule(parser)?;
    Ok((parsed, source_since(parser, sql, start)))
}

/// The text that was consumed since the parser had this index and place.
pub fn source_since(parser: &Parser, sql: &str, (first, start): (usize, Location)) -> String {
    let start = offset(sql, start);
    // A comment at the end would swallow whatever the text is later joined to.
    let is_blank = |&at: &usize| matches!(parser.token_at(at).token, Token::Whitespace(_));
    let after = (0..parser.index()).rev().take_while(is_blank).last().unwrap_or(parser.index());
    let next = parser.token_at(after).span.start;
    let end = if next.line == 0 { sql.len() } else { offset(sql, next) };
    // Clauses may have been reordered, so the last token need not be the last one written.
    let ends = (first..after).filter(|at| !is_blank(at)).map(|at| parser.token_at(at).span.end);
    let end = end.max(ends.max().map_or(start, |last| offset(sql, last)));
    sql[start..end.max(start)].trim_end().to_owned()
}
