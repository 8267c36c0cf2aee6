//! Tables over files and folders.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Int8Type, Int32Type};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::psql::psql;
use crate::server::{PASSWORD, Server, counter, failure, rows, value};

/// Makes its folders too.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

pub fn write_parquet(path: &Path, row_group_rows: usize, columns: Vec<(&str, ArrayRef)>) {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(row_group_rows));
    write_parquet_with(path, properties.build(), columns);
}

pub fn write_parquet_with(
    path: &Path,
    properties: WriterProperties,
    columns: Vec<(&str, ArrayRef)>,
) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer =
        ArrowWriter::try_new(fs::File::create(path).unwrap(), batch.schema(), Some(properties))
            .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

pub fn write_numbers(path: &Path, numbers: std::ops::Range<i64>) {
    write_parquet(path, 10_000, vec![("n", Arc::new(Int64Array::from_iter_values(numbers)))]);
}

#[tokio::test]
async fn a_folder_becomes_a_table_for_each_file_and_sub_folder() {
    let folder = tempfile::tempdir().unwrap();
    let files = folder.path().join("files");
    write_numbers(&files.join("parts/year=2030/a.parquet"), 0..3);
    write_numbers(&files.join("parts/year=__HIVE_DEFAULT_PARTITION__/b.parquet"), 3..5);
    write_numbers(&files.join("parts/_temporary/c.parquet"), 5..9);
    fs::write(files.join("People.CSV"), "Name,Age\nAda,36\n").unwrap();
    fs::write(files.join("events.jsonl"), "{\"at\": \"2030-01-02\", \"tags\": [1]}\n").unwrap();
    fs::write(files.join("notes.txt"), "not data").unwrap();
    let server = Server::start_in(folder, &["files"], Some(PASSWORD));
    let client = server.connect().await;
    assert_eq!(
        rows(&client, "SELECT year, sum(n) FROM parts GROUP BY 1 ORDER BY 1").await,
        ["2030|3", "NULL|7"]
    );
    assert_eq!(value(&client, "SELECT name, age + 1 FROM people").await, "Ada|37");
    assert_eq!(value(&client, "SELECT at + 1, tags ->> 0 FROM events").await, "2030-01-03|1");
    assert_eq!(
        value(
            &client,
            "SELECT count(*) FROM read_parquet('files/parts/*/a.parquet') WHERE year = 2030"
        )
        .await,
        "3"
    );
    assert_eq!(failure(&client, "TABLE notes").await.0, "42P01");
    fs::create_dir(server.path("files/parts/_delta_log")).unwrap();
    assert!(failure(&client, "TABLE parts").await.1.contains("Delta"));
}

#[tokio::test]
async fn files_are_split_into_partitions_by_size() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    write_numbers(&server.path("big.parquet"), 0..100_000);
    // A line break inside quotes must never be taken for a place to split.
    let lines: String = (0..100_000).map(|n| format!("{n},\"one\n{n},two {n:020}\"\n")).collect();
    fs::write(server.path("big.csv"), format!("n,text\n{lines}")).unwrap();
    fs::write(
        server.path("big.json"),
        (0..100_000)
            .map(|n| format!("{{\"n\": {n}, \"text\": \"{n:030}\"}}\n"))
            .collect::<String>(),
    )
    .unwrap();
    for (format, size) in [("parquet", "200kB"), ("csv", "1MB"), ("json", "1MB")] {
        let sql = format!(
            "SELECT count(DISTINCT spark_partition_id()) >= 3, count(*), sum(n) FROM read_{format}('big.{format}')"
        );
        assert_eq!(
            value(&client, &format!("SET spark.sql.files.maxPartitionBytes = {size}; {sql}")).await,
            "t|100000|4999950000"
        );
    }
    (0..20).for_each(|n| write_numbers(&server.path(&format!("small/{n}.parquet")), n..n + 1));
    let sql = "RESET ALL; SELECT count(DISTINCT spark_partition_id()), count(*) FROM read_parquet('small')";
    assert_eq!(value(&client, sql).await, "1|20");
}

#[tokio::test]
async fn a_limit_or_a_filter_spares_most_of_a_scan() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    write_numbers(&server.path("t.parquet"), 0..400_000);
    value(&client, "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 't.parquet'").await;
    for sql in ["SELECT * FROM t LIMIT 5", "SELECT n + 1 FROM t WHERE n % 1000 = 0 LIMIT 2"] {
        assert!(counter(&client, sql, "FileScanExec", "rows_scanned").await <= 20_000, "{sql}");
    }
    assert_eq!(
        counter(
            &client,
            "SELECT * FROM t WHERE n BETWEEN 15000 AND 25000",
            "FileScanExec",
            "row_groups_skipped"
        )
        .await,
        38
    );
    assert_eq!(
        value(&client, "SELECT count(*) FROM t WHERE n BETWEEN 15000 AND 25000").await,
        "10001"
    );
}

#[tokio::test]
async fn the_page_index_skips_parts_of_a_row_group() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let columns: Vec<(_, ArrayRef)> = vec![
        ("n", Arc::new(Int64Array::from_iter((0..200_000).map(|n| (n != 7).then_some(n))))),
        ("s", Arc::new(StringArray::from_iter_values((0..200_000).map(|n| format!("{n:06}"))))),
    ];
    let properties = WriterProperties::builder().set_data_page_row_count_limit(1000);
    write_parquet_with(&server.path("t.parquet"), properties.build(), columns);
    value(&client, "SET firesteel.storage_cache = off").await;
    for (test, unread, found) in [
        ("n = 50000", 6, "050000"),
        ("s IN ('000001', '199999')", 5, "000001\n199999"),
        ("n IS NULL OR n > 199998", 0, "000007\n199999"),
    ] {
        let sql = format!("SELECT s FROM read_parquet('t.parquet') WHERE {test}");
        assert_eq!(counter(&client, &sql, "FileScanExec", "chunks_unread").await, unread);
        assert_eq!(value(&client, &sql).await, found);
    }
}

#[tokio::test]
async fn bloom_filters_skip_row_groups_that_bounds_cannot() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let scattered = (0..4000).map(|n| n % 1000 * 4 + n / 1000);
    let columns: Vec<(_, ArrayRef)> = vec![
        ("n", Arc::new(Int32Array::from_iter_values(scattered.clone()))),
        ("s", Arc::new(StringArray::from_iter_values(scattered.map(|n| n.to_string())))),
    ];
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(1000))
        .set_bloom_filter_fpp(1e-6);
    write_parquet_with(&server.path("t.parquet"), properties.build(), columns);
    value(&client, "SET firesteel.storage_cache = off").await;
    for (test, skipped, found) in [("n = 2001", 3, "2001"), ("s IN ('500', '501')", 2, "1001")] {
        let sql = format!("SELECT n FROM read_parquet('t.parquet') WHERE {test}");
        assert_eq!(counter(&client, &sql, "FileScanExec", "row_groups_skipped").await, skipped);
        assert_eq!(value(&client, &format!("SELECT sum(n) FROM ({sql}) q")).await, found);
    }
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_named() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let path = server.path("t/fragile.parquet");
    write_numbers(&path, 0..30_000);
    let sound = fs::read(&path).unwrap();
    value(&client, "CREATE TABLE t USING parquet LOCATION 't/fragile.parquet'").await;
    let overwritten = [&sound[..4], &vec![0xff; 2000], &sound[2004..]].concat();
    for damaged in [&sound[..sound.len() / 2], b"", b"a,b\n1,2\n", &overwritten] {
        fs::write(&path, damaged).unwrap();
        let (state, message) = failure(&client, "SELECT sum(n) FROM t").await;
        assert!(state == "XX001" && message.contains("fragile.parquet"), "{state} {message}");
    }
    fs::remove_file(&path).unwrap();
    let (state, message) = failure(&client, "TABLE t").await;
    assert!(state == "58P01" && message.contains("fragile.parquet"), "{state} {message}");

    write_numbers(&path, 0..1);
    write_parquet(
        &server.path("t/other.parquet"),
        10,
        vec![("n", Arc::new(StringArray::from(vec!["x"])))],
    );
    assert!(failure(&client, "SELECT * FROM read_parquet('t')").await.1.contains("other.parquet"));
}

#[tokio::test]
async fn every_kind_of_parquet_column_has_a_postgresql_type() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(7);
    map.values().append_value("seven");
    map.append(true).unwrap();
    let record = StructArray::from(vec![(
        Arc::new(Field::new("x", arrow::datatypes::DataType::Int32, true)),
        Arc::new(Int32Array::from(vec![1])) as ArrayRef,
    )]);
    let cases: Vec<(ArrayRef, &str)> = vec![
        (Arc::new(Int8Array::from(vec![-128])), "smallint|-128"),
        (Arc::new(UInt32Array::from(vec![u32::MAX])), "bigint|4294967295"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), "numeric|18446744073709551615"),
        (Arc::new(Float64Array::from(vec![-f64::NAN])), "double precision|NaN"),
        (
            Arc::new(
                Decimal256Array::from(vec![arrow::datatypes::i256::from_i128(12345)])
                    .with_precision_and_scale(60, 2)
                    .unwrap(),
            ),
            "numeric|123.45",
        ),
        (
            Arc::new(TimestampNanosecondArray::from(vec![-1])),
            "timestamp without time zone|1969-12-31 23:59:59.999999",
        ),
        (
            Arc::new(TimestampMillisecondArray::from(vec![1]).with_timezone("Asia/Tokyo")),
            "timestamp with time zone|1970-01-01 00:00:00.001+00",
        ),
        (Arc::new(Time32MillisecondArray::from(vec![1500])), "time without time zone|00:00:01.5"),
        (Arc::new(DurationSecondArray::from(vec![90_000])), "interval|1 day 01:00:00"),
        (Arc::new(DictionaryArray::<Int8Type>::from_iter(["red"])), "text|red"),
        (
            Arc::new(FixedSizeBinaryArray::try_from_iter([[1u8, 255]].into_iter()).unwrap()),
            "bytea|\\x01ff",
        ),
        (
            Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>([Some([
                Some(1),
                None,
            ])])),
            "integer[]|{1,NULL}",
        ),
        (Arc::new(record), "jsonb|{\"x\": 1}"),
        (Arc::new(map.finish()), "jsonb|{\"7\": \"seven\"}"),
        (Arc::new(NullArray::new(1)), "text|NULL"),
    ];
    for (number, (column, expected)) in cases.into_iter().enumerate() {
        write_parquet(&server.path(&format!("{number}.parquet")), 10, vec![("Value", column)]);
        assert_eq!(
            value(
                &client,
                &format!("SELECT pg_typeof(value), value FROM read_parquet('{number}.parquet')")
            )
            .await,
            expected
        );
    }
}

#[tokio::test]
async fn text_files_as_people_save_them_read_like_clean_ones() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let utf16: Vec<u8> =
        "\u{feff}town\tday\tsum\nBern\t2031-05-14\t1200.50\nGraz\t2031-06-02\t8.25\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
    let spellings: [(&str, &[u8]); 14] = [
        ("csv", b"day, town, sum\n2031-05-14, Bern,\"1,200.50\"\n2031-06-02, Graz, 8.25\n"),
        ("csv", b"town,day,sum,\nBern,2031-05-14,1200.50,\nGraz,2031-06-02,8.25,\n"),
        ("csv", b"day, town, sum\n2031-05-14, Bern, 1200.50\n2031-06-02, Graz, 8.25\n"),
        ("csv", b"town,day,sum\nBern,2031-05-14,1200.50\nGraz,2031-06-02,8.25"),
        ("csv", b"\xef\xbb\xbfTOWN, Day ,Sum\r\n\r\nBern,2031/05/14, 1200.50\r\n,,\r\nGraz,2031/06/02,8.25\r\n"),
        ("csv", b"Takings\n\ntown;day;sum\nBern;14.05.2031;1.200,50\nGraz;02.06.2031;8,25\n"),
        ("csv", b"Takings,,\nAs of today,,\ntown,day,sum\nBern,5/14/2031,\"1,200.50\"\nGraz,6/2/2031,8.25\n"),
        ("csv", b"town|day|sum\rBern|14 May 2031|1200.50\rGraz|2 Jun 2031|8.25\r"),
        ("csv", b"sep=;\ntown;day;sum\nBern;2031-05-14;1200.50\nGraz;2031-06-02;8.25\n"),
        ("csv", b"town,day,sum\nBern,2031-05-14,1200.50,\nGraz,2031-06-02,8.25,\n"),
        ("csv", &utf16),
        ("json", b"{\"town\":\"Bern\",\"day\":\"2031-05-14\",\"sum\":1200.5}\r\n\r\n{\"sum\":8.25,\"day\":\"2031-06-02\",\"town\":\"Graz\"}"),
        ("json", b"\xef\xbb\xbf[\n {\"Town\": \"Bern\", \"Day\": \"2031-05-14\", \"Sum\": 1200.50},\n {\"Town\": \"Graz\", \"Day\": \"2031-06-02\", \"Sum\": 8.25}\n]"),
        ("json", b"{\n\"town\":\"Bern\",\"day\":\"2031-05-14\",\"sum\":1200.50\n}\n{\n\"town\":\"Graz\",\"day\":\"2031-06-02\",\"sum\":8.25}"),
    ];
    for (number, (format, bytes)) in spellings.into_iter().enumerate() {
        fs::write(server.path(&number.to_string()), bytes).unwrap();
        let found =
            rows(&client, &format!("SELECT town, day + 0, sum + 0 FROM read_{format}('{number}')"))
                .await;
        assert_eq!(
            found,
            ["Bern|2031-05-14|1200.50", "Graz|2031-06-02|8.25"],
            "{}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[tokio::test]
async fn what_is_ambiguous_in_a_text_file_is_never_guessed() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let late_text = format!("a\n{}x\n", "1\n".repeat(100_000));
    let cases: [(&[u8], &str, &str); 17] = [
        (b"a;b\n1.234;x\n", "", "text|1.234"),
        (b"a;b\n1.234;1.5\n", "", "numeric|1.234"),
        (b"a;b\n1.234;1,5\n", "", "bigint|1234"),
        ("a\n\u{2212}1.5\n".as_bytes(), "", "numeric|-1.5"),
        (b"alice,,\nbob,x,y\n", ", header => false", "text|alice"),
        (b"a\n-\n7\n", ", nullValue => '-', inferSchema => true", "bigint|NULL"),
        (b"a\n01/02/2031\n", "", "text|01/02/2031"),
        (b"a\n01/02/2031\n", ", date_format => 'DMY'", "date|2031-02-01"),
        (b"a;b\n1,234;x\n", "", "text|1,234"),
        (b"a;b\n1,234;x\n", ", decimal => ','", "numeric|1.234"),
        (b"a\n00501\n", "", "text|00501"),
        (b"a\n98765432109876543210\n", "", "numeric|98765432109876543210"),
        (b"a,b\nNA,NA\n2,x\n", "", "bigint|NULL"),
        (b"7,x\n8,y\n", "", "bigint|7"),
        (b"a\nS\xe8te\n", ", encoding => 'latin1'", "text|Sète"),
        (b"a\n2031-05-14T10:00:00+02:00\n", "", "timestamp with time zone|2031-05-14 08:00:00+00"),
        (late_text.as_bytes(), "", "text|1"),
    ];
    for (number, (bytes, options, expected)) in cases.into_iter().enumerate() {
        fs::write(server.path(&format!("{number}.csv")), bytes).unwrap();
        let sql =
            format!("SELECT pg_typeof(a), a FROM read_csv('{number}.csv'{options}) t(a) LIMIT 1");
        assert_eq!(value(&client, &sql).await, expected, "case {number}");
    }
    let faults: [(&str, &[u8], &str); 4] = [
        ("csv", b"a,b\r\n1,2\r\n\r\n3,4,5\r\n", "line 4: expected 2 fields"),
        ("csv", b"a\nx\nS\xe8te\n", "line 3: the text is not UTF-8; name its encoding"),
        ("csv", b"a,b\n1,\"open\n2,x\n", "line 2: a quote is never closed"),
        ("json", b"{\"a\": 1}\n{\"a\": \n", "line 2"),
    ];
    for (number, (format, bytes, cause)) in faults.into_iter().enumerate() {
        fs::write(server.path(&format!("bad{number}")), bytes).unwrap();
        let (_, message) =
            failure(&client, &format!("SELECT * FROM read_{format}('bad{number}')")).await;
        assert!(message.contains(&format!("bad{number}")) && message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn declared_columns_are_never_read_by_a_guess() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    fs::write(server.path("days.csv"), "day\n01/02/2031\n").unwrap();
    value(&client, "CREATE EXTERNAL TABLE days (day date) STORED AS CSV LOCATION 'days.csv'").await;
    assert!(failure(&client, "SELECT * FROM days").await.1.contains("date_format"));

    fs::create_dir_all(server.path("sales/year=2031")).unwrap();
    fs::write(server.path("sales/year=2031/a.csv"), "id,amount,extra\n1,20,9\n").unwrap();
    for (name, columns, expected) in [
        ("by_name", "amount int, id int, year int", "20|1|2031"),
        ("by_position", "year int, a int, b int", "2031|1|20"),
    ] {
        let create =
            format!("CREATE EXTERNAL TABLE {name} ({columns}) STORED AS CSV LOCATION 'sales'");
        value(&client, &create).await;
        assert_eq!(value(&client, &format!("SELECT * FROM {name}")).await, expected);
    }
}

#[test]
fn rows_that_may_not_be_data_get_a_notice() {
    let server = Server::start(&[]);
    for (text, notice) in [
        ("town,sum\nBern,1\nGraz,2\nTotal,3\n", "line 4 looks like a row of totals"),
        ("town,sum\n,EUR\nBern,1\nGraz,2\n", "line 2 has text above numbers"),
        ("zip,town\n00501,Holtsville\n12207,Albany\n", ""),
    ] {
        fs::write(server.path("a.csv"), text).unwrap();
        // Notices go to standard error, which is returned only after a failure.
        let shown =
            psql(&server, &[("PGPASSWORD", PASSWORD)], "SELECT * FROM read_csv('a.csv'); stop;")
                .unwrap_err();
        assert!(shown.contains(notice), "{shown}");
        assert_eq!(shown.contains("NOTICE"), !notice.is_empty(), "{shown}");
    }
}
