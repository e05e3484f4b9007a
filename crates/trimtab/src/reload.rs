//! A configuration file that is read again when it changes.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{ConfigError, util::read_at_most};

/// The largest file that is read: what a ConfigMap can hold.
const MAX_SIZE: usize = 1 << 20;
/// Polling follows the symbolic links by which the kubelet swaps a mounted file, as notifications do not.
const POLL: Duration = Duration::from_millis(500);

/// The last good value of a file of at most 1 MiB. Clones share it, and the last one stops the reloading.
///
/// An edit is loaded within about a second, once two reads in a row agree, so a partly
/// written file is not loaded. A bad edit is logged and changes nothing.
#[derive_where::derive_where(Clone)]
pub struct ConfigFile<T> {
    state: watch::Receiver<State<T>>,
    _reloader: Arc<AbortOnDropHandle<()>>,
}

struct State<T> {
    value: Arc<T>,
    error: Option<ConfigError>,
}

impl<T: Send + Sync + 'static> ConfigFile<T> {
    /// Reads the file, which must be good now. `parse` gets its text with no byte-order mark.
    pub async fn open<E: std::fmt::Display>(
        path: impl Into<PathBuf>,
        parse: impl Fn(&str) -> Result<T, E> + Send + 'static,
    ) -> Result<Self, ConfigError> {
        let path = path.into();
        let load = move |path: &Path, bytes: &Result<Vec<u8>, String>| {
            let parsed = bytes.clone().and_then(decode).and_then(|text| {
                match catch_unwind(AssertUnwindSafe(|| parse(&text))) {
                    Ok(parsed) => parsed.map_err(|error| error.to_string()),
                    Err(_) => Err("its parser panicked".to_owned()),
                }
            });
            parsed.map(Arc::new).map_err(|cause| {
                ConfigError::new("configuration file", format!("{}: {cause}", path.display()))
            })
        };
        let mut taken = read(&path).await;
        let (publish, state) = watch::channel(State { value: load(&path, &taken)?, error: None });
        let reloader = tokio::spawn(async move {
            let mut last = taken.clone();
            loop {
                tokio::time::sleep(POLL).await;
                let before = std::mem::replace(&mut last, read(&path).await);
                if last != before || last == taken {
                    continue;
                }
                taken = before;
                match load(&path, &taken) {
                    Ok(value) => {
                        tracing::info!(file = %path.display(), "the configuration was reloaded");
                        publish.send_replace(State { value, error: None });
                    }
                    Err(error) => {
                        tracing::error!(%error, "the last good configuration stays in use");
                        // The value is the same, so nobody is woken.
                        publish.send_if_modified(|state| {
                            state.error = Some(error);
                            false
                        });
                    }
                }
            }
        });
        Ok(Self { state, _reloader: Arc::new(AbortOnDropHandle::new(reloader)) })
    }

    /// The last good value.
    pub fn current(&self) -> Arc<T> {
        self.state.borrow().value.clone()
    }

    /// Why the file as it now stands is not in use, if it is not.
    pub fn error(&self) -> Option<ConfigError> {
        self.state.borrow().error.clone()
    }

    /// Waits for a good value that this handle has not yet been given by this method.
    pub async fn changed(&mut self) -> Arc<T> {
        if self.state.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.state.borrow_and_update().value.clone()
    }
}

/// A small file's bytes, or why they cannot be had.
pub(crate) async fn read(path: &Path) -> Result<Vec<u8>, String> {
    let path = path.to_owned();
    let read = tokio::task::spawn_blocking(move || read_at_most(std::fs::File::open(path)?, MAX_SIZE));
    let bytes = read.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
    bytes.ok_or_else(|| "it is larger than 1 MiB".to_owned())
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!(
            "line {} is not UTF-8; save the file in that encoding",
            good.split(|byte| *byte == b'\n').count()
        )
    })?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}
