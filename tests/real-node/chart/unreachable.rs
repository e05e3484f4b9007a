//! The chart on a cluster whose API server cannot reach the usual webhook port.

use trimtab_testkit::eventually;

use super::release::{CHART, attempt};
use crate::rig::{Rig, image, kube_scheduler};

const HOME: &str = "firewalled";
const RULE: &str = "OUTPUT --protocol tcp --dport 9443 --jump REJECT --reject-with tcp-reset";

/// A rule in the node's own network namespace, where the API server runs. Dropping it also clears the release away.
struct Firewall;

impl Firewall {
    fn raise() -> Self {
        attempt("iptables", &format!("--insert {RULE}")).unwrap();
        Self
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        let _ = attempt("iptables", &format!("--delete {RULE}"));
        let _ = attempt("helm", &format!("uninstall trimtab --namespace {HOME} --wait --timeout 2m"));
        let _ = attempt("kubectl", &format!("delete namespace {HOME} --wait=false"));
    }
}

#[tokio::test]
#[ignore = "takes over two minutes"]
async fn an_install_names_a_blocked_webhook_port_and_works_on_the_hosts_network() {
    let (rig, _scheduler, _firewall) = (Rig::new().await, kube_scheduler(), Firewall::raise());
    let reference = image("trimtab");
    let (repository, tag) = reference.split_once(':').unwrap();
    let helm = |values: &str| {
        let flags = "--install --create-namespace --take-ownership --force-conflicts --wait --timeout 3m";
        let image = format!("image.repository={repository},image.tag={tag}");
        attempt(
            "helm",
            &format!(
                "upgrade trimtab {CHART} --namespace {HOME} {flags} --set-string {image} --set {values}"
            ),
        )
    };
    let state = || {
        rig.kubectl("get crds,validatingwebhookconfigurations,mutatingwebhookconfigurations --output name")
    };

    let before = state();
    let failure = helm("replicas=1").unwrap_err();
    assert!(failure.contains("the API server cannot reach webhooks on port 9443"), "{failure}");
    assert_eq!(state(), before);

    // The second upgrade replaces the pod, whose host ports the only node has just once.
    let values = "replicas=1,hostNetwork=true,ports.webhooks=10260";
    for level in ["info", "warn"] {
        helm(&format!("{values},log.level={level}")).unwrap();
        eventually("tenancy's webhook to answer", || async {
            let refusal = attempt("kubectl", "delete hncconfiguration config --dry-run=server")
                .err()
                .unwrap_or_default();
            if refusal.contains("denied the request") { Ok(()) } else { Err(refusal) }
        })
        .await;
    }
    let refused = attempt("trimtab", &format!("status --namespace {HOME} --console http://127.0.0.1:9080"))
        .unwrap_err();
    assert!(refused.contains("the console needs its password"), "{refused}");
    eventually("the status, by the password in the Secret", || async {
        let status = attempt("trimtab", &format!("status --namespace {HOME}"))?;
        if status.contains("watches are current") { Ok(()) } else { Err(status) }
    })
    .await;
}
