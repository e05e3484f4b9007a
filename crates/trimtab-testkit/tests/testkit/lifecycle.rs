//! Starting, restarting and ending planes of their own.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

use kube::{Api, Client};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use trimtab_testkit::{ControlPlane, ControlPlaneBuilder, Error, Progress, eventually, missing_part};

use crate::{create, rig::soon};

fn small() -> ControlPlaneBuilder {
    ControlPlane::builder().controller_manager(false)
}

fn process_ids(plane: &ControlPlane) -> [u32; 2] {
    ["etcd", "kube-apiserver"].map(|program| plane.process_id(program).unwrap())
}

/// A zombie counts as gone: reaping an orphan is up to the system.
fn is_running(id: u32) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &id.to_string()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

#[tokio::test]
async fn a_start_logs_no_warning_or_error() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(log.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    let plane = small().start().await.unwrap();
    let client = plane.client();
    assert_eq!(fs::read_to_string(&log).unwrap(), "");
    plane.stop().await;
    assert!(client.apiserver_version().await.is_err());
    assert!(fs::read_to_string(&log).unwrap().contains("ERROR"), "a refused connection is no longer logged");
}

#[tokio::test]
async fn a_kept_folder_has_one_owner_and_survives_restarts() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("a folder");
    let plane = small().dir(&dir).start().await.unwrap();
    let (first_config, ids) = (plane.config(), process_ids(&plane));
    create(&Api::default_namespaced(plane.client()), "kept").await.unwrap();
    assert!(matches!(small().dir(&dir).start().await, Err(Error::FolderInUse(_))));
    for private in ["", "etcd", "kubeconfig", "pki/ca.key", "logs/etcd.log"] {
        assert_eq!(dir.join(private).metadata().unwrap().permissions().mode() & 0o077, 0, "{private}");
    }
    plane.stop().await;
    assert!(!ids.into_iter().any(is_running));

    let plane = small().dir(&dir).start().await.unwrap();
    plane.restart_apiserver().await;
    let maps = Api::default_namespaced(Client::try_from(first_config).unwrap());
    assert_eq!(crate::code(create(&maps, "kept").await), 409);

    let etcd = plane.process_id("etcd");
    plane.restart_etcd().await;
    assert_ne!(plane.process_id("etcd"), etcd);
    eventually("the ConfigMap that was stored before", || maps.get("kept")).await;
}

#[tokio::test]
async fn a_folder_that_is_not_ours_is_refused_untouched() {
    for (name, complaint) in [("trimtab-format", "this version reads"), ("kubeconfig", "not ours")] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(name), "99").unwrap();
        let error = small().dir(dir.path()).start().await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), "99");
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_failed_start_quotes_the_log_of_the_program_that_failed() {
    let error = small().apiserver_arg("--no-such-flag").start().await.unwrap_err().to_string();
    assert!(error.starts_with("kube-apiserver ended") && error.contains("--no-such-flag"), "{error}");
}

#[tokio::test]
async fn a_port_lost_in_a_race_is_replaced() {
    let dir = tempfile::tempdir().unwrap();
    // Below the ports that the system and other planes pick from.
    let port = (15_000..20_000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap();
    fs::write(dir.path().join("trimtab-format"), "1").unwrap();
    fs::write(dir.path().join("port"), port.to_string()).unwrap();
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let rivals = attempts.clone();
    let take_port = move |step| {
        if step == Progress::Starting("kube-apiserver") {
            rivals.lock().push(TcpListener::bind(("127.0.0.1", port)));
        }
    };
    let plane = small().dir(dir.path()).on_progress(take_port).start().await.unwrap();
    assert_ne!(plane.config().cluster_url.port_u16(), Some(port));
    assert!(attempts.lock().len() >= 2);
}

#[tokio::test]
async fn a_death_is_noticed_and_dropping_leaves_nothing() {
    let plane = small().streaming_lists(false).start().await.unwrap();
    assert!(!plane.supports_streaming_lists());
    let (dir, ids) = (plane.dir().to_owned(), process_ids(&plane));
    assert!(ids.into_iter().all(is_running));
    kill_process(Pid::from_raw(ids[0].cast_signed()).unwrap(), Signal::KILL).unwrap();
    assert!(matches!(soon(plane.failed()).await, Error::Process { program: "etcd", .. }));
    drop(plane);
    assert!(!ids.into_iter().any(is_running) && !dir.exists());
}

const AS_CHILD: &str = "TRIMTAB_TEST_AS_CHILD";

/// This test binary again, to run one test in its other role.
fn child(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test]).env(AS_CHILD, "1");
    command
}

#[tokio::test]
async fn nothing_outlives_an_owner_that_is_killed() {
    if std::env::var_os(AS_CHILD).is_some() {
        let plane = small().start().await.unwrap();
        eprintln!("{}", serde_json::json!([plane.dir(), process_ids(&plane)]));
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut command = child("lifecycle::nothing_outlives_an_owner_that_is_killed");
    command.arg("--nocapture").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut owner = command.spawn().unwrap();
    let line = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (dir, ids): (String, [u32; 2]) = serde_json::from_str(&line).unwrap();
    assert!(ids.into_iter().all(is_running) && Path::new(&dir).exists());
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually("the programs to end", || async { !ids.into_iter().any(is_running) }).await;
    eventually("the folder to go", || async { !Path::new(&dir).exists() }).await;
}

#[test]
fn a_missing_part_is_said_aloud_and_fails_under_ci() {
    if std::env::var_os(AS_CHILD).is_some() {
        return missing_part("a unicorn");
    }
    let run = |ci| child("lifecycle::a_missing_part_is_said_aloud_and_fails_under_ci").env("CI", ci).output();
    let skipped = run("").unwrap();
    assert!(skipped.status.success() && String::from_utf8_lossy(&skipped.stderr).contains("needs a unicorn"));
    assert!(!run("true").unwrap().status.success());
}
