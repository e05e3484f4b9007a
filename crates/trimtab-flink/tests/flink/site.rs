//! One test's namespace on the shared plane, with its own stand-in and the makings of its own operator.

use std::{ops::Deref, time::Duration};

use flink_rig::{HOME, Origin, Run, Setup, StandIn, User, with};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_testkit::{ControlPlane, Nodes, eventually};

pub const APP: &str = "FlinkDeployment/app";
pub const SESSION: &str = "FlinkDeployment/session";

pub struct Site {
    pub plane: &'static ControlPlane,
    pub flink: StandIn,
    pub setup: Setup,
    user: User,
}

impl Deref for Site {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

/// Installs the operator, and starts nodes that outlive any one test's runtime.
/// The garbage collector finds new kinds only now and then, so none of these tests waits for it to.
async fn prepare(plane: &'static ControlPlane, admin: &User) -> String {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let _nodes = Nodes::builder(2).place_pods(true).start(plane.config()).await.unwrap();
            std::future::pending::<()>().await;
        });
    });
    install(plane, admin).await
}

/// Returns the operator's token once it has its rights, of which the API server learns through a cache.
pub async fn install(plane: &ControlPlane, admin: &User) -> String {
    let token = flink_rig::install(admin).await;
    let ours: kube::Client = plane.config_for_token(&token).try_into().unwrap();
    let (maps, leases) = (Api::<ConfigMap>::all(ours.clone()), Api::<Lease>::namespaced(ours, HOME));
    eventually("its ClusterRole to take effect", || async { maps.list(&ListParams::default()).await }).await;
    eventually("its Role to take effect", || leases.get_opt("any")).await;
    token
}

impl Site {
    pub async fn new() -> Self {
        static TOKEN: OnceCell<String> = OnceCell::const_new();
        let plane = ControlPlane::shared().await;
        let user = User {
            client: plane.client(),
            namespace: plane.namespace("flink").await,
            patience: Duration::from_mins(3),
        };
        let token = TOKEN.get_or_init(|| prepare(plane, &user)).await;
        let flink = StandIn::start(plane.config(), &user.namespace).await;
        let mut setup = Setup::new(plane.config_for_token(token), &user.namespace);
        setup.flink = setup.flink.rest_proxy(flink.server.url());
        Self { plane, flink, setup, user }
    }

    /// Creates the application `app`, and waits until it is stable.
    pub async fn deploy(&self, spec: Value) -> Value {
        self.create(APP, json!({"spec": spec})).await;
        self.until_state(APP, "STABLE").await
    }

    /// The job of this name is the only one of it that runs or ever ran at once, and holds the state of every run.
    #[track_caller]
    pub fn assert_continued(&self, name: &str, version: &str, origin: Origin) -> Run {
        let runs = self.flink.runs(name);
        let (last, worked) = (
            runs.last().unwrap(),
            runs.iter().filter(|it| it.origin != Origin::Nowhere && it.version != "hangs").count(),
        );
        assert_eq!(
            (last.state, &*last.version, last.origin, last.generations),
            ("RUNNING", version, origin, worked),
            "{runs:#?}"
        );
        assert!(runs.iter().all(|it| !it.overlapped), "{runs:#?}");
        last.clone()
    }
}

pub fn session() -> Value {
    let size = json!({"resource": {"cpu": 0.1, "memory": "1g"}});
    json!({
        "image": "flink:test",
        "flinkVersion": "v1_20",
        "serviceAccount": "default",
        "jobManager": size,
        "taskManager": size,
        "flinkConfiguration": {
            "state.checkpoints.dir": "file:///checkpoints",
            "state.savepoints.dir": "file:///savepoints",
            "web.refresh-interval": 0,
            "test.version": "1",
        },
    })
}

pub fn application(mode: &str) -> Value {
    with(session(), json!({"job": {"jarURI": "local:///job.jar", "parallelism": 1, "upgradeMode": mode}}))
}

pub fn with_ha(spec: Value) -> Value {
    with(
        spec,
        conf(json!({"high-availability.type": "kubernetes", "high-availability.storageDir": "file:///ha"})),
    )
}

pub fn without_ha(spec: Value) -> Value {
    with(spec, conf(json!({"high-availability.type": "none"})))
}

/// A patch of a spec.
pub fn conf(keys: impl Into<Value>) -> Value {
    json!({"flinkConfiguration": keys.into()})
}

pub fn version(version: &str) -> Value {
    conf(json!({"test.version": version}))
}

/// Keys under `job.autoscaler.` that make it decide within seconds.
pub fn quick_scaling() -> Value {
    json!({"enabled": true, "stabilization.interval": 0, "metrics.window": "1 s", "catch-up.duration": 0})
}
