//! `hns get`: a resource listed or watched over a subtree, from the client's side.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab::{Cached, Cluster, Event, ResourceType, Scope, Selection};
use trimtab_api::hnc::names::label;
use trimtab_console::text::age;

use super::{Output, Session, forest::Row, read};
use crate::{
    permissions::{self, Permission},
    terminal::{self, text::Columns},
};

/// How often a watch looks for new and departed namespaces, if the caller may not watch namespaces.
const NAMESPACE_POLL: Duration = Duration::from_secs(5);
const SYNC_LIMIT: Duration = Duration::from_mins(1);

#[derive(Args)]
pub struct Get {
    /// Such as pods, cm or deployments.apps
    resource: String,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Go on to print each object that changes
    #[arg(short, long)]
    watch: bool,
}

impl Get {
    pub(super) async fn execute(&self, session: &Session) -> Result<()> {
        let cluster = &session.cluster;
        let resource = discover(cluster, &self.resource).await?;
        let select = || {
            let all = cluster.select_dynamic(resource.clone()).view::<Value>();
            if session.output == Output::Json { all } else { all.metadata_only() }
        };
        if self.watch {
            return self.follow(session, &resource, select()).await;
        }
        let objects = if self.all_namespaces {
            select().list().await?.into_iter().collect()
        } else {
            read::across(select, &subtree(session).await?).await?
        };
        if session.output == Output::Json {
            let items: Vec<_> = objects.iter().map(Cached::decode).try_collect()?;
            return terminal::print_json(&json!({ "apiVersion": "v1", "kind": "List", "items": items }));
        }
        if objects.is_empty() {
            terminal::note("No resources found");
        }
        Printer::new(session.output).print(&objects)
    }

    /// Prints the objects, and then each change, until the output is closed or the user interrupts.
    async fn follow(&self, session: &Session, resource: &ResourceType, all: Selection<Value>) -> Result<()> {
        let (cluster, root) = (&session.cluster, &session.namespace);
        let may_watch =
            |namespace: Option<&str>| ["list", "watch"].map(|verb| Permission::to(verb, resource, namespace));
        let mut needed = may_watch((!self.all_namespaces).then_some(root)).to_vec();
        permissions::require(cluster, &needed, "ask a cluster administrator for it").await?;
        let namespaces = ResourceType::of::<k8s_openapi::api::core::v1::Namespace>();
        needed = may_watch(None).into_iter().chain([Permission::to("watch", &namespaces, None)]).collect();
        let watchable = async || {
            let rows = subtree(session).await?;
            let needed: Vec<_> = rows.iter().flat_map(|row| may_watch(Some(&row.name))).collect();
            let missing = permissions::missing(cluster, &needed).await?;
            let may_read = |name: &String| missing.iter().all(|it| it.namespace() != Some(name));
            anyhow::Ok(rows.into_iter().map(|row| row.name).filter(may_read).collect::<Vec<_>>())
        };
        let is_tenant = !self.all_namespaces && !permissions::missing(cluster, &needed).await?.is_empty();
        let scope = if is_tenant {
            Scope::namespaces(watchable().await?)
        } else if self.all_namespaces {
            Scope::all()
        } else {
            read::hierarchy(cluster, root).await?;
            Scope::labelled(cluster, &label::tree_depth(root))?
        };

        let informer = all.scope(&scope).informer()?;
        informer.wait_synced(SYNC_LIMIT).await?;
        let (mut events, mut printer) = (informer.subscribe(), Printer::new(session.output));
        let mut first = std::iter::from_fn(|| events.try_recv()).map(|it| it.object().clone()).collect_vec();
        first.sort_by(|a, b| a.key().cmp(b.key()));
        printer.print(&first)?;
        let print = async {
            while let Some(event) = events.recv().await {
                if !matches!(event, Event::LeftScope(_)) {
                    printer.print(std::slice::from_ref(event.object()))?;
                }
            }
            Ok(())
        };
        let supervise = async {
            loop {
                tokio::time::sleep(NAMESPACE_POLL).await;
                if is_tenant {
                    scope.set_namespaces(watchable().await?);
                }
                let status = informer.status();
                if let Some(error) = status.error.filter(|_| status.stale) {
                    return Err(error).context("the watch has been broken for too long");
                }
            }
        };
        tokio::select! {
            outcome = print => outcome,
            outcome = supervise => outcome,
        }
    }
}

async fn subtree(session: &Session) -> Result<Vec<Row>> {
    read::trees(&session.cluster, Some(std::slice::from_ref(&session.namespace))).await
}

/// Prints batches of objects under one header, or as a stream of JSON values.
struct Printer {
    output: Output,
    columns: Columns,
    header: Option<[String; 3]>,
}

impl Printer {
    fn new(output: Output) -> Self {
        Self { output, columns: Columns::new(), header: Some(["NAMESPACE", "NAME", "AGE"].map(String::from)) }
    }

    fn print(&mut self, objects: &[Cached<Value>]) -> Result<()> {
        if self.output == Output::Json {
            return objects.iter().try_for_each(|object| terminal::print_json(&object.decode()?));
        }
        let mut rows: Vec<_> = self.header.take_if(|_| !objects.is_empty()).into_iter().collect();
        for object in objects {
            let (key, created) = (object.key(), object.metadata()?.creation_timestamp.map(|time| time.0));
            rows.push([
                key.namespace().unwrap_or_default().into(),
                key.name().into(),
                age(created, Timestamp::now()),
            ]);
        }
        terminal::print(self.columns.lines(rows))
    }
}

async fn discover(cluster: &Cluster, name: &str) -> Result<ResourceType> {
    match find(cluster.discover_all().await?, &name.to_lowercase()) {
        Some(resource) if resource.is_namespaced() => Ok(resource),
        Some(resource) => {
            bail!("{resource} are in no namespace, so in no subtree; use `kubectl get {resource}`")
        }
        None => bail!("the server has no resource {name:?}; `kubectl api-resources` lists those it has"),
    }
}

/// The first resource with this plural, singular or short name. A group may follow it, as with kubectl, or
/// lead it, as with HNC.
fn find(served: Vec<(ResourceType, Vec<String>)>, wanted: &str) -> Option<ResourceType> {
    let is_wanted = |(resource, others): &(ResourceType, Vec<String>)| {
        let (group, mut names) = (&resource.api().group, others.iter().chain([&resource.api().plural]));
        names.any(|name| {
            [name, &format!("{name}.{group}"), &format!("{group}.{name}")].iter().any(|it| *it == wanted)
        })
    };
    served.into_iter().find(is_wanted).map(|it| it.0)
}
