//! Each command of the plug-in, as an administrator and as a tenant.

use std::io;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use trimtab_testkit::{FaultProxy, Match, eventually};

use crate::rig::{PLUGIN, Process, Running, TRIMTAB, command, finish, kubeconfig, trimtab};

/// The first two words of each line: a table without its ages.
fn two_columns(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")).collect()
}

/// Sets the quota `cap`, and waits until it is in force. Kubernetes' first count can miss what is made meanwhile.
async fn limit(running: &Running, namespace: &str, hard: &Value) {
    let quota = json!({
        "apiVersion": "hnc.x-k8s.io/v1alpha2",
        "kind": "HierarchicalResourceQuota",
        "metadata": { "namespace": namespace, "name": "cap", "labels": { "tier": "gold" } },
        "spec": { "hard": hard },
    });
    running.apply(quota).await;
    eventually("the quota to be in force", || async {
        running.hns(&format!("hrq -n {namespace} -o json")).await.json()["items"][0]["status"]["hard"]
            == *hard
    })
    .await;
}

#[tokio::test]
async fn version_needs_no_cluster() {
    let expected = format!("kubectl-hns version {}\n", env!("CARGO_PKG_VERSION"));
    for (program, line) in [(PLUGIN, "version"), (PLUGIN, "--version"), (TRIMTAB, "hns version")] {
        assert_eq!(finish(&mut command(program, line)).await.ok(), expected);
    }
}

#[tokio::test]
async fn subnamespaces_are_created_described_and_deleted() {
    let running = Running::shared().await;
    running.tree("c", &[("c", "c-1"), ("c-1", "c-1-1")]).await;
    let mut in_context = running.plane.config_for("tester", &["system:masters"]);
    in_context.default_namespace = "c".into();
    let created = finish(&mut trimtab("hns create c-2", &kubeconfig(running.plane, &in_context))).await.ok();
    assert_eq!(created, "Successfully created \"c-2\" subnamespace anchor in \"c\" namespace\n");
    running
        .hns("create unmanaged -n c")
        .await
        .failed(&["Could not create subnamespace anchor.\nReason: ", "denied"]);
    let description = "\
Hierarchy configuration for namespace c
  No parent
  Children:
  - c-1 (subnamespace)
  - c-2 (subnamespace)
  Allows Cascading Deletion: false
  No conditions

No recent HNC events for objects in this namespace
";
    running.shows("describe c", description).await;
    assert_eq!(running.hns("describe c-1 -o json").await.json()["parent"], "c");
    running.hns("describe absent").await.failed_in_one_line(&[r#""absent" does not exist"#]);

    running.hns("delete c-1 -n c").await.failed(&["Could not delete subnamespace anchor.\nReason: "]);
    running.hns("delete c-1 -n default -a").await.failed(&["not found"]);
    assert_eq!(
        running.hns("delete c-1 -n c -a").await.ok(),
        "Allowing cascading deletion on 'c-1'\nSuccessfully deleted \"c-1\" subnamespace anchor in \"c\" namespace\n"
    );
    running.shows("tree c", "c\n└── [s] c-2\n\n[s] indicates subnamespaces\n").await;

    // A freed child is no longer its anchor's.
    running
        .kubectl("wait subnamespaceanchor/c-2 -n c --for=jsonpath={.status.status}=Ok --timeout=60s")
        .await;
    running.kubectl("annotate namespace c-2 hnc.x-k8s.io/subnamespace-of-").await;
    eventually("the conflict to show", || async {
        running.hns("describe c").await.ok().contains("  - c-2 (Conflict subnamespace)\n")
    })
    .await;
    running.hns("delete c-2 -n c -a").await.ok();
    assert_eq!(running.hns("describe c-2 -o json").await.json()["allowCascadingDeletion"], false);
}

#[tokio::test]
async fn set_moves_namespaces_and_tree_shows_their_conditions() {
    let running = Running::shared().await;
    for name in ["s-a", "s-b", "s-c"] {
        running.tree(name, &[]).await;
    }
    let updated = |count| format!("Succesfully updated {count} of the hierarchical configuration of s-c\n");
    let steps = [
        (
            "-p s-a -a",
            "Setting the parent of s-c to s-a\nAllowing cascading deletion on 's-c'\n",
            updated("2 properties"),
        ),
        ("--parent s-a", "Parent of s-c is already s-a; unchanged\n", "No changes made\n".into()),
        ("-f", "Forbidding cascading deletion on 's-c'\n", updated("1 property")),
        ("-r", "Unsetting the parent of s-c (was previously s-a)\n", updated("1 property")),
        ("-p s-a", "Setting the parent of s-c to s-a\n", updated("1 property")),
        ("-p s-b", "Changing the parent of s-c from s-a to s-b\n", updated("1 property")),
    ];
    for (flags, changes, summary) in steps {
        assert_eq!(running.hns(&format!("set s-c {flags}")).await.ok(), format!("{changes}{summary}"));
    }
    running.shows("tree s-a s-b", "s-a\ns-b\n└── s-c\n").await;
    running
        .hns("set s-b -p s-c")
        .await
        .failed(&["Could not update the hierarchical configuration of s-b.\nReason: "]);
    assert!(running.hns("tree -A").await.ok().contains("\ns-b\n└── s-c\n"));
    let rows = running.hns("tree s-b -o json").await.json()["namespaces"].take();
    assert_eq!(
        (&rows[1]["name"], &rows[1]["parent"], &rows[1]["depth"]),
        (&json!("s-c"), &json!("s-b"), &json!(1))
    );

    running.kubectl("delete namespace s-b --wait=false").await;
    let footnoted = "s-c (1)\n\nConditions:\n1) ActivitiesHalted (ParentMissing): ";
    eventually("the footnote", || async { running.hns("tree s-c").await.ok().starts_with(footnoted) }).await;
    assert!(
        running
            .hns("describe s-c")
            .await
            .ok()
            .contains("  Conditions:\n  - ActivitiesHalted (ParentMissing): ")
    );
}

#[tokio::test]
async fn a_switch_takes_true_or_false_and_false_is_as_if_it_were_absent() {
    let running = Running::shared().await;
    running.tree("switched", &[]).await;
    let steps = [
        ("--allowCascadingDeletion=true --forbidCascadingDeletion=false", "Allowing cascading"),
        ("--allowCascadingDeletion=false --root=false", "No changes made"),
        ("-a -a=false -f=True", "Forbidding cascading"),
        ("-ra", "switched is already a root"),
    ];
    for (flags, start) in steps {
        let printed = running.hns(&format!("set {flags} switched")).await.ok();
        assert!(printed.starts_with(start), "{flags}: {printed}");
    }
    running.hns("set switched --root=perhaps").await.failed(&["perhaps", "--root"]);
    running.hns("tree -A=false").await.failed(&["NAMESPACE"]);

    // A flag wins over its variable.
    let mut install =
        command(TRIMTAB, "install --components scheduler --dry-run=true --application-crd=false");
    assert!(
        !finish(install.env("TRIMTAB_APPLICATION_CRD", "true"))
            .await
            .ok()
            .contains("CustomResourceDefinition")
    );
}

#[tokio::test]
async fn tree_takes_as_many_requests_for_many_namespaces_as_for_one() {
    let running = Running::shared().await;
    running.tree("n", &[("n", "n-1"), ("n", "n-2"), ("n-1", "n-1-1"), ("n-1-1", "n-1-1-1")]).await;
    let proxy = FaultProxy::start(running.plane.config()).await.unwrap();
    let file = kubeconfig(running.plane, &proxy.config());
    for (line, at_least) in [("hns tree n-2", 1), ("hns tree n", 5), ("hns tree -A", 6)] {
        proxy.clear_log();
        assert!(finish(&mut trimtab(line, &file)).await.ok().lines().count() >= at_least);
        let requests = proxy.requests(&Match::any());
        let paths: Vec<_> = requests.iter().map(|request| &request.path).collect();
        assert_eq!(paths.len(), 4, "{line}: {paths:?}");
        // No list may be cut into pages, as one of more than 500 would be by default.
        assert!(requests.iter().filter_map(|it| it.param("limit")).all(|limit| limit == "1000000"));
    }
}

#[tokio::test]
async fn a_tenant_who_may_not_list_sees_and_watches_their_subtree() {
    let running = Running::shared().await;
    running.tree("t", &[("t", "t-1"), ("t", "t-2"), ("t-1", "t-1-1")]).await;
    running.kubectl("create rolebinding tenant -n t-1 --clusterrole admin --user tenant").await;
    limit(running, "t", &json!({ "secrets": "4" })).await;
    running.kubectl("create secret generic inside -n t-1-1").await;
    running.kubectl("create secret generic outside -n t-2").await;
    running.shows("tree t-1 --as tenant", "t-1\n└── [s] t-1-1\n\n[s] indicates subnamespaces\n").await;
    let own = running.hns("tree t-1 --as tenant").await.ok();
    running.shows("tree --mine -n t-1-1 --as tenant", &own).await;
    running.hns("tree --mine -n t-2 --as tenant").await.failed_in_one_line(&["name any one of yours"]);
    running.kubectl("create clusterrole t-lister --verb list --resource namespaces").await;
    running.kubectl("create clusterrolebinding t-lister --clusterrole t-lister --user lister").await;
    for namespace in ["t-1-1", "t-2"] {
        running
            .kubectl(&format!("create rolebinding lister -n {namespace} --clusterrole view --user lister"))
            .await;
    }
    running.shows("tree --mine --as lister", "t-1-1\nt-2\n").await;
    running.hns("tree t --as tenant").await.failed_in_one_line(&["tenant", "ask a cluster administrator"]);
    assert_eq!(
        two_columns(&running.hns("get secrets -n t-1 --as tenant").await.ok()),
        ["NAMESPACE NAME", "t-1-1 inside"]
    );
    let usage = "\
NAMESPACE       RESOURCE   SUBTREE USAGE               USED   QUOTA
t-1             secrets    █████░░░░░░░░░░░░░░░  25%   1/4    (from above)
└── [s] t-1-1   secrets    █████░░░░░░░░░░░░░░░  25%   1/4    (from above)
";
    running.shows("hrq --tree -n t-1 --as tenant", usage).await;

    let watch = Process::start(&mut trimtab("hns get secrets -w -n t-1 --as tenant", &running.admin));
    watch.printed("inside").await;
    running.hns("create t-1-2 -n t-1 --as tenant").await.ok();
    running.kubectl("create secret generic later -n t-1-2").await;
    watch.printed("later").await;

    // A binding that is not copied leaves the children closed to its holder.
    running
        .apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": { "name": "guest", "namespace": "t", "annotations": { "propagate.hnc.x-k8s.io/none": "true" } },
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view" },
            "subjects": [{ "kind": "User", "name": "guest" }],
        }))
        .await;
    let closed = "t\n├── t-1 (1)\n└── t-2 (1)\n\nConditions:\n1) Unknown (Forbidden): you may not read this namespace\n";
    running.shows("tree t --as guest", closed).await;
    let partial = running.hns("get configmaps -n t --as guest").await;
    assert!(
        partial.err.contains("permission denied in these namespaces, which are left out: t-1, t-2"),
        "{partial:?}"
    );
    assert_eq!(two_columns(&partial.ok()), ["NAMESPACE NAME", "t kube-root-ca.crt"]);
}

#[tokio::test]
async fn hrq_lists_quotas_and_draws_their_usage() {
    let running = Running::shared().await;
    running.tree("q", &[("q", "q-1")]).await;
    running.hns("hrq -n q").await.failed_in_one_line(&["No resources found in q namespace."]);
    limit(running, "q", &json!({ "secrets": "2", "limits.cpu": "3" })).await;
    running.kubectl("create secret generic one -n q-1").await;
    let usage = "\
NAMESPACE     RESOURCE     SUBTREE USAGE               USED   QUOTA
q             limits.cpu   ░░░░░░░░░░░░░░░░░░░░   0%   0/3    cap
│             secrets      ██████████░░░░░░░░░░  50%   1/2    cap
└── [s] q-1   limits.cpu   ░░░░░░░░░░░░░░░░░░░░   0%   0/3    (from above)
              secrets      ██████████░░░░░░░░░░  50%   1/2    (from above)
";
    running.shows("hrq --tree -n q", usage).await;
    assert_eq!(running.hns("hrq --tree -n q -o json").await.json()["namespaces"][1]["usage"][1]["used"], "1");

    let table = running.hns("hrq cap -n q --show-labels").await.ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..6], ["NAME", "AGE", "REQUEST", "LIMIT", "LABELS", "cap"]);
    assert_eq!(words[7..], ["secrets:", "1/2", "limits.cpu:", "0/3", "tier=gold"]);
    let all = two_columns(&running.hns("hrq -A").await.ok());
    assert!(all[0] == "NAMESPACE NAME" && all.contains(&"q cap".into()), "{all:?}");
    assert_eq!(running.hns("hrq -n q -o json").await.json()["items"][0]["status"]["used"]["secrets"], "1");
    running.hns("hrq other -n q").await.failed_in_one_line(&[r#""other" not found"#]);
}

#[tokio::test]
async fn get_lists_and_watches_a_subtree_by_any_name_of_a_resource() {
    let running = Running::shared().await;
    running.tree("g", &[("g", "g-b"), ("g", "g-a")]).await;
    for place in ["z -n g-a", "y -n g-b", "x -n g-b", "w -n default"] {
        running.kubectl(&format!("create deployment {place} --image none --replicas 0")).await;
    }
    for name in ["deployments", "Deployment", "deploy", "deployments.apps", "apps.deployments"] {
        let table = running.hns(&format!("get {name} -n g")).await.ok();
        assert_eq!(two_columns(&table), ["NAMESPACE NAME", "g-a z", "g-b x", "g-b y"]);
    }
    assert_eq!(two_columns(&running.hns("get deploy -A").await.ok())[1], "default w");
    let first = running.hns("get deploy -n g -o json").await.json()["items"][0].take();
    assert_eq!((&first["kind"], &first["spec"]["replicas"]), (&json!("Deployment"), &json!(0)));
    running.hns("get nodes -n g").await.failed_in_one_line(&["no namespace", "kubectl get nodes"]);
    running.hns("get nonesuch").await.failed_in_one_line(&["nonesuch", "api-resources"]);

    running.kubectl("create secret generic first -n g-a").await;
    let watch = Process::start(&mut trimtab("hns get secrets -n g -w", &running.admin));
    watch.printed("first").await;
    running.kubectl("create secret generic unrelated -n default").await;
    running.hns("create g-new -n g-a").await.ok();
    running.kubectl("create secret generic second -n g-new").await;
    watch.printed("second").await;
    assert_eq!(
        two_columns(&watch.signal(Signal::TERM).await.out),
        ["NAMESPACE NAME", "g-a first", "g-new second"]
    );
}

#[tokio::test]
async fn config_sets_describes_and_drops_a_resource() {
    let running = Running::shared().await;
    let which = "networkpolicies --group networking.k8s.io";
    let describes = async |action: &str| {
        let line = format!("Synchronized resources:\n* {action}: networkpolicies (networking.k8s.io/v1)\n");
        eventually(&line, || async { running.hns("config describe").await.ok().starts_with(&line) }).await;
    };
    assert_eq!(running.hns(&format!("config set-resource {which} --mode IGNORE")).await.ok(), "");
    describes("Ignoring").await;
    let allow = format!("config set-resource {which} --mode allowpropagate");
    running.hns(&allow).await.failed_in_one_line(&["--force"]);
    running.hns(&format!("{allow} -f")).await.ok();
    describes("AllowPropagate").await;
    let whole = running.hns("config describe").await.ok();
    assert!(
        whole.contains("* Propagating: roles (rbac.authorization.k8s.io/v1)\n\nConditions:\n"),
        "{whole}"
    );
    running
        .hns("config set-resource nodes --mode Remove")
        .await
        .failed(&["Could not update the HNC Configuration"]);

    let (drop, named) = (
        format!("config delete-type --resource {which}"),
        "type with group: networking.k8s.io, resource: networkpolicies",
    );
    assert_eq!(running.hns(&drop).await.ok(), format!("Configuration for {named} is deleted\n"));
    assert_eq!(running.hns(&drop).await.ok(), format!("Nothing to delete; No configuration for {named}\n"));
    assert_eq!(running.hns("config describe -o json").await.json()["spec"], json!({}));
}

#[tokio::test]
async fn describe_shows_the_latest_event_of_each_sort_as_plain_text() {
    let running = Running::shared().await;
    running.tree("e", &[]).await;
    let latest = "new \u{1b}[2J\u{9b}31m\nline";
    let events = [
        ("a", "hnc.x-k8s.io", 2020, "old"),
        ("b", "hnc.x-k8s.io", 2021, latest),
        ("c", "other", 2022, "foreign"),
    ];
    for (name, source, year, message) in events {
        let event = json!({
            "metadata": { "name": name },
            "involvedObject": { "kind": "Secret", "namespace": "e", "name": "key" },
            "source": { "component": source },
            "reason": "CannotPropagateObject",
            "message": message,
            "lastTimestamp": format!("{year}-01-01T00:00:00Z"),
        });
        let api = kube::Api::<k8s_openapi::api::core::v1::Event>::namespaced(running.plane.client(), "e");
        api.create(&kube::api::PostParams::default(), &serde_json::from_value(event).unwrap()).await.unwrap();
    }
    let text = running.hns("describe e").await.ok();
    let table: Vec<_> =
        text.split_once("Events from the objects in namespace e\n").unwrap().1.lines().collect();
    assert_eq!(table.len(), 2, "{text}");
    assert!(table[1].ends_with(r"CannotPropagateObject Secret:e/key new \u{1b}[2J\u{9b}31m line"), "{text}");
    let json = running.hns("describe e -o json").await;
    assert!(!json.out.contains(['\u{1b}', '\u{9b}']));
    assert_eq!(json.json()["events"][0]["message"], latest);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let running = Running::shared().await;
    for line in ["hns tree -A", "hns get serviceaccounts -A -w", "install --components tenancy --dry-run"] {
        let (_, writer) = io::pipe().unwrap();
        let output = trimtab(line, &running.admin).stdout(writer).output().unwrap();
        assert_eq!(
            (output.status.code(), String::from_utf8_lossy(&output.stderr)),
            (Some(0), "".into()),
            "{line}"
        );
    }
}

#[tokio::test]
async fn flags_alone_can_connect_and_no_proxy_is_used_for_loopback() {
    let plane = Running::shared().await.plane;
    let token = plane.token("trimtab-system", "trimtab", std::time::Duration::from_mins(10)).await.unwrap();
    let mut tree =
        command(PLUGIN, &format!("tree default -s {} --token {token}", plane.config().cluster_url));
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    tree.env("HTTPS_PROXY", format!("http://{}", unused.local_addr().unwrap()));
    assert_eq!(
        finish(tree.arg("--certificate-authority").arg(plane.dir().join("pki/ca.crt"))).await.ok(),
        "default\n"
    );
}

#[tokio::test]
async fn the_proxy_of_a_kubeconfig_carries_the_requests() {
    let plane = Running::shared().await.plane;
    let (proxy, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), plane.config().cluster_url);
    let (file, server) = (kubeconfig(plane, &plane.config()), server.authority().unwrap().to_string());
    let mut config: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = format!("http://{}", proxy.local_addr().unwrap()).into();
    std::fs::write(&file, config.to_string()).unwrap();

    let (asked, mut tunnels) = tokio::sync::mpsc::unbounded_channel();
    let expected = format!("CONNECT {server} ");
    tokio::spawn(async move {
        loop {
            let (mut client, mut head) = (BufReader::new(proxy.accept().await.unwrap().0), String::new());
            while client.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            asked.send(head).unwrap();
            let mut server = TcpStream::connect(&server).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    assert_eq!(finish(&mut trimtab("hns tree default", &file)).await.ok(), "default\n");
    assert!(tunnels.try_recv().unwrap().starts_with(&expected));
}
