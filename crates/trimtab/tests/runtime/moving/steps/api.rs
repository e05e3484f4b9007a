//! The resource, and the ConfigMap that each Greeting should have. No step changes this file.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
pub struct GreetingSpec {
    pub who: String,
}

pub fn config_map(greeting: &Greeting) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(greeting.name_any()), ..ObjectMeta::default() },
        data: Some([("text".into(), format!("Hello, {}!", greeting.spec.who))].into()),
        ..ConfigMap::default()
    }
}
