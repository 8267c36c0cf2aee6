//! Values, COPY and files.

use rand::prelude::*;

use super::{Fuzzer, mutate};
use crate::extremes::Sample;
use crate::files::write;
use crate::raw::Raw;

/// The bodies of the messages of `kind` in the answer to what was sent.
fn bodies(raw: &mut Raw, kind: u8) -> Vec<Vec<u8>> {
    let replies = std::iter::repeat_with(|| raw.read()).take_while(|reply| reply.0 != b'Z');
    replies.filter(|reply| reply.0 == kind).map(|reply| reply.1).collect()
}

fn changed(rng: &mut StdRng, seed: &[u8], other: &[u8], is_binary: bool) -> Vec<u8> {
    match (str::from_utf8(seed), str::from_utf8(other)) {
        _ if rng.random_bool(0.3) => mutate::bytes(rng, seed, other),
        (Ok(seed), Ok(other)) if !is_binary => mutate::text(rng, seed, other).into_bytes(),
        _ => mutate::overwritten(rng, seed),
    }
}

#[test]
fn values() {
    let (mut fuzzer, mut seeds) = (Fuzzer::start(), Vec::new());
    for Sample { ty, literals, .. } in Sample::all() {
        for literal in literals.iter().filter(|own| own.len() < 200) {
            for (ty, sql) in [
                (ty.to_owned(), literal.clone()),
                (format!("{ty}[]"), format!("ARRAY[{literal}, NULL]")),
            ] {
                for format in [0, 1] {
                    fuzzer
                        .raw
                        .parse("", &format!("SELECT {sql}"))
                        .send(b'B', &[&[0; 7], &[1, 0, format]]);
                    let row = bodies(fuzzer.raw.execute("", 0).send(b'S', &[]), b'D').remove(0);
                    seeds.push((ty.clone(), format, row[6..].to_vec()));
                }
            }
        }
    }
    while fuzzer.goes_on(3000) {
        let [(ty, format, seed), (_, _, other)] =
            [(); 2].map(|()| seeds.choose(&mut fuzzer.rng).unwrap());
        let value = changed(&mut fuzzer.rng, seed, other, *format == 1);
        let length = (value.len() as u32).to_be_bytes();
        fuzzer.raw.parse("", &format!("SELECT $1::{ty}, $1::{ty}::text, to_jsonb($1::{ty})"));
        fuzzer.raw.send(b'B', &[&[0, 0, 0, 1, 0, *format, 0, 1], &length, &value, &[0, 1, 0, 1]]);
        fuzzer.raw.execute("", 0).send(b'S', &[]);
        fuzzer.judge(format!("{ty} in format {format}: {}", value.escape_ascii()));
    }
    fuzzer.finish();
}

const TABLE: &str = r#"CREATE TEMP TABLE t AS SELECT n, n * 1.25 price, n / 3::float8 share, n > 1 flag,
    nullif(E'a "b", c\n\\ž' || n, E'a "b", c\n\\ž2') note, date '2024-02-27' + n AS day,
    timestamptz '2024-01-01 10:00:00.5' AS at, ARRAY[n, NULL] list, jsonb '{"a": [1]}' doc
    FROM generate_series(1, 4) n"#;

#[test]
fn copy() {
    let mut fuzzer = Fuzzer::start();
    fuzzer.raw.query(TABLE);
    let seeds = [
        "FORMAT text",
        "FORMAT binary",
        "FORMAT csv, HEADER",
        "FORMAT csv, DELIMITER ';', QUOTE '''', ESCAPE '\\', NULL 'none'",
        "DELIMITER '|', NULL '', HEADER, ENCODING 'UTF8'",
    ]
    .map(|options| {
        let sql = format!("COPY t TO STDOUT ({options})\0");
        (options, bodies(fuzzer.raw.send(b'Q', &[sql.as_bytes()]), b'd').concat())
    });
    while fuzzer.goes_on(1500) {
        let [(options, seed), (others, other)] =
            [(); 2].map(|()| seeds.choose(&mut fuzzer.rng).unwrap());
        let data = changed(&mut fuzzer.rng, seed, other, options.contains("binary"));
        let options = match fuzzer.rng.random_bool(0.1) {
            true => mutate::text(&mut fuzzer.rng, options, others),
            false => options.to_string(),
        };
        let sql = format!("BEGIN; COPY t FROM STDIN ({options}); TABLE t");
        fuzzer.raw.send(b'Q', &[sql.as_bytes(), b"\0"]);
        for part in data.chunks(fuzzer.rng.random_range(1..400)) {
            fuzzer.raw.send(b'd', &[part]);
        }
        fuzzer.raw.send(b'c', &[]);
        fuzzer.judge(format!("{sql}: {}", data.escape_ascii()));
        fuzzer.raw.query("ROLLBACK");
    }
    fuzzer.finish();
}

/// Reads changed copies of `seeds`. An error must name the file.
fn read_files(mut fuzzer: Fuzzer, seeds: &[(&str, Vec<u8>)], cases: usize) {
    while fuzzer.goes_on(cases) {
        let [(format, seed), (_, other)] = [(); 2].map(|()| seeds.choose(&mut fuzzer.rng).unwrap());
        let (data, name) = (
            changed(&mut fuzzer.rng, seed, other, *format == "parquet"),
            format!("f{}.{format}", fuzzer.cases),
        );
        write(&fuzzer.server.path(&name), &data);
        let sql = format!("SELECT * FROM read_{format}('{name}')\0");
        fuzzer.raw.send(b'Q', &[sql.as_bytes()]);
        if let Some(message) = fuzzer.judge(format!("{format}: {}", data.escape_ascii()))
            && !message.contains(&name)
        {
            fuzzer.report(&format!("no file is named in: {message}"));
        }
        std::fs::remove_file(fuzzer.server.path(&name)).unwrap();
    }
    fuzzer.finish();
}

#[test]
fn text_files() {
    let texts = [
        (
            "csv",
            "id,price,day,note\n1,12.50,2024-01-31,\"a, \"\"b\"\"\nc\"\n2,1e3,2024-02-01 10:00+02,\n",
        ),
        (
            "csv",
            "\u{feff}sep=;\r\nReport;;\r\n\r\nName;Betrag;Datum\r\nž;1.234,50;31.01.2024\r\nb;-2,5;1.2.2024\r\n;;\r\n",
        ),
        ("csv", "1\ttrue\t12:30:00\t31 Jan 2024\r007\tFALSE\t1:02 PM\tFeb 3, 2024\r"),
        (
            "csv",
            "a| b | c\n\"1,234.50\"| \"x\\\"y\" | 01/02/2024\nNULL| N/A | 13/02/2024\nTotal||\n",
        ),
        (
            "json",
            "{\"a\": 1, \"b\": [1.5, null], \"c\": {\"d\": \"\\u00e9\\n\"}}\n{\"a\": 1e3, \"e\": \"2024-01-31\"}\n",
        ),
        ("json", "[\n {\"a\": true, \"b\": \"x\"},\n {\"b\": 12345678901234567890, \"A\": []}\n]"),
    ];
    let wide = ("csv", "\u{feff}a\tb\n1\tž\n".encode_utf16().flat_map(u16::to_le_bytes).collect());
    let seeds: Vec<_> =
        texts.into_iter().map(|(format, text)| (format, text.into())).chain([wide]).collect();
    read_files(Fuzzer::start(), &seeds, 1000);
}

#[test]
fn parquet_files() {
    let mut fuzzer = Fuzzer::start();
    fuzzer.raw.query(TABLE);
    let seeds = ["uncompressed", "snappy", "zstd"].map(|codec| {
        let rows = "SELECT t.*, m FROM t, generate_series(1, 30) m";
        let answer =
            fuzzer.raw.query(&format!("COPY ({rows}) TO '{codec}.parquet' (COMPRESSION {codec})"));
        ("parquet", std::fs::read(fuzzer.server.path(&format!("{codec}.parquet"))).expect(&answer))
    });
    read_files(fuzzer, &seeds, 1000);
}
