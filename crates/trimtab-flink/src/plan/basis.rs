//! The specs that a reconcile works from: the desired one and the deployed one.

use super::Problem;
use crate::{
    api::{Desired, Kind, ManagerState, Phase, Reason, Recorded, Spec, UpgradeMode, Version, Workload},
    autoscaler::Overrides,
    config::{effective::Effective, options, redact::redact, settings::Settings},
    diff::{self, Change},
    validate,
};

#[derive(Clone)]
pub struct Resolved {
    pub spec: Spec,
    pub conf: Effective,
}

pub struct Basis {
    /// The user's spec with the autoscaler's overrides, or the recorded one while the user's is invalid.
    /// The operator's own keys are read here, since they apply at once.
    pub target: Resolved,
    /// What runs now, or ran last. Facts about the cluster are read here.
    pub deployed: Resolved,
    /// What a rollback starts.
    pub stable: Option<Resolved>,
    pub recorded: Option<Recorded>,
    /// Why the user's spec is not the target.
    pub invalid: Option<Problem>,
    /// For a session job, whether its cluster is ready.
    pub session: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub settings: &'a Settings,
    /// The FlinkDeployment that a session job names.
    pub cluster: Option<&'a Workload>,
    pub overrides: Option<&'a Overrides>,
    /// Why a plug-in refuses the spec.
    pub refusal: Option<&'a str>,
}

impl<'a> Inputs<'a> {
    pub fn new(settings: &'a Settings, cluster: Option<&'a Workload>) -> Self {
        Self { settings, cluster, overrides: None, refusal: None }
    }

    /// `None` for a session job whose cluster does not exist.
    fn conf(&self, object: &Workload, spec: &Spec) -> Option<Effective> {
        if object.kind == Kind::Deployment {
            return Some(Effective::of_cluster(self.settings, object.namespace(), object.name(), spec));
        }
        Some(self.deployed_conf(self.cluster?)?.of_session_job(self.settings, object.name(), spec))
    }

    /// The configuration of the deployed spec, or of the user's if none is deployed.
    pub fn deployed_conf(&self, object: &Workload) -> Option<Effective> {
        let deployed = object.status.deployed().ok().flatten();
        self.conf(object, deployed.as_ref().map_or(&object.spec, |it| &it.spec))
    }

    /// The built-in rules.
    pub fn validate(&self, object: &Workload, before: Option<&Spec>) -> Result<(), validate::FieldError> {
        self.cluster.map_or(Ok(()), validate::session_cluster)?;
        validate::workload(object, self.conf(object, &object.spec).as_ref(), before)
    }
}

/// The name of the cluster that a session job is on, whatever its spec has been changed to.
pub fn cluster_of(job: &Workload) -> Option<String> {
    job.status.recorded_spec().map_or_else(|| job.spec.deployment_name.clone(), |it| it.deployment_name)
}

impl Basis {
    /// Fails if there is nothing that could be managed.
    pub fn new(object: &Workload, given: Inputs<'_>) -> Result<Self, Problem> {
        let unreadable = |cause| Problem::new(Reason::Error, cause);
        let (mut recorded, stable) =
            (object.status.recorded().map_err(unreadable)?, object.status.stable().map_err(unreadable)?);
        if let Some(recorded) = &mut recorded {
            // From here on it means that no job has been seen at all, so that the next start is a first one too.
            recorded.is_first &= object.status.job_status.start_time.is_none()
                && recorded.spec.upgrade_mode() != UpgradeMode::LastState;
        }
        let before = recorded.as_ref().map(|it| &it.spec);
        // The deployed version, which may differ from the spec's.
        let (whose, version) = match given.cluster {
            Some(it) => {
                ("its cluster's ", it.status.recorded_spec().as_ref().unwrap_or(&it.spec).flink_version)
            }
            None => ("", before.unwrap_or(&object.spec).flink_version),
        };
        let oldest = Version::OLDEST_SUPPORTED;
        if let Some(version) = version.filter(|it| *it < oldest) {
            let message =
                format!("{whose}spec.flinkVersion {version} is older than {oldest}, so nothing is done");
            return Err(Problem::new(Reason::UnsupportedFlinkVersion, message));
        }
        let invalid = given.validate(object, before).err().map(|it| it.to_string());
        let invalid =
            invalid.or(given.refusal.map(String::from)).map(|it| Problem::new(Reason::ValidationError, it));
        let resolved = |spec: Spec| {
            let missing = || {
                let cluster = cluster_of(object).unwrap_or_default();
                format!("spec.deploymentName names {cluster}, which does not exist")
            };
            let conf = given.conf(object, &spec).ok_or_else(|| Problem::new(Reason::Missing, missing()))?;
            Ok::<_, Problem>(Resolved { spec, conf })
        };
        let mut target = resolved(match (&invalid, &recorded) {
            (None, _) => object.spec.clone(),
            (Some(_), Some(recorded)) => in_place_of_invalid(&recorded.spec, object),
            (Some(problem), None) => return Err(problem.clone()),
        })?;
        let is_scaled =
            invalid.is_none() && target.spec.job.is_some() && target.conf.get(options::AUTOSCALING);
        if let Some(overrides) = given.overrides.filter(|_| is_scaled) {
            let is_tuned = object.kind == Kind::Deployment && target.conf.get(options::MEMORY_TUNING);
            let tuned = is_tuned.then(|| overrides.merged_into(&target.spec, &target.conf)).filter(|tuned| {
                let is_for_this_spec = overrides.is_tuned_for(&target.spec, &target.conf);
                is_for_this_spec.unwrap_or_else(|| before.is_some_and(|it| is_unchanged(object, it, tuned)))
            });
            target = resolved(
                tuned.unwrap_or_else(|| overrides.untuned().merged_into(&target.spec, &target.conf)),
            )?;
        }
        // A recorded mode says how the job was restored. Defaults must follow the target's upgrade mode.
        let of_record = |spec: Spec| {
            let Resolved { conf, .. } = resolved(spec.with(Desired::Running, target.spec.upgrade_mode()))?;
            Ok::<_, Problem>(Resolved { spec, conf })
        };
        let stable = stable.map(|it| of_record(it.spec)).transpose()?;
        let deployed = match (&stable, &recorded) {
            (Some(stable), _) if object.status.phase() == Phase::RolledBack => stable.clone(),
            (_, Some(recorded)) => of_record(recorded.spec.clone())?,
            (_, None) => target.clone(),
        };
        let session = given.cluster.map(|it| it.status.manager_is(ManagerState::Ready));
        Ok(Self { target, deployed, stable, recorded, invalid, session })
    }

    pub fn redact(&self, message: &str) -> String {
        redact(message, [&self.target, &self.deployed].map(|it| (&it.spec, &it.conf.conf)))
    }
}

/// Whether the Java operator's memory tuning still applies. It does not say which spec it was made for.
fn is_unchanged(object: &Workload, recorded: &Spec, tuned: &Spec) -> bool {
    let requests = |spec: &Spec| {
        let nonces = spec.of_job(|job| Some((job.savepoint_trigger_nonce, job.checkpoint_trigger_nonce)));
        (spec.is_suspended(), nonces)
    };
    match diff::between(recorded, tuned).change {
        // A new generation with no visible diff changed the memory that the tuning overrides.
        Change::None => {
            object.status.observed_generation.is_none_or(|it| Some(it) == object.metadata.generation)
                || requests(recorded) != requests(tuned)
        }
        change => change == Change::Quiet,
    }
}

/// The recorded spec as a target. Any job that began without state is recorded as `stateless`, so the user's mode wins.
fn in_place_of_invalid(recorded: &Spec, object: &Workload) -> Spec {
    let mode = match (recorded.upgrade_mode(), object.spec.job.as_ref().map(|_| object.spec.upgrade_mode())) {
        (UpgradeMode::Stateless, wanted) => wanted.unwrap_or(UpgradeMode::Savepoint),
        (kept, _) => kept,
    };
    // A job that was stopped mid-upgrade restarts with its recorded spec, unless the user suspended it.
    let is_in_transit = object.status.phase() != Phase::Deployed;
    let stays_down = recorded.is_suspended() && (!is_in_transit || object.spec.is_suspended());
    recorded.with(if stays_down { Desired::Suspended } else { Desired::Running }, mode)
}
