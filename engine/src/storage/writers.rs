//! Which local files some program has open for writing. Only Linux can tell, and only of the
//! programs that this user may inspect.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A descriptor's link has this permission if the descriptor can write.
const OWNER_WRITES: u32 = 0o200;

pub struct Writers {
    open: HashSet<PathBuf>,
    /// The user that this process runs as.
    user: Option<u32>,
}

impl Writers {
    pub fn find() -> Self {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let descriptors =
            entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
        let writing = descriptors
            .filter(|link| link.metadata().is_ok_and(|own| own.mode() & OWNER_WRITES != 0));
        Self {
            open: writing.filter_map(|link| fs::read_link(link.path()).ok()).collect(),
            user: fs::metadata("/proc/self/fd").ok().map(|own| own.uid()),
        }
    }

    /// Gives nothing if the file is another user's, whose programs cannot be seen.
    pub fn have_open(&self, file: &Path) -> Option<bool> {
        if file.canonicalize().is_ok_and(|path| self.open.contains(&path)) {
            return Some(true);
        }
        let (user, owner) = (self.user?, fs::metadata(file).ok()?.uid());
        (user == 0 || user == owner).then_some(false)
    }
}
