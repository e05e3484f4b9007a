//! What the shared plane offers a test.

use std::time::Duration;

use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::ConfigMap};
use kube::{Api, Client, Config, api::PostParams};
use serde_json::json;
use trimtab_testkit::{ControlPlane, eventually, eventually_within, write_kubeconfig};

use crate::{code, create};

pub async fn who_is(config: Config) -> (String, Vec<String>) {
    let reviews = Api::<SelfSubjectReview>::all(Client::try_from(config).unwrap());
    let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.unwrap();
    let user = review.status.unwrap().user_info.unwrap();
    (user.username.unwrap(), user.groups.unwrap())
}

#[tokio::test]
async fn a_user_has_every_group_and_no_rights() {
    let config = ControlPlane::shared().await.config_for("ada", &["red", "green", "blue"]);
    let (user, groups) = who_is(config.clone()).await;
    assert_eq!(user, "ada");
    assert_eq!(groups, ["red", "green", "blue", "system:authenticated"]);
    let maps = Api::default_namespaced(Client::try_from(config).unwrap());
    assert_eq!(code(create(&maps, "refused").await), 403);
}

#[tokio::test]
async fn kubectl_reads_a_kubeconfig_written_for_a_service_account() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("token").await;
    let token = plane.token(&namespace, "default", Duration::from_hours(1)).await.unwrap();
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("kubeconfig");
    write_kubeconfig(&plane.config_for_token(&token), &file).unwrap();
    let whoami = |mut kubectl: std::process::Command| {
        let output = kubectl.args(["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"]).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let mut as_account = plane.kubectl();
    as_account.env("KUBECONFIG", &file);
    assert_eq!(whoami(as_account), format!("system:serviceaccount:{namespace}:default"));
    assert_eq!(whoami(plane.kubectl()), "admin");
}

#[tokio::test]
async fn kube_reads_the_kubeconfig() {
    let file = kube::config::Kubeconfig::read_from(ControlPlane::shared().await.kubeconfig()).unwrap();
    let config = Config::from_custom_kubeconfig(file, &kube::config::KubeConfigOptions::default()).await;
    assert_eq!(who_is(config.unwrap()).await.0, "admin");
}

#[tokio::test]
async fn the_audit_log_has_writes_and_their_outcomes() {
    let plane = ControlPlane::shared().await;
    let namespace = plane.namespace("audit").await;
    let maps = Api::<ConfigMap>::namespaced(plane.client(), &namespace);
    let before = jiff::Timestamp::now() - Duration::from_millis(1);
    create(&maps, "a").await.unwrap();
    maps.get("a").await.unwrap();
    assert_eq!(code(create(&maps, "a").await), 409);
    let entries = eventually("both writes", || async {
        let mut entries = plane.audit();
        entries.retain(|entry| entry.namespace == namespace && entry.name == "a");
        (entries.len() >= 2).then_some(entries)
    })
    .await;
    let mut seen: Vec<_> = entries.iter().map(|e| (&*e.user, &*e.verb, &*e.resource, e.code)).collect();
    seen.sort_unstable();
    assert_eq!(seen, [("admin", "create", "configmaps", 201), ("admin", "create", "configmaps", 409)]);
    assert!(entries[0].received >= before);
}

#[tokio::test]
async fn an_installed_crd_is_served_at_once() {
    let plane = ControlPlane::shared().await;
    let crd = json!({
        "metadata": {"name": "gadgets.testkit.example.com"},
        "spec": {
            "group": "testkit.example.com",
            "scope": "Cluster",
            "names": {"kind": "Gadget", "plural": "gadgets"},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}},
            ],
        },
    });
    plane.install_crd(serde_json::from_value(crd).unwrap()).await;
    let list = http::Request::get("/apis/testkit.example.com/v1/gadgets").body(Vec::new()).unwrap();
    assert!(plane.client().request_text(list).await.unwrap().contains("GadgetList"));
}

#[tokio::test]
async fn an_approved_signing_request_is_signed() {
    use k8s_openapi::{ByteString, api::certificates::v1 as certificates};

    let plane = ControlPlane::shared().await;
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let request = json!({
        "metadata": {"name": "joiner"},
        "spec": {
            "request": ByteString(pem.into_bytes()),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["client auth"],
        },
    });
    let requests = Api::<certificates::CertificateSigningRequest>::all(plane.client());
    requests.create(&PostParams::default(), &serde_json::from_value(request).unwrap()).await.unwrap();
    assert!(plane.kubectl().args(["certificate", "approve", "joiner"]).output().unwrap().status.success());
    let signed =
        eventually("a certificate", || async { requests.get("joiner").await.ok()?.status?.certificate })
            .await;
    assert!(signed.0.starts_with(b"-----BEGIN CERTIFICATE-----"));
}

#[tokio::test]
#[should_panic(expected = "waited 20ms for the tide; last reason: still out")]
async fn a_wait_that_fails_says_for_what_and_why() {
    eventually_within(Duration::from_millis(20), "the tide", || async { Err::<(), _>("still out") }).await;
}

#[tokio::test]
#[should_panic(expected = "the check never returned")]
async fn a_check_that_hangs_is_held_to_the_deadline() {
    eventually_within(Duration::from_millis(20), "nothing", std::future::pending::<bool>).await;
}
