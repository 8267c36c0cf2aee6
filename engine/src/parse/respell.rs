//! Respells the syntax that sqlparser lacks, in tokens that it can parse. Where that leaves a mark
//! in the syntax tree, a function here reads it back.

mod clauses;
mod tables;

pub use clauses::{is_distinct_sets, is_rows_from};
use sqlparser::ast::{AccessExpr, Expr, Value, WindowSpec};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};
pub use tables::is_filler_alias;

/// Each is written as a placeholder that no SQL text can spell, before a window's partition keys.
const EXCLUSIONS: [(&[&str], Exclusion); 4] = [
    (&["NO", "OTHERS"], Exclusion::NoOthers),
    (&["CURRENT", "ROW"], Exclusion::CurrentRow),
    (&["GROUP"], Exclusion::Group),
    (&["TIES"], Exclusion::Ties),
];

/// The rows that EXCLUDE takes out of a window's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

impl Exclusion {
    /// A window's exclusion, and its true partition keys.
    pub fn of(window: &WindowSpec) -> (Self, &[Expr]) {
        if let [Expr::Value(first), keys @ ..] = &window.partition_by[..]
            && let Value::Placeholder(text) = &first.value
            && let Some((_, found)) = EXCLUSIONS.iter().find(|(words, _)| words.join(" ") == *text)
        {
            return (*found, keys);
        }
        (Self::NoOthers, &window.partition_by)
    }
}

/// Stands for the count of a FETCH, which was moved to a LIMIT because it is an expression.
const MOVED_COUNT: &str = "see LIMIT";

pub fn is_moved_count(count: &Expr) -> bool {
    is_placeholder(count, MOVED_COUNT)
}

fn is_placeholder(expr: &Expr, mark: &str) -> bool {
    matches!(expr, Expr::Value(value) if matches!(&value.value, Value::Placeholder(text) if text == mark))
}

/// A kind of quotes that no SQL text can have.
const MARK_QUOTE: Option<char> = Some('[');

/// The `*` of `(value).*` becomes a field's name.
pub fn is_star(access: &AccessExpr) -> bool {
    matches!(access, AccessExpr::Dot(Expr::Identifier(name)) if name.quote_style == MARK_QUOTE)
}

/// What has been seen since an opening bracket.
#[derive(Default)]
struct Brackets {
    /// Where its contents start.
    start: usize,
    /// The word before it, which may name a function.
    after: Option<Keyword>,
    /// Where FETCH is, if these hold its count.
    fetch: Option<usize>,
    has_select: bool,
    /// Where the last SIMILAR and the ESCAPE after it are.
    similar: Option<(usize, Option<usize>)>,
}

pub fn respell(tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Vec<TokenWithSpan> {
    let (mut out, mut open) = (Vec::with_capacity(tokens.len()), Vec::<Brackets>::new());
    for token in clauses::respell_clauses(tables::respell_tables(tokens)) {
        match (&token.token, open.last_mut()) {
            (Token::CustomBinaryOperator(symbol), _)
                if let Some(parts) = split(symbol, dialect) =>
            {
                out.extend(parts.into_iter().map(|part| TokenWithSpan::new(part, token.span)));
                continue;
            }
            (Token::Mul, _)
                if backwards(&out)
                    .map(|before| before.1)
                    .take(2)
                    .eq([&Token::Period, &Token::RParen]) =>
            {
                out.push(TokenWithSpan::new(Token::make_word("*", MARK_QUOTE), token.span));
                continue;
            }
            (Token::LParen, _) => {
                let after = backwards(&out).next().and_then(|(_, before)| keyword(before));
                let fetch = backwards(&out).nth(1).filter(|(_, token)| {
                    is_word(token, "FETCH") && matches!(after, Some(Keyword::FIRST | Keyword::NEXT))
                });
                let (start, fetch) = (out.len() + 1, fetch.map(|(position, _)| position));
                open.push(Brackets { start, after, fetch, ..Brackets::default() });
            }
            // After these it is a column's name.
            (word, _)
                if is_word(word, "ISNULL")
                    && backwards(&out).next().is_some_and(|(_, before)| {
                        *before != Token::Period && !is_word(before, "AS")
                    }) =>
            {
                out.extend(words(&["IS", "NULL"], token.span));
                continue;
            }
            (Token::Word(word), Some(brackets)) => match (word.keyword, &mut brackets.similar) {
                (Keyword::ORDER, _) => enclose_whole_row(&mut out, brackets),
                (Keyword::SELECT, _) => brackets.has_select = true,
                (Keyword::SIMILAR, similar) => *similar = Some((out.len(), None)),
                (Keyword::TO, similar) => *similar = None,
                (Keyword::ESCAPE, Some((_, escape))) => *escape = Some(out.len()),
                _ => {}
            },
            (Token::Comma, Some(brackets)) => enclose_whole_row(&mut out, brackets),
            (Token::RParen, Some(brackets)) => {
                if let (Some(Keyword::SUBSTRING), Some((similar, Some(escape)))) =
                    (brackets.after, brackets.similar)
                {
                    (out[similar].token, out[escape].token) = (Token::Comma, Token::Comma);
                }
                enclose_whole_row(&mut out, brackets);
                move_exclusion(&mut out, brackets.start);
                if let Some(fetch) = open.pop().and_then(|brackets| brackets.fetch) {
                    let span = token.span;
                    out.push(token);
                    fetch_as_limit(&mut out, fetch, span);
                    continue;
                }
            }
            _ => {}
        }
        out.push(token);
    }
    out
}

fn significant(
    tokens: &[TokenWithSpan],
) -> impl DoubleEndedIterator<Item = (usize, &Token)> + Clone {
    let all = tokens.iter().map(|token| &token.token).enumerate();
    all.filter(|(_, token)| !matches!(token, Token::Whitespace(_)))
}

fn backwards(tokens: &[TokenWithSpan]) -> impl Iterator<Item = (usize, &Token)> + Clone {
    significant(tokens).rev()
}

fn words(words: &[&str], span: Span) -> impl Iterator<Item = TokenWithSpan> {
    words.iter().map(move |word| TokenWithSpan::new(Token::make_keyword(word), span))
}

fn keyword(token: &Token) -> Option<Keyword> {
    if let Token::Word(word) = token { Some(word.keyword) } else { None }
}

fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

/// An operator made only of the SQL standard's characters cannot end in a sign, so `->-` is two.
fn split(symbol: &str, dialect: &dyn Dialect) -> Option<Vec<Token>> {
    let operator = 1 + symbol.get(1..)?.trim_end_matches(['+', '-']).len();
    if operator == symbol.len() || !symbol.chars().all(|c| "+-*/<>=".contains(c)) {
        return None;
    }
    let mut tokens = Tokenizer::new(dialect, &symbol[..operator]).tokenize().ok()?;
    let sign = |c| if c == '+' { Token::Plus } else { Token::Minus };
    tokens.extend(symbol[operator..].chars().map(sign));
    Some(tokens)
}

/// Puts brackets around an argument `t.*`, which sqlparser then takes for an expression.
fn enclose_whole_row(out: &mut Vec<TokenWithSpan>, brackets: &Brackets) {
    if brackets.after.is_none() || brackets.has_select {
        return;
    }
    let mut before = backwards(out);
    if !matches!((before.next(), before.next()), (Some((_, Token::Mul)), Some((_, Token::Period))))
    {
        return;
    }
    let mut first = None;
    while let Some((position, Token::Word(_))) = before.next() {
        first = Some(position);
        if !matches!(before.next(), Some((_, Token::Period))) {
            break;
        }
    }
    drop(before);
    if let Some(first) = first {
        let span = out[first].span;
        out.insert(first, TokenWithSpan::new(Token::LParen, span));
        out.push(TokenWithSpan::new(Token::RParen, span));
    }
}

/// Moves an EXCLUDE at the end of the window that begins at `start`. See [`EXCLUSIONS`].
fn move_exclusion(out: &mut Vec<TokenWithSpan>, start: usize) {
    let found = EXCLUSIONS.iter().find_map(|(words, _)| {
        let mut before = backwards(&out[start..]);
        words.iter().rev().try_for_each(|word| is_word(before.next()?.1, word).then_some(()))?;
        let ((position, exclude), (_, bound)) = (before.next()?, before.next()?);
        let ends_frame = ["ROW", "PRECEDING", "FOLLOWING"].iter().any(|word| is_word(bound, word));
        (is_word(exclude, "EXCLUDE") && ends_frame).then(|| (start + position, words.join(" ")))
    });
    let Some((end, text)) = found else { return };
    let span = out[end].span;
    out.truncate(end);
    let mut clauses = significant(&out[start..]).skip_while(|(_, token)| {
        !["PARTITION", "ORDER", "ROWS", "RANGE", "GROUPS"].iter().any(|word| is_word(token, word))
    });
    let marker = Token::Placeholder(text);
    let (position, added) = match (clauses.next(), clauses.next()) {
        (Some((_, first)), Some((by, _))) if is_word(first, "PARTITION") => {
            (by + 1, vec![marker, Token::Comma])
        }
        (first, _) => (
            first.map_or(0, |(position, _)| position),
            vec![Token::make_keyword("PARTITION"), Token::make_keyword("BY"), marker],
        ),
    };
    drop(clauses);
    let at = start + position;
    out.splice(at..at, added.into_iter().map(|token| TokenWithSpan::new(token, span)));
}

/// Makes `FETCH FIRST (count)`, which starts at `fetch`, into `LIMIT (count) FETCH FIRST …`.
fn fetch_as_limit(out: &mut Vec<TokenWithSpan>, fetch: usize, end: Span) {
    let bracket = out[fetch..].iter().position(|token| token.token == Token::LParen);
    let span = out[fetch].span;
    out.splice(fetch..fetch + bracket.unwrap_or_default(), words(&["LIMIT"], span));
    out.extend(words(&["FETCH", "FIRST"], end));
    out.push(TokenWithSpan::new(Token::Placeholder(MOVED_COUNT.to_owned()), end));
}
