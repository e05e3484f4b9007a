//! The cluster with everything installed and running, and what the parts of the soak share.

use std::{
    env, fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use flink_rig::StandIn;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab_testkit::{Binaries, ControlPlane, Nodes};

use super::{
    PATIENCE,
    api::{Api, Place},
    books::{NODE_MILLIS, NODES},
    flink, gpus,
    keep::Keep,
    moves::Moves,
    sent::Sent,
    tally::{Tally, say},
};
use crate::{
    replicas::{Replica, Service, program},
    rig::{finish, trimtab},
};

const COMPONENTS: &str = "--components tenancy,scheduler,flink,fleet-hub";
/// The cluster is a member of its own fleet, which saves a second control plane.
pub const MEMBER: &str = "itself";

/// The survivor is never killed, so that a leak has the whole run to show in it.
pub struct Replicas {
    pub survivor: Arc<Replica>,
    pub mortal: Arc<Replica>,
}

impl Replicas {
    pub fn both(&self) -> [&Arc<Replica>; 2] {
        [&self.survivor, &self.mortal]
    }
}

pub struct Site {
    pub api: Api,
    pub tally: Tally,
    pub keep: Keep,
    pub moves: Moves,
    pub sent: Sent,
    pub replicas: Replicas,
    pub agent: Replica,
    pub flink: StandIn,
    /// Stretches the pauses of the load.
    pub slowness: u64,
    is_ending: AtomicBool,
    /// How long the faults that have ended lasted.
    pub faulty_for: Mutex<Duration>,
    _nodes: Nodes,
    pub gpu_nodes: Nodes,
    pub plane: ControlPlane,
}

impl Site {
    pub async fn start(slowness: u64) -> Self {
        let builder = ControlPlane::builder()
            .audit_log(true)
            .apiserver_arg("--etcd-compaction-interval=5s")
            // A request that a fault breaks off after its admission keeps its share of a quota until then.
            .controller_manager_arg("--resource-quota-sync-period=1m")
            .controller_manager_arg("--node-monitor-grace-period=30m");
        let plane = env::var_os("TRIMTAB_SOAK_DIR").into_iter().fold(builder, |it, dir| {
            assert!(!fs::exists(&dir).unwrap(), "TRIMTAB_SOAK_DIR must not exist yet");
            it.dir(dir)
        });
        let plane = plane.start().await.unwrap();
        let nodes = Nodes::builder(NODES.len()).capacity("cpu", &format!("{NODE_MILLIS}m"));
        let nodes = nodes.start(plane.config()).await.unwrap();
        let gpu_nodes = Nodes::builder(gpus::NODES).pool(gpus::POOL).taint(gpus::POOL);
        let gpu_nodes = gpu_nodes.start(plane.config()).await.unwrap();
        let flink = StandIn::start(plane.config(), flink::NAMESPACE).await;

        let admin = async |line: &str| finish(&mut trimtab(line, plane.kubeconfig())).await.ok();
        admin(&format!("install {COMPONENTS}")).await;
        let conf = plane.dir().join("flink");
        fs::create_dir(&conf).unwrap();
        let periods = json!({"observer.progress-check.interval": "2 s", "observer.rest-ready.delay": "1 s"});
        fs::write(conf.join("config.yaml"), json!({"kubernetes.operator": periods}).to_string()).unwrap();
        let flags = format!(
            "{COMPONENTS} --tenant-queues --flink-gangs --flink-rest-proxy {} --flink-conf-dir {}",
            flink.server.url(),
            conf.display()
        );
        let service = Service::start(Duration::from_secs(3)).await;
        let replica = async |name| service.add(&plane, name, &program(), &flags).await;
        let replicas = Replicas { survivor: replica("survivor").await, mortal: replica("mortal").await };

        // The agent may do anything, so it must not share the others' service account.
        let invitation = admin(&format!("fleet invite {MEMBER}")).await;
        admin(&format!("fleet join --namespace agent {invitation}")).await;
        let flags =
            format!("--components fleet-agent --helm {}", Binaries::helm(drop).await.unwrap().display());
        let agent = Replica::new(&plane, "agent", "agent", &flags).await;
        agent.start(&program()).await;
        Self {
            api: Api(plane.client()),
            tally: Tally::default(),
            keep: Keep::default(),
            moves: Moves::default(),
            sent: Sent::default(),
            is_ending: AtomicBool::new(false),
            faulty_for: Mutex::default(),
            slowness,
            replicas,
            agent,
            flink,
            _nodes: nodes,
            gpu_nodes,
            plane,
        }
    }

    pub fn wind_down(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    /// Paces a loop of the load, and says whether it should go on.
    pub async fn goes_on_after(&self, millis: u64) -> bool {
        let end = Instant::now() + Duration::from_millis(millis * self.slowness);
        while !self.is_ending.load(Ordering::Relaxed) {
            if Instant::now() >= end {
                return true;
            }
            sleep((end - Instant::now()).min(Duration::from_secs(1))).await;
        }
        false
    }

    /// Tries once a second, which keeps a long wait cheap. No progress is owed during a fault.
    pub async fn until<T>(&self, what: &str, check: impl AsyncFn() -> Result<T, String>) -> T {
        let (start, mut told, faulty_before) = (Instant::now(), Instant::now(), *self.faulty_for.lock());
        loop {
            let reason = match check().await {
                Ok(value) => return value,
                Err(reason) => reason,
            };
            let excused = self.faulty_for.lock().saturating_sub(faulty_before);
            assert!(
                start.elapsed() < PATIENCE + excused,
                "waited {:?} for {what}: {reason}",
                start.elapsed()
            );
            if told.elapsed() > Duration::from_secs(30) {
                told = Instant::now();
                say(format_args!("  still waiting for {what}: {reason:.600}"));
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Applies an object, which must then stay until it is [removed](Self::remove).
    pub async fn put(&self, place: &Place, fields: Value) {
        let uid = self.until(&format!("{place:?}"), async || self.api.apply(place, &fields).await).await;
        self.keep.hold(place, uid);
    }

    pub async fn remove(&self, place: &Place) {
        self.keep.release(place);
        self.until(&format!("the deletion of {place:?}"), async || self.api.delete(place).await).await;
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.tally.print();
        }
    }
}
