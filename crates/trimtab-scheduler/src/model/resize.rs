//! Judging a pod's resize against the limits of its queue, and counting one that is allowed from that moment.

use trimtab::Key;

use super::{PodId, Stage, State, Timer};
use crate::{
    action::PodRef,
    amounts::Amounts,
    facts::{BindState, Resize},
    wait_reason::QueueLimit,
};

/// A pod that has no node yet may always grow, and then waits for more room.
pub fn judge(state: &mut State, resize: Resize) -> Result<(), Box<QueueLimit>> {
    let key = resize.key();
    let pod = state.pods.find_exact(&PodRef { key: key.clone(), uid: resize.uid.clone() });
    let counted = pod.map(|id| state.footprint(id).request.clone());
    if let Some((id, counted)) = pod.zip(counted.as_ref()) {
        let raised = resize.raise(counted);
        if let Some(app) = state.pods[id].app().filter(|_| state.pods[id].is_committed()) {
            let mut growth = raised.clone();
            growth -= counted;
            state.queues.check(app, &growth).map_err(|exceeded| state.queues.describe(&exceeded))?;
        }
        if !resize.dry_run {
            set_request(state, id, &raised);
        }
    }
    if !resize.dry_run {
        state.timers.set(state.resizes.hold(resize, counted, state.now), Timer::Resize(key));
    }
    Ok(())
}

pub fn expire(state: &mut State, key: Key) {
    if let Some((uid, request)) = state.resizes.expire(&key, state.now)
        && let Some(id) = state.pods.find_exact(&PodRef { key, uid })
    {
        set_request(state, id, &request);
    }
}

fn set_request(state: &mut State, id: PodId, request: &Amounts) {
    let mut footprint = state.footprint(id).clone();
    (footprint.request.cpu, footprint.request.memory) = (request.cpu, request.memory);
    let class = match &state.pods[id].stage {
        _ if state.pods[id].is_committed() => return state.resize(id, footprint),
        Stage::Waiting(bucket) => state.backlog[*bucket].class,
        Stage::Placed(placement) => placement.class,
        Stage::Detached | Stage::Bound(_) => return,
    };
    let demands = Box::new(state.cluster.demands(class).clone());
    state.reattach(id, footprint, BindState::Unbound { demands, nominated: None });
}
