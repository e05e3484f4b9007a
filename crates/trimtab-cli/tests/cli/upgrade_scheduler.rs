//! An upgrade of the scheduler while pods and gangs wait. `docs/soak.md` has the command.

use std::{collections::BTreeSet, path::Path, time::Duration};

use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use crate::{
    replicas::{Service, program},
    rig::{command, finish},
    soak::api::{Api, Kind},
    upgrade::previous,
};

const SCHEDULER: &str = "--components scheduler";
const NAMESPACE: &str = "default";

fn pod(cpu: &str, annotations: &Value) -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}});
    json!({"metadata": {"annotations": annotations}, "spec": {"schedulerName": "trimtab", "containers": [container]}})
}

fn member(gang: &str, size: u32, cpu: &str) -> Value {
    let groups = json!([{"name": "all", "minMember": size, "minResource": {"cpu": cpu}}]);
    let annotations = json!({
        "yunikorn.apache.org/app-id": gang,
        "yunikorn.apache.org/task-group-name": "all",
        "yunikorn.apache.org/task-groups": groups.to_string(),
    });
    pod(cpu, &annotations)
}

/// Waits until exactly these pods have a node, and these have none. A placeholder is `tg-GANG`. Returns the placeholders' uids.
async fn expect(api: &Api, bound: &[&str], waiting: &[&str]) -> BTreeSet<Option<String>> {
    eventually(&format!("{bound:?} to be bound, and {waiting:?} to wait"), || async {
        let pods = api.list(Kind::Pod).await?;
        let seen = [true, false].map(|is_bound| {
            let chosen = pods.iter().filter(|it| it.data["spec"]["nodeName"].is_string() == is_bound);
            let name = |name: String| name.split("-all-").next().unwrap().to_owned();
            chosen.map(|it| name(it.name_any())).collect::<Vec<_>>()
        });
        let placeholders = pods.iter().filter(|it| it.name_any().starts_with("tg-")).map(ResourceExt::uid);
        if seen == [bound, waiting] { Ok(placeholders.collect()) } else { Err(format!("{seen:?}")) }
    })
    .await
}

#[tokio::test]
#[ignore = "needs the previous release in TRIMTAB_PREVIOUS_PROGRAM; see docs/soak.md"]
async fn pods_and_placeholders_that_the_previous_release_left_waiting_carry_on() {
    let plane = ControlPlane::builder().start().await.unwrap();
    let (api, service) = (Api(plane.client()), Service::start(Duration::from_secs(10)).await);
    let start = async |name, program: &Path| {
        finish(command(program, &format!("install {SCHEDULER} --kubeconfig")).arg(plane.kubeconfig()))
            .await
            .ok();
        service.add(&plane, name, program, SCHEDULER).await
    };
    let put = async |name: &str, pod: Value| {
        let target = Kind::Pod.at(NAMESPACE, name);
        eventually(name, || api.apply(&target, &pod)).await;
    };

    // One gang has gathered and fills the small node, with a placeholder for a member that comes later.
    let old = start("old", &previous()).await;
    let _small = Nodes::builder(1).pool("small").capacity("cpu", "1").start(plane.config()).await.unwrap();
    put("early-0", member("early", 2, "500m")).await;
    expect(&api, &["early-0", "tg-early"], &[]).await;
    // The other nodes have 3 CPUs free in all, but room for only two of the next gang's three.
    let _large = Nodes::builder(2).capacity("cpu", "4").start(plane.config()).await.unwrap();
    for name in ["big-0", "big-1"] {
        put(name, pod("2500m", &json!({}))).await;
    }
    expect(&api, &["big-0", "big-1", "early-0", "tg-early"], &[]).await;
    for name in ["late-0", "late-1", "late-2"] {
        put(name, member("late", 3, "1")).await;
    }
    let bound = ["big-0", "big-1", "early-0", "tg-early", "tg-late", "tg-late"];
    expect(&api, &bound, &["late-0", "late-1", "late-2", "tg-late"]).await;
    put("lone", pod("2", &json!({}))).await;
    let waiting = ["late-0", "late-1", "late-2", "lone", "tg-late"];
    let placeholders = expect(&api, &bound, &waiting).await;

    old.terminate().await;
    let _new = start("new", &program()).await;
    eventually("the new scheduler's reason", || async {
        let stored = api.get(&Kind::Pod.at(NAMESPACE, "lone")).await?.to_string();
        if stored.contains("NoNodeFits") { Ok(()) } else { Err(stored) }
    })
    .await;
    // The gang that has all its members needs no placeholder, and gives up the part of its room that it had.
    let waiting = ["late-0", "late-1", "late-2", "lone"];
    assert!(
        expect(&api, &["big-0", "big-1", "early-0", "tg-early"], &waiting).await.is_subset(&placeholders)
    );

    put("early-1", member("early", 2, "500m")).await;
    expect(&api, &["big-0", "big-1", "early-0", "early-1"], &waiting).await;
    for name in ["big-0", "big-1"] {
        api.delete(&Kind::Pod.at(NAMESPACE, name)).await.unwrap();
    }
    expect(&api, &["early-0", "early-1", "late-0", "late-1", "late-2", "lone"], &[]).await;
}
