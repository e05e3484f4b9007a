//! `trimtab why` and `status` against one `trimtab up`, as its administrator and as a tenant. Also `completions`.

mod workloads;

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use trimtab_testkit::{Binaries, eventually};

use crate::rig::{Ended, Process, TRIMTAB, command, finish, trimtab};

struct Scene {
    up: Process,
    kubeconfig: PathBuf,
    dir: TempDir,
}

impl Scene {
    async fn start() -> Self {
        let (dir, found) = (TempDir::new().unwrap(), Binaries::locate(drop).await.unwrap());
        for program in [found.etcd, found.apiserver, found.controller_manager, found.kubectl] {
            symlink(&program, dir.path().join(program.file_name().unwrap())).unwrap();
        }
        let mut up =
            command(TRIMTAB, "up --components tenancy,scheduler,flink,fleet-hub --no-demo --flink-gangs");
        let up =
            Process::start(up.env("KUBEBUILDER_ASSETS", dir.path()).arg("--dir").arg(dir.path().join("up")));
        up.printed("Ctrl-C stops").await;
        let scene = Self { up, kubeconfig: dir.path().join("up/kubeconfig"), dir };
        scene.apply(include_str!("why.yaml")).await;
        eventually("the quotas to be in force", || async {
            let quotas = scene.kubectl("get hrq,resourcequotas -A -o json").await.json();
            quotas["items"].as_array().unwrap().iter().all(|it| it["status"]["hard"] == it["spec"]["hard"])
        })
        .await;
        let running = [
            ("shop", "first", "1"),
            ("rival-a", "rival-pod", "3"),
            ("lab", "first", "0"),
            ("rival-b", "rival-pod", "0"),
            ("batch", "first", "0"),
        ];
        let start = async |(namespace, name, cpu)| {
            scene.apply(pod(namespace, name, cpu)).await;
            scene
                .shows(&format!("why pod/{name} -n {namespace}"), &["Nothing blocks", "Running on node"])
                .await;
        };
        futures::future::join_all(running.map(start)).await;
        scene
    }

    async fn kubectl(&self, line: &str) -> Ended {
        let mut kubectl = command(self.dir.path().join("kubectl"), line);
        finish(kubectl.env("KUBECONFIG", &self.kubeconfig).env("HOME", self.dir.path())).await
    }

    /// Repeated, since subnamespaces and their accounts appear a moment after their anchors.
    async fn apply(&self, manifest: impl ToString) {
        let file = NamedTempFile::new_in(self.dir.path()).unwrap();
        fs::write(&file, manifest.to_string()).unwrap();
        let line = format!("apply --server-side --validate=false -f {}", file.path().display());
        eventually(&line, || async {
            Some(self.kubectl(&line).await).filter(|it| it.code != Some(0)).map_or(Ok(()), |it| Err(it.err))
        })
        .await;
    }

    async fn run(&self, line: &str) -> Ended {
        finish(&mut trimtab(line, &self.kubeconfig)).await
    }

    /// Repeats a command until its output holds each of `words`, with runs of spaces taken as one.
    async fn shows(&self, line: &str, words: &[&str]) -> String {
        let out = eventually(&format!("`{line}` to print {words:#?}"), || async {
            let ended = self.run(line).await;
            let text = ended.out.split(' ').filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
            let is_right = ended.code == Some(0) && words.iter().all(|word| text.contains(word));
            if is_right { Ok(ended.out) } else { Err(ended.out + &ended.err) }
        })
        .await;
        println!("$ trimtab {line}\n{out}");
        out
    }

    /// The administrator's answer as JSON, once the text holds `words` and the controller's history.
    async fn admin(&self, object: &str, words: &[&str]) -> Value {
        let led = ", led by the process at 127.0.0.1:";
        self.shows(&format!("why {object}"), &[words, &[led]].concat()).await;
        let answer = self.run(&format!("why {object} -o json")).await.json();
        assert_eq!(
            (&answer["controller"]["unreachable"], &answer["closed"]),
            (&Value::Null, &json!([])),
            "{answer:#}"
        );
        assert_eq!(answer["unread"], json!([]));
        answer
    }

    /// The same for the tenant, who gets no history and learns nothing of the other tenants.
    async fn tenant(&self, object: &str, words: &[&str]) -> Value {
        let forbidden = "the controller's history (leases in trimtab-system)";
        let text = self.shows(&format!("why {object} --as ann"), &[words, &[forbidden]].concat()).await;
        let answer = self.run(&format!("why {object} --as ann -o json")).await.json();
        assert_eq!((&answer["controller"], &answer["unread"]), (&Value::Null, &json!([])));
        for secret in ["rival", "Last run", "127.0.0.1"] {
            assert!(!text.contains(secret) && !answer.to_string().contains(secret), "{text}{answer:#}");
        }
        answer
    }
}

fn pod(namespace: &str, name: &str, cpu: &str) -> Value {
    let container =
        json!({ "name": "c", "image": "i", "resources": { "requests": { "cpu": cpu, "memory": "2Gi" } } });
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": namespace, "name": name },
        "spec": { "schedulerName": "trimtab", "containers": [container] },
    })
}

fn flink(kind: &str, namespace: &str, name: &str, spec: &Value) -> Value {
    let metadata = json!({ "namespace": namespace, "name": name });
    json!({ "apiVersion": "flink.apache.org/v1beta1", "kind": kind, "metadata": metadata, "spec": spec })
}

/// A JobManager and, for a job, three TaskManagers, of one CPU each.
fn cluster(namespace: &str, name: &str, job_state: Option<&str>) -> Value {
    let role = json!({ "resources": { "requests": { "cpu": "1", "memory": "1Gi" } } });
    let mut spec = json!({ "image": "i", "flinkVersion": "v2_2", "serviceAccount": "default", "jobManager": role, "taskManager": role });
    if let Some(state) = job_state {
        spec["job"] = json!({ "jarURI": "local:///job.jar", "parallelism": 3, "state": state });
    }
    flink("FlinkDeployment", namespace, name, &spec)
}

#[tokio::test]
async fn each_kind_is_explained_to_an_administrator_and_to_a_tenant() {
    let scene = Scene::start().await;
    a_pod_in_a_full_tenant_queue(&scene).await;
    a_pod_in_a_full_queue_of_the_file(&scene).await;
    quotas(&scene).await;
    a_gang_above_its_queues_maximum(&scene).await;
    a_cluster_that_a_quota_refuses(&scene).await;
    anchors(&scene).await;
    a_seed(&scene).await;
    workloads::all(&scene).await;
    status(&scene).await;
    mistakes(&scene).await;
}

async fn a_pod_in_a_full_tenant_queue(scene: &Scene) {
    scene.apply(pod("shop", "second", "1")).await;
    let words = [
        "pod/second in shop is blocked: it needs 1 cpu, and queue root.acme has 4 of its maximum of 4 in use.",
        r#"the annotation trimtab.dev/queue-max: "cpu=4" of hrq/company in acme"#,
        "3 in rival-a: pod/rival-pod (3)",
    ];
    let answer = scene.admin("po/second -n shop", &words).await;
    assert_eq!(answer["controller"]["application"]["queue"], "root.acme.shop");
    let words =
        ["root.acme has no room within its maximum of 4.", "1 in shop: pod/first (1)", "pods in acme"];
    let answer = scene.tenant("pods second -n shop", &words).await;
    assert_eq!((&answer["held"], &answer["holds"][0]["limits"][0]["used"]), (&json!(true), &Value::Null));
    assert_eq!(
        scene.tenant("pod/first -n shop", &["Nothing blocks pod/first in shop."]).await["held"],
        false
    );
}

async fn a_pod_in_a_full_queue_of_the_file(scene: &Scene) {
    scene.apply(pod("batch", "second", "0")).await;
    let words =
        ["queue root.nightly has 2Gi of its maximum of 2Gi in use", "yunikorn-configs", "pod/first (2Gi)"];
    scene.admin("pod/second -n batch", &words).await;
}

async fn quotas(scene: &Scene) {
    let full = ["in corp is full, with 2 of 2 pods in use.", "1 in rival-b: pod/rival-pod (1)"];
    for quota in ["hrq/company -n corp", "hrq/team -n lab", "quota/hrq.hnc.x-k8s.io -n lab"] {
        let answer = scene.admin(quota, &full).await;
        assert_eq!(answer["holds"].as_array().unwrap().len(), 1, "{answer:#}");
        assert!(answer["controller"]["runs"][0]["causes"][0].is_string(), "{answer:#}");
    }
    let words = ["Nothing that you can see blocks", "pods 1/9", "hierarchicalresourcequotas in corp"];
    scene.tenant("hrq/team -n lab", &words).await;
    scene.admin("hrq/team -n shop", &["Nothing blocks hierarchicalresourcequota/team in shop."]).await;
    let words =
        ["resourcequota/own in batch is full, with 2 of 2 pods", "2 in batch: pod/first (1), pod/second (1)"];
    scene.shows("why resourcequota/own -n batch", &words).await;
}

async fn a_gang_above_its_queues_maximum(scene: &Scene) {
    scene.apply(cluster("shop", "large", Some("running"))).await;
    let words = [
        "large in shop is blocked: its gang needs 4 cpu, which is above the maximum of 3 of queue root.acme.shop.",
        r#"the annotation trimtab.dev/queue-max: "cpu=3" of hrq/team in shop"#,
        "1 in shop: pod/first (1)",
    ];
    let history = ["Last run: ", "(flinkdeployments)", "Last error: ", "Next run: "];
    let answers = [
        scene.admin("flinkdep/large -n shop", &[&words[..], &history].concat()).await,
        scene.tenant("FlinkDeployment/large -n shop", &words).await,
    ];
    for answer in answers {
        let limit = &answer["holds"][0]["limits"][0];
        let figures =
            ["queue", "resource", "maximum", "needed", "used", "forGang"].map(|field| &limit[field]);
        assert_eq!(json!(figures), json!(["root.acme.shop", "cpu", "3", "4", "1", true]));
    }
    let spec = json!({ "jobReference": { "kind": "FlinkDeployment", "name": "large" }, "checkpoint": {} });
    scene.apply(flink("FlinkStateSnapshot", "shop", "early", &spec)).await;
    let words = ["early in shop has an error: the job is not running."];
    assert_eq!(scene.tenant("flinksnp/early -n shop", &words).await["warnings"], json!([]));

    scene.apply(cluster("shop", "paused", Some("suspended"))).await;
    scene.tenant("flinkdep/paused -n shop", &["Nothing blocks flinkdeployment/paused in shop."]).await;
}

async fn a_cluster_that_a_quota_refuses(scene: &Scene) {
    scene.apply(cluster("lab", "session", None)).await;
    let spec = json!({ "deploymentName": "session", "job": { "jarURI": "https://jars.example/job.jar", "parallelism": 1 } });
    scene.apply(flink("FlinkSessionJob", "lab", "job", &spec)).await;
    let words =
        ["hrq/company in corp has 2 of its maximum of 2 in use", "deployment/session cannot create its pods"];
    scene.admin("flinkdep/session -n lab", &[&words[..], &["1 in rival-b"]].concat()).await;
    for object in ["flinkdep/session -n lab", "sessionjob/job -n lab"] {
        scene
            .tenant(
                object,
                &[&words[..], &["1 in lab: pod/first (1)", "1 more that is not visible to you"]].concat(),
            )
            .await;
    }
    scene.admin("hrq/team -n lab", &["replicaset/session-", words[0]]).await;
    scene.tenant("hrq/team -n lab", &["replicaset/session-", words[0]]).await;
}

async fn anchors(scene: &Scene) {
    let is_in_force = || async {
        scene.kubectl("create namespace blocked --dry-run=server").await.err.contains("this name")
    };
    eventually("the policy", is_in_force).await;
    scene.run("hns create blocked -n shop").await.ok();
    let words = [
        "blocked in shop cannot have its namespace, since the API server refuses to create it.",
        r"not \u{1b}[31mthis name",
        "Next run: in ",
    ];
    let answer = scene.admin("subns/blocked -n shop", &words).await;
    assert_eq!(answer["controller"]["lastError"]["overcome"], false);
    scene.tenant("subns/blocked -n shop", &["refuses to create it", "this name"]).await;
    scene.admin("subnamespaceanchors.hnc.x-k8s.io/shop -n acme", &["Nothing blocks", "Last error: "]).await;
}

async fn a_seed(scene: &Scene) {
    scene.admin("seed/east", &["seed/east has never heard from its agent.", "(fleet-"]).await;
    scene
        .run("why seed/east --as ann")
        .await
        .failed_in_one_line(&["permission denied: you cannot get seed/east"]);
}

async fn status(scene: &Scene) {
    let words = [
        "fleet-hub the process at 127.0.0.1:",
        "(tenancy, scheduler, flink, fleet-hub)",
        "tenancy-anchors",
        "AGE",
    ];
    scene.shows("status", &words).await;
    let console = scene.up.out().split_whitespace().find(|it| it.starts_with("http://")).unwrap().to_owned();
    for line in ["status -o json".to_owned(), format!("status -o json --as ann --console {console}")] {
        let processes = scene.run(&line).await.json()["processes"].take();
        let [process] = &processes.as_array().unwrap()[..] else { panic!("{processes:#}") };
        let has =
            |list: &str, test: &dyn Fn(&Value) -> bool| process[list].as_array().unwrap().iter().any(test);
        assert!(
            has("watches", &|it| it["resource"] == "namespaces" && it["ageSeconds"].is_f64()),
            "{process:#}"
        );
        assert!(
            has("controllers", &|it| it["name"] == "flinkdeployments" && it["depth"].is_u64()),
            "{process:#}"
        );
    }
    let tenants = scene.run("status --as ann").await;
    assert!(
        tenants.out.contains("Permission denied: you cannot read leases in trimtab-system"),
        "{tenants:?}"
    );
    assert!(!format!("{tenants:?}").contains("127.0.0.1"), "{tenants:?}");
    tenants.failed(&["the leaders cannot be read"]);
    let bobs = scene.run("status -n batch --as bob").await;
    assert!(bobs.out.contains("nobody: pod batch/leader"), "{bobs:?}");
    bobs.failed(&["has no leader", "permission denied: you cannot use pods/portforward on leader"]);
    scene.run("status -n batch").await.failed(&[r#"cannot forward a port: pods "leader" not found"#]);
}

async fn mistakes(scene: &Scene) {
    let cases = [
        ("why gizmo/web", r#"this cluster has no kind "gizmo""#),
        ("why web", "write KIND/NAME"),
        ("why hrq/none -n shop", "hierarchicalresourcequota/none in shop does not exist"),
        ("why pod/none", "pod/none in default does not exist"),
        ("why pod/rival-pod -n rival-a --as ann", "permission denied: you cannot get pod/rival-pod"),
        ("status -n shop", r#"no component or operator has run in namespace "shop""#),
    ];
    for (line, words) in cases {
        scene.run(line).await.failed_in_one_line(&[words]);
    }
}

#[tokio::test]
async fn bash_completes_commands_from_the_printed_script() {
    let script = finish(&mut command(TRIMTAB, "completions bash")).await.ok();
    let (file, mut bash) = (NamedTempFile::new().unwrap(), command("bash", "--norc"));
    let ask = r#"COMP_WORDS=(trimtab wh) COMP_CWORD=1; _trimtab trimtab wh trimtab; echo "${COMPREPLY[@]}""#;
    fs::write(&file, format!("{script}\n{ask}")).unwrap();
    assert_eq!(finish(bash.arg(file.path())).await.ok(), "why\n");
    finish(&mut command(TRIMTAB, "completions tcsh")).await.failed(&["zsh", "fish"]);
}
