//! `hns create`, `delete` and `set`, and the read, change and write that `config` shares with them.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;
use trimtab::{Cluster, Key, Kind};
use trimtab_api::hnc::{AnchorState, HierarchyConfiguration, HierarchySpec, SubnamespaceAnchor};
use trimtab_console::text::clean;

use super::{Session, read};
use crate::{flags::dns_label, problem::Verbatim};

/// How often a write is tried. The controller writes status to the same objects, and admission answers 503
/// for a namespace that was made a moment ago.
const ATTEMPTS: u32 = 8;

#[derive(Args)]
pub struct Set {
    #[arg(value_name = "NAMESPACE", value_parser = dns_label)]
    name: String,
    /// Move it under this namespace
    #[arg(short, long, value_parser = dns_label)]
    parent: Option<String>,
    /// Make it a root
    #[arg(short, long)]
    root: bool,
    /// Let one deletion remove subnamespaces at any depth below it
    #[arg(short = 'a', long = "allowCascadingDeletion")]
    allow: bool,
    /// Undo that
    #[arg(short = 'f', long = "forbidCascadingDeletion")]
    forbid: bool,
}

impl Set {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.root || self.parent.is_none(), "--root cannot be used with --parent");
        ensure!(
            !(self.allow && self.forbid),
            "--allowCascadingDeletion cannot be used with --forbidCascadingDeletion"
        );
        Ok(())
    }

    pub(super) async fn execute(&self, session: &Session) -> Result<()> {
        let (hierarchy, lines) = self.store(&session.cluster).await?;
        session.output.show(&hierarchy, || lines)
    }

    async fn store(&self, cluster: &Cluster) -> Result<(HierarchyConfiguration, Vec<String>)> {
        let action = format!("update the hierarchical configuration of {}", self.name);
        let read = async || read::hierarchy(cluster, &self.name).await;
        rewrite(cluster, &action, read, |hierarchy| Ok(self.apply(&mut hierarchy.spec))).await
    }

    /// Changes `spec`, and says what changed. The last line sums up.
    fn apply(&self, spec: &mut HierarchySpec) -> Vec<String> {
        let (name, before, mut lines) = (&self.name, spec.clone(), Vec::new());
        if let Some(parent) = self.parent.as_deref().or(self.root.then_some("")) {
            lines.push(match (before.parent.as_str(), parent) {
                ("", "") => format!("{name} is already a root namespace; unchanged "),
                (old, "") => format!("Unsetting the parent of {name} (was previously {old})"),
                ("", new) => format!("Setting the parent of {name} to {new}"),
                (old, new) if old == new => format!("Parent of {name} is already {new}; unchanged"),
                (old, new) => format!("Changing the parent of {name} from {old} to {new}"),
            });
            parent.clone_into(&mut spec.parent);
        }
        if self.allow || self.forbid {
            lines.push(match (before.allow_cascading_deletion, self.allow) {
                (false, true) => format!("Allowing cascading deletion on '{name}'"),
                (true, false) => format!("Forbidding cascading deletion on '{name}'"),
                (_, same) => format!("Cascading deletion for '{name}' is already set to {same}; unchanged"),
            });
            spec.allow_cascading_deletion = self.allow;
        }
        let updated =
            |count| format!("Succesfully updated {count} of the hierarchical configuration of {name}");
        let moved = before.parent != spec.parent;
        lines.push(match (moved, before.allow_cascading_deletion != spec.allow_cascading_deletion) {
            (false, false) => "No changes made".into(),
            (true, true) => updated("2 properties"),
            _ => updated("1 property"),
        });
        lines
    }
}

pub(super) async fn create(session: &Session, child: &str) -> Result<()> {
    let (parent, writes) =
        (&session.namespace, session.cluster.writer_without_lease().of::<SubnamespaceAnchor>());
    let created = writes.create(&SubnamespaceAnchor::new(parent, child)).await;
    let anchor = created.map_err(|error| refused("create subnamespace anchor", &error))?;
    let line = format!("Successfully created {child:?} subnamespace anchor in {parent:?} namespace");
    session.output.show(&anchor, || vec![line])
}

pub(super) async fn delete(session: &Session, child: &str, cascade: bool) -> Result<()> {
    let (cluster, parent) = (&session.cluster, &session.namespace);
    let action = "delete subnamespace anchor";
    // First, so that a mistyped parent does not leave cascading deletion allowed on somebody's namespace.
    let found = cluster.select::<SubnamespaceAnchor>().get(&Key::new(parent, child)).await;
    let Some(anchor) = found.map_err(|error| refused(action, &error))? else {
        bail!(could_not(
            action,
            &format!("subnamespaceanchors.hnc.x-k8s.io {child:?} not found in {parent:?}")
        ));
    };
    let mut lines = Vec::new();
    // In these states the namespace of that name is not the anchor's, and outlives it.
    if cascade && !matches!(anchor.status.state, Some(AnchorState::Conflict | AnchorState::Forbidden)) {
        let allow = Set { name: child.into(), parent: None, root: false, allow: true, forbid: false };
        lines = allow.store(cluster).await?.1;
        lines.pop();
    }
    let writes = cluster.writer_without_lease().of::<SubnamespaceAnchor>();
    let mut attempts = 1;
    while let Err(error) = writes.delete(&anchor).await {
        // Admission may not have seen the flag yet.
        if !(cascade && error.code() == Some(403) && attempts < ATTEMPTS) {
            bail!(refused(action, &error));
        }
        pause(&mut attempts).await;
    }
    lines.push(format!("Successfully deleted {child:?} subnamespace anchor in {parent:?} namespace"));
    session.output.show(&json!(anchor), || lines)
}

/// Stores what `change` does to the object from `read`, unless that is nothing. Gives the object, and what
/// `change` said.
///
/// It replaces, as HNC's plug-in does, so the permission to `update` is enough.
pub(super) async fn rewrite<K: Kind + PartialEq>(
    cluster: &Cluster,
    action: &str,
    read: impl AsyncFn() -> Result<K>,
    change: impl Fn(&mut K) -> Result<Vec<String>>,
) -> Result<(K, Vec<String>)> {
    let (writes, mut attempts) = (cluster.writer_without_lease().of::<K>(), 1);
    loop {
        let current = read().await?;
        let mut wanted = current.clone();
        let lines = change(&mut wanted)?;
        let written = match &current.meta().resource_version {
            _ if wanted == current => Ok(current),
            Some(_) => writes.replace(&wanted).await,
            None => writes.create(&wanted).await,
        };
        match written {
            Ok(stored) => return Ok((stored, lines)),
            Err(error) if is_transient(&error) && attempts < ATTEMPTS => pause(&mut attempts).await,
            Err(error) => bail!(refused(action, &error)),
        }
    }
}

/// Admission refuses with 409 too, and would do so again.
fn is_transient(error: &trimtab::Error) -> bool {
    let lost_race = error.status().is_some_and(|status| status.message.contains("has been modified"));
    lost_race || error.is_already_exists() || error.code() == Some(503)
}

async fn pause(attempts: &mut u32) {
    tokio::time::sleep(Duration::from_millis(50) * *attempts).await;
    *attempts += 1;
}

fn refused(action: &str, error: &trimtab::Error) -> Verbatim {
    let reason = error.status().map_or_else(|| error.to_string(), |status| status.message.clone());
    let remedy = match &reason {
        _ if error.missing_permission().is_some() => {
            "; ask an administrator of that namespace for this permission"
        }
        reason if reason.contains("failed calling webhook") => "; check that `trimtab run` is running",
        _ => "",
    };
    could_not(action, &(reason + remedy))
}

fn could_not(action: &str, reason: &str) -> Verbatim {
    Verbatim(format!("Could not {action}.\nReason: {}", clean(reason)))
}
