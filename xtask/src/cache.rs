//! The test kit's cache folder, where tasks keep what takes long to install or build.

use std::{
    env,
    fs::File,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::command::make_folder;

/// The folder `name` in the cache, which may not exist yet.
pub fn folder(name: &str) -> Result<PathBuf> {
    let var = |name| env::var_os(name).and_then(|value| path::absolute(value).ok());
    let user_cache = || var("XDG_CACHE_HOME").or_else(|| Some(var("HOME")?.join(".cache")));
    let cache = var("TRIMTAB_CACHE_DIR").or_else(|| Some(user_cache()?.join("trimtab")));
    Ok(cache.context("there is no folder to install in: set TRIMTAB_CACHE_DIR")?.join(name))
}

/// Makes `folder`, and waits until no other run holds its lock. Dropping the file releases the lock.
pub fn lock(folder: &Path) -> Result<File> {
    make_folder(folder)?;
    let path = folder.join("lock");
    let file = File::create(&path).with_context(|| format!("cannot open {}", path.display()))?;
    if file.try_lock().is_err() {
        eprintln!("waiting for another run that uses {}", folder.display());
        file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    }
    Ok(file)
}
