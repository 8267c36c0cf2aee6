//! The text that part of a statement was parsed from.

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Location;

fn offset(sql: &str, place: Location) -> usize {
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
    let start = offset(sql, parser.peek_token_ref().span.start);
    let parsed = rule(parser)?;
    let next = parser.peek_token_ref().span.start;
    let end = if next.line == 0 { sql.len() } else { offset(sql, next) };
    Ok((parsed, sql[start..end.max(start)].trim_end().to_owned()))
}
