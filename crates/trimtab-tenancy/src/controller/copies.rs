//! Writes and deletes copies.

use std::time::Duration;

use kube::api::DynamicObject;
use serde::de::IgnoredAny;
use trimtab::{Action, Cached, Context, Informer, Key};

use super::{Controllers, Outcome, deserves_event, is_deleting_crd, only_at, recorder};
use crate::api::HierarchyConfiguration;
use crate::api::names::event;
use crate::model::facts::Version;
use crate::model::objects::{GroupResource, Place, RBAC, Role};
use crate::model::selector::Selector;
use crate::model::{Model, Name};
use crate::plan::copy::{self, Step};

/// The retry delay when the cache is stale or has changed since the plan.
const AGAIN: Action = Action::RequeueAfter(Duration::from_millis(250));

pub(super) struct Work {
    /// The version of the object that is there.
    stored: Option<Version>,
    task: Task,
}

enum Task {
    Write {
        from: Name,
        source: Version,
    },
    /// `doubtful` if the tree may only look smaller because `hierarchy` objects are going with their CRD.
    Delete {
        doubtful: bool,
    },
    Report(Box<str>),
    /// The namespace has its own object, so the source in `from` is not copied.
    Conflict {
        from: Name,
    },
}

pub(super) fn work(model: &Model, resource: &GroupResource, place: &Place, name: &str) -> Option<Work> {
    let objects = model.resources.get(resource)?;
    let (root, stored) = (place.ancestry.last()?, objects.get(&place.ancestry.first()?.name, name));
    let task = match (copy::plan(objects, place, name), stored.map(|stored| &stored.role)) {
        (Some(Step::Write(from)), _) => Task::Write { source: objects.get(&from, name)?.version, from },
        (Some(Step::Delete), _) => Task::Delete { doubtful: root.hierarchy.is_none() },
        (None, Some(Role::Source(Selector::Malformed(why)))) if objects.mode.copies() => {
            Task::Report(why.clone())
        }
        (None, _) => {
            place.open().filter(|node| objects.is_active() && !node.is_terminating())?;
            Task::Conflict { from: objects.conflict(objects.mode, place, name)?.clone() }
        }
    };
    Some(Work { stored: stored.map(|stored| stored.version), task })
}

fn version(object: Option<&Cached<DynamicObject>>) -> Option<Version> {
    object.map(|object| object.resource_version().parse().unwrap_or(0))
}

impl Controllers {
    pub(super) async fn object(
        &self,
        resource: &GroupResource,
        namespace: &str,
        name: &str,
        context: &Context,
    ) -> Outcome {
        let Some(informer) = self.world.objects(resource) else { return Ok(Action::Done) };
        let key = Key::new(namespace, name);
        let stored = informer.cached(&key).await?;
        let plan = |model: &Model| work(model, resource, &Place::new(&model.forest, namespace), name);
        let Some(work) = self.world.read(plan) else {
            return Ok(Action::Done);
        };
        if version(stored.as_ref()) != work.stored || !informer.is_fresh() {
            return Ok(AGAIN);
        }
        let (written, source) = match (work.task, &stored) {
            (Task::Write { from, source: planned }, _) => {
                let source =
                    informer.peek(&Key::new(&from, name))?.filter(|it| version(Some(it)) == Some(planned));
                let Some(source) = source else { return Ok(AGAIN) };
                (self.write_copy(&informer, &source, namespace, stored.as_ref(), context).await, Some(source))
            }
            (Task::Delete { doubtful }, Some(stored)) => {
                if doubtful && is_deleting_crd::<HierarchyConfiguration>(context).await? {
                    return Ok(Action::Done);
                }
                (delete(&informer, stored, context).await, None)
            }
            (Task::Report(why), Some(source)) => {
                recorder(context).warning(source, event::CANNOT_PARSE_SELECTOR, &why);
                return Ok(Action::Done);
            }
            (Task::Conflict { from }, Some(own)) => {
                let note = format!(
                    "{resource} {name:?} in namespace {from:?} is not copied to {namespace:?}, which has its own \
                     object of that name; rename or delete one of them"
                );
                for subject in informer.peek(&Key::new(&from, name))?.iter().chain([own]) {
                    recorder(context).warning(subject, event::OBJECT_CONFLICT, &note);
                }
                return Ok(Action::Done);
            }
            (_, None) => return Ok(Action::Done),
        };
        match written {
            Err(error) if error.is_already_exists() => return Ok(AGAIN),
            Err(ref error) if deserves_event(error) => {
                self.report_setup(namespace, error, context).await;
                for (subject, reason) in [(source, event::CANNOT_PROPAGATE), (stored, event::CANNOT_UPDATE)] {
                    if let Some(subject) = subject {
                        recorder(context).warning(&subject, reason, &error.to_string());
                    }
                }
            }
            _ => {}
        }
        Ok(written.map(|()| Action::Done)?)
    }

    async fn write_copy(
        &self,
        informer: &Informer<DynamicObject>,
        source: &Cached<DynamicObject>,
        namespace: &str,
        stored: Option<&Cached<DynamicObject>>,
        context: &Context,
    ) -> trimtab::Result<()> {
        let writes = context.writer().of_dynamic(informer.resource().clone()).view::<IgnoredAny>();
        let source = source.decode()?;
        let render = |stored| copy::render(&self.world.settings, &source, namespace, stored);
        if let Some(stored) = stored {
            let kind = informer.resource().api();
            match writes.replace(&render(Some(stored.decode()?))).await {
                // A binding's role cannot be changed. No other kind is safe to delete and make again.
                Err(error)
                    if error.code() == Some(422) && kind.group == RBAC && kind.plural == "rolebindings" =>
                {
                    delete(informer, stored, context).await?;
                }
                replaced => return replaced.map(drop),
            }
        }
        writes.create(&render(None)).await.map(drop)
    }
}

async fn delete(
    informer: &Informer<DynamicObject>,
    object: &Cached<DynamicObject>,
    context: &Context,
) -> trimtab::Result<()> {
    let writes = context.writer().of_dynamic(informer.resource().clone());
    writes.delete_params(only_at(version(Some(object)).unwrap_or(0))).delete(object).await
}
