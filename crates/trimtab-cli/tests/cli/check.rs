//! `trimtab check`, on files as people save them.

use std::{fs, path::Path};

use serde_json::json;

use crate::rig::{Ended, TRIMTAB, command, finish};

const GOOD: &str = "
partitions:
- name: default
  queues:
  - &small {name: a, submitacl: sue, resources: {max: {vcore: 1}}}
  - <<: *small
    name: second
";
const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs}\ndata:\n";

pub async fn check(bytes: impl AsRef<[u8]>) -> Ended {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("my.yaml"), bytes).unwrap();
    finish(command(TRIMTAB, "check my.yaml").current_dir(&dir)).await
}

fn indented(text: &str) -> String {
    text.lines().fold(String::new(), |all, line| all + "  " + line + "\n")
}

fn forms(queues: &str) -> [String; 5] {
    let fragment = format!("queues.yaml: |\n{}", indented(queues));
    let map = format!("{HEAD}  service.clusterId: one\n{}", indented(&fragment));
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: other}\n";
    [
        format!("# Ours.\n%YAML 1.2\n---{queues}...\n"),
        format!("---\n{pod}---\n# Nothing.\n--- # The queues.\n{map}---\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n-\n{}", indented(&map)),
        fragment,
        map,
    ]
}

fn encodings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into()]
}

#[tokio::test]
async fn every_form_and_encoding_is_read_and_a_mistake_is_on_the_file_s_own_line() {
    for (good, bad) in forms(GOOD).iter().zip(forms(&GOOD.replace("second", "not.valid"))) {
        let line = bad.lines().position(|line| line.contains("not.valid")).unwrap() + 1;
        for (good, bad) in encodings(good).iter().zip(encodings(&bad)) {
            assert!(check(good).await.ok().contains(": ok: "));
            check(bad).await.failed(&[&format!("my.yaml:{line}: error: the queue name \"not.valid\"")]);
        }
    }
    let quoted = format!("{HEAD}  queues.yaml: {}\n", json!(GOOD.replace("second", "not.valid")));
    check(quoted).await.failed_in_one_line(&["my.yaml:5: error: line 7 of queues.yaml: the queue name"]);
}

#[tokio::test]
async fn a_warning_does_not_fail_and_what_was_not_checked_is_named() {
    let ended = check(&forms(&GOOD.replace("vcore", "cpu"))[1]).await;
    assert!(ended.err.contains("my.yaml:18: warning: cpu has no effect"), "{ended:?}");
    assert_eq!(
        ended.ok(),
        "my.yaml:2: not checked: Pod other is not one of Trimtab's kinds\nmy.yaml:8: ok: ConfigMap yunikorn-configs\n"
    );
    for nothing in ["", "apiVersion: v1\nkind: Pod\n"] {
        check(nothing).await.failed(&["nothing was checked"]);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_one_line_with_its_place() {
    let kind = |kind: &str, rest: &str| {
        format!("apiVersion: hnc.x-k8s.io/v1alpha2\nkind: {kind}\n{rest}").into_bytes()
    };
    let named = |name: &str, spec: &str| format!("metadata: {{name: {name}}}\nspec:\n  {spec}\n");
    let cases = [
        (b"partitions:\n# caf\xe9\n".to_vec(), ":2: error: this line is not UTF-8"),
        (b"\xff\xfea".to_vec(), ": error: it is damaged UTF-16"),
        (b"partition:\n- name: default\n".to_vec(), ":1: error: unknown field `partition`"),
        (b"partitions:\n- name: default\n\tqueues: []\n".to_vec(), ":3: error: "),
        ("partitions:\n- name:\u{a0}default\n  queues: []\n".into(), ":2: error: there is a no-break space"),
        (HEAD.replace("ConfigMap", "Configmap").into(), "must be of the kind ConfigMap"),
        (
            HEAD.replace("name: yunikorn-configs", "").replace("\ndata:", "\ndata: {queues.yaml: ''}").into(),
            "name is missing",
        ),
        (b"just words\n".to_vec(), ":1: error: this is neither"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)).into(), "too complex"),
        (
            format!("{HEAD}  kubernetes.qps: 5\n").into(),
            ":5: error: the value of kubernetes.qps must be text",
        ),
        (format!("{HEAD}  kubernetes.qps: '0'\n").into(), ":5: error: kubernetes.qps: \"0\" is not"),
        (format!("{HEAD}  queues.yaml:\n    partitions: []\n").into(), "write | after the colon"),
        (
            format!("{HEAD}binaryData:\n  queues.yaml.gz: '!'\n").into(),
            ":6: error: binaryData must be base64",
        ),
        (format!("{HEAD}queues.yaml: ''\n").into(), ":5: error: a ConfigMap has no field"),
        (kind("Hierarchy", ""), "has no kind Hierarchy"),
        (kind("SubnamespaceAnchor", ""), "metadata.name is missing"),
        (
            kind("HierarchyConfiguration", &named("tree", "parent: a")),
            ":3: error: HierarchyConfiguration tree: metadata.name",
        ),
        (
            kind("HierarchyConfiguration", &named("hierarchy", "parnet: a")),
            ":5: error: HierarchyConfiguration hierarchy: spec.parnet",
        ),
        (kind("HierarchicalResourceQuota", &named("a", "hard: {cpu: 0.5}")), "not number; put it in quotes"),
        (
            kind("HierarchicalResourceQuota", &named("a", "hard: {memory: 1GB}")),
            "spec.hard.memory is \"1GB\"",
        ),
        (
            kind("HNCConfiguration", &named("config", "resources: [{mode: Remove}]")),
            "spec.resources[0].resource is missing",
        ),
        (kind("HNCConfiguration", &named("config", "resources: [{resource: a, mode: Copy}]")), "not one of"),
    ];
    for (bytes, words) in cases {
        check(bytes).await.failed_in_one_line(&["my.yaml", words]);
    }
    finish(&mut command(TRIMTAB, "check /nonexistent.yaml"))
        .await
        .failed_in_one_line(&["/nonexistent.yaml", "No such file"]);
}

#[tokio::test]
async fn the_examples_pass_without_a_warning() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let mut all = command(TRIMTAB, "check demo/tree.yaml demo/queues.yaml demo/tenants.yaml");
    let ended =
        finish(all.arg(examples.join("scheduler/queues.yaml")).current_dir(env!("CARGO_MANIFEST_DIR"))).await;
    assert_eq!(ended.err, "");
    let out = ended.ok();
    for checked in [
        "HierarchicalResourceQuota company",
        "SubnamespaceAnchor vision",
        "ConfigMap yunikorn-configs",
        "a queue file",
    ] {
        assert!(out.contains(&format!("ok: {checked}")), "{out}");
    }
}

#[tokio::test]
async fn a_flink_manifest_is_held_to_the_operators_rules_on_its_own_lines() {
    let good = "apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: a}
spec:
  flinkVersion: v1_20
  serviceAccount: flink
  jobManager: &size {resources: {requests: {cpu: 0.5, memory: 1Gi}}}
  taskManager: *size
  flinkConfiguration:
    kubernetes.operator:
      reconcile.interval: 1 min
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkSessionJob
metadata: {name: b}
spec:
  deploymentName: a
  job:
    parallelism: 1
    upgradeMode: stateless
";
    let cases = [
        (
            "1 min",
            "soon",
            "my.yaml:11: error: FlinkDeployment a: spec.flinkConfiguration.kubernetes.operator.reconcile.interval must be",
        ),
        (
            "stateless",
            "savepoint",
            "my.yaml:20: error: FlinkSessionJob b: spec.job.upgradeMode needs execution.checkpointing.dir",
        ),
        ("v1_20", "v9_9", "my.yaml:5: error: FlinkDeployment a: spec.flinkVersion is"),
    ];
    for bytes in encodings(good) {
        let ended = check(bytes).await;
        assert!(ended.out.contains("ok: FlinkSessionJob b") && ended.err.is_empty(), "{}", ended.err);
    }
    for (old, new, expected) in cases {
        let ended = check(good.replace(old, new)).await;
        assert!(ended.err.contains(expected), "{}", ended.err);
    }
}

#[tokio::test]
async fn a_mistake_in_a_queues_terms_is_found_on_its_line() {
    let folder = tempfile::TempDir::new().unwrap();
    let quota = include_str!("../../demo/tenants.yaml").replace("queue-max: cpu=12", "queue-max: cpu=12x");
    std::fs::write(folder.path().join("q.yaml"), quota).unwrap();
    let ended = finish(command(TRIMTAB, "check q.yaml").current_dir(&folder)).await;
    let told = "q.yaml:16: error: HierarchicalResourceQuota studio: annotation trimtab.dev/queue-max";
    assert!(ended.code == Some(1) && ended.err.starts_with(told), "{ended:#?}");
}
