//! `trimtab up`: what it prints works, its state lasts, and nothing outlives it.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use trimtab_testkit::{Binaries, eventually};

use crate::rig::{Ended, Process, TRIMTAB, command, finish, http};

/// A user with the Kubernetes programs in a folder that is not on their `PATH`.
struct User {
    home: TempDir,
    dir: PathBuf,
}

impl User {
    async fn new() -> Self {
        let (home, found) = (TempDir::new().unwrap(), Binaries::locate(drop).await.unwrap());
        let helm = Binaries::helm(drop).await.unwrap();
        for program in [found.etcd, found.apiserver, found.controller_manager, found.kubectl, helm] {
            symlink(&program, home.path().join(program.file_name().unwrap())).unwrap();
        }
        Self { dir: home.path().canonicalize().unwrap().join("the user's cluster"), home }
    }

    fn up(&self, flags: &str) -> Command {
        let mut up = command(TRIMTAB, &format!("up {flags}"));
        up.env("KUBEBUILDER_ASSETS", self.home.path()).arg("--dir").arg(&self.dir);
        up
    }

    /// Pastes the printed `export` lines and then `line` into a new shell.
    async fn paste(&self, up: &Process, line: &str) -> Ended {
        let out = up.out();
        let script: Vec<_> = out.lines().filter(|line| line.starts_with("  export ")).chain([line]).collect();
        let mut shell = command("/bin/sh", "-c");
        finish(shell.arg(script.join("\n")).env("PATH", "/nonexistent").env("HOME", self.home.path())).await
    }

    /// The names and ids of the processes that work in the cluster's folder.
    fn processes(&self) -> Vec<(String, Pid)> {
        let ours = |entry: fs::DirEntry| {
            fs::read_link(entry.path().join("cwd")).ok().filter(|cwd| cwd.starts_with(&self.dir))?;
            let name = fs::read_to_string(entry.path().join("comm")).ok()?.trim().to_owned();
            Some((name, Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }
}

async fn share_the_studio(user: &User, up: &Process, [pods, why, more]: [&str; 3]) {
    let paste = async |line| user.paste(up, line).await;
    let phases = "kubectl get pods -A -l 'applicationId in (film,reports,sequel,thumbnails)' --no-headers";
    let are = async |wanted| {
        let listed = paste(phases).await.ok();
        ["Running", "Pending"].map(|phase| listed.matches(phase).count()) == wanted
    };
    eventually("two reports and the sequel to wait", || are([3 + 4 + 1, 2 + 2])).await;
    assert_eq!(paste(pods).await.ok().lines().count(), 1 + 13);
    assert!(paste("kubectl get pod thumbnails -n web -o yaml").await.ok().contains("trimtab.dev/Borrowing"));
    eventually("the gang's reason", || async { paste(why).await.ok().contains("queue-max") }).await;
    let typo = "kubectl annotate hrq studio -n studio trimtab.dev/queue-max=cpus=20 --overwrite";
    paste(typo).await.failed(&["trimtab.dev/queue-max", "names nothing that pods request"]);

    // The gang takes the last of render's quota, so a placeholder beside a member would be refused.
    let exact = r#"kubectl patch hrq share -n render --type merge -p '{"spec":{"hard":{"requests.cpu":10,"pods":5}}}'"#;
    paste(exact).await.ok();
    paste(more).await.ok();
    eventually("all to run", || are([12, 0])).await;
    let events = paste("kubectl get events -n render").await.ok();
    assert!(events.contains("sequel") && !events.contains("pod/tg-"), "{events}");
}

async fn wait_for_a_rack(user: &User, up: &Process, [pods, start, end]: [&str; 3]) {
    let paste = async |line| user.paste(up, line).await.ok();
    let listing_with = async |phases| {
        let listed = paste(pods).await;
        let counts = ["Running", "Pending"].map(|phase| listed.matches(phase).count());
        if counts == phases { Ok(listed) } else { Err(listed) }
    };
    eventually("pretrain to run and finetune to wait", || listing_with([3, 2])).await;
    let expected: Timestamp = eventually("an expected start", || async {
        let why = paste(start).await;
        let time =
            why.split_once("should start by ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        time.ok_or(why)
    })
    .await;
    let minutes = expected.duration_since(Timestamp::now()).as_mins();
    assert!((100..=121).contains(&minutes), "it should start in {minutes} minutes");

    paste(end).await;
    eventually("pretrain to go", || async { !paste(pods).await.contains("pretrain") }).await;
    let listed = eventually("finetune to run", || listing_with([2, 0])).await;
    assert!([" gpu-a-", " gpu-b-"].iter().any(|rack| listed.matches(rack).count() == 2), "{listed}");
}

fn assert_one_watch_for_each_resource(console: &str) {
    let watches: Vec<serde_json::Value> =
        serde_json::from_str(&http(console, "GET /diagnostics/informers", console).1).unwrap();
    for shared in ["pods", "nodes", "namespaces", "hierarchicalresourcequotas.hnc.x-k8s.io"] {
        assert_eq!(watches.iter().filter(|it| it["resource"] == shared).count(), 1, "{shared}: {watches:#?}");
    }
}

#[tokio::test]
async fn the_printed_commands_show_the_refusal_and_a_restart_keeps_the_state() {
    let user = User::new().await;
    let up = Process::start(&mut user.up(""));
    // Each step has a deadline of its own.
    for step in [
        "starting tenancy",
        "the demo of tenancy",
        "the demo of tenants",
        "the demo of gangs",
        "Ctrl-C stops",
    ] {
        up.printed(step).await;
    }
    let out = up.out();
    assert!(out.starts_with("ready"), "{out}");
    let printed: Vec<_> =
        out.lines().filter(|line| line.starts_with("  kubectl ") || line.starts_with("  trimtab ")).collect();
    let [tree, usage, one_more, pods, queued, why, listing, studio, gang, more, lab, start, end] =
        printed[..]
    else {
        panic!("{out}")
    };
    let refusal =
        r#"exceeded hierarchical quota in namespace "acme": "company", requested: pods=1, used: pods=4"#;
    assert!(user.paste(&up, tree).await.ok().starts_with("acme\n├── [s] research\n│   └── [s] vision\n"));
    assert!(user.paste(&up, usage).await.ok().contains("100%   4/4"));
    user.paste(&up, one_more).await.failed(&[refusal]);
    assert_eq!(user.paste(&up, pods).await.ok().lines().count(), 5);
    let listed = user.paste(&up, queued).await.ok();
    assert_eq!(["Running", "Pending"].map(|phase| listed.matches(phase).count()), [3, 1], "{listed}");
    assert!(user.paste(&up, why).await.ok().contains("root.batch.training"));
    assert!(user.paste(&up, listing).await.ok().contains("- name: training"));
    let address =
        |name| out.lines().find_map(|line| line.trim().strip_prefix(name)?.split('/').nth(2)).unwrap();
    let (console, waiting) =
        (address("console:"), "GET /ws/v1/partition/default/queue/root.batch.training/applications");
    assert!(http(console, waiting, console).1.contains(r#""allocationLog":[{"#));
    assert_eq!(http(console, waiting, "rebound.example").0, 403);
    eventually("the scheduler's metrics", || async {
        let (_, text) = http(address("metrics:"), "GET /metrics", "localhost");
        text.contains(r#"yunikorn_queue_app{queue="root.batch.training""#)
            && text
                .lines()
                .any(|it| it.starts_with("trimtab_informer_synced{") && it.ends_with(r#""pods"} 1.0"#))
    })
    .await;
    user.paste(&up, "kubectl delete pod train-1 -n batch").await.ok();
    user.paste(&up, "kubectl wait pod/train-3 -n batch --for=condition=Ready").await.ok();
    share_the_studio(&user, &up, [studio, gang, more]).await;
    wait_for_a_rack(&user, &up, [lab, start, end]).await;
    assert_one_watch_for_each_resource(console);
    finish(&mut user.up("")).await.failed_in_one_line(&["in use by another control plane"]);

    user.paste(&up, "kubectl delete pod cart -n checkout").await.ok();
    eventually("room for the pod", || async { user.paste(&up, one_more).await.code == Some(0) }).await;
    user.paste(&up, "kubectl wait pod/one-more -n vision --for=condition=Ready").await.ok();
    let log = fs::read_to_string(user.dir.join("logs/trimtab.log")).unwrap();
    assert!(log.contains("system:serviceaccount:trimtab-system:trimtab"), "{log}");
    assert_eq!(user.processes().len(), 3);
    let ended = up.signal(Signal::INT).await;
    assert_eq!(user.processes(), []);
    assert!(ended.err.lines().count() < 13, "{ended:#?}");
    ended.ok();

    // The webhooks of the first run are still registered, and fail closed.
    let up = Process::start(&mut user.up("--nodes 4"));
    up.printed("Ctrl-C stops").await;
    let kept = user.paste(&up, pods).await.ok();
    assert!(kept.contains("one-more") && !kept.contains("cart"), "{kept}");
    user.paste(&up, "kubectl run another -n vision --image=busybox").await.failed(&[refusal]);
    user.paste(&up, "trimtab hns create speech -n research && kubectl get node node-3").await.ok();

    let (_, manager) =
        user.processes().into_iter().find(|(name, _)| name.starts_with("kube-controller")).unwrap();
    kill_process(manager, Signal::KILL).unwrap();
    let error = up
        .ended()
        .await
        .failed(&["kube-controller-manager ended", "kube-controller-manager.log ends with:\n"]);
    assert!(error.split_once("ends with:").unwrap().1.lines().count() > 5, "{error}");
    assert_eq!(user.processes(), []);
}

#[tokio::test]
async fn a_signal_during_the_start_leaves_no_process_and_a_folder_that_still_works() {
    let user = User::new().await;
    for (step, signal) in [("starting kube-apiserver", Signal::INT), ("installing tenancy", Signal::TERM)] {
        let up = Process::start(&mut user.up("--no-demo"));
        up.printed(step).await;
        assert_ne!(user.processes(), []);
        up.signal(signal).await.ok();
        assert_eq!(user.processes(), []);
        if signal == Signal::INT {
            // Only at some moments does the signal leave etcd's data unusable. This does so every time.
            let log = user.dir.join("etcd/data/member/wal");
            fs::create_dir_all(&log).unwrap();
            fs::write(log.join("0000000000000000-0000000000000000.wal"), "cut short").unwrap();
        }
    }
    let flags = "--no-demo --nodes 0 --log-format json --components tenancy,fleet-hub";
    let up = Process::start(&mut user.up(flags));
    up.printed("Ctrl-C stops").await;
    user.paste(&up, "kubectl hns tree acme").await.failed(&["does not exist"]);
    assert!(fs::read_to_string(user.dir.join("logs/trimtab.log")).unwrap().starts_with("{\""));
    up.signal(Signal::KILL).await;
    eventually("the processes to go", || async { user.processes().is_empty() }).await;

    // The hub has roles in namespaces that tenancy guards, and its webhooks are down until it has started.
    let up = Process::start(&mut user.up(flags));
    up.printed("Ctrl-C stops").await;
    up.signal(Signal::INT).await.ok();
}

#[tokio::test]
async fn members_are_real_clusters_that_join_and_end_with_the_hub() {
    let user = User::new().await;
    let up = Process::start(&mut user.up("--components fleet-hub --members 2 --nodes 0"));
    up.printed("starting member-2").await;
    up.printed("Ctrl-C stops").await;
    let out = up.out();
    let printed: Vec<_> = out.lines().filter(|line| line.starts_with("  ")).collect();
    let [.., list, namespaces] = printed[..] else { panic!("{out}") };
    let listed = user.paste(&up, list).await.ok();
    assert!(listed.contains("member-1   Ready") && listed.contains("member-2   Ready"), "{listed}");
    let own = user.paste(&up, namespaces).await.ok();
    assert!(own.contains("garden") && !own.contains("seed-member-1"), "{own}");
    assert!(user.paste(&up, "helm version").await.ok().contains("v4."));
    assert_eq!(user.processes().len(), 9);
    up.signal(Signal::INT).await.ok();
    assert_eq!(user.processes(), []);
}

#[tokio::test]
async fn a_restart_keeps_its_ports_and_drops_the_webhooks_that_it_no_longer_serves() {
    let user = User::new().await;
    let start = async |flags: &str| {
        let up = Process::start(&mut user.up(&format!("--no-demo --nodes 0 {flags}")));
        up.printed("installing").await;
        up.printed("Ctrl-C stops").await;
        let links: Vec<_> = up.out().lines().filter(|it| it.contains("http://")).map(String::from).collect();
        (up, links)
    };
    let list = "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations -o 'jsonpath={..webhooks[*].name}'";
    let (up, links) = start("").await;
    let names = user.paste(&up, list).await.ok();
    assert!([".flink.", ".scheduler.", ".hnc."].iter().all(|it| names.contains(it)), "{names}");
    up.signal(Signal::INT).await.ok();

    let (up, again) = start("--components scheduler,flink --flink-webhooks=false").await;
    assert_eq!((again.len(), again), (2, links));
    let apply =
        concat!("kubectl apply -f ", env!("CARGO_MANIFEST_DIR"), "/../../examples/flink/application.yaml");
    eventually("a FlinkDeployment", || async { user.paste(&up, apply).await.code == Some(0) }).await;
    let names = user.paste(&up, list).await.ok();
    assert!(!names.is_empty() && names.split(' ').all(|it| it.contains(".scheduler.")), "{names}");
    up.signal(Signal::INT).await.ok();
}
