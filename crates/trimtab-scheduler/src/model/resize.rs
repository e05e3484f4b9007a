//! Judging a pod's resize against the limits of its queue, and counting one that is allowed from that moment.

use trimtab::Key;

use super::{Core, PodId, PodRef, Timer, pods::Stage};
use crate::{
    amounts::Amounts,
    facts::{Footprint, Resize, Standing},
};

impl Core {
    /// An error is the limit that the pod would pass. One that has no node yet may grow, and then waits for more room.
    pub fn judge_resize(&mut self, resize: Resize) -> Result<(), String> {
        let key = resize.key();
        let pod = self.pod_id(&PodRef { key: key.clone(), uid: resize.uid.clone() });
        let counted = pod.map(|id| self.footprint(id).request.clone());
        if let Some((id, counted)) = pod.zip(counted.as_ref()) {
            let raised = resize.raise(counted);
            if let Some(member) = self.pods[id].member.as_ref().filter(|_| self.is_committed(id)) {
                let mut growth = raised.clone();
                growth -= counted;
                let refusal = |exceeded| self.queues.describe(&exceeded, &growth).to_string();
                self.queues.check(member.app, &growth).map_err(refusal)?;
            }
            if !resize.dry_run {
                self.set_request(id, raised);
            }
        }
        if !resize.dry_run {
            let until = self.resizes.hold(resize, counted, self.now);
            self.set_timer(until, Timer::Resize(key));
        }
        Ok(())
    }

    pub(super) fn expire_resize(&mut self, key: Key) {
        if let Some((uid, request)) = self.resizes.expire(&key, self.now)
            && let Some(id) = self.pod_id(&PodRef { key, uid })
        {
            self.set_request(id, request);
        }
    }

    /// Whether the pod is bound, or may be at any moment.
    fn is_committed(&self, id: PodId) -> bool {
        match &self.pods[id].stage {
            Stage::Bound(_) => true,
            Stage::Placed(placement) => placement.is_sent(),
            Stage::Away | Stage::Waiting(_) => false,
        }
    }

    fn set_request(&mut self, id: PodId, request: Amounts) {
        let footprint = Footprint { request, ..self.footprint(id).clone() };
        if self.is_committed(id) {
            self.settle(id, false);
            let shape = self.cluster.acquire_shape(footprint);
            self.reshape(id, shape);
            return self.settle(id, true);
        }
        let class = match &self.pods[id].stage {
            Stage::Waiting(group) => self.waiting.groups[*group].class,
            Stage::Placed(placement) => placement.class,
            Stage::Away | Stage::Bound(_) => return,
        };
        let demands = Box::new(self.cluster.demands(class).clone());
        self.reenter(id, footprint, Standing::Unbound { demands, nominated: false });
    }
}
