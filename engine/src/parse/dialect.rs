//! PostgreSQL's dialect, with backtick names, a sign that binds as tightly as it does there, and
//! the reserved words that may stand before an expression.

use sqlparser::ast::{Expr, Ident, UnaryOperator};
use sqlparser::derive_dialect;
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

derive_dialect!(
    Firesteel,
    PostgreSqlDialect,
    preserve_type_id = true,
    overrides = {
        is_delimited_identifier_start = matches!(ch, '"' | '`'),
        is_custom_operator_part = "+-*/<>=~!@#%^&|?".contains(_ch),
        is_table_factor_alias = explicit || may_be_table_alias(kw, parser),
        supports_table_versioning = true,
        parse_prefix = parse_sign(_parser).or_else(|| parse_prefixed(_parser)).or_else(|| parse_values(_parser)),
    }
);

/// SORT, DISTRIBUTE and CLUSTER are names, unless BY follows.
fn may_be_table_alias(word: &Keyword, parser: &mut Parser) -> bool {
    PostgreSqlDialect {}.is_table_alias(word, parser) && !parser.peek_keyword(Keyword::BY)
}

/// sqlparser would read `-2 ^ 2` as `-(2 ^ 2)`.
fn parse_sign(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let op = match parser.peek_token_ref().token {
        Token::Minus => UnaryOperator::Minus,
        Token::Plus => UnaryOperator::Plus,
        _ => return None,
    };
    parser.advance_token();
    let operand = parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::AtTz));
    Some(operand.map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }))
}

/// Keeps VARIADIC with its argument, SYMMETRIC with the lower bound of its BETWEEN, and ALL or SOME
/// with the patterns of its LIKE.
fn parse_prefixed(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let next = parser.peek_token_ref();
    let Token::Word(word) = &next.token else { return None };
    let name = ["VARIADIC", "SYMMETRIC", "ASYMMETRIC", "ALL", "SOME"]
        .into_iter()
        .find(|name| word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name))?;
    if matches!(name, "ALL" | "SOME") && parser.peek_nth_token_ref(1).token != Token::LParen {
        return None;
    }
    let prefix = Ident::with_span(next.span, name);
    parser.advance_token();
    let value = match name {
        "VARIADIC" => parser.parse_expr(),
        "ALL" | "SOME" => parser.parse_prefix(),
        _ => parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::Between)),
    };
    Some(value.map(|value| Expr::Prefixed { prefix, value: Box::new(value) }))
}

/// In an expression, sqlparser would take `(VALUES (1))` for a call.
fn parse_values(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let is_query =
        parser.peek_keyword(Keyword::VALUES) && parser.peek_nth_token_ref(1).token == Token::LParen;
    is_query.then(|| parser.parse_query().map(Expr::Subquery))
}

/// What follows `word`, if `expr` starts with it.
pub fn prefixed<'e>(expr: &'e Expr, word: &str) -> Option<&'e Expr> {
    match expr {
        Expr::Prefixed { prefix, value } if prefix.value == word => Some(value),
        _ => None,
    }
}

pub fn is_set_operator(keyword: Keyword) -> bool {
    matches!(keyword, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS)
}
