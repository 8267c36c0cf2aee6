//! What folders hold. S3's listings are kept, for callers who can do with an earlier one.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use walkdir::{DirEntry, WalkDir};

use super::s3::Object;
use super::{Location, Stores, network};
use crate::{Error, Result, error};

const REQUESTS_AT_ONCE: usize = 16;
/// More folders than this are listed as ranges of keys, which takes a request for each thousand
/// files rather than for each folder.
const MAX_SEPARATE_FOLDERS: usize = 64;
const MAX_KEPT_ENTRIES: u64 = 1 << 20;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// A file's contents are taken to be the same while all of this is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub location: Location,
    pub bytes: u64,
    /// In nanoseconds since 1970. Absent for a file that never changes.
    pub modified: Option<i64>,
    pub(super) e_tag: Option<String>,
    /// A program can set a file's time back, but not these.
    inode_and_change: (u64, i64, i64),
}

impl FileVersion {
    pub fn unchanging(location: Location, bytes: u64) -> Self {
        Self { location, bytes, modified: None, e_tag: None, inode_and_change: Default::default() }
    }

    fn on_disk(path: &Path, file: &Metadata) -> Self {
        let seconds = file.mtime().saturating_mul(NANOS_PER_SECOND);
        Self {
            modified: Some(seconds.saturating_add(file.mtime_nsec())),
            inode_and_change: (file.ino(), file.ctime(), file.ctime_nsec()),
            ..Self::unchanging(Location::Disk(path.to_owned()), file.len())
        }
    }

    /// Only listings have fractions of a second.
    fn on_s3(bucket: &Arc<str>, object: ObjectMeta) -> Self {
        let location = Location::S3 { bucket: bucket.clone(), key: object.location.into() };
        Self {
            modified: Some(object.last_modified.timestamp().saturating_mul(NANOS_PER_SECOND)),
            e_tag: object.e_tag,
            ..Self::unchanging(location, object.size)
        }
    }

    /// Whether S3 has answered with this version.
    pub(super) fn is(&self, found: &ObjectMeta) -> bool {
        let time = found.last_modified.timestamp().saturating_mul(NANOS_PER_SECOND);
        self.bytes == found.size
            && match self.e_tag.as_ref().zip(found.e_tag.as_ref()) {
                Some((own, other)) => own.trim_matches('"') == other.trim_matches('"'),
                None => self.modified.is_none_or(|own| own == time),
            }
    }
}

/// That of a file has only the file.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<FileVersion>,
    /// A deep listing on S3 has none.
    pub folders: Vec<Location>,
}

/// Names such as `_SUCCESS`, `_temporary`, `.part.crc` and Kafka Connect's `+tmp` are a writer's.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=') || name == "+tmp"
}

pub(super) struct Listings {
    /// By the folder, and whether the listing is deep. Each has the time at which it was begun.
    kept: moka::sync::Cache<(Location, bool), (Instant, Arc<Listing>)>,
    /// The latest writes, oldest first. Listings from before `.1` are all out of date.
    writes: Mutex<(Vec<(Instant, Location)>, Instant)>,
}

impl Default for Listings {
    fn default() -> Self {
        let weigh = |_: &_, (_, own): &(Instant, Arc<Listing>)| {
            (1 + own.files.len() + own.folders.len()).try_into().unwrap_or(u32::MAX)
        };
        let builder = moka::sync::Cache::builder().max_capacity(MAX_KEPT_ENTRIES).weigher(weigh);
        Self { kept: builder.build(), writes: Mutex::new((Vec::new(), Instant::now())) }
    }
}

impl Listings {
    fn get(&self, folder: &Location, is_deep: bool, max_age: Duration) -> Option<Arc<Listing>> {
        let (begun, listing) = self.kept.get(&(folder.clone(), is_deep))?;
        let (writes, horizon) = &*self.writes.lock();
        let mut later = writes.iter().rev().take_while(|(time, _)| *time >= begun);
        let is_current = begun > *horizon && !later.any(|(_, written)| written.overlaps(folder));
        (is_current && begun.elapsed() < max_age).then_some(listing)
    }
}

impl Stores {
    /// Has everything at, under or around `location` listed anew.
    pub fn forget_listings(&self, location: &Location) {
        const MAX_WRITES: usize = 256;
        if location.is_remote() {
            let (writes, horizon) = &mut *self.listings.writes.lock();
            if writes.len() == MAX_WRITES {
                *horizon = writes.remove(0).0;
            }
            writes.push((Instant::now(), location.clone()));
        }
    }

    /// What `location` holds, if it `is_deep` at any depth. On disk, hidden folders are not entered.
    pub fn list(
        &self,
        location: &Location,
        is_deep: bool,
        max_age: Duration,
    ) -> Result<Arc<Listing>> {
        let listed = self.list_all(std::slice::from_ref(location), is_deep, max_age)?;
        Ok(listed.into_iter().next().unwrap_or_default())
    }

    /// A listing for each of `folders`, which are all on the disk or in one bucket.
    pub fn list_all(
        &self,
        folders: &[Location],
        is_deep: bool,
        max_age: Duration,
    ) -> Result<Vec<Arc<Listing>>> {
        let Some(first @ Location::S3 { bucket, .. }) = folders.first() else {
            let paths = folders.iter().filter_map(Location::as_path);
            return paths.map(|path| list_disk(path, is_deep).map(Arc::new)).collect();
        };
        let mut all =
            folders.iter().map(|own| self.listings.get(own, is_deep, max_age)).collect_vec();
        let key = |at: usize| match &folders[at] {
            Location::S3 { key, .. } => key.as_str(),
            Location::Disk(_) => "",
        };
        let missing = all.iter().positions(Option::is_none);
        let missing = missing.sorted_by_cached_key(|&at| format!("{}/", key(at))).collect_vec();
        if !missing.is_empty() {
            let objects =
                missing.iter().map(|&at| self.buckets.object(bucket, key(at))).try_collect();
            let (begun, bucket) = (Instant::now(), bucket.clone());
            let listed =
                objects.and_then(|objects| network::run(list_s3(bucket, objects, is_deep)));
            for (&at, listing) in missing.iter().zip(listed.map_err(|error| first.error(error))?) {
                let listing = all[at].insert(Arc::new(listing)).clone();
                self.listings.kept.insert((folders[at].clone(), is_deep), (begun, listing));
            }
        }
        Ok(all.into_iter().flatten().collect())
    }
}

fn list_disk(root: &Path, is_deep: bool) -> Result<Listing> {
    let walk =
        WalkDir::new(root).follow_links(true).max_depth(if is_deep { usize::MAX } else { 1 });
    let (mut entries, mut listing) = (walk.into_iter(), Listing::default());
    while let Some(entry) = entries.next() {
        let examine = |entry: DirEntry| match entry
            .file_type()
            .is_file()
            .then(|| entry.path().metadata())
            .transpose()
        {
            Ok(file) => Ok((file, entry)),
            Err(cause) => Err((entry.into_path(), Some(cause))),
        };
        let found = entry
            .map_err(|cause| (cause.path().unwrap_or(root).to_owned(), cause.into_io_error()))
            .and_then(examine);
        match found {
            Ok((Some(file), entry)) => {
                listing.files.push(FileVersion::on_disk(entry.path(), &file))
            }
            Ok((None, entry)) if entry.file_type().is_dir() && entry.depth() > 0 => {
                if is_deep && is_hidden(&entry.file_name().to_string_lossy()) {
                    entries.skip_current_dir();
                }
                listing.folders.push(Location::Disk(entry.into_path()));
            }
            Ok(_) => {}
            Err((path, cause)) => {
                // A writer may rename its files while they are listed.
                let is_gone = cause.as_ref().is_some_and(|own| own.kind() == ErrorKind::NotFound)
                    && !path.is_symlink();
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if path == root || !is_gone && !is_hidden(&name) {
                    let looped = || error!(IO_ERROR, "its links form a loop");
                    let error = cause.map_or_else(looped, Error::from);
                    return Err(Location::Disk(path).error(error));
                }
            }
        }
    }
    Ok(listing)
}

/// `folders` are in the order of their keys.
async fn list_s3(bucket: Arc<str>, folders: Vec<Object>, is_deep: bool) -> Result<Vec<Listing>> {
    let in_ranges = is_deep && folders.len() > MAX_SEPARATE_FOLDERS;
    let length = if in_ranges { folders.len().div_ceil(REQUESTS_AT_ONCE) } else { 1 };
    let runs = folders.chunks(length).map(<[Object]>::to_vec).collect_vec();
    let is_alone = folders.len() == 1;
    let list = |run: Vec<Object>| {
        let bucket = bucket.clone();
        async move {
            let found = match &run[..] {
                [folder] => vec![list_folder(folder, is_deep, is_alone).await?],
                _ => list_range(&run).await?.into_iter().map(|own| (own, Vec::new())).collect(),
            };
            Ok::<_, Error>(found.into_iter().map(|own| listing(&bucket, own)).collect_vec())
        }
    };
    stream::iter(runs).map(list).buffered(REQUESTS_AT_ONCE).try_concat().await
}

type Found = (Vec<ObjectMeta>, Vec<Key>);

fn listing(bucket: &Arc<str>, (objects, folders): Found) -> Listing {
    // Consoles and Hadoop mark a folder with an empty object, which a listing shows as a file.
    let is_file = |own: &ObjectMeta| own.size > 0 || own.location.filename().is_some_and(is_hidden);
    let folder = |key: Key| Location::S3 { bucket: bucket.clone(), key: key.into() };
    Listing {
        files: objects
            .into_iter()
            .filter(is_file)
            .map(|own| FileVersion::on_s3(bucket, own))
            .collect(),
        folders: folders.into_iter().map(folder).collect(),
    }
}

async fn list_folder(
    Object { client, key }: &Object,
    is_deep: bool,
    may_be_file: bool,
) -> Result<Found> {
    let listed = match is_deep {
        true => client.list(Some(key)).try_collect().await.map(|own| (own, Vec::new())),
        false => {
            let listed = client.list_with_delimiter(Some(key)).await;
            listed.map(|own| (own.objects, own.common_prefixes))
        }
    };
    // One may be allowed to read a file, and not to list.
    let has_nothing = match &listed {
        Ok((objects, folders)) => objects.is_empty() && folders.is_empty(),
        Err(error) => error.to_string().contains("403"),
    };
    if has_nothing && may_be_file && !key.as_ref().is_empty() {
        match client.head(key).await {
            Ok(file) => return Ok((vec![file], Vec::new())),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(listed.err().unwrap_or(error).into()),
        }
    }
    Ok(listed?)
}

/// The objects under each of `folders`, from one listing that runs from the first to the last.
async fn list_range(folders: &[Object]) -> Result<Vec<Vec<ObjectMeta>>> {
    let prefixes = folders.iter().map(|own| format!("{}/", own.key)).collect_vec();
    let mut found = vec![Vec::new(); folders.len()];
    let (Some(first), Some(last), Some(end)) = (folders.first(), folders.last(), prefixes.last())
    else {
        return Ok(found);
    };
    let shared = first.key.parts().zip(last.key.parts()).take_while(|(one, other)| one == other);
    let shared: Key = shared.map(|own| own.0).collect();
    let is_in_range = |own: &ObjectMeta| {
        let key = own.location.as_ref();
        future::ready(Ok(key < end.as_str() || key.starts_with(end)))
    };
    let mut objects =
        first.client.list_with_offset(Some(&shared), &first.key).try_take_while(is_in_range);
    while let Some(object) = objects.try_next().await? {
        let key = object.location.as_ref();
        let place = prefixes.partition_point(|own| own.as_str() <= key).checked_sub(1);
        if let Some(place) = place.filter(|&at| key.starts_with(&prefixes[at])) {
            found[place].push(object);
        }
    }
    Ok(found)
}
