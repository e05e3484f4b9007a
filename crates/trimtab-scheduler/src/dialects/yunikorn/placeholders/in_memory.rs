//! Placeholders that exist only in memory. Under a hierarchical quota a real one would be charged beside the member
//! that it stands for, and a gang that just fits could never start.

use serde::Deserialize;
use serde_json::json;

use super::{Gangs, pod};
use crate::{
    action::{Action, GangWrite, Outcome, Placeholder, Write},
    facts::{PodFacts, PodView},
    model::{Arrival, Dialect, PodId, Stage, State},
    work,
};

/// Ends their names. No real pod's name can have it.
pub(super) const SUFFIX: &str = ":held";

impl Gangs {
    /// Does what the API server and the watch would for a real pod.
    pub(super) fn carry_out(&mut self, state: &mut State, action: &Action) {
        let Some(id) = state.pods.find_exact(&action.pod) else { return };
        match &action.write {
            Write::Gang(write @ GangWrite::CreatePlaceholder(placeholder))
                if self.is_pending(state, id, write) =>
            {
                match facts_of(state, id, placeholder) {
                    Ok(facts) => self.insert(state, id, facts),
                    Err(error) => drop(self.done(state, id, write, &Outcome::Refused(error))),
                }
            }
            Write::Bind { ticket, .. } if matches!(&state.pods[id].stage, Stage::Placed(it) if it.ticket == *ticket) =>
            {
                work::spend(work::POD);
                state.bindings.forget_failures(&action.pod.key);
                state.confirm_binding(id);
            }
            Write::Delete if state.is_leaving(id) => self.remove(state, id),
            _ => {}
        }
    }

    fn insert(&mut self, state: &mut State, leader: PodId, facts: PodFacts) {
        // A failed application with the same id may not have given up the name yet.
        if let Some(old) = state.pods.find(&facts.key).filter(|it| state.is_leaving(*it)) {
            self.remove(state, old);
        }
        let id = state.insert(facts, state.pods[leader].app());
        state.pods[id].member.iter_mut().for_each(|member| member.is_in_memory = true);
        self.note_added(state, id, Arrival { bound_since: None, recorded: None });
    }

    fn remove(&mut self, state: &mut State, id: PodId) {
        let pod = state.remove(id);
        state.bindings.forget_failures(&pod.key);
        self.note_removed(id, &pod);
    }
}

/// What the watch would show of this placeholder.
fn facts_of(state: &State, leader: PodId, placeholder: &Placeholder) -> Result<PodFacts, String> {
    let member = state.pods[leader].member.as_ref().ok_or("its gang has no first pod")?;
    work::spend(4 * work::POD + 2 * placeholder.gang.groups[placeholder.group].bytes);
    let mut pod = pod::outline(placeholder);
    pod["metadata"]["uid"] = placeholder.key.name().into();
    pod["spec"]["priority"] = json!(member.priority);
    let view = PodView::deserialize(pod).map_err(|error| error.to_string())?;
    let mut facts = PodFacts::read(view).ok_or("it is not a pod to place")?;
    facts.submission.iter_mut().for_each(|it| it.created = state.now);
    Ok(facts)
}
