//! Folders as Spark and Hive write them, and files that differ.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, StringArray};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::files::{write, write_numbers, write_parquet};
use crate::server::{Server, failure, rows, value};

#[tokio::test]
async fn partitions_are_typed_unescaped_and_pruned() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for (folder, first) in [
        ("day=2030-01-02/town=a%2Fb c/at=2030-01-02 10%3A00%3A00", 1),
        ("day=2030-01-03/town=__HIVE_DEFAULT_PARTITION__/at=2030-01-03 00%3A00%3A00", 2),
        ("_temporary/0/day=2030-01-03/town=x/at=2030-01-03", 3),
    ] {
        write_numbers(&server.path(&format!("t/{folder}/part-0.snappy.parquet")), first..first + 1);
        write(&server.path(&format!("t/{folder}/.part-0.snappy.parquet.crc")), "crc");
    }
    write(&server.path("t/_SUCCESS"), "");
    assert_eq!(
        rows(
            &client,
            "SELECT n, day + 1, town, at + interval '1h' FROM read_parquet('t') ORDER BY n"
        )
        .await,
        ["1|2030-01-03|a/b c|2030-01-02 11:00:00", "2|2030-01-04|NULL|2030-01-03 01:00:00"]
    );
    assert!(
        value(&client, "EXPLAIN SELECT n FROM read_parquet('t') WHERE town IS NULL")
            .await
            .contains("splits=1")
    );
    assert_eq!(
        value(&client, "SELECT * FROM read_parquet('t', hive_partitioning => false) ORDER BY 1")
            .await,
        "1\n2"
    );
    assert_eq!(
        value(&client, "SELECT pg_typeof(day) FROM read_parquet('t', types => 'day text') LIMIT 1")
            .await,
        "text"
    );

    value(
        &client,
        "CREATE TABLE t (n bigint) USING parquet PARTITIONED BY (day date) LOCATION 't'",
    )
    .await;
    write(&server.path("t/day=2030-01-04/damaged.parquet"), "not Parquet");
    assert_eq!(value(&client, "SELECT sum(n) FROM t WHERE extract(day FROM day) < 4").await, "3");
    assert!(failure(&client, "SELECT sum(n) FROM t").await.1.contains("damaged.parquet"));
    std::fs::remove_dir_all(server.path("t/day=2030-01-04")).unwrap();
    value(&client, "CACHE TABLE t").await;
    write_numbers(&server.path("t/day=2030-01-05/a.parquet"), 10..11);
    assert_eq!(value(&client, "SELECT sum(n) FROM t WHERE day > '2030-01-02'").await, "12");
}

#[tokio::test]
async fn int96_timestamps_keep_their_whole_range() {
    let server = Server::start(&[]);
    let schema =
        Arc::new(parse_message_type("message spark_schema { required int96 at; }").unwrap());
    let file = std::fs::File::create(server.path("t.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    // Nanoseconds of the day, and the Julian day.
    let values =
        [[1_000_001_000, 0, 2_440_588], [0, 0, 5_373_484]].map(|own| Int96::from(own.to_vec()));
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    assert_eq!(
        rows(&server.connect().await, "SELECT * FROM read_parquet('t.parquet')").await,
        ["1970-01-01 00:00:01.000001", "9999-12-31 00:00:00"]
    );
}

#[tokio::test]
async fn files_may_differ_only_under_merge_schema() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    write_numbers(&server.path("t/a.parquet"), 1..2);
    let wider: Vec<(_, ArrayRef)> = vec![
        ("x", Arc::new(Float64Array::from(vec![0.5]))),
        ("n", Arc::new(Int32Array::from(vec![2]))),
    ];
    write_parquet(&server.path("t/b.parquet"), 10, wider);
    assert!(failure(&client, "SELECT * FROM read_parquet('t')").await.1.contains("b.parquet"));
    let merged = "SELECT * FROM read_parquet('t', mergeSchema => true) ORDER BY n";
    assert_eq!(rows(&client, merged).await, ["1|NULL", "2|0.5"]);
    write_parquet(
        &server.path("t/c.parquet"),
        10,
        vec![("x", Arc::new(StringArray::from(vec!["?"])))],
    );
    assert!(failure(&client, merged).await.1.contains("c.parquet"));

    write(&server.path("u/a.csv"), "n\n1\n");
    write(&server.path("u/b.csv"), "N,s\n2.25,x\n");
    assert_eq!(
        rows(&client, "SELECT n, s, right(filename, 5) FROM read_csv('u', mergeSchema => true, filename => true) ORDER BY n").await,
        ["1.00|NULL|a.csv", "2.25|x|b.csv"]
    );
}

#[tokio::test]
async fn tables_that_have_a_log_are_refused_from_every_side() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for (file, log) in [
        ("delta/k=1/a.parquet", "delta/_delta_log/0.json"),
        ("ice/data/k=1/a.parquet", "ice/metadata/00001-x.metadata.json"),
    ] {
        write_numbers(&server.path(file), 0..1);
        write(&server.path(log), "{}");
    }
    for (location, name) in [
        ("delta", "Delta"),
        ("delta/k=1", "Delta"),
        ("delta/*/*.parquet", "Delta"),
        ("ice", "Iceberg"),
        ("ice/data", "Iceberg"),
        ("ice/data/k=1", "Iceberg"),
    ] {
        let (state, message) =
            failure(&client, &format!("SELECT * FROM read_parquet('{location}')")).await;
        assert!(state == "0A000" && message.contains(name), "{location}: {message}");
    }
}
