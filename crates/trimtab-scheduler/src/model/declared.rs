//! The `Application` resources: what each gives to its application, and what its status is to say.

use std::collections::BTreeSet;

use foldhash::HashMap;
use trimtab::Key;

use super::{Core, queues::AppState};
use crate::facts::{Declaration, Text};

/// How an application ended, and why.
type Ending = (AppState, Option<Text>);

#[derive(Default)]
pub(super) struct Declarations {
    all: HashMap<Key, Declared>,
    /// Those whose status may have changed.
    changed: BTreeSet<Key>,
}

struct Declared {
    facts: Declaration,
    /// Whether the present application, if there is one, was opened with these facts.
    is_applied: bool,
    ending: Option<Ending>,
}

/// How the application of an `Application` is doing.
#[derive(Debug, PartialEq, Eq)]
pub struct Progress {
    pub id: Text,
    /// `None` if this leader has seen no pod of it.
    pub state: Option<AppState>,
    pub message: String,
}

impl Declarations {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 1] {
        [("declarations", self.all.len())]
    }

    fn find(&mut self, namespace: &str, id: &str) -> Option<(Key, &mut Declared)> {
        let name = id.strip_prefix(namespace)?.strip_prefix('-').filter(|_| !self.all.is_empty())?;
        let key = Key::new(namespace, name);
        self.all.get_mut(&key).map(|it| (key, it))
    }

    /// The facts for an application that is being opened.
    pub fn apply_to(&mut self, namespace: &str, id: &str) -> Option<Declaration> {
        let (_, declared) = self.find(namespace, id)?;
        declared.is_applied = true;
        Some(declared.facts.clone())
    }

    /// An application's state has changed.
    pub fn tell(&mut self, namespace: &str, id: &str, ending: Option<Ending>) {
        if let Some((key, declared)) = self.find(namespace, id) {
            declared.ending = ending;
            self.changed.insert(key);
        }
    }
}

impl Core {
    pub(super) fn declare(&mut self, key: &Key, facts: Option<Declaration>) {
        let Declarations { all, changed } = &mut self.declarations;
        let Some(facts) = facts else { return drop(all.remove(key)) };
        if all.get(key).is_some_and(|it| it.facts == facts) {
            return;
        }
        let ending = all.remove(key).filter(|it| it.facts.uid == facts.uid).and_then(|it| it.ending);
        all.insert(key.clone(), Declared { facts, is_applied: false, ending });
        changed.insert(key.clone());
        self.readmit(|pod| pod.namespace() == key.namespace());
    }

    /// The `Application` resources whose [`progress`](Self::progress) may have changed.
    pub fn take_progressed(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.declarations.changed)
    }

    /// `None` until the core has been given the resource with this uid.
    pub fn progress(&self, key: &Key, uid: &str) -> Option<Progress> {
        let declared = self.declarations.all.get(key).filter(|it| *it.facts.uid == *uid)?;
        let (namespace, id) = (key.namespace()?, Text::from(format!("{}-{}", key.namespace()?, key.name())));
        let (state, mut notes) = match (self.app_ids.get(&(namespace.into(), id.clone())), &declared.ending) {
            (Some(&app), _) => {
                let mut notes = vec![format!("it is in queue {}", self.queues.queue_of(app).path)];
                let late = "its pods came before this spec, which holds from the application's next start";
                notes.extend((!declared.is_applied).then(|| late.to_owned()));
                (Some(self.queues.apps[app].state().1), notes)
            }
            (None, Some((state, cause))) => (Some(*state), cause.iter().map(ToString::to_string).collect()),
            (None, None) => (None, Vec::new()),
        };
        if let Some(Err(cause)) = declared.facts.gang.as_ref().map(crate::facts::GangText::parse) {
            notes.push(cause.to_string());
        }
        Some(Progress { id, state, message: notes.join("; ") })
    }
}
