//! Refuses pod templates from which no pod could be made.

use itertools::Itertools;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Deserialize;
use serde_json::Value;

use super::{Checked, FieldError, reject, require};
use crate::{
    api::{Mode, Spec},
    config::{effective::Effective, memory::Process},
    objects::{self, template::MAIN_CONTAINER},
};

/// Checks the types of a template's fields.
pub fn pod_template(field: &str, pod: &Value) -> Checked {
    // Kubernetes takes a number for a quantity, and the Rust types only a string.
    fn spell_quantities(value: &mut Value, within: bool) {
        match value {
            Value::Number(number) if within => *value = number.to_string().into(),
            Value::Array(items) => items.iter_mut().for_each(|item| spell_quantities(item, false)),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
                spell_quantities(
                    field,
                    within || ["requests", "limits", "overhead", "sizeLimit", "divisor"].contains(&&**name),
                );
            }),
            _ => {}
        }
    }
    let mut pod = pod.clone();
    spell_quantities(&mut pod, false);
    // The error quotes the value, which may be a credential.
    let error = Option::<PodTemplateSpec>::deserialize(&pod).err().map(|it| it.to_string());
    let expected = error.as_ref().map(|it| it.rsplit_once("expected ").map_or("another type", |it| it.1));
    reject(field, expected.map(|it| format!("is not a pod: one field must be {it}")))
}

/// Checks the pods that the templates lead to, by the API server's rules.
pub fn merged(spec: &Spec, conf: &Effective) -> Checked {
    let own = Process::BOTH.map(|process| process.role(spec).is_some_and(|it| !it.pod_template.is_null()));
    if spec.pod_template.is_null() && own == [false; 2] {
        return Ok(());
    }
    for ((process, pod), has_own) in Process::BOTH.into_iter().zip(objects::pods(spec, conf)).zip(own) {
        let field = format!("{}.podTemplate", if has_own { process.field() } else { "spec" });
        let merged = if has_own && !spec.pod_template.is_null() { "over spec.podTemplate " } else { "" };
        check(&field, &pod["spec"], process == Process::JobManager || conf.mode == Mode::Standalone)
            .map_err(|it| FieldError { cause: format!("{merged}{}", it.cause), ..it })?;
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn name(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

/// A Deployment's template is validated as it is. The pods that Flink creates pass mutating webhooks first.
fn check(field: &str, pod: &Value, is_of_deployment: bool) -> Checked {
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    for (what, all) in
        [("container", containers.clone().collect()), ("volume", items(&pod["volumes"]).collect_vec())]
    {
        let names = all.into_iter().map(name);
        let invalid = names.clone().find(|it| !trimtab::names::is_dns_label(it));
        reject(field, invalid.map(|it| format!("has a {what} whose name {it:?} is not a DNS label")))?;
        reject(field, names.duplicates().next().map(|it| format!("has more than one {what} named {it}")))?;
    }
    for container in containers {
        let has_image = container["image"].as_str().is_some_and(|it| !it.trim().is_empty());
        let cause = format!(
            "has a container {} without an image; Flink's own must be named {MAIN_CONTAINER}",
            name(container)
        );
        require(has_image, field, cause)?;
        let mut mounts = items(&container["volumeMounts"]).map(name).filter(|_| is_of_deployment);
        let missing = mounts.find(|mount| !items(&pod["volumes"]).any(|it| name(it) == *mount));
        reject(
            field,
            missing.map(|it| format!("mounts {it} in {}, and has no such volume", name(container))),
        )?;
    }
    let restarts = !is_of_deployment || pod["restartPolicy"].as_str().is_none_or(|it| it == "Always");
    require(restarts, field, "has a restartPolicy other than Always, which a Deployment refuses")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::settings::Settings;

    #[test]
    fn a_template_is_refused_only_if_the_merged_pod_cannot_be_created() {
        let main = |mount: &str| json!({"name": MAIN_CONTAINER, "volumeMounts": [{"name": mount, "mountPath": "/a"}]});
        let helper = json!({"name": "helper", "image": "busybox"});
        let cases = [
            (
                json!({"containers": [{"name": "main"}]}),
                json!({}),
                "main without an image; Flink's own must be named flink-main-container",
            ),
            (
                json!({"initContainers": [{"image": "busybox"}]}),
                json!({}),
                r#"container whose name "" is not"#,
            ),
            (
                json!({"containers": [helper], "initContainers": [helper]}),
                json!({}),
                "more than one container named helper",
            ),
            (json!({"volumes": [{"name": "a"}, {"name": "a"}]}), json!({}), "more than one volume named a"),
            (
                json!({"containers": [main("data")]}),
                json!({}),
                "mounts data in flink-main-container, and has no such",
            ),
            (json!({"restartPolicy": "Never"}), json!({}), "restartPolicy"),
            (json!({"containers": [main("flink-config-volume"), helper]}), json!({}), ""),
            (json!({"containers": [main("data")]}), json!({"volumes": [{"name": "data"}]}), ""),
        ];
        for (common, own, cause) in cases {
            let spec = json!({"podTemplate": {"spec": common}, "jobManager": {"podTemplate": {"spec": own}}});
            let spec = Spec::deserialize(spec).unwrap();
            let refusal = merged(&spec, &Effective::of_cluster(&Settings::default(), "n", "a", &spec)).err();
            let text = refusal.map(|it| it.cause).unwrap_or_default();
            assert!(text.contains(cause) && text.is_empty() == cause.is_empty(), "{common}: {text}");
        }
    }
}
