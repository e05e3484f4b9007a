//! The agent's credentials for the hub: what they are, how long they last, and when to renew them.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{config::Validity, plan::fingerprint};

/// A kubeconfig with one cluster and one user. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Credentials {
    cluster: Value,
    user: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
}

impl Lifetime {
    pub(crate) fn of_certificate(pem: &[u8]) -> Option<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(pem).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let validity = certificate.validity();
        Self::between(validity.not_before.timestamp(), validity.not_after.timestamp())
    }

    fn between(start: i64, end: i64) -> Option<Self> {
        Some(Self { start: Timestamp::from_second(start).ok()?, end: Timestamp::from_second(end).ok()? })
    }
}

/// Certificates in DER, as one PEM file.
pub(crate) fn pem_bundle(certificates: &[Vec<u8>]) -> String {
    certificates.iter().map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()))).collect()
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    iat: Option<i64>,
    exp: Option<i64>,
}

impl Credentials {
    pub(crate) fn new(cluster: Value, user: Value) -> Self {
        Self { cluster, user }
    }

    /// From a Secret, which must not make the agent run a program or send the hub one of its files.
    pub(crate) fn from_secret(bytes: &[u8]) -> Result<Self, String> {
        // The parser's message may quote the credentials.
        let file = str::from_utf8(bytes).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
        let credentials = Self::of(&file.ok_or("it is not a kubeconfig")?)?;
        let unsafe_fields = ["exec", "auth-provider", "tokenFile", "client-key", "client-certificate"];
        match unsafe_fields.into_iter().find(|field| !credentials.user[field].is_null()) {
            Some(field) => {
                Err(format!("its user has {field}; a Secret must hold the credentials themselves"))
            }
            None => Ok(credentials),
        }
    }

    pub(crate) fn from_file(path: &std::path::Path) -> Result<Self, String> {
        let unreadable = |error| match error {
            kube::config::KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            _ => "it is not a kubeconfig".into(),
        };
        let credentials = Kubeconfig::read_from(path).map_err(unreadable).and_then(|file| Self::of(&file));
        credentials.map_err(|cause| format!("cannot use the kubeconfig {}: {cause}", path.display()))
    }

    fn of(file: &Kubeconfig) -> Result<Self, String> {
        let context = file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
        let context = context.and_then(|it| it.context.as_ref()).ok_or("it has no current context")?;
        let cluster = file.clusters.iter().find(|it| it.name == context.cluster);
        let cluster = cluster.ok_or("its current context names no known cluster")?;
        let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());
        let user = user.ok_or("its current context names no known user")?;
        Ok(Self { cluster: json!(cluster.cluster), user: json!(user.auth_info) })
    }

    pub(crate) fn with_certificate(&self, certificate: &[u8], key: &str) -> Self {
        let [certificate, key] = [certificate, key.as_bytes()].map(|pem| BASE64_STANDARD.encode(pem));
        Self::new(
            self.cluster.clone(),
            json!({ "client-certificate-data": certificate, "client-key-data": key }),
        )
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self::new(self.cluster.clone(), json!({ "token": token }))
    }

    pub(crate) fn text(&self) -> String {
        let mut file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "hub", "cluster": self.cluster }],
            "users": [{ "name": "agent", "user": self.user }],
            "contexts": [{ "name": "hub", "context": { "cluster": "hub", "user": "agent" } }],
            "current-context": "hub",
        });
        // Its digest is stored, and any crate in the build may turn on `preserve_order`.
        file.sort_all_objects();
        format!("{file:#}\n")
    }

    /// Tells one set of credentials from another, and gives nothing of them away.
    pub(crate) fn digest(&self) -> String {
        format!("{:016x}", fingerprint(self.text()))
    }

    pub(crate) async fn config(&self) -> Result<Config, String> {
        let file = Kubeconfig::from_yaml(&self.text()).map_err(|_| "the hub's kubeconfig is malformed")?;
        let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .map_err(|error| format!("cannot use the hub's kubeconfig: {error}"))?;
        if self.cluster["proxy-url"].is_null()
            && config.cluster_url.host().is_some_and(trimtab::util::is_loopback)
        {
            config.proxy_url = None;
        }
        Ok(config)
    }

    fn claims(&self) -> Option<Claims> {
        let payload = self.user["token"].as_str()?.split('.').nth(1)?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
    }

    /// Whether the token is that of a service account in `namespace`.
    pub(crate) fn is_service_account_of(&self, namespace: &str) -> bool {
        self.claims().is_some_and(|it| it.sub.starts_with(&format!("system:serviceaccount:{namespace}:")))
    }

    /// `None` for credentials that do not end, or do not say when.
    pub(crate) fn lifetime(&self) -> Option<Lifetime> {
        match self.user["client-certificate-data"].as_str() {
            Some(certificate) => Lifetime::of_certificate(&BASE64_STANDARD.decode(certificate).ok()?),
            None => self.claims().and_then(|claims| Lifetime::between(claims.iat?, claims.exp?)),
        }
    }

    pub(crate) fn is_due(&self, validity: Validity, now: Timestamp) -> bool {
        self.renew_at(validity).is_some_and(|time| time <= now)
    }

    /// The jitter is derived from the credentials, so that it is stable across restarts.
    pub(crate) fn renew_at(&self, validity: Validity) -> Option<Timestamp> {
        let Lifetime { start, end } = self.lifetime()?;
        let [earliest, latest] = [validity.earliest, validity.latest].map(|percent| 100 * i64::from(percent));
        let drawn = (fingerprint(self.text()) >> 1).cast_signed() % ((latest - earliest).max(0) + 1);
        let offset = (end.as_second() - start.as_second()).saturating_mul(earliest + drawn) / 10_000;
        Timestamp::from_second(start.as_second().saturating_add(offset)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_is_spread_over_the_configured_part_of_the_lifetime() {
        let points = (0..200).map(|number| {
            let claims =
                json!({ "sub": format!("system:serviceaccount:a:{number}"), "iat": 1000, "exp": 2000 });
            let token = format!("x.{}.y", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
            Credentials::new(json!({}), json!({ "token": token }))
                .renew_at(Validity::default())
                .unwrap()
                .as_second()
        });
        let (first, last) = (points.clone().min().unwrap(), points.max().unwrap());
        assert!((1700..1710).contains(&first) && (1890..=1900).contains(&last), "{first} to {last}");
    }

    #[test]
    fn a_secret_cannot_name_a_program_and_a_malformed_one_is_not_quoted() {
        let plugin =
            json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "true" } });
        let text = Credentials::new(json!({ "server": "https://127.0.0.1:1" }), plugin).text();
        assert!(Credentials::from_secret(text.as_bytes()).err().unwrap().contains("its user has exec"));
        assert_eq!(Credentials::from_secret(b"users: [hunter2").err().unwrap(), "it is not a kubeconfig");
    }
}
