//! Admission and conversion, called by the real API server, and their registration.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        admissionregistration::v1::ValidatingWebhookConfiguration,
        core::v1::{ConfigMap, Pod, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::{DynamicObject, ObjectMeta},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{
    Action, Cluster, Controller, Key, Manager, ResourceType,
    webhook::{Admission, Allowed, Operation, Refusal, Request, Rules, Webhook, WebhookServer},
};
use trimtab_testkit::{Fault, Match, eventually};

use crate::{
    replica::{ANY_PORT, Replica, Site},
    support::quick,
};

pub fn loopback() -> WebhookServer {
    WebhookServer::new(ANY_PORT).url("https://127.0.0.1:0")
}

impl Site {
    /// Keeps a webhook to the test's own objects in this namespace.
    pub fn confine(&self, webhook: Webhook) -> Webhook {
        let label = |name: &str, value: &str| LabelSelector {
            match_labels: Some([(name.into(), value.into())].into()),
            match_expressions: Some(Vec::new()),
        };
        let here = label("kubernetes.io/metadata.name", &self.name);
        webhook.namespace_selector(here).object_selector(label("test", "yes"))
    }

    /// Refuses whatever is named `refused`, and has no rules yet.
    pub fn by_name(&self, name: &str) -> Webhook {
        self.confine(Webhook::validating(name, |request: Request<DynamicObject>| async move {
            if request.name == "refused" { Err(Refusal::forbidden("not that name")) } else { Ok(()) }
        }))
    }

    pub fn guard(&self) -> Webhook {
        self.by_name("guard.example.com").on::<ConfigMap>([Operation::Create])
    }

    pub fn serving(&self, cluster: &Cluster, server: WebhookServer, webhook: Webhook) -> Manager {
        let manager = self.manager(cluster).webhook_server(server).build().unwrap();
        manager.main_component().serve(Admission::new().webhook(webhook)).unwrap();
        manager
    }

    /// What the server says to a dry run of creating the ConfigMap `refused`.
    pub async fn verdict(&self) -> String {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        match self.api().create(&dry_run, &self.map("refused")).await {
            Ok(_) => "allowed".to_owned(),
            Err(error) => error.to_string(),
        }
    }

    /// Waits for a verdict with these words, since the server learns of a configuration after storing it.
    pub async fn verdict_is(&self, words: &str) {
        eventually(words, || async {
            let verdict = self.verdict().await;
            if verdict.contains(words) { Ok(()) } else { Err(verdict) }
        })
        .await;
    }

    pub fn configurations(&self) -> Api<ValidatingWebhookConfiguration> {
        Api::all(self.plane.client())
    }

    pub async fn configuration(&self) -> Value {
        json!(eventually("the configuration", || async { self.configurations().get(&self.name).await }).await)
    }
}

#[tokio::test]
async fn a_refusal_reaches_the_sender_with_its_code_and_a_warning_is_printed() {
    let site = Site::new("validate").await;
    let webhook = Webhook::validating("maps.example.com", |request: Request<ConfigMap>| async move {
        match request.object.unwrap().name_any().as_str() {
            "refused" => Err(Refusal::new(409, "Conflict", "not that name")),
            _ => Ok(Allowed::default().warn("mind the gap")),
        }
    });
    let webhook = site.confine(webhook.on::<ConfigMap>([Operation::Create]));
    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await;
    site.verdict_is("not that name").await;
    let Err(kube::Error::Api(status)) = site.create("refused").await else { panic!("it was let through") };
    assert_eq!((status.code, &*status.reason), (409, "Conflict"));

    let manifest = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&manifest, &site.map("fine")).unwrap();
    let mut kubectl = tokio::process::Command::from(site.plane.kubectl());
    let output =
        kubectl.args(["create", "--validate=false", "-f"]).arg(manifest.path()).output().await.unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("mind the gap"),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_handler_is_told_of_dry_runs_and_a_delete_has_only_the_old_object() {
    let site = Site::new("review").await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let webhook = Webhook::validating("maps.example.com", move |request: Request<ConfigMap>| {
        let Request { operation, dry_run, object, old_object, name, .. } = request;
        log.lock().push((operation, dry_run, object.is_some(), old_object.is_some()));
        async move { if name == "refused" { Err(Refusal::invalid("not that name")) } else { Ok(()) } }
    });
    let webhook = webhook.on::<ConfigMap>([Operation::Create, Operation::Delete]).with_side_effects();
    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), site.confine(webhook))).await;
    site.verdict_is("not that name").await;
    site.create("a").await.unwrap();
    site.api::<ConfigMap>().delete("a", &DeleteParams::default()).await.unwrap();
    let wanted = [
        (Operation::Create, true, true, false),
        (Operation::Create, false, true, false),
        (Operation::Delete, false, false, true),
    ];
    assert_eq!(*seen.lock(), wanted);
}

#[tokio::test]
async fn a_panic_refuses_even_when_the_webhook_fails_open() {
    let site = Site::new("panic").await;
    let webhook = Webhook::validating("maps.example.com", |request: Request<ConfigMap>| async move {
        assert_ne!(request.name, "refused", "on purpose");
        Ok(())
    });
    let webhook = site.confine(webhook.on::<ConfigMap>([Operation::Create]).fail_open());
    let replica = Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await;
    site.verdict_is("denied the request: the webhook panicked").await;
    site.create("fine").await.unwrap();
    assert_eq!(replica.count("controller_runtime_webhook_panics_total").await, 1);
}

/// A type that has next to none of a Pod's fields.
#[derive(Clone, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct Slim {
    metadata: ObjectMeta,
    spec: SlimSpec,
}

#[derive(Clone, Serialize, Deserialize)]
struct SlimSpec {
    containers: Vec<SlimContainer>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: String,
}

#[tokio::test]
async fn a_mutator_keeps_the_fields_that_its_type_lacks() {
    let site = Site::new("mutate").await;
    let webhook = Webhook::mutating("pods.example.com", |request: Request<Slim>| async move {
        let mut pod = request.object.unwrap();
        pod.spec.containers[0].image = "mirror/app".into();
        pod.spec.containers.insert(0, SlimContainer { name: "proxy".into(), image: "proxy".into() });
        pod.labels_mut().insert("a/b".into(), "c".into());
        Ok(Some(pod))
    });
    let webhook = site.confine(webhook.on::<Pod>([Operation::Create]));
    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await;
    let pod = json!({
        "metadata": { "generateName": "p-", "labels": { "test": "yes" } },
        "spec": { "hostname": "kept", "containers": [{ "name": "app", "image": "app", "args": ["kept"] }] },
    });
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let stored = eventually("a mutated pod", || async {
        let stored = site.api().create(&PostParams::default(), &pod).await.unwrap();
        stored.labels().contains_key("a/b").then(|| json!(stored.spec))
    })
    .await;
    let containers = &stored["containers"];
    assert_eq!(
        json!([stored["hostname"], containers[0]["name"], containers[1]["image"], containers[1]["args"]]),
        json!(["kept", "proxy", "mirror/app", ["kept"]])
    );
}

#[tokio::test]
async fn an_object_that_does_not_fit_is_refused_without_being_quoted() {
    #[derive(Clone, Deserialize, kube::Resource)]
    #[resource(inherit = ConfigMap)]
    struct Counted {
        metadata: ObjectMeta,
        #[serde(rename = "kind")]
        _number: u32,
    }

    let site = Site::new("misfit").await;
    let webhook = Webhook::validating("maps.example.com", |_: Request<Counted>| async { Ok(()) });
    let webhook = site.confine(webhook.on::<ConfigMap>([Operation::Create]));
    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await;
    site.verdict_is("the object cannot be read").await;
    let verdict = site.verdict().await;
    assert!(verdict.contains("kind") && !verdict.contains("ConfigMap"), "{verdict}");
}

#[tokio::test]
async fn with_no_replica_only_what_fails_closed_and_is_not_exempt_is_refused() {
    let site = Site::new("down").await;
    let webhook = site.guard().condition("not-exempt", "object.metadata.name != 'exempt'");
    let replica = Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await;
    site.verdict_is("not that name").await;
    replica.stop().await.unwrap();
    site.verdict_is("failed calling webhook").await;
    site.create("exempt").await.unwrap();

    Replica::ready(site.serving(&site.cluster(), loopback(), site.guard().fail_open()))
        .await
        .stop()
        .await
        .unwrap();
    site.verdict_is("allowed").await;
}

#[tokio::test]
async fn a_restart_writes_nothing() {
    let site = Site::new("restart").await;
    let start = |cluster: &Cluster| {
        let manager = site.manager(cluster).webhook_server(WebhookServer::new(ANY_PORT)).build().unwrap();
        let leave = Webhook::mutating("leave.example.com", |_: Request<Pod>| async { Ok(None) });
        let admission = Admission::new()
            .webhook(site.guard().condition("always", "true"))
            .webhook(site.confine(leave.on::<Pod>([Operation::Create, Operation::Update])));
        manager.main_component().serve(admission).unwrap();
        Replica::ready(manager)
    };
    start(&site.cluster()).await.stop().await.unwrap();
    let (proxy, cluster) = site.proxied().await;
    proxy.assert_no_writes(&Match::any(), async { start(&cluster).await.stop().await.unwrap() }).await;
}

#[tokio::test]
async fn what_others_put_in_the_configuration_is_kept_and_our_own_is_repaired() {
    let site = Site::new("foreign").await;
    let old = site.by_name("old.example.com");
    Replica::ready(site.serving(&site.cluster(), loopback(), old)).await.stop().await.unwrap();
    let edit = async |patch: Value| {
        site.configurations()
            .patch(&site.name, &PatchParams::default(), &Patch::Strategic(patch))
            .await
            .unwrap();
    };
    let theirs = json!({
        "name": "theirs.example.com", "clientConfig": { "url": "https://127.0.0.1:1/unused" },
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
    });
    edit(json!({ "metadata": { "annotations": { "theirs": "yes" } }, "webhooks": [theirs] })).await;

    let _replica = Replica::ready(site.serving(&site.cluster(), loopback(), site.guard())).await;
    let wanted = site.configuration().await;
    let names: Vec<_> = wanted["webhooks"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["theirs.example.com", "guard.example.com"]);
    assert_eq!(wanted["metadata"]["annotations"]["theirs"], "yes");

    edit(json!({ "webhooks": [{ "name": "guard.example.com", "failurePolicy": "Ignore" }] })).await;
    eventually("the repair", || async { site.configuration().await["webhooks"] == wanted["webhooks"] }).await;
}

#[tokio::test]
async fn rules_change_while_running_and_stay_over_a_restart_until_they_are_set() {
    let site = Site::new("rules").await;
    let start = async || {
        let webhook = site.by_name("guard.example.com");
        (webhook.rules(), Replica::ready(site.serving(&site.cluster(), loopback(), webhook)).await)
    };
    let (rules, replica) = start().await;
    assert_eq!(site.verdict().await, "allowed");
    rules.set(vec![Rules::rule(&ResourceType::of::<ConfigMap>(), None, [Operation::Create])]);
    site.verdict_is("not that name").await;
    replica.stop().await.unwrap();

    let (rules, _replica) = start().await;
    site.verdict_is("not that name").await;
    rules.set(Vec::new());
    site.verdict_is("allowed").await;
}

#[tokio::test]
async fn the_documented_rights_are_enough_to_serve_and_lead() {
    let site = Site::new("rights").await;
    let (name, admin) = (&site.name, site.cluster().writer_without_lease());
    let rules = |group: &str, resource: &str, name: &str, verbs: &[&str]| {
        [
            json!({ "apiGroups": [group], "resources": [resource], "verbs": ["create"] }),
            json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs, "resourceNames": [name] }),
        ]
    };
    let local = [
        rules("", "secrets", &format!("{name}-webhook"), &["list", "watch", "patch"]),
        rules("coordination.k8s.io", "leases", name, &["get", "update"]),
    ];
    let global = rules(
        "admissionregistration.k8s.io",
        "validatingwebhookconfigurations",
        name,
        &["list", "watch", "update"],
    );
    for (kind, rules, namespace) in
        [("Role", local.concat(), Some(name)), ("ClusterRole", global.into(), None)]
    {
        let (metadata, group) =
            (json!({ "name": name, "namespace": namespace }), "rbac.authorization.k8s.io");
        let role = json!({ "metadata": metadata, "rules": rules });
        let binding = json!({
            "metadata": metadata, "subjects": [{ "kind": "User", "name": name }],
            "roleRef": { "apiGroup": group, "kind": kind, "name": name },
        });
        for (suffix, object) in [("s", role), ("bindings", binding)] {
            let resource = admin.cluster().discover(group, &(kind.to_lowercase() + suffix)).await.unwrap();
            admin.of_dynamic(resource.unwrap()).create(&object).await.unwrap();
        }
    }
    // The second start, on another host name, has to change all that the first made.
    for url in ["https://localhost:0", "https://127.0.0.1:0"] {
        let manager = site.manager(&quick(site.plane.config_for(name, &[])).build().unwrap());
        let manager = manager.election(trimtab::Election::default()).webhook_server(loopback().url(url));
        let manager = manager.build().unwrap();
        manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
        let leadership = manager.main_component().leadership().clone();
        let replica = Replica::ready(manager).await;
        site.verdict_is("not that name").await;
        eventually("the lead", || async { leadership.term() }).await;
        replica.stop().await.unwrap();
    }
    assert_eq!(
        site.api::<Secret>().get(&format!("{name}-webhook")).await.unwrap().data.unwrap()["host"].0,
        b"127.0.0.1"
    );
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_their_cause() {
    let site = Site::new("settings").await;
    for url in ["http://127.0.0.1:1", "127.0.0.1", "https://127.0.0.1:1/?a=b", "https://127.0.0.1:99999"] {
        let built = site.manager(&site.cluster()).webhook_server(loopback().url(url)).build();
        assert!(built.err().expect(url).to_string().contains("is not of the form"));
    }
    let manager = site.manager(&site.cluster()).build().unwrap();
    manager.main_component().serve(Admission::new().webhook(site.guard())).unwrap();
    assert!(Replica::start(manager).ended().await.unwrap_err().to_string().contains("no address"));

    for (second, problem) in [("guard.example.com", "the same path"), ("short", "at least three parts")] {
        let manager = site.serving(&site.cluster(), loopback(), site.guard());
        manager.main_component().serve(Admission::new().webhook(site.by_name(second))).unwrap();
        let error = Replica::start(manager).ended().await.unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

mod v1 {
    #[derive(
        kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
    )]
    #[kube(group = "conversion.example.com", version = "v1", kind = "Length", namespaced)]
    pub struct LengthSpec {
        pub metres: i64,
    }
}

mod v2 {
    #[derive(
        kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
    )]
    #[kube(group = "conversion.example.com", version = "v2", kind = "Length", namespaced)]
    pub struct LengthSpec {
        pub millimetres: i64,
    }
}

#[tokio::test]
async fn conversion_is_served_before_the_caches_that_need_it_have_synced() {
    let site = Site::new("convert").await;
    site.plane
        .install_crd(kube::core::crd::merge_crds(vec![v1::Length::crd(), v2::Length::crd()], "v1").unwrap())
        .await;
    let stored = v1::Length::new("rope", v1::LengthSpec { metres: 3 });
    site.api().create(&PostParams::default(), &stored).await.unwrap();

    let (proxy, cluster) = site.proxied().await;
    proxy.inject(&Match::any().resource("lengths"), Fault::status(503));
    let manager = site.manager(&cluster).webhook_server(loopback()).build().unwrap();
    let admission = Admission::new().conversion::<v1::Length>(|mut object, wanted| {
        let spec = &object["spec"];
        object["spec"] =
            match (wanted.ends_with("/v2"), spec["metres"].as_i64(), spec["millimetres"].as_i64()) {
                (true, Some(metres), _) => json!({ "millimetres": metres * 1000 }),
                (false, _, Some(length)) if length % 1000 == 0 => json!({ "metres": length / 1000 }),
                _ => return Err("only whole metres are stored".into()),
            };
        Ok(object)
    });
    manager.main_component().serve(admission).unwrap();
    let lengths = cluster.select::<v2::Length>().namespace(&site.name).informer().unwrap();
    let idle = Controller::from_fn("lengths", |_, _| async { Ok(Action::Done) });
    manager.add(idle.reconciles(&lengths)).unwrap();
    let _replica = Replica::ready(manager).await;
    assert!(!lengths.status().synced);

    let api = site.api::<v2::Length>();
    assert_eq!(eventually("a converted read", || api.get("rope")).await.spec.millimetres, 3000);
    proxy.heal();
    let key = Key::new(&site.name, "rope");
    assert_eq!(eventually("the cache", || lengths.get(&key)).await.unwrap().spec.millimetres, 3000);

    let create = async |name, millimetres| {
        api.create(&PostParams::default(), &v2::Length::new(name, v2::LengthSpec { millimetres })).await
    };
    create("pole", 2000).await.unwrap();
    assert_eq!(site.api::<v1::Length>().get("pole").await.unwrap().spec.metres, 2);
    assert!(create("pin", 7).await.unwrap_err().to_string().contains("only whole metres are stored"));
    // The server's own controllers would otherwise go on calling a webhook that is gone.
    site.cluster()
        .writer_without_lease()
        .of::<CustomResourceDefinition>()
        .delete(&v1::Length::crd())
        .await
        .unwrap();
    eventually("the CRD's removal", || async { lengths.status().absent }).await;
}
