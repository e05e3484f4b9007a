//! Every key that we read as more than text, with its type and default.

use std::{marker::PhantomData, time::Duration};

use super::{
    Conf,
    errors::LabelMapper,
    is_operator_key,
    schedule::{Period, Spans},
    values::{
        AdjustMode, Aggregator, Alignment, Bytes, CheckpointType, Parse, Propagation, SavepointFormat,
        ServiceType,
    },
};
use crate::api::{STANDBY, Strings};

#[derive_where::derive_where(Clone, Copy)]
pub struct Opt<T> {
    pub key: &'static str,
    pub(super) default: &'static str,
    parsed: PhantomData<fn() -> T>,
}

/// A key, its default, and the check of a value.
type Known = (&'static str, &'static str, fn(&str) -> Result<(), String>);

macro_rules! options {
    ($table:ident, $prefix:literal: $($name:ident: $kind:ty = $key:literal, $default:literal;)*) => {
        $(pub const $name: Opt<$kind> = Opt { key: concat!($prefix, $key), default: $default, parsed: PhantomData };)*
        const $table: &[Known] = &[$(($name.key, $default, |text| <$kind>::parse(text).map(drop))),*];
    };
}

options! { PROCESS_KEYS, "kubernetes.operator.":
    WATCHED_NAMESPACES: String = "watched.namespaces", "JOSDK_ALL_NAMESPACES";
    DYNAMIC_NAMESPACES: bool = "dynamic.namespaces.enabled", "false";
    DYNAMIC_CONFIG: bool = "dynamic.config.enabled", "true";
    LABEL_SELECTOR: String = "label.selector", "";
    PARALLELISM: i32 = "reconcile.parallelism", "50";
    RETRY_FIRST: Duration = "retry.initial.interval", "5 s";
    RETRY_FACTOR: f64 = "retry.interval.multiplier", "1.5";
    RETRY_LONGEST: Option<Duration> = "retry.max.interval", "";
    RETRY_ATTEMPTS: i32 = "retry.max.attempts", "15";
    RATE_LIMIT: u32 = "rate-limiter.limit", "5";
    RATE_PERIOD: Duration = "rate-limiter.refresh-period", "15 s";
    ELECTION: bool = "leader-election.enabled", "false";
    LEASE_NAME: String = "leader-election.lease-name", "";
    LEASE_DURATION: Duration = "leader-election.lease-duration", "15 s";
    RENEW_DEADLINE: Duration = "leader-election.renew-deadline", "10 s";
    RETRY_PERIOD: Duration = "leader-election.retry-period", "2 s";
    TERMINATION_TIMEOUT: Duration = "termination.timeout", "10 s";
    STOP_ON_INFORMER_ERROR: bool = "startup.stop-on-informer-error", "true";
    HEALTH_PROBE: bool = "health.probe.enabled", "true";
    HEALTH_PORT: Option<u16> = "health.probe.port", "";
    METRICS_PORT: Option<u16> = "metrics.reporter.prom.port", "";
    CANARY_TIMEOUT: Duration = "health.canary.resource.timeout", "1 min";
    CLIENT_TIMEOUT: Duration = "flink.client.timeout", "10 s";
    ERROR_LENGTH: u32 = "exception.field.max.length", "2048";
    ERROR_TRACE: bool = "exception.stacktrace.enabled", "false";
    ERROR_TRACE_LENGTH: u32 = "exception.stacktrace.max.length", "2048";
    ERROR_CAUSES: u32 = "exception.throwable.list.max.count", "2";
    ERROR_LABELS: LabelMapper = "exception.label.mapper", "";
    HISTORY_COUNT_LIMIT: Option<u32> = "savepoint.history.max.count.threshold", "";
    HISTORY_AGE_LIMIT: Option<Duration> = "savepoint.history.max.age.threshold", "";
    RESOURCE_METRICS: bool = "resource.metrics.enabled", "true";
    LIFECYCLE_METRICS: bool = "resource.lifecycle.metrics.enabled", "true";
    TIME_METRICS: bool = "resource.lifecycle.namespace.histograms.enabled", "true";
    TIME_SAMPLES: u32 = "metrics.histogram.sample.size", "1000";
    CLIENT_METRICS: bool = "kubernetes.client.metrics.enabled", "true";
    DELETION_PROPAGATION: Propagation = "resource.deletion.propagation", "Foreground";
    RESOURCE_VIEW_REFRESH: Duration = "cluster.resource-view.refresh-interval", "-1 min";
    JAR_FOLDER: String = "user.artifacts.base.dir", "";
    JAR_SCHEMES: Vec<String> = "user.artifacts.allowed-schemes", "https";
    JAR_HOST_RULE: bool = "user.artifacts.disallow-restricted-hosts", "true";
    JAR_ALLOWED_HOSTS: Vec<String> = "user.artifacts.allowed-hosts", "";
    JAR_MAX_SIZE: Bytes = "user.artifacts.max-size", "1g";
    JAR_CA_FILE: String = "user.artifacts.ca-file", "";
}

options! { RESOURCE_KEYS, "kubernetes.operator.":
    RECONCILE_INTERVAL: Duration = "reconcile.interval", "1 min";
    PROGRESS_INTERVAL: Duration = "observer.progress-check.interval", "10 s";
    REST_READY_DELAY: Duration = "observer.rest-ready.delay", "10 s";
    CANCEL_TIMEOUT: Duration = "flink.client.cancel.timeout", "1 min";
    CLEANUP_TIMEOUT: Duration = "resource.cleanup.timeout", "5 min";
    STARTUP_PROBE: bool = "jm-deployment.startup.probe.enabled", "true";
    MERGE_BY_NAME: bool = "pod-template.merge-arrays-by-name", "false";
    GANG: bool = "gang-scheduling.enabled", "false";
    MANAGE_INGRESS: bool = "ingress.manage", "true";
    LAST_STATE_FALLBACK: bool = "job.upgrade.last-state-fallback.enabled", "true";
    MAX_CHECKPOINT_AGE: Option<Duration> = "job.upgrade.last-state.max.allowed.checkpoint.age", "";
    CANCEL_FOR_LAST_STATE: bool = "job.upgrade.last-state.job-cancel.enabled", "false";
    IGNORE_PENDING_SAVEPOINT: bool = "job.upgrade.ignore-pending-savepoint", "false";
    SCALE_IN_PLACE: bool = "job.upgrade.inplace-scaling.enabled", "true";
    RECOVERY: bool = "jm-deployment-recovery.enabled", "true";
    RESTART_FAILED: bool = "job.restart.failed", "false";
    SHUTDOWN_TTL: Duration = "jm-deployment.shutdown-ttl", "1 d";
    HEALTH_CHECK: bool = "cluster.health-check.enabled", "false";
    RESTARTS_THRESHOLD: u32 = "cluster.health-check.restarts.threshold", "64";
    RESTARTS_WINDOW: Duration = "cluster.health-check.restarts.window", "2 min";
    CHECKPOINT_PROGRESS: bool = "cluster.health-check.checkpoint-progress.enabled", "true";
    CHECKPOINT_WINDOW: Duration = "cluster.health-check.checkpoint-progress.window", "0";
    ROLLBACK: bool = "deployment.rollback.enabled", "false";
    READINESS_TIMEOUT: Duration = "deployment.readiness.timeout", "5 min";
    SAVEPOINT_ON_DELETION: bool = "job.savepoint-on-deletion", "false";
    DRAIN_ON_DELETION: bool = "job.drain-on-savepoint-deletion", "false";
    BLOCK_ON_SESSION_JOBS: bool = "session.deletion.block-on-session-jobs", "true";
    BLOCK_ON_UNMANAGED_JOBS: bool = "session.deletion.block-on-unmanaged-jobs", "true";
    SUBMISSION_TIMEOUT: Duration = "job.submission.timeout", "10 min";
    JAR_HEADERS: Strings = "user.artifacts.http.header", "";
    PERIODIC_SAVEPOINTS: Option<Period> = "periodic.savepoint.interval", "";
    PERIODIC_CHECKPOINTS: Option<Period> = "periodic.checkpoint.interval", "";
    SAVEPOINT_FORMAT: SavepointFormat = "savepoint.format.type", "CANONICAL";
    CHECKPOINT_TYPE: CheckpointType = "checkpoint.type", "FULL";
    DISPOSE_ON_DELETE: bool = "savepoint.dispose-on-delete", "false";
    SNAPSHOT_RESOURCES: bool = "snapshot.resource.enabled", "true";
    PRUNE: bool = "savepoint.cleanup.enabled", "true";
    HISTORY_COUNT: u32 = "savepoint.history.max.count", "10";
    HISTORY_AGE: Duration = "savepoint.history.max.age", "1 d";
    EXCEPTION_EVENTS: u32 = "events.exceptions.limit-per-reconciliation", "10";
    EXCEPTION_LINES: u32 = "events.exceptions.stacktrace-lines", "5";
    SAVEPOINT_GRACE: Duration = "savepoint.trigger.grace-period", "1 min";
    CHECKPOINT_GRACE: Duration = "checkpoint.trigger.grace-period", "1 min";
}

options! { BLUE_GREEN_KEYS, "kubernetes.operator.bluegreen.":
    ABORT_GRACE: Duration = "abort.grace-period", "10 min";
    TRANSITION_INTERVAL: Duration = "reconciliation.reschedule-interval", "15 s";
    DELETION_DELAY: Duration = "deployment-deletion.delay", "0";
    OVERLAP: bool = "overlap.enabled", "false";
}

options! { AUTOSCALER_KEYS, "job.autoscaler.":
    AUTOSCALING: bool = "enabled", "false";
    SCALING: bool = "scaling.enabled", "true";
    STABILIZATION: Duration = "stabilization.interval", "5 min";
    METRICS_WINDOW: Duration = "metrics.window", "15 min";
    BUSY_AGGREGATOR: Aggregator = "metrics.busy-time.aggregator", "MAX";
    TARGET_UTILIZATION: f64 = "utilization.target", "0.7";
    MIN_UTILIZATION: Option<f64> = "utilization.min", "";
    MAX_UTILIZATION: Option<f64> = "utilization.max", "";
    UTILIZATION_BOUNDARY: f64 = "target.utilization.boundary", "0.3";
    RESTART_TIME: Duration = "restart.time", "5 min";
    TRACK_RESTARTS: bool = "restart.time-tracking.enabled", "false";
    TRACKED_RESTART_LIMIT: Duration = "restart.time-tracking.limit", "15 min";
    OBSERVED_LAG: Duration = "observed-true-processing-rate.lag-threshold", "30 s";
    OBSERVED_SWITCH: f64 = "observed-true-processing-rate.switch-threshold", "0.15";
    OBSERVED_COUNT: u32 = "observed-true-processing-rate.min-observations", "2";
    SCALABILITY: bool = "observed-scalability.enabled", "false";
    SCALABILITY_COUNT: u32 = "observed-scalability.min-observations", "3";
    SCALABILITY_MIN: f64 = "observed-scalability.coefficient-min", "0.5";
    CATCH_UP: Duration = "catch-up.duration", "30 min";
    SCALE_DOWN_FACTOR: f64 = "scale-down.max-factor", "0.6";
    SCALE_UP_FACTOR: f64 = "scale-up.max-factor", "100000";
    MIN_PARALLELISM: u32 = "vertex.min-parallelism", "1";
    MAX_PARALLELISM: u32 = "vertex.max-parallelism", "200";
    ALIGNMENT: Option<Alignment> = "scaling.parallelism-alignment.mode", "";
    ADJUST_MODE: Option<AdjustMode> = "scaling.key-group.partitions.adjust.mode", "";
    SCALE_DOWN_INTERVAL: Duration = "scale-down.interval", "1 h";
    LAG_THRESHOLD: Duration = "backlog-processing.lag-threshold", "5 min";
    EXCLUDED_VERTICES: Vec<String> = "vertex.exclude.ids", "";
    EXCLUDED_PERIODS: Spans = "excluded.periods", "";
    CPU_QUOTA: Option<f64> = "quota.cpu", "";
    MEMORY_QUOTA: Option<Bytes> = "quota.memory", "";
    GC_PRESSURE: f64 = "memory.gc-pressure.threshold", "1";
    HEAP_USAGE: f64 = "memory.heap-usage.threshold", "1";
    MEMORY_TUNING: bool = "memory.tuning.enabled", "false";
    TUNING_OVERHEAD: f64 = "memory.tuning.overhead", "0.2";
    MAXIMIZE_MANAGED: bool = "memory.tuning.maximize-managed-memory", "false";
    COMPENSATE: bool = "memory.tuning.scale-down-compensation.enabled", "true";
    SCALING_EVENT_INTERVAL: Duration = "scaling.event.interval", "30 min";
    METRICS_TIMEOUT: Duration = "flink.rest-client.timeout", "10 s";
    DETECT_INEFFECTIVE: bool = "scaling.effectiveness.detection.enabled", "false";
    EFFECTIVENESS: f64 = "scaling.effectiveness.threshold", "0.1";
    SCALINGS_KEPT: u32 = "history.max.count", "3";
    SCALINGS_AGE: Duration = "history.max.age", "1 d";
}

options! { FLINK_KEYS, "":
    SLOTS: u32 = "taskmanager.numberOfTaskSlots", "1";
    DEFAULT_PARALLELISM: i32 = "parallelism.default", "1";
    OVERRIDES: Strings = "pipeline.jobvertex-parallelism-overrides", "";
    REST_PORT: u16 = "rest.port", "8081";
    RPC_PORT: u16 = "jobmanager.rpc.port", "6123";
    REST_TLS: bool = "security.ssl.rest.enabled", "false";
    REST_SERVICE_TYPE: ServiceType = "kubernetes.rest-service.exposed.type", "ClusterIP";
    REST_ANNOTATIONS: Strings = "kubernetes.rest-service.annotations", "";
    INTERNAL_ANNOTATIONS: Strings = "kubernetes.internal-service.annotations", "";
    MANAGER_REPLICAS: u32 = "kubernetes.jobmanager.replicas", "1";
    PULL_SECRETS: Vec<String> = "kubernetes.container.image.pull-secrets", "";
    SECRETS: Strings = "kubernetes.secrets", "";
    SECRET_VARIABLES: Vec<Strings> = "kubernetes.env.secretKeyRef", "";
    HOST_NETWORK: bool = "kubernetes.hostnetwork.enabled", "false";
    CHECKPOINT_INTERVAL: Duration = "execution.checkpointing.interval", "0";
    CHECKPOINT_TIMEOUT: Duration = "execution.checkpointing.timeout", "10 min";
    TOLERATED_FAILURES: u32 = "execution.checkpointing.tolerable-failed-checkpoints", "0";
    SEGMENT_SIZE: Bytes = "taskmanager.memory.segment-size", "32k";
    CHANNEL_BUFFERS: u32 = "taskmanager.network.memory.buffers-per-channel", "2";
    FLOATING_BUFFERS: u32 = "taskmanager.network.memory.floating-buffers-per-gate", "8";
    WEB_REFRESH: Duration = "web.refresh-interval", "3 s";
    STATISTICS_CACHE: Option<Duration> = "rest.cache.checkpoint-statistics.timeout", "";
}

pub const CHECKPOINT_DIR: &str = "state.checkpoints.dir";
pub const SAVEPOINT_DIR: &str = "state.savepoints.dir";
pub const RESTORE_PATH: &str = "execution.savepoint.path";
pub const RETENTION: &str = "execution.checkpointing.externalized-checkpoint-retention";
pub const JOB_ID: &str = "$internal.pipeline.job-id";
pub const PLUGINS: &str = "kubernetes.operator.plugins.";
pub const DEFAULTS: &str = "kubernetes.operator.default-configuration.";
pub const JAR_STORE: &str = "kubernetes.operator.user.artifacts.store.";

/// The file is read within a second, no configuration is cached, and Prometheus is the one reporter.
const ALWAYS_SATISFIED: [&str; 4] = [
    "kubernetes.operator.config.cache.size",
    "kubernetes.operator.config.cache.timeout",
    "kubernetes.operator.dynamic.config.check.interval",
    "kubernetes.operator.metrics.reporter.prom.factory.class",
];

pub(super) fn known() -> impl Iterator<Item = &'static Known> {
    [PROCESS_KEYS, RESOURCE_KEYS, BLUE_GREEN_KEYS, AUTOSCALER_KEYS, FLINK_KEYS].into_iter().flatten()
}

/// The first key whose value is not of its type, and why.
pub fn first_malformed(conf: &Conf) -> Option<(&'static str, String)> {
    known().find_map(|(key, _, check)| Some((*key, check(conf.text(key)?).err()?)))
}

/// A resource's configuration, without the keys that only the operator's files may set.
pub fn of_resource(configuration: &serde_json::Value) -> Conf {
    let mut conf = Conf::flatten(configuration);
    conf.retain(|key| {
        !is_operator_key(key) || PROCESS_KEYS.iter().all(|known| known.0 != super::preferred(key))
    });
    conf
}

/// Whether a blue/green deployment reads this key from its own `configuration`.
pub fn is_blue_green_key(key: &str) -> bool {
    BLUE_GREEN_KEYS.iter().any(|known| known.0 == key)
}

/// The operator's keys in `conf` that have no effect: in the operator's file, or else in a resource.
pub fn unsupported_keys(conf: &Conf, in_file: bool) -> Vec<String> {
    let is_supported = |key: &str| {
        let is_in = |table: &[Known]| table.iter().any(|known| known.0 == super::preferred(key));
        let is_endpoint = key.starts_with(PLUGINS) && key.rsplit('.').next() == Some("url");
        let of_the_file = is_in(PROCESS_KEYS)
            || ALWAYS_SATISFIED.contains(&key)
            || is_endpoint
            || key.starts_with(JAR_STORE);
        is_in(RESOURCE_KEYS)
            || is_in(AUTOSCALER_KEYS)
            || is_in(BLUE_GREEN_KEYS)
            || key == STANDBY && !in_file
            || in_file && (of_the_file || key.starts_with(DEFAULTS))
    };
    conf.normalized().0.into_keys().filter(|key| is_operator_key(key) && !is_supported(key)).collect()
}
