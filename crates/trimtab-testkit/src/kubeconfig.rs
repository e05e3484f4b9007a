//! Client configurations for loopback servers, in memory and as files.

use std::{io::Write, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::Config;
use serde_json::json;

use crate::{
    Error,
    pki::{Authority, Identity, certificate_pem},
};

/// An anonymous configuration that trusts `authority` alone and never retries.
pub(crate) fn loopback(port: u16, authority: &Authority) -> Config {
    let url = format!("https://127.0.0.1:{port}").parse().unwrap_or_default();
    let mut config = Config::new(url);
    config.root_cert = Some(vec![authority.certificate.to_vec()]);
    config.default_retry = false;
    config
}

pub(crate) fn with_identity(mut config: Config, identity: &Identity) -> Config {
    config.auth_info.client_certificate_data = Some(STANDARD.encode(&identity.certificate));
    config.auth_info.client_key_data = Some(STANDARD.encode(&identity.key).into());
    config
}

/// Writes the server, CA, credentials and namespace of `config` as a kubeconfig that only its owner can read.
pub fn write_kubeconfig(config: &Config, path: impl AsRef<Path>) -> Result<(), Error> {
    let bundle: String = config.root_cert.iter().flatten().map(|der| certificate_pem(der)).collect();
    let server = config.cluster_url.to_string();
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "trimtab", "cluster": {
            "server": server.trim_end_matches('/'),
            "certificate-authority-data": STANDARD.encode(bundle),
        }}],
        "users": [{"name": "trimtab", "user": config.auth_info}],
        "contexts": [{"name": "trimtab", "context": {
            "cluster": "trimtab",
            "user": "trimtab",
            "namespace": config.default_namespace,
        }}],
        "current-context": "trimtab",
    });
    write_private(path.as_ref(), &format!("{kubeconfig:#}\n"))
}

/// Replaces `path` in one step with a file of mode 0600.
pub(crate) fn write_private(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::io("write", path))
}
