//! Placeholders that exist only in memory. Under a quota a real one would be charged beside the member
//! that it stands for, and a gang that just fits could never start.

use serde::Deserialize;
use serde_json::json;

use super::{Placeholders, pod};
use crate::{
    action::{Action, GangWrite, Outcome, Placeholder, Write},
    facts::{PodFacts, PodView},
    model::{Arrival, PodId, Seat, Stage, State},
    names::SchedulerNames,
    work,
};

/// Ends their names. No real pod's name can have it.
pub(super) const SUFFIX: &str = ":held";

impl Placeholders {
    /// Does what the API server and the watch would for a real pod.
    pub fn carry_out(&mut self, state: &mut State, action: &Action) {
        let Some(id) = state.pods.find_exact(&action.pod) else { return };
        match &action.write {
            Write::Gang(write @ GangWrite::CreatePlaceholder(placeholder))
                if self.is_pending(state, id, write) =>
            {
                match facts_of(state, id, placeholder) {
                    Ok(facts) => self.insert(state, id, placeholder, facts),
                    Err(error) => drop(self.done(state, id, write, &Outcome::Refused(error))),
                }
            }
            Write::Bind { ticket, .. } if matches!(&state.pods[id].stage, Stage::Placed(it) if it.ticket == *ticket) =>
            {
                work::spend(work::POD);
                state.bindings.forget_failures(&action.pod.key);
                state.confirm_binding(id);
            }
            Write::Delete | Write::Preempt { .. } if state.is_leaving(id) => self.remove(state, id),
            _ => {}
        }
    }

    fn insert(&mut self, state: &mut State, leader: PodId, placeholder: &Placeholder, facts: PodFacts) {
        // Another gang of the same application may have taken the name since it was chosen.
        if let Some(old) = state.pods.find(&facts.key) {
            self.remove(state, old);
        }
        let role = placeholder.gang.groups[placeholder.group].name.clone();
        let seat = state.seat(leader).map(|it| Seat::new(it.gang, role, None));
        let id = state.insert(facts, state.pods[leader].app(), seat);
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
    let mut facts = PodFacts::read(view, &SchedulerNames::default()).ok_or("it is not a pod to place")?;
    facts.submission.iter_mut().for_each(|it| it.created = state.now);
    Ok(facts)
}
