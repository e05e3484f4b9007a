//! Replicas that are frozen with SIGSTOP hold up only the creates that are under a hierarchical quota.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    quota_tree::{QuotaTree, TENANCY},
    replicas::{PATIENCE, Replica, Service, program},
    soak::api::Kind,
};

/// Namespaces with no hierarchical quota. The last two are managed, and the last has a ResourceQuota.
const BYSTANDERS: [&str; 4] = ["kube-system", "trimtab-system", "unlimited", "plain-quota"];
/// Twice as many as the API server has workers for quota admission.
const LIMITED: usize = 10;
const WAVES: usize = 3;
/// Lets a wave reach the webhook first. If it is too short the test is milder, and still passes.
const HEAD_START: Duration = Duration::from_millis(400);

#[tokio::test]
async fn frozen_replicas_hold_up_no_create_outside_a_hierarchical_quota() {
    let (program, service) = (program(), Service::start(PATIENCE).await);
    let tree = QuotaTree::start(&program).await;
    let limited: Vec<_> = (0..LIMITED).map(|index| format!("team-{index}")).collect();
    for (round, option) in ["", "--hrq-fail-open"].into_iter().enumerate() {
        let flags = format!("{TENANCY} {option}");
        let first = service.add(&tree.plane, "first", &program, &flags).await;
        if round == 0 {
            for namespace in &BYSTANDERS[2..] {
                tree.put(&Kind::Namespace.at("", namespace), json!({})).await;
            }
            tree.put(
                &Kind::ResourceQuota.at(BYSTANDERS[3], "own"),
                json!({"spec": {"hard": {"pods": "900"}}}),
            )
            .await;
            tree.plant(&limited, 900).await;
        }
        // Every namespace takes pods, and the API server's connection is to the first replica, where it stays.
        join_all(limited.iter().map(String::as_str).chain(BYSTANDERS).map(|it| tree.add_pod(it))).await;
        let second = service.add(&tree.plane, "second", &program, &flags).await;

        create_while_frozen(&tree, &limited, &[&first], &format!("one of two is frozen {option}")).await;
        create_while_frozen(&tree, &limited, &[&first, &second], &format!("both are frozen {option}")).await;
    }
}

/// Sends waves of creates to the limited namespaces. The bystanders must be served while each wave still hangs.
async fn create_while_frozen(tree: &QuotaTree, limited: &[String], frozen: &[&Replica], case: &str) {
    for replica in frozen {
        replica.signal(Signal::STOP);
    }
    let mut waves = Vec::new();
    for _ in 0..WAVES {
        let mut wave: FuturesUnordered<_> = limited.iter().map(|it| tree.try_pod(it)).collect();
        let mut bystanders = pin!(async {
            sleep(HEAD_START).await;
            join_all(BYSTANDERS.map(async |namespace| tree.api.delete(&tree.try_pod(namespace).await?).await))
                .await
        });
        let mut ended = Vec::new();
        let outcomes = loop {
            tokio::select! {
                outcomes = &mut bystanders => break outcomes,
                Some(outcome) = wave.next() => ended.push(outcome),
            }
        };
        assert!(outcomes.iter().all(Result::is_ok), "{case}: in {BYSTANDERS:?}, {outcomes:#?}");
        assert!(!wave.is_empty(), "{case}: the limited creates all ended before the others: {ended:#?}");
        waves.push(wave);
    }
    for replica in frozen {
        replica.signal(Signal::CONT);
    }
    join_all(waves.into_iter().map(StreamExt::count)).await;
}
