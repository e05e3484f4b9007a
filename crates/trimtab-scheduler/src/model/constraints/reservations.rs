//! The room that is kept for the groups at the head of the line, and for the members that a gang has lost.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{ClassId, Constraint, GangId, NodeId, PodId, QueueId, Scope, Subject, Target};
use crate::{amounts::Amounts, facts::DeviceRequests, time::Time, wait_reason::WaitReason, work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// The replacements of a running gang's members.
    Vacancies(GangId),
    Gang(GangId),
    /// Any pod that is in no gang and is of this class.
    Class(ClassId),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Reservation {
    /// One of the pods that it is for.
    pub pod: Option<PodId>,
    /// It holds against those with a greater rank or none. Those of gangs that are being mended have rank 0.
    pub rank: usize,
    pub priority: i32,
    pub queue: QueueId,
    pub is_tenant: bool,
    /// A pod that ends by then may use the room.
    pub until: Time,
    pub nodes: Vec<(NodeId, Amounts)>,
    /// What it keeps of the maximums on its queue's path.
    pub in_queues: Amounts,
    /// What its pods' claims ask for. Empty if they may need any device.
    pub claims: Vec<Arc<DeviceRequests>>,
}

/// All about a pod that decides which reservations hold against it.
#[derive(Clone, Copy)]
pub struct Contender {
    pub holder: Holder,
    pub priority: i32,
    /// `None` stands for any, so that all that could fit does.
    pub queue: Option<QueueId>,
    pub is_tenant: bool,
    /// When it would end, if it started now.
    pub end: Option<Time>,
    pub right: Right,
}

/// A right to reserved room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    None,
    /// It preempts for its queue's guarantee, which comes before other queues' places in line.
    Guarantee,
    /// Its gang is being mended, and does without the room of the first in line if it can.
    Second,
    /// Its gang holds room and lacks it.
    Mending,
    /// It has nowhere else to go, or has cleared the room itself.
    All,
}

#[derive(Clone, Default)]
pub struct Reservations {
    all: BTreeMap<Holder, Reservation>,
    /// Each with the index in its `nodes`.
    by_node: HashMap<NodeId, Vec<(Holder, usize)>>,
}

sizes!(Reservations: all, by_node);

impl Reservation {
    fn holds_against(&self, holder: Holder, who: &Contender, rank: usize) -> bool {
        let is_own = holder == who.holder
            || matches!((holder, who.holder), (Holder::Vacancies(one), Holder::Gang(other)) if one == other);
        let is_same_queue = who.queue.is_none_or(|it| it == self.queue);
        // Any tenant may name any priority class.
        let outranks = who.priority > self.priority && (is_same_queue || !(who.is_tenant || self.is_tenant));
        let gives_way = match who.right {
            Right::All => true,
            _ if self.rank == 0 => who.right == Right::Mending && !matches!(holder, Holder::Vacancies(_)),
            Right::Mending => true,
            Right::Second => self.rank > 1,
            Right::Guarantee if !is_same_queue => true,
            Right::Guarantee | Right::None => rank < self.rank || outranks,
        };
        !is_own && !gives_way && who.end.is_none_or(|end| end > self.until)
    }
}

impl Reservations {
    pub fn get(&self, holder: Holder) -> Option<&Reservation> {
        self.all.get(&holder)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Holder, &Reservation)> {
        self.all.iter().map(|(holder, it)| (*holder, it))
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Reservation> {
        self.by_node.get(&node).into_iter().flatten().map(|(holder, _)| &self.all[holder])
    }

    /// Returns the reservation that was replaced, if it differs.
    pub fn set(&mut self, holder: Holder, new: Option<Reservation>) -> Option<Reservation> {
        if self.all.get(&holder) == new.as_ref() {
            return None;
        }
        let old = self.all.remove(&holder);
        for (node, _) in old.iter().flat_map(|it| &it.nodes) {
            let Some(holders) = self.by_node.get_mut(node) else { continue };
            holders.retain(|(other, _)| *other != holder);
            if holders.is_empty() {
                self.by_node.remove(node);
            }
        }
        for (at, (node, _)) in new.iter().flat_map(|it| &it.nodes).enumerate() {
            work::spend(10);
            self.by_node.entry(*node).or_default().push((holder, at));
        }
        self.all.extend(new.map(|it| (holder, it)));
        old
    }

    fn rank_of(&self, who: &Contender) -> usize {
        self.all.get(&who.holder).map_or(usize::MAX, |it| it.rank)
    }

    /// Those that keep room in queues from this pod.
    pub fn in_queues_against(&self, who: Contender) -> impl Iterator<Item = &Reservation> {
        let rank = self.rank_of(&who);
        work::spend(self.all.len());
        let held = self
            .iter()
            .filter(move |(holder, it)| it.in_queues.pods > 0 && it.holds_against(*holder, &who, rank));
        held.map(|(_, it)| it)
    }

    /// Those that hold against this pod on a node, each with what it keeps there.
    pub fn against(&self, who: Contender, node: NodeId) -> impl Iterator<Item = (&Reservation, &Amounts)> {
        self.by_node.get(&node).into_iter().flatten().filter_map(move |&(holder, at)| {
            let reservation = &self.all[&holder];
            let holds = reservation.holds_against(holder, &who, self.rank_of(&who));
            holds.then(|| (reservation, &reservation.nodes[at].1))
        })
    }

    pub(super) fn leave_room(&self, pod: &Subject<'_>, who: &Contender, node: &Target<'_>) -> bool {
        let mut held = Amounts::default();
        self.against(*who, node.id).for_each(|(_, amounts)| held += amounts);
        held.pods == 0 || pod.shortage(node, &[node.used, &held]).is_none()
    }

    /// Whether the pod lacks only reserved devices, so that it may have those that the holders cannot use.
    pub(super) fn leave_other_devices(&self, pod: &Subject<'_>, node: &Target<'_>) -> bool {
        pod.footprint.has_claimed()
            && !self.leave_room(pod, &pod.contender, node)
            && self.against(pod.contender, node.id).all(|(it, _)| !it.claims.is_empty())
            && self.leave_room(&Subject { request: &pod.footprint.stated(), ..*pod }, &pod.contender, node)
    }
}

impl Constraint for Reservations {
    const SCOPE: Scope = Scope::Room;
    /// Whether there is any.
    type Prepared<'a> = bool;
    type Misfit = &'static str;

    fn prepare<'a>(&'a self, _: &Subject<'a>) -> Result<bool, WaitReason> {
        Ok(!self.by_node.is_empty())
    }

    fn check(&self, pod: &Subject<'_>, is_any: &bool, node: &Target<'_>) -> Result<(), &'static str> {
        if *is_any && node.avoided.is_none() && !self.leave_room(pod, &pod.contender, node) {
            return Err("reserved for a pod that is ahead in line");
        }
        Ok(())
    }
}
