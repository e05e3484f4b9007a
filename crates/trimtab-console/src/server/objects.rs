//! The page of an operator's own console that lists the objects which it reconciles, and shows one with its runs.

use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cached, Diagnostics, Key};

use super::Component;
use crate::{
    diagnostics::key_records,
    page::{Backend, Group, OVERVIEW, OVERVIEW_ROWS, Order, Page, PageError, Query, Row, Section, blocking},
};

const MAX_CONDITIONS: usize = 32;
const MAX_RUNS: usize = 10;

/// It has no name, since it is no part that could run in another process.
pub fn component(diagnostics: Diagnostics) -> Component {
    const PAGES: &[Page] =
        &[Page { name: "objects", title: "Objects", script: include_str!("../../web/pages/objects.js") }];
    let section = Section { pages: PAGES, ..Section::default() };
    Component { name: "", section, leadership: None, backend: Some(Arc::new(Objects(diagnostics))) }
}

struct Objects(Diagnostics);

/// Any status fits, so that the page never marks an object as undecodable.
#[derive(Default, Deserialize)]
struct WithStatus {
    #[serde(default)]
    status: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    message: Option<String>,
    last_transition_time: Option<String>,
    observed_generation: Option<i64>,
}

/// The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum State {
    Failed,
    Waiting,
    Deleting,
    /// Its `Ready` condition is about an earlier spec.
    Outdated,
    Ready,
    /// It has no `Ready` condition.
    Unknown,
}

#[derive(Serialize)]
struct Object {
    kind: String,
    namespace: String,
    name: String,
    state: State,
    conditions: Vec<Condition>,
}

impl Object {
    fn read(kind: &str, object: &Cached<WithStatus>) -> Self {
        let status = object.decode().unwrap_or_default().status;
        let listed = status["conditions"].as_array().into_iter().flatten().take(MAX_CONDITIONS);
        let conditions: Vec<_> = listed.filter_map(|it| Condition::deserialize(it).ok()).collect();
        let state = match conditions.iter().find(|it| it.r#type == "Ready") {
            _ if object.is_deleting() => State::Deleting,
            None => State::Unknown,
            Some(ready) if ready.observed_generation.is_some_and(|it| Some(it) < object.generation()) => {
                State::Outdated
            }
            Some(ready) if ready.status == "True" => State::Ready,
            Some(ready) if ready.reason.as_deref() == Some("Failed") => State::Failed,
            Some(_) => State::Waiting,
        };
        let (namespace, name) =
            (object.key().namespace().unwrap_or_default().into(), object.key().name().into());
        Self { kind: kind.into(), namespace, name, state, conditions }
    }
}

impl Row for Object {
    const GROUPS: &[Group<Self>] = &[
        ("failed", |it| it.state == State::Failed),
        ("waiting", |it| it.state == State::Waiting),
        ("deleting", |it| it.state == State::Deleting),
        ("outdated", |it| it.state == State::Outdated),
        ("ready", |it| it.state == State::Ready),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| (a.state, &a.namespace, &a.name).cmp(&(b.state, &b.namespace, &b.name))),
        ("name", |a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace))),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.kind, &self.namespace, &self.name].into_iter()
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.conditions.iter().filter(|it| it.r#type == "Ready").filter_map(|it| it.message.clone())
    }
}

#[async_trait]
impl Backend for Objects {
    async fn render(self: Arc<Self>, page: &'static str, query: Query) -> Result<Value, PageError> {
        let query = if page == OVERVIEW { Query::first(OVERVIEW_ROWS, "", "") } else { query };
        blocking(move || {
            let (mut objects, key) = (Vec::new(), Key::new(&query.namespace, &query.name));
            for informer in self.0.reconciled() {
                let (informer, kind) = (informer.view(), &informer.resource().api().kind);
                let listed = informer.peek_all()?;
                let chosen = listed.iter().filter(|it| query.name.is_empty() || *it.key() == key);
                objects.extend(chosen.map(|it| (it.uid().to_owned(), Object::read(kind, it))));
            }
            // Several controllers may reconcile one object.
            let objects = objects.into_iter().unique_by(|it| it.0.clone()).map(|it| it.1).collect();
            let mut records =
                if query.name.is_empty() { Vec::new() } else { key_records(&self.0, &key.to_string()) };
            for record in &mut records {
                record.runs.drain(..record.runs.len().saturating_sub(MAX_RUNS));
            }
            Ok(json!({ "objects": query.select(objects)?, "records": records }))
        })
        .await
    }
}
