//! Seeded moves, deletions, edits and kills, after which the cluster must equal a simple model.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab_tenancy::api::names::{RESOURCE_QUOTA, annotation, label};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{ANCHORS, HIERARCHIES, HRQS, User, namespace, quota, role};

#[derive(Clone, Default)]
struct Tenant {
    parent: Option<String>,
    is_subnamespace: bool,
    tier: Option<String>,
    limit: Option<u32>,
    /// The verb of its one source, and a subtree that the source avoids.
    source: Option<(String, String)>,
}

/// What was asked for and accepted.
struct Asked(BTreeMap<String, Tenant>);

impl Asked {
    fn path<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        std::iter::successors(Some(name), |name| self.0[*name].parent.as_deref()).collect()
    }

    /// One line for each thing that should be true.
    fn facts(&self) -> BTreeSet<String> {
        let mut facts = BTreeSet::new();
        for (name, tenant) in &self.0 {
            let path = self.path(name);
            let above = || path.iter().map(|name| &self.0[*name]);
            facts.extend(
                path.iter()
                    .enumerate()
                    .map(|(depth, up)| format!("{name} label {}={depth}", label::tree_depth(up))),
            );
            facts.extend(
                above().rev().find_map(|it| it.tier.as_ref()).map(|tier| format!("{name} label tier={tier}")),
            );
            facts.extend(above().filter_map(|it| it.limit).min().map(|pods| format!("{name} quota {pods}")));
            facts.extend(tenant.parent.iter().map(|parent| format!("{parent} child {name}")));
            facts.extend(tenant.is_subnamespace.then(|| format!("{name} anchor Ok")));
            for up in &path[1..] {
                let reaching =
                    self.0[*up].source.iter().filter(|(_, avoided)| !path.contains(&avoided.as_str()));
                facts.extend(reaching.map(|(verb, _)| format!("{name} copy of-{up} {verb}")));
            }
        }
        facts
    }

    async fn step(&mut self, user: &User, rng: &mut Rng, fresh: String) {
        let [name, other] = [(); 2].map(|()| rng.choice(self.0.keys()).unwrap().clone());
        let mut new = self.0[&name].clone();
        let anchor = format!("{ANCHORS}/{}/{name}", new.parent.as_deref().unwrap_or_default());
        let (cap, source) = (format!("{HRQS}/{name}/cap"), format!("roles/{name}/of-{name}"));
        if new.is_subnamespace {
            user.sees(&anchor, "/status/status", "Ok").await;
        }
        let reply = match rng.u8(..12) {
            0 => {
                user.create(&namespace(&fresh), json!({})).await.unwrap();
                return drop(self.0.insert(fresh, Tenant::default()));
            }
            1 | 2 => {
                user.create(&format!("{ANCHORS}/{name}/{fresh}"), json!({})).await.unwrap();
                return drop(self.0.insert(
                    fresh,
                    Tenant { parent: Some(name), is_subnamespace: true, ..Tenant::default() },
                ));
            }
            3 if self.0.len() > 4 && self.0.values().all(|it| it.parent.as_ref() != Some(&name)) => {
                // It is refused while a child that was deleted earlier is still terminating.
                if user.delete(&if new.is_subnamespace { anchor } else { namespace(&name) }).await.is_ok() {
                    self.0.remove(&name);
                }
                return;
            }
            3..=6 if !new.is_subnamespace => {
                // A subnamespace comes a moment after its anchor.
                user.sees(&namespace(&other), "/status/phase", "Active").await;
                new.parent = Some(other).filter(|other| !self.path(other).contains(&name.as_str()));
                user.set_parent(&name, new.parent.as_deref().unwrap_or_default()).await
            }
            7 => {
                new.limit = rng.bool().then(|| rng.u32(1..99));
                match new.limit {
                    Some(pods) => user.put(&cap, json!({"spec": {"hard": {"pods": pods}}})).await,
                    None => user.delete(&cap).await,
                }
            }
            8 => {
                let spec = json!({"labels": [{"key": "tier", "value": fresh}]});
                new.tier = Some(fresh);
                if new.is_subnamespace {
                    user.patch(&anchor, json!({"spec": spec})).await
                } else {
                    user.set_hierarchy(&name, spec).await
                }
            }
            9 => {
                new.source = None;
                let _ = user.delete(&quota(&name)).await;
                user.delete(&source).await
            }
            _ => {
                let mut body = role(&fresh);
                body["metadata"]["annotations"][annotation::TREE_SELECT] = format!("!{other}").into();
                new.source = Some((fresh, other));
                user.put(&source, body).await
            }
        };
        match reply {
            Ok(_) => drop(self.0.insert(name, new)),
            Err(status) => assert!([404, 409, 503].contains(&status.code), "{status:?}"),
        }
    }
}

async fn observed(user: &User, prefix: &str) -> BTreeSet<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut facts = BTreeSet::new();
    for resource in ["namespaces", HIERARCHIES, ANCHORS, "resourcequotas", "roles"] {
        for it in user.list(&format!("{resource}//")).await {
            let (name, home, labels) = (
                text(&it["metadata"]["name"]),
                text(&it["metadata"]["namespace"]),
                &it["metadata"]["labels"],
            );
            match resource {
                "namespaces" => {
                    let ours = labels.as_object().unwrap().iter().filter(|(key, _)| {
                        ![label::INCLUDED, label::QUOTA_ENFORCED, "kubernetes.io/metadata.name"]
                            .contains(&key.as_str())
                    });
                    facts.extend(ours.map(|(key, value)| format!("{name} label {key}={}", text(value))));
                }
                HIERARCHIES => {
                    let listed = |field: &str| it["status"][field].as_array().cloned().unwrap_or_default();
                    facts.extend(
                        listed("children").iter().map(|child| format!("{home} child {}", text(child))),
                    );
                    facts.extend(
                        listed("conditions").iter().map(|condition| format!("{home} condition {condition}")),
                    );
                }
                ANCHORS => {
                    facts.insert(format!("{name} anchor {}", text(&it["status"]["status"])));
                }
                "resourcequotas" if name == RESOURCE_QUOTA => {
                    facts.insert(format!("{home} quota {}", text(&it["status"]["hard"]["pods"])));
                }
                _ => facts.extend(
                    labels
                        .get(label::INHERITED_FROM)
                        .map(|_| format!("{home} copy {name} {}", text(&it["rules"][0]["verbs"][0]))),
                ),
            }
        }
    }
    facts.retain(|fact| fact.starts_with(prefix));
    facts
}

/// `TRIMTAB_TEST_SEED` tries another sequence.
#[tokio::test]
async fn random_changes_with_kills_in_between_converge_to_the_model() {
    let seed = std::env::var("TRIMTAB_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (site, mut replica) = Site::running().await;
    let (user, mut rng) = (site.admin(), Rng::with_seed(seed));
    user.grow("rnd-a rnd-b rnd-c").await;
    let mut asked =
        Asked(["rnd-a", "rnd-b", "rnd-c"].map(|name| (name.to_owned(), Tenant::default())).into());
    for step in 1..=150 {
        asked.step(&user, &mut rng, format!("rnd-{step}")).await;
        if rng.u8(..12) == 0 {
            drop(replica);
            replica = site.start().await;
        }
        if step % 75 == 0 {
            let expected = asked.facts();
            eventually(&format!("seed {seed} to converge after step {step}"), || async {
                let found = observed(&user, "rnd-").await;
                let [missing, surplus]: [Vec<_>; 2] =
                    [expected.difference(&found).collect(), found.difference(&expected).collect()];
                if found == expected {
                    Ok(())
                } else {
                    Err(format!("missing {missing:?}, surplus {surplus:?}"))
                }
            })
            .await;
        }
    }
}
