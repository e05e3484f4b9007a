//! Replicas as real processes, which are this test program run again: signals, faults and logs.

use std::{process::Stdio, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::{ApiResource, DynamicObject, GroupVersionKind},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{process::Command, time::Instant};
use trimtab::{Action, Cluster, Controller, Election, Key, Manager, Writer};
use trimtab_testkit::{AuditEntry, FaultProxy, Match, Verb, eventually, write_kubeconfig};

use crate::{
    leadership::{renewals, several},
    replica::{Site, soon},
    support::object,
};

#[path = "../../examples/greeting.rs"]
mod greeting;

/// Says what the process is to be: `greeting`, or a writer's timing and log format, as in `quick json`.
const ROLE: &str = "TRIMTAB_TEST_ROLE";

#[test]
#[ignore = "not a test: the other tests here run it as their child process"]
fn child() {
    let Ok(role) = std::env::var(ROLE) else { return };
    // Our parent holds the other end, so we do not outlive it however it ends.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(2);
    });
    match role.split_once(' ') {
        Some((timing, logs)) => keep_writing(timing == "quick", logs).unwrap(),
        None => greeting::main().unwrap(),
    }
}

/// Writes to the ConfigMap `run` from a reconciler, and to `task` from a task that is never cancelled,
/// so that only the writer's own check of the Lease holds it back.
#[tokio::main(flavor = "current_thread")]
async fn keep_writing(quick: bool, logs: &str) -> anyhow::Result<()> {
    /// The field manager puts the time of the call into the audit log.
    async fn write(writer: &Writer, key: &Key) -> trimtab::Result<ConfigMap> {
        tokio::time::sleep(Duration::from_millis(25)).await;
        let now = Timestamp::now().as_microsecond().to_string();
        writer.of().field_manager(&now).patch(key, &Patch::Merge(json!({ "data": { "at": now } }))).await
    }

    trimtab::init_logs(logs.parse()?, "warn")?;
    let (cluster, second) = (Cluster::infer().await?, Duration::from_secs(1));
    let name = cluster.default_namespace();
    let election =
        if quick { Election::new(second * 3, second * 2, second / 4)? } else { Election::default() };
    let manager = Manager::builder(&name, &cluster).election(election).build()?;
    let maps = cluster.select::<ConfigMap>().namespace(&name).field("metadata.name", "run").informer()?;
    let controller = Controller::from_fn("writer", |key: Key, context| async move {
        tracing::warn!(answer = 42, "about to write");
        write(context.writer(), &key).await?;
        Ok(Action::Done)
    });
    manager.add(controller.reconciles(&maps))?;
    let writer = manager.main_component().writer().clone();
    manager.spawn("heedless", async move {
        loop {
            let _ = write(&writer, &Key::new(&name, "task")).await;
        }
    });
    Ok(manager.run().await?)
}

/// A child with an identity and a proxy of its own.
struct Process {
    child: tokio::process::Child,
    proxy: FaultProxy,
    folder: tempfile::TempDir,
}

impl Process {
    async fn start(site: &Site, user: &str, role: &str) -> Self {
        let mut config = site.plane.config_for(user, &["system:masters"]);
        config.default_namespace.clone_from(&site.name);
        let (proxy, folder) = (FaultProxy::start(config).await.unwrap(), tempfile::tempdir().unwrap());
        let kubeconfig = folder.path().join("kubeconfig");
        write_kubeconfig(&proxy.config(), &kubeconfig).unwrap();
        let file = |name| std::fs::File::create(folder.path().join(name)).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["processes::child", "--exact", "--ignored", "--nocapture"]);
        command.env_clear().env(ROLE, role).env("KUBECONFIG", kubeconfig).env("RUST_LOG", "");
        command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr")).kill_on_drop(true);
        Self { child: command.spawn().unwrap(), proxy, folder }
    }

    fn signal(&self, signal: Signal) {
        let id = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(id, signal).unwrap();
    }

    fn output(&self, stream: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(stream)).unwrap()
    }

    async fn ends_well(&mut self) {
        // Waiting would close it.
        let _stdin = self.child.stdin.take();
        assert!(soon("the exit", self.child.wait()).await.unwrap().success(), "{}", self.output("stderr"));
    }

    /// Waits until it has been heard at the Lease a few more times.
    async fn contends(&self) {
        several(&self.proxy, &Match::any().resource("leases")).await;
    }
}

fn reconcile_writes() -> Match {
    Match::verb(Verb::Patch).name("run").when(|write| write.status == Some(200))
}

async fn writers_site(prefix: &str) -> Site {
    let site = Site::new(prefix).await;
    site.create("run").await.unwrap();
    site.create("task").await.unwrap();
    site
}

/// Waits until one of `processes`, other than `except`, has made several writes from now on.
async fn leader(processes: &[Process], except: Option<usize>) -> usize {
    let now = Instant::now();
    let writes = reconcile_writes().when(move |write| write.time > now);
    let writing = |at: &usize| Some(*at) != except && processes[*at].proxy.count(&writes) >= 5;
    eventually("a leader that writes", || async { (0..processes.len()).find(writing) }).await
}

#[tokio::test]
async fn a_leader_that_is_killed_paused_or_cut_off_begins_no_write_once_it_is_deposed() {
    let (site, mut processes) = (writers_site("depose").await, Vec::new());
    for user in ["a", "b", "c"] {
        processes.push(Process::start(&site, user, "quick text").await);
    }
    let killed = leader(&processes, None).await;
    processes[killed].signal(Signal::KILL);
    let paused = leader(&processes, Some(killed)).await;
    processes[killed] = Process::start(&site, "restarted", "quick text").await;

    processes[paused].signal(Signal::STOP);
    let cut_off = leader(&processes, Some(paused)).await;
    processes[paused].signal(Signal::CONT);
    processes[paused].contends().await;

    processes[cut_off].proxy.freeze_network();
    leader(&processes, Some(cut_off)).await;
    processes[cut_off].proxy.heal();
    processes[cut_off].contends().await;
    leader(&processes, None).await;
    drop(processes);

    let mut audit = site.plane.audit();
    audit.retain(|entry| entry.namespace == site.name);
    audit.sort_by_key(|entry| entry.received);
    let mut terms: Vec<_> = audit.iter().filter(|it| it.resource == "leases" && it.code < 300).collect();
    terms.dedup_by_key(|claim| &claim.user);
    assert!(terms.len() >= 4, "{terms:#?}");
    let led_at = |write: &AuditEntry, time: Timestamp| {
        terms.iter().rfind(|claim| claim.received <= time).is_some_and(|claim| claim.user == write.user)
    };
    let writes: Vec<_> =
        audit.iter().filter(|it| it.resource == "configmaps" && it.verb == "patch").collect();
    assert!(["run", "task"].iter().all(|name| writes.iter().filter(|it| it.name == *name).count() >= 10));
    let late: Vec<_> = writes.iter().filter(|write| !led_at(write, write.received)).collect();
    for write in &late {
        let begun =
            Timestamp::from_microsecond(write.uri.rsplit_once('=').unwrap().1.parse().unwrap()).unwrap();
        assert!(led_at(write, begun), "begun at {begun}: {write:#?}\nterms: {terms:#?}");
    }
    println!("{} writes in {} terms, of which {} landed late", writes.len(), terms.len(), late.len());
}

#[tokio::test]
async fn after_sigterm_the_successor_does_not_wait_for_the_lease_to_run_out() {
    let site = writers_site("handover").await;
    let mut first = Process::start(&site, "first", "default text").await;
    several(&first.proxy, &reconcile_writes()).await;
    let second = Process::start(&site, "second", "default text").await;
    // The standby has just looked at the Lease, which is the worst moment.
    second.contends().await;

    let signalled = Instant::now();
    first.signal(Signal::TERM);
    first.ends_well().await;
    let write =
        eventually("the successor", || async { second.proxy.requests(&reconcile_writes()).first().cloned() })
            .await;
    println!("the hand-over took {:?}", write.time - signalled);

    let release = first.proxy.requests(&renewals()).pop().unwrap();
    let record: Value = serde_json::from_slice(&release.body).unwrap();
    assert_eq!((release.status, &record["spec"]["holderIdentity"]), (Some(200), &Value::Null));
    let promised = Duration::from_secs(record["spec"]["leaseDurationSeconds"].as_u64().unwrap());
    assert!(write.time < release.time + promised);
}

#[tokio::test]
async fn a_log_line_names_its_controller_and_key_in_text_and_in_json_at_any_level() {
    let first_line = async |role| {
        let site = writers_site("logs").await;
        let process = Process::start(&site, "logger", role).await;
        several(&process.proxy, &reconcile_writes()).await;
        let line =
            process.output("stderr").lines().find(|line| line.contains("about to write")).map(str::to_owned);
        (line.unwrap(), format!("{}/run", site.name))
    };
    let ((text, text_key), (line, key)) =
        tokio::join!(first_line("default text"), first_line("default json"));
    let wanted =
        format!(r#" WARN reconcile{{controller="writer" key={text_key}}}: about to write answer=42"#);
    assert!(text.ends_with(&wanted), "{text}");
    let line: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(
        json!([line["level"], line["message"], line["answer"], line["span"]]),
        json!(["WARN", "about to write", 42, { "name": "reconcile", "controller": "writer", "key": key }])
    );
}

#[tokio::test]
async fn the_greeting_example_keeps_its_config_map_and_says_goodbye() {
    let site = Site::new("greeting").await;
    let mut program = Process::start(&site, "greeter", "greeting").await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Greeting"));
    let greetings = Api::<DynamicObject>::namespaced_with(site.plane.client(), &site.name, &resource);
    let greeting = object(json!({
        "apiVersion": "example.com/v1", "kind": "Greeting", "metadata": { "name": "hi" }, "spec": { "who": "world" },
    }));
    let (maps, params) = (site.api::<ConfigMap>(), PostParams::default());
    eventually("the CRD", || greetings.create(&params, &greeting)).await;
    let greets = async || {
        eventually("the greeting", || async {
            maps.get("hi").await.ok().filter(|map| json!(map.data) == json!({ "text": "Hello, world!" }))
        })
        .await
    };
    let map = greets().await;
    let stored = greetings.get("hi").await.unwrap();
    assert_eq!(stored.finalizers(), ["example.com/farewell"]);
    assert_eq!(Some(&map.owner_references()[0].uid), stored.metadata.uid.as_ref());

    maps.patch("hi", &PatchParams::default(), &Patch::Merge(json!({ "data": { "text": "x" } })))
        .await
        .unwrap();
    greets().await;
    maps.delete("hi", &DeleteParams::default()).await.unwrap();
    assert_ne!(greets().await.uid(), map.uid());

    greetings.delete("hi", &DeleteParams::default()).await.unwrap();
    eventually("its removal", || async { greetings.get_opt("hi").await.unwrap().is_none() }).await;
    program.signal(Signal::INT);
    program.ends_well().await;
    assert!(program.output("stdout").contains("Goodbye, world!"));
}
