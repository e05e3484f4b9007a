//! The API server's version and other discovery documents.

use std::{sync::atomic::Ordering, time::Duration};

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::time::Instant;

use super::{
    ApiClient,
    request::{Call, JSON},
};
use crate::{ErrorKind, resource::join_path};

/// How long the server's version is cached. An earlier upgrade is detected by an unknown protobuf field.
const VERSION_LIFETIME: Duration = Duration::from_mins(5);

impl ApiClient {
    /// Whether the API server itself answers, and not a proxy that has lost its route to it.
    pub(crate) async fn is_reached(&self) -> bool {
        match self.document::<IgnoredAny>(&["version"]).await {
            Ok(found) => found.is_some(),
            Err(error) => error.code() == Some(403),
        }
    }

    /// Whether the schema table covers this server's release, so that protobuf loses nothing.
    pub(crate) async fn speaks_protobuf(&self) -> Result<bool, ErrorKind> {
        #[derive(Deserialize)]
        struct Version {
            minor: String,
        }

        if !self.settings().protobuf {
            return Ok(false);
        }
        // Informers start together; holding the lock makes them share one request.
        let mut asked = self.0.minor_asked.lock().await;
        if asked.is_none_or(|time| time.elapsed() >= VERSION_LIFETIME) {
            let version = match self.document::<Version>(&["version"]).await {
                Err(error) if error.code() == Some(403) => None,
                other => other?,
            };
            // Providers add a suffix, as in "34+".
            let minor =
                version.and_then(|it| it.minor.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().ok());
            self.0.minor.store(minor.unwrap_or(u32::MAX), Ordering::Relaxed);
            *asked = Some(Instant::now());
        }
        Ok(self.minor() <= trimtab_wire::NEWEST_MINOR)
    }

    /// The server's minor version as last learned. Releases differ in which empty fields they spell out.
    pub(crate) fn minor(&self) -> u32 {
        self.0.minor.load(Ordering::Relaxed)
    }

    pub(crate) async fn document<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>, ErrorKind> {
        match self.send(&Call::get(join_path(path.iter().copied())?, JSON)).await {
            Ok((_, body)) => {
                serde_json::from_slice(&body).map(Some).map_err(|error| ErrorKind::Decode(error.into()))
            }
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
