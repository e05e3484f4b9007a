//! What only the leader knows of an object: its runs, or for a pod its application.

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Config;
use serde::Serialize;
use trimtab::util::causes;
use trimtab_console::{
    diagnostics::{KeyRecord, PastRun, Watch},
    why::{Application, ConsoleClient, Subject, Target},
};

use crate::{
    components::Component,
    leader::{ConsoleFlags, Leader, LeaderClient},
};

/// How many runs an answer holds.
const MAX_RUNS: usize = 10;
/// How many operators are asked for an object whose CRD names none.
const MAX_OPERATORS: usize = 8;

/// The components' leaders, and the settings for connecting to their consoles.
pub struct Leaders<'a> {
    pub console: &'a ConsoleFlags,
    pub config: Config,
    /// Where their Leases are.
    pub namespace: &'a str,
    pub found: Vec<Leader>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub component: String,
    pub leader: Option<Leader>,
    /// Why the rest is empty.
    pub unreachable: Option<String>,
    /// Newest first.
    pub runs: Vec<NamedRun>,
    pub last_error: Option<LastError>,
    pub running_seconds: Option<f64>,
    pub next_run_seconds: Option<f64>,
    /// The leader's watches that are not current. Decisions that need them wait.
    pub troubled_watches: Vec<String>,
    pub application: Option<Application>,
    #[serde(skip)]
    pub is_of_pod: bool,
}

#[derive(Serialize)]
pub struct NamedRun {
    pub controller: String,
    #[serde(flatten)]
    pub run: PastRun,
}

#[derive(Serialize)]
pub struct LastError {
    pub ended: Timestamp,
    pub error: String,
    /// Whether a later run of that controller succeeded.
    pub overcome: bool,
}

impl Leaders<'_> {
    fn of(&self, component: &str) -> Option<&Leader> {
        self.found.iter().find(|it| it.component == component)
    }

    pub fn client_for(&self, component: &str) -> Result<LeaderClient> {
        if let Some(client) = self.console.given() {
            return Ok(client);
        }
        let never_ran = || format!("it has not run in namespace {}; see --trimtab-namespace", self.namespace);
        self.console.client_for(self.of(component).with_context(never_ran)?, self.config.clone())
    }

    pub async fn history(&self, component: Component<'_>, subject: &Subject) -> History {
        let name = component.descriptor().name;
        let mut history =
            History { component: name.into(), leader: self.of(name).cloned(), ..History::default() };
        if let Err(error) =
            async { history.read(Some(component), &self.client_for(name)?, subject).await }.await
        {
            history.unreachable = Some(causes(error.as_ref()));
        }
        history
    }

    /// That of the first operator which knows the object, or else of the first of all. `None` if there is no operator.
    pub async fn of_operator(&self, subject: &Subject) -> Option<History> {
        let given = self.console.given().map(|client| (None, Ok(client)));
        let found = self.found.iter().map(|it| (Some(it), self.console.client_for(it, self.config.clone())));
        let mut first = None;
        for (leader, client) in given.into_iter().chain(found).take(MAX_OPERATORS) {
            let component =
                leader.map_or_else(|| "the process at --console".into(), |it| it.component.clone());
            let mut history = History { component, leader: leader.cloned(), ..History::default() };
            if let Err(error) = async { history.read(None, &client?, subject).await }.await {
                history.unreachable = Some(causes(error.as_ref()));
            } else if !history.runs.is_empty()
                || history.next_run_seconds.or(history.running_seconds).is_some()
            {
                return Some(history);
            }
            first.get_or_insert(history);
        }
        first
    }
}

impl History {
    async fn read(
        &mut self,
        component: Option<Component<'_>>,
        client: &(dyn ConsoleClient + 'static),
        subject: &Subject,
    ) -> Result<()> {
        let watches: Vec<Watch> = client.get("/diagnostics/informers").await?;
        self.troubled_watches =
            watches.iter().filter_map(|it| Some(format!("{} is {}", it.resource, it.problem()?))).collect();
        let records = async |key: &str| {
            let key: String = form_urlencoded::byte_serialize(key.as_bytes()).collect();
            client.get::<Vec<KeyRecord>>(&format!("/diagnostics/runs?key={key}")).await
        };
        // Objects of other kinds may have the same key.
        match (subject, component) {
            (Subject::Key { controllers, key, enqueued }, _) => {
                let mut records = records(key).await?;
                records.retain(|it| controllers.contains(&it.controller.as_str()));
                self.add_records(records, *enqueued);
            }
            (Subject::Object(Target { resource, key }), _) => {
                let mut records = records(&key.to_string()).await?;
                records.retain(|it| it.resource == Some(resource.to_string()));
                self.add_records(records, None);
            }
            (Subject::Pod { key, uid }, Some(component)) => {
                self.application = component.application(client, key, uid).await?;
                self.is_of_pod = true;
            }
            (Subject::Pod { .. }, None) => {}
        }
        Ok(())
    }

    /// `enqueued` says why the component adds the key to a queue itself.
    pub(super) fn add_records(&mut self, records: Vec<KeyRecord>, enqueued: Option<&str>) {
        let error = |record: &KeyRecord| {
            let (later, run) = record.runs.iter().rev().enumerate().find(|it| it.1.failure().is_some())?;
            Some(LastError { ended: run.ended, error: run.failure()?.into(), overcome: later > 0 })
        };
        self.last_error = records.iter().filter_map(error).max_by_key(|it| (!it.overcome, it.ended));
        self.running_seconds = records.iter().filter_map(|it| it.running_seconds).reduce(f64::max);
        self.next_run_seconds = records.iter().filter_map(|it| it.next_run_seconds).reduce(f64::min);
        for KeyRecord { controller, runs, .. } in records {
            for mut run in runs.into_iter().rev() {
                let added = run.added_cause.take().and_then(|index| run.causes.get_mut(index));
                if let Some((cause, reason)) = added.zip(enqueued) {
                    reason.clone_into(cause);
                }
                self.runs.push(NamedRun { controller: controller.clone(), run });
            }
        }
        self.runs.sort_by_key(|it| std::cmp::Reverse(it.run.ended));
        self.runs.truncate(MAX_RUNS);
    }
}
