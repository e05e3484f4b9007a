//! Storing how a run ended in its object's status: the `Ready` condition and `observedGeneration`.

use jiff::Timestamp;
use kube::api::Patch;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Action, Cached, Context, ErrorKind, Failure, Informer, conditions::MAX_MESSAGE, util::cut,
    write::merge_patch,
};

#[derive(Deserialize)]
struct WithStatus {
    metadata: Version,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

/// Stores `result` and `fields` in the status of the object that was reconciled, and returns the run's result.
/// It also returns the version that it stored, if that differs from `object` in nothing but our own condition.
pub(crate) async fn report(
    objects: &Informer<()>,
    object: &Cached<()>,
    result: Result<Action, Failure>,
    fields: Map<String, Value>,
    context: &Context,
) -> (Result<Action, Failure>, Option<String>) {
    let failure = result.as_ref().err();
    let is_passing =
        |error: &crate::Error| error.is_conflict() || matches!(error.kind(), ErrorKind::NotLeader);
    if failure.and_then(Failure::api_error).is_some_and(is_passing) {
        return (result, None);
    }
    let (stored, version) = match store(objects, object, failure, &fields, context).await {
        Ok(version) => (Ok(()), version),
        Err(failure) => (Err(failure), None),
    };
    let result = match result {
        Err(failure) if failure.pending().is_some() => stored.map(|()| Action::Done),
        // A failure that is not retried must still come to be shown.
        Err(failure) if failure.terminal => stored.and(Err(failure)),
        result => result.and_then(|action| stored.map(|()| action)),
    };
    (result, version)
}

async fn store(
    objects: &Informer<()>,
    object: &Cached<()>,
    failure: Option<&Failure>,
    fields: &Map<String, Value>,
    context: &Context,
) -> Result<Option<String>, Failure> {
    // The run may have changed or removed it.
    let Some(latest) = objects.cached(object.key()).await?.filter(|it| it.uid() == object.uid()) else {
        return Ok(None);
    };
    let patch_for = |status: &Value| patch(status, object.generation(), failure, fields);
    let Some(status) = patch_for(&latest.view::<WithStatus>().decode()?.status) else { return Ok(None) };
    let writes = context.writer().on(objects.cluster()).of_type::<WithStatus>(objects.resource().clone());
    let body = json!({ "metadata": { "resourceVersion": latest.resource_version() }, "status": status });
    let reply = writes.status().patch(object.key(), &Patch::Merge(body)).await?;
    if let Some(failure) = failure.filter(|it| it.pending().is_none()) {
        context.recorder().warning(object, "ReconcileFailed", &failure.to_string());
    }
    let lost = fields.iter().find(|(name, wanted)| merge_patch(&reply.status[name], wanted).is_some());
    match lost.map(|(name, _)| &**name).or(reply.status["conditions"].is_null().then_some("conditions")) {
        Some(name) => Err(Failure::terminal(format!(
            "the server did not store status.{name} as it was sent; check the schema of {}",
            objects.resource()
        ))),
        None => Ok(Some(reply.metadata.resource_version)
            .filter(|_| latest.resource_version() == object.resource_version() && fields.is_empty())),
    }
}

/// The merge patch of a status, or `None` if it says all that already. Other conditions stay as they are.
fn patch(
    status: &Value,
    generation: Option<i64>,
    failure: Option<&Failure>,
    fields: &Map<String, Value>,
) -> Option<Value> {
    let pending = failure.and_then(Failure::pending);
    let (state, reason) = match (failure, pending) {
        (None, _) => ("True", "Ready"),
        (_, Some(_)) => ("False", "Waiting"),
        (_, None) => ("False", "Failed"),
    };
    let text = failure.map(ToString::to_string).unwrap_or_default();
    let message = cut(&text, MAX_MESSAGE);
    let changed =
        fields.iter().filter_map(|(name, new)| Some((name.clone(), merge_patch(&status[name], new)?)));
    let mut patch = Value::Object(changed.collect());
    let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
    let position = conditions.iter().position(|it| it["type"] == "Ready");
    let old = position.map_or(&Value::Null, |at| &conditions[at]);
    if old["status"] == state
        && old["reason"] == reason
        && old["message"] == message
        && old["observedGeneration"].as_i64() == generation
    {
        return Some(patch).filter(|it| *it != json!({}));
    }
    let since = Some(old["lastTransitionTime"].clone()).filter(|it| old["status"] == state && it.is_string());
    let since = since.unwrap_or_else(|| format!("{:.0}", Timestamp::now()).into());
    let mut ready = json!({ "type": "Ready", "status": state, "reason": reason, "message": message, "lastTransitionTime": since });
    generation.inspect(|it| ready["observedGeneration"] = json!(it));
    let mut conditions = conditions.to_vec();
    match position {
        Some(at) => conditions[at] = ready,
        None => conditions.push(ready),
    }
    patch["conditions"] = conditions.into();
    patch["observedGeneration"] = json!(generation);
    if let Some(awaited) =
        merge_patch(&status["waitingFor"], &json!(pending.and_then(|it| it.object.as_ref())))
    {
        patch["waitingFor"] = awaited;
    }
    Some(patch)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{core::v1::Node, core::v1::Pod};

    use super::*;
    use crate::{Key, Pending, ResourceType};

    #[test]
    fn only_a_change_is_written_and_other_conditions_stay() {
        let mut status = json!({"conditions": [{"type": "Theirs", "unknown": 1}]});
        let mut report = |generation, failure: Option<Failure>| {
            let found = patch(&status, Some(generation), failure.as_ref(), &Map::new());
            found.inspect(|it| json_patch::merge(&mut status, it)).map(|_| status.clone())
        };
        let pod = || Some(Pending::on(&ResourceType::of::<Pod>(), &Key::new("a", "b"), "has failed").into());
        let waiting = report(1, pod()).unwrap();
        assert_eq!(waiting["conditions"][1]["message"], "waiting for Pod b, which has failed");
        assert_eq!(
            (report(1, pod()), report(2, pod()).unwrap()["observedGeneration"].as_i64()),
            (None, Some(2))
        );
        let node = Pending::on(&ResourceType::of::<Node>(), &Key::cluster_scoped("n"), "is down");
        let expected = json!({"apiVersion": "v1", "kind": "Node", "name": "n"});
        assert_eq!(report(2, Some(node.into())).unwrap()["waitingFor"], expected);
        let ready = report(2, None).unwrap();
        assert_eq!(ready["conditions"][0], json!({"type": "Theirs", "unknown": 1}));
        assert_eq!([&ready["conditions"][1]["status"], &ready["waitingFor"]], [&json!("True"), &Value::Null]);
    }
}
