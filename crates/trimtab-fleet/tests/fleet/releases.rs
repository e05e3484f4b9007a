//! A release's life: installed where it matches, repaired, left alone at rest, and removed without its data.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab_testkit::{FaultProxy, Match, Nodes, eventually};

use crate::{
    api::{CRDS, DEPLOYMENTS, INSTALLATIONS, REGISTRATIONS, object, seed, text, within},
    process::Options,
    rig::{Fleet, chart, hello, of_template, raw},
};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const OBJECTS: &str = r"
{apiVersion: example.com/v1, kind: Gadget, metadata: {name: first}}
---
{apiVersion: v1, kind: Secret, metadata: {name: plain}, stringData: {word: hello}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  region: {{ .Values.gardener.seed.region }}
  values: {{ toJson .Values | quote }}
  random: {{ randAlpha 12 | quote }}
{{- if .Values.role }}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: gadgets, namespace: ignored}}
{{- end }}
";
const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gadgets";
/// The definition is a template, which helm by itself would delete.
const DATABASE: &str = r#"
{{- $stored := lookup "v1" "Secret" .Release.Namespace "password" }}
apiVersion: v1
kind: Secret
metadata: {name: password, annotations: {helm.sh/resource-policy: keep}}
data:
  password: {{ dig "data" "password" (randAlpha 16 | b64enc) $stored }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {member: {{ .Values.gardener.seed.labels | toJson | quote }} }
{{- if not .Values.bare }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: tables.{{ .Release.Name }}.example.com}
spec:
  group: {{ .Release.Name }}.example.com
  scope: Namespaced
  names: {plural: tables, kind: Table}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {resources.gardener.cloud/keep-object: "true"}}}
{{- end }}
"#;

#[tokio::test]
async fn a_chart_is_installed_where_it_matches_repaired_left_alone_at_rest_and_upgraded() {
    let fleet = Fleet::take().await;
    let (hub, [member, other], _hub) = (&fleet.hub, &fleet.members, fleet.start_hub(json!({})).await);
    let north = json!({ "seedConfig": { "spec": { "provider": { "region": "north" } } } });
    fleet.join(0, fleet.invite("hazel"), &["hazel"], north).await.unwrap();
    let images = (
        "images: [{name: hello, repository: mirror.example/hello}]",
        "components: [{name: gadgets, imageVectorOverwrite: as written}]",
    );
    let options = || Options { images: Some((images.0.into(), images.1.into())), ..fleet.options() };
    let (mut agent, _other_agent) = (fleet.agent_with(0, options()), fleet.admit(1, "ivy").await);

    let vector = json!({ "images": [{ "name": "hello", "repository": "origin.example/hello", "tag": "7" }] });
    fleet.register("hello", "hazel", raw(&hello(), &json!({ "imageVector": vector }))).await;
    let greeter = fleet.installation("hazel", "hello").await;
    // There is no node yet.
    hub.condition(&greeter, "Healthy", "False/ControllerNotHealthy").await;
    hub.condition(&greeter, "Progressing", "True/ControllerNotRolledOut").await;
    hub.condition(&seed("hazel"), "ExtensionsReady", "False/NotAllExtensionsHealthy").await;
    let _nodes =
        Nodes::builder(1).pool("hazel").place_pods(true).start(fleet.planes[1].config()).await.unwrap();
    hub.condition(&seed("hazel"), "ExtensionsReady", "True/AllExtensionsReady").await;
    let workload = member.get("/apis/apps/v1/namespaces/extension-hello/deployments/hello").await;
    assert_eq!(workload["spec"]["template"]["spec"]["containers"][0]["image"], "mirror.example/hello:7");
    assert!(fleet.run_helm(0, "list -n extension-hello").await.contains("deployed\thello-1.0.0"));

    let witness = fleet.dir.path().join("witness");
    let words = format!("'\"; touch {0} $(touch {0}) `touch {0}` --set=a=b", witness.display());
    let gadgets = chart(&[("crds/gadgets.yaml", CRD), ("templates/all.yaml", OBJECTS)], &[]);
    fleet.register("gadgets", "hazel", raw(&gadgets, &json!({ "role": true, "words": words }))).await;
    fleet.installed("hazel", "gadgets", 1).await;
    let [facts, plain] = ["configmaps/facts", "secrets/plain"].map(|it| within("extension-gadgets", it));
    let data = member.get(&facts).await["data"].take();
    let values: Value = serde_json::from_str(text(&data["values"])).unwrap();
    assert_eq!((text(&values["words"]), witness.exists()), (&*words, false));
    assert_eq!([&values["imageVectorOverwrite"], &data["region"]], ["as written", "north"]);
    assert_eq!(
        values["gardener"]["garden"]["clusterIdentity"],
        hub.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"]
    );
    assert_eq!((fleet.installations("ivy").await, other.get(ROLE).await), (vec![], Value::Null));

    // The repair restores even what the chart made up.
    let gadget = "/apis/example.com/v1/namespaces/extension-gadgets/gadgets/first";
    member
        .must(
            "PATCH",
            &facts,
            json!({ "data": { "random": "changed" }, "metadata": { "annotations": null } }),
        )
        .await;
    member.must("PATCH", &plain, json!({ "stringData": { "word": "changed" } })).await;
    member.must("DELETE", gadget, Value::Null).await;
    member.until(&facts, |it| it["data"] == data).await;
    member.until(&plain, |it| it["data"]["word"] == "aGVsbG8=").await;
    member.until(gadget, Value::is_object).await;

    hub.condition(&seed("hazel"), "ExtensionsReady", "True/AllExtensionsReady").await;
    agent.kill().await;
    let (_agent, proxy) = fleet.observed_agent(options()).await;
    is_at_rest(&fleet, "hazel", &proxy).await;

    // An upgrade by hand is drift too.
    fleet.file("gadgets.tgz", &gadgets);
    fleet
        .run_helm(0, "upgrade gadgets gadgets.tgz -n extension-gadgets --reuse-values --set words=by-hand")
        .await;
    fleet.installed("hazel", "gadgets", 3).await;
    assert!(text(&member.get(&facts).await["data"]["values"]).contains("touch"));

    assert!(member.get(ROLE).await.is_object());
    fleet.deploy("gadgets", raw(&gadgets, &json!({ "words": "second" }))).await;
    member.until(&facts, |it| text(&it["data"]["values"]).contains("second")).await;
    member.until_gone(ROLE).await;

    // A member that joins during a rollout would get the stable revision first.
    let is_complete =
        |it: &Value| it["status"]["phase"] == "Complete" && it["status"]["previous"].is_string();
    hub.until(&format!("{REGISTRATIONS}/gadgets"), is_complete).await;
    fleet.label("ivy", json!({ "hazel": "yes" })).await;
    fleet.installed("ivy", "gadgets", 1).await;
    for name in ["hello", "gadgets"] {
        hub.delete(&format!("{DEPLOYMENTS}/{name}")).await;
        assert!(hub.get(&format!("{DEPLOYMENTS}/{name}")).await.is_object(), "a registration still names it");
        hub.delete(&format!("{REGISTRATIONS}/{name}")).await;
    }
    hub.until_gone(&format!("{DEPLOYMENTS}/gadgets")).await;
    assert_eq!([member.get(&facts).await, other.get(&facts).await], [Value::Null, Value::Null]);
    assert_eq!(fleet.run_helm(0, "list -n extension-gadgets --short").await, "");
}

/// A new agent makes several passes, runs no helm, and writes only its Lease.
async fn is_at_rest(fleet: &Fleet, name: &str, proxy: &FaultProxy) {
    let passes = async |count| {
        eventually("the passes", || async { proxy.count(&Match::any().name("facts")) >= count }).await;
    };
    passes(2).await;
    // A start is reported on the Seed.
    let started = Timestamp::now();
    passes(6).await;
    let by_helm =
        Match::any().when(|it| it.header("user-agent").is_some_and(|it| !it.starts_with("trimtab")));
    assert_eq!([proxy.count(&Match::writes()), proxy.count(&by_helm)], [0, 0]);
    let on_hub = fleet.planes[0]
        .audit()
        .into_iter()
        .filter(|it| it.received > started && it.user.ends_with(&format!(":{name}")));
    assert_eq!(on_hub.map(|it| it.resource).collect::<BTreeSet<_>>(), ["leases".to_owned()].into());
}

#[tokio::test]
async fn data_and_passwords_outlast_restarts_labels_upgrades_and_removal_until_they_are_named() {
    let fleet = Fleet::take().await;
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(json!({})).await);
    let mut agent = fleet.admit(0, "quince").await;
    fleet.register("db", "quince", of_template(DATABASE, &json!({}))).await;
    fleet.installed("quince", "db", 1).await;
    let table =
        json!({ "apiVersion": "db.example.com/v1", "kind": "Table", "metadata": { "name": "orders" } });
    let orders = "/apis/db.example.com/v1/namespaces/default/tables/orders";
    eventually("the kind to be served", || async { member.get("/apis/db.example.com/v1").await.is_object() })
        .await;
    member.must("APPLY", orders, table).await;
    let [password, claim, kept, settings] =
        ["secrets/password", "persistentvolumeclaims/data", "configmaps/kept", "configmaps/settings"]
            .map(|it| within("extension-db", it));
    let data = async || {
        let mut all = vec![member.get(&password).await["data"].take()];
        for path in [&*claim, &kept, orders] {
            let mut metadata = member.get(path).await["metadata"].take();
            assert_eq!(
                (metadata["uid"].is_string(), &metadata["deletionTimestamp"]),
                (true, &Value::Null),
                "{path}"
            );
            all.push(metadata["uid"].take());
        }
        all
    };
    let before = data().await;

    agent.kill().await;
    let _agent = fleet.agent(0);
    fleet.label("quince", json!({ "any": "label" })).await;
    fleet.installed("quince", "db", 2).await;
    assert!(text(&member.get(&settings).await["data"]["member"]).contains("any"));
    assert_eq!(data().await, before);

    // The hub deletes a second installation, which must not take the release with it.
    let installation = fleet.installation("quince", "db").await;
    let mut second = object("ControllerInstallation", "db-zzzzzz", &hub.get(&installation).await["spec"]);
    second["metadata"]["finalizers"] = json!(["core.gardener.cloud/controllerinstallation"]);
    hub.must("POST", INSTALLATIONS, second).await;
    hub.until_gone(&format!("{INSTALLATIONS}/db-zzzzzz")).await;
    assert_eq!(fleet.run_helm(0, "list -n extension-db --deployed --short").await, "db\n");
    fleet.installed("quince", "db", 2).await;

    fleet.label("quince", json!({ "quince": null })).await;
    hub.until_gone(&installation).await;
    assert_eq!((member.get(&settings).await, data().await), (Value::Null, before.clone()));
    fleet.label("quince", json!({ "quince": "yes" })).await;
    fleet.installed("quince", "db", 1).await;
    fleet.deploy("db", of_template(DATABASE, &json!({ "bare": true }))).await;
    let installation = fleet.installed("quince", "db", 2).await;
    assert_eq!(data().await, before);

    let mut moved = of_template(DATABASE, &json!({}));
    moved["namespace"] = "elsewhere".into();
    fleet.deploy("db", moved).await;
    hub.condition(&installation, "Valid", "False/ReleaseCannotMove").await;
    assert_eq!(member.get("/api/v1/namespaces/elsewhere").await, Value::Null);

    let named =
        json!({ "customResourceDefinitions": ["tables.db.example.com"], "persistentVolumeClaims": ["data"] });
    fleet
        .amend(
            "db",
            json!({ "deleteOnUninstall": named, "seedSelector": { "matchLabels": { "quince": "no" } } }),
        )
        .await;
    hub.until_gone(&installation).await;
    assert_eq!(
        [member.get(&claim).await, member.get(&format!("{CRDS}/tables.db.example.com")).await],
        [Value::Null, Value::Null]
    );
    assert_eq!(member.get(&password).await["data"], before[0]);
}

#[tokio::test]
async fn a_chart_waits_for_the_one_that_it_depends_on_and_leaves_before_it() {
    let fleet = Fleet::take().await;
    let (hub, member, _hub) = (&fleet.hub, &fleet.members[0], fleet.start_hub(json!({})).await);
    let _agent = fleet.admit(0, "rowan").await;
    let slow = "{apiVersion: v1, kind: ConfigMap, metadata: {name: slow, finalizers: [example.com/slow]}}";
    fleet
        .register_with(
            "app",
            "rowan",
            of_template(slow, &json!({})),
            json!({ "dependsOn": [{ "name": "base" }] }),
        )
        .await;
    let app = fleet.installation("rowan", "app").await;
    let waiting = hub.condition(&app, "Installed", "False/DependencyPending").await;
    assert_eq!(waiting["message"], "Waiting for base, which is not placed on this member.");
    fleet
        .register(
            "base",
            "rowan",
            of_template("{apiVersion: v1, kind: ConfigMap, metadata: {name: base}}", &json!({})),
        )
        .await;
    let base = fleet.installed("rowan", "base", 1).await;
    fleet.installed("rowan", "app", 1).await;

    fleet.label("rowan", json!({ "rowan": null })).await;
    hub.until(&base, |it| {
        text(&crate::api::condition(it, "Installed")["message"]).contains("the extension app")
    })
    .await;
    assert!(member.get(&within("extension-base", "configmaps/base")).await.is_object());
    member
        .must(
            "PATCH",
            &within("extension-app", "configmaps/slow"),
            json!({ "metadata": { "finalizers": null } }),
        )
        .await;
    hub.until_gone(&base).await;
}
