//! `Children` beside the real server-side apply, while other managers edit, reorder and add to the children.

use fastrand::Rng;
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::CronJob,
    core::v1::{ResourceQuota, Secret, Service},
    networking::v1::NetworkPolicy,
    rbac::v1::Role,
};
use kube::{Resource, api::DeleteParams};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::{Children, Informer, Kind, Writer, Writes};
use trimtab_testkit::{Match, eventually};

use crate::support::{Rig, Widget, quick};

const ROUNDS: usize = 20;

/// One entry of `drift.yaml`.
#[derive(Deserialize)]
struct Case {
    /// What the controller wants at different times.
    intents: Vec<Value>,
    /// JSON pointers, and what another manager may add there.
    additions: Vec<(String, Value)>,
}

/// A controller's process.
struct Process {
    writer: Writer,
    informer: Informer<Value>,
    children: Children<Value>,
}

impl Process {
    fn start<K: Kind>(rig: &Rig) -> Self {
        let cluster = quick(rig.proxy.config()).build().unwrap();
        let informer = cluster.select::<K>().namespace(&rig.namespace).view().informer().unwrap();
        Self { writer: cluster.writer_without_lease(), children: Children::new(&informer), informer }
    }

    /// Makes a pass once the cache shows the object as it is, and returns how many writes that took.
    async fn pass(
        &self,
        rig: &Rig,
        owner: &Widget,
        intent: &Value,
        live: Option<&Value>,
    ) -> trimtab::Result<usize> {
        let version = |object: &Value| object["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        eventually("the cache", || async {
            let cached = self.informer.get(&rig.key("child")).await.unwrap();
            cached.is_some() == live.is_some() && cached.as_ref().and_then(version) >= live.and_then(version)
        })
        .await;
        rig.proxy.clear_log();
        self.children.apply(&self.writer, owner, [intent.clone()]).await?;
        Ok(rig.proxy.count(&Match::writes()))
    }
}

fn pointers(value: &Value, path: &str, found: &mut Vec<String>) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, it)| (name.replace('/', "~1"), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    for (name, child) in children {
        let path = format!("{path}/{name}");
        pointers(child, &path, found);
        found.push(path);
    }
}

/// A random change of `object`, as a JSON patch.
fn random_edit(object: &Value, case: &Case, random: &mut Rng) -> Value {
    if random.u8(..3) == 0 {
        let (path, value) = random.choice(&case.additions).unwrap();
        return json!([{"op": "add", "path": path, "value": value}]);
    }
    let mut paths = Vec::new();
    pointers(&content(object.clone()), "", &mut paths);
    let is_fixed = |path: &str| {
        ["/kind", "/apiVersion", "/metadata", "/metadata/name", "/metadata/namespace"].contains(&path)
    };
    // The garbage collector would act on a changed reference.
    paths.retain(|path| !is_fixed(path) && !path.starts_with("/metadata/ownerReferences/"));
    if random.u8(..3) == 0 {
        let is_list =
            |path: &&String| object.pointer(path).and_then(Value::as_array).is_some_and(|it| it.len() > 1);
        let lists: Vec<_> = paths.iter().filter(is_list).collect();
        if let Some(list) = random.choice(lists) {
            return json!([{"op": "move", "from": format!("{list}/0"), "path": format!("{list}/-")}]);
        }
    }
    let path = random.choice(&paths).unwrap();
    let changed = match object.pointer(path).filter(|_| random.u8(..4) > 0) {
        Some(Value::String(text)) if text.parse::<trimtab::Quantity>().is_ok() => json!("7"),
        Some(Value::String(text)) => json!(format!("{text}xxxx")),
        Some(Value::Number(number)) => json!(number.as_i64().unwrap() + 1),
        Some(Value::Bool(on)) => json!(!on),
        _ => return json!([{"op": "remove", "path": path}]),
    };
    json!([{"op": "replace", "path": path, "value": changed}])
}

/// An object without what the server, its controllers and `Children` keep for themselves.
fn content(mut object: Value) -> Value {
    let metadata =
        json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null});
    json_patch::merge(&mut object, &json!({"status": null, "metadata": metadata}));
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        annotations.retain(|name, _| !name.starts_with("trimtab.dev/") && !name.starts_with("deployment."));
    }
    object
}

fn is_disowned(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["ownerReferences"].is_null() && metadata["annotations"]["trimtab.dev/applied"].is_null()
}

/// Edits the child by an update or by a forced apply. Tells whether the server took the edit.
async fn interfere(writes: &Writes<Value>, mut object: Value, edit: Value, by_apply: bool) -> bool {
    if json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(edit).unwrap()).is_err() {
        return false;
    }
    object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    let written = if by_apply {
        writes.clone().field_manager("applier").apply(&content(object)).await
    } else {
        writes.clone().field_manager("editor").replace(&object).await
    };
    written.is_ok()
}

async fn agrees_with_a_forced_apply<K: Kind>() {
    let cases: Value = serde_saphyr::from_str(include_str!("drift.yaml")).unwrap();
    let case = Case::deserialize(&cases[&*K::kind(&())]).unwrap();
    let seeds = std::env::var("TRIMTAB_DRIFT_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        run::<K>(&case, seed).await;
    }
}

async fn run<K: Kind>(case: &Case, seed: u64) {
    let (rig, mut random) = (Rig::new().await, Rng::with_seed(seed));
    rig.put_widget("owner", json!({"size": 1})).await;
    let owner: Widget = rig.api().get("owner").await.unwrap();
    let (direct, key) = (quick(rig.plane.config()).build().unwrap(), rig.key("child"));
    let writes = direct.writer_without_lease().of::<K>().view::<Value>();
    let live = async || direct.select::<K>().view::<Value>().get(&key).await.unwrap();
    let (mut process, mut intent, mut repairs) = (Process::start::<K>(&rig), &case.intents[0], 0);

    for round in 0..ROUNDS {
        let mut edits = Vec::new();
        for _ in 0..random.usize(1..4) {
            let Some(object) = live().await else { break };
            let (edit, by_apply) = (random_edit(&object, case, &mut random), random.u8(..4) == 0);
            if interfere(&writes, object, edit.clone(), by_apply).await {
                edits.push(json!({"edit": edit, "by apply": by_apply}));
            }
        }
        if random.u8(..5) == 0 {
            intent = random.choice(&case.intents).unwrap();
        }
        let what = format!("seed {seed}, round {round}, after {}", json!(edits));
        let mut whole = intent.clone();
        let metadata =
            json!({"namespace": rig.namespace, "ownerReferences": [owner.controller_owner_ref(&())]});
        json_patch::merge(&mut whole, &json!({"metadata": metadata}));

        let (before, forced) = (live().await, writes.clone().dry_run().apply(&whole).await);
        let passed = process.pass(&rig, &owner, intent, before.as_ref()).await;
        let forced = forced.ok().filter(|_| !before.as_ref().is_some_and(is_disowned));
        assert_eq!(passed.is_ok(), forced.is_some(), "{what}: {passed:?}");
        let Some(forced) = forced.map(content) else {
            // The edits cannot be merged with the intent, or have made the object somebody else's.
            writes.clone().delete_params(DeleteParams::background()).delete(&key).await.unwrap();
            process = Process::start::<K>(&rig);
            continue;
        };
        let after = live().await;
        assert_eq!(content(after.clone().unwrap()), forced, "{what}");
        repairs += usize::from(before.is_some_and(|before| content(before) != forced));

        assert_eq!(process.pass(&rig, &owner, intent, after.as_ref()).await.unwrap(), 0, "{what}");
        let restarted = Process::start::<K>(&rig);
        assert_eq!(
            restarted.pass(&rig, &owner, intent, after.as_ref()).await.unwrap(),
            0,
            "restarted, {what}"
        );
        if random.bool() {
            process = restarted;
        }
    }
    assert!(repairs >= 3, "seed {seed}: only {repairs} rounds had anything to repair");
}

#[tokio::test]
async fn workloads() {
    tokio::join!(agrees_with_a_forced_apply::<Deployment>(), agrees_with_a_forced_apply::<CronJob>());
}

#[tokio::test]
async fn networking() {
    tokio::join!(agrees_with_a_forced_apply::<Service>(), agrees_with_a_forced_apply::<NetworkPolicy>());
}

#[tokio::test]
async fn secrets_roles_and_quotas() {
    tokio::join!(
        agrees_with_a_forced_apply::<Secret>(),
        agrees_with_a_forced_apply::<Role>(),
        agrees_with_a_forced_apply::<ResourceQuota>()
    );
}
