//! Distinguishes a new resource from one that has lost its status, as after a restore from a backup.

use super::{LiveObjects, Planner};
use crate::{api::STARTED, config::digest, objects::FLINK_SELECTOR};

impl Planner<'_> {
    /// The prefix of a session job's ids. The job's code chooses its name, so only this identifies its owner.
    fn id_prefix(&self) -> String {
        digest(&format!("{}/{}", self.object.namespace(), self.object.name()))
    }

    pub(super) fn new_job_id(&self) -> String {
        let mut id = self.new_id();
        if self.is_session_job() {
            id.replace_range(..16, &self.id_prefix());
        }
        id
    }

    /// Why a resource with no record is not started as a new one.
    pub(super) fn lost_status(&self, live: &LiveObjects) -> Option<String> {
        let (prefix, name) = (self.id_prefix(), self.target().conf.text("pipeline.name"));
        let mut jobs = self.seen.responses.iter().flat_map(|it| &it.jobs).filter(|job| {
            self.is_session_job()
                && !job.state().is_terminal()
                && !self.seen.session_job_ids.contains(&job.id)
        });
        if let Some(job) = jobs.find(|job| job.id.starts_with(&prefix) || Some(job.name.as_str()) == name) {
            return Some(format!(
                "the job {} is already running, but no status says that it is this resource's; \
                stop it with a savepoint and set initialSavepointPath to that, or cancel it",
                job.id
            ));
        }
        if self.target().spec.is_stateless() {
            None
        } else if self.seen.manager.is_some() || live.has_ha_checkpoint() {
            Some(format!(
                "a cluster or HA data of this name exists, but no status says how to take over its state; set \
                initialSavepointPath to its newest snapshot, and then delete the Deployments and ConfigMaps labelled app={},{FLINK_SELECTOR}",
                self.object.name()
            ))
        } else {
            self.object.is_marked_started().then(|| {
                format!(
                    "the job has been started before, but no status says where its state is; \
                    set initialSavepointPath to its newest snapshot, and then remove the annotation {STARTED}"
                )
            })
        }
    }
}
