//! The dialect of SQLite's corpus, whose files end in `.test`.

use std::path::Path;

use sqllogictest::DefaultColumnType;

pub fn is_corpus_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "test")
}

/// The same script on the same lines, without the comments that follow its conditions.
pub fn without_trailing_comments(script: &str) -> String {
    let is_condition = |line: &str| line.starts_with("skipif ") || line.starts_with("onlyif ");
    let lines = script.lines().map(|line| match line.split_once('#') {
        Some((condition, _)) if is_condition(line) => condition,
        _ => line,
    });
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// Prints a value as the record's letter for its column asks, whatever type it really has.
pub fn format_value(text: &str, ty: &DefaultColumnType) -> String {
    let number = || if text == "t" { 1.0 } else { text.parse::<f64>().unwrap_or(0.0) };
    match ty {
        DefaultColumnType::Integer => text.parse().unwrap_or_else(|_| number() as i64).to_string(),
        DefaultColumnType::FloatingPoint => format!("{:.3}", number()),
        _ => text.replace(|c| !(' '..='~').contains(&c), "@"),
    }
}
