//! The inside of `/*+ … */`.

use std::fmt;

use firesteel_catalog::Result;
use itertools::Itertools;
use sqlparser::ast::{Expr, OptimizerHint, OptimizerHintStyle};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::parse_fragment;

pub struct Hint {
    /// In upper case.
    pub name: String,
    pub arguments: Vec<Expr>,
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.arguments[..] {
            [] => f.write_str(&self.name),
            arguments => write!(f, "{}({})", self.name, arguments.iter().format(", ")),
        }
    }
}

/// The hints of one SELECT, from left to right.
pub fn parse_hints(comments: &[OptimizerHint]) -> Result<Vec<Hint>> {
    let is_ours = |comment: &&OptimizerHint| {
        comment.prefix.is_empty() && comment.style == OptimizerHintStyle::MultiLine
    };
    let mut hints = Vec::new();
    for comment in comments.iter().filter(is_ours) {
        hints.extend(
            parse_fragment(&comment.text, parse_list)
                .map_err(|error| error.about("malformed hint"))?,
        );
    }
    Ok(hints)
}

fn parse_argument(parser: &mut Parser) -> Result<Expr, ParserError> {
    let expr = parser.parse_expr()?;
    Ok(match parser.parse_keyword(Keyword::AS) {
        true => Expr::Named { expr: Box::new(expr), name: parser.parse_identifier()? },
        false => expr,
    })
}

fn parse_list(parser: &mut Parser) -> Result<Vec<Hint>, ParserError> {
    let mut hints = Vec::new();
    while parser.peek_token_ref().token != Token::EOF {
        let name = parser.parse_identifier()?.value.to_ascii_uppercase();
        let mut arguments = Vec::new();
        if parser.consume_token(&Token::LParen) {
            arguments = parser.parse_comma_separated0(parse_argument, Token::RParen)?;
            parser.expect_token(&Token::RParen)?;
        }
        hints.push(Hint { name, arguments });
        let _ = parser.consume_token(&Token::Comma);
    }
    Ok(hints)
}
