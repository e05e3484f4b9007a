//! `trimtab check` on workloads, folders and charts' values.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;

use crate::{
    check::check,
    rig::{TRIMTAB, command, finish},
};

const JOB: &str = r#"apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    metadata:
      annotations:
        yunikorn.apache.org/task-group-name: all
        yunikorn.apache.org/schedulingPolicyParameters: gangSchedulingStyle=Hard
        yunikorn.apache.org/task-groups: '[{"name": "all", "minMember": 2, "minResource": {"cpu": "1"}}]'
    spec:
      schedulerName: trimtab
      containers: [{name: c, image: pause, resources: {requests: {cpu: 0.5}, limits: {nvidia.com/gpu: 1}}}]
"#;
const QUEUES: &str = "partitions: [{queues: [{name: a, submitacl: '*'}]}]\n";

#[tokio::test]
async fn a_pod_template_is_checked_wherever_a_kind_has_it() {
    let (head, spec) = JOB.split_at(JOB.find("spec:").unwrap());
    let nested = |key: &str| format!("{head}spec:\n  {key}\n    {}", spec.replace('\n', "\n    "));
    for good in [JOB.to_owned(), nested("jobTemplate:"), nested("replicatedJobs:\n  -")] {
        let ended = check(&good).await;
        assert!(ended.err.is_empty() && ended.out.starts_with("my.yaml:1: ok: Job train"), "{ended:?}");
        let line = good.lines().position(|it| it.contains("task-groups:")).unwrap() + 1;
        let place = format!("my.yaml:{line}: error: Job train: annotation yunikorn.apache.org/task-groups");
        check(good.replace("2,", "2")).await.failed_in_one_line(&[&place, "expected `,`"]);
    }
    let parameters = "yunikorn.apache.org/schedulingPolicyParameters";
    let tolerations = format!("tolerations: [{}]\n      containers", "{key: a},".repeat(600));
    let mistakes = [
        (
            "name: all",
            "name: other",
            r#":8: error: Job train: annotation yunikorn.apache.org/task-group-name: "other" is none"#,
        ),
        ("'", "", ":10: error: Job train: the value of yunikorn.apache.org/task-groups must be text"),
        ("kind: Job", "kind: job", "must be written Job"),
        ("name: train", "", "metadata.name is missing"),
        ("2,", "20000,", "the gang has more than"),
        ("cpu: 0.5", "cpu: half", "its pod cannot be read"),
        ("containers", &tolerations, "its pod has more than"),
        (
            parameters,
            "yunikorn.apache.org/user.info",
            ":9: error: Job train: annotation yunikorn.apache.org/user.info",
        ),
    ];
    for (old, new, words) in mistakes {
        check(JOB.replace(old, new)).await.failed_in_one_line(&[words]);
    }
    let warnings = [
        ("=Hard", "=hard", ":9: warning: Job train: annotation"),
        ("trimtab", "default-scheduler", "count only if its schedulerName"),
        (
            "spec:\n  template",
            "metadata: {name: second}\nspec:\n  template",
            ":4: warning: this key is repeated",
        ),
    ];
    for (old, new, words) in warnings {
        let ended = check(JOB.replace(old, new)).await;
        assert!(ended.code == Some(0) && ended.err.contains(words), "{ended:?}");
    }
}

#[tokio::test]
async fn of_a_repeated_key_the_last_is_checked_but_a_queue_file_may_have_none() {
    let twice = |first: &str, second: &str| {
        let head = "apiVersion: hnc.x-k8s.io/v1alpha2\nkind: HierarchicalResourceQuota\nmetadata: {name: a}";
        check(format!("{head}\nspec:\n  hard: {{memory: {first}}}\n  hard: {{memory: {second}}}\n"))
    };
    twice("1GB", "1G").await.ok();
    twice("1G", "1GB").await.failed(&["my.yaml:6: error", "1GB"]);
    check(QUEUES.repeat(2)).await.failed_in_one_line(&["my.yaml:2: error: duplicate"]);
}

#[tokio::test]
async fn the_queue_file_in_a_charts_values_is_checked() {
    for head in ["replicaCount: 1\nyunikornDefaults:\n", "scheduler:\n  config:\n"] {
        let values = format!("{head}    queues.yaml: |\n      # Ours.\n      {QUEUES}");
        assert!(check(&values).await.ok().contains("of a chart's values"));
        let limited = values.replace("'*'", "'*', limits: [{users: [ann ben], maxapplications: 1}]");
        check(limited).await.failed_in_one_line(&[r#"my.yaml:5: error: "ann ben" is not a user's name"#]);
    }
}

#[tokio::test]
async fn a_folder_is_searched_and_other_programs_files_in_it_do_not_fail() {
    let dir = TempDir::new().unwrap();
    let files = [
        (".git/broken.yaml", "["),
        ("README.md", "["),
        ("a/job.YML", JOB),
        ("chart/Chart.yaml", "apiVersion: v2"),
        ("chart/templates/job.yaml", "{{ if"),
        ("package.json", r#"{"name": "site"}"#),
        ("queues.yaml", QUEUES),
    ];
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    symlink(dir.path(), dir.path().join("a/loop.yaml")).unwrap();
    let run = async || finish(command(TRIMTAB, "check .").current_dir(&dir)).await;
    let out = run().await.ok();
    let told: Vec<_> = out.lines().map(|it| it.split(": ").take(2).collect::<Vec<_>>()).collect();
    let expected = [
        ["./a/job.YML:1", "ok"],
        ["./chart", "not checked"],
        ["./package.json:1", "not checked"],
        ["./queues.yaml:1", "ok"],
    ];
    assert_eq!(told, expected);
    fs::write(dir.path().join("a/more.yaml"), QUEUES.replace("name: a", "name: a.b")).unwrap();
    run().await.failed(&["./a/more.yaml:1: error: the queue name"]);
}
