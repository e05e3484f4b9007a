//! The two FlinkDeployments of a blue/green deployment: what they are to be, and what they report.

use kube::core::ObjectMeta;

use crate::api::{
    API_VERSION, BlueGreen, COLOR, Color, Desired, HANDING_OVER, JobState, Kind, LAST_STATE, Lifecycle,
    Problem, Reason, STANDBY, Spec, UpgradeMode, Workload, json_name,
};

/// The FlinkDeployment of this color that runs `template` from `path`.
pub fn new(parent: &BlueGreen, color: Color, template: &Spec, path: Option<&str>) -> Workload {
    let mut spec = template.clone();
    if let Some(job) = &mut spec.job {
        job.initial_savepoint_path = path.map(String::from);
    }
    if let Some(address) = spec.ingress.as_mut().and_then(|it| it.template.as_mut()) {
        *address = colored(address, color);
    }
    Workload {
        api_version: API_VERSION.into(),
        kind: Kind::Deployment,
        metadata: ObjectMeta {
            name: Some(color.child_of(parent.name())),
            namespace: parent.metadata.namespace.clone(),
            labels: Some([(COLOR.into(), json_name(color))].into()),
            owner_references: Some(vec![parent.as_owner()]),
            ..ObjectMeta::default()
        },
        spec,
        ..Workload::default()
    }
}

/// Keeps the Ingresses of the two colors apart.
fn colored(address: &str, color: Color) -> String {
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + "://".len()));
    if rest.starts_with('/') {
        format!("{scheme}/{}{rest}", color.name())
    } else {
        format!("{scheme}{}-{rest}", color.name())
    }
}

impl Workload {
    pub(super) fn into_standby(mut self) -> Self {
        *crate::objects::template::at(&mut self.spec.flink_configuration, &[STANDBY]) = "true".into();
        self
    }

    /// The same, told to stop with a savepoint for its successor, or else to run again from that.
    pub(super) fn handing_over(&self, is_handing_over: bool) -> Self {
        let state = if is_handing_over { Desired::Suspended } else { Desired::Running };
        let mut changed = self.with_spec(self.spec.with(state, UpgradeMode::Savepoint));
        if is_handing_over {
            changed.metadata.annotations.get_or_insert_default().insert(HANDING_OVER.into(), "true".into());
        }
        changed
    }

    /// The same with this spec, and no longer handing over.
    pub(super) fn with_spec(&self, spec: Spec) -> Self {
        let mut changed = Self { spec, ..self.clone() };
        changed.metadata.annotations.iter_mut().for_each(|it| drop(it.remove(HANDING_OVER)));
        changed
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.annotation(HANDING_OVER).is_some() && self.spec.is_suspended()
    }

    /// Whether it is one that the Java operator gave up. Its state is older than that of the active one.
    pub(super) fn is_abandoned(&self) -> bool {
        self.spec.is_suspended() && !self.is_handing_over()
    }

    pub(super) fn is_current(&self) -> bool {
        self.status.observed_generation == self.metadata.generation
    }

    /// Whether it runs its present spec.
    pub(super) fn is_running(&self) -> bool {
        self.is_current() && self.is(Lifecycle::Stable) && self.status.job_is(JobState::Running)
    }

    /// Whether it runs its present spec, or has run it to the end.
    pub(super) fn is_ready(&self) -> bool {
        self.is_running()
            || self.is_current() && self.is(Lifecycle::Stable) && self.status.job_is(JobState::Finished)
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.spec.is_suspended()
            && self.is_current()
            && (self.is(Lifecycle::Suspended) || self.is(Lifecycle::Created))
    }

    pub(super) fn is(&self, state: Lifecycle) -> bool {
        self.status.lifecycle_state == Some(state)
    }

    /// Whether no job of it has been seen with all its tasks running.
    pub(super) fn has_never_run(&self) -> bool {
        self.status.stable().is_ok_and(|stable| stable.is_none_or(|it| it.is_first && it.spec.is_suspended()))
    }

    /// The snapshot at which its job has ended, which can be known before its cluster is gone.
    pub(super) fn final_snapshot(&self) -> Option<&str> {
        let recorded = self.status.recorded_spec()?;
        let has_ended = recorded.is_suspended()
            && recorded.upgrade_mode() == UpgradeMode::Savepoint
            && self.status.job_is_terminal();
        self.status.restore_path().filter(|path| has_ended && *path != LAST_STATE)
    }

    /// Whether its job has failed for good. With HA, one that cannot be restored is not listed at all.
    pub(super) fn has_failed(&self) -> bool {
        let is_lost =
            self.status.error.as_deref().is_some_and(|it| Problem::parse(it).0 == Some(Reason::Missing));
        self.is_current() && (self.status.job_is(JobState::Failed) || is_lost)
    }

    /// The message of its error.
    pub(super) fn error(&self) -> Option<String> {
        self.status.error.as_deref().filter(|it| !it.is_empty()).map(|it| Problem::parse(it).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_color_goes_before_the_host_or_else_the_path() {
        let addresses = ["{{name}}.example.com/a", "https://flink.example.com", "/{{namespace}}/flink"];
        assert_eq!(
            addresses.map(|it| colored(it, Color::Green)),
            ["green-{{name}}.example.com/a", "https://green-flink.example.com", "/green/{{namespace}}/flink"]
        );
    }
}
