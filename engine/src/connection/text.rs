//! Takes in a client's SQL text. A syntax tree is a hundred times the size of its text, so a long
//! statement is measured first, counted against the memory limit, and parsed on another thread.

use std::sync::{Arc, LazyLock};

use datafusion::execution::memory_pool::MemoryConsumer;
use firesteel_catalog::{Error, Result, bail, error};
use regex::Regex;
use tokio_util::task::AbortOnDropHandle;

use super::Connection;
use crate::error::FromDataFusion;
use crate::parse::{Statement, parse};

pub const MAX_STATEMENT_BYTES: usize = 64 << 20;
const MAX_TOKENS: usize = 10_000_000;
const LONG_BYTES: usize = 64 << 10;
/// For the token, and its share of the syntax tree and the plan.
const BYTES_PER_TOKEN: usize = 384;

pub fn statement_too_long() -> Error {
    error!(
        PROGRAM_LIMIT_EXCEEDED,
        "a statement may not be longer than {} MB",
        MAX_STATEMENT_BYTES >> 20
    )
    .with_hint("Send large values as parameters, and many rows with COPY.")
}

/// About as many as the parser would make, and never far fewer. It counts each space too.
fn count_tokens(sql: &str) -> usize {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?s)[eE]'(\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*[^*]*\*/|\$[a-zA-Z_]*\$|/\*|\w+|."#).ok()
    });
    let mut count = 0;
    for token in TOKEN.iter().flat_map(|pattern| pattern.find_iter(sql)).take(MAX_TOKENS + 1) {
        // A pattern cannot tell where these end, and so which of the later quotes count.
        if token.as_str() == "/*" || token.len() > 1 && token.as_str().starts_with('$') {
            return count
                + 2 * sql[token.start()..].split(|own: char| !own.is_alphanumeric()).count();
        }
        count += 1;
    }
    count
}

impl Connection {
    /// Like [`parse`], within the limits on a statement's size.
    pub async fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        match sql.len() {
            ..LONG_BYTES => return parse(sql),
            LONG_BYTES..=MAX_STATEMENT_BYTES => {}
            _ => return Err(statement_too_long()),
        }
        let (sql, resources) = (sql.to_owned(), &self.engine.resources);
        let memory = MemoryConsumer::new("parsing the statement").register(&resources.pool);
        let task = resources.queries.spawn_blocking(move || {
            let tokens = count_tokens(&sql);
            if tokens > MAX_TOKENS {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a statement may not have more than {MAX_TOKENS} tokens"
                );
            }
            memory.try_grow(tokens * BYTES_PER_TOKEN + 3 * sql.len()).sql()?;
            let (statements, memory) = (parse(&sql)?, Arc::new(memory));
            statements.iter().for_each(|statement| statement.hold(memory.clone()));
            Ok(statements)
        });
        self.wait(AbortOnDropHandle::new(task)).await
    }
}
