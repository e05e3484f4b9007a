//! What webhook configurations and CRDs should say so that the API server calls us, as pure code.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    callers::{self, Callers},
    filters::{self, Filters, Record},
    hook::Spec,
    tokens::{self, Seed, Tokens, WebhookPath},
};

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
    pub(super) fn client_config(&self, path: &str, bundle: Option<&[u8]>, stored: &Value) -> Value {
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

/// The end of the path at which a component serves one webhook.
pub(super) fn path(component: &str, verb: &str, name: &str) -> String {
    format!("/{component}/{verb}/{name}")
}

impl Spec {
    pub(super) fn path(&self, component: &str) -> String {
        path(component, self.verb(), &self.segment)
    }

    fn verb(&self) -> &'static str {
        if self.mutating { "mutate" } else { "validate" }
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

/// What decides that, besides the object itself.
pub(super) struct Inputs<'a> {
    pub(super) component: &'a str,
    pub(super) endpoint: &'a Endpoint,
    pub(super) bundle: Option<&'a [u8]>,
    /// The names of deleted webhooks that are not to be restored yet.
    pub(super) withheld: &'a [String],
    pub(super) tokens: &'a Tokens,
    pub(super) callers: &'a Callers,
    pub(super) seed: &'a Seed,
    pub(super) now: Instant,
}

impl Registration {
    pub(super) fn specs(&self) -> &[Spec] {
        if let Self::Webhooks { specs, .. } = self { specs } else { &[] }
    }

    /// The end of the path of its webhooks' [twins](callers).
    pub(super) fn twin_route(&self, component: &str) -> String {
        path(component, self.specs().first().map_or("convert", Spec::verb), callers::TWIN_SEGMENT)
    }

    /// The names of our webhooks that somebody has deleted. Those that a replica with other settings has removed are
    /// not among them, so a rolling update that adds a webhook does not wait.
    pub(super) fn deleted(&self, stored: Option<&Value>, component: &str) -> Vec<String> {
        let names = self.specs().iter().map(|spec| spec.name.clone());
        let Some(stored) = stored else { return names.collect() };
        let (record, webhooks) =
            (record(stored, component), || stored["webhooks"].as_array().into_iter().flatten());
        // Whoever writes our webhooks without a token does not update the record either.
        let is_ours = |webhook: &Value| self.specs().iter().any(|spec| webhook["name"] == *spec.name);
        if webhooks().any(|it| is_ours(it) && WebhookPath::of(it).token.is_none()) {
            return Vec::new();
        }
        names.filter(|name| record.contains_key(name) && webhooks().all(|it| it["name"] != **name)).collect()
    }

    /// `stored` with our fields set, and all else as it was.
    pub(super) fn wanted(&self, stored: &Value, inputs: &Inputs<'_>) -> Value {
        let (mut wanted, &Inputs { component, endpoint, bundle, .. }) = (stored.clone(), inputs);
        match self {
            Self::Webhooks { specs, kept } => {
                let mut webhooks = stored["webhooks"].as_array().cloned().unwrap_or_default();
                let is_twin = |it: &mut Value| WebhookPath::of(it).route == inputs.callers.twin_route;
                let twins: Vec<_> = webhooks.extract_if(.., is_twin).collect();
                let rules: Vec<_> = webhooks.iter().map(|it| it["rules"].clone()).collect();
                webhooks.retain(|it| {
                    let mut names = specs.iter().map(|spec| &spec.name).chain(kept);
                    !is_served_by(it, component) || names.any(|name| it["name"] == **name)
                });
                let before = record(stored, component);
                for spec in specs.iter().filter(|spec| !inputs.withheld.contains(&spec.name)) {
                    let position =
                        webhooks.iter().position(|it| it["name"] == *spec.name).unwrap_or_else(|| {
                            webhooks.push(json!({}));
                            webhooks.len() - 1
                        });
                    update(&mut webhooks[position], spec, &before, inputs);
                }
                version_rules(&mut webhooks, &rules, specs, inputs.seed);
                if inputs.callers.wants_twins(inputs.now) {
                    webhooks = with_twins(webhooks, twins.first(), specs, inputs);
                }
                set_fields(&mut wanted, json!({ "webhooks": webhooks }));
                let record: Record = specs.iter().map(|it| (it.name.clone(), it.filters.written())).collect();
                let mut annotations = inputs.callers.annotations();
                annotations[filters::annotation(component)] = json!(record).to_string().into();
                json_patch::merge(&mut wanted, &json!({ "metadata": { "annotations": annotations } }));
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

fn record(stored: &Value, component: &str) -> Record {
    let text = stored["metadata"]["annotations"][filters::annotation(component)].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Sets our fields of one stored webhook, which is empty if it is new.
fn update(webhook: &mut Value, spec: &Spec, before: &Record, inputs: &Inputs<'_>) {
    let (stored_token, route) = (WebhookPath::of(webhook).token, spec.path(inputs.component));
    // A webhook without a token is taken over from a program that kept no record, so all its filters are replaced.
    let stored = stored_token.as_ref().and_then(|_| Filters::deserialize(&*webhook).ok()).unwrap_or_default();
    let filters =
        spec.filters.merged_into(stored, before.get(&spec.name).unwrap_or(&filters::Written::default()));
    let path = format!("/{}{route}", inputs.tokens.wanted(&route, stored_token.as_deref(), inputs.seed));
    let mut ours = spec.fields(&filters);
    ours["clientConfig"] = inputs.endpoint.client_config(&path, inputs.bundle, &webhook["clientConfig"]);
    set_fields(webhook, ours);
}

/// Gives each label that follows the rules a new value, if it has none or the rules differ from the stored ones.
fn version_rules(webhooks: &mut [Value], stored: &[Value], specs: &[Spec], seed: &Seed) {
    let have_changed = !stored.iter().eq(webhooks.iter().map(|it| &it["rules"]));
    for webhook in webhooks {
        let spec = specs.iter().find(|spec| webhook["name"] == *spec.name);
        if let Some(key) = spec.and_then(|it| it.rules_label.as_ref())
            && (have_changed || webhook["objectSelector"]["matchLabels"][key].is_null())
        {
            let labels = json!({ key: tokens::derive(seed, key) });
            json_patch::merge(webhook, &json!({ "objectSelector": { "matchLabels": labels } }));
        }
    }
}

/// Puts a twin before each of our webhooks, since mutating ones are called in order. `stored` is any stored twin.
fn with_twins(
    webhooks: Vec<Value>,
    stored: Option<&Value>,
    specs: &[Spec],
    inputs: &Inputs<'_>,
) -> Vec<Value> {
    let (route, token) = (&inputs.callers.twin_route, stored.and_then(|it| WebhookPath::of(it).token));
    let path = format!("/{}{route}", inputs.tokens.wanted(route, token.as_deref(), inputs.seed));
    let with_twin = |webhook: Value| {
        let is_ours = specs.iter().any(|spec| webhook["name"] == *spec.name);
        let client = || inputs.endpoint.client_config(&path, inputs.bundle, &webhook["clientConfig"]);
        is_ours.then(|| callers::twin(&webhook, client())).into_iter().chain([webhook])
    };
    webhooks.into_iter().flat_map(with_twin).collect()
}

/// Whether a stored webhook is one that this component registered, perhaps in an earlier release.
pub(super) fn is_served_by(webhook: &Value, component: &str) -> bool {
    let route = WebhookPath::of(webhook).route;
    ["validate", "mutate"].iter().any(|verb| route.starts_with(&path(component, verb, "")))
}

/// Replaces each of these fields whole. A null removes it.
fn set_fields(object: &mut Value, fields: Value) {
    if let (Value::Object(object), Value::Object(fields)) = (object, fields) {
        object.extend(fields);
        object.retain(|_, field| !field.is_null());
    }
}
