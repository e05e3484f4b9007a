//! Plans that are carried out on a real server: homes, teardown, pruning, replacement and status.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Event, Secret, Service},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use serde_json::{Value, json};
use trimtab::{
    Action, Cluster, Context, Controller, Failure, Key, Manager, ObjectReconciler, Operator, Pending, Plan,
    Scope,
};
use trimtab_testkit::{Match, Verb, eventually};

use crate::support::{Rig, Running, Widget, object, watches};

impl Rig {
    /// An operator for this namespace and `more`, whose name is the namespace's.
    fn operate(
        &self,
        more: &[&str],
        plan: impl Fn(&Widget, &mut Plan<'_>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Running {
        let scope = Scope::namespaces([&[&*self.namespace], more].concat());
        let operator = Operator::new(&self.namespace, self.cluster.select().scope(&scope), plan);
        let operator = operator.owns::<ConfigMap>().owns::<Secret>().owns::<Job>().owns::<ClusterRole>();
        self.run(operator.references::<Secret>().reports_ready().build().unwrap())
    }

    /// Waits until the message of the Widget's `Ready` has these words, or with none until it is true.
    async fn reports(&self, words: &str) -> Value {
        let (client, path) = (
            self.plane.client(),
            format!("/apis/test.trimtab.dev/v1/namespaces/{}/widgets/w", self.namespace),
        );
        eventually(words, || async {
            let widget: Value =
                client.request(http::Request::get(&path).body(Vec::new()).unwrap()).await.unwrap();
            let ready = &widget["status"]["conditions"][0];
            let holds = ready["observedGeneration"] == widget["metadata"]["generation"]
                && ready["message"].as_str().is_some_and(|it| it.contains(words))
                && (ready["status"] == "True") == words.is_empty();
            if holds { Ok(widget) } else { Err(widget) }
        })
        .await
    }

    async fn resize(&self, size: impl Into<Value>, words: &str) -> Value {
        self.put_widget("w", json!({"size": size.into()})).await;
        self.reports(words).await
    }

    async fn map_names(&self) -> String {
        let ours = ListParams::default().labels(trimtab::operator::LABEL);
        self.api::<ConfigMap>()
            .list(&ours)
            .await
            .unwrap()
            .iter()
            .map(ResourceExt::name_any)
            .collect::<Vec<_>>()
            .join(" ")
    }

    async fn until_widget_is_gone(&self) {
        eventually("its removal", || async { self.api::<Widget>().get_opt("w").await.unwrap().is_none() })
            .await;
    }
}

fn is_open(map: &ConfigMap) -> bool {
    map.labels().contains_key("open")
}

fn everywhere(other: &str) -> impl Fn(&Widget, &mut Plan<'_>) -> Result<(), Failure> + use<> {
    let other = other.to_owned();
    move |_, plan| {
        plan.apply::<ClusterRole>(&other, json!({}));
        plan.apply::<ConfigMap>("first", json!({}));
        plan.then();
        plan.apply::<ConfigMap>(&Key::new(&other, "far"), json!({"data": {"a": "b"}}));
        plan.then();
        plan.apply::<ConfigMap>("last", json!({}));
        Ok(())
    }
}

#[tokio::test]
async fn children_anywhere_are_repaired_kept_from_other_owners_and_torn_down_in_reverse() {
    let rig = Rig::new().await;
    let other = rig.plane.namespace("other").await;
    let (_running, far) = (
        rig.operate(&[&other], everywhere(&other)),
        Api::<ConfigMap>::namespaced(rig.plane.client(), &other),
    );
    rig.resize(1, "").await;
    assert_eq!(far.get("far").await.unwrap().metadata.owner_references, None);
    far.delete("far", &DeleteParams::default()).await.unwrap();
    eventually("the repair", || far.get("far")).await;

    // The same name in the child's own namespace is another owner.
    let (rivals, rival) = (
        Api::<Widget>::namespaced(rig.plane.client(), &other),
        json!({"metadata": {"name": "w"}, "spec": {"size": 1}}),
    );
    rivals.create(&PostParams::default(), &object(rival)).await.unwrap();
    eventually("its refusal", || async {
        json!(rivals.get("w").await.unwrap().status).to_string().contains("is not a child of Widget w")
    })
    .await;
    rivals.delete("w", &DeleteParams::default()).await.unwrap();
    eventually("its removal", || async { rivals.get_opt("w").await.unwrap().is_none() }).await;

    rig.merge::<ConfigMap>("last", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    rig.proxy.clear_log();
    rig.api::<Widget>().delete("w", &DeleteParams::default()).await.unwrap();
    rig.reports("waiting for ConfigMap last, which is being deleted").await;
    assert_eq!(far.get("far").await.unwrap().metadata.deletion_timestamp, None);
    rig.merge::<ConfigMap>("last", json!({"metadata": {"finalizers": null}})).await;
    rig.until_widget_is_gone().await;
    let deleted = rig.proxy.requests(&Match::verb(Verb::Delete).when(|it| it.status < Some(300)));
    assert_eq!(deleted.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["last", "far", &other, "first"]);
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_every_child_even_if_the_operator_was_down() {
    for is_down in [false, true] {
        let rig = Rig::new().await;
        let other = rig.plane.namespace("other").await;
        let mut running = Some(rig.operate(&[&other], everywhere(&other)));
        rig.resize(1, "").await;
        if let Some(running) = running.take_if(|_| is_down) {
            running.stop().await.unwrap();
        }
        rig.api::<Widget>().delete("w", &DeleteParams::orphan()).await.unwrap();
        let rig = if is_down {
            eventually("the garbage collector", || async {
                rig.api::<Widget>().get("w").await.unwrap().finalizers().len() == 1
            })
            .await;
            Rig { cluster: crate::support::quick(rig.proxy.config()).build().unwrap(), ..rig }
        } else {
            rig
        };
        let _running = running.unwrap_or_else(|| rig.operate(&[&other], everywhere(&other)));
        rig.until_widget_is_gone().await;
        assert_eq!((rig.proxy.count(&Match::verb(Verb::Delete)), &*rig.map_names().await), (0, "first last"));
    }
}

#[tokio::test]
async fn with_no_child_beside_the_owner_an_orphaning_deletion_is_still_told_from_an_ordinary_one() {
    for (params, is_kept) in [(DeleteParams::orphan(), true), (DeleteParams::default(), false)] {
        let rig = Rig::new().await;
        let other = rig.plane.namespace("other").await;
        let far = Key::new(&other, "far");
        let _running = rig.operate(&[&other], move |_, plan| {
            plan.apply::<ConfigMap>(&far, json!({}));
            Ok(())
        });
        rig.resize(1, "").await;
        let witness = rig.map_names().await;
        let maps = |namespace| Api::<ConfigMap>::namespaced(rig.plane.client(), namespace);
        assert_eq!(maps(&rig.namespace).get(&witness).await.unwrap().owner_references().len(), 1);

        // The operator sees the owner only once the garbage collector is done with it, and the witness as it was before.
        let watches = |resource| rig.proxy.watches(&Match::verb(Verb::Watch).resource(resource));
        watches("widgets").freeze();
        watches("configmaps").freeze();
        rig.api::<Widget>().delete("w", &params).await.unwrap();
        eventually("the garbage collector", || async {
            rig.api::<Widget>().get("w").await.unwrap().finalizers().len() == 1
        })
        .await;
        watches("widgets").expire();
        if !is_kept {
            watches("configmaps").thaw();
        }
        rig.until_widget_is_gone().await;
        assert_eq!(maps(&other).get_opt("far").await.unwrap().is_some(), is_kept);
    }
}

#[tokio::test]
async fn an_operator_that_cannot_keep_a_witness_writes_no_child_outside_the_owners_namespace() {
    let rig = Rig::new().await;
    let owners = rig.cluster.select().scope(&Scope::namespaces([&*rig.namespace]));
    let name = rig.namespace.clone();
    let operator = Operator::new("roles", owners, move |_: &Widget, plan| {
        plan.apply::<ClusterRole>(&name, json!({}));
        Ok(())
    });
    let _running = rig.run(operator.owns::<ClusterRole>().reports_ready().build().unwrap());
    rig.resize(1, "add `owns::<ConfigMap>()` to the operator").await;
    assert_eq!(rig.proxy.count(&Match::writes().resource("clusterroles")), 0);
}

#[tokio::test]
async fn a_child_is_pruned_only_once_every_step_is_written_and_never_by_a_plan_that_fails_or_waits() {
    let rig = Rig::new().await;
    let _running = rig.operate(&[], |widget, plan| {
        let size = widget.spec.size;
        plan.apply::<ConfigMap>(&format!("gate-{size}"), json!({})).ready_when(is_open);
        match size {
            3 => return Err(Failure::terminal("three is unlucky")),
            4 => return Err(Pending::new("the weekend").into()),
            _ => plan.then(),
        }
        plan.apply::<ConfigMap>("user", json!({"data": {"gate": size.to_string()}}));
        plan.status("note", size.to_string());
        Ok(())
    });
    let open =
        async |name| rig.merge::<ConfigMap>(name, json!({"metadata": {"labels": {"open": "yes"}}})).await;
    rig.resize(1, "waiting for ConfigMap gate-1, which is not ready").await;
    open("gate-1").await;
    assert_eq!(rig.reports("").await["status"]["note"], "1");
    rig.resize(2, "waiting for ConfigMap gate-2, which is not ready").await;
    rig.resize(3, "three is unlucky").await;
    rig.resize("many", "invalid type").await;
    assert_eq!(rig.map_names().await, "gate-1 gate-2 user");
    rig.resize(4, "waiting for ConfigMap gate-4").await;
    open("gate-4").await;
    rig.reports("waiting for the weekend").await;
    assert_eq!(rig.map_names().await, "gate-1 gate-2 gate-4 user");
    open("gate-2").await;
    rig.resize(2, "").await;
    eventually("the pruning", || async { rig.map_names().await == "gate-2 user" }).await;

    // An owner that no longer fits its type can still be deleted.
    rig.resize("many", "invalid type").await;
    let widgets =
        Api::<kube::core::PartialObjectMeta<Widget>>::namespaced(rig.plane.client(), &rig.namespace);
    widgets.delete("w", &DeleteParams::default()).await.unwrap();
    eventually("its removal", || async { widgets.get_opt("w").await.unwrap().is_none() }).await;
}

#[tokio::test]
async fn a_child_that_the_plan_drops_before_the_watch_shows_it_is_pruned() {
    let rig = Rig::new().await;
    let owners = rig.cluster.select().scope(&Scope::namespaces([&*rig.namespace]));
    // It reports no status, since the event of that write could cause the run that is needed.
    let operator = Operator::new("brief", owners, |widget: &Widget, plan| {
        if widget.spec.size == 1 {
            plan.apply::<ConfigMap>("brief", json!({}));
        }
        Ok(())
    });
    let _running = rig.run(operator.owns::<ConfigMap>().build().unwrap());
    let map_watches = || rig.proxy.watches(&watches().resource("configmaps"));
    eventually("the watch", || async { map_watches().count() == 1 }).await;
    map_watches().freeze();
    rig.put_widget("w", json!({"size": 1})).await;
    eventually("the child", || async { rig.map_names().await == "brief" }).await;
    rig.put_widget("w", json!({"size": 2})).await;
    // Long enough for a run to start on the lagging cache.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    map_watches().thaw();
    eventually("the pruning", || async { rig.map_names().await.is_empty() }).await;
}

#[tokio::test]
async fn a_child_is_replaced_for_an_immutable_field_and_not_for_an_invalid_one() {
    let rig = Rig::new().await;
    let _running = rig.operate(&[], |widget, plan| {
        let key = ["a", "b", "not a key", "c"][widget.spec.size as usize];
        let child = plan.apply::<ConfigMap>("fixed", json!({"immutable": true, "data": {key: ""}}));
        if widget.spec.size < 3 {
            child.replace_when_immutable();
        }
        Ok(())
    });
    let stored = async || rig.api::<ConfigMap>().get("fixed").await.unwrap();
    let plain = rig.resize(0, "").await;
    assert_eq!(plain["metadata"]["finalizers"], Value::Null);
    rig.resize(1, "").await;
    let replaced = stored().await;
    assert_eq!(json!(replaced.data), json!({"b": ""}));
    rig.resize(2, "a valid config key").await;
    rig.resize(3, "immutable").await;
    assert_eq!(stored().await, replaced);
}

#[tokio::test]
async fn a_child_that_is_created_once_keeps_its_data_when_it_loses_its_marks_or_its_owner() {
    let rig = Rig::new().await;
    let _running = rig.operate(&[], |_, plan| {
        plan.create_once::<Secret, _>("s", |random| json!({"stringData": {"password": random.password()}}));
        plan.apply::<ConfigMap>("m", json!({"data": {"digest": plan.digest::<Secret>("s")?}}));
        Ok(())
    });
    rig.resize(1, "").await;
    let (secrets, digest) =
        (rig.api::<Secret>(), async || rig.api::<ConfigMap>().get("m").await.unwrap().data);
    let (first, before) = (secrets.get("s").await.unwrap(), digest().await);
    for lost in ["labels", "annotations", "ownerReferences"] {
        let stripped = rig.merge::<Secret>("s", json!({"metadata": {lost: null}})).await;
        let mended =
            eventually(lost, || async { secrets.get("s").await.ok().filter(|it| *it != stripped) }).await;
        assert_eq!(
            (&mended.data, &json!(mended.metadata)[lost]),
            (&first.data, &json!(first.metadata)[lost])
        );
    }
    assert_eq!(digest().await, before);
    rig.merge::<Secret>("s", json!({"stringData": {"password": "chosen"}})).await;
    eventually("a new digest", || async { digest().await != before }).await;
    assert_eq!(secrets.get("s").await.unwrap().data.unwrap()["password"].0, b"chosen");
}

#[tokio::test]
async fn a_mistake_in_a_plan_is_named_and_writes_no_child() {
    let rig = Rig::new().await;
    let running = rig.operate(&[], |widget, plan| {
        plan.apply::<ConfigMap>("fine", json!({}));
        match widget.spec.size {
            0 => drop(plan.apply::<Service>("s", json!({}))),
            1 => drop(plan.reference::<ConfigMap>("other")?),
            2 => drop(plan.apply::<ConfigMap>("fine", json!({}))),
            3 => drop(plan.apply::<ConfigMap>("m", json!({"metadata": {"namespace": "kube-system"}}))),
            4 => drop(plan.apply::<ConfigMap>("m", Secret::default())),
            5 => drop(plan.apply::<ConfigMap>("m", json!([]))),
            _ => plan.status("unknown", 1),
        }
        Ok(())
    });
    let problems = [
        "add `owns::<Service>()`",
        "add `references::<ConfigMap>()`",
        "names it twice",
        "another namespace",
        "another kind",
        "not an object",
    ];
    for (size, words) in problems.into_iter().enumerate() {
        rig.resize(size, words).await;
    }
    assert_eq!(rig.map_names().await, "");
    rig.resize(6, "").await;
    let last = || format!("{:?}", running.outcomes(&rig.key("w")).pop());
    eventually("the error", || async { last().contains("did not store status.unknown") }).await;
}

struct Reporting;

impl ObjectReconciler for Reporting {
    type Object = Widget;
    const REPORTS_READY: bool = true;

    async fn reconcile(&self, widget: Widget, context: &Context) -> Result<Action, Failure> {
        match widget.spec.size {
            0 => return Err(Pending::new("a size").into()),
            1 => return Err("it is too small".into()),
            _ => context.recorder().with_action("Measuring").normal(&widget, "Measured", "it fits"),
        }
        Ok(Action::Done)
    }
}

#[tokio::test]
async fn a_reconciler_of_objects_reports_its_result_in_one_line() {
    let rig = Rig::new().await;
    let running = rig.run(Controller::for_objects("widgets", &rig.widgets().await, Reporting));
    rig.resize(0, "waiting for a size").await;
    assert_eq!(running.diagnostics.controllers()[0].failures, 0);
    rig.resize(1, "it is too small").await;
    rig.resize(2, "").await;
    let measured = ListParams::default().fields("reason=Measured");
    let event =
        eventually("an Event", || async { rig.api::<Event>().list(&measured).await.unwrap().items.pop() })
            .await;
    assert_eq!(event.action.as_deref(), Some("Measuring"));
}

#[tokio::test]
async fn manifests_keep_to_the_namespaces_and_names_that_are_watched() {
    let cluster = Cluster::offline().unwrap();
    let manager = Manager::builder("widgets", &cluster).namespace("home").election(None).build().unwrap();
    let widgets = Operator::new("widgets", cluster.select::<Widget>().namespace("shop"), |_, _| Ok(()));
    manager.add(widgets.owns::<ConfigMap>().references::<ConfigMap>().build().unwrap()).unwrap();
    let _one =
        cluster.select::<Secret>().namespace("home").field("metadata.name", "licence").informer().unwrap();
    manager.grant(None, trimtab::rbac::rule(&[""], &["nodes"], &["get"]));
    let objects = manager.manifests("widgets:1").unwrap().objects;
    let rules = objects.iter().flat_map(|role| {
        let rules = role["rules"].as_array().into_iter().flatten();
        rules.map(|it| {
            json!([role["metadata"]["namespace"], it["resources"][0], it["resourceNames"][0], it["verbs"]])
        })
    });
    let expected = json!([
        [null, "nodes", null, ["get"]],
        ["home", "secrets", "licence", ["list", "watch"]],
        ["shop", "configmaps", null, ["create", "delete", "list", "patch", "watch"]],
        ["shop", "events", null, ["create", "patch"]],
        ["shop", "widgets", null, ["list", "patch", "watch"]],
    ]);
    assert_eq!(rules.collect::<Value>(), expected);
    let deployment = &objects.last().unwrap()["spec"];
    assert_eq!([&deployment["replicas"], &deployment["strategy"]["type"]], [&json!(1), &json!("Recreate")]);
    assert!(manager.run_until(async {}).await.unwrap_err().to_string().contains("offline"));
}

#[tokio::test]
async fn a_subscription_is_a_stream_and_a_failure_converts_to_anyhow() {
    use futures::StreamExt;
    let rig = Rig::new().await;
    let names = rig.widgets().await.subscribe().map(|it| it.object().key().name().to_owned()).take(2);
    let names = tokio::spawn(names.collect::<Vec<_>>());
    for name in ["a", "b"] {
        rig.put_widget(name, json!({"size": 1})).await;
    }
    assert_eq!(names.await.unwrap(), ["a", "b"]);
    let failure = Failure::terminal("no");
    assert!(failure.is_terminal() && !Failure::from("later").is_terminal());
    assert_eq!(anyhow::Error::from(failure).to_string(), "no");
}
