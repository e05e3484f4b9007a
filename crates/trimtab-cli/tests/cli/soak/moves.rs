//! Full namespaces that move, with their pods, between the quotas and out from under them, and the record of that.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use futures::future::join_all;
use kube::{ResourceExt, api::DynamicObject};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{
    api::Kind,
    books::{BLUE, Move, RED, RED_A},
    load,
    site::Site,
};

pub const MOVERS: [&str; 2] = ["mover-0", "mover-1"];
/// The last is no parent, and so no quota.
pub const PARENTS: [&str; 4] = [RED.name, RED_A.name, BLUE.name, ""];
/// On a mover's `hierarchy`, how many moves it has made.
const SERIAL: &str = "soak.example/moves";
/// The most scheduled pods that a mover keeps.
const PODS: usize = 2;

pub fn moves_to(parent: &str) -> String {
    format!("moves to {}", if parent.is_empty() { "no parent" } else { parent })
}

/// How many moves this `hierarchy` shows.
pub fn stored(hierarchy: &DynamicObject) -> usize {
    hierarchy.annotations().get(SERIAL).map_or(0, |it| it.parse().unwrap())
}

/// Every move that has been sent, oldest first.
#[derive(Default)]
pub struct Moves(Mutex<BTreeMap<&'static str, Vec<Move>>>);

impl Moves {
    pub fn of(&self, mover: &str) -> Vec<Move> {
        self.0.lock().get(mover).cloned().unwrap_or_default()
    }

    /// A name that starts with those of the namespace's ancestors, as a subnamespace's own does.
    pub fn path(&self, namespace: &str) -> String {
        self.of(namespace).last().map_or(namespace.into(), |it| format!("{}-{namespace}", it.parent))
    }
}

/// Tries until it has a reply. A move may be put off by a fault, and is never refused for its usage.
pub async fn move_to(site: &Site, mover: &'static str, parent: &'static str) {
    site.moves.0.lock().entry(mover).or_default().push(Move { parent, answered: None });
    let annotations = json!({SERIAL: site.moves.of(mover).len().to_string()});
    let hierarchy = json!({"metadata": {"annotations": annotations}, "spec": {"parent": parent}});
    let place = Kind::HierarchyConfiguration.at(mover, "hierarchy");
    site.until(&format!("the move of {mover} to {parent:?}"), async || {
        site.api.apply(&place, &hierarchy).await.inspect_err(|refusal| {
            if refusal.contains("exceeded hierarchical quota") {
                site.tally.breach(format!("a move was refused for its usage: {refusal}"));
            }
        })
    })
    .await;
    site.moves.0.lock().get_mut(mover).unwrap().last_mut().unwrap().answered = Some(Instant::now());
    site.tally.count(moves_to(parent));
}

/// Until the site winds down.
pub async fn keep_moving(site: &Site, mut rng: Rng, mover: &'static str) {
    let (mut pods, mut parents, mut turn) = (VecDeque::new(), Vec::new(), 0);
    while site.goes_on_after(rng.u64(2_000..5_000)).await {
        turn += 1;
        if parents.is_empty() {
            parents = PARENTS.to_vec();
            rng.shuffle(&mut parents);
        }
        let parent = parents.pop().unwrap();
        let submit = async |namespace: &str, role: &str, pod| {
            load::submit(site, Kind::Pod.at(namespace, &format!("{role}-{mover}-{turn}")), pod).await
        };
        // If it is admitted, the move is likely to take the new parent over its limit.
        let ballast = submit(mover, "ballast", load::unscheduled_pod(2000)).await;
        if rng.bool() {
            pods.extend(
                tokio::join!(submit(mover, "racing", load::pod(500)), move_to(site, mover, parent)).0,
            );
        } else {
            move_to(site, mover, parent).await;
        }
        // Right after the reply is when a replica is most likely to judge by the old tree.
        let beside = async {
            if parent.is_empty() { None } else { submit(parent, "beside", load::unscheduled_pod(500)).await }
        };
        let (inside, beside) = tokio::join!(submit(mover, "inside", load::pod(500 * rng.u64(1..=2))), beside);
        pods.extend(inside);
        let surplus: Vec<_> =
            pods.drain(..pods.len().saturating_sub(PODS)).chain(beside).chain(ballast).collect();
        join_all(surplus.iter().map(|it| site.remove(it))).await;
    }
    join_all(pods.iter().map(|it| site.remove(it))).await;
}
