//! The publisher on a real API server, with only the permissions that it is installed with.
//!
//! The kit's proxy answers for `metrics.k8s.io`, as metrics-server does: with no uids and no versions.

use std::{fmt::Debug, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use trimtab::{Cluster, Kind, Manager};
use trimtab_testkit::{ControlPlane, Fault, FaultProxy, Match, Nodes, Rule, eventually};

use super::{OURS, Offer, Publisher};
use crate::{install::Install, names::LOAN_CONDITION};

const USER: &str = "publisher";

struct Rig {
    proxy: FaultProxy,
    windows: Api<Offer>,
    namespace: String,
    node: Node,
    answer: Option<Rule>,
    _nodes: Nodes,
}

async fn create<K: Kind + Debug>(api: Api<K>, object: Value) -> K {
    api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap()
}

fn metrics() -> Match {
    Match::any().when(|request| request.path == "/apis/metrics.k8s.io/v1beta1/pods")
}

impl Rig {
    /// A node that runs the services `a` and `b`, which request 4 CPUs each, and a borrower.
    async fn new() -> Self {
        let plane = ControlPlane::shared().await;
        let (client, install) = (plane.client(), Install::new().publish_windows(true).needs("unused"));
        plane.install_crd(Offer::crd()).await;
        let role = |namespace: Option<&str>| {
            let role = install.roles.iter().find(|it| it.namespace.as_deref() == namespace).unwrap();
            json!({"metadata": {"name": USER}, "rules": role.rules})
        };
        let binding = |kind| {
            let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": USER});
            json!({"metadata": {"name": USER}, "roleRef": role, "subjects": [{"kind": "User", "name": USER}]})
        };
        create::<ClusterRole>(Api::all(client.clone()), role(None)).await;
        create::<ClusterRoleBinding>(Api::all(client.clone()), binding("ClusterRole")).await;
        create::<Role>(Api::namespaced(client.clone(), "default"), role(Some("default"))).await;
        create::<RoleBinding>(Api::namespaced(client.clone(), "default"), binding("Role")).await;

        let nodes = Nodes::builder(1).pool("lending").start(plane.config()).await.unwrap();
        let (node, namespace) = (&nodes.names()[0], plane.namespace("lenders").await);
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
        for name in ["a", "b", "borrower"] {
            let main = json!({"name": "main", "image": "service", "resources": {"requests": {"cpu": "4"}}});
            let spec = json!({"nodeName": node, "containers": [main]});
            let pod = json!({"metadata": {"name": name}, "spec": spec});
            create(pods.clone(), pod).await;
            eventually(name, || async {
                json!(pods.get(name).await.unwrap())["status"]["phase"] == "Running"
            })
            .await;
        }
        let loan = json!({"status": {"conditions": [{"type": LOAN_CONDITION, "status": "True"}]}});
        pods.patch_status("borrower", &PatchParams::default(), &Patch::Strategic(loan)).await.unwrap();
        Self {
            proxy: FaultProxy::start(plane.config_for(USER, &[])).await.unwrap(),
            windows: Api::namespaced(client.clone(), "default"),
            node: Api::all(client).get(node).await.unwrap(),
            namespace,
            answer: None,
            _nodes: nodes,
        }
    }

    /// A window that ended long ago.
    async fn expired(&self, name: &str, labels: Value) -> Offer {
        let spec = json!({"capacity": {"cpu": 1}, "window": {"start": 0, "end": 1}});
        create(self.windows.clone(), json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
            .await
    }

    /// Reports the usage of `b`, and that the others are idle.
    fn report(&mut self, at: Timestamp, b: &str) {
        let item = |(name, cpu)| {
            let containers = json!([{"name": "main", "usage": {"cpu": cpu, "memory": "1024Ki"}}]);
            let metadata = json!({"namespace": self.namespace, "name": name});
            json!({"metadata": metadata, "timestamp": at, "window": "15s", "containers": containers})
        };
        let items = [("a", "1500000n"), ("b", b), ("borrower", "0")].map(item);
        let list = json!({
            "kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1", "metadata": {}, "items": items,
        });
        self.answer(Fault::raw(200, "application/json", list.to_string()));
    }

    fn answer(&mut self, fault: Fault) {
        if let Some(earlier) = self.answer.replace(self.proxy.inject(&metrics(), fault)) {
            earlier.remove();
        }
    }

    /// Waits until our windows offer just these numbers of CPUs.
    async fn offers(&self, cpus: &[i64]) -> Vec<Offer> {
        let ours = ListParams::default().labels(OURS.0);
        eventually(&format!("offers of {cpus:?}"), || async {
            let windows = self.windows.list(&ours).await.unwrap().items;
            let offered: Vec<_> = windows.iter().map(|window| window.spec.capacity.cpu).collect();
            if offered == cpus { Ok(windows) } else { Err(format!("{offered:?}")) }
        })
        .await
    }

    async fn passes(&self, passes: usize) {
        let enough = self.proxy.count(&metrics()) + passes;
        eventually("more passes", || async { self.proxy.count(&metrics()) > enough }).await;
    }
}

#[tokio::test]
async fn windows_follow_usage_and_go_when_it_is_unknown() {
    let mut rig = Rig::new().await;
    let foreign = rig.expired("foreign", json!({"node_name": rig.node.name_any()})).await;
    rig.expired("left-over", json!({OURS.0: OURS.1, "node_name": "gone", "node_uid": "gone"})).await;
    let cluster = Cluster::builder(rig.proxy.config()).build().unwrap();
    let manager = Manager::builder("trimtab", &cluster).election(None).build().unwrap();
    let options = Publisher::new().period(Duration::from_millis(20)).idle_for(Duration::from_millis(50));
    super::add(manager.main_component(), options).unwrap();

    let story = async {
        // The cluster has no metrics API yet.
        rig.offers(&[]).await;

        rig.report(Timestamp::now(), "200m");
        let window = rig.offers(&[6]).await.remove(0);
        let (name, uid) = (rig.node.name_any(), rig.node.uid().unwrap());
        assert_eq!((&window.labels()["node_name"], &window.labels()["node_uid"]), (&name, &uid));
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        assert_eq!(json!(window.owner_references()), json!([owner]));
        assert!(
            (window.spec.window.start..window.spec.window.end).contains(&Timestamp::now().as_millisecond())
        );
        rig.proxy.assert_no_writes(&Match::any(), rig.passes(5)).await;

        rig.report(Timestamp::now(), "201m");
        assert_eq!(rig.offers(&[3]).await[0].uid(), window.uid());

        // One pod's metrics cannot be read.
        rig.report(Timestamp::now(), "0");
        rig.offers(&[6]).await;
        rig.report(Timestamp::now(), "plenty");
        rig.offers(&[3]).await;

        rig.report(Timestamp::now() - SignedDuration::from_mins(3), "0");
        rig.offers(&[]).await;

        // A write that fails is tried again.
        let refusal = rig.proxy.inject(&Match::writes(), Fault::status(500).times(2));
        rig.report(Timestamp::now(), "0");
        rig.offers(&[6]).await;
        assert_eq!(refusal.hits(), 2);

        rig.answer(Fault::status(503));
        rig.offers(&[]).await;
        assert_eq!(rig.windows.get("foreign").await.unwrap(), foreign);
    };
    manager.run_until(Box::pin(story)).await.unwrap();
}
