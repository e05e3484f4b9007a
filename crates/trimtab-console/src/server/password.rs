//! The console's optional password, which a request gives by HTTP basic authentication with any user name.

use std::path::Path;

use anyhow::Result;
use axum::http::{HeaderMap, header};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{Digest, SHA256, digest};
use trimtab::ConfigFile;

/// Holds a hash, so that the time a comparison takes tells nothing of the password.
pub struct Password(ConfigFile<Digest>);

impl Password {
    /// Follows the file's edits.
    pub async fn open(file: &Path) -> Result<Self> {
        let parse = |text: &str| match text.trim() {
            "" => Err("the console's password is empty"),
            password => Ok(digest(&SHA256, password.as_bytes())),
        };
        Ok(Self(ConfigFile::open(file, parse).await?))
    }

    pub(super) fn is_given_in(&self, headers: &HeaderMap) -> bool {
        let given = || {
            let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            let (_, password) = decoded.split_once(':')?;
            scheme.eq_ignore_ascii_case("basic").then(|| digest(&SHA256, password.as_bytes()))
        };
        given().is_some_and(|hash| hash.as_ref() == Digest::as_ref(&self.0.current()))
    }
}
