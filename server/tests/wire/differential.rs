//! Random queries over random tables give PostgreSQL's values, types and errors.

use rand::prelude::*;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::grammar::{expand, rounds};
use crate::oracle::Oracle;
use crate::queries::{COLUMNS, GRAMMAR, VALUES, scoped};
use crate::server::{Server, try_rows, value};

const TABLES_PER_ROUND: usize = 5;
const QUERIES_PER_TABLE: usize = 100;
const MOST_REPORTED: usize = 25;

/// The columns' names and types with the rows, or a SQLSTATE and message.
type Answer = Result<(Vec<(String, Type)>, Vec<String>), (String, String)>;

fn setup(rng: &mut StdRng, table: &str) -> String {
    let mut sql = format!("DROP TABLE IF EXISTS {table}; CREATE TEMP TABLE {table} ({COLUMNS});");
    for id in 0..*[0, 1, 8, 8, 8, 12, 12, 20].choose(rng).unwrap() {
        let mut cell = |values: &&[&str]| match rng.random_bool(0.15) {
            true => "NULL".to_owned(),
            false => format!("'{}'", values.choose(rng).unwrap()),
        };
        let cells: Vec<String> = VALUES.iter().map(&mut cell).collect();
        sql += &format!("INSERT INTO {table} VALUES ({id}, {});", cells.join(", "));
    }
    sql
}

async fn answer(client: &Client, sql: &str) -> Answer {
    let rows = try_rows(client, sql).await?;
    let statement = client.prepare(sql).await.unwrap();
    let columns = statement.columns().iter();
    Ok((columns.map(|column| (column.name().to_owned(), column.type_().clone())).collect(), rows))
}

/// The rows in order, without the allowed differences: trailing zeros and the last digits of
/// quotients and of sums of floats.
fn comparable(columns: &[(String, Type)], rows: &[String]) -> Vec<Vec<String>> {
    let cell = |(text, (_, ty)): (&str, &(String, Type))| match text.parse::<f64>() {
        Ok(_) if *ty == Type::NUMERIC && !text.contains('.') => text.to_owned(),
        Ok(_) if *ty == Type::NUMERIC => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        _ => text.to_owned(),
    };
    let mut rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.split('|').zip(columns).map(cell).collect()).collect();
    rows.sort();
    rows
}

fn is_same_value(ours: &str, theirs: &str, ty: &Type) -> bool {
    let (Ok(a), Ok(b)) = (ours.parse::<f64>(), theirs.parse::<f64>()) else {
        return ours == theirs;
    };
    let is_rounded = |text: &str| text.contains('.') && text.len() > 12;
    let tolerance = match *ty {
        // A sum that cancels leaves only its rounding error, which depends on the order of terms.
        Type::FLOAT8 if [a, b].iter().all(|x| *x == 0.0 || (1e-30..1e-14).contains(&x.abs())) => {
            1e-14
        }
        Type::FLOAT8 => 1e-12 * a.abs(),
        Type::NUMERIC if is_rounded(ours) || is_rounded(theirs) => 1e-15 * a.abs(),
        _ => return ours == theirs,
    };
    ours == theirs || (a - b).abs() <= tolerance
}

fn agree(ours: &Answer, theirs: &Answer) -> bool {
    match (ours, theirs) {
        (Ok((columns, ours)), Ok((their_columns, theirs))) => {
            let (ours, theirs) = (comparable(columns, ours), comparable(columns, theirs));
            let is_same_row = |(a, b): (&Vec<String>, &Vec<String>)| {
                a.iter().zip(b).zip(columns).all(|((a, b), (_, ty))| is_same_value(a, b, ty))
            };
            columns == their_columns
                && ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(is_same_row)
        }
        (Err(ours), Err(theirs)) => ours.0 == theirs.0,
        // A numeric of more than 38 digits is an error here.
        (Err((state, _)), Ok((_, rows))) => {
            let is_long = |number: &str| number.bytes().filter(u8::is_ascii_digit).count() > 38;
            state == "22003" && rows.iter().flat_map(|row| row.split('|')).any(is_long)
        }
        (Ok(_), Err(_)) => false,
    }
}

#[tokio::test]
async fn random_queries_give_the_answers_of_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (ours, theirs) = (server.connect().await, oracle.connect().await);
    let (mut differences, mut with_rows, mut raised) = (Vec::new(), 0, 0);
    let seeds = rounds() * TABLES_PER_ROUND;
    for seed in 0..seeds {
        let rng = &mut StdRng::seed_from_u64(seed as u64);
        let zone = ["UTC", "America/New_York", "Asia/Kolkata"][seed % 3];
        let tables = format!("SET TIME ZONE '{zone}'; {} {}", setup(rng, "t"), setup(rng, "u"));
        tokio::join!(value(&ours, &tables), value(&theirs, &tables));
        if seed % 2 == 1 {
            value(&ours, "CACHE TABLE t; CACHE TABLE u").await;
        }
        for _ in 0..QUERIES_PER_TABLE {
            let sql = scoped(&expand(GRAMMAR, rng, "<query>", 0));
            let (own, other) = tokio::join!(answer(&ours, &sql), answer(&theirs, &sql));
            with_rows += usize::from(other.as_ref().is_ok_and(|(_, rows)| !rows.is_empty()));
            raised += usize::from(other.is_err());
            if !agree(&own, &other) {
                differences.push((
                    sql.len(),
                    format!("seed {seed}: {sql}\n  ours:   {own:?}\n  theirs: {other:?}\n"),
                ));
            }
        }
    }
    // The shortest are the easiest to read.
    differences.sort();
    let shown: String =
        differences.iter().take(MOST_REPORTED).map(|(_, text)| text.as_str()).collect();
    assert!(differences.is_empty(), "{} queries differ:\n{shown}", differences.len());
    let all = seeds * QUERIES_PER_TABLE;
    assert!(
        with_rows * 2 > all && raised > 0 && raised * 10 < all,
        "{with_rows} had rows, {raised} raised"
    );
}
