//! The pods that take room on a node or wait for one, by id and by key.

use std::hash::BuildHasher;

use derive_more::{Deref, Index, IndexMut};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use trimtab::Key;

use super::{AppId, BucketId, Change, NodeId, Placement, PodId, Seat, ShapeId, Table};
use crate::{
    action::PodRef,
    facts::{Footprint, Lifetime, PodClaim, Role, Text},
    time::Time,
};

#[derive(Clone)]
pub struct Pod {
    pub key: Key,
    pub uid: Text,
    pub shape: ShapeId,
    pub stage: Stage,
    pub claims: Box<[PodClaim]>,
    /// `None` for another scheduler's pod.
    pub member: Option<Member>,
}

#[derive(Clone)]
pub enum Stage {
    /// Counted nowhere: between two stages, or unbound and being deleted.
    Detached,
    Waiting(BucketId),
    /// Counted on its node and in its queue, as if it were bound.
    Placed(Box<Placement>),
    Bound(NodeId),
}

/// What a pod has as a member of an application.
#[derive(Clone)]
pub struct Member {
    pub app: AppId,
    pub created: Time,
    /// Since when it has waited.
    pub since: Time,
    pub priority: i32,
    pub priority_class: Option<Text>,
    /// Whether it asks to be preempted last, if it says.
    pub spared: Option<bool>,
    pub role: Role,
    pub seat: Option<Box<Seat>>,
    pub lifetime: Lifetime,
    /// Whether it exists only here. Its dialect then carries out the writes about it.
    pub is_in_memory: bool,
    pub departure: Departure,
    /// What the journal records when it goes.
    pub ending: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    None,
    /// We have asked for its deletion.
    Requested,
    /// It did not leave in time, so no plan counts on its leaving again.
    Overdue,
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        PodRef { key: self.key.clone(), uid: self.uid.clone() }
    }

    pub fn app(&self) -> Option<AppId> {
        self.member.as_ref().map(|it| it.app)
    }

    pub fn node(&self) -> Option<NodeId> {
        match &self.stage {
            Stage::Placed(placement) => Some(placement.node),
            Stage::Bound(node) => Some(*node),
            Stage::Detached | Stage::Waiting(_) => None,
        }
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.stage, Stage::Bound(_))
    }

    /// Whether it is bound, or may be at any moment.
    pub fn is_committed(&self) -> bool {
        self.is_bound() || matches!(&self.stage, Stage::Placed(it) if it.is_sent())
    }

    /// Whether it runs no workload, and only holds room for a pod that does.
    pub fn is_hold(&self) -> bool {
        self.member.as_ref().is_some_and(|it| it.role.only_holds_room())
    }

    pub fn is_leaving(&self, footprint: &Footprint) -> bool {
        match self.member.as_ref().map_or(Departure::None, |it| it.departure) {
            Departure::None => footprint.terminating,
            Departure::Requested => true,
            Departure::Overdue => false,
        }
    }
}

#[derive(Clone, Default, Deref, Index, IndexMut)]
pub struct Pods {
    #[deref]
    #[index]
    #[index_mut]
    all: Table<PodId, Pod>,
    /// Each key's hash with its pod. The key itself is only in the pod, so growing this table reads no pod.
    by_key: HashTable<(u64, PodId)>,
    hasher: RandomState,
}

sizes!(Pods: all, by_key);

impl Pods {
    pub fn find(&self, key: &Key) -> Option<PodId> {
        let hash = self.hasher.hash_one(key);
        self.by_key.find(hash, |&(other, id)| other == hash && self.all[id].key == *key).map(|&(_, id)| id)
    }

    pub fn find_exact(&self, pod: &PodRef) -> Option<PodId> {
        self.find(&pod.key).filter(|id| self.all[*id].uid == pod.uid)
    }

    /// `None` if the pod has gone, or is in another stage.
    pub fn placement(&mut self, id: PodId) -> Option<&mut Placement> {
        if let Stage::Placed(placement) = &mut self.all.get_mut(id)?.stage { Some(placement) } else { None }
    }

    /// Adds a pod whose key is not there.
    pub(super) fn insert(&mut self, pod: Pod) -> PodId {
        let (hash, id) = (self.hasher.hash_one(&pod.key), self.all.insert(pod));
        self.by_key.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        id
    }

    pub(super) fn remove(&mut self, id: PodId) -> Pod {
        let pod = self.all.remove(id);
        if let Ok(entry) = self.by_key.find_entry(self.hasher.hash_one(&pod.key), |&(_, other)| other == id) {
            entry.remove();
        }
        pod
    }
}
