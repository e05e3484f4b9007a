//! A server on loopback with one chart, over TLS and behind a password: an OCI registry, and a repository with an index.

use std::{collections::HashMap, convert::Infallible, fmt::Write, net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, pki_types::PrivateKeyDer},
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// It ends with the test's runtime.
pub struct Registry {
    pub address: SocketAddr,
    pub authority: String,
    /// That of the manifest.
    pub digest: String,
}

fn sha256(content: &[u8]) -> String {
    digest(&SHA256, content).as_ref().iter().fold("sha256:".into(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

fn login(password: &str) -> String {
    BASE64_STANDARD.encode(format!("tester:{password}"))
}

impl Registry {
    pub const PASSWORD: &str = "right";

    pub async fn serve(chart: Vec<u8>) -> Self {
        let config =
            json!({ "apiVersion": "v2", "name": "hello", "version": "1.0.0" }).to_string().into_bytes();
        let blob = |sort: &str, content: &[u8]| json!({ "mediaType": format!("application/vnd.cncf.helm.{sort}"), "digest": sha256(content), "size": content.len() });
        let (described, layer) = (blob("config.v1+json", &config), blob("chart.content.v1.tar+gzip", &chart));
        let manifest =
            json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": [layer] });
        let manifest = manifest.to_string().into_bytes();
        let digest = sha256(&manifest);
        let mut content = HashMap::from([("1.0.0".to_owned(), manifest.clone())]);
        let entry =
            json!({ "apiVersion": "v2", "name": "hello", "version": "1.0.0", "urls": ["hello-1.0.0.tgz"] });
        let index = json!({ "apiVersion": "v1", "entries": { "hello": [entry] } }).to_string().into_bytes();
        content.extend([("index.yaml".into(), index), ("hello-1.0.0.tgz".into(), chart.clone())]);
        content.extend([manifest, config, chart].map(|it| (sha256(&it), it)));

        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
        let ring = tokio_rustls::rustls::crypto::ring::default_provider();
        let tls =
            ServerConfig::builder_with_provider(ring.into()).with_safe_default_protocol_versions().unwrap();
        let tls = TlsAcceptor::from(Arc::new(
            tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key).unwrap(),
        ));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, content) = (listener.local_addr().unwrap(), Arc::new(content));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, content) = (tls.accept(stream), content.clone());
                tokio::spawn(async move {
                    let service = service_fn(|request| {
                        std::future::ready(Ok::<_, Infallible>(answer(&request, &content)))
                    });
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(handshake.await.ok()?), service)
                        .await
                        .ok()
                });
            }
        });
        Self { address, authority: identity.cert.pem(), digest }
    }

    /// The text of a `.dockerconfigjson`.
    pub fn logins(&self, password: &str) -> String {
        json!({ "auths": { self.address.to_string(): { "auth": login(password) } } }).to_string()
    }
}

fn answer<B>(request: &Request<B>, content: &HashMap<String, Vec<u8>>) -> Response<Full<Bytes>> {
    let wanted = format!("Basic {}", login(Registry::PASSWORD));
    let (reply, body) = match content.get(request.uri().path().rsplit('/').next().unwrap()) {
        _ if request.headers().get("authorization").is_none_or(|given| *given != wanted) => (
            Response::builder().status(401).header("www-authenticate", r#"Basic realm="charts""#),
            Vec::new(),
        ),
        Some(found) => {
            let reply =
                Response::builder().header("content-type", MANIFEST).header("content-length", found.len());
            (reply.header("docker-content-digest", sha256(found)), found.clone())
        }
        None => (Response::builder().status(404), Vec::new()),
    };
    reply.body(body.into()).unwrap()
}
