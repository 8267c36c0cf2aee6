//! Puts the files of an export in place of, or beside, what their location has.

use std::time::Duration;

use firesteel_catalog::store::{Listing, Staged, Stores, is_hidden};
use firesteel_catalog::{Location, Result, SqlState, bail, error};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Export, Mode};
use crate::storage::{INCOMPLETE, SUCCESS, check_markers, describe_name, share_out};

/// Completing an upload is a request that mostly waits.
const UPLOADS_AT_ONCE: usize = 16;

/// What is at the location.
#[derive(Default)]
pub struct Present {
    data: Vec<Location>,
    is_complete: bool,
    is_incomplete: bool,
}

impl Export {
    /// Fails unless the export may go where it is to.
    pub fn examine(&self, stores: &Stores) -> Result<Present> {
        let location = &self.location;
        let listing = match stores.list(location, true, Duration::ZERO) {
            Err(error) if error.state() == SqlState::UNDEFINED_FILE && !location.is_remote() => {
                Default::default()
            }
            listing => listing?,
        };
        let Listing { files, .. } = &*listing;
        let has = |name| files.iter().any(|own| own.location == location.join(name));
        let relative =
            |file: &Location| file.relative_to(location).unwrap_or_default().into_owned();
        let data = files.iter().map(|own| own.location.clone());
        let data = data.filter(|own| !relative(own).split('/').any(is_hidden)).collect_vec();
        if !(has(INCOMPLETE) && self.mode == Mode::Overwrite) {
            check_markers(location, &listing)?;
        }
        if self.mode == Mode::Refuse && !data.is_empty() {
            return Err(error!(DUPLICATE_FILE, "\"{location}\" exists already")
                .with_hint("The option OVERWRITE replaces it."));
        }
        // A mistyped location must not cost anyone files that no export could have made.
        let is_foreign = |file: &&Location| {
            let path = relative(file);
            let (folders, name) = path.rsplit_once('/').unwrap_or(("=", &path));
            match self.is_folder {
                true => {
                    !folders.split('/').all(|own| own.contains('='))
                        || describe_name(name).1.is_none() && !name.starts_with("part-")
                }
                false => *file != location,
            }
        };
        if let Some(foreign) = data.iter().find(is_foreign) {
            bail!(
                DUPLICATE_FILE,
                "\"{location}\" holds \"{foreign}\", which is no part of an export"
            );
        }
        Ok(Present { data, is_complete: has(SUCCESS), is_incomplete: has(INCOMPLETE) })
    }

    /// Blocks. After a failure the location has what it had, or is marked as incomplete.
    pub fn publish(&self, files: Vec<Staged>, stores: &Stores) -> Result<()> {
        static PUBLISHING: Mutex<()> = Mutex::new(());
        let _publishing = PUBLISHING.lock();
        let present = self.examine(stores)?;
        if !self.is_folder {
            return files
                .into_iter()
                .try_for_each(|file| stores.publish(file, self.mode == Mode::Overwrite));
        }
        let [success, incomplete] = [SUCCESS, INCOMPLETE].map(|name| self.location.join(name));
        let new = files.iter().map(|own| own.target.clone()).collect_vec();
        stores.mark(&incomplete)?;
        let published = stores.delete(std::slice::from_ref(&success)).and_then(|()| {
            share_out(
                files.into_iter().map(Ok),
                UPLOADS_AT_ONCE.min(new.len()),
                || (),
                |(), file| stores.publish(file, false),
            )
        });
        let conclude = |unwanted: &[Location], is_complete: bool| {
            stores.delete(unwanted)?;
            self.remove_empty_folders(unwanted);
            is_complete.then(|| stores.mark(&success)).transpose()?;
            stores.delete(std::slice::from_ref(&incomplete))
        };
        match published {
            Ok(_) => conclude(if self.mode == Mode::Overwrite { &present.data } else { &[] }, true),
            Err(error) if present.is_incomplete => Err(error),
            Err(error) => {
                conclude(&new, present.is_complete).ok();
                Err(error)
            }
        }
    }

    fn remove_empty_folders(&self, deleted: &[Location]) {
        for path in deleted.iter().filter_map(Location::as_path) {
            let mut folders =
                path.ancestors().skip(1).take_while(|&own| Some(own) != self.location.as_path());
            folders.all(|folder| std::fs::remove_dir(folder).is_ok());
        }
    }
}
