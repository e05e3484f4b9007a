//! The agent's two Secrets in the member, and asking the hub for new credentials.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Secret};
use kube::{ResourceExt, api::Patch};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use tokio::time::{sleep, timeout};
use trimtab::{Cluster, Informer, Key, Kind, Writer};

use super::state::{HUB, is_refusal};
use crate::{
    Error,
    api::names::{self, KUBECONFIG_KEY, OPERATION},
    config::{AgentConfig, Validity},
    controller::{ensure_namespace, request_token},
    kubeconfig::Credentials,
    plan::fingerprint,
};

/// On the stored Secret, the digest of the bootstrap credentials that it was first made with.
pub(super) const SPENT: &str = "trimtab.dev/spent-invitation";
const SIGNING_TIMEOUT: Duration = Duration::from_mins(15);
const SIGNING_POLL: Duration = Duration::from_secs(2);
/// Of a service account's token, unless the configuration says. The hub may give less.
const TOKEN_SECONDS: u64 = 30 * 24 * 3600;

pub(super) fn watch_one<K: Kind>(cluster: &Cluster, key: &Key) -> trimtab::Result<Informer<K>> {
    let namespace = key.namespace().unwrap_or_default();
    cluster.select::<K>().namespace(namespace).field("metadata.name", key.name()).informer()
}

/// The Secrets with the agent's own credentials, and with its invitation.
#[derive(Clone)]
pub(super) struct CredentialStore {
    stored: (Key, Informer<Secret>),
    bootstrap: (Key, Informer<Secret>),
}

pub(super) struct Stored {
    pub(super) credentials: Credentials,
    pub(super) asks_for_renewal: bool,
}

async fn open((key, secrets): &(Key, Informer<Secret>)) -> Result<Option<(Secret, Credentials)>, Error> {
    let Some(secret) = secrets.get(key).await? else { return Ok(None) };
    let Some(text) = secret.data.as_ref().and_then(|it| it.get(KUBECONFIG_KEY)).filter(|it| !it.0.is_empty())
    else {
        return Ok(None);
    };
    let credentials =
        Credentials::from_secret(&text.0).map_err(|cause| format!("cannot use the Secret {key}: {cause}"))?;
    Ok(Some((secret, credentials)))
}

impl CredentialStore {
    pub(super) fn watch(member: &Cluster, config: &AgentConfig) -> trimtab::Result<Self> {
        let watch = |key| watch_one(member, &key).map(|informer| (key, informer));
        Ok(Self { stored: watch(config.stored_secret())?, bootstrap: watch(config.bootstrap_secret())? })
    }

    pub(super) fn informers(&self) -> [&Informer<Secret>; 2] {
        [&self.stored.1, &self.bootstrap.1]
    }

    pub(super) async fn stored(&self) -> Result<Option<Stored>, Error> {
        Ok(open(&self.stored).await?.map(|(secret, credentials)| Stored {
            credentials,
            asks_for_renewal: secret.annotations().get(OPERATION).is_some_and(|it| it == "renew"),
        }))
    }

    /// The invitation, if there is one. One that was used just before a crash is deleted instead.
    pub(super) async fn invitation(&self, writer: &Writer) -> Result<Option<Credentials>, Error> {
        let Some((secret, credentials)) = open(&self.bootstrap).await? else { return Ok(None) };
        let stored = self.stored.1.get(&self.stored.0).await?;
        if stored.is_some_and(|it| it.annotations().get(SPENT) == Some(&credentials.digest())) {
            writer.of::<Secret>().delete(&secret).await?;
            return Ok(None);
        }
        Ok(Some(credentials))
    }

    /// Stores `credentials`, and only then deletes the `invitation` that was used to get them.
    pub(super) async fn store(
        &self,
        writer: &Writer,
        credentials: &Credentials,
        invitation: Option<&Credentials>,
    ) -> Result<(), Error> {
        let (key, secrets) = (&self.stored.0, writer.of::<Secret>());
        ensure_namespace(writer, key.namespace().unwrap_or_default()).await?;
        let annotations = json!({ SPENT: invitation.map(Credentials::digest) });
        let metadata =
            json!({ "name": key.name(), "namespace": key.namespace(), "annotations": annotations });
        let data = json!({ KUBECONFIG_KEY: BASE64_STANDARD.encode(credentials.text()) });
        let stored = secrets.apply(&json!({ "metadata": metadata, "data": data })).await?;
        if stored.annotations().contains_key(OPERATION) {
            secrets
                .patch(key, &Patch::Merge(json!({ "metadata": { "annotations": { OPERATION: null } } })))
                .await?;
        }
        if invitation.is_some() {
            self.invitation(writer).await?;
        }
        Ok(())
    }

    pub(super) async fn discard(&self, writer: &Writer) -> trimtab::Result<()> {
        writer.of::<Secret>().delete(&self.stored.0).await
    }
}

pub(super) async fn connect(credentials: &Credentials) -> Result<Cluster, Error> {
    // A dead connection or a failed watch must be replaced well before the hub considers the member lost.
    let brief = Duration::from_secs(5);
    Ok(Cluster::builder(credentials.config().await?)
        .name(HUB)
        .field_manager("trimtab-fleet-agent")
        .keepalive(brief, 2 * brief)
        .watch_backoff(brief / 10, brief)
        .build()?)
}

/// Requests new credentials of the same type as `present`, which `hub` uses.
pub(super) async fn renew(
    hub: &Writer,
    present: &Credentials,
    seed: &str,
    validity: Validity,
) -> Result<Credentials, Error> {
    if present.is_service_account_of(names::LEASE_NAMESPACE) {
        let own_account = Key::new(names::LEASE_NAMESPACE, seed);
        let token = request_token(hub, &own_account, validity.seconds().unwrap_or(TOKEN_SECONDS)).await?;
        return Ok(present.with_token(&token));
    }
    let (key, pem) = signing_request(seed).map_err(|error| format!("cannot make a key: {error}"))?;
    let name = Key::cluster_scoped(&format!("seed-csr-{:016x}", fingerprint(&pem)));
    let spec = json!({
        "request": BASE64_STANDARD.encode(pem),
        "signerName": names::SIGNER,
        "usages": names::USAGES,
        "expirationSeconds": validity.seconds(),
    });
    hub.of::<CertificateSigningRequest>()
        .create(&json!({ "metadata": { "name": name }, "spec": spec }))
        .await?;
    let late =
        |_| format!("the request {name} was not signed within {SIGNING_TIMEOUT:?}; is fleet-hub running?");
    let certificate = timeout(SIGNING_TIMEOUT, signed(hub.cluster(), &name)).await.map_err(late)??;
    Ok(present.with_certificate(&certificate, &key))
}

/// A new key, and the request to sign it, as PEM.
fn signing_request(seed: &str) -> Result<(String, String), rcgen::Error> {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, names::AGENTS);
    params.distinguished_name.push(DnType::CommonName, names::user(seed));
    Ok((key.serialize_pem(), params.serialize_request(&key)?.pem()?))
}

async fn signed(hub: &Cluster, name: &Key) -> Result<Vec<u8>, Error> {
    let mut pause = SIGNING_POLL / 16;
    loop {
        sleep(pause).await;
        pause = SIGNING_POLL.min(2 * pause);
        let request = match hub.select::<CertificateSigningRequest>().get(name).await {
            Ok(found) => found.ok_or_else(|| format!("the request {name} was deleted"))?,
            Err(error) if is_refusal(&error) => return Err(error.into()),
            Err(_) => continue,
        };
        let status = request.status.unwrap_or_default();
        if let Some(end) =
            status.conditions.iter().flatten().find(|it| ["Denied", "Failed"].contains(&&*it.type_))
        {
            let message = end.message.as_deref().unwrap_or_default();
            return Err(format!("the request {name} is {}: {message}", end.type_).into());
        }
        if let Some(certificate) = status.certificate {
            return Ok(certificate.0);
        }
    }
}
