//! What webhook configurations and CRDs should say so that the API server calls us, as pure code.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::hook::Spec;

/// How the API server reaches one component.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Url { base: String, host: String },
    Service { namespace: String, name: String },
}

impl Endpoint {
    /// The name that its certificate must be valid for.
    pub(super) fn host(&self) -> String {
        match self {
            Self::Url { host, .. } => host.clone(),
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        }
    }

    /// Without a bundle of ours, the stored one is kept: something else injects it.
    fn client_config(&self, path: &str, bundle: Option<&[u8]>, stored: &Value) -> Value {
        let mut config = match self {
            Self::Url { base, .. } => json!({ "url": format!("{base}{path}") }),
            Self::Service { namespace, name } => {
                json!({ "service": { "namespace": namespace, "name": name, "path": path, "port": 443 } })
            }
        };
        let bundle =
            bundle.map_or_else(|| stored["caBundle"].clone(), |bundle| BASE64_STANDARD.encode(bundle).into());
        json_patch::merge(&mut config, &json!({ "caBundle": bundle }));
        config
    }
}

/// The path at which a component serves one webhook.
pub(super) fn path(component: &str, sort: &str, name: &str) -> String {
    format!("/{component}/{sort}/{name}")
}

impl Spec {
    pub(super) fn path(&self, component: &str) -> String {
        path(component, if self.mutating { "mutate" } else { "validate" }, &self.segment)
    }
}

/// What one stored object is to say.
pub(super) enum Registration {
    Webhooks {
        specs: Vec<Spec>,
        /// The names of stored webhooks that stay though they are no longer served.
        kept: Vec<String>,
    },
    /// Holds the CRD's name.
    Conversion(String),
}

impl Registration {
    pub(super) fn specs(&self) -> &[Spec] {
        if let Self::Webhooks { specs, .. } = self { specs } else { &[] }
    }

    /// `stored` with our fields set, and all else as it was.
    pub(super) fn wanted(
        &self,
        stored: &Value,
        component: &str,
        endpoint: &Endpoint,
        bundle: Option<&[u8]>,
    ) -> Value {
        let mut wanted = stored.clone();
        match self {
            Self::Webhooks { specs, kept } => {
                let mut webhooks = stored["webhooks"].as_array().cloned().unwrap_or_default();
                webhooks.retain(|it| {
                    let mut names = specs.iter().map(|spec| &spec.name).chain(kept);
                    !is_served_by(it, component) || names.any(|name| it["name"] == **name)
                });
                for spec in specs {
                    let position =
                        webhooks.iter().position(|it| it["name"] == *spec.name).unwrap_or_else(|| {
                            webhooks.push(json!({}));
                            webhooks.len() - 1
                        });
                    let mut ours = spec.fields();
                    ours["clientConfig"] = endpoint.client_config(
                        &spec.path(component),
                        bundle,
                        &webhooks[position]["clientConfig"],
                    );
                    set_fields(&mut webhooks[position], ours);
                }
                set_fields(&mut wanted, json!({ "webhooks": webhooks }));
            }
            Self::Conversion(name) => {
                let stored = &stored["spec"]["conversion"]["webhook"]["clientConfig"];
                let client = endpoint.client_config(&path(component, "convert", name), bundle, stored);
                let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": client });
                if let Some(spec) = wanted.get_mut("spec") {
                    set_fields(spec, json!({ "conversion": { "strategy": "Webhook", "webhook": webhook } }));
                }
            }
        }
        wanted
    }
}

/// Whether a stored webhook is one that this component registered, perhaps in an earlier release.
fn is_served_by(webhook: &Value, component: &str) -> bool {
    let config = &webhook["clientConfig"];
    let target = config["url"].as_str().or(config["service"]["path"].as_str()).unwrap_or_default();
    let segment = target.rsplit('/').next().unwrap_or_default();
    ["validate", "mutate"].iter().any(|sort| target.ends_with(&path(component, sort, segment)))
}

/// Replaces each of these fields whole. A null removes it.
fn set_fields(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
        object.retain(|_, field| !field.is_null());
    }
}
