//! Finds the files to check in a folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use trimtab_console::check::{Finding, Verdict};

/// The most files and folders below one folder.
const MAX_ENTRIES: usize = 100_000;

/// A file to check, or else a folder with the reason why it is not searched.
pub struct Found {
    pub path: PathBuf,
    pub obstacle: Option<Finding>,
}

/// The YAML and JSON files at any depth, in the order of their paths. Hidden entries and links to folders are left out.
pub fn search(top: &Path) -> Vec<Found> {
    let (mut found, mut folders, mut room) = (Vec::new(), vec![top.to_owned()], MAX_ENTRIES);
    while let Some(folder) = folders.pop() {
        let mut stop = |obstacle| found.push(Found { path: folder.clone(), obstacle: Some(obstacle) });
        if folder.join("Chart.yaml").is_file() {
            stop(
                Verdict::Unchecked
                    .on(None, "it is a Helm chart; pipe `helm template` into `trimtab check -`"),
            );
            continue;
        }
        let entries =
            match fs::read_dir(&folder).and_then(|it| it.take(room + 1).collect::<io::Result<Vec<_>>>()) {
                Ok(entries) if entries.len() <= room => entries,
                Ok(_) => {
                    let obstacle = Verdict::Mistake
                        .on(None, format!("it holds more than {MAX_ENTRIES} files and folders"));
                    return vec![Found { path: top.to_owned(), obstacle: Some(obstacle) }];
                }
                Err(error) => {
                    stop(Verdict::Mistake.on(None, format!("cannot read it: {error}")));
                    continue;
                }
            };
        room -= entries.len();
        for entry in entries.iter().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".")) {
            let path = entry.path();
            if entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.push(path);
            } else if is_checked(&path) {
                found.push(Found { path, obstacle: None });
            }
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found
}

/// Reading a pipe might never end. A broken link is kept, so that it is reported.
fn is_checked(path: &Path) -> bool {
    let is_named = path
        .extension()
        .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|name| it.eq_ignore_ascii_case(name)));
    is_named && path.metadata().map_or(true, |it| it.is_file())
}
