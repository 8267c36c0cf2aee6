//! Makes files appear whole, and deletes them. Each is first written to the local disk.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt};
use tempfile::TempPath;

use super::s3::Object;
use super::{Location, Stores, network};
use crate::{Error, Result, error, sync_folder};

const PART_BYTES: u64 = 8 << 20;
/// S3's limit.
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// Starts the name of a file that is not yet published. Readers skip it, for its dot.
const DRAFT_PREFIX: &str = ".firesteel-";

/// A file that is stored, and that nobody sees yet. Dropping this discards it.
pub struct Staged {
    pub target: Location,
    form: Form,
}

enum Form {
    Disk(TempPath),
    Remote(Upload),
}

/// Aborted unless it is completed.
struct Upload(Option<Box<dyn MultipartUpload>>);

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut upload) = self.0.take() {
            network::detach(async move {
                if let Err(cause) = upload.abort().await {
                    tracing::warn!(error = %Error::from(cause), "could not abort an upload");
                }
            });
        }
    }
}

impl Upload {
    async fn of(Object { client, key }: Object, file: File) -> Result<Self> {
        let bytes = file.metadata()?.len();
        let length = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
        let mut upload = Self(None);
        let parts = upload.0.insert(client.put_multipart(&key).await?);
        let send = |start: u64| {
            let mut part = vec![0; length.min(bytes - start) as usize];
            let read = network::blocking(|| file.read_exact_at(&mut part, start));
            let sending = read.map(|()| parts.put_part(part.into()));
            async move { Ok::<_, Error>(sending?.await?) }
        };
        let starts = stream::iter((0..bytes.max(1)).step_by(length as usize));
        starts.map(send).buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await?;
        Ok(upload)
    }

    async fn complete(mut self) -> Result<()> {
        if let Some(upload) = &mut self.0 {
            upload.complete().await?;
        }
        self.0 = None;
        Ok(())
    }
}

impl Stores {
    /// An empty local file, for what is to be published somewhere under `folder`.
    pub fn draft(&self, folder: &Location) -> Result<TempPath> {
        let Some(folder) = folder.as_path() else { return self.scratch_file() };
        fs::create_dir_all(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666));
        Ok(builder.tempfile_in(folder)?.into_temp_path())
    }

    /// Does all that takes time, so that publishing is quick.
    pub fn stage(&self, draft: TempPath, target: Location) -> Result<Staged> {
        let stage = || {
            let file = File::open(&draft)?;
            Ok::<_, Error>(match &target {
                Location::Disk(_) => file.sync_all().map(|()| Form::Disk(draft))?,
                Location::S3 { bucket, key } => {
                    Form::Remote(network::run(Upload::of(self.buckets.object(bucket, key)?, file))?)
                }
            })
        };
        Ok(Staged { form: stage().map_err(|error| target.error(error))?, target })
    }

    /// On disk, this fails rather than replace a file unless it `may_replace`. S3's callers must
    /// look first.
    pub fn publish(&self, Staged { target, form }: Staged, may_replace: bool) -> Result<()> {
        let published = match (form, target.as_path()) {
            (Form::Disk(draft), Some(path)) => rename(draft, path, may_replace),
            (Form::Remote(upload), _) => network::run(upload.complete()),
            _ => Err(Error::internal("a local draft has a remote target")),
        };
        self.forget_listings(&target);
        published.map_err(|error| target.error(error))
    }

    /// Copies a local file to S3, by one request if it is small.
    pub(crate) fn upload(&self, path: &Path, target: &Location) -> Result<()> {
        let Location::S3 { bucket, key } = target else { return Ok(()) };
        let (object, file) = (self.buckets.object(bucket, key)?, File::open(path)?);
        if file.metadata()?.len() > PART_BYTES {
            return network::run(async { Upload::of(object, file).await?.complete().await });
        }
        let bytes = fs::read(path)?;
        network::run(
            async move { Ok(object.client.put(&object.key, bytes.into()).await.map(drop)?) },
        )
    }

    /// Makes an empty file, such as `_SUCCESS`.
    pub fn mark(&self, target: &Location) -> Result<()> {
        let marked = match target {
            Location::Disk(path) => (|| {
                let folder = path.parent().unwrap_or(path);
                fs::create_dir_all(folder)?;
                File::create(path)?;
                sync_folder(folder)
            })(),
            Location::S3 { .. } => {
                self.scratch_file().and_then(|empty| self.upload(&empty, target))
            }
        };
        self.forget_listings(target);
        marked.map_err(|error| target.error(error))
    }

    /// `files` are all on the disk or in one bucket. One that is gone already is no error.
    pub fn delete(&self, files: &[Location]) -> Result<()> {
        let Some(first @ Location::S3 { bucket, .. }) = files.first() else {
            let remove = |file: &Location| match file.as_path().map(fs::remove_file) {
                Some(Err(cause)) if cause.kind() != ErrorKind::NotFound => Err(file.error(cause)),
                _ => Ok(()),
            };
            return files.iter().try_for_each(remove);
        };
        let key = |file: &Location| match file {
            Location::S3 { key, .. } => self.buckets.object(bucket, key).map(|own| own.key),
            Location::Disk(_) => Err(Error::internal("files are deleted in two stores at once")),
        };
        let (keys, client): (Vec<_>, _) =
            (files.iter().map(key).try_collect()?, self.buckets.client(bucket)?);
        let deleted = network::run(async move {
            let outcomes = client.delete_stream(stream::iter(keys).map(Ok).boxed());
            let failure = |outcome| match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(cause) => Err(Error::from(cause)),
            };
            outcomes.map(failure).try_collect().await
        });
        files.iter().for_each(|file| self.forget_listings(file));
        deleted.map_err(|error| first.error(error))
    }

    /// Deletes a file without waiting for the network, or saying whether that worked.
    pub(crate) fn discard(&self, file: &Location) {
        match file {
            Location::Disk(path) => drop(fs::remove_file(path)),
            Location::S3 { bucket, key } => {
                let Ok(object) = self.buckets.object(bucket, key) else { return };
                network::detach(async move { drop(object.client.delete(&object.key).await) });
            }
        }
    }
}

fn rename(draft: TempPath, path: &Path, may_replace: bool) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    crate::file::make_folder(folder)?;
    let renamed = if may_replace { draft.persist(path) } else { draft.persist_noclobber(path) };
    renamed.map_err(|lost| match lost.error.kind() {
        ErrorKind::AlreadyExists => error!(DUPLICATE_FILE, "it exists already"),
        _ => lost.error.into(),
    })?;
    sync_folder(folder)
}
