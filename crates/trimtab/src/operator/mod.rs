//! Operators whose work is to keep children: a pure function says which objects an owner should have, and in what order.
//!
//! ```no_run
//! use k8s_openapi::api::{batch::v1::Job, core::v1::{ConfigMap, Secret}};
//! use kube::ResourceExt;
//! use serde_json::json;
//! use trimtab::{Failure, Operator, Plan};
//!
//! # type Report = ConfigMap;
//! # fn job_for(_: &Report) -> Job { Job::default() }
//! fn plan(report: &Report, plan: &mut Plan<'_>) -> Result<(), Failure> {
//!     let name = report.name_any();
//!     plan.create_once::<Secret, _>(&name, |random| json!({ "stringData": { "token": random.password() } }));
//!     plan.then();
//!     plan.apply::<Job>(&name, job_for(report)).replace_when_immutable();
//!     Ok(())
//! }
//!
//! # fn demo(cluster: trimtab::Cluster, manager: trimtab::Manager) -> anyhow::Result<()> {
//! let reports = Operator::new("reports", cluster.select::<Report>(), plan).owns::<Secret>().owns::<Job>();
//! manager.add(reports.reports_ready().build()?)?;
//! # Ok(()) }
//! ```
//!
//! A [`Plan`] and what is [`Observed`] give the [`Next`] writes with no I/O, so a plan is tested without a cluster.

mod marks;
mod next;
mod observed;
mod own_events;
mod plan;
mod references;
mod run;

use std::sync::Arc;

use self::{
    marks::Marks,
    own_events::OwnEvents,
    references::References,
    run::{Owned, Run},
};
pub use self::{
    next::Next,
    observed::Observed,
    plan::{Child, Name, Plan, Random},
};
use crate::{
    Cached, Controller, Error, ErrorKind, Failure, Informer, Kind, Result, Selection, names, write::ChildKind,
};

/// Each child has this label, whose value is the operator's name.
pub const LABEL: &str = "trimtab.dev/operator";

type Planner<K> = Box<dyn Fn(&K, &mut Plan<'_>) -> Result<(), Failure> + Send + Sync>;

/// Builds the [`Controller`] that carries out a [`Plan`] for each object of a kind.
#[must_use]
pub struct Operator<K> {
    name: String,
    owners: Selection<K>,
    plan: Planner<K>,
    children: Vec<Selection<()>>,
    references: Vec<Selection<()>>,
    reports_ready: bool,
}

impl<K: Kind> Operator<K> {
    /// `name` is that of the controller, and is stored in its children's label and its finalizer, so it must not change.
    /// Children and references are watched in the same namespaces as `owners`.
    pub fn new(
        name: &str,
        owners: Selection<K>,
        plan: impl Fn(&K, &mut Plan<'_>) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        let (children, references) = (Vec::new(), Vec::new());
        Self { name: name.into(), owners, plan: Box::new(plan), children, references, reports_ready: false }
    }

    /// Declares a kind of child. Only the operator's own are cached, and a change to one runs its owner.
    pub fn owns<C: Kind>(mut self) -> Self {
        self.children.push(self.owners.of_other_kind::<C>().labels(&format!("{LABEL}={}", self.name)));
        self
    }

    /// Declares a kind that the plan [reads](Plan::reference). All of that kind are cached, and a change to one runs
    /// the owners that have read it.
    pub fn references<R: Kind>(mut self) -> Self {
        self.references.push(self.owners.of_other_kind::<R>());
        self
    }

    /// Keeps each owner's [status](crate::conditions::Status): `Ready` once all its children are, and else the child
    /// that it waits for or the error. Default: the status is not written.
    pub fn reports_ready(mut self) -> Self {
        self.reports_ready = true;
        self
    }

    /// Starts its informers, and gives the controller to add to a manager.
    pub fn build(self) -> Result<Controller> {
        let Self { name, owners, plan, children, references, reports_ready } = self;
        if !names::is_dns_label(&name) {
            let problem =
                "its name is not a DNS label: use up to 63 lower-case letters, digits and inner dashes";
            return Err(Error::new(
                format!("build the operator {name:?}"),
                ErrorKind::Invalid(problem.into()),
            ));
        }
        let owners = owners.view::<()>().informer()?;
        owners.declare_writes(!children.is_empty(), reports_ready);
        let declare = |selection: Selection<()>| {
            let (kind, owner) =
                (ChildKind::new(&selection.keeping_managed_fields().informer()?), owners.resource().clone());
            let by_owner =
                kind.informer.view().index(move |it: Marks| it.owner(&owner).map(|it| it.to_string()));
            Ok(Owned { kind, by_owner: by_owner.view() })
        };
        let children: Vec<_> = children.into_iter().map(declare).collect::<Result<_>>()?;
        let informers: Vec<Informer<()>> = children.iter().map(|it| it.kind.informer.clone()).collect();
        let references = references.into_iter().map(Selection::informer).collect::<Result<Vec<_>>>()?;
        let readers = Arc::new(References::new(references.clone()));
        let own_events = Arc::new(OwnEvents::default());
        let run = Run {
            own_events: own_events.clone(),
            finalizer: format!("trimtab.dev/{name}"),
            name: name.clone(),
            owners: owners.clone(),
            plan,
            children,
            references: readers.clone(),
            reports_ready,
        };
        let own = own_events.clone();
        let mut controller =
            Controller::new(&name, run).reconciles(owners.changes().filter(move |event| own.is_news(event)));
        for informer in &informers {
            let (own, resource) = (own_events.clone(), owners.resource().clone());
            let owner_of = move |child: &Cached<()>| child.part::<Marks>().ok()?.owner(&resource);
            let news = informer.changes().filter({
                let owner_of = owner_of.clone();
                move |event| {
                    let (is_news, child) = (own.is_news(event), event.object());
                    if !is_news && let Some(owner) = owner_of(child) {
                        own.saw(&owner, child.resource(), child.key());
                    }
                    is_news
                }
            });
            controller = controller.watches(news, owner_of);
        }
        for (kind, informer) in references.iter().enumerate() {
            let readers = readers.clone();
            controller = controller.watches(informer, move |object| readers.of(kind, object.key()));
        }
        Ok(controller)
    }
}
