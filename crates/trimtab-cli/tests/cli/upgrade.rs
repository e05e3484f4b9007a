//! A rolling upgrade from the release that judged ResourceQuotas' status, under pressure on a limit.
//! `docs/soak.md` has the command.
//!
//! That release can pass a limit by itself when one namespace has creates and deletes at once. So the room that the
//! pressure competes for is freed in a namespace that gets no creates.

use std::{
    cell::{Cell, RefCell},
    env,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;
use trimtab_testkit::{Fault, Match, eventually, eventually_within};

use crate::{
    quota_tree::{QuotaTree, ROOT, TENANCY},
    replicas::{PATIENCE, Replica, Service, program},
    soak::api::{Kind, Place},
};

const PREVIOUS: &str = "TRIMTAB_PREVIOUS_PROGRAM";
const OLD_WEBHOOKS: [&str; 2] = ["resourcesquotasstatus.hnc.x-k8s.io", "quotapending.hnc.x-k8s.io"];
const OLD_LEDGER: &str = "quota-ledger-";
const PENDING: &str = "hnc.x-k8s.io/quota-pending";
const PENDING_MOVE: &str = "hnc.x-k8s.io/quota-pending-move";

const LIMIT: usize = 60;
/// Holds the pods that are deleted to make room.
const SPARE: &str = "spare";
/// The full namespace whose move into the tree is under way.
const MOVER: &str = "mover";
const PRESSED: [&str; 4] = ["a", "b", "c", MOVER];
const STEPS: usize = 6;
const FREED_PER_STEP: usize = 8;
/// How long one replica gets all reviews. A review that is under way at the end of a turn fails.
const TURN: Duration = Duration::from_secs(3);
/// Between two deletions, so that a step lasts for more than two turns.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum OldLeader {
    First,
    Last,
}

#[tokio::test]
#[ignore = "needs the previous release in TRIMTAB_PREVIOUS_PROGRAM; see docs/soak.md"]
async fn a_limit_holds_when_the_old_leader_is_replaced_first() {
    Box::pin(upgrade(OldLeader::First)).await;
}

#[tokio::test]
#[ignore = "needs the previous release in TRIMTAB_PREVIOUS_PROGRAM; see docs/soak.md"]
async fn a_limit_holds_when_the_old_leader_is_replaced_last() {
    Box::pin(upgrade(OldLeader::Last)).await;
}

struct Upgrade {
    tree: QuotaTree,
    service: Service,
    spare: RefCell<Vec<Place>>,
    /// How many pods the watch shows. All the cluster's pods are in the tree.
    pods: Cell<usize>,
    refusals: Cell<usize>,
    step: Cell<&'static str>,
}

/// The previous release's `trimtab`.
pub fn previous() -> PathBuf {
    let previous: PathBuf = env::var_os(PREVIOUS)
        .unwrap_or_else(|| panic!("set {PREVIOUS} to the previous release's trimtab; see docs/soak.md"))
        .into();
    assert!(previous.is_file(), "{PREVIOUS} is {}, which is no file", previous.display());
    previous
}

async fn upgrade(order: OldLeader) {
    let previous = previous();
    let run = Upgrade {
        tree: QuotaTree::start(&previous).await,
        service: Service::start(TURN).await,
        spare: RefCell::default(),
        pods: Cell::new(0),
        refusals: Cell::new(0),
        step: Cell::new("the old release"),
    };
    let story = async {
        let old = run.start_old_release(&previous).await;
        let new = tokio::select! {
            new = Box::pin(run.replace(old, order)) => new,
            _ = join_all(PRESSED.repeat(2).into_iter().map(|it| run.press(it))) => unreachable!(),
        };
        // The namespace whose move was under way is open, and is bound by the limit.
        run.free_one().await;
        eventually_within(PATIENCE, "the last room to be taken", || async {
            let reply = run.tree.try_pod(MOVER).await;
            let is_refused = reply.as_ref().is_err_and(|it| it.contains("exceeded hierarchical quota"));
            let pods = run.tree.api.metadata(Kind::Pod).await?.len();
            if is_refused && pods == LIMIT { Ok(()) } else { Err(format!("{pods} pods; {reply:?}")) }
        })
        .await;
        run.tree.shows(&QuotaTree::quota(), "/status/used/pods", LIMIT).await;
        assert_eq!(run.leftovers().await, [""; 0]);
        drop(new);
    };
    tokio::select! {
        () = Box::pin(story) => {}
        () = run.count_pods() => {}
    }
}

impl Upgrade {
    async fn replica(&self, name: &'static str, program: &Path) -> Arc<Replica> {
        self.service.add(&self.tree.plane, name, program, TENANCY).await
    }

    /// Returns the leader and the standby, with a move that they cannot finish.
    async fn start_old_release(&self, previous: &Path) -> [Arc<Replica>; 2] {
        let tree = &self.tree;
        let leader = self.replica("old-leader", previous).await;
        eventually("a leader", || async { leader.leads() == 1 }).await;
        let old = [leader, self.replica("old-standby", previous).await];
        // The old standby never leads, so that the order of replacement decides which release does.
        old[1].proxy.inject(&Match::writes().resource("leases"), Fault::status(500));
        tree.plant(&["a", "b", "c", SPARE], LIMIT).await;
        for _ in 0..=STEPS * FREED_PER_STEP {
            let pod = tree.add_pod(SPARE).await;
            self.spare.borrow_mut().push(pod);
        }
        tree.put(&Kind::Namespace.at("", MOVER), json!({})).await;
        tree.add_pod(MOVER).await;

        // Admission marks the namespace. The leader removes the marks once it has a ResourceQuota, unless it fails to.
        let fail = |writes: Match| old[0].proxy.inject(&writes, Fault::status(500));
        let no_quota = fail(Match::writes().resource("resourcequotas").namespace(MOVER));
        tree.put(&Kind::HierarchyConfiguration.at(MOVER, "hierarchy"), json!({"spec": {"parent": ROOT}}))
            .await;
        tree.shows(&Kind::Namespace.at("", MOVER), "/metadata/labels/org.tree.hnc.x-k8s.io~1depth", 1).await;
        fail(Match::writes().resource("namespaces").name(MOVER));
        no_quota.remove();
        tree.shows(&QuotaTree::quota(), "/status/used/pods", STEPS * FREED_PER_STEP + 2).await;
        old
    }

    /// As a Deployment does: a new replica is ready before an old one is stopped. Returns the new ones.
    async fn replace(&self, mut old: [Arc<Replica>; 2], order: OldLeader) -> [Arc<Replica>; 2] {
        self.fill().await;
        self.expect_old_state().await;
        if order == OldLeader::Last {
            old.reverse();
        }
        let program = program();
        self.during("the install", self.tree.install(&program)).await;
        let first = self.during("the first new replica's start", self.replica("new-0", &program)).await;
        self.during("the first old replica's stop", async {
            old[0].terminate().await;
            let leader = if order == OldLeader::First { &first } else { &old[1] };
            eventually(&format!("the {} to lead", leader.name), || async { leader.leads() == 1 }).await;
        })
        .await;
        let second = self.during("the second new replica's start", self.replica("new-1", &program)).await;
        self.during("the second old replica's stop", old[1].terminate()).await;
        let cleared = eventually_within(PATIENCE, "what the old release left to go", || async {
            let left = self.leftovers().await;
            if left.is_empty() { Ok(()) } else { Err(format!("{left:?}")) }
        });
        self.during("the cleanup", cleared).await;
        self.fill().await;
        [first, second]
    }

    /// Frees room, pod by pod, while `action` runs and after it.
    async fn during<T>(&self, step: &'static str, action: impl Future<Output = T>) -> T {
        self.step.set(step);
        let free = async |pods| {
            for _ in 0..pods {
                self.free_one().await;
                sleep(PAUSE).await;
            }
        };
        let (value, ()) = tokio::join!(action, free(FREED_PER_STEP / 2));
        free(FREED_PER_STEP / 2).await;
        println!(
            "after {step}: {} of {LIMIT} pods, {} refusals by the quota",
            self.pods.get(),
            self.refusals.get()
        );
        value
    }

    async fn free_one(&self) {
        let pod = self.spare.borrow_mut().pop().unwrap();
        eventually("a deletion", || self.tree.api.delete(&pod)).await;
    }

    /// Never returns.
    async fn press(&self, namespace: &str) {
        loop {
            if self.tree.try_pod(namespace).await.is_err_and(|it| it.contains("exceeded hierarchical quota"))
            {
                self.refusals.set(self.refusals.get() + 1);
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until the pressure has filled the quota exactly, and has been refused.
    async fn fill(&self) {
        let before = self.refusals.get();
        eventually_within(PATIENCE, "the quota to fill", || async {
            let (pods, refusals) = (self.pods.get(), self.refusals.get() - before);
            if pods == LIMIT && refusals > 0 {
                Ok(())
            } else {
                Err(format!("{pods} pods, {refusals} refusals"))
            }
        })
        .await;
    }

    /// Follows every change in the order that it was stored, and fails at the first pod over the limit.
    async fn count_pods(&self) {
        let pods = kube::Api::<Pod>::all(self.tree.plane.client());
        let list = pods.list_metadata(&ListParams::default()).await.unwrap();
        self.pods.set(list.items.len());
        let mut version = list.metadata.resource_version.unwrap();
        loop {
            let mut events = pin!(pods.watch_metadata(&WatchParams::default(), &version).await.unwrap());
            while let Some(event) = events.next().await {
                let (pod, count) = match event.unwrap() {
                    WatchEvent::Added(pod) => (pod, self.pods.get() + 1),
                    WatchEvent::Deleted(pod) => (pod, self.pods.get() - 1),
                    WatchEvent::Modified(_) | WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(error) => panic!("the watch of pods failed: {error:?}"),
                };
                let (step, namespace) = (self.step.get(), pod.namespace().unwrap());
                assert!(
                    count <= LIMIT,
                    "during {step}, {namespace}/{} is pod {count} of {LIMIT}",
                    pod.name_any()
                );
                self.pods.set(count);
                version = pod.resource_version().unwrap();
            }
        }
    }

    /// Everything that the upgrade must remove is there to begin with.
    async fn expect_old_state(&self) {
        let left = self.leftovers().await;
        for expected in OLD_WEBHOOKS.into_iter().chain([PENDING, PENDING_MOVE]) {
            assert!(
                left.iter().any(|it| it.starts_with(&format!("{expected} "))),
                "no {expected} in {left:?}"
            );
        }
        let maps = self.tree.api.list(Kind::ConfigMap).await.unwrap();
        let ledger =
            maps.iter().find(|it| it.name_any().starts_with(&format!("{OLD_LEDGER}{ROOT}-"))).unwrap();
        let ledger: Value = serde_json::from_str(ledger.data["data"]["ledger"].as_str().unwrap()).unwrap();
        assert!(ledger["reservations"].as_object().is_some_and(|it| !it.is_empty()), "{ledger}");
    }

    /// The webhooks, marks and ledgers of the old release.
    async fn leftovers(&self) -> Vec<String> {
        let (api, mut left) = (&self.tree.api, Vec::new());
        for configuration in api.list(Kind::ValidatingWebhookConfiguration).await.unwrap() {
            let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
            let old = webhooks.filter_map(|it| it["name"].as_str()).filter(|it| OLD_WEBHOOKS.contains(it));
            left.extend(old.map(|name| format!("{name} in {}", configuration.name_any())));
        }
        for namespace in api.list(Kind::Namespace).await.unwrap() {
            let keys = namespace.labels().keys().chain(namespace.annotations().keys());
            left.extend(
                keys.filter(|it| it.starts_with(PENDING))
                    .map(|key| format!("{key} on {}", namespace.name_any())),
            );
        }
        let maps = api.metadata(Kind::ConfigMap).await.unwrap();
        left.extend(maps.into_iter().filter_map(|it| it.name).filter(|it| it.starts_with(OLD_LEDGER)));
        left
    }
}
