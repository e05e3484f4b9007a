//! Spec validation, shared by the reconciler, the webhook and `trimtab check`.

mod pods;

use std::time::Duration;

use serde_json::Value;

use self::pods::pod_template;
use crate::{
    api::{
        BlueGreen, Color, Job, Kind, Mode, STANDBY, Snapshot, Spec, Strings, UpgradeMode, Version, Workload,
        is_redeploy,
    },
    config::{
        self, Conf,
        effective::{Effective, Start, amount, measure},
        file::lost_in_lines,
        memory::Process,
        options::{self, CHECKPOINT_DIR, SAVEPOINT_DIR},
        schedule::Period,
        values::Bytes,
    },
    objects::{
        LOG_FILES,
        shipped::{HADOOP_FOLDER, KERBEROS_MOUNT, KEYTAB, KRB5, TEMPLATE_FILE},
        template,
    },
};

const MAX_NAME: usize = 45;
const MAX_KEYS: usize = 2000;
/// Flink's own bound.
const MAX_PARALLELISM: i64 = 1 << 15;
const FORBIDDEN: [&str; 3] =
    ["kubernetes.namespace", "kubernetes.cluster-id", "high-availability.cluster-id"];

/// A field that is invalid or deserves a warning, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {cause}")]
#[non_exhaustive]
pub struct FieldError {
    /// Its path, such as `spec.job.parallelism`. A key of the configuration is spelled out in full.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

impl FieldError {
    pub(crate) fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }

    /// The same, where the spec is a blue/green deployment's template.
    pub(crate) fn in_template(self) -> Self {
        Self { field: format!("spec.template.{}", self.field), ..self }
    }
}

type Checked = Result<(), FieldError>;

fn require(holds: bool, field: impl Into<String>, cause: impl Into<String>) -> Checked {
    reject(field, (!holds).then_some(cause))
}

/// Fails if there is a cause.
fn reject(field: impl Into<String>, cause: Option<impl Into<String>>) -> Checked {
    cause.map_or(Ok(()), |cause| Err(FieldError::new(field, cause)))
}

fn parallelism(field: &str, value: i64) -> Checked {
    require((1..=MAX_PARALLELISM).contains(&value), field, format!("must be from 1 to {MAX_PARALLELISM}"))
}

/// The field of a configuration key.
pub fn key(key: &str) -> String {
    format!("spec.flinkConfiguration.{key}")
}

/// Checks `object.spec`, whose configuration is `conf`, as a successor of `before`. `conf` is `None` for a session
/// job whose cluster is not known, which leaves out the rules that need it.
pub fn workload(object: &Workload, conf: Option<&Effective>, before: Option<&Spec>) -> Checked {
    let spec = &object.spec;
    let own = options::of_resource(&spec.flink_configuration);
    reject("spec.flinkConfiguration", own.excess(MAX_KEYS))?;
    for forbidden in FORBIDDEN {
        require(own.text(forbidden).is_none(), key(forbidden), "is set by the operator")?;
    }
    if let Some((name, cause)) = options::first_malformed(conf.map_or(&own, |it| &it.conf)) {
        return Err(FieldError::new(key(name), cause));
    }
    if object.kind == Kind::SessionJob {
        let cluster = spec.deployment_name.as_deref().unwrap_or_default();
        require(trimtab::names::is_dns_label(cluster), "spec.deploymentName", "must name a session cluster")?;
        require(spec.job.is_some(), "spec.job", "is missing")?;
    } else if let Some(conf) = conf {
        cluster(object, conf)?;
        local_files(&own, conf)?;
    }
    if let Some(job) = &spec.job {
        if spec.task_manager.as_ref().is_none_or(|it| it.replicas.is_none()) {
            parallelism("spec.job.parallelism", job.parallelism.unwrap_or(0))?;
        }
        conf.map_or(Ok(()), |conf| state(job, conf).and_then(|()| autoscaler(conf)))?;
    }
    before.map_or(Ok(()), |before| change(before, spec))
}

fn is_set(text: Option<&String>) -> bool {
    text.is_some_and(|it| !it.is_empty())
}

fn name(name: &str, longest: usize) -> Checked {
    let is_label = trimtab::names::is_dns_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase());
    let rule =
        format!("must be a lower-case DNS label that starts with a letter, of at most {longest} characters");
    require(is_label && name.len() <= longest, "metadata.name", rule)
}

fn cluster(object: &Workload, conf: &Effective) -> Checked {
    let spec = &object.spec;
    name(object.name(), MAX_NAME)?;
    require(spec.flink_version.is_some(), "spec.flinkVersion", "is missing")?;
    let oldest = Version::OLDEST_SUPPORTED;
    require(conf.version >= oldest, "spec.flinkVersion", format!("must be {oldest} or later"))?;
    require(is_set(spec.service_account.as_ref()), "spec.serviceAccount", "is missing")?;
    let has_template = spec.ingress.as_ref().is_none_or(|it| is_set(it.template.as_ref()));
    require(has_template, "spec.ingress.template", "is missing")?;
    for file in spec.log_configuration.iter().flat_map(Strings::keys) {
        let cause = format!("is neither {}", LOG_FILES.join(" nor "));
        require(LOG_FILES.contains(&file.as_str()), format!("spec.logConfiguration.{file}"), cause)?;
    }
    pod_template("spec.podTemplate", &spec.pod_template)?;
    for process in Process::BOTH {
        role(spec, process, conf)?;
    }
    require(conf.get(options::SLOTS) > 0, key(options::SLOTS.key), "must be at least 1")?;
    let (has_ha, replicas) = (conf.has_ha(), conf.get(options::MANAGER_REPLICAS));
    require(has_ha || replicas == 1, "spec.jobManager.replicas", "above 1 needs high availability")?;
    require(has_ha || !conf.get(options::ROLLBACK), key(options::ROLLBACK.key), "needs high availability")?;
    let recovers = conf.get(options::RECOVERY) || !conf.get(options::HEALTH_CHECK);
    require(recovers, key(options::HEALTH_CHECK.key), format!("needs {}", options::RECOVERY.key))?;
    pods::merged(spec, conf)?;
    file_text(spec, conf)
}

fn role(spec: &Spec, process: Process, conf: &Effective) -> Checked {
    let field = |rest: &str| format!("{}.{rest}", process.field());
    if let Some(role) = process.role(spec) {
        parallelism(&field("replicas"), role.replicas.unwrap_or(1))?;
        pod_template(&field("podTemplate"), &role.pod_template)?;
        let positive = |resource: &str, text: &str| measure(resource, text).is_some_and(|it| it > 0.0);
        if let Some(old) = &role.resource {
            require(old.cpu.is_none_or(|it| it > 0.0), field("resource.cpu"), "must be above zero")?;
            for (name, text) in [("memory", &old.memory), ("ephemeralStorage", &old.ephemeral_storage)] {
                let fits = text.as_ref().is_none_or(|text| positive(name, text));
                require(fits, field(&format!("resource.{name}")), "must be a size above zero, such as 2Gi")?;
            }
        }
        let (requests, limits) =
            role.resources.as_ref().map_or((None, None), |it| (it.requests.as_ref(), it.limits.as_ref()));
        for name in requests.into_iter().chain(limits).flat_map(|it| it.keys()) {
            let [request, limit] = [requests, limits].map(|amounts| amount(amounts, name));
            for (side, text) in [("requests", &request), ("limits", &limit)] {
                let fits = text.as_ref().is_none_or(|text| positive(name, text));
                require(fits, field(&format!("resources.{side}.{name}")), "must be a quantity above zero")?;
            }
            let within = request
                .zip(limit)
                .is_none_or(|(request, limit)| measure(name, &request) <= measure(name, &limit));
            require(within, field(&format!("resources.requests.{name}")), "is above its limit")?;
        }
    }
    let has_memory = process.memory(conf).is_some_and(|it| it > Bytes(0));
    let cause = format!("is missing, and {} is not a size either", process.memory_key("process.size"));
    require(has_memory, field("resources.requests.memory"), cause)?;
    for resource in ["cpu", "memory"] {
        let factor = process.key(&format!("{resource}.limit-factor"));
        let fits = conf.text(&factor).is_none() || conf.parsed::<f64>(&factor).is_some_and(|it| it >= 1.0);
        require(fits, key(&factor), "must be a number of at least 1")?;
    }
    for name in ["labels", "annotations", "node-selector", "tolerations"].map(|rest| process.key(rest)) {
        let parses = conf.parsed::<Strings>(&name).is_some()
            || conf.parsed::<Vec<Strings>>(&name).is_some() && name.ends_with("tolerations");
        require(parses || conf.text(&name).is_none(), key(&name), "must be pairs such as a:1,b:2")?;
    }
    pod_template(&field("podTemplate"), &template::of(spec, process, conf, &Value::Null))
}

/// A resource must not name a file on the operator's disk, since its author would get the content.
fn local_files(own: &Conf, conf: &Effective) -> Checked {
    let remedy = "names a file on the operator's disk, which only the operator's own configuration may; \
        mount it with a pod template";
    if !conf.is_set_to(KERBEROS_MOUNT, "false") {
        for name in [KEYTAB, KRB5] {
            require(
                own.text(name).is_none(),
                key(name),
                format!("{remedy}, and set {KERBEROS_MOUNT} to false"),
            )?;
        }
    }
    for (name, _) in own.iter() {
        require(!name.starts_with(TEMPLATE_FILE) && name != HADOOP_FOLDER, key(name), remedy)?;
    }
    let uploads = "kubernetes.artifacts.local-upload-enabled";
    require(
        !conf.is_set_to(uploads, "true"),
        key(uploads),
        "needs Flink's file systems; put the jar in the image",
    )
}

/// Whatever would not reach Flink as it was written is refused.
fn file_text(spec: &Spec, conf: &Effective) -> Checked {
    let is_lines = conf.version < Version(2, 0);
    let lost = |text: &str| lost_in_lines(text).filter(|_| is_lines);
    if let Some(job) = &spec.job {
        let args = job.args.iter().flatten().enumerate().map(|(at, arg)| (format!("args[{at}]"), Some(arg)));
        let named = [
            ("jarURI", &job.jar_uri),
            ("entryClass", &job.entry_class),
            ("initialSavepointPath", &job.initial_savepoint_path),
        ];
        for (field, text) in args.chain(named.map(|(field, text)| (field.to_owned(), text.as_ref()))) {
            reject(format!("spec.job.{field}"), text.and_then(|text| lost(text)))?;
        }
        let has_main = job.jar_uri.is_some() || conf.mode == Mode::Standalone || job.entry_class.is_some();
        require(has_main, "spec.job.jarURI", "is missing")?;
    }
    for (name, value) in conf.to_start(spec, &Start::default()).0.iter() {
        let is_odd = name.is_empty() || name.contains(char::is_whitespace) || lost_in_lines(name).is_some();
        require(
            !is_odd,
            key(&name.escape_debug().to_string()),
            "is not a key: it is empty, or has a space or a #",
        )?;
        // A folded YAML scalar ends in a line break, which changes nothing.
        let value = value.trim_end_matches('\n');
        let trimmed =
            (is_lines && value != value.trim()).then_some("has a space at one end, which Flink 1 drops");
        reject(key(name), lost(value).or(trimmed))?;
    }
    Ok(())
}

fn needs(folder: &str) -> String {
    format!("needs {} in the configuration", config::preferred(folder))
}

fn state(job: &Job, conf: &Effective) -> Checked {
    let mode = job.upgrade_mode.unwrap_or_default();
    let can_checkpoint = mode == UpgradeMode::Stateless || conf.text(CHECKPOINT_DIR).is_some();
    require(can_checkpoint, "spec.job.upgradeMode", needs(CHECKPOINT_DIR))?;
    let is_periodic =
        conf.get(options::PERIODIC_SAVEPOINTS).is_some_and(|it| !matches!(it, Period::Every(Duration::ZERO)));
    let savers = [
        (mode == UpgradeMode::Savepoint, "spec.job.upgradeMode".to_owned()),
        (job.savepoint_trigger_nonce.is_some(), "spec.job.savepointTriggerNonce".to_owned()),
        (is_periodic, key(options::PERIODIC_SAVEPOINTS.key)),
        (conf.get(options::MAX_CHECKPOINT_AGE).is_some(), key(options::MAX_CHECKPOINT_AGE.key)),
    ];
    for (saves, field) in savers {
        require(!saves || conf.text(SAVEPOINT_DIR).is_some(), field, needs(SAVEPOINT_DIR))?;
    }
    let is_id = conf.text(options::JOB_ID).is_none_or(crate::rest::is_id);
    require(is_id, key(options::JOB_ID), "must be 32 hexadecimal digits")
}

fn autoscaler(conf: &Effective) -> Checked {
    if !conf.get(options::AUTOSCALING) {
        return Ok(());
    }
    let check = |name: &str, holds: bool, cause: &str| require(holds, key(name), cause);
    let target = conf.get(options::TARGET_UTILIZATION);
    check(options::TARGET_UTILIZATION.key, target > 0.0 && target <= 1.0, "must be above 0 and at most 1")?;
    for ratio in [options::SCALE_DOWN_FACTOR, options::UTILIZATION_BOUNDARY, options::SCALABILITY_MIN] {
        check(ratio.key, conf.get(ratio) <= 1.0, "must be from 0 to 1")?;
    }
    let (min, max) = (options::MIN_UTILIZATION, options::MAX_UTILIZATION);
    check(min.key, conf.get(min).is_none_or(|it| it <= target), "must not be above the target")?;
    let reaches_target = conf.get(max).is_none_or(|it| (target..=1.0).contains(&it));
    check(max.key, reaches_target, "must be from the target to 1")?;
    let (min, max) = (options::MIN_PARALLELISM, options::MAX_PARALLELISM);
    check(min.key, (1..=conf.get(max)).contains(&conf.get(min)), "must be from 1 to the maximum")?;
    let (window, interval) = (options::METRICS_WINDOW, options::RECONCILE_INTERVAL);
    let cause = format!("must not be shorter than {}", interval.key);
    check(window.key, conf.get(window) >= conf.get(interval), &cause)
}

/// `before` is the recorded spec, whose upgrade mode tells how the state is kept now.
fn change(before: &Spec, spec: &Spec) -> Checked {
    require(before.job.is_some() == spec.job.is_some(), "spec.job", "cannot be added or removed")?;
    require(before.mode() == spec.mode(), "spec.mode", "cannot be changed")?;
    require(before.deployment_name == spec.deployment_name, "spec.deploymentName", "cannot be changed")?;
    redeployment(before, spec)?;
    let in_ha_data = before.is_suspended() && before.upgrade_mode() == UpgradeMode::LastState;
    let keeps_it = in_ha_data && spec.upgrade_mode() != UpgradeMode::Stateless && !is_redeploy(before, spec);
    let is_readable = !keeps_it || before.flink_version == spec.flink_version;
    require(is_readable, "spec.flinkVersion", "cannot be changed while suspended with last-state")
}

fn redeployment(before: &Spec, spec: &Spec) -> Checked {
    let has_path = !is_redeploy(before, spec) || spec.initial_path().is_some();
    require(has_path, "spec.job.savepointRedeployNonce", "needs initialSavepointPath")
}

/// `child` is its template as a FlinkDeployment, and `conf` the configuration of that.
pub fn blue_green(object: &BlueGreen, child: &Workload, conf: &Effective) -> Checked {
    name(object.name(), MAX_NAME - Color::Green.child_of("").len())?;
    let mut own: Conf = object.spec.configuration.clone().into_iter().flatten().collect();
    reject("spec.configuration", own.excess(MAX_KEYS))?;
    own.retain(options::is_blue_green_key);
    if let Some((name, cause)) = options::first_malformed(&own) {
        return Err(FieldError::new(format!("spec.configuration.{name}"), cause));
    }
    let has_template = object.spec.ingress.as_ref().is_none_or(|it| is_set(it.template.as_ref()));
    require(has_template, "spec.ingress.template", "is missing")?;
    let (spec, before) = (&child.spec, object.status.recorded());
    let template = || {
        require(spec.job.is_some(), "spec.job", "is missing")?;
        require(!spec.is_standby(), key(STANDBY), "is set by the operator")?;
        workload(child, Some(conf), None)?;
        let can_save = !conf.keeps_state(spec) || conf.text(SAVEPOINT_DIR).is_some();
        require(can_save, "spec.job.upgradeMode", needs(SAVEPOINT_DIR))?;
        before.map_or(Ok(()), |before| redeployment(&before, spec))
    };
    template().map_err(FieldError::in_template)
}

/// The cluster that a session job names must have no job of its own.
pub fn session_cluster(cluster: &Workload) -> Checked {
    let cause = format!("names {}, which is not a session cluster", cluster.name());
    require(cluster.spec.job.is_none(), "spec.deploymentName", cause)
}

/// `job_exists` is `None` where that cannot be known.
pub fn snapshot(snapshot: &Snapshot, job_exists: Option<bool>) -> Checked {
    let spec = &snapshot.spec;
    let has_one_type = spec.savepoint.is_some() != spec.checkpoint.is_some();
    require(has_one_type, "spec", "must have exactly one of savepoint and checkpoint")?;
    if spec.savepoint.as_ref().is_some_and(|it| it.already_exists == Some(true)) {
        let has_path = snapshot.existing_path().is_some();
        return require(has_path, "spec.savepoint.path", "is needed with alreadyExists");
    }
    let names_job = snapshot.job_reference().is_some_and(|it| !it.name.is_empty());
    require(names_job, "spec.jobReference", "must name a FlinkDeployment or a FlinkSessionJob")?;
    require(job_exists != Some(false), "spec.jobReference", "names a job that does not exist")
}
