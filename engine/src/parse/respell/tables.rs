//! What sqlparser misreads beside a table's name: `(TABLE name)` as a subquery, and PARTITION or
//! TABLE after the target of an INSERT, which it takes for an alias.

use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::clauses::{ends_clause, is_any, onwards};
use super::{MARK_QUOTE, backwards, is_word, significant};

/// Whether this alias of an INSERT's target is only there so that the next word is not one.
pub fn is_filler_alias(alias: &Ident) -> bool {
    alias.quote_style == MARK_QUOTE
}

pub fn respell_tables(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut out, mut filler) = (Vec::with_capacity(tokens.len()), None);
    for at in 0..tokens.len() {
        if is_word(&tokens[at].token, "INSERT") {
            filler = misread_word(&tokens[at..]).map(|word| at + word);
            filler.into_iter().for_each(|word| put_columns_first(&mut tokens[word..]));
        }
        let span = tokens[at].span;
        let spanned = |token| TokenWithSpan::new(token, span);
        if filler == Some(at) {
            out.push(spanned(Token::make_word("target", MARK_QUOTE)));
        }
        if is_word(&tokens[at].token, "TABLE")
            && backwards(&out).next().is_some_and(|(_, before)| *before == Token::LParen)
            && after_name(significant(&tokens[at + 1..]))
                .is_some_and(|(_, next)| *next == Token::RParen || ends_clause(next))
        {
            let select = [Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
            out.extend(select.map(spanned));
        } else {
            out.push(std::mem::replace(&mut tokens[at], spanned(Token::EOF)));
        }
    }
    out
}

/// The token after the name, of one or more parts, with which `tokens` start.
fn after_name<'t>(
    mut tokens: impl Iterator<Item = (usize, &'t Token)>,
) -> Option<(usize, &'t Token)> {
    while let (_, Token::Word(_)) = tokens.next()? {
        match tokens.next()? {
            (_, Token::Period) => {}
            next => return Some(next),
        }
    }
    None
}

/// Where PARTITION or TABLE follows the target of the INSERT with which `tokens` start.
fn misread_word(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut rest = significant(tokens).skip(1).peekable();
    rest.next().filter(|(_, word)| is_any(word, &["INTO", "OVERWRITE"]))?;
    rest.next_if(|(_, word)| is_word(word, "TABLE"));
    let (position, word) = after_name(rest)?;
    is_any(word, &["PARTITION", "TABLE"]).then_some(position)
}

/// Spark has the list of columns after `PARTITION (…)`, and sqlparser before.
fn put_columns_first(tokens: &mut [TokenWithSpan]) {
    let next: Vec<_> = onwards(tokens).take(5).collect();
    if let [_, (_, Token::LParen), _, (start, Token::LParen), (end, Token::RParen)] = next[..]
        && after_name(significant(&tokens[start + 1..]))
            .is_some_and(|(_, next)| matches!(next, Token::Comma | Token::RParen))
    {
        tokens[..=end].rotate_left(start);
    }
}
