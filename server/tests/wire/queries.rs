//! The grammar of the queries that are compared with PostgreSQL.
//!
//! PostgreSQL does not say in which order it tests conditions, so whether a failing operation is
//! reached can depend on the plan. Those that can fail (the `wild` kinds) stand only in the select
//! list of a plain scan. `@` is the table that a phrase reads: see [`scoped`].

use crate::grammar::Grammar;

pub const COLUMNS: &str = "id int, i int, j int2, n numeric(7,2), f float8, s text, b bool, d date,
    ts timestamptz, w2 int2, w4 int4, w8 int8, wn numeric(20,4), wf float8";

/// The values to draw from, for each column after `id`.
#[rustfmt::skip]
pub const VALUES: &[&[&str]] = &[
    &["0", "1", "2", "3", "-1", "7"],
    &["0", "1", "2", "-3"],
    &["0", "1", "2.5", "-0.5", "3", "99.99"],
    &["0", "1", "2.5", "-0.25", "3"],
    &["", "a", "ab", "A", "b c", "a%", " 1"],
    &["t", "f"],
    &["2024-02-29", "2024-03-10", "2023-12-31", "2025-01-01", "1969-07-20"],
    &["2024-03-10 06:59:59+00", "2024-11-03 05:30+00", "2024-01-31 23:00:00.5+00", "1969-12-31 23:59+00"],
    &["0", "1", "-1", "181", "32767", "-32768"],
    &["0", "1", "-1", "46341", "2147483647", "-2147483648"],
    &["0", "2", "-1", "3037000500", "9223372036854775807", "-9223372036854775808"],
    &["0", "0.0001", "-2.5", "0.5", "9999999999999999.9999", "2147483647.5"],
    &["0", "-0", "2.5", "-1.5", "1e308", "5e-324", "NaN", "Infinity", "-Infinity"],
];

#[rustfmt::skip]
pub const GRAMMAR: &Grammar = &[
    ("op", 0, &["=", "=", "<>", "<", "<=", ">", ">="]),
    ("not", 0, &["", "NOT "]),
    ("small", 0, &["0", "1", "2", "3"]),
    ("item", 0, &["<small>", "<small>", "7", "-1", "NULL"]),
    ("int", 4, &[
        "@.i", "@.j", "@.id", "<small>", "(<int> + <int>)", "(<int> - <int>)", "(@.i * <int>)",
        "(<int> / 2)", "(<int> % 3)", "abs(<int>)", "coalesce(<int>, <int>)", "nullif(<int>, <int>)",
        "greatest(<int>, <int>)", "least(<int>, <int>)", "length(<text>)", "strpos(<text>, <text>)",
        "CASE WHEN <test> THEN <int> ELSE <int> END", "CASE <int> WHEN <item> THEN <int> END",
        "(<exact>)::int", "(<test>)::int", "(<date> - @.d) % 100", "NULL::int", "(<int> & <int>)",
        "(@.i / nullif(@.j, 0))", "CASE (<number>) / 2.0 WHEN 0.5 THEN 1 WHEN <item> THEN 2 END",
    ]),
    ("exact", 2, &[
        "@.n", "1.5", "(<exact> + <int>)", "(<exact> * @.n)", "(<int> - <exact>)", "round(<exact>)",
        "round(<exact>, 1)", "floor(<exact>)", "trunc(<exact>, 1)", "coalesce(<exact>, <int>)",
        "CASE WHEN <test> THEN <exact> ELSE <int> END", "(<exact> % 2)", "sign(<exact>)",
        "extract(<field> FROM @.ts)", "(<int>)::numeric(12,1)",
    ]),
    ("number", 0, &["<int>", "<int>", "<exact>", "@.f", "(@.f + <int>)"]),
    ("field", 0, &["month", "day", "hour", "dow", "week", "quarter", "second"]),
    ("unit", 0, &["'year'", "'month'", "'week'", "'day'", "'hour'"]),
    ("interval", 0, &["interval '1 day'", "interval '1 month'", "interval '-25 hours'", "interval '1 year 30 minutes'"]),
    ("date", 2, &["@.d", "date '2024-03-10'", "(<date> + @.i)", "(<moment>)::date", "coalesce(<date>, @.d)"]),
    ("moment", 1, &[
        "@.ts", "(<moment> + <interval>)", "(<moment> - <interval>)", "date_trunc(<unit>, <moment>)",
        "(<date>)::timestamptz", "((<date> + <interval>) AT TIME ZONE 'Europe/Oslo')",
    ]),
    ("text", 3, &[
        "@.s", "@.s", "'a'::text", "(<text> || <text>)", "upper(<text>)", "substr(<text>, @.i, 2)",
        "left(<text>, @.j)", "trim(<text>)", "replace(<text>, 'a', <text>)", "(<int>)::text",
        "concat(<text>, @.i)", "coalesce(<text>, <text>)", "lpad(<text>, @.i, 'xy')",
        "split_part(<text>, ' ', 2)", "CASE WHEN <test> THEN <text> END", "(<date>)::text",
        "regexp_replace(<text>, '[ab]+', '-', 'g')", "reverse(<text>)", "initcap(<text>)",
    ]),
    ("test", 4, &[
        "@.b", "@.i <op> <small>", "@.i <not>IN (<item>, <item>, <item>, <item>)", "@.s IS <not>NULL",
        "<number> <op> <number>", "<text> <op> <text>", "(<test> AND <test>)", "(<test> OR <test>)",
        "NOT (<test>)", "(<test>) IS <not>TRUE", "<int> IS <not>DISTINCT FROM <int>",
        "<int> <not>BETWEEN <int> AND <int>", "<int> <not>IN (<int>, <item>)", "<date> <op> <moment>",
        "<text> <not>LIKE <pattern>", "<text> ILIKE <pattern>", "(<int>, <text>) <op> (<int>, <text>)",
        "@.i <op> ANY (ARRAY[<small>, <item>])", "@.j <op> ALL (ARRAY[@.i, <item>])", "@.w8 <op> @.wn",
        "@.wf <op> <number>", "@.w4 <op> @.w2", "((@.b AND <test>) OR (@.b AND <test>))",
    ]),
    ("pattern", 0, &["'a%'", "'%b'", "'_'", "'%a%b%'", "'a\\%'", "@.s"]),
    ("value", 0, &["<int>", "<exact>", "<text>", "(<test>)", "<date>", "<moment>", "(<moment> - @.ts)", "ARRAY[<int>, @.i]"]),
    ("wildcolumn", 0, &["@.w2", "@.w4", "@.w8", "@.wn", "@.wf", "@.j", "@.n"]),
    ("wildwhole", 0, &["@.w2", "@.w4", "@.w8", "@.j"]),
    ("arithmetic", 0, &["+", "-", "*"]),
    ("type", 0, &["int2", "int4", "int8", "float8", "float4", "text"]),
    ("wild", 0, &[
        "<wildcolumn> <arithmetic> <wildcolumn>", "<wildcolumn> / <wildcolumn>", "<wildwhole> % <wildwhole>",
        "-<wildcolumn>", "abs(<wildcolumn>)", "(<wildcolumn>)::<type>", "<wildcolumn> <arithmetic> <small>",
        "(<wildwhole>)::numeric(6,2)", "round(<wildcolumn>)", "ceil(<wildcolumn>)", "@.s::int",
        "CASE WHEN <test> THEN <wildwhole> / <wildwhole> ELSE 0 END", "coalesce(@.i, <wildwhole> / @.j)",
        "sqrt(@.wf)", "ln(@.wf)", "power(@.wf, @.j)", "greatest(<wildcolumn>, <wildcolumn>)",
        "(<wildwhole> <arithmetic> <wildwhole>) <arithmetic> <wildcolumn>",
    ]),
    ("aggregate", 0, &[
        "count(*)", "count(<value>)", "count(DISTINCT <value>)", "count(DISTINCT @.wf)", "sum(<number>)",
        "avg(<number>)", "min(<number>)", "max(<text>)", "min(<moment>)", "max(@.wf)", "sum(@.w8)",
        "avg(@.w4)", "sum(DISTINCT <int>)", "bool_and(<test>)", "bit_or(<int>)", "var_pop(@.i)",
        "count(*) FILTER (WHERE <test>)", "sum(<int>) FILTER (WHERE <test>)", "stddev(@.n)",
        "string_agg(<text>, ',' ORDER BY @.id)", "array_agg(<int> ORDER BY @.s DESC, @.id)",
        "percentile_cont(0.25) WITHIN GROUP (ORDER BY @.i)", "mode() WITHIN GROUP (ORDER BY @.s)",
        "covar_pop(@.f, @.i)",
    ]),
    ("direction", 0, &["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]),
    ("partition", 0, &["", "PARTITION BY @.b", "PARTITION BY @.j", "PARTITION BY @.wf"]),
    ("key", 0, &["@.i", "@.j", "@.s", "@.b", "@.n", "@.d", "@.i % 2", "upper(@.s)"]),
    ("rows", 0, &["", "ROWS BETWEEN <small> PRECEDING AND <small> FOLLOWING", "ROWS <small> PRECEDING", "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING"]),
    ("peers", 0, &["", "RANGE BETWEEN <small> PRECEDING AND <small> FOLLOWING", "GROUPS <small> PRECEDING", "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"]),
    ("folded", 0, &["sum(<int>)", "count(<text>)", "avg(<exact>)", "min(<text>)", "max(<number>)", "bool_or(<test>)", "sum(@.f)", "count(*) FILTER (WHERE <test>)"]),
    ("placed", 0, &["<folded>", "row_number()", "lag(<text>)", "lead(<int>, 2, 0)", "first_value(<value>)", "last_value(<int>)", "nth_value(<int>, 2)", "ntile(3)", "array_agg(@.i)"]),
    ("ranking", 0, &["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]),
    ("window", 0, &[
        "<placed> OVER (<partition> ORDER BY <key><direction>, @.id <rows>)", "<folded> OVER (<partition>)",
        "<folded> OVER (<partition> ORDER BY @.i<direction> <peers>)",
        "<ranking> OVER (<partition> ORDER BY <key><direction>)",
    ]),
    ("join", 0, &["JOIN", "LEFT JOIN", "RIGHT JOIN"]),
    ("link", 0, &["[a <int>] = [b <int>]", "a.i = b.j", "a.s = b.s", "a.n = b.i", "a.wf = b.wf", "a.i <op> b.i", "a.i IS NOT DISTINCT FROM b.j"]),
    ("linked", 0, &["<link>", "<link> AND [b <test>]", "<link> AND [a <test>]", "(<link> OR [b <test>])", "<link> AND <link>"]),
    ("quantifier", 0, &["ANY", "ALL"]),
    ("nested", 0, &[
        "<not>EXISTS (SELECT 1 FROM u b WHERE <linked>)", "[a <int>] <not>IN (SELECT [b <int>] FROM u b WHERE <linked>)",
        "a.i <not>IN (SELECT b.j FROM u b WHERE [b <test>])", "(a.i, a.s) <not>IN (SELECT b.j, b.s FROM u b WHERE <linked>)",
        "[a <int>] <op> <quantifier> (SELECT [b <int>] FROM u b WHERE <linked>)",
        "a.i <op> (SELECT count(*) FROM u b WHERE <linked>)",
        "<not>EXISTS (SELECT 1 FROM u b WHERE <link> AND b.i <not>IN (SELECT c.j FROM t c WHERE c.id <op> a.id))",
        "EXISTS (SELECT 1 FROM u b WHERE <linked> GROUP BY b.b HAVING count(*) > a.j)",
    ]),
    ("scalar", 0, &[
        "(<nested>)", "(SELECT [b <aggregate>] FROM u b WHERE <linked>)",
        "(SELECT [b <value>] FROM u b WHERE <linked> ORDER BY b.id<direction> LIMIT 1 OFFSET <small>)",
        "ARRAY(SELECT b.i + a.j FROM u b WHERE <linked> ORDER BY b.id)",
        "(SELECT sum(x) FROM (SELECT b.i FROM u b WHERE <linked> <set> SELECT a.j) q(x))",
    ]),
    ("set", 0, &["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]),
    ("where", 0, &["", "WHERE <test>"]),
    ("query", 0, &[
        "[a SELECT <value>, <value> FROM t a <where>]",
        "[a SELECT <value> FROM t a WHERE <test> AND <test>]",
        "[a SELECT <wild> FROM t a WHERE a.id = <small>]",
        "[a SELECT <wild> FROM t a WHERE a.id = 4 + <small>]",
        "[a SELECT <aggregate>, <aggregate> FROM t a <where>]",
        "[a SELECT <key>, <aggregate> FROM t a <where> GROUP BY 1]",
        "[a SELECT a.b, a.j, grouping(a.b, a.j), <aggregate> FROM t a <where> GROUP BY ROLLUP (a.b, a.j)]",
        "[a SELECT a.id, <window> FROM t a <where>]",
        "[a SELECT a.id, <window>, <window> FROM t a]",
        "[a SELECT DISTINCT <value> FROM t a <where>]",
        "[a SELECT DISTINCT ON (a.j) a.j, <value> FROM t a ORDER BY a.j, <key><direction>, a.id]",
        "[a SELECT a.id FROM t a <where> ORDER BY <key><direction>, a.id LIMIT <small> OFFSET <small>]",
        "SELECT a.id, b.id, [b <value>] FROM t a <join> u b ON <linked> [b <where>]",
        "SELECT a.id, b.id FROM t a FULL JOIN u b ON a.i = b.j AND [a <test>] [a <where>]",
        "SELECT a.id, b.id, c.id FROM t a <join> u b ON <linked> <join> t c ON c.i = b.j [b <where>]",
        "SELECT a.id, b.id FROM t a, u b WHERE <linked>",
        "SELECT a.id, q.* FROM t a LEFT JOIN LATERAL (SELECT [b <value>] FROM u b WHERE <linked> ORDER BY b.id LIMIT 2) q ON true",
        "SELECT a.id FROM t a WHERE <nested>",
        "SELECT a.id FROM t a WHERE <nested> OR [a <test>]",
        "SELECT a.id, <scalar> FROM t a",
        "SELECT a.id, <scalar> FROM t a [a <where>]",
        "[a SELECT <number>, a.s FROM t a <where>] <set> [b SELECT <int>, b.s FROM u b <where>]",
        "SELECT * FROM [a (SELECT <int> AS i, a.s, count(*) AS j FROM t a GROUP BY 1, 2, a.b)] q WHERE q.i <op> q.j",
    ]),
];

/// Resolves each `[x …]`, in which `@` stands for the table `x`.
pub fn scoped(sql: &str) -> String {
    let (mut out, mut open, mut characters) = (String::new(), Vec::new(), sql.chars());
    while let Some(character) = characters.next() {
        match (character, characters.as_str().as_bytes()) {
            ('[', [b'a' | b'b', b' ', ..]) => open.push(characters.next()),
            ('[', _) => {
                open.push(None);
                out.push('[');
            }
            (']', _) if open.pop().flatten().is_some() => {}
            ('@', _) => out.extend(open.iter().rev().flatten().next()),
            _ => out.push(character),
        }
    }
    out
}
