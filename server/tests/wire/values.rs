//! Parameters and results, in text and in binary.

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::server::{Server, value};

/// A value's binary form, whatever its type.
#[derive(Debug)]
struct Binary(Vec<u8>);

type Failure = Box<dyn std::error::Error + Sync + Send>;

impl FromSql<'_> for Binary {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Failure> {
        Ok(Self(bytes.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Binary {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A type, a value's text, and the bytes that PostgreSQL's send function gives for it.
const FORMS: &str = include_str!("binary_forms.txt");

#[tokio::test]
async fn binary_forms_are_those_of_postgresql_both_ways() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    for line in FORMS.lines() {
        let [ty, text, hex] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let sent: Binary =
            client.query_one(&format!("SELECT '{text}'::{ty}"), &[]).await.unwrap().get(0);
        assert_eq!(
            sent.0.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
            hex,
            "{line}"
        );
        let received =
            client.query_one(&format!("SELECT concat($1::{ty})"), &[&sent]).await.unwrap();
        assert_eq!(received.get::<_, &str>(0), text, "{line}");
        let cut = Binary(vec![0xff; 3]);
        assert!(
            ty == "bytea" || client.query_one(&format!("SELECT $1::{ty}"), &[&cut]).await.is_err(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn parameters_take_their_types_from_where_they_stand() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    value(&client, "CREATE TEMP TABLE t (id int8, name varchar(5), price numeric(6,2), day date)")
        .await;

    let insert = client.prepare("INSERT INTO t (id, name) VALUES ($1, $2)").await.unwrap();
    assert_eq!(insert.params(), [Type::INT8, Type::VARCHAR]);
    for (id, name) in [(1i64, Some("it's")), (2, None), (3, Some("é"))] {
        assert_eq!(client.execute(&insert, &[&id, &name]).await.unwrap(), 1);
    }
    let too_long = client.execute(&insert, &[&4i64, &"longer"]).await.unwrap_err();
    assert_eq!(too_long.code().unwrap().code(), "22001");

    let select = client
        .prepare("SELECT name, $3 FROM t WHERE id = ANY($1) ORDER BY id DESC LIMIT $2")
        .await
        .unwrap();
    assert_eq!(select.params(), [Type::INT8_ARRAY, Type::INT8, Type::TEXT]);
    let found = client.query(&select, &[&vec![1i64, 2], &5i64, &"x"]).await.unwrap();
    assert_eq!(
        found.iter().map(|row| row.get(0)).collect::<Vec<Option<&str>>>(),
        [None, Some("it's")]
    );
    let filter = client
        .prepare("SELECT 1 FROM t WHERE price > $1 AND day BETWEEN $2 AND $3 AND name LIKE $4")
        .await
        .unwrap();
    assert_eq!(filter.params(), [Type::NUMERIC, Type::DATE, Type::DATE, Type::TEXT]);
}

#[tokio::test]
async fn a_kept_plan_never_outlives_what_it_was_bound_under() {
    let server = Server::start(&[]);
    let client = server.connect().await;
    let clock = client.prepare("SELECT now()::text").await.unwrap();
    let read =
        async |statement| client.query_one(statement, &[]).await.unwrap().get::<_, String>(0);
    assert_ne!(read(&clock).await, read(&clock).await);

    let zoned = client.prepare("SELECT to_timestamp(0)::text").await.unwrap();
    assert_eq!(read(&zoned).await, "1970-01-01 00:00:00+00");
    value(&client, "SET TIME ZONE 'Asia/Tokyo'").await;
    assert_eq!(read(&zoned).await, "1970-01-01 09:00:00+09");

    value(&client, "CREATE TEMP TABLE t (a int DEFAULT 1, b int)").await;
    let insert = client.prepare("INSERT INTO t (b) VALUES ($1)").await.unwrap();
    let all = client.prepare("SELECT a FROM t").await.unwrap();
    value(&client, "DROP TABLE t; CREATE TEMP TABLE t (a text DEFAULT 'new', b int)").await;
    client.execute(&insert, &[&7]).await.unwrap();
    assert_eq!(value(&client, "TABLE t").await, "new|7");
    assert_eq!(client.query(&all, &[]).await.unwrap_err().code().unwrap().code(), "0A000");
}
