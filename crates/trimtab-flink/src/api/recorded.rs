//! A spec as it is recorded in the status: a JSON string in the Java operator's form.

use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use super::{API_VERSION, Spec};

#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    pub spec: Spec,
    /// No job of this resource has run before this spec's. The Java operator leaves it set when it suspends that job.
    pub is_first: bool,
}

/// The order of the fields is fixed, since recorded specs are compared as text.
#[derive(serde::Serialize)]
struct Stored {
    spec: Value,
    resource_metadata: Value,
}

impl Recorded {
    /// Reads the present form, and the bare spec of the oldest releases.
    pub fn parse(text: &str) -> Result<Self, String> {
        // The errors of serde quote values, which may be credentials.
        let mut root: Value = serde_json::from_str(text).map_err(|_| "it is not JSON")?;
        let is_first = root.pointer("/resource_metadata/firstDeployment") == Some(&json!(true));
        let spec = root.get_mut("spec").map(Value::take).unwrap_or(root);
        Ok(Self { spec: serde_json::from_value(spec).map_err(|_| "it is not a spec")?, is_first })
    }

    pub fn write(&self) -> String {
        let mut spec = json!(self.spec);
        // The text then holds no field that the user did not write, so older Java operators can read it.
        drop_nulls(&mut spec);
        let about = json!({"apiVersion": API_VERSION, "firstDeployment": self.is_first});
        serde_json::to_string(&Stored { spec, resource_metadata: about }).unwrap_or_default()
    }
}
