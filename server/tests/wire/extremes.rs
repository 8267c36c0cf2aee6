//! Every type, at its extremes, comes back exactly from wherever it is stored.

use tokio_postgres::Client;

use crate::disk::file_count;
use crate::server::{Server, rows, value};

const TEXTS: &[&str] = &[
    "",
    " ",
    "NULL",
    "null",
    "007",
    "1e3",
    " it's \"quoted\", {braced} [and] \\ slashed\\",
    "line\nbreak\ttab\r",
    "ž日本語🔥\u{10FFFF}",
];
const JSONS: &[&str] =
    &["null", "1.10", "\"\"", "{\"b\": [1, {\"a\": \"\\\"\\\\ž\"}],  \"a\": null}", "[]"];

#[rustfmt::skip]
const VALUES: &[(&str, &[&str])] = &[
    ("boolean", &["f", "t"]),
    ("smallint", &["-32768", "0", "32767"]),
    ("integer", &["-2147483648", "0", "2147483647"]),
    ("bigint", &["-9223372036854775808", "0", "9223372036854775807"]),
    ("real", &["-Infinity", "-3.4028235e38", "-0", "1e-45", "0.1", "Infinity", "NaN"]),
    ("float8", &["-Infinity", "-0", "5e-324", "0.30000000000000004", "1.7976931348623157e308",
        "Infinity", "NaN"]),
    ("numeric(1,0)", &["-9", "0", "9"]),
    ("numeric(9,2)", &["-9999999.99", "0.01", "9999999.99"]),
    ("numeric(18,18)", &["-0.999999999999999999", "0", "0.000000000000000001"]),
    ("numeric(38,0)", &["-99999999999999999999999999999999999999", "0",
        "99999999999999999999999999999999999999"]),
    ("numeric(38,38)", &["-0.99999999999999999999999999999999999999", "1e-38"]),
    ("numeric", &["-99999999999999999999999999999999999999", "0", "1e-38", "9", "10", "1.5",
        "1234567890123456789.0123456789012345678"]),
    ("text", TEXTS),
    ("varchar(60)", TEXTS),
    ("char(4)", &["", "a", " a", "žžžž"]),
    ("name", &["", "a name"]),
    ("\"char\"", &["", "a", "\\377"]),
    ("bytea", &["\\x", "\\x00", "\\x5c7827", "\\xff00fe80"]),
    ("date", &["-infinity", "4713-01-01 BC", "0001-12-31 BC", "0001-01-01", "1970-01-01",
        "10000-01-01", "5874897-12-31", "infinity"]),
    ("time", &["00:00", "00:00:00.000001", "23:59:59.999999", "24:00"]),
    ("timestamp", &["-infinity", "4713-01-01 00:00 BC", "1969-12-31 23:59:59.999999",
        "294246-12-31 23:59:59.999999", "infinity"]),
    ("timestamp(0)", &["2000-02-29 12:00:00.6"]),
    ("timestamptz", &["-infinity", "4713-01-01 00:00+00 BC", "1883-11-18 12:00:00.000001-04:56:02",
        "294246-12-31 23:59:59.999999+00", "infinity"]),
    ("interval", &["-178000000 years", "0", "-1 microsecond", "1 mon -1 day 00:00:00.000001",
        "2147483647 days", "-2562047:00:00.000001", "178000000 years"]),
    ("uuid", &["00000000-0000-0000-0000-000000000000", "7fffffff-0000-4000-8000-00000000000a",
        "80000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"]),
    ("json", JSONS),
    ("jsonb", JSONS),
    ("oid", &["0", "2147483648", "4294967295"]),
    ("regclass", &["pg_class"]),
    ("regtype", &["integer", "text[]"]),
    ("regnamespace", &["public"]),
];

pub fn literal(text: &str, ty: &str) -> String {
    format!("'{}'::{ty}", text.replace('\'', "''"))
}

/// A table of `id`, a value `v`, and an array `a` of such values.
pub struct Sample {
    pub table: String,
    pub ty: &'static str,
    /// By `id`. One more row follows, with a NULL and an empty array, and one with two NULLs.
    pub literals: Vec<String>,
}

impl Sample {
    pub fn all() -> Vec<Self> {
        let sample = |(number, &(ty, values)): (usize, &(&'static str, &[&str]))| {
            let mut literals: Vec<String> = values.iter().map(|text| literal(text, ty)).collect();
            if ty == "text" {
                // Longer than a bound, and ending where a shortened bound cannot be rounded up.
                literals.extend(["a", "\u{10FFFF}"].map(|text| literal(&text.repeat(3000), ty)));
            }
            Self { table: format!("t{number}"), ty, literals }
        };
        VALUES.iter().enumerate().map(sample).collect()
    }

    fn values(&self) -> String {
        let (ty, count) = (self.ty, self.literals.len());
        let row = |(id, own): (usize, &String)| {
            format!("({id}, {own}, ARRAY[{own}, NULL, {own}]::{ty}[])")
        };
        let rows: Vec<String> = self.literals.iter().enumerate().map(row).collect();
        let nulls = format!("({count}, NULL, '{{}}'::{ty}[]), ({}, NULL, NULL)", count + 1);
        format!("VALUES {}, {nulls}", rows.join(", "))
    }

    pub async fn create(&self, client: &Client) {
        let Self { table, ty, .. } = self;
        let create = format!("CREATE TABLE {table} (id int, v {ty}, a {ty}[])");
        value(client, &format!("{create}; INSERT INTO {table} {}", self.values())).await;
    }

    async fn check(&self, client: &Client, stage: &str) {
        let Self { table, ty, literals } = self;
        let stored = rows(client, &format!("SELECT * FROM {table} ORDER BY id")).await;
        let written =
            format!("SELECT id, v::{ty}, a::{ty}[] FROM ({}) s (id, v, a)", self.values());
        assert_eq!(stored, rows(client, &written).await, "{ty}, {stage}");
        // `json` has no equality.
        for (id, own) in literals.iter().enumerate().filter(|_| *ty != "json") {
            let found = value(client, &format!("SELECT id FROM {table} WHERE v = {own}")).await;
            assert_eq!(found, id.to_string(), "{own}, {stage}");
        }
    }
}

#[tokio::test]
async fn every_type_comes_back_exactly() {
    let (mut server, samples) = (Server::start(&[]), Sample::all());
    let client = server.connect().await;
    for sample in &samples {
        sample.create(&client).await;
        sample.check(&client, "inlined").await;
    }
    server.restart();
    let client = server.connect().await;
    for sample in &samples {
        assert_eq!(file_count(&client, &sample.table).await, 0);
        sample.check(&client, "inlined, after a restart").await;
        value(&client, &format!("OPTIMIZE {}", sample.table)).await;
        assert_eq!(file_count(&client, &sample.table).await, 1);
        sample.check(&client, "in a file").await;
    }
    server.restart();
    let client = server.connect().await;
    for sample in &samples {
        sample.check(&client, "in a file, after a restart").await;
    }
}

#[tokio::test]
async fn what_is_stored_does_not_depend_on_the_settings_of_its_writer() {
    let mut server = Server::start(&[]);
    let script = "SET TIME ZONE 'Asia/Kolkata'; SET extra_float_digits = -10;
        CREATE TABLE t AS SELECT '1900-01-01 00:00+00'::timestamptz AS at, pi() AS number";
    value(&server.connect().await, script).await;
    server.restart();
    let stored = value(&server.connect().await, "TABLE t").await;
    assert_eq!(stored, "1900-01-01 00:00:00+00|3.141592653589793");
}
