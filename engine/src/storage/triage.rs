//! Where the rows of a load come from, and what becomes of the bad ones.

use std::fmt;
use std::ops::Range;

use firesteel_catalog::{Error, Location, Result, SqlState, error};
use parking_lot::Mutex;

/// What one statement may set aside. It is held in memory.
const MAX_REJECTED_BYTES: usize = 256 << 20;
/// A place has the line in this many bits, below the number of the file.
const LINE_BITS: u32 = 40;

pub struct BadRow {
    pub file: Option<Location>,
    /// In Parquet, the row. Absent if the whole file is bad.
    pub line: Option<u64>,
    pub error: Error,
    pub text: Option<String>,
}

pub struct Triage {
    files: Mutex<Vec<Location>>,
    /// With their size. Absent if a bad row fails the statement.
    rejected: Option<Mutex<(Vec<BadRow>, usize)>>,
}

/// Whether `error` is the fault of what a file holds, so that trying again would not help.
pub fn is_bad_data(error: &Error) -> bool {
    use SqlState as S;
    let others =
        [S::DATA_CORRUPTED, S::DATATYPE_MISMATCH, S::UNDEFINED_COLUMN, S::TOO_MANY_COLUMNS];
    matches!(&error.state().0[..2], "22" | "23") && error.state() != S::INVALID_PARAMETER_VALUE
        || others.contains(&error.state())
}

/// Tells `found` of each of `rows` that fails `test` alone, in order.
pub fn find_bad_rows(
    rows: Range<usize>,
    test: &impl Fn(Range<usize>) -> Result<()>,
    found: &mut impl FnMut(usize, Error) -> Result<()>,
) -> Result<()> {
    match test(rows.clone()) {
        Ok(()) => Ok(()),
        Err(error) if rows.is_empty() || !is_bad_data(&error) => Err(error),
        Err(error) if rows.len() == 1 => found(rows.start, error),
        Err(_) => {
            let middle = rows.start.midpoint(rows.end);
            find_bad_rows(rows.start..middle, test, found)?;
            find_bad_rows(middle..rows.end, test, found)
        }
    }
}

/// Sets a row of `file` aside if `triage` allows that, and otherwise fails.
pub(super) fn judge(
    triage: Option<&Triage>,
    file: &Location,
    line: u64,
    text: Option<&[u8]>,
    error: Error,
) -> Result<()> {
    match triage.filter(|own| own.keeps_rejects()) {
        Some(triage) => {
            let text = text.map(|own| String::from_utf8_lossy(own).into_owned());
            triage.reject(BadRow { file: Some(file.clone()), line: Some(line), error, text })
        }
        None => {
            Err(error.about(format_args!("{} {line}", if text.is_some() { "line" } else { "row" })))
        }
    }
}

impl Triage {
    pub fn new(keeps_rejects: bool) -> Self {
        Self { files: Mutex::default(), rejected: keeps_rejects.then(Mutex::default) }
    }

    pub fn keeps_rejects(&self) -> bool {
        self.rejected.is_some()
    }

    /// Gives the number that, with a line added, stands for a place in `file`.
    pub(super) fn enrol(&self, file: &Location) -> i64 {
        let mut files = self.files.lock();
        files.push(file.clone());
        (files.len() as i64 - 1) << LINE_BITS
    }

    /// The file and the line.
    pub fn locate(&self, place: i64) -> Option<(Location, u64)> {
        let file = self.files.lock().get((place >> LINE_BITS) as usize)?.clone();
        Some((file, place as u64 % (1 << LINE_BITS)))
    }

    pub fn reject(&self, row: BadRow) -> Result<()> {
        let Some(rejected) = &self.rejected else { return Err(row.error) };
        let (rows, bytes) = &mut *rejected.lock();
        *bytes += 512 + row.error.message().len() + row.text.as_ref().map_or(0, String::len);
        if *bytes > MAX_REJECTED_BYTES {
            return Err(error!(
                PROGRAM_LIMIT_EXCEEDED,
                "too many rows were rejected ({})",
                rows.len()
            )
            .with_detail(format!("The last: {}", row.error)));
        }
        rows.push(row);
        Ok(())
    }

    /// In the order of their files and lines. A file that is bad as a whole stands for its rows.
    pub fn take_rejected(&self) -> Vec<BadRow> {
        let mut rows =
            self.rejected.as_ref().map(|own| std::mem::take(&mut own.lock().0)).unwrap_or_default();
        rows.sort_by(|one, other| (&one.file, one.line).cmp(&(&other.file, other.line)));
        // A query may read its source twice.
        rows.dedup_by(|later, first| {
            first.file.is_some()
                && first.file == later.file
                && first.line.is_none_or(|_| first.line == later.line)
        });
        rows
    }
}

impl fmt::Debug for Triage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Triage")
    }
}
