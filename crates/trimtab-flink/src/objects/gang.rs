//! The annotations by which Trimtab's scheduler places a cluster's pods as a gang.

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::util::{cut, drop_nulls};
use trimtab_api::{pod::APP_ID, resources::PodResources};

use super::{Blueprint, template};
use crate::{
    api::Mode,
    config::{memory::Process, options},
};

const SCHEDULERS: [&str; 2] = ["trimtab", "yunikorn"];
const GROUPS: &str = "yunikorn.apache.org/task-groups";
const GROUP: &str = "yunikorn.apache.org/task-group-name";

pub(super) struct Gang {
    /// It differs with each generation, since an application forms its gang only once.
    application: String,
    groups: String,
}

impl Blueprint<'_> {
    /// `None` unless it is asked for, or if the templates have their own plans for scheduling.
    pub(super) fn gang(&self, uid: &str) -> Option<Gang> {
        let pods = self.conf.get(options::GANG).then(|| Process::BOTH.map(|it| self.pod(it)))?;
        let has_own_scheduling = |pod: &Value| {
            pod["spec"]["schedulerName"].as_str().is_some_and(|it| !SCHEDULERS.contains(&it))
                || !pod["metadata"]["annotations"][GROUPS].is_null()
        };
        let counts = [self.conf.get(options::MANAGER_REPLICAS).into(), self.first_task_managers()];
        let groups = Process::BOTH.into_iter().zip(&pods).zip(counts).filter(|it| it.1 > 0);
        let groups = groups.map(|((process, pod), count)| {
            let spec = &pod["spec"];
            json!({
                "name": process.name(),
                "minMember": count,
                "minResource": PodResources::deserialize(spec).unwrap_or_default().requests(),
                "nodeSelector": spec["nodeSelector"],
                "tolerations": spec["tolerations"],
                // Terms about other pods would be about labels that its placeholders lack.
                "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]},
            })
        });
        let mut groups: Value = groups.collect();
        drop_nulls(&mut groups);
        (!pods.iter().any(has_own_scheduling)).then(|| Gang {
            application: format!("{}-{}-{}", self.conf.cluster, cut(uid, 5), self.generation),
            groups: groups.to_string(),
        })
    }

    /// How many TaskManagers the cluster needs from its start. A native session gets each when a job asks.
    fn first_task_managers(&self) -> i64 {
        let overrides =
            self.conf.get(options::OVERRIDES).into_values().filter_map(|it| it.parse::<u32>().ok());
        match (self.conf.mode, &self.spec.job, overrides.max()) {
            (Mode::Native, None, _) => 0,
            (Mode::Native, _, Some(largest)) => largest.div_ceil(self.conf.get(options::SLOTS).max(1)).into(),
            _ => self.conf.task_managers(self.spec),
        }
    }

    /// A process's pod template, as a member of the gang if there is one, and held back if it is a standby's.
    pub(super) fn template(&self, process: Process) -> Value {
        let mut pod = template::of(self.spec, process, self.conf, &self.shipped.templates[process as usize]);
        if process == Process::TaskManager && self.spec.is_standby() {
            self.hold_back(&mut pod);
        }
        if let Some(Gang { application, groups }) = &self.gang {
            let annotations = json!({APP_ID: application, GROUPS: groups, GROUP: process.name()});
            let membership =
                json!({"metadata": {"annotations": annotations}, "spec": {"schedulerName": SCHEDULERS[0]}});
            template::merge(&mut pod, &membership, false);
        }
        pod
    }
}
