//! Large and compressed CSV and JSON files, and the options that overrule a guess.

use std::io::Write;

use crate::files::write;
use crate::server::{Server, failure, rows, value};

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text).unwrap();
    packed.finish().unwrap()
}

#[tokio::test]
async fn a_late_row_widens_its_column_however_the_file_is_stored() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let each = |row: fn(u32) -> String| (0..60_000).map(row).collect::<String>();
    let csv = format!("n,x,day\n{}7,0.125,soon\n", each(|n| format!("{n},{n},\"2030-01-02\"\r\n")));
    let last = r#"{"day": "soon", "x": 0.125, "n": 7, "late": [1]}"#;
    let lines = each(|n| format!("{{\"n\":{n},\"x\":{n},\"day\":\"2030-01-02\"}}\n")) + last;
    let array = format!("[{}]", lines.replace('\n', ",\n").replace(':', ":\n "));
    for (name, text) in [
        ("a.csv", &csv),
        ("b.json", &lines),
        ("c.json", &array),
        ("d.json", &lines.replace('\n', "")),
    ] {
        let (start, end) = text.as_bytes().split_at(999_999);
        let forms = [
            ("", text.clone().into_bytes()),
            (".gz", [gzip(start), gzip(end)].concat()),
            (".zst", zstd::encode_all(text.as_bytes(), 1).unwrap()),
        ];
        for (extension, bytes) in forms {
            let file = format!("{name}{extension}");
            let sql = format!(
                "SELECT count(*), sum(n), sum(x), max(day) FROM read_{}('{file}')",
                &name[2..]
            );
            write(&server.path(&file), &bytes);
            assert_eq!(
                value(&client, &sql).await,
                "60001|1799970007|1799970000.125|soon",
                "{file}"
            );
            if !extension.is_empty() || name == "c.json" {
                write(&server.path(&file), &bytes[..bytes.len() - 1]);
                let (state, message) = failure(&client, &sql).await;
                assert!(state == "22P04" && message.contains(&file), "{state} {message}");
            }
        }
    }
    write(&server.path("ragged.csv"), csv + "1,2\n");
    assert!(
        failure(&client, "SELECT * FROM read_csv('ragged.csv')").await.1.contains("line 60003")
    );
    let declared = "SELECT max(day) FROM read_csv('a.csv', types => 'day date')";
    assert!(failure(&client, declared).await.1.contains("line 60002: column \"day\""));
}

#[tokio::test]
async fn what_other_programs_write_reads_back() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let cases = [
        ("csv", r#"a,b@"say \"hi\", C:\\",1@"#, "", r#"say "hi", C:\|1"#),
        ("csv", r#"a,b@"C:\",1@"#, "", r#"C:\|1"#),
        ("csv", r#"a,b@"C:\\",1@"#, r", escape => '\'", r#"C:\|1"#),
        ("csv", "a,b@1,2@", ", types => 'a text, b numeric(3,1)'", "1|2.0"),
        ("json", r#"{"a": NaN, "b": "\u00e9\/"}@"#, "", "NaN|é/"),
        ("json", r#"{"a": "13.01.2030", "b": -1E2}@"#, "", "2030-01-13|-100"),
        ("json", r#"{"a": "01/02/2030", "b": 1}@"#, "", "01/02/2030|1"),
        ("json", r#"{"a": "01/02/2030", "b": 1}@"#, ", date_format => 'DMY'", "2030-02-01|1"),
        (
            "json",
            r#"{"a": "2030-01-02T03:04:05Z"}@"#,
            ", types => 'b int'",
            "2030-01-02 03:04:05+00|NULL",
        ),
    ];
    for (number, (format, text, options, expected)) in cases.into_iter().enumerate() {
        write(&server.path(&number.to_string()), text.replace('@', "\n"));
        assert_eq!(
            rows(&client, &format!("SELECT a, b FROM read_{format}('{number}'{options})")).await,
            [expected]
        );
    }
    for (text, cause) in [
        (r#"{"a": tru}"#, "line 1"),
        (r#"{"a": 1}@{"a": [1,}]}"#, "line 2"),
        ("[1, 2]", "expected a JSON object"),
    ] {
        write(&server.path("bad.json"), text.replace('@', "\n"));
        assert!(
            failure(&client, "SELECT * FROM read_json('bad.json')").await.1.contains(cause),
            "{text}"
        );
    }
    // Among other text, a date is no less ambiguous.
    write(&server.path("days.csv"), "day\n01/02/2030\ninfinity\n");
    assert!(
        failure(&client, "SELECT * FROM read_csv('days.csv', types => 'day date')")
            .await
            .1
            .contains("date_format")
    );
    write(&server.path("a.csv.xz"), b"\xfd7zXZ\0");
    assert_eq!(failure(&client, "SELECT * FROM read_csv('a.csv.xz')").await.0, "0A000");
}
