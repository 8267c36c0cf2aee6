//! Hints, partitions and Spark's settings: their plans, their rows and their notices.

mod joins;
mod observe;
mod partitions;
mod settings;

use std::future::poll_fn;
use std::sync::{Arc, Mutex};

use tokio_postgres::{AsyncMessage, Client, NoTls};

use crate::server::{Server, rows, value};

/// A connection that keeps its notices, and its server.
struct Session {
    client: Client,
    notices: Arc<Mutex<Vec<String>>>,
    server: Server,
}

impl Session {
    async fn start(arguments: &[&str], setup: &str) -> Self {
        let server = Server::start(arguments);
        let (client, mut connection) = server.config().connect(NoTls).await.unwrap();
        let notices = Arc::new(Mutex::new(Vec::new()));
        let own = notices.clone();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notice(notice) = message {
                    own.lock().unwrap().push(notice.message().to_owned());
                }
            }
        });
        rows(&client, &format!("SET spark.sql.shuffle.partitions = 3; {setup}")).await;
        Self { client, notices, server }
    }

    async fn value(&self, sql: &str) -> String {
        value(&self.client, sql).await
    }

    async fn plan(&self, sql: &str) -> String {
        self.value(&format!("EXPLAIN {sql}")).await
    }

    async fn notices(&self, sql: &str) -> Vec<String> {
        self.notices.lock().unwrap().clear();
        self.value(sql).await;
        self.notices.lock().unwrap().clone()
    }

    /// Checks that a plan has each of `present` and none of `absent`.
    async fn check_plan(&self, sql: &str, present: &[&str], absent: &[&str]) {
        let plan = self.plan(sql).await;
        let is_right = present.iter().all(|text| plan.contains(text))
            && !absent.iter().any(|text| plan.contains(text));
        assert!(is_right, "wanted {present:?} and not {absent:?} for {sql} in\n{plan}");
    }

    /// The rows in each partition of `query` that has any.
    async fn sizes(&self, query: &str) -> Vec<u64> {
        let sql = format!("SELECT count(*) FROM ({query}) q GROUP BY spark_partition_id()");
        rows(&self.client, &sql).await.iter().map(|count| count.parse().unwrap()).collect()
    }

    /// The rows of each Parquet file that the table `name` has written, ascending.
    fn file_sizes(&self, name: &str) -> Vec<i64> {
        let (mut folders, mut sizes) = (vec![self.server.path("data dir")], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.to_string_lossy().contains(&format!("/{name}_"))
                    && path.extension().is_some_and(|own| own == "parquet")
                {
                    let file = std::fs::File::open(path).unwrap();
                    let reader = parquet::file::metadata::ParquetMetaDataReader::new();
                    sizes.push(reader.parse_and_finish(&file).unwrap().file_metadata().num_rows());
                }
            }
        }
        sizes.sort_unstable();
        sizes
    }
}
