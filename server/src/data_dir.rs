//! The folder in which the server keeps its own files.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use firesteel_engine::{SUPERUSER, create_private_folder};
use rand::distr::{Alphanumeric, SampleString};

/// The version of the folder's layout, which is in its `FORMAT` file.
const FORMAT: u32 = 1;
const PASSWORD_LENGTH: usize = 24;

pub struct DataDir(PathBuf);

impl DataDir {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let default = || Some(dirs::data_local_dir()?.join("firesteel"));
        let path = path
            .map(Path::to_owned)
            .or_else(default)
            .context("there is no home folder, so name a folder with --data-dir")?;
        create_private_folder(&path)
            .with_context(|| format!("could not create the data folder {}", path.display()))?;
        let folder = Self(std::path::absolute(path)?);
        match folder.read_or_create("FORMAT", || Ok(format!("{FORMAT}\n")))?.trim().parse::<u32>() {
            Ok(FORMAT) => Ok(folder),
            Ok(newer) if newer > FORMAT => bail!(
                "{} has format {newer}, but this Firesteel reads only {FORMAT}: upgrade it",
                folder.0.display()
            ),
            _ => bail!("{} is damaged", folder.path("FORMAT").display()),
        }
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A new file appears whole or not at all, and only its owner can read it.
    pub fn read_or_create(
        &self,
        name: &str,
        contents: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let path = self.path(name);
        let access = || {
            if !path.exists() {
                let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
                file.write_all(contents()?.as_bytes())?;
                file.as_file().sync_all()?;
                // If another server got there first, its file stands.
                if let Err(lost) = file.persist_noclobber(&path) {
                    ensure!(path.exists(), lost.error);
                }
            }
            Ok(std::fs::read_to_string(&path)?)
        };
        access().with_context(|| format!("could not use {}", path.display()))
    }

    /// The generated password, and the file in libpq's format that has it.
    pub fn password(&self) -> Result<(String, PathBuf)> {
        const NAME: &str = "pgpass";
        let prefix = format!("*:*:*:{SUPERUSER}:");
        let line = self.read_or_create(NAME, || {
            Ok(format!(
                "{prefix}{}\n",
                Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH)
            ))
        })?;
        let password =
            line.trim_end().strip_prefix(&prefix).filter(|password| !password.is_empty());
        let password = password.with_context(|| {
            format!("{} is damaged: delete it to get a new password", self.path(NAME).display())
        })?;
        Ok((password.to_owned(), self.path(NAME)))
    }
}
