//! What cannot work is one line, with the remedy, and exit code 1.

use std::{fs, net::TcpListener};

use trimtab_testkit::FaultProxy;

use crate::rig::{ADDRESSES, PLUGIN, Running, TRIMTAB, command, finish, kubeconfig, trimtab};

const COMMANDS: [&str; 4] =
    ["install --components tenancy", "run --components tenancy", "uninstall", "hns tree -A"];

#[tokio::test]
async fn a_missing_or_damaged_kubeconfig() {
    for line in COMMANDS {
        finish(&mut command(TRIMTAB, line))
            .await
            .failed_in_one_line(&["no kubeconfig was found", "--kubeconfig"]);
    }
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("config");
    let (name, tree) = (file.to_str().unwrap(), async || finish(&mut trimtab("hns tree -A", &file)).await);
    tree().await.failed_in_one_line(&[name, "No such file", "trimtab up"]);
    finish(command(PLUGIN, "tree -A").env("KUBECONFIG", name))
        .await
        .failed_in_one_line(&["KUBECONFIG names", name]);

    fs::write(&file, "users:\n- name: a\n  user: {token: hunter2\nclusters: 7\n").unwrap();
    let ended = tree().await;
    assert!(!ended.err.contains("hunter2"), "{ended:?}");
    ended.failed_in_one_line(&[name, "line "]);

    fs::write(&file, "contexts:\n- {name: staging, context: {cluster: gone}}\n").unwrap();
    tree().await.failed_in_one_line(&[name, "no current context", "--context", "staging"]);
    finish(&mut trimtab("hns tree -A --context staging", &file))
        .await
        .failed_in_one_line(&[r#"no cluster "gone""#]);
}

#[tokio::test]
async fn an_unknown_component_or_a_bad_option() {
    for verb in ["up", "install", "uninstall", "run"] {
        let ended = finish(&mut command(TRIMTAB, &format!("{verb} --components tenancy,nonesuch"))).await;
        ended.failed_in_one_line(&[r#"no component "nonesuch""#, "takes: tenancy"]);
    }
    let mut run = command(TRIMTAB, "run --components tenancy");
    finish(run.env("TRIMTAB_MANAGED_NAMESPACE_LABEL", "a("))
        .await
        .failed_in_one_line(&["--managed-namespace-label"]);
    finish(&mut command(TRIMTAB, "up --nodes 5001")).await.failed(&["--nodes"]);
    finish(&mut command(PLUGIN, "set a --root --parent b")).await.failed(&["--root", "--parent"]);
    finish(&mut command(PLUGIN, "set a -a -f")).await.failed(&["--forbidCascadingDeletion"]);
    finish(&mut command(PLUGIN, "tree")).await.failed(&["NAMESPACE"]);
}

#[tokio::test]
async fn a_server_that_is_down_or_silent() {
    let plane = Running::shared().await.plane;
    let proxy = FaultProxy::start(plane.config()).await.unwrap();
    let (file, server) = (kubeconfig(plane, &proxy.config()), proxy.config().cluster_url);
    let server = server.authority().unwrap().as_str();
    proxy.refuse_connections();
    for line in COMMANDS.into_iter().chain(["why pod/a", "status"]) {
        finish(&mut trimtab(line, &file)).await.failed_in_one_line(&["cannot reach", server, "--kubeconfig"]);
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("hns tree -A --request-timeout 1s --server {}", silent.local_addr().unwrap());
    finish(&mut trimtab(&line, &file)).await.failed_in_one_line(&["cannot reach", "no answer within 1s"]);
}

#[tokio::test]
async fn refused_credentials_and_missing_permissions() {
    let running = Running::shared().await;
    let stranger = kubeconfig(running.plane, &running.plane.config_for("stranger", &[]));
    let remedies =
        ["cluster administrator", "service account trimtab-system/trimtab", "cluster administrator", "ask a"];
    for (line, remedy) in COMMANDS.into_iter().zip(remedies) {
        finish(&mut trimtab(line, &stranger)).await.failed_in_one_line(&[r#""stranger""#, remedy]);
    }
    running.hns("tree -A --token expired").await.failed_in_one_line(&["refused the credentials", "log in"]);
}

#[tokio::test]
async fn settings_of_run_that_would_do_harm_or_cannot_work() {
    let running = Running::shared().await;
    let run = async |flags: &str| {
        finish(&mut trimtab(&format!("run --components tenancy {flags}"), &running.admin)).await
    };
    let unreachable = ADDRESSES.split_once("--webhook-url").unwrap().0;
    run(unreachable).await.failed_in_one_line(&["outside the cluster", "--webhook-url"]);
    run(&format!("{ADDRESSES} -n absent"))
        .await
        .failed_in_one_line(&[r#""absent" does not exist"#, "--namespace"]);
    let taken =
        ADDRESSES.replace("--console-address 127.0.0.1:0", &format!("--console-address {}", running.console));
    run(&taken).await.failed_in_one_line(&[&running.console, "--console-address"]);
}
