//! Each `.slt` file under `slt/` is a named test. Those that hold PostgreSQL's answers run in
//! every mode, since no mode may change an answer.

use std::path::Path;

use firesteel_sqllogictest::{Settings, find_files, run_file};
use libtest_mimic::{Arguments, Trial};

fn main() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("slt");
    let cached = Settings { cache_tables: true, ..Settings::default() };
    let plain =
        Settings { settings: vec!["firesteel.fast_paths=off".to_owned()], ..cached.clone() };
    let modes =
        [("", Settings::default()), ("::cached", cached), ("::cached_without_fast_paths", plain)];
    let mut trials = Vec::new();
    for file in find_files(&root.to_string_lossy())? {
        let name = file.strip_prefix(&root)?.to_owned();
        let mode_count = if name.starts_with("postgres") { modes.len() } else { 1 };
        for (suffix, settings) in &modes[..mode_count] {
            let (file, settings) = (file.clone(), settings.clone());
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
