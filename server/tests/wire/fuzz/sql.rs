//! Statements, hints and templates.

use std::path::Path;

use rand::prelude::*;

use super::{Fuzzer, mutate};

/// These reach files or other servers, so they are only prepared.
const UTILITIES: &[&str] = &[
    "COPY t (a, b) FROM STDIN WITH (FORMAT csv, HEADER, DELIMITER ';', FORCE_NULL (a))",
    "COPY (SELECT 1 a) TO 'out' (FORMAT parquet, PARTITION_BY (a), COMPRESSION zstd)",
    "COPY INTO t FROM 'in' FILEFORMAT = CSV PATTERN = '*.csv' REJECTS INTO r",
    "CREATE EXTERNAL TABLE e (a int) STORED AS PARQUET LOCATION 'e' OPTIONS (filename 'f')",
    "CREATE JOB j SCHEDULE '*/5 * * * *' AS CRAWL 'in' INTO SCHEMA s",
    "CREATE ROLE r LOGIN PASSWORD 'p' CONNECTION LIMIT 3 VALID UNTIL '2030-01-01' IN ROLE q",
    "GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA s TO r WITH GRANT OPTION",
    "ALTER DEFAULT PRIVILEGES FOR ROLE r IN SCHEMA s REVOKE ALL ON TABLES FROM PUBLIC CASCADE",
    "DROP DATABASE IF EXISTS d WITH (FORCE)",
    "DECLARE c BINARY SCROLL CURSOR WITH HOLD FOR TABLE t",
    "FETCH BACKWARD 2 FROM c",
    "VACUUM (ANALYZE) t",
];

/// The statements of each `.slt` file, in order.
fn scripts() -> Vec<Vec<String>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sqllogictest/slt");
    let files = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().flatten();
    let statement = |record: &str| {
        let mut lines = record
            .lines()
            .skip_while(|line| !line.starts_with("statement") && !line.starts_with("query"));
        lines.next()?;
        Some(lines.take_while(|line| *line != "----").collect::<Vec<_>>().join("\n"))
    };
    let is_contained = |sql: &String| {
        !["://", "copy", "location", "options"].iter().any(|word| sql.to_lowercase().contains(word))
    };
    let texts = files.filter_map(|file| std::fs::read_to_string(file.path()).ok());
    texts
        .map(|text| text.split("\n\n").filter_map(statement).filter(is_contained).collect())
        .collect()
}

#[test]
fn statements() {
    let (mut fuzzer, scripts) = (Fuzzer::start(), scripts());
    while fuzzer.goes_on(1500) {
        let script = scripts.choose(&mut fuzzer.rng).unwrap();
        fuzzer.raw.query("RESET ALL; SET statement_timeout = '2s'; DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public");
        for original in script {
            for _ in 0..4 {
                let source = [script, scripts.choose(&mut fuzzer.rng).unwrap()]
                    .choose(&mut fuzzer.rng)
                    .copied()
                    .unwrap();
                let other = source.choose(&mut fuzzer.rng).unwrap_or(original);
                let sql = mutate::text(&mut fuzzer.rng, original, other);
                fuzzer.raw.query("BEGIN");
                fuzzer.query(&sql);
                fuzzer.raw.query("ROLLBACK");
            }
            // It makes the tables that later statements read.
            if !["select", "with"].iter().any(|word| original.to_lowercase().starts_with(word)) {
                fuzzer.raw.query(original);
            }
            let utility = mutate::one_of(&mut fuzzer.rng, UTILITIES);
            fuzzer.raw.parse("", &utility).send(b'S', &[]);
            fuzzer.judge(utility);
        }
        fuzzer.raw.query("ROLLBACK");
    }
    fuzzer.finish();
}

#[test]
fn hints() {
    const HINTS: &[&str] = &[
        "BROADCAST(a), COALESCE(2)",
        "SHUFFLE_HASH(a, `b`) MERGE(\"b\") SHUFFLE_REPLICATE_NL(public.a)",
        "REPARTITION(3, a.k, v), REBALANCE(k)",
        "REPARTITION_BY_RANGE(2, k + 1, v) REBALANCE",
        "OBSERVE('seen', count(*) AS n, max(v), sum(a.k) / 2)",
    ];
    let mut fuzzer = Fuzzer::start();
    fuzzer.raw.query("CREATE TABLE a AS SELECT 1 k, 'x' v; CREATE TABLE b AS SELECT 1 j");
    while fuzzer.goes_on(600) {
        let hint = mutate::one_of(&mut fuzzer.rng, HINTS);
        fuzzer.query(&format!("SELECT /*+ {hint} */ a.k, v FROM a JOIN b ON k = j"));
    }
    fuzzer.finish();
}

#[test]
fn templates() {
    const DATES: &[&str] = &[
        "YYYY-MM-DD HH24:MI:SS.US TZH:TZM",
        "FMDay, DDth Month Y,YYY BC \"at\" HH12 a.m.",
        "IYYY-IW-ID IDDD CC Q RM WW W J SSSS MS FF3 OF TZ",
        "FXDy Mon DDD YY TMMonth",
    ];
    const DATE_TEXTS: &[&str] = &[
        "2024-02-29 23:59:59.123456 +05:30",
        "Monday, 1st March 2,024 AD at 11 p.m.",
        "2024-53-7 371 21 4 XII 52 5 2460000 86399 999 123 +02 UTC",
        "Thu Feb 060 24 February",
    ];
    const NUMBERS: &[&str] =
        &["FM9G999D00S", "L0,999.99PR", "9.99EEEE", "RN", "99V99th MI", "SG\"x\"B99PL"];
    const NUMBER_TEXTS: &[&str] = &["1,234.50-", "<0,012.30>", "1.25e+03", "XIV", "-12.5", "0"];
    const PATTERNS: &[&str] =
        &["(a+)(b|c)*?\\1{2,3}$", "(?i)^[[:alpha:]\\d-]\\y(?=x)(?<!y)", "%(a|b)_#\"c#\"%"];
    const PATHS: &[&str] = &[
        "strict $.a[0 to last] ? (@ > 1 && @ like_regex \"x\" flag \"i\")",
        "$.**{1 to 2}.size() + -$.b.double()",
    ];
    const CALLS: &[(&str, &[&str], &[&str])] = &[
        (
            "to_char($2::timestamptz, $1)",
            DATES,
            &["2024-02-29 23:59:59.5+03", "4713-01-01 BC", "294000-12-31"],
        ),
        ("to_char($2::interval, $1)", DATES, &["3 years 4 days 05:06:07", "-178000000 years"]),
        ("to_timestamp($2, $1), to_date($2, $1)", DATES, DATE_TEXTS),
        (
            "to_char($2::numeric, $1), to_char($2::float8, $1)",
            NUMBERS,
            &["-1234.567", "0", "3999", "1e30"],
        ),
        ("to_number($2, $1)", NUMBERS, NUMBER_TEXTS),
        ("format($1, $2, 7, NULL)", &["%s %2$-10I %L %%", "%1$*2$s %-*s"], &["it's", "12"]),
        (
            "regexp_replace($2, $1, $2, 'g'), regexp_match($2, $1)",
            PATTERNS,
            &["aabcaaaa\\1", "A x"],
        ),
        ("$2 LIKE $1, substring($2 SIMILAR $1 ESCAPE '#')", PATTERNS, &["xa1cx"]),
        ("jsonb_path_query($2::jsonb, $1)", PATHS, &["{\"a\": [1, 2, \"x\"], \"b\": \"1.5\"}"]),
    ];
    let mut fuzzer = Fuzzer::start();
    while fuzzer.goes_on(3000) {
        let (call, templates, values) = CALLS.choose(&mut fuzzer.rng).unwrap();
        let changed = fuzzer.rng.random_range(1..4);
        let [template, value] =
            [(templates, 1), (values, 2)].map(|(seeds, bit)| match changed & bit {
                0 => seeds.choose(&mut fuzzer.rng).unwrap().to_string(),
                _ => mutate::one_of(&mut fuzzer.rng, seeds),
            });
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let parts = call.split("$1").map(|part| part.replace("$2", &quoted(&value)));
        fuzzer.query(&format!("SELECT {}", parts.collect::<Vec<_>>().join(&quoted(&template))));
    }
    fuzzer.finish();
}
