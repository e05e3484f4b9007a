//! The guide's database operator through its whole life, under the roles of its manifests.

use std::{pin::pin, time::Duration};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Event, Pod, Secret},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use trimtab::{Cluster, Manager, install::Manifests, webhook::WebhookServer};
use trimtab_testkit::{ControlPlane, FaultProxy, Match, Nodes, Verb, eventually};

use crate::{
    guide::database::{api::Database, in_a_pod, manager::manager},
    support::{Running, object},
};

const ACCOUNT: &str = "system:serviceaccount:databases:databases";

fn manifests() -> Manifests {
    in_a_pod(&Cluster::offline().unwrap()).unwrap().manifests("databases:1").unwrap()
}

fn start(cluster: &Cluster) -> anyhow::Result<Manager> {
    let webhooks = WebhookServer::new(([127, 0, 0, 1], 0).into()).url("https://127.0.0.1:0");
    manager(Manager::builder("databases", cluster).namespace("databases").webhook_server(webhooks), 0)
}

async fn plane() -> (ControlPlane, Nodes) {
    let plane = ControlPlane::builder().start().await.unwrap();
    let nodes = Nodes::builder(1).place_pods(true).start(plane.config()).await.unwrap();
    let mut manifests = manifests();
    manifests.objects[0]["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    plane.apply(manifests).await;
    (plane, nodes)
}

/// A tenant's view of one namespace.
struct Tenant<'a>(&'a ControlPlane, String);

impl Tenant<'_> {
    fn api<K: trimtab::Kind<Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.0.client(), &self.1)
    }

    async fn create(&self, name: &str, spec: Value) {
        let database = object(json!({"metadata": {"name": name}, "spec": spec}));
        self.api::<Database>().create(&PostParams::default(), &database).await.unwrap();
    }

    /// Gives the refusal, if there is one. The webhook may be down for a moment.
    async fn change(&self, spec: Value) -> Option<String> {
        let (databases, patch) = (self.api::<Database>(), Patch::Merge(json!({"spec": spec})));
        eventually("the webhook's answer", || async {
            match databases.patch("db", &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(Some(status.message)),
                other => other.map(|_| None),
            }
        })
        .await
    }

    async fn set(&self, value: &str) {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"TZ": value}});
        self.api::<ConfigMap>()
            .patch("settings", &PatchParams::apply("tenant"), &Patch::Apply(map))
            .await
            .unwrap();
    }

    /// Waits until `Ready` is of the latest generation, and has these words in its reason and message.
    async fn shows(&self, name: &str, words: &str) {
        eventually(words, || async {
            let database = self.api::<Database>().get(name).await.unwrap();
            let (status, generation) = (json!(database.status), json!(database.metadata.generation));
            let text =
                format!("{}: {}", status["conditions"][0]["reason"], status["conditions"][0]["message"]);
            let holds = text.replace('"', "").contains(words) && status["observedGeneration"] == generation;
            holds.then_some(()).ok_or(status)
        })
        .await;
    }

    async fn finish_job(&self) -> String {
        self.shows("db", "Waiting: waiting for Job db-init, which has not finished").await;
        let job = self.api::<Job>().get("db-init").await.unwrap().uid().unwrap();
        let (pods, own) = (self.api::<Pod>(), ListParams::default().labels(&format!("controller-uid={job}")));
        let pod = eventually("its pod", || async { pods.list(&own).await.unwrap().items.pop() }).await;
        let end = Patch::Merge(json!({"metadata": {"annotations": {Nodes::RUN_FOR: "0s"}}}));
        pods.patch(&pod.name_any(), &PatchParams::default(), &end).await.unwrap();
        self.shows("db", "Ready: ").await;
        job
    }

    async fn begin(&self) -> (String, Secret) {
        self.create(
            "db",
            json!({"version": 17, "storage": "1Gi", "settings": "settings", "initSql": "SELECT 1"}),
        )
        .await;
        self.shows("db", "Waiting: waiting for ConfigMap settings, which does not exist").await;
        assert_eq!(self.api::<StatefulSet>().get_opt("db").await.unwrap(), None);
        self.set("UTC").await;
        (self.finish_job().await, self.api::<Secret>().get("db").await.unwrap())
    }

    async fn change_and_end(&self, (job, secret): (String, Secret)) {
        assert!(self.change(json!({"version": 18})).await.unwrap().contains("cannot change"));
        let (pods, uid) =
            (self.api::<Pod>(), async || self.api::<Pod>().get("db-0").await.ok().and_then(|it| it.uid()));
        let first = uid().await;
        self.set("CET").await;
        eventually("a new pod", || async { uid().await.is_some_and(|it| Some(it) != first) }).await;
        assert_eq!(self.change(json!({"initSql": "SELECT 2"})).await, None);
        assert_ne!(self.finish_job().await, job);
        assert_eq!(self.api::<Secret>().get("db").await.unwrap(), secret);

        self.api::<Database>().delete("db", &DeleteParams::default()).await.unwrap();
        eventually("its removal", || async { self.api::<Database>().get_opt("db").await.unwrap().is_none() })
            .await;
        assert_eq!(
            (pods.get_opt("db-0").await.unwrap(), self.api::<Secret>().get_opt("db").await.unwrap()),
            (None, None)
        );
    }

    /// No Service may have such a name.
    async fn fail(&self) {
        self.create("a.b", json!({"version": 17, "storage": "1Gi"})).await;
        self.shows("a.b", "Failed: apply services").await;
        let (events, failures) =
            (self.api::<Event>(), ListParams::default().fields("reason=ReconcileFailed"));
        eventually("an Event", || async { !events.list(&failures).await.unwrap().items.is_empty() }).await;
    }
}

fn refused() -> Match {
    Match::any().when(|it| it.status == Some(403))
}

#[tokio::test]
async fn it_converges_after_a_crash_at_each_write_of_its_life() {
    let (plane, _nodes) = plane().await;
    let tenant = Tenant(&plane, plane.namespace("shop").await);
    let life = Box::pin(async { tenant.change_and_end(tenant.begin().await).await });
    let ((), writes) = plane.crash_after_each_write(&plane.config_for(ACCOUNT, &[]), start, life).await;
    let deleted = writes.iter().filter_map(|it| it.strip_prefix("Delete ")?.rsplit('/').nth(1));
    assert_eq!(
        deleted.collect::<Vec<_>>(),
        ["jobs", "jobs", "statefulsets", "secrets", "services"],
        "{writes:#?}"
    );
}

#[tokio::test]
async fn it_writes_nothing_at_rest_and_needs_its_roles_and_each_of_their_rules() {
    let (plane, _nodes) = plane().await;
    let pods = Api::<Pod>::namespaced(plane.client(), "databases");
    eventually("its own two pods", || async {
        pods.list(&ListParams::default()).await.unwrap().items.len() == 2
    })
    .await;
    let proxy = FaultProxy::start(plane.config_for(ACCOUNT, &[])).await.unwrap();
    let run = |proxy: &FaultProxy| {
        Running::start(start(&Cluster::builder(proxy.config()).build().unwrap()).unwrap())
    };
    let (tenant, running) = (Tenant(&plane, plane.namespace("shop").await), run(&proxy));
    let begun = tenant.begin().await;
    running.stop().await.unwrap();
    // Its webhook has a new port.
    let quiet = Match::any().except("leases").except("validatingwebhookconfigurations");
    let restart = async {
        let running = run(&proxy);
        eventually("a run", || async {
            running.outcomes(&format!("{}/db", tenant.1)).contains(&trimtab::Outcome::Done)
        })
        .await;
        running
    };
    let running = proxy.assert_no_writes(&quiet, restart).await;
    tenant.change_and_end(begun).await;
    tenant.fail().await;
    running.stop().await.unwrap();
    assert_eq!(format!("{:?}", proxy.requests(&refused())), "[]");
    assert_eq!(proxy.count(&Match::verb(Verb::Get).resource("secrets")), 0);

    let mut roles = manifests().objects;
    roles.retain(|it| it["kind"].as_str().unwrap().contains("Role"));
    let places = roles
        .iter()
        .enumerate()
        .flat_map(|(role, it)| (0..it["rules"].as_array().map_or(0, Vec::len)).map(move |at| (role, at)));
    let places: Vec<_> = places.collect();
    assert_eq!(places.len(), 12, "{roles:#?}");
    for (role, at) in places {
        let (mut fewer, user) = (roles.clone(), format!("without-{role}-{at}"));
        let missing = fewer[role]["rules"].as_array_mut().unwrap().remove(at);
        for it in &mut fewer {
            it["metadata"]["name"] = json!(user);
            if it["roleRef"].is_object() {
                (it["roleRef"]["name"], it["subjects"]) =
                    (json!(user), json!([{"kind": "User", "name": user}]));
            }
        }
        plane.apply(json!({"apiVersion": "v1", "kind": "List", "items": fewer})).await;
        let mut kubectl = tokio::process::Command::from(plane.kubectl());
        let made =
            "delete --ignore-not-found -n databases lease/databases validatingwebhookconfiguration/databases";
        assert!(kubectl.args(made.split(' ')).output().await.unwrap().status.success());

        let proxy = FaultProxy::start(plane.config_for(&user, &[])).await.unwrap();
        let (tenant, running) = (Tenant(&plane, plane.namespace("shop").await), run(&proxy));
        let (resource, is_create) =
            (missing["resources"][0].as_str().unwrap().to_owned(), missing["verbs"] == json!(["create"]));
        let for_this_rule = refused().when(move |it| {
            let path = [&*it.resource, &*it.subresource].join("/");
            path.trim_end_matches('/') == resource && (!is_create || it.verb == Verb::Create)
        });
        let mut life = pin!(async {
            tenant.fail().await;
            tenant.change_and_end(tenant.begin().await).await;
        });
        tokio::select! {
            () = &mut life => panic!("all went well without {missing}"),
            () = eventually("a refusal", || async { proxy.count(&for_this_rule) > 0 }) => {}
        }
        running.task.abort();
        let _ = tokio::time::timeout(Duration::from_secs(10), running.task).await;
    }
}
