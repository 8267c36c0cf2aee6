//! The clauses that sqlparser lacks: `GROUP BY DISTINCT` and `ALL`, `ROWS FROM`, an OFFSET
//! after FETCH, and SORT BY and its kin after HAVING.

use sqlparser::ast::{Expr, ObjectName};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{MARK_QUOTE, backwards, is_placeholder, is_word, significant};

/// The first key of a `GROUP BY DISTINCT`.
const DISTINCT_SETS: &str = "distinct sets";
/// `ROWS FROM (…)` becomes a call of this function.
const ROWS_FROM: &str = "rows from";

pub fn is_distinct_sets(key: &Expr) -> bool {
    is_placeholder(key, DISTINCT_SETS)
}

pub fn is_rows_from(name: &ObjectName) -> bool {
    let first = name.0.first().and_then(|part| part.as_ident());
    first.is_some_and(|name| name.quote_style == MARK_QUOTE && name.value == ROWS_FROM)
}

pub(super) fn is_any(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

/// Those of `tokens` that are outside brackets, up to a closing bracket that has no partner.
fn outermost<'t>(
    tokens: impl Iterator<Item = (usize, &'t Token)>,
    [opening, closing]: [Token; 2],
) -> impl Iterator<Item = (usize, &'t Token)> {
    let levels = tokens.scan(0usize, move |depth, (position, token)| {
        *depth = depth.checked_sub(usize::from(*token == closing))?;
        let is_outside = *depth == 0;
        *depth += usize::from(*token == opening);
        Some(is_outside.then_some((position, token)))
    });
    levels.flatten()
}

pub(super) fn onwards(tokens: &[TokenWithSpan]) -> impl Iterator<Item = (usize, &Token)> {
    outermost(significant(tokens), [Token::LParen, Token::RParen])
}

pub fn respell_clauses(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    put_arrangements_first(&mut tokens);
    // Whether each open bracket is past its FROM. Before that, `rows` is a column's name.
    let (mut outer, mut is_in_from) = (Vec::new(), false);
    let mut marks = Vec::new();
    for at in 0..tokens.len() {
        let (before, rest) = tokens.split_at(at);
        let follows = |words: &[&str]| {
            let mut before = backwards(before);
            words.iter().rev().all(|word| before.next().is_some_and(|last| is_word(last.1, word)))
        };
        match &rest[0].token {
            Token::LParen => {
                let is_call = !["FROM", "JOIN"].iter().any(|word| follows(&[word]))
                    && matches!(backwards(before).next(), Some((_, Token::Word(_))));
                outer.push(is_in_from);
                is_in_from &= !is_call;
            }
            Token::RParen => is_in_from = outer.pop().unwrap_or_default(),
            word if is_word(word, "SELECT") => is_in_from = false,
            word if is_word(word, "FROM") && !follows(&["DISTINCT"]) => is_in_from = true,
            word if is_word(word, "ROWS") && is_in_from => mark_rows_from(&mut tokens[at..]),
            word if is_word(word, "DISTINCT") && follows(&["GROUP", "BY"]) => {
                marks.push(at);
                tokens[at].token = Token::Comma;
            }
            word if is_word(word, "ALL") && follows(&["GROUP", "BY"]) && has_keys(&rest[1..]) => {
                blank(&mut tokens[at])
            }
            word if is_word(word, "OFFSET") && (follows(&["ONLY"]) || follows(&["TIES"])) => {
                put_offset_first(&mut tokens, at)
            }
            _ => {}
        }
    }
    for at in marks.into_iter().rev() {
        let mark = Token::Placeholder(DISTINCT_SETS.to_owned());
        tokens.insert(at, TokenWithSpan::new(mark, tokens[at].span));
    }
    tokens
}

fn blank(token: &mut TokenWithSpan) {
    token.token = Token::Whitespace(sqlparser::tokenizer::Whitespace::Space);
}

pub(super) fn ends_clause(token: &Token) -> bool {
    const NEXT: [&str; 14] = [
        "HAVING",
        "WINDOW",
        "ORDER",
        "LIMIT",
        "OFFSET",
        "FETCH",
        "FOR",
        "UNION",
        "INTERSECT",
        "EXCEPT",
        "WITH",
        "ON",
        "RETURNING",
        "SELECT",
    ];
    *token == Token::SemiColon || is_any(token, &NEXT)
}

/// Without keys, `GROUP BY ALL` is Spark's, and the binder refuses it.
fn has_keys(rest: &[TokenWithSpan]) -> bool {
    onwards(rest).next().is_some_and(|(_, next)| !ends_clause(next))
}

/// One with a list of column definitions stays as it is, and is refused by name.
fn mark_rows_from(tokens: &mut [TokenWithSpan]) {
    let next: Vec<_> = significant(tokens).skip(1).take(2).collect();
    if let [(from, word), (bracket, Token::LParen)] = next[..]
        && is_word(word, "FROM")
        && !onwards(&tokens[bracket + 1..]).any(|(_, token)| is_word(token, "AS"))
    {
        tokens[0].token = Token::make_word(ROWS_FROM, MARK_QUOTE);
        blank(&mut tokens[from]);
    }
}

/// Swaps the OFFSET clause that starts at `offset` with the FETCH before it.
fn put_offset_first(tokens: &mut [TokenWithSpan], offset: usize) {
    let fetch = outermost(backwards(&tokens[..offset]), [Token::RParen, Token::LParen])
        .find(|(_, token)| is_any(token, &["FETCH", "OFFSET", "SELECT"]))
        .and_then(|(position, token)| is_word(token, "FETCH").then_some(position));
    if let Some(fetch) = fetch {
        move_clause(tokens, offset, fetch);
    }
}

/// Spark has DISTRIBUTE BY, SORT BY and CLUSTER BY after HAVING and WINDOW, and sqlparser before.
fn put_arrangements_first(tokens: &mut [TokenWithSpan]) {
    let mut at = 0;
    while at < tokens.len() {
        if is_any(&tokens[at].token, &["DISTRIBUTE", "SORT", "CLUSTER"])
            && significant(&tokens[at + 1..]).next().is_some_and(|next| is_word(next.1, "BY"))
            && let Some((earlier, _)) =
                outermost(backwards(&tokens[..at]), [Token::RParen, Token::LParen])
                    .take_while(|(_, token)| !is_any(token, &["SELECT", "BY"]))
                    .filter(|(_, token)| is_any(token, &["HAVING", "WINDOW"]))
                    .last()
        {
            move_clause(tokens, at, earlier);
            at = earlier;
        }
        at += 1;
    }
}

/// Moves the clause that starts at `start` back to `to`.
fn move_clause(tokens: &mut [TokenWithSpan], start: usize, to: usize) {
    let rest = onwards(&tokens[start + 1..]).take_while(|(_, token)| !ends_clause(token));
    let Some(last) = rest.last().map(|(position, _)| start + 1 + position) else { return };
    tokens[to..=last].rotate_left(start - to);
}
