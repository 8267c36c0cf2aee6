//! `kill -9` at any moment loses no acknowledged commit, and leaves none in part.
//!
//! Each writer has rows of its own in two shared tables, and knows what they should be. After a
//! restart they must be that, or that with the whole of the commit that was under way.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::SinkExt;
use futures::future::join_all;
use rand::prelude::*;
use tokio::sync::Semaphore;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

use crate::disk::{DATA, files_under};
use crate::grammar::rounds;
use crate::server::{Server, value};

const KILLS_PER_ROUND: usize = 4;
const WRITERS: usize = 3;
const MOST_ROWS: usize = 4000;
const TABLES: [&str; 2] = ["keyed", "parted"];
const SETUP: &str = "
    CREATE TABLE keyed (writer int, id int, v int, n bigserial, PRIMARY KEY (writer, id));
    CREATE TABLE parted (writer int, id int, v int) PARTITIONED BY (writer)";

/// A writer's `v` by `id`, in each table.
type State = [BTreeMap<i32, i32>; 2];

enum Edit {
    Insert,
    Copy,
    Update,
    Delete,
}

struct Writer {
    number: usize,
    rng: StdRng,
    next_id: i32,
    acknowledged: State,
    /// With the transaction under way.
    attempted: State,
    /// Each serial value that it saw committed, with its row's `id`.
    serials: Vec<(String, String)>,
}

/// An error from the server is a fault. Any other is the kill.
fn require_lost_connection(error: &Error) {
    assert!(error.as_db_error().is_none(), "{error:?}");
}

impl Writer {
    fn new(number: usize) -> Self {
        let (rng, none) = (StdRng::seed_from_u64(number as u64), State::default());
        Self {
            number,
            rng,
            next_id: 0,
            acknowledged: none.clone(),
            attempted: none,
            serials: vec![],
        }
    }

    /// Sizes are on both sides of the limits for inlining rows and deletes.
    fn choose(&mut self, table: usize) -> (Edit, Range<i32>) {
        let (rng, present) = (&mut self.rng, &self.attempted[table]);
        let size = *[1, 1, 1, 20, 300, 1500].choose(rng).unwrap();
        let start = present.keys().choose(rng).copied().unwrap_or_default();
        let edit = match rng.random_range(0..7) {
            _ if present.len() > MOST_ROWS => return (Edit::Delete, 0..start),
            0 | 1 => return (Edit::Update, start..start + size),
            2 => return (Edit::Delete, start..start + size),
            3 => Edit::Copy,
            _ => Edit::Insert,
        };
        self.next_id += size;
        (edit, self.next_id - size..self.next_id)
    }

    /// Gives the serial values that it drew, if it was told them.
    async fn edit(
        &mut self,
        client: &Client,
        table: usize,
    ) -> Result<Vec<(String, String)>, Error> {
        let (edit, ids) = self.choose(table);
        let (name, writer, state) = (TABLES[table], self.number, &mut self.attempted[table]);
        let (first, last) = (ids.start, ids.end - 1);
        let own = format!("writer = {writer} AND id BETWEEN {first} AND {last}");
        let sql = match edit {
            Edit::Insert => {
                state.extend(ids.map(|id| (id, 0)));
                let source = match first == last {
                    true => format!("VALUES ({writer}, {first}, 0)"),
                    false => format!("SELECT {writer}, generate_series({first}, {last}), 0"),
                };
                format!("INSERT INTO {name} {source} {}", ["RETURNING n, id", ""][table])
            }
            Edit::Copy => {
                state.extend(ids.clone().map(|id| (id, 0)));
                let mut lines = String::new();
                ids.for_each(|id| writeln!(lines, "{writer}\t{id}\t0").unwrap());
                let sql = format!("COPY {name} (writer, id, v) FROM STDIN");
                let mut sink = Box::pin(client.copy_in(&sql).await?);
                sink.send(Bytes::from(lines)).await?;
                return sink.as_mut().finish().await.map(|_| Vec::new());
            }
            Edit::Update => {
                state.range_mut(ids).for_each(|(_, v)| *v += 1);
                format!("UPDATE {name} SET v = v + 1 WHERE {own}")
            }
            Edit::Delete => {
                state.retain(|id, _| !ids.contains(id));
                format!("DELETE FROM {name} WHERE {own}")
            }
        };
        let serial = |message| match message {
            SimpleQueryMessage::Row(row) => Some((row.get(0)?.into(), row.get(1)?.into())),
            _ => None,
        };
        Ok(client.simple_query(&sql).await?.into_iter().filter_map(serial).collect())
    }

    async fn commit(&mut self, client: &Client) -> Result<(), Error> {
        let mut serials = Vec::new();
        if self.rng.random_bool(0.3) {
            client.batch_execute("BEGIN").await?;
            for table in [0, 1, 0] {
                serials.extend(self.edit(client, table).await?);
            }
            client.batch_execute("COMMIT").await?;
        } else {
            let table = self.rng.random_range(0..TABLES.len());
            serials = self.edit(client, table).await?;
        }
        self.acknowledged = self.attempted.clone();
        self.serials.extend(serials);
        Ok(())
    }

    async fn write_until_killed(&mut self, client: Client, commits: &Semaphore) {
        loop {
            match self.commit(&client).await {
                Ok(()) => commits.add_permits(1),
                Err(error) => return require_lost_connection(&error),
            }
        }
    }

    async fn recover(&mut self, client: &Client, kill: usize) {
        let mut found = State::default();
        for (name, state) in TABLES.iter().zip(&mut found) {
            let sql = format!("SELECT id, v, n FROM {name} WHERE writer = {}", self.number);
            let sql = if *name == "keyed" { sql } else { sql.replace(", n ", ", NULL::int8 ") };
            for row in client.query(&sql, &[]).await.unwrap() {
                let (id, serial): (i32, Option<i64>) = (row.get(0), row.get(2));
                assert_eq!(state.insert(id, row.get(1)), None, "kill {kill}: {id} is there twice");
                self.serials.extend(serial.map(|serial| (serial.to_string(), id.to_string())));
            }
        }
        let [sizes, before, after] = [&found, &self.acknowledged, &self.attempted]
            .map(|state| state.each_ref().map(|own| (own.len(), own.values().sum::<i32>())));
        assert!(
            found == self.acknowledged || found == self.attempted,
            "kill {kill}: the counts and sums are {sizes:?}, and not {before:?} or {after:?}"
        );
        (self.acknowledged, self.attempted) = (found.clone(), found);
    }
}

async fn tidy_until_killed(client: Client) {
    for sql in ["OPTIMIZE keyed", "VACUUM RETAIN 0 HOURS", "OPTIMIZE parted"].iter().cycle() {
        if let Err(error) = client.batch_execute(sql).await {
            return require_lost_connection(&error);
        }
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_commit_and_shows_none_in_part() {
    let (mut server, rng) = (Server::start(&[]), &mut StdRng::seed_from_u64(0));
    value(&server.connect().await, SETUP).await;
    let mut writers: Vec<Writer> = (0..WRITERS).map(Writer::new).collect();
    let mut owners = HashMap::new();
    for kill in 0..rounds() * KILLS_PER_ROUND {
        let (commits, tidier) = (Semaphore::new(0), server.connect().await);
        let clients = join_all(writers.iter().map(|_| server.connect())).await;
        let writing = writers.iter_mut().zip(clients);
        let writing = writing.map(|(writer, client)| writer.write_until_killed(client, &commits));
        let killing = async {
            commits.acquire_many(rng.random_range(1..40)).await.unwrap().forget();
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..50))).await;
            server.restart();
        };
        tokio::join!(join_all(writing), tidy_until_killed(tidier), killing);
        let client = server.connect().await;
        for writer in &mut writers {
            writer.recover(&client, kill).await;
            for (serial, id) in writer.serials.drain(..) {
                let owner = (writer.number, id);
                let first = owners.entry(serial).or_insert_with(|| owner.clone());
                assert_eq!(*first, owner, "kill {kill}: a serial value was given out twice");
            }
        }
    }
    assert!(!owners.is_empty());
    // Nothing that the kills left behind outlives a VACUUM.
    let client = server.connect().await;
    value(&client, "TRUNCATE keyed, parted").await;
    server.restart();
    value(&server.connect().await, "VACUUM RETAIN 0 HOURS").await;
    assert_eq!(files_under(&server.path(DATA)).first(), None);
}
