//! A statement's result.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use firesteel_catalog::{Column, Result, Type};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Format;
use super::cursor::Fetch;
use crate::copy::{CopyIn, CopyOut};
use crate::postgres::context::Context;

pub enum Outcome {
    Rows(Rows),
    /// The command tag, such as `INSERT 0 3`.
    Done(String),
    CopyIn(CopyIn),
    CopyOut(Box<CopyOut>),
}

impl Outcome {
    pub(crate) fn done(tag: &str) -> Result<Self> {
        Ok(Self::Done(tag.to_owned()))
    }
}

/// Rows that are computed as they are taken. Dropping this stops the query.
pub struct Rows {
    pub columns: Arc<[Column]>,
    /// What its portal or cursor asks for. Columns past the end are text.
    pub formats: Vec<Format>,
    pub(super) tag: Tag,
    source: Source,
}

#[derive(Clone)]
pub(super) enum Tag {
    /// This word, and the number of rows.
    Counted(Cow<'static, str>),
    Fixed(String),
}

impl Tag {
    pub const SELECT: Self = Self::Counted(Cow::Borrowed("SELECT"));

    /// For rows that are taken in parts, each of which has its own count.
    pub fn for_parts(&self) -> Self {
        match self {
            Self::Fixed(tag)
                if let Some((verb, count)) = tag.rsplit_once(' ')
                    && count.parse::<u64>().is_ok() =>
            {
                Self::Counted(verb.to_owned().into())
            }
            other => other.clone(),
        }
    }
}

enum Source {
    Ready(VecDeque<RecordBatch>),
    Fetched(Fetch),
    /// The channel ends with `None`, so that a task that dies is not taken for a finished one.
    Running {
        batches: mpsc::Receiver<Result<Option<RecordBatch>>>,
        context: Arc<Context>,
        task: AbortOnDropHandle<()>,
    },
}

impl Rows {
    pub(crate) fn ready(columns: Arc<[Column]>, batches: Vec<RecordBatch>) -> Self {
        Self::new(columns, Tag::SELECT, Source::Ready(batches.into()))
    }

    pub(super) fn fetched(columns: Arc<[Column]>, tag: Tag, fetch: Fetch) -> Self {
        Self::new(columns, tag, Source::Fetched(fetch))
    }

    fn new(columns: Arc<[Column]>, tag: Tag, source: Source) -> Self {
        Self { columns, formats: Vec::new(), tag, source }
    }

    pub(crate) fn running(
        columns: Arc<[Column]>,
        batches: mpsc::Receiver<Result<Option<RecordBatch>>>,
        context: Arc<Context>,
        task: AbortOnDropHandle<()>,
    ) -> Self {
        Self::new(columns, Tag::SELECT, Source::Running { batches, context, task })
    }

    /// A result of text columns, each given whole.
    pub(crate) fn of_text(
        tag: &'static str,
        columns: Arc<[Column]>,
        values: Vec<Vec<String>>,
    ) -> Result<Self> {
        let arrays = values
            .into_iter()
            .map(|texts| Arc::new(StringViewArray::from_iter_values(texts)) as ArrayRef);
        let batch = RecordBatch::try_new(Column::arrow_schema(&columns), arrays.collect())?;
        Ok(Self::ready(columns, vec![batch]).tagged(tag.to_owned()))
    }

    pub(crate) fn tagged(self, tag: String) -> Self {
        Self { tag: Tag::Fixed(tag), ..self }
    }

    /// The command tag, for a reader who has taken `count` rows.
    pub fn tag(&self, count: usize) -> String {
        match &self.tag {
            Tag::Counted(verb) => format!("{verb} {count}"),
            Tag::Fixed(tag) => tag.clone(),
        }
    }

    /// Whether they are all computed, and so few that storing them takes no time.
    pub(crate) fn are_few(&self) -> bool {
        let count = |batches: &VecDeque<RecordBatch>| {
            batches.iter().map(RecordBatch::num_rows).sum::<usize>()
        };
        matches!(&self.source, Source::Ready(batches) if count(batches) <= crate::write::MAX_INLINED_ROWS)
    }

    /// The next batch, which is never empty. Its arrays are those of [`Type::arrow`].
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let batch = match &mut self.source {
                Source::Ready(batches) => batches.pop_front(),
                Source::Fetched(fetch) => fetch.next().await?,
                Source::Running { batches, context, task } => {
                    let lost = || {
                        Err(firesteel_catalog::Error::internal(
                            "the query stopped without an answer",
                        ))
                    };
                    context
                        .interrupt
                        .guard(async { batches.recv().await.unwrap_or_else(lost) })
                        .await
                        .inspect_err(|_| task.abort())?
                }
            };
            match batch {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => return Ok(Some(batch)),
                None => {
                    self.source = Source::Ready(VecDeque::new());
                    return Ok(None);
                }
            }
        }
    }

    pub async fn collect(mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.next().await? {
            batches.push(batch);
        }
        Ok(batches)
    }
}

pub(crate) fn text_columns(names: &[&str]) -> Arc<[Column]> {
    names.iter().map(|name| Column::new(*name, Type::TEXT)).collect()
}
