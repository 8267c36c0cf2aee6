//! The SQL in the pages on caching, hints, Spark and roles runs on the sample tables.

use std::path::Path;

use crate::server::{Server, rows};

#[tokio::test]
async fn the_examples_in_the_docs_run() {
    let server = Server::start(&["--demo"]);
    for page in ["cache.md", "hints.md", "spark.md", "roles.md"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
        let (text, client) = (std::fs::read_to_string(path).unwrap(), server.connect().await);
        let examples: Vec<&str> = text.split("```sql\n").skip(1).collect();
        assert!(!examples.is_empty(), "{page} has no example");
        for example in examples {
            // One at a time, as psql sends them.
            for statement in example.split_once("```").unwrap().0.split_inclusive(";\n") {
                rows(&client, statement).await;
            }
        }
        rows(&client, "CLEAR CACHE").await;
    }
}
