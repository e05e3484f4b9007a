//! What a change of spec calls for. Specs are compared by meaning, since the Java operator spells them differently.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api::{Mode, Spec},
    config::{self, Conf, options, values::pairs},
};

/// From the least to the most disruptive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    /// It is only recorded.
    Quiet,
    /// It may be possible without a restart.
    Scale,
    Upgrade,
}

const CONF: &str = "spec.flinkConfiguration.";
const QUIET: [&str; 3] =
    ["spec.job.initialSavepointPath", "spec.job.allowNonRestoredState", "spec.job.autoscalerResetNonce"];

pub struct Diff {
    pub change: Change,
    /// The fields that need a rescale or a restart. Values are omitted, since they may be credentials.
    pub fields: Vec<String>,
}

/// The job's state and upgrade mode are left out, since a recorded spec holds other values there than the user's.
pub fn between(old: &Spec, new: &Spec) -> Diff {
    let (before, after) = (leaves(old), leaves(new));
    let added = after.keys().filter(|field| !before.contains_key(*field));
    let changed = before.keys().filter(|field| before.get(*field) != after.get(*field));
    let mut diff = Diff { change: Change::None, fields: Vec::new() };
    for field in changed.chain(added) {
        let is_unset_nonce =
            field.ends_with("Nonce") && !field.starts_with(CONF) && !after.contains_key(field);
        let change = if is_unset_nonce { Change::Quiet } else { change_of(field, new.mode()) };
        diff.change = diff.change.max(change);
        diff.fields.extend((change > Change::Quiet).then(|| field.clone()));
    }
    diff
}

fn change_of(field: &str, mode: Mode) -> Change {
    match (field.strip_prefix(CONF), mode) {
        (Some(key), _) if config::is_operator_key(key) || key == options::DEFAULT_PARALLELISM.key => {
            Change::Quiet
        }
        (Some(key), Mode::Native) if key == options::OVERRIDES.key => Change::Scale,
        (None, _) if QUIET.contains(&field) => Change::Quiet,
        (None, Mode::Standalone)
            if field == "spec.job.parallelism" || field == "spec.taskManager.replicas" =>
        {
            Change::Scale
        }
        _ => Change::Upgrade,
    }
}

/// Whether two specs of a user's ask for the same.
pub fn is_same(a: &Spec, b: &Spec) -> bool {
    let rest = |spec: &Spec| {
        let nonces = spec.of_job(|job| Some((job.savepoint_trigger_nonce, job.checkpoint_trigger_nonce)));
        (spec.is_suspended(), spec.upgrade_mode(), nonces)
    };
    rest(a) == rest(b) && leaves(a) == leaves(b)
}

/// A digest of the fields whose change would restart or rescale the job.
pub fn digest(spec: &Spec) -> String {
    let mut leaves = leaves(spec);
    leaves.retain(|field, _| change_of(field, spec.mode()) > Change::Quiet);
    config::digest(&json!(leaves).to_string())
}

/// Every value that means something, by its path.
fn leaves(spec: &Spec) -> BTreeMap<String, String> {
    fn walk(path: &str, value: &Value, leaves: &mut BTreeMap<String, String>) {
        match value {
            Value::Null => {}
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, item)| walk(&format!("{path}[{at}]"), item, leaves));
            }
            Value::Object(fields) => {
                let is_implied =
                    |name: &str| path.ends_with("podTemplate") && matches!(name, "apiVersion" | "kind");
                for (name, field) in fields.iter().filter(|(name, _)| !is_implied(name)) {
                    walk(&format!("{path}.{name}"), field, leaves);
                }
            }
            scalar => drop(leaves.insert(path.into(), config::text(scalar))),
        }
    }
    let mut spec = spec.clone();
    let mut conf = Conf::flatten(&spec.flink_configuration.take()).normalized();
    conf.set(options::OVERRIDES.key, pairs(conf.get(options::OVERRIDES)));
    spec.mode = Some(spec.mode());
    spec.job_manager.get_or_insert_default().replicas.get_or_insert(1);
    if let Some(job) = &mut spec.job {
        (job.state, job.upgrade_mode, job.savepoint_trigger_nonce, job.checkpoint_trigger_nonce) =
            (None, None, None, None);
        job.parallelism = job.parallelism.filter(|it| *it != 0);
    }
    let entries = conf.iter().filter(|(_, value)| !value.is_empty());
    let mut leaves =
        entries.map(|(key, value)| (format!("{CONF}{}", config::preferred(key)), value.to_owned())).collect();
    walk("spec", &json!(spec), &mut leaves);
    leaves
}
