//! The page of the namespace trees, each namespace with its quotas.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab::{Cached, Quantity};
use trimtab_console::page::{
    Backend, Group, OVERVIEW, OVERVIEW_ROWS, Page, PageError, Query, Row, Section, blocking, keep_subtree,
};

use crate::{
    api::{HierarchicalResourceQuota, names::label},
    tree::{self, Forest, Place},
    world::World,
};

pub const SECTION: Section = Section {
    pages: &[Page { name: "tenants", title: "Tenants", script: include_str!("../web/pages/tenants.js") }],
    routes: &[],
    listed_paths: &[],
};

/// Of a namespace's limits the fullest are shown, and of its conditions the first.
const MAX_LIMITS: usize = 12;
const MAX_PROBLEMS: usize = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tenant {
    name: String,
    depth: usize,
    children: usize,
    limits: Vec<Limit>,
    more_limits: usize,
    problems: Vec<String>,
}

/// One resource of one hierarchical quota, in whole units.
#[derive(Serialize)]
struct Limit {
    quota: String,
    resource: String,
    /// `None` until it has been counted.
    used: Option<f64>,
    hard: f64,
    /// From 0, and 1 when nothing more is admitted.
    share: f64,
    scoped: bool,
}

pub struct Pages(pub Arc<World>);

#[async_trait]
impl Backend for Pages {
    async fn render(self: Arc<Self>, page: &'static str, query: Query) -> Result<Value, PageError> {
        blocking(move || {
            let rows = read(&self.0)?;
            if page == OVERVIEW { overview(rows, &query) } else { tenants(rows, &query) }
        })
        .await
    }
}

/// Every namespace that tenancy manages, each followed by those below it. Trees come before lone namespaces.
fn read(world: &World) -> Result<Vec<Tenant>, PageError> {
    let managed = world.namespaces.peek_all()?.into_iter().filter(|it| it.label(label::INCLUDED).is_some());
    let mut places: Forest = managed.map(|it| (it.key().name().to_owned(), Place::default())).collect();
    let (mut limits, mut problems) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    let home = |object: &Cached<()>| object.key().namespace().unwrap_or_default().to_owned();
    for object in world.hierarchies.view().peek_all()? {
        let Some(place) = places.get_mut(&home(&object)) else { continue };
        match object.view().decode() {
            Ok(hierarchy) => *place = Place::new(hierarchy, false),
            Err(_) => problems.entry(home(&object)).or_default().push("Its hierarchy cannot be read".into()),
        }
    }
    for object in world.limits.as_ref().map(|it| it.view().peek_all()).transpose()?.into_iter().flatten() {
        let name = object.key().name();
        match object.view().decode().ok().and_then(|quota| limits_of(name, &quota)) {
            Some(found) => limits.entry(home(&object)).or_default().extend(found),
            None => {
                problems.entry(home(&object)).or_default().push(format!("The quota {name} cannot be read"));
            }
        }
    }
    let mut roots = tree::roots(&places);
    roots.sort_by_key(|it| places[it].children.is_empty() && !limits.contains_key(it));
    let tenant = |row: tree::Row| {
        let mut limits = limits.remove(&row.name).unwrap_or_default();
        let more_limits = limits.len().saturating_sub(MAX_LIMITS);
        if more_limits > 0 {
            limits.sort_by(|a, b| b.share.total_cmp(&a.share));
            limits.truncate(MAX_LIMITS);
        }
        let conditions = row.place.conditions.iter().map(|it| format!("{}: {}", it.reason, it.message));
        let problems = conditions.chain(problems.remove(&row.name).unwrap_or_default());
        let (problems, children) = (problems.take(MAX_PROBLEMS).collect(), row.place.children.len());
        Tenant { name: row.name, depth: row.depth, children, limits, more_limits, problems }
    };
    Ok(tree::rows(&places, &roots).into_iter().map(tenant).collect())
}

fn limits_of(name: &str, quota: &HierarchicalResourceQuota) -> Option<Vec<Limit>> {
    let limits = quota.spec.hard.iter().map(|(resource, hard)| {
        let hard: Quantity = hard.0.parse().ok()?;
        let used = quota.status.used.get(resource).map(|it| it.0.parse::<Quantity>()).transpose().ok()?;
        #[expect(clippy::cast_precision_loss, reason = "it is for a bar and its caption")]
        let whole = |it: Quantity| it.nanos() as f64 / 1e9;
        let (used, hard) = (used.map(whole), whole(hard));
        let share = if hard > 0.0 { used.unwrap_or_default() / hard } else { 1.0 };
        let scoped = quota.spec.scope_selector.is_some();
        Some(Limit { quota: name.into(), resource: resource.clone(), used, hard, share, scoped })
    });
    limits.collect()
}

fn tenants(mut rows: Vec<Tenant>, query: &Query) -> Result<Value, PageError> {
    let mut ancestors = Vec::new();
    if !query.name.is_empty() {
        ancestors.extend(keep_subtree(&mut rows, |it| it.name == query.name).into_iter().map(|it| it.name));
        if rows.is_empty() {
            return Err(PageError::Unavailable(format!("tenancy manages no namespace {:?}", query.name)));
        }
    }
    Ok(json!({ "ancestors": ancestors, "table": query.select(rows)? }))
}

/// A limit of zero forbids, and says nothing of how full a tenant is.
fn overview(rows: Vec<Tenant>, query: &Query) -> Result<Value, PageError> {
    let tightest = rows.iter().filter_map(|tenant| {
        let limits = tenant.limits.iter().filter(|it| it.hard > 0.0);
        Some((&tenant.name, limits.max_by(|a, b| a.share.total_cmp(&b.share))?))
    });
    let mut fullest: Vec<_> = tightest.collect();
    fullest.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
    fullest.truncate(OVERVIEW_ROWS);
    let fullest = json!(fullest);
    Ok(json!({ "fullest": fullest, "table": query.select(rows)? }))
}

impl Row for Tenant {
    const GROUPS: &[Group<Self>] = &[
        ("with quotas", |it| !it.limits.is_empty()),
        ("full", |it| it.limits.iter().any(|limit| limit.share >= 1.0 && limit.hard > 0.0)),
        ("troubled", |it| !it.problems.is_empty()),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let limits = self
            .limits
            .iter()
            .flat_map(|it| [&*it.quota, &it.resource, if it.scoped { "scoped" } else { "" }]);
        [&*self.name].into_iter().chain(limits)
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.problems.iter().cloned()
    }

    fn depth(&self) -> usize {
        self.depth
    }
}
