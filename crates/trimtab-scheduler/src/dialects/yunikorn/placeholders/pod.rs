//! The pod that stands in for one member of a gang.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_api::pod::requested_queue;

use crate::{action::Placeholder, config, names};

/// The user of a placeholder unless one is configured: the one that the usual pause image names.
const NOBODY: i64 = 65_535;

/// The name of a task group's Nth placeholder. It is the same in every run and release, so none is made twice.
pub fn name(application: &str, group: &str, index: u32) -> String {
    let fit = |text: &str, most| -> String {
        text.chars()
            .take(most)
            .map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' })
            .collect()
    };
    let ending = names::short_hash(&format!("{application}/{group}/{index}"));
    format!("tg-{}-{}-{ending}", fit(application, 28), fit(group, 20))
}

/// All of it that decides where it fits, and in which gang it is.
pub fn outline(Placeholder { key, application, gang_name, gang, group }: &Placeholder) -> Value {
    let group = &gang.groups[*group];
    let (mut labels, mut annotations) =
        (group.labels.clone().unwrap_or_default(), group.annotations.clone().unwrap_or_default());
    // The task group is a tenant's text, and this pod is made with our permissions: it must not choose a user, a queue or a gang.
    for map in [&mut labels, &mut annotations] {
        map.retain(|key, _| !key.starts_with(names::PREFIX) && !names::STEERING.contains(&key.as_str()));
    }
    if trimtab::names::is_label_value(application) {
        labels.extend(
            [names::APP_ID, names::LEGACY_APP_ID].map(|key| (key.to_owned(), application.to_string())),
        );
    }
    let ours = [(names::PLACEHOLDER, "true"), (names::APP_ID, application), (names::TASK_GROUP, &group.name)];
    annotations.extend(ours.map(|(key, value)| (key.to_owned(), value.to_owned())));
    annotations.extend(gang_name.as_ref().map(|it| (names::PLACEHOLDER_GANG.to_owned(), it.to_string())));
    let mut pod = json!({
        "metadata": { "namespace": key.namespace(), "name": key.name(), "labels": labels, "annotations": annotations },
    });
    pod["spec"] = group.pod_spec();
    pod
}

/// It carries all that its application is made from, so that a scheduler that meets it first does the same.
pub fn manifest(placeholder: &Placeholder, owner: &Pod, settings: &config::Placeholder) -> Value {
    let (gang, meta, spec) = (&placeholder.gang.text, &owner.metadata, owner.spec.as_ref());
    let annotated = |key: &str| owner.annotations().get(key).filter(|it| !it.is_empty());
    let queue = requested_queue(|key| owner.labels().get(key), annotated);
    let rest = json!({
        "metadata": {
            "annotations": {
                names::QUEUE: queue,
                names::USER_INFO: annotated(names::USER_INFO),
                names::TASK_GROUPS: gang.groups,
                names::GANG_PARAMETERS: Some(&gang.parameters).filter(|it| !it.is_empty()),
            },
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid }],
        },
        "spec": {
            "schedulerName": spec.map(|it| &it.scheduler_name),
            "priorityClassName": spec.map(|it| &it.priority_class_name),
            "imagePullSecrets": spec.map(|it| &it.image_pull_secrets),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": settings.run_as_user != Some(0),
                "runAsUser": settings.run_as_user.unwrap_or(NOBODY),
                "runAsGroup": settings.run_as_group,
                "fsGroup": settings.fs_group,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        },
    });
    let container = json!({
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
    });
    let mut pod = outline(placeholder);
    json_patch::merge(&mut pod, &rest);
    json_patch::merge(&mut pod["spec"]["containers"][0], &container);
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_valid_distinct_and_never_change() {
        let long = name(&"Ä.pp".repeat(30), &"G_".repeat(30), 7);
        assert!(
            long.len() == 63 && long.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '-')),
            "{long}"
        );
        let names: std::collections::BTreeSet<_> =
            (0..10_000).map(|index| name("app", "workers", index)).collect();
        assert_eq!(names.len(), 10_000);
        assert_eq!(name("app", "workers", 0), "tg-app-workers-hxgawrw4c2");
    }
}
