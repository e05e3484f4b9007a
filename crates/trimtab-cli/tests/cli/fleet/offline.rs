//! The fleet's commands that need no cluster, and the hub's refusal to start beside Gardener.

use std::fs;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::PostParams;
use serde_json::json;
use trimtab_fleet::api::Seed;
use trimtab_testkit::ControlPlane;

use crate::rig::{Ended, TRIMTAB, command, finish, trimtab};

const AGENT: &str = "apiVersion: gardenlet.config.gardener.cloud/v1alpha1
kind: GardenletConfiguration
logging: {enabled: true}
controllers:
  seed:
    syncPeriod: 1h
seedConfig:
  metadata: {name: rowan}
  spec:
    provider: {type: metal, region: north}
    settings: {anything: {enabled: true}}
";
const OLD: &str = "apiVersion: core.gardener.cloud/v1beta1
kind: ControllerDeployment
metadata: {name: old, uid: abc}
type: helm
providerConfig: {chart: H4sI, values: {mode: 0644, unset: null}}
";

async fn with_file(line: &str, content: &str) -> Ended {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("my.yaml"), content).unwrap();
    finish(command(TRIMTAB, line).current_dir(&dir)).await
}

#[tokio::test]
async fn the_agent_s_configuration_is_checked_on_its_own_lines() {
    assert!(with_file("check my.yaml", AGENT).await.ok().contains("ok: GardenletConfiguration of rowan"));
    with_file("check my.yaml", &AGENT.replace("region", "regoin"))
        .await
        .failed(&["my.yaml:10: error: seedConfig.spec.provider.regoin"]);
    let emptied = format!("{AGENT}gardenClientConnection:\n#  qps: 1\nresources:\n  capacity:\n");
    with_file("check my.yaml", &emptied).await.ok();
    let late = AGENT.replace("1h", "soon");
    with_file("check my.yaml", &format!("{OLD}---\n{late}"))
        .await
        .failed(&["my.yaml:1: error: only v1", "my.yaml:12: error: \"soon\""]);
    with_file("run --components fleet-agent --agent-config my.yaml", &late)
        .await
        .failed_in_one_line(&["my.yaml: line 6: \"soon\""]);
}

#[tokio::test]
async fn a_rollout_s_strategy_is_checked() {
    let registration = "apiVersion: core.gardener.cloud/v1beta1
kind: ControllerRegistration
metadata: {name: dns}
spec:
  deployment:
    rollout: {maxConcurrent: 10%, maxFailures: 1, minHealthyTime: 5m}
";
    with_file("check my.yaml", registration).await.ok();
    with_file("check my.yaml", &registration.replace("5m", "5 min"))
        .await
        .failed(&["my.yaml:6: error: spec.deployment.rollout.minHealthyTime"]);
}

#[tokio::test]
async fn an_old_deployment_is_converted_to_one_that_fits() {
    let converted = with_file("fleet import my.yaml", OLD).await.json();
    let helm = json!({ "rawChart": "H4sI", "values": { "mode": 420, "unset": null } });
    assert_eq!((&converted["items"][0]["helm"], converted["items"][0]["metadata"].get("uid")), (&helm, None));
    assert!(
        with_file("check my.yaml", &converted.to_string())
            .await
            .ok()
            .contains("ok: ControllerDeployment old")
    );
    with_file("fleet import my.yaml", &OLD.replace("helm", "other")).await.failed_in_one_line(&[
        "my.yaml",
        "\"old\"",
        "only helm",
    ]);
}

#[tokio::test]
async fn a_damaged_invitation_is_refused_and_not_quoted() {
    let error = with_file("fleet join trimtab1.c2VjcmV0", "").await.failed(&["corrupt or truncated"]);
    assert!(!error.contains("c2VjcmV0"), "{error}");
    with_file("fleet join my.yaml", AGENT).await.failed_in_one_line(&["my.yaml: an invitation starts with"]);
}

#[tokio::test]
async fn a_hub_is_installed_and_uninstalled_and_does_not_start_where_another_server_has_its_group() {
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    finish(&mut trimtab("fleet list", plane.kubeconfig()))
        .await
        .failed_in_one_line(&["trimtab install --components fleet-hub"]);
    finish(&mut trimtab("install --components fleet-hub", plane.kubeconfig())).await.ok();
    finish(&mut trimtab("fleet invite Not.Valid", plane.kubeconfig()))
        .await
        .failed_in_one_line(&["is not a valid Seed name"]);
    finish(&mut trimtab("fleet invite brief --service-account --ttl 5m", plane.kubeconfig()))
        .await
        .failed_in_one_line(&["must last at least 10m"]);
    let hub = kube::Api::<Seed>::all(plane.client());
    let metadata = json!({ "name": "left", "finalizers": ["gardener", "example.com/theirs"] });
    let seed = json!({ "metadata": metadata, "spec": { "provider": { "type": "a", "region": "b" } } });
    hub.create(&PostParams::default(), &serde_json::from_value(seed).unwrap()).await.unwrap();
    finish(&mut trimtab("uninstall --components fleet-hub", plane.kubeconfig())).await.ok();
    assert_eq!(hub.get("left").await.unwrap().metadata.finalizers.unwrap(), ["example.com/theirs"]);

    // There is no such Service, so the API server dials nothing.
    let spec = json!({
        "group": "core.gardener.cloud", "version": "v1alpha1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": { "namespace": "garden", "name": "gardener-apiserver" },
    });
    let service = json!({ "metadata": { "name": "v1alpha1.core.gardener.cloud" }, "spec": spec });
    let services = kube::Api::<APIService>::all(plane.client());
    services.create(&PostParams::default(), &serde_json::from_value(service).unwrap()).await.unwrap();
    let run = "run --components fleet-hub --probe-address 127.0.0.1:0 --console-address 127.0.0.1:0";
    finish(&mut trimtab(run, plane.kubeconfig()))
        .await
        .failed(&["serves core.gardener.cloud here, as Gardener does"]);
}
