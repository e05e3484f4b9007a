//! What release 0.1.0 installed becomes a Helm release in place.

use std::{env, process::Command};

use serde_json::{Value, json};
use trimtab_fleet::install;
use trimtab_testkit::{Nodes, eventually};

use crate::{
    api::{CRDS, INSTALLATIONS, condition, object, text, within},
    process::Process,
    rig::{Fleet, apply, chart, provide, raw},
};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shelves.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: shelves, kind: Shelf}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
/// Rendered again, it would have another password, and its pods would restart.
const TEMPLATE: &str = r#"
{{- $password := randAlpha 16 }}
{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: {{ $password }} }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}, annotations: {checksum: {{ sha256sum $password | quote }} }}
    spec:
      containers:
        - name: store
          image: store
          ports: [{containerPort: 80}]
          {{- if not .Values.next }}
          env: [{name: OLD, value: "1"}]
          {{- end }}
{{- if not .Values.next }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: retired}}
{{- end }}
"#;

fn archive() -> Vec<u8> {
    chart(&[("crds/shelves.yaml", CRD), ("templates/all.yaml", TEMPLATE)], &[])
}

/// Runs today's hub and agent over what is installed in `namespace`, and then upgrades and removes that.
async fn adopt(fleet: &Fleet, (member_name, name): (&str, &str), namespace: &str, helm: Value) {
    let member = &fleet.members[0];
    let workload = &format!("/apis/apps/v1/namespaces/{namespace}/deployments/store");
    member.until(workload, |it| it["status"]["availableReplicas"] == 1).await;
    let state = async || {
        let mut all = vec![
            member.get(&within(namespace, "secrets/password")).await["data"].take(),
            member.get(workload).await["spec"].take(),
        ];
        for kind in ["pods", "persistentvolumeclaims", "configmaps"] {
            all.extend(
                member
                    .list(&within(namespace, kind))
                    .await
                    .into_iter()
                    .map(|mut it| it["metadata"]["uid"].take()),
            );
        }
        all
    };
    let before = state().await;
    assert_eq!(
        before[1]["template"]["spec"]["containers"][0]["env"][1],
        json!({ "name": "SEED_NAME", "value": member_name })
    );

    let (_hub, mut agent) = (fleet.start_hub(json!({})).await, fleet.agent(0));
    fleet.installed(member_name, name, 1).await;
    assert_eq!(
        fleet.run_helm(0, &format!("list -n {namespace} --deployed --short")).await,
        format!("{name}\n")
    );
    assert_eq!(member.get(&within("garden", &format!("configmaps/{namespace}"))).await, Value::Null);
    agent.kill().await;
    let _agent = fleet.agent(0);
    member.must("DELETE", &within(namespace, "secrets/password"), Value::Null).await;
    member.until(&within(namespace, "secrets/password"), Value::is_object).await;
    assert_eq!(state().await, before);

    // From here on it is a release like any other: helm owns all that the last agent applied.
    let mut next = helm.clone();
    next["values"] = json!({ "next": true });
    fleet.deploy(name, next).await;
    let installation = fleet.installed(member_name, name, 2).await;
    assert_eq!(member.get(workload).await["spec"]["template"]["spec"]["containers"][0]["env"], Value::Null);
    assert_eq!(member.get(&within(namespace, "configmaps/retired")).await, Value::Null);
    fleet.label(member_name, json!({ member_name: null })).await;
    fleet.hub.until_gone(&installation).await;
    assert_eq!(member.get(workload).await, Value::Null);
    for path in [within(namespace, "persistentvolumeclaims/data"), format!("{CRDS}/shelves.example.com")] {
        let kept = member.get(&path).await;
        assert!(kept.is_object() && kept["metadata"]["deletionTimestamp"].is_null(), "{path}");
    }
    fleet.label(member_name, json!({ member_name: "yes" })).await;
    member.until(workload, Value::is_object).await;
}

/// Stores what that release did, in the member and on the hub.
async fn stage(fleet: &Fleet, namespace: &str, helm: &Value) {
    fleet.file("chart.tgz", archive());
    let rendered =
        fleet.run_helm(0, &format!("template stored chart.tgz --include-crds -n {namespace}")).await;
    let mut objects =
        vec![json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } })];
    objects.extend(trimtab_fleet::config::manifests(&rendered).unwrap());
    let mut inventory = Vec::new();
    for object in &mut objects {
        object["metadata"]["annotations"]["trimtab.dev/extension"] = "stored".into();
        if let Some(Value::Array(variables)) = object.pointer_mut("/spec/template/spec/containers/0/env") {
            variables.push(json!({ "name": "SEED_NAME", "value": "yew" }));
        }
        let (resource, group) = (
            text(&object["kind"]).to_lowercase() + "s",
            text(&object["apiVersion"]).split_once('/').map_or("", |it| it.0),
        );
        let home =
            if ["namespaces", "customresourcedefinitions"].contains(&&*resource) { "" } else { namespace };
        inventory.push(json!({ "group": group, "resource": resource, "namespace": home, "name": object["metadata"]["name"] }));
    }
    apply(&fleet.planes[1], &["--field-manager=trimtab-fleet-agent", "-n", namespace], objects).await;
    let metadata = json!({ "name": namespace, "labels": { "controllerregistration.core.gardener.cloud/name": "stored" } });
    let map = json!({ "metadata": metadata, "data": { "objects.json": json!(inventory).to_string() } });
    fleet.members[0].must("POST", &within("garden", "configmaps"), map).await;

    fleet.register("stored", "yew", helm.clone()).await;
    let mut content = json!({ "apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "helm": helm, "resources": [] });
    content.sort_all_objects();
    let digest = ring::digest::digest(&ring::digest::SHA256, content.to_string().as_bytes());
    let hash = format!("{:016x}", u64::from_be_bytes(digest.as_ref()[..8].try_into().unwrap()));
    let [registration, seed] = ["stored", "yew"].map(|name| json!({ "name": name }));
    let spec = json!({ "registrationRef": registration, "seedRef": seed, "deploymentRef": registration });
    let mut installation = object("ControllerInstallation", "stored-x7k2p", &spec);
    installation["metadata"]["labels"] = json!({ "deployment-hash": hash });
    fleet.hub.must("POST", INSTALLATIONS, installation).await;
    let conditions = ["Valid", "Installed"].map(|type_| json!({ "type": type_, "status": "True" }));
    fleet
        .hub
        .must(
            "PATCH",
            &format!("{INSTALLATIONS}/stored-x7k2p/status"),
            json!({ "status": { "conditions": conditions } }),
        )
        .await;
}

#[tokio::test]
async fn what_the_first_release_stored_is_adopted_with_no_restart_and_the_same_password() {
    let fleet = Fleet::take().await;
    let (hub, agent) = (fleet.start_hub(json!({})).await, fleet.admit(0, "yew").await);
    tokio::join!(hub.stop(), agent.stop());
    let _nodes =
        Nodes::builder(1).pool("yew").place_pods(true).start(fleet.planes[1].config()).await.unwrap();
    let helm = raw(&archive(), &json!({}));
    stage(&fleet, "extension-stored-x7k2p", &helm).await;
    adopt(&fleet, ("yew", "stored"), "extension-stored-x7k2p", helm).await;
}

#[tokio::test]
#[ignore = "needs the previous release in TRIMTAB_PREVIOUS_PROGRAM; see docs/soak.md"]
async fn what_the_first_release_itself_installed_is_adopted() {
    let fleet = Fleet::take().await;
    let previous = |line: &str| {
        let mut command = Command::new(env::var_os("TRIMTAB_PREVIOUS_PROGRAM").unwrap());
        command.env_clear().env("TRIMTAB_HELM", &fleet.helm).args(line.split_whitespace());
        command
    };
    let run = |component: &str, plane: usize| {
        let addresses = "--probe-address 127.0.0.1:0 --console-address 127.0.0.1:0";
        let line =
            format!("run --components {component} --kubeconfig kubeconfig --leader-elect=false {addresses}");
        Process::of(&mut previous(&line), &fleet.planes[plane].config())
    };
    let mut install = previous("install --components fleet-hub --kubeconfig");
    install.arg(fleet.planes[0].kubeconfig());
    crate::rig::output(install).await;
    fleet.join(0, fleet.invite("zelkova"), &["zelkova"], json!({})).await.unwrap();
    let (hub, agent) = (run("fleet-hub", 0), run("fleet-agent", 1));
    let _nodes =
        Nodes::builder(1).pool("zelkova").place_pods(true).start(fleet.planes[1].config()).await.unwrap();
    let helm = raw(&archive(), &json!({}));
    fleet.register_with("older", "zelkova", helm.clone(), json!({ "rollout": null })).await;
    let installation = fleet.installation("zelkova", "older").await;
    fleet.hub.condition(&installation, "Installed", "True/InstallationSuccessful").await;

    // The hub is upgraded first, and the old agent keeps what it has.
    hub.stop().await;
    provide(&fleet.planes[0], install::hub_needs("trimtab-system")).await;
    let hub = fleet.start_hub(json!({})).await;
    fleet.hub.until(&installation, |it| it["spec"]["assignment"].is_object()).await;
    fleet.heartbeats("zelkova", 3).await;
    eventually("its health", || async {
        condition(&fleet.hub.get(&installation).await, "Healthy")["status"] == "True"
    })
    .await;
    tokio::join!(hub.stop(), agent.stop());
    let namespace = format!("extension-{}", installation.rsplit('/').next().unwrap());
    adopt(&fleet, ("zelkova", "older"), &namespace, helm).await;
}
