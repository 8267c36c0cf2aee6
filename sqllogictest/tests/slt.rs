//! Each `.slt` file under `slt/` is a named test. Those that hold PostgreSQL's answers run in
//! every mode, since no mode may change an answer.

use std::path::Path;

use firesteel_sqllogictest::{Settings, find_files, run_file};
use libtest_mimic::{Arguments, Trial};

/// A storage level, whether fast paths are on, and the number of shuffle partitions.
type Mode = (Option<&'static str>, bool, usize);

/// Each value of each part at least once. The levels that are left out only add copies.
const MODES: [Mode; 8] = [
    (None, true, 2),
    (None, false, 17),
    (Some("MEMORY_AND_DISK"), true, 17),
    (Some("MEMORY_ONLY"), false, 2),
    (Some("MEMORY_AND_DISK_SER"), true, 1),
    (Some("MEMORY_ONLY_SER"), false, 1),
    (Some("OFF_HEAP"), true, 17),
    (Some("DISK_ONLY"), true, 2),
];

fn modes() -> Vec<Mode> {
    if std::env::var_os("FIRESTEEL_TEST_ALL_MODES").is_none() {
        return MODES.to_vec();
    }
    let levels = MODES[1..].iter().map(|mode| mode.0).chain([Some("NONE")]);
    let pairs = levels.flat_map(|level| [(level, true), (level, false)]);
    pairs.flat_map(|(level, is_fast)| [1, 2, 17].map(|count| (level, is_fast, count))).collect()
}

/// The end of a test's name, and how it is run.
fn settings_of((level, is_fast, partitions): Mode) -> (String, Settings) {
    let mut settings = vec![
        format!("firesteel.fast_paths={is_fast}"),
        format!("spark.sql.shuffle.partitions={partitions}"),
    ];
    settings.extend(level.map(|level| format!("spark.sql.defaultCacheStorageLevel={level}")));
    let paths = if is_fast { "fast" } else { "plain" };
    (
        format!("::{}::{paths}::{partitions}", level.unwrap_or("uncached").to_lowercase()),
        Settings { settings, cache_tables: level.is_some(), ..Settings::default() },
    )
}

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("slt");
    let mut trials = Vec::new();
    for file in find_files(&root.to_string_lossy())? {
        let name = file.strip_prefix(&root)?.to_owned();
        let runs = match name.starts_with("postgres") {
            true => modes().into_iter().map(settings_of).collect(),
            false => vec![Default::default()],
        };
        for (suffix, settings) in runs {
            let file = file.clone();
            trials.push(Trial::test(format!("{}{suffix}", name.display()), move || {
                Ok(run_file(&file, &settings)?)
            }));
        }
    }
    // The corpus is not ours to keep, so a sample runs only where there is a copy.
    if let Some(corpus) = std::env::var_os("FIRESTEEL_SQLITE_CORPUS") {
        for name in ["select1.test", "select2.test"] {
            let file = Path::new(&corpus).join(name);
            trials.push(Trial::test(format!("corpus/{name}"), move || {
                Ok(run_file(&file, &Settings::default())?)
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
