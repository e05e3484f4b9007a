//! The charts in `charts` go through install, upgrade, a killed agent and removal: on one member by the agent, and on
//! the other by plain helm. After each step the two hold the same objects.

use std::{collections::BTreeMap, fs, path::Path};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use trimtab_testkit::{Match, Nodes, eventually};

use crate::{
    api::{Api, CRDS, REGISTRATIONS, text, within},
    rig::{Fleet, archive, raw},
};

const CHARTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/charts");
/// Every namespace and cluster-scoped object of the charts has this in its name.
const MARK: &str = "alike";
const KINDS: [&str; 11] = [
    "/api/v1/configmaps",
    "/api/v1/secrets",
    "/api/v1/services",
    "/api/v1/serviceaccounts",
    "/api/v1/persistentvolumeclaims",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "/apis/alike.example.com/v1/widgets",
    CRDS,
];

/// Takes out what two clusters would differ in under the same helm.
fn strip(value: &mut Value) {
    const OWN: [&str; 12] = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "managedFields",
        "status",
        "clusterIP",
        "clusterIPs",
        "controller-uid",
        "batch.kubernetes.io/controller-uid",
        "ca.crt",
        "password",
        "ownerReferences",
    ];
    if let Value::Object(fields) = value {
        fields.retain(|name, _| !OWN.contains(&name.as_str()));
        fields.values_mut().for_each(strip);
    }
}

async fn objects(member: &Api) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for kind in KINDS {
        for mut object in member.get(kind).await["items"].as_array().cloned().unwrap_or_default() {
            let key = format!(
                "{kind} {}/{}",
                text(&object["metadata"]["namespace"]),
                text(&object["metadata"]["name"])
            );
            if object["type"] == "helm.sh/release.v1" {
                object = object["metadata"]["labels"]["status"].take();
            }
            strip(&mut object);
            if key.contains(MARK) && !key.contains(" garden/") {
                all.insert(key, object);
            }
        }
    }
    all
}

async fn assert_alike(fleet: &Fleet, step: &str) -> BTreeMap<String, Value> {
    eventually(&format!("the members to be alike after {step}"), || async {
        let (ours, helms) = tokio::join!(objects(&fleet.members[0]), objects(&fleet.members[1]));
        let differing = ours.keys().chain(helms.keys()).find(|it| ours.get(*it) != helms.get(*it));
        match differing {
            Some(key) => {
                Err(format!("{key}\nagent: {}\nhelm:  {}", json!(ours.get(key)), json!(helms.get(key))))
            }
            None => Ok(ours),
        }
    })
    .await
}

#[tokio::test]
async fn the_agent_and_plain_helm_leave_the_same_objects() {
    let fleet = Fleet::take().await;
    let (_hub, mut agent) = (fleet.start_hub(json!({})).await, fleet.admit(0, "umbrella").await);
    let nodes = async |plane: usize| {
        Nodes::builder(1).pool("alike").place_pods(true).start(fleet.planes[plane].config()).await.unwrap()
    };
    let _nodes = tokio::join!(nodes(1), nodes(2));
    let names: Vec<_> =
        fs::read_dir(CHARTS).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(names.len(), 12);
    let by_helm = async |line: &dyn Fn(&str) -> String| {
        let lines = names.iter().map(|name| format!("{} -n {MARK}-{name}", line(name)));
        stream::iter(lines)
            .for_each_concurrent(4, |line| {
                let fleet = &fleet;
                async move { drop(fleet.run_helm(1, &line).await) }
            })
            .await;
    };
    let roll_out = async |step: u32| {
        for name in &names {
            let chart = archive(Path::new(CHARTS), name, &[]);
            fleet.file(&format!("{name}.tgz"), &chart);
            let mut helm = raw(&chart, &json!({ "step": step }));
            json_patch::merge(
                &mut helm,
                &json!({ "namespace": format!("{MARK}-{name}"), "releaseName": name }),
            );
            fleet.register(&format!("by-agent-{name}"), "umbrella", helm).await;
        }
        fleet.file("values.json", json!({ "step": step }).to_string());
        by_helm(&|name| format!("upgrade --install --create-namespace {name} {name}.tgz -f values.json"))
            .await;
        for name in &names {
            fleet.installed("umbrella", &format!("by-agent-{name}"), step).await;
        }
    };
    let password = async || {
        fleet.members[0].get(&within("alike-lookup", "secrets/login")).await["data"]["password"].take()
    };

    roll_out(1).await;
    let (installed, first) = (assert_alike(&fleet, "the install").await, password().await);
    assert_eq!(installed["/api/v1/configmaps alike-install-hooks/after"]["data"]["install"], "true");
    roll_out(2).await;
    let upgraded = assert_alike(&fleet, "the upgrade").await;
    assert_eq!(upgraded["/api/v1/configmaps alike-lookup/visits"]["data"]["count"], "2");

    // The Job's time to live ends, and neither the agent nor its successor runs it again.
    for member in &fleet.members {
        member.until_gone("/apis/batch/v1/namespaces/alike-jobs/jobs/brief-2").await;
    }
    agent.kill().await;
    let (_agent, proxy) = fleet.observed_agent(fleet.options()).await;
    eventually("two passes", || async { proxy.count(&Match::any().name("brief-2")) >= 2 }).await;
    assert_eq!(proxy.count(&Match::writes()), 0);
    assert_alike(&fleet, "a killed agent").await;
    assert!(first.is_string() && password().await == first);

    for name in &names {
        fleet.hub.delete(&format!("{REGISTRATIONS}/by-agent-{name}")).await;
    }
    by_helm(&|name| format!("uninstall {name}")).await;
    for name in &names {
        fleet.unregister(&format!("by-agent-{name}")).await;
    }
    let left = assert_alike(&fleet, "the removal").await;
    for kept in [
        "/api/v1/configmaps alike-delete-hooks/after",
        "/api/v1/configmaps alike-keep/kept",
        "/api/v1/persistentvolumeclaims alike-stateful/data-db-0",
    ] {
        assert!(left.contains_key(kept), "{kept}");
    }
    assert!(!left.contains_key("/api/v1/configmaps alike-keep/plain"));
}
