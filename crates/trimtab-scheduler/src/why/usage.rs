//! Which pods use a queue, as far as the pods themselves tell.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use trimtab_api::{pod::requested_queue, wait_reason::WaitReason};

use crate::{model::queues::Queues, names::SCHEDULERS};

pub fn is_ours_to_schedule(pod: &Pod) -> bool {
    let name = pod.spec.as_ref().and_then(|it| it.scheduler_name.as_deref());
    // The other names that the scheduler answers to are not known here.
    name.is_some_and(|name| SCHEDULERS.contains(&name)) || WaitReason::of(pod).is_some()
}

/// Whether the queue `path` is `queue` or one below it.
pub fn is_within(path: &str, queue: &str) -> bool {
    path.strip_prefix(queue).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the pod asks for `queue` or one below it. A placement rule may still put it elsewhere.
pub fn asks_for(pod: &Pod, queue: &str) -> bool {
    let requested = requested_queue(|key| pod.labels().get(key), |key| pod.annotations().get(key));
    requested.and_then(|it| Queues::provided(it)).is_some_and(|it| is_within(&it, queue))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_queue_holds_those_below_it_and_not_its_namesakes() {
        let pod = |queue: &str| {
            serde_json::from_value(json!({ "metadata": { "labels": { "queue": queue } } })).unwrap()
        };
        let asks = |queue| asks_for(&pod(queue), "root.a");
        assert_eq!(
            ["root.a", "A", "root.A.b", "a.b", "root.ab", "root"].map(asks),
            [true, true, true, false, false, false]
        );
    }
}
