//! The Database resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::conditions::Status;

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Database", namespaced, status = "Status")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSpec {
    /// The major version of Postgres.
    pub version: u8,
    /// The size of its volume, such as 10Gi.
    pub storage: String,
    /// The name of a ConfigMap whose entries become the server's environment.
    pub settings: Option<String>,
    /// Statements to run once the server is up, and again when they change.
    pub init_sql: Option<String>,
}
