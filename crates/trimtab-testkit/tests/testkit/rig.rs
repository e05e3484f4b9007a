//! A proxy to the shared plane, and a client that shows replies exactly as they arrive.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config, client::ConfigExt};
use serde_json::Value;
use tokio::time::timeout;
use trimtab_testkit::{ControlPlane, FaultProxy, eventually};

use crate::create;

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub struct Rig {
    pub proxy: FaultProxy,
    /// The test's ConfigMaps, straight from the server.
    pub direct: Api<ConfigMap>,
    /// The same through the proxy.
    pub proxied: Api<ConfigMap>,
    pub namespace: String,
    pub raw: Raw,
}

impl Rig {
    /// A namespace with three ConfigMaps: `a`, `b` and the CA bundle. `raw` speaks HTTP/2.
    pub async fn new() -> Self {
        let plane = ControlPlane::shared().await;
        let namespace = plane.namespace("proxy").await;
        let direct = Api::namespaced(plane.client(), &namespace);
        eventually("the CA bundle", || direct.get("kube-root-ca.crt")).await;
        create(&direct, "a").await.unwrap();
        create(&direct, "b").await.unwrap();
        let proxy = FaultProxy::start(plane.config()).await.unwrap();
        let proxied = Api::namespaced(proxy.client(), &namespace);
        let raw = Raw::new(&proxy.config(), &namespace, true);
        Self { proxy, direct, proxied, namespace, raw }
    }

    /// A client for each version of HTTP.
    pub fn both(&self) -> [Raw; 2] {
        [true, false].map(|http2| Raw::new(&self.proxy.config(), &self.namespace, http2))
    }
}

pub struct Raw {
    client: legacy::Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    url: String,
}

impl Raw {
    pub fn new(config: &Config, namespace: &str, http2: bool) -> Self {
        let tls =
            HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config().unwrap()).https_only();
        let connector = if http2 { tls.enable_http2().build() } else { tls.enable_http1().build() };
        let url = format!("{}api/v1/namespaces/{namespace}/configmaps", config.cluster_url);
        Self { client: legacy::Client::builder(TokioExecutor::new()).build(connector), url }
    }

    pub async fn try_get(&self, suffix: &str, accept: &str) -> Result<Reply, legacy::Error> {
        let request = http::Request::get(format!("{}{suffix}", self.url)).header("accept", accept);
        soon(self.client.request(request.body(Empty::new()).unwrap())).await.map(Reply::from)
    }

    pub async fn get(&self, suffix: &str) -> Reply {
        self.try_get(suffix, JSON).await.unwrap()
    }

    /// Opens a JSON watch, and reads past the three objects that are there.
    pub async fn watch(&self) -> Reply {
        let mut watch = self.get("?watch=1").await;
        for _ in 0..3 {
            assert_eq!(watch.event().await["type"], "ADDED");
        }
        watch
    }
}

pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
    pub largest_piece: usize,
    body: Incoming,
}

impl From<Response<Incoming>> for Reply {
    fn from(response: Response<Incoming>) -> Self {
        let (parts, body) = response.into_parts();
        Self {
            code: parts.status.as_u16(),
            headers: parts.headers,
            bytes: Vec::new(),
            largest_piece: 0,
            body,
        }
    }
}

impl Reply {
    /// Reads one more piece into `bytes`; false at a clean end.
    pub async fn more(&mut self) -> hyper::Result<bool> {
        let Some(frame) = soon(self.body.frame()).await else { return Ok(false) };
        let piece = frame?.into_data().unwrap();
        self.largest_piece = self.largest_piece.max(piece.len());
        self.bytes.extend(piece);
        Ok(true)
    }

    pub async fn finish(&mut self) -> hyper::Result<&[u8]> {
        while self.more().await? {}
        Ok(&self.bytes)
    }

    pub async fn json(&mut self) -> Value {
        serde_json::from_slice(self.finish().await.unwrap()).unwrap()
    }

    pub async fn event(&mut self) -> Value {
        loop {
            if let Some(end) = self.bytes.iter().position(|&byte| byte == b'\n') {
                return serde_json::from_slice(&self.bytes.drain(..=end).collect::<Vec<_>>()).unwrap();
            }
            assert!(self.more().await.unwrap(), "the watch ended");
        }
    }
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_mins(1), future).await.expect("nothing came in a minute")
}

/// Silence can only be shown by waiting. On a slow machine this proves less, but never fails wrongly.
pub async fn stays_pending(future: impl Future) -> bool {
    timeout(Duration::from_millis(200), future).await.is_err()
}
