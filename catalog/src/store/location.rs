//! Where a file or a folder is.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, bail};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Location {
    Disk(PathBuf),
    /// The key has no `/` at either end.
    S3 {
        bucket: Arc<str>,
        key: String,
    },
}

impl Location {
    /// Reads a path or a URL, as a user wrote it.
    pub fn parse(text: &str) -> Result<Self> {
        let is_scheme = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let url = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
        let (scheme, rest) = url.unwrap_or(("file", text));
        match scheme.to_ascii_lowercase().as_str() {
            "file" if rest.is_empty() => bail!(INVALID_PARAMETER_VALUE, "the location is empty"),
            // Spark writes `file:/data`.
            "file" => Self::on_disk(Path::new(
                rest.strip_prefix("file:").filter(|path| path.starts_with('/')).unwrap_or(rest),
            )),
            "s3" | "s3a" | "s3n" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                // The text is not repeated, as it may have a secret before an `@`.
                if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
                    || !bucket.chars().all(is_plain)
                {
                    bail!(
                        INVALID_PARAMETER_VALUE,
                        "an S3 location is s3://bucket/path, with no credentials in it"
                    );
                }
                Ok(Self::S3 { bucket: bucket.into(), key: key.trim_matches('/').to_owned() })
            }
            _ => Err(Error::unsupported(format_args!("a location in {scheme}://"))),
        }
    }

    pub fn on_disk(path: &Path) -> Result<Self> {
        Ok(Self::Disk(std::path::absolute(path)?.components().collect()))
    }

    pub fn as_path(&self) -> Option<&Path> {
        if let Self::Disk(path) = self { Some(path) } else { None }
    }

    pub fn is_remote(&self) -> bool {
        self.as_path().is_none()
    }

    /// `relative` may have several parts.
    pub fn join(&self, relative: &str) -> Self {
        match (self, relative.trim_matches('/')) {
            (_, "") => self.clone(),
            (Self::Disk(path), relative) => Self::Disk(path.join(relative)),
            (Self::S3 { bucket, key }, relative) => {
                let slash = if key.is_empty() { "" } else { "/" };
                Self::S3 { bucket: bucket.clone(), key: format!("{key}{slash}{relative}") }
            }
        }
    }

    /// Its last part.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Disk(path) => path.file_name().unwrap_or_default().to_string_lossy(),
            Self::S3 { bucket, key } if key.is_empty() => Cow::Borrowed(bucket),
            Self::S3 { key, .. } => key.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Disk(path) => path.parent().map(|own| Self::Disk(own.to_owned())),
            Self::S3 { key, .. } if key.is_empty() => None,
            Self::S3 { bucket, key } => {
                let key = key.rsplit_once('/').unwrap_or_default().0.to_owned();
                Some(Self::S3 { bucket: bucket.clone(), key })
            }
        }
    }

    /// The parts that follow `base`, if this is at or under it.
    pub fn relative_to(&self, base: &Self) -> Option<Cow<'_, str>> {
        match (self, base) {
            (Self::Disk(path), Self::Disk(base)) => {
                Some(path.strip_prefix(base).ok()?.to_string_lossy())
            }
            (Self::S3 { bucket, key }, Self::S3 { bucket: other, key: base }) => {
                let rest = key.strip_prefix(base.as_str()).filter(|_| bucket == other)?;
                let is_whole = base.is_empty() || rest.is_empty();
                if is_whole { Some(rest) } else { rest.strip_prefix('/') }.map(Cow::Borrowed)
            }
            _ => None,
        }
    }

    pub fn is_within(&self, base: &Self) -> bool {
        self.relative_to(base).is_some()
    }

    /// Whether one of the two is at or under the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.is_within(other) || other.is_within(self)
    }

    /// With the links and `..` resolved in as much of it as exists, so that a file has one name.
    pub fn resolved(&self) -> Self {
        let resolve = |path: &Path| {
            path.ancestors().find_map(|start| {
                let rest = path.strip_prefix(start).ok()?;
                Some(start.canonicalize().ok()?.iter().chain(rest).collect())
            })
        };
        self.as_path().and_then(resolve).map_or_else(|| self.clone(), Self::Disk)
    }

    /// Names this file in front of `cause`.
    pub fn error(&self, cause: impl Into<Error>) -> Error {
        cause.into().about(format_args!("file \"{self}\""))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::S3 { bucket, key } if key.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, key } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}
