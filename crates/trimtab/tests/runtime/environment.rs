//! What a program takes from its process: the executable's name, and the proxy variables.

use std::path::Path;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};
use trimtab::{Children, Cluster, Key, Manager};
use trimtab_testkit::write_kubeconfig;

use crate::support::{Rig, Widget, object};

/// Says what the process is to do: `proxy`, or `apply` and the keys of a ConfigMap.
const ROLE: &str = "TRIMTAB_TEST_ROLE";

#[tokio::test]
#[ignore = "not a test: the other tests here run it as their child process"]
async fn child() {
    let Ok(role) = std::env::var(ROLE) else { return };
    let Some(keys) = role.strip_prefix("apply ") else {
        return println!("proxied: {}", kube::Config::infer().await.unwrap().proxy_url.is_some());
    };
    let cluster = Cluster::infer().await.unwrap();
    let namespace = cluster.default_namespace();
    let owner = cluster.select::<Widget>().get(&Key::new(&namespace, "owner")).await.unwrap().unwrap();
    let manager = Manager::builder("stable", &cluster).election(None).build().unwrap();
    let data: Value = keys.split(' ').map(|key| (key.to_owned(), json!("1"))).collect();
    let map =
        |name| object::<ConfigMap>(json!({"metadata": {"namespace": namespace, "name": name}, "data": data}));
    let (writer, maps) = (manager.main_component().writer(), cluster.select().namespace(&namespace));
    Children::new(&maps.informer().unwrap()).apply(writer, &owner, [map("child")]).await.unwrap();
    writer.apply(&map("plain")).await.unwrap();
}

/// Runs this program as `name`, and returns what it printed.
async fn run(name: &str, role: &str, config: &kube::Config, variables: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap();
    let (program, kubeconfig) = (folder.path().join(name), folder.path().join("kubeconfig"));
    std::fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
    write_kubeconfig(config, &kubeconfig).unwrap();
    let mut command = Command::new(program);
    command.args(["environment::child", "--exact", "--ignored", "--nocapture"]).kill_on_drop(true);
    command.env_clear().env(ROLE, role).env("KUBECONFIG", kubeconfig).envs(variables.iter().copied());
    let output = crate::replica::soon("the child", command.output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn site() -> (Rig, kube::Config) {
    let rig = Rig::new().await;
    rig.put_widget("owner", json!({"size": 1})).await;
    let mut config = rig.plane.config();
    config.default_namespace.clone_from(&rig.namespace);
    (rig, config)
}

async fn data(rig: &Rig, name: &str) -> Value {
    json!(rig.api::<ConfigMap>().get(name).await.unwrap().data)
}

#[tokio::test]
async fn a_renamed_executable_removes_the_fields_that_it_drops() {
    let (rig, config) = site().await;
    run("before", "apply kept dropped", &config, &[]).await;
    run("after", "apply kept", &config, &[]).await;
    assert_eq!(
        [data(&rig, "child").await, data(&rig, "plain").await],
        [json!({"kept": "1"}), json!({"kept": "1"})]
    );
}

#[tokio::test]
async fn fields_that_were_applied_under_the_executables_name_are_taken_over() {
    let (rig, config) = site().await;
    for (manager, key) in [("program", "dropped"), ("another", "theirs")] {
        let map = json!({"metadata": {"namespace": rig.namespace, "name": "plain"}, "data": {key: "1"}});
        rig.cluster
            .writer_without_lease()
            .of::<ConfigMap>()
            .field_manager(manager)
            .apply(&map)
            .await
            .unwrap();
    }
    run("program", "apply kept", &config, &[]).await;
    assert_eq!(data(&rig, "plain").await, json!({"kept": "1", "theirs": "1"}));
}

#[tokio::test]
async fn so_is_a_status_even_by_an_apply_that_does_not_force() {
    let (rig, config) = site().await;
    let status =
        |status| json!({"metadata": {"namespace": rig.namespace, "name": "owner"}, "status": status});
    let cluster = Cluster::builder(config).build().unwrap();
    let writes = cluster.writer_without_lease().of::<Widget>().status().without_force().view::<Value>();
    writes.apply(&status(json!({"note": "old", "conditions": []}))).await.unwrap();
    let _manager = Manager::builder("stable", &cluster).build().unwrap();
    let stored = writes.with_managed_fields().apply(&status(json!({"note": "new"}))).await.unwrap();
    let entries = stored["metadata"]["managedFields"].as_array().unwrap();
    let mut managers: Vec<_> = entries.iter().map(|entry| entry["manager"].as_str().unwrap()).collect();
    managers.sort_unstable();
    assert_eq!(
        (managers, &stored["status"]["note"], &stored["spec"]["size"]),
        (vec!["other", "stable"], &json!("new"), &json!(1))
    );
}

#[tokio::test]
async fn https_proxy_is_used_unless_no_proxy_names_the_server_or_it_is_on_loopback() {
    let (rig, config) = site().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    // These only read the settings, and connect to nothing.
    let mut remote = config.clone();
    remote.cluster_url = "https://api.cluster.invalid".parse().unwrap();
    for (exempt, proxied) in [("other.invalid", true), (".cluster.invalid", false)] {
        let printed =
            run("program", "proxy", &remote, &[("HTTPS_PROXY", &proxy), ("NO_PROXY", exempt)]).await;
        assert!(printed.contains(&format!("proxied: {proxied}")), "{printed}");
    }

    let variables = [("HTTPS_PROXY", &*proxy)];
    tokio::select! {
        _ = listener.accept() => panic!("a request to loopback went to the proxy"),
        _ = run("program", "apply a", &config, &variables) => {}
    }
    assert_eq!(data(&rig, "plain").await, json!({"a": "1"}));
}

/// A build of the workspace has the features of all its crates, which hides one that this crate lacks.
#[test]
fn this_crate_alone_turns_on_the_feature_of_kube_that_reads_no_proxy() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["tree", "--frozen", "--package=trimtab", "--edges=normal", "--depth=1", "--format={p} {f}"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let tree = String::from_utf8_lossy(&output.stdout);
    assert!(tree.lines().any(|line| line.contains(" kube v") && line.contains("http-proxy")), "{output:?}");
}
