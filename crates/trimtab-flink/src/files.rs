//! The operator's configuration files, each laid over the one before, and followed as they change.

use std::{
    collections::BTreeSet,
    fs::File,
    path::{Path, PathBuf},
};

use trimtab::{ConfigFile, util::read_at_most};

use crate::{
    Error,
    config::{Conf, file, settings::Settings},
};

const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Files {
    /// What the files are laid over.
    pub base: Conf,
    pub folders: Vec<PathBuf>,
    layers: Vec<ConfigFile<Conf>>,
}

/// Chooses a folder's config file. The Java operator's chart writes defaults to both, and user keys to one.
fn choose(folder: &Path) -> Result<&'static str, String> {
    let (shown, names) = (folder.display(), [file::LINES, file::YAML]);
    match names.map(|name| folder.join(name).exists()) {
        [true, false] => Ok(file::LINES),
        [false, true] => Ok(file::YAML),
        [false, false] => Err(format!("{shown} holds neither {} nor {}", file::YAML, file::LINES)),
        [true, true] => {
            let [lines, yaml] = names.map(|name| entries(&folder.join(name)));
            match (lines?, yaml?) {
                (lines, yaml) if yaml.is_subset(&lines) => Ok(file::LINES),
                (lines, yaml) if lines.is_subset(&yaml) => Ok(file::YAML),
                _ => Err(format!(
                    "{shown} holds both {} and {}, and each has lines that the other lacks; remove the one that is not in use",
                    file::LINES,
                    file::YAML
                )),
            }
        }
    }
}

/// The lines of a file that are neither blank nor comments.
fn entries(path: &Path) -> Result<BTreeSet<String>, String> {
    let bytes = File::open(path).and_then(|file| read_at_most(file, MAX_BYTES));
    let bytes = bytes.map_err(|error| format!("{}: {error}", path.display()))?;
    let bytes = bytes.ok_or_else(|| format!("{} is larger than 1 MiB", path.display()))?;
    let is_entry = |line: &&str| !line.is_empty() && !line.trim_start().starts_with('#');
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .map(str::trim_end)
        .filter(is_entry)
        .map(String::from)
        .collect())
}

impl Files {
    pub async fn open(folders: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut files = Vec::new();
        for folder in folders.iter().map(AsRef::as_ref) {
            let name = choose(folder).map_err(Error::Configuration)?;
            let other = folder.join(if name == file::LINES { file::YAML } else { file::LINES });
            if other.exists() {
                // It is followed only so that an edit of it is logged as an error, and not silently ignored.
                let folder = folder.to_owned();
                let check = move |_: &str| match choose(&folder)? {
                    chosen if chosen == name => Ok(Conf::default()),
                    _ => Err(format!("{name} is read in its place until the next start")),
                };
                files.push(ConfigFile::open(other, check).await?);
            }
            // Checked by itself too, so that an error names the file.
            let parse =
                move |text: &str| file::read(name, text).and_then(|conf| Settings::new(&conf).map(|_| conf));
            files.push(ConfigFile::open(folder.join(name), parse).await?);
        }
        Ok(Self {
            base: Conf::default(),
            folders: folders.iter().map(|it| it.as_ref().into()).collect(),
            layers: files,
        })
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let mut conf = self.base.clone();
        self.layers.iter().for_each(|file| conf.overlay(&file.current()));
        Settings::new(&conf).map_err(Error::Configuration)
    }

    /// Waits for a good edit of any of them.
    pub async fn changed(&mut self) {
        if self.layers.is_empty() {
            return std::future::pending().await;
        }
        futures::future::select_all(self.layers.iter_mut().map(|file| Box::pin(file.changed()))).await;
    }
}
