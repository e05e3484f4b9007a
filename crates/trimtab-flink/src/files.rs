//! The operator's configuration files, each laid over the one before, and followed as they change.

use std::path::Path;

use trimtab::ConfigFile;

use crate::{
    Error,
    config::{Conf, file, settings::Settings},
};

#[derive(Clone, Default)]
pub struct Files {
    /// What the files are laid over.
    pub base: Conf,
    layers: Vec<ConfigFile<Conf>>,
}

impl Files {
    /// As in Flink, a folder's `flink-conf.yaml` wins over its `config.yaml`.
    pub async fn open(folders: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut files = Vec::new();
        for folder in folders.iter().map(AsRef::as_ref) {
            let Some(name) = [file::LINES, file::YAML].into_iter().find(|name| folder.join(name).exists())
            else {
                return Err(Error::Configuration(format!(
                    "{} holds neither {} nor {}",
                    folder.display(),
                    file::YAML,
                    file::LINES
                )));
            };
            // Checked by itself too, so that an error names the file.
            let parse =
                move |text: &str| file::read(name, text).and_then(|conf| Settings::new(&conf).map(|_| conf));
            files.push(ConfigFile::open(folder.join(name), parse).await?);
        }
        Ok(Self { base: Conf::default(), layers: files })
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
