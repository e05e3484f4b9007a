//! A chart whose hooks are Jobs with real containers, installed by the agent.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::rig::{Process, Rig, from_xtask, image, kube_scheduler, output};

/// Each hook adds a line to a file on the node, and the one before an upgrade fails if the values say so.
const TEMPLATE: &str = r#"
{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {step: "{{ .Values.step }}"}}
{{- range list "pre-install" "post-install" "pre-upgrade" "post-upgrade" "pre-delete" "post-delete" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }} }}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      volumes: [{name: log, hostPath: {path: {{ $.Values.folder }} }}]
      containers:
        - name: hook
          image: {{ $.Values.image }}
          volumeMounts: [{name: log, mountPath: /log}]
          command: [sh, -ec, "test {{ . }}-{{ $.Values.step }} != pre-upgrade-bad; echo {{ . }} {{ $.Values.step }} >>/log/hooks"]
{{- end }}
"#;

fn trimtab(line: &str) -> Command {
    let mut command = Command::new("trimtab");
    command.args(line.split_whitespace()).arg("--kubeconfig").arg(from_xtask("TRIMTAB_NODE_KUBECONFIG"));
    command
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn hook_jobs_run_in_order_and_one_that_fails_stops_its_upgrade() {
    let (rig, _scheduler) = (Rig::new().await, kube_scheduler());
    let folder = std::env::temp_dir().join(&rig.namespace);
    fs::create_dir_all(folder.join("hooks-chart/templates")).unwrap();
    fs::write(folder.join("hooks-chart/Chart.yaml"), "{apiVersion: v2, name: hooks, version: 1.0.0}")
        .unwrap();
    fs::write(folder.join("hooks-chart/templates/all.yaml"), TEMPLATE).unwrap();
    let chart = BASE64_STANDARD.encode(
        Command::new("tar").current_dir(&folder).args(["-cz", "hooks-chart"]).output().unwrap().stdout,
    );
    let apply = |object: Value| {
        fs::write(folder.join("object.json"), object.to_string()).unwrap();
        rig.kubectl(&format!("apply --server-side --filename {}", folder.join("object.json").display()));
    };
    let (metadata, busybox) = (json!({"name": "hooks"}), image("busybox"));
    let deploy = |step: &str| {
        let helm = json!({"rawChart": chart, "namespace": rig.namespace, "values": {"step": step, "folder": folder, "image": busybox}});
        apply(
            json!({"apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": metadata, "helm": helm}),
        );
    };
    let is = async |phase: &str, step: &str| {
        eventually(phase, || async {
            let phase_and_step = rig.kubectl("get controllerregistration/hooks configmap/own --ignore-not-found --output jsonpath={..phase}/{..data.step}");
            if phase_and_step == format!("{phase}/{step}") { Ok(()) } else { Err(phase_and_step) }
        })
        .await;
    };

    output(&mut trimtab("install --components fleet-hub"));
    let invitation = output(&mut trimtab("fleet invite hooks --service-account"));
    output(&mut trimtab(&format!("fleet join {invitation}")));
    let run = "run --components fleet-hub,fleet-agent --leader-elect=false --probe-address 127.0.0.1:0 --console-address 127.0.0.1:0";
    let _fleet = Process(trimtab(run).spawn().unwrap());
    deploy("one");
    let placement =
        json!({"policy": "Always", "deploymentRefs": [metadata], "rollout": {"minHealthyTime": "0s"}});
    apply(
        json!({"apiVersion": "core.gardener.cloud/v1beta1", "kind": "ControllerRegistration", "metadata": metadata, "spec": {"deployment": placement}}),
    );
    is("Complete", "one").await;
    deploy("bad");
    is("Halted", "one").await;
    deploy("two");
    is("Complete", "two").await;
    rig.kubectl("delete seed hooks --timeout 60s");
    let ran = [
        "pre-install one",
        "post-install one",
        "pre-upgrade two",
        "post-upgrade two",
        "pre-delete two",
        "post-delete two",
    ];
    assert_eq!(fs::read_to_string(folder.join("hooks")).unwrap().lines().collect::<Vec<_>>(), ran);
    rig.kubectl("delete controllerregistration,controllerdeployment hooks --timeout 60s");
    rig.kubectl("delete namespace garden --timeout 60s");
    output(&mut trimtab("uninstall --components fleet-hub,fleet-agent"));
}
