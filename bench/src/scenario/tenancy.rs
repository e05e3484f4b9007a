//! The `trimtab` binary grows a tree of namespaces, copies objects down it, and is restarted.
//!
//! It runs at two sizes, to show how cost grows. What each phase needs is worked out from the tree's shape.

use std::{collections::BTreeMap, fmt::Write, ops::Range, time::Duration};

use anyhow::{Result, ensure};
use http::Method;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use tokio::time::sleep;
use trimtab_testkit::{AuditEntry, FaultProxy, Match};

use super::{
    Bench,
    binary::{ACCOUNT, Addresses},
};
use crate::{
    contestant::{Contestant, Entrant},
    report::verdict,
    server::each,
};

pub const TRIMTAB: Entrant = Entrant {
    name: "Trimtab",
    program: "trimtab",
    arguments: &["run", "--components=tenancy", "--leader-elect=false", "--log-level=warn"],
    environment: &[],
};
pub const HNC: &str = "/apis/hnc.x-k8s.io/v1alpha2";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const FAN_OUT: usize = 8;
const ALLOWED_EXCESS_PERCENT: usize = 5;
/// A phase is over after this long without a write. No status is put off for longer once changes stop.
const QUIET: Duration = Duration::from_secs(2);

/// Namespaces are numbered breadth first, from the root's 0.
#[derive(Clone, Copy)]
pub struct Tree {
    pub namespaces: usize,
    /// How many Roles the root gets, and how many bindings.
    pub roles: usize,
}

impl Tree {
    fn levels(self) -> impl Iterator<Item = Range<usize>> {
        let first_child = |parent| parent * FAN_OUT + 1;
        std::iter::successors(Some(1..first_child(1)), move |above| Some(above.end..first_child(above.end)))
            .map(move |level| level.start..level.end.min(self.namespaces))
            .take_while(|level| !level.is_empty())
    }

    fn copies(self) -> usize {
        2 * self.roles * (self.namespaces - 1)
    }

    /// A subnamespace needs its Namespace, its `hierarchy`, two writes of its ResourceQuota, and its anchor's
    /// `Missing` and `Ok`. A parent needs its list of children. The root needs its `hierarchy`, ResourceQuota,
    /// label `quota-enforced` and quota status, and the ledger.
    fn writes_to_grow(self) -> usize {
        let subnamespaces = self.namespaces - 1;
        6 * subnamespaces + subnamespaces.div_ceil(FAN_OUT) + 6
    }

    /// Each copy, and their count in the status of `config`.
    fn writes_to_copy(self) -> usize {
        self.copies() + 1
    }
}

fn name(index: usize) -> String {
    format!("tenant-{index}")
}

fn anchors_beside(index: usize) -> String {
    format!("{HNC}/namespaces/{}/subnamespaceanchors", name((index - 1) / FAN_OUT))
}

/// What has been used up to some moment.
#[derive(Default)]
struct Mark {
    cpu: Duration,
    writes: usize,
}

impl Bench<'_> {
    pub async fn tenancy(&self, tree: Tree) -> Result<String> {
        let kubeconfig = self.install("tenancy").await?;
        let addresses = Addresses::free()?;
        let start = async || self.run(&TRIMTAB, &[], addresses, &kubeconfig).await;
        let mut text = format!(
            "## Tenancy with {} namespaces and {} copies\n\n\
             | Phase | CPU, s | CPU per needed write, µs | Peak RSS, MiB | Writes | Needed | At most \
             {ALLOWED_EXCESS_PERCENT}% more |\n| --- | --- | --- | --- | --- | --- | --- |\n",
            tree.namespaces,
            tree.copies()
        );

        let mut trimtab = start().await?;
        let mut mark = Mark { writes: self.settle(&mut trimtab).await?.len(), cpu: trimtab.cpu()? };
        self.grow(tree).await?;
        text += &self.phase("Making the tree", tree.writes_to_grow(), &mut trimtab, &mut mark).await?;
        self.propagate(tree).await?;
        text += &self.phase("Propagating", tree.writes_to_copy(), &mut trimtab, &mut mark).await?;
        trimtab.kill().await?;
        (trimtab, mark.cpu) = (start().await?, Duration::ZERO);
        text += &self.phase("Restarting", 0, &mut trimtab, &mut mark).await?;

        self.check_copies(tree).await?;
        writeln!(text, "\n`hns tree` drew it in {} requests.", self.draw(tree).await?)?;
        Ok(text)
    }

    /// Makes each level's anchors as fast as the server takes them, once the level above is ready.
    async fn grow(&self, tree: Tree) -> Result<()> {
        let (server, root) = (self.server, name(0));
        let object = |kind: &str, name: &str, spec: Value| {
            let metadata = json!({"name": name});
            json!({"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": kind, "metadata": metadata, "spec": spec})
        };
        server.create_namespaces(std::slice::from_ref(&root)).await?;
        let quotas = format!("{HNC}/namespaces/{root}/hierarchicalresourcequotas");
        let hard = json!({"hard": {"pods": "1000", "requests.cpu": "500"}});
        server.write(Method::POST, &quotas, &object("HierarchicalResourceQuota", "cap", hard)).await?;
        self.await_object(&format!("{quotas}/cap"), |it| it["status"]["hard"]["pods"].is_string()).await?;
        for level in tree.levels() {
            eprintln!("making {} subnamespaces", level.len());
            each(level.clone(), async |index| {
                let anchor = object("SubnamespaceAnchor", &name(index), json!({}));
                server.write(Method::POST, &anchors_beside(index), &anchor).await
            })
            .await?;
            for index in level {
                let path = format!("{}/{}", anchors_beside(index), name(index));
                self.await_object(&path, |anchor| anchor["status"]["status"] == "Ok").await?;
            }
        }
        Ok(())
    }

    async fn propagate(&self, tree: Tree) -> Result<()> {
        eprintln!("waiting for {} copies", tree.copies());
        for index in 0..tree.roles {
            let metadata = json!({"name": format!("role-{index}")});
            let rights = json!({"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["get", "list", "watch"]});
            let role = json!({"metadata": metadata, "rules": [rights]});
            let binding = json!({
                "metadata": metadata,
                "roleRef": {"kind": "Role", "name": metadata["name"]},
                "subjects": [{"kind": "Group", "name": format!("team-{index}")}],
            });
            for (plural, object) in [("roles", role), ("rolebindings", binding)] {
                let path = format!("{RBAC}/namespaces/{}/{plural}", name(0));
                self.server.write(Method::POST, &path, &object).await?;
            }
        }
        self.await_object(&format!("{HNC}/hncconfigurations/config"), |config| {
            let resources = config["status"]["resources"].as_array().into_iter().flatten();
            resources.filter_map(|it| it["numPropagatedObjects"].as_u64()).sum::<u64>()
                == tree.copies() as u64
        })
        .await
    }

    /// Waits until Trimtab is idle and has stopped writing, and returns all its writes, failed ones too.
    async fn settle(&self, trimtab: &mut Contestant) -> Result<Vec<AuditEntry>> {
        let mut seen = None;
        loop {
            trimtab.idle().await?;
            let mut writes = self.server.plane.audit();
            // A review asks a question and stores nothing. Each start leaves its address on the Lease.
            writes.retain(|it| {
                it.user == ACCOUNT && it.resource != "leases" && !it.resource.ends_with("reviews")
            });
            if seen.replace(writes.len()) == Some(writes.len()) {
                return Ok(writes);
            }
            sleep(QUIET).await;
        }
    }

    /// Waits for the end of a phase that began at `mark`, and returns its row.
    async fn phase(
        &self,
        phase: &str,
        needed: usize,
        trimtab: &mut Contestant,
        mark: &mut Mark,
    ) -> Result<String> {
        let all = self.settle(trimtab).await?;
        let began = std::mem::replace(mark, Mark { cpu: trimtab.cpu()?, writes: all.len() });
        let (cpu, writes) = (mark.cpu.saturating_sub(began.cpu), &all[began.writes..]);
        let mut sorts = BTreeMap::<_, usize>::new();
        for write in writes {
            *sorts.entry((&write.resource, &write.verb, write.code)).or_default() += 1;
        }
        for ((resource, verb, code), count) in sorts {
            eprintln!("{count:>7} {verb} {resource}: {code}");
        }
        let each = cpu.checked_div(needed.try_into()?).map(|each| each.as_micros().to_string());
        Ok(format!(
            "| {phase} | {:.2} | {} | {:.1} | {} | {needed} | {} |\n",
            cpu.as_secs_f64(),
            each.unwrap_or_default(),
            trimtab.memory("VmHWM")?,
            writes.len(),
            verdict(writes.len() * 100 <= needed * (100 + ALLOWED_EXCESS_PERCENT)),
        ))
    }

    async fn check_copies(&self, tree: Tree) -> Result<()> {
        let (client, copied) =
            (&self.server.client, ListParams::default().labels("hnc.x-k8s.io/inherited-from"));
        let roles = Api::<Role>::all(client.clone()).list_metadata(&copied).await?.items.len();
        let bindings = Api::<RoleBinding>::all(client.clone()).list_metadata(&copied).await?.items.len();
        ensure!(roles + bindings == tree.copies(), "{roles} Roles and {bindings} RoleBindings were copied");
        Ok(())
    }

    /// Counts the requests that it takes to draw the tree.
    async fn draw(&self, tree: Tree) -> Result<usize> {
        let proxy = FaultProxy::start(self.server.plane.config()).await?;
        let drawing = self.command(&["hns", "tree", &name(0)], proxy.config()).await?;
        let drawn = drawing.matches("tenant-").count();
        ensure!(drawn == tree.namespaces, "`hns tree` drew {drawn} namespaces");
        Ok(proxy.count(&Match::any()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_holds_the_children_of_the_one_above() {
        let tree = Tree { namespaces: 500, roles: 5 };
        assert_eq!(tree.levels().collect::<Vec<_>>(), [1..9, 9..73, 73..500]);
        assert!(anchors_beside(72).contains("/tenant-8/") && anchors_beside(73).contains("/tenant-9/"));
        assert_eq!(tree.copies(), 4990);
    }
}
