//! `hns hrq`: hierarchical quotas as a table, or as usage down a tree.

use anyhow::{Result, anyhow, bail};
use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Cached, Key};
use trimtab_api::hnc::{HierarchicalResourceQuota, names};
use trimtab_console::text::age;

use super::{Session, read, usage};
use crate::{
    problem::Verbatim,
    terminal::text::{Columns, or_none},
};

#[derive(Args)]
pub struct Hrq {
    /// Show only the quotas of these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
    /// Draw the namespace's subtree, with a bar for each limit that applies
    #[arg(long)]
    tree: bool,
}

impl Hrq {
    pub(super) fn check(&self) -> Result<()> {
        let lists = !self.names.is_empty() || self.show_labels;
        anyhow::ensure!(!(self.tree && lists), "--tree cannot be used with a NAME or --show-labels");
        Ok(())
    }

    pub(super) async fn execute(&self, session: &Session) -> Result<()> {
        if self.tree {
            return self.draw(session).await;
        }
        let (all, namespace) = (session.cluster.select::<HierarchicalResourceQuota>(), &session.namespace);
        let mut quotas = Vec::new();
        if self.all_namespaces {
            quotas = all.list().await?.decode()?;
            quotas.retain(|quota| self.names.is_empty() || self.names.contains(&quota.name_any()));
        } else if self.names.is_empty() {
            quotas = all.namespace(namespace).list().await?.decode()?;
        } else {
            for name in &self.names {
                let missing =
                    || anyhow!("hierarchicalresourcequota {name:?} not found in namespace {namespace:?}");
                quotas.push(all.get(&Key::new(namespace, name)).await?.ok_or_else(missing)?);
            }
        }
        if quotas.is_empty() {
            bail!(self.none_found(session));
        }
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": quotas });
        session.output.show(&list, || self.table(&quotas, Timestamp::now()))
    }

    async fn draw(&self, session: &Session) -> Result<()> {
        let (cluster, root) = (&session.cluster, [session.namespace.clone()]);
        let rows = read::trees(cluster, (!self.all_namespaces).then_some(&root)).await?;
        let quotas = || cluster.select::<HierarchicalResourceQuota>();
        let counted = || cluster.select::<ResourceQuota>().field("metadata.name", names::RESOURCE_QUOTA);
        let (quotas, counted) = tokio::try_join!(read::across(quotas, &rows), read::across(counted, &rows))?;
        let quotas: Vec<_> = quotas.iter().map(Cached::decode).try_collect()?;
        let counted: Vec<_> = counted.iter().map(Cached::decode).try_collect()?;
        let usage = usage::measure(rows, &quotas, &counted)?;
        if usage.is_empty() {
            bail!(self.none_found(session));
        }
        session.output.show(&usage.json(), || usage.draw())
    }

    fn none_found(&self, session: &Session) -> Verbatim {
        let place =
            if self.all_namespaces { String::new() } else { format!(" in {} namespace.", session.namespace) };
        Verbatim(format!("No resources found{place}"))
    }

    fn table(&self, quotas: &[HierarchicalResourceQuota], now: Timestamp) -> Vec<String> {
        let row = |quota: &HierarchicalResourceQuota| {
            // From the figures, since older releases of HNC store no summaries.
            let used = |name| quota.status.used.get(name).map_or("0", |used| &used.0);
            let rows = || quota.status.hard.iter().map(|(name, hard)| (name, used(name), &hard.0));
            let summary = |of_limits| trimtab_api::hnc::summary(rows(), of_limits);
            let labels = quota.labels().iter().map(|(key, value)| format!("{key}={value}")).join(",");
            [
                quota.namespace().unwrap_or_default(),
                quota.name_any(),
                age(quota.creation_timestamp().map(|time| time.0), now),
                summary(false),
                summary(true),
                or_none(Some(&labels)),
            ]
        };
        let header = ["NAMESPACE", "NAME", "AGE", "REQUEST", "LIMIT", "LABELS"].map(String::from);
        let shown = usize::from(!self.all_namespaces)..5 + usize::from(self.show_labels);
        let rows = [header].into_iter().chain(quotas.iter().map(row));
        Columns::new().lines(rows.map(|cells| cells[shown.clone()].to_vec()))
    }
}
