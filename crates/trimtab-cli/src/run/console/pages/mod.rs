//! The data of each page, made on request from what the components already hold.
//!
//! Each row type is an allow-list: no object is passed on whole, and no Secret or Flink configuration is decoded.

mod fleet;
mod flink;
mod health;
mod scheduler;
mod tenants;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use trimtab::{Cluster, Diagnostics, Failure, Leadership, Listing, Manager};
use trimtab_scheduler::HttpApi;

use self::{health::Standing, scheduler::Taken};
use super::{
    history::{self, History, Point},
    table::{BadRequest, Query},
};
use crate::components::Component;

/// The rows of a table on the overview.
const GLIMPSE: usize = 5;
/// So that the history begins soon after a term does.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Overview,
    Tenants,
    Queues,
    Applications,
    Nodes,
    Flink,
    Fleet,
    Health,
}

/// Why a page, or a part of the overview, has no data.
enum Lack {
    /// In words for the reader, who asked properly.
    Unavailable(String),
    Bad(BadRequest),
}

/// The data of a page, or of a part of the overview.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Part {
    Data(Value),
    Unavailable(String),
}

pub struct Pages {
    cluster: Cluster,
    diagnostics: Diagnostics,
    components: Vec<(Component, Option<Leadership>)>,
    scheduler: Option<HttpApi>,
    history: Mutex<History>,
    /// Pages are made one at a time, so that readers take at most one core, and the memory of one set of rows.
    turn: Arc<Semaphore>,
}

impl Page {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "overview" => Self::Overview,
            "tenants" => Self::Tenants,
            "queues" => Self::Queues,
            "applications" => Self::Applications,
            "nodes" => Self::Nodes,
            "flink" => Self::Flink,
            "fleet" => Self::Fleet,
            "health" => Self::Health,
            _ => return None,
        })
    }

    /// `None` for those that tell of all.
    fn component(self) -> Option<Component> {
        match self {
            Self::Overview | Self::Health => None,
            Self::Tenants => Some(Component::Tenancy),
            Self::Queues | Self::Applications | Self::Nodes => Some(Component::Scheduler),
            Self::Flink => Some(Component::Flink),
            Self::Fleet => Some(Component::FleetHub),
        }
    }
}

impl From<BadRequest> for Lack {
    fn from(bad: BadRequest) -> Self {
        Self::Bad(bad)
    }
}

impl Part {
    fn new(made: Result<impl Serialize, Lack>) -> Result<Self, BadRequest> {
        match made {
            Ok(data) => Ok(Self::Data(json!(data))),
            Err(Lack::Unavailable(why)) => Ok(Self::Unavailable(why)),
            Err(Lack::Bad(bad)) => Err(bad),
        }
    }
}

impl Pages {
    /// The components must have been added to the manager.
    pub fn new(manager: &Manager, components: &[Component], scheduler: Option<HttpApi>) -> Self {
        let leaderships = manager.leaderships();
        let led = |component: Component| leaderships.iter().find(|it| it.0 == component.full_name());
        Self {
            cluster: manager.cluster().clone(),
            diagnostics: manager.diagnostics(),
            components: components.iter().map(|it| (*it, led(*it).map(|it| it.1.clone()))).collect(),
            scheduler,
            history: Mutex::default(),
            turn: Arc::new(Semaphore::new(1)),
        }
    }

    /// Samples the queues. It is all that the console does while nobody looks.
    pub async fn keep_history(self: Arc<Self>) -> Result<(), Failure> {
        let Some(scheduler) = &self.scheduler else { return Ok(()) };
        loop {
            #[expect(
                clippy::redundant_closure_for_method_calls,
                reason = "the method would fix its lifetime"
            )]
            let read = scheduler.read(|board| board.queues()).await;
            // A replica that cannot answer leaves a gap, which the history notices by itself.
            let pause = read.map_or(RETRY, |queues| {
                let now = Timestamp::now().as_millisecond();
                self.history
                    .lock()
                    .record(now, queues.iter().map(|it| (it.path.clone(), Point::new(now, it))));
                history::PERIOD
            });
            tokio::time::sleep(pause).await;
        }
    }

    /// `None` if the process is stopping.
    pub async fn answer(self: Arc<Self>, page: Page, query: Query) -> Option<Result<Value, BadRequest>> {
        let turn = self.turn.clone().acquire_owned().await.ok()?;
        let taken = match &self.scheduler {
            Some(api) if page == Page::Overview || page.component() == Some(Component::Scheduler) => {
                let query = query.clone();
                api.read(move |board| Taken::from(board, page, &query)).await.map_err(|it| it.to_string())
            }
            _ => Err(elsewhere(Component::Scheduler)),
        };
        // Thousands of objects may be decoded, which must not hold up a webhook.
        let made = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.make(page, &query, taken.map_err(Lack::Unavailable))
        });
        made.await.ok()
    }

    fn make(&self, page: Page, query: &Query, taken: Result<Taken, Lack>) -> Result<Value, BadRequest> {
        let (now, standings, watches) =
            (Timestamp::now().as_millisecond(), self.standings(), health::watches(&self.diagnostics));
        let notes = health::notes(&standings, page.component(), &watches);
        let tenants = || self.within(Component::Tenancy).and_then(tenants::read);
        let jobs = |query: &Query| Ok(query.select(flink::read(self.within(Component::Flink)?)?)?);
        let members = |query: &Query| Ok(query.select(fleet::read(self.within(Component::FleetHub)?)?)?);
        let part = match page {
            Page::Tenants => Part::new(tenants().and_then(|rows| tenants::page(rows, query))),
            Page::Queues => Part::new(taken.and_then(|it| it.queues(query, &self.history.lock(), now))),
            Page::Applications => Part::new(taken.and_then(|it| it.applications(query))),
            Page::Nodes => Part::new(taken.and_then(|it| it.nodes(query))),
            Page::Flink => Part::new(jobs(query)),
            Page::Fleet => Part::new(members(query).and_then(|members| {
                Ok(json!({ "members": members, "rollouts": fleet::rollouts(&self.cluster)? }))
            })),
            Page::Health => Part::new(health::page(&self.diagnostics, watches, query)),
            Page::Overview => {
                let counts = Query::first(1, "", "");
                Ok(Part::Data(json!({
                    "scheduler": Part::new(taken.and_then(|it| it.overview(&self.history.lock(), now)))?,
                    "tenants": Part::new(tenants().and_then(tenants::overview))?,
                    "flink": Part::new(jobs(&counts))?,
                    "fleet": Part::new(members(&counts))?,
                    "watches": counts.select(watches)?,
                })))
            }
        }?;
        let version = env!("CARGO_PKG_VERSION");
        Ok(json!({ "now": now, "version": version, "components": standings, "notes": notes, "page": part }))
    }

    fn standings(&self) -> Vec<Standing> {
        let standing = |(component, leadership): &(Component, Option<Leadership>)| Standing {
            name: component.name(),
            standby: leadership.as_ref().is_some_and(|it| it.term().is_none()),
        };
        self.components.iter().map(standing).collect()
    }

    /// The cluster whose watches a component shares, if it runs here.
    fn within(&self, component: Component) -> Result<&Cluster, Lack> {
        let is_here = self.components.iter().any(|it| it.0 == component);
        is_here.then_some(&self.cluster).ok_or_else(|| Lack::Unavailable(elsewhere(component)))
    }
}

fn elsewhere(component: Component) -> String {
    format!("the component {component} does not run in this process; open the console of one that runs it")
}

/// What the components' widest watch of a resource holds. With no watch, that is nothing.
fn watched<T>(
    cluster: &Cluster,
    resource: &str,
) -> Result<impl Iterator<Item = trimtab::Cached<T>> + use<T>, Lack> {
    let mut widest: Option<Listing<T>> = None;
    for informer in cluster.running_informers(resource) {
        let listing = informer.peek_all().map_err(|error| Lack::Unavailable(error.to_string()))?;
        widest = widest.filter(|it| it.len() >= listing.len()).or(Some(listing));
    }
    Ok(widest.into_iter().flatten())
}

/// A status's reason or state, if it has the form of one. Messages are left out, since they can quote anything.
fn word(text: &str) -> Option<String> {
    let fits = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    Some(text).filter(|it| (1..=128).contains(&it.len()) && it.chars().all(fits)).map(String::from)
}
