//! The pods of a gang: what each asks for, and waiting until all or none of them are bound.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::site::{Site, condition, name, scheduler_name};

/// The annotation or label that asks for a gang to be inferred from the pods' owner.
pub const INFER: &str = "trimtab.dev/gang";

/// Each member takes one CPU, so a node's CPUs are the number of members that it holds.
pub fn pod_spec() -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}});
    json!({"schedulerName": scheduler_name(), "containers": [container]})
}

/// The pods in the test's namespace that have some labels, and how many of them there will be.
pub struct Members {
    labels: String,
    count: usize,
}

impl Members {
    pub fn new(labels: &str, count: usize) -> Self {
        Self { labels: labels.into(), count }
    }

    async fn until(&self, site: &Site, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually(&format!("{} pods with {} {what}", self.count, self.labels), || async {
            let pods = site.list(&site.object("v1", "Pod", "", Value::Null), &self.labels).await;
            if pods.len() == self.count && holds(&pods) { Ok(pods) } else { Err(describe(&pods)) }
        })
        .await
    }

    /// Waits until exactly `count` are bound, and returns their nodes.
    pub async fn bound(&self, site: &Site, count: usize) -> Vec<String> {
        let what = format!("to have {count} bound");
        nodes(&self.until(site, &what, |pods| nodes(pods).len() == count).await)
    }

    /// Waits until all are bound, and returns their nodes.
    pub async fn all_bound(&self, site: &Site) -> Vec<String> {
        self.bound(site, self.count).await
    }

    /// Fails if one is bound once all exist and the scheduler has seen them.
    pub async fn assert_unbound(&self, site: &Site) {
        self.until(site, "to exist", |_| true).await;
        site.scheduler_catches_up().await;
        let pods = self.until(site, "to exist", |_| true).await;
        assert!(nodes(&pods).is_empty(), "part of the gang is bound:{}", describe(&pods));
    }

    /// The same, after the scheduler has said why a member waits.
    pub async fn assert_refused(&self, site: &Site) {
        let is_judged = |pod: &Value| condition(pod, "PodScheduled").is_some();
        self.until(site, "to be judged by the scheduler", |pods| pods.iter().any(is_judged)).await;
        self.assert_unbound(site).await;
    }

    /// The cluster must lack room for one member. None is bound until a node is added, and then all are.
    pub async fn assert_start_together(&self, site: &mut Site) {
        self.assert_refused(site).await;
        site.add_nodes("added", 1, 1).await;
        self.all_bound(site).await;
    }
}

fn nodes(pods: &[Value]) -> Vec<String> {
    pods.iter().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.into())).collect()
}

fn describe(pods: &[Value]) -> String {
    let line = |pod: &Value| {
        let message = condition(pod, "PodScheduled").and_then(|it| it["message"].as_str());
        let state = pod["spec"]["nodeName"].as_str().or(message).unwrap_or("waits with no message");
        format!("\n  {}: {state}", name(pod))
    };
    pods.iter().map(line).collect::<Vec<_>>().concat()
}
