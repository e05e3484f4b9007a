//! `trimtab fleet rollout`: shows the status of each extension's rollout, and changes one through its registration.

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use itertools::Itertools;
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use trimtab::{Cluster, Key};
use trimtab_fleet::api::{ControllerRegistration, Phase, RolloutStatus, Seed, Skip, Strategy};

use crate::terminal::{
    self,
    text::{Columns, or_none, table},
};

#[derive(Args)]
pub struct Rollout {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show every rollout, or one with its waves and failures; the default
    Status {
        /// The extension's registration
        name: Option<String>,
        /// Print JSON
        #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
        output: Option<String>,
    },
    #[command(flatten)]
    Change(Change),
}

#[derive(Subcommand)]
enum Change {
    /// Stop updating further members
    Pause(Named),
    /// Continue after a pause, or past members that have failed
    Resume {
        #[command(flatten)]
        named: Named,
        /// Do not wait for this member in this rollout; repeatable
        #[arg(long, value_name = "MEMBER", value_delimiter = ',')]
        skip: Vec<String>,
    },
    /// Return to the previous revision, until the deployment changes again
    Rollback(Named),
    /// Undo a rollback, and roll the deployment out as it is
    Retry(Named),
}

#[derive(Args)]
struct Named {
    /// The extension's registration
    name: String,
}

impl Rollout {
    pub async fn execute(self, hub: &Cluster) -> Result<()> {
        match self.command.unwrap_or(Command::Status { name: None, output: None }) {
            Command::Status { name: Some(name), output } => show(hub, &name, output.is_some()).await,
            Command::Status { name: None, output } => list(hub, output.is_some()).await,
            Command::Change(change) => change.execute(hub).await,
        }
    }
}

impl Change {
    /// A busy rollout rewrites the status, so only the strategy's own fields are patched.
    async fn execute(&self, hub: &Cluster) -> Result<()> {
        if let Self::Resume { skip, .. } = self {
            for member in skip {
                let seed = hub.select::<Seed>().get(&Key::cluster_scoped(member)).await?;
                ensure!(seed.is_some(), "there is no member {member:?}");
            }
        }
        let (Self::Pause(named) | Self::Resume { named, .. } | Self::Rollback(named) | Self::Retry(named)) =
            self;
        let name = &named.name;
        let ControllerRegistration { spec, status, .. } = fetch(hub, name).await?;
        let not_deployed = || format!("{name} has no spec.deployment, so the hub does not deploy it");
        let mut strategy = spec.deployment.with_context(not_deployed)?.rollout.unwrap_or_default();
        let done = self.apply(name, &mut strategy, &status.unwrap_or_default())?;
        let fields =
            json!({ "paused": strategy.paused, "rollBack": strategy.roll_back, "skip": strategy.skip });
        let patch = Patch::Merge(json!({ "spec": { "deployment": { "rollout": fields } } }));
        let registrations = hub.writer_without_lease().of::<ControllerRegistration>();
        registrations.patch(&Key::cluster_scoped(name), &patch).await?;
        terminal::print([format!("the rollout of {name} {done}")])
    }

    /// Changes `strategy`, and says what changed.
    fn apply(&self, name: &str, strategy: &mut Strategy, status: &RolloutStatus) -> Result<String> {
        match self {
            Self::Pause(_) => {
                strategy.paused = Some(true);
                Ok("is paused".into())
            }
            Self::Resume { skip, .. } => resume(strategy, status, skip),
            Self::Rollback(_) => {
                let back = status.roll_back().map_err(|cause| anyhow!("cannot roll {name} back: {cause}"))?;
                let done = format!("goes back from revision {} to {}", back.from, back.to);
                (strategy.roll_back, strategy.paused) = (Some(back), None);
                Ok(done)
            }
            Self::Retry(_) => {
                ensure!(status.is_rolled_back(), "{name} is not rolled back");
                strategy.roll_back = None;
                Ok(format!("tries revision {} again", or_none(status.latest.as_deref())))
            }
        }
    }
}

fn resume(strategy: &mut Strategy, status: &RolloutStatus, members: &[String]) -> Result<String> {
    let was_paused = strategy.paused.take() == Some(true);
    if let Some(revision) = status.target.clone().filter(|_| !members.is_empty()) {
        let done = format!("continues without {}", members.join(", "));
        let earlier = strategy.skip.take().filter(|it| it.revision == revision);
        let members = members.iter().chain(earlier.iter().flat_map(|it| &it.members));
        strategy.skip = Some(Skip::new(revision, members.sorted().dedup().cloned().collect()));
        return Ok(done);
    }
    ensure!(
        was_paused || status.phase != Phase::Halted,
        "{} It continues once that is fixed; or pass --skip MEMBER, or roll back",
        status.message
    );
    Ok(if was_paused { "is resumed" } else { "was not paused" }.into())
}

async fn fetch(hub: &Cluster, name: &str) -> Result<ControllerRegistration> {
    let found = hub.select::<ControllerRegistration>().get(&Key::cluster_scoped(name)).await?;
    found.with_context(|| {
        format!("there is no ControllerRegistration {name:?}; `trimtab fleet rollout` lists them")
    })
}

async fn list(hub: &Cluster, as_json: bool) -> Result<()> {
    let all = hub.select::<ControllerRegistration>().list().await?.decode()?;
    let all = all.into_iter().filter(|it| it.spec.deployment.is_some());
    let all: std::collections::BTreeMap<_, _> = all.map(|it| (it.name_any(), it.status)).collect();
    if as_json {
        return terminal::print_json(&all);
    } else if all.is_empty() {
        terminal::note("no extension is registered");
        return Ok(());
    }
    let row = |(name, status): (String, Option<RolloutStatus>)| match status {
        Some(it) => [
            name,
            format!("{:?}", it.phase),
            format!("{}/{}", it.updated, it.members),
            or_none(it.target.as_deref()),
            it.message,
        ],
        None => [&*name, "Unknown", "", "", "fleet-hub has not processed it yet."].map(String::from),
    };
    terminal::print(table(["NAME", "PHASE", "UPDATED", "REVISION", "MESSAGE"], all.into_iter().map(row)))
}

async fn show(hub: &Cluster, name: &str, as_json: bool) -> Result<()> {
    let status =
        fetch(hub, name).await?.status.with_context(|| format!("fleet-hub has not processed {name} yet"))?;
    if as_json {
        return terminal::print_json(&status);
    }
    let facts = [
        ["Phase:".into(), format!("{:?}", status.phase)],
        ["Updated:".into(), format!("{} of {} members", status.updated, status.members)],
        ["Target revision:".into(), or_none(status.target.as_deref())],
        ["Stable revision:".into(), or_none(status.stable.as_deref())],
        ["Previous revision:".into(), or_none(status.previous.as_deref())],
    ];
    let abandoned = status.latest.clone().filter(|_| status.is_rolled_back());
    let facts = facts.into_iter().chain(abandoned.map(|it| ["Rolled back from:".into(), it]));
    let mut lines = vec![status.message.clone(), String::new()];
    lines.extend(Columns::with_gap(2).lines(facts));
    if !status.waves.is_empty() {
        let rows = status.waves.iter().map(|wave| {
            let [members, updated, done, failed] =
                [wave.members, wave.updated, wave.done, wave.failed].map(|it| it.to_string());
            [wave.name.clone(), members, updated, done, failed]
        });
        lines.push(String::new());
        lines.extend(table(["WAVE", "MEMBERS", "UPDATED", "DONE", "FAILED"], rows));
    }
    if let Some(first) = status.failed.first() {
        lines.push(String::new());
        lines.extend(status.failed.iter().map(|it| format!("{} {}.", it.member, it.reason)));
        lines.push(format!("`trimtab why seed/{}` has the cause.", first.member));
    }
    terminal::print(lines)
}
