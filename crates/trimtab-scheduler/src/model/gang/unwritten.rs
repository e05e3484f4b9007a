//! Placeholders that exist only in our books. Under a hierarchical quota a real one would be charged beside the member
//! that it stands for, and a gang that just fits could never start.

use serde::Deserialize;
use serde_json::json;

use crate::{
    facts::{PodFacts, PodView, Standing, Text},
    model::{Action, Core, Deed, Outcome, Placeholder, PodId, PodRef},
    placeholder,
    work::{self, Meter},
};

/// Ends their names. No real pod's can, so none is ever mistaken for one.
pub(super) const ENDING: &str = ":held";

pub fn is_unwritten(pod: &PodRef, deed: &Deed) -> bool {
    let subject = if let Deed::Make(placeholder) = deed { &placeholder.key } else { &pod.key };
    subject.name().ends_with(ENDING)
}

impl Core {
    /// Plays the API server's part in each write about them.
    pub(in crate::model) fn enact_unwritten(&mut self, meter: &Meter) {
        while !meter.is_exhausted()
            && let Some(action) = self.unwritten.pop_front()
        {
            let Some(id) = self.pod_id(&action.pod).filter(|_| self.wants(&action)) else { continue };
            match &action.deed {
                Deed::Make(placeholder) => match self.imagine(id, placeholder) {
                    Ok(facts) => {
                        // A failed application with the same id may have yet to give up the name.
                        if self.find_pod(&facts.key).is_some_and(|it| self.is_leaving(it)) {
                            self.set_pod(&facts.key, None);
                        }
                        self.insert(facts, self.pods[id].member.as_ref().map(|it| it.app));
                    }
                    Err(cause) => self.note_refused_placeholder(id, &cause),
                },
                Deed::Bind { node, .. } => {
                    let (Action { pod: PodRef { key, uid }, .. }, node) = (action.clone(), node.clone());
                    work::spend(work::POD + self.footprint(id).labels.count());
                    let (footprint, standing) =
                        (self.footprint(id).clone(), Standing::Bound { node, since: self.now });
                    let facts = PodFacts {
                        key,
                        uid,
                        version: Text::default(),
                        footprint,
                        standing,
                        submission: None,
                    };
                    self.set_pod(&action.pod.key, Some(Box::new(facts)));
                }
                Deed::Retire | Deed::Evict { .. } => self.set_pod(&action.pod.key, None),
                _ => self.done(action, &Outcome::Done),
            }
        }
    }

    /// What the watch would tell of this placeholder.
    fn imagine(&self, leader: PodId, placeholder: &Placeholder) -> Result<PodFacts, String> {
        let member = self.pods[leader].member.as_ref().ok_or("its gang has no first pod")?;
        work::spend(4 * work::POD + 2 * placeholder.gang.groups[placeholder.group].bytes);
        let mut pod = placeholder::outline(placeholder);
        pod["metadata"]["uid"] = placeholder.key.name().into();
        pod["spec"]["priority"] = json!(member.priority);
        let view = PodView::deserialize(pod).map_err(|error| error.to_string())?;
        let mut facts = PodFacts::read(view).ok_or("it is not a pod to place")?;
        facts.submission.iter_mut().for_each(|it| it.created = self.now);
        Ok(facts)
    }
}
