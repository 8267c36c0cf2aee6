//! PostgreSQL's dialect, with backtick names and a sign that binds as tightly as it does there.

use sqlparser::ast::{Expr, UnaryOperator};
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
        parse_prefix = parse_sign(_parser),
    }
);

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

pub fn is_set_operator(keyword: Keyword) -> bool {
    matches!(keyword, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS)
}
