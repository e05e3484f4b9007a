//! Packs folders of files into a container image that `ctr` can import, with no build tool and no registry.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::command::{self, make_folder, output, remove_folder, words, write};

/// An image that is being put together in a folder.
pub struct Image {
    work: PathBuf,
    layers: usize,
    config: Value,
}

/// The files of one layer, which keep the owners that they have here. Paths in it are as a container sees them.
pub struct Layer(PathBuf);

impl Image {
    pub fn new(work: PathBuf) -> Self {
        Self { work, layers: 0, config: json!({}) }
    }

    /// Adds a layer on top of the others.
    pub fn layer(&mut self) -> Result<Layer> {
        let folder = self.work.join(self.layers.to_string());
        make_folder(&folder)?;
        self.layers += 1;
        Ok(Layer(folder))
    }

    /// Sets the `config` of the OCI image specification: `Entrypoint`, `Env`, `User` and so on.
    pub fn configure(&mut self, config: Value) {
        self.config = config;
    }

    /// Writes the archive, and removes the folder.
    pub fn pack(self, reference: &str, archive: &Path) -> Result<()> {
        let here = |line: &str| output(words(line).current_dir(&self.work));
        let (mut layers, mut digests) = (Vec::new(), Vec::new());
        for layer in 0..self.layers {
            here(&format!(
                "tar --create --numeric-owner --sort=name --file {layer}.tar --directory {layer} ."
            ))?;
            let sum = here(&format!("sha256sum {layer}.tar"))?;
            digests.push(format!("sha256:{}", sum.split(' ').next().unwrap_or_default()));
            layers.push(format!("{layer}.tar"));
        }
        let config = json!({
            "os": "linux",
            "architecture": if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" },
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [reference], "Layers": layers}]);
        write(self.work.join("config.json"), config.to_string())?;
        write(self.work.join("manifest.json"), manifest.to_string())?;
        let mut tar = words("tar --create --file");
        output(tar.arg(archive).args(["manifest.json", "config.json"]).args(layers).current_dir(&self.work))?;
        remove_folder(&self.work)
    }
}

impl Layer {
    /// Where `path` is on the host. The folders above it are made.
    pub fn path(&self, path: &str) -> Result<PathBuf> {
        let path = self.0.join(path.trim_start_matches('/'));
        path.parent().map_or(Ok(()), make_folder)?;
        Ok(path)
    }

    /// Copies a file or a folder from the host, following links.
    pub fn copy(&self, from: &Path, to: &str) -> Result<()> {
        let mut copy = words("cp --recursive --dereference --preserve=mode --no-target-directory");
        output(copy.arg(from).arg(self.path(to)?)).map(drop)
    }

    /// Copies the system's libraries that these programs of the host's need.
    pub fn copy_libraries(&self, programs: &[PathBuf]) -> Result<()> {
        let needs = output(words("ldd").args(programs))?;
        let is_system = |word: &&str| word.starts_with("/lib") || word.starts_with("/usr/lib");
        let libraries: BTreeSet<_> = needs.split_whitespace().filter(is_system).collect();
        libraries.into_iter().try_for_each(|library| self.copy(Path::new(library), library))
    }

    pub fn write(&self, path: &str, text: &str, mode: u32) -> Result<()> {
        write(self.path(path)?, text)?;
        self.set_mode(path, mode)
    }

    pub fn folder(&self, path: &str, mode: u32) -> Result<()> {
        make_folder(self.path(path)?)?;
        self.set_mode(path, mode)
    }

    pub fn link(&self, path: &str, target: &str) -> Result<()> {
        command::link(self.path(path)?, target)
    }

    fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        fs::set_permissions(self.path(path)?, Permissions::from_mode(mode))
            .with_context(|| format!("cannot set the mode of {path}"))
    }
}
