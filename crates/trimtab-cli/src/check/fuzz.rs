//! Good files of every sort, damaged at random, are judged without a panic and on lines that they have.

use std::cell::RefCell;

use proptest::{collection::vec, prelude::*, sample::Index};
use trimtab_fleet::config::manifests;

use super::{Components, Rules, Verdict, file, rules, text};

const GOOD: [&str; 8] = [
    include_str!("../../../../examples/scheduler/queues.yaml"),
    include_str!("../../../../examples/flink/application.yaml"),
    include_str!("../../../../examples/flink/blue-green.yaml"),
    "apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs}
data:
  service.volumeBindTimeout: 1m30s
  admissionController.filtering.bypassNamespaces: ^a$,b+
  queues.yaml: |
    partitions:
    - name: default
      nodesortpolicy: {resourceweights: {vcore: 2.5}}
      placementrules:
      - {name: tag, value: namespace, filter: {type: deny, users: [a.*]}}
      limits:
      - {groups: [dev], maxapplications: 9}
      queues:
      - {name: a, properties: {preemption.delay: 10s}, limits: [{groups: [dev], maxapplications: 2}]}
binaryData: {a.gz: H4sIAAAAAAAAA0vkAgAHoerdAgAAAA==}
",
    r#"apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: team
  annotations:
    trimtab.dev/queue-max: cpu=4,memory=8Gi
    trimtab.dev/queue-guaranteed: cpu=2
    trimtab.dev/queue-weight: "2"
spec: {hard: {requests.cpu: "8"}}
"#,
    "apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: a}
spec:
  flinkVersion: v1_20
  mode: standalone
  serviceAccount: flink
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: 2
    taskmanager.memory.flink.size: 1024m
    kubernetes.taskmanager.memory.limit-factor: 1.5
    job.autoscaler: {enabled: true, utilization.target: 0.7}
  jobManager: {replicas: 1, resource: {cpu: 0.5, memory: 1g}}
  taskManager: {replicas: 2}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkSessionJob
metadata: {name: b}
spec:
  deploymentName: a
  job: {parallelism: 1, upgradeMode: stateless}
",
    "apiVersion: gardenlet.config.gardener.cloud/v1alpha1
kind: GardenletConfiguration
gardenClientConnection:
  kubeconfigValidity: {validity: 24h, autoRotationJitterPercentageMin: 60}
controllers:
  seed: {syncPeriod: 1m30s, leaseResyncSeconds: 10}
leaderElection: {leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s}
server: {metrics: {bindAddress: 127.0.0.1, port: 2729}}
resources: {capacity: {memory: 2Gi}, reserved: {memory: 1Gi}}
seedConfig:
  metadata: {name: paris}
  spec: {provider: {type: local, region: eu}}
",
    "apiVersion: controllermanager.config.gardener.cloud/v1alpha1
kind: ControllerManagerConfiguration
controllers:
  seed: {monitorPeriod: 40s}
  seedExtensionsCheck:
    conditionThresholds:
    - {type: ExtensionsReady, duration: 1m}
",
];

/// What may replace a word: the edges of each type, and YAML's own signs.
const WORD: &str = r#"-?(0|1|[0-9]{1,22}|2147483647|9223372036854775807)(|s|h|m|Ei|t|\.5|e308)|~|\.nan|true|""|\[\]|\{\}|\*team|&team|<<|!!binary|\||\n(---)?|[\t\u{a0}é#"'\[{]"#;

#[derive(Clone, Debug)]
enum Edit {
    Word(Index, String),
    Byte(Index, u8),
    CopyLine(Index, Index),
    DropLine(Index),
    Cut(Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        8 => (any::<Index>(), WORD).prop_map(|(at, word)| Edit::Word(at, word)),
        2 => any::<(Index, u8)>().prop_map(|(at, byte)| Edit::Byte(at, byte)),
        2 => any::<(Index, Index)>().prop_map(|(from, to)| Edit::CopyLine(from, to)),
        2 => any::<Index>().prop_map(Edit::DropLine),
        1 => any::<Index>().prop_map(Edit::Cut),
    ]
}

fn edited(mut bytes: Vec<u8>, edit: &Edit) -> Vec<u8> {
    let (length, mut lines) = (bytes.len(), bytes.split_inclusive(|it| *it == b'\n').collect::<Vec<_>>());
    match edit {
        _ if length == 0 => {}
        Edit::Word(at, word) => {
            // The next value, so that most of the file keeps its shape.
            let is_end = |it: &u8| b"\n,]}".contains(it);
            let after = |from: usize| Some(from + bytes[from..].windows(2).position(|it| it == b": ")? + 2);
            let start = after(at.index(length)).unwrap_or(0);
            let end = start + bytes[start..].iter().take_while(|it| !is_end(it)).count();
            bytes.splice(start..end, word.bytes());
        }
        Edit::Byte(at, byte) => bytes[at.index(length)] = *byte,
        Edit::CopyLine(from, to) => {
            lines.insert(to.index(lines.len()), lines[from.index(lines.len())]);
            return lines.concat();
        }
        Edit::DropLine(at) => {
            lines.remove(at.index(lines.len()));
            return lines.concat();
        }
        Edit::Cut(at) => bytes.truncate(at.index(length)),
    }
    bytes
}

thread_local! {
    static RULES: RefCell<Rules> = RefCell::new(tokio::runtime::Runtime::new().unwrap().block_on(rules(&Components::new())).unwrap());
}

fn judge(text: &str) -> Vec<(Verdict, Option<usize>, String)> {
    let findings = RULES.with_borrow_mut(|rules| file(text, rules));
    findings.into_iter().map(|it| (it.verdict, it.line, it.text)).collect()
}

#[test]
fn the_files_are_good_until_they_are_damaged() {
    for text in GOOD {
        let findings = judge(text);
        let has = |verdict| findings.iter().any(|it| it.0 == verdict);
        assert!(has(Verdict::Valid) && !has(Verdict::Mistake), "{findings:?}");
    }
}

#[test]
fn the_documents_of_a_file_share_one_limit_on_what_aliases_stand_for() {
    let document =
        format!("---\napiVersion: v1\nkind: A\na: &a {}\nb: [{}]\n", "x".repeat(1 << 16), "*a,".repeat(400));
    let findings = judge(&document.repeat(5));
    assert!(
        matches!(&findings[..], [_, _, (Verdict::Mistake, _, cause)] if cause.contains("64 MiB")),
        "{findings:?}"
    );
}

#[test]
fn texts_and_lists_are_held_to_the_lengths_of_their_schema() {
    let cases = [
        ("ControllerRegistration", "deployment: {deploymentRefs: [{name: ''}]}", "0 characters, and needs"),
        ("Seed", "provider: {type: t, region: r}, networks: {ipFamilies: [IPv4, IPv6, IPv4]}", "at most 2"),
    ];
    for (kind, spec, words) in cases {
        let findings = judge(&format!(
            "apiVersion: core.gardener.cloud/v1beta1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{{spec}}}\n"
        ));
        assert!(
            matches!(&findings[..], [(Verdict::Mistake, Some(4), cause)] if cause.contains(words)),
            "{findings:?}"
        );
    }
}

#[test]
fn a_session_job_is_checked_with_a_cluster_of_the_same_list() {
    let findings = judge(
        "apiVersion: v1
kind: List
items:
- apiVersion: flink.apache.org/v1beta1
  kind: FlinkDeployment
  metadata: {name: c}
  spec:
    image: i
    flinkVersion: v1_20
    serviceAccount: s
    jobManager: {resource: {memory: 1g, cpu: 1}}
    taskManager: {resource: {memory: 1g, cpu: 1}}
- apiVersion: flink.apache.org/v1beta1
  kind: FlinkSessionJob
  metadata: {name: j}
  spec:
    deploymentName: c
    job: {jarURI: 'https://example.com/j.jar', parallelism: 1, upgradeMode: savepoint}
",
    );
    assert!(
        matches!(&findings[..], [.., (Verdict::Mistake, _, cause)] if cause.contains("checkpointing.dir")),
        "{findings:?}"
    );
}

#[test]
fn indentation_by_no_break_spaces_is_not_taken_for_an_unused_section() {
    let pasted = GOOD[7].replace("\n  seed:", "\n\u{a0}\u{a0}seed:");
    let findings = judge(pasted.split("  seedExtensionsCheck").next().unwrap());
    assert!(
        matches!(&findings[..], [(Verdict::Mistake, Some(4), cause)] if cause.contains("no-break")),
        "{findings:?}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn a_damaged_file_is_judged_on_its_own_lines(good in 0..GOOD.len(), edits in vec(edit(), 1..4)) {
        if let Ok(text) = text::decode(&edits.iter().fold(GOOD[good].into(), edited)) {
            drop(manifests(&text));
            for (_, line, cause) in judge(&text) {
                let is_there = line.is_none_or(|line| (1..=text.lines().count() + 1).contains(&line));
                prop_assert!(is_there && !cause.contains("reader failed"), "{:?}: {}\n{}", line, cause, text);
            }
        }
    }
}
