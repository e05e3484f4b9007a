//! An object that is not a copy is never written or deleted, whatever races with it.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};
use trimtab::Pretend;
use trimtab_tenancy::api::names::{event, label};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{CONFIG, User, hierarchy, labelled, namespace, role};

#[tokio::test]
async fn a_conflict_keeps_the_object_and_is_a_condition_and_an_event_until_it_ends() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("both both/both-a both-a/both-b").await;
    let own = user.create("roles/both-a/x", role("list")).await.unwrap();
    site.as_ourselves().create("roles/both/x", role("get")).await.unwrap();

    user.sees(&hierarchy("both-a"), "/status/conditions/0/reason", event::OBJECT_CONFLICT).await;
    for home in ["both", "both-a"] {
        assert!(
            user.sees_event(home, "x", event::OBJECT_CONFLICT).await.contains("is not copied to \"both-a\"")
        );
    }
    user.sees_label("roles/both-b/x", label::INHERITED_FROM, "both").await;
    user.patch("roles/both/x", role("watch")).await.unwrap();
    user.patch(&namespace("both-a"), labelled("still", "editable")).await.unwrap();
    assert_eq!(user.get("roles/both-a/x").await.unwrap(), own);

    user.delete("roles/both-a/x").await.unwrap();
    user.sees("roles/both-a/x", "/rules/0/verbs/0", "watch").await;
    user.sees(&hierarchy("both-a"), "/status/conditions", Value::Null).await;
}

const HOMES: [&str; 4] = ["race-0", "race-1", "race-2", "race-3"];
const RESOURCES: [&str; 3] = ["roles", "rolebindings", "secrets"];

/// Differs between namespaces. A binding's role does, so that a copy of one has to be made again.
fn content(resource: &str, home: &str) -> Value {
    match resource {
        "roles" => role(home),
        "secrets" => json!({"stringData": {"home": home}}),
        _ => {
            json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": home}})
        }
    }
}

/// `TRIMTAB_TEST_SEED` tries another sequence.
#[tokio::test]
async fn racing_creates_moves_stale_watches_and_mode_changes_touch_only_copies() {
    let seed = std::env::var("TRIMTAB_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (site, replica) = Site::running().await;
    // Our own account stands for a request that admission let through on a view that was behind.
    let (users, mut rng) = ([site.admin(), site.as_ourselves()], Rng::with_seed(seed));
    let user = &users[0];
    user.grow("race-0 race-0>race-1 race-1>race-2 race-2>race-3").await;
    let mut made = BTreeMap::new();
    for round in 0..30 {
        let (resource, name) = (RESOURCES[round % 3], format!("x{}", round / 6));
        let stale = rng.choice(["roles.rbac.authorization.k8s.io", "secrets"]).unwrap();
        replica.cluster.pretend(stale, (rng.u8(..3) == 0).then_some(Pretend::Stale));
        let creates = HOMES.map(|home| {
            let (sender, address) = (&users[rng.usize(..2)], format!("{resource}/{home}/{name}"));
            async move { Some((sender.create(&address, content(resource, home)).await.ok()?, address)) }
        });
        let child = rng.usize(1..HOMES.len());
        let parent = if rng.u8(..4) == 0 { "" } else { HOMES[rng.usize(..child)] };
        let treatment = rng.choice(["Propagate", "Propagate", "AllowPropagate", "Remove", "Ignore"]).unwrap();
        let config = json!({"spec": {"resources": [{"resource": "secrets", "mode": treatment}]}});
        let (replies, _, _) = tokio::join!(
            join_all(creates),
            users[rng.usize(..2)].set_parent(HOMES[child], parent),
            users[rng.usize(..2)].patch(CONFIG, config),
        );
        made.extend(replies.into_iter().flatten().map(|(object, address)| (address, object)));
        // Another source of that name then wins.
        if let Some(address) = rng.choice(made.keys()).cloned().filter(|_| rng.bool()) {
            assert_eq!(user.get(&address).await.ok(), made.remove(&address), "seed {seed}");
            users[1].delete(&address).await.unwrap();
        }
    }

    for resource in ["roles.rbac.authorization.k8s.io", "secrets"] {
        replica.cluster.pretend(resource, None);
    }
    users[1].patch(CONFIG, json!({"spec": {"resources": [{"resource": "secrets"}]}})).await.unwrap();
    for pair in HOMES.windows(2) {
        users[1].set_parent(pair[1], pair[0]).await.unwrap();
    }
    eventually(&format!("seed {seed} to converge"), || converged(user, &made)).await;
    for (address, object) in &made {
        assert_eq!(&user.get(address).await.unwrap(), object, "seed {seed}");
    }

    users[1]
        .patch(CONFIG, json!({"spec": {"resources": [{"resource": "secrets", "mode": "Remove"}]}}))
        .await
        .unwrap();
    for address in made.keys() {
        users[1].delete(address).await.unwrap();
    }
    eventually("the copies to go", || async {
        user.list(&format!("secrets//?labelSelector={}", label::INHERITED_FROM)).await.is_empty()
    })
    .await;
    user.propagate(&[]).await;
}

/// Below each source, every namespace has its own object of the name, or a copy of the highest.
async fn converged(user: &User, made: &BTreeMap<String, Value>) -> Result<(), String> {
    for address in made.keys() {
        let [resource, _, name] = address.split('/').collect::<Vec<_>>()[..] else { panic!("{address}") };
        let mut highest = None;
        for home in HOMES {
            let address = format!("{resource}/{home}/{name}");
            if made.contains_key(&address) {
                highest = highest.or(Some(home));
                continue;
            }
            let copy = user.get(&address).await.unwrap_or_default();
            if copy["metadata"]["labels"][label::INHERITED_FROM].as_str() != highest {
                return Err(format!("{address} is not from {highest:?}"));
            }
        }
    }
    Ok(())
}
