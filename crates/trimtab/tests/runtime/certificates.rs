//! The certificates of webhooks: self-issued, shared and rotated, or mounted and swapped.

use std::{path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use trimtab::webhook::{Admission, WebhookServer};
use trimtab_testkit::{Fault, Match, eventually};

use crate::{
    replica::{ANY_PORT, Replica, Site, exchange},
    webhooks::loopback,
};

/// Connects to a replica's webhook port, trusting `bundle` alone.
async fn handshake(replica: &Replica, host: &str, bundle: &[u8]) -> std::io::Result<TlsStream<TcpStream>> {
    handshake_over(TcpStream::connect(replica.webhooks.unwrap()).await?, host, bundle).await
}

pub async fn handshake_over(
    stream: TcpStream,
    host: &str,
    bundle: &[u8],
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    TlsConnector::from(Arc::new(config)).connect(host.to_owned().try_into().unwrap(), stream).await
}

fn leaf(stream: &TlsStream<TcpStream>) -> Vec<u8> {
    stream.get_ref().1.peer_certificates().unwrap()[0].to_vec()
}

impl Site {
    /// The bundle that the API server is told to trust.
    pub async fn bundle(&self) -> Vec<u8> {
        let bundle = &self.configuration().await["webhooks"][0]["clientConfig"]["caBundle"];
        BASE64_STANDARD.decode(bundle.as_str().unwrap_or_default()).unwrap()
    }

    async fn secret(&self) -> Secret {
        self.api().get(&format!("{}-webhook", self.name)).await.unwrap()
    }
}

#[tokio::test]
async fn replicas_that_issue_at_once_agree_on_one_certificate_for_the_service() {
    let site = Site::new("agree").await;
    let host = format!("hooks.{}.svc", site.name);
    let server = WebhookServer::new(ANY_PORT).service("hooks");
    let start = |_| Replica::ready(site.serving(&site.cluster(), server.clone(), site.guard()));
    let replicas = futures::future::join_all((0..3).map(start)).await;
    let agreed = async || {
        let (bundle, mut leaves) = (site.bundle().await, Vec::new());
        for replica in &replicas {
            leaves.push(leaf(&handshake(replica, &host, &bundle).await.ok()?));
        }
        leaves.dedup();
        leaves.pop().filter(|_| leaves.is_empty())
    };
    let first = agreed().await.expect("ready replicas serve one trusted certificate");
    let stored = site.secret().await.data.unwrap();
    assert_eq!(*CertificateDer::from_pem_slice(&stored["tls.crt"].0).unwrap(), *first);
    let path = site.registered_path().await;
    assert!(path.ends_with(&format!("/{}/validate/guard.example.com", site.name)));
    let service = json!({ "namespace": site.name, "name": "hooks", "path": path, "port": 443 });
    // The first is its twin, since no API server has called yet.
    assert_eq!(site.configuration().await["webhooks"][1]["clientConfig"]["service"], service);

    site.api::<Secret>().delete(&format!("{}-webhook", site.name), &DeleteParams::default()).await.unwrap();
    eventually("a new certificate for all", || async { agreed().await.filter(|leaf| *leaf != first) }).await;
}

#[tokio::test]
async fn each_component_has_the_certificate_of_its_own_service() {
    let site = Site::new("hosts").await;
    let manager = site.serving(&site.cluster(), WebhookServer::new(ANY_PORT), site.guard());
    manager.component("other").unwrap().serve(Admission::new().webhook(site.guard())).unwrap();
    let replica = Replica::ready(manager).await;
    for component in [site.name.clone(), format!("{}-other", site.name)] {
        let data = site.api::<Secret>().get(&format!("{component}-webhook")).await.unwrap().data.unwrap();
        handshake(&replica, &format!("{component}.{}.svc", site.name), &data["ca.crt"].0).await.unwrap();
    }
}

#[tokio::test]
async fn no_request_fails_while_the_certificate_rotates() {
    let site = Site::new("rotate").await;
    let server = loopback().certificate_lifetime(Duration::from_secs(15));
    let replica = Replica::ready(site.serving(&site.cluster(), server, site.guard())).await;
    site.verdict_is("not that name").await;
    let (first_bundle, mut leaves) = (site.bundle().await, Vec::new());
    let deadline = tokio::time::Instant::now() + Duration::from_mins(1);
    while leaves.len() < 2 {
        assert!(tokio::time::Instant::now() < deadline, "the certificate was not replaced");
        // The server keeps its connections, so a handshake of our own shows what a new one would meet.
        leaves.push(leaf(&handshake(&replica, "127.0.0.1", &site.bundle().await).await.unwrap()));
        leaves.dedup();
        let verdict = site.verdict().await;
        assert!(verdict.contains("not that name"), "{verdict}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert!(handshake(&replica, "127.0.0.1", &first_bundle).await.is_err(), "the CA is the same");
}

#[tokio::test]
async fn a_new_certificate_is_not_served_until_its_ca_is_registered() {
    let site = Site::new("staged").await;
    let (proxy, cluster) = site.proxied().await;
    let server = loopback().certificate_lifetime(Duration::from_secs(20));
    let replica = Replica::ready(site.serving(&cluster, server, site.guard())).await;
    let (bundle, first) = (site.bundle().await, site.secret().await.data.unwrap());
    let refusals =
        proxy.inject(&Match::writes().resource("validatingwebhookconfigurations"), Fault::status(500));
    // The sixth attempt comes over 3 s after the first, and a certificate is staged for 2 s.
    eventually("attempts to register", || async { refusals.hits() >= 6 }).await;
    let staged = site.secret().await.data.unwrap();
    assert!(staged.contains_key("next.crt") && staged["tls.crt"] == first["tls.crt"]);
    assert_eq!(site.bundle().await, bundle);
    proxy.heal();
    eventually("the new certificate", || async {
        handshake(&replica, "127.0.0.1", &site.bundle().await).await.is_ok_and(|stream| {
            *CertificateDer::from_pem_slice(&first["tls.crt"].0).unwrap() != *leaf(&stream)
        })
    })
    .await;
}

/// Replaces all the files of `folder` in one step, by a symbolic link, as the kubelet does.
pub fn mount(folder: &Path, files: &[(&str, &str)]) {
    let version = format!("..{}", fastrand::u64(..));
    std::fs::create_dir(folder.join(&version)).unwrap();
    for (name, text) in files {
        std::fs::write(folder.join(&version).join(name), text).unwrap();
        if !folder.join(name).is_symlink() {
            std::os::unix::fs::symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
    }
    std::os::unix::fs::symlink(version, folder.join("..next")).unwrap();
    std::fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
}

/// A certificate that is its own CA, and its key.
pub fn self_signed() -> (String, String) {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    (pair.cert.pem(), pair.signing_key.serialize_pem())
}

#[tokio::test]
async fn a_swapped_mount_serves_new_handshakes_even_while_watches_are_stale_and_open_connections_survive() {
    let (site, folder) = (Site::new("mounted").await, tempfile::tempdir().unwrap());
    let ((old, old_key), (new, new_key)) = (self_signed(), self_signed());
    mount(folder.path(), &[("tls.crt", &old), ("tls.key", &old_key), ("ca.crt", &old)]);
    let cluster = site.cluster();
    let server = loopback().mounted_certificate(folder.path());
    let replica = Replica::ready(site.serving(&cluster, server, site.guard())).await;
    site.verdict_is("not that name").await;
    let open = handshake(&replica, "127.0.0.1", old.as_bytes()).await.unwrap();

    cluster.pretend(
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        Some(trimtab::Pretend::Stale),
    );
    mount(folder.path(), &[("tls.crt", &new), ("tls.key", &new_key), ("ca.crt", &new)]);
    eventually("the new certificate", || handshake(&replica, "127.0.0.1", new.as_bytes())).await;
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": { "uid": "u-1" } });
    let path = site.registered_path().await;
    let (code, answer) = exchange(open, "POST", &path, &review.to_string()).await;
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&answer).unwrap()["response"]["uid"]),
        (200, &json!("u-1"))
    );

    cluster.pretend("validatingwebhookconfigurations.admissionregistration.k8s.io", None);
    eventually("the new bundle", || async { site.bundle().await == new.as_bytes() }).await;
    site.verdict_is("not that name").await;
    for (path, code) in [(&*path, 400), ("/other", 404)] {
        let stream = handshake(&replica, "127.0.0.1", new.as_bytes()).await.unwrap();
        assert_eq!(exchange(stream, "POST", path, "{").await.0, code);
    }
}

#[tokio::test]
async fn a_key_that_does_not_match_leaves_the_last_good_pair_and_an_injected_bundle_is_kept() {
    let (site, folder) = (Site::new("mismatch").await, tempfile::tempdir().unwrap());
    let ((old, old_key), (new, _)) = (self_signed(), self_signed());
    let server = loopback().mounted_certificate(folder.path());
    mount(folder.path(), &[("tls.crt", &old), ("tls.key", &old_key), ("ca.crt", &old)]);
    Replica::ready(site.serving(&site.cluster(), server.clone(), site.guard())).await.stop().await.unwrap();

    mount(folder.path(), &[]);
    let replica = Replica::start(site.serving(&site.cluster(), server, site.guard()));
    assert!(replica.answers("/readyz", 503).await.contains("has no certificate yet"));
    mount(folder.path(), &[("tls.crt", &old), ("tls.key", &old_key), ("ca.crt", "")]);
    replica.answers("/readyz", 200).await;
    assert_eq!(site.bundle().await, old.as_bytes());

    let errors = || replica.count("certwatcher_read_certificate_errors_total");
    let before = errors().await;
    mount(folder.path(), &[("tls.crt", &new), ("tls.key", &old_key)]);
    eventually("a failed read", || async { errors().await > before }).await;
    handshake(&replica, "127.0.0.1", old.as_bytes()).await.unwrap();
    site.verdict_is("not that name").await;
}

#[tokio::test]
async fn a_standby_is_ready_serves_webhooks_and_reloads_its_certificate() {
    let site = Site::new("standby").await;
    site.hand_to("other").await;
    let manager = site.candidate(&site.cluster()).webhook_server(loopback()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    let replica = Replica::ready(manager).await;
    site.verdict_is("not that name").await;
    let first = site.bundle().await;
    site.api::<Secret>().delete(&format!("{}-webhook", site.name), &DeleteParams::default()).await.unwrap();
    eventually("a new bundle", || async { site.bundle().await != first }).await;
    handshake(&replica, "127.0.0.1", &site.bundle().await).await.unwrap();
    assert_eq!(site.holder().await.as_deref(), Some("other"));
}
