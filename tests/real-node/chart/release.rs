//! A release of the chart on the node, which shows its pods' logs if the test fails.

use std::{fs, process::Command};

use flink_rig::User;
use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::rig::{Process, Rig, from_xtask, image, kube_scheduler, output};

/// Not the default, so that nothing works by assuming that.
pub const HOME: &str = "platform";
pub const COMPONENTS: [&str; 5] = ["tenancy", "scheduler", "flink", "fleet-hub", "fleet-agent"];
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/trimtab");

/// `program` with the words of `line`, as the administrator unless they say otherwise.
pub fn command(program: &str, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(line.split_whitespace()).env("KUBECONFIG", from_xtask("TRIMTAB_NODE_KUBECONFIG"));
    command
}

/// What a command prints, or else its error.
pub fn attempt(program: &str, line: &str) -> Result<String, String> {
    let ended = command(program, line).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if ended.status.success() { Ok(text(&ended.stdout)) } else { Err(text(&ended.stderr)) }
}

pub struct Release {
    /// The administrator, in the release's namespace.
    pub home: User,
    _scheduler: Process,
}

impl Release {
    /// Installs every component, in one process.
    pub fn install(rig: &Rig) -> Self {
        let home = User { client: rig.client.clone(), namespace: HOME.into(), patience: super::PATIENCE };
        let release = Self { home, _scheduler: kube_scheduler() };
        let reference = image("trimtab");
        let (repository, tag) = reference.split_once(':').unwrap();
        let values = json!({
            "image": {"repository": repository, "tag": tag},
            // Twelve pods and the jobs must fit on two CPUs.
            "resources": {"requests": {"cpu": "10m"}},
            "scheduler": {"tenantQueues": true},
            "flink": {
                "gangs": true,
                "config": {
                    "kubernetes.operator.reconcile.interval": "5 s",
                    "kubernetes.operator.observer.progress-check.interval": "2 s",
                    "kubernetes.operator.observer.rest-ready.delay": "1 s",
                    "test.from": "the chart",
                },
            },
            "fleetHub": {"enabled": true},
            "fleetAgent": {"enabled": true},
        });
        let file = std::env::temp_dir().join("values.json");
        fs::write(&file, values.to_string()).unwrap();
        // Other tests leave CRDs and roles.
        let mut helm = Self::helm("install --create-namespace --take-ownership --force-conflicts");
        output(helm.arg(CHART).arg("--values").arg(file));
        release
    }

    fn helm(line: &str) -> Command {
        command("helm", &format!("{line} trimtab --namespace {HOME} --wait --timeout 3m"))
    }

    pub fn upgrade(setting: &str) {
        output(Self::helm("upgrade --reuse-values").args([CHART, "--set", setting]));
    }

    pub fn uninstall() {
        output(&mut Self::helm("uninstall"));
    }

    /// Waits until a pod that is there, and not one of `other_than`, holds the component's Lease. Returns that pod.
    pub async fn leader(&self, component: &str, other_than: &[Value]) -> Value {
        let (namespace, lease) = match component {
            "fleet-agent" => ("garden", "Lease/gardenlet-leader-election".into()),
            _ => (HOME, format!("Lease/trimtab-{component}")),
        };
        let reader = User { namespace: namespace.into(), ..self.home.clone() };
        eventually(&format!("a leader of {component}"), || async {
            let holder = reader.get(&lease).await["spec"]["holderIdentity"].as_str()?.to_owned();
            let pod = self.home.get(&format!("Pod/{}", holder.split('_').next()?)).await;
            let is_new = other_than.iter().all(|it| it["metadata"]["uid"] != pod["metadata"]["uid"]);
            (is_new && pod.is_object()).then_some(pod)
        })
        .await
    }

    /// Waits until there are just two ready pods for each of `accounts`, and returns them. None may have restarted.
    pub async fn pods_run_as(&self, accounts: &[String]) -> Vec<Value> {
        let mut wanted: Vec<_> =
            accounts.iter().chain(accounts).map(|it| format!("\"{it}\" true 0")).collect();
        wanted.sort();
        eventually(&format!("the pods {wanted:?}"), || async {
            let pods = self.home.list("Pod", "").await;
            let describe = |pod: &Value| {
                let (account, state) =
                    (&pod["spec"]["serviceAccountName"], &pod["status"]["containerStatuses"][0]);
                format!("{account} {} {}", state["ready"], state["restartCount"])
            };
            let mut found: Vec<_> = pods.iter().map(describe).collect();
            found.sort();
            if found == wanted { Ok(pods) } else { Err(format!("{found:?}")) }
        })
        .await
    }

    /// Fails if a pod has logged that it lacked a right.
    pub fn assert_nothing_was_forbidden(pods: &[Value]) {
        for name in pods.iter().map(|it| it["metadata"]["name"].as_str().unwrap()) {
            let log = attempt("kubectl", &format!("logs --namespace {HOME} {name}")).unwrap();
            let is_refusal = |line: &&str| {
                line.contains(&format!("\"system:serviceaccount:{HOME}:")) && line.contains("cannot")
            };
            assert_eq!(log.lines().find(is_refusal), None, "{name}");
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let show =
            |line: &str| println!("{line}:\n{}", attempt("kubectl", line).unwrap_or_else(|error| error));
        show("get pods,flinkdeployments --all-namespaces");
        show("get events --all-namespaces --field-selector type=Warning");
        show(&format!("logs --namespace {HOME} --selector app.kubernetes.io/part-of --prefix --tail 40"));
        // Webhooks that fail closed would fail the tests that follow.
        let _ = Self::helm("uninstall").output();
        let _ = attempt("kubectl", "delete deployments --all-namespaces --all --wait=false");
    }
}
