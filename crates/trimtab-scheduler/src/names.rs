//! The labels, annotations and other names that users' manifests rely on.

/// The values of `spec.schedulerName` that we answer to.
pub const SCHEDULERS: [&str; 2] = ["trimtab", "yunikorn"];

/// A label or an annotation.
pub const APP_ID: &str = "yunikorn.apache.org/app-id";
pub const LEGACY_APP_ID: &str = "applicationId";
pub const SPARK_APP_ID: &str = "spark-app-selector";
/// A label or an annotation.
pub const QUEUE: &str = "yunikorn.apache.org/queue";
pub const LEGACY_QUEUE: &str = "queue";
pub const USER_INFO: &str = "yunikorn.apache.org/user.info";
pub const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";
/// Annotations on a namespace, which overrule the webhook's filters.
pub const ENABLE_NAMESPACE: &str = "yunikorn.apache.org/namespace.enableYuniKorn";
pub const GENERATE_APP_ID: &str = "yunikorn.apache.org/namespace.generateAppId";

/// The name of both of our webhook configurations.
pub const WEBHOOKS: &str = "trimtab-scheduler";

/// The longest application id that we make up. It must fit in a label.
const MAX_APP_ID: usize = 63;
/// In an application id, this ending stands for the pod's uid, which it does not have at admission.
pub const UNIQUE_ENDING: &str = "-uniqueautogen";

/// The id of the application of a pod that names none. A unique one ends in [`UNIQUE_ENDING`].
pub fn generated_app_id(namespace: &str, unique: bool) -> String {
    let mut id = if unique {
        format!("{}{UNIQUE_ENDING}", &namespace[..namespace.floor_char_boundary(26)])
    } else {
        format!("yunikorn-{namespace}-autogen")
    };
    id.truncate(id.floor_char_boundary(MAX_APP_ID));
    // A label's value may not end in a dash.
    id.truncate(id.trim_end_matches('-').len());
    id
}
