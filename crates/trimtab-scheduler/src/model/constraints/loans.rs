//! Idle CPUs that a node lends for a window of time.

use super::{ByNode, Constraint, Scope, Subject, Target};
use crate::{
    facts::{Text, Window},
    time::Time,
};

#[derive(Clone, Default)]
pub struct Loans {
    /// Every window, whether it is open or not.
    pub windows: ByNode<Window>,
    /// Set while the windows may be out of date.
    pub is_paused: bool,
}

sizes!(ByNode<Window>: objects, nodes);

impl Constraint for Loans {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    fn check(&self, pod: &Subject<'_>, (): &(), target: &Target<'_>) -> Result<(), &'static str> {
        let node = target.node;
        let lends =
            |(cpus, end)| node.lendable() >= cpus && node.window.as_ref().is_some_and(|it| end <= it.end);
        if pod.loan.is_none_or(lends) { Ok(()) } else { Err("with no CPUs to lend") }
    }
}

impl Loans {
    pub fn are_offered(&self) -> bool {
        !self.is_paused && !self.windows.is_empty()
    }

    /// Of a node's open windows, the one that ends last; and when a window next opens or closes.
    pub fn window_at(&self, node: &str, uid: Option<&Text>, now: Time) -> (Option<Window>, Option<Time>) {
        let windows = self.windows.on(node).into_iter().flatten();
        let windows = windows.filter(|it| it.node_uid.is_none() || it.node_uid.as_ref() == uid);
        let next_change = windows.clone().flat_map(|it| [it.start, it.end]).filter(|at| *at > now).min();
        let open = windows.filter(|it| it.start <= now && now < it.end).max_by_key(|it| it.end);
        (open.cloned(), next_change)
    }
}
