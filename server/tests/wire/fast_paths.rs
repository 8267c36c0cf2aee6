//! Random filters, aggregates, joins and windows over random tables give the same answers on the
//! tuned path as on DataFusion's plain operators, whether cached or read from Parquet's pages.

use std::sync::Arc;

use arrow::array::*;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::prelude::*;

use crate::files::write_parquet_with;
use crate::grammar::{Grammar, expand, rounds};
use crate::server::{Server, rows, try_rows, value};

/// Empty, tiny, around one vector, and past one and two chunks.
const TABLE_ROWS: [usize; 9] = [0, 1, 7, 300, 300, 2049, 5000, 33_000, 70_000];
const QUERIES_PER_TABLE: usize = 90;

/// Integers within `least..=greatest`, in one of the shapes that the encodings tell apart.
fn integers(rng: &mut StdRng, count: usize, least: i64, greatest: i64) -> Vec<Option<i64>> {
    let span = *[0, 3, 200, 3000, 60_000, 1 << 31, 1 << 45, i64::MAX].choose(rng).unwrap();
    let start = *[0, 0, -2, -span / 2, least, greatest.saturating_sub(span)].choose(rng).unwrap();
    let mut values: Vec<i64> = (0..count)
        .map(|_| start.saturating_add(rng.random_range(0..=span)).clamp(least, greatest))
        .collect();
    match rng.random_range(0..5) {
        0 => values.sort_unstable(),
        1 => values
            .iter_mut()
            .filter(|_| rng.random_bool(0.01))
            .enumerate()
            .for_each(|(at, value)| *value = [least, greatest][at % 2]),
        _ => {}
    }
    with_nulls(rng, values)
}

fn with_nulls<T>(rng: &mut StdRng, values: Vec<T>) -> Vec<Option<T>> {
    let (share, leading) = (
        *[0.0, 0.0, 0.0, 0.02, 0.5, 1.0].choose(rng).unwrap(),
        if rng.random_bool(0.1) { values.len() / 2 } else { 0 },
    );
    values
        .into_iter()
        .enumerate()
        .map(|(row, value)| (row >= leading && !rng.random_bool(share)).then_some(value))
        .collect()
}

/// Few values make a dictionary, and many make plain or compressed text.
fn texts(rng: &mut StdRng, count: usize) -> ArrayRef {
    const WORDS: [&str; 7] =
        ["", "a", "12", "ab", "Zebra", "ünïcode", "a longer phrase than fits a view"];
    let (variety, changes_halfway) =
        (*[1, 7, 60, 5000, 1 << 30].choose(rng).unwrap(), rng.random_bool(0.3));
    let text = |row: usize| {
        let pick =
            rng.random_range(0..if changes_halfway && row > count / 2 { 1 << 30 } else { variety });
        if pick < WORDS.len() {
            WORDS[pick].to_owned()
        } else {
            format!("{}{pick}", WORDS[pick % WORDS.len()])
        }
    };
    let values = (0..count).map(text).collect();
    Arc::new(StringArray::from(with_nulls(rng, values)))
}

fn table(rng: &mut StdRng, count: usize) -> Vec<(&'static str, ArrayRef)> {
    let mut int = |least: i64, greatest: i64| integers(rng, count, least, greatest).into_iter();
    let decimal = |values: std::vec::IntoIter<Option<i64>>, factor: i128, precision, scale| {
        let values =
            Decimal128Array::from_iter(values.map(|value| Some(i128::from(value?) * factor)));
        Arc::new(values.with_precision_and_scale(precision, scale).unwrap()) as ArrayRef
    };
    let mut columns: Vec<(&str, ArrayRef)> = vec![
        (
            "small",
            Arc::new(Int16Array::from_iter(
                int(i16::MIN.into(), i16::MAX.into()).map(|value| Some(value? as i16)),
            )),
        ),
        (
            "i",
            Arc::new(Int32Array::from_iter(
                int(i32::MIN.into(), i32::MAX.into()).map(|value| Some(value? as i32)),
            )),
        ),
        ("j", Arc::new(Int32Array::from_iter(int(-5, 40).map(|value| Some(value? as i32))))),
        ("big", Arc::new(Int64Array::from_iter(int(i64::MIN, i64::MAX)))),
        ("price", decimal(int(-999_999_999_999, 999_999_999_999), 1, 12, 2)),
        ("wide", decimal(int(i64::MIN, i64::MAX), 1000, 30, 4)),
        (
            "day",
            Arc::new(Date32Array::from_iter(
                int(-700_000, 2_000_000).map(|value| Some(value? as i32)),
            )),
        ),
        (
            "at",
            Arc::new(TimestampMicrosecondArray::from_iter(
                int(-1 << 40, 1 << 45).map(|value| Some(value? * 1000)),
            )),
        ),
        ("flag", Arc::new(BooleanArray::from_iter(int(0, 1).map(|value| Some(value? == 1))))),
    ];
    // Sums of quarters are exact, so the order of addition does not show.
    let specials = if rng.random_bool(0.3) {
        &[-0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]
    } else {
        &[-0.0]
    };
    let floats = (0..count)
        .map(|_| {
            if rng.random_bool(0.01) {
                *specials.choose(rng).unwrap()
            } else {
                f64::from(rng.random_range(-40..400)) / 4.0
            }
        })
        .collect();
    columns.push(("f", Arc::new(Float64Array::from(with_nulls(rng, floats)))));
    columns.push(("n", Arc::new(Int32Array::from_iter_values(0..count as i32))));
    columns.extend([("s", texts(rng, count)), ("u", texts(rng, count))]);
    columns
}

/// Pages of each version and many sizes, with dictionaries that last, overflow, or are absent.
fn file_properties(rng: &mut StdRng) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_max_row_group_row_count([40_000, 100_000].choose(rng).copied())
        .set_writer_version(
            *[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(rng).unwrap(),
        )
        .set_compression(*[Compression::UNCOMPRESSED, Compression::SNAPPY].choose(rng).unwrap())
        .set_write_batch_size(101)
        .set_bloom_filter_enabled(rng.random_bool(0.5))
        .set_data_page_row_count_limit(*[100, 5000, 100_000].choose(rng).unwrap())
        .set_dictionary_enabled(rng.random_bool(0.8))
        .set_dictionary_page_size_limit(*[2000, 1 << 22].choose(rng).unwrap());
    if rng.random_bool(0.7) {
        properties = properties.set_encoding(Encoding::PLAIN);
    }
    properties.build()
}

const GRAMMAR: &Grammar = &[
    (
        "constant",
        0,
        &[
            "0",
            "1",
            "2",
            "3",
            "-1",
            "7",
            "100",
            "255",
            "256",
            "1500",
            "40000",
            "2147483647",
            "-2147483648",
            "9223372036854775807",
            "NULL::int",
        ],
    ),
    ("op", 0, &["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]),
    ("column", 0, &["small", "i", "j", "big", "price", "wide", "day", "at", "flag", "f", "s", "u"]),
    (
        "int",
        6,
        &[
            "small",
            "i",
            "j",
            "j",
            "big",
            "<constant>",
            "(<int> + <int>)",
            "(<int> - <int>)",
            "(j * <int>)",
            "(<int> / 7)",
            "(<int> % 10)",
            "(100 / j)",
            "(-(<int>))",
            "(<int>)::int8",
            "length(<text>)",
            "coalesce(<int>, <int>)",
            "CASE WHEN <test> THEN <int> ELSE <int> END",
            "CASE WHEN <test> THEN <int> END",
        ],
    ),
    (
        "number",
        4,
        &[
            "price",
            "wide",
            "<int>",
            "0.05",
            "(price * (1 - j))",
            "(<number> + <number>)",
            "(price * 1.5)",
            "extract(year FROM day)",
            "round(price, 1)",
        ],
    ),
    (
        "text",
        2,
        &[
            "s",
            "u",
            "upper(s)",
            "left(u, 1)",
            "(s || u)",
            "CASE WHEN <test> THEN s ELSE 'other' END",
        ],
    ),
    (
        "test",
        13,
        &[
            "flag",
            "(j <op> <constant>)",
            "(i <op> <constant>)",
            "(small <op> <constant>)",
            "(big <op> <constant>)",
            "(price <op> 1.25)",
            "(f <op> 0)",
            "(s <op> 'ab')",
            "(u <op> 'Zebra')",
            "(day <op> DATE '1970-02-01')",
            "(<column> IS NULL)",
            "(s LIKE '%a%')",
            "(u NOT LIKE '%phrase%1_')",
            "(s LIKE 'Zebra1%')",
            "(u <> '')",
            "(s ILIKE '%zEB%')",
            "(u NOT ILIKE '%CODE1%')",
            "(s IN ('a', '12', '', 'nope', 'Zebra'))",
            "(<int> <op> <int>)",
            "(<number> <op> <number>)",
            "(<text> <op> <text>)",
            "(<int> BETWEEN <constant> AND <constant>)",
            "(j NOT IN (1, 2, 5, <constant>))",
            "(<test> AND <test>)",
            "(<test> OR <test>)",
            "(NOT <test>)",
            "(j <> 0 AND 100 / j > 9)",
            "(s ~ '^[0-9]{1,9}$' AND s::int > 11)",
        ],
    ),
    (
        "key",
        0,
        &[
            "<column>",
            "<column>",
            "<column>",
            "<int> + 0",
            "<text>",
            "<test>",
            "date_trunc('month', at)",
            "extract(dow FROM day)",
            "date_trunc('minute', at)",
            "at::date",
            "extract(hour FROM at) + extract(dow FROM at)",
        ],
    ),
    (
        "aggregate",
        0,
        &[
            "count(*)",
            "count(<column>)",
            "count(<int>)",
            "sum(<int>)",
            "sum(<number>)",
            "avg(<number>)",
            "sum(f) + 0",
            "min(<number>)",
            "max(<int>)",
            "min(day)",
            "max(<text>)",
            "max(f) + 0",
            "bool_or(<test>)",
            "count(DISTINCT <column>)",
            "count(*) FILTER (WHERE <test>)",
            "sum(<int>) FILTER (WHERE <test>)",
            "min(j) FILTER (WHERE <test>)",
            "max(s) FILTER (WHERE <test>)",
        ],
    ),
    (
        "filter",
        0,
        &[
            "",
            "WHERE <test>",
            "WHERE <test>",
            "WHERE <test> AND <test>",
            "WHERE j > <constant> AND j <op> <constant> AND <test>",
        ],
    ),
    // Joins skip rows that cannot match, so nothing in them may fail.
    ("join", 0, &["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]),
    ("whole", 0, &["small", "i", "j", "j", "big"]),
    (
        "sure",
        0,
        &["true", "flag", "j < 3", "j IS NULL", "i > small", "s LIKE '%1%'", "big < 100", "false"],
    ),
    ("has", 0, &["EXISTS", "NOT EXISTS"]),
    (
        "keyed",
        0,
        &[
            "(SELECT DISTINCT <whole> AS k, flag AS tag FROM @ WHERE <sure>)",
            "(SELECT <whole> AS k, bool_or(flag) AS tag FROM @ WHERE <sure> GROUP BY 1)",
        ],
    ),
    ("also", 0, &["", "", "AND flag = b.tag", "AND (flag OR b.tag)", "AND j < b.k"]),
    (
        "joined",
        0,
        &[
            "@ <join> <keyed> b ON <whole> = b.k <also>",
            "<keyed> b <join> @ ON <whole> = b.k <also>",
            "@ JOIN <keyed> b ON <whole> IS NOT DISTINCT FROM b.k",
            "@ <join> <keyed> b ON <whole> = b.k <join> <keyed> c ON c.k = b.k AND c.tag = flag",
            "@ JOIN <keyed> b ON i = b.k JOIN <keyed> c ON c.k = <whole> AND c.tag",
            "@ <join> (SELECT DISTINCT u AS word, j AS k FROM @ WHERE <sure>) b ON s = word AND j = k",
            "@ <join> (SELECT DISTINCT day AS d, j AS k FROM @ WHERE <sure>) b ON day = d AND j = k",
        ],
    ),
    ("direction", 0, &["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]),
    ("ranking", 0, &["rank()", "dense_rank()", "count(<column>)", "sum(<whole>)", "sum(price)"]),
    (
        "by_row",
        0,
        &[
            "row_number()",
            "lag(<column>)",
            "lead(s, 2, 'none')",
            "lag(i, -1)",
            "first_value(<column>)",
            "last_value(i)",
            "count(u)",
            "sum(<whole>)",
            "sum(wide)",
            "max(price)",
            "min(day)",
        ],
    ),
    (
        "frame",
        0,
        &[
            "",
            "ROWS UNBOUNDED PRECEDING",
            "ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
            "ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING",
            "ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
        ],
    ),
    (
        "query",
        0,
        &[
            "SELECT n, s FROM @ WHERE <sure> ORDER BY <column> <direction>, n LIMIT 7 OFFSET 2",
            "SELECT j, s, count(u), sum(i), min(day), avg(price) FROM @ WHERE <sure> GROUP BY ROLLUP (j, s)",
            "SELECT j, flag, left(s, 1), small, grouping(j, small), count(u), sum(i), max(day) FROM @ WHERE <sure> GROUP BY ROLLUP (j, flag, left(s, 1), small)",
            "WITH own AS (SELECT * FROM @ ORDER BY n LIMIT 40) SELECT a.<column>, b.n FROM own a <join> own b ON a.j = b.j AND a.i < b.small",
            "WITH own AS (SELECT j, flag, count(*) AS c FROM @ GROUP BY 1, 2) SELECT a.c, b.c FROM own a <join> own b USING (flag) WHERE a.j <op> 3 AND b.j <op> <constant>",
            "SELECT n, <ranking> OVER (PARTITION BY <column> ORDER BY <column> <direction>, <whole> <direction>) FROM @",
            "SELECT n, <by_row> OVER (PARTITION BY <column>, flag ORDER BY <column> <direction>, n <frame>) FROM @",
            "SELECT n, max(<whole>) OVER w, sum(price) OVER w FROM @ WINDOW w AS (PARTITION BY <column>)",
            "SELECT * FROM (SELECT n, rank() OVER (PARTITION BY <column> ORDER BY <column> <direction>) AS r FROM @) ranked WHERE r <op> 3",
            "SELECT * FROM (SELECT n, row_number() OVER (ORDER BY <column> <direction>, n) AS r FROM @) ranked WHERE 5 > r",
            "SELECT b.tag, count(*), count(u), sum(price * 2), min(s), max(day) FILTER (WHERE <sure>) FROM @ JOIN (SELECT n % 50 - 5 AS k, flag AS tag FROM @ WHERE n < 150) b ON j = b.k <also> GROUP BY 1",
            "SELECT b.id, b.word, count(*) FROM @ JOIN (SELECT n AS id, u AS word, j AS k FROM @ WHERE n < 50 UNION ALL SELECT n, s, j FROM @ WHERE n < 9 AND <sure>) b ON j = b.k GROUP BY 1, 2",
            "SELECT j, j * 2, 'all', count(*) FROM @ WHERE <sure> GROUP BY 1, 2, 3",
            "SELECT * FROM (SELECT j, max(i) FROM @ WHERE <sure> GROUP BY j) a <join> (SELECT j, max(i) FROM @ WHERE <sure> GROUP BY j) b USING (j) WHERE a.j <op> 3",
            "SELECT count(*), sum(i), sum(b.k), count(s) FROM <joined> WHERE <sure>",
            "SELECT <column>, count(*), max(b.k), sum(price) FROM <joined> GROUP BY 1",
            "SELECT flag, b.k, b.word, upper(b.word), sum(i), max(b.word) FROM @ JOIN (SELECT j AS k, u AS word FROM @ WHERE n < 50) b ON j = b.k WHERE <sure> GROUP BY 1, 2, 3, 4",
            "SELECT j, percentile_disc(0.3) WITHIN GROUP (ORDER BY <whole> <direction>), median(i) FROM @ WHERE <sure> GROUP BY 1",
            "SELECT count(*), sum(i) FROM @ WHERE <sure> AND <has> (SELECT 1 FROM <keyed> b WHERE <whole> = b.k <also>)",
            "SELECT k FROM <keyed> b WHERE <has> (SELECT 1 FROM @ WHERE <whole> = b.k <also>)",
            "SELECT <key>, <aggregate>, <aggregate> FROM (SELECT * FROM @ UNION ALL SELECT * FROM @ WHERE <sure>) twice GROUP BY 1",
            "SELECT <aggregate>, <aggregate>, <aggregate> FROM @ <filter>",
            "SELECT <key>, <aggregate>, <aggregate> FROM @ <filter> GROUP BY 1",
            "SELECT <key>, <aggregate> FROM @ <filter> GROUP BY 1",
            "SELECT <key>, <key>, <aggregate> FROM @ <filter> GROUP BY 1, 2",
            "SELECT j, sum(i), sum(j), sum(small), sum(big), sum(price), sum(wide), sum(j * 2), sum(j + 1), <aggregate> FROM @ <filter> GROUP BY 1",
            "SELECT <column>, <text>, <number> FROM @ <filter>",
            "SELECT sum(<int> + <int>), max(100 / j) FROM @ <filter>",
        ],
    ),
];

#[tokio::test]
async fn answers_are_the_same_with_fast_paths_on_and_off() {
    let server = Server::start(&[]);
    let (fast, plain) = (server.connect().await, server.connect().await);
    let direct = server.connect().await;
    value(&direct, "SET firesteel.storage_cache = off").await;
    value(&plain, "SET firesteel.fast_paths = off").await;
    let (mut compared, mut raised, mut fused) = (0, 0, 0);
    for (seed, &count) in TABLE_ROWS.iter().cycle().take(rounds() * TABLE_ROWS.len()).enumerate() {
        let rng = &mut StdRng::seed_from_u64(seed as u64);
        let columns = table(rng, count);
        write_parquet_with(&server.path(&format!("{seed}.parquet")), file_properties(rng), columns);
        let (cached, file) = (format!("t{seed}"), format!("read_parquet('{seed}.parquet')"));
        // A copy, which no cache entry matches.
        let copy = format!("copy{seed}");
        std::fs::copy(
            server.path(&format!("{seed}.parquet")),
            server.path(&format!("{copy}.parquet")),
        )
        .unwrap();
        value(&direct, &format!("CREATE TABLE {copy} USING parquet LOCATION '{copy}.parquet'"))
            .await;
        value(&fast, &format!("CLEAR CACHE; CREATE TABLE {cached} USING parquet LOCATION '{seed}.parquet'; CACHE TABLE {cached}")).await;
        let all = |source: &str| format!("SELECT * FROM {source}");
        let expected = rows(&plain, &all(&file)).await;
        assert!(
            rows(&fast, &all(&cached)).await == expected,
            "seed {seed}: the cache changed the rows"
        );
        assert!(rows(&direct, &all(&copy)).await == expected, "seed {seed}: pages were misread");
        for number in 0..if count > 10_000 { QUERIES_PER_TABLE / 2 } else { QUERIES_PER_TABLE } {
            let query = expand(GRAMMAR, rng, "<query>", 0);
            let (client, source) = [
                (&fast, &cached),
                (&direct, &copy),
                (&fast, &cached),
                (&direct, &copy),
                (&fast, &copy),
            ][number % 5];
            let (sql, twin_sql) = (query.replace('@', source), query.replace('@', &cached));
            let (tuned, twin) = tokio::join!(try_rows(client, &sql), try_rows(&plain, &twin_sql));
            // Which of a group's two zeros stands for it is not defined.
            let tidy = |rows: Vec<String>| {
                let mut rows: Vec<String> = rows
                    .iter()
                    .map(|row| format!("|{row}|").replace("|-0|", "|0|").replace("|-0|", "|0|"))
                    .collect();
                rows.sort();
                rows
            };
            match (tuned.map(tidy), twin.map(tidy)) {
                (Ok(tuned), Ok(twin)) => {
                    let difference = tuned.iter().zip(&twin).find(|(a, b)| a != b);
                    assert!(
                        tuned == twin,
                        "seed {seed}: {sql}\n{} and {} rows, {difference:?}",
                        tuned.len(),
                        twin.len()
                    );
                    compared += 1;
                    fused += usize::from(
                        value(&fast, &format!("EXPLAIN {sql}"))
                            .await
                            .contains("FusedAggregateExec"),
                    );
                }
                // With two faults in the data, either may be met first.
                (Err(tuned), Err(twin))
                    if [&tuned.0, &twin.0].iter().all(|state| state.starts_with("22")) =>
                {
                    raised += 1
                }
                (tuned, twin) => panic!(
                    "seed {seed}: {sql}\n{:?}\n{:?}",
                    tuned.map(|rows| rows.len()),
                    twin.map(|rows| rows.len())
                ),
            }
        }
    }
    assert!(
        fused * 5 > compared && compared > 3 * raised && raised > 0,
        "{compared} compared, {fused} fused, {raised} raised"
    );
}
