//! Who is answered on the webhook and metrics ports, and whether the API server can call at all.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::{
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use trimtab::{
    prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType},
    webhook::{Admission, Operation, Request, Webhook},
};
use trimtab_testkit::{ControlPlane, Fault, Match, eventually};

use crate::{
    certificates::{handshake_over, self_signed},
    replica::{ANY_PORT, Replica, Site, exchange},
    webhooks::loopback,
};

/// Connects from an address that counts as another machine's.
async fn connect_from_elsewhere(address: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 2], 0).into()).unwrap();
    socket.connect(address).await.unwrap()
}

impl Site {
    /// The path that the API server is told to call.
    pub async fn registered_path(&self) -> String {
        let configuration = self.configuration().await;
        let config = &configuration["webhooks"].as_array().unwrap().last().unwrap()["clientConfig"];
        let url = config["url"].as_str().or(config["service"]["path"].as_str()).unwrap();
        url.parse::<http::Uri>().unwrap().path().to_owned()
    }

    fn route(&self) -> String {
        format!("/{}/validate/guard.example.com", self.name)
    }

    /// The code of the reply to a review that does not come from the API server.
    async fn post(&self, replica: &Replica, path: &str) -> u16 {
        self.forge(replica, path).await.0
    }

    async fn forge(&self, replica: &Replica, path: &str) -> (u16, String) {
        let stream = connect_from_elsewhere(replica.webhooks.unwrap()).await;
        let stream = handshake_over(stream, "127.0.0.1", &self.bundle().await).await.unwrap();
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": { "uid": "1" } });
        exchange(stream, "POST", path, &review.to_string()).await
    }
}

#[tokio::test]
async fn a_review_needs_the_registered_token_which_is_replaced_once_a_new_address_uses_it() {
    let site = Site::new("caller").await;
    let replica = Replica::ready(site.serving(&site.cluster(), loopback(), site.guard())).await;
    site.verdict_is("not that name").await;
    for prefix in ["", "/token-0123456789abcdef0123456789abcdef"] {
        assert_eq!(site.post(&replica, &format!("{prefix}{}", site.route())).await, 403);
    }
    let first = site.registered_path().await;
    assert!(first.ends_with(&site.route()) && !replica.get("/metrics").await.1.contains("/token-"));

    assert_eq!(site.post(&replica, &first).await, 200);
    eventually("the used token to stop working", || async {
        let verdict = site.verdict().await;
        assert!(verdict.contains("not that name"), "{verdict}");
        site.post(&replica, &first).await == 403
    })
    .await;
}

#[tokio::test]
async fn a_token_that_was_quoted_during_an_outage_is_of_no_use_from_another_address() {
    let site = Site::new("address").await;
    let start = async || {
        let manager = site.manager(&site.cluster()).trust_loopback(false);
        let manager = manager.webhook_server(loopback()).build().unwrap();
        manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
        Replica::ready(manager).await
    };
    let callers = format!("callers.webhooks.trimtab.dev/{}", site.name);
    let has = async |webhooks: usize, addresses: &str| {
        eventually("the configuration", || async {
            let stored = site.configuration().await;
            stored["webhooks"].as_array().unwrap().len() == webhooks
                && stored["metadata"]["annotations"][&callers] == addresses
        })
        .await;
    };
    let replica = start().await;
    site.verdict_is("not that name").await;
    has(2, "127.0.0.1").await;
    replica.stop().await.unwrap();
    site.verdict_is("/guard.example.com?").await;
    let (error, quoted) = (site.verdict().await, site.registered_path().await);
    assert!(!error.contains("caller-check"), "{error}");

    let replica = start().await;
    let (_, answer) = site.forge(&replica, &quoted).await;
    assert!(answer.contains("has not yet verified") && answer.contains("429"), "{answer}");
    let twin = quoted.replace("guard.example.com", "caller-check.trimtab.dev");
    assert_eq!(site.post(&replica, &twin).await, 403);
    has(1, "127.0.0.1").await;

    // To the replica, the API server now has a new address. kubectl retries by itself.
    let pointer = format!("/metadata/annotations/{}", callers.replace('/', "~1"));
    site.edit(json!([{ "op": "replace", "path": pointer, "value": "10.0.0.1" }])).await;
    eventually("the new address to be learnt", || async {
        let mut kubectl = site.plane.kubectl();
        let file = site.plane.dir().join("address.json");
        std::fs::write(&file, json!(site.map("refused")).to_string()).unwrap();
        kubectl.args(["create", "--dry-run=server", "--namespace", &site.name, "-f"]).arg(file);
        let output = tokio::task::spawn_blocking(move || kubectl.output()).await.unwrap().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains("not that name"), "{error}");
        site.configuration().await["metadata"]["annotations"][&callers] == "10.0.0.1,127.0.0.1"
    })
    .await;
}

#[tokio::test]
async fn a_token_that_the_api_server_quotes_after_a_timeout_is_replaced() {
    let site = Site::new("quoted").await;
    let slow = Webhook::validating("guard.example.com", |_: Request<ConfigMap>| async {
        std::future::pending::<()>().await;
        Ok(())
    });
    let slow = site.confine(slow.on::<ConfigMap>([Operation::Create]).timeout(Duration::from_secs(1)));
    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), slow)).await;
    let first = site.registered_path().await;
    site.verdict_is(&first).await;
    eventually("a new token", || async {
        site.verdict().await;
        site.registered_path().await != first
    })
    .await;
}

#[tokio::test]
async fn whatever_path_another_replica_registers_is_answered_even_with_a_frozen_watch() {
    let site = Site::new("paths").await;
    let (proxy, cluster) = site.proxied().await;
    let replica = Replica::ready(site.serving(&cluster, loopback(), site.guard())).await;
    proxy.inject(&Match::writes(), Fault::status(500));
    proxy.watches(&Match::any()).freeze();
    // The first release registers no token.
    for prefix in ["/token-0123456789abcdef0123456789abcdef", ""] {
        let path = format!("{prefix}{}", site.route());
        let url = format!("https://{}{path}", replica.webhooks.unwrap());
        site.edit(json!([{ "op": "replace", "path": "/webhooks/0/clientConfig/url", "value": url }])).await;
        assert_eq!(site.post(&replica, &path).await, 200);
        site.verdict_is("not that name").await;
    }
}

#[tokio::test]
async fn with_a_client_ca_even_the_token_is_not_enough() {
    let (folder, (certificate, key)) = (tempfile::tempdir().unwrap(), self_signed());
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let (ca, key) = (write("client.crt", certificate), write("client.key", key));
    let user = json!({ "name": "*", "user": { "client-certificate": ca, "client-key": key } });
    let users = write("users", json!({ "apiVersion": "v1", "kind": "Config", "users": [user] }).to_string());
    let version = "apiserver.config.k8s.io/v1";
    let plugin = json!({
        "name": "ValidatingAdmissionWebhook",
        "configuration": { "apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": users },
    });
    let admission = json!({ "apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [plugin] });
    let flag =
        format!("--admission-control-config-file={}", write("admission", admission.to_string()).display());
    let plane = ControlPlane::builder().controller_manager(false).apiserver_arg(flag).start().await.unwrap();
    let plane = &*Box::leak(Box::new(plane));

    let site = Site { plane, name: "default".into() };
    let replica = Replica::ready(site.serving(&site.cluster(), loopback().client_ca(ca), site.guard())).await;
    site.verdict_is("not that name").await;
    assert_eq!(site.post(&replica, &site.registered_path().await).await, 403);
    plane.stop().await;
}

#[tokio::test]
async fn a_check_tells_whether_the_api_server_reaches_an_address_and_leaves_nothing() {
    let site = Site::new("reach").await;
    let (cluster, name) = (site.cluster(), &site.name);
    loopback().check_reachable(&cluster, name, name, Duration::from_mins(1)).await.unwrap();

    // A port that is held but not listened on refuses every call.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(ANY_PORT).unwrap();
    let server = loopback().url(&format!("https://{}", closed.local_addr().unwrap()));
    eventually("the API server's reason", || async {
        let checked = server.clone().check_reachable(&cluster, name, name, Duration::from_secs(1)).await;
        checked.unwrap_err().to_string().contains("connection refused")
    })
    .await;
    assert!(site.configurations().get_opt(name).await.unwrap().is_none());
}

#[derive(Debug)]
struct ByTenant;

impl Collector for ByTenant {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> std::fmt::Result {
        let mut family = out.encode_descriptor("usage", "By tenant", None, MetricType::Gauge)?;
        family.encode_family(&[("tenant", "acme")])?.encode_gauge(&1_i64)
    }
}

/// Whether a scrape names the tenant. It always has the open series.
async fn shows_tenants(mut stream: TcpStream, token: Option<&str>) -> bool {
    let credentials = token.map(|token| format!("authorization: Bearer {token}\r\n")).unwrap_or_default();
    let request = format!("GET /metrics HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{credentials}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains("trimtab_events_dropped_total") && reply.ends_with("# EOF\n"), "{reply}");
    assert_ne!(reply.contains("acme"), reply.contains("trimtab_metrics_withheld 1"), "{reply}");
    reply.contains("acme")
}

#[tokio::test]
async fn protected_series_need_trusted_loopback_or_a_token_that_may_get_metrics() {
    let site = Site::new("scrape").await;
    let (name, writer) = (&site.name, site.cluster().writer_without_lease());
    let token = async |account: &str| {
        let metadata = json!({ "metadata": { "namespace": name, "name": account } });
        writer.of::<ServiceAccount>().create(&metadata).await.unwrap();
        site.plane.token(name, account, Duration::from_hours(1)).await.unwrap()
    };
    let (prometheus, tenant) = (token("prometheus").await, token("tenant").await);
    let role = json!({ "metadata": { "name": name }, "rules": [{ "nonResourceURLs": ["/metrics"], "verbs": ["get"] }] });
    writer.of::<ClusterRole>().create(&role).await.unwrap();
    let binding = json!({
        "metadata": { "name": name }, "roleRef": { "kind": "ClusterRole", "name": name },
        "subjects": [{ "kind": "ServiceAccount", "namespace": name, "name": "prometheus" }],
    });
    writer.of::<ClusterRoleBinding>().create(&binding).await.unwrap();

    for trusts_loopback in [true, false] {
        let manager = site.manager(&site.cluster()).trust_loopback(trusts_loopback).build().unwrap();
        manager.register_protected_collector(ByTenant);
        let second = manager.serve_probe(trimtab::Probe::Metrics, ANY_PORT).unwrap();
        let replica = Replica::ready(manager).await;
        for address in [replica.probes, second] {
            assert_eq!(
                shows_tenants(TcpStream::connect(address).await.unwrap(), None).await,
                trusts_loopback
            );
            let scrape = async |token| shows_tenants(connect_from_elsewhere(address).await, token).await;
            eventually("the permission", || scrape(Some(&prometheus))).await;
            for token in [None, Some("not-a-token"), Some(&tenant)] {
                assert!(!scrape(token).await);
            }
        }
    }
}
