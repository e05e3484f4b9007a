//! The `Application` resources: what each gives to its application, and what its status is to say.

use std::collections::BTreeSet;

use foldhash::HashMap;
use trimtab::Key;

use super::{AppState, State};
use crate::facts::{Declaration, GangText, Text};

/// How an application ended, and why.
type Ending = (AppState, Option<Text>);

#[derive(Clone, Default)]
pub struct Declarations {
    all: HashMap<Key, Declared>,
    /// Those whose status may have changed.
    pub changed: BTreeSet<Key>,
}

#[derive(Clone)]
struct Declared {
    facts: Declaration,
    /// Whether the present application, if there is one, was opened with these facts.
    is_applied: bool,
    ending: Option<Ending>,
}

/// How the application of an `Application` is doing.
#[derive(Debug, PartialEq, Eq)]
pub struct AppStatus {
    pub id: Text,
    /// `None` if this leader has seen no pod of it.
    pub state: Option<AppState>,
    pub message: String,
}

sizes!(Declarations: all);

impl Declarations {
    fn find(&mut self, namespace: &str, id: &str) -> Option<(Key, &mut Declared)> {
        let name = id.strip_prefix(namespace)?.strip_prefix('-').filter(|_| !self.all.is_empty())?;
        let key = Key::new(namespace, name);
        self.all.get_mut(&key).map(|it| (key, it))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The task groups for an application that has none of its own, unless its pods came before them.
    pub fn task_groups(&self, namespace: &str, id: &str, is_open: bool) -> Option<&GangText> {
        let name = id.strip_prefix(namespace)?.strip_prefix('-')?;
        self.all.get(&Key::new(namespace, name)).filter(|it| it.is_applied || !is_open)?.facts.gang.as_ref()
    }

    /// The facts for an application that is being opened.
    pub fn apply_to(&mut self, namespace: &str, id: &str) -> Option<Declaration> {
        let (_, declared) = self.find(namespace, id)?;
        declared.is_applied = true;
        Some(declared.facts.clone())
    }

    /// An application's state has changed.
    pub fn note(&mut self, namespace: &str, id: &str, ending: Option<Ending>) {
        if let Some((key, declared)) = self.find(namespace, id) {
            declared.ending = ending;
            self.changed.insert(key);
        }
    }

    /// Returns whether the resource is new, or has a new spec.
    pub fn set(&mut self, key: &Key, facts: Option<Declaration>) -> bool {
        if self.all.get(key).map(|it| &it.facts) == facts.as_ref() {
            return false;
        }
        let (before, Some(facts)) = (self.all.remove(key), facts) else { return false };
        let ending = before.filter(|it| it.facts.uid == facts.uid).and_then(|it| it.ending);
        self.all.insert(key.clone(), Declared { facts, is_applied: false, ending });
        self.changed.insert(key.clone());
        true
    }
}

impl State {
    /// `None` until the core has been given the resource with this uid.
    pub fn app_status(&self, key: &Key, uid: &str) -> Option<AppStatus> {
        let declared = self.declarations.all.get(key).filter(|it| *it.facts.uid == *uid)?;
        let (namespace, id) = (key.namespace()?, Text::from(format!("{}-{}", key.namespace()?, key.name())));
        let app = self.queues.open_apps.get(&(namespace.into(), id.clone()));
        let (state, mut notes) = match (app, &declared.ending) {
            (Some(&app), _) => {
                let mut notes = vec![format!("it is in queue {}", self.queues.queue_of(app).path)];
                let late = "its pods came before this spec, which holds from the application's next start";
                notes.extend((!declared.is_applied).then(|| late.to_owned()));
                (Some(self.queues.apps[app].state()), notes)
            }
            (None, Some((state, cause))) => (Some(*state), cause.iter().map(ToString::to_string).collect()),
            (None, None) => (None, Vec::new()),
        };
        if let Some(Err(cause)) = declared.facts.gang.as_ref().map(GangText::parse) {
            notes.push(cause.to_string());
        }
        Some(AppStatus { id, state, message: notes.join("; ") })
    }
}
